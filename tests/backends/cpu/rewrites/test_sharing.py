import numpy as np

from tests.passes.rewriting import floats
from tests.support import check, graph_of
from unified_frontend import plan
from unified_frontend.backends.cpu import CpuBackend
from unified_frontend.interop.llvm import this_machine
from unified_frontend.ir import Fn, ops


def launches(program):
    backend = CpuBackend(this_machine())
    steps = plan.plan_calls(backend.prepare(program).main).walk()
    return [backend.kernel(step) for step in steps if isinstance(step, plan.Call)]


def test_layers_that_differ_in_numbers_share_a_kernel():
    numbers = [(3, 1), (0, 0), (-5, 40), (7, 7)]
    xs = [np.arange(-20, 20, dtype="int32") * (i + 1) for i in range(4)]

    def layers(*xs):
        return [Fn.MAX((x * a >> b) + 9, -2) for x, (a, b) in zip(xs, numbers, strict=True)]

    graph = graph_of(layers, *xs)
    first, *others = (x for x in launches(graph) if len(x.operands) == 3)
    assert len(others) >= 2 and all(x.function.same_as(first.function) for x in others)
    expected = [
        np.maximum((x * a >> min(b, 31)) + 9, -2) for x, (a, b) in zip(xs, numbers, strict=True)
    ]
    check(graph, xs, expected)


def test_a_divisor_of_integers_stays_a_literal():
    x = np.arange(40, dtype="int32")
    graph = graph_of(lambda x: (x / 3, x / 7), x)
    assert [len(launch.operands) for launch in launches(graph)] == [1, 1]
    check(graph, [x], [x // 3, x // 7])


def test_numbers_by_channel_are_repeated_along_a_row_of_an_image():
    x, mean = floats(2, 5, 21, 3), floats(3)
    graph = graph_of(lambda x: ops.pad(x - ops.constant(mean), [0, 1, 1, 0], [0, 1, 1, 1]), x)
    assert (1, 1, 21, 3) in [operand.shape for operand in launches(graph)[0].operands]
    check(graph, [x], [np.pad(x - mean, [(0, 0), (1, 1), (1, 1), (0, 1)])])


def test_a_number_and_a_scalar_input_in_the_same_place():
    x, scale = floats(40), np.float32(5)
    check(graph_of(lambda x, scale: (x * 3, x * scale), x, scale), [x, scale], [x * 3, x * 5])
