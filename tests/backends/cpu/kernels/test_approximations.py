import numpy as np
import pytest

from tests.seeding import RNG
from tests.support import graph_of, runner
from unified_frontend.ir import Fn

EXACT = {
    Fn.EXP: np.exp,
    Fn.EXPM1: np.expm1,
    Fn.LOG: np.log,
    Fn.LOG1P: np.log1p,
    Fn.TANH: np.tanh,
    Fn.ATAN: np.arctan,
    Fn.SIN: np.sin,
    Fn.COS: np.cos,
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_they_are_within_a_few_units_in_the_last_place(dtype):
    any_bits = np.frombuffer(RNG.bytes(400_000), dtype)
    near_zeros = np.arange(1, 600_000, 61) * np.pi / 2
    ordinary = [RNG.uniform(-end, end, 50_000) for end in (1, 20, 110, 750)]
    special = [0, -0.0, -1, 1, np.inf, -np.inf, np.nan, np.finfo(dtype).smallest_subnormal]
    x = np.concatenate([any_bits[np.isfinite(any_bits)], near_zeros, *ordinary, special]).astype(
        dtype
    )
    results = runner(graph_of(lambda x: [fn(x) for fn in EXACT], x), "compile")(x)
    for (fn, exact), actual in zip(EXACT.items(), results, strict=True):
        with np.errstate(all="ignore"):
            expected = exact(x.astype(np.longdouble)).astype(dtype)
        is_plain = np.isfinite(expected) & (expected != 0)
        errors = abs(actual[is_plain] - expected[is_plain]) / np.spacing(abs(expected[is_plain]))
        assert errors.max() <= (6 if fn is Fn.TANH else 4), fn
        np.testing.assert_array_equal(actual[~is_plain], expected[~is_plain], fn.name)
        assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all(), fn
