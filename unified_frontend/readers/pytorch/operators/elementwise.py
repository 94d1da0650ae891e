"""Elementwise arithmetic, comparisons and conversions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import ml_dtypes
import numpy as np

from ....ir import DType, Fn, Value, ops, types
from ....library import fft, linalg, special
from ....library.rules import Rule, choose
from ..table import Operand, Scalar, Site, aten, common_dtype, converted, operator, view


def _unless_integers(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: function(x) if types.is_float(x.dtype) else x


def _truncate(x: Value) -> Value:
    return ops.where(x < 0, Fn.CEIL(x), Fn.FLOOR(x))


def _sign(x: Value) -> Value:
    """NaN has the sign 0."""
    if types.is_complex(x.dtype):
        return Fn.SIGN(x)
    return x if x.dtype == bool else ops.cast(x > 0, x.dtype) - ops.cast(x < 0, x.dtype)


def _sign_bit(x: Value) -> Value:
    if not types.is_float(x.dtype):
        return x < 0
    return ops.bitcast(x, types.integer_like(x.dtype, signed=True)) < 0


def _angle(x: Value) -> Value:
    if types.is_complex(x.dtype):
        return Fn.ATAN2(Fn.IMAG(x), Fn.REAL(x))
    x = x if types.is_float(x.dtype) else ops.cast(x, types.FLOAT32)
    return ops.where(Fn.IS_NAN(x), x, ops.cast(x < 0, x.dtype) * math.pi)


def _is_infinite(x: Value) -> Value:
    if types.is_complex(x.dtype):
        return _is_infinite(Fn.REAL(x)) | _is_infinite(Fn.IMAG(x))
    return Fn.EQ(Fn.ABS(x), math.inf) if types.is_float(x.dtype) else Fn.NE(x, x)


def _is_nan(x: Value) -> Value:
    return Fn.IS_NAN(x) if types.is_float(x.dtype) else Fn.NE(x, x)


def _next_after(x: Value, toward: Value) -> Value:
    bits = ops.bitcast(x, types.integer_like(x.dtype, signed=True))
    stepped = ops.where(Fn.EQ(x < toward, x > 0), bits + 1, bits - 1)
    least = ops.bitcast(ops.constant(1, bits.dtype), x.dtype)
    moved = ops.where(Fn.EQ(x, 0), Fn.SIGN(toward) * least, ops.bitcast(stepped, x.dtype))
    return ops.where(
        Fn.EQ(x, toward), toward, ops.where((x < toward) | (x > toward), moved, math.nan)
    )


def _hypot(a: Value, b: Value) -> Value:
    return Fn.ABS(Fn.COMPLEX(a, b))


def _skipping_nan(fn: Fn) -> Callable[[Value, Value], Value]:
    return lambda a, b: ops.where(_is_nan(a), b, ops.where(_is_nan(b), a, fn(a, b)))


def _greatest_divisor(a: Value, b: Value) -> Value:
    def step(a: Value, b: Value) -> list[Value]:
        return [ops.where(Fn.EQ(b, 0), a, b), a % ops.where(Fn.EQ(b, 0), 1, b)]

    shape = ops.broadcast_shapes(a.shape, b.shape)
    start = [ops.expand(Fn.ABS(x), shape) for x in (a, b)]
    return ops.while_loop(lambda _, b: ops.reduce(Fn.NE(b, 0), Fn.OR), step, start)[0]


_ONE_STEP = (
    *("neg", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "asin", "acos"),
    *("atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc", "sigmoid"),
)
_UNARY: dict[str, Callable[[Value], Value]] = {
    **{name: Fn[name.upper()] for name in _ONE_STEP},
    "floor": _unless_integers(Fn.FLOOR),
    "ceil": _unless_integers(Fn.CEIL),
    "round.default": _unless_integers(Fn.ROUND_EVEN),
    "trunc": _unless_integers(_truncate),
    "sign": _sign,
    "sgn": _sign,
    "bitwise_not": Fn.NOT,
    "reciprocal": lambda x: 1 / x,
    "square": lambda x: x * x,
    "exp2": lambda x: Fn.POW(ops.constant(2, x.dtype), x),
    "log2": lambda x: ops.cast(Fn.LOG(_longest(x)) / math.log(2), x.dtype),
    "log10": lambda x: ops.cast(Fn.LOG(_longest(x)) / math.log(10), x.dtype),
    "lgamma": special.log_gamma,
    "digamma": special.digamma,
    "erfinv": special.inverse_erf,
}
"""These operators compute in the type of their result."""

_OF_OPERAND: dict[str, Callable[[Value], Value]] = {
    "abs": lambda x: x if x.dtype == bool else Fn.ABS(x),
    "angle": _angle,
    "logical_not": lambda x: ~ops.cast(x, bool),
    "isnan": _is_nan,
    "isinf": _is_infinite,
    "isfinite": lambda x: ~(_is_nan(x) | _is_infinite(x)),
    "signbit": _sign_bit,
    "conj_physical": fft.conjugate,
    "_conj_physical": fft.conjugate,
}
_LAZY: dict[str, Callable[[Value], Value]] = {
    "_conj": fft.conjugate,
    "conj": fft.conjugate,
    "_neg_view": Fn.NEG,
    "real": linalg.real,
    "imag": Fn.IMAG,
    "view_as_real": lambda x: ops.stack([Fn.REAL(x), Fn.IMAG(x)], -1),
    "view_as_complex": lambda x: Fn.COMPLEX(x[..., 0], x[..., 1]),
}
"""These operators give views in PyTorch."""

_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    **dict.fromkeys(("mul", "multiply"), Fn.MUL),
    **dict.fromkeys(("maximum", "max.other", "clamp_min"), Fn.MAX),
    **dict.fromkeys(("minimum", "min.other", "clamp_max"), Fn.MIN),
    **dict.fromkeys(("bitwise_and", "__and__"), Fn.AND),
    **dict.fromkeys(("bitwise_or", "__or__"), Fn.OR),
    **dict.fromkeys(("bitwise_xor", "__xor__"), Fn.XOR),
    **dict.fromkeys(("bitwise_left_shift", "__lshift__"), Fn.SHL),
    **dict.fromkeys(("bitwise_right_shift", "__rshift__"), Fn.SHR),
    "true_divide": Fn.DIV,
    "floor_divide": ops.floor_divide,
    "remainder": ops.floor_mod,
    "fmod": Fn.REM,
    "atan2": Fn.ATAN2,
    "fmax": _skipping_nan(Fn.MAX),
    "fmin": _skipping_nan(Fn.MIN),
    "copysign": lambda a, b: ops.where(_sign_bit(b), -Fn.ABS(a), Fn.ABS(a)),
    "nextafter": _next_after,
    "hypot": _hypot,
    "gcd": _greatest_divisor,
}
_COMPARISONS: dict[str, Callable[[Value, Value], Value]] = {
    **{name: Fn[name.upper()] for name in ("eq", "ne", "lt", "le")},
    "gt": lambda a, b: a > b,
    "ge": lambda a, b: a >= b,
    "logical_and": lambda a, b: ops.cast(a, bool) & ops.cast(b, bool),
    "logical_or": lambda a, b: ops.cast(a, bool) | ops.cast(b, bool),
    "logical_xor": lambda a, b: ops.cast(a, bool) ^ ops.cast(b, bool),
}


def _longest(x: Value) -> Value:
    """Cast to float64, so that the logarithm of a power of its base comes out whole."""
    return ops.cast(x, np.result_type(types.accumulator(x.dtype), np.float64))


def _operands(site: Site, *operands: Operand) -> list[Value]:
    """Short floats stay short, unless a number or a wider scalar would be rounded for that."""
    is_alike = all(isinstance(x, Value) and x.dtype == site.dtype for x in operands)
    return [*map(site.promoted if is_alike else site.widened, operands)]


def _unary(function: Callable[[Value], Value], *, promotes: bool) -> Rule:
    def rule(x: Value, *, site: Site) -> Value:
        return function(site.promoted(x) if promotes else x)

    return rule


def _binary(function: Callable[[Value, Value], Value]) -> Rule:
    def rule(a: Operand, b: Operand, *, site: Site) -> Value:
        return function(*_operands(site, a, b))

    return rule


def _comparison(function: Callable[[Value, Value], Value]) -> Rule:
    def rule(a: Operand, b: Operand) -> Value:
        dtype = common_dtype(a, b)
        return function(converted(a, dtype), converted(b, dtype))

    return rule


for _name, _function in (_UNARY | _OF_OPERAND).items():
    aten(_name)(_unary(_function, promotes=_name in _UNARY))
for _name, _function in _LAZY.items():
    aten(_name)(view(_unary(_function, promotes=False)))
for _name, _on_pairs in _BINARY.items():
    aten(_name)(_binary(_on_pairs))
for _name, _predicate in _COMPARISONS.items():
    aten(_name)(_comparison(_predicate))

# Decompositions call these primitives, whose operands have one dtype.
for _name in ("add", "sub", "mul", "div"):
    operator(f"prims.{_name}")(_binary(Fn[_name.upper()]))
operator("prims.round")(_unary(_UNARY["round.default"], promotes=True))


def _scaled(site: Site, a: Operand, b: Operand, alpha: Scalar) -> list[Value]:
    if alpha == 1:
        return _operands(site, a, b)
    return [site.widened(a), site.widened(b) * site.widened(alpha)]


@aten("add")
def add(a: Operand, b: Operand, *, alpha: Scalar = 1, site: Site) -> Value:
    return Fn.ADD(*_scaled(site, a, b, alpha))


@aten("sub", "subtract")
def subtract(a: Operand, b: Operand, *, alpha: Scalar = 1, site: Site) -> Value:
    return Fn.SUB(*_scaled(site, a, b, alpha))


@aten("rsub")
def subtract_from(a: Operand, b: Operand, *, alpha: Scalar = 1, site: Site) -> Value:
    return subtract(b, a, alpha=alpha, site=site)


@aten("div", "divide")
def divide(a: Operand, b: Operand, *, rounding_mode: str = "", site: Site) -> Value:
    modes: dict[str, Callable[[Value, Value], Value]] = {
        "": Fn.DIV,
        "floor": ops.floor_divide,
        "trunc": lambda a, b: _unless_integers(_truncate)(a / b),
    }
    return choose(modes, rounding_mode, "rounding_mode")(*_operands(site, a, b))


@aten("pow")
def power(base: Operand, exponent: Operand, *, site: Site) -> Value:
    """Some exponents have a cheaper form, as in PyTorch."""
    x, y = _operands(site, base, exponent)
    shortcuts: dict[object, Callable[[Value], Value]] = {
        3: lambda x: x * x * x,
        0.5: Fn.SQRT,
        -0.5: Fn.RSQRT,
        -1: lambda x: 1 / x,
    }
    if types.is_float(x.dtype) and exponent in shortcuts:
        return shortcuts[exponent](x)
    return x**y


@aten("addcmul")
def add_product(x: Value, a: Value, b: Value, *, value: Scalar = 1, site: Site) -> Value:
    return site.widened(x) + site.widened(value) * site.widened(a) * site.widened(b)


@aten("lerp")
def interpolate(start: Value, end: Value, weight: Operand, *, site: Site) -> Value:
    start, end, share = map(site.widened, (start, end, weight))
    gap = end - start
    return ops.where(Fn.ABS(share) < 0.5, start + share * gap, end - gap * (1 - share))


@aten("clamp", "clip")
def clamp(x: Value, *, min: Operand | None = None, max: Operand | None = None, site: Site) -> Value:
    x = site.promoted(x)
    bounds = [bound for bound in (min, max) if bound is not None]
    if types.is_float(x.dtype) and all(isinstance(b, int | float) and b == b for b in bounds):
        return ops.clip(x, -math.inf if min is None else min, math.inf if max is None else max)  # type: ignore[arg-type]
    x = x if min is None else Fn.MAX(x, site.promoted(min))
    return x if max is None else Fn.MIN(x, site.promoted(max))


@aten("nan_to_num")
def nan_to_num(
    x: Value, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Value:
    if types.is_complex(x.dtype):
        part = functools.partial(nan_to_num, nan=nan, posinf=posinf, neginf=neginf)
        return Fn.COMPLEX(part(Fn.REAL(x)), part(Fn.IMAG(x)))
    if not types.is_float(x.dtype):
        return x
    largest = float(ml_dtypes.finfo(x.dtype).max)
    y = ops.where(Fn.EQ(x, math.inf), largest if posinf is None else posinf, x)
    y = ops.where(Fn.EQ(x, -math.inf), -largest if neginf is None else neginf, y)
    return ops.where(Fn.IS_NAN(x), nan, y)


@aten("where.self", "where.ScalarOther", "where.ScalarSelf", "where.Scalar")
def where(condition: Value, a: Operand, b: Operand, *, site: Site) -> Value:
    return ops.where(ops.cast(condition, bool), site.promoted(a), site.promoted(b))


@aten("masked_fill")
def masked_fill(x: Value, mask: Value, value: Operand, *, site: Site) -> Value:
    return where(mask, value, x, site=site)


@aten("complex")
def make_complex(real: Value, imaginary: Value) -> Value:
    return Fn.COMPLEX(real, imaginary)


@aten("polar")
def polar(size: Value, angle: Value) -> Value:
    return Fn.COMPLEX(size * Fn.COS(angle), size * Fn.SIN(angle))


@view
@aten("to")
def to(
    x: Value,
    *,
    dtype: DType | None = None,
    other: Value | None = None,
    copy: bool = False,
    site: Site,
) -> Value:
    """The result's dtype is declared, whichever argument it comes from."""
    return site.promoted(x)


@view
@aten("type_as")
def type_as(x: Value, other: Value) -> Value:
    return converted(x, other.dtype)


@aten("_to_copy")
def convert(x: Value, *, dtype: DType | None = None, site: Site) -> Value:
    return site.promoted(x)


@operator("prims.convert_element_type")
def convert_element_type(x: Operand, dtype: DType) -> Value:
    return converted(x, dtype)
