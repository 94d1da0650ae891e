"""The keys of the cache. Each is a digest of everything that decides an entry."""

from __future__ import annotations

import contextlib
import functools
import sys
from importlib import metadata
from pathlib import Path

from ...ir import Program
from ...ir.structure import Structure
from ...readers import Options, Source
from ...readers.formats import FORMATS
from ...system.files import digest

_LIBRARIES = ("apache-tvm", "apache-tvm-ffi", "ml_dtypes", "numpy", "ziglang")


def of_source(source: Source, options: Options, build: object) -> str | None:
    """Return a key that spares reading the model. External data is compared on a hit.

    There is none for a parsed model or for custom operators, whose meaning only reading shows.
    """
    if source.parsed is not None or options.custom_ops:
        return None
    return of("source", digest(source.data), options, build)


def of_program(program: Program, build: object) -> str:
    return of("program", program.entries, program.states, build)


def of(*parts: object) -> str:
    """Return the key of any parts that `Structure` takes, in this version of the package."""
    return Structure(_version(), *parts, spells_sizes_out=True).digest()


@functools.cache
def _version() -> str:
    return digest("\n".join(_versions()).encode())


def _versions() -> list[str]:
    package = Path(__file__).parents[2]
    paths = sorted(path for path in package.rglob("*") if path.suffix in (".py", ".c", ".h"))
    versions = [sys.version, *(f"{x.relative_to(package)} {digest(x.read_bytes())}" for x in paths)]
    for name in (*_LIBRARIES, *(x for format in FORMATS.values() for x in format.packages)):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    return versions
