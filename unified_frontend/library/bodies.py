"""Operators that take a function of scalars, with the usual functions recognised.

A body is recognised by tracing it beside a model of it. The builder gives equal computations one
value, so the two agree exactly when their results are the same values.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from ..errors import ensure
from ..ir import DType, Fn, Shape, TensorType, Value, Window, WindowAxis, dims, ops, types
from ..ir.rewrite import inline
from ..ir.tracing import Function, as_values, current
from ..ir.types import INT64
from . import scalar_loops
from .selection import total_order


class _Body:
    """A function of scalars that has been traced once."""

    def __init__(self, function: Function, dtypes: Iterable[DType]) -> None:
        self.types = [TensorType(dtype, ()) for dtype in dtypes]
        self.region = current().region(function, self.types)

    def __call__(self, *scalars: Value) -> Sequence[Value]:
        return inline(self.region, *scalars)

    @property
    def is_elementwise(self) -> bool:
        """Whether it is a formula, with no tensors, branches or loops of its own."""
        return all(
            isinstance(node.op, ops.Pointwise | ops.Constant | ops.Sizes)
            and all(value.rank == 0 for value in (*node.inputs, *node.outputs))
            for node in self.region.nodes
        )

    def computes(self, model: Function) -> bool:
        both = current().region(lambda *xs: [*self(*xs), *as_values(model(*xs))], self.types)
        count = len(self.region.results)
        return both.results[:count] == both.results[count:]

    def reducer(self) -> Fn | None:
        """The function, if the body is one that reductions know, of its two parameters."""
        params, results = self.region.params, self.region.results
        op = results[0].made_by(ops.Elementwise) if len(results) == 1 else None
        if not op or {*results[0].operands} != {*params} or len(params) != 2:
            return None
        known = (Fn.ADD,) if types.is_complex(params[0].dtype) else ops.REDUCERS
        return op.fn if op.fn in known else None


def counting(shape: Shape, axis: int, dtype: DTypeLike) -> Value:
    """A tensor that holds each element's position along `axis`."""
    axis = ops.normalize_axis(axis, len(shape))
    return ops.expand(ops.cast(ops.iota(shape[axis], axis=axis, rank=len(shape)), dtype), shape)


def reduce(
    xs: Sequence[Value], initials: Sequence[Value], axes: Sequence[int], function: Function
) -> Sequence[Value]:
    """Reduce whole axes. `function` takes the running values, then the elements."""
    xs = ops.same_shape(*xs)
    body = _Body(function, [x.dtype for x in xs] * 2)
    if fn := body.reducer():
        return [ops.combine_initial(ops.reduce(xs[0], fn, axes), fn, initials[0])]
    if fn := _search(xs, initials, axes, body):
        position = ops.arg_reduce(xs[0], fn, axes[0])
        return [ops.reduce(xs[0], fn, axes), ops.cast(position, xs[1].dtype)]
    if body.is_elementwise or 0 in xs[0].shape:
        return ops.fold_axes(xs, initials, axes, body)
    window = Window.of([n if a in axes else 1 for a, n in enumerate(xs[0].shape)])
    return [ops.squeeze(total, axes) for total in _fold(xs, initials, window, body)]


def _fold(
    xs: Sequence[Value], initials: Sequence[Value], window: Window, body: _Body
) -> Sequence[Value]:
    fold = ops.fold_window if body.is_elementwise else scalar_loops.fold_window
    return fold(ops.same_shape(*xs), initials, window, body)


def _search(
    xs: Sequence[Value], initials: Sequence[Value], axes: Sequence[int], body: _Body
) -> Fn | None:
    """Whether a reduction looks for the greatest or the least element and its position."""
    if len(xs) != 2 or len(axes) != 1 or types.is_complex(xs[0].dtype):
        return None
    positions = xs[1]
    if not (
        types.is_integer(positions.dtype)
        and positions is counting(positions.shape, axes[0], positions.dtype)
        and ops.is_nonnegative(positions.shape[axes[0]] - 1)
        and not dims.at_least(positions.shape[axes[0]], types.limits(positions.dtype)[1] + 2)
        and ops.is_identity(initials[1], Fn.ADD)
    ):
        return None

    def model(beats: Callable[..., Value], a: Value, i: Value, b: Value, j: Value) -> list[Value]:
        wins = beats(a, b) | Fn.NE(a, a)
        return [ops.where(wins, a, b), ops.where(wins | Fn.EQ(a, b) & (i < j), i, j)]

    for fn, beats in ((Fn.MAX, operator.gt), (Fn.MIN, operator.lt)):
        if ops.is_identity(initials[0], fn) and body.computes(partial(model, beats)):
            return fn
    return None


def reduce_window(
    xs: Sequence[Value], initials: Sequence[Value], window: Window, function: Function
) -> Sequence[Value]:
    """Reduce each window. Windows that cover all before or after their element run in one pass."""
    body = _Body(function, [x.dtype for x in xs] * 2)
    fn = body.reducer()
    if fn is None:
        return _fold(xs, initials, window, body)
    pairs = enumerate(window.over(xs[0].shape))
    moving = [(a, axis, n) for a, (axis, n) in pairs if axis != WindowAxis()]
    if len(moving) == 1 and ops.is_identity(initials[0], fn):
        ((a, axis, n),) = moving
        if n != 0 and axis in (WindowAxis(n, low=n - 1), WindowAxis(n, high=n - 1)):
            return [ops.cumulative(xs[0], fn, a, backward=axis.low == 0)]
    return [ops.reduce_window(xs[0], fn, window, initials[0])]


def scatter(
    xs: Sequence[Value],
    indices: Mapping[int, Value],
    updates: Sequence[Value],
    function: Function,
    *,
    is_unique: bool = False,
) -> Sequence[Value]:
    """`ops.scatter_with`, without a region where the body replaces or is a known reducer."""
    ensure(len(xs) == len(updates), "each operand of a scatter needs its updates")
    body = _Body(function, [x.dtype for x in xs] * 2)
    fn = body.reducer()
    if fn or body.region.results == body.region.params[len(xs) :]:
        return [
            ops.scatter(x, indices, new, fn, is_unique=is_unique)
            for x, new in zip(xs, updates, strict=True)
        ]
    if body.is_elementwise:
        return ops.scatter_with(xs, indices, updates, body, is_unique=is_unique)
    return scalar_loops.scatter(xs, indices, updates, body)


def select_and_scatter(
    x: Value, source: Value, initial: Value, window: Window, keeps: Function, combine: Function
) -> Value:
    """Send each element of `source` to the place in its window of `x` that `keeps` prefers.

    `keeps(a, b)` says whether an earlier element stays chosen over a later one.
    """

    def choose(a: Value, i: Value, b: Value, j: Value) -> list[Value]:
        stays = (j < 0) | (i >= 0) & as_values(keeps(a, b))[0]
        return [ops.where(stays, a, b), ops.where(stays, i, j)]

    padding = [ops.as_scalar(0, x.dtype), ops.as_scalar(-1, INT64)]
    _, chosen = reduce_window([x, scalar_loops.places(x)], padding, window, choose)
    flat, source = ops.expand(initial, [x.type.size]), ops.conform(source, chosen.shape)
    return ops.reshape(scatter([flat], {0: chosen}, [source], combine)[0], x.shape)


def _natural_order(x: Value) -> Value:
    """The order of `ops.argsort`, as JAX spells it: zeros tie, and every NaN comes last."""
    if not types.is_float(x.dtype):
        return x
    return total_order(ops.where(Fn.NE(x, x), np.nan, ops.where(Fn.EQ(x, 0), 0, x)))


def sort(xs: Sequence[Value], axis: int, before: Function) -> Sequence[Value]:
    """A stable sort of tensors together. `before` takes two elements of each."""
    xs = ops.same_shape(*xs)
    order = _sorting_order(xs, axis, _Body(before, [x.dtype for x in xs for _ in "ab"]))
    return [ops.take_along(x, order, axis) for x in xs]


def _sorting_order(xs: Sequence[Value], axis: int, before: _Body) -> Value:
    def model(key: Callable[[Value], Value], descending: bool, *pairs: Value) -> Value:
        return key(pairs[descending]) < key(pairs[not descending])

    for descending in () if types.is_complex(xs[0].dtype) else (False, True):
        if before.computes(partial(model, _natural_order, descending)):
            return ops.argsort(xs[0], axis, descending=descending)
        if before.computes(partial(model, total_order, descending)):
            return ops.argsort(total_order(xs[0]), axis, descending=descending)
    return (ops.argsort_by if before.is_elementwise else scalar_loops.argsort)(xs, axis, before)


def map_elements(xs: Sequence[Value], function: Function) -> Sequence[Value]:
    """Apply a function of scalars at each position: to whole tensors if it can be, or in a loop."""
    xs = ops.same_shape(*xs)
    body = _Body(function, [x.dtype for x in xs])
    if not body.is_elementwise:
        return scalar_loops.map_elements(xs, body)
    return [ops.expand(result, xs[0].shape) for result in body(*xs)]
