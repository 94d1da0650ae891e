"""Copies a graph node by node, letting a rule replace some. Every pass is made of this."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from ..errors import located
from .builder import Builder, current_builder
from .dims import Dim, Symbolic
from .graph import Node, Op, Region, Value
from .ops import Reshape
from .program import EntryGraph
from .tracing import as_values
from .types import TensorType

NodeRule: TypeAlias = Callable[[Node, tuple[Value, ...]], Value | Sequence[Value] | None]
"""Gets a node of the old graph and its inputs in the new one. `None` keeps the node."""


class Rewriter:
    """Copies regions into the current builder. Subclasses override `replace` and `retype`."""

    def __init__(self, resized: Callable[[Dim], Dim] | None = None) -> None:
        self.resized = resized and functools.cache(resized)
        """Gives each size of the new graph for that of the old one, if sizes change."""
        self.copies: dict[Value, Value] = {}
        self.old_region: Region
        """The region that is being copied."""

    def replace(self, node: Node, inputs: tuple[Value, ...]) -> Value | Sequence[Value] | None:
        return None

    def retype(self, type: TensorType) -> TensorType:
        """The new type of a parameter."""
        if not self.resized:
            return type
        return TensorType(type.dtype, map(self.resized, type.shape))

    def graph(self, graph: EntryGraph) -> EntryGraph:
        """The new graph shares the nodes that no change reaches, which spares checking them."""
        body = graph.body
        params = [Value(self.retype(x.type)) if self.resized or x.node else x for x in body.params]
        with Builder().active() as builder:
            results = self.inline(body, *params, is_shared=not self.resized)
            return replace(graph, body=builder.finish(params, results))

    def region(self, region: Region) -> Region:
        types = [self.retype(param.type) for param in region.params]
        return current_builder().region(lambda *params: self.inline(region, *params), types)

    def inline(self, region: Region, *arguments: Value, is_shared: bool = False) -> list[Value]:
        outer, builder = getattr(self, "old_region", region), current_builder()
        self.copies.update(zip(region.params, arguments, strict=True))
        origin = builder.origin
        try:
            for node in region.nodes:
                self.old_region, builder.origin = region, node.origin
                outputs = self._copy(node, builder, is_shared)
                self.copies.update(zip(node.outputs, outputs, strict=True))
        except Exception:
            with located(node.origin):  # Entering this for each node would double a pass's time.
                raise
        finally:
            self.old_region, builder.origin = outer, origin
        return list(map(self.copy_of, region.results))

    def _copy(self, node: Node, builder: Builder, is_shared: bool) -> Sequence[Value]:
        inputs = tuple(map(self.copy_of, node.inputs))
        if (replaced := self.replace(node, inputs)) is not None:
            return as_values(replaced)
        op = self.copy_op(node.op)
        is_same = is_shared and op is node.op and inputs == node.inputs
        outputs = builder.adopt(node) if is_same else builder.emit(op, inputs, node)
        return [*map(self._relabelled, outputs, node.outputs)] if self.resized else outputs

    def _relabelled(self, new: Value, old: Value) -> Value:
        """Inference may spell a size otherwise than substitution, and operands must agree."""
        return Reshape(self.retype(old.type).shape)(new)

    def is_read_once(self, value: Value) -> bool:
        """Whether a value of the old graph has one reader, in the region that is being copied."""
        return value not in self.old_region.captures and len(self.old_region.readers[value]) == 1

    def copy_of(self, value: Value) -> Value:
        return self.copies.get(value, value)

    def copy_op(self, op: Op) -> Op:
        if op.regions:
            op = op.map_attributes(Region, self.region).map_attributes(TensorType, self.retype)
        if self.resized and op.symbols:
            op = op.map_attributes(Symbolic, self.resized)
        return op


def rewrite(graph: EntryGraph, rule: NodeRule) -> EntryGraph:
    class ByRule(Rewriter):
        replace = staticmethod(rule)  # type: ignore[assignment]

    return ByRule().graph(graph)


def inline(region: Region, *arguments: Value) -> list[Value]:
    """Add the nodes of `region` to the current builder, on these arguments."""
    return Rewriter().inline(region, *arguments)
