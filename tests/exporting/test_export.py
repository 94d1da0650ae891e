"""Each library is built with a C compiler alone, run, and compared with an independent answer."""

import re
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest

import unified_frontend as uf
from tests.backends.cpu.selection import assembly
from tests.exporting.programs import example, program
from tests.exporting.subjects import convolutions
from tests.models import NETWORKS, X, accumulator, onnx_network, onnx_text
from tests.support import assert_same
from unified_frontend.testing import TFLiteBuilder


@pytest.mark.parametrize("format", NETWORKS)
def test_each_format_gives_the_bits_of_compile(format, tmp_path):
    uf.export(NETWORKS[format](), tmp_path)
    expected = uf.compile(NETWORKS[format](), threads=1)(X)
    outputs = example(tmp_path, [X], expected)
    assert_same(outputs, expected, rtol=0, atol=0)
    assert_same(outputs, onnxruntime.InferenceSession(onnx_network()).run(None, {"x": X}))


@pytest.mark.parametrize(("batch", "threads"), [("1", 1), ("1", 3), ("n", 2)])
def test_it_stays_in_its_workspace(batch, threads, tmp_path):
    model, x, expected = convolutions(batch)
    uf.export(model, tmp_path, threads=threads, target="x86-64-v2")
    runner = ["valgrind", "-q", "--error-exitcode=1"] if shutil.which("valgrind") else []
    assert_same(example(tmp_path, [x], expected, runner=runner), expected, atol=1e-4)


def test_two_models_in_one_program_from_two_threads_without_allocating(tmp_path):
    model, x, (expected,) = convolutions()
    uf.export(model, tmp_path, name="first", threads=2)
    uf.export(model, tmp_path, name="second")
    x.tofile(tmp_path / "x")
    text = """
    #include <pthread.h>
    #include "first.h"
    #include "second.h"
    void *__wrap_malloc(size_t size) { abort(); }
    float x[FIRST_IN_X_COUNT], y[4][FIRST_OUT_Y_COUNT];
    char room[2][FIRST_WORKSPACE_BYTES + SECOND_WORKSPACE_BYTES + 1];
    void *work(void *number) {
      long n = (long)number;
      for (int i = 0; i < 30; ++i)
        if (first_run(room[n] + 1, x, y[n]) || second_run(room[n], x, y[n + 2])) abort();
      return 0;
    }
    int main(void) {
      pthread_t other;
      fread(x, 1, sizeof x, fopen("x", "rb"));
      pthread_create(&other, 0, work, (void *)1), work(0), pthread_join(other, 0);
      fwrite(y, 1, sizeof y, fopen("y", "wb"));
    }"""
    program(tmp_path, text, "first.a", "second.a", "-Wl,--wrap=malloc")
    results = np.fromfile(tmp_path / "y", "float32").reshape(4, *expected.shape)
    assert_same(results, [expected] * 4, atol=1e-4)


def test_open_sizes_loops_and_outputs_that_repeat(tmp_path):
    def function(x):
        y = jax.lax.fori_loop(0, 3, lambda i, x: jnp.sin(x) + x.argmax(), x)
        return y, y, x, jnp.concatenate([x, y])[::2].astype(jnp.bfloat16), x > 0, jnp.ones(2)

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, columns"), "float32")
    uf.export(jax.export.export(jax.jit(function))(shape), tmp_path)
    expected = [*map(np.asarray, function(X))]
    assert_same(example(tmp_path, [X], expected, str(len(X))), expected)


def test_a_size_from_a_long_chain_of_arithmetic(tmp_path):
    steps = " ".join(
        f"h{i} = Div(s{i}, two) r{i} = Mod(s{i}, seven) s{i + 1} = Add(h{i}, r{i})"
        for i in range(20)
    )
    model = onnx_text(f"""g (float[n] x) => (float[m] y)
        <int64[1] two = {{2}}, int64[1] seven = {{7}}> {{
        s0 = Shape(x) {steps} y = Tile(x, s20) }}""")
    x = np.arange(100, dtype="float32")
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    uf.export(model, tmp_path)
    assert_same(example(tmp_path, [x], expected), expected)


@pytest.mark.parametrize("length", [40, 100])
def test_sizes_that_follow_from_the_inputs_by_long_formulas(length, tmp_path):
    model = onnx_text("""g (float[1, n, 1] x) => (float[1, m, 5, 2] y)
        <int64 hop = {2}, int64 size = {8}, int64[1] a = {-30}, int64[1] b = {-2},
         int64[1] axis = {1}, int64[1] two = {2}> {
        spectrum = STFT(x, hop, , size)
        late = Slice(spectrum, a, b, axis, two)
        y = Slice(late, two, b, axis)
    }""")
    x = np.random.default_rng(0).normal(size=(1, length, 1)).astype("float32")
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    uf.export(model, tmp_path)
    assert_same(example(tmp_path, [x], expected), expected, atol=1e-5)


def test_state_is_the_callers(tmp_path):
    uf.export(accumulator(), tmp_path)
    model = uf.compile(accumulator())
    x = np.ones(model.inputs[0].shape, "float32")
    expected = [model(x)[0].flat[0] for _ in range(2)]
    text = """
    #include "model.h"
    int main(void) {
      char room[MODEL_WORKSPACE_BYTES];
      float x[64], y[64];
      model_state a, b;
      for (int i = 0; i < 64; ++i) x[i] = 1;
      model_reset(&a), model_reset(&b);
      model_run(room, &a, x, y), printf("%f ", *y);
      model_run(room, &b, x, y), printf("%f ", *y);
      model_run(room, &a, x, y), printf("%f ", *y);
    }"""
    first, second = expected
    assert second == first + 1 and [*map(float, program(tmp_path, text))] == [first, first, second]


def test_entry_points_share_what_they_carry(tmp_path):
    text = """
    func.func @add(%s: tensor<2xi32> {jax.arg_info = "s"}, %x: tensor<2xi32>)
        -> (tensor<2xi32> {jax.result_info = "t"}, tensor<2xi32>) {
      %0 = stablehlo.add %s, %x : tensor<2xi32>
      return %0, %s : tensor<2xi32>, tensor<2xi32>
    }
    func.func @flip(%s: tensor<2xi32> {jax.arg_info = "s"})
        -> (tensor<2xi32> {jax.result_info = "t"}) {
      %0 = stablehlo.reverse %s, dims = [0] : tensor<2xi32>
      return %0 : tensor<2xi32>
    }"""
    uf.export(text, tmp_path, entry=["add", "flip"], carry={"s": "t"})
    main = """
    #include "model.h"
    int main(void) {
      char room[MODEL_ADD_WORKSPACE_BYTES + MODEL_FLIP_WORKSPACE_BYTES];
      int32_t x[] = {1, 2}, old[2];
      model_state state;
      model_reset(&state);
      model_run_add(room, &state, x, old), model_run_flip(room, &state);
      model_run_add(room, &state, x, old);
      printf("%d %d %d %d", old[0], old[1], state.state_s[0], state.state_s[1]);
    }"""
    assert program(tmp_path, main) == ["2", "1", "3", "3"]


def test_a_failed_check_is_a_status_with_a_message(tmp_path):
    model = onnx_text("g (float[n] x, int64[1] i) => (float[1] y) { [pick] y = Gather(x, i) }")
    uf.export(model, tmp_path)
    text = """
    #include "model.h"
    int main(void) {
      float x[] = {5, 6}, y;
      int64_t inside = 1, outside = 2;
      void *room = malloc(model_workspace_bytes(2));
      printf("%d ", model_run(room, 2, x, &outside, &y) == MODEL_BAD_INPUT), puts(model_error());
      printf("%d ", model_run(room, -1, x, &inside, &y) == MODEL_BAD_INPUT);
      printf("%d ", model_run(room, 2, x, &inside, &y)), printf("%g", y);
    }"""
    words = program(tmp_path, text)
    assert words[0] == "1" and "'pick':" in words and words[-3:] == ["1", "0", "6"]


def test_an_entry_point_and_a_tensor_that_join_to_another_pair(tmp_path):
    first = TFLiteBuilder()
    for model, key, name, size in [(first, "a", "b_in_c", 2), (first.subgraph(), "a_in_b", "c", 3)]:
        model.output(model.operator("NEG", [model.input([size], name=name)]))
        model.signature(key)
    uf.export(first.build(), tmp_path, entry=["a", "a_in_b"])
    text = """
    #include "model.h"
    int main(void) { printf("%d %d", MODEL_A_IN_B_IN_C_COUNT, MODEL_A_IN_B_IN_C_1_COUNT); }"""
    assert program(tmp_path, text) == ["2", "3"]


def test_scales_are_in_the_header_and_names_stay_text(tmp_path):
    model, name = TFLiteBuilder(), 'int */ "\n#error ??/\\'
    x = model.input([2], "int8", scale=0.5, zero_point=-3, name=name)
    other = model.input([2], "int8", scale=0.5, zero_point=-3, name=name.upper())
    model.output(
        model.operator("MAXIMUM", [x, other], model.tensor([2], "int8", scale=0.5, zero_point=-3))
    )
    uf.export(model.build(), tmp_path)
    a, b = np.array([1, 5], "int8"), np.array([2, -7], "int8")
    assert_same(example(tmp_path, [a, b], [a]), [np.maximum(a, b)])
    text = """
    #include "model.h"
    int main(void) {
      printf("%g", MODEL_IN_INT_ERROR_SCALE * (7-MODEL_IN_INT_ERROR_ZERO_POINT));
    }"""
    assert program(tmp_path, text) == ["5"]


DECIDED_BY_DATA = {
    "bounded": "(float[n] x) => (int64[1, k] y) { y = NonZero(x) }",
    "unbounded": """(float[3] x) => (float[k] y) <float zero = {0}, float one = {1}> {
        end = ReduceSum<keepdims=0>(x)  y = Range(zero, end, one) }""",
    "in a loop": """(float[3] x) => (float[k] y) <int64 n = {4}> { y = Loop (n, "", x)
        <body = b (int64 i, bool c, float[?] a) => (bool d, float[?] z) {
            d = Identity(c) z = Concat<axis=0>(a, a) }> }""",
}


@pytest.mark.parametrize("name", DECIDED_BY_DATA)
def test_an_output_whose_size_data_decides(name, tmp_path):
    model, x = onnx_text(f"g {DECIDED_BY_DATA[name]}"), np.float32([4, 0, 3])
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    uf.export(model, tmp_path)
    assert ("model_out_y_room(" in (tmp_path / "model.h").read_text()) == (name == "bounded")
    assert_same(example(tmp_path, [x], expected), expected)


def test_a_sequence_is_its_data_and_a_table_of_shapes(tmp_path):
    model = onnx_text("g (float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x, x) }")
    uf.export(model, tmp_path)
    expected = [np.float32([1, 2, 1, 2]), np.int64([[2], [2]])]
    assert_same(example(tmp_path, [np.float32([1, 2])], expected), expected)


@pytest.mark.parametrize("order", ["past, x", "x, past"])
def test_a_kv_cache_has_the_capacity_that_the_caller_chooses(order, tmp_path):
    source = onnx_text(f"""g (float[batch, n] x, float[batch, p] past)
        => (float[batch] y, float[batch, t] present) <int64[1] axis = {{1}}> {{
        present = Concat<axis=1>({order})  y = ReduceSum<keepdims=0>(present, axis) }}""")
    uf.export(source, tmp_path, carry={"past": "present"})
    text = """
    #include <string.h>
    #include "model.h"
    int main(void) {
      size_t bytes = model_state_bytes(2, 16);
      model_state *state = malloc(bytes), *fork = malloc(bytes);
      void *room = malloc(model_workspace_bytes(2, 6, 16));
      float x[12] = {1, 0, 0, 0, 0, 0, 10}, y[2];
      model_reset(state, 2, 16);
      for (int i = 0; i < 3; ++i) printf("%d ", model_run(room, state, 2, 6, x, y));
      printf("%d ", model_run(room, state, 1, 1, x, y) == MODEL_BAD_INPUT);
      memcpy(fork, state, bytes);
      model_run(room, fork, 2, 1, x, y);
      printf("%g %g %d", y[0], y[1], MODEL_NO_ROOM);
    }"""
    assert program(tmp_path, text) == ["0", "0", "3", "1", "3", "20", "3"]
    x = np.float32([[1, 2], [3, 4]])
    assert_same(example(tmp_path, [x], [x.sum(1)], "2"), [x.sum(1)])


def test_a_program_ends_while_a_thread_keeps_calling(tmp_path):
    uf.export(convolutions()[0], tmp_path, threads=2)
    text = """
    #include <pthread.h>
    #include <unistd.h>
    #include "model.h"
    float x[MODEL_IN_X_COUNT], y[MODEL_OUT_Y_COUNT];
    char room[MODEL_WORKSPACE_BYTES];
    void *work(void *unused) { for (;;) model_run(room, x, y); }
    int main(void) {
      pthread_t other;
      alarm(60), pthread_create(&other, 0, work, 0), usleep(50000), puts("done");
    }"""
    assert program(tmp_path, text) == ["done"]


def test_android_code_leaves_the_reserved_register_alone():
    assert not re.search(r"\b[wx]18\b", assembly(uf.read(convolutions()[0]), "android-arm64"))


@pytest.mark.parametrize(
    ("signature", "options", "message"),
    [
        ("(float[4] x) => (float[4] y) { y = Abs(x) }", {"name": "../a"}, "C identifier"),
        ("(float[4] x) => (float[4] y) { y = Abs(x) }", {"target": "cuda"}, "for a CPU"),
        ("(float x) => (float y) { y = Abs(x) }", {"target": "wasm", "threads": 2}, "only one"),
    ],
)
def test_refusals(signature, options, message, tmp_path):
    with pytest.raises(uf.FrontendError, match=message):
        uf.export(onnx_text(f"g {signature}"), tmp_path, **options)
    assert not [*tmp_path.iterdir()]


def test_the_command(command, tmp_path):
    assert "keywords.a" in command("export m -o out --name keywords")
    assert {x.name for x in (tmp_path / "out").iterdir()} == {
        "keywords.h",
        "keywords.a",
        "example.c",
        "self_test.c",
        "CMakeLists.txt",
    }
