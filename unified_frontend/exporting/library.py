"""What a C library consists of, with the names that its parts have in C."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .. import native
from ..build.native_code import NativeCode
from ..ir import Dim, EntryGraph, Program, Spec, State, Symbolic, TensorType, Value, dims
from ..ir.names import Names
from ..ir.signature import grouped
from ..ir.types import as_stored
from ..system.memory import ALIGNMENT
from .bounds import Bounds, count_limits

CAPACITY = dims.symbol("capacity", unique=True)
"""How large the caller lets each dynamic size of the state become."""


@dataclass(frozen=True)
class Tensor:
    spec: Spec
    type: TensorType
    """The type in which the tensor is stored."""
    identifier: str
    is_result: bool = False
    """Whether only the call can tell its shape."""
    room: Dim | None = None
    """For a result, the most elements that it can have, if that is known."""

    @property
    def element(self) -> str:
        """The elements' C type. A float that C lacks is held as its bits."""
        dtype = self.type.dtype
        if dtype.name in ("float32", "float64", "bool"):
            return {"float32": "float", "float64": "double", "bool": "bool"}[dtype.name]
        return f"{'int' if dtype.kind == 'i' else 'uint'}{8 * dtype.itemsize}_t"


@dataclass(frozen=True)
class Entry:
    name: str | None
    prefix: str
    """The start of the names of its macros, and of the functions that give its sizes."""
    function: str
    sizes: Mapping[Symbolic, str]
    """The dynamic sizes of its inputs, and their identifiers."""
    limits: Mapping[Symbolic, str]
    """What its workspace and the room for its results depend on: `sizes`, and the capacity."""
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    workspace: Sequence[Dim]
    """The terms of the workspace's size in bytes."""
    code: native.Entry

    @property
    def is_seeded(self) -> bool:
        return self.code.plan.seed is not None


class CLibrary:
    def __init__(self, source: Program, code: NativeCode, name: str, threads: int) -> None:
        """`source` is the program that `code` was made of, before any pass."""
        self.code, self.name, self.threads = code, name, threads
        self._names, self._stems = Names(), set[str]()
        program = code.program
        self.shared_sizes = {
            dims.symbol(size): _identifier(self._names, "n_", size) for size in program.state_sizes
        }
        """The sizes that the state has in common with inputs, and their identifiers."""
        self.states = [*map(self._state, program.states)]
        self.has_dynamic_state = not all(tensor.type.is_static for tensor in self.states)
        self.task_count = threads if code.has_parallel_loops else 0
        parts = zip(source.entries.values(), program.entries.values(), code.entries, strict=True)
        self.entries = [self._entry(*each, is_single=len(code.entries) == 1) for each in parts]

    @property
    def uses_malloc(self) -> bool:
        """A microcontroller's library refers to an allocator only if some size is dynamic."""
        nodes = (x for graph in self.code.program.entries.values() for x in graph.body.walk())
        is_dynamic = any(x.limits for x in self.entries) or any(x.op.defines for x in nodes)
        return is_dynamic or not self.code.target.is_bare_metal

    def _state(self, state: State) -> Tensor:
        """Describe a state by the largest shape that it can have."""
        spec, shared = state.spec, self.code.program.state_sizes
        element = as_stored(np.zeros((), spec.dtype))
        shape = [
            n if isinstance(n, int) else dims.symbol(n) if n in shared else CAPACITY
            for n in spec.shape
        ]
        type = TensorType(element.dtype, [*shape, *element.shape])
        return Tensor(spec, type, _identifier(self._names, "state_", spec.name))

    def _entry(
        self, source: EntryGraph, graph: EntryGraph, code: native.Entry, *, is_single: bool
    ) -> Entry:
        plan, names = code.plan, Names()
        suffix = "" if is_single else _identifier(self._names, "_", graph.name or "")

        def identifier(kind: str, name: str) -> str:
            """Macros join it to the entry point's name, and no two pairs may give one text."""
            while f"{suffix}_{(found := _identifier(names, kind, name))}" in self._stems:
                pass
            self._stems.add(f"{suffix}_{found}")
            return found

        def tensors(kind: str, specs: Sequence[Spec], values: Sequence[Value]) -> list[Tensor]:
            pairs = zip(_parts(specs, values), values, strict=True)
            return [Tensor(x, y.type, identifier(kind, x.name)) for x, y in pairs]

        inputs = tensors("in_", graph.inputs, plan.inputs)
        symbols = (
            s for x in plan.inputs for n in x.shape for s in sorted(dims.symbols(n), key=str)
        )
        sizes = {size: _identifier(names, "n_", str(size)) for size in dict.fromkeys(symbols)}
        limits = sizes | ({CAPACITY: "capacity"} if self.has_dynamic_state else {})
        pairs = zip(plan.states, self.states, strict=True)
        most = {a: b for (x, _), y in pairs for a, b in zip(x.shape, y.type.shape, strict=True)}
        bounded = {a: b for a, b in most.items() if isinstance(a, Symbolic) and b == CAPACITY}
        bounds = Bounds({*limits}, plan.formulas, {**bounded, **count_limits(source)})
        outputs = [
            replace(x, is_result=True, room=bounds.highest(x.type.size)) if y in plan.results else x
            for x, y in zip(tensors("out_", graph.outputs, plan.outputs), plan.outputs, strict=True)
        ]
        # An arena without a bound comes from `malloc`. Each thread has its own scratch memory.
        workspace = [bounds.highest(size) or 0 for size in plan.arenas.values()]
        workspace.append(ALIGNMENT + (1 + self.task_count) * self.code.scratch_bytes)
        prefix, function = self.name + suffix, f"{self.name}_run{suffix}"
        return Entry(graph.name, prefix, function, sizes, limits, inputs, outputs, workspace, code)


def _parts(specs: Sequence[Spec], values: Sequence[Value]) -> Iterator[Spec]:
    """A sequence or an optional is a few plain tensors, which `Spec` describes."""
    for spec, parts in grouped(specs, values):
        roles = ["present"] if spec.is_optional else []
        roles += ["data", "shapes"] if spec.is_sequence else ["value"]
        if len(parts) == 1:
            yield spec
        else:
            pairs = zip(roles, parts, strict=True)
            yield from (Spec.of(f"{spec.name} {role}", part.type) for role, part in pairs)


def _identifier(names: Names, prefix: str, name: str) -> str:
    """The prefix keeps it apart from C's keywords and macros."""
    return names(prefix + "_".join(re.findall("[a-z0-9]+", name.lower()[-60:])))
