"""The scales of inputs and outputs, and `float_io=`."""

import numpy as np
import pytest

import unified_frontend as uf
from tests.models import onnx_text
from tests.support import check
from unified_frontend.testing import TFLiteBuilder


def tflite():
    model = TFLiteBuilder()
    x = model.input([4], "int8", scale=0.5, zero_point=-3, name="x")
    model.output(model.operator("RELU", [x], model.tensor([4], "int8", scale=0.25, zero_point=7)))
    return model.build()


def onnx():
    return onnx_text("""g (int8[4] x) => (int8[4] y)
        <float s = {0.5}, int8 z = {-3}, float t = {0.25}, int8 u = {7}> {
        a = DequantizeLinear(x, s, z)
        b = Relu(a)
        c = QuantizeLinear(b, t, u)
        y = Identity(c)
    }""")


def stablehlo():
    x, y = (f"tensor<4x!quant.uniform<i8:f32, {numbers}>>" for numbers in ("0.5:-3", "0.25:7"))
    return f"""func.func @main(%x: {x}) -> {y} {{
      %a = stablehlo.uniform_dequantize %x : ({x}) -> tensor<4xf32>
      %zero = stablehlo.constant dense<0.0> : tensor<4xf32>
      %b = stablehlo.maximum %a, %zero : tensor<4xf32>
      %y = stablehlo.uniform_quantize %b : (tensor<4xf32>) -> {y}
      return %y : {y}
    }}"""


@pytest.mark.parametrize("source", [tflite, onnx, stablehlo])
def test_scales_are_shown_saved_and_applied(source, tmp_path):
    uf.compile(source()).save(tmp_path / "m.so")
    model = uf.Model.open(tmp_path / "m.so")
    numbers = [(spec.scale, spec.zero_point) for spec in (*model.inputs, *model.outputs)]
    assert numbers == [(0.5, -3), (0.25, 7)]
    real = np.array([-1, 0.6, 2.9, 1000], "float32")
    with pytest.raises(uf.InputError, match="float_io=True"):
        model(real)
    check(source(), [real], [np.array([0, 0.5, 3, 30], "float32")], float_io=True)
    assert uf.read(source(), float_io=True).inputs[0].scale is None


def test_scales_along_an_axis():
    model = onnx_text("""g (uint8[2, 1] x) => (float[2, 1] y) <float[2] s = {0.5, 2}> {
        y = DequantizeLinear<axis=0>(x, s)
    }""")
    (x,), (y,) = uf.read(model).inputs, uf.read(model).outputs
    assert (x.scale, x.zero_point, x.scale_axis, y.scale) == ((0.5, 2), (0, 0), 0, None)
    real = np.array([[3.4], [3.4]], "float32")
    check(model, [real], [np.array([[3.5], [4]], "float32")], float_io=True)


def test_an_input_that_is_read_in_two_ways_has_no_scale():
    model = onnx_text("""g (uint8[2] x) => (float[2] a, float[2] b) <float s = {1}, float t = {2}> {
        a = DequantizeLinear(x, s)
        b = DequantizeLinear(x, t)
    }""")
    assert uf.read(model).inputs[0].scale is None


def test_inspect(command, tmp_path):
    (tmp_path / "q").write_bytes(tflite())
    assert "int8[4], scale 0.5, zero point -3" in command("inspect q")
    assert command("inspect q --float-io --json")["inputs"][0]["dtype"] == "float32"
