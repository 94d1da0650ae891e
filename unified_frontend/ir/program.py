"""A whole model: its entry points, and the state and the weights that they share."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import TypeAlias

from ..errors import UnsupportedError
from ..system.files import File
from .assumptions import Assumptions, Variation
from .graph import Op, Region, Value
from .ops import Constant
from .printer import show
from .signature import Spec
from .trees import Trees
from .types import Array
from .weights import Weights

MAIN = "main"

Reread: TypeAlias = Callable[[Variation], "Program"]
"""Reads the same model for other calls."""


class Finite(IntEnum):
    """The places in which a back end may assume that no NaN or infinity occurs."""

    NOWHERE = 0
    IN_LAYERS = 1
    """This covers relu, clip, max pool, attention and quantizing, as TVM's frontends assume."""
    EVERYWHERE = 2
    """This covers all other maxima and minima too, and is `finite_math=True`."""


@dataclass(frozen=True, eq=False, repr=False)
class EntryGraph:
    """One entry point.

    The body takes the parts of each input, then the program's states, then the counter if it is
    seeded, and then `weight_params`. It returns the parts of each output, then the new states.
    """

    body: Region
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    name: str | None = field(default=None, kw_only=True)
    """What `entry=` called it."""
    trees: Trees | None = field(default=None, kw_only=True)
    is_seeded: bool = field(default=False, kw_only=True)
    """Whether its random operators draw from a uint64 counter that the caller passes."""
    weight_params: tuple[Constant, ...] = field(default=(), kw_only=True)
    """The weights that the caller passes."""
    pinned: frozenset[Op] = field(default=frozenset(), kw_only=True)
    """The weights that were read while tracing, as for a shape. They cannot be parameters."""
    finite: Finite = field(default=Finite.NOWHERE, kw_only=True)

    @cached_property
    def states(self) -> list[tuple[Value, Value]]:
        """Each state before and after a call."""
        inputs, outputs = (sum(x.part_count for x in side) for side in (self.inputs, self.outputs))
        return [*zip(self.body.params[inputs:], self.body.results[outputs:], strict=False)]

    def __repr__(self) -> str:
        return show(self.body, self.inputs)


@dataclass(frozen=True, eq=False)
class State:
    """A tensor that a model keeps from one call to the next."""

    spec: Spec
    initial: Array | None
    """`None` is zeros, with each dynamic size 0 unless it is among the program's `state_sizes`."""
    key: Hashable
    """Entry points share the states whose keys are equal."""
    length_of: str | None = None
    """If its first size tells how much of a KV cache is filled, the name of that one's capacity."""

    @staticmethod
    def of(name: str, initial: Array, key: Hashable = None) -> State:
        return State(Spec(name, initial.dtype, initial.shape), initial, key or object())

    @property
    def name(self) -> str:
        return self.spec.name


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """What `read` gives. Its `inputs`, its `outputs` and its printed form are public."""

    entries: Mapping[str, EntryGraph]
    """The entry points, by the name of each one's function. Every one takes all the states."""
    states: tuple[State, ...] = ()
    source: str = field(default="the model", kw_only=True)
    open_rank: str | None = field(default=None, kw_only=True)
    """If a rank depends on the sizes of a call, which sizes. The graphs then serve one rank."""
    assumptions: Assumptions = field(default=Assumptions(), kw_only=True)
    reread: Reread | None = field(default=None, kw_only=True)
    """Reads the model again. It is `None` unless some calls may need another graph."""
    files: Mapping[str, File] = field(default_factory=dict, kw_only=True)
    """What its weights are views of: external data by its path from the model, which is `""`."""

    def check_files(self) -> None:
        for file in self.files.values():
            file.check_unchanged()

    def with_split_names(self) -> Program:
        """The program for all valid calls, in which a name alone does not make two axes equal."""
        if self.reread and self.assumptions.shares_names:
            with contextlib.suppress(UnsupportedError):  # A `Model` refuses those calls as well.
                return self.reread(Variation(splits_names=True))
        return self

    def check_ranks(self) -> None:
        """Refuse a rank that depends on a size, for a build that has to serve every call."""
        if self.open_rank:
            raise UnsupportedError(f"a rank depends on a size: give N in {self.open_rank}")

    @property
    def state_sizes(self) -> tuple[str, ...]:
        """The dynamic sizes of states that inputs have too, so that a first call decides them."""
        given = {n for graph in self.entries.values() for spec in graph.inputs for n in spec.shape}
        sizes = dict.fromkeys(size for state in self.states for size in state.spec.shape)
        return tuple(size for size in sizes if isinstance(size, str) and size in given)

    @property
    def main(self) -> EntryGraph:
        """The first entry point, which calling a `Model` runs."""
        return next(iter(self.entries.values()))

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return self.main.inputs

    @property
    def outputs(self) -> tuple[Spec, ...]:
        return self.main.outputs

    @cached_property
    def weights(self) -> Weights:
        nodes = (node for graph in self.entries.values() for node in graph.body.walk())
        return Weights(node.op for node in nodes if isinstance(node.op, Constant))

    def map(self, transform: Callable[[EntryGraph], EntryGraph]) -> Program:
        """The program with each entry point transformed."""
        entries = {name: transform(graph) for name, graph in self.entries.items()}
        return replace(self, entries=entries)

    def map_always(self, transform: Callable[[EntryGraph], EntryGraph]) -> Program:
        """Transform each entry point, and also whatever is read again for other calls."""
        program, reread = self.map(transform), self.reread
        if reread is None:
            return program
        return replace(program, reread=lambda variation: reread(variation).map_always(transform))

    def assuming(self, finite: Finite) -> Program:
        """The program with this promise about its numbers, unless it has a stronger one."""
        if finite <= self.main.finite:
            return self
        return self.map_always(lambda graph: replace(graph, finite=finite))

    def __repr__(self) -> str:
        if len(self.entries) == 1:
            return repr(self.main)
        return "\n".join(f"{name}: {graph}" for name, graph in self.entries.items())
