"""Functions of fixed-point numbers, with the roundings of gemmlowp, which devices reproduce."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..ir import Array, DType, Fn, Operand, Value, ops, types
from ..ir.builder import evaluate_function
from ..ir.types import INT32, INT64


@dataclass(frozen=True)
class Fixed:
    """Signed numbers of `width` bits with `whole` integer bits, each held in an int64."""

    raw: Value
    whole: int
    width: int = 32

    @staticmethod
    def of(raw: Value, whole: int, width: int = 32) -> Fixed:
        return Fixed(ops.cast(raw, INT64), whole, width)

    @property
    def fraction(self) -> int:
        return self.width - 1 - self.whole

    def number(self, real: float, whole: int = 0) -> Fixed:
        """A constant of this width, rounded to 32 bits first. One saturates if need be."""
        cut, raw = 32 - self.width, round(real * 2 ** (31 - whole))
        raw = int(math.copysign((abs(raw) + (1 << cut >> 1)) >> cut, raw))
        return Fixed(ops.constant(min(raw, 2 ** (self.width - 1) - 1), INT64), whole, self.width)

    def _raw(self, other: Fixed | float) -> Value:
        other = other if isinstance(other, Fixed) else self.number(other, self.whole)
        assert other.whole == self.whole
        return other.raw

    def __add__(self, other: Fixed | float) -> Fixed:
        return replace(self, raw=self.raw + self._raw(other))

    def __sub__(self, other: Fixed | float) -> Fixed:
        return replace(self, raw=self.raw - self._raw(other))

    def __rsub__(self, other: float) -> Fixed:
        return replace(self, raw=self._raw(other) - self.raw)

    def __mul__(self, other: Fixed | float) -> Fixed:
        """The high half of the product, rounded half up."""
        other = other if isinstance(other, Fixed) else self.number(other)
        raw = (self.raw * other.raw + (1 << self.width - 2)) >> self.width - 1
        return Fixed(raw, self.whole + other.whole, self.width)

    def times_two_to(self, exponent: int) -> Fixed:
        """Scale by a power of two in the same format, so that the result rounds or saturates."""
        if exponent < 0:
            return replace(self, raw=ops.shift_half_away(self.raw, -exponent))
        limit = 1 << self.width - 1
        return replace(self, raw=ops.clamp(self.raw << exponent, -limit, limit - 1))

    def rescaled(self, whole: int) -> Fixed:
        """The same number in another format."""
        return replace(self.times_two_to(self.whole - whole), whole=whole)

    def unless(self, condition: Value, other: Fixed | float) -> Fixed:
        return replace(self, raw=ops.where(condition, self._raw(other), self.raw))


def exp_of_negative(x: Fixed) -> Fixed:
    """A Taylor series around -1/8 for the last quarter, times a constant for each higher bit."""
    quarter = 1 << x.fraction - 2
    last = replace(x, raw=(x.raw & quarter - 1) - quarter)
    t = last.rescaled(0) + 1 / 8
    square = t * t
    higher = ((square * square).times_two_to(-2) + square * t) * (1 / 3) + square
    at_center = math.exp(-1 / 8)
    result = ((t + higher.times_two_to(-1)) * at_center + at_center).times_two_to(0)
    for bit in range(-2, min(x.whole, 5)):
        is_set = Fn.NE((last - x).raw & 1 << x.fraction + bit, 0)
        result = result.unless(is_set, result * math.exp(-(2.0**bit)))
    if x.whole > 5:
        result = result.unless(x.raw < -32 << x.fraction, 0)
    return result.unless(Fn.EQ(x.raw, 0), 1)


def _two_over_one_plus(x: Fixed) -> Fixed:
    """Three Newton steps, for `x` from 0 to 1."""
    half = (x + 1).times_two_to(-1)
    estimate = half * x.number(-32 / 17, 2) + 48 / 17
    for _ in range(3):
        estimate += (estimate * (1 - half * estimate)).rescaled(2)
    return estimate


def _one_over_one_plus(x: Fixed) -> Fixed:
    return replace(_two_over_one_plus(x), whole=1).rescaled(0)


def logistic(x: Fixed) -> Fixed:
    upper = _one_over_one_plus(exp_of_negative(replace(x, raw=-Fn.ABS(x.raw))))
    return upper.unless(x.raw < 0, 1 - upper).unless(Fn.EQ(x.raw, 0), 0.5)


def tanh(x: Fixed) -> Fixed:
    doubled = Fixed(-Fn.ABS(x.raw), x.whole + 1, x.width)
    upper = (_two_over_one_plus(exp_of_negative(doubled)) - 1).rescaled(0)
    return replace(upper, raw=upper.raw * Fn.SIGN(x.raw))


def headroom(raw: Value) -> Value:
    """How far a 32-bit number that is not negative can be shifted left, as int64."""
    return Fn.LEADING_ZEROS(ops.cast(raw, INT64)) - 33


def reciprocal(x: Fixed) -> tuple[Fixed, Value]:
    """`1 / x` for a positive `x`, as a fraction and how many places to shift it right."""
    room = headroom(x.raw)
    return _one_over_one_plus(Fixed((x.raw << room + 1) - 2**31, 0)), x.whole - 1 - room


def log(x: Fixed, whole: int) -> Fixed:
    """Take the logarithm of `x >= 1`, from a power of √2 and a rational function of the rest."""
    root = 2**0.25
    z = replace(x, whole=0)
    room, other_room = headroom(z.raw), headroom((z * math.sqrt(0.5)).raw)
    halved = (replace(z, raw=z.raw << room) * math.sqrt(0.5)).times_two_to(1)
    r = Fixed(Fn.MIN(halved.raw, z.raw << other_room), 0)
    quarters = Fn.MAX((x.whole - room) * 4 - 3, (x.whole - other_room) * 4 - 1)
    power = Fixed(quarters << 28 - whole, whole + 1)
    p, q = (r + 1 / root).times_two_to(-1), (r - 1 / root).times_two_to(1)
    numerator = q * r + q * (q * q) * (11 / 240 * root)
    denominator = p * (q + (2 / root - root) + q * q * (root / 20)) + q * (root / 4)
    rest = numerator.rescaled(whole + 1) * _one_over_one_plus(denominator)
    return (power * math.log(2) + rest).rescaled(whole)


def inverse_sqrt(n: Value) -> tuple[Value, Value]:
    """`1 / √n` for 32-bit integers, as the operands of `multiply`. Zero counts as one."""
    n = ops.cast(n, INT64)
    pairs = (headroom(n) >> 1) - 1
    half = Fixed(ops.where(pairs < 0, n >> 2, n << Fn.MAX(pairs, 0) * 2) >> 1, 3).times_two_to(-1)
    x = half.number(1, 3)
    for _ in range(5):
        x = (x * half.number(1.5, 3) - half * (x * x * x).rescaled(3)).rescaled(3)
    multiplier = (x * math.sqrt(0.5)).raw << Fn.MAX(pairs - 11, 0)
    return ops.where(n > 1, multiplier, 2**31 - 1), Fn.MIN(pairs - 11, 0)


def multiply(x: Value, multiplier: Operand, shift: Operand) -> Value:
    """`x * multiplier * 2**(shift - 31)` as int32: `ops.requantize` by a scale that is computed."""
    factors = (ops.as_value(part, INT32) for part in (multiplier, shift))
    return ops.Requantize(ops.Rounding.TWICE)(*ops.broadcast(ops.cast(x, INT32), *factors))


def tabulate(function: Callable[[Value], Value], dtype: DType) -> Array:
    """An elementwise function at every integer of 8 or 16 bits, from the lowest on."""
    lowest, highest = types.limits(dtype)
    return evaluate_function(function, np.arange(lowest, highest + 1, dtype=dtype))[0]


def look_up(table: Array, x: Value) -> Value:
    """Apply a function that `tabulate` made. Equal tables are one constant."""
    entries = ops.constant(table)
    return ops.take(entries, ops.cast(x, INT64) - types.limits(x.dtype)[0], 0)
