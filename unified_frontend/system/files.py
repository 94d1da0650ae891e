"""A file whose contents are used long after it was opened."""

from __future__ import annotations

import mmap
import os
import secrets
from collections.abc import Iterable
from pathlib import Path

from ..errors import FrontendError, printable

_LARGEST_COPY = 2**24  # bytes
_CHUNK = 2**24


class File:
    """A small one is copied. A large one is mapped, so a write to it shows in `data`."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        with path.open("rb") as file:
            self._status = os.fstat(file.fileno())
            self.is_mapped = self._status.st_size > _LARGEST_COPY
            is_mapped, descriptor = self.is_mapped, file.fileno()
            self.data = memoryview(
                mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) if is_mapped else file.read()
            )

    def check_unchanged(self) -> None:
        """A file that was removed, or replaced by renaming another, is still whole in `data`."""
        if not self.is_mapped:
            return
        try:
            then, now = self._status, os.stat(self.path)
        except OSError:
            return
        is_written = (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns)
        if is_written and os.path.samestat(then, now):
            raise FrontendError(
                f"{printable(str(self.path))} has changed since it was opened: open it again\n"
                "To replace a file that is in use, write a new one and rename it"
            )


def replace_file(path: Path, parts: Iterable[bytes | memoryview], *, is_durable: bool) -> None:
    """Write a draft and rename it, so that a reader finds the old file or the new one whole."""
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


def digest(*parts: bytes | memoryview) -> str:
    """BLAKE3 of the parts, joined. The pages of a mapped file do not stay in memory for it."""
    import blake3

    hasher = blake3.blake3()
    for part in (memoryview(part) for part in parts):
        for start in range(0, len(part), _CHUNK):
            hasher.update(part[start : start + _CHUNK])
            release(part)
    return hasher.hexdigest()


def release(data: memoryview) -> None:
    if isinstance(data.obj, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        data.obj.madvise(mmap.MADV_DONTNEED)
