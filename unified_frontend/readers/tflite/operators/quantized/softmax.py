"""Quantized softmax and its logarithm, in fixed point."""

from __future__ import annotations

import math

import numpy as np

from .....errors import ensure
from .....ir import Fn, Value, ops, types
from .....ir.ops import Rounding
from .....library import fixed_point
from .....library.fixed_point import Fixed
from ...quantized import Quantized, clamped
from ...subgraphs import Site
from ...table import quantized
from .tables import interpolated, mapped, spline

_EXPONENT_BITS, _SUM_BITS = 5, 12
"""Bits before the point, in the argument of `exp` and in the sum of its results."""


class _Row:
    """The 8-bit elements of each row by their distance below its greatest, and their powers."""

    def __init__(self, x: Quantized, beta: float) -> None:
        ensure(x.value.dtype.itemsize == 1 and beta > 0, "it needs 8 bits and a positive beta")
        self.scale = min(beta * x.scale * 2 ** (31 - _EXPONENT_BITS), 2**31 - 1)
        self.shift = int(ops.fixed_point(self.scale)[1])
        self.reach = math.floor((2**_EXPONENT_BITS - 1) * 2.0 ** (31 - _EXPONENT_BITS - self.shift))
        self.depths = ops.cast(_below_greatest(x.value), np.uint8)
        terms = mapped(self.depths, lambda depths: self.power(depths).rescaled(_SUM_BITS).raw)
        self.total = Fixed(ops.reduce(terms, Fn.ADD, [-1], keep=True), _SUM_BITS)

    def exponent(self, depths: Value) -> Fixed:
        scaled = ops.requantize(-ops.cast(depths, types.INT32), self.scale, Rounding.TWICE)
        return Fixed.of(scaled, _EXPONENT_BITS)

    def power(self, depths: Value) -> Fixed:
        is_negligible = ops.cast(depths, types.INT64) > self.reach
        return fixed_point.exp_of_negative(self.exponent(depths)).unless(is_negligible, 0)


def _below_greatest(x: Value) -> Value:
    return ops.cast(ops.reduce(x, Fn.MAX, [-1], keep=True), types.INT32) - ops.cast(x, types.INT32)


@quantized("SOFTMAX")
def softmax(x: Quantized, *, beta: float, site: Site) -> Value:
    """The result spans its whole type, whatever scale the file gives it."""
    out = site.output
    if x.value.dtype == np.int16:
        return _wide_softmax(x, beta)
    row = _Row(x, beta)
    inverse, places = fixed_point.reciprocal(row.total)
    shares = Fixed(mapped(row.depths, lambda depths: row.power(depths).raw), 0) * inverse
    steps = ops.shift_half_away(shares.raw, places + (31 - types.bits(out.dtype)))
    return clamped(out, steps + types.limits(out.dtype)[0])


def _wide_softmax(x: Quantized, beta: float) -> Value:
    """Compute softmax by two splines: `exp` from -10 to 0, and `1 / (1 + x)` from 0 to 1."""
    step = np.float64(1 / 65535)
    exp = spline(np.exp, 10 / np.float64(65535), 32767, 2 * step)
    inverse = spline(lambda r: 1 / (1 + r), step, -32768, 2 * step)
    scale = x.scale * beta / (10 / 65535)
    exponents = ops.requantize(-_below_greatest(x.value), scale, Rounding.TWICE) + 32767
    powers = ops.cast(interpolated(exp, ops.saturate(exponents, np.int16)), types.INT64)
    total = ops.reduce(powers, Fn.ADD, [-1], keep=True)
    room = fixed_point.headroom(total)
    mantissa = ops.saturate((((total << room) + 2**13) >> 14) - 3 * 2**15, np.int16)
    shares = powers * ops.cast(interpolated(inverse, mantissa), types.INT64)
    return ops.saturate((shares + (1 << 29 - room)) >> 30 - room, np.int16, 0)


@quantized("LOG_SOFTMAX")
def log_softmax(x: Quantized, *, site: Site) -> Value:
    """The result is in steps of 1/16 below the top of its type."""
    out = site.output
    row, (lowest, highest) = _Row(x, 1.0), types.limits(out.dtype)
    log_total = fixed_point.log(row.total, _EXPONENT_BITS)
    exponents = mapped(row.depths, lambda depths: row.exponent(depths).raw)
    steps = ops.shift_half_away(exponents - log_total.raw, 31 - _EXPONENT_BITS - 4)
    is_negligible = ops.cast(row.depths, types.INT64) > row.reach
    return clamped(out, ops.where(is_negligible, lowest, steps + highest))
