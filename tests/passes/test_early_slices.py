"""A slice of a matmul's rows moves ahead of it, and `last_position=` asks for one."""

import numpy as np
import pytest

import unified_frontend as uf
from tests.models import NETWORKS, X, Y
from tests.passes.rewriting import assert_unchanged, computed, floats, rewritten, weight
from tests.readers.onnx.models import by_runtime, ints, model_of
from tests.support import check
from unified_frontend.ir import Fn, dims, ops
from unified_frontend.passes.early_slices import slice_early


def rows_of_matmuls(program):
    dots = (node.outputs[0] for node in computed(program) if isinstance(node.op, ops.Dot))
    return [dims.product(x.shape[:-1]) for x in dots]


def head(x):
    """A residual layer, two kinds of norm, and a projection."""
    x = x + ops.matmul(
        ops.gelu(ops.matmul(ops.normalize(x, [-1], 1e-5), weight(8, 16))), weight(16, 8)
    )
    x = x * Fn.RSQRT(ops.reduce(x * x, Fn.ADD, [-1], keep=True)) * weight(8)
    return ops.softmax(ops.matmul(x, weight(8, 11)) + weight(11))


def flattened(x):
    return ops.reshape(
        ops.matmul(ops.reshape(x, (-1, 8)), weight(8, 11)) + weight(10, 1), (2, 5, 11)
    )


def transposed(x):
    return ops.transpose(ops.dot(weight(11, 8), x, ([1], [2])), (1, 2, 0))


def position(x):
    return ops.cast(x[0, 0, 0] > 0, "int64") + 2


CASES = {
    "the last": (lambda x: head(x)[:, -1], [2, 2, 2]),
    "every other one, backwards": (lambda x: head(x)[:, ::-2], [6, 6, 6]),
    "one that data picks": (lambda x: ops.take(head(x), position(x), 1), [2, 2, 2]),
    "a flattened batch": (lambda x: flattened(x)[:, 3:], [4]),
    "weights on the left": (lambda x: transposed(x)[:, :1], [22]),
    "after a sum over the rows": (
        lambda x: ops.matmul(ops.softmax(ops.matmul(x, weight(8, 8)), 1), weight(8, 3))[:, -1],
        [10, 2],
    ),
    "in branches": (
        lambda x: ops.branch(x[0, 0, 0] > 0, lambda: head(x), lambda: flattened(x))[0][:, -1:],
        [2, 2, 2, 2],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_only_the_kept_rows_are_computed(name):
    function, rows = CASES[name]
    assert rows_of_matmuls(rewritten(slice_early, function, floats(2, 5, 8))) == rows


NEAR_MISSES = {
    "all rows are wanted too": lambda x: ((y := head(x)), y[:, -1]),
    "two slices": lambda x: ((y := head(x))[:, 0], y[:, 1]),
    "columns of the weights": lambda x: ops.matmul(x, weight(8, 11))[..., :3],
    "more rows than there are": lambda x: ops.take(head(x), ops.iota(9), 1),
    "no matmul": lambda x: Fn.EXP(x)[:, -1],
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    assert_unchanged(slice_early, NEAR_MISSES[name], floats(2, 5, 8))


def decoder(more=""):
    nodes = f"_n = LayerNormalization(x, gain)  {'_' * bool(more)}y = MatMul(_n, w)  {more}"
    weights = {"gain": floats(8), "w": floats(8, 11), "last": ints(-1), "one": ints(1)}
    shapes = {"x": ("batch", "length", 8)}
    return model_of(nodes, {"x": floats(2, 5, 8)}, shapes=shapes, end=ints(2**62), **weights)


@pytest.mark.parametrize("cut", ["y = Slice(_y, last, end, one)", "y = Gather<axis=1>(_y, last)"])
def test_a_model_that_slices_a_dynamic_length(cut):
    source, x = decoder(cut), floats(2, 5, 8)
    (dot,) = (n for n in computed(uf.read(source).map(slice_early)) if isinstance(n.op, ops.Dot))
    assert dims.at_least(1, dot.outputs[0].shape[1])
    check(source, [x], by_runtime(source, {"x": x}), atol=1e-5)


def test_the_option():
    source, x = decoder(), floats(2, 5, 8)
    graph = uf.read(source, last_position="y")
    assert graph.outputs[0].shape == ("batch", 1, 11)
    assert [*map(str, rows_of_matmuls(graph.map(slice_early)))] == ["batch"]
    check(graph, [x], [by_runtime(source, {"x": x})[0][:, -1:]], atol=1e-5)
    with pytest.raises(uf.InputError, match="'y' is empty, so it has no last position"):
        uf.compile(graph)(x[:, :0])


@pytest.mark.parametrize("format", NETWORKS)
def test_the_option_in_each_format(format):
    source = NETWORKS[format]()
    names = [spec.name for spec in uf.read(source).outputs]
    check(source, [X], [Y[-1:]], ways=["compile"], last_position=names)


def test_the_option_is_refused_where_it_does_not_fit():
    with pytest.raises(uf.FrontendError, match=r"names \['z'\], but the outputs are \['y'\]"):
        uf.read(decoder(), last_position="z")
    with pytest.raises(uf.FrontendError, match=r"needs a tensor .*, not y: float32\[3\]"):
        uf.read(model_of("y = Neg(x)", {"x": floats(3)}), last_position="y")
    with pytest.raises(uf.FrontendError, match="leave last_position= out"):
        uf.verify(decoder(), last_position="y")


def test_the_command_line(command):
    command("run m -i x.npy --last-position y -o y.npy")
    np.testing.assert_allclose(np.load("y.npy"), Y[-1:], 1e-5)
