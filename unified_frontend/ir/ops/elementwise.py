"""Elementwise operators."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import Any

import numpy as np

from ...errors import ModelError, ensure
from .. import dims, types
from ..dims import Dim
from ..graph import Operand, Value
from ..types import BOOL, Array, DType, TensorType
from . import numerics
from .checks import step
from .constants import Sizes, sizes
from .literals import uniform
from .movement import broadcast_shapes, expand
from .pointwise import Pointwise, as_value, broadcast, cast, joint_shape


class Fn(Enum):
    """A function of scalars; call it on values. `numerics` defines each one's edge cases."""

    NEG = auto()
    ABS = auto()
    SIGN = auto()
    FLOOR = auto()
    CEIL = auto()
    ROUND_EVEN = auto()
    ROUND_AWAY = auto()
    SQRT = auto()
    RSQRT = auto()
    CBRT = auto()
    EXP = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG1P = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    SINH = auto()
    COSH = auto()
    TANH = auto()
    ASINH = auto()
    ACOSH = auto()
    ATANH = auto()
    ERF = auto()
    ERFC = auto()
    SIGMOID = auto()
    IS_NAN = auto()
    NOT = auto()
    POPCOUNT = auto()
    LEADING_ZEROS = auto()
    REAL = auto()
    IMAG = auto()

    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    REM = auto()
    POW = auto()
    ATAN2 = auto()
    MAX = auto()
    MIN = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHL = auto()
    SHR = auto()
    EQ = auto()
    NE = auto()
    LT = auto()
    LE = auto()
    COMPLEX = auto()

    SELECT = auto()

    @property
    def arity(self) -> int:
        return 3 if self is Fn.SELECT else 2 if self.value >= Fn.ADD.value else 1

    def identity(self, dtype: DType) -> Any:
        """The identity element of a reducer."""
        lowest, highest = types.limits(dtype) if self in (Fn.MAX, Fn.MIN) else (None, None)
        if self is Fn.AND:
            return np.array(-1).astype(dtype)
        return {Fn.MUL: 1, Fn.MAX: lowest, Fn.MIN: highest}.get(self, 0)

    def __call__(self, *operands: Operand) -> Value:
        ensure(len(operands) == self.arity, f"{self.name.lower()} of {len(operands)} operands")
        data = operands[self is Fn.SELECT :]
        dtype = next((x.dtype for x in data if isinstance(x, Value)), None)
        assert dtype is not None, "one operand must be a value, to give the element type"
        if types.is_integer(dtype) and any(isinstance(x, float) and x % 1 > 0 for x in data):
            raise ModelError(f"{self.name.lower()} of {dtype.name} and a fraction: cast it first")
        values = [x if isinstance(x, Value) else as_value(x, dtype) for x in operands]
        return Elementwise(for_dtype(self, dtype))(*broadcast(*values))


REDUCERS = (Fn.ADD, Fn.MUL, Fn.MAX, Fn.MIN, Fn.AND, Fn.OR, Fn.XOR)
PREDICATES = (Fn.EQ, Fn.NE, Fn.LT, Fn.LE, Fn.IS_NAN)
_ON_BOOLEANS = {Fn.ADD: Fn.OR, Fn.MAX: Fn.OR, Fn.MUL: Fn.AND, Fn.MIN: Fn.AND}
_BITWISE = (Fn.NOT, Fn.AND, Fn.OR, Fn.XOR, Fn.SHL, Fn.SHR, Fn.POPCOUNT, Fn.LEADING_ZEROS)
_ARITHMETIC = (Fn.NEG, Fn.ABS, Fn.SIGN, Fn.SUB, Fn.DIV, Fn.REM, Fn.POW, *REDUCERS[:4])


@cache
def for_dtype(fn: Fn, dtype: DType) -> Fn:
    """Return the function that `fn` means for a dtype.

    On booleans, sums and maxima are `OR`, and products and minima are `AND`.
    """
    fn = _ON_BOOLEANS.get(fn, fn) if dtype == BOOL else fn
    ensure(_accepts(fn, dtype), f"{fn.name.lower()} is not defined for {dtype.name}")
    return fn


def _accepts(fn: Fn, dtype: DType) -> bool:
    if fn is Fn.SELECT or fn in PREDICATES:
        return True
    if dtype == BOOL:
        return fn in _BITWISE[:4]
    if types.is_integer(dtype):
        return fn in _BITWISE or fn in _ARITHMETIC
    return fn not in _BITWISE and (types.is_complex(dtype) or fn not in (Fn.REAL, Fn.IMAG))


@dataclass(frozen=True)
class Elementwise(Pointwise):
    fn: Fn

    @property
    def only_moves(self) -> bool:
        return self.fn is Fn.SELECT

    @property
    def is_componentwise(self) -> bool:
        return self.fn in (Fn.ADD, Fn.SUB, Fn.NEG, Fn.SELECT)

    def infer(self, *operands: TensorType) -> TensorType:
        data = operands[self.fn is Fn.SELECT :]
        dtype = data[0].dtype
        if any(x.dtype != dtype for x in data) or operands[0].dtype not in (dtype, BOOL):
            ensure(False, f"{self.fn.name.lower()} of different types: {list(operands)}")
        ensure(self.fn is not Fn.SELECT or operands[0].dtype == BOOL, "a condition must be boolean")
        for_dtype(self.fn, dtype)
        if self.fn in PREDICATES:
            dtype = BOOL
        elif self.fn is Fn.COMPLEX:
            dtype = np.result_type(dtype, np.complex64)
        elif self.fn in (Fn.REAL, Fn.IMAG, Fn.ABS):
            dtype = np.zeros((), dtype).real.dtype
        return TensorType(dtype, joint_shape(operands))

    def evaluate(self, *operands: Array) -> Array:
        if self.fn is Fn.SELECT:
            return np.asarray(np.where(*operands))
        return numerics.apply(self.fn.name, *operands)

    def evaluate_sizes(self, result: DType, *operands: Array) -> Array | None:
        function = (_ON_SIZES | _ON_FLAGS if result == BOOL else _ON_SIZES).get(self.fn)
        if function is None or (self.fn in (Fn.DIV, Fn.REM) and 0 in [*operands[1].flat]):
            return None
        return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), object)

    def simplify(self, *inputs: Value) -> Value | None:
        fn, first, last = self.fn, inputs[0], inputs[-1]
        if fn in REDUCERS and first.is_constant and not last.is_constant:
            return self(last, first)
        shape = joint_shape([x.type for x in inputs])
        if fn is Fn.SELECT and (condition := uniform(first)) is not None:
            return expand(inputs[1] if condition else inputs[2], shape)
        if fn.arity == 2 and (number := uniform(last)) is not None:
            # Adding a float zero is left alone, since it changes -0 to 0.
            if number == 1 and fn in (Fn.MUL, Fn.DIV, Fn.POW):
                return expand(first, shape)
            is_neutral = number == 0 and fn in (Fn.ADD, Fn.SUB, Fn.SHL, Fn.SHR)
            if is_neutral and types.is_integer(last.dtype):
                return expand(first, shape)
            if number == 2 and fn is Fn.POW:
                return expand(first * first, shape)
        return super().simplify(*inputs)


def _sign(a: Dim) -> Dim:
    return step(a - 1) - step(-1 - a)


def _truncating_divide(a: Dim, b: Dim) -> Dim:
    """Round a negative dividend up. Once its sign is known, this is a plain floor again."""
    sign = 2 * step(b) - 1
    divisor = b * sign
    return (a + (1 - step(a)) * (divisor - 1)) // divisor * sign


_ON_SIZES: dict[Fn, Callable[..., Dim]] = {
    Fn.NEG: lambda a: -a,
    Fn.ABS: lambda a: a * (2 * step(a) - 1),
    Fn.SIGN: _sign,
    Fn.ADD: lambda a, b: a + b,
    Fn.SUB: lambda a, b: a - b,
    Fn.MUL: lambda a, b: a * b,
    Fn.DIV: _truncating_divide,
    Fn.REM: lambda a, b: a - _truncating_divide(a, b) * b,
    Fn.MAX: dims.maximum,
    Fn.MIN: dims.minimum,
    Fn.EQ: lambda a, b: step(a - b) * step(b - a),
    Fn.NE: lambda a, b: 1 - step(a - b) * step(b - a),
    Fn.LT: lambda a, b: step(b - a - 1),
    Fn.LE: lambda a, b: step(b - a),
    Fn.SELECT: dims.select,
}
_ON_FLAGS: dict[Fn, Callable[..., Dim]] = {
    Fn.NOT: lambda a: 1 - a,
    Fn.AND: lambda a, b: a * b,
    Fn.OR: lambda a, b: a + b - a * b,
    Fn.XOR: lambda a, b: a + b - 2 * a * b,
}


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    return Fn.SELECT(condition, if_true, if_false)


def clamp(x: Value, low: Operand, high: Operand) -> Value:
    """Keeps NaN. Where the bounds cross, `high` wins."""
    return Fn.MIN(Fn.MAX(x, low), high)


def floor_mod(a: Value, b: Operand) -> Value:
    """The remainder that has the sign of the divisor."""
    b = as_value(b, a.dtype)
    if (known := a.made_by(Sizes)) and (divisor := uniform(b)) is not None and divisor > 0:
        plain = sizes(known.elements % int(divisor), a.dtype)  # no case for each sign
        return expand(plain, broadcast_shapes(a.shape, b.shape))
    remainder = a % b
    return where(Fn.NE(remainder, 0) & Fn.NE(remainder < 0, b < 0), remainder + b, remainder)


def floor_divide(a: Value, b: Operand) -> Value:
    if not types.is_integer(a.dtype):
        # A shorter quotient could round up to the whole number that it is just below.
        wide = cast(a, types.FLOAT64) / cast(as_value(b, a.dtype), types.FLOAT64)
        return cast(Fn.FLOOR(wide), a.dtype)
    b = as_value(b, a.dtype)
    return a / b - cast(Fn.NE(a % b, 0) & Fn.NE(a < 0, b < 0), a.dtype)
