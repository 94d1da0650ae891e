"""What a C library consists of, with the names that its parts have in C."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm

from .. import plan
from ..backends.cpu import CpuBackend
from ..backends.cpu.tvm_pipelines import build_routines
from ..codegen.kernel import heap_bytes
from ..codegen.stages import StageWriter
from ..errors import UnsupportedError
from ..ir import (
    Array,
    Builder,
    Dim,
    Graph,
    Program,
    Spec,
    State,
    Symbolic,
    TensorType,
    Value,
    dims,
    ops,
)
from ..ir.names import Names
from ..ir.types import as_stored
from ..plan import Packed, WeightBlock
from ..system import progress

_MOST_WEIGHTS = 2 * 10**9  # bytes that a linker's 32-bit offsets reach across


@dataclass(frozen=True)
class Tensor:
    spec: Spec
    type: TensorType
    """As it is stored."""
    identifier: str

    @property
    def element(self) -> str:
        """Its C type. A float that C lacks is its bits."""
        dtype = self.type.dtype
        if dtype.name in ("float32", "float64", "bool"):
            return {"float32": "float", "float64": "double", "bool": "bool"}[dtype.name]
        return f"{'int' if dtype.kind == 'i' else 'uint'}{8 * dtype.itemsize}_t"


@dataclass(frozen=True)
class Entry:
    name: str | None
    prefix: str
    """Of its macros, and of the functions that give its sizes."""
    function: str
    sizes: dict[Symbolic, str]
    """Its open sizes, and their identifiers."""
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    is_seeded: bool
    stage: str
    """The symbol of its code, which takes the tensors, the weights, the arenas and these sizes."""
    stage_sizes: Sequence[Symbolic]
    arenas: Sequence[Dim]


@dataclass(frozen=True)
class Library:
    name: str
    target: Any
    threads: int
    entries: Sequence[Entry]
    states: Sequence[tuple[Tensor, int | None]]
    """Each with the offset of its first value in the weights, unless that is zeros."""
    weights: Array
    scratch: int
    """The most bytes that a kernel takes in one thread, beside those whose count is open."""
    code: Any
    """TVM's module of LLVM."""

    @staticmethod
    def of(program: Program, backend: CpuBackend, name: str, threads: int) -> Library:
        program, writer = backend.prepare(program), _Writer(backend, name)
        progress.step("Writing kernels and packing weights")
        is_single = len(program.entries) == 1
        entries = [writer.entry(graph, is_single) for graph in program.entries.values()]
        states = list(map(writer.state, program.states))
        if not writer.weights.type.at_most(_MOST_WEIGHTS):
            raise UnsupportedError("a C library holds at most 2 GB of weights: use Model.save")
        scratch = max(map(heap_bytes, writer.functions.values()))
        progress.step("Optimizing the kernels")
        functions = {
            name: x.with_attr("global_symbol", name) for name, x in writer.functions.items()
        }
        code = build_routines(tvm.IRModule(functions), backend.target)
        weights = writer.weights.load()
        return Library(name, backend.target, threads, entries, states, weights, scratch, code)


class _Writer:
    def __init__(self, backend: CpuBackend, name: str) -> None:
        self._backend, self._name, self._names = backend, name, Names()
        self.weights, self.functions = WeightBlock(), dict[str, Any]()
        self._symbols: dict[Any, str] = {}
        self._stems: set[str] = set()

    def entry(self, graph: Graph, is_single: bool) -> Entry:
        stage, names = plan.plan_entry(graph), Names()
        routine = StageWriter(
            stage, self._backend.kernel, self._define, self.weights, stops_for_signals=False
        ).routine
        suffix = "" if is_single else _identifier(self._names, "_", graph.name or "")
        symbol = f"{self._name}_uf_stage{suffix}"
        self.functions[symbol] = routine.function

        def identifier(kind: str, name: str) -> str:
            """Macros join it to the entry point's name, and no two pairs may give one text."""
            while f"{suffix}_{(found := _identifier(names, kind, name))}" in self._stems:
                pass
            self._stems.add(f"{suffix}_{found}")
            return found

        def tensors(kind: str, specs: Sequence[Spec], values: Sequence[Value]) -> list[Tensor]:
            pairs = zip(specs, values, strict=False)
            return [Tensor(x, y.type, identifier(kind, x.name)) for x, y in pairs]

        inputs = tensors("in_", graph.inputs, stage.inputs)
        symbols = (
            s for x in inputs for n in x.type.shape for s in sorted(dims.symbols(n), key=str)
        )
        return Entry(
            graph.name,
            self._name + suffix,
            f"{self._name}_run{suffix}",
            {size: _identifier(names, "n_", str(size)) for size in dict.fromkeys(symbols)},
            inputs,
            tensors("out_", graph.outputs, stage.outputs),
            graph.is_seeded,
            symbol,
            routine.sizes,
            [*stage.arenas.values()],
        )

    def state(self, state: State) -> tuple[Tensor, int | None]:
        spec = state.spec
        element = as_stored(np.zeros((), spec.dtype))
        type = TensorType(element.dtype, [*spec.shape, *element.shape])
        tensor = Tensor(spec, type, _identifier(self._names, "state_", spec.name))
        if state.initial is None or not any(state.initial.tobytes()):
            return tensor, None
        with Builder().active():
            initial = ops.constant(as_stored(state.initial))
        return tensor, self.weights.offset(Packed(initial, type))

    def _define(self, function: Any, name: str) -> str:
        if function not in self._symbols:
            self._symbols[function] = symbol = f"{self._name}_uf_{name}{len(self._symbols)}"
            self.functions[symbol] = function
        return self._symbols[function]


def _identifier(names: Names, prefix: str, name: str) -> str:
    """The prefix keeps it apart from C's keywords and macros."""
    return names(prefix + "_".join(re.findall("[a-z0-9]+", name.lower()[-60:])))
