"""Special functions of real numbers. They are computed in float64, and rounded once."""

from __future__ import annotations

import math

from ..ir import Fn, Value, ops
from ..ir.types import FLOAT64

_SHIFT = 10
"""The asymptotic series below are exact to float64 from this argument on."""
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B2, B4, ...
_NEWTON_STEPS = 4


def _series(x: Value, coefficients: list[float]) -> Value:
    """The sum of `coefficients[k] / x ** (2 * k)`."""
    total, step = ops.constant(coefficients[-1], FLOAT64), 1 / (x * x)
    for coefficient in reversed(coefficients[:-1]):
        total = total * step + coefficient
    return total


def _reflected(x: Value) -> tuple[Value, Value, Value]:
    """Whether `x` is negative, the positive argument to compute with, and π times its fraction."""
    wide = ops.cast(x, FLOAT64)
    return wide < 0, ops.where(wide < 0, 1 - wide, wide), (wide - Fn.ROUND_EVEN(wide)) * math.pi


def log_gamma(x: Value) -> Value:
    """The logarithm of the gamma function's magnitude, by Stirling's series."""
    is_negative, y, angle = _reflected(x)
    is_small = y < _SHIFT
    z = ops.where(is_small, y + _SHIFT, y)
    rising = math.prod((y + k for k in range(1, _SHIFT)), start=y)
    terms = [b / ((2 * k + 2) * (2 * k + 1)) for k, b in enumerate(_BERNOULLI)]
    result = (z - 0.5) * Fn.LOG(z) - z + math.log(2 * math.pi) / 2 + _series(z, terms) / z
    result = ops.where(is_small, result - Fn.LOG(rising), result)
    result = ops.where(is_negative, Fn.LOG(math.pi / Fn.ABS(Fn.SIN(angle))) - result, result)
    result = ops.where(Fn.EQ(y, 1) & ~is_negative | Fn.EQ(y, 2) & ~is_negative, 0, result)
    return ops.cast(ops.where(Fn.EQ(y, math.inf), math.inf, result), x.dtype)


def digamma(x: Value) -> Value:
    """The derivative of `log_gamma`. It is NaN at the negative integers."""
    is_negative, y, angle = _reflected(x)
    z, terms = y + _SHIFT, [b / (2 * k + 2) for k, b in enumerate(_BERNOULLI)]
    steps = sum((1 / (y + k) for k in range(1, _SHIFT)), start=1 / y)
    result = Fn.LOG(z) - 0.5 / z - _series(z, terms) / (z * z) - steps
    reflected = ops.where(Fn.EQ(angle, 0), math.nan, result - math.pi / Fn.TAN(angle))
    return ops.cast(ops.where(is_negative, reflected, result), x.dtype)


def inverse_erf(x: Value) -> Value:
    """Winitzki's approximation, refined by Newton's method."""
    size = Fn.ABS(ops.cast(x, FLOAT64))
    log = Fn.LOG1P(-size) + Fn.LOG1P(size)
    shape = 0.147
    middle = log * 0.5 + 2 / (math.pi * shape)
    y = Fn.SQRT(Fn.SQRT(middle * middle - log / shape) - middle)
    for _ in range(_NEWTON_STEPS):
        excess = ops.where(size < 0.5, Fn.ERF(y) - size, (1 - size) - Fn.ERFC(y))
        y = y - excess * Fn.EXP(y * y) * (math.sqrt(math.pi) / 2)
    y = ops.where(Fn.EQ(size, 1), math.inf, y)
    return ops.cast(y, x.dtype) * Fn.SIGN(x)
