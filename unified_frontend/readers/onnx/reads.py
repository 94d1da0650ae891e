"""The names that nodes read, by themselves or in their subgraphs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from onnx import AttributeProto, GraphProto, NodeProto

from .tensors import text


def names_of(infos: Iterable[Any]) -> list[str]:
    return [text(info.name) for info in infos]


def subgraphs(attributes: Iterable[AttributeProto]) -> list[Any]:
    return [proto.g for proto in attributes if proto.type == AttributeProto.GRAPH]


def read_by(node: NodeProto) -> Iterator[str]:
    """Yield the names of a node's inputs, and the outer names that its subgraphs use."""
    yield from map(text, node.input)
    for graph in subgraphs(node.attribute):
        own = {*names_of(graph.input), *names_of(graph.initializer)}
        own.update(text(name) for inner in graph.node for name in inner.output)
        used = [*(name for inner in graph.node for name in read_by(inner)), *names_of(graph.output)]
        yield from (name for name in used if name not in own)


def always_read(graph: GraphProto) -> set[str]:
    """The names that it reads whichever branches a call takes."""
    names = set(names_of(graph.output))
    for node in graph.node:
        if node.op_type == "If" and (branches := subgraphs(node.attribute)):
            names.update(map(text, node.input), set.intersection(*map(always_read, branches)))
        else:
            names.update(read_by(node))
    return names
