import subprocess
import sys

import numpy as np
import pytest

import unified_frontend as uf
from tests import support
from tests.models import X, onnx_network, onnx_text
from unified_frontend.readers import custom


def test_the_public_names():
    assert {name for name in uf.__all__ if callable(getattr(uf, name))} == {
        *("FrontendError", "Graph", "InputError", "InternalError", "Model"),
        *("compile", "from_onnx", "from_stablehlo", "from_tflite", "load", "lower", "read"),
        *("export", "from_exported_program", "verify"),
    }


def test_reading_and_inspecting_do_not_import_tvm(tmp_path):
    (tmp_path / "m").write_bytes(onnx_network())
    code = """if True:
        import atexit, sys, unified_frontend, unified_frontend.cli
        atexit.register(lambda: print([m for m in ("tvm", "jaxlib", "tflite") if m in sys.modules]))
        unified_frontend.read("m")
        unified_frontend.cli.main(["inspect", "m", "--graph", "m.dot"])"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).endswith(b"[]\n")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": [(1, 4)]}, "takes a dictionary"),
        ({"shapes": {"x": "1x4"}}, "a sequence of counts"),
        ({"shapes": {"x": (-1, 4)}}, "a sequence of counts"),
        ({"shapes": {"x": (1.5, 4)}}, "a sequence of counts"),
        ({"outputs": "y"}, "a list"),
        ({"outputs": []}, "a list"),
        ({"custom_ops": {"Tanh": 1}}, "a function"),
        ({"threads": 0}, "at least 1"),
        ({"threads": 1.5}, "a whole number"),
        ({"seed": -1}, "a whole number"),
        ({"target": "c"}, "C source"),
        ({"target": "ext_dev"}, "no code generator"),
        ({"target": {"kind": "llvm", "mtriple": "abacus"}}, "does not know"),
        ({"target": "abacus"}, "no TVM target"),
        ({"target": {"kind": "llvm", "mcpu": "abacus"}}, "the CPU 'abacus'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(uf.FrontendError, match=message):
        uf.compile(onnx_network(), **options)


def test_a_graph_takes_no_options_of_read():
    with pytest.raises(uf.FrontendError, match="shapes= belongs to `read`"):
        uf.compile(uf.read(onnx_network()), shapes={"x": (1, 4)})
    with pytest.raises(uf.FrontendError, match="`load` takes a model"):
        uf.lower(onnx_network())


CUSTOM = onnx_text("g (float[2, 4] x) => (float[2, 4] y) { y = my.Op<by = 2>(x) }")


def evaluated(function):
    return support.runner(CUSTOM, "evaluate", custom_ops={"Op": function})(X)


@pytest.mark.parametrize(
    "function",
    [
        lambda ops, x, by: x * by,
        lambda ops, x, *, by=1, other=1: x * by * other,
        lambda ops, x, optional=None, /, by=1: x * by,
        lambda ops, *inputs, **attributes: [inputs[0] * attributes["by"]],
    ],
)
def test_a_custom_operator_takes_attributes_by_name(function):
    support.assert_same(evaluated(function), [X * 2])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda ops, x: x, "the attribute 'by'"),
        (lambda ops, x, y, by: x, "raised TypeError.*missing"),
        (lambda ops, x, by: ops.fourier(x), "my.Op 'y': .* raised AttributeError"),
        (lambda ops, x, by: X, "must return tensors"),
        (lambda ops, x, by: ops.reshape(x, [3]), "my.Op 'y': "),
        (lambda ops, x, by: ops.astype(x, "int32") * 0.5, "mul of int32 and a fraction"),
    ],
)
def test_a_faulty_custom_operator_is_named(function, message):
    with pytest.raises(uf.FrontendError, match=message):
        evaluated(function)


UNARY = ("abs", "ceil", "cos", "exp", "floor", "round", "sign", "sin", "tanh", "transpose")
AS_IN_NUMPY = {
    **{name: lambda f, m, x: f(x * 1.75) for name in (*UNARY, "sum", "mean")},
    **{name: lambda f, m, x: f(x + 3) for name in ("log", "sqrt")},
    **{name: lambda f, m, x: f(x, x[:1] * x) for name in ("arctan2", "maximum", "minimum")},
    **{name: lambda f, m, x: f(x, 1, keepdims=True) for name in ("max", "min", "argmax")},
    **{name: lambda f, m, x: f(-x, axis=1) for name in ("prod", "argmin", "argsort", "cumsum")},
    **{name: lambda f, m, x: f([x, -x], axis=1) for name in ("concatenate", "stack")},
    "arange": lambda f, m, x: f(x.shape[1]),
    "asarray": lambda f, m, x: x + f([1, 2, 3, 4], x.dtype),
    "astype": lambda f, m, x: f(x, "int32"),
    "broadcast_to": lambda f, m, x: f(x, (3, 2, 4)),
    "clip": lambda f, m, x: f(x, -1, 0.5),
    "einsum": lambda f, m, x: f("ij,kj->ik", x, x),
    "equal": lambda f, m, x: f(x, 2),
    "matmul": lambda f, m, x: f(x, m.transpose(x, (1, 0))),
    "pad": lambda f, m, x: f(x, [(0, 1), (2, 0)], constant_values=7),
    "reshape": lambda f, m, x: f(x, (-1, 2)),
    "take": lambda f, m, x: f(x, m.asarray([-1, 0]), axis=1),
    "where": lambda f, m, x: f(x > 0, 1.0, 0),
}


@pytest.mark.parametrize("name", sorted({*custom.__all__} - {"erf", "sigmoid", "softmax"}))
def test_ops_are_as_in_numpy(name):
    def apply(module, x, **_):
        return AS_IN_NUMPY[name](getattr(module, name), module, x)

    support.assert_same(evaluated(apply), [apply(np, X)])


def test_the_ops_that_numpy_lacks():
    def function(ops, x, by):
        return ops.stack([ops.erf(x * 9), ops.sigmoid(x), ops.softmax(x)])

    expected = [np.sign(X), 1 / (1 + np.exp(-X)), np.exp(X) / np.exp(X).sum(1, keepdims=True)]
    support.assert_same(evaluated(function), [np.stack(expected)], atol=1e-3)
