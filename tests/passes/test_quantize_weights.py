"""`weights=` compresses a float model's matrices, whatever its format and however it is built."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import onnx
import pytest

import unified_frontend as uf
from tests.exporting.programs import example
from tests.passes.rewriting import as_weight, assert_unchanged, codes, computed, floats
from tests.readers.onnx.models import by_runtime, ints, model_of
from tests.support import BUILDS, graph_of, runner
from unified_frontend import passes
from unified_frontend.ir import ops
from unified_frontend.ir.builder import evaluate_function
from unified_frontend.passes.quantize_weights import compressed
from unified_frontend.testing import TFLiteBuilder

ROWS, DEPTH = 1000, 512
W, X, IDS = floats(ROWS, DEPTH), floats(3, DEPTH), ints(3, 999, 0)
ERRORS = {"int8": 0.012, "int4": 0.1}
BITS = {"int8": 8.5, "int4": 4.5}


def error(actual, expected):
    actual, expected = (np.asarray(x, np.float64) for x in (actual, expected))
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.fixture
def assert_compressed(tmp_path):
    """It is near, but not equal to, the float model, and holds one compressed copy of `W`."""

    def run(source, inputs, expected, weights="int4", ways=("compile",), **options):
        for via in ways:
            model = runner(source, via, weights=weights, **options)
            assert ERRORS[weights] / 20 < error(model(*inputs)[0], expected) < ERRORS[weights]
            model.save(tmp_path / "model.so")
            size = (tmp_path / "model.so").stat().st_size
            assert via != "compile" or size < W.size * BITS[weights] / 8 + 100_000
        return model

    return run


def exported(function, *inputs):
    return jax.export.export(jax.jit(function))(*inputs)


def as_onnx():
    return model_of("y = Gemm<transB=1>(x, w)", {"x": X}, w=W)


def as_tflite():
    m = TFLiteBuilder()
    m.output(m.operator("FULLY_CONNECTED", [m.input([3, DEPTH]), W], m.tensor([3, ROWS])))
    return m.build()


FORMATS = {"onnx": as_onnx, "tflite": as_tflite, "jax": lambda: exported(lambda x: x @ W.T, X)}


@pytest.mark.parametrize("weights", ERRORS)
@pytest.mark.parametrize("format", FORMATS)
def test_each_format(assert_compressed, format, weights):
    assert_compressed(FORMATS[format](), [X], X @ W.T, weights, BUILDS)


STACK = W.reshape(4, 250, DEPTH)
USES = {
    "on the left": lambda x: W @ x.T,
    "several axes": lambda x: jnp.einsum(
        "nab,acb->nc", x.reshape(3, 4, -1), W.reshape(4, ROWS, -1)
    ),
    "a ragged last block": lambda x: x[:, :500] @ W[:, :500].T,
    "float16": lambda x: x.astype("float16") @ W.T.astype("float16"),
    "bfloat16": lambda x: x.astype("bfloat16") @ W.T.astype(ml_dtypes.bfloat16),
    "widened": lambda x: x @ jnp.asarray(W.astype("float16")).astype("float32").T,
    "tiny": lambda x: x @ (W.T * np.float32(1e-20)),
    "in a branch": lambda x: jax.lax.cond(x[0, 0] > 0, lambda: x @ W.T, lambda: -x @ W.T),
    "in a loop": lambda x: jax.lax.map(lambda row: W @ row, x),
}


@pytest.mark.parametrize("name", USES)
def test_each_use(assert_compressed, name):
    assert_compressed(exported(USES[name], X), [X], USES[name](X))


@pytest.mark.parametrize("head", ["MatMul(x, transposed)", "Gemm<transB=1>(x, table)"])
def test_a_tied_embedding_stays_one_copy(assert_compressed, head):
    nodes, feed = f"y = Gather(table, ids)  z = {head}", {"ids": IDS, "x": X}
    source = model_of(nodes, feed, table=W, transposed=W.T.copy())
    model = assert_compressed(source, feed.values(), W[IDS], ways=BUILDS)
    assert error(model(**feed)[1], X @ W.T) < ERRORS["int4"]


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_stack_of_experts_has_blocks_along_the_depth(assert_compressed, is_transposed):
    turn = "Identity" if is_transposed else "Transpose<perm=[0, 2, 1]>"
    feed = {"x": X[:, None], "ids": ints(3, 0, -2)}
    stack = STACK.swapaxes(1, 2).copy() if is_transposed else STACK
    source = model_of(f"_a = Gather(w, ids)  _b = {turn}(_a)  y = MatMul(x, _b)", feed, w=stack)
    nodes = uf.read(source, weights="int4").main.body.nodes
    assert [x.outputs[0].shape for x in nodes if isinstance(x.op, ops.Decompress)] == [STACK.shape]
    assert_compressed(source, feed.values(), by_runtime(source, feed)[0], ways=BUILDS)


def test_entry_points_share_the_codes(assert_compressed):
    first = TFLiteBuilder()
    for m, rows in ((first, 3), (first.subgraph(), 1)):
        m.output(m.operator("FULLY_CONNECTED", [m.input([rows, DEPTH]), W], m.tensor([rows, ROWS])))
        m.signature(f"of_{rows}")
    model = assert_compressed(first.build(), [X], X @ W.T, entry=["of_3", "of_1"])
    assert error(model.entries["of_1"](X[:1])[0], X[:1] @ W.T) < ERRORS["int4"]


def test_a_graph_that_has_been_read(tmp_path):
    graph = uf.read(as_onnx())
    assert 0.01 < error(uf.compile(graph, weights="int4")(X)[0], X @ W.T) < ERRORS["int4"]
    assert "uint8" in uf.lower(graph, weights="int4").script()
    uf.export(graph, tmp_path, weights="int4")
    assert 0.01 < error(example(tmp_path, [X], [X @ W.T])[0], X @ W.T) < ERRORS["int4"]
    assert (tmp_path / "model.a").stat().st_size < W.nbytes / 5


def test_matmuls_may_round():
    (dot,) = computed(uf.read(exported(USES["on the left"], X), weights="int8"))[:1]
    assert dot.op.may_round and dot.inputs[1].made_by(ops.Decompress)


def test_the_search_beats_the_largest_weight_as_the_scale_and_keeps_zeros():
    weights = np.where(floats(ROWS, DEPTH) > 2, 0, W) * (np.arange(ROWS)[:, None] > 0)
    (ours,) = evaluate_function(lambda: compressed(as_weight(weights), 4))
    blocks = weights.reshape(-1, 32)
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1) / -8 + 1e-30
    plain = (np.rint(blocks / scales).clip(-8, 7) * scales).reshape(W.shape)
    assert error(ours, weights) < error(plain, weights) and not ours[weights == 0].any()
    assert error(ours * weights, weights**2) < 0.96 * error(plain * weights, weights**2)


def with_one(number):
    return np.where(np.arange(W.size).reshape(W.shape) == 77, np.float32(number), W).T


def positions(x):
    return ops.cast(x[:, 0], "int64")


NEAR_MISSES = {
    **{
        str(n): lambda x, n=n: ops.matmul(x, as_weight(with_one(n)))
        for n in (np.nan, -np.nan, np.inf, -np.inf, np.finfo("float32").min)
    },
    "a small matrix": lambda x: ops.matmul(x, as_weight(W.T[:, :100])),
    "short rows": lambda x: ops.matmul(x[:, :8], as_weight(W.reshape(8, -1))),
    "float64": lambda x: ops.matmul(ops.cast(x, "float64"), as_weight(W.T.astype("float64"))),
    "codes": lambda x: ops.matmul(
        x, ops.cast(as_weight(codes("int8", DEPTH, ROWS)), "float32") * 2
    ),
    "a table of cosines": lambda x: x * ops.take(as_weight(np.cos(W)), positions(x), 0),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    assert_unchanged(lambda graph: passes.quantize_weights(graph, 4), NEAR_MISSES[name], X)


def test_an_embedding_that_is_scaled_or_masked_is_still_one():
    def embedded(x):
        return ops.take(as_weight(W), positions(x), 0) * x[:, :1] * 3

    assert "Decompress" in repr(passes.quantize_weights(graph_of(embedded, X).main, 4))


def test_another_type_is_refused():
    with pytest.raises(uf.FrontendError, match="'int2', but must be one of int8, int4"):
        uf.read(as_onnx(), weights="int2")


def test_verify_tells_how_far_the_outputs_move():
    (y,) = uf.compile(as_onnx(), weights="int4")(X)
    report = uf.verify(as_onnx(), [X], weights="int4")
    assert report and report.outputs[0].error == pytest.approx(np.abs(y - X @ W.T).max(), 1e-3)
    assert f"""weights="int4" moves 'y' by {error(y, X @ W.T):.2%}""" in str(report)
    strict = uf.verify(as_onnx(), [X], weights="int4", tolerance=1e-3)
    assert not strict and strict.first_difference is None


def test_the_command_line(command):
    onnx.save(as_onnx(), "m")
    assert "uint8" in command("convert m --weights int8 --keep-params-in-input")
    assert 'weights="int8" moves' in command("verify m --weights int8")
