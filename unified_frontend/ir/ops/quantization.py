"""Quantization as integer arithmetic.

A quantized layer is an ordinary `dot` or `conv` of `centered` operands, followed by `requantize`.
Every format writes it so, and the integer kernels recognise that one form.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import types
from ..graph import Composite, Operand, Value
from ..types import FLOAT32, FLOAT64, INT32, INT64, Array, DType, TensorType
from .elementwise import Fn, where
from .pointwise import Pointwise, as_value, broadcast, cast, joint_shape


class Rounding(Enum):
    """How an integer is multiplied by a real scale. Each mode is bit-exact with one runtime."""

    TWICE = auto()
    """gemmlowp: a 31-bit multiplier rounds half up, then a shift rounds half away from zero."""
    ONCE = auto()
    """A 31-bit multiplier and a shift, which round half up together."""
    ONCE_SHORT = auto()
    """The same with a 15-bit multiplier, which leaves room for 48-bit sums."""
    FLOAT64_AWAY = auto()
    """A float64 product, rounded half away from zero."""
    FLOAT32_EVEN = auto()
    """A float32 product, rounded half to even."""


@dataclass(frozen=True)
class PointwiseComposite(Composite, Pointwise):
    """A composite whose operands broadcast as those of `Elementwise` do."""


@dataclass(frozen=True)
class Requantize(PointwiseComposite):
    """An integer times a scale, as int32.

    The float roundings take the scale. The others take an int32 multiplier and shift, for a scale
    of `multiplier * 2**(shift - 31)`.
    """

    rounding: Rounding

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(INT32, joint_shape(operands))

    def decompose(self, x: Value, factor: Value, *exponent: Value) -> Value:
        if not exponent:
            to_integer = Fn.ROUND_AWAY if self.rounding is Rounding.FLOAT64_AWAY else Fn.ROUND_EVEN
            return cast(to_integer(cast(x, factor.dtype) * factor), INT32)
        (shift,) = exponent
        if self.rounding is Rounding.TWICE:
            high = _shift_half_up(
                cast(cast(x, INT32) << Fn.MAX(shift, 0), INT64) * cast(factor, INT64), 31
            )
            return shift_half_away(cast(high, INT32), Fn.MAX(-shift, 0))
        places = 31
        if self.rounding is Rounding.ONCE_SHORT:
            factor, places = where(factor < 0x7FFF0000, (factor + 0x8000) >> 16, 0x7FFF), 15
        product = cast(x, INT64) * cast(factor, INT64)
        return cast(_shift_half_up(product, cast(places - shift, INT64)), INT32)


def _shift_half_up(x: Value, places: Operand) -> Value:
    places = as_value(places, x.dtype)
    return (x + ((1 << places) >> 1)) >> places


def shift_half_away(x: Value, places: Operand) -> Value:
    """`x / 2**places`, rounded half away from zero, without overflow."""
    places = as_value(places, x.dtype)
    mask = (1 << places) - 1
    return (x >> places) + cast((x & mask) > (mask >> 1) + cast(x < 0, x.dtype), x.dtype)


def fixed_point(scale: ArrayLike) -> tuple[Array, Array]:
    """The int32 multiplier and shift nearest to a real scale; see `Requantize`."""
    fraction, shift = np.frexp(np.asarray(scale, np.float64))
    multiplier = np.sign(fraction) * np.floor(np.abs(fraction) * 2**31 + 0.5)
    carried = multiplier == 2**31
    multiplier, shift = np.where(carried, 2**30, multiplier), shift + carried
    kept = shift >= -31
    return np.asarray(multiplier * kept, np.int32), np.asarray(shift * kept, np.int32)


def requantize(x: Value, scale: Value | Array | float, rounding: Rounding) -> Value:
    """`x * scale` as int32. Only the float roundings take a scale that is a value."""
    if rounding in (Rounding.FLOAT64_AWAY, Rounding.FLOAT32_EVEN):
        factors = [as_value(scale, FLOAT64 if rounding is Rounding.FLOAT64_AWAY else FLOAT32)]
    else:
        assert not isinstance(scale, Value)
        factors = [as_value(part, INT32) for part in fixed_point(scale)]
    return Requantize(rounding)(*broadcast(x, *factors))


def centered(x: Value, zero_point: Operand, dtype: DTypeLike = INT32) -> Value:
    """Widen quantized integers, and take their zero point off."""
    return cast(x, dtype) - as_value(zero_point, dtype)


def saturate(x: Value, dtype: DTypeLike, low: int | None = None, high: int | None = None) -> Value:
    """Cast integers to `dtype`, clamping them to its range or to a tighter one."""
    lowest, highest = types.limits(np.dtype(dtype))
    floor, ceiling = types.limits(x.dtype)
    low, high = lowest if low is None else low, highest if high is None else high
    x = Fn.MAX(x, low) if low > floor else x
    return cast(Fn.MIN(x, high) if high < ceiling else x, dtype)


@dataclass(frozen=True)
class Quantize(PointwiseComposite):
    """`round(x / scale) + zero_point`, saturated to the zero point's integer type.

    NaN gives the lowest integer, as in ONNX Runtime and in LiteRT's reference kernels.
    """

    round: Fn

    def infer(self, x: TensorType, scale: TensorType, zero_point: TensorType) -> TensorType:
        return TensorType(zero_point.dtype, joint_shape([x, scale, zero_point]))

    def decompose(self, x: Value, scale: Value, zero_point: Value) -> Value:
        wide = FLOAT64 if zero_point.dtype.itemsize > 2 else types.accumulator(x.dtype)
        steps = cast(self.round(x / scale), wide) + cast(zero_point, wide)
        lowest, _ = types.limits(zero_point.dtype)
        return cast(where(steps > lowest, steps, lowest), zero_point.dtype)


def quantize(
    x: Value, scale: Operand, zero_point: Operand, dtype: DTypeLike, round: Fn = Fn.ROUND_EVEN
) -> Value:
    return Quantize(round)(*broadcast(x, as_value(scale, x.dtype), as_value(zero_point, dtype)))


@dataclass(frozen=True)
class Dequantize(PointwiseComposite):
    """`(x - zero_point) * scale`, in the scale's type."""

    def infer(self, x: TensorType, scale: TensorType, zero_point: TensorType) -> TensorType:
        return TensorType(scale.dtype, joint_shape([x, scale, zero_point]))

    def decompose(self, x: Value, scale: Value, zero_point: Value) -> Value:
        wide: DType = types.accumulator(scale.dtype)
        offset = centered(x, zero_point, INT32 if x.dtype.itemsize < 4 else INT64)
        return cast(cast(offset, wide) * cast(scale, wide), scale.dtype)


def dequantize(x: Value, scale: Operand, zero_point: Operand, dtype: DTypeLike = FLOAT32) -> Value:
    return Dequantize()(*broadcast(x, as_value(scale, dtype), as_value(zero_point, x.dtype)))
