"""Sorting, searching, and counting values."""

from __future__ import annotations

from collections.abc import Sequence

from ....ir import Dim, Fn, Value, dims, ops, types
from ....ir.types import INT64
from ....library import selection
from ....library.rules import Rule, choose, widened, with_rank
from ..table import Operand, Site, aten, common_dtype, converted, length, vector
from .views import flatten


@aten("argsort")
def argsort(x: Value, *, dim: int = -1, descending: bool = False, stable: bool = True) -> Value:
    """Every sort here is stable."""
    return ops.argsort(vector(x), dim, descending=descending)


@aten("sort")
def sort(
    x: Value, *, dim: int = -1, descending: bool = False, stable: bool = True
) -> Sequence[Value]:
    order = argsort(x, dim=dim, descending=descending)
    return ops.take_along(vector(x), order, dim), order


@aten("topk")
def top_k(
    x: Value, k: Dim, *, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Sequence[Value]:
    return ops.top_k(vector(x), k, dim, largest=largest)


def _ranked(x: Value, rank: Value, dim: int, keepdim: bool) -> Sequence[Value]:
    """The elements that sorting would put at `rank`, and their positions."""
    ops.require_at_least(length(x, dim), 1, "an empty axis has no such element")
    dim = ops.normalize_axis(dim, x.rank)
    rank = ops.expand(rank, (*x.shape[:dim], 1, *x.shape[dim + 1 :]))
    places = ops.take_along(ops.argsort(x, dim), rank, dim, ops.Bounds.STRICT)
    return [
        y if keepdim else ops.squeeze(y, [dim]) for y in (ops.take_along(x, places, dim), places)
    ]


@aten("kthvalue")
def kth_value(x: Value, k: Dim, *, dim: int = -1, keepdim: bool = False) -> Sequence[Value]:
    return _ranked(vector(x), ops.sizes(k - 1), dim, keepdim)


def _median(*, skips_nan: bool) -> Rule:
    def rule(x: Value, *, dim: int | None = None, keepdim: bool = False) -> Sequence[Value]:
        """The lower of two middle elements. NaN sorts last."""
        x, dim = (flatten(x), 0) if dim is None else (vector(x), dim)
        numbers = ops.reduce(ops.cast(Fn.EQ(x, x), INT64), Fn.ADD, [dim], keep=True)
        middle = Fn.MAX(numbers - 1, 0) / 2
        rank = middle if skips_nan else ops.where(numbers < x.shape[dim], numbers, middle)
        return _ranked(x, rank, dim, keepdim)

    return rule


aten("median")(_median(skips_nan=False))
aten("nanmedian")(_median(skips_nan=True))


@aten("searchsorted")
def search_sorted(
    edges: Value,
    x: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str = "left",
    sorter: Value | None = None,
) -> Value:
    """A binary search for all elements at once."""
    right |= choose({"left": False, "right": True}, side, "side")
    dtype = common_dtype(edges, x)
    edges, x = converted(edges, dtype), converted(x, dtype)
    edges = edges if sorter is None else ops.take_along(edges, sorter, -1, ops.Bounds.STRICT)
    count, keys = length(edges, -1), flatten(x) if edges.rank == 1 else x

    def halve(_: Value, low: Value, high: Value) -> list[Value]:
        middle = (low + high) / 2
        edge = ops.take_along(edges, middle, -1)
        is_before = (edge > keys if right else edge >= keys) | (low >= high)
        return [ops.where(is_before, low, middle + 1), ops.where(is_before, middle, high)]

    steps = (count if isinstance(count, int) else dims.UNBOUNDED).bit_length()
    low, _ = ops.for_loop(steps, halve, [ops.full(keys.shape, n, INT64) for n in (0, count)])
    return ops.reshape(low, x.shape)


@aten("bucketize")
def bucketize(x: Operand, edges: Value, *, out_int32: bool = False, right: bool = False) -> Value:
    return search_sorted(edges, x, right=right)


def _counted(bins: Value, count: Dim, weights: Value) -> Value:
    """A bin outside the range is not counted."""
    return ops.scatter(ops.full([count], 0, weights.dtype), {0: bins}, weights, Fn.ADD)


@aten("bincount")
def count_bins(x: Value, *, weights: Value | None = None, minlength: Dim = 0, site: Site) -> Value:
    bins = ops.cast(with_rank(x, 1), INT64)
    ops.check(bins >= 0, "a bin is negative")
    (count,) = ops.as_dims(Fn.MAX(ops.reduce(bins + 1, Fn.MAX), minlength))
    return _counted(bins, count, site.promoted(1 if weights is None else weights))


@aten("histc")
def histogram(x: Value, *, bins: int = 100, min: float = 0, max: float = 0) -> Value:
    x = flatten(widened(x) if types.is_float(x.dtype) else ops.cast(x, types.FLOAT64))
    low, high = ops.constant(min, x.dtype), ops.constant(max, x.dtype)
    if min == max:
        low, high = ops.reduce(x, Fn.MIN), ops.reduce(x, Fn.MAX)
        margin = ops.cast(Fn.EQ(low, high), x.dtype)
        low, high = low - margin, high + margin
    place = Fn.MIN(ops.cast((x - low) * bins / (high - low), INT64), bins - 1)
    return _counted(ops.where((x >= low) & (x <= high), place, -1), bins, ops.constant(1, INT64))


def _unique_results(
    x: Value, found: selection.Unique, dim: int | None, wanted: tuple[bool, bool]
) -> Sequence[Value]:
    """The inverse and the counts are empty unless they are asked for."""
    inverse = ops.reshape(found.inverse, x.shape) if dim is None else found.inverse
    pairs = zip((inverse, found.counts), wanted, strict=True)
    return found.values, *(y if is_wanted else ops.full([0], 0, INT64) for y, is_wanted in pairs)


@aten("_unique", "_unique2", "unique_dim")
def unique(
    x: Value,
    *,
    dim: int | None = None,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> Sequence[Value]:
    found = selection.unique(flatten(x) if dim is None else x, dim or 0, ascending=True)
    return _unique_results(
        x, found, dim, (return_inverse or dim is not None, return_counts or dim is not None)
    )


@aten("unique_consecutive")
def unique_runs(
    x: Value, *, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Sequence[Value]:
    y, axis = (flatten(x), 0) if dim is None else (vector(x), dim)
    slices = ops.move_axis(y, axis, 0)
    place = ops.iota(slices.shape[0])
    differs = ops.reduce(Fn.NE(slices, ops.take(slices, place - 1, 0)), Fn.OR, range(1, y.rank))
    is_new = differs | Fn.EQ(place, 0)
    first, run = (
        selection.true_positions(is_new),
        ops.cumulative(ops.cast(is_new, INT64), Fn.ADD, 0) - 1,
    )
    counts = _counted(run, first.shape[0], ops.constant(1, INT64))
    found = selection.Unique(ops.take(y, first, axis), first, run, counts)
    return _unique_results(
        x, found, dim, (return_inverse or dim is not None, return_counts or dim is not None)
    )
