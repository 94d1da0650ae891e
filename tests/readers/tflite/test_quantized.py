"""Integer arithmetic, bit for bit against LiteRT's reference kernels.

Round scales put many results on a tie, where the order of the roundings shows. Each model is built
and run for one type, and the evaluator covers the others and more scales.
"""

import ml_dtypes
import numpy as np
import pytest

from tests.readers.tflite.litert import Sample
from tests.support import BUILDS

ROUND_SCALES = [0.05, 0.1, 0.12, 0.15, 0.18, 0.2, 0.24, 0.3, 0.35, 0.4, 0.6, 0.7, 0.9, 1.2]


class QuantizedSample(Sample):
    def __init__(self, dtype, seed):
        super().__init__(seed)
        self.dtype, self.is_wide = dtype, dtype == "int16"
        self.middle = 128 if dtype == "uint8" else 0
        self.step = 1 / 256 if self.is_wide else 1

    def quantization(self, factor=1.0):
        zero_point = 0 if self.is_wide else self.middle + self.random.integers(-20, 20)
        return {"scale": self.random.choice(ROUND_SCALES) * factor, "zero_point": zero_point}

    def codes(self, shape, factor=1.0, reach=None):
        return self.x(shape, self.dtype, reach, **self.quantization(factor))

    def result(self, factor=1.0):
        return self.tensor((), self.dtype, **self.quantization(factor))

    def unit(self, *, signed):
        """What a probability or a tanh must be stored as."""
        if self.is_wide:
            return self.tensor((), "int16", scale=2**-15)
        zero_point = self.middle - (0 if signed else 128)
        return self.tensor((), self.dtype, scale=2.0 ** (signed - 8), zero_point=zero_point)


def one_input(m):
    limits, fine = np.iinfo(m.dtype), m.step / 10
    every = np.arange(limits.min, limits.max + 1, 7 if m.is_wide else 1)
    x = m.given(every, m.dtype, **m.quantization(fine))
    names = {"int8": "ABS ELU EXP GELU HARD_SWISH RELU_0_TO_1", "uint8": "HARD_SWISH RELU_N1_TO_1"}
    for name in ["RELU", "RELU6", "QUANTIZE", *names.get(m.dtype, "ABS EXP").split()]:
        m.add(name, [x], m.result(fine))
    for alpha in (0.3, -1.5):
        m.add("LEAKY_RELU", [x], m.result(fine), alpha=alpha)
    m.add("LOGISTIC", [x], m.unit(signed=False))
    m.add("TANH", [x], m.unit(signed=True))
    m.add("QUANTIZE", [x], m.tensor((), "int8", scale=0.03, zero_point=-3))
    m.add(
        "QUANTIZE", [m.given(np.arange(-40, 40) / 4, "float32")], m.tensor((), m.dtype, scale=0.5)
    )
    m.add("DEQUANTIZE", [x], m.like("float32"))
    if m.dtype != "uint8":
        positive = m.given(every[every >= 0], m.dtype, scale=m.quantization(fine)["scale"])
        for name in ("LOG", "SQRT", "RSQRT"):
            m.add(name, [positive], m.result(fine))


def two_inputs(m):
    a, b = m.codes([40, 50]), m.codes([50])
    m.add("ADD", [a, b], m.result(2), fused_activation_function="RELU")
    m.add("SUB", [a, b], m.result(2))
    m.add("MUL", [a, b], m.result(10 / m.step), fused_activation_function="RELU6")
    m.add("MAXIMUM", [a, m.x([50], m.dtype)])
    for name in ("EQUAL", "LESS", "GREATER_EQUAL"):
        m.add(name, [m.codes([30, 1], 0.01, 20), m.codes([30], 0.01, 20)], m.like("bool"))
    if m.is_wide:
        fractions = [m.x([300], "int16", scale=2**-15) for _ in "ab"]
        m.add("MUL", fractions, m.tensor((), "int8", scale=2**-7, zero_point=3))
        coarse = m.x([300], "int16", scale=2**-12)
        m.add("ADD", [coarse, fractions[0]], pot_scale_int16=True)
        return
    m.add("PRELU", [a, m.codes([50], 0.05, 20)], m.result())
    # LiteRT's shift overflows for a tiny quotient, so these are large.
    dividends = m.given(
        np.arange(30, 100)[:, None] + m.middle, m.dtype, scale=0.3, zero_point=m.middle
    )
    divisors = m.given(np.r_[-30:0, 1:30] + m.middle, m.dtype, scale=0.2, zero_point=m.middle)
    m.add("DIV", [dividends, divisors], m.result(0.5))
    if m.dtype == "int8":
        m.add("SQUARED_DIFFERENCE", [a, b], m.result(50))
    else:
        m.add("CONCATENATION", [b, m.codes([99])], m.result())


def products(m):
    stored = m.quantization()
    x = m.x([2, 9, 8, 4], m.dtype, 2000 if m.is_wide else 40, **stored)
    is_unsigned = m.dtype == "uint8"

    def weights(shape, axis=0, dtype="uint8" if is_unsigned else "int8"):
        scale = 0.35 if is_unsigned else m.random.choice(ROUND_SCALES, shape[axis])
        codes = m.noise(shape, "uint8" if is_unsigned else "int8", 5).astype(dtype)
        return m.constant(codes, scale=scale, zero_point=129 * is_unsigned, axis=axis)

    def bias(dtype="int64" if m.is_wide else "int32"):
        return m.weight([4], dtype, 50, scale=0.35 * stored["scale"])

    m.add("CONV_2D", [x, weights([4, 2, 3, 4]), bias()], m.result(4), stride_w=2)
    m.add(
        "DEPTHWISE_CONV_2D",
        [x, weights([1, 2, 2, 4], 3), bias()],
        m.result(4),
        dilation_h_factor=2,
    )
    m.add("TRANSPOSE_CONV", [[2, 18, 8, 4], weights([4, 3, 1, 4]), x], m.result(4), stride_h=2)
    m.add(
        "FULLY_CONNECTED", [x, weights([4, 8]), None], m.result(4), fused_activation_function="RELU"
    )
    if not is_unsigned:
        m.add("CONV_2D", [x, weights([4, 1, 1, 2]), bias("int32")], m.result(2))
        m.add("FULLY_CONNECTED", [x, weights([4, 4], dtype=ml_dtypes.int4), None], m.result(2))
        m.add("BATCH_MATMUL", [x, m.codes([9, 5, 4], reach=9)], m.result(5), adj_y=True)


def reductions(m):
    x = m.codes([9, 5, 4, 6], reach=3000 if m.is_wide else 60)
    m.add("MEAN", [x, [1, 2]], m.result(), keep_dims=True)
    m.add("SUM", [x, [2]], m.result(2))
    m.add("AVERAGE_POOL_2D", [x], filter_height=2, filter_width=3, fused_activation_function="RELU")
    m.add("MAX_POOL_2D", [x], filter_height=2, filter_width=2, fused_activation_function="RELU6")
    m.add("PAD", [x, [[0, 0], [1, 0], [0, 2], [0, 0]]])
    for mode in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
        m.add("RESIZE_BILINEAR", [x, m.random.integers(1, 14, 2).tolist()], **mode)
    if m.dtype != "uint8":
        m.add("REDUCE_PROD", [m.codes([3, 50], reach=20), [0]], m.result(20))


def normalizations(m):
    x = m.codes([200, 9], m.step / 2)
    m.add("SOFTMAX", [x], m.unit(signed=False), beta=0.8)
    if not m.is_wide:
        m.add("SOFTMAX", [x], m.tensor((), "int16", scale=2**-16, zero_point=-32768), beta=1.0)
        m.add("LOG_SOFTMAX", [x], m.tensor((), m.dtype, scale=1 / 16, zero_point=m.middle + 127))
        m.add("L2_NORMALIZATION", [x], m.unit(signed=True))


BUILT = {
    "int8": [one_input, two_inputs, products, normalizations],
    "uint8": [products, reductions],
    "int16": [one_input, products, reductions, normalizations],
}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", BUILT)
@pytest.mark.parametrize("family", [one_input, two_inputs, products, reductions, normalizations])
def test_equal_to_the_reference_kernels(family, dtype):
    for seed in range(4):
        m = QuantizedSample(dtype, seed)
        family(m)
        m.check(
            ways=BUILDS if seed == 0 and family in BUILT[dtype] else ["evaluate"], atol=0, rtol=0
        )


def test_a_plain_build_has_the_same_bits():
    m = QuantizedSample("uint8", 9)
    products(m)
    m.add("RESIZE_BILINEAR", [m.codes([1, 5, 7, 30]), [15, 21]], half_pixel_centers=True)
    m.check()


def test_shuffled_weights():
    m = Sample()
    x = m.x([4, 32], "uint8", scale=1 / 128, zero_point=128)
    weights, bias = (
        m.weight([8, 32], "uint8", scale=0.01, zero_point=128),
        m.weight([8], "int32", scale=0.01 / 128),
    )
    results = [m.tensor((), "int16", scale=2**-12), m.tensor([4, 32], "uint8", scale=1.0)]
    m.operator("FULLY_CONNECTED", [x, weights, bias], results, weights_format="SHUFFLED4x16INT8")
    m.output(results[0])
    m.check(ways=["evaluate"])
