"""The vector units, the caches and the dot instructions of CPUs, as data."""

from __future__ import annotations

from dataclasses import dataclass

from ...ir import DType
from ...ir.types import INT8, INT16, UINT8


@dataclass(frozen=True)
class VectorUnit:
    features: tuple[str, ...]
    """LLVM's names for what a CPU needs to have it."""
    bytes: int
    registers: int


VECTOR_UNITS = (
    VectorUnit(("avx512bw", "avx512vl"), bytes=64, registers=32),
    VectorUnit(("avx2",), bytes=32, registers=16),
    VectorUnit(("neon", "fp-armv8"), bytes=16, registers=32),
    VectorUnit(("neon",), bytes=16, registers=16),
    VectorUnit(("simd128",), bytes=16, registers=12),  # An engine on x86 keeps some for itself.
    VectorUnit((), bytes=16, registers=16),
)
"""The best first."""

MICROCONTROLLER_UNIT = VectorUnit((), bytes=16, registers=8)
"""Helium's registers, or the 32 floats of an FPU, for which LLVM splits each vector up."""

_CORES_BY_CACHE_KB = {
    256: "nehalem westmere sandybridge ivybridge haswell broadwell skylake cortex-a53 cortex-a72",
    1024: "skylake-avx512 cascadelake cooperlake x86-64-v4 znver4 znver5 neoverse-n1 neoverse-v1",
    1280: "icelake-server tigerlake alderlake",
    2048: "sapphirerapids emeraldrapids graniterapids raptorlake neoverse-v2 apple-m1 apple-m2",
}
CACHE_BYTES = {
    core: 1024 * size for size, cores in _CORES_BY_CACHE_KB.items() for core in cores.split()
}
"""One core's second-level cache, or its share of one, by LLVM's name for the core."""

USUAL_CACHE_BYTES = 512 * 1024


@dataclass(frozen=True)
class DotInstruction:
    """Adds the products of `depth` neighbouring pairs of integers to each int32 lane."""

    features: tuple[str, ...]
    left: DType
    """The type of the activations."""
    right: DType
    """The type of the weights."""
    depth: int
    lanes: int
    """The most that it takes. A vector form exists for each power of two from 4 up to this."""
    intrinsic: str | None
    """LLVM's name for `(total, left, right)`, with a field for the `bits` of a vector."""
    rows: int = 1
    """The rows that it takes. With 2, the 4 lanes hold 2 rows by 2 columns, row by row."""
    picks_lane: bool = False
    """Whether its last operand may be one lane of a vector, so that a load serves several steps."""
    largest_weight: int | None = None
    """The greatest magnitude that cannot saturate it, if it is built on a `ShortDotInstruction`."""


_SDOT, _UDOT, _SMMLA, _UMMLA = (
    f"llvm.aarch64.neon.{name}.v4i32.v16i8" for name in ("sdot", "udot", "smmla", "ummla")
)
_VPDPBUSD, _VPDPWSSD = "llvm.x86.avx512.vpdpbusd.{bits}", "llvm.x86.avx512.vpdpwssd.{bits}"

WASM_DOT, SMLAD, VMLADAV = "llvm.wasm.dot", "llvm.arm.smlad", "llvm.arm.mve.vmldava"
"""These intrinsics take other operands than `(total, left, right)`."""

PAIRED_PRODUCTS = DotInstruction((), INT16, INT16, depth=2, lanes=16, intrinsic=None)
"""Plain arithmetic, in which LLVM finds what the CPU has, such as `pmaddwd`."""

SEVEN_BIT_PRODUCTS = DotInstruction(
    ("ssse3",), UINT8, INT8, depth=4, lanes=16, intrinsic=None, largest_weight=64
)
"""This instruction serves weights that were quantized to a reduced range."""

DOT_INSTRUCTIONS = (
    DotInstruction(("avx512vnni", "avx512vl"), UINT8, INT8, depth=4, lanes=16, intrinsic=_VPDPBUSD),
    DotInstruction(("avxvnni",), UINT8, INT8, depth=4, lanes=8, intrinsic=_VPDPBUSD),
    DotInstruction(("i8mm",), INT8, INT8, depth=8, lanes=4, intrinsic=_SMMLA, rows=2),
    DotInstruction(("i8mm",), UINT8, UINT8, depth=8, lanes=4, intrinsic=_UMMLA, rows=2),
    DotInstruction(("dotprod",), INT8, INT8, depth=4, lanes=4, intrinsic=_SDOT, picks_lane=True),
    DotInstruction(("dotprod",), UINT8, UINT8, depth=4, lanes=4, intrinsic=_UDOT, picks_lane=True),
    DotInstruction(
        ("avx512vnni", "avx512vl"), INT16, INT16, depth=2, lanes=16, intrinsic=_VPDPWSSD
    ),
    DotInstruction(("avxvnni",), INT16, INT16, depth=2, lanes=8, intrinsic=_VPDPWSSD),
    DotInstruction(("simd128",), INT16, INT16, depth=2, lanes=4, intrinsic=WASM_DOT),
    SEVEN_BIT_PRODUCTS,
    PAIRED_PRODUCTS,
)
"""The best first."""

SCALAR_DOT_INSTRUCTIONS = (
    DotInstruction(("mve",), INT8, INT8, depth=16, lanes=1, intrinsic=VMLADAV),
    DotInstruction(("dsp",), INT8, INT8, depth=4, lanes=1, intrinsic=SMLAD),
    DotInstruction((), INT8, INT8, depth=4, lanes=1, intrinsic=None),
)
"""Microcontrollers' dot instructions sum into a general register. The best comes first."""

ROUNDING_PRODUCT = "llvm.arm.mve.vqrdmulh"
"""Helium's `(a * b + 2**30) >> 31` on each int32 lane."""


@dataclass(frozen=True)
class ShortDotInstruction:
    """Sums the products of pairs of uint8 and int8 in int16, which is safe for 4-bit codes."""

    features: tuple[str, ...]
    lanes: int
    """The number of int32 lanes. The instruction has only this one width."""
    multiply: str
    widen: str
    """LLVM's names for it, and for the instruction that sums products of pairs of int16."""


SHORT_DOT_INSTRUCTIONS = (
    ShortDotInstruction(
        ("avx512bw",), 16, "llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"
    ),
    ShortDotInstruction(("avx2",), 8, "llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"),
    ShortDotInstruction(("ssse3",), 4, "llvm.x86.ssse3.pmadd.ub.sw.128", "llvm.x86.sse2.pmadd.wd"),
)


@dataclass(frozen=True)
class ByteShuffle:
    """A lookup: each byte of the second operand picks one of the first's `entries`."""

    features: tuple[str, ...]
    bytes: int
    entries: int
    intrinsic: str


BYTE_SHUFFLES = (
    ByteShuffle(("avx512vbmi",), 64, 64, "llvm.x86.avx512.permvar.qi.512"),
    ByteShuffle(("avx512bw",), 64, 16, "llvm.x86.avx512.pshuf.b.512"),
    ByteShuffle(("avx2",), 32, 16, "llvm.x86.avx2.pshuf.b"),
)
"""The best first. With vectors of 16 bytes, loading each entry is as fast."""
