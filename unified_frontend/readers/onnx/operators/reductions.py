"""Reductions and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from ....ir import Fn, Value, ops, types
from ..table import Ints, operator, widened
from . import open_axes

Reduction = Callable[[Value, Sequence[int]], Value]
"""A reduction that leaves the reduced axes with size 1."""


def _plain(fn: Fn) -> Reduction:
    return lambda x, axes: ops.reduce(x, fn, axes, keep=True)


def _in_floats(reduction: Reduction) -> Reduction:
    return lambda x, axes: reduction(
        widened(x) if types.is_float(x.dtype) else ops.cast(x, types.FLOAT64), axes
    )


_sum = _plain(Fn.ADD)


def _log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    peak = ops.reduce(x, Fn.MAX, axes, keep=True)
    peak = ops.where(Fn.ABS(peak) < math.inf, peak, 0)
    return Fn.LOG(_sum(Fn.EXP(x - peak), axes)) + peak


_REDUCTIONS: dict[str, Reduction] = {
    "Sum": _sum,
    "Prod": _plain(Fn.MUL),
    "Max": _plain(Fn.MAX),
    "Min": _plain(Fn.MIN),
    "Mean": lambda x, axes: ops.mean(x, axes, keep=True, empty_is_zero=True),
    "L1": lambda x, axes: _sum(Fn.ABS(x), axes),
    "SumSquare": lambda x, axes: _sum(widened(x) ** 2, axes),
    "L2": _in_floats(lambda x, axes: Fn.SQRT(_sum(x * x, axes))),
    "LogSum": _in_floats(lambda x, axes: Fn.LOG(_sum(x, axes))),
    "LogSumExp": _in_floats(_log_sum_exp),
}


def _register(kind: str, reduction: Reduction) -> None:
    def over(x: Value, axes: Sequence[int], keepdims: int) -> Value:
        reduced = ops.cast(reduction(x, axes), x.dtype)
        return reduced if keepdims else ops.squeeze(reduced, axes)

    @operator(f"Reduce{kind}")
    def by_attribute(x: Value, *, axes: Ints = (), keepdims: int = 1) -> Value:
        return over(x, tuple(dict.fromkeys(axes)) or range(x.rank), keepdims)

    @operator(f"Reduce{kind}", since=13 if kind == "Sum" else 18)
    def by_input(
        x: Value, axes: Value | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        is_empty = axes is None or 0 in axes.shape
        if axes is not None and not (is_empty or axes.is_constant):
            return open_axes.reduce(x, axes, partial(over, keepdims=0), keep=bool(keepdims))
        given = () if axes is None or is_empty else ops.as_ints(axes, "axes")
        if noop_with_empty_axes and not given:
            return over(x, (), keepdims)
        return by_attribute(x, axes=given, keepdims=keepdims)


def _register_position(name: str, fn: Fn) -> None:
    @operator(name)
    def rule(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
        return ops.arg_reduce(x, fn, axis, keep=bool(keepdims), last=bool(select_last_index))


def _register_cumulative(name: str, fn: Fn) -> None:
    @operator(name)
    def rule(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
        total = partial(ops.cumulative, x, fn, backward=bool(reverse), exclusive=bool(exclusive))
        return open_axes.along(axis, x.rank, total)


for kind, reduction in _REDUCTIONS.items():
    _register(kind, reduction)
_register_position("ArgMax", Fn.MAX)
_register_position("ArgMin", Fn.MIN)
_register_cumulative("CumSum", Fn.ADD)
_register_cumulative("CumProd", Fn.MUL)
