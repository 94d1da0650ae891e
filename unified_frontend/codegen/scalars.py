"""Each scalar function and conversion as TIR, on scalars or vectors, as `ir.ops.numerics` has it.

TVM's own forms are avoided where they lose NaN, trap, or let LLVM assume that nothing overflows.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import tirx

from ..ir import Array, DType, Fn, types
from ..ir.types import BOOL, FLOAT32, INT32, INT64
from .expressions import Expr, dtype_of, splat, vector, widest, width
from .kernel import Scope, held_as

_INTRINSICS: dict[Fn, Callable[..., Expr]] = {
    Fn.FLOOR: tirx.floor,
    Fn.CEIL: tirx.ceil,
    Fn.ROUND_EVEN: tirx.nearbyint,
    Fn.SQRT: tirx.sqrt,
    Fn.EXP: tirx.exp,
    Fn.LOG: tirx.log,
    Fn.SIN: tirx.sin,
    Fn.COS: tirx.cos,
    Fn.POW: lambda a, b: tirx.call_intrin(a.ty, "tirx.pow", a, b),  # `tirx.pow` prints warnings
    Fn.ABS: tirx.abs,
}
C_LIBRARY = {
    **{fn: fn.name.lower() for fn in (Fn.CBRT, Fn.EXPM1, Fn.LOG1P, Fn.ERF, Fn.ERFC, Fn.ATAN2)},
    **{fn: fn.name.lower() for fn in (Fn.TAN, Fn.ASIN, Fn.ACOS, Fn.ATAN)},
    **{fn: fn.name.lower() for fn in (Fn.SINH, Fn.COSH, Fn.TANH, Fn.ASINH, Fn.ACOSH, Fn.ATANH)},
    Fn.REM: "fmod",
}
"""The functions that call the C library on floats, one element at a time."""

Overrides = dict[DType, dict[Fn, Callable[..., Expr]]]
"""Other formulas for functions, by the type of float that they are computed in."""

_ARITHMETIC = {Fn.ADD: tirx.Add, Fn.SUB: tirx.Sub, Fn.MUL: tirx.Mul, Fn.DIV: tirx.Div}
_COMPARISONS = {Fn.EQ: tirx.EQ, Fn.NE: tirx.NE, Fn.LT: tirx.LT, Fn.LE: tirx.LE}
_BITWISE = {Fn.AND: tirx.bitwise_and, Fn.OR: tirx.bitwise_or, Fn.XOR: tirx.bitwise_xor}


def number(value: Any, dtype: DType | str) -> Expr:
    array = np.asarray(value, dtype)
    name = held_as(array.dtype)
    if name == "bool":
        return tirx.const(bool(array), name)
    word = array.view(types.integer_like(array.dtype, signed=True))
    if array.dtype.kind == "f" and (word == 0 or not misleads_tvm(array)):
        return tirx.FloatImm(name, float(array))
    if misleads_tvm(array) and name.startswith("int"):
        return tirx.reinterpret(name, tirx.IntImm(f"u{name}", int(array.view(f"u{name}"))))
    if "int" in name and (word >= 0 or name.startswith("int")):
        return tirx.IntImm(name, int(word))
    # TVM cannot reinterpret an int32 literal in C, nor a small int64, which it narrows.
    if name in ("uint32", "uint64"):
        return tirx.bitwise_not(tirx.IntImm(name, int(~word)))
    word = word.view("uint32") if name == "float32" else word
    return tirx.reinterpret(name, tirx.IntImm(word.dtype.name, int(word)))


def misleads_tvm(array: Array) -> bool:
    """Whether TVM goes wrong with this number in sight.

    It takes `x * 0` for 0, and believes that no signed integer of under 64 bits is the lowest.
    In OpenCL, it writes only 7 digits of a float.
    """
    if array.dtype.kind == "i":
        return array.itemsize < 8 and int(array) <= types.limits(array.dtype)[0] + 1
    if array.dtype.kind != "f":
        return False
    return bool(array == 0 or not np.isfinite(array) or array.dtype.type(f"{array:e}") != array)


def like(x: Expr, value: Any) -> Expr:
    """A number with the type and the lanes of `x`."""
    return splat(number(value, dtype_of(x)), width(x))


def cast(x: Expr, dtype: str) -> Expr:
    return x if dtype_of(x) == dtype else tirx.Cast(vector(dtype, width(x)), x)


def reinterpret(x: Expr, dtype: str) -> Expr:
    if isinstance(x, tirx.IntImm) and x.value == 0:  # TVM would take it for a null pointer
        return number(0, dtype)
    return x if dtype_of(x) == dtype else tirx.reinterpret(vector(dtype, width(x)), x)


def same_bits(scope: Scope, x: Expr, dtype: str) -> Expr:
    """TVM's C code for `reinterpret` does not always compile, and between integers a cast does."""
    is_cast = scope.on_device and "int" in dtype and "int" in dtype_of(x)
    return cast(x, dtype) if is_cast else reinterpret(x, dtype)


def select(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    return tirx.Select(*widest(condition, if_true, if_false))


def widen(x: Expr, dtype: DType) -> Expr:
    """An element of `dtype` in the type that it is computed in."""
    if dtype.name == "bfloat16":
        wide = cast(x, "uint32")
        return reinterpret(wide << like(wide, 16), "float32")
    return cast(x, types.accumulator(dtype).name)


def rounded(scope: Scope, x: Expr, dtype: DType) -> Expr:
    """The reverse of `widen`."""
    if dtype.name != "bfloat16":
        return cast(x, dtype.name)
    x = scope.let(x)
    word = cast(reinterpret(x, "uint32"), "int64")
    odd = (word >> like(word, 16)) & like(word, 1)
    nearest = (word + odd + like(word, 0x7FFF)) >> like(word, 16)
    return cast(select(tirx.isnan(x), like(word, 0x7FC0), nearest), "uint16")


def _rounded_to_odd(scope: Scope, x: Expr) -> Expr:
    """A float64 as a float32 that keeps a trace of the bits it lost, so that it can round again."""
    nearest = scope.let(cast(x, "float32"))
    kept, whole = tirx.abs(cast(nearest, "float64")), tirx.abs(x)
    word = reinterpret(nearest, "int32") - cast(kept > whole, "int32")
    return reinterpret(word | cast(_not_equal(kept, whole), "int32"), "float32")


def convert(scope: Scope, x: Expr, source: DType, target: DType) -> Expr:
    x = widen(x, source)
    if target == BOOL:
        return _not_equal(x, like(x, 0)) if types.is_float(source) else tirx.NE(x, like(x, 0))
    if types.is_float(target):
        if target.itemsize < 4 <= source.itemsize and source != FLOAT32:
            x = _rounded_to_odd(scope, scope.let(cast(x, "float64")))
        return rounded(scope, cast(x, types.accumulator(target).name), target)
    if not types.is_float(source):
        return cast(x, target.name)
    x, (lowest, highest) = scope.let(x), types.limits(target)
    if target.itemsize < 4:
        inside = tirx.Min(tirx.Max(x, like(x, lowest)), like(x, highest))
        return cast(cast(select(tirx.isnan(x), like(x, 0), inside), "int32"), target.name)
    whole = cast(x, target.name)
    whole = select(x <= like(x, lowest), like(whole, lowest), whole)
    whole = select(x >= like(x, highest), like(whole, highest), whole)
    return select(tirx.isnan(x), like(whole, 0), whole)


def apply(
    scope: Scope,
    fn: Fn,
    dtype: DType,
    *operands: Expr,
    overrides: Overrides | None = None,
) -> Expr:
    """`fn` on operands of `dtype`."""
    if fn is Fn.SELECT:
        return select(*operands)
    if dtype == BOOL:
        return _on_booleans(fn, *widest(*operands))
    if types.is_integer(dtype):
        return _on_integers(scope, fn, dtype, *widest(*operands))
    wide = widest(*(widen(x, dtype) for x in operands))
    if overrides and (override := overrides[types.accumulator(dtype)].get(fn)):
        result = override(scope, *wide)
    else:
        result = _on_floats(scope, fn, *wide)
    return result if dtype_of(result) == "bool" else rounded(scope, result, dtype)


def apply_briefly(scope: Scope, fn: Fn, dtype: DType, operands: Sequence[Expr]) -> Expr:
    """Apply a function as `apply` does, in a long formula that any target must compile.

    Signed arithmetic is plain, as in Relax's operators. TVM takes seconds to simplify the casts
    that `_wrapping` adds, and a GPU has no integers of 128 bits.
    """
    a, b = operands[0], operands[-1]
    if dtype in (INT32, INT64) and fn in (Fn.ADD, Fn.SUB, Fn.MUL, Fn.NEG):
        return like(a, 0) - a if fn is Fn.NEG else _ARITHMETIC[fn](a, b)
    if fn not in (Fn.SHL, Fn.SHR) or dtype.itemsize < 4:
        return apply(scope, fn, dtype, *operands)
    last = types.bits(dtype) - 1
    if isinstance(b, tirx.IntImm) and 0 <= b.value <= last:
        return a << b if fn is Fn.SHL else a >> b
    if types.is_unsigned(dtype):
        return apply(scope, fn, dtype, *operands)
    if fn is Fn.SHR:  # A negative count fills with ones, and so becomes the last too.
        return a >> ((tirx.Min(b, like(b, last)) | (b >> like(b, last))) & like(b, last))
    is_inside = tirx.EQ(b & like(b, ~last), like(b, 0))
    return select(is_inside, a << (b & like(b, last)), like(a, 0))


def combine(scope: Scope, fn: Fn, total: Expr, x: Expr) -> Expr:
    """Take one step of a reduction, on widened elements. It does not order the two zeros."""
    total, x = widest(total, x)
    if fn in (Fn.MAX, Fn.MIN) and "float" in dtype_of(x):
        return select(tirx.isnan(total), total, bounded(scope, fn, total, x))
    return apply(scope, fn, np.dtype(dtype_of(x)), total, x)


def bounded(scope: Scope, fn: Fn, bound: Expr, x: Expr) -> Expr:
    """The maximum or minimum of two floats. It keeps a NaN in `x`, but not in `bound`."""
    if scope.on_device:  # a GPU's own functions drop a NaN on either side
        return select(x < bound if fn is Fn.MAX else bound < x, bound, x)
    return (tirx.Max if fn is Fn.MAX else tirx.Min)(bound, x)


def _on_booleans(fn: Fn, *operands: Expr) -> Expr:
    a, b = operands[0], operands[-1]
    if fn in (Fn.NOT, Fn.IS_NAN):
        return tirx.Not(a) if fn is Fn.NOT else like(a, False)
    if fn in (Fn.AND, Fn.OR):
        return (tirx.And if fn is Fn.AND else tirx.Or)(a, b)
    return _COMPARISONS[Fn.NE if fn is Fn.XOR else fn](cast(a, "int8"), cast(b, "int8"))


def _not_equal(a: Expr, b: Expr) -> Expr:
    return tirx.Or(tirx.Or(tirx.isnan(a), tirx.isnan(b)), tirx.NE(a, b))


def _on_floats(scope: Scope, fn: Fn, *operands: Expr) -> Expr:
    a, b, name = operands[0], operands[-1], dtype_of(operands[0])
    if fn in _INTRINSICS:
        return _INTRINSICS[fn](*operands)
    if fn in C_LIBRARY:
        suffix = "f" if name == "float32" and not scope.on_device else ""
        return tirx.call_pure_extern(name, C_LIBRARY[fn] + suffix, *operands)
    if len(operands) == 2 and a.same_as(b):
        b = scope.let(b)  # or TVM takes `x - x` for 0 and `x == x` for true
    if fn is Fn.NE:
        return _not_equal(a, b)
    if fn in _ARITHMETIC or fn in _COMPARISONS:
        return (_ARITHMETIC | _COMPARISONS)[fn](a, b)
    one = like(a, 1)
    sign = select(a > like(a, 0), one, select(a < like(a, 0), like(a, -1), a))
    match fn:
        case Fn.NEG:
            return tirx.Mul(a, like(a, -1))
        case Fn.SIGN:
            return select(tirx.isnan(a), a, sign)
        case Fn.ROUND_AWAY:
            whole = scope.let(tirx.trunc(a))
            return select(tirx.abs(a - whole) >= like(a, 0.5), whole + sign, whole)
        case Fn.RSQRT:
            return tirx.Div(one, tirx.sqrt(a))
        case Fn.SIGMOID:
            return tirx.Div(one, one + tirx.exp(a * like(a, -1)))
        case Fn.IS_NAN:
            return tirx.isnan(a)
    assert fn in (Fn.MAX, Fn.MIN), fn
    words = (reinterpret(x, name.replace("float", "int")) for x in (a, b))
    tied = reinterpret(_BITWISE[Fn.AND if fn is Fn.MAX else Fn.OR](*words), name)  # -0 < +0
    return select(tirx.EQ(a, b), tied, combine(scope, fn, a, b))


def _wrapping(scope: Scope, operation: Callable[[Expr, Expr], Expr], a: Expr, b: Expr) -> Expr:
    """TVM tells LLVM that 32 and 64 bits never overflow. LLVM narrows this again, without that."""
    size = np.dtype(dtype_of(a)).itemsize
    if scope.on_device:  # C's unsigned integers wrap, and its short ones are promoted
        unsigned = f"uint{8 * max(size, 4)}"
        return cast(operation(cast(a, unsigned), cast(b, unsigned)), dtype_of(a))
    if size < 4:
        return operation(a, b)
    signed, wide = f"int{8 * size}", f"int{16 * size}"
    result = operation(*(cast(reinterpret(x, signed), wide) for x in (a, b)))
    return reinterpret(cast(result, signed), dtype_of(a))


def _integer_extreme(scope: Scope, fn: Fn, a: Expr, b: Expr) -> Expr:
    """OpenCL finds no `max` for a short integer and one that C has promoted."""
    if scope.on_device and np.dtype(dtype_of(a)).itemsize < 4:
        return cast(_integer_extreme(scope, fn, cast(a, "int32"), cast(b, "int32")), dtype_of(a))
    return (tirx.Max if fn is Fn.MAX else tirx.Min)(a, b)


def _on_integers(scope: Scope, fn: Fn, dtype: DType, *operands: Expr) -> Expr:
    a, b = operands[0], operands[-1]
    zero, is_signed = like(a, 0), not types.is_unsigned(dtype)
    unsigned = types.integer_like(dtype, signed=False).name
    ones, retyped = like(a, Fn.AND.identity(dtype)), functools.partial(same_bits, scope)
    if fn in _COMPARISONS or fn in _BITWISE:
        return (_COMPARISONS | _BITWISE)[fn](a, b)
    match fn:
        case Fn.ADD | Fn.SUB | Fn.MUL:
            return _wrapping(scope, _ARITHMETIC[fn], a, b)
        case Fn.NEG:
            return _wrapping(scope, tirx.Sub, zero, a)
        case Fn.ABS:
            return select(a < zero, _wrapping(scope, tirx.Sub, zero, a), a) if is_signed else a
        case Fn.SIGN:
            return _integer_extreme(
                scope, Fn.MAX, _integer_extreme(scope, Fn.MIN, a, like(a, 1)), like(a, -is_signed)
            )
        case Fn.MAX | Fn.MIN:
            return _integer_extreme(scope, fn, a, b)
        case Fn.NOT:
            return tirx.bitwise_xor(a, ones)  # C's `~` would promote a short one
        case Fn.POPCOUNT:
            return retyped(tirx.popcount(retyped(a, unsigned)), dtype.name)
        case Fn.IS_NAN:
            return splat(number(False, BOOL), width(a))
        case Fn.DIV | Fn.REM:
            traps = tirx.EQ(b, zero)
            if is_signed:
                # TVM would move a term of `a` over to the lowest number, which then overflows.
                is_lowest = tirx.EQ(tirx.bitwise_xor(a, ones), like(a, types.limits(dtype)[1]))
                traps = tirx.Or(traps, tirx.And(is_lowest, tirx.EQ(b, ones)))
            divisor = scope.let(select(traps, like(a, 1), b))
            # Inside a choice on `b`, TVM would drop the guard, and yet compute both sides.
            if fn is Fn.DIV:
                return tirx.Div(a, divisor) | select(tirx.EQ(b, zero), ones, zero)
            return tirx.Mod(a, divisor) | select(tirx.EQ(b, zero), a, zero)
    assert fn in (Fn.SHL, Fn.SHR), fn
    places = retyped(b, unsigned)
    last = like(places, types.bits(dtype) - 1)
    shift = tirx.shift_left if fn is Fn.SHL else tirx.shift_right
    shifted = shift(a, retyped(_integer_extreme(scope, Fn.MIN, places, last), dtype.name))
    shifted = (
        cast(cast(shifted, "int32"), dtype.name)
        if scope.on_device and dtype.itemsize < 4
        else shifted
    )
    return shifted if fn is Fn.SHR and is_signed else select(places <= last, shifted, zero)
