"""Branches and loops, as private Relax functions, so that their caller stays one dataflow block.

Values cross into those functions in tuples that Relax sees as plain objects: it then checks their
shapes once, where they are unpacked, and not at each level of a recursion.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tvm import relax, tirx

from ..codegen.sequential import copy_kernel
from ..ir import Node, Value
from ..ir.names import PRIVATE
from ..plan import Block, Branch, Loop
from .function import Expr, Function, Module, closed_on_error

EmitBlock: TypeAlias = Callable[[Function, Block, Sequence[Expr]], list[Expr]]
"""Emits a block on these arguments, and gives its results."""

_ANY = relax.AnyType()
_PROGRESS = relax.TupleType([relax.TensorType((), "bool"), _ANY])
"""Whether a loop goes on, and its carried values."""


class _Closure:
    """What the regions of a node read from outside, packed by the caller and unpacked inside."""

    def __init__(self, caller: Function, node: Node) -> None:
        self.module = caller.module
        captures = dict.fromkeys(node.reads[len(node.inputs) :])
        self.values = [value for value in captures if value in caller.values]
        known = (node.symbols - {*node.op.defines}) & caller.symbols.keys()
        self.symbols = sorted(known, key=str)
        tensors = relax.Tuple([caller[value] for value in self.values])
        self.packed = caller.emit(relax.Tuple([caller.shape(self.symbols), tensors]))

    def outline(self, name: str, count: int, body: Callable[..., Expr]) -> Expr:
        """A function of the closure and `count` objects that gives `body(function, *objects)`."""
        function = Function(self.module)
        closure, *objects = (relax.Var(name, _ANY) for name in ("closure", "carried")[: count + 1])
        scope = function.builder.function(PRIVATE + name, [closure, *objects], private=True)
        with closed_on_error(function.builder), scope:
            with function.builder.dataflow():
                parts = function.match(closure, relax.TupleType([_ANY, _ANY]))
                function.bind_sizes(self.symbols, function.emit(parts[0]))
                tensors = function.unpack(function.emit(parts[1]), [v.type for v in self.values])
                function.values.update(zip(self.values, tensors, strict=True))
                result = function.builder.emit_output(body(function, *objects))
            return function.builder.emit_func_output(result)


def _opaque(function: Function, values: Sequence[Expr]) -> Expr:
    return function.match(relax.Tuple(list(values)), _ANY)


def _define(
    module: Module, name: str, params: Sequence[Expr], type: Any, body: Callable[[Expr], Expr]
) -> Expr:
    """A function that may call itself: `body` gets its global name."""
    signature = relax.Function.create_empty(params, type)
    handle = module.builder.add_func(
        signature.with_attr("distinct", module.names(name)), PRIVATE + name
    )
    module.builder.update_func(
        handle, module.builder.normalize(relax.Function(params, body(handle), type))
    )
    return handle


def _results(function: Function, node: Node, packed: Expr) -> list[Expr]:
    function.define(node.op.defines)
    return function.unpack(packed, [value.type for value in node.outputs])


def lower_branch(caller: Function, step: Branch, emit: EmitBlock) -> list[Expr]:
    node, closure = step.node, _Closure(caller, step.node)

    def branch(block: Block) -> Expr:
        return closure.outline("branch", 0, lambda inner: _opaque(inner, emit(inner, block, [])))

    *branches, default = map(branch, step.blocks)
    index = tirx.Var("index", "int64")
    params = [relax.Var("choice", relax.ShapeType([index])), relax.Var("closure", _ANY)]

    def choose(_: Expr) -> Expr:
        chosen = default(params[1])
        for number, function in enumerate(branches):
            chosen = relax.If(
                tirx.EQ(index, tirx.IntImm("int64", number)), function(params[1]), chosen
            )
        return chosen

    vector = caller.emit(relax.op.reshape(caller[node.inputs[0]], [1]))
    choice = caller.match(read_sizes(caller, vector), relax.ShapeType([tirx.Var("index", "int64")]))
    case = _define(caller.module, "case", params, _ANY, choose)
    return _results(caller, node, caller.emit(case(choice, closure.packed)))


def read_sizes(function: Function, vector: Expr) -> Expr:
    """An int64 vector, on whichever device, as a shape on the host."""
    unknown = relax.ShapeType(ndim=int(vector.ty.shape[0]))
    return function.emit(
        relax.call_pure_packed("vm.builtin.tensor_to_shape", vector, ty_args=unknown)
    )


def lower_loop(caller: Function, loop: Loop, emit: EmitBlock) -> list[Expr]:
    node, closure = loop.node, _Closure(caller, loop.node)
    types = [param.type for param in loop.body.params]

    def progress(function: Function, carried: Sequence[Expr]) -> Expr:
        packed = _opaque(function, carried)
        if node.op.defines:
            function.define(node.op.defines)
            carried = function.unpack(packed, types)
        (goes_on,) = emit(function, loop.condition, carried)
        return relax.Tuple([goes_on, packed])

    def enter(function: Function, initial: Expr) -> Expr:
        carried = function.unpack(initial, types)
        for position in loop.updated:
            value = Value(types[position])
            function.values[value] = carried[position]
            (carried[position],) = function.call(copy_kernel(value), [value.type])
        return progress(function, carried)

    def step(function: Function, carried: Expr) -> Expr:
        return progress(function, emit(function, loop.body, function.unpack(carried, types)))

    initial = _opaque(caller, [caller[value] for value in node.inputs])
    start = caller.emit(closure.outline("enter", 1, enter)(closure.packed, initial))
    repeat = _repeat(caller.module, closure.outline("step", 1, step))
    end = caller.emit(repeat(relax.ShapeExpr([0]), closure.packed, start))
    return _results(caller, node, caller.emit(end[1]))


def _repeat(module: Module, step: Expr) -> Expr:
    """Relax loops only by recursion, and has no tail calls. A tree of calls stays shallow.

    `run(k)` takes up to 2**k steps, and `loop(k)` calls it for k, k + 1, ... until the end.
    """

    def recursive(name: str, going: Callable[..., Expr]) -> Expr:
        k = tirx.Var("k", "int64")
        depth, closure = relax.Var("depth", relax.ShapeType([k])), relax.Var("closure", _ANY)
        state = relax.Var("progress", _PROGRESS)

        def body(itself: Expr) -> Expr:
            return relax.If(state[0], going(itself, k, closure, state), state)

        return _define(module, name, [depth, closure, state], _PROGRESS, body)

    def twice(run: Expr, k: tirx.Expr, closure: Expr, state: Expr) -> Expr:
        half = relax.ShapeExpr([k - 1])
        deeper = run(half, closure, run(half, closure, state))
        return relax.If(k > 0, deeper, step(closure, state[1]))

    run = recursive("run", twice)

    def longer(loop: Expr, k: tirx.Expr, closure: Expr, state: Expr) -> Expr:
        return loop(relax.ShapeExpr([k + 1]), closure, run(relax.ShapeExpr([k]), closure, state))

    return recursive("loop", longer)
