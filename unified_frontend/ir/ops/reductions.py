"""Operators that combine the elements along axes or inside windows."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...errors import ensure
from .. import dims, types
from ..dims import Shape
from ..graph import Op, Operand, Region, RunRegion, Value
from ..tracing import Function, current
from ..types import BOOL, INT64, Array, DType, TensorType
from ..window import Window, WindowAxis
from . import numerics
from .checks import require_at_least, require_sizes
from .elementwise import REDUCERS, Fn, for_dtype, where
from .literals import iota, uniform
from .movement import Reshape, by_role, expand, normalize_axes, normalize_axis, same_shape, squeeze
from .padding import Pad, pad
from .pointwise import as_scalar, as_value, cast, full
from .slicing import reverse


@dataclass(frozen=True)
class Reduce(Op):
    """Leaves the reduced axes with size 1. No elements give the function's identity."""

    fn: Fn
    axes: tuple[int, ...]

    is_reduction = True

    @property
    def is_componentwise(self) -> bool:
        return self.fn is Fn.ADD

    def in_layout(self, order: Sequence[int]) -> Op:
        return replace(self, axes=tuple(sorted(map(order.index, self.axes))))

    def infer(self, x: TensorType) -> TensorType:
        assert self.fn in REDUCERS
        return TensorType(x.dtype, [1 if a in self.axes else n for a, n in enumerate(x.shape)])

    def evaluate(self, x: Array) -> Array:
        wide = numerics.widen(x)
        initial = np.array(self.fn.identity(x.dtype)).astype(wide.dtype)
        function = numerics.ufunc(self.fn.name)
        return np.asarray(function.reduce(wide, self.axes, wide.dtype, None, True, initial))

    def evaluate_sizes(self, result: DType, x: Array) -> Array | None:
        if self.fn not in (Fn.ADD, Fn.MUL):
            return None
        return np.asarray(numerics.ufunc(self.fn.name).reduce(x, self.axes, keepdims=True))

    def simplify(self, x: Value) -> Value | None:
        if 0 in x.shape:
            return full(self.infer(x.type).shape, self.fn.identity(x.dtype), x.dtype)
        axes = tuple(axis for axis in self.axes if x.shape[axis] != 1)
        if not axes:
            return x
        return Reduce(self.fn, axes)(x) if axes != self.axes else None


def reduce(x: Value, fn: Fn, axes: Iterable[int] | None = None, *, keep: bool = False) -> Value:
    """Reduce these axes, or all. With `keep` they stay, with size 1."""
    axes = sorted(normalize_axes(range(x.rank) if axes is None else axes, x.rank))
    reduced = Reduce(for_dtype(fn, x.dtype), tuple(axes))(x)
    return reduced if keep else squeeze(reduced, axes)


def mean(
    x: Value, axes: Iterable[int] | None = None, *, keep: bool = False, empty_is_zero: bool = False
) -> Value:
    """The mean of no floats is NaN, unless `empty_is_zero`. That of no integers is 0."""
    axes = normalize_axes(range(x.rank) if axes is None else axes, x.rank)
    total = reduce(cast(x, types.accumulator(x.dtype)), Fn.ADD, axes, keep=keep)
    count = dims.product(x.shape[axis] for axis in axes)
    if empty_is_zero or types.is_integer(x.dtype):
        count = dims.maximum(count, 1)
    return cast(total / count, x.dtype)


@dataclass(frozen=True)
class ArgReduce(Op):
    """The int64 position of the first greatest or least element. NaN beats every number."""

    fn: Fn
    axis: int

    is_reduction = True

    def in_layout(self, order: Sequence[int]) -> Op:
        return replace(self, axis=order.index(self.axis))

    def infer(self, x: TensorType) -> TensorType:
        assert self.fn in (Fn.MAX, Fn.MIN)
        return TensorType(INT64, [1 if a == self.axis else n for a, n in enumerate(x.shape)])

    def evaluate(self, x: Array) -> Array:
        find = np.argmax if self.fn is Fn.MAX else np.argmin
        return np.asarray(find(numerics.widen(x), self.axis, keepdims=True))


def arg_reduce(x: Value, fn: Fn, axis: int, *, keep: bool = False, last: bool = False) -> Value:
    """Find the position of the extreme element. With `last`, ties go to the last position."""
    axis = normalize_axis(axis, x.rank)
    require_at_least(x.shape[axis], 1, "an empty axis has no greatest or least element")
    op = ArgReduce(fn, axis)
    position = as_value(x.shape[axis] - 1, INT64) - op(reverse(x, [axis])) if last else op(x)
    return position if keep else squeeze(position, [axis])


@dataclass(frozen=True)
class Cumulative(Op):
    """Combines each element with all those before it on an axis."""

    fn: Fn
    axis: int

    is_sequential = True

    @property
    def is_componentwise(self) -> bool:
        return self.fn is Fn.ADD

    def infer(self, x: TensorType) -> TensorType:
        assert self.fn in REDUCERS
        return x

    def evaluate(self, x: Array) -> Array:
        wide = numerics.widen(x)
        return np.asarray(numerics.ufunc(self.fn.name).accumulate(wide, self.axis, wide.dtype))


def cumulative(
    x: Value, fn: Fn, axis: int, *, backward: bool = False, exclusive: bool = False
) -> Value:
    axis, fn = normalize_axis(axis, x.rank), for_dtype(fn, x.dtype)
    flipped = [axis] if backward else []
    x = reverse(x, flipped)
    if exclusive:
        shift = [int(a == axis) for a in range(x.rank)]
        x = pad(x, shift, [-by for by in shift], fn.identity(x.dtype))
    return reverse(Cumulative(fn, axis)(x), flipped)


def window_padding(window: Window) -> Pad:
    """The padding and input dilation of a window, as an operator."""
    low, high = tuple(axis.low for axis in window), tuple(axis.high for axis in window)
    return Pad(low, high, tuple(axis.input_dilation - 1 for axis in window))


def window_taps(x: Array, window: Window, fill: Array) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Yield each place in the window, with what it covers at every position of the window."""
    shape = dims.as_ints(window.output_shape(x.shape))
    if 0 in shape:
        yield (0,) * len(window), np.zeros(shape, x.dtype)
        return
    padded = window_padding(window).evaluate(x, fill) if x.ndim else x
    for place in np.ndindex(dims.as_ints(window.sizes)):
        pairs = zip(place, window, strict=True)
        strided = numerics.view(padded, (slice(i * a.dilation, None, a.stride) for i, a in pairs))
        yield place, numerics.view(strided, map(slice, shape))


def fit_window(window: Window, shape: Shape) -> Window:
    """Normalize a window, and have the call check what symbolic sizes leave open."""
    window = window.normalized(shape)
    require_sizes(axis.dilated(length) for axis, length in window.over(shape))
    require_sizes(window.output_shape(shape))
    return window


@dataclass(frozen=True)
class ReduceWindow(Op):
    """The second operand, a scalar, starts each window and fills padding and dilation holes."""

    fn: Fn
    window: Window
    skips_nan: bool = False
    """A maximum of floats takes NaN for -inf, as LiteRT's pool does. Otherwise NaN wins."""

    is_reduction = True
    reuses_operands = True
    has_window = True

    @property
    def is_componentwise(self) -> bool:
        return self.fn is Fn.ADD

    def in_layout(self, order: Sequence[int]) -> Op:
        return replace(self, window=Window(by_role(self.window.axes, order)))

    def infer(self, x: TensorType, initial: TensorType) -> TensorType:
        assert self.fn in REDUCERS
        return TensorType(x.dtype, self.window.output_shape(x.shape))

    def evaluate(self, x: Array, initial: Array) -> Array:
        x, initial = numerics.widen(x), numerics.widen(initial)
        x = np.fmax(x, -np.inf) if self.skips_nan else x
        taps = (tap for _, tap in window_taps(x, self.window, initial))
        return functools.reduce(numerics.ufunc(self.fn.name), taps, initial)

    def simplify(self, x: Value, initial: Value) -> Value | None:
        pairs = self.window.over(x.shape)
        whole = [a for a, (axis, n) in enumerate(pairs) if axis != WindowAxis()]
        if all(_covers(*pairs[a]) for a in whole):
            x = where(Fn.IS_NAN(x), -np.inf, x) if self.skips_nan else x
            return combine_initial(Reduce(self.fn, tuple(whole))(x), self.fn, initial)
        return None


def _covers(axis: WindowAxis, length: dims.Dim) -> bool:
    return length != 0 and axis == WindowAxis(length, axis.stride)


def combine_initial(reduced: Value, fn: Fn, initial: Value) -> Value:
    """Combine a reduction's result with its initial value, unless that is the identity."""
    return reduced if is_identity(initial, fn) else fn(reduced, initial)


def is_identity(value: Value, fn: Fn) -> bool:
    number = uniform(value)
    return number is not None and bool(number == for_dtype(fn, value.dtype).identity(value.dtype))


def reduce_window(
    x: Value, fn: Fn, window: Window, initial: Operand | None = None, *, skips_nan: bool = False
) -> Value:
    """The window has an axis for each of `x`. Without `initial`, padding has no effect."""
    fn = for_dtype(fn, x.dtype)
    start = as_scalar(fn.identity(x.dtype) if initial is None else initial, x.dtype)
    return ReduceWindow(fn, fit_window(window, x.shape), skips_nan and types.is_float(x.dtype))(
        x, start
    )


def window_counts(shape: Shape, window: Window, counted: Window | None = None) -> Value:
    """How many elements each window covers, as int64 ready to broadcast.

    Padding is not counted, except as much of it as `counted` has.
    """
    count = as_scalar(1, INT64)
    for a, (axis, length) in enumerate(window.over(shape)):
        assert axis.input_dilation == 1
        extra = counted.axes[a] if counted else WindowAxis()
        if dims.at_least(extra.low, axis.low) and dims.at_least(extra.high, axis.high):
            count = count * axis.size
            continue
        start = iota(axis.positions(length), axis=a, rank=len(shape)) * axis.stride - axis.low
        skipped = (Fn.MAX(-start - extra.low, 0) + (axis.dilation - 1)) / axis.dilation
        reached = (Fn.MAX(-start + (length + extra.high), 0) + (axis.dilation - 1)) / axis.dilation
        count = count * Fn.MAX(Fn.MIN(reached, axis.size) - skipped, 0)
    return count


def average_window(x: Value, window: Window, counted: Window | None = None) -> Value:
    """The mean of each window of floats. See `window_counts` for how padding counts."""
    wide = cast(x, types.accumulator(x.dtype))
    counts = cast(window_counts(x.shape, window, counted), wide.dtype)
    return cast(reduce_window(wide, Fn.ADD, window) / counts, x.dtype)


def scalar_region(function: Function, dtypes: Sequence[DType], results: Sequence[DType]) -> Region:
    """Trace a function of scalars, such as the body of a reduction."""
    region = current().region(function, [TensorType(dtype, ()) for dtype in dtypes])
    found, expected = [r.type for r in region.results], [TensorType(d, ()) for d in results]
    ensure(found == expected, f"a body returns {found} where {expected} belongs")
    return region


@dataclass(frozen=True)
class FoldWindow(Op):
    """`ReduceWindow` on several tensors and then their initial values, with any body.

    The body takes the running values and then the elements, which come in row-major order.
    """

    window: Window
    body: Region

    is_sequential = True
    has_window = True

    @property
    def regions(self) -> tuple[Region, ...]:
        return (self.body,)

    def infer(self, *operands: TensorType) -> list[TensorType]:
        shape = self.window.output_shape(operands[0].shape)
        return [TensorType(x.dtype, shape) for x in operands[: len(operands) // 2]]

    def evaluate_regions(self, run: RunRegion, *operands: Array) -> list[Array]:
        xs, initials = operands[: len(operands) // 2], operands[len(operands) // 2 :]
        shape = dims.as_ints(self.window.output_shape(xs[0].shape))
        results = [np.full(shape, initial) for initial in initials]
        taps = zip(*map(window_taps, xs, itertools.repeat(self.window), initials), strict=True)
        for tap, index in itertools.product(taps, np.ndindex(shape)):
            elements = [array[index] for array in (*results, *(array for _, array in tap))]
            for result, element in zip(results, run(self.body, *elements), strict=True):
                result[index] = element
        return results


def fold_window(
    xs: Sequence[Value], initials: Sequence[Value], window: Window, body: Function
) -> Sequence[Value]:
    xs, dtypes = same_shape(*xs), [x.dtype for x in xs]
    ensure(len(xs) == len(initials), "each operand of a reduction needs one initial value")
    op = FoldWindow(fit_window(window, xs[0].shape), scalar_region(body, dtypes * 2, dtypes))
    return op.emit(*xs, *map(as_scalar, initials, dtypes))


def fold_axes(
    xs: Sequence[Value], initials: Sequence[Value], axes: Iterable[int], body: Function
) -> list[Value]:
    """Reduce whole axes with any body; see `FoldWindow`."""
    shape = same_shape(*xs)[0].shape
    axes = normalize_axes(axes, len(shape))
    kept = tuple(n for a, n in enumerate(shape) if a not in axes)
    if any(shape[a] == 0 for a in axes):
        return [expand(initial, kept) for initial in initials]
    window = Window.of([n if a in axes else 1 for a, n in enumerate(shape)])
    return [Reshape(kept)(result) for result in fold_window(xs, initials, window, body)]


@dataclass(frozen=True)
class ArgSort(Op):
    """The int64 positions that sort an axis. Elements that tie keep their order.

    `before` takes two elements of the first operand, then two of the second, and so on. Without it
    there is one operand, and NaN is greater than every number.
    """

    axis: int
    descending: bool = False
    before: Region | None = None

    is_sequential = True

    @property
    def regions(self) -> tuple[Region, ...]:
        return (self.before,) if self.before else ()

    def infer(self, *keys: TensorType) -> TensorType:
        return TensorType(INT64, keys[0].shape)

    def evaluate(self, key: Array) -> Array:
        key = numerics.widen(key)
        if not self.descending:
            return np.argsort(key, self.axis, stable=True)
        backward = np.argsort(np.flip(key, self.axis), self.axis, stable=True)
        return np.asarray(key.shape[self.axis] - 1 - np.flip(backward, self.axis))

    def evaluate_regions(self, run: RunRegion, *keys: Array) -> Array:
        rows = [np.moveaxis(key, self.axis, -1) for key in keys]
        order: Array = np.empty(rows[0].shape, np.int64)

        def compare(row: tuple[int, ...], i: int, j: int) -> int:
            return -int(run(self.before, *(key[(*row, k)] for key in rows for k in (i, j)))[0])

        for row in np.ndindex(order.shape[:-1]):
            by = functools.cmp_to_key(functools.partial(compare, row))
            order[row] = sorted(range(order.shape[-1]), key=by)
        return np.moveaxis(order, -1, self.axis)


def argsort(x: Value, axis: int, *, descending: bool = False) -> Value:
    return ArgSort(normalize_axis(axis, x.rank), descending)(x)


def argsort_by(keys: Sequence[Value], axis: int, before: Function) -> Value:
    region = scalar_region(before, [key.dtype for key in keys for _ in "ab"], [BOOL])
    return ArgSort(normalize_axis(axis, keys[0].rank), before=region)(*same_shape(*keys))
