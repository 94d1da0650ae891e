"""Python's arithmetic on the numbers of a graph, such as sizes and the results of `item()`.

An integer or a boolean is a dimension. A float that only the call knows is a float64 scalar.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from ...errors import ModelError, UnsupportedError, ensure
from ...ir import Dim, Fn, Symbolic, Value, dims, ops, uniform
from ...ir.types import FLOAT64, INT64

Number: TypeAlias = Dim | float | Value

_LARGEST_POWER = 64
_LARGEST_EXACT_FACTOR = 2**16


@dataclass(frozen=True)
class Operation:
    """One function on each kind of number. Without `on_sizes`, its result is a float."""

    on_numbers: Callable[..., Any]
    on_sizes: Callable[..., Dim | Value] | None
    on_floats: Callable[..., Dim | Value] | None
    arity: int = 2

    def __call__(self, *operands: Number) -> Number:
        ensure(len(operands) == self.arity, f"{len(operands)} operands for {self.arity}")
        if not any(isinstance(x, Symbolic | Value) for x in operands):
            try:
                result = self.on_numbers(*operands)
            except (ArithmeticError, TypeError, ValueError) as error:
                raise ModelError(f"its arithmetic on sizes fails: {error}") from None
            ensure(isinstance(result, float) or abs(result) < 2**64, "a size is past 64 bits")
            return result  # type: ignore[no-any-return]
        if self.on_sizes and all(isinstance(x, int | Symbolic) for x in operands):
            return self.on_sizes(*(int(x) if isinstance(x, bool) else x for x in operands))
        if self.on_floats is None:
            raise ModelError("a bitwise operation on floats")
        return self.on_floats(*(ops.as_scalar(x, FLOAT64) for x in operands))


def as_dim(x: Number) -> Dim:
    """An integer or a boolean as a dimension. One that data decides gets a symbol."""
    if isinstance(x, Value):
        return ops.as_dims(ops.as_scalar(x, INT64), signed=x.dtype != bool)[0]
    ensure(not isinstance(x, float), f"{x} is no integer")
    return x  # type: ignore[return-value]


def as_tensor(x: Any) -> Value:
    ensure(isinstance(x, Number), f"{x!r} is no tensor or number")
    if isinstance(x, Value):
        return x
    return ops.constant(x) if isinstance(x, bool | float) else ops.sizes(x)


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, float) or isinstance(exponent, float):
        return math.pow(base, exponent)
    if isinstance(exponent, int) and 0 <= exponent <= _LARGEST_POWER:
        return dims.product([base] * exponent)
    if isinstance(exponent, Symbolic):
        return as_dim(ops.sizes(base) ** ops.sizes(exponent))
    if exponent > 0:
        raise UnsupportedError(f"a power of sizes with an exponent over {_LARGEST_POWER}")
    return (
        ops.as_scalar(base, FLOAT64) ** exponent if isinstance(base, Symbolic) else base**exponent
    )


def _fraction(x: Value, depth: int = 4) -> tuple[Dim, Dim] | None:
    """The numerator and the positive denominator of a float that is computed without rounding."""
    if (number := uniform(x)) is not None and math.isfinite(number):
        ratio = float(number).as_integer_ratio()
        return ratio if max(map(abs, ratio)) <= _LARGEST_EXACT_FACTOR else None
    if x.made_by(ops.Cast) and (sizes := x.operands[0].made_by(ops.Sizes)):
        return sizes.values[0], 1
    if depth and x.made_by(ops.Elementwise) == ops.Elementwise(Fn.MUL):
        a, b = (_fraction(y, depth - 1) for y in x.operands)
        return a and b and (a[0] * b[0], a[1] * b[1])
    return None


def _floor(x: Value, sign: int = 1) -> Dim | Value:
    """Round down, or up with a `sign` of -1. A quotient of sizes stays a formula of sizes."""
    fraction = _fraction(x)
    if x.made_by(ops.Elementwise) == ops.Elementwise(Fn.DIV):
        a, b = map(_fraction, x.operands)
        fraction = (a[0] * b[1], a[1] * b[0]) if a and b and dims.at_least(b[0], 0) else None
    if fraction:
        return sign * (sign * fraction[0] // fraction[1])
    return as_dim(Fn.FLOOR(x) if sign > 0 else Fn.CEIL(x))


def _truncate(x: Value) -> Dim | Value:
    down = _floor(x)
    return down if not isinstance(down, Value) and ops.is_nonnegative(down) else as_dim(x)


def _equal(a: Dim, b: Dim) -> Dim:
    return 1 if ops.are_equal(a, b) else ops.step(a - b) * ops.step(b - a)


def _on_flags(on_flags: Callable[[Dim, Dim], Dim], fn: Fn) -> Callable[[Dim, Dim], Dim | Value]:
    def apply(a: Dim, b: Dim) -> Dim | Value:
        are_flags = all(dims.at_least(x, 0) and dims.at_least(1, x) for x in (a, b))
        return on_flags(a, b) if are_flags else as_dim(fn(ops.sizes(a), ops.sizes(b)))

    return apply


def _shift(fn: Callable[[Any, Any], Any]) -> Operation:
    def apply(a: Dim, b: Dim) -> Any:
        return fn(a, as_dim(_power(2, b)))

    return Operation(apply, apply, None)


def _same(x: Any) -> Any:
    return x


OPERATIONS = {
    "add": Operation(operator.add, operator.add, Fn.ADD),
    "sub": Operation(operator.sub, operator.sub, Fn.SUB),
    "mul": Operation(operator.mul, operator.mul, Fn.MUL),
    "truediv": Operation(operator.truediv, None, Fn.DIV),
    "floordiv": Operation(operator.floordiv, operator.floordiv, ops.floor_divide),
    "mod": Operation(operator.mod, operator.mod, ops.floor_mod),
    "pow": Operation(_power, _power, Fn.POW),
    "max": Operation(max, dims.maximum, Fn.MAX),
    "min": Operation(min, dims.minimum, Fn.MIN),
    "eq": Operation(operator.eq, _equal, Fn.EQ),
    "ne": Operation(operator.ne, lambda a, b: 1 - _equal(a, b), Fn.NE),
    "lt": Operation(operator.lt, lambda a, b: ops.step(b - a - 1), operator.lt),
    "le": Operation(operator.le, lambda a, b: ops.step(b - a), operator.le),
    "gt": Operation(operator.gt, lambda a, b: ops.step(a - b - 1), operator.gt),
    "ge": Operation(operator.ge, lambda a, b: ops.step(a - b), operator.ge),
    "and": Operation(operator.and_, _on_flags(operator.mul, Fn.AND), Fn.MIN),
    "or": Operation(operator.or_, _on_flags(dims.maximum, Fn.OR), Fn.MAX),
    "lshift": _shift(operator.mul),
    "rshift": _shift(operator.floordiv),
    "not": Operation(operator.not_, lambda a: 1 - a, lambda a: Fn.EQ(a, 0), 1),
    "neg": Operation(operator.neg, operator.neg, Fn.NEG, 1),
    "pos": Operation(_same, _same, _same, 1),
    "abs": Operation(abs, lambda a: dims.maximum(a, -a), Fn.ABS, 1),
    "float": Operation(float, None, _same, 1),
    "sqrt": Operation(math.sqrt, None, Fn.SQRT, 1),
    "floor": Operation(math.floor, _same, _floor, 1),
    "ceil": Operation(math.ceil, _same, lambda x: _floor(x, -1), 1),
    "trunc": Operation(math.trunc, _same, _truncate, 1),
    "round": Operation(round, _same, lambda x: as_dim(Fn.ROUND_EVEN(x)), 1),
    "ite": Operation(
        lambda flag, a, b: a if flag else b,
        dims.select,
        lambda flag, a, b: ops.where(Fn.NE(flag, 0), a, b),
        3,
    ),
}
OPERATIONS["int"] = OPERATIONS["trunc"]


def require(condition: Number, message: str) -> None:
    """Have the call check a condition, unless it is known to hold."""
    if isinstance(condition, Symbolic):
        ops.require_zero(1 - condition, message)
    else:
        ops.check(ops.as_value(condition, bool), message)
