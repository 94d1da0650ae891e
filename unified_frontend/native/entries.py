"""Writes the plan of an entry point as a C function, whose ABI `support.h` describes.

// y = exp(x) for x: float32[n], shortened
static uf_status body(uf_context *context, uf_thread *thread, uf_tensor *const *tensors, ...) {
  int64_t n0 = tensors[0]->shape[0];
  if (tensors[1]->shape[0] != n0) return UF_WRONG_OUTPUT;
  if (uf_elementwise_5d41(thread, p0, p1, n0)) return UF_OUT_OF_MEMORY;
  return UF_OK;
}
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from .. import plan
from ..errors import Failure, located
from ..ir import Dim, Origin, Symbolic, Value, dims
from ..plan import Arena, Heap, MemoryPlan, Packed, WeightBlock
from .sizes import SizeWriter


@dataclass(frozen=True)
class KernelCall:
    """A routine takes the thread, its tasks, these operands, the node's outputs, and the sizes."""

    symbol: str
    tasks: Sequence[str]
    operands: Sequence[Value | Packed]
    sizes: Sequence[Dim]


@dataclass(frozen=True)
class Entry:
    symbol: str
    plan: MemoryPlan
    origins: Sequence[Origin]
    """The source node of each step that a profile times. A loop's kernels count for the loop."""


class EntryWriter:
    """Writes the entry points of one program, which share their weights and their checks."""

    def __init__(self, kernel_for: Callable[[plan.Call], KernelCall]) -> None:
        self.kernel_for, self.weights = kernel_for, WeightBlock()
        self.failures: dict[Failure, int] = {}
        """The number by which the code reports each failed check."""
        self.declarations: dict[str, str] = {}
        self._functions: list[str] = []

    def write(self, symbol: str, memory_plan: MemoryPlan) -> Entry:
        body = _Body(self, memory_plan)
        parameters = "uf_tensor *const *tensors, uf_state *state"
        self._functions += [
            f"static uf_status {symbol}_body(uf_context *context, uf_thread *thread, {parameters})",
            "{",
            *body.lines,
            "}",
            f"uf_status {symbol}(uf_context *context, {parameters}) {{",
            "  context->threads->context = context;",
            f"  uf_status status = {symbol}_body(context, context->threads, tensors, state);",
            "  uf_release_all(context->threads);",
            "  return status;",
            "}",
        ]
        return Entry(symbol, memory_plan, [*body.origins])

    def source(self) -> str:
        lines = ['#include "support.h"', *self.declarations.values(), *self._functions, ""]
        return "\n".join(lines)


class _Body:
    def __init__(self, writer: EntryWriter, memory_plan: MemoryPlan) -> None:
        self._writer, self._plan, self._depth = writer, memory_plan, 1
        self.lines: list[str] = []
        self.origins: dict[Origin, int] = {}
        self._origin = Origin()
        self._size = SizeWriter(self._emit, {})
        self._pointers: dict[Value | Arena | Heap, str] = {}
        self._take_inputs()
        self._steps(memory_plan.checks)
        self._take_outputs()
        self._allocate_arenas()
        self._emit("if (profile) profile(context, -1);")
        for step in memory_plan.steps:
            is_timed = isinstance(step, plan.Call | plan.Branch | plan.Loop)
            self._origin = getattr(step, "node").origin if is_timed else Origin()  # noqa: B009
            self._steps([step])
        self._commit()

    def _emit(self, line: str) -> None:
        self.lines.append("  " * self._depth + line)

    @contextmanager
    def _block(self, start: str) -> Iterator[None]:
        self._emit(f"{start} {{")
        self._depth += 1
        with self._size.block():
            yield
        self._depth -= 1
        self._emit("}")

    def _declare(self, buffer: Value | Arena | Heap, address: str) -> None:
        self._pointers[buffer] = name = f"p{len(self._pointers)}"
        self._emit(f"char *{name} = {address};")

    def _take_inputs(self) -> None:
        """Give each symbol the size of its first axis, and check all other axes."""
        memory_plan, axes = self._plan, list[tuple[Dim, str]]()
        self._emit("char *weights = context->weights;")
        self._emit("void (*profile)(uf_context *, int32_t) = context->after_kernel;")
        for i, value in enumerate(memory_plan.inputs):
            self._emit(f"if (tensors[{i}]->rank != {value.rank}) return UF_WRONG_INPUT;")
            self._declare(value, f"tensors[{i}]->data")
            axes += [(n, f"tensors[{i}]->shape[{a}]") for a, n in enumerate(value.shape)]
        for i, (old, _) in enumerate(memory_plan.states):
            self._declare(old, f"state[{i}].data")
            axes += [(n, f"state[{i}].shape[{a}]") for a, n in _dynamic_axes(old)]
        if memory_plan.seed is not None:
            self._declare(memory_plan.seed, "(char *)&context->seed")
        others = []
        for size, given in axes:
            if isinstance(size, Symbolic) and size.is_symbol and not self._size.is_defined(size):
                self._emit(f"if ((uint64_t){given} > {dims.UNBOUNDED}) return UF_WRONG_INPUT;")
                self._size.define(size, given)
            else:
                others.append((size, given))
        for size, given in others:
            self._emit(f"if ({given} != {self._size(size)}) return UF_WRONG_INPUT;")
        for symbol, formula in memory_plan.formulas.items():
            self._size.define(symbol, self._size(formula))

    def _take_outputs(self) -> None:
        """The caller may have guessed their shapes. It learns the right ones from a refusal."""
        memory_plan, mismatches = self._plan, list[str]()
        given = [x for x in memory_plan.outputs if x not in memory_plan.results]
        self._report_shapes(given)
        for i, value in enumerate(given, len(memory_plan.inputs)):
            self._declare(value, f"tensors[{i}]->data")
            mismatches += [
                f"tensors[{i}]->shape[{a}] != {self._size(n)}" for a, n in _dynamic_axes(value)
            ]
        for mismatch in mismatches:
            self._emit(f"if ({mismatch}) return UF_WRONG_OUTPUT;")

    def _report_shapes(self, outputs: Sequence[Value]) -> None:
        every = self._plan.outputs
        starts = dict(zip(every, itertools.accumulate((x.rank for x in every), initial=0)))  # noqa: B905
        for value in outputs:
            for axis, size in _dynamic_axes(value):
                self._emit(f"context->shapes[{starts[value] + axis}] = {self._size(size)};")

    def _allocate_arenas(self) -> None:
        self._emit("int64_t bytes = 0;")
        starts: dict[Arena, str] = {}
        for arena, size in self._plan.arenas.items():
            starts[arena] = f"start{len(starts)}"
            self._emit(f"int64_t {starts[arena]} = bytes;")
            self._emit(f"bytes += uf_maximum({self._size(size)}, 0);")
        self._emit("char *arenas = uf_scratch(thread, bytes);")
        self._emit("if (!arenas) return UF_OUT_OF_MEMORY;")
        for arena, start in starts.items():
            self._declare(arena, f"arenas + {start}")
        for place in self._plan.places.values():
            if isinstance(place.buffer, Heap) and place.buffer not in self._pointers:
                self._declare(place.buffer, "0")

    def _commit(self) -> None:
        """Nothing can fail any more, so the state takes its shapes and the caller its results."""
        for i, (old, new) in enumerate(self._plan.states):
            for axis, size in _dynamic_axes(old):
                if new.shape[axis] != size:
                    self._emit(f"state[{i}].shape[{axis}] = {self._size(new.shape[axis])};")
        for i, value in enumerate(self._plan.results):
            self._emit(f"uf_hand_over(thread, {self._address(value)}, context->results + {i});")
        self._emit("return UF_OK;")

    def _address(self, operand: Value | Packed) -> str:
        if isinstance(operand, Packed):
            return f"weights + {self._writer.weights.offset(operand)}"
        place = self._plan.places[operand]
        if isinstance(place.buffer, Value) and place.buffer not in self._pointers:
            return self._address(Packed(place.buffer, place.buffer.type))  # It is a constant.
        pointer = self._pointers[place.buffer]
        return pointer if place.offset == 0 else f"{pointer} + {self._size(place.offset)}"

    def _element(self, value: Value, position: int = 0, type: str = "int64_t") -> str:
        return f"(({type} *)({self._address(value)}))[{position}]"

    def _steps(self, steps: Sequence[plan.Step]) -> None:
        for step in steps:
            match step:
                case plan.Call():
                    with located(step.node.origin):
                        self._call(step)
                case plan.Copy(source, target):
                    to, at = map(self._address, (target, source))
                    size = self._size(source.type.nbytes)
                    move = f"__builtin_memmove({to}, {at}, {size})"
                    self._emit(f"if ({size} > 0 && {to} != {at}) {move};")
                case plan.Check(conditions):
                    for condition in conditions:
                        self._check(condition.zero, condition.failure)
                case plan.CheckRoom():
                    self._check_room()
                case plan.ReadSizes(node):
                    for position, symbol in enumerate(node.op.defines):
                        self._size.define(symbol, self._element(node.inputs[0], position))
                case plan.SetSizes(sizes):
                    self._set_sizes(sizes)
                case plan.Allocate(heap, size):
                    allocate = "uf_allocate_result" if heap.is_result else "uf_allocate"
                    call = f"{self._pointers[heap]} = {allocate}(thread, {self._size(size)})"
                    self._emit(f"if (!({call})) return UF_OUT_OF_MEMORY;")
                case plan.Release(heap):
                    self._emit(f"uf_release(thread, {self._pointers[heap]});")
                case plan.Move(source_heap, target_heap):
                    self._emit(f"{self._pointers[target_heap]} = {self._pointers[source_heap]};")
                case plan.Borrow(heap, source):
                    self._emit(f"{self._pointers[heap]} = {self._address(source)};")
                case plan.Branch():
                    self._branch(step)
                case plan.Loop():
                    self._loop(step)
                case _:
                    raise NotImplementedError(step)

    def _call(self, step: plan.Call) -> None:
        kernel, outputs = self._writer.kernel_for(step), () if step.in_place else step.node.outputs
        pointers = [*map(self._address, (*kernel.operands, *outputs))]
        sizes = [*map(self._size, kernel.sizes)]
        types = ["uf_task *"] * len(kernel.tasks) + ["char *"] * len(pointers)
        signature = ", ".join(["uf_thread *", *types, *["int64_t"] * len(sizes)])
        self._writer.declarations |= {task: f"uf_task {task};" for task in kernel.tasks}
        self._writer.declarations[kernel.symbol] = f"int32_t {kernel.symbol}({signature});"
        arguments = ", ".join(["thread", *kernel.tasks, *pointers, *sizes])
        self._emit(f"if ({kernel.symbol}({arguments})) return UF_OUT_OF_MEMORY;")
        number = self.origins.setdefault(self._origin, len(self.origins))
        self._emit(f"if (profile) profile(context, {number});")

    def _check(self, zero: Dim, failure: Failure) -> None:
        number = self._writer.failures.setdefault(failure, len(self._writer.failures))
        report = f"context->failed_check = {number}, UF_FAILED_CHECK"
        self._emit(f"if ({self._size(zero)}) return {report};")

    def _check_room(self) -> None:
        """Every state says how much it wants, so that the caller can enlarge them all at once."""
        self._report_shapes(self._plan.results)
        self._emit("bool is_full = false;")
        for i, (old, new) in enumerate(self._plan.states):
            if new.shape != old.shape and 0 not in old.shape:
                self._emit(f"state[{i}].wanted_bytes = {self._size(new.type.nbytes)};")
                self._emit(f"is_full |= state[{i}].wanted_bytes > state[{i}].bytes;")
        for i, value in enumerate(self._plan.results):
            size = self._size(value.type.nbytes)
            self._emit(f"is_full |= {size} > context->results[{i}].most_bytes;")
        self._emit("if (is_full) return UF_NO_ROOM;")

    def _set_sizes(self, sizes: Sequence[tuple[Symbolic, Dim]]) -> None:
        """All new values follow from the old ones, so none is assigned before all are known."""
        if not sizes:
            return
        with self._block(""):
            values = [self._size(size) for _, size in sizes]
            self._emit(f"const int64_t next[] = {{{', '.join(values)}}};")
            for i, (symbol, _) in enumerate(sizes):
                self._emit(f"{self._size(symbol)} = next[{i}];")

    def _branch(self, step: plan.Branch) -> None:
        for symbol in step.node.op.defines:
            self._size.define(symbol, "0")
        with self._block(f"switch ({self._element(step.node.inputs[0])})"):
            for number, block in enumerate(step.blocks):
                is_last = number == len(step.blocks) - 1
                with self._block("default:" if is_last else f"case {number}:"):
                    self._steps(block.steps)
                    self._emit("break;")

    def _loop(self, step: plan.Loop) -> None:
        first_sizes = plan.open_sizes(step.node, step.node.inputs)
        for symbol, value in [(symbol, self._size(size)) for symbol, size in first_sizes]:
            self._size.define(symbol, value)
        with self._block("for (;;)"):
            is_interrupted = "context->is_interrupted && context->is_interrupted(context)"
            if step.is_interruptible:
                self._emit(f"if ({is_interrupted}) return UF_INTERRUPTED;")
            self._steps(step.condition.steps)
            self._emit(f"if (!{self._element(step.condition.results[0], type='char')}) break;")
            self._steps(step.body.steps)


def _dynamic_axes(value: Value) -> list[tuple[int, Symbolic]]:
    return [(axis, size) for axis, size in enumerate(value.shape) if isinstance(size, Symbolic)]
