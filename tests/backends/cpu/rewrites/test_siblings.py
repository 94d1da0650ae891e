import pytest

from tests.passes.rewriting import assert_unchanged, floats, operators, rewritten, weight
from unified_frontend import passes
from unified_frontend.backends.cpu.rewrites.contractions import standard_contractions
from unified_frontend.backends.cpu.rewrites.siblings import merge_siblings
from unified_frontend.ir import Fn, ops

FIRST = [standard_contractions, passes.fold_constants]


def projections(biased, view):
    def function(x):
        products = (ops.matmul(x, weight(8, 6 * n)) for n in (1, 2, 3))
        pairs = zip(products, biased, strict=True)
        q, k, v = (view(y + weight(y.shape[1]) if has_bias else y) for y, has_bias in pairs)
        return ops.concat([q, k, v], 1)

    return function


def in_heads(y):
    return ops.transpose(ops.reshape(y, (4, -1, 3)), (2, 1, 0))


@pytest.mark.parametrize("biased", [(1, 1, 1), (0, 0, 0), (1, 0, 1)])
@pytest.mark.parametrize("view", [in_heads, lambda y: y[::2]], ids=["heads", "slice"])
def test_products_of_one_input_become_one(biased, view):
    program = rewritten(
        merge_siblings, projections(biased, view), floats(4, 8), after=FIRST, ways=["compile"]
    )
    assert operators(program).split().count("Dot") == 1


NEAR_MISSES = {
    "epilogues of their own": projections((1, 1, 1), Fn.TANH),
    "two inputs": lambda x: [in_heads(ops.matmul(y, weight(8, 6))) for y in (x, -x)],
    "weights that are inputs": lambda x: [
        in_heads(ops.matmul(x[:, :4], x[:, a:][:, :6])) for a in (0, 1)
    ],
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    assert_unchanged(merge_siblings, NEAR_MISSES[name], floats(4, 8), after=FIRST)
