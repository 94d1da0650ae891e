"""The cases of `cliffs.py`. Each gives a model and its inputs."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jax import lax
from onnx import helper, numpy_helper

from unified_frontend.testing import TFLiteBuilder

RNG = np.random.default_rng(0)
CASES = {}
IMAGE, TOKENS = (1, 64, 112, 112), (8, 128, 768)


class Weight(np.ndarray):
    """An operand that the model holds."""


def floats(*shape, dtype="float32"):
    return RNG.standard_normal(shape).astype(dtype)


def integers(end, *shape, dtype="int64"):
    return RNG.integers(end, size=shape).astype(dtype)


def fixed(data, dtype=None):
    return np.asarray(data, dtype).view(Weight)


def onnx_model(nodes, operands, outputs, open_axes=()):
    inputs = {name: x for name, x in operands.items() if not isinstance(x, Weight)}
    declared = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            [f"size{a}" if a in open_axes else n for a, n in enumerate(x.shape)],
        )
        for name, x in inputs.items()
    ]
    weights = [
        numpy_helper.from_array(np.asarray(x), name)
        for name, x in operands.items()
        if name not in inputs
    ]
    graph = helper.make_graph(
        nodes, "case", declared, [onnx.ValueInfoProto(name=name) for name in outputs], weights
    )
    opsets = [helper.make_opsetid(*pair) for pair in [("", 21), ("ai.onnx.ml", 3)]]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), [
        *inputs.values()
    ]


def operator(title, *operands, results=1, open_axes=(), **attributes):
    """An ONNX operator, which is the first word of the title. `None` is an absent operand."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    outputs = [f"y{i}" for i in range(results)]
    node = helper.make_node(title.split()[0], names, outputs, **attributes)
    given = {name: x for name, x in zip(names, operands, strict=True) if name}
    CASES[f"onnx {title}"] = functools.partial(onnx_model, [node], given, outputs, open_axes)


def function(title, compute, *inputs):
    CASES[f"jax {title}"] = lambda: (jax.jit(compute).lower(*inputs), inputs)


def elementwise():
    x = floats(*TOKENS)
    for name in (
        "Cos",
        "Atan",
        "Erf",
        "Gelu",
        "Softplus",
        "Mish",
        "Elu",
        "Round",
        "HardSwish",
        "Sinh",
    ):
        operator(name, x)
    operator("Pow", np.abs(x), fixed(0.37, "float32"))
    operator("Mod of int64", integers(1000, *TOKENS), fixed(7))
    operator("Where", x > 0, x, floats(768))
    operator("Cast to float16", x, to=10)
    operator("Add of a column", floats(65536, 3), floats(65536, 1))
    operator("Tanh of float64", x.astype(float))
    operator("Sigmoid of float16", x.astype("float16"))
    operator("DynamicQuantizeLinear", x, results=3)
    function("sin", jnp.sin, x)
    function("log1p and expm1", lambda x: jnp.log1p(jnp.expm1(x)), x)
    function("normal", lambda key: jax.random.normal(key, TOKENS), np.uint32([1, 2]))


def movement():
    image, x = floats(*IMAGE), floats(*TOKENS)
    operator("Transpose of a matrix", floats(1024, 1024))
    operator("Transpose to channels last", image, perm=[0, 2, 3, 1])
    operator(
        "Transpose of bytes to planes", integers(255, 640, 640, 3, dtype="uint8"), perm=[2, 0, 1]
    )
    operator("Concat of columns", floats(65536, 2), floats(65536, 2), axis=1)
    operator("Slice by steps", image, *map(fixed, ([0, 0], [999, 999], [2, 3], [2, 2])))
    operator("Pad by reflection", image, fixed([0, 0, 3, 3] * 2), mode="reflect")
    operator("Tile", floats(128, 768), fixed([4, 2]))
    operator("DepthToSpace", image, blocksize=2)
    operator("Trilu", floats(1024, 1024))
    operator("Gather of rows", fixed(floats(30000, 256)), integers(30000, 8, 128))
    operator("Gather of columns", x, integers(768, 300), axis=2)
    operator("GatherElements", x, integers(768, *TOKENS), axis=2)
    operator("OneHot", integers(1000, 512), fixed(1000), fixed([0, 1], "float32"))
    for mode in ("nearest", "linear", "cubic"):
        operator(f"Resize {mode}", image, None, fixed([1, 1, 2, 2], "float32"), mode=mode)
    operator(
        "Resize linear, open",
        image,
        None,
        fixed([1, 1, 2, 2], "float32"),
        mode="linear",
        open_axes=(2, 3),
    )
    operator("GridSample", image, np.tanh(floats(1, 112, 112, 2)))
    operator(
        "RoiAlign",
        image,
        np.sort(np.abs(floats(100, 4)) * 30),
        integers(1, 100),
        output_height=7,
        output_width=7,
        sampling_ratio=2,
    )


def reductions():
    image, x = floats(*IMAGE), floats(*TOKENS)
    for axis in (0, 1, 2):
        operator(f"ReduceSum on axis {axis}", x, fixed([axis]))
        operator(f"CumSum on axis {axis}", x, fixed(axis))
    operator("ReduceMax of short rows", floats(100000, 4), fixed([1]))
    operator("ReduceLogSumExp", x, fixed([2]))
    operator("ArgMax of rows", floats(8, 128000), axis=1)
    operator("ArgMax of channels", image, axis=1)
    operator("Softmax of channels", image, axis=1)
    operator("Softmax of short rows", floats(100000, 4))
    operator("LogSoftmax", floats(64, 32000))
    operator("InstanceNormalization", image, fixed(floats(64)), fixed(floats(64)))
    operator("GroupNormalization", image, fixed(floats(64)), fixed(floats(64)), num_groups=8)
    operator("LRN", image, size=5)
    operator("MaxPool", image, kernel_shape=[3, 3], strides=[2, 2])
    operator("MaxPool with indices", image, kernel_shape=[2, 2], strides=[2, 2], results=2)
    operator("AveragePool", image, kernel_shape=[3, 3], pads=[1] * 4)
    operator("GlobalAveragePool", image)
    function("cummax", functools.partial(lax.cummax, axis=1), x)


def orders():
    x = floats(*TOKENS)
    operator("TopK of a long row", floats(1, 128000), fixed([40]), results=2)
    operator("TopK of short rows", floats(4096, 64), fixed([2]), results=2)
    operator("TopK of half", floats(64, 4096), fixed([2048]), results=2)
    operator("Unique", integers(5000, 100000), results=4)
    operator("NonZero", x > 1)
    operator("Compress", floats(100000, 8), floats(100000) > 0, axis=0)
    operator(
        "ScatterND of rows",
        floats(30000, 64),
        integers(30000, 4096, 1),
        floats(4096, 64),
        reduction="add",
    )
    operator("ScatterElements", x, integers(768, 8, 128, 64), floats(8, 128, 64), axis=2)
    corners = np.sort(np.abs(floats(1, 2000, 2, 2)), 2).reshape(1, -1, 4)
    operator(
        "NonMaxSuppression without a threshold",
        corners,
        floats(1, 20, 2000),
        fixed([100]),
        fixed([0.5], "float32"),
    )
    function("sort", jnp.sort, floats(200000))
    function("argsort of short rows", jnp.argsort, floats(8192, 16))
    function("searchsorted", jnp.searchsorted, np.sort(floats(10000)), floats(50000))
    function(
        "segment_sum",
        lambda x, i: jax.ops.segment_sum(x, i, 2000),
        floats(50000, 64),
        integers(2000, 50000, dtype="int32"),
    )


def products():
    for dtype in ("float32", "float16", "float64"):
        operator(
            f"MatMul of {dtype}",
            floats(512, 768, dtype=dtype),
            fixed(floats(768, 3072, dtype=dtype)),
        )
    operator("MatMul of two inputs", floats(1024, 1024), floats(1024, 1024))
    operator("MatMul that is deep", floats(256, 16384), fixed(floats(16384, 256)))
    operator("MatMul that is tall", floats(16384, 1024), fixed(floats(1024, 256)))
    operator("MatMul of small matrices", floats(20000, 4, 4), floats(20000, 4, 4))
    operator("MatMul by a vector", floats(4096, 1024), floats(1024))
    operator(
        "MatMulInteger",
        integers(255, 512, 768, dtype="uint8"),
        fixed(integers(100, 768, 768), "int8"),
    )
    operator("Einsum", floats(8, 12, 128, 64), floats(8, 12, 128, 64), equation="bhqd,bhkd->bhqk")
    for title, shape, kernel, attributes in [
        ("3x3", IMAGE, (64, 64, 3, 3), {"pads": [1] * 4}),
        ("3x3, open", IMAGE, (64, 64, 3, 3), {"pads": [1] * 4, "open_axes": (0, 2, 3)}),
        ("1x1, open", (1, 1024, 128, 128), (256, 1024, 1, 1), {"open_axes": (0, 2, 3)}),
        ("dilated", IMAGE, (64, 64, 3, 3), {"dilations": [4, 4]}),
        ("in groups", (1, 256, 56, 56), (256, 8, 3, 3), {"group": 32}),
        ("depthwise 7x7", IMAGE, (64, 1, 7, 7), {"group": 64}),
        ("to one channel", IMAGE, (1, 64, 3, 3), {}),
        ("1-D", (1, 128, 8000), (128, 128, 7), {}),
        ("3-D", (1, 16, 16, 56, 56), (32, 16, 3, 3, 3), {}),
    ]:
        operator(f"Conv {title}", floats(*shape), fixed(floats(*kernel)), **attributes)
    operator("ConvTranspose", floats(1, 64, 56, 56), fixed(floats(64, 32, 4, 4)), strides=[2, 2])
    for name, gates in (("LSTM", 4), ("GRU", 3)):
        weights = (fixed(floats(1, gates * 256, n) / 16) for n in (128, 256))
        operator(name, floats(100, 1, 128), *weights, hidden_size=256)


def science():
    a = floats(512, 512)
    function("cholesky", jnp.linalg.cholesky, a @ a.T + 512 * np.eye(512, dtype="float32"))
    function("inverse", jnp.linalg.inv, a)
    function("qr", jnp.linalg.qr, a)
    function("eigh", jnp.linalg.eigh, a[:256, :256])
    function("svd", jnp.linalg.svd, a[:256, :256])
    function("solve of small systems", jnp.linalg.solve, floats(4096, 6, 6), floats(4096, 6, 1))
    function("fft of a long signal", jnp.fft.fft, floats(65536))
    function("fft of a prime length", jnp.fft.fft, floats(64, 1009))
    function("rfft of frames", jnp.fft.rfft, floats(3000, 400))
    operator("STFT", floats(1, 160000, 1), fixed(160), fixed(np.hanning(400), "float32"))


def forest(count, depth, rows):
    size, inner = 2 ** (depth + 1) - 1, 2**depth - 1
    trees, nodes = (grid.ravel() for grid in np.indices((count, size)))
    is_leaf = nodes >= inner
    operator(
        f"TreeEnsembleRegressor of {count} trees on {rows} rows",
        floats(rows, 30),
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=trees,
        nodes_nodeids=nodes,
        nodes_featureids=integers(30, nodes.size),
        nodes_values=floats(nodes.size),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_truenodeids=np.where(is_leaf, 0, 2 * nodes + 1),
        nodes_falsenodeids=np.where(is_leaf, 0, 2 * nodes + 2),
        target_treeids=trees[is_leaf],
        target_nodeids=nodes[is_leaf],
        target_ids=0 * nodes[is_leaf],
        target_weights=floats(is_leaf.sum()),
    )


def quantized(name, shape, result, *constants, **options):
    def make():
        model = TFLiteBuilder()
        x = model.input(shape, "int8", scale=0.1)
        scale, zero_point = (1 / 256, -128) if name in ("SOFTMAX", "LOGISTIC") else (0.1, 0)
        y = model.tensor(result, "int8", scale=scale, zero_point=zero_point)
        model.output(
            model.operator(
                name, [x, *(x if c is None else np.int32(c) for c in constants)], y, **options
            )
        )
        return model.build(), None

    CASES[f"tflite int8 {name}"] = make


def small_integers():
    image = (1, 112, 112, 64)
    for name in ("ADD", "MUL"):
        quantized(name, image, image, None)
    for name in ("LOGISTIC", "HARD_SWISH"):
        quantized(name, image, image)
    quantized("SOFTMAX", (1024, 256), (1024, 256), beta=1.0)
    quantized("MEAN", image, (1, 64), [1, 2])
    quantized("RESIZE_BILINEAR", image, (1, 224, 224, 64), [224, 224])
    window = {"filter_height": 2, "filter_width": 2, "stride_h": 2, "stride_w": 2}
    for name in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
        quantized(name, image, (1, 56, 56, 64), **window)


for family in (elementwise, movement, reductions, orders, products, science, small_integers):
    family()
forest(100, 8, 1000)
forest(500, 6, 1)
