"""Emits the plans of a program's entry points as an IRModule."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Protocol, TypeAlias

import numpy as np
from tvm import relax, topi

from ..codegen.kernel import Kernel, Launch, kernel_name
from ..errors import located
from ..interop.tensors import to_tensor
from ..ir import EntryGraph, Node, Program, State, Symbolic, TensorType, Value, dims, ops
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
from ..plan.printer import show
from ..system import dump
from . import guards
from .control import lower_branch, lower_loop
from .definitions import Apart, Expr, Module, closed_on_error, constant
from .function import Function
from .operators import as_operator
from .operators.reductions import makes_infinity

_ONE_BUILDER = threading.RLock()  # TVM keeps one stack of them for all threads

_DataCheck: TypeAlias = tuple[Value, Sequence[Symbolic], Sequence[ops.Require]]
"""A vector, the symbols for its elements, and the conditions on those."""


class Selector(Protocol):
    """How a back end computes each node."""

    kernel_type: type[Kernel]
    longest_name: int | None
    """The most characters that the device allows in a kernel's name, if it has a limit."""

    def operator(self, function: Function, node: Node) -> Expr | None:
        """The node as Relax's own operators, if the back end wants it so."""

    def kernel(self, call: Call) -> Launch:
        """The PrimFunc for any other node."""


def lower(
    program: Program,
    plan: Callable[[EntryGraph], Block],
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
        module = guards.never_inlined(emitter.module.builder.get())
    if dump.is_on():
        for block in blocks.values():
            dump.write("plan.txt", show(block))
        dump.write("module.py", module.script())
    return module


class _Emitter:
    def __init__(
        self, selector: Selector, blocks: Mapping[str, Block], apart: Apart | None
    ) -> None:
        self.module, self._selector = Module(blocks, selector.kernel_type, apart), selector
        longest = selector.longest_name
        self._barriers = {
            x for block in blocks.values() for x in guards.fusion_barriers(block, longest)
        }

    def entry(self, name: str, program: Program, block: Block) -> None:
        graph, builder = program.entries[name], self.module.builder
        self.module.finite, self.module.makes_infinity = graph.finite, makes_infinity(graph)
        function, remaining = Function(self.module, is_entry=True), iter(block.params)
        inputs = [(spec.name, parts) for spec, parts in grouped(graph.inputs, remaining)]
        names = [state.name for state in program.states]
        if graph.is_seeded:
            names.append("random_counter")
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
        self.module.size_names.reserve(size.name for size in function.symbols.values())
        stores = []
        if self.module.apart is not None:
            function.store = relax.Var(function.names("store"), relax.AnyType())
            stores.append(function.store)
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
                result = function.output(_one_or_tuple([*outputs, *results], relax.Tuple))
            builder.emit_func_output(result)

    def initial_state(self, program: Program) -> None:
        """Emit the function for the first state. It takes any `state_sizes` as a shape."""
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
        data_checks = _data_checks(block)
        for position, step in enumerate(block.steps):
            if check := data_checks.get(position):
                function.require_of_data(*check)
            elif position - 1 not in data_checks:
                self._step(function, step)
        return [function[value] for value in block.results]

    def _step(self, function: Function, step: Step) -> None:
        match step:
            case Check():
                function.require(step.conditions)
            case Call() | View() | ReadSizes() | Branch() | Loop():
                function.name_after(step.node.origin, kernel_name(step.node.op))
                with located(step.node.origin):
                    results = self._node(function, step)
                if step.node.op.defines:
                    function.fence()
                for value, result in zip(step.node.outputs, results, strict=True):
                    if value in self._barriers:
                        result = function.emit(guards.barrier(result))
                        function.from_operators.discard(value)
                    function.computed(value, result)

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
                function.from_operators.update(node.outputs)
                return [function.conform(view, types[0])]
        function.type(types[0])  # which names its long sizes, before any operand is read
        if (expr := self._selector.operator(function, node)) is not None:
            function.from_operators.update(node.outputs)
            return [function.conform(expr, types[0])]
        launch = self._selector.kernel(step)
        if isinstance(node.op, ops.RandomKey):
            launch = guards.unique_call(self.module, launch)
        return function.call(launch, types)


def _data_checks(block: Block) -> dict[int, _DataCheck]:
    """The positions of the steps that read sizes only for the check that follows them."""
    uses = Counter(dims.symbols(*(n for x in block.results for n in x.shape)))
    for step in block.steps:
        if isinstance(step, Check):
            uses.update(frozenset().union(*(op.symbols for op in step.conditions)))
        elif isinstance(step, Call | View | ReadSizes | Branch | Loop):
            uses.update(step.node.symbols - {*step.node.op.defines})
        else:
            return {}
    found: dict[int, _DataCheck] = {}
    for position, (read, check) in enumerate(pairwise(block.steps)):
        if isinstance(read, ReadSizes) and isinstance(check, Check):
            (vector,), symbols = read.node.inputs, read.node.op.defines
            checked = frozenset().union(*(op.symbols for op in check.conditions))
            is_only_checked = checked == {*symbols} and all(uses[x] == 1 for x in symbols)
            if is_only_checked and not vector.made_by(ops.Sizes):
                found[position] = vector, symbols, check.conditions
    return found


def _one_or_tuple(items: Sequence[Any], make_tuple: Any) -> Any:
    return items[0] if len(items) == 1 else make_tuple(list(items))
