"""Sequences of tensors: a list while their length is known, and otherwise two tensors."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeAlias

from ..errors import UnsupportedError, ensure
from ..ir import Dim, DType, Fn, Shape, Value, contents, dims, ops
from ..ir.types import INT64

Pattern: TypeAlias = tuple[Dim | None, ...]
"""The shape of some elements, with `None` for a size that is not known or not the same in all."""


def merged(patterns: Iterable[Pattern]) -> frozenset[Pattern]:
    """One pattern for each rank."""
    by_rank: dict[int, Pattern] = {}
    for pattern in patterns:
        pairs = zip(pattern, by_rank.get(len(pattern), pattern), strict=True)
        by_rank[len(pattern)] = tuple(a if a == b else None for a, b in pairs)
    return frozenset(by_rank.values())


@dataclass(frozen=True, eq=False)
class Listed:
    dtype: DType
    elements: tuple[Value, ...] = ()

    def __post_init__(self) -> None:
        ensure(all(x.dtype == self.dtype for x in self.elements), "a sequence mixes element types")

    @property
    def length(self) -> Dim:
        return len(self.elements)

    def packed(self) -> Packed:
        width = max((x.rank for x in self.elements), default=0)
        rows = [(*x.shape, *[-1] * (width - x.rank)) for x in self.elements]
        vectors = [ops.reshape(x, [x.type.size]) for x in self.elements]
        return Packed(
            ops.concat([ops.full([0], 0, self.dtype), *vectors], 0),
            ops.reshape(ops.sizes(rows), (len(rows), width)),
            merged(x.shape for x in self.elements),
        )

    def _known(self, position: Value, last: int) -> int | None:
        array = contents(ops.reshape(position, ()))
        if array is None:
            return None
        ensure(-len(self.elements) <= array <= last, f"position {array} is out of range")
        return int(array) + len(self.elements) * int(array < 0)

    def at(self, position: Value) -> Value:
        i = self._known(position, len(self.elements) - 1)
        return self.packed().at(position) if i is None else self.elements[i]

    def insert(self, x: Value, position: Value | None = None) -> TensorSequence:
        i = len(self.elements) if position is None else self._known(position, len(self.elements))
        if i is None:
            return self.packed().insert(x, position)
        return replace(self, elements=(*self.elements[:i], x, *self.elements[i:]))

    def erase(self, position: Value) -> TensorSequence:
        i = self._known(position, len(self.elements) - 1)
        if i is None:
            return self.packed().erase(position)
        return replace(self, elements=self.elements[:i] + self.elements[i + 1 :])

    def concat(self, axis: int) -> Value:
        return ops.concat(self.elements, axis)

    def stack(self, axis: int) -> Value:
        return ops.stack(self.elements, axis)


@dataclass(frozen=True, eq=False)
class Packed:
    """The form that `Spec` describes: all elements in one vector, and a table of their shapes."""

    data: Value
    table: Value
    patterns: frozenset[Pattern] | None
    """Every element fits one of these. `None` if nothing is known."""

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def length(self) -> Dim:
        return self.table.shape[0]

    def packed(self) -> Packed:
        return self

    def at(self, position: Value) -> Value:
        index = self._index(position, self.length - 1)
        shape = self._shape(self._pattern(), ops.take(self.table, index, 0))
        vector = ops.slice_axis(self.data, 0, self._offset(index), dims.product(shape))
        return ops.reshape(vector, shape)

    def insert(self, x: Value, position: Value | None = None) -> Packed:
        ensure(x.dtype == self.dtype, "a sequence mixes element types")
        new = Listed(x.dtype, (x,)).packed()
        width = dims.maximum(self.table.shape[1], x.rank)
        table, row = (_widened(part.table, width) for part in (self, new))
        count, offset = self.length, self.data.shape[0]
        if position is not None:
            index = self._index(position, self.length)
            (count,), offset = ops.as_dims(index), self._offset(index)
        return Packed(
            _spliced(self.data, offset, 0, new.data),
            _spliced(table, count, 0, row),
            None if self.patterns is None else merged([*self.patterns, x.shape]),
        )

    def erase(self, position: Value) -> Packed:
        index = self._index(position, self.length - 1)
        (size,) = ops.as_dims(ops.take(_sizes(self.table), index, 0))
        data = _spliced(self.data, self._offset(index), size)
        return replace(self, data=data, table=_spliced(self.table, ops.as_dims(index)[0], 1))

    def concat(self, axis: int) -> Value:
        pattern = self._pattern()
        axis = ops.normalize_axis(axis, len(pattern))
        lengths = _widened(self.table, len(pattern))[:, axis]
        (total,) = ops.as_dims(ops.reduce(lengths, Fn.ADD))
        shape = self._common_shape((*pattern[:axis], total, *pattern[axis + 1 :]))
        return ops.take(self.data, _packed_positions(shape, axis, lengths), 0)

    def stack(self, axis: int) -> Value:
        shape = self._common_shape(self._pattern())
        return ops.move_axis(ops.reshape(self.data, (self.length, *shape)), 0, axis)

    def _index(self, position: Value, last: Dim) -> Value:
        index = ops.as_index(ops.reshape(position, ()), self.length)
        ops.check((index >= -self.length) & (index <= last), "a position is out of range")
        return ops.where(index < 0, index + self.length, index)

    def _offset(self, index: Value) -> Dim:
        before = ops.where(ops.iota(self.length) < index, _sizes(self.table), 0)
        return ops.as_dims(ops.reduce(before, Fn.ADD))[0]

    def _pattern(self) -> Pattern:
        if self.patterns is None or len(self.patterns) != 1:
            raise UnsupportedError("reading from a sequence whose elements have no one known rank")
        return next(iter(self.patterns))

    @staticmethod
    def _shape(pattern: Pattern, row: Value) -> Shape:
        sizes = ops.as_dims(ops.slice_axis(row, 0, 0, len(pattern))) if None in pattern else ()
        return tuple(sizes[axis] if size is None else size for axis, size in enumerate(pattern))

    def _common_shape(self, pattern: Pattern) -> Shape:
        """A size that the pattern leaves open must be equal in all elements, or 0 if empty."""
        table = _widened(self.table, len(pattern))
        greatest = Fn.MAX(ops.reduce(table, Fn.MAX, [0]), 0)
        is_fixed = ops.constant([size is not None for size in pattern], bool)
        ops.check(Fn.EQ(table, greatest) | is_fixed, "the elements of a sequence differ in shape")
        return self._shape(pattern, greatest)


TensorSequence: TypeAlias = Listed | Packed


def split(x: Value, lengths: Value, axis: int) -> Packed:
    """Cut an axis into parts, whose number need not be known yet."""
    axis = ops.normalize_axis(axis, x.rank)
    is_whole = Fn.EQ(ops.reduce(lengths, Fn.ADD), x.shape[axis])
    ops.check(is_whole & ops.reduce(lengths >= 0, Fn.AND), f"the parts do not add up to {x.type}")
    empty = ops.full([x.type.size], 0, x.dtype)
    common = ops.uniform(lengths)
    return Packed(
        ops.scatter(empty, {0: _packed_positions(x.shape, axis, lengths)}, x),
        ops.where(Fn.EQ(ops.iota(x.rank), axis), lengths[:, None], ops.sizes(x.shape)),
        frozenset(
            [(*x.shape[:axis], None if common is None else int(common), *x.shape[axis + 1 :])]
        ),
    )


def unstack(x: Value, axis: int) -> Packed:
    x = ops.move_axis(x, axis, 0)
    table = ops.expand(ops.sizes(x.shape[1:], INT64), (x.shape[0], x.rank - 1))
    return Packed(ops.reshape(x, [x.type.size]), table, frozenset([x.shape[1:]]))


def _packed_positions(shape: Shape, axis: int, lengths: Value) -> Value:
    """Find where each element of a concatenation along `axis` is in the parts' data."""
    outer, inner = dims.product(shape[:axis]), dims.product(shape[axis + 1 :])
    ends, place = ops.cumulative(lengths, Fn.ADD, 0), ops.iota(shape[axis], rank=2)
    part = ops.reduce(ops.cast(ends <= place, INT64), Fn.ADD, [1], keep=True)
    length = ops.take(lengths, part, 0)
    start = ops.take(ends, part, 0) - length
    rows = start * outer + ops.iota(outer, rank=3) * length + (place - start)
    return ops.reshape(rows * inner + ops.iota(inner), shape)


def _sizes(table: Value) -> Value:
    return ops.reduce(Fn.ABS(table), Fn.MUL, [1])


def _widened(table: Value, width: Dim) -> Value:
    padded = ops.pad(table, (0, 0), (0, width - table.shape[1]), -1)
    return ops.conform(padded, (table.shape[0], width))


def _spliced(x: Value, start: Dim, removed: Dim, *added: Value) -> Value:
    rest = ops.slice_axis(x, 0, start + removed, x.shape[0] - start - removed)
    return ops.concat([ops.slice_axis(x, 0, 0, start), *added, rest], 0)
