"""Operators whose results may share memory with their first argument."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from ....errors import UnsupportedError, ensure
from ....ir import Dim, DType, Value, dims, ops, types
from ....library import linalg
from ..table import Dims, Ints, Site, as_shape, aten, length, operator, vector, view


@view
@aten("alias", "detach", "contiguous", "resolve_conj", "resolve_neg", "positive")
@operator("prims.view_of")
def alias(x: Value) -> Value:
    return x


@view
@aten("view", "reshape", "_unsafe_view")
def reshape(x: Value, shape: Dims) -> Value:
    return ops.reshape(x, shape)


@view
@aten("view_as", "reshape_as")
def reshape_as(x: Value, other: Value) -> Value:
    return ops.reshape(x, other.shape)


@view
@aten("view.dtype")
def view_bits(x: Value, dtype: DType) -> Value:
    if types.is_complex(x.dtype) or types.is_complex(dtype):
        raise UnsupportedError("a view of the bits of complex numbers")
    ratio = dtype.itemsize // x.dtype.itemsize
    if ratio > 1:
        x = ops.reshape(x, (*x.shape[:-1], length(x, -1) // ratio, ratio))
    return ops.bitcast(x, dtype) if ratio else flatten(ops.bitcast(x, dtype), start_dim=-2)


@view
@aten("flatten", "ravel")
def flatten(x: Value, *, start_dim: int = 0, end_dim: int = -1) -> Value:
    shape = vector(x).shape
    first, last = (ops.normalize_axis(axis, len(shape)) for axis in (start_dim, end_dim))
    return ops.reshape(
        x, (*shape[:first], dims.product(shape[first : last + 1]), *shape[last + 1 :])
    )


@view
@aten("unflatten")
def unflatten(x: Value, dim: int, sizes: Dims) -> Value:
    dim, given = ops.normalize_axis(dim, x.rank), dims.product(n for n in sizes if n != -1)
    ensure(given != 0 or -1 not in sizes, f"cannot split an axis into {list(sizes)}")
    parts = (x.shape[dim] // given if n == -1 else n for n in sizes)
    return ops.reshape(x, (*x.shape[:dim], *parts, *x.shape[dim + 1 :]))


@view
@aten("unsqueeze")
def unsqueeze(x: Value, dim: int) -> Value:
    return ops.unsqueeze(x, [dim])


@view
@aten("squeeze")
def squeeze(x: Value, *, dim: int | Ints | None = None, site: Site) -> Value:
    """The export has fixed the result's rank, so a dynamic axis stays even if a call makes it 1."""
    x, axes = vector(x), [dim] if isinstance(dim, int) else dim
    ones = [
        a
        for a in ops.normalize_axes(range(x.rank) if axes is None else axes, x.rank)
        if x.shape[a] == 1
    ]
    return ops.squeeze(x, [a for a in ones if a not in site.dynamic_axes])


@view
@aten("permute")
@operator("prims.transpose")
def permute(x: Value, order: Ints) -> Value:
    return ops.transpose(x, order)


@view
@aten("transpose", "swapaxes", "swapdims")
def transpose(x: Value, first: int, second: int) -> Value:
    order = list(range(vector(x).rank))
    a, b = (ops.normalize_axis(axis, len(order)) for axis in (first, second))
    order[a], order[b] = b, a
    return ops.transpose(x, order[: x.rank])


@view
@aten("t", "numpy_T")
def reverse_axes(x: Value) -> Value:
    return ops.transpose(x, range(x.rank)[::-1])


@view
@aten("mT")
def transpose_matrices(x: Value) -> Value:
    return linalg.transposed(x) if x.rank else x


@view
@aten("movedim", "moveaxis")
def move_axes(x: Value, source: int | Ints, destination: int | Ints) -> Value:
    y = vector(x)
    old, new = (
        ops.normalize_axes([a] if isinstance(a, int) else a, y.rank) for a in (source, destination)
    )
    ensure(len(old) == len(new), "its sources and destinations differ in number")
    moved, rest = dict(zip(new, old, strict=True)), (a for a in range(y.rank) if a not in old)
    return ops.transpose(y, [moved[a] if a in moved else next(rest) for a in range(y.rank)])


@view
@aten("expand", "broadcast_to")
def expand(x: Value, size: Dims, *, implicit: bool = False) -> Value:
    own = (*[1] * (len(size) - x.rank), *x.shape)
    ensure(len(own) == len(size), f"cannot expand {x.type} to {list(size)}")
    return ops.expand(
        x, as_shape([old if new == -1 else new for old, new in zip(own, size, strict=True)])
    )


@view
@aten("expand_as")
def expand_as(x: Value, other: Value) -> Value:
    return ops.expand(x, other.shape)


@view
@operator("prims.broadcast_in_dim")
def broadcast_in(x: Value, shape: Dims, axes: Ints) -> Value:
    return ops.broadcast_in(x, shape, axes)


def _along(x: Value, dim: int, key: Dim | slice) -> Value:
    return x[(*[slice(None)] * ops.normalize_axis(dim, x.rank), key)]


@view
@aten("select")
def select(x: Value, dim: int, index: Dim) -> Value:
    return _along(x, dim, index)


@view
@aten("slice")
def slice_(
    x: Value, *, dim: int = 0, start: Dim | None = None, end: Dim | None = None, step: Dim = 1
) -> Value:
    return _along(x, dim, slice(start, end, step))


@view
@aten("narrow.default")
def narrow(x: Value, dim: int, start: Dim, size: Dim) -> Value:
    return ops.slice_axis(x, dim, start + ops.step(-1 - start) * length(x, dim), *as_shape([size]))


@view
@aten("unbind")
def unbind(x: Value, *, dim: int = 0, site: Site) -> Sequence[Value]:
    return [ops.squeeze(part, [dim]) for part in ops.split(x, [1] * len(site.dtypes), dim)]


@view
@aten("split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes")
def split(x: Value, sizes: Dim | Dims, *, dim: int = 0, site: Site) -> Sequence[Value]:
    """The export has fixed the number of parts."""
    if not isinstance(sizes, Sequence):
        whole = len(site.dtypes) - 1
        last = length(x, dim) - whole * sizes
        ops.require_at_least(
            sizes, last, f"the export has fixed the number of parts at {whole + 1}"
        )
        sizes = [*[sizes] * whole, last]
    return ops.split(x, as_shape(sizes), dim)


@view
@aten("chunk", "unsafe_chunk")
def chunk(x: Value, count: int, *, dim: int = 0, site: Site) -> Sequence[Value]:
    ensure(count > 0, f"cannot split into {count} parts")
    return split(x, dims.ceil_div(length(x, dim), count), dim=dim, site=site)


@view
@aten("tensor_split.indices", "tensor_split.sections")
def split_at(x: Value, cuts: int | Dims, *, dim: int = 0, site: Site) -> Sequence[Value]:
    if isinstance(cuts, int):
        ensure(0 < cuts == len(site.dtypes), f"cannot split into {cuts} parts")
        size, extra = length(x, dim) // cuts, length(x, dim) % cuts
        cuts = [i * size + dims.minimum(i, extra) for i in range(1, cuts)]
    return [_along(x, dim, slice(*ends)) for ends in pairwise([None, *cuts, None])]


@view
@aten("diagonal")
def diagonal(x: Value, *, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    matrices = move_axes(x, [dim1, dim2], [-2, -1])
    return linalg.diagonal(matrices[..., max(-offset, 0) :, max(offset, 0) :])


@view
@aten("unfold")
def unfold(x: Value, dim: int, size: int, step: int) -> Value:
    ensure(step > 0, "its step must be positive")
    if not x.rank:
        return x[None][:size]
    dim, count = ops.normalize_axis(dim, x.rank), (length(x, dim) - size) // step + 1
    ops.require_sizes([count])
    windows = ops.take(x, ops.iota(count, rank=2) * step + ops.iota(size), dim)
    return ops.move_axis(windows, dim + 1, -1)


@view
@aten("as_strided")
def as_strided(memory: Value, size: Dims, stride: Dims, *, storage_offset: Dim) -> Value:
    """The interpreter passes the memory that the tensor lies in, as a vector."""
    ensure(len(size) == len(stride), "its sizes and strides differ in number")
    places = ops.sizes(storage_offset)
    for axis, (count, step) in enumerate(zip(size, stride, strict=True)):
        places += ops.iota(count, axis=axis, rank=len(size)) * step
    return ops.take(memory, places, 0, ops.Bounds.STRICT)
