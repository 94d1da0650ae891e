"""The graph as text, for people."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from enum import Enum

import numpy as np

from ..errors import printable
from . import dims
from .dims import Dim, Symbolic
from .graph import Node, Op, Region, Value
from .ops import Constant, Elementwise
from .ops.literals import literal
from .signature import Spec, grouped


@dims.in_full()
def show(body: Region, inputs: Sequence[Spec]) -> str:
    """An entry point, with the names that its inputs and nodes have in the source."""
    printer = _Printer()
    for spec, parts in grouped(inputs, body.params):
        if len(parts) == 1:
            printer.names[parts[0]] = repr(spec.name)
    return "\n".join([*printer.region("graph", body), *_definitions(body)])


def _definitions(body: Region) -> Iterator[str]:
    """A line for each abbreviation among the sizes."""
    sizes: list[Dim] = []
    for node in body.walk():
        sizes += (size for x in node.outputs for size in x.shape)
        if node.op.symbols:
            node.op.map_attributes(Symbolic, sizes.append)
    defined: set[Symbolic] = set()
    for size in sizes:
        for part in dims.abbreviations(size, defined.__contains__):
            defined.add(part)
            yield printable(f"where {part} = {part.definition}")


def describe(op: Op) -> str:
    """An operator with the attributes that are not regions or defaults."""
    if isinstance(op, Elementwise):
        return op.fn.name.lower()
    if isinstance(op, Constant):
        return "constant" if op.name is None else f"weight({op.name!r})"
    pairs = ((field, getattr(op, field.name)) for field in dataclasses.fields(op))
    shown = [
        f"{field.name}={_attribute(value)}"
        for field, value in pairs
        if value != field.default and value != op.regions and value not in op.regions
    ]
    return printable(type(op).__name__ + (f"{{{', '.join(shown)}}}" if shown else ""))


def _attribute(value: object) -> str:
    if isinstance(value, Enum):
        return value.name.lower()
    if isinstance(value, np.dtype):
        return value.name
    return repr(list(value) if isinstance(value, tuple) else value)


class _Printer:
    def __init__(self) -> None:
        self.names: dict[Value, str] = {}

    def region(self, title: str, region: Region) -> Iterator[str]:
        yield f"{title}({self.declared(region.params)}):"
        for node in region.nodes:
            yield from (f"  {line}" for line in self.node(node))
        yield f"  return {self.used(region.results)}"

    def node(self, node: Node) -> Iterator[str]:
        if node.outputs and self.inline_literal(node.outputs[0]):
            return
        call = f"{describe(node.op)} {self.used(node.inputs)}".rstrip()
        line = f"{self.declared(node.outputs)} = {call}" if node.outputs else call
        yield f"{line}  # {node.origin}" if node.origin.operator else line
        for region in node.op.regions:
            yield from (f"  {line}" for line in self.region("region", region))

    @staticmethod
    def inline_literal(value: Value) -> str | None:
        array = literal(value) if value.type.at_most(4) else None
        if array is None or max(array.shape, default=0) > 4:  # an empty one may have long axes
            return None
        return f"{array.dtype.name}({array.tolist()})"

    def name(self, value: Value) -> str:
        return self.inline_literal(value) or self.names.setdefault(value, f"%{len(self.names)}")

    def declared(self, values: Sequence[Value]) -> str:
        return ", ".join(f"{self.name(value)}: {value.type}" for value in values)

    def used(self, values: Sequence[Value]) -> str:
        return ", ".join(map(self.name, values))
