"""Reading and writing at positions that tensors give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from ....errors import ensure
from ....ir import Dim, Fn, Value, ops, types
from ....ir.types import BOOL, INT64, UINT8
from ....library import selection
from ....library.rules import choose, widened, with_rank
from ..table import Operand, aten, converted, vector
from .reductions import vector_norm
from .views import flatten

_Indices: TypeAlias = Sequence[Value | None]

_STRICT, _FROM_END = ops.Bounds.STRICT, ops.Bounds.FROM_END
_REDUCERS = {
    **dict.fromkeys(("sum", "add", "mean"), Fn.ADD),
    **dict.fromkeys(("prod", "multiply"), Fn.MUL),
    "amax": Fn.MAX,
    "amin": Fn.MIN,
}


def _by_axis(x: Value, indices: _Indices) -> dict[int, Value]:
    """A mask stands for the coordinates of its true elements, on as many axes as it has."""
    found, axis = dict[int, Value](), 0
    for index in indices:
        if index is not None and index.dtype in (BOOL, UINT8):
            ensure(index.rank, "a mask has no axes")
            places = selection.nonzero(ops.conform(index, x.shape[axis : axis + index.rank]))
            found |= {axis + a: places[:, a] for a in range(index.rank)}
            axis += index.rank
        else:
            found |= {} if index is None else {axis: index}
            axis += 1
    ensure(found and axis <= x.rank, f"{axis} indices for {x.type}")
    return found


def _with_adjacent_axes(x: Value, indices: _Indices) -> tuple[list[int], dict[int, Value]]:
    """An order of the axes, and indices into that. Indexed axes that are apart go to the front."""
    found = _by_axis(x, indices)
    if max(found) - min(found) < len(found):
        return list(range(x.rank)), found
    return [*found, *(a for a in range(x.rank) if a not in found)], dict(enumerate(found.values()))


@aten("index", "_unsafe_index")
def index(x: Value, indices: _Indices) -> Value:
    order, places = _with_adjacent_axes(x, indices)
    return ops.gather(ops.transpose(x, order), places, _FROM_END)


@aten("index_put", "_unsafe_index_put", "_index_put_impl")
def index_put(
    x: Value, indices: _Indices, values: Value, *, accumulate: bool = False, unsafe: bool = False
) -> Value:
    values = ops.cast(values, x.dtype)
    while values.rank and values.shape[0] == 1:
        values = values[0]
    match indices:
        case [Value() as mask] if mask.dtype == BOOL and not values.rank:
            mask = ops.conform(mask, x.shape[: mask.rank])[(..., *[None] * (x.rank - mask.rank))]
            return ops.where(mask, x + values if accumulate else values, x)
    order, places = _with_adjacent_axes(x, indices)
    y = ops.scatter(
        ops.transpose(x, order), places, values, Fn.ADD if accumulate else None, _FROM_END
    )
    return ops.transpose(y, ops.inverse(order))


@aten("embedding")
def embedding(
    table: Value,
    ids: Value,
    *,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Value:
    """Look up rows of the table. The attributes concern only gradients."""
    return ops.take(table, ids, 0, _STRICT)


@aten("embedding_renorm")
def renormalize_rows(table: Value, ids: Value, max_norm: float, norm_type: float) -> Value:
    norms = vector_norm(table, norm_type, [1], keep=True)
    scaled = ops.where(
        norms > max_norm, widened(table) * (max_norm / (norms + 1e-7)), widened(table)
    )
    rows = ops.cast(ops.take(scaled, ids, 0, _FROM_END), table.dtype)
    return ops.scatter(table, {0: ids}, rows, None, _FROM_END)


@aten("_embedding_bag", "_embedding_bag_forward_only", "embedding_bag")
def embedding_bag(
    table: Value,
    ids: Value,
    offsets: Value,
    *,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Value | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Sequence[Value | None]:
    """Reduce each bag of rows. The other three results serve only the gradient.

    They differ between PyTorch's own kernels.
    """
    reduce = choose({0: "sum", 1: "mean", 2: "amax"}, mode, "mode")
    count, one = with_rank(ids, 1).shape[0], ops.constant(1, INT64)
    starts = ops.scatter(ops.full([count], 0, INT64), {0: with_rank(offsets, 1)}, one, Fn.ADD)
    bags = ops.where(Fn.EQ(ids, padding_idx), -1, ops.cumulative(starts, Fn.ADD, 0) - 1)
    rows = widened(ops.take(with_rank(table, 2), ids, 0, _STRICT))
    rows = rows if per_sample_weights is None else rows * widened(per_sample_weights)[:, None]
    blank = ops.full((offsets.shape[0] - include_last_offset, rows.shape[1]), 0, rows.dtype)
    return _scatter(blank, {0: bags}, rows, reduce, include_self=False), None, None, None


@aten("index_select")
def index_select(x: Value, dim: int, index: Value) -> Value:
    return ops.take(vector(x), vector(index), dim, _STRICT)


@aten("gather")
def gather(x: Value, dim: int, index: Value, *, sparse_grad: bool = False) -> Value:
    if 0 in index.shape:
        return ops.full(index.shape, 0, x.dtype)
    return ops.take_along(vector(x), vector(index), dim, _STRICT)


def _scatter(
    x: Value, places: dict[int, Value], updates: Value, reduce: str, include_self: bool
) -> Value:
    fn, updates = choose({"": None} | _REDUCERS, reduce, "reduce"), ops.cast(updates, x.dtype)
    if fn and not include_self:
        x = ops.scatter(
            x, places, ops.constant(ops.for_dtype(fn, x.dtype).identity(x.dtype), x.dtype)
        )
    y = ops.scatter(x, places, updates, fn)
    if reduce != "mean":
        return y
    counts = ops.scatter(
        ops.full(x.shape, int(include_self), INT64), places, ops.constant(1, INT64), Fn.ADD
    )
    divide = ops.floor_divide if types.is_integer(x.dtype) else Fn.DIV
    return divide(y, ops.cast(Fn.MAX(counts, 1), x.dtype))


@aten("scatter", "scatter_reduce")
def scatter(
    x: Value,
    dim: int,
    index: Value,
    source: Operand,
    *,
    reduce: str = "",
    include_self: bool = True,
) -> Value:
    if 0 in index.shape:
        return x
    index, updates = vector(index), converted(source, x.dtype)
    updates = ops.section(updates, [0] * index.rank, index.shape) if updates.rank else updates
    return _scatter(
        vector(x), ops.along_axis(vector(x), index, dim, _STRICT), updates, reduce, include_self
    )


@aten("scatter_add")
def scatter_add(x: Value, dim: int, index: Value, source: Value) -> Value:
    return scatter(x, dim, index, source, reduce="sum")


@aten("index_copy", "index_reduce")
def index_reduce(
    x: Value, dim: int, index: Value, source: Value, *, reduce: str = "", include_self: bool = True
) -> Value:
    x, dim = vector(x), ops.normalize_axis(dim, vector(x).rank)
    return _scatter(
        x, {dim: ops.as_index(vector(index), x.shape[dim], _STRICT)}, source, reduce, include_self
    )


@aten("index_add")
def index_add(x: Value, dim: int, index: Value, source: Value, *, alpha: Operand = 1) -> Value:
    return index_reduce(x, dim, index, source * converted(alpha, source.dtype), reduce="sum")


@aten("index_fill")
def index_fill(x: Value, dim: int, index: Value, value: Operand) -> Value:
    return ops.scatter(vector(x), {dim: vector(index)}, converted(value, x.dtype), None, _FROM_END)


@aten("take")
def take(x: Value, index: Value) -> Value:
    return ops.take(flatten(x), index, 0, _FROM_END)


@aten("put")
def put(x: Value, index: Value, source: Value, *, accumulate: bool = False) -> Value:
    y = index_put(flatten(x), [flatten(index)], flatten(source), accumulate=accumulate)
    return ops.reshape(y, x.shape)


@aten("nonzero")
def nonzero(x: Value) -> Value:
    return selection.nonzero(x)


@aten("nonzero_numpy", "where.default")
def nonzero_by_axis(x: Value) -> Sequence[Value]:
    places = selection.nonzero(vector(x))
    return [places[:, axis] for axis in range(vector(x).rank)]


@aten("nonzero_static")
def padded_nonzero(x: Value, *, size: Dim, fill_value: int = -1) -> Value:
    places = selection.nonzero(x)
    return ops.pad(places, [0, 0], [size - places.shape[0], 0], fill_value)


def _with_mask(x: Value, mask: Value) -> list[Value]:
    shape = ops.broadcast_shapes(x.shape, mask.shape)
    return [ops.expand(x, shape), ops.expand(ops.cast(mask, BOOL), shape)]


@aten("masked_select")
def masked_select(x: Value, mask: Value) -> Value:
    x, mask = _with_mask(x, mask)
    return ops.take(flatten(x), selection.true_positions(mask), 0)


@aten("masked_scatter")
def masked_scatter(x: Value, mask: Value, source: Value) -> Value:
    x, mask = _with_mask(x, mask)
    taken = ops.cumulative(ops.cast(flatten(mask), INT64), Fn.ADD, 0)
    ops.check(taken <= source.type.size, "the source has fewer elements than the mask picks")
    return ops.where(mask, ops.reshape(ops.take(flatten(source), taken - 1, 0), x.shape), x)


@aten("one_hot")
def one_hot(x: Value, *, num_classes: Dim = -1) -> Value:
    if num_classes == -1:
        (num_classes,) = ops.as_dims(ops.reduce(x, Fn.MAX) + 1)
    return selection.one_hot(
        ops.as_index(x, num_classes, _STRICT), num_classes, ops.constant(1, INT64), 0
    )
