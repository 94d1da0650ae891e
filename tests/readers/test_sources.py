"""Telling what a source is, and saying why one cannot be read."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
import tflite

import unified_frontend as uf
from tests.differential.compare import FORMATS
from tests.differential.draw.steps import unary
from tests.differential.program import Program, Step
from tests.readers.onnx.models import model_of
from tests.support import check
from unified_frontend.testing import TFLiteBuilder

PROGRAM = Program(unary("tanh", unary("neg", Step("input", "float32", ("n", 3)))))


@pytest.fixture(scope="module")
def files():
    models = {name: write(PROGRAM)[0] for name, write in FORMATS.items()}
    exported = models.pop("stablehlo")
    return models | {
        "text": exported.mlir_module().encode(),
        "bytecode": exported.mlir_module_serialized,
        "export": bytes(exported.serialize()),
    }


def test_the_format_is_told_from_the_content(files, tmp_path):
    (x,) = next(PROGRAM.examples(0))
    expected = FORMATS["onnx"](PROGRAM)[1](x)
    for data in files.values():
        (path := tmp_path / "model.bin").write_bytes(data)
        with path.open("rb") as file:
            for source in (path, str(path), data, file):
                check(source, [x], expected, ways=["evaluate"])


def test_shapes_can_be_fixed_or_renamed(files):
    for data in files.values():
        (spec,) = uf.read(data).inputs
        for shape in [(2, 3), ("rows", 3)]:
            assert uf.read(data, shapes={spec.name: shape}).outputs[0].shape == shape
        with pytest.raises(uf.FrontendError, match="stranger"):
            uf.read(data, shapes={"stranger": (2, 3)})


ONES = np.ones(300, "float32")


def test_a_graph_outlives_edits_of_its_model_proto():
    model = model_of("y = Mul(x, w)", {"x": ONES}, shapes={"x": ["n"]}, w=ONES * 3)
    graph = uf.read(model)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(ONES * 5, "w"))
    model.graph.node[0].op_type = "Add"
    check(graph, [ONES], [ONES * 3])


def test_a_graph_outlives_edits_of_buffers():
    builder = TFLiteBuilder()
    builder.output(builder.operator("MUL", [builder.input([300]), builder.constant(ONES * 3)]))
    data = bytearray(builder.build())
    graphs = [
        uf.read(x) for x in (data, memoryview(data).toreadonly(), tflite.Model.GetRootAs(data))
    ]
    weights, model = ONES * 3, model_of("y = Mul(x, w)", {"x": ONES, "w": ONES})
    graphs.append(uf.read(model, constants={"w": np.broadcast_to(weights, 300)}))
    data[:], weights[:] = bytes(len(data)), 5
    for graph in graphs:
        check(graph, [ONES], [ONES * 3], ways=["evaluate"])


CLOSED_OVER = """
import jax, numpy as np, unified_frontend as uf
from unified_frontend.ir.builder import evaluate
weights = np.full(300, 3, "float32")
graph = uf.read(jax.jit(lambda x: x * weights).lower(weights))
weights[:] = 5
assert evaluate(graph.main.body, np.ones(300, "float32"))[0][0] == 3
"""


def test_a_graph_outlives_edits_of_the_arrays_that_jax_passes_as_arguments():
    """JAX reads this switch as it is imported."""
    environment = os.environ | {"JAX_USE_SIMPLIFIED_JAXPR_CONSTANTS": "1"}
    subprocess.run([sys.executable, "-c", CLOSED_OVER], check=True, env=environment)


READ_ALL = """
import sys, unified_frontend as uf
for path in sys.argv[1:]:
    repr(uf.read(path))
assert not {"tvm", "tvm_ffi", "jax"} & sys.modules.keys()
"""


def test_reading_imports_neither_tvm_nor_jax(files, tmp_path):
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    subprocess.run([sys.executable, "-c", READ_ALL, *tmp_path.iterdir()], check=True)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (None, "No such file"),
        (b"", "it is empty"),
        (b"GIF89a" * 9, "not an ONNX, PyTorch, TFLite or StableHLO"),
    ],
)
def test_a_file_that_is_no_model(data, reason, tmp_path):
    path = tmp_path / "model.onnx"
    if data is not None:
        path.write_bytes(data)
    with pytest.raises(uf.FrontendError, match=f"model.onnx: .*{reason}"):
        uf.load(path)


def test_sources_that_are_no_file(tmp_path):
    for source, reason in [(tmp_path, "directory"), (3.5, "float is not a model")]:
        with pytest.raises(uf.FrontendError, match=reason):
            uf.read(source)


def test_truncated_files(files, tmp_path):
    for name, data in files.items():
        for length in (3, 9, len(data) // 4, len(data) // 2):
            (path := tmp_path / f"{name}{length}").write_bytes(data[:length])
            with pytest.raises(uf.FrontendError, match=path.name):
                uf.read(path)


def test_a_file_of_another_format_than_the_one_given(files):
    for name, format in [("onnx", "tflite"), ("tflite", "stablehlo"), ("text", "onnx")]:
        with pytest.raises(uf.FrontendError):
            uf.read(files[name], format=format)


def test_every_unsupported_operator_is_named_at_once(files):
    model = files["onnx"].replace(b"Tanh", b"Tonk").replace(b"Neg", b"Nog")
    with pytest.raises(uf.FrontendError, match=r"(?s)Nog.*Tonk"):
        uf.read(model)
