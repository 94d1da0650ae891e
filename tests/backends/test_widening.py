"""The passes that compute 16-bit floats in float32, and the one that spells argmax out."""

import numpy as np
import pytest

from tests.passes.rewriting import (
    as_weight,
    assert_unchanged,
    computed,
    floats,
    operators,
    rewritten,
)
from tests.support import check, graph_of, runner
from unified_frontend.backends.cpu.rewrites.short_floats import wide_convolutions, wide_matmuls
from unified_frontend.backends.gpu.rewrites import wide_open_convolutions
from unified_frontend.backends.portable.layers import plain_reductions
from unified_frontend.ir import Fn, Window, dims, ops

NHWC, WINDOW = ops.ConvLayout.channels_last(4), Window.of([3, 3])


def halves(*shape):
    """Return small integers, whose sums are exact."""
    return floats(*shape).round().astype("float16")


IMAGE, FILTERS, MATRIX = halves(2, 5, 5, 4), halves(3, 3, 4, 8), halves(4, 300)


def convolution(x):
    return ops.conv(x, as_weight(FILTERS.astype(x.dtype)), WINDOW, NHWC)


def matmul(x):
    return ops.matmul(x, as_weight(MATRIX.astype(x.dtype)))


def summed_dtypes(program):
    return [node.outputs[0].dtype for node in computed(program) if node.op.is_reduction]


@pytest.mark.parametrize(
    ("widening", "layer"), [(wide_convolutions, convolution), (wide_matmuls, matmul)]
)
def test_a_cpu_widens_float16_and_leaves_float32(widening, layer):
    assert summed_dtypes(rewritten(widening, layer, IMAGE)) == ["float32"]
    assert_unchanged(widening, layer, IMAGE.astype("float32"))


def test_a_depthwise_convolution_stays_narrow():
    def depthwise(x):
        return ops.conv(x, as_weight(halves(3, 3, 1, 4)), WINDOW, NHWC, groups=4)

    assert_unchanged(wide_convolutions, depthwise, IMAGE)


def test_a_gpu_widens_only_a_convolution_with_a_dynamic_shape():
    original = graph_of(convolution, ("float16", (dims.symbol("n"), 5, 5, 4)))
    widened = original.map(wide_open_convolutions)
    assert summed_dtypes(widened) == ["float32"]
    check(widened, [IMAGE], runner(original, "evaluate")(IMAGE))
    assert_unchanged(wide_open_convolutions, convolution, IMAGE)


@pytest.mark.parametrize("fn", [Fn.MAX, Fn.MIN])
def test_argmax_becomes_plain_reductions_that_keep_ties_and_nan(fn):
    x = np.float32([[1, 7, 7, 1], [3, np.nan, 9, np.nan]])
    program = rewritten(plain_reductions, lambda x: ops.ArgReduce(fn, 1)(x), x)
    assert "ArgReduce" not in operators(program)
    assert runner(program, "load")(x)[0].ravel().tolist() == [1 if fn is Fn.MAX else 0, 1]
