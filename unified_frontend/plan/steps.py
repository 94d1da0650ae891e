"""What a plan is made of. An emitter has one case for each kind of step, and decides nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ..ir import Dim, Node, Symbolic, Value, ops


@dataclass(frozen=True)
class Call:
    """Compute a node."""

    node: Node
    in_place: bool = False
    """Whether its results overwrite its first operands."""


@dataclass(frozen=True)
class View:
    """Give a reshape the memory of its operand."""

    node: Node


@dataclass(frozen=True)
class Check:
    """Fail the call unless these conditions on sizes hold."""

    conditions: Sequence[ops.Require]


@dataclass(frozen=True)
class ReadSizes:
    """Give the symbols of a `Measure` their values."""

    node: Node


@dataclass(frozen=True)
class Branch:
    """Run the block that the node's operand picks, or the last if that is out of range."""

    node: Node
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Loop:
    """Run `body` for as long as the result of `condition` is true."""

    node: Node
    condition: Block
    body: Block
    updated: Sequence[int]
    """The positions of the carried values that the loop copies first, to update them in place."""
    is_interruptible: bool = True
    """A few steps that overwrite the state run to their end, so that it is never half new."""


@dataclass(frozen=True)
class Arena:
    """Memory that a call takes when it starts. It is handed out in multiples of `unit` bytes."""

    unit: Dim


@dataclass(frozen=True, eq=False)
class Heap:
    """Memory for one tensor whose size is not known when the call starts."""

    is_result: bool = False
    """Whether the caller gets it."""


@dataclass(frozen=True, eq=False)
class Place:
    """An address: in an arena, on the heap, or in an input, an output, a state or a constant."""

    buffer: Arena | Heap | Value
    offset: Dim = 0


# The remaining steps occur only in a `MemoryPlan`.


@dataclass(frozen=True)
class Copy:
    """Give `target` the elements of `source`."""

    source: Value
    target: Value


@dataclass(frozen=True)
class Allocate:
    heap: Heap
    size: Dim


@dataclass(frozen=True)
class Release:
    heap: Heap


@dataclass(frozen=True)
class Move:
    """Give `target` the memory of `source`, without a copy."""

    source: Heap
    target: Heap


@dataclass(frozen=True)
class Borrow:
    """Point `heap` at a tensor, as at a state that a branch keeps. A copy to itself is skipped."""

    heap: Heap
    source: Value


@dataclass(frozen=True)
class SetSizes:
    """Assign the sizes that a branch or a step of a loop decides, all at once."""

    sizes: Sequence[tuple[Symbolic, Dim]]


@dataclass(frozen=True)
class CheckRoom:
    """Fail the call unless each new state and each result fits the room that the caller allows."""


Step: TypeAlias = (Call | View | Check | ReadSizes | Branch | Loop) | (
    Copy | Allocate | Release | Move | Borrow | SetSizes | CheckRoom
)


@dataclass(frozen=True)
class Block:
    """The plan of a region."""

    params: Sequence[Value]
    steps: Sequence[Step]
    results: Sequence[Value]

    def walk(self) -> Iterator[Step]:
        """Yield every step, in branches and loops too."""
        for step in self.steps:
            yield step
            if isinstance(step, Branch | Loop):
                blocks = step.blocks if isinstance(step, Branch) else (step.condition, step.body)
                for block in blocks:
                    yield from block.walk()


@dataclass(frozen=True, eq=False)
class MemoryPlan:
    """An entry point in which every tensor has its place. A new state replaces the old in place."""

    inputs: Sequence[Value]
    states: Sequence[tuple[Value, Value]]
    """Each state before and after the call."""
    seed: Value | None
    outputs: Sequence[Value]
    results: Sequence[Value]
    """The outputs that the call allocates, because the inputs' shapes do not give their sizes."""
    formulas: Mapping[Symbolic, Dim]
    """The further symbols that have a value when the call starts."""
    checks: Sequence[Check]
    """These checks come before anything is allocated."""
    arenas: Mapping[Arena, Dim]
    """The size of each, in bytes."""
    steps: Sequence[Step]
    places: Mapping[Value, Place]


def open_sizes(node: Node, values: Sequence[Value]) -> list[tuple[Symbolic, Dim]]:
    """Pair each size that a branch or a loop decides with its value, if it gives these tensors."""
    pairs = zip(node.outputs, values, strict=True)
    sizes = {a: b for x, y in pairs for a, b in zip(x.shape, y.shape, strict=True)}
    return [(symbol, sizes[symbol]) for symbol in node.op.defines if symbol in sizes]
