"""What a plan is made of. An emitter has one case for each kind of step, and decides nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ..ir import Dim, Node, Value, ops


@dataclass(frozen=True)
class Call:
    """Compute a node."""

    node: Node
    in_place: bool = False
    """Its results overwrite its first operands."""


@dataclass(frozen=True)
class View:
    """A result in the memory of the first operand: of a reshape, or of a finished update."""

    node: Node


@dataclass(frozen=True)
class Copy:
    """Give `target` the elements of `source`."""

    source: Value
    target: Value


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
    """The positions of the carried values that the body updates in place, and so must own."""


@dataclass(frozen=True)
class Arena:
    """Scratch memory, which is handed out in multiples of `unit` bytes."""

    unit: Dim


@dataclass(frozen=True, eq=False)
class Place:
    """An address: in an arena, or in an input, an output or a constant of the stage."""

    buffer: Arena | Value
    offset: Dim = 0


@dataclass(frozen=True, eq=False)
class Stage:
    """Steps in which every tensor has a fixed place, so that they need no allocator.

    The copies that put results and carried values where they belong are among the steps.
    """

    inputs: Sequence[Value]
    outputs: Sequence[Value]
    steps: Sequence[Step]
    places: Mapping[Value, Place]
    arenas: Mapping[Arena, Dim]
    """The size of each, in bytes."""


Step: TypeAlias = Call | View | Copy | Check | ReadSizes | Branch | Loop | Stage


@dataclass(frozen=True)
class Block:
    """The plan of a region."""

    params: Sequence[Value]
    steps: Sequence[Step]
    results: Sequence[Value]

    def walk(self) -> Iterator[Step]:
        """Every step, in branches and loops too, but not inside stages."""
        for step in self.steps:
            yield step
            if isinstance(step, Branch | Loop):
                blocks = step.blocks if isinstance(step, Branch) else (step.condition, step.body)
                for block in blocks:
                    yield from block.walk()
