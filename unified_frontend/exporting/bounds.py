"""Upper bounds for sizes that data or state decides, since a caller provides memory beforehand."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Set
from typing import NamedTuple

from ..ir import Dim, EntryGraph, Fn, Symbolic, Value, dims, ops
from ..ir.types import BOOL


def count_limits(graph: EntryGraph) -> dict[Symbolic, Dim]:
    """Bound each size that counts true elements, as those of NonZero, NMS and Unique do."""
    limits: dict[Symbolic, Dim] = {}
    for node in graph.body.nodes:
        if isinstance(node.op, ops.Measure):
            total = _unconverted(node.inputs[0])
            reduce = total.made_by(ops.Reduce)
            if reduce and reduce.fn is Fn.ADD and _unconverted(total.operands[0]).dtype == BOOL:
                limits |= dict.fromkeys(node.op.names, total.operands[0].type.size)
    return limits


def _unconverted(value: Value) -> Value:
    while value.dtype != BOOL and (value.made_by(ops.Reshape) or value.made_by(ops.Cast)):
        (value,) = value.operands
    return value


class _Interval(NamedTuple):
    """An end that is not known is `None`."""

    low: Dim | None
    high: Dim | None


class Bounds:
    """Interval arithmetic whose ends are formulas of the `given` symbols."""

    def __init__(
        self, given: Set[Symbolic], formulas: Mapping[Symbolic, Dim], limits: Mapping[Symbolic, Dim]
    ) -> None:
        """`formulas` has the values of other symbols, and `limits` has their upper bounds."""
        self._given, self._known = given, dict[Dim, _Interval]()
        self._formulas, self._limits = formulas, limits
        for symbol in (*formulas, *limits):  # In this order, the recursion stays shallow.
            self._interval(symbol)

    def highest(self, size: Dim) -> Dim | None:
        return self._interval(size).high

    def _interval(self, size: Dim) -> _Interval:
        if not isinstance(size, Symbolic) or size.symbols <= self._given:
            return _Interval(size, size)
        if size not in self._known:
            for part in dims.abbreviations(size, self._known.__contains__):
                self._known[part] = self._computed(part.definition)
            self._known[size] = self._of_symbol(size) if size.is_symbol else self._computed(size)
        return self._known[size]

    def _computed(self, size: Symbolic) -> _Interval:
        return dims.interpret(size, self._interval, _OPERATIONS)

    def _of_symbol(self, symbol: Symbolic) -> _Interval:
        if symbol in self._formulas:
            return self._interval(self._formulas[symbol])
        high = self.highest(self._limits[symbol]) if symbol in self._limits else None
        return _Interval(None if dims.is_signed(symbol) else 0, high)


def _if_both(combine: Callable[..., Dim], a: Dim | None, b: Dim | None) -> Dim | None:
    return None if a is None or b is None else combine(a, b)


def _if_either(combine: Callable[..., Dim], a: Dim | None, b: Dim | None) -> Dim | None:
    return a if b is None else b if a is None else combine(a, b)


def _end_by_end(name: str, a: _Interval, b: _Interval) -> _Interval:
    combine = dims.INTEGERS[name]
    return _Interval(_if_both(combine, a.low, b.low), _if_both(combine, a.high, b.high))


def _multiply(a: _Interval, b: _Interval) -> _Interval:
    """The factors of a size are sizes themselves, except for a last one that is a number."""
    if isinstance(b.high, int) and b.high < 0 and b.low == b.high:
        return _end_by_end("multiply", _Interval(a.high, a.low), b)
    return _Interval(None, None) if None in (a.low, b.low) else _end_by_end("multiply", a, b)


def _floor_divide(a: _Interval, b: _Interval) -> _Interval:
    if b.low is not None and b.low == b.high and dims.at_least(b.low, 0):
        return _end_by_end("floor_divide", a, b)
    are_sizes = all(x.low is not None and dims.at_least(x.low, 0) for x in (a, b))
    return _Interval(0, a.high) if are_sizes else _Interval(None, None)


_OPERATIONS: Mapping[str, Callable[..., _Interval]] = {
    "add": lambda a, b: _end_by_end("add", a, b),
    "multiply": _multiply,
    "floor_divide": _floor_divide,
    "minimum": lambda a, b: _Interval(
        _if_both(dims.minimum, a.low, b.low), _if_either(dims.minimum, a.high, b.high)
    ),
    "maximum": lambda a, b: _Interval(
        _if_either(dims.maximum, a.low, b.low), _if_both(dims.maximum, a.high, b.high)
    ),
    "step": lambda _: _Interval(0, 1),
    "broadcast": lambda a, b: _Interval(0, _if_both(dims.maximum, a.high, b.high)),
}
