"""Joins the integer arithmetic of one source node into one call, so that it reads as a layer.

Relax has no operator for a requantization or for a fixed-point function, and would spell one out
in twenty bindings or more. After this pass, a quantized convolution is two:

    sums = conv(x, w)
    y = Chain{requantize}(sums, bias, multiplier, shift, zero_point, low, high)

A chain becomes one formula, which repeats a step for each of its uses. So a long computation is
cut into several chains.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from ... import lowering
from ...ir import EntryGraph, Fn, Node, Region, Value, ops, types, uniform
from ...ir.rewrite import Rewriter
from ...lowering.guards import misread_operands
from ...passes import graph_pass

_ARITHMETIC = (Fn.ADD, Fn.SUB, Fn.MUL, Fn.NEG)
_FEWEST_STEPS = 4  # Fewer read better as Relax's own operators.
_LONGEST, _LONGEST_TO_FUSE = 512, 128  # operations in a formula, counting each copy
_RESCALING_LENGTH = 30
_LARGEST_LITERAL = 2**20
_DEEPEST = 3  # TVM takes time exponential in the nesting of the casts that make arithmetic wrap.


def rescales(node: Node) -> bool:
    """Whether it is a requantization, or a quantization that Relax has no operator for."""
    if not isinstance(node.op, ops.Requantize | ops.Quantize) or node.outputs[0].is_constant:
        return False
    if isinstance(node.op, ops.Requantize):
        return True
    is_native = node.inputs[0].dtype == types.FLOAT32 and node.outputs[0].dtype.kind in "iu"
    return is_native and node.outputs[0].dtype.itemsize < 4 and not lowering.has_operator(node)


@graph_pass()
def join_chains(graph: EntryGraph) -> EntryGraph:
    return _Joiner().graph(graph)


@dataclass
class _Group:
    """The nodes of one chain, the last first, and the length of their formula."""

    nodes: list[Node] = field(default_factory=list)
    length: int = 0


def _groups(region: Region) -> dict[Node, _Group]:
    """Going backwards, a node joins the group of its readers, if they are all in one."""
    groups: dict[Node | None, _Group] = {}
    copies: dict[Node | None, int] = {}
    depths: dict[Node | None, int] = {}
    for node in filter(_can_join, reversed(region.nodes)):
        (value,), length = node.outputs, _RESCALING_LENGTH if rescales(node) else 1
        readers = region.readers[value]
        group, count, depth = groups.get(readers[0]), 0, 0
        if group and all(groups.get(x) is group and _may_share(node, x) for x in readers):
            count = sum(copies[x] * _repeats(x, value) for x in readers if x)
            depth = max(depths[x] for x in readers) + _wraps(node)
        if not group or not count or group.length + count * length > _LONGEST or depth > _DEEPEST:
            group, count, depth = _Group(), 1, _wraps(node)
        group.nodes.append(node)
        group.length += count * length
        groups[node], copies[node], depths[node] = group, count, depth
    return {
        node: group
        for node, group in groups.items()
        if node and (len(group.nodes) >= _FEWEST_STEPS or any(map(rescales, group.nodes)))
    }


def _can_join(node: Node) -> bool:
    if not isinstance(node.op, ops.Elementwise | ops.Cast | ops.Bitcast):
        return rescales(node)
    values = (*node.inputs, *node.outputs)
    return all(x.dtype.kind in "biu" for x in values) and not node.outputs[0].is_constant


def _wraps(node: Node) -> bool:
    """Whether its formula has casts, as unsigned arithmetic of 32 or 64 bits does."""
    dtype = node.outputs[0].dtype
    is_wide = types.is_unsigned(dtype) and dtype.itemsize >= 4
    return is_wide and isinstance(node.op, ops.Elementwise) and node.op.fn in _ARITHMETIC


def _may_share(node: Node, reader: Node | None) -> bool:
    """Whether the two may be in one formula. A smaller result would be computed many times."""
    (value,) = node.outputs
    if reader is None or reader.origin != node.origin or reader.outputs[0].shape != value.shape:
        return False
    return value not in misread_operands(reader)


def _repeats(reader: Node, operand: Value) -> int:
    """About how often the formula of a node holds the formula of this operand."""
    fn = reader.op.fn if isinstance(reader.op, ops.Elementwise) else None
    is_guarded = fn in (Fn.SHL, Fn.SHR) and operand is reader.inputs[-1]
    is_repeated = is_guarded or fn in (Fn.DIV, Fn.REM, Fn.ABS) or rescales(reader)
    return reader.inputs.count(operand) * (4 if is_repeated else 1)


class _Joiner(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._groups: dict[Region, dict[Node, _Group]] = {}

    def replace(self, node: Node, inputs: tuple[Value, ...]) -> Value | Sequence[Value] | None:
        if self.old_region not in self._groups:
            self._groups[self.old_region] = _groups(self.old_region)
        group = self._groups[self.old_region].get(node)
        if group is None:
            return None
        return self._chain(group) if node is group.nodes[0] else node.outputs

    def _chain(self, group: _Group) -> Value:
        nodes, own = group.nodes[::-1], set(group.nodes)
        reads = [x for node in nodes for x in node.inputs if x.node not in own]
        inputs = [*dict.fromkeys(x for x in reads if not x.is_constant)]
        constants = [x for x in reads if x.is_constant]
        # With each use of a constant as an input, layers share a kernel whatever their numbers.
        if any(map(rescales, nodes)):
            literals, passed = [], constants
        else:
            literals = [x for x in dict.fromkeys(constants) if _is_safe_literal(x, nodes)]
            passed = [x for x in constants if x not in literals]
        values = [*inputs, *passed, *literals, *(node.outputs[0] for node in nodes)]
        positions = {value: position for position, value in enumerate(values)}
        next_passed = itertools.count(len(inputs))

        def position(x: Value) -> int:
            return next(next_passed) if x in passed else positions[x]

        members = [*(x.node for x in literals if x.node), *nodes]
        steps = tuple((node.op, tuple(map(position, node.inputs))) for node in members)
        chain = ops.Chain(_name(nodes), steps, values[-1].dtype, group.length <= _LONGEST_TO_FUSE)
        return chain(*map(self.copy_of, [*inputs, *passed]))


def _is_safe_literal(x: Value, nodes: Sequence[Node]) -> bool:
    """TVM's simplifier adds and multiplies a formula's literals, and fails if they overflow."""
    number = None if x.rank else uniform(x)
    is_factor = any(node.op == ops.Elementwise(Fn.MUL) and x in node.inputs for node in nodes)
    return number is not None and abs(int(number)) < _LARGEST_LITERAL and not is_factor


def _name(nodes: Sequence[Node]) -> str:
    """Name a chain after its one rescaling step, or else after the source's operator."""
    steps = [type(node.op).__name__ for node in nodes if rescales(node)]
    name = steps[0] if len(steps) == 1 else nodes[0].origin.operator.rpartition(".")[2]
    return "_".join(re.findall("[a-z0-9]+", name.lower()))[:24] or "chain"
