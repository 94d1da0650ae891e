"""The rewrite follows the table of dot instructions, and is exact for each row of it."""

import numpy as np
import pytest

from tests.passes.rewriting import as_weight, assert_unchanged, codes, computed, rewritten
from tests.support import check, graph_of, runner
from unified_frontend.backends.cpu.instructions import (
    PAIRED_PRODUCTS,
    SEVEN_BIT_PRODUCTS,
    DotInstruction,
)
from unified_frontend.backends.cpu.processor import Cpu
from unified_frontend.backends.cpu.rewrites.integer_contractions import integer_contractions
from unified_frontend.interop.llvm import this_machine
from unified_frontend.ir import (
    Window,
    ops,
)

NHWC = ops.ConvLayout.channels_last(4)


def cpu_with(left, right, depth):
    instruction = DotInstruction((), np.dtype(left), np.dtype(right), depth, 16, intrinsic=None)
    return Cpu(32, 16, (instruction, PAIRED_PRODUCTS))


def dense(x, zero_point=7, weights=None):
    weights = codes("int8", x.shape[-1], 5) if weights is None else weights
    return ops.matmul(ops.centered(x, zero_point), ops.centered(as_weight(weights), 0))


def conv(x, groups=1):
    kernel = ops.centered(as_weight(codes("int8", 3, 3, x.shape[-1] // groups, 6)), 0)
    return ops.conv(ops.centered(x, 7), kernel, Window.of([3, 3], low=[1, 1]), NHWC, groups)


def products(program):
    return [node for node in computed(program) if isinstance(node.op, ops.Conv | ops.Dot)]


@pytest.mark.parametrize(
    "row", [("uint8", "int8", 4), ("int8", "int8", 4), ("int16", "int16", 2)], ids=str
)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("layer", [dense, conv])
def test_operands_take_the_types_and_the_depth_of_the_instruction(layer, dtype, row):
    program = rewritten(
        integer_contractions(cpu_with(*row)), layer, codes(dtype, 1, 4, 4, 7), ways=()
    )
    (node,) = products(program)
    assert node.op.widens and node.inputs[0].dtype == row[0]
    assert node.inputs[0].shape[-1] % row[2] == 0


@pytest.mark.parametrize("layer", [dense, conv, lambda x: conv(x, groups=6)])
def test_this_machine_computes_them_in_one_kernel(layer):
    x = codes("uint8", 1, 4, 4, 6)
    program = graph_of(layer, x)
    (node,) = products(program.map(integer_contractions(Cpu.of(this_machine()))))
    assert node.op.widens
    check(program, [x], runner(program, "evaluate")(x), ways=["compile"])


@pytest.mark.parametrize(
    ("low", "high", "left"), [(-64, 64, "uint8"), (-65, 64, "int16"), (-64, 65, "int16")]
)
def test_short_sums_take_only_weights_that_cannot_saturate_them(low, high, left):
    weights = np.int8([[low, high]] * 8)
    rewrite = integer_contractions(Cpu(32, 16, (SEVEN_BIT_PRODUCTS, PAIRED_PRODUCTS)))
    program = rewritten(rewrite, lambda x: dense(x, weights=weights), codes("int8", 2, 8), ways=())
    (node,) = products(program)
    assert node.inputs[0].dtype == left


def test_wide_weights_with_a_zero_point_stay_bytes():
    weights = codes("uint8", 8, 128).astype("int16") - 3
    rewrite = integer_contractions(cpu_with("uint8", "int8", 4))
    program = rewritten(rewrite, lambda x: dense(x, weights=weights), codes("uint8", 2, 8), ways=())
    assert [str(node.inputs[1].type) for node in products(program)] == [
        "int8[8, 128]",
        "int8[8, 1]",
    ]


NEAR_MISSES = {
    "a zero point that is no byte": lambda x: dense(x, zero_point=300),
    "a zero point for each row": lambda x: dense(x, zero_point=np.int32([[1], [2]])),
    "weights beyond int16": lambda x: dense(x, weights=codes("int32", 8, 5)),
    "activations of 16 bits": lambda x: dense(ops.cast(x, "int16") * 9),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    rewrite = integer_contractions(cpu_with("uint8", "int8", 4))
    assert_unchanged(rewrite, NEAR_MISSES[name], codes("uint8", 2, 8))
