"""Proves that a graph computes each sample of a batch from that sample alone.

The graph is read for a batch whose size is a prime that divides no other size. An axis then holds
the batch exactly if that prime divides its size, and the proof follows this axis from node to node.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from ...ir import Dim, Node, Op, Origin, Region, Shape, Value, dims, ops
from ...ir.builder import materialize, trace
from ...ir.graph import Composite
from ...ir.window import WindowAxis


@dataclass(frozen=True)
class Place:
    """The place of a tensor's samples: `axis`, seen as the axes `[outer, batch, rest]`."""

    axis: int
    outer: Dim = 1


Kind: TypeAlias = Place | Origin | None
"""A tensor holds samples at a `Place`, or some node has mixed them, or all samples share it."""


class _MixesSamples(Exception):
    """The node that is being followed combines, selects or reorders samples."""


def _expect(condition: object) -> None:
    if not condition:
        raise _MixesSamples


def mixing_node(body: Region, places: Sequence[Place | None], batch: int) -> Origin | None:
    """Find a node that may make a result depend on another sample, or on a sample's position."""
    kinds = _Proof(batch).through(body, places)
    return next((kind for kind in kinds if isinstance(kind, Origin)), None)


class _Proof:
    def __init__(self, batch: int) -> None:
        self._batch = batch
        self._kinds: dict[Value, Kind] = {}

    def through(self, region: Region, params: Sequence[Kind]) -> list[Kind]:
        """Follow the samples from a region's parameters to its results."""
        self._kinds.update(zip(region.params, params, strict=True))
        for node in region.nodes:
            try:
                kinds = self._results(node)
            except _MixesSamples:
                earlier = (k for k in map(self._kinds.get, node.reads) if isinstance(k, Origin))
                kinds = [next(earlier, node.origin)] * len(node.outputs)
                if node.op.defines:  # a size that follows from the samples reaches any later node
                    return [node.origin] * len(region.results)
            self._kinds.update(zip(node.outputs, kinds, strict=True))
        return [self._kinds.get(x) for x in region.results]

    def _place(self, x: Value) -> Place | None:
        kind = self._kinds.get(x)
        if isinstance(kind, Origin):
            raise _MixesSamples
        return kind

    def _common(self, values: Sequence[Value]) -> Place | None:
        """The one place at which the operands that are not shared hold the samples."""
        places = {*map(self._place, values)} - {None}
        _expect(len(places) <= 1)
        return next(iter(places), None)

    def _batch_axes(self, shape: Shape) -> list[int]:
        return [a for a, n in enumerate(shape) if n != 0 and _is_multiple(n, self._batch)]

    def _results(self, node: Node) -> Sequence[Kind]:
        op = node.op
        if isinstance(op, ops.While):
            carried = [*map(self._place, node.inputs)]
            _expect(self.through(op.condition, carried) == [None])
            _expect(self.through(op.body, carried) == carried)
            return carried
        if isinstance(op, ops.Case):
            first, *others = (self.through(branch, []) for branch in op.branches)
            _expect(self._common(node.inputs) is None and all(x == first for x in others))
            return first
        if not any(map(self._kinds.get, node.reads)):
            return [self._from_shared(op, x) for x in node.outputs]
        if isinstance(op, Composite) and not op.is_pointwise:
            parts = trace(op.decompose, *(x.type for x in node.inputs))
            kinds = self.through(parts, [*map(self._place, node.inputs)])
            _expect(not any(isinstance(kind, Origin) for kind in kinds))
            return kinds
        return [self._result_place(node)] * len(node.outputs)

    def _from_shared(self, op: Op, x: Value) -> Place | None:
        """A tensor that is made for the whole batch must be the same for each sample."""
        axes = self._batch_axes(x.shape)
        if not axes:
            return None
        is_filled = isinstance(op, ops.Constant) and len(np.unique(materialize(x))) == 1
        _expect(len(axes) == 1 and (isinstance(op, ops.Expand) or is_filled))
        return Place(axes[0])

    def _result_place(self, node: Node) -> Place | None:
        op, inputs = node.op, node.inputs
        match op:
            case ops.Dot():
                return self._in_matmul(op, *inputs)
            case ops.Gather():
                return self._in_gather(op.axes, inputs[0], inputs[1:])
            case ops.Scatter():
                count = len(node.outputs)
                place = self._common(inputs[:count])
                indexed = self._in_gather(op.axes, inputs[0], inputs[2 * count :])
                _expect(place and self._common(inputs[count : 2 * count]) == indexed)
                return place
        place = self._common(inputs)
        assert place is not None
        match op:
            case ops.Reshape():
                return self._reshaped(place, inputs[0].shape, op.shape)
            case ops.Transpose():
                return replace(place, axis=op.permutation.index(place.axis))
            case ops.Conv():
                _expect(place.axis == op.layout.input[0] and self._place(inputs[1]) is None)
                return replace(place, axis=op.layout.output[0])
        _expect(_leaves_alone(node, place.axis))
        _expect(all(self._batch_axes(x.shape) == [place.axis] for x in node.outputs))
        return place

    def _reshaped(self, place: Place, old: Shape, new: Shape) -> Place:
        before = dims.product(old[: place.axis]) * place.outer
        for axis in self._batch_axes(new):
            leading = dims.product(new[:axis])
            if _is_multiple(before, leading):
                outer = before // leading
                _expect(_is_multiple(new[axis], outer * self._batch))
                return Place(axis, outer)
        raise _MixesSamples

    def _in_matmul(self, op: ops.Dot, a: Value, b: Value) -> Place:
        left, right = self._place(a), self._place(b)
        if left and right:
            _expect(left.axis in op.left.batch and left.outer == right.outer)
            position = op.left.batch.index(left.axis)
            _expect(op.right.batch[position] == right.axis)
            return replace(left, axis=position)
        place, free = (left, op.left.free(a.rank)) if left else (right, op.right.free(b.rank))
        assert place is not None
        _expect(place.axis in free)
        first = len(op.left.batch) + (0 if left else len(op.left.free(a.rank)))
        return replace(place, axis=first + free.index(place.axis))

    def _in_gather(self, axes: Sequence[int], x: Value, indices: Sequence[Value]) -> Place | None:
        place = self._place(x)
        if place and place.axis in axes:  # each sample must index itself
            own = indices[axes.index(place.axis)]
            _expect(own.is_constant and len(along := self._batch_axes(own.shape)) == 1)
            counts = np.moveaxis(materialize(own), along[0], -1)
            _expect(counts.shape[-1] == x.shape[place.axis])
            _expect(np.all(counts == np.arange(counts.shape[-1])))
            place = replace(place, axis=along[0])
            _expect(self._common([index for index in indices if index is not own]) in (None, place))
            return replace(place, axis=axes[0] + place.axis)
        if picks := self._common(indices):
            _expect(place is None)
            return replace(picks, axis=axes[0] + picks.axis)
        if place is None or place.axis < axes[0]:
            return place
        added = max(index.rank for index in indices) - sum(a < place.axis for a in axes)
        return replace(place, axis=place.axis + added)


def _is_multiple(size: Dim, factor: Dim) -> bool:
    return factor != 0 and size // factor * factor == size


def _leaves_alone(node: Node, axis: int) -> bool:
    """Whether each index of this axis of the results depends on that index of the operands only."""
    match op := node.op:
        case ops.Slice():
            whole = (0, 1, node.inputs[0].shape[axis])
            return (op.starts[axis], op.steps[axis], op.shape[axis]) == whole
        case ops.Pad():
            return op.low[axis] == op.high[axis] == op.interior[axis] == 0
        case ops.Reduce():
            return axis not in op.axes
        case ops.Concat() | ops.ArgReduce() | ops.Cumulative() | ops.ArgSort():
            return axis != op.axis
        case ops.ReduceWindow() | ops.FoldWindow():
            return op.window.axes[axis] == WindowAxis()
    return op.is_pointwise or isinstance(op, ops.Expand) or not (node.outputs or op.defines)
