"""Simplifies all the sizes of a graph by the checks that it makes of its inputs' sizes.

A check holds for the nodes before it too, since a call that fails it has no results.

| the check | what is replaced |
| --- | --- |
| `m == n` | `m` by `n`, so the inputs show the rule, and kernels see one symbol |
| `n >= 400` | each choice that this decides, such as the sign in a division that truncates |
| `broadcast(a, b) == c` | the left side by `c`, so that less is broadcast |
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace

from ..ir import Dim, EntryGraph, Node, Symbolic, Value, dims, ops
from ..ir.rewrite import Rewriter
from ..ir.signature import respecified

_ROUNDS = 3  # Each replacement may reveal further equalities.


def simplify_sizes(graph: EntryGraph) -> EntryGraph:
    graph = _with_choices_decided(_with_equal_symbols_merged(graph))
    for _ in range(_ROUNDS):
        if not (settled := [*_settled_broadcasts(graph)]):
            break
        merger = _Merger(
            dims.Substitution({size: value for size, value, _ in settled}), {x for *_, x in settled}
        )
        graph = _with_equal_symbols_merged(merger.graph(graph))
    return graph


def _checks(graph: EntryGraph) -> Iterator[tuple[Dim, Node]]:
    """The sizes that are zero in every valid call."""
    for node in graph.body.nodes:
        if isinstance(node.op, ops.Require | ops.Check):
            if node.op.failure.assumption:
                return  # What follows holds only for the calls that meet the assumption.
            if isinstance(node.op, ops.Require):
                yield node.op.zero, node


def _input_sizes(graph: EntryGraph) -> dict[Dim, int]:
    """Number the inputs' dynamic sizes in the order of their first axes."""
    sizes = dict.fromkeys(dim for x in graph.body.params for dim in x.shape)
    return {size: position for position, size in enumerate(sizes) if isinstance(size, Symbolic)}


def _with_equal_symbols_merged(graph: EntryGraph) -> EntryGraph:
    positions, merged = _input_sizes(graph), dict[Symbolic, Dim]()

    def resolved(size: Dim) -> Dim:
        while isinstance(size, Symbolic) and size in merged:
            size = merged[size]
        return size

    for zero, _ in _checks(graph):
        zero = dims.substitute(zero, {x: resolved(x) for x in dims.symbols(zero)})
        solutions = [
            (symbol, value)
            for symbol, value in dims.solutions(zero)
            if symbol in positions and (value in positions or dims.are_counts(value))
        ]
        if solutions:
            symbol, value = max(solutions, key=lambda pair: positions[pair[0]])
            merged[symbol] = value
    if not merged:
        return graph
    return _Merger(dims.Substitution({x: resolved(x) for x in merged})).graph(graph)


def _with_choices_decided(graph: EntryGraph) -> EntryGraph:
    """Write each size as its lower bound plus an excess, which is known not to be negative."""
    inputs, least, kept = _input_sizes(graph), dict[Symbolic, int](), set[Node]()
    for zero, node in _checks(graph):
        if (found := dims.lower_bound_checked_by(zero)) and found[0] in inputs:
            least[found[0]] = max(found[1], least.get(found[0], 0))
            kept.add(node)
    excess = {size: dims.symbol(str(size), unique=True) for size in least}
    forth = dims.Substitution({size: excess[size] + n for size, n in least.items()})
    back = dims.Substitution({excess[size]: size - n for size, n in least.items()})
    if not least or all(back(forth(size)) == size for size in _tensor_sizes(graph)):
        return graph
    return _Merger(lambda size: back(forth(size)), kept).graph(graph)


def _tensor_sizes(graph: EntryGraph) -> set[Dim]:
    return {size for node in graph.body.walk() for x in node.outputs for size in x.shape}


def _settled_broadcasts(graph: EntryGraph) -> Iterator[tuple[Symbolic, Dim, Node]]:
    """The broadcast sizes that a check shows to be another size, each with its first check."""
    positions, used = _input_sizes(graph), _tensor_sizes(graph)
    for zero, node in _checks(graph):
        for size, value in dims.solutions(zero):
            is_plain = dims.symbols(size, value) <= positions.keys()
            if size.kind == "broadcast" and is_plain and size in used:
                used.remove(size)
                yield size, value, node


class _Merger(Rewriter):
    """Replaces sizes, and drops the checks that this meets, except for the `kept` ones."""

    def __init__(self, resized: Callable[[Dim], Dim], kept: Set[Node] = frozenset()) -> None:
        super().__init__(resized)
        self._resized, self._kept = resized, kept

    def graph(self, graph: EntryGraph) -> EntryGraph:
        graph = super().graph(graph)
        return replace(
            graph,
            inputs=respecified(graph.inputs, graph.body.params),
            outputs=respecified(graph.outputs, graph.body.results),
        )

    def replace(self, node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if node in self._kept:
            return node.op.emit()
        return [] if isinstance(node.op, ops.Require) and self._resized(node.op.zero) == 0 else None
