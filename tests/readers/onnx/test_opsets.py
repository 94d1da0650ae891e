"""Each operator is read by the version that the model asks for."""

import numpy as np
import onnx
import pytest

import unified_frontend as uf
from tests.readers.onnx.models import agree, by_reference, floats, ints, model_of
from unified_frontend.ir import ops
from unified_frontend.readers.onnx import functions


@pytest.mark.slow
def test_opset_7():
    agree(
        """
        softmax = Softmax(x)
        hardmax = Hardmax<axis=2>(x)
        clipped = Clip<min=-0.5>(x)
        sliced = Slice<starts=[1], ends=[-1], axes=[3]>(x)
        padded = Pad<pads=[0, 0, 1, 0, 0, 0, 0, 2], value=3.0>(x)
        left, right = Split<axis=3, split=[1, 3]>(x)
        best, places = TopK<k=2>(x)
        total = ReduceSum<axes=[1, 2]>(x)
        wider = Unsqueeze<axes=[0]>(x)
        nearest = Upsample<scales=[1.0, 1.0, 2.0, 1.5]>(x)
        linear = Upsample<mode="linear", scales=[1.0, 1.0, 2.0, 2.0]>(x)
        normalized = BatchNormalization<spatial=0>(x, w, w, w, w)
        local = LRN<size=3>(x)
        """,
        {"x": floats(2, 3, 2, 4)},
        opset=7,
        w=abs(floats(3, 2, 4)),
    )


@pytest.mark.slow
def test_opset_10():
    agree(
        """
        smaller = Resize(x, down)
        larger = Resize(x, up)
        aligned = RoiAlign<output_height=2, output_width=2>(x, boxes, images)
        """,
        {"x": floats(1, 2, 7, 8)},
        opset=10,
        down=np.float32([1, 1, 0.6, 0.7]),
        up=np.float32([1, 1, 1.7, 2]),
        boxes=np.float32([[0, 1, 5, 6.5], [2, 2, 2.2, 2.1]]),
        images=ints(0, 0),
    )


def test_model_local_functions_take_attributes_defaults_and_absent_inputs():
    agree(
        """
        default = local.Outer(x)
        steep = local.Outer<slope=0.5>(x, low)
        """,
        {"x": floats(2, 3), "low": np.float32(-0.1)},
        functions="""
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Outer <slope: float = 0.2> (x, low) => (y) {
            leaky = local.Inner<a: float = @slope>(x)
            y = Clip(leaky, low)
        }
        <domain: "local", opset_import: ["": 21]>
        Inner <a> (x) => (y) { y = LeakyRelu<alpha: float = @a>(x) }
        """,
    )


def test_the_standards_function_bodies_serve_the_long_tail():
    agree(
        """
        mish = Mish(x)
        shrunk = Shrink<lambd=0.3, bias=0.1>(x)
        loss = SoftmaxCrossEntropyLoss(x, labels)
        window = HannWindow(size)
        """,
        {"x": floats(4, 5), "labels": ints(1, 0, 4, 2)},
        shapes={"x": ["n", 5], "labels": ["n"]},
        size=np.int64(8),
    )


def test_layers_stay_whole():
    model = model_of(
        """
        _a = LayerNormalization(x, w)
        _b = RMSNormalization(_a, w)
        _c = Gelu(_b)
        _d = Attention<q_num_heads=2, kv_num_heads=2>(_c, _c, _c)
        y = Softmax(_d)
        """,
        {"x": floats(1, 3, 8)},
        opset=23,
        w=floats(8),
    )
    kinds = {type(node.op) for node in uf.read(model).main.body.nodes}
    assert kinds >= {ops.Normalize, ops.Gelu, ops.Attention, ops.Softmax}


def test_a_newer_opset_is_refused_only_for_what_changed_in_it(monkeypatch):
    monkeypatch.setattr(functions, "NEWEST_OPSET", 21)
    uf.read(model_of("y = Abs(x)", {"x": floats(2)}, opset=22))
    uf.read(model_of("y = Abs(x)", {"x": floats(2)}, opset=onnx.defs.onnx_opset_version() + 5))
    with pytest.raises(uf.FrontendError, match="Sin: it changed in opset 22"):
        uf.read(model_of("y = Sin(x)", {"x": floats(2)}, opset=22))


def test_a_small_log_probability_survives():
    (y,) = uf.compile(model_of("y = LogSoftmax(x)", {"x": floats(2)}))(np.float32([0, -20]))
    np.testing.assert_allclose(y, [-np.exp(-20), -20], rtol=1e-5)


def test_a_dilated_pool_counts_the_padding_of_ceil_mode_as_the_standard_does():
    agree(
        "y = AveragePool<ceil_mode=1, count_include_pad=1, kernel_shape=[3], strides=[2], "
        "dilations=[2]>(x)",
        {"x": floats(1, 1, 6)},
        oracle=by_reference,
    )
