"""Brings contractions of centered bytes to the operand types of the CPU's dot instructions."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ....ir import Array, DType, Value, contents, dims, ops
from ....ir.patterns import PatternRule, Rules
from ....ir.types import FLOAT32, INT8, INT16, UINT8
from ....passes import Pass, centered
from ....passes.layout import has_channels_last
from ..instructions import DotInstruction
from ..processor import Cpu
from .contractions import as_matrices

_MANY_COLUMNS = 128  # enough to pay for one more contraction, of a single column
_FEW_COLUMNS = 8  # the same, where int16 has no dot instruction


def integer_contractions(cpu: Cpu) -> Pass:
    def contraction(op: ops.Conv | ops.Dot, x: Value, w: Value) -> Value | None:
        """(int32(bytes) - z) @ w → a widening contraction of the bytes, less z times w's sums"""
        source = centered.bytes_and_zero_point(x)
        is_depthwise = isinstance(op, ops.Conv) and w.shape[-2] == 1 and op.groups > 1
        if source and not is_depthwise and (codes := centered.signed_bytes(w)) is not None:
            return _contraction(cpu, op, *source, codes)
        weights = contents(w) if source else None
        if source is None or weights is None or not centered.fits(weights, np.int16):
            return None
        if isinstance(op, ops.Conv) and is_depthwise:
            return _depthwise(cpu, op, x, weights)
        if split := _split_into_bytes(cpu, op, source[0].dtype, weights):
            small, offset, ones = split
            main, sums = (
                _contraction(cpu, op, *source, ops.constant(each)) for each in (small, ones)
            )
            return main + sums * offset
        return _contraction(cpu, op, *source, _narrowed(weights))

    rules = Rules(PatternRule(centered.INTEGER_CONTRACTION, contraction), centered.merge_biases)
    return Pass("integer_contractions", rules, requires=[has_channels_last])


def _narrowed(weights: Array) -> Value:
    return ops.constant(weights.astype(INT8 if centered.fits(weights, np.int8) else INT16))


def _contraction(cpu: Cpu, op: ops.Conv | ops.Dot, x: Value, zero_point: Value, w: Value) -> Value:
    instruction = next(dot for dot in cpu.dots_for(w.dtype) if _is_exact(dot, w))
    if instruction.left.itemsize == 1:
        x, zero_point = centered.as_bytes(x, zero_point, instruction.left)
    x = ops.cast(x, instruction.left)
    depth = instruction.depth if instruction.lanes > 1 else 1  # `RowSums` pads each row itself.
    if isinstance(op, ops.Dot):
        return as_matrices(op, x, w, lambda a, b: _dot(a, b, zero_point, depth))
    return _conv(op, x, w, zero_point, depth)


def _is_exact(instruction: DotInstruction, w: Value) -> bool:
    if not (most := instruction.largest_weight):
        return True
    weights = contents(w)
    return weights is not None and -most <= weights.min(initial=0) <= weights.max(initial=0) <= most


def _split_into_bytes(
    cpu: Cpu, op: ops.Conv | ops.Dot, left: DType, weights: Array
) -> tuple[Array, int, Array] | None:
    """Weights that a zero point moved out of int8, as `small + offset * ones`.

    Bytes multiply twice as fast as int16, in half the memory, and `ones` is a single column.
    """
    dtype = UINT8 if left == UINT8 == cpu.dot_instruction(UINT8).right else INT8
    if cpu.dot_instruction(dtype).right != dtype and not cpu.keeps_weights_small:
        return None
    if centered.fits(weights, np.int8) or np.ptp(weights) > 255:
        return None
    if isinstance(op, ops.Conv) and op.groups > 1:
        return None
    columns = op.right.free(weights.ndim) if isinstance(op, ops.Dot) else (weights.ndim - 1,)
    ones = np.ones([1 if a in columns else n for a, n in enumerate(weights.shape)], dtype)
    fewest = _MANY_COLUMNS if cpu.dot_instruction(INT16).intrinsic else _FEW_COLUMNS
    if weights.size < fewest * ones.size:
        return None
    offset = int(weights.min()) - np.iinfo(dtype).min
    return (weights - offset).astype(dtype), offset, ones


def _depthwise(cpu: Cpu, op: ops.Conv, x: Value, weights: Array) -> Value | None:
    """Float weights make it sum in float32, which has fused products, and is exact below 2**24."""
    kernel = (
        _narrowed(weights) if cpu.keeps_weights_small else ops.constant(weights.astype(FLOAT32))
    )
    largest = 255 * np.abs(weights).reshape(-1, weights.shape[-1]).sum(0).max()
    is_exact = ops.is_depthwise(op, x, kernel) and largest < 2**24
    return replace(op, widens=True)(x, kernel) if is_exact else None


def _padded_at_end(x: Value, axis: int, count: dims.Dim) -> Value:
    return ops.pad(x, [0] * x.rank, [count if a == axis % x.rank else 0 for a in range(x.rank)])


def _dot(a: Value, b: Value, zero_point: Value, depth: int) -> Value:
    """Pad the sum to a multiple of the instruction's `depth`."""
    extra, first = -a.shape[-1] % depth, b.rank - 2
    batch = tuple(range(first))
    op = ops.Dot(ops.DotAxes((a.rank - 1,), batch), ops.DotAxes((first,), batch))
    a, b = _padded_at_end(a, -1, extra), _padded_at_end(b, first, extra)
    return centered.widening(op, a, zero_point, b)


def _conv(op: ops.Conv, x: Value, kernel: Value, zero_point: Value, depth: int) -> Value:
    """Pad each run of neighbouring terms to a multiple of the instruction's `depth`."""
    *sizes, inputs, _ = dims.as_ints(kernel.shape)
    run = math.prod(sizes[-1:]) if ops.has_contiguous_taps(op) else 1
    extra = -inputs % depth if run * inputs % depth else 0
    kernel = _padded_at_end(kernel, -2, extra)
    if op.groups == 1 or not extra:
        return centered.widening(op, x, zero_point, kernel, extra)
    grouped = _padded_at_end(ops.reshape(x, (*x.shape[:-1], op.groups, inputs)), -1, extra)
    x = ops.reshape(grouped, (*x.shape[:-1], op.groups * (inputs + extra)))
    return centered.widening(op, x, zero_point, kernel)
