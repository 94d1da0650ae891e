"""Writes a model as a C library: the objects that `compile` would link, a header and an example."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from ..build import toolchain
from ..build.cache import Store
from ..build.native_code import NativeCode
from ..build.targets import Target
from ..errors import FrontendError, UnsupportedError, located, printable
from ..ir import Program
from ..runtime.abi import MOST_THREADS
from ..system.cores import thread_count
from .example import example
from .header import header
from .library import Library
from .source import source

_MOST_WEIGHTS = 2 * 10**9  # A linker's 32-bit offsets reach across this many bytes.


def export(
    program: Program, folder: Path, name: str, target: Any, threads: int, store: Store | None
) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)):
        raise FrontendError(f"name= is {name!r}, but must be a C identifier, such as 'keywords'")
    if name.lower() == "uf":
        raise FrontendError("name= is 'uf', with which the library's own symbols start")
    target, threads = Target.of(target), min(thread_count(threads), MOST_THREADS)
    if not target.is_cpu:
        raise FrontendError(f"target= is {target.tvm.kind.name}, but a C library is for a CPU")
    program.check_files()
    with located(program.source):
        program.check_ranks()
        code = NativeCode(program, target, store, threaded=threads > 1, prefix=f"{name}_uf")
        if not code.weights.type.at_most(_MOST_WEIGHTS):
            raise UnsupportedError("a C library holds at most 2 GB of weights: use Model.save")
        library = Library(program, code, name, threads)
        files = {f"{name}.h": header(library).encode(), "example.c": example(library).encode()}
        included: dict[str, bytes | memoryview] = {**files, "weights": code.weights.load().data}
        files[f"{name}.a"] = toolchain.archive(target, code.objects(source(library), included))
    program.check_files()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file, content in files.items():
            (folder / file).write_bytes(content)
    except OSError as error:
        raise FrontendError(f"{printable(str(folder))}: {error.strerror}") from error
