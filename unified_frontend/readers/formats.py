"""One record for each format: its names, how it is detected, its packages and its own runtime."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from ..errors import FrontendError, ModelError
from . import archives, bundles
from .near_misses import ARCHIVE, near_miss

MLIR_TEXT = re.compile(
    rb'(?:\xef\xbb\xbf)?(?:\s|//[^\n]*+)*+(?:module\b|func\.func\b|"builtin\.module"|"func\.func"|[#!][\w.]+\s*=)'
)
_MLIR_BYTECODE = re.compile(rb"ML\xefR")
# `ir_version`, then the tag of another field.
_ONNX_START = re.compile(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42\x72]")
_PT2_MEMBER = re.compile(rb"/(archive_format|data/(weights|constants|sample_inputs|aotinductor)/)")
_END_OF_ARCHIVE = 2**16  # bytes


@dataclass(frozen=True)
class Runtime:
    """The runtime that comes with a format, which `verify` and `bench` compare with."""

    name: str
    package: str
    adapter: str
    """The module of `verification` that runs it."""
    is_bit_exact: bool = False
    """Whether its reference kernels define every rounding of integers."""
    flaw: str | None = None
    fallbacks: tuple[str, ...] = ()
    """What is tried in turn, if the reference kernels fail."""


@dataclass(frozen=True)
class Format:
    name: str
    """What `format=` calls it, and the name of its reader's folder."""
    title: str
    runtime: Runtime
    packages: tuple[str, ...]
    """The distributions that its reader uses."""
    libraries: tuple[str, ...] = ()
    """The top-level modules whose objects the reader takes as they are."""
    has_signature: Callable[[memoryview], object] = lambda _: False
    """Whether a file has a mark that only this format has."""
    resembles: Callable[[memoryview], object] = lambda _: False
    """A weaker test, for files that have no signature and are no known near miss."""


def _is_pt2(data: memoryview) -> bool:
    """Look for its members' names in the first header, and in the directory at the end."""
    ends = data[:512], data[-_END_OF_ARCHIVE:]
    return bool(archives.SIGNATURE.match(data)) and any(map(_PT2_MEMBER.search, ends))


def _is_tflite(data: memoryview) -> bool:
    """A bundle counts too. Its damage is reported, unless it is another framework's archive."""
    try:
        return bundles.is_tflite(data) or (bundles.is_bundle(data) and bool(bundles.models(data)))
    except FrontendError:
        if near_miss(data) in (None, ARCHIVE):
            raise
        return False


def _is_mlir(data: memoryview) -> bool:
    return bool(_MLIR_BYTECODE.match(data) or MLIR_TEXT.match(data))


def is_jax_export(data: memoryview) -> bool:
    """`Exported.serialize()` has no identifier: it is a flatbuffer with MLIR bytecode inside."""
    root = int.from_bytes(data[:4], "little")
    return 0 < root < 256 and root % 4 == 0 and bool(_MLIR_BYTECODE.search(data))


_RECORDS = (
    Format(
        "onnx",
        "ONNX",
        Runtime(
            "ONNX Runtime",
            "onnxruntime",
            ".on_onnxruntime",
            flaw="its products of uint8 and int8 saturate on this CPU",
        ),
        packages=("onnx", "protobuf"),
        libraries=("onnx",),
        resembles=_ONNX_START.match,
    ),
    Format(
        "pytorch",
        "PyTorch",
        Runtime("PyTorch", "torch", ".on_pytorch"),
        packages=("torch",),
        has_signature=_is_pt2,
    ),
    Format(
        "tflite",
        "TFLite",
        Runtime(
            "LiteRT",
            "ai-edge-litert",
            ".on_litert",
            is_bit_exact=True,
            fallbacks=("optimized kernels", "default interpreter"),
        ),
        packages=("flatbuffers", "tflite"),
        libraries=("tflite",),
        has_signature=_is_tflite,
    ),
    Format(
        "stablehlo",
        "StableHLO",
        Runtime("XLA", "jax", ".on_xla"),
        packages=("jaxlib",),
        libraries=("jax", "jaxlib"),
        has_signature=_is_mlir,
        resembles=is_jax_export,
    ),
)
FORMATS = {format.name: format for format in _RECORDS}
"""The formats by name, in the order in which they are tried."""

TITLES = f"{', '.join(x.title for x in _RECORDS[:-1])} or {_RECORDS[-1].title}"


def of_data(data: memoryview) -> Format:
    if found := next((x for x in _RECORDS if x.has_signature(data)), None):
        return found
    if what := near_miss(data):
        raise ModelError(f"it is {what}")
    if found := next((x for x in _RECORDS if x.resembles(data)), None):
        return found
    raise ModelError(f"it is not an {TITLES} model" if data else "it is empty")


def of_object(model: object) -> Format:
    library = type(model).__module__.partition(".")[0]
    if found := next((x for x in _RECORDS if library in x.libraries), None):
        return found
    raise FrontendError(f"a {type(model).__name__} is not a model or a path to one")
