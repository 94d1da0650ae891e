"""Writes `Requantize` in the arithmetic that a CPU is fastest at. Each rule keeps its bits.

gemmlowp's two roundings take one 64-bit product, and all else has 32 bits.
"""

from __future__ import annotations

import numpy as np

from ....ir import Array, Fn, Node, Value, contents, ops, uniform
from ....ir.patterns import Rules, call, const, made_by, number, rule, var
from ....ir.types import INT32, INT64
from ....passes import Pass
from ..processor import Cpu

_TWICE = made_by(
    ops.Requantize, var("x").of(INT32), const("multiplier"), const("shift"), name="op"
).where(lambda _, match: match["op"].rounding is ops.Rounding.TWICE)
_IN_DOUBLES = made_by(ops.Requantize, var("x").of(INT32), const("scale"), name="op").where(
    lambda _, match: match["op"].rounding is ops.Rounding.FLOAT64_AWAY
)
_OFFSET = (_TWICE.read_once() + number("offset").named("zero_point")).read_once()


def _split_shift(x: Value, multiplier: Value, shift: Value) -> tuple[Value, Array] | None:
    """`x` shifted left where the scale exceeds 1, and the places of the right shift."""
    factor, exponent = contents(multiplier), contents(shift)
    if factor is None or exponent is None or factor.min() < 0 or abs(exponent).max() > 31:
        return None
    if exponent.max() > 0:
        x = x << np.maximum(exponent, 0)
    return x, np.maximum(-exponent, factor == 0)  # a channel of zeros is right with any shift


@rule(call(Fn.MAX, _TWICE.read_once() | _OFFSET, number("low").named("bound")))
def _rectified(
    x: Value,
    multiplier: Value,
    shift: Value,
    low: float,
    bound: Value,
    offset: float = 0,
    zero_point: Value | None = None,
) -> Value | None:
    """max(requantize(x) + z, z or more) → the same with both roundings as one, half up

    The two differ only on negative results, which the clamp hides.
    """
    split = _split_shift(x, multiplier, shift) if low >= offset else None
    if split is None or split[1].min() == 0:
        return None
    x, places = split
    halves = ops.constant(2**30 + (1 << places.astype(INT64) + 30))
    scaled = Fn.SHR(ops.HighProduct(32)(x, multiplier, halves), places - 1)
    return Fn.MAX(scaled if zero_point is None else scaled + zero_point, bound)


@rule(_TWICE)
def _general(x: Value, multiplier: Value, shift: Value) -> Value | None:
    """requantize(x) → the high half of the product, then a shift that rounds away from zero"""
    if (split := _split_shift(x, multiplier, shift)) is None:
        return None
    x, places = split
    high = ops.HighProduct(31)(x, multiplier, ops.as_scalar(2**30, INT64))
    if not places.any():
        return high
    rounds = np.minimum(places, 1)
    downwards = x >> 31 if rounds.all() else (x >> 31) & -rounds  # so that ties go away from 0
    return Fn.SHR(((high + downwards) >> places - rounds) + rounds, rounds)


def is_rounding_product(node: Node) -> bool:
    """Whether it is the product of `_general`, whose multiplier is never negative."""
    return node.op == ops.HighProduct(31) and uniform(node.inputs[2]) == 2**30


@rule(_IN_DOUBLES)
def _without_doubles(x: Value, scale: Value) -> Value | None:
    """round(double(x) * scale) → the 84-bit product of |x| and the scale's mantissa, rounded twice

    A double would round the product up to a tie if it lacked at most half of its last place.
    """
    scales = contents(scale)
    if scales is None or not 2**-42 < scales.min() <= scales.max() < 1:
        return None
    fraction, exponent = np.frexp(scales)
    upper, lower = (part.astype(INT64) for part in np.divmod(fraction * 2**53, 2**32))
    magnitude = Fn.ABS(ops.cast(x, INT64))
    low = magnitude * lower
    high = magnitude * upper + (low >> 32)
    half_place = 2**42 >> Fn.LEADING_ZEROS(high)
    high += ((low & 2**32 - 1) + half_place) >> 32
    result = ops.cast(((high >> (20 - exponent).astype(INT64)) + 1) >> 1, INT32)
    return ops.where(x < 0, -result, result)


def requantize_passes(cpu: Cpu) -> list[Pass]:
    passes = (
        [short_requantize] if cpu.rounding_product else [rectified_requantize, short_requantize]
    )
    return [*passes, integer_requantize] if cpu.is_microcontroller else passes


integer_requantize = Pass("integer_requantize", Rules(_without_doubles))
rectified_requantize = Pass("rectified_requantize", Rules(_rectified))
"""Goes first, since the other would replace the `Requantize` before its clamp is seen."""
short_requantize = Pass("short_requantize", Rules(_general))
