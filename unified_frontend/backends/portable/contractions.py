"""Brings contractions to the operands that Relax's `matmul` and convolutions take."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...ir import Op, Value, dims, ops
from ...ir.patterns import PatternRule, Rules, const, made_by, rule, var
from ...ir.types import INT8
from ...passes import Pass, centered

_LARGEST_UNTENSORIZED = 64


def byte_contractions(target: Any) -> Pass:
    def contraction(root: Value, op: ops.Conv | ops.Dot, x: Value, w: Value) -> Value | None:
        is_safe = takes_bytes(target, op) or not _fills_tensor_cores(root, w)
        return _of_bytes(root, op, x, w) if is_safe else None

    return Pass(
        "byte_contractions",
        Rules(PatternRule(centered.INTEGER_CONTRACTION, contraction), centered.merge_biases),
    )


def takes_bytes(target: Any, op: Op | None = None) -> bool:
    """DLight's int8 schedule for CUDA does not build. A module for no target may end up there."""
    if target.kind.name == "cuda":
        return "cublas" in target.attrs.get("libs", ()) and not isinstance(op, ops.Conv)
    return "cpu" not in target.keys


def _fills_tensor_cores(contraction: Value, w: Value) -> bool:
    channels = ops.output_channels(contraction)
    columns = contraction.shape[channels.in_result] if channels else 1
    sizes = columns, w.type.size // columns, contraction.type.size // columns
    return not any(dims.at_least(_LARGEST_UNTENSORIZED, size) for size in sizes)


def _of_bytes(root: Value, op: ops.Conv | ops.Dot, x: Value, w: Value) -> Value | None:
    """(int32(bytes) - z) @ int32(w) → a widening contraction of int8s, less z times w's sums"""
    source, weights = centered.bytes_and_zero_point(x), centered.signed_bytes(w)
    if source is None or weights is None or ops.output_channels(root) is None:
        return None
    if isinstance(op, ops.Dot) and len(op.left.contracting) != w.rank - 1:
        return None
    return centered.widening(op, *centered.as_bytes(*source, INT8), weights)


@rule(made_by(ops.Dot, var("x"), const("w"), name="op"))
def _matrix(op: ops.Dot, x: Value, w: Value) -> Value | None:
    """x @ wᵀ → x @ transpose(w), which folds"""
    count, depth = len(op.right.batch), len(op.right.contracting)
    order = op.right.batch + op.right.contracting + op.right.free(w.rank)
    if order == tuple(range(w.rank)):
        return None
    right = ops.DotAxes(tuple(range(count, count + depth)), tuple(range(count)))
    return replace(op, right=right)(x, ops.transpose(w, order))


@rule(made_by(ops.Dot, var("a"), var("b"), name="op"))
def _outer(root: Value, op: ops.Dot, a: Value, b: Value) -> Value | None:
    """a @ b with one term → a * b, since DLight fails on such a contraction"""
    if any(a.shape[axis] != 1 for axis in op.left.contracting):
        return None
    first, last = len(op.left.batch), root.rank - len(op.right.free(b.rank))
    left = ops.reshape(
        ops.transpose(a, op.left.in_order(a.rank)), root.shape[:last] + (1,) * (root.rank - last)
    )
    right = ops.reshape(
        ops.transpose(b, op.right.in_order(b.rank)),
        root.shape[:first] + (1,) * (last - first) + root.shape[last:],
    )
    return ops.cast(left, root.dtype) * ops.cast(right, root.dtype)


@rule(made_by(ops.Conv, var("x"), const("w"), name="op"))
def _kernel(op: ops.Conv, x: Value, w: Value) -> Value | None:
    """conv(x, w) → conv(x, transpose(w)), in the layout that goes with that of x"""
    wanted = op.layout.standard().kernel
    if op.layout.kernel == wanted:
        return None
    moved = ops.transpose(w, ops.by_role(op.layout.kernel, ops.inverse(wanted)))
    return replace(op, layout=replace(op.layout, kernel=wanted))(x, moved)


standard_operands = Pass("standard_operands", Rules(_outer, _matrix, _kernel))
