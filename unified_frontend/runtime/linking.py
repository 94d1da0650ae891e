"""Makes a shared library of what TVM has compiled. It needs a C compiler, as the linker."""

from __future__ import annotations

import functools
import os
import platform
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ..errors import FrontendError

_ROOM = 2**24  # bytes that objects and library may take


def link(compiler: Sequence[str], modules: Sequence[Any], *, with_pool: bool) -> bytes:
    """The first of the modules is the executable. The others hold more of its kernels."""
    executable, *parts = modules
    try:
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as threads:
            reserve(Path(folder, "room"))
            objects = [os.path.join(folder, f"part{i}.o") for i in range(len(parts))]
            writes = [
                threads.submit(x.write_to_file, path)
                for x, path in zip(parts, objects, strict=True)
            ]
            if with_pool:
                objects.append(os.path.join(folder, "pool.o"))
                Path(objects[-1]).write_bytes(_pool(tuple(compiler)))

            def shared(path: str, files: list[str]) -> None:
                for write in writes:
                    write.result()
                run([*compiler, "-shared", "-o", path, *files, *objects, *_libraries(with_pool)])

            path = Path(folder, "model.so")
            executable.export_library(str(path), fcompile=shared, workspace_dir=folder)
            return path.read_bytes()
    except OSError as error:
        raise FrontendError(
            f"it cannot be linked in the temporary folder: {error.strerror}"
        ) from error


def _libraries(with_pool: bool) -> list[str]:
    lazy = ["-undefined", "dynamic_lookup"] if platform.system() == "Darwin" else []
    return ["-lm", *["-pthread"] * with_pool, *lazy]


def reserve(path: Path) -> None:
    """LLVM ends the process if a write fails, so a lack of room has to show before that."""
    with path.open("wb") as file:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, _ROOM)
    path.unlink()


@functools.cache
def _pool(compiler: Sequence[str]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        source, path = Path(__file__).with_name("pool.c"), Path(folder, "pool.o")
        run([*compiler, "-x", "c", "-c", "-O1", "-fPIC", "-o", str(path), str(source)])
        return path.read_bytes()


def run(command: Sequence[str], folder: Path | None = None) -> None:
    """A compiler's command, with a whole path after its `-o`."""
    done = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, errors="replace", check=False
    )
    # A program that ignores SIGCHLD sees every status as 0.
    if done.returncode or not os.path.exists(command[command.index("-o") + 1]):
        raise FrontendError(
            f"{command[0]} cannot link it: mend it, or name another in $CC\n{done.stderr.strip()}"
        )
