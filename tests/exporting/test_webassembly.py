"""Each module runs under Node or in Chromium, and is compared with an independent answer."""

import functools
import html
import http.server
import math
import os
import threading

import numpy as np
import onnx
import onnxruntime
import pytest

import unified_frontend as uf
from tests.backends.cpu.kernels.test_compressed import Layer
from tests.exporting.programs import as_webassembly, in_node, needs, run
from tests.exporting.subjects import classifier, every_function, mixture, quantized
from tests.models import accumulator, onnx_text
from tests.support import assert_same, graph_of
from unified_frontend.ir import Fn

pytestmark = needs("node")
HOSTILE = "</script><img src=x onerror=alert(1)>`${a}\"'\\"


def lookup():
    model = onnx_text("""g (int64[n] i, float[n] x) => (float[n] y) <float[3] t = {5, 6, 7}> {
        a = Gather(t, i)  y = Add(a, x) }""")
    model.graph.input[1].name = model.graph.node[1].input[1] = "__proto__"
    model.graph.output[0].name = model.graph.node[1].output[0] = HOSTILE
    return model


@pytest.mark.parametrize(
    "subject", [pytest.param(mixture, marks=pytest.mark.slow), lambda: quantized(classifier)]
)
def test_it_gives_the_outputs_of_the_native_runtime(subject, tmp_path):
    model, inputs, expected = subject()
    uf.export(model, tmp_path, target="wasm")
    assert_same(as_webassembly(tmp_path, inputs, expected), expected)


def test_wrong_inputs_are_errors_and_names_stay_text(tmp_path):
    uf.export(lookup(), tmp_path, target="wasm")
    text = """
    const i = tensor(BigInt64Array, [2], [2n, 0n]), x = tensor(Float32Array, [2], [1, 2]);
    const calls = [
      [{ ...i, dims: [3] }, x], [x, x], [{ ...i, dims: [1, 2] }, x],
      [tensor(BigInt64Array, [2], [3n, 0n]), x], [i, x],
    ].map(([i, x]) => Object.fromEntries([["i", i], ["__proto__", x]]));
    for (const inputs of [{ i }, { j: i }, ...calls]) {
      const shown = (outputs) => Object.entries(outputs).map(([name, y]) => `${name} ${y.data}`)[0];
      console.log(await model.run(inputs).then(shown, (error) => error.message));
    }"""
    *wrong, failed_check, right = in_node(tmp_path, text)
    assert wrong == [
        "inputs are missing: '__proto__'",
        "the input 'j' does not exist; the inputs are 'i', '__proto__'",
        "the input 'i' has 2 elements, but its dims have 3",
        "the input 'i' is int64, so its data must be a BigInt64Array",
        "the input 'i' has the shape [1, 2], but must have [n]",
    ]
    assert "Gather" in failed_check and right == f"{HOSTILE} 8,7"


def test_a_kv_cache_is_state_with_a_capacity(tmp_path):
    source = onnx_text("""g (float[batch, n] x, float[batch, p] past)
        => (float[batch] y, float[batch, t] present) <int64[1] axis = {1}> {
        present = Concat<axis=1>(past, x)  y = ReduceSum<keepdims=0>(present, axis) }""")
    uf.export(source, tmp_path, target="wasm", carry={"past": "present"})
    text = """
    const small = await load({ capacity: 4 }), x = tensor(Float32Array, [2, 2], [1, 2, 3, 4]);
    const show = (x) => small.run({ x }).then(({ y }) => `${y.data}`, (error) => error.message);
    small.selfTest();
    for (let i = 0; i < 3; i++) console.log(await show(x));
    small.reset();
    console.log(await show({ ...x, dims: [1, 4] }));"""
    first, second, full, again = in_node(tmp_path, text)
    assert (first, second, again) == ("3,7", "6,14", "10") and "room" in full


@pytest.mark.slow
def test_state_of_a_fixed_shape(tmp_path):
    uf.export(accumulator(), tmp_path, target="wasm")
    text = """
    const x = tensor(Float32Array, [2], [1, 2]);
    await model.run({ x });
    console.log(`${(await model.run({ x })).total.data}`);"""
    assert in_node(tmp_path, text) == ["2,4"]


@pytest.mark.slow
def test_an_output_that_outgrows_its_first_room(tmp_path):
    model = onnx_text("g (float[n] x) => (int64[1, k] y) { y = NonZero(x) }")
    uf.export(model, tmp_path, target="wasm")
    x = np.arange(300_000, dtype="float32") % 3
    assert_same(as_webassembly(tmp_path, [x], expected := [np.array(x.nonzero())]), expected)


@pytest.mark.slow
def test_weights_of_4_bits_stay_packed(tmp_path):
    layer = Layer(4, 32, "bytes")
    uf.export(layer.graph(7, rounds=False), tmp_path, target="wasm")
    assert (tmp_path / "model.wasm").stat().st_size < layer.codes.size
    like = [np.zeros((7, len(layer.codes)), "float32")]
    layer.check(lambda x: as_webassembly(tmp_path, [x], like), 7, rounds=False)


@pytest.mark.slow
def test_a_4_bit_decoder_generates_with_its_cache_as_state(tmp_path):
    product = "com.microsoft.MatMulNBits<K=128, N=128, bits=4, block_size=32>"
    model = onnx_text(
        f"""g (int64[1, n] ids, float[1, 2, p, 64] past_k, float[1, 2, p, 64] past_v)
        => (float[1, n, 128] logits, float[1, 2, t, 64] present_k, float[1, 2, t, 64] present_v) {{
        x = Gather(table, ids)  q = {product}(x, codes, scales)
        mixed, present_k, present_v =
            Attention<q_num_heads=2, kv_num_heads=2>(q, x, x, , past_k, past_v)
        both = Add(mixed, x)  logits = {product}(both, codes, scales) }}""",
        opset=23,
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    random = np.random.default_rng(0)
    weights = {
        "table": random.normal(size=(128, 128)).astype("float32"),
        "codes": random.integers(256, size=(128, 4, 16), dtype="uint8"),
        "scales": random.normal(0, 0.03, (128, 4)).astype("float32"),
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, y) for y, x in weights.items())
    session, tokens = onnxruntime.InferenceSession(model.SerializeToString()), [5]
    k = v = np.zeros((1, 2, 0, 64), "float32")
    for _ in range(20):
        logits, k, v = session.run(None, {"ids": np.int64([tokens[-1:]]), "past_k": k, "past_v": v})
        tokens.append(logits.argmax())
    uf.export(model, tmp_path, target="wasm", carry={"past_*": "present_*"})
    text = """
    model.selfTest();
    for (let i = 0, token = 5; i < 20; i++) {
      const { logits } = await model.run({ ids: tensor(BigInt64Array, [1, 1], [BigInt(token)]) });
      console.log(token = logits.data.indexOf(Math.max(...logits.data)));
    }"""
    assert in_node(tmp_path, text) == [*map(str, tokens[1:])] and len({*tokens}) > 5


@pytest.mark.slow
def test_the_math_functions_that_javascript_lacks(tmp_path):
    x = np.linspace(-6, 6, 97)
    functions = {Fn.ERF: math.erf, Fn.ERFC: math.erfc, Fn.CBRT: np.cbrt, Fn.SINH: math.sinh}
    expected = [np.array([*map(function, x)]) for function in functions.values()]
    graph = graph_of(lambda x: [fn(x) for fn in functions], ("float64", x.shape))
    uf.export(graph, tmp_path, target="wasm")
    assert_same(as_webassembly(tmp_path, [x], expected), expected, rtol=1e-13, atol=0)


@pytest.mark.slow
def test_a_loop_that_never_ends_on_random_inputs_does_not_stop_the_export(tmp_path):
    model = onnx_text("""g (float x) => (float y) { y = Loop ("", "", x)
        <body = b (int64 i, bool c, float a) => (bool d, float z)
            <float end = {99}, float one = {1}> {
            z = Add(a, one)  same = Equal(z, end)  d = Not(same) }> }""")
    uf.export(model, tmp_path, target="wasm")
    text = """
    console.log((await model.run({ x: tensor(Float32Array, [], [90]) })).y.data[0]);
    try { model.selfTest(); } catch (error) { console.log(error.message); }"""
    result, report = in_node(tmp_path, text)
    assert result == "99" and "nothing was tested" in report


@needs("chromium")
@pytest.mark.slow
def test_the_page_runs_in_a_browser(tmp_path):
    uf.export(lookup(), tmp_path, target="wasm")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    options = [
        *("--headless", "--disable-gpu", "--no-first-run", f"--user-data-dir={tmp_path}/profile"),
        *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
        *("--disable-quic", "--virtual-time-budget=600000", "--dump-dom"),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            page = run(tmp_path, "chromium", *options, f"http://127.0.0.1:{server.server_port}/")
        finally:
            server.shutdown()
    assert ">The self-test passed.<" in page and "<img" not in page
    assert f"{HOSTILE} [32]: 7, 7, 7" in html.unescape(page)


@pytest.mark.slow
def test_every_function_links_and_is_right(tmp_path):
    program, inputs, expected = every_function(["float32", "float64", "int64"])
    uf.export(program, tmp_path, target="wasm")
    assert_same(as_webassembly(tmp_path, inputs, expected), expected)
