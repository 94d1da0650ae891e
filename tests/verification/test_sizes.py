"""The sizes of drawn inputs are ones that the model accepts."""

import jax
import numpy as np
import onnx
import onnxruntime
import pytest

import unified_frontend as uf
from tests.models import onnx_text
from unified_frontend.sampling import samples, sizes

POOL = "MaxPool<kernel_shape=[2, 2], strides=[2, 2]>"
MODELS = {
    "a long window": """(float[b, 1, n] x) => (float[b, 1, m] y) {
        t = Conv<strides=[160], dilations=[200]>(x, w) y = Conv<dilations=[40]>(t, w) }""",
    "time first, in whole frames": """(float[n, 1] x) => (float[1, 1, m] y)
        <int64[3] frames = {1, -1, 441}, int64[3] flat = {1, 1, -1}> {
        f = Reshape(x, frames) t = Tanh(f) s = Reshape(t, flat)
        y = Conv<dilations=[4000]>(s, w) }""",
    "a skip connection": """(float[b, 1, h, v] x) => (float[b, 2, h, v] y)
        <float[4] scales = {1, 1, 96, 96}> {
        t = MaxPool<kernel_shape=[96, 96], strides=[96, 96]>(x)
        up = Resize(t, , scales) y = Concat<axis=1>(x, up) }""",
    "a dense layer after pools": f"""(float[b, 1, h, v] x) => (float[b, 1] y) {{
        t = {POOL}(x) u = {POOL}(t) f = Flatten(u) y = MatMul(f, dense) }}""",
    "a short table": """(float[b, n] x) => (float[b, n] y) <int64[1] zero = {0}> {
        n = Shape<start=1>(x) p = Slice(table, zero, n) y = Add(x, p) }""",
    "a mask over past and new": """(float[b, p] past, float[b, n] x, float[b, t] mask)
        => (float[b, k] y) { all = Concat<axis=1>(past, x) y = Concat<axis=0>(all, mask) }""",
    "a window in a branch": """(float[b, 1, n] x, bool c) => (float[b, 1, m] y) {
        y = If(c) <then_branch = a () => (float[] u) { u = Conv<dilations=[300]>(x, w) },
                   else_branch = b () => (float[] v) { v = Conv<dilations=[100]>(x, w) }> }""",
}
WEIGHTS = {"w": (1, 1, 3), "dense": (56 * 56, 1), "table": (12,)}


def model_of(name):
    model = onnx_text(f"g {MODELS[name]}")
    for weight, shape in WEIGHTS.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, "f"), weight))
    return model


@pytest.mark.parametrize("name", MODELS)
def test_onnx_runtime_accepts_them(name):
    model = model_of(name)
    graph = uf.read(model)
    feed = samples.arranged(graph.inputs, None, sizes=sizes.accepted(graph.main))
    (y,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    assert y.size and sum(x.size for x in feed.values()) < 100_000


def test_the_usual_sizes_stay_where_they_fit():
    graph = uf.read(onnx_text(f"g (float[b, 1, h, w] x) => (float[] y) {{ y = {POOL}(x) }}"))
    assert sizes.accepted(graph.main) == {"b": 1, "h": 32, "w": 32}


def test_two_axes_that_a_branch_takes_for_one_batch():
    model = onnx_text("""g (float[a, n] x, float[2, b, n] state, bool c) => (float[] y) {
        y = If(c) <then_branch = t () => (float[] u) {
            axes = Constant<value_ints=[0]>() row = Unsqueeze(x, axes)
            u = Concat<axis=0>(row, state)
        }, else_branch = e () => (float[] v) { v = Neg(state) }> }""")
    assert sizes.accepted(uf.read(model).main) == {"a": 1, "n": 32, "b": 1}


def test_a_limit_that_only_the_native_runtime_has():
    assert uf.verify(
        onnx_text("""g (float[n] x) => (float[m] y) <int64[2] pads = {100, 0}> {
        y = Pad<mode="reflect">(x, pads) }""")
    )


def test_an_input_without_a_shape_takes_its_arrays():
    model = onnx_text("g (float[] x) => (float[] y) { y = Tanh(x) }")
    assert uf.verify(model, np.ones((2, 3), "f"))
    with pytest.raises(uf.FrontendError, match="shapes="):
        uf.verify(model)


def test_the_constraints_of_a_jax_export():
    shape = jax.export.symbolic_shape("2*b, 7*n", constraints=["n >= 100"])
    assert uf.verify(jax.export.export(jax.jit(jax.numpy.tanh))(jax.ShapeDtypeStruct(shape, "f")))


def test_the_commands_draw_them(command):
    onnx.save(model_of("a long window"), "audio")
    command("compile audio -o audio.so")
    for line in ("verify audio", "run audio", "run audio.so"):
        assert command(f"{line} --json")["inputs"][0]["shape"][2] > 13_000
