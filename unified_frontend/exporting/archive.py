"""Compiles a library's parts, and puts them in one static library."""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import tvm

from ..errors import FrontendError
from ..runtime import linking
from .library import Library

_IN_SUPPORT = {
    "__TVMBackendAllocWorkspace": "allocate",
    "__TVMBackendFreeWorkspace": "release",
    "__TVMBackendParallelLaunch": "launch",
    "TVMFFIErrorSetRaisedFromCStrParts": "raise",
}
"""What `support.c` calls its stand-ins for TVM's runtime."""

_DEBUG_INFO = re.compile(r"^(!\d+ = distinct !DICompileUnit.*)FullDebug", re.MULTILINE)
_TEXT_OR_SYMBOL = re.compile(r'"[^"]*"|@((?:__)?(?:TVM|tvm)\w+)')


def archive(library: Library, header: bytes, source: str, compiler: Sequence[str]) -> bytes:
    name = library.name
    try:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            linking.reserve(folder / "room")
            objects = [str(folder / f"{name}{part}.o") for part in ("", "_kernels")]
            (folder / f"{name}.h").write_bytes(header)
            (folder / "source.c").write_text(source)
            library.weights.tofile(folder / "weights")
            flags = ["-x", "c", "-c", "-O2", "-fPIC", f"-iquote{Path(__file__).parents[1]}"]
            linking.run([*compiler, *flags, "-o", objects[0], "source.c"], folder)
            (folder / "kernels.ll").write_text(_with_own_symbols(library))
            tvm.runtime.load_module(str(folder / "kernels.ll")).write_to_file(objects[1])
            archiver = subprocess.check_output([*compiler, "-print-prog-name=ar"], text=True)
            subprocess.run([archiver.strip(), "rcs", "library.a", *objects], cwd=folder, check=True)
            return (folder / "library.a").read_bytes()
    except (OSError, subprocess.CalledProcessError) as error:
        raise FrontendError(f"the library cannot be put together: {error}") from error


def _with_own_symbols(library: Library) -> str:
    """Its LLVM, without debug information, or a symbol that TVM or another model may have."""

    def renamed(match: re.Match[str]) -> str:
        if not match[1] or match[1].startswith(f"{library.name}_uf_"):
            return match[0]
        return f"@{library.name}_uf_{_IN_SUPPORT.get(match[1], match[1])}"

    code = _DEBUG_INFO.sub(r"\1NoDebug", library.code.inspect_source("ll"))
    return _TEXT_OR_SYMBOL.sub(renamed, code)
