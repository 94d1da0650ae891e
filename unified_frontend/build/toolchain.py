"""Compiles, links and archives for any target, with the clang and lld of the `ziglang` package."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import ziglang

from ..errors import FrontendError, InternalError
from ..native import MATH_FUNCTIONS, SOURCES
from ..system.cores import usable_cores
from .targets import Target

_ZIG = Path(ziglang.__file__).with_name("zig")
_LEAST_BATCH = 100_000  # Less LLVM than this many bytes does not repay another process.
_MOST_FILES = 200  # Twice as many names still fit in a command on Windows.

_WEBASSEMBLY_STACK = 2**20  # bytes

_WINDOWS_IMPORTS = {
    "ucrtbase": [*MATH_FUNCTIONS, "memcmp", "memcpy", "memmove", "memset"],
    "ntdll": ["__chkstk", "_fltused"],
    "kernel32": re.findall(r"^IMPORTED .*?(\w+)\(", (SOURCES / "windows.h").read_text(), re.M),
}

# Kernels unroll their own inner loops, and the C only calls them. LLVM's unrolling, or optimizing
# the C, would double the time of a build. So the C is optimized only where its size matters.
_OPTIONS = {
    ".ll": ["-O2", "-ffp-contract=fast", "-vectorize-loops", "-vectorize-slp", "-fno-unroll-loops"],
    ".c": [
        *("-std=c11", "-ffreestanding", "-fwrapv", "-fgnuc-version=4.2.1"),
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
    if target.system == "none":
        start.append("-Os")  # The level for LLVM files comes later, and overrides it.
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
    if target.system == "none":
        raise FrontendError(f"target= is {target.triple}, which loads no library: use export")
    if target.system == "windows":
        return _dll(target, objects)
    if target.system == "darwin":
        command = ["build-lib", "-dynamic", "-target", f"{target.architecture}-macos", "-lc"]
        command += [
            "-fno-compiler-rt",
            "-fno-ubsan-rt",
            "-fstrip",
            "--name",
            "model",
            "-femit-bin=model",
        ]
    else:
        command = ["ld.lld", "-shared", "-Bsymbolic", "--strip-debug", "-o", "model"]
    return _combined(target, command, objects)


def _dll(target: Target, objects: Mapping[str, bytes]) -> bytes:
    """A DLL names the library of each function that it imports. It needs no start-up code."""
    machine, imports = "arm64" if target.architecture == "aarch64" else "i386:x86-64", {}
    for library, names in _WINDOWS_IMPORTS.items():
        definition = "\n".join([f"LIBRARY {library}.dll", "EXPORTS", *names]).encode()
        command = ["dlltool", "-m", machine, "-l", "model", "-d", "imports.def"]
        imports[f"{library}.lib"] = _output_of(command, {"imports.def": definition})
    command = ["lld-link", "-lldmingw", "-dll", "-noentry", "-export-all-symbols", "-out:model"]
    return _combined(target, [*command, *imports], objects, imports)


def webassembly(target: Target, objects: Mapping[str, bytes]) -> bytes:
    """The module imports only math functions. Its stack comes first, so an overflow traps."""
    command = ["wasm-ld", "--no-entry", "--export-dynamic", "--strip-all", "-o", "model"]
    command += ["--stack-first", "-z", f"stack-size={_WEBASSEMBLY_STACK}", f"--max-memory={2**32}"]
    imports = {"imports": "\n".join(MATH_FUNCTIONS).encode()}
    return _combined(target, [*command, "--allow-undefined-file=imports"], objects, imports)


def archive(target: Target, objects: Mapping[str, bytes]) -> bytes:
    kind = {"darwin": "darwin", "ios": "darwin", "windows": "coff"}.get(target.system, "gnu")
    return _combined(target, ["ar", f"--format={kind}", "rcs", "model"], objects)


def _combined(
    target: Target,
    command: Sequence[str],
    objects: Mapping[str, bytes],
    other_files: Mapping[str, bytes] | None = None,
) -> bytes:
    if any(b"__truncdfhf2" in code for code in objects.values()):
        objects = {**objects, **compiled(target, {"uf_halves.c": '#include "halves.c"'}, {})}
    files = {Path(name).with_suffix(".o").name: data for name, data in objects.items()}
    # Windows limits the length of a command, so the names go in a file.
    names = {"objects": "\n".join(files).encode()}
    return _output_of([*command, "@objects"], {**files, **names, **(other_files or {})})


def _output_of(command: Sequence[str], files: Mapping[str, bytes]) -> bytes:
    """Run a command that writes the file `model`, in a folder with these files."""
    with _folder(files) as folder:
        with _running(command, folder, ["model"]):
            pass
        return (folder / "model").read_bytes()


def _batches(sources: Mapping[str, str]) -> list[list[str]]:
    """Share the LLVM files out evenly among the cores. The C files are one more batch."""
    kernels = sorted((x for x in sources if x.endswith(".ll")), key=lambda x: -len(sources[x]))
    count = min(usable_cores(), 1 + sum(len(sources[x]) for x in kernels) // _LEAST_BATCH)
    count = max(count, len(kernels) // _MOST_FILES)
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
    environment = os.environ | dict.fromkeys(
        ["ZIG_LOCAL_CACHE_DIR", "ZIG_GLOBAL_CACHE_DIR"], str(folder)
    )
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
