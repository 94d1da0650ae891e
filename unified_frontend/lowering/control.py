"""Branches and loops, as functions of their own, so that their caller stays one dataflow block.

The caller passes plain tensors to one function. Below that, values cross in tuples that Relax sees
as opaque objects: it then checks their shapes once, where they are unpacked, and not at each level
of a recursion. And no pass looks into them, where several would fail.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from tvm import relax, tirx

from ..ir import Dim, Node, TensorType, Value, dims, ops
from ..ir.names import PRIVATE
from ..ir.trip_counts import trip_count
from ..plan import Block, Branch, Loop
from .definitions import Expr, Module, closed_on_error, tensor_field, tuple_field
from .function import Function
from .guards import opaque_field, opaque_shape, opaque_tuple

EmitBlock: TypeAlias = Callable[[Function, Block, Sequence[Expr]], list[Expr]]
"""Emits a block on these arguments, and gives its results."""

_ANY = relax.AnyType()
_FLAG = relax.TensorType([], "bool")
"""The type of a bool on the host. `If` takes either, and TVMScript parses back only a tensor's."""


class _Closure:
    """What the regions of a node read from outside, packed by the caller and unpacked inside."""

    def __init__(self, caller: Function, node: Node) -> None:
        self.module, self._caller, self._node = caller.module, caller, node
        captures = dict.fromkeys(node.reads[len(node.inputs) :])
        self.values = [value for value in captures if value in caller.values]
        known = (node.symbols - {*node.op.defines}) & caller.symbols.keys()
        self.symbols = sorted(known, key=str)

    def call(
        self,
        name: str,
        operands: Sequence[Expr],
        body: Callable[..., Expr],
        skipped: int = 0,
    ) -> list[Expr]:
        """The node's results, from a function that `body` writes from the closure and `operands`.

        `body` gives an opaque tuple, which starts with `skipped` other tensors.
        """
        caller, types = self._caller, [x.type for x in self._node.outputs]
        captured = [caller[value] for value in self.values]
        known = {n for type in types for n in type.shape if _is_known(n, self._node)}
        dynamic = sorted(known, key=str)
        sizes = [caller.shape([*self.symbols, *dynamic])] if self.symbols else []
        stores = [] if self.module.apart is None else [caller.store]

        def typed(*params: Expr) -> Expr:
            remaining = iter(params)
            own, tensors = ([next(remaining) for _ in part] for part in (operands, captured))
            given = [*next(remaining).ty.values] if sizes else []
            count = len(self.symbols)
            variables = dict(zip(dynamic, given[count:], strict=True))
            closure = opaque_tuple(
                self.module, *tensors, relax.ShapeExpr(given[:count]), *remaining
            )
            packed = caller.builder.emit(body(closure, *own), "results")
            fields = (
                caller.builder.match_cast(tensor_field(packed, i, x), _result_type(x, variables))
                for i, x in enumerate(types, skipped)
            )
            return relax.Tuple([*fields])

        arguments = [*operands, *captured, *sizes, *stores]
        results = caller.emit(self.module.outlined_call(name, arguments, typed))
        caller.define(self._node.op.defines)
        tensors = [caller.emit(results[i]) for i in range(len(types))]
        return [*map(caller.conform, tensors, types)]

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
            function.is_open = True
            if self.module.apart is not None:
                function.store = function.emit(
                    opaque_field(self.module, closure, len(self.values) + 1)
                )
            if self.symbols:
                function.bind_sizes(
                    self.symbols, opaque_field(self.module, closure, len(self.values))
                )
            tensors = function.unpack(closure, [x.type for x in self.values])
            function.values.update(zip(self.values, tensors, strict=True))
            arguments = function.unpack(carried, types)
            on_device = self.module.kernel_type.on_device
            with function.builder.dataflow() if on_device else contextlib.nullcontext():
                results = function.output(relax.Tuple([*body(function, arguments)]))
            return function.builder.emit_func_output(function.match(results, _ANY))


def _is_known(size: Dim, node: Node) -> bool:
    """Whether it is a dynamic size that the caller knows before the node runs."""
    return not dims.is_static(size) and dims.symbols(size).isdisjoint(node.op.defines)


def _result_type(type: TensorType, variables: Mapping[Dim, tirx.Expr]) -> Any:
    """Return a result's type, which has only a rank if the node itself decides one of its sizes."""
    if all(dims.is_static(size) or size in variables for size in type.shape):
        return relax.TensorType([variables.get(n, n) for n in type.shape], type.dtype.name)
    return relax.TensorType(dtype=type.dtype.name, ndim=type.rank)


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


def lower_branch(caller: Function, step: Branch, emit: EmitBlock) -> list[Expr]:
    node, closure = step.node, _Closure(caller, step.node)
    index, choice = _counter("number")
    captured = relax.Var("closure", _ANY)

    def branch(block: Block) -> Expr:
        outlined = closure.outline("branch", [], lambda inner, _: emit(inner, block, []))
        return outlined(captured, captured)  # It carries nothing, so any tuple will do.

    *branches, default = map(branch, step.blocks)

    def choose(_: Expr) -> Expr:
        chosen = default
        for number, call in enumerate(branches):
            chosen = relax.If(tirx.EQ(index, tirx.IntImm("int64", number)), call, chosen)
        return chosen

    case = _define(caller.module, "case", [choice, captured], choose)

    def pick(packed: Expr, number: Expr) -> Expr:
        vector = (
            relax.op.reshape(number, [1]) if isinstance(number.ty, relax.TensorType) else number
        )
        shape = opaque_shape(caller.module, caller.builder.normalize(vector), 1)
        known = relax.ShapeType([tirx.Var(caller.module.size_names("index"), "int64")])
        return case(caller.builder.match_cast(shape, known), packed)

    (number,) = node.inputs
    sizes = number.made_by(ops.Sizes)  # A size is on the host already.
    return closure.call("choose", [caller.shape(sizes.values) if sizes else caller[number]], pick)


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
        """Put the condition in front of the carried values, if the loop needs one."""
        if count is not None:
            return carried
        if node.op.defines:  # the sizes of the next step need variables of their own
            function.define(node.op.defines)
            carried = [
                function.match(x, function.type(t)) for x, t in zip(carried, types, strict=True)
            ]
        return [*emit(function, loop.condition, carried), *carried]

    def one_step(function: Function, carried: list[Expr]) -> list[Expr]:
        if module.apart is not None and loop.is_interruptible:
            function.require([], stops_for_signals=True)
        return tested(function, emit(function, loop.body, carried[len(flags) :]))

    count = trip_count(node)
    flags = [TensorType(bool, ())] if count is None else []
    enter = None
    if loop.updated or flags:
        enter = closure.outline("enter", types, lambda inner, x: tested(inner, owned(inner, x)))
    step = closure.outline("step", [*flags, *types], one_step)
    repeat = _repeat_while(module, step) if count is None else _repeat(module, step)

    def run(packed: Expr, *operands: Expr) -> Expr:
        initial, counts = opaque_tuple(module, *operands[: len(types)]), operands[len(types) :]
        return repeat(*counts, packed, initial if enter is None else enter(packed, initial))

    operands = [caller[value] for value in node.inputs]
    if count is not None:
        operands.append(caller.shape([count]))
    return closure.call("loop", operands, run, len(flags))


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
    """`run(k)` takes up to 2**k steps, and `deepen(k)` calls it for k, k + 1, ... until the end.

    They pass on a pair: the condition, which comes to the host once for each step, and the values.
    """

    def on_carried(name: str, body: Callable[[Expr, Expr], Expr]) -> Expr:
        params = [relax.Var("closure", _ANY), relax.Var("carried", _ANY)]
        return _define(module, name, params, lambda _: body(*params))

    def progress(_: Expr, carried: Expr) -> Expr:
        flag = tuple_field(carried, 0, _FLAG)
        goes_on = relax.call_pure_packed("vm.builtin.read_if_cond", flag, ty_args=_FLAG)
        return opaque_tuple(module, goes_on, carried)

    read = on_carried("progress", progress)

    def recursive(name: str, going: Callable[..., Expr]) -> Expr:
        (k, depth), closure = _counter("level"), relax.Var("closure", _ANY)
        state = relax.Var("progress", _ANY)

        def body(itself: Expr) -> Expr:
            return relax.If(tuple_field(state, 0, _FLAG), going(itself, k, closure, state), state)

        return _define(module, name, [depth, closure, state], body)

    def twice(run: Expr, k: tirx.Expr, closure: Expr, state: Expr) -> Expr:
        half = relax.ShapeExpr([k - 1])
        deeper = run(half, closure, run(half, closure, state))
        return relax.If(k > 0, deeper, read(closure, step(closure, opaque_field(module, state, 1))))

    run = recursive("run", twice)

    def longer(deepen: Expr, k: tirx.Expr, closure: Expr, state: Expr) -> Expr:
        return deepen(relax.ShapeExpr([k + 1]), closure, run(relax.ShapeExpr([k]), closure, state))

    deepen = recursive("deepen", longer)

    def whole(closure: Expr, carried: Expr) -> Expr:
        last = deepen(relax.ShapeExpr([0]), closure, read(closure, carried))
        return opaque_field(module, last, 1)

    return on_carried("while", whole)
