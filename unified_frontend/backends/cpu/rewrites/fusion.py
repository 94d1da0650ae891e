"""Groups nodes into kernels.

A kernel has at most one anchor: a matmul, convolution, pool, reduction, softmax, norm or
attention, which decides its loops. Going from the results backwards, each node is either the root
of a kernel, and gets memory, or is computed inside the kernels that read it:

    t = transpose(x)      a view: the matmul reads x with its indices swapped
    p = dot(t, w)         the anchor: its elements stay in registers
    s = p + bias          the epilogue: it runs on each vector of p as that is finished
    y = relu(s)           the root: two nodes read it, so it is stored
    m = reduce_max(y)     the anchor and root of a second kernel, as each element is read many times
    z = y / m             a third kernel, with no anchor

An anchor joins what follows it only if each of its elements gives exactly one element of the root.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ....codegen.formulas import has_formula
from ....ir import EntryGraph, Node, Origin, Region, Value, dims, ops
from ....ir.patterns import made_by, number, var
from ....ir.rewrite import Rewriter
from ....ir.tracing import current
from ....passes import Pass
from ....passes.checks import checks_only_sizes
from ....passes.complex import is_real
from ....passes.layout import has_channels_last
from ....passes.storage_types import computes_in_native_types
from ..processor import Cpu
from ..work import estimate
from .contractions import is_standard_contraction
from .hashes import mixes_bits
from .repeats import interleaved_parts
from .rows import has_short_rows

_PAGE_BYTES = 4096
LARGEST_KERNEL = 64  # nodes
_LARGEST_HASH = 256  # nodes in a kernel that has one
_WIDE = 16  # elements, from which a transpose goes by squares

_WIDENED = made_by(ops.Cast, var("x")).where(
    lambda y, match: y.dtype.itemsize > match["x"].dtype.itemsize
)
_WIDENED_OR_CENTERED = _WIDENED | _WIDENED - number("zero_point")


@dataclass(frozen=True)
class _Use:
    """How a kernel reads a value."""

    root: Node
    path: tuple[Node, ...] = ()
    """The nodes between the two that change the index."""
    is_repeated: bool = False
    """Whether the kernel reads an element more than once."""
    is_packed: bool = False
    """Whether it is a matmul's right operand, which the kernel reads in any order that suits it."""


def fuse(is_anchor: Callable[[Node], bool], cpu: Cpu) -> Pass:
    """`is_anchor` tells the nodes that have a kernel with loops of its own.

    Where two anchors meet, the earlier one is stored. On a microcontroller, it first takes its
    epilogue up to a cast that narrows it, so that it stores bytes instead of int32 sums.
    """

    def transform(graph: EntryGraph) -> EntryGraph:
        return _Fuser(is_anchor, cpu).graph(graph)

    legal = [is_real, checks_only_sizes, computes_in_native_types]
    return Pass("fuse", transform, requires=[*legal, has_channels_last, is_standard_contraction])


class _Grouping:
    """The kernels of one region."""

    def __init__(
        self, region: Region, is_anchor: Callable[[Node], bool], saves_memory: bool
    ) -> None:
        self._saves_memory, self._readers = saves_memory, region.readers
        self.members: dict[Node, list[Node]] = defaultdict(list)
        """The nodes of each root's kernel, the last one first."""
        self.inlined: set[Node] = set()
        self._uses: dict[Value, set[_Use]] = defaultdict(set)
        self._in_memory = set(region.results)
        self._anchors = {node for node in region.nodes if is_anchor(node)}
        self._epilogues = self._find_epilogues(region)
        self._anchored: set[Node] = set()
        for node in reversed(region.nodes):
            self._place(node)

    def _find_epilogues(self, region: Region) -> set[Node | None]:
        """The anchors, and the pointwise nodes that could join one."""
        found: set[Node | None] = {*self._anchors}

        def leads_on(x: Value, node: Node) -> bool:
            are_pointwise = (n and n.op.is_pointwise for n in region.readers[x])
            return x.node in found and x.shape == node.outputs[0].shape and all(are_pointwise)

        for node in region.nodes:
            if node.op.is_pointwise and any(leads_on(x, node) for x in node.inputs):
                found.add(node)
        return found

    def _place(self, node: Node) -> None:
        is_fusible = node in self._anchors or has_formula(type(node.op))
        if is_fusible and self._can_inline(node):
            self.inlined.add(node)
            uses = self._uses[node.outputs[0]]
        elif is_fusible and not isinstance(node.op, ops.Reshape):  # a lone reshape copies nothing
            uses = {_Use(node)}
        else:
            self._in_memory.update(node.reads)
            return
        for root in {use.root for use in uses}:
            self.members[root].append(node)
            if node in self._anchors:
                self._anchored.add(root)
        for position, operand in enumerate(node.inputs):
            if _needs_memory(node, position):
                self._in_memory.add(operand)
            self._uses[operand].update(_through(node, operand, use) for use in uses)

    def _reads_in_order(self, use: _Use) -> bool:
        """Whether a kernel's loops follow an anchor or another operand, and not a transpose."""

        def has_other_operand(node: Node) -> bool:
            return len({x for x in node.inputs if x.shape == node.outputs[0].shape}) > 1

        members = self.members[use.root]
        return not use.is_packed and any(
            n in self._anchors or has_other_operand(n) for n in members
        )

    def _can_inline(self, node: Node) -> bool:
        (value,) = node.outputs
        uses = self._uses[value]
        if isinstance(node.op, ops.Reshape) and not _keeps_lanes(node):
            self._in_memory.update(node.inputs)
        is_hash = mixes_bits(node) and not any(use.path for use in uses)
        largest = _LARGEST_HASH if is_hash else LARGEST_KERNEL
        is_full = any(len(self.members[use.root]) >= largest for use in uses)
        if is_full or node.op.is_piecewise or value in self._in_memory:
            return False
        if isinstance(node.op, ops.Transpose) and not _is_one_to_one(node):
            # A window would gather each strided vector many times, and a piece has no squares.
            readers = [n.op for use in uses for n in use.path]
            widths = map(_last_size, (value, *node.inputs))
            is_wide = not any(dims.at_least(_WIDE - 1, width) for width in widths)
            if is_wide and _has_far_strides(node) and any(map(self._reads_in_order, uses)):
                return False
            return not any(op.has_window or (op.is_piecewise and is_wide) for op in readers)
        if node.op.is_view or _only_widens(node):
            return True
        if self._only_centers(node) and not any(use.is_repeated for use in uses):
            return True
        use, *others = uses
        if any(n.op.is_piecewise for n in use.path) and has_short_rows(value):
            return False  # alone, it runs through whole vectors
        if others or (use.is_repeated and value.type.size != 1):
            return False
        is_stranded = node in self._epilogues and use.root in self._anchored
        if self._saves_memory and is_stranded and _narrows(node):
            return False
        joins = (
            use.root not in self._anchored
            and not use.is_repeated
            and all(map(_is_one_to_one, use.path))
        )
        return joins if node in self._epilogues and (node in self._anchors or use.path) else True

    def _only_centers(self, node: Node) -> bool:
        """Whether it is `x - mean(x)` or the like. Its `x` is stored anyway, for the reduction."""
        if node.op != ops.Elementwise(ops.Fn.SUB):
            return False
        x, center = node.inputs
        is_reduced = any(each and isinstance(each.op, ops.Reduce) for each in self._readers[x])
        is_paired = len(self._uses[node.outputs[0]]) == 2
        return is_reduced and is_paired and x.shape == node.outputs[0].shape != center.shape


def _through(node: Node, operand: Value, use: _Use) -> _Use:
    """How the kernel that reads the result of `node` as `use` reads one of its operands."""
    op, resizes = node.op, operand.type.size != node.outputs[0].type.size
    if op.is_pointwise and operand.shape == node.outputs[0].shape:
        return use
    if node is use.root and interleaved_parts(node.outputs[0]):  # It repeats them in registers.
        return _Use(node, (node,))
    repeats = op.reuses_operands or (
        resizes and (op.is_pointwise or isinstance(op, ops.Expand | ops.Gather))
    )
    is_packed = use.is_packed or (op.reuses_operands and operand is not node.inputs[0])
    return _Use(use.root, (node, *use.path), use.is_repeated or repeats, is_packed)


def _needs_memory(node: Node, position: int) -> bool:
    """Whether the node's kernel reads this operand by address, so that it cannot be a formula."""
    op = node.op
    if isinstance(op, ops.PanelDot):
        return position > 0
    if isinstance(op, ops.Conv):
        return position == 0 and not ops.is_depthwise(op, *node.inputs)
    if isinstance(op, ops.Dot | ops.IndexedDot):
        # A tile would convert its left operand one element at a time.
        widens = isinstance(op, ops.Dot) and op.widens
        return position == 0 and (widens or bool(node.inputs[0].made_by(ops.Cast)))
    return position == 0 and isinstance(op, ops.Gather)


def _only_widens(node: Node) -> bool:
    """Reading the small type again, and centering it, is cheaper than writing the wide one."""
    return _WIDENED_OR_CENTERED.find(node.outputs[0]) is not None


def _narrows(node: Node) -> bool:
    is_cast = isinstance(node.op, ops.Cast)
    return is_cast and node.outputs[0].dtype.itemsize < node.inputs[0].dtype.itemsize


def _last_size(value: Value) -> dims.Dim:
    return value.shape[-1] if value.rank else 1


def _has_far_strides(transpose: Node) -> bool:
    """Whether each element of a result's row is in a page of its own, where caches help little."""
    assert isinstance(transpose.op, ops.Transpose)
    (x,), axis = transpose.inputs, transpose.op.permutation[-1]
    return estimate(*x.shape[axis + 1 :], x.dtype.itemsize) >= _PAGE_BYTES


def _keeps_lanes(node: Node) -> bool:
    """Whether neighbours on the last axis of a reshape are found without dividing."""
    (x,), (result,) = node.inputs, node.outputs
    runs = ops.matching_axes(x.shape, result.shape)
    return _last_size(x) == _last_size(result) or all(
        sum(n != 1 for n in x.shape[old]) <= 1 for old, _ in runs
    )


def _is_one_to_one(node: Node) -> bool:
    """Whether it maps each vector of its operand to one vector of its result."""
    if isinstance(node.op, ops.Transpose):
        return node.op.permutation[-1] == len(node.op.permutation) - 1
    if isinstance(node.op, ops.Reshape):
        sizes = ([n for n in x.shape if n != 1][-1:] for x in (*node.inputs, *node.outputs))
        return next(sizes) == next(sizes)
    return False


class _Fuser(Rewriter):
    def __init__(self, is_anchor: Callable[[Node], bool], cpu: Cpu) -> None:
        super().__init__()
        self.is_anchor, self.cpu = is_anchor, cpu
        self.groupings: dict[Region, _Grouping] = {}
        self.streams: dict[Region, bool] = {}
        """Whether far more than the cache holds is read before a region runs again."""

    def replace(self, node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if self.old_region not in self.groupings:
            self.groupings[self.old_region] = _Grouping(
                self.old_region, self.is_anchor, self.cpu.is_microcontroller
            )
        if self.old_region not in self.streams:
            self.streams[self.old_region] = self._overflows_cache(self.old_region)
        grouping, streams = self.groupings[self.old_region], self.streams[self.old_region]
        if isinstance(
            node.op, ops.Case
        ):  # A branch runs once for each run of the region around it.
            self.streams |= dict.fromkeys(node.op.regions, streams)
        if node in grouping.inlined:
            return node.outputs
        if node in grouping.members:
            members = grouping.members[node]
            streams &= any(member.op.reuses_operands for member in members)
            with current().translating(_origin(members)):
                return ops.Fused(self._copied(members[::-1]), streams).emit()
        if node.op.regions and not node.op.is_control_flow:
            scalar = Rewriter()  # the body of a sort, say, is part of its kernel already
            scalar.copies = self.copies
            return scalar.copy_op(node.op).emit(*inputs)
        return None

    def _overflows_cache(self, region: Region) -> bool:
        operands = {x for node in region.walk() if node.op.reuses_operands for x in node.inputs}
        sizes = itertools.accumulate(estimate(x.type.nbytes) for x in operands)
        return self.cpu.prefetches and any(size > 2 * self.cpu.cache_bytes for size in sizes)

    def _copied(self, members: Sequence[Node]) -> Region:
        """The nodes exactly as they are: the builder would simplify them across the boundary."""
        copies: dict[Value, Value] = {}
        nodes = []
        for node in members:
            inputs = tuple(copies[x] if x in copies else self.copy_of(x) for x in node.inputs)
            nodes.append(Node(node.op, inputs, [node.outputs[0].type], node.origin))
            copies[node.outputs[0]] = nodes[-1].outputs[0]
        return Region([], nodes, nodes[-1].outputs)


def _origin(members: Sequence[Node]) -> Origin:
    return next((node for node in members if node.op.is_reduction), members[0]).origin
