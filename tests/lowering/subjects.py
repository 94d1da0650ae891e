"""Small models with what TVM's passes stumble on: checks, loops, quantization, state and sizes."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from onnx import numpy_helper

from tests.differential.as_onnx import runtime
from tests.models import accumulator, onnx_text
from tests.readers.tflite.litert import Sample, litert

RANDOM = np.random.default_rng(0)


class Subject(NamedTuple):
    source: object
    inputs: list
    expected: list
    refused: list | None = None
    """Inputs that fail a check."""


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def from_onnx(text, inputs, refused=None, **weights):
    model = onnx_text(text)
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    data = model.SerializeToString()
    return Subject(data, inputs, runtime(data)(*inputs), refused)


def embedding():
    """Its inputs share the names of their sizes, so the module broadcasts at run time."""
    text = """g (int64[batch, length] ids, float[batch, length, 1] mask) => (float[?, 2, ?, 4] y) {
        rows = Gather (table, ids)  masked = Mul (rows, mask)  mixed = MatMul (masked, w)
        heads = Reshape (mixed, shape)  y = Transpose <perm = [0, 2, 1, 3]> (heads) }"""
    ids, mask = np.array([[1, -2, 9], [0, 3, 3]]), normal(2, 3, 1)
    weights = {"table": normal(10, 8), "w": normal(8, 8), "shape": np.array([0, 0, 2, 4])}
    return from_onnx(text, [ids, mask], [ids + 1, mask], **weights)


def recurrent():
    text = """g (float[n, 3, 4, 4] x) => (float[n, 1, 1, 6] y) {
        planes = Conv (x, kernel)  rows = Reshape (planes, shape)
        y = LSTM <hidden_size = 6> (rows, w, r) }"""
    weights = {"kernel": normal(2, 3, 3, 3) / 4, "w": normal(1, 24, 8), "r": normal(1, 24, 6)}
    return from_onnx(text, [normal(5, 3, 4, 4)], shape=np.array([-1, 1, 8]), **weights)


def detector():
    text = """g (float[1, 6, 4] boxes, float[1, 1, 6] scores) => (int64[?, 3] kept) {
        kept = NonMaxSuppression (boxes, scores, most, overlap) }"""
    inputs = [normal(1, 6, 4), normal(1, 1, 6)]
    return from_onnx(text, inputs, most=np.array([4]), overlap=np.float32([0.1]))


def quantized():
    model, codes = Sample(), {"scale": 0.05, "zero_point": -3}
    x, kernel = (
        model.x([1, 5, 5, 3], "int8", **codes),
        model.weight([4, 3, 3, 3], "int8", scale=0.002),
    )
    bias = model.weight([4], "int32", 999, scale=0.0001)
    options = {"stride_h": 1, "stride_w": 1, "fused_activation_function": "RELU"}
    y = model.operator(
        "CONV_2D", [x, kernel, bias], model.tensor([1, 5, 5, 4], "int8", **codes), **options
    )
    model.add(
        "SOFTMAX", [y], model.tensor([1, 5, 5, 4], "int8", scale=2**-8, zero_point=-128), beta=1.0
    )
    data = model.build()
    return Subject(data, model.arrays, litert(data)(*model.arrays))


def stateful():
    return Subject(accumulator(), [np.float32([1, 2])], [np.float32([1, 2])])


def control_flow():
    """The loop updates a tensor in place, and the sum rounds where real numbers would not."""
    w = normal(4, 4)

    def function(x, large):
        def step(state):
            return state[0] + 1, state[1].at[state[0]].set(jnp.tanh(state[1][0] @ w))

        _, rows = jax.lax.while_loop(lambda state: state[0] < x[0, 0], step, (1, x @ w))
        return jax.lax.cond(x[0, 0] > 0, jnp.cumsum, jnp.ravel, rows), x + large - large, x * 2

    inputs = [normal(3, 4), np.full((3, 4), 2**23, "float32")]
    inputs[0][0, 0] = 2.5
    return Subject(jax.jit(function).lower(*inputs), inputs, [*jax.jit(function)(*inputs)])


SUBJECTS = {
    make.__name__: functools.cache(make)
    for make in (embedding, recurrent, detector, quantized, stateful, control_flow)
}
