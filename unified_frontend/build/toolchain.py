"""Compiles, links and archives for any target, with the clang and lld of the `ziglang` package."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import ziglang

from ..errors import FrontendError, InternalError
from ..native import SOURCES
from ..system.cores import usable_cores
from .targets import Target

_ZIG = Path(ziglang.__file__).with_name("zig")
_LEAST_BATCH = 100_000  # Less LLVM than this many bytes does not repay another process.

# Kernels unroll their own inner loops, and the C only calls them. LLVM's unrolling, or optimizing
# the C, would double the time of a build.
_OPTIONS = {
    ".ll": ["-O2", "-ffp-contract=fast", "-vectorize-loops", "-vectorize-slp", "-fno-unroll-loops"],
    ".c": [
        *("-O0", "-std=c11", "-ffreestanding", "-fwrapv", "-fgnuc-version=4.2.1"),
        *("-I", str(SOURCES), "-I", ".", "-internal-isystem", str(_ZIG.parent / "lib" / "include")),
    ],
}


def compiled(
    target: Target,
    sources: Mapping[str, str],
    included: Mapping[str, bytes | memoryview],
    *,
    as_assembly: bool = False,
) -> dict[str, bytes]:
    """Compile `.ll` and `.c` files on every core, and return each object under its file's name."""
    action, suffix = ("-S", ".s") if as_assembly else ("-emit-obj", ".o")
    # One process takes many files only if clang's driver is left out.
    start = ["clang", "-cc1", action, "-w", "-disable-llvm-verifier", "-discard-value-names"]
    files = {name: text.encode() for name, text in sources.items()}
    with _folder({**included, **files}) as folder:
        with ExitStack() as processes:
            for names in _batches(sources):
                outputs = [Path(name).with_suffix(suffix).name for name in names]
                command = [*start, *target.clang_options, *_OPTIONS[Path(names[0]).suffix], *names]
                processes.enter_context(_running(command, folder, outputs))
        return {name: (folder / name).with_suffix(suffix).read_bytes() for name in sources}


def shared_library(target: Target, objects: Mapping[str, bytes]) -> bytes:
    """The C library's functions stay undefined, so the process that loads it supplies them."""
    if target.system not in ("linux", "android"):
        architecture, system = target.architecture, target.system.replace("darwin", "macos")
        command = ["cc", "-target", f"{architecture}-{system}", "-shared", "-s", "-o"]
    else:
        command = ["ld.lld", "-shared", "-Bsymbolic", "--strip-debug", "-o"]
    return _combined(target, command, objects)


def archive(target: Target, objects: Mapping[str, bytes]) -> bytes:
    kind = {"darwin": "darwin", "windows": "coff"}.get(target.system, "gnu")
    return _combined(target, ["ar", f"--format={kind}", "rcs"], objects)


def _combined(target: Target, command: Sequence[str], objects: Mapping[str, bytes]) -> bytes:
    if any(b"__truncdfhf2" in code for code in objects.values()):
        objects = {**objects, **compiled(target, {"uf_halves.c": '#include "halves.c"'}, {})}
    files = {Path(name).with_suffix(".o").name: data for name, data in objects.items()}
    with _folder(files) as folder:
        with _running([*command, "model", *files], folder, ["model"]):
            pass
        return (folder / "model").read_bytes()


def _batches(sources: Mapping[str, str]) -> list[list[str]]:
    """Share the LLVM files out evenly among the cores. The C files are one more batch."""
    kernels = sorted((x for x in sources if x.endswith(".ll")), key=lambda x: -len(sources[x]))
    count = min(usable_cores(), 1 + sum(len(sources[x]) for x in kernels) // _LEAST_BATCH)
    batches: list[list[str]] = [[] for _ in range(count)]
    for name in kernels:
        min(batches, key=lambda batch: sum(len(sources[x]) for x in batch)).append(name)
    return [batch for batch in (*batches, [x for x in sources if x.endswith(".c")]) if batch]


@contextmanager
def _folder(files: Mapping[str, bytes | memoryview]) -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory() as name:
            for file, data in files.items():
                Path(name, file).write_bytes(data)
            yield Path(name)
    except OSError as error:
        raise FrontendError(
            f"it cannot be built in the temporary folder, which $TMPDIR names: {error.strerror}"
        ) from error


@contextmanager
def _running(command: Sequence[str], folder: Path, outputs: Sequence[str]) -> Iterator[None]:
    environment = os.environ | {"ZIG_LOCAL_CACHE_DIR": str(folder)}
    with tempfile.TemporaryFile("w+", errors="replace", dir=folder) as log:
        process = subprocess.Popen(
            [_ZIG, *command], cwd=folder, env=environment, stdout=log, stderr=log
        )
        try:
            yield
            process.wait()
        finally:
            process.kill()
            process.wait()
        # A program that ignores SIGCHLD sees every status as 0.
        if process.returncode or not all((folder / name).exists() for name in outputs):
            log.seek(0)
            raise InternalError(f"{command[0]} failed ({process.returncode}): {log.read()[-2000:]}")
