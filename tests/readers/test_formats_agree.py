"""One operator, written in each format, is one graph, and computes what each runtime computes."""

import re

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.differential.compare import cases
from tests.differential.draw import Drawing, blocks, windows
from tests.differential.draw.steps import constant, step
from tests.differential.program import Program
from unified_frontend import passes
from unified_frontend.backends.cpu.rewrites.contractions import standard_contractions
from unified_frontend.ir import Region, ops
from unified_frontend.ir.builder import materialize
from unified_frontend.ir.printer import show
from unified_frontend.ir.rewrite import rewrite


class OneLayer(Drawing):
    """Static float32 shapes, and weights that are constants."""

    def operand(self, dtype, shape, spread=1):
        return constant((self.rng.standard_normal(shape) * spread).astype(dtype))

    def weights(self, x, shape, depth, channels):
        return [self.operand(x.dtype, shape, depth**-0.5), self.operand(x.dtype, [channels])]

    def broadcastable(self, shape):
        return shape

    def first(self):
        spatial = self.some(range(3, 12), self.pick([2, 2, 2, 1, 3]))
        shape = self.image(self.pick([2, 3]), self.pick([2, 3, 4, 6, 17]), spatial)
        return self.input("float32", shape)


def reduce_window(draw, x):
    window, positions = windows.fitting_window(draw, x.shape, is_general=True, sizes=(1, 2, 3))
    name = draw.pick(["sum", "max", "min"])
    return step("reduce_window", positions, x, name=name, window=window)


def pool(draw, x):
    """A pool that leaves its last axis alone has no one layout: that may be its channels."""
    layer = windows.pool(draw, x)
    return layer if layer and layer.attributes["window"].sizes[-1] > 1 else None


def without_repeats(node, inputs):
    """Formats differ in how far they write out a constant that broadcasts."""
    if not isinstance(node.op, ops.Elementwise) or not inputs[-1].is_constant:
        return None
    array = materialize(inputs[-1])
    for axis in range(array.ndim):
        first = array.take([0], axis)
        array = first if (first == array).all() else array
    return node.op.fn(inputs[0], array)


def in_order_of_use(value):
    operands = [node for operand in value.operands for node in in_order_of_use(operand)]
    return [*operands, value.node] if value.node else []


def normalized(graph):
    """The text and the constants of the graph, with one layout and one form of product."""
    steps = [
        passes.inline_small_weights,
        passes.absorb,
        passes.channels_last,
        standard_contractions,
    ]
    graph = passes.run([*steps, passes.fold_constants], graph.main)
    body = rewrite(graph, without_repeats).body
    nodes = in_order_of_use(*body.results)
    text = show(Region(body.params, nodes, body.results), ())
    text = re.sub(r"weight\(.*\)", "constant", re.sub("  # .*", "", text))
    return text, [node.op.load() for node in nodes if isinstance(node.op, ops.Constant)]


@pytest.mark.parametrize(
    "layer", [windows.conv, windows.conv_transpose, pool, reduce_window, blocks.matmul]
)
@settings(max_examples=6)
@given(random=st.randoms(use_true_random=True))
def test_formats_agree(layer, random):
    draw = OneLayer(random)
    assume(result := layer(draw, draw.first()))
    found = list(cases(Program(result), random.randrange(100)))
    assume(len(found) > 1)
    (text, constants), *others = (normalized(case.graph) for case in found)
    for other_text, other_constants in others:
        assert other_text == text, found[0].program
        for pair in zip(constants, other_constants, strict=True):
            np.testing.assert_array_equal(*pair)
    for case, way in zip(found, ("compile", "load", "compile"), strict=False):
        case.check(way)
