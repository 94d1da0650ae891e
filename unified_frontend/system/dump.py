"""Writes down what each step of a build has made, if `$UNIFIED_FRONTEND_DUMP` names a folder."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

from ..errors import FrontendError, printable

VARIABLE = "UNIFIED_FRONTEND_DUMP"
_build: ContextVar[tuple[Path, Iterator[int]]] = ContextVar("build")


def is_on() -> bool:
    return bool(os.environ.get(VARIABLE))


def start_build() -> None:
    """Give the files that this thread writes next a folder of their own, such as `build-2`."""
    root = Path(os.environ[VARIABLE])
    for folder in (root / f"build-{number}" for number in itertools.count(1)):
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            if root.is_dir():
                continue
            raise FrontendError(f"{printable(str(root))}: it is no folder to dump into") from None
        except OSError as error:
            raise FrontendError(f"{printable(str(root))}: {error.strerror}") from error
        _build.set((folder, itertools.count()))
        return


def write(name: str, text: str) -> None:
    """Write a file whose name starts with its number, so that the files sort as they were made."""
    folder, numbers = _build.get()
    (folder / f"{next(numbers):04}-{name}").write_text(text + "\n", "utf-8", "backslashreplace")
