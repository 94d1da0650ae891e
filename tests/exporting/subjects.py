"""Models for the tests of every target. Each comes with its inputs and its expected outputs."""

import contextlib
import itertools

import numpy as np
import onnx
import onnxruntime

from tests.models import onnx_text
from tests.readers.tflite.litert import litert
from tests.readers.tflite.test_quantized import QuantizedSample
from tests.support import graph_of, runner
from unified_frontend.errors import ModelError
from unified_frontend.ir import Fn, ops


def with_outputs(model, *inputs):
    feeds = {spec.name: x for spec, x in zip(model.graph.input, inputs, strict=True)}
    return model, inputs, onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)


def convolutions(batch="1"):
    """Its kernels run in parallel, and take scratch memory that is too large for the stack."""
    model = onnx_text(f"""g (float[{batch}, 32, 24, 24] x) => (float[{batch}, 32, 24, 24] y) {{
        a = Conv<pads=[1, 1, 1, 1]>(x, w)
        b = Relu(a)
        y = Conv<pads=[1, 1, 1, 1]>(b, w)
    }}""")
    random = np.random.default_rng(0)
    weights = random.normal(0, 0.05, (32, 32, 3, 3)).astype("float32")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    x = random.normal(size=(1 if batch == "1" else 3, 32, 24, 24)).astype("float32")
    return model, x, with_outputs(model, x)[2]


def mixture():
    """It has a dynamic shape, NMS, calls of libm, halves, and a parallel matmul."""
    model = onnx_text("""g (float[1, n, 4] boxes, float[1, 1, n] scores)
        => (int64[k, 3] kept, float[1, n, 4] waves, float16[1, n, 4] halves, float[1, n, n] gram)
        <int64[1] most = {9}, float[1] overlap = {0.3}> {
        kept = NonMaxSuppression(boxes, scores, most, overlap)
        a = Atan(boxes)  b = Mod<fmod=1>(a, overlap)  waves = Cos(b)
        short = Cast<to=10>(boxes)  halves = Neg(short)
        across = Transpose<perm=[0, 2, 1]>(boxes)  products = MatMul(boxes, across)
        gram = Softmax(products)
    }""")
    boxes, scores = np.random.default_rng(0).random((2, 1, 70, 4), "float32")
    return with_outputs(model, boxes, scores[None, ..., 0].copy())


def quantized(family, dtype="int8"):
    """`family` adds TFLite's operators, and LiteRT's reference kernels give the outputs."""
    sample = QuantizedSample(dtype, 0)
    family(sample)
    return sample.build(), sample.arrays, litert(sample.build())(*sample.arrays)


def classifier(m):
    """One input and one output, with sizes that fill no dot instruction."""

    def layer(name, x, shape, axis=0, **options):
        scales = m.random.uniform(0.001, 0.01, shape[axis])
        weights = m.weight(shape, "int8", scale=scales, axis=axis)
        bias = m.weight([shape[axis]], "int32", 500, scale=scales)
        return m.operator(name, [x, weights, bias], m.result(2), **options)

    x = layer("CONV_2D", m.codes([1, 9, 7, 3]), [24, 3, 3, 3], fused_activation_function="RELU")
    x = layer("DEPTHWISE_CONV_2D", x, [1, 3, 3, 24], 3, stride_h=2)
    branches = [layer("CONV_2D", x, [18, size, size, 24]) for size in (1, 2)]
    x = m.operator("ADD", branches, m.result(2))
    m.output(layer("FULLY_CONNECTED", x, [11, 18]))


def every_function(dtypes):
    """Each elementwise function on each of these types, with the evaluator's results."""

    def results(*operands):
        for x, fn in itertools.product(operands, Fn):
            with contextlib.suppress(ModelError):  # It is not defined for this type.
                if fn.arity < 3 and fn is not Fn.COMPLEX:
                    yield fn(*(x, x + 1)[: fn.arity])

    def joined(*operands):
        values = [*results(*operands)]
        kinds = dict.fromkeys(x.dtype for x in values)
        return [ops.concat([x for x in values if x.dtype == kind], 0) for kind in kinds]

    inputs = [np.array([-2.5, -0.3, 0.5, 1.7, 4.2]).astype(dtype) for dtype in dtypes]
    program = graph_of(joined, *inputs)
    return program, inputs, runner(program, "evaluate")(*inputs)
