import numpy as np
import pytest

from tests.backends.cpu.guards import ANY_CPU, fenced, guarded_model
from tests.backends.cpu.selection import chosen_kernels
from tests.passes.rewriting import assert_unchanged, floats, operators, rewritten
from tests.support import assert_same, graph_of
from unified_frontend.backends.cpu.rewrites.repeats import repeats_as_broadcasts
from unified_frontend.ir import dims, ops


@pytest.mark.parametrize("count", [2, 3, 9])
def test_upsampling_needs_no_gather_of_columns(count):
    def upsampled(x):
        return ops.take(ops.take(x, ops.iota(6) / 2, 0), ops.iota(21 * count) / count, 1)

    program = rewritten(repeats_as_broadcasts, upsampled, floats(3, 21), ways=["compile"])
    assert operators(program) == "Gather"
    assert len(chosen_kernels(program)) == (2 if count == 9 else 1)


@pytest.mark.parametrize(
    "index", [[0, 1, 1, 2, 2, 2], [0, 0, 1, 1, 2], [0, 0, 1, 1], [0, 1, 2] * 2]
)
def test_other_gathers_stay(index):
    index = np.int64(index)
    assert_unchanged(
        repeats_as_broadcasts, lambda x: ops.take(x, ops.constant(index), 1), floats(2, 3)
    )


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
def test_a_stack_on_the_last_axis_is_interleaved(dtype):
    def stacked(a, b):
        return ops.stack([a, ops.reverse(b, [1]), a], -1)

    model = guarded_model(graph_of(stacked, *[(dtype, [2, dims.symbol("n")])] * 2), ANY_CPU[-1])
    for length in (0, 5, 16, 37):
        a, b = (floats(2, 2, length) * 2).astype("int8").astype(dtype)
        assert_same(model(fenced(a), fenced(b)), [np.stack([a, b[:, ::-1], a], -1)])
