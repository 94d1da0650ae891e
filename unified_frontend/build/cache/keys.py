"""The key of a build: a digest of everything that decides it."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import sys
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from ...ir import Array, Node, Program, Region, State, Symbolic, Value, dims, ops
from ...readers import Options, Source
from ...system.files import digest

_LIBRARIES = "apache-tvm apache-tvm-ffi flatbuffers jaxlib ml_dtypes numpy onnx protobuf tflite"


def of_source(source: Source, format: str | None, options: Options, build: object) -> str | None:
    """It spares reading the model. External data is compared when an entry is found.

    There is none for a parsed model or for custom operators, whose meaning only reading shows.
    """
    if source.parsed is not None or options.custom_ops:
        return None
    return _key("source", digest(source.data), format, options, build)


def of_program(program: Program, build: object) -> str:
    return _key("program", program.entries, program.states, program.capacities, build)


def _key(*parts: object) -> str:
    return digest(
        "\n".join(_Description().of((_versions(), *parts))).encode(errors="surrogatepass")
    )


@functools.cache
def _versions() -> tuple[str, ...]:
    package = Path(__file__).parents[2]
    paths = sorted(path for suffix in ("py", "c", "h") for path in package.rglob(f"*.{suffix}"))
    versions = [sys.version, *(f"{x.relative_to(package)} {digest(x.read_bytes())}" for x in paths)]
    for name in _LIBRARIES.split():
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    return tuple(versions)


class _Description:
    """Lines that differ for any two objects that mean different things."""

    def __init__(self) -> None:
        self._numbers: dict[object, int] = {}

    def _number(self, item: object) -> int:
        """For what has only an identity: in the order of first appearance."""
        return self._numbers.setdefault(item, len(self._numbers))

    def of(self, item: Any) -> Iterator[str]:
        yield type(item).__name__
        match item:
            case None | bool() | int() | float() | complex() | str() | enum.Enum() | np.dtype():
                yield repr(item)
            case np.ndarray() | np.generic():
                yield _contents(np.asarray(item))
            case Symbolic():
                names = {name: functools.partial(_call, name) for name in dims.INTEGERS}
                for part in dims.abbreviations(item, self._numbers.__contains__):
                    yield self._size(part) + dims.interpret(part.definition, self._size, names)
                yield dims.interpret(item, self._size, names)
            case Value():
                yield str(self._number(item))
                yield from self.of(item.type)
            case Node():
                yield from self.of((item.op, item.inputs, item.outputs))
            case Region():
                yield from self.of((item.params, item.nodes, item.results))
            case ops.Constant():
                yield from self.of((item.type, item.name, item.load()))
            case State():
                yield from self.of((item.spec, item.initial))
            case Mapping():
                yield from self.of([*item.items()])
            case frozenset():  # of numbers, or of weights that only `keep_params_in_input` asks for
                yield repr(sorted(x for x in item if isinstance(x, int)))
            case tuple() | list():
                yield str(len(item))
                for part in item:
                    yield from self.of(part)
            case _:
                fields = (field.name for field in dataclasses.fields(item) if field.compare)
                yield from self.of([getattr(item, name) for name in fields])

    def _size(self, leaf: dims.Dim) -> str:
        if isinstance(leaf, int):
            return str(leaf)
        return repr((self._number(leaf), str(leaf), dims.at_least(leaf, 0)))


def _call(name: str, *operands: str) -> str:
    return f"{name}({', '.join(operands)})"


def _contents(array: Array) -> str:
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    return f"{array.dtype.str} {array.dtype.name} {array.shape} {digest(data)}"
