"""Computes only the rows of a matmul that a later slice or gather keeps.

    (norm(x + y) @ w)[:, -1:]  →  norm(x[:, -1:] + y[:, -1:]) @ w

So a decoder whose last logits are all that is wanted spares the rest of them, and most of its last
layer. Going backwards from the slice, a node is **narrowed** if it treats the rows apart, and all
its readers want the same ones.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..ir import Dim, EntryGraph, Node, Region, Shape, Value, dims, ops, types
from ..ir.rewrite import Rewriter
from ..ir.tracing import current
from .pipeline import graph_pass


@graph_pass()
def slice_early(graph: EntryGraph) -> EntryGraph:
    regions = [graph.body]
    regions += (x for node in graph.body.walk() if node.op.is_control_flow for x in node.op.regions)
    gains = any(_narrowed(x) or any(_sliced_results(x, node) for node in x.nodes) for x in regions)
    return _Narrower().graph(graph) if gains else graph


@dataclass(frozen=True)
class _Rows:
    """What the slice or gather `cut` keeps of a tensor that comes before it."""

    cut: Node
    axis: int
    repeats: Dim = 1
    """The tensor's axis may hold the cut axis so many times, as a flattened batch does."""

    @property
    def length(self) -> Dim:
        return self.cut.inputs[0].shape[_cut_axes(self.cut)[0]]

    @property
    def count(self) -> Dim:
        (result,), (_, *indices) = self.cut.outputs, self.cut.inputs
        return indices[0].type.size if indices else result.shape[_cut_axes(self.cut)[0]]

    def resized(self, shape: Shape, *sizes: Dim) -> Shape:
        return *shape[: self.axis], *sizes, *shape[self.axis + 1 :]


def _cut_axes(node: Node) -> Sequence[int]:
    match node.op:
        case ops.Gather(axes):
            return axes
        case ops.Slice(starts, steps, shape):
            ranges = enumerate(zip(starts, steps, shape, strict=True))
            return [axis for axis, kept in ranges if kept != (0, 1, node.inputs[0].shape[axis])]
    return ()


def _kept_rows(node: Node) -> _Rows | None:
    """The rows that a node keeps of its operand, if they are surely no more than it has."""
    if len(axes := _cut_axes(node)) != 1:
        return None
    rows = _Rows(node, axes[0])
    is_fewer = isinstance(node.op, ops.Slice) or rows.count == 1
    is_fewer = is_fewer or dims.at_least(rows.length, rows.count)
    return rows if is_fewer and rows.length not in (1, rows.count) else None


def _operand_rows(node: Node, rows: _Rows) -> list[_Rows | None] | None:
    """The rows of each operand that give these of the result. `None` is all of an operand."""
    op, axis, first = node.op, rows.axis, next(iter(node.inputs), None)
    if first is None or node.outputs[0].is_constant:
        return None
    if op.is_pointwise:
        return [rows if x.rank and x.shape[axis] != 1 else None for x in node.inputs]
    match op:
        case ops.Normalize(axes) | ops.Reduce(_, axes) if axis not in axes:
            return [rows]
        case ops.Softmax() if axis != op.axis:
            return [rows]
        case ops.Expand() if first.shape[axis] in (1, op.shape[axis]):
            return [None if first.shape[axis] == 1 else rows]
        case ops.Transpose(permutation):
            return [replace(rows, axis=permutation[axis])]
        case ops.Reshape(shape):
            return _reshaped_rows(first.shape, shape, rows)
        case ops.Dot(left, right) if not left.batch:
            pairs = enumerate(zip((left, right), node.inputs, strict=True))
            side, own = [(i, a) for i, (axes, x) in pairs for a in axes.free(x.rank)][axis]
            if not node.inputs[side].is_constant:  # A part of the weights would be a second copy.
                return [replace(rows, axis=own) if i == side else None for i in range(2)]
    return None


def _reshaped_rows(old: Shape, new: Shape, rows: _Rows) -> list[_Rows | None] | None:
    before, after = next(run for run in ops.matching_axes(old, new) if rows.axis < run[1].stop)
    long = [axis for axis in range(len(old))[before] if old[axis] != 1]
    if not long or dims.product(new[rows.axis + 1 : after.stop]) != 1:
        return None
    if old[long[-1]] == rows.length:
        return [_Rows(rows.cut, long[-1])]
    repeats = rows.repeats * dims.product(new[after.start : rows.axis])
    is_flat = len(long) == 1 and old[long[0]] == repeats * rows.length
    return [_Rows(rows.cut, long[0], repeats)] if is_flat else None


def _narrowed(region: Region) -> dict[Node, dict[Node, _Rows]]:
    """For each cut that spares a matmul, the nodes to narrow, with the last one first."""
    wanted: dict[Value, set[_Rows | None]] = defaultdict(set)
    narrowed: dict[Node, dict[Node, _Rows]] = defaultdict(dict)
    replaced: set[Node | None] = set()
    for node in reversed(region.nodes):
        if own := _kept_rows(node):
            wanted[node.inputs[0]].add(own)
            replaced.add(node)
        elif len(node.outputs) == 1 and len(demands := wanted[node.outputs[0]]) == 1:
            (rows,), is_spent = demands, replaced.issuperset(region.readers[node.outputs[0]])
            if rows is None or not (is_spent or _converts_codes(node)):
                continue
            if (parts := _operand_rows(node, rows)) is None:
                continue
            narrowed[rows.cut][node] = rows
            for x, part in zip(node.inputs, parts, strict=True):
                wanted[x].add(part)
            if is_spent:
                replaced.add(node)
    return {cut: xs for cut, xs in narrowed.items() if any(isinstance(x.op, ops.Dot) for x in xs)}


def _converts_codes(node: Node) -> bool:
    """Such a node is repeated if others read it too, since an integer matmul is told by it."""
    return node.op.is_pointwise and types.is_integer(node.inputs[0].dtype)


def _sliced_results(region: Region, node: Node) -> dict[int, Node]:
    """The slices that are the only readers of a branch's results, by the result's position."""
    if not isinstance(node.op, ops.Case):
        return {}
    slices = {}
    for position, x in enumerate(node.outputs):
        match region.readers[x]:
            case [Node(op=ops.Slice() as op) as cut] if _kept_rows(cut):
                if op.symbols <= x.type.symbols and x.type.symbols.isdisjoint(node.op.defines):
                    slices[position] = cut
    return slices


class _Narrower(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._narrowed: dict[Region, dict[Node, dict[Node, _Rows]]] = {}
        self._in_branches: set[Node] = set()

    def replace(self, node: Node, inputs: tuple[Value, ...]) -> Value | Sequence[Value] | None:
        region = self.old_region
        if region not in self._narrowed:
            self._narrowed[region] = _narrowed(region)
        if node in self._in_branches:
            return inputs[0]
        if isinstance(node.op, ops.Case) and (slices := _sliced_results(region, node)):
            self._in_branches.update(slices.values())
            return self.copy_op(_with_slices(node.op, slices)).emit(*inputs)
        nodes = self._narrowed[region].get(node)
        return self._computed(node, nodes) if nodes else None

    def _computed(self, cut: Node, nodes: dict[Node, _Rows]) -> Value:
        """Emit the nodes where the cut was, since its indices may not be known any sooner."""
        narrow: dict[tuple[Value, _Rows | None], Value] = {}

        def operand(x: Value, rows: _Rows | None) -> Value:
            if (x, rows) in narrow:
                return narrow[x, rows]
            return self._picked(self.copy_of(x), rows) if rows else self.copy_of(x)

        for node, rows in reversed(nodes.items()):
            (result,), op = node.outputs, node.op
            if isinstance(op, ops.Reshape | ops.Expand):
                op = replace(op, shape=rows.resized(result.shape, rows.repeats * rows.count))
            with current().translating(node.origin):
                narrow[result, rows] = op(
                    *map(operand, node.inputs, _operand_rows(node, rows) or ())
                )
        return ops.Reshape(cut.outputs[0].shape)(operand(cut.inputs[0], _kept_rows(cut)))

    def _picked(self, x: Value, rows: _Rows) -> Value:
        op, shape, axis = rows.cut.op, x.shape, rows.axis
        if rows.repeats != 1:
            x, axis = ops.Reshape(rows.resized(shape, rows.repeats, rows.length))(x), axis + 1
        if isinstance(op, ops.Slice):
            (own,) = _cut_axes(rows.cut)
            ranges: list[Shape] = [(0, 1, size) for size in x.shape]
            ranges[axis] = op.starts[own], op.steps[own], rows.count
            x = ops.Slice(*zip(*ranges, strict=True))(x)
        else:
            x = ops.Gather((axis,))(x, self.copy_of(rows.cut.inputs[1]))
        return ops.Reshape(rows.resized(shape, rows.repeats * rows.count))(x)


def _with_slices(op: ops.Case, slices: dict[int, Node]) -> ops.Case:
    """The same branches, which slice these results themselves."""
    results = [*op.results]
    for position, cut in slices.items():
        results[position] = cut.outputs[0].type

    def sliced(branch: Region) -> Region:
        cuts = {
            i: Node(cut.op, (branch.results[i],), [results[i]], cut.origin)
            for i, cut in slices.items()
        }
        ends = [cuts[i].outputs[0] if i in cuts else x for i, x in enumerate(branch.results)]
        return Region(branch.params, [*branch.nodes, *cuts.values()], ends)

    return replace(op, branches=tuple(map(sliced, op.branches)), results=tuple(results))
