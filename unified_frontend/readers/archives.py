"""Reads ZIP archives in place, with limits on what a damaged or hostile one can cost."""

from __future__ import annotations

import io
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..errors import ModelError, UnsupportedError, ensure
from ..system.files import release
from .flatbuffer import span

SIGNATURE = re.compile(rb"\0{0,4}PK\x03\x04")  # MediaPipe aligns the first member with zeros

_MOST_INFLATED = 2**31  # bytes
_SMALL_INFLATED, _LARGEST_RATIO = 2**27, 100  # weights compress far less than a ZIP bomb does
_CHUNK = 2**24


@dataclass
class Limits:
    """Counts the members and the unpacked bytes of an archive and of all those within it."""

    most_members: int
    members: int = 0
    inflated: int = 0


class Archive:
    def __init__(self, data: memoryview, limits: Limits) -> None:
        with _blamed():
            self._zip = zipfile.ZipFile(_MemoryFile(data))
        self._data, self._limits, self.members = data, limits, self._zip.filelist
        limits.members += len(self.members)
        ensure(
            limits.members <= limits.most_members,
            f"it is an archive of over {limits.most_members:,} files",
        )

    def head(self, member: zipfile.ZipInfo, size: int) -> bytes:
        """Unpack at most `size` bytes from the start of a member."""
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UnsupportedError(
                f"it is an archive that has compressed {member.filename!r} by another method "
                "than deflate: unpack it, and pass the model inside"
            )
        with _blamed(), self._zip.open(member) as file:
            return file.read(size)

    def contents(self, member: zipfile.ZipInfo) -> memoryview:
        """A member's bytes. They are a view of the archive, unless it has compressed them."""
        data, name, size = self._data, member.filename, member.file_size
        if member.compress_type == zipfile.ZIP_STORED:
            lengths = struct.unpack("<2H", span(data, member.header_offset + 26, 4))
            start = member.header_offset + 30 + sum(lengths)
            contents = data[start : start + size]
            # PyTorch can be told to leave its checksums at zero.
            is_whole = len(contents) == size and member.CRC in (0, _crc(contents))
            ensure(is_whole, f"it is a damaged archive: the checksum of {name!r} is wrong")
            return contents
        self._limits.inflated += size
        most = min(max(_SMALL_INFLATED, _LARGEST_RATIO * len(data)), _MOST_INFLATED)
        if self._limits.inflated > most:
            raise UnsupportedError(
                f"it is an archive whose {name!r} is too large to unpack in memory, at "
                f"{size:,} bytes: unpack it, and pass the model inside"
            )
        return memoryview(self.head(member, size))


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
