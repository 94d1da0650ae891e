"""A model that is cut at its named tensors, into pieces that can be called on any operands."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..build.driver import Build
from ..ir import Array, EntryGraph, Node, Program, Region, Spec, Value
from ..ir.builder import materialize
from ..ir.rewrite import Rewriter
from . import shortcuts


@dataclass(frozen=True, eq=False)
class Piece:
    """What computes the tensors of one source node from those of others."""

    nodes: Sequence[Node]
    operands: Sequence[Value]
    numbers: Sequence[Value]
    """The piece's constants of one element. As parameters, they let layers share one function."""
    results: Mapping[str, Value]

    @property
    def structure(self) -> Hashable:
        """Pieces with equal structures are one function."""
        params = (*self.operands, *self.numbers)
        computed = [node for node in self.nodes if not _is_constant(node)]
        own = (*params, *(x for node in computed for x in node.outputs))
        place = {x: position for position, x in enumerate(own)}
        steps = tuple((node.op, *(place.get(x, x) for x in node.reads)) for node in computed)
        return tuple(x.type for x in params), steps, *map(place.get, self.results.values())

    def graph(self, name: str) -> EntryGraph:
        body = Region((*self.operands, *self.numbers), self.nodes, [*self.results.values()])
        inputs, outputs = (
            tuple(Spec.of(f"x{position}", x.type) for position, x in enumerate(side))
            for side in (body.params, body.results)
        )
        return Rewriter().graph(EntryGraph(body, inputs, outputs, name=name))


@dataclass(frozen=True)
class ComputedTensor:
    """How one named tensor was computed."""

    name: str
    result: Array
    operands: Sequence[Array]
    function: Callable[[Sequence[Array]], Mapping[str, Array]]
    piece: Piece

    def on(self, change: Callable[[Array], Array]) -> Array:
        """The result on changed operands."""
        return self.function([*map(change, self.operands)])[self.name]

    def both_ways(self) -> tuple[Array, Array] | None:
        """The result in NumPy, without and with a runtime's shortcuts; see `shortcuts`."""
        piece = self.piece
        body = Region((*piece.operands, *piece.numbers), piece.nodes, [piece.results[self.name]])
        found = shortcuts.both_ways(body, [*self.operands, *map(materialize, piece.numbers)])
        return found and (found[0][0], found[1][0])


class CutModel:
    """`tensors` are by name, and not constant."""

    def __init__(self, program: Program, tensors: Mapping[str, Value], target: Any) -> None:
        self._params, self._pieces = program.main.body.params, _pieces(program.main.body, tensors)
        names: dict[Hashable, str] = {}
        self._functions = {
            piece: names.setdefault(piece.structure, f"piece{len(names)}") for piece in self._pieces
        }
        samples = {name: piece for piece, name in self._functions.items()}
        entries = {name: piece.graph(name) for name, piece in samples.items()}
        pieces = Program(entries, source=program.source)
        self._built = Build(target).from_program(pieces).entries if entries else {}

    def steps(
        self, arguments: Sequence[Array], passed_on: Callable[[str, Array], Array]
    ) -> Iterator[ComputedTensor]:
        """Run the model. After each step, `passed_on` says what later ones take for its result."""
        arrays = dict(zip(self._params, arguments, strict=True))
        last_reader = {x: piece for piece in self._pieces for x in piece.operands}
        for piece in self._pieces:
            operands, function = [arrays[x] for x in piece.operands], partial(self._call, piece)
            for name, result in function(operands).items():
                yield ComputedTensor(name, result, operands, function, piece)
                arrays.setdefault(piece.results[name], passed_on(name, result))
            for x in {*piece.operands, *piece.results.values()}:
                if last_reader.get(x, piece) is piece:
                    del arrays[x]

    def _call(self, piece: Piece, operands: Sequence[Array]) -> dict[str, Array]:
        function = self._built[self._functions[piece]]
        results = function(*operands, *map(materialize, piece.numbers))
        return dict(zip(piece.results, results, strict=True))


def _pieces(body: Region, tensors: Mapping[str, Value]) -> list[Piece]:
    """All that follows from a size that data decides is one piece, and comes last."""
    place = {node: position for position, node in enumerate(body.nodes)}
    tail: dict[Node, None] = {}
    for node in body.nodes:
        if node.symbols or any(x.node in tail for x in node.reads):
            tail[node] = None
    cuts = {*body.params, *(x for x in tensors.values() if x.node not in tail)}

    def piece(roots: Sequence[Node], results: dict[str, Value], given: Sequence[Value]) -> Piece:
        nodes, operands, numbers = [*roots], dict.fromkeys(given), dict[Value, None]()
        seen = set(nodes)
        for node in nodes:
            for x in node.reads:
                if x in cuts:
                    operands[x] = None
                elif x.is_constant and x.type.at_most(1) and not _is_constant(node):
                    numbers[x] = None
                elif x.node and x.node not in seen:
                    seen.add(x.node)
                    nodes.append(x.node)
        lifted = [x for x in numbers if x.node not in seen]
        return Piece(sorted(nodes, key=place.__getitem__), [*operands], lifted, results)

    groups: dict[Node | None, dict[str, Value]] = {}
    for name, x in tensors.items():
        groups.setdefault(x.node, {})[name] = x
    found = [piece([], {name: x}, [x]) for name, x in groups.pop(None, {}).items()]
    found += (piece([x], groups[x], []) for x in body.nodes if x in groups and x not in tail)
    if last := {name: x for name, x in tensors.items() if x.node in tail}:
        found.append(piece([*tail], last, [x for x in body.params if not x.type.is_static]))
    return found


def _is_constant(node: Node) -> bool:
    return any(x.is_constant for x in node.outputs)
