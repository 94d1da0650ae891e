"""How a compiled program is called. A saved model has the same in its record."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..errors import Failure
from ..ir import EntryGraph, Program, Spec, dims, ops
from ..ir.trees import Tree, Trees


@dataclass(frozen=True)
class NativeOutput:
    """One tensor that native code gives, as it is stored. A dynamic size is `None`."""

    dtype: str
    shape: tuple[int | None, ...]
    is_result: bool
    """Whether the code allocates it, and not the caller."""


@dataclass(frozen=True)
class Signature:
    """One entry point."""

    name: str
    function: str
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    is_seeded: bool
    trees: Trees | None = None
    native_outputs: tuple[NativeOutput, ...] = ()


@dataclass(frozen=True)
class StateLayout:
    """The tensors that a session keeps. Their dynamic sizes have names."""

    count: int = 0
    specs: tuple[Spec, ...] = ()
    """The specs describe the last tensors. Only files of earlier formats have other tensors."""
    initial_offsets: tuple[int | None, ...] = ()
    """For native code, where in the weights each first value is, unless that is zeros."""
    shared_sizes: tuple[str, ...] = ()
    """The sizes that inputs have too, so that a first call decides them. Others start at 0."""
    capacities: tuple[str, ...] = ()
    """The sizes of KV caches with room to spare. The last tensors hold how much of each is used."""
    growing_sizes: tuple[str, ...] = ()
    """The other sizes that calls only add to."""
    irregular_sizes: tuple[str, ...] = ()
    """The sizes that calls change in another way, such as that of a sliding window."""

    @staticmethod
    def of(program: Program, initial_offsets: Sequence[int | None]) -> StateLayout:
        lengths = {state.name: state.length_of for state in program.states if state.length_of}
        changes = [*_size_changes(program)]
        irregular = {name: None for name, grows in changes if not grows and name not in lengths}
        growing = {name: None for name, _ in changes if name not in {*irregular, *lengths}}
        return StateLayout(
            len(program.states),
            tuple(state.spec for state in program.states),
            tuple(initial_offsets),
            program.state_sizes,
            tuple(lengths.values()),
            tuple(growing),
            tuple(irregular),
        )


@dataclass(frozen=True)
class Interface:
    entries: tuple[Signature, ...]
    state: StateLayout
    failures: tuple[Failure, ...]
    """The code reports a failed check by its position here."""
    is_native: bool
    """Whether the code has the ABI of `native/support.h`. Otherwise TVM's VM runs it."""
    takes_weights: bool = False
    """For the VM, whether each entry point takes a tuple of the library's weights last."""
    needs_alignment: bool = True
    """For the VM, whether arguments must be aligned, and results may be views of them."""
    has_parallel_loops: bool = False
    """For the VM, whether the code may need threads. Only files of earlier formats do."""
    variant_count: int = 0
    """The last so many entries are further builds of the first, for calls that it does not take."""

    @staticmethod
    def of(
        program: Program,
        failures: Sequence[Failure],
        *,
        functions: Sequence[tuple[str, tuple[NativeOutput, ...]]] | None = None,
        initial_offsets: Sequence[int | None] = (),
        takes_weights: bool = False,
    ) -> Interface:
        """`functions` has the symbol and the outputs of each entry point, if the code is native."""
        pairs = zip(
            program.entries.items(), functions or [(x, ()) for x in program.entries], strict=True
        )
        entries = (
            Signature(x.name or name, symbol, x.inputs, x.outputs, x.is_seeded, _trees(x), outputs)
            for (name, x), (symbol, outputs) in pairs
        )
        state = StateLayout.of(program, initial_offsets)
        return Interface(tuple(entries), state, tuple(failures), bool(functions), takes_weights)


def _size_changes(program: Program) -> Iterator[tuple[str, bool]]:
    """Yield each size of a state that a call derives from itself or from data, and if it grows."""
    for graph in program.entries.values():
        given = dims.symbols(*(size for value in graph.body.params for size in value.shape))
        for state, (old, new) in zip(program.states, graph.states, strict=True):
            for axis, (name, before) in enumerate(zip(state.spec.shape, old.shape, strict=False)):
                for after in ops.possible_sizes(new, axis):
                    is_replaced = dims.symbols(after) <= given - dims.symbols(before)
                    if isinstance(name, str) and before != after and not is_replaced:
                        yield name, dims.at_least(after, before)


def _trees(graph: EntryGraph) -> Trees | None:
    """Leave out what `constants=` and `carry=` have taken from the inputs and outputs."""
    if graph.trees is None:
        return None
    inputs, outputs = ({spec.name for spec in side} for side in (graph.inputs, graph.outputs))
    arguments = tuple(part.only(inputs) for part in graph.trees.arguments.children)
    return Trees(Tree("tuple", arguments), graph.trees.result.only(outputs))
