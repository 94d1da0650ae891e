"""Whatever a user passes as a model, and which format it is."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from ..errors import FrontendError, located, printable
from ..system.files import File
from . import formats, torch_objects
from .buffers import opened
from .near_misses import near_miss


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
        if (saved := torch_objects.as_file(source)) is not None:
            return Source("the model", saved)
        if hasattr(type(source), "model_proto"):  # what `torch.onnx.export` returns
            return Source("the model", parsed=source.model_proto)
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

    def format(self) -> str:
        """Tell the format from the content, or from the library that has parsed it."""
        return (
            formats.of_data(self.data) if self.parsed is None else formats.of_object(self.parsed)
        ).name


def _is_text(text: str) -> bool:
    """Whether a string is a program, and not the name of a file."""
    return "{" in text and ("\n" in text or bool(formats.MLIR_TEXT.match(_encoded(text))))


def _encoded(text: str) -> memoryview:
    return memoryview(text.encode(errors="backslashreplace"))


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
