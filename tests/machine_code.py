"""Keeps what TVM and clang make of the package's output, from one run of the tests to the next.

The package's own cache is void after any edit, and a hit would skip the code under test. Here the
readers, the passes and the kernel writers always run, and the key is the text that they produce.
"""

import contextlib
import functools
import re
import tempfile
from importlib import metadata
from pathlib import Path

import tvm

from unified_frontend.build import libraries, toolchain
from unified_frontend.build.cache import keys
from unified_frontend.build.cache.store import Store
from unified_frontend.build.targets import Target
from unified_frontend.native import SOURCES
from unified_frontend.system.files import digest

_LIMIT = 500 * 10**6  # bytes
_compiled = toolchain.compiled
_store = None
_new = {}


@contextlib.contextmanager
def kept_in(folder):
    global _store
    folder.chmod(0o700)  # A store refuses a folder that others can write to.
    _store = Store(folder, _LIMIT)
    yield
    _store.put_parts(_new)


def plain_library(module, target):
    """The shared library of a plain `tvm.compile`."""
    key = _key(tvm.ir.save_json(module), target)
    if (code := _found(key)) is None:
        code = _new[key] = libraries._linked(tvm.compile(module, target), Target.of(target))
    return code


def plain_module(module, target):
    """The same, loaded for TVM's virtual machine."""
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        Path(file.name).write_bytes(plain_library(module, target))
        return tvm.runtime.load_module(file.name)


def reuse_objects(monkeypatch):
    """Make each build give clang only the files that it has not seen."""
    monkeypatch.setattr(toolchain, "compiled", _objects)
    # The symbol of a kernel would otherwise change with any edit of the package.
    monkeypatch.setattr(keys, "_version", _tools)


def _objects(target, sources, included, *, as_assembly=False):
    settings = target.clang_options, toolchain._OPTIONS, as_assembly
    names = {
        _key(settings, name, _without_addresses(text)): name
        for name, text in sources.items()
        if name.endswith(".ll") or not included
    }
    found = {name: code for key, name in names.items() if (code := _found(key))}
    missing = {name: text for name, text in sources.items() if name not in found}
    new = _compiled(target, missing, included, as_assembly=as_assembly)
    _new.update((key, new[name]) for key, name in names.items() if name in new)
    return {name: found.get(name) or new[name] for name in sources}


def _without_addresses(llvm):
    """TVM names a buffer's alias class after its address, which differs from run to run."""
    numbers = {}
    return re.sub(r'!"0x\w+', lambda x: f'!"{numbers.setdefault(x[0], len(numbers))}', llvm)


def _found(key):
    return _new.get(key) or (_store and _store.get_part(key))


def _key(*parts):
    return digest("\0".join(map(str, [_tools(), *parts])).encode())


@functools.cache
def _tools():
    """A digest of whatever else decides the machine code."""
    files = [Path(libraries.__file__), Path(toolchain.__file__), *sorted(SOURCES.glob("*.[ch]"))]
    versions = [metadata.version(name).encode() for name in ("apache-tvm", "ziglang")]
    return digest(*versions, *(file.read_bytes() for file in files))
