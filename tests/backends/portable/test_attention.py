from dataclasses import replace

import numpy as np
import pytest

from tests.passes.rewriting import floats, operators, rewritten
from tests.support import BUILDS, assert_same, graph_of, runner
from unified_frontend.backends.portable.attention import multi_head_attention
from unified_frontend.ir import Finite, dims, ops

CAUSAL = np.tri(5, 7, -1, bool)  # the first query sees no key


def finite(graph):
    return replace(graph, finite=Finite.IN_LAYERS)


def spelled_out(filler):
    def attention(q, k, v):
        k, v = (ops.repeat(x, 2, 1) for x in (k, v))
        scores = ops.where(ops.constant(CAUSAL), ops.matmul(q, ops.move_axis(k, 2, 3)), filler)
        return ops.matmul(ops.softmax(scores), v)

    return attention


def spanned(q, k, v):
    span = ops.Span(ops.constant(0), ops.iota(5, rank=2))
    return ops.attention(q, k, v, 0.5, span=span, group=2, zeroed=ops.Zeroed.NO_FINITE_SCORE)


CASES = {
    "plain": (lambda *x: ops.attention(*x, 0.5, group=2), True),
    "a bias for each head": (
        lambda *x: ops.attention(*x, 1, ops.constant(floats(4, 1, 7)), group=2),
        True,
    ),
    "a span": (spanned, True),
    "a mask": (spelled_out(-3e38), True),
    "a mask that does not swamp a score": (spelled_out(-1e4), False),
    "a soft cap": (lambda *x: ops.attention(*x, 0.5, group=2, softcap=2), False),
}


@pytest.mark.parametrize("name", CASES)
def test_attention_as_relax_has_it(name):
    function, is_whole = CASES[name]
    inputs = floats(2, 4, 5, 8), floats(2, 2, 7, 8), floats(2, 2, 7, 6)
    program = rewritten(multi_head_attention, function, *inputs, after=[finite], ways=["load"])
    assert ("MultiHeadAttention" in operators(program)) == is_whole


@pytest.mark.parametrize("via", BUILDS)
def test_attention_whose_number_of_keys_is_a_formula(via):
    def attention(q, x):
        kept = ops.concat([x, x[:, :, ::2], q], 2)
        return ops.attention(q, kept, -kept, 0.5), ops.attention(kept, kept, kept, 0.5)

    program = graph_of(
        attention, ("float32", (2, 3, 1, 8)), ("float32", (2, 3, dims.symbol("n"), 8))
    )
    assert operators(program.map(multi_head_attention)).count("MultiHeadAttention") == 2
    inputs = floats(2, 3, 1, 8), floats(2, 3, 5, 8)
    assert_same(runner(program, via)(*inputs), runner(program, "evaluate")(*inputs), atol=1e-5)
