"""The folder of builds. Each entry is a saved model. Whatever goes wrong costs only a build."""

from __future__ import annotations

import contextlib
import os
import time
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from ...errors import FrontendError
from ...runtime import saving
from ...system.progress import log

_LIMIT = "UNIFIED_FRONTEND_CACHE_MB"
_DEFAULT_MEGABYTES = 4000


@dataclass(frozen=True)
class Store:
    folder: Path
    limit: int
    """In bytes."""

    @staticmethod
    def of_user() -> Store:
        text = os.environ.get(_LIMIT) or str(_DEFAULT_MEGABYTES)
        if not text.isdecimal():
            raise FrontendError(f"${_LIMIT} is {text!r}, but must be a whole number")
        return Store(platformdirs.user_cache_path("unified-frontend", False), int(text) * 10**6)

    def get(self, key: str) -> saving.Saved | None:
        path = self.folder / f"{key}.model"
        try:
            self._ensure_private()
            saved = saving.read(path)
        except (OSError, FrontendError) as error:
            log.debug("No build to reuse: %s", error)
            return None
        with contextlib.suppress(OSError):  # a new time of change would alarm whoever has it mapped
            os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))
        return saved if saved.notes.get("key") == key else None

    def put(self, key: str, saved: saving.Saved) -> None:
        library = saved.library
        if (size := len(library.code()) + sum(x.nbytes for x in library.weights)) > self.limit:
            return
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            self._ensure_private()
            self.shrink(self.limit - size)
            noted = saving.Saved(library, notes={**saved.notes, "key": key})
            saving.write(self.folder / f"{key}.model", noted, is_durable=False)
        except (OSError, FrontendError) as error:
            log.info("The build is not kept: %s", error)

    def entries(self) -> list[tuple[Path, os.stat_result]]:
        """The least recently used first, with the drafts that a killed process left."""
        found = []
        for path in (*self.folder.glob("*.model"), *self.folder.glob(".*.tmp")):
            with contextlib.suppress(OSError):  # another process has just removed it
                found.append((path, path.stat()))
        return sorted(found, key=lambda entry: entry[1].st_atime_ns)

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
