"""Emits the plans of a program's entry points as an IRModule."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from tvm import relax, topi

from ..codegen.kernel import Kernel, Launch, kernel_name
from ..errors import located
from ..interop.tensors import to_tensor
from ..ir import Graph, Node, Program, State, TensorType, Value, dims, ops
from ..ir.names import PRIVATE
from ..ir.signature import grouped
from ..ir.types import as_stored
from ..plan import (
    Block,
    Branch,
    Call,
    Check,
    Loop,
    ReadSizes,
    Step,
    View,
)
from .barriers import fusion_barriers
from .control import lower_branch, lower_loop
from .definitions import Apart, Expr, Module, closed_on_error, constant
from .function import Function
from .operators import as_operator
from .operators.reductions import makes_infinity

_ONE_BUILDER = threading.RLock()  # TVM keeps one stack of them for all threads


class Selector(Protocol):
    """How a back end computes each node."""

    kernel_type: type[Kernel]
    longest_name: int | None
    """Of a kernel that TVM fuses, if the device has a limit."""

    def operator(self, function: Function, node: Node) -> Expr | None:
        """The node as Relax's own operators, if the back end wants it so."""

    def kernel(self, call: Call) -> Launch:
        """The PrimFunc for any other node."""


def lower(
    program: Program,
    plan: Callable[[Graph], Block],
    selector: Selector,
    apart: Apart | None = None,
) -> Any:
    """One Relax function for each entry point of a program that a back end's passes prepared.

    With `apart`, the module is for a `Model`, and its loops stop for a signal such as Ctrl-C.
    """
    blocks = {name: plan(graph) for name, graph in program.entries.items()}
    with _ONE_BUILDER:
        emitter = _Emitter(selector, blocks, apart)
        for name, block in blocks.items():
            with closed_on_error(emitter.module.builder):
                emitter.entry(name, program, block)
        if program.states:
            emitter.initial_state(program)
        return emitter.module.builder.get()


class _Emitter:
    def __init__(
        self, selector: Selector, blocks: Mapping[str, Block], apart: Apart | None
    ) -> None:
        self.module, self._selector = Module(blocks, selector.kernel_type, apart), selector
        longest = selector.longest_name
        self._barriers = {x for block in blocks.values() for x in fusion_barriers(block, longest)}

    def entry(self, name: str, program: Program, block: Block) -> None:
        graph, builder = program.entries[name], self.module.builder
        self.module.finite, self.module.makes_infinity = graph.finite, makes_infinity(graph)
        function, remaining = Function(self.module), iter(block.params)
        inputs = [(spec.name, parts) for spec, parts in grouped(graph.inputs, remaining)]
        names = [state.name for state in program.states] + ["random_counter"] * graph.is_seeded
        attributes: dict[str, Any] = {"num_input": len(inputs) + len(names)}
        if graph.weight_params:
            attributes["params"] = [to_tensor(as_stored(w.load())) for w in graph.weight_params]
            names += [weight.name or "" for weight in graph.weight_params]
        inputs += [(name, [value]) for name, value in zip(names, remaining, strict=True)]
        legal = function.names.all([name for name, _ in inputs])
        params = [
            relax.Var(name, _one_or_tuple([function.type(x.type) for x in parts], relax.TupleType))
            for name, (_, parts) in zip(legal, inputs, strict=True)
        ]
        stores = [relax.Var(function.names("store"), relax.AnyType())] * (
            self.module.apart is not None
        )
        function.store = stores[0] if stores else function.store
        with builder.function(name, params + stores, attributes):
            with builder.dataflow():
                arguments: list[Expr] = []
                for param, (_, parts) in zip(params, inputs, strict=True):
                    fields = (function.emit(param[i]) for i in range(len(parts)))
                    arguments += [param] if len(parts) == 1 else fields
                results = iter(self.block(function, block, arguments))
                outputs = [
                    _one_or_tuple(x, relax.Tuple) for _, x in grouped(graph.outputs, results)
                ]
                result = builder.emit_output(_one_or_tuple([*outputs, *results], relax.Tuple))
            builder.emit_func_output(function.after_checks(result))

    def initial_state(self, program: Program) -> None:
        """It takes the program's `state_sizes` as a shape, if there are any."""
        function, builder = Function(self.module), self.module.builder
        sizes = {name: dims.symbol(name) for name in program.state_sizes}
        function.define(sizes.values())
        given = relax.Var("sizes", relax.ShapeType([*map(function.size, sizes.values())]))

        def initial(state: State) -> Expr:
            if state.initial is not None:
                return constant(as_stored(state.initial))
            shape = [sizes.get(n, 0) if isinstance(n, str) else n for n in state.spec.shape]
            element = as_stored(np.zeros((), state.spec.dtype))
            if 0 in shape:
                return function[Value(TensorType(element.dtype, [*shape, *element.shape]))]
            extents = [*map(function.size, [*shape, *element.shape])]
            zeros: Expr = builder.emit_te(
                topi.full, extents, element.dtype.name, 0, primfunc_name_hint=f"{PRIVATE}zeros"
            )
            return zeros

        with builder.function("initial_state", [given] if sizes else []):
            builder.emit_func_output(relax.Tuple(list(map(initial, program.states))))

    def block(self, function: Function, block: Block, arguments: Sequence[Expr]) -> list[Expr]:
        function.is_open = True
        function.values.update(zip(block.params, arguments, strict=True))
        for step in block.steps:
            self._step(function, step)
        return [function[value] for value in block.results]

    def _step(self, function: Function, step: Step) -> None:
        match step:
            case Check():
                function.require(step.conditions)
            case Call() | View() | ReadSizes() | Branch() | Loop():
                function.hint = step.node.origin.name or kernel_name(step.node.op)
                with located(step.node.origin):
                    results = self._node(function, step)
                if step.node.op.defines:
                    function.fence()
                for value, result in zip(step.node.outputs, results, strict=True):
                    is_barrier = value in self._barriers
                    function.computed(value, function.emit(result) if is_barrier else result)

    def _node(
        self, function: Function, step: Call | View | ReadSizes | Branch | Loop
    ) -> list[Expr]:
        node, types = step.node, [value.type for value in step.node.outputs]
        match step:
            case ReadSizes():
                function.bind_sizes(node.op.defines, function.read_sizes(*node.inputs))
                return []
            case Branch():
                return lower_branch(function, step, self.block)
            case Loop():
                return lower_loop(function, step, self.block)
            case View() if not isinstance(node.op, ops.Reshape):
                return [function[node.inputs[0]]]
            case View():
                view = as_operator(function, node)
                assert view is not None
                return [function.conform(view, types[0])]
        function.type(types[0])  # which names its long sizes, before any operand is read
        if (expr := self._selector.operator(function, node)) is not None:
            return [function.conform(expr, types[0])]
        return function.call(self._selector.kernel(step), types)


def _one_or_tuple(items: Sequence[Any], make_tuple: Any) -> Any:
    return items[0] if len(items) == 1 else make_tuple(list(items))
