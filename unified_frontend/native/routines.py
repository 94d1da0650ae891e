"""Turns a kernel's PrimFunc into a routine: plain functions that need nothing of TVM's runtime.

Tensors become pointers, large scratch buffers come from `uf_scratch`, and the body of each parallel
loop becomes a task for `uf_launch`. `support.h` declares both.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import tirx

from ..codegen.expressions import Expr, dtype_of, int64, product
from ..codegen.kernel import APART, HANDWRITTEN, ON_STACK, Launch
from ..ir import Dim, Symbolic, Value
from ..system.memory import ALIGNMENT

_LEAST_ON_HEAP = 1024  # bytes
_ANY_VALUE = 15  # This field of a `TVMFFIAny` holds a pointer or an integer.


@dataclass(frozen=True)
class Routine:
    """`functions` has the kernel, and then its tasks. See `KernelCall` for its parameters."""

    functions: Sequence[tirx.PrimFunc]
    sizes: Sequence[Dim]
    scratch_bytes: int
    """A bound on the scratch memory of fixed size that one thread holds in it, off the stack."""


def as_routine(launch: Launch, outputs: Sequence[Value], index_bits: int) -> Routine:
    function, count = _as_loops(launch.function), len(launch.operands)
    params = [*function.params]
    passed = params[count : count + len(launch.sizes)]
    tensors = [*params[:count], *params[count + len(passed) :]]
    sizes: dict[Any, Dim] = {}
    for tensor, value in zip(tensors, (*launch.operands, *outputs), strict=True):
        pairs = zip(tensor.shape, value.type.shape, strict=True)
        sizes |= {variable: size for variable, size in pairs if isinstance(size, Symbolic)}
    sizes |= zip(passed, launch.sizes, strict=True)
    writer = _Writer({tensor: _handle("data") for tensor in tensors}, index_bits)
    body = writer.statement(function.body)
    used = [*tirx.analysis.undefined_vars(body)]
    views = [tirx.DeclBuffer(x, data=writer.pointers[x]) for x in used if x in writer.pointers]
    parameters = [writer.thread, *writer.tasks, *writer.pointers.values(), *sizes]
    functions = [_function(parameters, [*views, body]), *writer.tasks.values()]
    return Routine(functions, [*sizes.values()], writer.scratch_bytes)


def _as_loops(function: Any) -> Any:
    """Remove the blocks that TVM's scheduling needs."""
    if HANDWRITTEN in function.attrs:
        return function.with_body(function.body.block.body)
    passes = tvm.s_tir.transform
    to_loops = [
        passes.LowerInitBlock(),
        passes.PlanAndUpdateBufferAllocationLocation(),
        passes.ConvertBlocksToOpaque(),
        passes.LowerOpaqueBlock(),
        tirx.transform.FlattenBuffer(),
    ]
    return tvm.transform.Sequential(to_loops)(tvm.IRModule({"main": function}))["main"]


class _Writer:
    def __init__(self, pointers: dict[Any, Expr], index_bits: int) -> None:
        self._index_bits = index_bits
        self.pointers, self.thread, self.scratch_bytes = pointers, _handle("thread"), 0
        self.tasks: dict[Expr, tirx.PrimFunc] = {}
        """TIR cannot take a function's address, so the kernel has a parameter for each task."""

    def statement(self, old: Any) -> Any:
        match old:
            case tirx.SeqStmt():
                return self._sequence(old.seq)
            case tirx.For() if old.kind == tirx.ForKind.PARALLEL:
                return self._launch(old)
            case tirx.For():
                return self._loop(old)
            case tirx.While():
                return tirx.While(old.condition, self.statement(old.body))
            case tirx.IfThenElse():
                other = None if old.else_case is None else self.statement(old.else_case)
                return tirx.IfThenElse(old.condition, self.statement(old.then_case), other)
            case tirx.AttrStmt():
                body = self.statement(old.body)
                return _outlined("inner", body) if old.attr_key == APART else body
            case tirx.DeclBuffer():
                return tirx.DeclBuffer(old.buffer, data=self.pointers[old.data.args[0]])
        return old

    def _loop(self, old: Any) -> Any:
        """Give a loop a 32-bit counter where indices have 32 bits, so that LLVM narrows them."""
        body, variable = self.statement(old.body), old.loop_var
        if self._index_bits == 64 or dtype_of(variable) == "int32":
            return tirx.For(variable, old.min, old.extent, old.kind, body)
        counter, extent = tirx.Var("i", "int32"), tirx.Cast("int32", old.extent)
        numbered = tirx.SeqStmt([tirx.Bind(variable, tirx.Cast("int64", counter) + old.min), body])
        return tirx.For(counter, tirx.IntImm("int32", 0), extent, old.kind, numbered)

    def _sequence(self, statements: Sequence[Any]) -> Any:
        new, releases = [], list[Any]()
        for old in statements:
            if type(old) is tirx.BufferStore:
                new.append(old)
            elif type(old) is tirx.AllocBuffer and (size := self._heap_bytes(old)) is not None:
                data = tirx.buffer_data(old.buffer)
                scratch = tirx.call_extern("handle", "uf_scratch", self.thread, size)
                new += [tirx.DeclBuffer(old.buffer, data=scratch), _fail_if(tirx.isnullptr(data))]
                release = tirx.call_extern("int32", "uf_release", self.thread, data)
                releases.insert(0, tirx.Evaluate(release))
            else:
                new.append(self.statement(old))
        return tirx.SeqStmt([*new, *releases])

    def _heap_bytes(self, allocation: Any) -> Expr | None:
        """Return the size of a buffer, or `None` if it belongs on the stack."""
        buffer = allocation.buffer
        shape = [*buffer.shape]
        is_fixed = all(isinstance(size, tirx.IntImm) for size in shape)
        if is_fixed and (shape[0].value == 1 or ON_STACK in allocation.annotations):
            return None
        itemsize = tvm.DataType(str(buffer.dtype)).itemsize
        if not is_fixed:
            return int64(product(shape) * itemsize)
        size = math.prod(size.value for size in shape) * itemsize
        if 0 < size < _LEAST_ON_HEAP:
            return None
        self.scratch_bytes += size + ALIGNMENT
        return int64(size)

    def _launch(self, loop: Any) -> Any:
        """Move the loop into a task, which reads what it needs from an array of captures."""
        caller, self.thread = self.thread, _handle("thread")
        body = self.statement(loop.body)
        thread, self.thread = self.thread, caller
        captured = _free_variables(body, [thread, loop.loop_var])
        array, task = _handle("captures"), _handle("task")
        stores = [tirx.Bind(array, tirx.tvm_stack_alloca("tvm_ffi_any", max(len(captured), 1)))]
        loads, views = [], []
        for position, item in enumerate(captured):
            is_buffer = isinstance(item.ty, tirx.BufferType)
            variable = _handle("data") if is_buffer else item
            value = tirx.buffer_data(item) if is_buffer else item
            stores.append(tirx.Evaluate(tirx.tvm_struct_set(array, position, _ANY_VALUE, value)))
            load = tirx.tvm_struct_get(array, position, _ANY_VALUE, variable.ty)
            loads.append(tirx.Bind(variable, load))
            if is_buffer:
                views.append(tirx.DeclBuffer(item, data=variable))
        begin, end, step = (tirx.Var(name, "int64") for name in ("begin", "end", "step"))
        numbered = tirx.SeqStmt([tirx.Bind(loop.loop_var, begin + step), body])
        steps = tirx.For(step, int64(0), end - begin, tirx.ForKind.SERIAL, numbered)
        scope = _outlined("task", _joined(*views, steps))
        self.tasks[task] = _function([thread, array, begin, end], [*loads, scope])
        status = tirx.call_extern("int32", "uf_launch", caller, task, array, loop.extent)
        return _joined(*stores, _fail_if(tirx.NE(status, tirx.IntImm("int32", 0))))


def _free_variables(body: Any, defined: Sequence[Expr]) -> list[Any]:
    """List the variables and buffers from outside, and the variables in those buffers' shapes."""
    free = tirx.analysis.undefined_vars(body, defined)
    sizes = [tirx.Evaluate(x.shape[0]) for x in free if isinstance(x.ty, tirx.BufferType)]
    return [*tirx.analysis.undefined_vars(_joined(*sizes, body), defined)]


def _outlined(name: str, body: Any) -> Any:
    """Have TVM make a function whose pointers are `noalias`, and that LLVM does not inline."""
    scope = tirx.AttrStmt(0, "compute_scope", tvm.ir.StringImm(name), body)
    # TVM's debug location stays in that function until a loop sets another, and LLVM checks it.
    once = tirx.Var("once", "int64"), int64(0), int64(1), tirx.ForKind.SERIAL
    return tirx.SeqStmt([scope, tirx.For(*once, tirx.Evaluate(0))])


def _handle(name: str) -> Expr:
    return tirx.Var(name, "handle")


def _joined(*statements: Any) -> Any:
    return statements[0] if len(statements) == 1 else tirx.SeqStmt(statements)


def _fail_if(condition: Expr) -> Any:
    """Make the function return -1."""
    return tirx.IfThenElse(condition, tirx.Evaluate(tirx.tvm_throw_last_error()), None)


def _function(parameters: Sequence[Expr], statements: Sequence[Any]) -> tirx.PrimFunc:
    function = tirx.PrimFunc(parameters, _joined(*statements), tvm.ir.PrimType("int32"))
    return function.with_attr("tirx.noalias", True)
