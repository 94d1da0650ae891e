"""Builds regions node by node, checking, simplifying and folding as it goes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from . import ops, tracing
from .evaluator import Evaluator
from .folding import fold
from .graph import Node, Op, Operand, Region, Value
from .ops.constant_values import compute_constant
from .tracing import Function, Trace
from .types import Array, TensorType


class Builder(Trace):
    def emit(
        self, op: Op, inputs: tuple[Value, ...], original: Node | None = None
    ) -> tuple[Value, ...]:
        """`original` is a node that this one may be a copy of, whose types it then takes."""
        key = (op, inputs)
        if op.is_repeatable and (known := self.facts.results.get(key)) is not None:
            return known
        operands = [value.type for value in inputs]
        if original and op is original.op and operands == [x.type for x in original.inputs]:
            types: Sequence[TensorType] = [value.type for value in original.outputs]
        else:
            inferred = op.infer(*operands)
            types = [inferred] if isinstance(inferred, TensorType) else inferred
        simpler = fold(op, inputs, types)
        if simpler is None:
            simpler = op.simplify(*inputs)
        outputs = self.add(Node(op, inputs, types, self.origin)) if simpler is None else (simpler,)
        self.facts.results[key] = outputs
        return outputs

    def adopt(self, node: Node) -> tuple[Value, ...]:
        """Add a node of another graph as it is. Its inputs are in this one too."""
        if node.op.is_repeatable:
            known = self.facts.results.setdefault((node.op, node.inputs), node.outputs)
            if known is not node.outputs:
                return known
        return self.add(node)

    def apply(self, function: str, *operands: Operand) -> Value:
        return ops.Fn[function](*operands)

    def subscript(self, x: Value, key: Any) -> Value:
        return ops.subscript(x, key)


def current_builder() -> Builder:
    return cast(Builder, tracing.current())


trace = Builder.standalone


def evaluate(region: Region, *arguments: Array) -> list[Array]:
    """Run a region in NumPy. This and the two below work whether or not a builder is active."""
    with Builder().active():
        return Evaluator().run(region, *arguments)


def evaluate_function(function: Function, *arguments: Array) -> list[Array]:
    return evaluate(trace(function, *(TensorType(x.dtype, x.shape) for x in arguments)), *arguments)


def materialize(value: Value) -> Array:
    """Compute a constant value."""
    with Builder().active():
        return compute_constant(value)
