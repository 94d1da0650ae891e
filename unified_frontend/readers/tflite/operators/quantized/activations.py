"""Quantized functions of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .....errors import ensure
from .....ir import Array, Fn, Value, ops, types
from .....library.fixed_point import Fixed, inverse_sqrt, look_up, multiply, tabulate
from ...quantized import Quantized, clamped, exponent_of, rescaled
from ...subgraphs import Site
from ...table import quantized
from ...tensors import Tensor
from .tables import RealFunction, exactly, mapped, sampled


def _on_steps(x: Quantized, formula: Callable[[Value], Value]) -> Value:
    """`formula` gets the int32 distance from the zero point."""
    return mapped(x.value, lambda codes: formula(x.holding(codes).centered()))


def on_scale_of(out: Tensor, tensor: Tensor, x: Value) -> Value:
    """An operand of a concatenation, rescaled in float32 if it is uint8 with its own scale."""
    is_alike = (tensor.zero_point, *tensor.scales) == (out.zero_point, *out.scales)
    if is_alike or not (x.dtype == np.uint8 and tensor.is_quantized and out.is_quantized):
        return x
    ratio = float(tensor.scale * (1 / np.float32(out.scale)))

    def formula(codes: Value) -> Value:
        steps = Fn.ROUND_AWAY(ops.cast(codes, types.FLOAT32) * ratio + -tensor.zero_point * ratio)
        return clamped(out, ops.cast(steps, types.INT32) + out.zero_point)

    return mapped(x, formula)


@quantized("QUANTIZE")
def quantize(x: Quantized, *, site: Site) -> Value:
    out = site.output
    ensure(out.scales.size and types.is_integer(out.dtype), "its output has no scale")
    if not x.tensor.is_float:
        return _on_steps(x, lambda steps: rescaled(out, steps, x.scale / out.scale))
    scales, zero_points = (out.along_axis(n, x.value.rank) for n in (out.scales, out.zero_points))
    reals = ops.cast(x.value, types.FLOAT32)
    return clamped(out, ops.quantize(reals, scales, zero_points, out.dtype, Fn.ROUND_AWAY))


def _clipping(name: str) -> Callable[..., Value]:
    def rule(x: Quantized, *, site: Site) -> Value:
        out = site.output
        return _on_steps(x, lambda steps: rescaled(out, steps, x.scale / out.scale, name))

    return rule


for _name in ("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1"):
    quantized(_name)(_clipping(_name))


@quantized("ABS")
def absolute(x: Quantized, *, site: Site) -> Value:
    out = site.output
    return _on_steps(x, lambda steps: rescaled(out, Fn.ABS(steps), x.scale / out.scale))


def _two_slopes(out: Tensor, steps: Value, scale: float, below: Value, scale_below: float) -> Value:
    above = ops.requantize(steps, scale, ops.Rounding.TWICE)
    below = ops.requantize(below, abs(scale_below), ops.Rounding.TWICE)
    codes = ops.where(steps < 0, -below if scale_below < 0 else below, above)
    return clamped(out, codes + out.zero_point)


@quantized("LEAKY_RELU")
def leaky_relu(x: Quantized, *, alpha: float, site: Site) -> Value:
    out = site.output
    scale, scale_below = x.scale / out.scale, x.scale * alpha / out.scale
    return _on_steps(x, lambda steps: _two_slopes(out, steps, scale, steps, scale_below))


@quantized("PRELU")
def prelu(x: Quantized, slope: Quantized, *, site: Site) -> Value:
    out = site.output
    steps, scale_below = x.centered(), x.scale * slope.scale / out.scale
    return _two_slopes(out, steps, x.scale / out.scale, steps * slope.centered(), scale_below)


@quantized("HARD_SWISH")
def hard_swish(x: Quantized, *, site: Site) -> Value:
    """Multiply `x` on the output's scale by a ramp from -3 to 3, in 16-bit fixed point."""
    out = site.output
    ensure(x.value.dtype.itemsize == 1, "it takes only 8-bit integers")
    fine = np.float32(x.scale) / 128

    def split(scale: Any) -> tuple[float, int]:
        multiplier, shift = ops.fixed_point(scale)
        return int(multiplier) / 2**31, int(shift)

    (gain, gain_shift), (slope, slope_shift) = (
        split(fine / out.scale),
        split(fine / (3 / 32768)),
    )

    def formula(steps: Value) -> Value:
        wide = Fixed.of(steps << 7, 0, 16)
        ramp = (wide.times_two_to(max(slope_shift - 1, 0)) * slope).times_two_to(
            min(slope_shift, 1)
        )
        product = Fixed(((ramp.raw + 2**15) >> 1) * (wide * gain).raw / 2**15, 0, 16)
        return clamped(out, product.times_two_to(gain_shift).raw + out.zero_point)

    return _on_steps(x, formula)


def _through_table(out: Tensor, x: Quantized, function: RealFunction) -> Value:
    ensure(x.value.dtype == x.tensor.dtype == out.dtype, "its input and output differ in type")
    return look_up(sampled(function, x.tensor, out), x.value)


_exp, _erfc = exactly(np.exp), exactly(np.vectorize(math.erfc))


@quantized("EXP")
def exp(x: Quantized, *, site: Site) -> Value:
    return _through_table(site.output, x, _exp)


@quantized("ELU")
def elu(x: Quantized, *, site: Site) -> Value:
    return _through_table(site.output, x, lambda r: np.where(r < 0, exactly(np.expm1)(r), r))


@quantized("LOG")
def log(x: Quantized, *, site: Site) -> Value:
    out = site.output
    lowest = (types.limits(out.dtype)[0] - out.zero_point) * np.float32(out.scale)
    return _through_table(out, x, lambda r: np.where(r > 0, exactly(np.log)(r), lowest))


@quantized("GELU")
def gelu(x: Quantized, *, approximate: bool, site: Site) -> Value:
    def exact(r: Array) -> Array:
        return 0.5 * r * _erfc(r * -math.sqrt(0.5))

    def by_tanh(r: Array) -> Array:
        inner = math.sqrt(2 / math.pi) * (r + 0.044715 * r * r * r)
        return np.asarray(0.5 * r * (1 + exactly(np.tanh)(inner)))

    return _through_table(site.output, x, by_tanh if approximate else exact)


@quantized("SQRT")
def sqrt(x: Quantized, *, site: Site) -> Value:
    """Computed in float32, and truncated. A negative number gives zero."""
    out = site.output

    def formula(steps: Value) -> Value:
        roots = Fn.SQRT(ops.cast(steps, types.FLOAT32) * x.scale) / out.scale
        return clamped(out, ops.cast(ops.cast(roots, types.INT32), types.INT64) + out.zero_point)

    return _on_steps(x, formula)


@quantized("RSQRT")
def rsqrt(x: Quantized, *, site: Site) -> Value:
    """Zero and below give the largest value."""
    out = site.output
    if x.value.dtype == np.int16:
        return _through_table(out, x, lambda r: np.where(r > 0, 1 / np.sqrt(r), 32767 * out.scale))
    scale = 1 / (math.sqrt(x.scale) * out.scale)

    def formula(steps: Value) -> Value:
        multiplier, shift = inverse_sqrt(Fn.MAX(steps, 0))
        codes = rescaled(out, multiply(ops.constant(1), multiplier, shift + 20), scale / 2**20)
        return ops.where(steps > 0, codes, types.limits(out.dtype)[1])

    return _on_steps(x, formula)


@quantized("LOGISTIC")
def logistic(x: Quantized, *, site: Site) -> Value:
    if x.value.dtype != np.int16:
        return _through_table(site.output, x, lambda r: 1 / (1 + _exp(-r)))

    def formula(codes: Value) -> Value:
        upper = _sigmoid(Fn.ABS(place := _place(codes, x.scale, (-12,))), 9, 0x7FFF << 10)
        return ops.cast(ops.where(place < 0, 2**25 - 1 - upper, upper) + 2**9 >> 10, np.int16)

    return look_up(tabulate(formula, x.value.dtype), x.value)


@quantized("TANH")
def tanh(x: Quantized, *, site: Site) -> Value:
    if x.value.dtype != np.int16:
        return _through_table(site.output, x, exactly(np.tanh))

    def formula(codes: Value) -> Value:
        upper = (
            _sigmoid(Fn.ABS(place := _place(codes, x.scale, (-12, -11))), 8, 0xFFFF << 8) - 2**23
        )
        return ops.cast(ops.where(place < 0, -1 - upper, upper) + 2**7 >> 8, np.int16)

    return look_up(tabulate(formula, x.value.dtype), x.value)


def _place(codes: Value, scale: float, exact_exponents: tuple[int, ...]) -> Value:
    """16-bit codes in steps of 1 / (3 * 4096), by a multiplier that is truncated to 15 bits."""
    exponent = exponent_of(scale)
    multiplier, shift = (2.0**exponent if exponent in exact_exponents else scale) * 12288, 0
    while multiplier <= 32767 / 2 and shift <= 30:
        multiplier, shift = multiplier * 2, shift + 1
    return (ops.cast(codes, types.INT64) * min(int(multiplier), 2**31) + (1 << shift >> 1)) >> shift


def _sigmoid(place: Value, bits: int, limit: int) -> Value:
    """Interpolate between 256 knots, 1/24 apart, with this many bits of `place` between two."""
    before, at, after = 65536 / (1 + np.exp(-(np.arange(256) + np.c_[[-0.5, 0, 0.5]]) / 24))
    knots = np.rint(at + (2 * at - before - after) / 4).astype(
        np.int64
    )  # minus half the interpolation error at the midpoint
    knots[-1] = 65535
    below, above = (ops.take(ops.constant(knots), (place >> bits) + i, 0) for i in (0, 1))
    between = (below << bits) + (place & (1 << bits) - 1) * (above - below)
    return ops.where(place >> bits < 255, between, limit)
