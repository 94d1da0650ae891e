"""Quantized tensors and storage-only types."""

import ml_dtypes
import numpy as np
import pytest

from tests.readers.onnx.models import agree, by_reference, floats, integers
from tests.support import BUILDS, check, graph_of
from unified_frontend.ir import Fn, ops
from unified_frontend.readers.onnx.operators.packed import _FORMATS

SHORT_FLOATS = [getattr(ml_dtypes, name) for name in dir(ml_dtypes) if name.startswith("float")]


def test_quantized_products_are_exact():
    agree(
        """
        q, scale, zero = DynamicQuantizeLinear(x)
        sums = MatMulInteger(q, matrix, zero, zeros)
        product = QLinearMatMul(q, scale, zero, matrix, scales, zeros, y_scale, y_zero)
        windows = ConvInteger<pads=[1, 0, 0, 1]>(q, kernel, zero)
        conv = QLinearConv<pads=[1, 1, 1, 1]>(
            q, scale, zero, kernel, scales, zeros, y_scale, y_zero, bias)
        """,
        {"x": floats(1, 2, 5, 4)},
        {"x": np.zeros((1, 2, 5, 4), np.float32)},
        matrix=integers(np.uint8, 0, 255, 4, 3),
        kernel=integers(np.uint8, 0, 255, 3, 2, 2, 2),
        scales=np.float32([0.01, 0.02, 0.003]),
        zeros=np.uint8([120] * 3),
        bias=np.int32([500, -900, 7]),
        y_scale=np.float32(0.03),
        y_zero=np.uint8(128),
    )


def test_blocks_of_int4_and_axes_of_float8():
    agree(
        """
        _blocks = QuantizeLinear<block_size=2>(x, block_scales, block_zeros)
        blocks = DequantizeLinear<block_size=2>(_blocks, block_scales, block_zeros)
        _rows = QuantizeLinear<axis=0>(x, row_scales, row_zeros)
        rows = DequantizeLinear<axis=0>(_rows, row_scales, row_zeros)
        """,
        {"x": 4 * floats(2, 5)},
        block_scales=abs(floats(2, 3)),
        block_zeros=integers(ml_dtypes.int4, -8, 8, 2, 3),
        row_scales=np.float32([0.001, 0.5]),
        row_zeros=np.zeros(2, ml_dtypes.float8_e4m3fn),
    )


@pytest.mark.slow
def test_short_floats_convert_as_numpy_does():
    x = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
    x = x[~np.isnan(x)]

    def there_and_back(x):
        return [ops.cast(ops.cast(x, dtype), np.float32) for dtype in SHORT_FLOATS]

    with np.errstate(all="ignore"):
        expected = [x.astype(dtype).astype(np.float32) for dtype in SHORT_FLOATS]
    check(graph_of(there_and_back, x), [x], expected, rtol=0, atol=0)


def test_short_inputs_arithmetic_and_loops():
    a, b = (
        np.array([-8, -3, 7], ml_dtypes.int4),
        np.array([0.5, np.nan, -448], ml_dtypes.float8_e4m3fn),
    )

    def function(a, b):
        (doubled,) = ops.for_loop(2, lambda i, x: x + x, [a])
        return doubled, Fn.POPCOUNT(a), ops.bitcast(a, ml_dtypes.uint4), Fn.ABS(b[::-1])

    expected = [
        np.array([0, 4, -4], ml_dtypes.int4),
        np.array([1, 3, 3], ml_dtypes.int4),
        np.array([8, 13, 7], ml_dtypes.uint4),
        np.array([448, np.nan, 0.5], b.dtype),
    ]
    check(graph_of(function, a, b), [a, b], expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("names", "ways"), [(_FORMATS, ["evaluate"]), (["q4_k"], BUILDS)])
def test_packed_blocks(names, ways):
    nodes = (
        f'{name} = DequantizePacked<format="gguf:{name}", shape=[2, {_FORMATS[name].elements}]>'
        f"(_{name})"
        for name in names
    )
    feed = {f"_{name}": integers(np.uint8, 0, 256, 2 * _FORMATS[name].bytes) for name in names}
    agree("\n".join(nodes), feed, opset=29, oracle=by_reference, ways=ways)
