"""Each format's small weights stay small, in `load`'s module and in a saved model."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import tvm
from ai_edge_litert import schema_py_generated as schema
from onnx import TensorProto

import unified_frontend as uf
from tests.passes.rewriting import as_weight, assert_unchanged, floats
from tests.readers.onnx.models import by_runtime, integers, ints, model_of
from tests.readers.tflite.litert import Sample, pack, unpack
from tests.seeding import RNG
from tests.support import assert_same, check, runner
from unified_frontend import passes
from unified_frontend.ir import ops

ROWS, DEPTH = 1000, 512
IDS = ints(3, 999, 0)


def held_by_load(source):
    found = {}

    def visit(expr):
        if isinstance(getattr(expr, "value", None), tvm.runtime.Tensor):
            found[hash(expr)] = expr.value.numpy().nbytes

    tvm.relax.analysis.post_order_visit(uf.load(source)["main"], visit)
    return sum(found.values())


@pytest.fixture
def assert_small(tmp_path):
    """It gives the right outputs each way, from little more than `bits` for each weight."""

    def run(source, inputs, expected, bits, share=1e-5):
        atol, most = share * max(np.abs(x).max() for x in expected), 1.2 * ROWS * DEPTH * bits / 8
        model = uf.compile(source, threads=1)
        for each in (model, runner(source, "load")):
            assert_same(each(*inputs), expected, 0, atol)
        model.save(tmp_path / "model.so")
        assert most / 2 < held_by_load(source) < most
        assert (tmp_path / "model.so").stat().st_size < most + 100_000

    return run


def assert_onnx_small(assert_small, nodes, feed, bits, **weights):
    model = model_of(nodes, feed, **weights)
    assert_small(model, feed.values(), by_runtime(model, feed), bits)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_matmul_n_bits(assert_small, bits):
    node = f"y = com.microsoft.MatMulNBits<K={DEPTH}, N={ROWS}, bits={bits}, block_size=128>"
    weights = {
        "b": integers("uint8", 0, 256, ROWS, 4, 16 * bits),
        "scales": floats(ROWS, 4),
        "zeros": integers("uint8", 0, 256, ROWS, bits // 2),
    }
    feed = {"x": floats(2, DEPTH)}
    assert_onnx_small(assert_small, f"{node}(x, b, scales, zeros)", feed, bits + 0.3, **weights)


def test_a_tied_embedding_of_4_bits(assert_small):
    nodes = f"""
        _table = Reshape(b, shape)
        _x = com.microsoft.GatherBlockQuantized<block_size=32>(_table, ids, scales)
        y = com.microsoft.MatMulNBits<K={DEPTH}, N={ROWS}, bits=4, block_size=32>(_x, b, scales)
    """
    weights = {"b": integers("uint8", 0, 256, ROWS, 16, 16), "scales": floats(ROWS, 16)}
    assert_onnx_small(assert_small, nodes, {"ids": IDS}, 5, shape=ints(ROWS, -1), **weights)


@pytest.mark.parametrize(("depth", "dtype"), [(DEPTH, ml_dtypes.int4), (500, np.uint8)])
def test_dequantize_linear_in_blocks(assert_small, depth, dtype):
    nodes = "_w = DequantizeLinear<axis=0, block_size=64>(codes, scales, zeros)  y = MatMul(x, _w)"
    low, high = ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max + 1
    weights = {
        "codes": integers(dtype, low, high, depth, ROWS),
        "scales": floats(8, ROWS),
        "zeros": integers(dtype, low, high, 8, ROWS),
    }
    bits = ml_dtypes.iinfo(dtype).bits + 0.6
    assert_onnx_small(assert_small, nodes, {"x": floats(3, depth)}, bits, **weights)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_an_embedding_whose_transpose_was_saved_too(assert_small, dtype):
    table, wide = floats(ROWS, DEPTH).astype(dtype), f"Cast<to={TensorProto.FLOAT}>"
    nodes = f"_a = {wide}(a)  _b = {wide}(b)  _x = Gather(_a, ids)  y = MatMul(_x, _b)"
    bits = 8 * table.itemsize
    assert_onnx_small(assert_small, nodes, {"ids": IDS}, bits, a=table, b=table.T.copy())


def test_tflite_blocks_with_a_tied_embedding(assert_small):
    m, scales = Sample(), RNG.uniform(0.1, 1, (ROWS, 16)).astype("float16")
    codes = integers("int8", -8, 8, ROWS, DEPTH)
    m.constant(scales)
    table = m.constant(codes, ml_dtypes.int4, scale=[])
    rows = m.operator("EMBEDDING_LOOKUP", [m.given(IDS, "int32"), table], m.tensor([3, DEPTH]))
    m.add("FULLY_CONNECTED", [rows, table])
    model = unpack(m)
    quantization = model.subgraphs[0].tensors[1].quantization
    quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    quantization.details = schema.BlockwiseQuantizationT(scales=0, zeroPoints=-1, blockSize=32)
    weights = codes * scales.astype("float32").repeat(32, 1)
    assert_small(pack(model), m.arrays, [weights[IDS] @ weights.T], 4.5, share=2e-3)


def test_tflite_dynamic_range(assert_small):
    m, codes, scales = Sample(), integers("int8", -127, 128, ROWS, DEPTH), np.abs(floats(ROWS))
    m.add("FULLY_CONNECTED", [m.x([3, DEPTH]), m.constant(codes, scale=scales)])
    expected = m.arrays[0] @ (codes * scales[:, None]).T
    assert_small(m.build(), m.arrays, [expected], 8, share=1e-2)


CODES, SCALES = integers("int8", -8, 8, DEPTH, ROWS), floats(16, 1, ROWS)
SPELLINGS = {
    "per channel": (8, lambda x: x @ (jnp.asarray(CODES).astype("float32") * SCALES[0])),
    "scaled later": (8, lambda x: x @ jnp.asarray(CODES).astype("float32") * SCALES[0]),
    "on the left": (8, lambda x: (jnp.asarray(CODES.T).astype("float32") * SCALES[0].T) @ x.T),
    "in blocks": (5, lambda x: x @ in_blocks(jnp.asarray(CODES.astype(ml_dtypes.int4)))),
    "repeated scales": (9, lambda x: x @ (jnp.asarray(CODES) * jnp.repeat(SCALES[:, 0], 32, 0))),
    "bfloat16": (16, lambda x: x @ jnp.asarray(CODES.astype(jnp.bfloat16)).astype("float32")),
}


def in_blocks(codes):
    return ((codes.astype("float32").reshape(16, 32, ROWS) - 0.5) * SCALES).reshape(DEPTH, ROWS)


@pytest.mark.parametrize("name", SPELLINGS)
def test_what_jax_spells_out(assert_small, name):
    (bits, function), x = SPELLINGS[name], floats(3, DEPTH)
    exported = jax.export.export(jax.jit(function))(x)
    assert_small(exported, [x], [np.asarray(function(x))], bits)


def test_only_accuracy_level_4_rounds_activations():
    weights = {"b": integers("uint8", 0, 256, ROWS, 16, 16), "scales": floats(ROWS, 16)}
    sizes, feed = f"K={DEPTH}, N={ROWS}, bits=4, block_size=32", {"x": floats(1, DEPTH)}
    nodes = (f"y{n} = com.microsoft.MatMulNBits<{sizes}, accuracy_level={n}>" for n in (1, 4))
    model = model_of(" ".join(f"{node}(x, b, scales)" for node in nodes), feed, **weights)
    exact, _ = by_runtime(model, feed)
    check(model, feed.values(), [exact, exact], ways=["load"], atol=1e-3)
    plain, rounded = (
        np.abs(y - exact).max() / np.abs(exact).max() for y in uf.compile(model)(**feed)
    )
    assert plain < 1e-5 < rounded < 2e-2


NEAR_MISSES = {
    "a small matrix": lambda x: ops.matmul(x, ops.cast(as_weight(CODES[:, :9]), "float32")),
    "a scale for each weight": lambda x: ops.matmul(
        x, ops.cast(as_weight(CODES), "float32") * as_weight(floats(DEPTH, ROWS))
    ),
    "floats": lambda x: ops.matmul(x, as_weight(floats(DEPTH, ROWS))),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    assert_unchanged(passes.keep_compressed, NEAR_MISSES[name], floats(2, DEPTH))
