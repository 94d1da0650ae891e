"""Writes a model as a C library. Each entry point is one stage, which a few lines of C call."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from .. import passes
from ..backends.cpu import CpuBackend
from ..build import targets
from ..errors import FrontendError, UnsupportedError, located, printable
from ..ir import Program
from ..runtime import platforms, thread_count
from ..system import progress
from .archive import archive
from .example import example
from .header import header
from .library import Library
from .sizes import with_formulas
from .source import source


def export(program: Program, folder: Path, name: str, target: Any, threads: int) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)):
        raise FrontendError(f"name= is {name!r}, but must be a C identifier, such as 'keywords'")
    target = platforms.this_machine() if target is None else targets.parsed(target)
    if target.kind.name != "llvm":
        raise FrontendError(f"target= is {target.kind.name}, but a C library is for a CPU")
    compiler = platforms.compiler(target) or platforms.refuse_to_link(target)
    backend = CpuBackend(target, threaded=thread_count(threads) > 1)
    program.check_files()
    with located(program.source):
        _check_interface(program)
        ready = program.map(with_formulas).map(passes.seed_from_caller)
        library = Library.of(ready, backend, name, threads)
        progress.step("Writing machine code")
        files = {f"{name}.h": header(library).encode(), "example.c": example(library).encode()}
        files[f"{name}.a"] = archive(library, files[f"{name}.h"], source(library), compiler)
    program.check_files()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file, content in files.items():
            (folder / file).write_bytes(content)
    except OSError as error:
        raise FrontendError(f"{printable(str(folder))}: {error.strerror}") from error


def _check_interface(program: Program) -> None:
    program.check_ranks()
    for graph in program.entries.values():
        for spec in (*graph.inputs, *graph.outputs):
            if spec.part_count > 1:
                raise UnsupportedError(f"a C library takes and gives plain tensors, and not {spec}")
    for state in program.states:
        if any(isinstance(size, str) for size in state.spec.shape):
            raise UnsupportedError(
                f"the state {state.spec} has an open size: fix it with shapes=, or leave carry= out"
            )
