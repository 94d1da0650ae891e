"""Checks that a graph is well formed. Tests run it after every pass."""

from __future__ import annotations

from collections.abc import Iterable

from ..errors import InternalError, located
from .dims import Symbolic
from .graph import Node, Region, Value
from .printer import describe
from .program import EntryGraph
from .types import TensorType


def verify(graph: EntryGraph) -> None:
    """Check that each value is defined once, before its readers, with the type that is inferred.

    Each symbol has a value where it is used, and the body has the ends that the signature names.
    """
    body = graph.body
    inputs, outputs = (sum(x.part_count for x in side) for side in (graph.inputs, graph.outputs))
    states = len(body.params) - inputs - graph.is_seeded - len(graph.weight_params)
    _expect(0 <= states == len(body.results) - outputs, "the body does not fit the signature")
    _verify_region(body, set(), _symbols_of(body.params), set())


def _verify_region(
    region: Region, visible: set[Value], symbols: set[Symbolic], defined: set[Value]
) -> None:
    visible, symbols = set(visible), set(symbols)

    def define(values: Iterable[Value]) -> None:
        for value in values:
            _expect(value not in defined, f"{value} is defined twice")
            defined.add(value)
            visible.add(value)

    define(region.params)
    for node in region.nodes:
        with located(describe(node.op)):
            _expect(visible.issuperset(node.inputs), "it reads a value that is not defined here")
            _verify_types(node)
            symbols.update(node.op.defines)
            for inner in node.op.regions:
                _verify_region(inner, visible, symbols, defined)
            used = _symbols_of(node.outputs) | (set() if node.op.regions else node.op.symbols)
            _expect(used <= symbols, f"nothing gives {used - symbols} a value")
            define(node.outputs)
    _expect(visible.issuperset(region.results), "a result is not defined here")


def _verify_types(node: Node) -> None:
    inferred = node.op.infer(*(value.type for value in node.inputs))
    expected = [inferred] if isinstance(inferred, TensorType) else list(inferred)
    found = [value.type for value in node.outputs]
    _expect(found == expected, f"its results are {found}, but its operands give {expected}")
    _expect(all(value.node is node for value in node.outputs), "a result has another maker")


def _symbols_of(values: Iterable[Value]) -> set[Symbolic]:
    return {symbol for value in values for symbol in value.type.symbols}


def _expect(condition: bool, message: str) -> None:
    if not condition:
        raise InternalError(message)
