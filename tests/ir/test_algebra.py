"""Symbolic sizes simplify to what integers give."""

from hypothesis import given, settings
from hypothesis import strategies as st

from unified_frontend.ir import dims


@settings(max_examples=60)
@given(*[st.integers(-7, 7)] * 3, st.integers(2, 5), st.sampled_from([-2, -1, 1, 3]))
def test_sizes_made_of_remainders(offset, bound, factor, divisor, scale):
    def size(n):
        rest = (scale * n + offset) % divisor * factor + bound
        return dims.step(rest) + 2 * dims.maximum(rest, 0) + (n + offset) // divisor

    n = dims.symbol("n", signed=True)
    for value in range(-6, 7):
        assert dims.substitute(size(n), {n: value}) == size(value)


def test_the_examples_in_the_docstring():
    n = dims.symbol("n")
    assert ((n + 1) // 2 + 1) // 2 == (n + 3) // 4 == dims.ceil_div(n, 4)
    assert n // 2 + dims.step(n % 2 - 1) == (n + 1) // 2


def test_a_message_has_no_long_formula():
    size = n = dims.symbol("n")
    for step in range(2, 9):
        size = dims.minimum(size // step + n, 1000 * step)
    assert f"{size} {[n // 2 + 1]}" == "f(n) [floor(n/2) + 1]"
    with dims.in_full():
        assert "8000" in str(size)
