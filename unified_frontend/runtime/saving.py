"""The file of a saved model: a shared library, the weights, a JSON record, and a footer.

A loader ignores what follows a library, and the record can be checked without running any of it.
"""

from __future__ import annotations

import base64
import dataclasses
import json
import math
import os
import re
import secrets
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import FrontendError, ensure, located, printable
from ..ir import Array, Spec
from ..ir.trees import Tree, Trees
from ..system.files import File, digest
from ..system.memory import ALIGNMENT
from .host import Platform
from .interface import Interface, Signature
from .library import Library

VERSION = 5
_EARLIER_VERSIONS = (1, 4)
_MAGIC = b"UFMODEL\n"
_LIBRARY = re.compile(rb"\x7fELF|\xcf\xfa\xed\xfe")  # how one starts on Linux, and on macOS
_SIDES = ("inputs", "outputs")
_FOOTER = struct.Struct("<QII8s")  # the record's length, a CRC-32, the version, the magic


@dataclass(frozen=True)
class Saved:
    library: Library
    state: Sequence[Array] = ()
    """Empty for the initial state."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    """What the cache knows of an entry."""


def is_library(path: Path) -> bool:
    """Whether the file is a saved model or another shared library."""
    with _file(path):
        data = File(path).data if path.is_file() else memoryview(b"")
    return data[-len(_MAGIC) :] == _MAGIC or bool(_LIBRARY.match(data))


def write(name: str | os.PathLike[str], saved: Saved, *, is_durable: bool = True) -> None:
    library = saved.library
    with _file(name) as path:
        ensure(path.is_file() or not path.exists(), "it is no regular file, so it is not replaced")
        if library.file:
            library.file.check_unchanged()
        code = library.code()
        parts: list[bytes | memoryview] = [code]
        weights, end = [], len(code)
        for array in library.weights:
            offset = end + -end % ALIGNMENT
            parts += [bytes(offset - end), array.reshape(-1).view(np.uint8).data]
            weights.append({"dtype": array.dtype.name, "shape": array.shape, "offset": offset})
            end = offset + array.nbytes
        layout = {"library": len(code), "weights": weights, "blake3": digest(*parts)}
        record = json.dumps(_record(saved) | layout).encode()
        parts += [record, _FOOTER.pack(len(record), zlib.crc32(record), VERSION, _MAGIC)]
        draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
        try:
            with draft.open("xb") as file:
                file.writelines(parts)
                file.flush()
                if is_durable:
                    os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def read(name: str | os.PathLike[str]) -> Saved:
    with _file(name) as path:
        ensure(path.is_file() or not path.exists(), "it is no regular file")
        file = File(path)
        body, record, version = _split(file.data)
        try:
            saved = _saved(json.loads(record), version, body, file)
            obstacle = saved.library.platform.obstacle()
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise FrontendError(f"its record is not one of version {version}") from error
        if obstacle:
            raise FrontendError(f"compile the model for this machine: {obstacle}")
        return saved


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


def _split(data: memoryview) -> tuple[memoryview, bytes, int]:
    body, footer = data[: -_FOOTER.size], data[-_FOOTER.size :]
    if not body or footer[-len(_MAGIC) :] != _MAGIC:
        ensure(_LIBRARY.match(data), "it is no saved model: `compile` takes a model's own file")
        raise FrontendError("it is a library that Model.save did not write, or was cut or stripped")
    length, checksum, version, _ = _FOOTER.unpack(footer)
    if version not in (readable := [*_EARLIER_VERSIONS, VERSION]):
        raise FrontendError(
            f"it has format version {version}, and this release reads the versions {readable}: "
            "upgrade unified-frontend, or compile the model again"
        )
    checked = body if version == 1 else body[-length:]  # Later records hold a digest of the rest.
    ensure(0 < length < len(body) and zlib.crc32(checked) == checksum, "it is damaged")
    return body[:-length], bytes(body[-length:]), version


def _tvm_release() -> str:
    return ".".join(metadata.version("apache-tvm").split(".")[:2])


def _record(saved: Saved) -> dict[str, Any]:
    def described(spec: Spec) -> dict[str, Any]:
        return dataclasses.asdict(spec) | {"dtype": spec.dtype.name}

    def encoded(array: Array) -> dict[str, Any]:
        data = base64.b64encode(array.tobytes()).decode()
        return {"dtype": array.dtype.name, "shape": array.shape, "data": data}

    def entry(signature: Signature) -> dict[str, Any]:
        sides = {side: [*map(described, vars(signature)[side])] for side in _SIDES}
        trees = signature.trees and [*map(dataclasses.asdict, signature.trees)]
        return vars(signature) | sides | {"trees": trees}

    interface, platform = saved.library.interface, vars(saved.library.platform)
    lists = {
        "entries": [*map(entry, interface.entries)],
        "carried": [*map(described, interface.carried)],
    }
    return {
        "tvm": _tvm_release(),
        "platform": platform,
        "interface": vars(interface) | lists,
        "state": list(map(encoded, saved.state)),
    } | ({"notes": saved.notes} if saved.notes else {})


def _saved(record: dict[str, Any], version: int, body: memoryview, file: File) -> Saved:
    if record["tvm"] != _tvm_release():
        raise FrontendError(
            f"it was built with TVM {printable(record['tvm'])}, and this is TVM {_tvm_release()}: "
            "compile the model again"
        )
    if version == 1:
        record = _from_version_1(record, body)
    ensure(record["blake3"] == digest(body), "it is damaged")

    def weight(dtype: str, shape: list[int], offset: int) -> Array:
        return np.frombuffer(body, np.dtype(dtype), math.prod(shape), offset).reshape(shape)

    code, weights = bytes(body[: record["library"]]), [weight(**x) for x in record["weights"]]
    platform = Platform(**record["platform"])
    library = Library(
        _interface(record["interface"]),
        platform,
        lambda: code,
        weights,
        file=file if weights else None,
    )
    return Saved(library, list(map(_array, record["state"])), record.get("notes", {}))


def _from_version_1(record: dict[str, Any], library: memoryview) -> dict[str, Any]:
    """Version 1 has one entry point, its weights in the library, and a target for a platform."""
    fields = record["interface"]
    entries = [fields | {"name": "main", "function": "main"}]
    fields |= {"entries": entries, "carried": [], "state_sizes": [], "capacities": []}
    return record | {
        "interface": fields
        | {"is_threaded": not fields["needs_alignment"], "takes_weights": False},
        "platform": vars(Platform.of(record["target"])),
        "library": len(library),
        "weights": [],
        "blake3": digest(library),
    }


def _interface(fields: dict[str, Any]) -> Interface:
    def signature(entry: dict[str, Any]) -> Signature:
        inputs, outputs = (tuple(map(_spec, entry[side])) for side in _SIDES)
        stored = entry.get("trees")  # since version 4
        trees = Trees(*map(_tree, stored)) if stored else None
        return Signature(
            entry["name"], entry["function"], inputs, outputs, entry["is_seeded"], trees
        )

    first, *others = map(signature, fields["entries"])
    return Interface(
        (first, *others),
        fields["state_count"],
        fields["needs_alignment"],
        fields["is_threaded"],
        fields["takes_weights"],
        tuple(map(_spec, fields["carried"])),
        tuple(fields["state_sizes"]),
        tuple(fields["capacities"]),
        fields.get("variant_count", 0),  # since version 5
    )


def _spec(fields: dict[str, Any]) -> Spec:
    fields = {key: tuple(x) if isinstance(x, list) else x for key, x in fields.items()}
    return Spec(**fields | {"dtype": np.dtype(fields["dtype"])})


def _tree(fields: dict[str, Any]) -> Tree:
    children, keys = tuple(map(_tree, fields["children"])), _tuples(fields["keys"])
    return Tree(fields["kind"], children, keys, fields.get("label", ""), fields.get("static"))


def _tuples(item: Any) -> Any:
    return tuple(map(_tuples, item)) if isinstance(item, list) else item


def _array(fields: dict[str, Any]) -> Array:
    return np.frombuffer(base64.b64decode(fields["data"]), fields["dtype"]).reshape(fields["shape"])
