"""Finds the TFLite models in MediaPipe's `.task` archives and in LiteRT-LM's `.litertlm` files."""

from __future__ import annotations

import io
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ..errors import ModelError, UnsupportedError, ensure
from ..system.files import release
from .flatbuffer import Field, Table, span

Load: TypeAlias = Callable[[], memoryview]
"""Gives a model's bytes. They are a view of the bundle, unless it has compressed them."""

_LITERTLM = b"LITERTLM"
_ZIP = re.compile(rb"\0{0,4}PK\x03\x04")  # MediaPipe aligns the first member with leading zeros
_MOST_MEMBERS = 10_000
_DEEPEST = 3  # archives within archives
_MOST_INFLATED = 2**31  # bytes
_SMALL_INFLATED, _LARGEST_RATIO = 2**27, 100  # weights compress far less than a ZIP bomb does
_CHUNK = 2**24


def is_tflite(data: bytes | memoryview) -> bool:
    return bytes(data[4:8]) == b"TFL3"


def is_bundle(data: memoryview) -> bool:
    """Whether it starts as a bundle does. It may still hold no model."""
    return not is_tflite(data) and (bytes(data[:8]) == _LITERTLM or bool(_ZIP.match(data)))


def models(data: memoryview) -> dict[str, Load]:
    """List a bundle's models by name, in its own order. An archive may have none."""
    is_litertlm = bytes(data[:8]) == _LITERTLM
    found: dict[str, Load] = {}
    for name, load in _sections(data) if is_litertlm else _Archives().models(data):
        found[f"{name}#{len(found)}" if name in found else name] = load
    ensure(found or not is_litertlm, "it is a .litertlm file without a TFLite model")
    return found


_HEADER = {
    "Root": {"sections": Field(1)},
    "Sections": {"objects": Field(0)},
    "Section": {
        "items": Field(0),
        "begin": Field(1, np.dtype("uint64"), 0),
        "end": Field(2, np.dtype("uint64"), 0),
        "type": Field(3, np.dtype("uint8"), 0),
    },
    "Item": {"key": Field(0), "type": Field(1, np.dtype("uint8"), 0), "value": Field(2)},
    "String": {"value": Field(0)},
}
_MODEL_SECTION, _STRING_ITEM = 3, 9


def _sections(data: memoryview) -> list[tuple[str, Load]]:
    """After the magic come the version and the end of a flatbuffer that lists the sections."""
    ensure(len(data) >= 32, "it is a damaged .litertlm file: it is truncated")
    major, end = struct.unpack_from("<I12xQ", data, len(_LITERTLM))
    if major != 1:
        raise UnsupportedError(f"it is a .litertlm file of version {major}, and not 1")
    try:
        ensure(32 < end <= len(data), "its header lies outside the file")
        listing = Table(data[32:end], _HEADER.__getitem__, "Root").child("sections", "Sections")
        ensure(not listing or listing.count("objects") <= _MOST_MEMBERS, "too many sections")
        sections = enumerate(listing.children("objects", "Section") if listing else ())
        return [_section(data, *pair) for pair in sections if pair[1]["type"] == _MODEL_SECTION]
    except ModelError as error:
        cause = str(error).removeprefix("it is truncated or damaged: ")
        raise ModelError(f"it is a damaged .litertlm file: {cause}") from None


def _section(data: memoryview, position: int, section: Table) -> tuple[str, Load]:
    """A model goes by its `model_type`, such as `tf_lite_prefill_decode`."""
    begin, end, name = section["begin"], section["end"], f"section_{position}"
    ensure(begin < end <= len(data), f"section {position} lies outside the file")
    ensure(section.count("items") <= 100, f"section {position} has too many items")
    for item in section.children("items", "Item"):
        if item["key"] == "model_type" and item["type"] == _STRING_ITEM:
            value = item.child("value", "String")
            name = (value and value["value"]) or name
    return name, lambda: data[begin:end]


class _Archives:
    """Walks a ZIP archive and those within it, under limits that hold for all of them together."""

    def __init__(self) -> None:
        self._members = self._inflated = 0

    def models(self, data: memoryview, depth: int = 1) -> Iterator[tuple[str, Load]]:
        ensure(depth <= _DEEPEST, f"it has archives nested more than {_DEEPEST} deep")
        with _blamed():
            archive = zipfile.ZipFile(_MemoryFile(data))
        self._members += len(archive.filelist)
        ensure(self._members <= _MOST_MEMBERS, f"it is an archive of over {_MOST_MEMBERS:,} files")
        for member in archive.filelist:
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise UnsupportedError(
                    f"it is an archive that has compressed {member.filename!r} by another method "
                    "than deflate: unpack it, and pass the model inside"
                )
            with _blamed(), archive.open(member) as file:
                head = file.read(8)
            load = partial(self._contents, data, archive, member)
            if is_tflite(head):
                yield member.filename, load
            elif _ZIP.match(head):
                for name, inner in self.models(load(), depth + 1):
                    yield f"{member.filename}/{name}", inner

    def _contents(
        self, data: memoryview, archive: zipfile.ZipFile, member: zipfile.ZipInfo
    ) -> memoryview:
        name, size = member.filename, member.file_size
        if member.compress_type == zipfile.ZIP_STORED:
            lengths = struct.unpack("<2H", span(data, member.header_offset + 26, 4))
            start = member.header_offset + 30 + sum(lengths)
            contents = data[start : start + size]
            is_whole = len(contents) == size and _crc(contents) == member.CRC
            ensure(is_whole, f"it is a damaged archive: the checksum of {name!r} is wrong")
            return contents
        self._inflated += size
        if self._inflated > min(max(_SMALL_INFLATED, _LARGEST_RATIO * len(data)), _MOST_INFLATED):
            raise UnsupportedError(
                f"it is an archive whose {name!r} is too large to unpack in memory, at "
                f"{size:,} bytes: unpack it, and pass the model inside"
            )
        with _blamed(), archive.open(member) as file:
            return memoryview(file.read(size))  # without a size, it would not stop at this one


def _crc(data: memoryview) -> int:
    """The pages of a mapped file do not stay in memory for it."""
    crc = 0
    for start in range(0, len(data), _CHUNK):
        crc = zlib.crc32(data[start : start + _CHUNK], crc)
        release(data)
    return crc


@contextmanager
def _blamed() -> Iterator[None]:
    """Turn what `zipfile` raises on a bad archive into a refusal."""
    try:
        yield
    except RuntimeError as error:  # a password, or a feature that `zipfile` lacks
        raise UnsupportedError("it is an archive that is encrypted, or of a newer kind") from error
    except (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, ValueError) as error:
        raise ModelError(f"it is a damaged or truncated archive: {error}") from error


class _MemoryFile(io.RawIOBase):
    """Lets `zipfile` read mapped memory, which `io.BytesIO` would copy."""

    def __init__(self, data: memoryview) -> None:
        self._data, self._position = data, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self._data))[whence]
        if position < 0:
            raise OSError("an offset points outside the file")
        self._position = position
        return position

    def read(self, size: Any = -1) -> bytes:
        rest = self._data[self._position :]
        part = bytes(rest if size is None or size < 0 else rest[:size])
        self._position += len(part)
        return part
