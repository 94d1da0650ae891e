"""Brings each matmul and convolution to the one form that its kernel takes.

A `Dot` becomes `[batch..., rows..., depth] @ [batch..., depth, columns]`, with a constant on the
right. A convolution that is not depthwise gets an input that is already padded.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ....ir import Node, Value, dims, ops
from ....ir.ops import by_role
from ....ir.patterns import Rules, made_by, rule, var
from ....passes import Pass
from ....passes.layout import has_channels_last


def is_standard_contraction(node: Node) -> bool:
    op = node.op
    if isinstance(op, ops.Dot):
        a, b = node.inputs
        batch = tuple(range(b.rank - 2))
        return (op.left, op.right) == (
            ops.DotAxes((a.rank - 1,), batch),
            ops.DotAxes((b.rank - 2,), batch),
        )
    if isinstance(op, ops.Conv):
        return op.window == op.window.unpadded() or ops.is_depthwise(op, *node.inputs)
    return True


@rule(made_by(ops.Dot, var("a"), var("b"), name="op"))
def _dot(op: ops.Dot, a: Value, b: Value) -> Value | None:
    """any dot → a matmul between transposes and reshapes"""
    if op.widens:
        return None
    first, rows, columns = len(op.left.batch), op.left.free(a.rank), op.right.free(b.rank)
    is_vector = dims.product(by_role(b.shape, columns)) == 1
    if not rows or b.is_constant or not (a.is_constant or is_vector):
        return as_matrices(op, a, b, _multiply)
    swapped = as_matrices(ops.Dot(op.right, op.left), b, a, _multiply)
    return ops.unswapped(swapped, first, len(columns))


def _multiply(a: Value, b: Value) -> Value:
    return ops.dot(a, b, ([-1], [-2]), (range(b.rank - 2), range(b.rank - 2)))


def as_matrices(
    op: ops.Dot, a: Value, b: Value, multiply: Callable[[Value, Value], Value]
) -> Value:
    """The matmul, where `multiply` takes operands in the standard form."""
    batch, rows = by_role(a.shape, op.left.batch), by_role(a.shape, op.left.free(a.rank))
    depth = dims.product(by_role(a.shape, op.left.contracting))
    columns = by_role(b.shape, op.right.free(b.rank))
    a = ops.Reshape((*batch, *rows, depth))(ops.transpose(a, op.left.in_order(a.rank)))
    b = ops.transpose(b, op.right.batch + op.right.contracting + op.right.free(b.rank))
    b = ops.Reshape((*batch, depth, dims.product(columns)))(b)
    return ops.Reshape((*batch, *rows, *columns))(multiply(a, b))


@rule(made_by(ops.Conv, var("x"), var("kernel"), name="op"))
def _conv(op: ops.Conv, x: Value, kernel: Value) -> Value | None:
    """conv(x, w) → a depthwise one on repeated channels, or else conv(pad(x), w) without padding"""
    if op.widens:
        return None
    inputs, outputs = kernel.shape[-2:]
    if inputs == 1 and op.groups > 1 and isinstance(outputs, int):
        depthwise, repeated = replace(op, groups=outputs), ops.repeat(x, outputs // op.groups, -1)
        if ops.is_depthwise(depthwise, repeated, kernel):
            return depthwise(repeated, kernel)
    x = ops.window_padding(op.window.embedded(x.rank, 1))(x, ops.as_scalar(0, x.dtype))
    return replace(op, window=op.window.unpadded())(x, kernel)


standard_contractions = Pass(
    "standard_contractions",
    Rules(_dot, _conv),
    requires=[has_channels_last],
    ensures=[is_standard_contraction],
)
