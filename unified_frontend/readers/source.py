"""Whatever a user passes as a model, and which format it is."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from ..errors import FrontendError, ModelError, located, printable
from ..system.files import File
from . import bundles
from .buffers import opened
from .near_misses import ARCHIVE, near_miss

FORMATS = ("onnx", "stablehlo", "tflite")

_LIBRARIES = {"onnx": "onnx", "tflite": "tflite", "jax": "stablehlo", "jaxlib": "stablehlo"}
_MLIR_TEXT = re.compile(
    rb'(?:\xef\xbb\xbf)?(?:\s|//[^\n]*+)*+(?:module\b|func\.func\b|"builtin\.module"|"func\.func"|[#!][\w.]+\s*=)'
)
# `ir_version`, then the tag of another field.
_ONNX_START = re.compile(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42\x72]")
_MLIR_BYTECODE = re.compile(rb"ML\xefR")


@dataclass(frozen=True)
class Source:
    """A model as `data`, or as `parsed`, the object that its own library gives."""

    name: str
    data: memoryview = memoryview(b"")  # noqa: RUF009
    parsed: Any = None
    path: Path | None = None
    file: File | None = None
    data_files: Mapping[str, File] = field(default_factory=dict)
    """External data that is open already."""
    is_snapshot: bool = False

    @staticmethod
    def of(source: Any) -> Source:
        if isinstance(source, Source):
            return source
        if isinstance(source, str) and _is_text(source):
            return Source("the text", _encoded(source))
        if isinstance(source, str | os.PathLike):
            with located(name := printable(str(source))):
                file = _open_path(Path(source))
                return Source(name, file.data, path=file.path, file=file)
        if isinstance(source, bytes | bytearray | memoryview):
            return Source("the model", memoryview(bytes(source)))
        if hasattr(source, "read"):
            path = Path(source.name) if isinstance(getattr(source, "name", None), str) else None
            with located(name := printable(str(path or "the model"))):
                return Source(name, _read_file(source), path=path)
        return Source("the model", parsed=source)

    def snapshot(self) -> Source:
        """The model as it is now. Weights are read late, and the owner may edit a `ModelProto`."""
        if self.is_snapshot or not type(self.parsed).__module__.startswith("onnx."):
            return self
        return replace(self, parsed=copy.deepcopy(self.parsed), is_snapshot=True)

    @property
    def is_tflite(self) -> bool:
        if self.parsed is not None:
            return type(self.parsed).__module__.partition(".")[0] == "tflite"
        return bundles.is_tflite(self.data) or _holds_tflite(self.data)

    def format(self) -> str:
        """Tell the format from the content."""
        if self.parsed is not None:
            library = type(self.parsed).__module__.partition(".")[0]
            if library not in _LIBRARIES:
                raise FrontendError(
                    f"a {type(self.parsed).__name__} is not a model or a path to one"
                )
            return _LIBRARIES[library]
        if self.is_tflite:
            return "tflite"
        if _MLIR_BYTECODE.match(self.data) or _MLIR_TEXT.match(self.data):
            return "stablehlo"
        if what := near_miss(self.data):
            raise ModelError(f"it is {what}")
        if _ONNX_START.match(self.data):
            return "onnx"
        if is_jax_export(self.data):
            return "stablehlo"
        raise ModelError(
            "it is not an ONNX, TFLite or StableHLO model" if self.data else "it is empty"
        )


def _holds_tflite(data: memoryview) -> bool:
    """Whether it is a bundle. Damage is reported unless it is another framework's archive."""
    try:
        return bundles.is_bundle(data) and bool(bundles.models(data))
    except FrontendError:
        if near_miss(data) in (None, ARCHIVE):
            raise
        return False


def _is_text(text: str) -> bool:
    """Whether a string is a program, and not the name of a file."""
    return "{" in text and ("\n" in text or bool(_MLIR_TEXT.match(_encoded(text))))


def _encoded(text: str) -> memoryview:
    return memoryview(text.encode(errors="backslashreplace"))


def is_jax_export(data: memoryview) -> bool:
    """`Exported.serialize()` has no identifier: it is a flatbuffer with MLIR bytecode inside."""
    root = int.from_bytes(data[:4], "little")
    return 0 < root < 256 and root % 4 == 0 and bool(_MLIR_BYTECODE.search(data))


def _open_path(path: Path) -> File:
    if not os.path.isdir(path):
        return opened(path)
    saved = path / "saved_model.pb"
    advice = (os.path.isfile(saved) and near_miss(opened(saved).data)) or "pass the model's file"
    raise FrontendError(f"it is a directory: {advice}")


def _read_file(file: IO[Any]) -> memoryview:
    try:
        data = file.read()
    except UnicodeDecodeError:
        raise FrontendError('it was opened as text: open it with "rb"') from None
    except (OSError, ValueError) as error:
        raise FrontendError(f"it cannot be read: {error}") from error
    return _encoded(data) if isinstance(data, str) else memoryview(data)
