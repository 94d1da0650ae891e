"""The file of a saved model: a shared library, the weights, the state, a JSON record and a footer.

A loader ignores what follows a library, and the record can be checked without running any of it.
"""

from __future__ import annotations

import dataclasses
import json
import math
import os
import re
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import Failure, FrontendError, ensure, located, printable
from ..ir import Array, Spec
from ..ir.trees import Tree, Trees
from ..system.files import File, digest, replace_file
from ..system.memory import ALIGNMENT, aligned_empty
from . import earlier_formats
from .host import Platform
from .interface import Interface, NativeOutput, Signature, StateLayout
from .library import Library

VERSION = 5
_MAGIC = b"UFMODEL\n"
_LIBRARY = re.compile(rb"\x7fELF|\xcf\xfa\xed\xfe")  # how one starts on Linux, and on macOS
_SIDES = ("inputs", "outputs")
_FOOTER = struct.Struct("<QII8s")  # the record's length, a CRC-32, the version, the magic


@dataclass(frozen=True)
class Saved:
    library: Library
    state: Sequence[Array] = ()
    """The tensors of the state. The initial state has none."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    """What the cache knows of an entry."""


def is_library(path: Path) -> bool:
    """Whether the file is a saved model or another shared library."""
    with _file(path):
        data = File(path).data if path.is_file() else memoryview(b"")
    return data[-len(_MAGIC) :] == _MAGIC or bool(_LIBRARY.match(data))


def write(name: str | os.PathLike[str], saved: Saved, *, is_durable: bool = True) -> None:
    with _file(name) as path:
        ensure(path.is_file() or not path.exists(), "it is no regular file, so it is not replaced")
        replace_file(path, _parts(saved), is_durable=is_durable)


def read(name: str | os.PathLike[str], *, is_mapped: bool = False) -> Saved:
    """Read a saved model. Map it only if nobody will overwrite it, which would crash a call."""
    with _file(name) as path:
        ensure(path.is_file() or not path.exists(), "it is no regular file")
        saved = _parsed(File(path).data if is_mapped else _copied(path))
        if obstacle := saved.library.platform.obstacle():
            raise FrontendError(f"compile the model for this machine: {obstacle}")
        return saved


def to_bytes(saved: Saved) -> bytes:
    return b"".join(_parts(saved))


def from_bytes(data: bytes) -> Saved:
    aligned = aligned_empty(len(data)).data
    aligned[:] = data
    return _parsed(aligned)


@contextmanager
def _file(name: str | os.PathLike[str]) -> Iterator[Path]:
    """Give the path, in a context that reports each failure as an error with the file's name."""
    if not isinstance(name, str | os.PathLike):
        raise FrontendError(f"a saved model needs a path, not {type(name).__name__}")
    with located(printable(str(name))):
        ensure("\0" not in str(name), "no file can have that name")
        try:
            yield Path(name)
        except OSError as error:
            raise FrontendError(error.strerror) from error


def _copied(path: Path) -> memoryview:
    """Read the whole file, unless its two ends already show that it is no saved model."""
    with path.open("rb") as file:
        start, size = file.read(_FOOTER.size), file.seek(0, os.SEEK_END)
        file.seek(max(size - len(_MAGIC), 0))
        if file.read() != _MAGIC:
            return memoryview(start)
        data = aligned_empty(size).data
        file.seek(0)
        return data[: file.readinto(data)]


def _parts(saved: Saved) -> list[bytes | memoryview]:
    library = saved.library
    parts: list[bytes | memoryview] = [library.code]
    arrays, end = [], len(library.code)
    for array in (*library.weights, *saved.state):
        offset = end + -end % ALIGNMENT
        parts += [bytes(offset - end), array.reshape(-1).view(np.uint8).data]
        arrays.append({"dtype": array.dtype.name, "shape": array.shape, "offset": offset})
        end = offset + array.nbytes
    record = {
        "tvm": None if library.interface.is_native else _tvm_release(),
        "platform": vars(library.platform),
        "interface": _described(library.interface),
        "library": len(library.code),
        "weights": arrays[: len(library.weights)],
        "state": arrays[len(library.weights) :],
        "blake3": digest(*parts),
    }
    text = json.dumps(record | ({"notes": saved.notes} if saved.notes else {})).encode()
    return [*parts, text, _FOOTER.pack(len(text), zlib.crc32(text), VERSION, _MAGIC)]


def _described(item: Any) -> Any:
    """Turn dataclasses into what JSON takes."""
    if dataclasses.is_dataclass(item):
        return {x.name: _described(getattr(item, x.name)) for x in dataclasses.fields(item)}
    if isinstance(item, tuple):
        return [*map(_described, item)]
    return item.name if isinstance(item, np.dtype) else item


def _parsed(data: memoryview) -> Saved:
    body, text, version = _split(data)
    try:
        record = json.loads(text)
        if version != VERSION:
            record = earlier_formats.upgraded(record, version, body)
        return _saved(record, body)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise FrontendError(f"its record is not one of version {version}") from error


def _split(data: memoryview) -> tuple[memoryview, bytes, int]:
    body, footer = data[: -_FOOTER.size], data[-_FOOTER.size :]
    if not body or footer[-len(_MAGIC) :] != _MAGIC:
        ensure(_LIBRARY.match(data), "it is no saved model: `compile` takes a model's own file")
        raise FrontendError("it is a library that Model.save did not write, or was cut or stripped")
    length, checksum, version, _ = _FOOTER.unpack(footer)
    if version not in (readable := [*earlier_formats.VERSIONS, VERSION]):
        raise FrontendError(
            f"it has format version {version}, and this release reads the versions {readable}: "
            "upgrade unified-frontend, or compile the model again"
        )
    checked = body if version == 1 else body[-length:]  # Later records hold a digest of the rest.
    ensure(0 < length < len(body) and zlib.crc32(checked) == checksum, "it is damaged")
    return body[:-length], bytes(body[-length:]), version


def _tvm_release() -> str:
    return ".".join(metadata.version("apache-tvm").split(".")[:2])


def _saved(record: dict[str, Any], body: memoryview) -> Saved:
    if record["tvm"] is not None and record["tvm"] != _tvm_release():
        raise FrontendError(
            f"it was built with TVM {printable(record['tvm'])}, and this is TVM {_tvm_release()}: "
            "compile the model again"
        )
    ensure(record["blake3"] == digest(body), "it is damaged")

    def array(dtype: str, shape: list[int], offset: int = 0, data: Any = body) -> Array:
        return np.frombuffer(data, np.dtype(dtype), math.prod(shape), offset).reshape(shape)

    weights, state = ([array(**x) for x in record[key]] for key in ("weights", "state"))
    interface, platform = _interface(record["interface"]), Platform(**record["platform"])
    library = Library(interface, platform, bytes(body[: record["library"]]), weights)
    return Saved(library, state, record.get("notes", {}))


def _interface(fields: dict[str, Any]) -> Interface:
    first, *others = map(_signature, fields["entries"])
    state: dict[str, Any] = _frozen(fields["state"]) | {
        "specs": tuple(map(_spec, fields["state"]["specs"]))
    }
    failures = tuple(Failure(**failure) for failure in fields["failures"])
    parts: dict[str, Any] = {
        "entries": (first, *others),
        "state": StateLayout(**state),
        "failures": failures,
    }
    return Interface(**fields | parts)


def _signature(fields: dict[str, Any]) -> Signature:
    parts: dict[str, Any] = {side: tuple(map(_spec, fields[side])) for side in _SIDES}
    parts["trees"] = Trees(*map(_tree, fields["trees"])) if fields["trees"] else None
    parts["native_outputs"] = tuple(NativeOutput(**_frozen(x)) for x in fields["native_outputs"])
    return Signature(**fields | parts)


def _spec(fields: dict[str, Any]) -> Spec:
    return Spec(**_frozen(fields) | {"dtype": np.dtype(fields["dtype"])})


def _tree(fields: dict[str, Any]) -> Tree:
    return dataclasses.replace(
        Tree(**_frozen(fields)), children=tuple(map(_tree, fields["children"]))
    )


def _frozen(fields: dict[str, Any]) -> dict[str, Any]:
    def tuples(item: Any) -> Any:
        return tuple(map(tuples, item)) if isinstance(item, list) else item

    return {name: tuples(value) for name, value in fields.items()}
