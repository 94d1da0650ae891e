"""A model's names stay text, wherever they are shown or stored."""

import ast
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import unified_frontend as uf
from tests.models import onnx_text
from tests.support import assert_same
from unified_frontend.testing import TFLiteBuilder

INPUT = '[bold]"a"\\n\n\x1b[31m:smile:&<'
SHOWN = '[bold]"a"\\n\\n\\x1b[31m:smile:&<'
SIZE, WEIGHT = "lambda\n\x1b[0m\\", "class"
RESULTS = [
    "None",
    "main",
    "R",
    "../file",
    "é/ü",
    "a\0b",
    "a\0c",
    "'''",
    "%n{0}",
    "\u202e",
    "x" * 999,
]
X = np.array([1, 2], "float32")


def onnx_model(operator="Add"):
    """Each node adds one, and has the name of its result."""
    pairs = zip([INPUT, *RESULTS], RESULTS, strict=False)
    graph = helper.make_graph(
        [helper.make_node(operator, [x, WEIGHT], [y], name=y) for x, y in pairs],
        INPUT,
        [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, [SIZE])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [SIZE]) for name in RESULTS],
        [numpy_helper.from_array(np.ones(1, "float32"), WEIGHT)],
    )
    opsets = [helper.make_opsetid("", 21)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def tflite_model():
    model = TFLiteBuilder()
    x = model.input([2], name=INPUT)
    for name in RESULTS:
        x = model.operator("ADD", [x, np.ones(1, "float32")], model.tensor([2], name=name))
        model.output(x)
    return model.build()


def stablehlo_model():
    name = "".join(f"\\{byte:02X}" for byte in INPUT.encode())
    return f"""func.func @main(%x: tensor<2xf32> loc("{name}"))
        -> (tensor<2xf32> {{jax.result_info = "{name}"}}) {{
      %y = stablehlo.abs %x : tensor<2xf32> loc("{name}")
      return %y : tensor<2xf32>
    }}""".encode()


MODELS = pytest.mark.parametrize("model", [onnx_model, tflite_model, stablehlo_model])


def is_text(shown):
    return str(shown).replace("\n", "").isprintable()


@MODELS
def test_in_the_terminal(command, model):
    Path("h").write_bytes(model())
    for line in ("inspect h", "verify h", "bench h --profile --seconds 0"):
        shown = command(line)
        assert f"  {SHOWN}  " in shown and is_text(shown)
    assert command("inspect h --json")["inputs"][0]["name"] == INPUT
    assert is_text(uf.read("h"))


def test_a_long_name_widens_its_own_row_only(command):
    Path("h").write_bytes(tflite_model())
    assert sum(len(line) > 80 for line in command("inspect h").splitlines()) == 1


def test_in_errors(command):
    Path("h").write_bytes(onnx_model(operator=INPUT))
    assert SHOWN in command("inspect h", status=1) and SHOWN in command("convert h", status=2)
    with pytest.raises(uf.FrontendError) as refusal:
        uf.read("h")
    with pytest.raises(uf.InputError) as misfit:
        uf.compile(onnx_model())(X[None])
    report = uf.verify(onnx_model(), custom_ops={"Add": lambda ops, a, b: a})
    assert not report and all(map(is_text, [refusal.value, misfit.value, report]))


@MODELS
@pytest.mark.skipif(not shutil.which("dot"), reason="it needs Graphviz")
def test_in_drawings(command, model):
    Path("h").write_bytes(model())
    command("inspect h --graph g.svg")
    assert SHOWN in ElementTree.parse("g.svg").getroot().itertext()


@MODELS
def test_in_tvmscript_and_symbols(model):
    module = uf.load(model(), keep_params_in_input=True)
    script, params = module.script(), [param.name for param in module["main"].params]
    assert is_text(script) and compile(ast.parse(script), "script", "exec")
    assert all(name.isidentifier() for name in params) and len({*params}) == len(params)
    symbols = {name.name_hint for name in module.get_global_vars()} - {"main"}
    assert all(name.startswith(("uf_", "require")) for name in symbols)


ALIKE = ["a\n", "a\\n", "a_", "A.", "a_.npy", "a_ ", "1" + "z" * 99, "2" + "z" * 99]


def alike_model():
    """Its inputs, outputs and entry points have names that escaping or shortening makes equal."""
    first = TFLiteBuilder()
    for i, key in enumerate(["a.b", "a_b"]):
        model = first.subgraph() if i else first
        for j, name in enumerate(ALIKE if i == 0 else ["other"]):
            x = model.input([2], name=f"x{name}")
            model.output(model.operator("ADD", [x, np.float32([i + j])], model.tensor(name=name)))
        model.signature(key)
    return first.build()


def test_names_that_escape_alike_stay_distinct(command):
    Path("h").write_bytes(alike_model())
    rows = [
        x.split("float32")[0].strip() for x in command("inspect h").splitlines() if "float32" in x
    ]
    assert len({*rows}) == 2 * len(ALIKE)
    command("inspect h --graph g.dot")
    ends = [x.split("[label=")[1] for x in Path("g.dot").read_text().splitlines() if "#fdf1d3" in x]
    assert len({*ends}) == 2 * len(ALIKE)
    np.savez("x.npz", *[X] * len(ALIKE))
    command("run h -i x.npz -o y.npz")
    with np.load("y.npz") as saved:
        assert_same([saved[key] for key in saved], [X + j for j in range(len(ALIKE))])
        assert_same([saved["a\\n"]], [X + 1])


def test_an_unnamed_size_takes_no_name_of_another():
    model = onnx_text("""g (float[?] a, float[s1] b, float[1] c) => (float[?] y, int64[1, ?] z) {
        y = Concat<axis=0>(a, b, c) z = NonZero(b) }""")
    graph = uf.read(model, shapes={"c": ["s3"]})
    names = [spec.shape[-1] for spec in (*graph.inputs, graph.outputs[1])]
    assert len({*names}) == 4 and names[1:3] == ["s1", "s3"]


def test_a_legal_name_is_not_taken_by_an_escaped_one():
    module = uf.load(alike_model(), entry=["a.b", "a_b"])
    assert [param.name for param in module["a_b"].params] == ["xother"]
    assert [param.name for param in module["a_b_1"].params][2] == "xa_"


def test_in_saved_files(command):
    Path("h").write_bytes(onnx_model())
    command("compile h -o h.so")
    model, expected = uf.Model.open("h.so"), [X + 1 + i for i in range(len(RESULTS))]
    assert [(x.name, x.shape) for x in model.inputs] == [(INPUT, (SIZE,))]
    assert [output.name for output in model.outputs] == RESULTS and is_text(repr(model))
    assert_same(model(**{INPUT: X}), expected)
    np.save("x.npy", X)
    assert is_text(command("run h.so -o y.npz -i", f"{INPUT}=x.npy"))
    with np.load("y.npz") as saved:
        assert_same(list(saved.values()), expected)
        assert {"../file", "é/ü", "a\\x00b"} <= {*saved}
