"""Computes the elements of constant values, which may depend on weights, on demand."""

from __future__ import annotations

from collections.abc import Container, Sequence

import numpy as np

from ...errors import UnsupportedError
from .. import dims
from ..evaluator import compute
from ..graph import Node, Value
from ..tracing import current
from ..types import BOOL, Array, TensorType, is_integer
from .constants import Constant, Sizes, Stored, derived_key
from .literals import SMALL, constant

MAX_COMPUTED = 2**28
"""Elements. No constant is computed that is larger than this, unless it unpacks stored ones."""


def contents(value: Value) -> Array | None:
    """The elements of a constant value, or None. The weights behind it then stay constants."""
    if not value.is_constant:
        return None
    nodes = ancestors(value)
    current().inspected.update(node.op for node in nodes if not node.inputs)
    return _computed(value, nodes)


def as_literal(value: Value) -> Value:
    """A constant of one element as a literal, which the builder can simplify with."""
    array = contents(value) if value.type.at_most(1) else None
    return value if array is None else constant(array)


def compute_constant(value: Value) -> Array:
    return _computed(value, ancestors(value))


def constant_key(value: Value, known: dict[Value, bytes]) -> bytes:
    """The key of a constant value's contents. `known` keeps those of the values before it."""
    for node in ancestors(value, known):
        operands = [known[x] for x in node.inputs]
        for position, output in enumerate(node.outputs):
            if isinstance(node.op, Constant):
                known[output] = derived_key(output.type, node.op.key)
            else:
                known[output] = derived_key(output.type, position, node.op, *operands)
    return known[value]


def stored(value: Value) -> Value:
    """A constant value as a `Stored` one, which is computed when it is needed."""
    builder = type(current())

    def load() -> Array:
        with builder().active():
            return compute_constant(value)

    op = value.made_by(Constant)
    return Stored(value.type, load, op.key if op else constant_key(value, {}))()


def _computed(value: Value, nodes: Sequence[Node]) -> Array:
    stored = (node.op.type.nbytes for node in nodes if isinstance(node.op, Constant))
    limit = max(MAX_COMPUTED, 8 * sum(dims.as_ints(stored)))
    if not all(output.type.at_most(limit) for node in nodes for output in node.outputs):
        raise UnsupportedError(f"a computed constant of more than {MAX_COMPUTED:,} elements")
    last_reader = {operand: node for node in nodes for operand in node.inputs}
    arrays: dict[Value, Array] = {}
    for node in nodes:
        operands = [arrays[operand] for operand in node.inputs]
        arrays.update(zip(node.outputs, compute(node.op, operands, node.outputs), strict=True))
        for spent in {operand for operand in node.inputs if last_reader[operand] is node}:
            del arrays[spent]
    return arrays[value]


def ancestors(value: Value, known: Container[Value] = ()) -> list[Node]:
    """The nodes that `value` depends on, each after its operands, back to the `known` values."""
    ordered: dict[Node, None] = {}
    stack = [value.node]
    while stack:
        node = stack[-1]
        assert node is not None
        waiting = [x.node for x in node.inputs if x.node not in ordered and x not in known]
        if waiting:
            stack += waiting
        else:
            ordered[node] = None
            stack.pop()
    return list(ordered)


def symbolic_contents(value: Value) -> Array | None:
    """The elements of a small integer tensor as an object array of dimensions, or None."""
    if op := value.made_by(Sizes):
        return op.elements
    array = contents(value) if could_hold_sizes(value.type) else None
    return None if array is None else array.astype(np.int64).astype(object)


def could_hold_sizes(type: TensorType) -> bool:
    return (is_integer(type.dtype) or type.dtype == BOOL) and type.at_most(SMALL)
