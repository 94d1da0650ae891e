"""Turns in-place operators and writes through views into values in SSA form.

Each tensor is a base, or a view of another tensor. A write to a view goes back through each step to
the base, and the base's other views are computed again when they are next read.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise

from ...errors import UnsupportedError
from ...ir import Value, ops
from ...ir.tracing import current
from .formulas import examples
from .schema import Meta

View = Callable[[Value], Value]


class Tensor:
    def __init__(
        self,
        value: Value,
        meta: Meta,
        parent: Tensor | None = None,
        view: View | None = None,
        *,
        read_only: str | None = None,
    ) -> None:
        """A tensor with a parent but no `view` is that parent in another memory layout."""
        self.meta, self._parent, self._view = meta, parent, view
        self._base: Tensor = parent._base if parent else self
        self._value, self._read_only = value, read_only
        self._version: int = parent._base._version if parent else 0

    def read(self) -> Value:
        stale, tensor = [], self
        while tensor._parent and tensor._version != self._base._version:
            stale.append(tensor)
            tensor = tensor._parent
        value = tensor._value
        for tensor in reversed(stale):
            value = tensor._view(value) if tensor._view else value
            tensor._value, tensor._version = value, self._base._version
        return value

    def write(self, value: Value) -> None:
        if self._base._read_only:
            raise UnsupportedError(f"a write to {self._base._read_only}")
        old = self.read()
        value = ops.expand(ops.cast(value, old.dtype), old.shape)
        self._base._version += 1
        tensor = self
        while True:
            tensor._value, tensor._version = value, self._base._version
            if tensor._parent is None:
                return
            if tensor._view:
                value = written_through(tensor._view, tensor._parent._value, value)
            tensor = tensor._parent

    @property
    def storage(self) -> Tensor:
        """The tensor whose memory `as_strided` addresses."""
        tensor = self
        while tensor._parent and tensor._view:
            tensor = tensor._parent
        return tensor


def written_through(view: View, old: Value, new: Value) -> Value:
    """`old`, with `new` in the place of `view(old)`."""
    if 0 in new.shape:
        return old
    region = current().region(view, [old.type])
    steps, (value,) = [], region.results
    while value.node and value.node.op.only_moves:
        steps.append(value.node.op)
        value = value.operands[0]
    if value is not region.params[0]:
        raise UnsupportedError("a write through a view that changes the elements")
    if not all(isinstance(op, ops.Reshape | ops.Transpose | ops.Slice) for op in steps):
        return _scattered(view, old, new)
    before = [old]
    for op in reversed(steps):
        before.append(op(before[-1]))
    for op, operand in zip(steps, before[-2::-1], strict=False):
        if isinstance(op, ops.Slice):
            new = _with_slice(operand, op, new)
        elif isinstance(op, ops.Transpose):
            new = ops.transpose(new, ops.inverse(op.permutation))
        else:
            new = ops.Reshape(operand.shape)(new)
    return new


def _with_slice(x: Value, where: ops.Slice, new: Value) -> Value:
    cut = [a for a in range(x.rank) if where.shape[a] != x.shape[a]]
    axes = range(cut[0], cut[-1] + 1) if cut else range(0)
    places = {
        a: ops.iota(where.shape[a], axis=a - axes[0], rank=len(axes)) * where.steps[a]
        + where.starts[a]
        for a in axes
    }
    return ops.scatter(x, places, new, is_unique=True)


def _scattered(view: View, old: Value, new: Value) -> Value:
    """Any other view is applied to the elements' positions, which tells where each one goes."""
    size = old.type.size
    places = view(ops.Reshape(old.shape)(ops.iota(size)))
    return ops.Reshape(old.shape)(ops.scatter(ops.Reshape((size,))(old), {0: places}, new))


def _layouts(*metas: Meta) -> list[tuple[list[int], list[int]]]:
    """The sizes and the strides of each tensor, for one example of the inputs."""
    numbers = iter(examples([n for meta in metas for n in (*meta.sizes, *meta.strides)]))
    return [([next(numbers) for _ in x.sizes], [next(numbers) for _ in x.strides]) for x in metas]


def _is_one_run(sizes: Sequence[int], strides: Sequence[int]) -> bool:
    axes = [pair for pair in zip(sizes, strides, strict=True) if pair[0] != 1]
    return all(outer == size * inner for (_, outer), (size, inner) in pairwise(axes))


def reshapes_in_place(old: Meta, new: Meta) -> bool:
    """Whether `reshape` gives a view. It copies if axes that it merges are apart in memory."""
    (sizes, strides), (shape, _) = _layouts(old, new)
    runs = ops.matching_axes(tuple(sizes), tuple(shape))
    return all(_is_one_run(sizes[axes], strides[axes]) for axes, _ in runs)


def converts_in_place(old: Meta, new: Meta) -> bool:
    """Whether `to` or `contiguous` gives its argument back, since nothing had to change."""
    (sizes, before), (_, after) = _layouts(old, new)
    axes = zip(sizes, before, after, strict=False)
    is_alike = (old.dtype, old.device) == (new.dtype, new.device)
    return is_alike and all(a == b for size, a, b in axes if size != 1)


def in_memory_order(x: Value, meta: Meta) -> Value:
    """A tensor's elements as the vector that PyTorch stores."""
    ((sizes, strides),) = _layouts(meta)
    order = sorted(range(len(sizes)), key=lambda axis: -strides[axis])
    step = 1
    for axis in reversed(order):
        if sizes[axis] > 1 and strides[axis] != step and 0 not in sizes:
            raise UnsupportedError("a view of the memory of a tensor that has gaps or overlaps")
        step *= sizes[axis]
    return ops.Reshape((x.type.size,))(ops.transpose(x, order))
