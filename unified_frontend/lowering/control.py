"""Branches and loops, as private Relax functions, so that their caller stays one dataflow block.

Values cross into those functions in tuples that Relax sees as plain objects: it then checks their
shapes once, where they are unpacked, and not at each level of a recursion. The packing stays
outside dataflow blocks, where `ToMixedPrecision` would fail on it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import tvm
from tvm import relax, tirx

from ..ir import Node, TensorType, Value
from ..ir.names import PRIVATE
from ..ir.trip_counts import trip_count
from ..plan import Block, Branch, Loop
from .definitions import Expr, Module, closed_on_error, field
from .function import Function

EmitBlock: TypeAlias = Callable[[Function, Block, Sequence[Expr]], list[Expr]]
"""Emits a block on these arguments, and gives its results."""

_ANY = relax.AnyType()
_FLAG = tvm.ir.PrimType("bool")


class _Closure:
    """What the regions of a node read from outside, packed by the caller and unpacked inside."""

    def __init__(self, caller: Function, node: Node) -> None:
        self.module = caller.module
        captures = dict.fromkeys(node.reads[len(node.inputs) :])
        self.values = [value for value in captures if value in caller.values]
        known = (node.symbols - {*node.op.defines}) & caller.symbols.keys()
        self.symbols = sorted(known, key=str)
        tensors = relax.Tuple([caller.pinned(caller[value]) for value in self.values])
        self.packed = relax.Tuple([caller.shape(self.symbols), tensors, caller.store])

    def outline(
        self,
        name: str,
        types: Sequence[TensorType],
        body: Callable[[Function, list[Expr]], Sequence[Expr]],
    ) -> Expr:
        """A function of the closure and a tuple of tensors, which gives a tuple of its own."""
        function = Function(self.module)
        closure, carried = relax.Var("closure", _ANY), relax.Var("carried", _ANY)
        scope = function.builder.function(PRIVATE + name, [closure, carried], private=True)
        with closed_on_error(function.builder), scope:
            parts = function.match(closure, relax.TupleType([_ANY] * 3))
            function.store = function.emit(parts[2])
            function.bind_sizes(self.symbols, function.emit(parts[0]))
            function.is_open = True
            tensors = function.unpack(function.emit(parts[1]), [v.type for v in self.values])
            function.values.update(zip(self.values, tensors, strict=True))
            arguments = function.unpack(carried, types)
            with function.builder.dataflow():
                results = function.builder.emit_output(relax.Tuple([*body(function, arguments)]))
            return function.builder.emit_func_output(
                function.match(function.after_checks(results), _ANY)
            )


def _define(
    module: Module, name: str, params: Sequence[Expr], body: Callable[[Expr], Expr]
) -> Expr:
    """A function that may call itself: `body` gets its global name."""
    signature = relax.Function.create_empty(params, _ANY)
    handle = module.builder.add_func(
        signature.with_attr("distinct", module.names(name)), PRIVATE + name
    )
    module.builder.update_func(handle, module.function(params, body(handle), _ANY))
    return handle


def _counter(name: str) -> tuple[tirx.Expr, Expr]:
    """A number on the host, and the parameter that binds it."""
    number = tirx.Var(name, "int64")
    return number, relax.Var(name + "s", relax.ShapeType([number]))


def _results(
    function: Function, node: Node, call: Expr, skipped: Sequence[TensorType] = ()
) -> list[Expr]:
    packed = function.emit(call)
    function.define(node.op.defines)
    return function.unpack(packed, [*skipped, *(x.type for x in node.outputs)])[len(skipped) :]


def lower_branch(caller: Function, step: Branch, emit: EmitBlock) -> list[Expr]:
    node, closure = step.node, _Closure(caller, step.node)
    index, choice = _counter("number")
    captured = relax.Var("closure", _ANY)

    def branch(block: Block) -> Expr:
        outlined = closure.outline("branch", [], lambda inner, _: emit(inner, block, []))
        return outlined(captured, relax.Tuple([]))

    *branches, default = map(branch, step.blocks)

    def choose(_: Expr) -> Expr:
        chosen = default
        for number, call in enumerate(branches):
            chosen = relax.If(tirx.EQ(index, tirx.IntImm("int64", number)), call, chosen)
        return chosen

    picked = caller.read_sizes(node.inputs[0])
    picked = caller.match(picked, relax.ShapeType([caller.new_size("index")]))
    case = _define(caller.module, "case", [choice, captured], choose)
    return _results(caller, node, case(picked, closure.packed))


def lower_loop(caller: Function, loop: Loop, emit: EmitBlock) -> list[Expr]:
    node, closure, module = loop.node, _Closure(caller, loop.node), caller.module
    types = [param.type for param in loop.body.params]

    def owned(function: Function, carried: list[Expr]) -> list[Expr]:
        for position in loop.updated:
            value = Value(types[position])
            function.values[value] = carried[position]
            carried[position] = function.copy(value)
        return carried

    def tested(function: Function, carried: list[Expr]) -> list[Expr]:
        """With the condition in front, if the loop needs one."""
        if count is not None:
            return carried
        if node.op.defines:  # the sizes of the next step need variables of their own
            function.define(node.op.defines)
            carried = [
                function.match(x, function.type(t)) for x, t in zip(carried, types, strict=True)
            ]
        return [*emit(function, loop.condition, carried), *carried]

    def one_step(function: Function, carried: list[Expr]) -> list[Expr]:
        if module.apart is not None:
            function.require([], stops_for_signals=True)
        return tested(function, emit(function, loop.body, carried[len(flags) :]))

    count = trip_count(node)
    flags = [TensorType(bool, ())] * (count is None)
    start = relax.Tuple([caller.pinned(caller[value]) for value in node.inputs])
    if loop.updated or flags:
        enter = closure.outline("enter", types, lambda inner, x: tested(inner, owned(inner, x)))
        start = caller.emit(enter(closure.packed, start))
    step = closure.outline("step", [*flags, *types], one_step)
    if count is None:
        return _results(caller, node, _repeat_while(module, step)(closure.packed, start), flags)
    return _results(
        caller, node, _repeat(module, step)(caller.shape([count]), closure.packed, start)
    )


def _repeat(module: Module, step: Expr) -> Expr:
    """Relax loops only by recursion, and has no tail calls. A tree of calls stays shallow."""
    (n, count), closure, carried = (
        _counter("step"),
        *(relax.Var(x, _ANY) for x in ("closure", "carried")),
    )

    def halves(repeat: Expr) -> Expr:
        half = n // 2
        first = repeat(relax.ShapeExpr([half]), closure, carried)
        both = repeat(relax.ShapeExpr([n - half]), closure, first)
        return relax.If(n > 1, both, relax.If(n > 0, step(closure, carried), carried))

    return _define(module, "repeat", [count, closure, carried], halves)


def _repeat_while(module: Module, step: Expr) -> Expr:
    """`run(k)` takes up to 2**k steps, and `loop(k)` calls it for k, k + 1, ... until the end.

    They pass on a pair: the condition, which comes to the host once for each step, and the values.
    """

    def on_carried(name: str, body: Callable[[Expr, Expr], Expr]) -> Expr:
        params = [relax.Var("closure", _ANY), relax.Var("carried", _ANY)]
        return _define(module, name, params, lambda _: body(*params))

    def progress(_: Expr, carried: Expr) -> Expr:
        flag = field(carried, 0, _ANY)
        goes_on = relax.call_pure_packed("vm.builtin.read_if_cond", flag, ty_args=_FLAG)
        return relax.Tuple([goes_on, carried])

    read = on_carried("progress", progress)

    def recursive(name: str, going: Callable[..., Expr]) -> Expr:
        (k, depth), closure = _counter("level"), relax.Var("closure", _ANY)
        state = relax.Var("progress", _ANY)

        def body(itself: Expr) -> Expr:
            return relax.If(field(state, 0, _FLAG), going(itself, k, closure, state), state)

        return _define(module, name, [depth, closure, state], body)

    def twice(run: Expr, k: tirx.Expr, closure: Expr, state: Expr) -> Expr:
        half = relax.ShapeExpr([k - 1])
        deeper = run(half, closure, run(half, closure, state))
        return relax.If(k > 0, deeper, read(closure, step(closure, field(state, 1, _ANY))))

    run = recursive("run", twice)

    def longer(loop: Expr, k: tirx.Expr, closure: Expr, state: Expr) -> Expr:
        return loop(relax.ShapeExpr([k + 1]), closure, run(relax.ShapeExpr([k]), closure, state))

    loop = recursive("loop", longer)

    def whole(closure: Expr, carried: Expr) -> Expr:
        return field(loop(relax.ShapeExpr([0]), closure, read(closure, carried)), 1, _ANY)

    return on_carried("while", whole)
