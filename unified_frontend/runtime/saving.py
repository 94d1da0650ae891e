"""The file of a saved model: a shared library as TVM exports it, a JSON record, and a footer.

A loader ignores what follows a library, and the record can be checked without running any of it.
"""

from __future__ import annotations

import base64
import dataclasses
import json
import mmap
import os
import re
import struct
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tvm
import tvm_ffi

from ..errors import FrontendError, ensure, located, printable
from ..ir import Array, Spec
from . import platforms
from .interface import Interface, Signature

VERSION = 2
_MAGIC = b"UFMODEL\n"
_LIBRARY = re.compile(rb"\x7fELF|\xcf\xfa\xed\xfe")  # how one starts on Linux, and on macOS
_SIDES = ("inputs", "outputs")
_FOOTER = struct.Struct("<QII8s")  # the record's length, the CRC-32 of all before, version, magic


class Library(tvm.runtime.Executable):  # type: ignore[misc]
    """A library from a saved file. TVM cannot export it again, so it keeps its bytes."""

    def __init__(self, module: Any, code: memoryview) -> None:
        super().__init__(module)
        self.code = code


@dataclass(frozen=True)
class Saved:
    library: Any
    interface: Interface
    target: Any
    state: Sequence[Array]
    """Empty for the initial state."""


def is_library(path: Path) -> bool:
    """Whether the file is a saved model or another shared library."""
    with _file(path):
        data = _mapped(path) if path.is_file() else memoryview(b"")
    return data[-len(_MAGIC) :] == _MAGIC or bool(_LIBRARY.match(data))


def write(name: str | os.PathLike[str], saved: Saved) -> None:
    record = json.dumps(_record(saved)).encode()
    with _file(name) as path, tempfile.TemporaryDirectory(".tmp", ".", path.parent) as folder:
        ensure(path.is_file() or not path.exists(), "it is no regular file, so it is not replaced")
        draft = Path(folder, "model.so")
        _link(saved, draft)
        checksum = zlib.crc32(record, zlib.crc32(_mapped(draft)))
        with draft.open("ab") as file:
            file.write(record + _FOOTER.pack(len(record), checksum, VERSION, _MAGIC))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def read(name: str | os.PathLike[str]) -> Saved:
    with _file(name) as path:
        ensure(path.is_file() or not path.exists(), "it is no regular file")
        code, record, version = _split(_mapped(path))
        try:
            interface, target, state = _fields(json.loads(record), version)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise FrontendError(f"its record is not one of version {version}") from error
        if obstacle := platforms.obstacle(target):
            raise FrontendError(f"{obstacle}; compile the model for this machine")
        return Saved(Library(_load(path), code), interface, target, state)


@contextmanager
def _file(name: str | os.PathLike[str]) -> Iterator[Path]:
    """The path, in a context that reports each failure as an error with the file's name."""
    if not isinstance(name, str | os.PathLike):
        raise FrontendError(f"a saved model needs a path, not {type(name).__name__}")
    with located(printable(str(name))):
        ensure("\0" not in str(name), "no file can have that name")
        try:
            yield Path(name)
        except OSError as error:
            raise FrontendError(error.strerror) from error


def _mapped(path: Path) -> memoryview:
    with path.open("rb") as file:
        is_empty = os.fstat(file.fileno()).st_size == 0
        return memoryview(b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _split(data: memoryview) -> tuple[memoryview, bytes, int]:
    body, footer = data[: -_FOOTER.size], data[-_FOOTER.size :]
    if not body or footer[-len(_MAGIC) :] != _MAGIC:
        ensure(_LIBRARY.match(data), "it is no saved model: `compile` takes a model's own file")
        raise FrontendError("it is a library that Model.save did not write, or was cut or stripped")
    length, checksum, version, _ = _FOOTER.unpack(footer)
    if not 1 <= version <= VERSION:
        raise FrontendError(
            f"it has format version {version}, and this release reads up to version {VERSION}: "
            "upgrade unified-frontend, or compile the model again"
        )
    ensure(0 < length < len(body) and zlib.crc32(body) == checksum, "it is damaged")
    return body[:-length], bytes(body[-length:]), version


def _link(saved: Saved, path: Path) -> None:
    if isinstance(saved.library, Library):
        path.write_bytes(saved.library.code)
        return
    linker = platforms.linker(saved.target)
    try:
        saved.library.export_library(str(path), cc=linker, options=["-lm"])
    except RuntimeError as error:
        raise FrontendError(f"{linker} cannot link it: {error}") from error


def _load(path: Path) -> Any:
    """Through a fresh link: TVM needs the suffix `.so`, and `dlopen` caches by path."""
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, "model.so")
        link.symlink_to(path.resolve())
        try:
            return tvm_ffi.load_module(str(link))
        except RuntimeError as error:
            raise FrontendError(f"it cannot be loaded: {error}") from error


def _tvm_release() -> str:
    return ".".join(tvm.__version__.split(".")[:2])


def _record(saved: Saved) -> dict[str, Any]:
    def described(spec: Spec) -> dict[str, Any]:
        return dataclasses.asdict(spec) | {"dtype": spec.dtype.name}

    def encoded(array: Array) -> dict[str, Any]:
        data = base64.b64encode(array.tobytes()).decode()
        return {"dtype": array.dtype.name, "shape": array.shape, "data": data}

    def entry(signature: Signature) -> dict[str, Any]:
        return vars(signature) | {side: [*map(described, vars(signature)[side])] for side in _SIDES}

    interface = saved.interface
    lists = {
        "entries": [*map(entry, interface.entries)],
        "carried": [*map(described, interface.carried)],
    }
    return {
        "tvm": _tvm_release(),
        "target": json.loads(str(platforms.pinned(saved.target))),
        "interface": vars(interface) | lists,
        "state": list(map(encoded, saved.state)),
    }


def _fields(record: dict[str, Any], version: int) -> tuple[Interface, Any, list[Array]]:
    """The interface, the target and the state. Another TVM may not even parse the target."""
    if record["tvm"] != _tvm_release():
        raise FrontendError(
            f"it was built with TVM {printable(record['tvm'])}, and this is TVM {_tvm_release()}: "
            "compile the model again"
        )
    interface = _interface(_upgraded(record["interface"]) if version == 1 else record["interface"])
    return interface, tvm.target.Target(record["target"]), list(map(_array, record["state"]))


def _upgraded(fields: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had one entry point, whose fields were among the others."""
    entries = [fields | {"name": "main", "function": "main"}]
    return fields | {"entries": entries, "carried": [], "state_sizes": [], "capacities": []}


def _interface(fields: dict[str, Any]) -> Interface:
    def signature(entry: dict[str, Any]) -> Signature:
        inputs, outputs = (tuple(map(_spec, entry[side])) for side in _SIDES)
        return Signature(entry["name"], entry["function"], inputs, outputs, entry["is_seeded"])

    first, *others = map(signature, fields["entries"])
    return Interface(
        (first, *others),
        fields["state_count"],
        fields["needs_alignment"],
        tuple(map(_spec, fields["carried"])),
        tuple(fields["state_sizes"]),
        tuple(fields["capacities"]),
    )


def _spec(fields: dict[str, Any]) -> Spec:
    fields |= {"dtype": np.dtype(fields["dtype"]), "shape": tuple(fields["shape"])}
    return Spec(**fields)


def _array(fields: dict[str, Any]) -> Array:
    return np.frombuffer(base64.b64decode(fields["data"]), fields["dtype"]).reshape(fields["shape"])
