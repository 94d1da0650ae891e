"""Replaces composites, and functions that are slow or missing in hardware, by simpler operators."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

from ..ir import Composite, EntryGraph, Fn, Node, Value, ops, types, uniform
from ..ir.rewrite import Rewriter
from ..ir.tracing import current
from ..ir.types import FLOAT32
from .pipeline import Pass

_LARGEST_POWER = 3  # each product adds a rounding


def decompose(keeps: Callable[[Node], bool]) -> Pass:
    """`keeps` tells the composites that stay whole."""

    def is_primitive_or_kept(node: Node) -> bool:
        return not isinstance(node.op, Composite) or keeps(node)

    class Decomposer(Rewriter):
        def replace(self, node: Node, inputs: tuple[Value, ...]) -> Value | Sequence[Value] | None:
            op = node.op
            if isinstance(op, Composite) and not keeps(node):
                parts = current().region(op.decompose, [x.type for x in inputs])
                return self.inline(parts, *inputs)
            if op == ops.Elementwise(Fn.POW) and inputs[0].dtype == FLOAT32:
                return _power_by_roots(*inputs)
            if isinstance(op, ops.Elementwise) and types.is_integer(inputs[0].dtype):
                return _ON_INTEGERS[op.fn](*inputs) if op.fn in _ON_INTEGERS else None
            return None

    def transform(graph: EntryGraph) -> EntryGraph:
        return Decomposer().graph(graph)

    return Pass("decompose", transform, ensures=[is_primitive_or_kept])


def _power_by_roots(x: Value, exponent: Value) -> Value | None:
    """A small multiple of 1/4 by products and square roots: x**1.75 = x * √x * √√x.

    Those have vector instructions, and the C library's `pow` takes one element at a time.
    """
    known = uniform(exponent)
    power = math.nan if known is None else float(known)
    if not (0 < abs(power) <= _LARGEST_POWER and (4 * power).is_integer()):
        return None
    whole, quarters = divmod(int(4 * abs(power)), 4)
    factors = []
    if quarters:
        x = ops.where(Fn.EQ(x, -math.inf), math.inf, x) + 0  # `pow` takes -inf and -0 as positive
        root = Fn.SQRT(x)
        factors.append({1: Fn.SQRT(root), 2: root, 3: root * Fn.SQRT(root)}[quarters])
    factors += [x] * whole
    # Each factor is inverted by itself, since their product may overflow where the result fits.
    return functools.reduce(operator.mul, factors if power > 0 else [1 / f for f in factors])


def _power(base: Value, exponent: Value) -> Value:
    """Raise integers by squaring. A negative exponent gives 0, unless the base is 1 or -1."""
    result, square = ops.as_scalar(1, base.dtype), base
    is_signed = not types.is_unsigned(base.dtype)
    for bit in range(types.bits(base.dtype) - is_signed):
        result = ops.where(Fn.NE((exponent >> bit) & 1, 0), result * square, result)
        square = square * square
    if is_signed:
        result = ops.where((exponent < 0) & Fn.NE(Fn.ABS(base), 1), 0, result)
    return ops.expand(result, ops.joint_shape([base.type, exponent.type]))


def _leading_zeros(x: Value) -> Value:
    smeared = ops.bitcast(x, types.integer_like(x.dtype, signed=False))
    for doubling in range(types.bits(x.dtype).bit_length() - 1):
        smeared = smeared | (smeared >> 2**doubling)
    return ops.bitcast(Fn.POPCOUNT(~smeared), x.dtype)


_ON_INTEGERS: dict[Fn, Callable[..., Value]] = {Fn.POW: _power, Fn.LEADING_ZEROS: _leading_zeros}
