"""Writes a PrimFunc statement by statement: buffers, loops and variables."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, cast

import tvm
from tvm import tirx

from ..ir import Dim, DType, Op, Symbolic, TensorType, Value, ops
from ..plan import Packed
from .expressions import (
    Expr,
    Index,
    Int,
    Lanes,
    P,
    Position,
    dtype_of,
    int64,
    is_int,
    lanes,
    plus,
    product,
    ravel,
    shuffle,
    size_expression,
    splat,
    unravel,
    vector,
    width,
)

OPAQUE = 8
"""The operator pattern that TVM's fusion leaves alone."""

HANDWRITTEN = "unified_frontend.handwritten"
"""Marks a PrimFunc that needs none of TVM's scheduling passes."""

APART = "unified_frontend.apart"
"""Marks a block that native code makes a function of its own."""

ON_STACK = "disable_lower_builtin"
"""Marks a scratch buffer that stays on the stack."""

_STACK_ELEMENTS = 4096

Argument: TypeAlias = Value | Packed
Statements: TypeAlias = AbstractContextManager[None]
"""The statements that are emitted inside its `with`."""


@dataclass(frozen=True)
class Launch:
    """A PrimFunc that takes these operands, then these sizes, and then the node's outputs."""

    name: str
    function: tirx.PrimFunc
    operands: Sequence[Argument]
    sizes: Sequence[Dim] = ()
    in_place: bool = False
    """The outputs are the first operands themselves, and no further parameters."""

    def unfoldable(self) -> Launch:
        """Add a size that it ignores, so that TVM's `FoldConstant` never runs it on the host."""
        old, count = self.function, len(self.operands)
        params = [*old.params[:count], tirx.Var("unused", "int64"), *old.params[count:]]
        function = tirx.PrimFunc(params, old.body, old.ret_type, attrs=old.attrs)
        return replace(self, function=function, sizes=(0, *self.sizes))


@dataclass(frozen=True)
class Work:
    """A loop is worth its threads in those calls in which the product of `sizes` is `enough`."""

    sizes: Sequence[Dim]
    enough: int


Parallel: TypeAlias = bool | Work


def kernel_name(op: Op) -> str:
    name = op.fn.name if isinstance(op, ops.Elementwise) else type(op).__name__
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()


class Scope:
    """What formulas are written in: the sizes of a PrimFunc, and a way to name a value.

    Each symbolic size of a buffer is one variable, whatever expression it is in the graph.
    """

    on_device = False
    """Whether the code becomes a GPU's C, which has no 128-bit integers and overloads functions."""

    def __init__(self) -> None:
        self._variables: dict[Symbolic, Expr] = {}
        self.passed: dict[Symbolic, Expr] = {}
        """The symbols and abbreviations that no buffer's shape gives, so that the call has to."""

    def declare(self, shape: Sequence[Dim]) -> list[Int]:
        for dim in shape:
            if isinstance(dim, Symbolic) and dim not in self._variables:
                self._variables[dim] = tirx.Var("n", "int64")
        return self.shape(shape)

    def size(self, dim: Dim) -> Int:
        if not isinstance(dim, Symbolic):
            return dim
        if dim in self._variables:
            return self._variables[dim]
        return size_expression(dim, self._symbol)

    def shape(self, shape: Sequence[Dim]) -> list[Int]:
        return [self.size(dim) for dim in shape]

    def _symbol(self, symbol: Symbolic) -> Expr:
        if symbol in self._variables:
            return self._variables[symbol]
        return self.passed.setdefault(symbol, tirx.Var("n", "int64"))

    def let(self, value: P) -> P:
        """`value`, computed once however often it is used, where this scope can arrange that."""
        return value


def held_as(dtype: DType | str) -> str:
    """The type of an element inside a kernel. A bfloat16 is its bits: TVM's own skips roundings."""
    return "uint16" if str(dtype) == "bfloat16" else str(dtype)


@dataclass(frozen=True)
class Memory:
    """A tensor in memory, as an `Element` that can also be written."""

    kernel: Kernel
    flat: Any
    shape: Sequence[Int]
    is_boolean: bool = False
    """Whether `flat` holds booleans as bytes, since LLVM would pack a vector of them into bits."""
    start: Int = 0

    def __call__(self, index: Index) -> Expr:
        return self[ravel(index, self.shape)]

    def __getitem__(self, offset: Position) -> Expr:
        if isinstance(offset, Lanes) and is_int(offset.stride, -1):  # TVM would load lane by lane
            forwards = self[Lanes(offset.base - (offset.count - 1), offset.count)]
            return shuffle([forwards], reversed(range(offset.count)))
        element = tirx.BufferLoad(self.flat, [int64(plus(offset, self.start))])
        if not self.is_boolean:
            return element
        return tirx.NE(element, splat(tirx.IntImm("int8", 0), width(element)))

    def __setitem__(self, offset: Position, value: Expr) -> None:
        offset = int64(plus(offset, self.start))
        value = tirx.Cast(vector("int8", width(value)), value) if self.is_boolean else value
        self.kernel.emit(tirx.BufferStore(self.flat, splat(value, width(offset)), [offset]))

    def store(self, index: Index, value: Expr) -> None:
        self[ravel(index, self.shape)] = value

    def reshaped(self, shape: Sequence[Int]) -> Memory:
        return replace(self, shape=shape)

    def shifted(self, offset: Int) -> Memory:
        return replace(self, start=self.kernel.let(self.start + offset))

    def row(self, position: Int) -> Memory:
        """`memory[position, ...]`."""
        return self.shifted(position * product(self.shape[1:])).reshaped(self.shape[1:])


class Variable:
    """A scalar or a vector that can be assigned to. LLVM keeps it in a register."""

    def __init__(self, kernel: Kernel, value: Expr) -> None:
        # Not a buffer of vectors: TVM would reuse it for vectors of another width, and then fail.
        self._slot = kernel.scratch(dtype_of(value), width(value))
        self._lanes = int64(lanes(0, width(value)))
        self.value = value

    @property
    def value(self) -> Expr:
        return self._slot[self._lanes]

    @value.setter
    def value(self, value: Expr) -> None:
        self._slot[self._lanes] = value


class Kernel(Scope):
    """Declare the outputs on creation, and every input before any size is asked for."""

    def __init__(self, outputs: Sequence[TensorType], *, threaded: Parallel = False) -> None:
        """`threaded` decides for the loops that are simply `parallel`."""
        super().__init__()
        self.is_threaded, self._threaded = bool(threaded), threaded
        self._blocks: list[list[Any]] = [[]]
        self._operands: list[Argument] = []
        self._inputs: list[tuple[TensorType, Memory]] = []
        self._outputs: list[tuple[TensorType, Memory]] = []
        self._tokens: list[Expr] = []
        self.outputs = [self._parameter(type, self._outputs) for type in outputs]

    def input(self, operand: Argument) -> Memory:
        self._operands.append(operand)
        return self._parameter(operand.type, self._inputs)

    def add_token(self) -> None:
        """Take one more output, which may be on any device, since the kernel never looks at it."""
        self._tokens.append(tirx.Var("token", "handle"))

    def _parameter(self, type: TensorType, params: list[tuple[TensorType, Memory]]) -> Memory:
        params.append((type, self._memory(type.dtype, self.declare(type.shape))))
        return params[-1][1]

    def _memory(self, dtype: DType | str, shape: Sequence[Int], scope: str = "global") -> Memory:
        name, count = held_as(dtype), int64(product(shape))
        flat = tirx.decl_buffer(
            [count], name.replace("bool", "int8"), "flat", scope=scope, layout=None
        )
        return Memory(self, flat, shape, name.startswith("bool"))

    def scratch(self, dtype: DType | str, *shape: Int) -> Memory:
        """Memory for the enclosing block: on the stack if it is small, else from a pool."""
        count, memory = product(shape), self._memory(dtype, shape)
        on_stack = isinstance(count, int) and 1 < count <= _STACK_ELEMENTS
        annotations = {ON_STACK: int64(1)} if on_stack else {}
        self.emit(tirx.AllocBuffer(memory.flat, annotations=annotations))
        return memory

    def host_word(self) -> Memory:
        """One int64 on the host's stack. In a GPU's function, TVM puts `scratch` on the device."""
        memory = self._memory("int64", [1])
        self.emit(tirx.DeclBuffer(memory.flat, data=tirx.tvm_stack_alloca("shape", 1)))
        return memory

    def variable(self, value: Int) -> Variable:
        return Variable(self, int64(value))

    def let(self, value: P) -> P:
        # Not `Bind`: TVM's analyzer substitutes those, in time exponential in a chain's length,
        # and its simplifier then applies the algebra of real numbers to floats.
        if isinstance(value, Lanes):
            return cast(P, replace(value, base=self.let(value.base)))
        return value if isinstance(value, int | tirx.Var) else cast(P, self.variable(value).value)

    def emit(self, statement: tirx.Stmt) -> None:
        self._blocks[-1].append(statement)

    @contextmanager
    def _nested(self, wrap: Callable[[tirx.Stmt], tirx.Stmt]) -> Iterator[None]:
        self._blocks.append([])
        yield
        body = _sequence(self._blocks.pop())
        self.emit(wrap(body))

    @contextmanager
    def loop(self, count: Int, *, start: Int = 0, parallel: Parallel = False) -> Iterator[Int]:
        if is_int(count, 1):
            yield start
            return
        parallel = self._threaded if parallel is True else self.is_threaded and parallel
        if not isinstance(parallel, Work):
            with self._for(count, parallel) as i:
                yield i + start
            return
        # A parallel loop of one step starts no thread, and that step then does all the work.
        is_worth = self.let(int64(product(self.shape(parallel.sizes))) >= parallel.enough)
        shared = self.let(tirx.Select(is_worth, int64(count), int64(1)))
        own = self.let(tirx.Select(is_worth, int64(1), int64(count)))
        with self._for(shared, is_parallel=True) as i, self._for(own, is_parallel=False) as j:
            yield i + j + start

    @contextmanager
    def _for(self, count: Int, is_parallel: bool) -> Iterator[Expr]:
        i, kind = (
            tirx.Var("i", "int64"),
            tirx.ForKind.PARALLEL if is_parallel else tirx.ForKind.SERIAL,
        )
        with self._nested(lambda body: tirx.For(i, int64(0), int64(count), kind, body)):
            yield i

    @contextmanager
    def loops(self, shape: Sequence[Int], *, parallel: Parallel = False) -> Iterator[list[Int]]:
        """Every index of a shape. Threads share out as many leading axes as give them enough."""
        shared = _shared_axes(shape) if parallel and self.is_threaded else 0
        with ExitStack() as stack:
            task = stack.enter_context(self.loop(product(shape[:shared]), parallel=parallel))
            index = [self.let(i) for i in unravel(task, shape[:shared])]
            yield index + [stack.enter_context(self.loop(size)) for size in shape[shared:]]

    def apart(self) -> Statements:
        """Give a hot loop all registers. LLVM would prefer what is nested deeper beside it."""
        return self._nested(lambda body: tirx.AttrStmt(0, APART, int64(1), body))

    def when(self, condition: Expr) -> Statements:
        return self._nested(lambda body: tirx.IfThenElse(condition, body, None))

    def otherwise(self) -> Statements:
        """The other branch of the `when` that has just ended."""
        first = self._blocks[-1].pop()
        return self._nested(lambda body: tirx.IfThenElse(first.condition, first.then_case, body))

    def repeat_while(self, condition: Expr) -> Statements:
        return self._nested(lambda body: tirx.While(condition, body))

    def require(self, condition: ops.Require, kind: str = "ValueError") -> None:
        """Raise an error of this kind unless the condition holds."""
        holds, text = tirx.EQ(int64(self.size(condition.zero)), int64(0)), tvm.ir.StringImm
        self.emit(tirx.AssertStmt(holds, text(kind), [text(condition.failure.message)]))

    def stop_for_signals(self) -> None:
        """Run Python's signal handlers, and fail with the exception if one raises any."""
        is_quiet = tirx.EQ(
            tirx.call_extern("int32", "TVMFFIEnvCheckSignals"), tirx.IntImm("int32", 0)
        )
        text = tvm.ir.StringImm
        self.emit(tirx.AssertStmt(is_quiet, text("EnvErrorAlreadySet"), [text("a signal")]))

    def stop_for_signals_at_times(self) -> None:
        """Poll on about one call in 16, since polling takes the GIL."""
        now = self.scratch("int64", 2)
        clock = tirx.call_extern("int32", "gettimeofday", tirx.address_of(now[0]), int64(0))
        self.emit(tirx.Evaluate(clock))
        with self.when(tirx.EQ(now[1] & int64(15), int64(0))):
            self.stop_for_signals()

    def finish(self, name: str, *, in_place: bool = False, on_host: bool = False) -> Launch:
        body, params = _sequence(self._blocks.pop()), [*self._inputs, *self._outputs]
        flats = [memory.flat for _, memory in params]
        buffers = [_buffer(type, memory) for type, memory in params]
        count = len(self._inputs)
        # TVM's Relax passes expect a root block.
        whole = (
            _declared(flats, [*map(tirx.buffer_data, buffers)], body) if flats else _on_cpu(body)
        )
        root = tvm.s_tir.SBlock([], [], [], "root", whole)
        function = tirx.PrimFunc(
            [*buffers[:count], *self.passed.values(), *buffers[count:], *self._tokens],
            tvm.s_tir.SBlockRealize([], True, root),
        )
        attributes = {"tirx.noalias": True, "tirx.is_scheduled": True, "op_pattern": OPAQUE}
        function = function.with_attr({**attributes, "s_tir": True, HANDWRITTEN: True})
        function = function.with_attr("tirx.is_host_func", True) if on_host else function
        return Launch(name, function, self._operands, tuple(self.passed), in_place)


def _declared(buffers: Sequence[Any], pointers: Sequence[Expr], body: Any) -> Any:
    pairs = zip(buffers, pointers, strict=True)
    return _sequence([*(tirx.DeclBuffer(buffer, data=pointer) for buffer, pointer in pairs), body])


def _on_cpu(body: Any) -> Any:
    """Tells TVM where scratch memory is, in a function without a tensor that would."""
    for key, number in (("device_id", 0), ("device_type", 1)):
        body = tirx.AttrStmt("default", key, tirx.IntImm("int32", number), body)
    return body


def _buffer(type: TensorType, memory: Memory) -> Any:
    shape = [*map(int64, memory.shape)]
    return tirx.decl_buffer(
        shape, type.dtype.name, "tensor", data_alignment=type.dtype.itemsize, layout=None
    )


def _sequence(statements: Sequence[Any]) -> Any:
    if not statements:
        return tirx.Evaluate(0)
    return statements[0] if len(statements) == 1 else tirx.SeqStmt(statements)


def _shared_axes(shape: Sequence[Int]) -> int:
    tasks = 1
    for axis, size in enumerate(shape):
        if tasks >= 64:
            return axis
        tasks *= size if isinstance(size, int) else 1
    return len(shape)
