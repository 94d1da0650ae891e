"""Calling a `Model`."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
import tvm

import unified_frontend as uf
from tests.seeding import RNG
from tests.support import assert_same, graph_of
from unified_frontend.ir import MAIN, Program, State, dims, ops

MATRIX = RNG.integers(-3, 4, (40, 70)).astype("float32")
N = dims.symbol("n")


@pytest.fixture(scope="module", params=[None, "llvm"], ids=["tuned", "plain"])
def model(request):
    def layer(x, scale):
        return ops.matmul(x * ops.cast(scale[:, None], x.dtype), ops.constant(MATRIX)), x + 1

    graph = graph_of(layer, ("float32", (N, 40)), ("int32", (N,)))
    return uf.compile(graph, target=request.param, threads=2)


def example(rows):
    return RNG.integers(-3, 4, (rows, 40)).astype("float32"), np.arange(rows, dtype="int32")


def expected(x, scale):
    return (x * scale[:, None].astype("float32")) @ MATRIX, x + 1


def test_it_describes_its_inputs_and_outputs(model):
    described = [(spec.name, spec.dtype, spec.shape) for spec in (*model.inputs, model.outputs[0])]
    assert described == [
        ("x0", "float32", ("n", 40)),
        ("x1", "int32", ("n",)),
        ("y0", "float32", ("n", 70)),
    ]


def test_inputs_go_by_position_or_by_name_as_any_kind_of_array(model):
    x, scale = example(3)
    assert_same(model(x1=scale, x0=x), expected(x, scale))
    assert_same(model(jnp.asarray(x), x1=tvm.runtime.tensor(scale)), expected(x, scale))
    assert_same(model(x.tolist(), scale.tolist()), expected(x, scale))


X, SCALE = example(3)
BAD_CALLS = {
    r"missing: \['x1'\]": ([X], {}),
    "got 3 inputs, but the model takes 2": ([X, SCALE, X], {}),
    "'x0' is given twice": ([X, SCALE], {"x0": X}),
    "'y' does not exist": ([X], {"y": SCALE}),
    "'x0' is float64, but must be float32": ([X.astype("float64"), SCALE], {}),
    "'x1' is float64, but must be int32": ([X, [0.5, 1, 2]], {}),
    r"'x0' has the shape \[3, 39\], but must have \['n', 40\]": ([X[:, 1:], SCALE], {}),
    r"'x0' has the shape \[40\]": ([X[0], SCALE], {}),
    "'n' is 1 in the input 'x1', but 3 in 'x0'": ([X, SCALE[:1]], {}),
    "'x0' is no array": ([None, SCALE], {}),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_a_bad_call_is_told_what_is_wrong(model, message):
    inputs, named = BAD_CALLS[message]
    assert_same(model(X, SCALE), expected(X, SCALE))
    with pytest.raises(uf.InputError, match=message) as raised:
        model(*inputs, **named)
    assert isinstance(raised.value, ValueError)


def test_inputs_may_lie_anywhere_in_memory(model):
    x, scale = example(5)
    frozen = x.copy()
    frozen.flags.writeable = False
    forms = [frozen, np.asfortranarray(x), x[::-1].copy()[::-1], np.repeat(x, 2, 1)[:, ::2]]
    for offset in (1, 4, 16, 32):
        forms.append(np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + offset), offset))
        forms[-1][:] = x
    for form in forms:
        assert_same(model(form, scale), expected(x, scale))
    repeated = np.broadcast_to(x[0], x.shape)
    assert_same(model(repeated, scale), expected(repeated, scale))


def test_threads_may_call_it_at_once(model):
    calls = [example(rows) for rows in [1, 60, 7, 300] * 20]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda inputs: model(*inputs), calls))
    for inputs, outputs in zip(calls, results, strict=True):
        assert_same(outputs, expected(*inputs))


@pytest.mark.parametrize("target", [None, "llvm"], ids=["tuned", "plain"])
def test_outputs_belong_to_the_caller(target):
    """They share no memory with an input, a weight or a later call, and they outlive the model."""

    def results(x):
        return x, ops.reshape(x, [-1]), ops.constant(MATRIX), x + 1

    x = np.from_dlpack(tvm.runtime.tensor(MATRIX))  # aligned, so that nothing needs a copy
    model = uf.compile(graph_of(results, x), target=target)
    first, right = model(x), [MATRIX, MATRIX.ravel(), MATRIX, MATRIX + 1]
    for output in model(x):
        output[...] = -7
    last = model(x)
    x[...] = -8
    del model
    assert_same(first, right)
    assert_same(last, right)


@pytest.mark.parametrize("target", [None, "llvm"], ids=["tuned", "plain"])
def test_outputs_share_no_memory_with_each_other_or_the_state(target):
    graph = graph_of(
        lambda x, total: [x + total, ops.reshape(x + total, [1, 3]), x + total], SCALE, SCALE
    )
    state = State.of("total", np.zeros(3, "int32"))
    main = replace(graph.main, inputs=graph.inputs[:1], outputs=graph.outputs[:2])
    graph = Program({MAIN: main}, (state,))
    model = uf.compile(graph, target=target)
    for count in (1, 2, 3):
        for output in model(SCALE):
            assert_same([output.ravel()], [count * SCALE])
            output[...] = -7
