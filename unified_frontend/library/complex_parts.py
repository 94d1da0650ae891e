"""Complex arithmetic on real and imaginary parts, without needless overflow or cancellation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ..ir import Fn, Value, ops, types


class Parts(NamedTuple):
    real: Value
    imag: Value


def _choose(condition: Value, z: Parts, w: Parts) -> Parts:
    return Parts(ops.where(condition, z.real, w.real), ops.where(condition, z.imag, w.imag))


def _number(real: float, like: Parts) -> Parts:
    return Parts(ops.as_value(real, like.real.dtype), ops.as_value(0, like.real.dtype))


def _polar(radius: Value, angle: Value) -> Parts:
    # A real number stays real, even when it is infinite.
    return Parts(radius * Fn.COS(angle), ops.where(Fn.EQ(angle, 0), angle, radius * Fn.SIN(angle)))


def _angle(z: Parts) -> Value:
    return Fn.ATAN2(z.imag, z.real)


def _abs(z: Parts) -> Value:
    a, b = Fn.ABS(z.real), Fn.ABS(z.imag)
    large, small = Fn.MAX(a, b), Fn.MIN(a, b)
    length = ops.where(Fn.EQ(small, 0), large, large * Fn.SQRT((small / large) ** 2 + 1))
    return ops.where(Fn.EQ(a, np.inf) | Fn.EQ(b, np.inf), np.inf, length)


def _in_range(z: Parts) -> tuple[Parts, Value]:
    """`z * scale**6`, whose length neither overflows nor is subnormal, and that power of two."""
    limits, large = np.finfo(z.real.dtype), Fn.MAX(Fn.ABS(z.real), Fn.ABS(z.imag))
    raised = ops.where(large < float(limits.tiny) * 4, 2.0**9, ops.as_value(1, large.dtype))
    scale = ops.where(large > float(limits.max) / 4, 0.5, raised)
    factor = (cube := scale * scale * scale) * cube
    return Parts(z.real * factor, z.imag * factor), scale


def product(z: Parts, w: Parts, times: Callable[[Value, Value], Value] = Fn.MUL) -> Parts:
    """`times` may be any product that is linear in each factor, such as a convolution."""
    return Parts(
        times(z.real, w.real) - times(z.imag, w.imag), times(z.real, w.imag) + times(z.imag, w.real)
    )


def _divide(z: Parts, w: Parts) -> Parts:
    """Smith's method, which divides through by the larger part of the divisor."""
    is_flat = Fn.ABS(w.real) >= Fn.ABS(w.imag)
    z = _choose(is_flat, z, Parts(z.imag, -z.real))
    w = _choose(is_flat, w, Parts(w.imag, -w.real))
    is_huge = (
        Fn.MAX(Fn.ABS(w.real), Fn.MAX(*map(Fn.ABS, z))) > float(np.finfo(w.real.dtype).max) / 2
    )
    z, w = (_choose(is_huge, Parts(x.real * 0.5, x.imag * 0.5), x) for x in (z, w))
    ratio = w.imag / w.real
    ratio = ops.where(Fn.EQ(Fn.ABS(w.real), np.inf) & Fn.IS_NAN(ratio), 0, ratio)
    scale = w.real + w.imag * ratio
    quotient = Parts((z.real + z.imag * ratio) / scale, (z.imag - z.real * ratio) / scale)
    return _choose(Fn.EQ(w.imag, 0), Parts(z.real / w.real, z.imag / w.real), quotient)


def _sign(z: Parts) -> Parts:
    z, _ = _in_range(z)
    length = _abs(z)
    return _choose(Fn.EQ(length, 0), z, Parts(z.real / length, z.imag / length))


def _sqrt(z: Parts) -> Parts:
    scaled, scale = _in_range(z)
    large = Fn.SQRT(Fn.ABS(scaled.real) * 0.5 + _abs(scaled) * 0.5) / (scale * scale * scale)
    small = ops.where(Fn.EQ(large, 0), 0, Fn.ABS(z.imag) / (large * 2))
    small = ops.where(Fn.EQ(Fn.ABS(z.imag), np.inf), np.inf, small)
    root = _choose(z.real < 0, Parts(small, large), Parts(large, small))
    is_below = ops.bitcast(z.imag, types.integer_like(z.imag.dtype, signed=True)) < 0
    return Parts(root.real, ops.where(is_below, -root.imag, root.imag))


def _exp(z: Parts) -> Parts:
    return _polar(Fn.EXP(z.real), z.imag)


def _expm1(z: Parts) -> Parts:
    return Parts(Fn.EXPM1(z.real) * Fn.COS(z.imag) - Fn.SIN(z.imag * 0.5) ** 2 * 2, _exp(z).imag)


def _log(z: Parts) -> Parts:
    scaled, scale = _in_range(z)
    return Parts(Fn.LOG(_abs(scaled)) - Fn.LOG(scale) * 6, _angle(z))


def _cbrt(z: Parts) -> Parts:
    scaled, scale = _in_range(z)
    return _polar(Fn.CBRT(_abs(scaled)) / (scale * scale), _angle(z) / 3)


def _log1p(z: Parts) -> Parts:
    far = _log(Parts(z.real + 1, z.imag))
    near = Fn.LOG1P(z.real * (z.real + 2) + z.imag * z.imag) * 0.5
    return Parts(ops.where(Fn.ABS(far.real) < 0.5, near, far.real), far.imag)


def _power(z: Parts, w: Parts) -> Parts:
    zero, one = _number(0, z), _number(1, z)
    power = _choose(_equal(z, zero) & (w.real > 0), zero, _exp(product(w, _log(z))))
    return _choose(_equal(w, zero) | _equal(z, one), one, power)


def _tanh(z: Parts) -> Parts:
    """Kahan's form. Beyond the bound the result is ±1 in any precision, and squares overflow."""
    tangent, sine = Fn.TAN(z.imag), Fn.SINH(ops.clamp(z.real, -22, 22))
    slope = (tangent * tangent + 1) * sine
    scale = slope * sine + 1
    return Parts(slope * Fn.SQRT(sine * sine + 1) / scale, tangent / scale)


def _tan(z: Parts) -> Parts:
    return Parts(*_tanh(Parts(z.imag, z.real))[::-1])


def _sigmoid(z: Parts) -> Parts:
    power = _exp(Parts(-z.real, -z.imag))
    return _divide(_number(1, z), Parts(power.real + 1, power.imag))


def _atan2(y: Parts, x: Parts) -> Parts:
    squares = Parts(*map(Fn.ADD, product(x, x), product(y, y)))
    logarithm = _log(_divide(Parts(x.real - y.imag, x.imag + y.real), _sqrt(squares)))
    return Parts(logarithm.imag, -logarithm.real)


def _equal(z: Parts, w: Parts) -> Value:
    return Fn.EQ(z.real, w.real) & Fn.EQ(z.imag, w.imag)


def _precedes(fn: Fn, z: Parts, w: Parts) -> Value:
    """Compare complex numbers by their real parts, and then by their imaginary ones."""
    return ops.where(Fn.EQ(z.real, w.real), fn(z.imag, w.imag), z.real < w.real)


FUNCTIONS: Mapping[Fn, Callable[..., Parts | Value]] = {
    Fn.REAL: lambda z: z.real,
    Fn.IMAG: lambda z: z.imag,
    Fn.COMPLEX: Parts,
    Fn.ABS: _abs,
    Fn.SIGN: _sign,
    Fn.SQRT: _sqrt,
    Fn.RSQRT: lambda z: _divide(_number(1, z), _sqrt(z)),
    Fn.CBRT: _cbrt,
    Fn.EXP: _exp,
    Fn.EXPM1: _expm1,
    Fn.LOG: _log,
    Fn.LOG1P: _log1p,
    Fn.SIN: lambda z: Parts(Fn.SIN(z.real) * Fn.COSH(z.imag), Fn.COS(z.real) * Fn.SINH(z.imag)),
    Fn.COS: lambda z: Parts(Fn.COS(z.real) * Fn.COSH(z.imag), -Fn.SIN(z.real) * Fn.SINH(z.imag)),
    Fn.TAN: _tan,
    Fn.TANH: _tanh,
    Fn.SIGMOID: _sigmoid,
    Fn.IS_NAN: lambda z: Fn.IS_NAN(z.real) | Fn.IS_NAN(z.imag),
    Fn.MUL: product,
    Fn.DIV: _divide,
    Fn.POW: _power,
    Fn.ATAN2: _atan2,
    Fn.MAX: lambda z, w: _choose(_precedes(Fn.LE, w, z), z, w),
    Fn.MIN: lambda z, w: _choose(_precedes(Fn.LE, z, w), z, w),
    Fn.EQ: _equal,
    Fn.NE: lambda z, w: ~_equal(z, w),
    Fn.LT: lambda z, w: _precedes(Fn.LT, z, w),
    Fn.LE: lambda z, w: _precedes(Fn.LE, z, w),
}
"""The functions that mix the parts. The others apply to each part alone."""
