"""Each scalar function and conversion on the values where implementations go wrong.

Integers are checked against Python's own, and floats against float64 rounded once.
"""

import itertools
import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.support import WAYS, graph_of, runner
from unified_frontend.ir import Fn, ops

FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = tuple(f"{sign}int{width}" for width in (8, 16, 32, 64) for sign in ("", "u"))
COMPARISONS = {Fn.EQ: operator.eq, Fn.NE: operator.ne, Fn.LT: operator.lt, Fn.LE: operator.le}
BITWISE = {Fn.AND: operator.and_, Fn.OR: operator.or_, Fn.XOR: operator.xor}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def edge_cases(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        numbers = {0, 1, 2, 3, 7, -1, -2, -7, info.bits - 1, info.bits, info.min, info.max}
        numbers |= {info.max // 2 + 1, info.max // 3, 2**24 + 1, 2**30 + 2**22 + 1}
        return np.array(sorted(n for n in numbers if info.min <= n <= info.max), dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0, 1e-4, 0.5 - float(info.eps) / 4, 0.5, 1, 1.5, 2.5, 3, 20, 100, 300, 2**31, 2**63]
    sizes += [float(info.smallest_subnormal), float(info.max), math.inf, 1 + 2**-11 + 2**-40]
    return np.array([math.nan, *sizes, *(-float(size) for size in sizes)]).astype(dtype)


def every_pair(dtype):
    return [grid.ravel() for grid in np.meshgrid(edge_cases(dtype), edge_cases(dtype))]


def assert_right(labels, function, inputs, expected, ulps=0):
    """`function` gives a list of values, which are compared one by one, signs of zeros included."""
    graph, wrong = graph_of(function, *inputs), []
    for via in WAYS:
        for label, got, want in zip(labels, runner(graph, via)(*inputs), expected, strict=True):
            assert got.dtype == want.dtype, (via, label)
            right = got == want
            if "float" in want.dtype.name:
                info, got, want = ml_dtypes.finfo(want.dtype), got.astype(float), want.astype(float)
                slack = ulps * (abs(want) * float(info.eps) + float(info.tiny) * (want != 0))
                right |= np.isfinite(want) & (abs(got - want) <= slack)
                right &= np.signbit(got) == np.signbit(want)
                right |= np.isnan(got) & np.isnan(want)
            for i in np.flatnonzero(~right)[:2]:
                wrong.append(f"{via}: {label} of {[x[i] for x in inputs]}: {got[i]} for {want[i]}")
    assert not wrong, "\n".join(wrong)


def check_functions(table, inputs, meaning, ulps=0):
    """`meaning` applies an entry of the table to arrays."""
    expected = [meaning(function, *inputs[: fn.arity]) for fn, function in table.items()]
    assert_right(table, lambda *x: [fn(*x[: fn.arity]) for fn in table], inputs, expected, ulps)


def in_float64(function, *operands):
    result = function(*(x.astype(float) for x in operands))
    return result if result.dtype == bool else result.astype(operands[0].dtype)


def extreme(choose):
    """NaN wins, and -0 is less than 0."""

    def key(x):
        return x, math.copysign(1, x)

    return np.vectorize(lambda a, b: a + b if a != a or b != b else choose(a, b, key=key))


EXACT = {
    **COMPARISONS,
    Fn.NEG: np.negative,
    Fn.ABS: np.abs,
    Fn.SIGN: lambda x: np.copysign(np.sign(x), x),
    Fn.FLOOR: np.floor,
    Fn.CEIL: np.ceil,
    Fn.ROUND_EVEN: np.rint,
    Fn.ROUND_AWAY: lambda x: np.copysign(np.floor(abs(x)) + (abs(x) % 1 >= 0.5), x),
    Fn.SQRT: np.sqrt,
    Fn.IS_NAN: np.isnan,
    Fn.ADD: np.add,
    Fn.SUB: np.subtract,
    Fn.MUL: np.multiply,
    Fn.DIV: np.divide,
    Fn.REM: np.fmod,
    Fn.MAX: extreme(max),
    Fn.MIN: extreme(min),
}
APPROXIMATE = {
    **{Fn[name.upper()]: getattr(np, name) for name in ("cbrt", "exp", "expm1", "log", "log1p")},
    **{Fn[name.upper()]: getattr(np, name) for name in ("sin", "cos", "tan", "pow", "atan2")},
    **{Fn[name.upper()]: getattr(np, name) for name in ("asin", "acos", "atan", "sinh", "cosh")},
    **{Fn[name.upper()]: getattr(np, name) for name in ("tanh", "asinh", "acosh", "atanh")},
    Fn.RSQRT: lambda x: 1 / np.sqrt(x),
    Fn.ERF: np.vectorize(math.erf),
    Fn.ERFC: np.vectorize(math.erfc),
    Fn.SIGMOID: lambda x: 1 / (1 + np.exp(-x)),
}


def on_integers(bits):
    def quotient(a, b):
        return -1 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)

    def places(b):
        return min(b % 2**bits, bits)

    return {
        **COMPARISONS,
        **BITWISE,
        Fn.NEG: operator.neg,
        Fn.ABS: abs,
        Fn.SIGN: lambda a: (a > 0) - (a < 0),
        Fn.NOT: operator.invert,
        Fn.IS_NAN: lambda a: False,
        Fn.POPCOUNT: lambda a: (a % 2**bits).bit_count(),
        Fn.LEADING_ZEROS: lambda a: bits - (a % 2**bits).bit_length(),
        Fn.ADD: operator.add,
        Fn.SUB: operator.sub,
        Fn.MUL: operator.mul,
        Fn.DIV: quotient,
        Fn.REM: lambda a, b: a - quotient(a, b) * b,
        Fn.POW: lambda a, b: pow(a, b, 2**bits) if b >= 0 or abs(a) == 1 else 0,
        Fn.MAX: max,
        Fn.MIN: min,
        Fn.SHL: lambda a, b: a << places(b),
        Fn.SHR: lambda a, b: a >> places(b),
    }


def wrapped(numbers, dtype):
    return np.array([n % 2**64 for n in numbers], np.uint64).astype(dtype)


def in_python(function, *operands):
    results = list(map(function, *(x.tolist() for x in operands)))
    return wrapped(results, bool if isinstance(results[0], bool) else operands[0].dtype)


def test_no_function_is_left_out():
    tested = {*EXACT, *APPROXIMATE, *on_integers(8)}
    assert {*Fn} - tested == {Fn.REAL, Fn.IMAG, Fn.COMPLEX, Fn.SELECT}  # these only move elements


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_of_floats(dtype):
    check_functions(EXACT, every_pair(dtype), in_float64)
    check_functions(APPROXIMATE, every_pair(dtype), in_float64, ulps=1 if "16" in dtype else 4)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_functions_of_integers(dtype):
    check_functions(on_integers(np.iinfo(dtype).bits), every_pair(dtype), in_python)


def test_functions_of_booleans():
    table = {**COMPARISONS, **BITWISE, Fn.NOT: operator.not_, Fn.ADD: max, Fn.MUL: min}
    check_functions(table, [np.tile(x, 9) for x in every_pair("bool")], in_python)


def rounded_once(number, dtype):
    """The nearest number of a float type, in exact arithmetic. A tie goes to the even one."""
    if not math.isfinite(number):
        return number
    info = ml_dtypes.finfo(dtype)
    step = 2.0 ** (max(math.frexp(number)[1] - 1, info.minexp) - info.nmant)
    return math.copysign(round(Fraction(number) / Fraction(step)) * step, number)


def converted(x, dtype):
    if dtype in FLOATS:
        return np.array([rounded_once(number, dtype) for number in x.tolist()]).astype(dtype)
    if dtype not in INTEGERS:
        return x.astype(dtype)
    if x.dtype.name not in FLOATS:
        return wrapped(x.tolist(), dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    numbers = x.astype(float).tolist()
    return wrapped([int(min(max(n, low), high)) if n == n else 0 for n in numbers], dtype)


@pytest.mark.parametrize("source", ["bool", "int8", "uint32", "int64", "uint64", *FLOATS])
def test_conversions_saturate_floats_and_wrap_integers(source):
    x, targets = edge_cases(source), ("bool", "int8", "uint16", *INTEGERS[4:], *FLOATS)
    expected = [converted(x, dtype) for dtype in targets]
    assert_right(targets, lambda x: [ops.cast(x, dtype) for dtype in targets], [x], expected)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_a_double_just_past_a_tie_is_rounded_once(dtype):
    step = float(ml_dtypes.finfo(dtype).eps)
    x = 1 + np.array([step / 2 + 2**-40, step / 2, 3 * step / 2 - 2**-40])
    expected = np.array([1 + step, 1, 1 + step]).astype(dtype)
    assert_right([dtype], lambda x: [ops.cast(x, dtype)], [x], [expected])


# Each holds in the algebra of real numbers or of unbounded integers, which TVM likes to apply.
FALSE_IDENTITIES = {
    "a - a": lambda a, b: a - a,
    "a <= a": lambda a, b: a <= a,
    "a * 0": lambda a, b: a * 0,
    "a + 0": lambda a, b: a + 0,
    "0 - a": lambda a, b: 0 - a,
    "a + b - b": lambda a, b: a + b - b,
    "a < a + 1": lambda a, b: a < a + 1,
    "a - b < 0": lambda a, b: a - b < 0,
    "a * 3 < b * 3": lambda a, b: a * 3 < b * 3,
    "not a < b": lambda a, b: ~(a < b),
    "a < b or b <= a": lambda a, b: (a < b) | (b <= a),
}


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "int32", "uint32", "int64"])
def test_no_false_identity_is_applied(dtype):
    inputs, formulas = every_pair(dtype), FALSE_IDENTITIES.values()
    expected = [formula(*inputs) for formula in formulas]
    assert_right(FALSE_IDENTITIES, lambda *x: [f(*x) for f in formulas], inputs, expected)


def check_with_literals(table, x, numbers, meaning, ulps=0):
    """Each function of two operands, with each of the numbers as its left and as its right one."""
    functions = [fn for fn in table if fn.arity == 2]
    cases = list(itertools.product(functions, np.array(numbers, x.dtype), (1, -1)))
    expected = [meaning(table[fn], *(x, np.full_like(x, n))[::side]) for fn, n, side in cases]
    assert_right(
        cases, lambda x: [fn(*(x, n)[::side]) for fn, n, side in cases], [x], expected, ulps
    )


def test_floats_with_literals():
    table = {fn: EXACT[fn] for fn in (Fn.ADD, Fn.DIV, Fn.MAX, Fn.LT)}
    check_with_literals(table, edge_cases("float32"), [0, -0.0, math.inf, math.nan], in_float64)


def test_integers_with_literals():
    table = {fn: on_integers(32)[fn] for fn in (Fn.DIV, Fn.REM, Fn.SHL, Fn.EQ, Fn.MAX)}
    check_with_literals(table, edge_cases("int32"), [0, -1, -(2**31)], in_python)
    check_with_literals(
        {Fn.MAX: max, Fn.LE: operator.le}, edge_cases("int8"), [-128, -127], in_python
    )
