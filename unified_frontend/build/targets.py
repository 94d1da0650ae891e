"""What `target=` may be, and the record that a build reads."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import tvm
from tvm.target import codegen

from ..errors import FrontendError
from ..interop import llvm
from ..runtime import Platform
from ..system.triples import architecture_and_system, is_bare_metal, normalized

_OLDEST_CUDA = {"kind": "cuda", "arch": "sm_75", "max_shared_memory_per_block": 49152}
"""The oldest GPU that CUDA 13 compiles for."""

_RISCV_LINUX: dict[str, Any] = {"mattr": ["+m", "+a", "+f", "+d", "+c"], "mabi": "lp64d"}
"""What every Linux for RISC-V assumes. Without it, LLVM passes floats in integer registers."""


def _cpu(triple: str, name: str, *attributes: str) -> dict[str, Any]:
    added = {"mattr": [*attributes]} if attributes else {}
    return {"kind": "llvm", "mtriple": triple, "mcpu": name, **added}


NAMED = {
    "android-arm64": _cpu("aarch64-linux-android", "cortex-a53"),
    "android-arm64-dotprod": _cpu("aarch64-linux-android", "cortex-a76"),
    "armv7": _cpu("armv7a-linux-gnueabihf", "cortex-a7"),
    "cortex-m4": _cpu("thumbv7em-none-eabihf", "cortex-m4"),
    "cortex-m7": _cpu("thumbv7em-none-eabihf", "cortex-m7", "-fp64"),  # Some lack doubles.
    "cortex-m33": _cpu("thumbv8m.main-none-eabihf", "cortex-m33"),
    "cortex-m55": _cpu("thumbv8.1m.main-none-eabihf", "cortex-m55"),
    "graviton2": _cpu("aarch64-linux-gnu", "neoverse-n1"),
    "graviton3": _cpu("aarch64-linux-gnu", "neoverse-v1"),
    "graviton4": _cpu("aarch64-linux-gnu", "neoverse-v2"),
    "macos-arm64": _cpu("arm64-apple-macosx11.0.0", "apple-m1"),
    "raspberry-pi-4": _cpu("aarch64-linux-gnu", "cortex-a72"),
    "raspberry-pi-5": _cpu("aarch64-linux-gnu", "cortex-a76"),
    "riscv32": _cpu("riscv32-none-elf", "generic-rv32", "+m", "+c") | {"mabi": "ilp32"},
    "riscv64": _cpu("riscv64-linux-gnu", "generic-rv64"),
    "wasm": _cpu("wasm32-unknown-unknown", "generic", "+simd128"),
    "windows-x86-64": _cpu("x86_64-pc-windows-msvc", "x86-64-v2"),
    **{f"x86-64-v{n}": _cpu("x86_64-linux-gnu", f"x86-64-v{n}") for n in (2, 3, 4)},
}


@dataclass(frozen=True)
class Target:
    """A processor that code is built for.

    All but `tvm` describe the CPU, which for a GPU is its host.
    """

    tvm: Any
    """TVM's own target, with the normalized triple."""
    triple: str
    cpu: str | None
    attributes: tuple[str, ...]
    """Features that are added to those of `cpu` or removed from them, such as `+avx2`."""
    abi: str | None
    features: frozenset[str]
    """All features that the code may use."""

    @staticmethod
    def of(given: Any) -> Target:
        """Take whatever `target=` takes. `None` is this machine's CPU."""
        target = parsed("native" if given is None else given)
        _check_buildable(target)
        host = target if "cpu" in target.keys else target.host
        attrs = host.attrs
        attributes = tuple(map(str, attrs.get("mattr", ())))
        cpu, abi = (str(attrs[name]) if name in attrs else None for name in ("mcpu", "mabi"))
        features = frozenset(llvm.features(host))
        return Target(target, str(attrs["mtriple"]), cpu, attributes, abi, features)

    @property
    def is_cpu(self) -> bool:
        return "cpu" in self.tvm.keys

    @property
    def architecture(self) -> str:
        return architecture_and_system(self.triple)[0]

    @property
    def system(self) -> str:
        return architecture_and_system(self.triple)[1]

    @property
    def is_webassembly(self) -> bool:
        return self.architecture == "wasm32"

    @property
    def is_bare_metal(self) -> bool:
        return is_bare_metal(self.triple)

    @property
    def index_bits(self) -> int:
        return 64 if "64" in self.architecture or self.architecture == "s390x" else 32

    @property
    def converts_halves(self) -> bool:
        """Whether it has instructions between float16 and float32."""
        return "f16c" in self.features or self.architecture == "aarch64"

    @property
    def platform(self) -> Platform:
        return Platform.of(json.loads(str(self.tvm)))

    @cached_property
    def unoptimized(self) -> Any:
        """TVM's target for LLVM that is left as it was written."""
        return tvm.target.Target({**self.tvm.export(), "opt-level": 0})

    @property
    def clang_options(self) -> list[str]:
        options = ["-triple", self.triple, "-mrelocation-model"]
        if self.system == "none":  # Its linker drops the sections that nothing uses.
            options += ["static", "-ffunction-sections", "-fdata-sections"]
        else:
            options += ["pic", "-pic-level", "2"]
        if self.is_bare_metal:
            options.append("-fstack-size-section")
        if self.is_bare_metal and "eabi" in self.triple:
            options.append("-fshort-enums")
        if self.cpu not in (None, "generic"):
            options += ["-target-cpu", self.cpu]
        for attribute in self.attributes:
            options += ["-target-feature", attribute]
        if self.triple.endswith("hf"):
            options += ["-mfloat-abi", "hard"]
        return [*options, "-target-abi", self.abi] if self.abi else options


def parsed(target: Any) -> Any:
    """Return TVM's target for whatever `target=` takes, with a whole triple for its CPU."""
    if isinstance(target, str):
        target = llvm.this_machine() if target == "native" else NAMED.get(target, target)
    if isinstance(target, str) and target == "cuda":
        target = tvm.target.Target.from_device(tvm.cuda()) if tvm.cuda().exist else _OLDEST_CUDA
    try:
        target = tvm.target.Target(target)
    except (RuntimeError, TypeError, ValueError) as error:
        names = ", ".join(["native", "cuda", *NAMED])
        raise FrontendError(
            f"target= is no TVM target: give its JSON, or a name\nNames: {names}\nTVM: {error}"
        ) from error
    if "cpu" in target.keys:
        return _normalized(target)
    return target.with_host(_normalized(target.host or tvm.target.Target("llvm")))


def _normalized(host: Any) -> Any:
    """TVM passes a triple on to LLVM as it is."""
    if host.kind.name != "llvm":
        return host
    triple = normalized(str(host.attrs.get("mtriple") or codegen.llvm_get_system_triple()))
    cpu = host.attrs.get("mcpu")
    defaults = _RISCV_LINUX if architecture_and_system(triple) == ("riscv64", "linux") else {}
    if architecture_and_system(triple)[0].startswith(("thumb", "wasm")):
        defaults = {"vector-width": 128}  # TVM would print a warning for each kernel.
    if not codegen.llvm_is_valid_cpu("generic", triple):  # Asking for its features would crash.
        raise FrontendError(f"target= names {triple!r}, which TVM's LLVM does not know")
    if cpu and not codegen.llvm_is_valid_cpu(cpu, triple):  # LLVM would build for a generic one.
        raise FrontendError(f"target= names the CPU {cpu!r}, which {triple} does not have")
    return tvm.target.Target({**defaults, **host.export(), "mtriple": triple})


def _check_buildable(target: Any) -> None:
    for kind in {target.kind.name, (target.host or target).kind.name}:
        if kind == "c":
            raise FrontendError("target= is C source, but a model is built by LLVM")
        if not tvm.get_global_func(f"target.build.{kind}", allow_missing=True):
            raise FrontendError(f"target= is {kind}, and this TVM has no code generator for it")
