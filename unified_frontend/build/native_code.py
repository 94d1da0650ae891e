"""A program as objects for a CPU: one for each kernel, one for its entry points, and the support.

`compile` links these into a shared library, and `export` puts them in a static one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import tirx

from .. import native, passes, plan
from ..backends.cpu import CpuBackend
from ..codegen.arguments import Arguments, structure_of
from ..ir import Builder, Program, State, TensorType, ops
from ..ir.types import as_stored
from ..plan.printer import show
from ..system import dump, progress
from . import toolchain
from .cache import Store, keys
from .llvm_text import corrected
from .targets import Target

_SUPPORT_OBJECTS: dict[str, bytes] = {}
"""The objects of `support.c` and `threads.c` by key, which a process keeps even without a cache."""


@dataclass(frozen=True)
class _Kernel:
    symbol: str
    task_count: int
    arguments: Arguments
    scratch_bytes: int

    @property
    def tasks(self) -> list[str]:
        return [f"{self.symbol}_task{i}" for i in range(self.task_count)]


class NativeCode:
    """Creating it runs the passes, and writes the kernels that the cache lacks."""

    def __init__(
        self, program: Program, target: Target, store: Store | None, *, threaded: bool, prefix: str
    ) -> None:
        """The symbols of the entry points start with `prefix`."""
        self.target, self._store = target, store
        self._backend = CpuBackend(target.tvm, threaded=threaded, is_native=True)
        self._description = keys.of(target.clang_options, self._backend.cpu)
        self._kernels: dict[Hashable, _Kernel] = {}
        self._written: dict[int, list[tuple[Any, str]]] = defaultdict(list)
        """The routines of this build and their symbols, by the hash of their TIR."""
        self._new: dict[str, _Kernel] = {}
        """The kernels that the cache should get, by key."""
        self._objects: dict[str, bytes] = {}
        self.sources: dict[str, str] = {}
        """The LLVM of the kernels that have no object yet, by file name."""

        self.program = self._backend.prepare(program, passes.FOR_SESSIONS)
        progress.step("Writing kernels")
        self._writer = writer = native.EntryWriter(self._call)
        self._place_compressed_matrices()
        self.entries = [
            writer.write(f"{prefix}_entry{number}", plan.plan_memory(graph))
            for number, graph in enumerate(self.program.entries.values())
        ]
        self.failures = tuple(writer.failures)
        self.initial_offsets = tuple(map(self._initial_offset, self.program.states))
        """The offset in the weights of each state's first value, unless that is zeros."""
        self.weights = writer.weights
        if dump.is_on():
            self._dump()

    @property
    def scratch_bytes(self) -> int:
        """The most that a kernel takes in one thread, beside buffers of a dynamic size."""
        return max((kernel.scratch_bytes for kernel in self._kernels.values()), default=0)

    @property
    def has_parallel_loops(self) -> bool:
        return any(kernel.task_count for kernel in self._kernels.values())

    def entry_source(self) -> str:
        return self._writer.source()

    def objects(
        self, source: str, included: Mapping[str, bytes | memoryview] | None = None
    ) -> dict[str, bytes]:
        """Compile what the cache lacks, and return all objects by name.

        `source` is the C with the entry points. An export's has files that are `included` in it.
        """
        hooks = "" if included else "#define UF_WITH_HOOKS\n"
        support = {"uf_support.c": f'{hooks}#include "support.c"'}
        if self.has_parallel_loops:
            support["uf_threads.c"] = '#include "threads.c"'
        if self.target.is_webassembly:
            support["uf_webassembly.c"] = '#include "webassembly.c"'
        texts = support if included else {**support, "entries.c": source}
        names = {keys.of(self._description, text): name for name, text in texts.items()}
        found = {
            name: _SUPPORT_OBJECTS.get(key) or self._cached(key) for key, name in names.items()
        }
        sources = {**self.sources, **support, "entries.c": source}
        progress.step("Writing machine code")
        missing = {name: text for name, text in sources.items() if not found.get(name)}
        new = toolchain.compiled(self.target, missing, included or {})
        objects = dict(sorted((found | self._objects | new).items()))
        _SUPPORT_OBJECTS.update((key, objects[x]) for key, x in names.items() if x in support)
        if self._store and new:
            kernels = {key: (x, objects[f"{x.symbol}.ll"]) for key, x in self._new.items()}
            self._store.put_parts(kernels | {key: new[x] for key, x in names.items() if x in new})
        return objects

    def _dump(self) -> None:
        for entry in self.entries:
            dump.write("plan.txt", show(entry.plan))
        dump.write("entries.c", self.entry_source())
        assembly = toolchain.compiled(self.target, self.sources, {}, as_assembly=True)
        for functions, symbol in (each for twins in self._written.values() for each in twins):
            dump.write(f"{symbol}.py", "\n\n".join(function.script() for function in functions))
            dump.write(f"{symbol}.s", assembly[f"{symbol}.ll"].decode())

    def _cached(self, key: str) -> Any:
        return self._store.get_part(key) if self._store else None

    def _place_compressed_matrices(self) -> None:
        """Put their codes side by side, so that one matmul's last prefetches serve the next."""
        nodes = (node for graph in self.program.entries.values() for node in graph.body.walk())
        for codes in (node.inputs[1] for node in nodes if isinstance(node.op, ops.PanelDot)):
            self._writer.weights.offset(plan.Packed(codes, codes.type))

    def _initial_offset(self, state: State) -> int | None:
        if state.initial is None or not np.frombuffer(state.initial.tobytes(), np.uint8).any():
            return None
        array = as_stored(state.initial)
        with Builder().active():
            value = ops.Constant.of(array)()
        return self._writer.weights.offset(plan.Packed(value, TensorType(array.dtype, array.shape)))

    def _call(self, call: plan.Call) -> native.KernelCall:
        structure = structure_of(call)
        if (kernel := self._kernels.get(structure.key)) is None:
            key = keys.of(self._description, structure.digest())
            if found := self._cached(key):
                kernel, self._objects[f"{found[0].symbol}.ll"] = found
            else:
                launch = self._backend.write_kernel(call)
                outputs = () if launch.in_place else call.node.outputs
                routine = native.as_routine(launch, outputs, self.target.index_bits)
                arguments = Arguments.of(structure, launch.operands, routine.sizes)
                symbol = self._define(routine.functions, f"uf_{launch.name}_{key[:20]}")
                tasks = len(routine.functions) - 1
                kernel = self._new[key] = _Kernel(symbol, tasks, arguments, routine.scratch_bytes)
            self._kernels[structure.key] = kernel
        return native.KernelCall(kernel.symbol, kernel.tasks, *kernel.arguments.at(structure))

    def _define(self, functions: Sequence[Any], symbol: str) -> str:
        """Nodes that differ, as in the formulas of their sizes, may still give the same code."""
        twins = self._written[tvm_ffi.structural_hash(functions)]
        for other, known in twins:
            if tvm_ffi.structural_equal(functions, other):
                return known
        twins.append((functions, symbol))
        names = [symbol, *(f"{symbol}_task{i}" for i in range(len(functions) - 1))]
        self.sources[f"{symbol}.ll"] = _as_llvm(
            dict(zip(names, functions, strict=True)), self.target
        )
        return symbol


def _as_llvm(functions: Mapping[str, Any], target: Target) -> str:
    """TVM only translates. Clang optimizes, in processes of its own and with our options."""
    attributes = {"target": target.unoptimized}
    module = tvm.IRModule(
        {x: f.with_attr({**attributes, "global_symbol": x}) for x, f in functions.items()}
    )
    build = tvm.get_global_func("target.build.llvm")
    built = build(tirx.transform.LowerIntrin()(module), target.unoptimized)
    return corrected(built.inspect_source("ll"), target)
