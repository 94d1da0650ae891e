"""Elementwise functions and casts.

TVM may fuse these into one formula, in which no step may cancel against another: see `guards`.
Short integers are widened, since its C code would promote them and not narrow them again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ...codegen.scalars import misleads_tvm
from ...ir import Array, DType, Finite, Fn, Value, ops, types, uniform
from ...ir.types import BOOL, FLOAT32, INT32
from ..definitions import Expr, constant
from ..function import Function
from .dispatch import R, relax_form

Number: TypeAlias = Callable[[Any], Expr]
"""Gives a constant of the operands' type."""

_COMPARISONS = {Fn.EQ: R.equal, Fn.LT: R.less, Fn.LE: R.less_equal}
_ARITHMETIC = {
    Fn.ADD: R.add,
    Fn.SUB: R.subtract,
    Fn.MUL: R.multiply,
    Fn.DIV: R.divide,
    Fn.REM: R.mod,
    Fn.NEG: R.negative,
    Fn.ABS: R.abs,
}
_ON_HALVES = {*_COMPARISONS, Fn.ADD, Fn.SUB, Fn.MUL, Fn.DIV, Fn.ABS, Fn.NEG}
_NOT_ON_HALVES = {Fn.TAN, Fn.ASIN, Fn.ACOS, Fn.ATAN, Fn.ATAN2, Fn.SINH, Fn.COSH, Fn.ASINH, Fn.ACOSH}
_SAME_NAME = "floor ceil sqrt rsqrt exp log erf sigmoid sin cos tan asin acos atan atan2 sinh cosh"
_ON_FLOATS: dict[Fn, Callable[..., Expr]] = {
    **_COMPARISONS,
    **_ARITHMETIC,
    **{Fn[name.upper()]: getattr(R, name) for name in [*_SAME_NAME.split(), "asinh", "acosh"]},
    Fn.ROUND_EVEN: R.round,
    Fn.POW: R.power,
    Fn.IS_NAN: R.isnan,
}
_IN_SEVERAL_STEPS = {Fn.MAX, Fn.MIN, Fn.NE, Fn.SIGN, Fn.TANH, Fn.EXPM1, Fn.LOG1P}
_AT_ANY_WIDTH = {
    **_COMPARISONS,
    Fn.NE: R.not_equal,
    Fn.AND: R.bitwise_and,
    Fn.OR: R.bitwise_or,
    Fn.XOR: R.bitwise_xor,
    Fn.SHR: R.right_shift,
}
EXTREMES = {Fn.MAX: R.maximum, Fn.MIN: R.minimum}
_ON_WIDE_INTEGERS = {
    **_ARITHMETIC,
    **EXTREMES,
    Fn.SHL: R.left_shift,
    Fn.NOT: R.bitwise_not,
}
_ON_BOOLEANS = {
    Fn.NOT: R.logical_not,
    Fn.AND: R.logical_and,
    Fn.OR: R.logical_or,
    Fn.XOR: R.logical_xor,
    Fn.NE: R.logical_xor,
}
_LARGEST_INSPECTED = 2**16  # elements
_TANH_IS_LINEAR = 2**-8  # Below this, x is closer to tanh(x) than Relax's operator is.


def numbers(dtype: DType, rank: int) -> Number:
    """Relax writes a scalar into its formulas, so one that would mislead it gets more axes."""

    def number(value: Any) -> Expr:
        array = np.asarray(value, dtype)
        return constant(array.reshape([1] * rank) if misleads_tvm(array) else array)

    return number


@relax_form.register
def _(op: ops.Elementwise, function: Function, *inputs: Value) -> Expr | None:
    fn, dtype, rank = op.fn, inputs[-1].dtype, max(x.rank for x in inputs)
    if fn is Fn.SELECT:
        return R.where(*(function[x] for x in inputs))
    operands = []
    for x in inputs:
        known = None if x.rank else uniform(x)
        if known is None or not (fn is Fn.POW or misleads_tvm(known)):
            operands.append(function[x])
        elif rank:
            operands.append(constant(known.reshape([1] * rank)))
        else:
            return None
    if dtype == BOOL:
        return _ON_BOOLEANS[fn](*operands) if fn in _ON_BOOLEANS else None
    if types.is_integer(dtype):
        return _on_integers(fn, dtype, inputs[-1], *operands)
    wide = types.accumulator(dtype)
    if fn in _ON_HALVES or wide == dtype:
        return _on_floats(function, fn, numbers(dtype, rank), uniform(inputs[-1]), *operands)
    operands = [R.astype(x, wide.name) for x in operands]
    result = _on_floats(function, fn, numbers(wide, rank), uniform(inputs[-1]), *operands)
    return result if result is None or fn in (Fn.NE, Fn.IS_NAN) else R.astype(result, dtype.name)


def _on_integers(fn: Fn, dtype: DType, last: Value, *operands: Expr) -> Expr | None:
    if dtype == np.uint64 or not _is_in_domain(fn, last):
        return None
    if fn in _AT_ANY_WIDTH:
        return _AT_ANY_WIDTH[fn](*operands)
    if fn not in _ON_WIDE_INTEGERS or dtype == np.uint32:  # TVM tells LLVM that it never wraps
        return None
    if dtype.itemsize >= 4:
        return _ON_WIDE_INTEGERS[fn](*operands)
    return R.astype(_ON_WIDE_INTEGERS[fn](*(R.astype(x, INT32.name) for x in operands)), dtype.name)


def _is_in_domain(fn: Fn, last: Value) -> bool:
    """Whether a divisor never traps, and a shift stays within the width."""
    if fn not in (Fn.DIV, Fn.REM, Fn.SHL, Fn.SHR):
        return True
    op = last.made_by(ops.Constant)
    if op is None or not last.type.at_most(_LARGEST_INSPECTED):
        return False
    known = op.load()
    is_shift = fn in (Fn.SHL, Fn.SHR)
    return bool(((known >= 0) & (known < types.bits(last.dtype)) if is_shift else known > 0).all())


def _on_floats(
    function: Function, fn: Fn, number: Number, last: Array | None, *operands: Expr
) -> Expr | None:
    """`last` is the last operand's value, if that is one known number."""

    def wide(y: Expr) -> Expr:
        """`ToMixedPrecision` would make it a float16, for which TVM lacks the function."""
        return R.astype(y, number(1).ty.dtype)

    if fn in _ON_FLOATS:
        return _ON_FLOATS[fn](*(map(wide, operands) if fn in _NOT_ON_HALVES else operands))
    if fn not in _IN_SEVERAL_STEPS:
        return None
    operands = tuple(map(function.named, operands))
    x = operands[0]

    def near_zero(close: Expr, far: Expr) -> Expr:
        return R.where(R.less(R.abs(x), number(0.5)), close, far)

    def half(y: Expr) -> Expr:
        return R.multiply(y, number(0.5))

    match fn:
        case Fn.MAX | Fn.MIN if function.module.finite is Finite.EVERYWHERE:
            return EXTREMES[fn](*operands)
        case Fn.NE:
            return not_equal(*operands)
        case Fn.MAX | Fn.MIN:
            return _extreme(function, fn, number, last, *operands)
        case Fn.SIGN:
            return R.where(R.greater(R.abs(x), number(0)), R.sign(x), x)
        case Fn.TANH if x.ty.dtype == "float32":  # On a CPU, Relax's gives 0 for 1e-8.
            return R.where(R.less(R.abs(x), number(_TANH_IS_LINEAR)), x, R.tanh(x))
        case Fn.EXPM1:  # sinh(x) * exp(x / 2) / cosh(x / 2)
            ratio = R.divide(R.exp(half(x)), R.cosh(wide(half(x))))
            return near_zero(R.multiply(R.sinh(wide(x)), ratio), R.subtract(R.exp(x), number(1)))
        case Fn.LOG1P:  # sinh(log(1 + x)) = (x + x / (1 + x)) / 2
            total = function.named(R.add(x, number(1)))
            return near_zero(R.asinh(wide(half(R.add(x, R.divide(x, total))))), R.log(total))
    return None


def not_equal(a: Expr, b: Expr) -> Expr:
    """Compare so that NaN differs from everything, which Relax's operator misses on a CPU."""
    return R.logical_or(R.logical_or(R.isnan(a), R.isnan(b)), R.not_equal(a, b))


def bounded(function: Function, fn: Fn, bound: Expr, x: Expr) -> Expr:
    """The maximum or minimum of `x` and a bound that is no NaN. It keeps a NaN in `x`.

    Relax's operators keep one in their second operand on a CPU, and none on a GPU.
    """
    if not function.module.kernel_type.on_device:
        return EXTREMES[fn](bound, x)
    x = function.named(x)
    return R.where((R.less if fn is Fn.MAX else R.greater)(x, bound), bound, x)


def _extreme(
    function: Function, fn: Fn, number: Number, known: Array | None, a: Expr, b: Expr
) -> Expr:
    """Relax's own `maximum` and `minimum` drop a NaN, and do not know that -0 is less than 0."""
    beats = R.greater if fn is Fn.MAX else R.less
    if known is not None and known != 0 and not np.isnan(known):
        return bounded(function, fn, b, a)
    if known is not None and known == 0 and not np.signbit(known):
        return R.where(R.less_equal(a, b), b, a) if fn is Fn.MAX else bounded(function, fn, b, a)
    by_sign = beats(R.divide(number(1), a), R.divide(number(1), b))
    wins = R.logical_or(beats(a, b), R.logical_and(R.equal(a, b), by_sign))
    return R.where(R.logical_or(R.isnan(a), wins), a, b)


@relax_form.register
def _(op: ops.Cast, function: Function, x: Value) -> Expr | None:
    if op.dtype == np.float16 and x.dtype.itemsize >= 4 and x.dtype != FLOAT32:
        return None  # it would round twice
    if not types.is_float(x.dtype) or types.is_float(op.dtype):
        is_indirect = op.dtype == np.float16 and x.dtype != FLOAT32
        return R.astype(
            R.astype(function[x], "float32") if is_indirect else function[x], op.dtype.name
        )
    if op.dtype != BOOL:
        return None  # Relax's cast to an integer does not saturate.
    wide = types.accumulator(x.dtype)
    floats = function[x] if wide == x.dtype else function.named(R.astype(function[x], wide.name))
    return R.logical_or(R.isnan(floats), R.not_equal(floats, numbers(wide, x.rank)(0)))
