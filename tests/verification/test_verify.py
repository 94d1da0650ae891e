import itertools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import unified_frontend as uf
from tests.models import NETWORKS, X, accumulator, onnx_network, onnx_text
from unified_frontend.testing import TFLiteBuilder
from unified_frontend.verification import comparison
from unified_frontend.verification.model_under_test import ModelUnderTest
from unified_frontend.verification.noise import Noise
from unified_frontend.verification.onnx_unsigned import make_weights_unsigned
from unified_frontend.verification.process import NativeProcess
from unified_frontend.verification.report import compare

PRODUCTS = {"onnx": "Mul", "tflite": "MUL", "stablehlo": "stablehlo.multiply"}


@pytest.mark.parametrize("format", NETWORKS)
def test_a_right_model_agrees(format):
    report = uf.verify(NETWORKS[format]())
    (output,) = report.outputs
    assert report and output.ok and output.error < 1e-5 and report.first_difference is None


@pytest.mark.parametrize("format", NETWORKS)
def test_a_planted_fault_is_found(format):
    faulty = {PRODUCTS[format]: lambda ops, a, b, **_: a * b * 1.01}
    report = uf.verify(NETWORKS[format](), [X], custom_ops=faulty)
    assert not report and report.first_difference.operator == PRODUCTS[format]
    assert report.first_difference.tensor.error == pytest.approx(0.03 * np.tanh(2), rel=1e-3)
    assert f"first node that differs: {PRODUCTS[format]}" in str(report) and not report.note


@pytest.mark.parametrize(
    ("refuses", "note"), [(False, "fusing them"), (True, "could not be compared")]
)
def test_a_note_says_why_no_node_is_named(monkeypatch, refuses, note):
    call, wait = uf.Model.__call__, NativeProcess.wait

    def wrong_when_fused(model, *inputs):
        return tuple(y + 1 for y in call(model, *inputs))

    def refusing(native):
        if native._job.outputs:
            raise uf.FrontendError("no")
        return wait(native)

    monkeypatch.setattr(uf.Model, "__call__", wrong_when_fused)
    monkeypatch.setattr(NativeProcess, "wait", refusing if refuses else wait)
    report = uf.verify(onnx_network())
    assert not report and report.first_difference is None and note in report.note


def test_tolerance_inputs_by_name_and_a_cut():
    faulty = {"Mul": lambda ops, a, b: a * b * 1.01}
    assert uf.verify(onnx_network(), {"x": X}, custom_ops=faulty, tolerance=0.02)
    report = uf.verify(onnx_network(), X, custom_ops=faulty, outputs=["t"])
    assert report and report.outputs[0].name == "t"


def test_onnx_with_external_data_and_sequences(tmp_path):
    model = onnx_text("""g (seq(float[2]) xs) => (seq(float[2]) ys) {
        ys = SequenceInsert(xs, w)
    }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(X[0, :2], "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    with open(tmp_path / "m.onnx", "rb") as file:
        assert uf.verify(file)


def test_tflite_with_state():
    assert uf.verify(accumulator())
    report = uf.verify(accumulator(), custom_ops={"ADD": lambda ops, a, b: a - b})
    assert report.first_difference.name == "total"


def test_a_runtime_that_quantizes_as_it_runs_passes_and_a_fault_there_does_not():
    model = TFLiteBuilder()
    weights = np.random.default_rng(0).integers(-127, 128, (64, 32)).astype("int8")
    inputs = [model.input([4, 32]), model.constant(weights, scale=0.1), None]
    model.output(model.operator("FULLY_CONNECTED", inputs, model.tensor([4, 64])))
    report = uf.verify(model.build())
    assert report and "rounding explains" in report.note and report.outputs[0].error > 0.1
    assert not uf.verify(model.build(), tolerance=1e-4)
    faulty = {
        "FULLY_CONNECTED": lambda ops, x, *_, **__: ops.matmul(
            x, ops.asarray(weights.T * 0.102, "float32")
        )
    }
    report = uf.verify(model.build(), custom_ops=faulty)
    assert not report and report.first_difference.operator == "FULLY_CONNECTED"


def static_int8():
    model = onnx_text("""g (float[16, 64] x) => (float[16, 64] y)
        <float s = {0.05}, uint8 z = {128}, float t = {0.002}> {
        w = DequantizeLinear(codes, t)
        a = QuantizeLinear(x, s, z)
        b = DequantizeLinear(a, s, z)
        c = MatMul(b, w)
        d = QuantizeLinear(c, s, z)
        e = DequantizeLinear(d, s, z)
        y = MatMul(e, w)
    }""")
    codes = np.random.default_rng(0).integers(-127, 128, (64, 64)).astype("int8")
    model.graph.initializer.append(onnx.numpy_helper.from_array(codes, "codes"))
    return model


def quantizer(offset=0, gain=1):
    def quantize(ops, x, scale, zero_point):
        steps = ops.round(x / scale * gain + offset) + ops.astype(zero_point, "float32")
        return ops.astype(ops.clip(steps, 0, 255), "uint8")

    return quantize


def test_a_rounding_that_spreads_is_no_fault_but_a_gain_within_one_step_is():
    almost = {"QuantizeLinear": quantizer(offset=0.01)}
    report = uf.verify(static_int8(), custom_ops=almost)
    assert report and report.outputs[0].error > 0.01
    assert not uf.verify(static_int8(), custom_ops=almost, tolerance=1e-3)
    report = uf.verify(static_int8(), custom_ops={"QuantizeLinear": quantizer(gain=1.012)})
    assert report.first_difference.tensor.name == "a"


def test_wrong_weights_are_put_down_to_the_node_that_made_them():
    def dequantize(ops, x, scale, zero_point=None):
        x = ops.astype(x, "float32")
        return x * scale * 1.03 if zero_point is None else (x - 128) * scale

    report = uf.verify(static_int8(), custom_ops={"DequantizeLinear": dequantize})
    assert report.first_difference.tensor.name == "w"


def test_two_percent_show_in_float16():
    model = onnx_text("g (float16[8, 32] x) => (float16[8, 32] y) { t = Tanh(x) y = Add(t, x) }")
    assert uf.verify(model)
    report = uf.verify(model, custom_ops={"Tanh": lambda ops, x: ops.tanh(x) * 1.02})
    assert not report and report.first_difference.operator == "Tanh"


def cancellation():
    """Its result is nothing but rounding errors."""
    return onnx_text("""g (float[64, 256] x) => (float[64, 1] y, float[64, 256] z)
        <int64[1] axis = {1}> {
        mean = ReduceMean(x, axis) centered = Sub(x, mean) y = ReduceSum(centered, axis) z = Exp(x)
    }""")


def test_a_float_model_is_allowed_its_own_noise_and_no_more():
    rounded_otherwise = {"Sub": lambda ops, x, y: (x * 3 - y * 3) / 3}  # whatever the CPU
    report = uf.verify(cancellation(), custom_ops=rounded_otherwise)
    assert report and "own noise" in report.note
    report = uf.verify(cancellation(), custom_ops={"Exp": lambda ops, x: ops.exp(x) * 1.01})
    assert report.first_difference.operator == "Exp"


def test_one_ill_conditioned_element_needs_more_than_one_draw_of_noise(monkeypatch):
    """The first draw happens to move nothing, as it may where one element has all the error."""
    last_place, draws = Noise.last_place, itertools.count()
    monkeypatch.setattr(Noise, "last_place", lambda n, x: last_place(n, x) if next(draws) else x)
    report = uf.verify(cancellation(), custom_ops={"Sub": lambda ops, x, y: (x * 3 - y * 3) / 3})
    assert report and "own noise" in report.note


def test_a_runtime_is_not_followed_into_its_shortcuts():
    model = onnx_text("g (float[500] x) => (float[500] y) { y = Sigmoid(x) }")
    x = np.linspace(-18, -10, 500, dtype="f")
    report = uf.verify(model, x)
    assert report and "ONNX Runtime is the less exact, first at Sigmoid" in report.note
    assert not uf.verify(model, x, custom_ops={"Sigmoid": lambda ops, x: ops.sigmoid(x) * 1.03})


def test_a_long_sum_that_the_runtime_adds_one_by_one():
    model = TFLiteBuilder()
    model.output(model.operator("SUM", [model.input([2**18, 8]), [0]]))
    x = np.full([2**18, 8], 0.1, "f")
    assert "LiteRT is the less exact" in uf.verify(model.build(), x).note
    faulty = {"SUM": lambda ops, x, *_, **__: ops.sum(x, 0) * 1.02}
    assert not uf.verify(model.build(), x, custom_ops=faulty)


def test_a_reference_kernel_that_is_wrong():
    model, options = TFLiteBuilder(), {"radius": 1, "bias": 1.0, "alpha": 1.0, "beta": 0.5}
    x = model.input([1, 2, 2, 8])
    model.output(model.operator("LOCAL_RESPONSE_NORMALIZATION", [x], **options))
    report = uf.verify(model.build())
    assert report and "its optimized kernels decided" in report.note


def test_operators_that_only_the_default_interpreter_has():
    model = TFLiteBuilder()
    x = model.operator("TANH", [model.input([1, 2, 2, 4])], model.tensor([1, 2, 2, 4]))
    y = model.custom("odml.scaled_dot_product_attention", [x] * 3, model.tensor([1, 2, 2, 4]))
    model.output(y)
    report = uf.verify(model.build(), custom_ops={"TANH": lambda ops, x: ops.tanh(x) * 1.02})
    assert report.first_difference.operator == "TANH" and "default interpreter" in report.note


def test_noise_that_drowns_the_outputs_hides_no_fault():
    model = onnx_text("""g (float[64] x) => (float[64] y) <float large = {1e8}> {
        t = Tanh(x) angle = Mul(t, large) y = Sin(angle)
    }""")
    report = uf.verify(model, custom_ops={"Tanh": lambda ops, x: ops.tanh(x) * 1.02})
    assert report.first_difference.operator == "Tanh"


def test_random_numbers_are_no_noise():
    assert not uf.verify(onnx_text("g (float[64] x) => (float[64] y) { y = RandomNormalLike(x) }"))


def test_random_numbers_that_are_scaled_to_nothing_leave_the_allowance_for_noise():
    model = onnx_text("""g (float[64] x, float scale) => (float[64] y) {
        r = RandomNormalLike(x)  noise = Mul(r, scale)  y = Add(x, noise)
    }""")
    for scale in 0, 1:
        subject = ModelUnderTest(model, {})
        subject.feed([np.ones(64, "float32"), np.float32(scale)])
        assert comparison._is_precise(subject) == (scale == 0)


def test_subnormal_numbers_are_not_compared_by_their_digits():
    assert compare("y", np.float32([3e-41, 0]), np.float32([4e-41, 1e-39]), None).ok
    assert not compare("y", np.float32([3e-37]), np.float32([4e-37]), None).ok


def test_layers_that_share_a_function_keep_their_own_numbers():
    model = onnx_text("""g (float[8] x) => (float[8] y) <float a = {2}, float b = {3}> {
        s = Mul(x, a) t = Mul(s, b) y = Tanh(t)
    }""")
    report = uf.verify(model, custom_ops={"Tanh": lambda ops, x: ops.tanh(x) * 1.02})
    assert report.first_difference.operator == "Tanh"


@pytest.mark.parametrize("operator", ["Exp", "Tanh", "Sin"])
def test_a_fault_before_at_or_after_a_size_that_data_decides(operator):
    model = onnx_text("""g (float[32] x) => (float[n] y, float z) <float one = {1}> {
        e = Exp(x) keep = Greater(e, one) kept = Compress(e, keep) y = Tanh(kept)
        sum = ReduceSum<keepdims=0>(y) z = Sin(sum)
    }""")
    faulty = {operator: lambda ops, x: getattr(ops, operator.lower())(x) * 1.02}
    assert uf.verify(model, custom_ops=faulty).first_difference.operator == operator


def test_what_litert_leaves_unfilled_is_not_compared():
    model = TFLiteBuilder()
    test, body, types = model.subgraph(), model.subgraph(), [((), "int32"), *[([3], "float32")] * 2]
    count, *_ = [test.input(*type) for type in types]
    test.output(test.operator("LESS", [count, 3], test.tensor((), "bool")))
    count, total, step = (body.input(*type) for type in types)
    body.output(body.operator("ADD", [count, 1]), body.operator("ADD", [total, step]), step)
    x, results = model.input([3]), [model.tensor(*type) for type in types]
    subgraphs = {"cond_subgraph_index": test, "body_subgraph_index": body}
    _, total, _ = model.operator("WHILE", [0, x, x], results, **subgraphs)
    model.output(model.operator("EXP", [total]))
    report = uf.verify(model.build(), custom_ops={"EXP": lambda ops, x: ops.exp(x) * 1.02})
    assert report.first_difference.operator == "EXP"


def test_litert_may_abort():
    model = TFLiteBuilder()
    x, y = (
        model.input([1, 1000], "int8", scale=0.002),
        model.tensor([1, 1000], "int8", scale=1 / 256, zero_point=-128),
    )
    model.output(model.operator("SOFTMAX", [x], y, beta=1.0))
    report = uf.verify(model.build())
    assert report and "reference kernels of LiteRT fail" in report.note


@pytest.mark.parametrize("zero_point", ["", ", z"])
def test_unsigned_weights_give_exact_products(zero_point):
    model = onnx_text(f"""g (uint8[1, 2] x) => (int32[1, 1] y)
        <int8[2, 1] w = {{127, 126}}, uint8 o = {{0}}, int8 z = {{-3}}>
        {{ y = MatMulInteger(x, w, o{zero_point}) }}""")
    make_weights_unsigned(model.graph)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    assert len(model.graph.node) > 1
    assert session.run(None, {"x": np.full((1, 2), 255, "uint8")})[0] == 255 * (
        253 + 6 * bool(zero_point)
    )


def test_products_that_saturate_without_vnni():
    model = onnx_text("g (uint8[4, 32] x) => (int32[4, 16] y) { y = MatMulInteger(x, w) }")
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(np.full((32, 16), 127, "int8"), "w")
    )
    x = np.full((4, 32), 255, "uint8")
    (theirs,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    report = uf.verify(model, x)
    assert report and ("saturate" in str(report)) == (theirs != 32 * 127 * 255).any()


def test_a_factorization():
    assert uf.verify(jax.jit(jnp.linalg.det).lower(np.eye(3, dtype="float32")))


def test_a_second_tflite_signature():
    model = TFLiteBuilder()
    for key, graph in {"ABS": model, "NEG": model.subgraph()}.items():
        graph.output(graph.operator("EXP", [graph.operator(key, [graph.input([3], name="x")])]))
        graph.signature(key)
    assert uf.verify(model.build(), entry="NEG")
    report = uf.verify(model.build(), entry="NEG", custom_ops={"NEG": lambda ops, x: x})
    assert report.first_difference.operator == "NEG"


def test_jax_with_a_dropped_argument_several_platforms_and_a_loop():
    def function(unused, x):
        return jax.lax.fori_loop(0, 3, lambda i, x: jnp.sin(x) + i, x), x.argmax()

    assert uf.verify(jax.export.export(jax.jit(function), platforms=["tpu", "cpu"])(X, X))
    faulty = {"stablehlo.sine": lambda ops, x: ops.cos(x)}
    report = uf.verify(jax.jit(function).lower(X, X), custom_ops=faulty)
    assert report.first_difference.operator == "stablehlo.while"


def test_a_stablehlo_function_that_is_not_main():
    text = """
    func.func @main(%x: tensor<2xi64>) -> tensor<2xi64> { return %x : tensor<2xi64> }
    func.func @other(%x: tensor<2xi64>) -> tensor<2xi64> {
      %0 = call @main(%x) : (tensor<2xi64>) -> tensor<2xi64>
      %1 = stablehlo.negate %0 : tensor<2xi64>
      return %1 : tensor<2xi64>
    }"""
    assert uf.verify(text, [np.array([2**40, 1])], entry="other")


def test_errors(monkeypatch, tmp_path):
    foreign = onnx_text("g (float[1] x) => (float[1] y) { y = my.Op(x) }")
    with pytest.raises(uf.FrontendError, match="ONNX Runtime cannot run it"):
        uf.verify(foreign, custom_ops={"Op": lambda ops, x: x})
    with pytest.raises(uf.InputError, match="'x' is float64"):
        uf.verify(onnx_network(), [X.astype(float)])
    with pytest.raises(uf.FrontendError, match="the model itself"):
        uf.verify(uf.read(onnx_network()))
    with pytest.raises(uf.FrontendError, match="0 or more"):
        uf.verify(onnx_network(), tolerance=-1)
    (tmp_path / "onnxruntime.py").write_text("raise ImportError")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(uf.FrontendError, match="pip install onnxruntime"):
        uf.verify(onnx_network())
    (tmp_path / "onnxruntime.py").write_text("import os; os.abort()")
    with pytest.raises(uf.FrontendError, match="ONNX Runtime crashed"):
        uf.verify(onnx_network())


@pytest.mark.parametrize(
    ("ours", "theirs", "dtype", "agrees"),
    [
        ([np.nan, np.inf, 1], [np.nan, np.inf, 1.0001], "float32", True),
        ([np.nan], [1], "float32", False),
        ([1], [np.nan], "float32", False),
        ([-np.inf], [np.finfo("float32").min], "float32", True),
        ([-np.inf], [-3e38], "float32", False),
        ([3e38], [np.inf], "float32", False),
        ([1e-6, 1, 1], [0, 1, 1], "float32", True),
        ([-3e38, 1, 1.1], [-3e38, 1, 1], "float32", False),
        ([1.0001], [1], "float64", False),
        ([1.01], [1], ml_dtypes.bfloat16, True),
        ([1 + 1j], [1 - 1j], "complex64", False),
        ([2**60 + 1], [2**60], "int64", False),
        ([1], [[1]], "int8", False),
        ([], [], "float32", True),
    ],
)
def test_what_counts_as_agreeing(ours, theirs, dtype, agrees):
    assert compare("y", np.array(ours, dtype), np.array(theirs, dtype), None).ok == agrees
