"""Reductions along axes, from the sums, products, maxima and minima that DLight can schedule."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ...ir import DType, EntryGraph, Finite, Fn, Value, ops, types, uniform
from ...ir.types import BOOL, INT32, INT64
from ..definitions import Expr
from ..function import Function
from .dispatch import R, may_be_empty, relax_form
from .elementwise import numbers

_REDUCTIONS = {Fn.ADD: R.sum, Fn.MUL: R.prod, Fn.MAX: R.max, Fn.MIN: R.min}
_ON_BOOLEANS = {Fn.AND: Fn.MIN, Fn.OR: Fn.MAX}


@relax_form.register
def _(op: ops.Reduce, function: Function, x: Value) -> Expr | None:
    fn = _ON_BOOLEANS.get(op.fn, op.fn) if x.dtype == BOOL else op.fn
    dtype = INT32 if x.dtype.kind in "biu" and x.dtype.itemsize < 4 else types.accumulator(x.dtype)
    if fn not in _REDUCTIONS or dtype.kind == "u":
        return None
    data = function[x] if dtype == x.dtype else R.astype(function[x], dtype.name)
    is_finite = function.module.finite is Finite.EVERYWHERE and not function.module.makes_infinity
    if dtype.kind == "f" and fn in (Fn.MAX, Fn.MIN) and not is_finite:
        result = _extreme(function, fn, function.named(data), op.axes, dtype)
    else:
        result = _REDUCTIONS[fn](data, op.axes, keepdims=True)
    kept = op.infer(x.type).shape
    if unsure := [size for size in ops.by_role(x.shape, op.axes) if may_be_empty([size], kept)]:
        is_empty = function.module.outlined_call("is_empty", [function.shape(unsure)], _is_empty)
        result = R.where(is_empty, numbers(dtype, 0)(op.fn.identity(x.dtype)), result)
    return result if dtype == x.dtype else R.astype(result, x.dtype.name)


def _is_empty(shape: Expr) -> Expr:
    """Whether one of these sizes is 0, as a tensor with one element."""
    ranges = (R.arange(size, size + 1, 1, "int64") for size in shape.ty.values)
    return R.less(functools.reduce(R.minimum, ranges), numbers(INT64, 0)(1))


def makes_infinity(graph: EntryGraph) -> bool:
    """Whether it marks elements with an infinity, which a maximum must find on finite data too."""
    fills = (x for node in graph.body.walk() if node.op.only_moves for x in node.inputs)
    numbers = (uniform(x) for x in fills if not x.rank and types.is_float(x.dtype))
    return any(number is not None and np.isinf(number) for number in numbers)


def _extreme(function: Function, fn: Fn, x: Expr, axes: Sequence[int], dtype: DType) -> Expr:
    """Relax's own drops NaN, and starts from a finite number. A second one finds those cases."""
    number, grade = numbers(dtype, x.ty.ndim), numbers(INT32, 0)
    identity = number(fn.identity(dtype))
    grades = R.where(R.isnan(x), grade(2), R.where(R.equal(x, identity), grade(0), grade(1)))
    highest = function.named(R.max(grades, axes, keepdims=True))
    result = R.where(R.equal(highest, grade(0)), identity, _REDUCTIONS[fn](x, axes, keepdims=True))
    return R.where(R.equal(highest, grade(2)), number(np.nan), result)
