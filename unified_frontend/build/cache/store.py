"""The folder of builds and of their parts. Whatever goes wrong there costs only a build."""

from __future__ import annotations

import contextlib
import os
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import platformdirs

from ...errors import FrontendError, ensure
from ...runtime import saving
from ...system import dump
from ...system.files import digest, replace_file
from ...system.progress import log

T = TypeVar("T")

_LIMIT = "UNIFIED_FRONTEND_CACHE_MB"
_DEFAULT_MEGABYTES = 4000


@dataclass(frozen=True)
class Store:
    folder: Path
    limit: int
    """The most bytes that the folder may hold."""

    @staticmethod
    def of_user() -> Store:
        text = os.environ.get(_LIMIT) or str(_DEFAULT_MEGABYTES)
        if not text.isdecimal():
            raise FrontendError(f"${_LIMIT} is {text!r}, but must be a whole number")
        return Store(platformdirs.user_cache_path("unified-frontend", False), int(text) * 10**6)

    def if_used(self) -> Store | None:
        """A limit of 0 turns the cache off. So does a dump, which should show a whole build."""
        return self if self.limit and not dump.is_on() else None

    def get(self, key: str) -> saving.Saved | None:
        saved = self._read(f"{key}.model", lambda path: saving.read(path, is_mapped=True))
        return saved if saved and saved.notes.get("key") == key else None

    def put(self, key: str, saved: saving.Saved) -> None:
        library = saved.library
        noted = saving.Saved(library, notes={**saved.notes, "key": key})

        def write() -> None:
            if (size := len(library.code) + sum(x.nbytes for x in library.weights)) <= self.limit:
                self.shrink(self.limit - size)
                saving.write(self.folder / f"{key}.model", noted, is_durable=False)

        self._write(write)

    def get_part(self, key: str) -> Any:
        """Return a kernel or another object that `put_parts` has kept, or else `None`."""

        def load(path: Path) -> Any:
            checksum, _, data = path.read_bytes().partition(b"\n")
            ensure(checksum == digest(key.encode(), data).encode(), f"{path} is damaged")
            return pickle.loads(data)

        return self._read(f"{key}.part", load)

    def put_parts(self, parts: Mapping[str, object]) -> None:
        def write() -> None:
            for key, part in parts.items():
                data = pickle.dumps(part)
                content = [digest(key.encode(), data).encode(), b"\n", data]
                replace_file(self.folder / f"{key}.part", content, is_durable=False)
            self.shrink(self.limit)

        self._write(write)

    def _read(self, name: str, load: Callable[[Path], T]) -> T | None:
        path = self.folder / name
        try:
            self._ensure_private()
            found = load(path)
        except (OSError, FrontendError) as error:
            log.debug("Nothing to reuse: %s", error)
            return None
        with contextlib.suppress(OSError):  # `entries` goes by the time of the last use.
            os.utime(path)
        return found

    def _write(self, write: Callable[[], None]) -> None:
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            self._ensure_private()
            write()
        except (OSError, FrontendError) as error:
            log.info("The build is not kept: %s", error)

    def entries(self) -> list[tuple[Path, os.stat_result]]:
        """List the least recently used first, with the drafts that a killed process left."""
        found = []
        for path in (x for kind in ("*.model", "*.part", ".*.tmp") for x in self.folder.glob(kind)):
            with contextlib.suppress(OSError):  # another process has just removed it
                found.append((path, path.stat()))
        return sorted(found, key=lambda entry: entry[1].st_mtime_ns)

    def shrink(self, size: int) -> None:
        entries = self.entries()
        excess = sum(status.st_size for _, status in entries) - size
        for path, status in entries:
            if excess > 0 or not size:
                path.unlink(missing_ok=True)
                excess -= status.st_size

    def _ensure_private(self) -> None:
        """Whoever can write here can run code as this user."""
        status = self.folder.stat()
        if hasattr(os, "geteuid") and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
            raise FrontendError(f"others can write to {self.folder}")
