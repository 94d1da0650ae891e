"""The structural key of a node, a region or a whole program, by which code is reused."""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ..system.files import digest
from . import dims
from .dims import Dim, Symbolic
from .graph import Node, Region, Value
from .ops import Constant
from .ops.literals import uniform
from .program import State
from .types import Array, TensorType

_PLAIN = frozenset({type(None), int, str, bytes})
_TUPLES = {name: functools.partial(lambda *parts: parts, name) for name in dims.INTEGERS}


class Structure:
    """A `key` that is equal for two objects only if they compute alike, in any process.

    Values and sizes have no names in it: they are numbered in the order in which they appear. Of a
    value from outside, it has the type, whether it is a constant, and the number if it is just one.
    """

    def __init__(self, *items: object, spells_sizes_out: bool = False) -> None:
        """An abbreviation counts by its name, unless `spells_sizes_out` asks for its definition."""
        self.values: dict[Value, int] = {}
        self.sizes: dict[Symbolic, int] = {}
        self._spells_sizes_out = spells_sizes_out
        self.key: Hashable = self._of(items)

    def digest(self) -> str:
        return digest(ascii(self.key).encode())

    def formula(self, size: Dim) -> Hashable:
        """Express a size by the numbered ones, so that `size` can find it in an equal structure."""
        if not isinstance(size, Symbolic):
            return size
        if size in self.sizes:
            return "size", self.sizes[size]
        return dims.interpret(size.definition, self.formula, _TUPLES)

    def size(self, formula: Any) -> Dim:
        match formula:
            case int():
                return formula
            case "size", int(number):
                return [*self.sizes][number]
        return dims.INTEGERS[formula[0]](*map(self.size, formula[1:]))

    def _of(self, item: Any) -> Hashable:
        kind = type(item)
        if kind in _PLAIN:
            return item  # type: ignore[no-any-return]
        if kind is tuple or kind is list:
            return tuple(map(self._of, item))
        if kind is Value:
            return self.values[item] if item in self.values else self._new_value(item)
        if kind is TensorType:
            return _dtype_name(item.dtype), *map(self._of, item.shape)
        if kind is Node:
            return self._of(item.op), self._of(item.inputs), self._of(item.outputs)
        if kind is Symbolic:
            return ("size", self.sizes[item]) if item in self.sizes else self._new_size(item)
        return kind.__name__, self._parts(item)

    def _parts(self, item: Any) -> Hashable:
        match item:
            case enum.Enum():
                return item.name
            case bool() | float() | complex() | np.dtype():
                return repr(item)  # Unlike `==`, this tells 0.0 from -0.0.
            case Region():
                return self._of((item.params, item.nodes, item.results))
            case Constant():
                return item.name is None, _contents(item.load())
            case np.ndarray() | np.generic():
                return _contents(np.asarray(item))
            case State():
                return self._of((item.spec, item.initial, item.length_of))
            case Mapping():
                return self._of([*item.items()])
            case frozenset():  # It holds weights that only `keep_params_in_input` uses.
                return ()
            case tuple():
                return self._of([*item])
        return self._of([getattr(item, name) for name in _compared_fields(item.__class__)])

    def _new_value(self, value: Value) -> Hashable:
        self.values[value] = len(self.values)
        if not value.is_constant and not value.made_by(Constant):
            return (self._of(value.type),)
        number = uniform(value)
        return (
            self._of(value.type),
            bool(value.made_by(Constant)),
            number is None or number.tobytes(),
        )

    def _new_size(self, size: Symbolic) -> Hashable:
        if self._spells_sizes_out and (parts := dims.abbreviations(size, self.sizes.__contains__)):
            definitions = [(self._leaf(part), self._of(part.definition)) for part in parts]
            return *definitions, self._of(size)
        if size.is_symbol or size.definition is not size:
            return self._leaf(size)
        formula = dims.interpret(size, self._of, _TUPLES)
        self.sizes[size] = len(self.sizes)
        return formula

    def _leaf(self, size: Symbolic) -> Hashable:
        """An abbreviation's name is a digest of its definition."""
        self.sizes[size] = len(self.sizes)
        return "symbol" if size.is_symbol else size.expression.text, dims.at_least(size, 0)


@functools.cache
def _dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.name


@functools.cache
def _compared_fields(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.compare]


def _contents(array: Array) -> Hashable:
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    return array.dtype.str, _dtype_name(array.dtype), array.shape, digest(data)
