"""Operators that read or write where tensors say. An index out of range fails the call."""

from __future__ import annotations

from collections.abc import Callable

import ml_dtypes

from ....errors import ensure
from ....ir import Dim, Fn, Value, ops, types
from ....ir.ops import Bounds
from ....library import selection
from ..subgraphs import Site
from ..table import as_stored, operator
from ..weights import hybrid_weight
from .movement import as_dim


@as_stored("GATHER")
def gather(x: Value, indices: Value, *, axis: int, batch_dims: int) -> Value:
    axis = ops.normalize_axis(axis, x.rank)
    batch = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    ensure(0 <= batch <= min(axis, indices.rank), f"{batch_dims} batch axes before axis {axis}")
    indices = ops.as_index(indices, x.shape[axis], Bounds.STRICT)
    if batch == 0:
        return ops.take(x, indices, axis)
    indices = ops.conform(indices, x.shape[:batch] + indices.shape[batch:])
    indices = ops.unsqueeze(indices, range(batch, axis))
    leading = {a: ops.iota(x.shape[a], axis=a, rank=indices.rank) for a in range(axis)}
    return ops.gather(x, leading | {axis: indices})


@as_stored("GATHER_ND")
def gather_nd(x: Value, indices: Value) -> Value:
    return ops.gather_nd(x, indices, Bounds.STRICT)


@as_stored("EMBEDDING_LOOKUP")
def embedding_lookup(ids: Value, table: Value, *, site: Site) -> Value:
    """A compressed table stays so: only the rows that are looked up become floats."""
    ids = ops.as_index(ids, table.shape[ops.normalize_axis(0, table.rank)], Bounds.STRICT)
    if site.output.is_float:
        table = hybrid_weight(table, site.input(1), site.output.dtype, site.frame.sibling)

    def rows(x: Value) -> Value:
        varies = x.rank and x.shape[0] == table.shape[0]
        return ops.take(x, ids, 0) if varies else x

    if table.made_by(ops.Dequantize) and ids.rank == 1:
        return ops.Dequantize()(*map(rows, table.operands))
    return rows(table)


@operator("EMBEDDING_LOOKUP_SPARSE")
def embedding_lookup_sparse(
    ids: Value, indices: Value, dense_shape: Value, weights: Value, table: Value, *, combiner: str
) -> Value:
    """Each id adds its weighted row to the bucket that all but its last index name."""
    ensure(ids.rank == weights.rank == 1 and indices.rank == 2, "the ids must be a sparse tensor")
    buckets, rows = ops.as_dims(dense_shape)[:-1], ops.take(table, ids, 0, Bounds.STRICT)
    weights = ops.per_channel(weights, rows, 0)

    def total(terms: Value) -> Value:
        blank = ops.full((1, *buckets, *terms.shape[1:]), 0, terms.dtype)
        places = ops.pad(indices[:, :-1], [0, 1], [0, 0])
        return _scatter_nd(blank, places, terms, Fn.ADD)[0]

    if combiner == "SUM":
        return total(rows * weights)
    norm = total(weights) if combiner == "MEAN" else Fn.SQRT(total(weights * weights))
    return total(rows * weights) / ops.where(Fn.EQ(norm, 0), 1, norm)


@as_stored("HASHTABLE_LOOKUP")
def hashtable_lookup(wanted: Value, keys: Value, values: Value) -> list[Value]:
    """Plain tensors, despite the name. A key that is missing gives zeros."""
    ensure(wanted.rank == keys.rank == 1, "keys must be vectors")
    matches = ops.cast(Fn.EQ(wanted[:, None], keys), "uint8")
    rows = ops.take(values, ops.arg_reduce(matches, Fn.MAX, 1), 0)
    hits = ops.reduce(matches, Fn.MAX, [1])
    return [ops.where(ops.per_channel(hits > 0, rows, 0), rows, 0), hits]


def _scatter_nd(x: Value, indices: Value, updates: Value, combine: Fn | None) -> Value:
    return ops.scatter_nd(x, indices, updates, combine, Bounds.STRICT)


@as_stored("SCATTER_ND")
def scatter_nd(indices: Value, updates: Value, shape: Value) -> Value:
    return _scatter_nd(ops.full(ops.as_dims(shape), 0, updates.dtype), indices, updates, Fn.ADD)


@as_stored("SPARSE_TO_DENSE")
def sparse_to_dense(indices: Value, shape: Value, values: Value, default: Value) -> Value:
    indices = indices if indices.rank == 2 else ops.reshape(indices, [indices.type.size, 1])
    blank = ops.expand(ops.reshape(default, ()), ops.as_dims(shape))
    return _scatter_nd(blank, indices, values, None)


@as_stored("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(x: Value, update: Value, starts: Value) -> Value:
    starts = ops.reshape(starts, [x.rank])
    return ops.write_block(x, [starts[axis] for axis in range(x.rank)], update)


def _segments(x: Value, ids: Value, count: Dim, fn: Fn) -> Value:
    """A negative id drops its row. An empty segment's extremes are finite."""
    ops.check(ops.as_index(ids, count) < count, f"a segment id is not below {count}")
    initial = fn.identity(x.dtype)
    if types.is_float(x.dtype):
        largest = float(ml_dtypes.finfo(x.dtype).max)
        initial = min(max(initial, -largest), largest)
    return ops.scatter(ops.full((count, *x.shape[ids.rank :]), initial, x.dtype), {0: ids}, x, fn)


@operator("SEGMENT_SUM")
def segment_sum(x: Value, ids: Value) -> Value:
    return _segments(x, ids, as_dim(Fn.MAX(ops.reduce(ids, Fn.MAX), -1) + 1), Fn.ADD)


def _unsorted(fn: Fn) -> Callable[[Value, Value, Value], Value]:
    def rule(x: Value, ids: Value, count: Value) -> Value:
        return _segments(x, ids, as_dim(count), fn)

    return rule


for _name, _fn in {"SUM": Fn.ADD, "PROD": Fn.MUL, "MAX": Fn.MAX, "MIN": Fn.MIN}.items():
    operator(f"UNSORTED_SEGMENT_{_name}")(_unsorted(_fn))


@as_stored("ONE_HOT")
def one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int) -> Value:
    on, off = ops.reshape(on, ()), ops.reshape(off, ())
    return selection.one_hot(indices, as_dim(depth), on, off, axis)


@as_stored("WHERE")
def where(condition: Value) -> Value:
    return selection.nonzero(condition)


def _positions(site: Site, positions: Value) -> Value:
    """Cast positions to the dtype of the operator's second output."""
    return ops.cast(positions, (site.operator.outputs or [site.output])[-1].dtype)


@as_stored("UNIQUE")
def unique(x: Value, *, idx_out_type: str, site: Site) -> list[Value]:
    ensure(x.rank == 1, f"{x.type} is no vector")
    found = selection.unique(x, ascending=False)
    return [found.values, _positions(site, found.inverse)]


@as_stored("TOPK_V2")
def top_k(x: Value, k: Value, *, site: Site) -> list[Value]:
    values, positions = ops.top_k(x, as_dim(k), -1)
    return [values, _positions(site, positions)]
