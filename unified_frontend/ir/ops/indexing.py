"""Reading and writing at positions that tensors give, in the manner of NumPy's `x[i, j]`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from ...errors import ensure
from .. import dims, types
from ..dims import Dim, Shape
from ..graph import Op, Region, RunRegion, Value
from ..tracing import Function
from ..types import INT64, Array, DType, TensorType
from . import numerics
from .checks import require_at_least
from .constants import sizes
from .elementwise import Fn, clamp, for_dtype, where
from .literals import iota, uniform
from .measuring import check, with_plain_sizes
from .movement import Reshape, conform, expand, normalize_axis, same_shape, unsqueeze
from .pointwise import as_scalar, broadcast, cast, full, joint_shape
from .reductions import argsort, scalar_region
from .slicing import slice_axis


class Bounds(Enum):
    """What an index outside its axis means."""

    LENIENT = auto()
    """A gather clamps it, and a scatter drops that update."""
    STRICT = auto()
    """The call fails."""
    FROM_END = auto()
    """A negative one counts from the end; if it is still outside, the call fails."""


def indexed_shape(shape: Shape, axes: Sequence[int], indices: Sequence[TensorType]) -> Shape:
    """The indexed axes are replaced, at the first of them, by the indices' broadcast shape."""
    rest = (n for a, n in enumerate(shape) if a > axes[0] and a not in axes)
    return (*shape[: axes[0]], *joint_shape(indices), *rest)


def _positions(shape: Shape, axes: Sequence[int], indices: Sequence[Array]) -> list[Array]:
    """Find the position on each axis of the tensor, for each element of the indexed shape."""
    joint = indexed_shape(shape, axes, [TensorType(INT64, index.shape) for index in indices])
    grids = list(np.indices(dims.as_ints(joint), sparse=True))
    trailing = len(shape) - axes[0] - len(axes)
    positions = grids[: axes[0]] + grids[len(grids) - trailing :]
    for axis, index in zip(axes, indices, strict=True):
        positions.insert(axis, index.reshape(index.shape + (1,) * trailing))
    return positions


@dataclass(frozen=True)
class Gather(Op):
    """Takes a tensor, then int64 indices for each of `axes`, which are clamped."""

    axes: tuple[int, ...]

    only_moves = True

    def infer(self, x: TensorType, *indices: TensorType) -> TensorType:
        return TensorType(x.dtype, indexed_shape(x.shape, self.axes, indices))

    def evaluate(self, x: Array, *indices: Array) -> Array:
        positions = _positions(x.shape, self.axes, indices)
        if not x.size:
            return np.zeros(np.broadcast_shapes(*(p.shape for p in positions)), x.dtype)
        pairs = zip(positions, x.shape, strict=True)
        return np.asarray(x[tuple(np.clip(p, 0, n - 1) for p, n in pairs)], x.dtype)

    def evaluate_sizes(self, result: DType, x: Array, *indices: Array) -> Array | None:
        if not all(dims.is_static(*index.flat) for index in indices):
            return None
        return self.evaluate(x, *(index.astype(np.int64) for index in indices))

    def simplify(self, x: Value, *indices: Value) -> Value | None:
        shape = self.infer(x.type, *(index.type for index in indices)).shape
        if 0 in x.shape:
            return full(shape, 0, x.dtype)
        length = x.shape[self.axes[0]]
        at = uniform(indices[0]) if len(indices) == 1 else None
        if at is not None and isinstance(length, int):
            row = slice_axis(x, self.axes[0], min(max(int(at), 0), length - 1), 1)
            once = indexed_shape(x.shape, self.axes, [TensorType(INT64, [1] * indices[0].rank)])
            return expand(Reshape(once)(row), shape)
        return None


@dataclass(frozen=True)
class Scatter(Op):
    """Takes tensors, as many updates of the indexed shape, then int64 indices for each of `axes`.

    Updates are applied in row-major order, and those outside the tensor are dropped. `combine` gets
    the old elements and then the updates; without it an update replaces the element.
    """

    axes: tuple[int, ...]
    combine: Fn | Region | None = None
    is_unique: bool = False
    """No two updates are for one element, so that they may be applied all at once."""
    appends: bool = False
    """Only a buffer's spare room is written, so neither a reader nor a failed call can tell."""

    is_sequential = True

    @property
    def only_moves(self) -> bool:
        return self.combine is None

    @property
    def is_componentwise(self) -> bool:
        return self.combine in (None, Fn.ADD)

    @property
    def regions(self) -> tuple[Region, ...]:
        return (self.combine,) if isinstance(self.combine, Region) else ()

    def infer(self, *operands: TensorType) -> Sequence[TensorType]:
        return operands[: (len(operands) - len(self.axes)) // 2]

    def evaluate(self, *operands: Array) -> list[Array]:
        def run(fn: Fn | None, old: Array, update: Array) -> list[Array]:
            return [numerics.apply(fn.name, old, update) if fn else update]

        return self.evaluate_regions(run, *operands)

    def evaluate_regions(self, run: RunRegion, *operands: Array) -> list[Array]:
        count = (len(operands) - len(self.axes)) // 2
        results, updates = [x.copy() for x in operands[:count]], operands[count : 2 * count]
        shape = results[0].shape
        positions = np.broadcast_arrays(*_positions(shape, self.axes, operands[2 * count :]))
        for source in np.ndindex(updates[0].shape):
            target = tuple(position[source] for position in positions)
            if all(0 <= i < n for i, n in zip(target, shape, strict=True)):
                old = [np.asarray(x[target]) for x in results]
                new = run(self.combine, *old, *(np.asarray(x[source]) for x in updates))
                for result, element in zip(results, new, strict=True):
                    result[target] = element
        return results


def as_index(index: Value, length: Dim | Shape, bounds: Bounds = Bounds.LENIENT) -> Value:
    """An int64 index into an axis, or coordinates in a shape, with the rule for bounds applied."""
    ensure(types.is_integer(index.dtype), f"indices must be integers, not {index.type}")
    index = cast(Fn.MIN(index, 2**63 - 1) if index.dtype == np.uint64 else index, INT64)
    if bounds is Bounds.LENIENT:
        return index
    end, message = sizes(length), f"an index is out of range for size {length}"
    check((index >= (0 if bounds is Bounds.STRICT else -end)) & (index < end), message)
    return index if bounds is Bounds.STRICT else where(index < 0, index + end, index)


def _aligned(
    x: Value, indices: Mapping[int, Value], bounds: Bounds
) -> tuple[tuple[int, ...], list[Value]]:
    by_axis = {normalize_axis(axis, x.rank): index for axis, index in indices.items()}
    axes = tuple(sorted(by_axis))
    return axes, broadcast(*(as_index(by_axis[a], x.shape[a], bounds) for a in axes))


def gather(x: Value, indices: Mapping[int, Value], bounds: Bounds = Bounds.LENIENT) -> Value:
    """Index some axes by tensors that broadcast together; see `indexed_shape` for the result."""
    if not indices:
        return x
    axes, aligned = _aligned(x, indices, bounds)
    return Gather(axes)(x, *aligned)


def scatter(
    x: Value,
    indices: Mapping[int, Value],
    updates: Value,
    combine: Fn | None = None,
    bounds: Bounds = Bounds.LENIENT,
    *,
    is_unique: bool = False,
) -> Value:
    """Update what `gather` would read. The updates broadcast to its shape."""
    ensure(updates.dtype == x.dtype, f"updates of {updates.type} for {x.type}")
    if not indices:
        return combine(x, updates) if combine else expand(updates, x.shape)
    axes, aligned = _aligned(x, indices, bounds)
    updates = expand(updates, indexed_shape(x.shape, axes, [index.type for index in aligned]))
    return Scatter(axes, combine and for_dtype(combine, x.dtype), is_unique)(x, updates, *aligned)


def scatter_with(
    xs: Sequence[Value],
    indices: Mapping[int, Value],
    updates: Sequence[Value],
    combine: Function,
    *,
    is_unique: bool = False,
) -> Sequence[Value]:
    """`scatter` on several tensors at once, with any body; see `Scatter`."""
    xs, dtypes = same_shape(*xs), [x.dtype for x in xs]
    ensure(dtypes == [update.dtype for update in updates], "the updates differ in type")
    axes, aligned = _aligned(xs[0], indices, Bounds.LENIENT)
    shape = indexed_shape(xs[0].shape, axes, [index.type for index in aligned])
    op = Scatter(axes, scalar_region(combine, dtypes * 2, dtypes), is_unique)
    return op.emit(*xs, *(expand(update, shape) for update in updates), *aligned)


def take(x: Value, indices: Value, axis: int, bounds: Bounds = Bounds.LENIENT) -> Value:
    return gather(x, {axis: indices}, bounds)


def along_axis(
    x: Value, indices: Value, axis: int, bounds: Bounds = Bounds.LENIENT
) -> dict[int, Value]:
    """Indices for `gather` or `scatter` that pick on one axis and run along the others."""
    axis = normalize_axis(axis, x.rank)
    ensure(indices.rank == x.rank, f"indices of {indices.type} for {x.type}")
    positions = {axis: as_index(indices, x.shape[axis], bounds)}
    for a, (count, length) in enumerate(zip(indices.shape, x.shape, strict=True)):
        if a != axis:
            require_at_least(length, count, f"indices of {indices.type} reach past {x.type}")
            positions[a] = iota(count, axis=a, rank=x.rank)
    return positions


def take_along(x: Value, indices: Value, axis: int, bounds: Bounds = Bounds.LENIENT) -> Value:
    return gather(x, along_axis(x, indices, axis, bounds))


def gather_nd(x: Value, indices: Value, bounds: Bounds, batch_rank: int = 0) -> Value:
    """Index by tuples, which lie along the last axis of `indices`. An empty tuple takes all of `x`.

    The first `batch_rank` axes of `x` and of `indices` run together.
    """
    return gather(*_coordinates(x, indices, bounds, batch_rank))


def scatter_nd(
    x: Value, indices: Value, updates: Value, combine: Fn | None, bounds: Bounds
) -> Value:
    """Update what `gather_nd` would read."""
    target, positions = _coordinates(x, indices, bounds, 0)
    return Reshape(x.shape)(scatter(target, positions, updates, combine))


def _coordinates(
    x: Value, indices: Value, bounds: Bounds, batch_rank: int
) -> tuple[Value, dict[int, Value]]:
    """Operands for `gather` or `scatter`. Empty tuples become zeros into a new axis of size 1."""
    if indices.rank and not dims.is_static(indices.shape[-1]):
        indices = with_plain_sizes(indices)
    depth = indices.shape[-1] if indices.rank > batch_rank else None
    ensure(
        isinstance(depth, int), f"the last axis of the indices {indices.type} needs a fixed size"
    )
    assert isinstance(depth, int)
    ensure(batch_rank + depth <= x.rank, f"indices of {indices.type} for {x.type}")
    indices = conform(indices, x.shape[:batch_rank] + indices.shape[batch_rank:])
    positions = {a: iota(x.shape[a], axis=a, rank=indices.rank - 1) for a in range(batch_rank)}
    if not depth:
        return unsqueeze(x, [batch_rank]), positions | {
            batch_rank: full(indices.shape[:-1], 0, INT64)
        }
    indices = as_index(indices, x.shape[batch_rank : batch_rank + depth], bounds)
    return x, positions | {batch_rank + a: indices[..., a] for a in range(depth)}


def _block(x: Value, starts: Sequence[Value], shape: Sequence[Dim]) -> dict[int, Value]:
    """Indices of a block clamped into `x`, from its first partial axis to its last."""
    ensure(len(starts) == len(shape) == x.rank, f"a block of {list(shape)} in {x.type}")
    cut = [a for a in range(x.rank) if shape[a] != x.shape[a]]
    axes = range(cut[0], cut[-1] + 1) if cut else range(0)
    positions = {}
    for a in axes:
        require_at_least(x.shape[a], shape[a], f"a block of {list(shape)} does not fit {x.type}")
        start = as_scalar(as_index(starts[a], x.shape[a]), INT64)
        offsets = iota(shape[a], axis=a - axes[0], rank=len(axes))
        positions[a] = offsets + clamp(start, 0, x.shape[a] - shape[a]) if a in cut else offsets
    return positions


def read_block(x: Value, starts: Sequence[Value], shape: Sequence[Dim]) -> Value:
    """The block of this shape at scalar `starts`, moved if need be to lie inside `x`."""
    return gather(x, _block(x, starts, shape))


def write_block(x: Value, starts: Sequence[Value], block: Value) -> Value:
    """Replace what `read_block` would read."""
    return scatter(x, _block(x, starts, block.shape), block, is_unique=True)


def top_k(x: Value, k: Dim, axis: int, *, largest: bool = True) -> tuple[Value, Value]:
    """The best `k` elements in order, and their int64 positions. Ties go to the first."""
    positions = slice_axis(argsort(x, axis, descending=largest), axis, 0, k)
    return take_along(x, positions, axis), positions
