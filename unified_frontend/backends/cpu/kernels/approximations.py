"""Functions of floats in vector instructions, within 4 units in the last place.

The coefficients are Taylor's, or least-squares fits that were reweighted towards the least greatest
relative error.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm import tirx

from ....codegen.expressions import Expr, dtype_of
from ....codegen.kernel import Kernel, Scope
from ....codegen.scalars import Overrides, cast, like, reinterpret, select
from ....ir import Fn
from ....ir.types import FLOAT32, FLOAT64
from .shuffles import in_any_lane


@dataclass(frozen=True)
class _Format:
    """What `exp` and `log` need for one type of float."""

    word: str
    """The integer of its size."""
    digits: int
    bias: int
    exp_range: tuple[int, int]
    """Beyond it, `exp` is 0 or infinite."""
    ln2: tuple[float, float]
    """The logarithm of 2 as a sum of two parts. The first times an exponent is exact."""
    exp: Sequence[float]
    expm1_terms: int
    log_terms: int


def _inverse_factorials(powers: range, sign: int = 1) -> list[float]:
    return [sign**i / math.factorial(power) for i, power in enumerate(powers)]


_EXP = (1, 1, 0.499999886, 0.166665184, 0.0416695337, 0.00836892182, 0.00137514085)
_LN2 = (0.693359375, math.log(2) - 0.693359375)
_LONG_LN2 = (0.6931471803691238, 1.9082149292705877e-10)
_FORMATS = {
    "float32": _Format("int32", 23, 127, (-104, 89), _LN2, _EXP, 8, 5),
    "float64": _Format(
        "int64", 52, 1023, (-746, 710), _LONG_LN2, _inverse_factorials(range(14)), 14, 11
    ),
}
_HALF_PI = (1.5707963267341256, 6.077100506506192e-11)  # the first has 33 bits
_LARGEST_ANGLE = 1e6
_TANH = (
    (1, 0.133810253, 0.00349558778, 2.06090765e-05, 1.33546529e-08),
    (1, 0.467143409, 0.0258769809, 0.000328563425, 7.77655491e-07),
)
_ERF = (
    (1.12837915, 0.190407217, 0.0527488246, 0.00376564947, 0.000284883468, 2.05008153e-06),
    (1, 0.502076743, 0.114109424, 0.0149692821, 0.0011625434, 3.80916949e-05),
)
_SCALED_ERFC = (  # erfc(x) exp(x²), to within 4e-7 of itself
    (1, 1.02237993, 0.476794795, 0.0958923003),
    (1, 2.15074038, 1.90389832, 0.844522357, 0.169984607),
)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    result = like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + like(x, coefficient)
    return result


def _clamped(x: Expr, low: float, high: float) -> Expr:
    return tirx.Min(like(x, high), tirx.Max(like(x, low), x))  # in this order NaN stays


def _rounder(x: Expr, bias: int = 0) -> Expr:
    """Adding this to a small float leaves the nearest integer, plus `bias`, in the low bits."""
    return like(x, 1.5 * 2 ** _FORMATS[dtype_of(x)].digits + bias)


def _split(scope: Scope, x: Expr, bias: int = 0) -> tuple[Expr, Expr]:
    """`x` as a rest plus an integer times log(2). The integer is in the low bits of a word."""
    x, format = scope.let(x), _FORMATS[dtype_of(x)]
    shifted = scope.let(x * like(x, 1 / math.log(2)) + _rounder(x, bias))
    n = scope.let(shifted - _rounder(x, bias))
    rest = scope.let(n * like(x, -format.ln2[1]) + (n * like(x, -format.ln2[0]) + x))
    return rest, reinterpret(shifted, format.word)


def _reduced(scope: Scope, x: Expr, low: float, high: float) -> tuple[Expr, Expr]:
    """`x`, clamped, as a rest plus an integer times log(2)."""
    rest, word = _split(scope, _clamped(x, low, high))
    return rest, scope.let(word - reinterpret(_rounder(x), dtype_of(word)))


def _power_of_two(n: Expr) -> Expr:
    dtype = dtype_of(n).replace("int", "float")
    format = _FORMATS[dtype]
    return reinterpret((n + like(n, format.bias)) << like(n, format.digits), dtype)


def exp(scope: Scope, x: Expr) -> Expr:
    format = _FORMATS[dtype_of(x)]
    rest, n = _reduced(scope, x, *format.exp_range)
    half = scope.let(n >> like(n, 1))  # in two steps, to reach the subnormals and infinity
    return scope.let(_polynomial(rest, format.exp) * _power_of_two(half)) * _power_of_two(n - half)


def exp_of_negative(scope: Scope, x: Expr) -> Expr:
    """Softmax's `exp`. Below 1e-37 it gives zero, since subnormals slow down what reads them."""
    rest, power = _split(scope, tirx.Max(like(x, -86), x), _FORMATS["float32"].bias)
    scale = reinterpret(power << like(power, _FORMATS["float32"].digits), "float32")
    return select(x < like(x, -86), like(x, 0), _polynomial(rest, _EXP) * scale)


def _expm1(scope: Scope, x: Expr) -> Expr:
    x, format = scope.let(x), _FORMATS[dtype_of(x)]
    rest, n = _reduced(scope, x, -format.digits, format.exp_range[1])
    later_terms = _polynomial(rest, _inverse_factorials(range(2, format.expm1_terms)))
    series = later_terms * (rest * rest) + rest
    half = scope.let(_power_of_two(n - like(n, 1)))  # the whole power may overflow
    result = scope.let(half * series + scope.let(half - like(x, 0.5))) * like(x, 2)
    return select(tirx.abs(x) < like(x, 2.0 ** (-format.digits - 2)), x, result)


def _long_tanh(scope: Scope, x: Expr) -> Expr:
    x = scope.let(x)
    grown = scope.let(_expm1(scope, _clamped(x, -20, 20) * like(x, 2)))
    return tirx.Div(grown, grown + like(x, 2))


def _odd_rational(scope: Scope, x: Expr, limit: float, fit: Sequence[Sequence[float]]) -> Expr:
    """An odd function that is exactly 1 from `limit` on."""
    x = scope.let(x)
    inside = scope.let(_clamped(x, -limit, limit))
    square = scope.let(inside * inside)
    ratio = tirx.Div(inside * _polynomial(square, fit[0]), _polynomial(square, fit[1]))
    return _clamped(select(tirx.abs(x) >= like(x, limit), x, ratio), -1, 1)


def _log(scope: Scope, x: Expr) -> Expr:
    """log(f) = 2 atanh((f - 1) / (f + 1)), for the fraction that is nearest to 1."""
    x, name = scope.let(x), dtype_of(x)
    format, digits = _FORMATS[name], _FORMATS[name].digits
    is_tiny = scope.let(x < like(x, 2.0 ** (1 - format.bias)))
    word = reinterpret(tirx.abs(select(is_tiny, x * like(x, 2.0**digits), x)), format.word)
    root_half = reinterpret(like(x, math.sqrt(0.5)), format.word)
    word = scope.let(word - root_half)
    fraction = scope.let(reinterpret((word & like(word, 2**digits - 1)) + root_half, name))
    exponent = cast(cast(word >> like(word, digits), "int32"), name)
    n = scope.let(exponent - select(is_tiny, like(x, digits), like(x, 0)))
    ratio = scope.let(tirx.Div(fraction - like(x, 1), fraction + like(x, 1)))
    atanh = [2 / (2 * k + 1) for k in range(format.log_terms)]
    series = scope.let(ratio * _polynomial(scope.let(ratio * ratio), atanh))
    finite = n * like(x, format.ln2[0]) + (n * like(x, format.ln2[1]) + series)
    positive = select(x < like(x, math.inf), finite, x)
    nonzero = select(x < like(x, 0), like(x, math.nan), positive)
    return select(tirx.EQ(x, like(x, 0)), like(x, -math.inf), nonzero)


def _erfc(scope: Scope, x: Expr) -> Expr:
    x = scope.let(x)
    size = scope.let(tirx.Min(like(x, 10), tirx.abs(x)))
    ratio = tirx.Div(_polynomial(size, _SCALED_ERFC[0]), _polynomial(size, _SCALED_ERFC[1]))
    tail = scope.let(ratio * exp_of_negative(scope, scope.let(size * size * like(x, -1))))
    return select(x < like(x, 0), like(x, 2) - tail, tail)


def _sigmoid(scope: Scope, x: Expr) -> Expr:
    """Scale only once: a subnormal `exp` is lost in the sum, and a huge one gives 0 anyway."""
    format = _FORMATS[dtype_of(x)]
    rest, n = _reduced(scope, x * like(x, -1), -format.digits - 2, format.exp_range[1])
    return tirx.Div(like(x, 1), _polynomial(rest, format.exp) * _power_of_two(n) + like(x, 1))


def _log1p(scope: Scope, x: Expr) -> Expr:
    """The logarithm of the rounded sum, and the first term for what the rounding lost."""
    x, one = scope.let(x), like(x, 1)
    total = scope.let(x + one)
    lost = scope.let(tirx.Div(x - scope.let(total - one), total))
    result = _log(scope, total) + select(tirx.isnan(lost), like(x, 0), lost)
    return select(tirx.EQ(total, one), x, result)


def _atan(scope: Scope, x: Expr) -> Expr:
    """Start from the nearest of 0, 1 and infinity, and use the tangent of the difference."""
    x, one = scope.let(x), like(x, 1)
    size = scope.let(tirx.abs(x))
    is_middle, is_far = (size > like(x, math.tan(k * math.pi / 8)) for k in (1, 3))

    def of_range(near: Expr, middle: Expr, far: Expr) -> Expr:
        return select(is_far, far, select(is_middle, middle, near))

    rise, run = of_range(size, size - one, like(x, -1)), of_range(one, size + one, size)
    t = scope.let(tirx.Div(rise, run))
    square = scope.let(t * t)
    series = _polynomial(square, [(-1) ** k / (2 * k + 1) for k in range(1, 9)]) * (square * t) + t
    angle = scope.let(series + of_range(*(like(x, k * math.pi / 4) for k in range(3))))
    return select(x < like(x, 0), angle * like(x, -1), select(x > like(x, 0), angle, x))


def _sine(quarters: int, scope: Kernel, x: Expr) -> Expr:
    """sin(x + quarters * π/2). The angle is reduced in float64, and a huge one by the C library."""
    x = scope.let(x)
    wide = scope.let(cast(_clamped(x, -_LARGEST_ANGLE, _LARGEST_ANGLE), "float64"))
    shift = like(wide, 1.5 * 2**52)
    shifted = scope.let(wide * like(wide, 2 / math.pi) + shift)
    n = scope.let(shifted - shift)
    wide_rest = n * like(n, -_HALF_PI[1]) + (n * like(n, -_HALF_PI[0]) + wide)
    rest = scope.let(cast(wide_rest, "float32"))
    square, turn = scope.let(rest * rest), cast(reinterpret(shifted, "int64"), "int32")
    turn = scope.let((turn & like(turn, 3)) + like(turn, quarters))
    sine = rest * _polynomial(square, _inverse_factorials(range(1, 10, 2), -1))
    cosine = _polynomial(square, _inverse_factorials(range(0, 11, 2), -1))
    size = select(tirx.EQ(turn & like(turn, 1), like(turn, 0)), sine, cosine)
    sign = (turn >> like(turn, 1)) << like(turn, 31)
    signed = reinterpret(tirx.bitwise_xor(reinterpret(size, "int32"), sign), "float32")
    result = scope.variable(signed if quarters else select(tirx.EQ(x, like(x, 0)), x, signed))
    is_huge = scope.let(tirx.abs(x) > like(x, _LARGEST_ANGLE))
    with scope.when(in_any_lane(is_huge)):
        result.value = select(is_huge, (tirx.cos if quarters else tirx.sin)(x), result.value)
    return result.value


_ON_BOTH: dict[Fn, Callable[..., Expr]] = {
    Fn.EXP: exp,
    Fn.EXPM1: _expm1,
    Fn.LOG: _log,
    Fn.LOG1P: _log1p,
    Fn.SIGMOID: _sigmoid,
}
VECTOR_FUNCTIONS: Overrides = {
    FLOAT32: _ON_BOTH
    | {
        Fn.ATAN: _atan,
        Fn.COS: functools.partial(_sine, 1),
        Fn.ERF: lambda scope, x: _odd_rational(scope, x, 3.92, _ERF),
        Fn.ERFC: _erfc,
        Fn.SIN: functools.partial(_sine, 0),
        Fn.TANH: lambda scope, x: _odd_rational(scope, x, 9, _TANH),
    },
    FLOAT64: _ON_BOTH | {Fn.TANH: _long_tanh},
}
