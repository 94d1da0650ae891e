"""Writes the objects that `compile` would link as a C library, or as WebAssembly."""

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
from . import javascript
from .cmake import cmake_lists
from .example import example
from .header import header
from .library import CLibrary
from .self_test import self_test
from .source import source
from .stack import stack_bytes

_MOST_WEIGHTS = 2 * 10**9  # A linker's 32-bit offsets reach across this many bytes.
_MOST_IN_WEBASSEMBLY = 10**9  # Browsers refuse a larger module.


def export(
    program: Program, folder: Path, name: str, target: Any, threads: int, store: Store | None
) -> list[Path]:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)):
        raise FrontendError(f"name= is {name!r}, but must be a C identifier, such as 'keywords'")
    if name.lower() == "uf":
        raise FrontendError("name= is 'uf', with which the library's own symbols start")
    target, threads = Target.of(target), min(thread_count(threads), MOST_THREADS)
    if not target.is_cpu:
        raise FrontendError(f"target= is {target.tvm.kind.name}, but a C library is for a CPU")
    if threads > 1 and target.system == "none":
        raise FrontendError(f"threads= is {threads}, but {target.triple} has only one")
    program.check_files()
    with located(program.source):
        program.check_ranks()
        code = NativeCode(program, target, store, threaded=threads > 1, prefix=f"{name}_uf")
        if not code.weights.type.at_most(_MOST_WEIGHTS):
            raise UnsupportedError("a C library holds at most 2 GB of weights: use Model.save")
        if target.is_webassembly and not code.weights.type.at_most(_MOST_IN_WEBASSEMBLY):
            raise UnsupportedError("a WebAssembly module holds at most 1 GB of weights")
        library = CLibrary(program, code, name, threads)
        write = _webassembly if target.is_webassembly else _c_library
        files = write(library, self_test(library, program, store))
    program.check_files()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file, content in files.items():
            (folder / file).write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        raise FrontendError(f"{printable(str(folder))}: {error.strerror}") from error
    return [folder / file for file in files]


def _c_library(library: CLibrary, test: str) -> dict[str, str | bytes]:
    name, target, objects = library.name, library.code.target, _objects(library, source(library))
    return {
        f"{name}.h": header(library, stack_bytes(objects) if target.is_bare_metal else None),
        f"{name}.a": toolchain.archive(target, objects),
        "example.c": example(library),
        "self_test.c": test,
        "CMakeLists.txt": cmake_lists(library),
    }


def _webassembly(library: CLibrary, test: str) -> dict[str, str | bytes]:
    objects = _objects(library, source(library) + test)
    module = toolchain.webassembly(library.code.target, objects)
    return {f"{library.name}.wasm": module, **javascript.files(library)}


def _objects(library: CLibrary, text: str) -> dict[str, bytes]:
    included: dict[str, bytes | memoryview] = {
        f"{library.name}.h": header(library).encode(),
        "weights": library.code.weights.load().data,
    }
    return library.code.objects(text, included)
