"""A pass, its contract, and running a list of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ..errors import InternalError, located
from ..ir import EntryGraph, Node, Program
from ..ir.printer import describe
from ..ir.verifier import verify
from ..system import dump

Transform: TypeAlias = Callable[[EntryGraph], EntryGraph]
Invariant: TypeAlias = Callable[[Node], bool]
"""A property of every node of a graph, as a function whose name states it."""


@dataclass(frozen=True)
class Pass:
    name: str
    transform: Transform
    requires: Sequence[Invariant] = ()
    ensures: Sequence[Invariant] = ()

    def __call__(self, graph: EntryGraph) -> EntryGraph:
        return self.transform(graph)

    def checked(self, graph: EntryGraph) -> EntryGraph:
        """Run it between checks of its contract and the verifier. Tests always do."""
        with located(f"before {self.name}"):
            _check(graph, self.requires)
        old, graph = graph, self.transform(graph)
        with located(f"after {self.name}"):
            if graph is not old:
                verify(graph)
            _check(graph, self.ensures)
        return graph


@dataclass(frozen=True)
class ProgramPass:
    """A pass over all entry points at once, as for the weights or the state that they share."""

    transform: Callable[[Program], Program]

    def __call__(self, program: Program) -> Program:
        return self.transform(program)

    @property
    def name(self) -> str:
        return self.transform.__name__

    def checked(self, program: Program) -> Program:
        program = self.transform(program)
        with located(f"after {self.name}"):
            for graph in program.entries.values():
                verify(graph)
        return program


def graph_pass(
    *, requires: Sequence[Invariant] = (), ensures: Sequence[Invariant] = ()
) -> Callable[[Transform], Pass]:
    return lambda transform: Pass(transform.__name__, transform, requires, ensures)


def run(passes: Sequence[Pass], graph: EntryGraph) -> EntryGraph:
    for each in passes:
        graph = each(graph)
    return graph


def run_on_program(passes: Sequence[Pass | ProgramPass], program: Program) -> Program:
    for each in passes:
        program = each(program) if isinstance(each, ProgramPass) else program.map(each)
    return program


def run_and_dump(passes: Sequence[Pass | ProgramPass], program: Program) -> Program:
    """Verify the program around each pass, and dump it after each that has changed it."""
    dump.write("read.txt", shown := repr(program))
    for each in passes:
        if isinstance(each, ProgramPass):
            program = each.checked(program)
        else:
            program = program.map(each.checked)
        if (text := repr(program)) != shown:
            dump.write(f"{each.name}.txt", shown := text)
    return program


def _check(graph: EntryGraph, invariants: Sequence[Invariant]) -> None:
    for node in graph.body.walk():
        for holds in invariants:
            if not holds(node):
                raise InternalError(f"{describe(node.op)} breaks {holds.__name__}")
