"""Chooses dynamic sizes that a model accepts, for the inputs that are drawn.

The graph's checks on sizes say what it accepts. They are met one by one, in the graph's order: for
the first that fails, sizes are searched that pass it and all those before it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, combinations, takewhile
from typing import TypeAlias

from ..errors import FrontendError
from ..ir import Array, Dim, EntryGraph, Node, Region, Spec, Symbolic, Value, dims, ops
from ..ir.builder import Builder
from ..ir.evaluator import compute
from ..ir.signature import grouped

Sizes: TypeAlias = dict[str, int]
"""Dynamic sizes, by the names that the inputs' shapes have for them."""

_BATCH, _LENGTH = 1, 32
_MOST_ELEMENTS = 2**24  # of one input
_MOST_GUESSED = 2**20  # the same, where no check of the graph asks for them
_SMALL = 256  # elements of a tensor that may hold sizes
_NEIGHBORS = 1024  # how many sizes in a row are tried, for a rule of divisibility
_MOST_PAIRED = 8
_MOST_TRIALS = 100_000  # of a condition on some sizes, after which the search gives up
_ROUND = sorted({*range(32, 1025, 32), *(k << n for k in (2, 3) for n in range(23))})


def usual(specs: Sequence[Spec]) -> Sizes:
    """Give 1 to the first of several axes, and 32 to any other."""
    sizes: Sizes = {}
    for spec in specs:
        for axis, name in enumerate(spec.shape):
            if isinstance(name, str):
                sizes.setdefault(name, _BATCH if axis == 0 and len(spec.shape) > 1 else _LENGTH)
    return sizes


def accepted(graph: EntryGraph, start: Sizes | None = None) -> Sizes:
    """Give the usual sizes or `start` if the model accepts them, and else others near them."""
    sizes = start or usual(graph.inputs)
    if not sizes:
        return sizes
    with Builder().active():
        search = _Search(graph)
        fitted = search.meeting(sizes, [*search.checks, *search.filled(1)])
        # The shortest input leaves one frame or pixel, on which a fault could go unseen.
        return fitted if fitted == sizes else search.meeting(fitted, search.filled(2))


def longer(specs: Sequence[Spec], sizes: Sizes, factor: int) -> Sizes | None:
    """Multiply each size over 1, unless there is none or an input would get too large.

    Tokens and their masks stay as they are, since attention over many takes gigabytes.
    """
    tokens = {n for x in specs if x.dtype.kind == "i" and x.dtype.itemsize > 2 for n in x.shape}
    grown = sizes | {name: n * factor for name, n in sizes.items() if n > 1 and name not in tokens}
    return grown if grown != sizes and _is_affordable(specs, grown, _MOST_GUESSED) else None


def doubling(specs: Sequence[Spec]) -> Iterator[Sizes]:
    """Give sizes to try on a saved model, which has no graph: the usual ones, then longer ones."""
    sizes: Sizes | None = usual(specs)
    while sizes is not None:
        yield sizes
        sizes = longer(specs, sizes, 2)


def _is_affordable(specs: Sequence[Spec], sizes: Sizes, most: int = _MOST_ELEMENTS) -> bool:
    dynamic = (x.shape for x in specs if not sizes.keys().isdisjoint(x.shape))
    counts = (math.prod(sizes[n] if isinstance(n, str) else n for n in x) for x in dynamic)
    return all(count <= most for count in counts)


@dataclass(frozen=True)
class _Condition:
    """`dim` must be zero, or at least `least`. It holds anyway in a branch that is not taken."""

    dim: Dim
    least: int | None = None
    branches: tuple[tuple[Value, int], ...] = ()
    """The index of each `Case` around it, with the value that leads to it."""
    is_optional: bool = field(default=False, compare=False)
    """The call may succeed without it, so no size is lowered for it."""


class _Search:
    def __init__(self, graph: EntryGraph) -> None:
        self._is_affordable = partial(_is_affordable, graph.inputs)
        self._names = {
            size: name
            for spec, parts in grouped(graph.inputs, graph.body.params)
            for name, size in zip(spec.shape, parts[-1].shape, strict=False)
            if isinstance(name, str) and isinstance(size, Symbolic) and not spec.is_sequence
        }
        self._order = {node: position for position, node in enumerate(graph.body.walk())}
        self._measures = {
            name: node
            for node in self._order
            if isinstance(node.op, ops.Measure)
            for name in node.op.defines
        }
        conditions = [*dict.fromkeys(_conditions(graph.body, ()))]
        checks = (x for x in conditions if x.least is None)
        self.checks = sorted(checks, key=lambda condition: condition.is_optional)
        self._lengths = [x for x in conditions if x.least is not None]
        self._cones: dict[_Condition, list[Node]] = {}
        self._met: list[_Condition] = []
        self._trials = 0

    def filled(self, least: int) -> list[_Condition]:
        """The conditions that no computed axis of a window, reduction or result is shorter."""
        computed = (x for x in self._lengths if x.dim not in self._names)
        return [_Condition(x.dim, least, x.branches, is_optional=True) for x in computed]

    def meeting(self, sizes: Sizes, conditions: Iterable[_Condition]) -> Sizes:
        """Change the sizes until the conditions hold. One that no size meets is passed over."""
        for condition in conditions:
            moves = chain([sizes], takewhile(self._may_go_on, self._moves(sizes, condition)))
            passing = (x for x in moves if self._holds(condition, x))
            found = next((x for x in passing if x is sizes or self._keeps_earlier(x)), None)
            if found is not None:
                sizes = found
                self._met.append(condition)
        return sizes

    def _may_go_on(self, _: Sizes) -> bool:
        return self._trials < _MOST_TRIALS

    def _keeps_earlier(self, sizes: Sizes) -> bool:
        return all(self._holds(condition, sizes) for condition in reversed(self._met))

    def _moves(self, sizes: Sizes, condition: _Condition) -> Iterator[Sizes]:
        """Lengths that are equal move together first, so that an image stays square."""
        symbols = dims.symbols(condition.dim).union(*(x.symbols for x in self._cone(condition)))
        used = {self._names.get(symbol) for symbol in symbols}
        names = sorted((name for name in sizes if name in used), key=lambda name: -sizes[name])
        if condition.least == 2:  # a batch of one is no fault
            names = [name for name in names if sizes[name] > _BATCH]
        for a, b in combinations(names[:_MOST_PAIRED], 2):  # two axes may be one batch
            if condition.least is None and sizes[a] != sizes[b]:
                yield sizes | {a: sizes[b]}
        peers = (
            [other for other in pool if sizes[other] == sizes[name]]
            for pool in (sizes, names)
            for name in names[:1]
        )
        for group in dict.fromkeys(map(tuple, chain(peers, ([name] for name in names)))):

            def moved(size: int, group: Sequence[str] = group) -> Sizes:
                return sizes | dict.fromkeys(group, size)

            candidates = self._candidates(sizes[group[0]], condition, moved)
            yield from filter(self._is_affordable, map(moved, candidates))

    def _candidates(
        self, size: int, condition: _Condition, moved: Callable[[int], Sizes]
    ) -> Iterator[int]:
        """Round sizes come first, then their neighbors, and last a root of the condition."""
        neighbors = _NEIGHBORS // 16 if condition.is_optional else _NEIGHBORS
        ladder = [n for n in _ROUND if n > size and self._is_affordable(moved(n))]
        yield from (n for n in ladder if n <= max(_NEIGHBORS, 4 * size))
        enough = next((n for n in ladder if self._holds(condition, moved(n))), None)
        if condition.least is None:
            yield from range(size + 1, size + neighbors)
        if not condition.is_optional:
            yield from range(min(size, _NEIGHBORS) - 1, 0, -1)
        if enough:
            yield from range(enough, enough + neighbors)
        if condition.least is None and ladder:
            yield _root(lambda n: self._value(condition, moved(n)) or 0, size, ladder[-1])

    def _holds(self, condition: _Condition, sizes: Sizes) -> bool:
        self._trials += 1
        value = self._value(condition, sizes)
        if value is None:
            return True
        return value == 0 if condition.least is None else value >= condition.least

    def _value(self, condition: _Condition, sizes: Sizes) -> int | None:
        """Give its size, or `None` if data decides that or its branch is not taken."""
        known: dict[Symbolic, Dim] = {symbol: sizes[name] for symbol, name in self._names.items()}
        arrays: dict[Value, Array] = {}
        for node in self._cone(condition):
            _evaluate(node, known, arrays)
        if any(x in arrays and arrays[x] != index for x, index in condition.branches):
            return None
        if not dims.symbols(condition.dim) <= known.keys():
            return None
        return dims.as_ints([dims.substitute(condition.dim, known)])[0]

    def _cone(self, condition: _Condition) -> list[Node]:
        """The nodes on small tensors that the condition's sizes come from, in order."""
        if condition not in self._cones:
            found: set[Node] = set()
            waiting = [*map(self._measures.get, dims.symbols(condition.dim))]
            waiting += (index.node for index, _ in condition.branches)
            while waiting:
                node = waiting.pop()
                if node and node not in found and _is_on_sizes(node):
                    found.add(node)
                    waiting += (x.node for x in node.inputs)
                    waiting += map(self._measures.get, node.symbols)
            self._cones[condition] = sorted(found, key=self._order.__getitem__)
        return self._cones[condition]


def _conditions(region: Region, branches: tuple[tuple[Value, int], ...]) -> Iterator[_Condition]:
    filled = [*region.results]
    for node in region.nodes:
        op = node.op
        if isinstance(op, ops.Require):
            yield _Condition(op.zero, None, branches, is_optional=bool(branches))
        filled += node.outputs if op.has_window else node.inputs if op.is_reduction else ()
        for index, inner in enumerate(op.regions if op.is_control_flow else ()):
            branch = [(node.inputs[0], index)] if isinstance(op, ops.Case) else []
            yield from _conditions(inner, (*branches, *branch))
    for size in (n for x in filled for n in x.shape if not dims.is_static(n)):
        yield _Condition(size, 1, branches)


def _is_on_sizes(node: Node) -> bool:
    is_small = all(x.type.at_most(_SMALL) for x in (*node.inputs, *node.outputs))
    return is_small and not node.op.regions and (node.op.is_foldable or bool(node.op.defines))


def _evaluate(node: Node, known: dict[Symbolic, Dim], arrays: dict[Value, Array]) -> None:
    """Enter the node's results or the sizes that it measures, if all that it needs is known."""
    op = node.op
    if not all(x in arrays for x in node.inputs):
        return
    operands = [arrays[x] for x in node.inputs]
    if isinstance(op, ops.Measure):
        known.update(zip(op.defines, map(int, operands[0].flat), strict=True))
    elif op.symbols <= known.keys():
        op = op.map_attributes(Symbolic, lambda dim: dims.substitute(dim, known))
        try:
            arrays.update(zip(node.outputs, compute(op, operands, node.outputs), strict=True))
        except (FrontendError, IndexError, ValueError):  # these sizes fail an earlier check
            return


def _root(function: Callable[[int], int], low: int, high: int) -> int:
    """Find by bisection where a monotonic function stops having the sign that it has at `low`."""
    sign = function(low)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if function(middle) * sign > 0 else (low, middle)
    return high
