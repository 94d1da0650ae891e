import json
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import tvm
from tvm import relax

from tests.models import NETWORKS, X, Y, accumulator, onnx_text
from unified_frontend import api, cli
from unified_frontend.cli import display
from unified_frontend.testing import TFLiteBuilder
from unified_frontend.verification import native
from unified_frontend.verification.process import NativeProcess


def test_version_and_help(command):
    assert command("--version").startswith("unified-frontend 0.")
    for name in ("inspect", "convert", "compile", "run", "verify", "bench"):
        assert "--shape" in command(f"{name} --help")


def test_inspect(command):
    assert command("inspect m").splitlines() == [
        *("m", "ONNX, 3 nodes, 4 parameters (16 bytes)"),
        *("", "Inputs", "  x  float32[n, 4]", "", "Outputs", "  y  float32[n, 4]"),
        *("", "Operators", "  1  Tanh", "  1  Mul", "  1  Add", "", "Everything is supported."),
    ]
    record = command("inspect m --json --shape x=7x4 --outputs t --outputs s --format onnx")
    assert [(x["name"], x["shape"]) for x in record["outputs"]] == [("t", [7, 4]), ("s", [7, 4])]
    assert command("inspect m --json --shape x=max,4 --entry g")["inputs"][0]["shape"] == ["max", 4]
    Path("s").write_bytes(accumulator())
    assert "State\n  total  float32[2]" in command("inspect s")


def test_inspect_lists_all_that_is_unsupported(command):
    text = "g (float[1] x) => (float[1] y) { a = Abs(x)  b = my.B(a)  c = my.B(b)  y = my.C(c) }"
    onnx.save(onnx_text(text), "u.onnx")
    record = command("inspect u.onnx --json", status=1)
    assert {x["operator"]: x["nodes"] for x in record["unsupported"]} == {
        "my.B": ["b", "c"],
        "my.C": ["y"],
    }
    assert "Unsupported\n  2  my.B" in command("inspect u.onnx", status=1)
    assert "--outputs" in command("inspect u.onnx --graph g.dot", status=2)
    command("inspect u.onnx --outputs a --graph g.dot")


def test_drawing(command, monkeypatch):
    command("inspect m --graph g.dot")
    assert 'n0 -> n1 [label=" float32[n, 4]"]' in Path("g.dot").read_text()
    monkeypatch.setenv("PATH", str(Path.cwd()))
    assert "install graphviz" in command("inspect m --graph g.svg", status=2)
    Path("dot").write_text("#!/bin/sh\necho no fonts >&2; exit 1")
    Path("dot").chmod(0o755)
    assert "Graphviz failed: no fonts" in command("inspect m --graph g.svg", status=2)


def test_finite_math(command):
    onnx.save(onnx_text("g (float[2] x) => (float[2] y) { y = Relu(x) }"), "r.onnx")
    assert "nn.relu" not in command("convert r.onnx")
    assert "nn.relu" in command("convert r.onnx --finite-math")


def test_convert(command):
    script = command("convert m")
    assert "R.tanh(x)" in script and "R.multiply(squash" in script
    command("convert m -o m.py")
    assert Path("m.py").read_text() == script
    assert "three: R.Tensor" in command("convert m --keep-params-in-input")
    cpu = json.dumps({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()})
    assert "call_tir" in command("convert m --target", cpu)
    command("convert m -o m.json")
    executable = tvm.compile(tvm.ir.load_json(Path("m.json").read_text()), "llvm")
    y = relax.VirtualMachine(executable, tvm.cpu())["main"](tvm.runtime.tensor(X))
    np.testing.assert_allclose(y.numpy(), Y, rtol=1e-5)


def test_compile_then_run(command):
    assert command("compile m -o m.so --threads 1 --target llvm").startswith("Wrote m.so (")
    np.savez("named.npz", x=X)
    np.savez("listed.npz", X)
    for given in ("x.npy", "x=x.npy", "named.npz", "listed.npz"):
        command(f"run m.so --input {given} -o y.npy --threads 1")
        np.testing.assert_allclose(np.load("y.npy"), Y, rtol=1e-5)
    first, again, other = (command(f"run m.so --json --seed {seed}") for seed in (1, 1, 2))
    assert first == again and first["outputs"] != other["outputs"]
    assert "no options for reading" in command("run m.so --shape x=1x4", status=2)
    assert "Model.open" in command("inspect m.so", status=2)
    Path("cut.so").write_bytes(Path("m.so").read_bytes()[:-1])
    assert "cut or stripped" in command("run cut.so", status=2)


@pytest.mark.parametrize("name", ["convert", "compile -o m.so", "run", "verify", "bench"])
def test_each_command_takes_the_options_for_reading(command, name):
    refusals = {
        "--shape z=1": "the inputs are ['x']",
        "--entry other": "the only graph is 'g'",
        "--outputs z": "does not have",
        "--format caffe": "must be one of",
    }
    for option, message in refusals.items():
        assert message in command(f"{name} m {option}", status=2)


def test_run(command):
    np.save("large.npy", np.array([[20, 30, 40, 50]] * 2, "float32"))
    assert command("run m -i large.npy").splitlines() == [
        *("m", "", "Inputs", "  x  float32[2, 4]"),
        *("", "Outputs", "  y  float32[2, 4]  min 23  max 53  mean 38"),
        *("", "First values", "  y  [23, 33, 43, 53, ...]"),
    ]
    (output,) = command("run m -i x.npy --json")["outputs"]
    assert (output["shape"], output["max"]) == ([2, 4], pytest.approx(Y.max()))
    text = """g (bfloat16[2] x) => (seq(bfloat16[2]) ys, bfloat16[2] y) {
        ys = SequenceConstruct(x, x)
        y = Log(x)
    }"""
    onnx.save(onnx_text(text), "s.onnx")
    np.save("b.npy", np.array([-1, 1], "bfloat16"))
    outputs = command("run s.onnx -i b.npy --json")["outputs"]
    assert [(x["name"], x["min"]) for x in outputs] == [("ys[0]", -1), ("ys[1]", -1), ("y", None)]
    assert "name a .npz" in command("run s.onnx -o y.npy", status=2)


def test_verify(command, monkeypatch):
    assert "agrees with ONNX Runtime" in command("verify m -i x.npy")
    result = NativeProcess.result
    monkeypatch.setattr(NativeProcess, "result", lambda *a: result(*a) * np.float32(1.01))
    record = command("verify m --json --seed 3", status=1)
    assert not record["ok"] and record["first_difference"]["name"] == "squash"
    command("verify m --tolerance 0.1")


@pytest.mark.parametrize("format", NETWORKS)
def test_bench(command, format):
    Path("b").write_bytes(NETWORKS[format]())
    record = command("bench b --seconds 0 --threads 1 --json -i x.npy")
    assert record["seconds"] > 0 and record["native"]["seconds"] > 0 and not record["profile"]


def test_profile_without_a_native_runtime(command, monkeypatch):
    text = """g (float[n, 64] x, float[64, 64] w, int64 count) => (float[n, 64] y) {
        [a] p = MatMul(x, w)
        [a_1] q = MatMul(p, w)
        [loop] y = Loop(count, "", q) <body = b (int64 i, bool go, float[n, 64] r) => (on, s) {
            on = Identity(go)
            s = MatMul(r, w)
        }>
    }"""
    onnx.save(onnx_text(text), "p.onnx")
    monkeypatch.setitem(native.RUNTIMES, "onnx", native.Runtime("Absent", "absent", "absent"))
    shown = command("bench p.onnx --profile --seconds 0")
    assert "pip install absent" in shown
    rows = [line.split()[3:] for line in shown.partition("By node\n")[2].splitlines()]
    nodes = sorted(row for row in rows if row != ["(checks)"])
    assert nodes == [["Loop", "loop"], ["MatMul", "a"], ["MatMul", "a_1"]]


def test_profile_of_a_model_with_nothing_to_compute(command):
    onnx.save(onnx_text("g (float[4] x) => (float[4] y) { y = Identity(x) }"), "p.onnx")
    record = command("bench p.onnx --profile --seconds 0 --json")
    assert record["seconds"] > 0 and "Identity" not in {node["name"] for node in record["profile"]}


def test_profile_times_the_build_that_serves_the_call(command):
    """The file gives two sizes one name, and inputs in which they differ need a second build."""
    text = """g (float[n, 64] a, float[n, 64] b) => (y, z) {
        [first] y = Exp(a)
        [second] z = Tanh(b)
    }"""
    onnx.save(onnx_text(text), "p.onnx")
    np.savez("ab.npz", a=np.ones((300, 64), np.float32), b=np.ones((500, 64), np.float32))
    record = command("bench p.onnx --profile --seconds 0 --json -i ab.npz")
    assert {node["name"] for node in record["profile"] if node["seconds"]} >= {"first", "second"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inspect missing", "missing: No such file"),
        ("inspect x.npy", "x.npy: it is not an ONNX"),
        ("inspect m --format caffe", "must be one of"),
        ("inspect m --entry other", "the only graph is 'g'"),
        ("inspect m --outputs z", "does not have"),
        ("inspect m --shape z=1x4", "the inputs are ['x']"),
        ("inspect m --shape 1x4", "must be like"),
        ("inspect m --shape x=nx4", "must be like"),
        ("inspect m --shape x=-1,4", "must be like"),
        ("inspect m --graph g.png", ".dot or .svg"),
        ("inspect m --graph missing/g.dot", "missing/g.dot: No such file"),
        ("convert m -o missing/m.py", "missing/m.py: its folder does not exist"),
        ("convert m -o ./m", "would overwrite the model"),
        ("compile m -o m", "would overwrite the model"),
        ("run m -o m", "would overwrite the model"),
        ("run missing", "missing: No such file"),
        ("verify m --tolerance -1", "0 or more"),
        ("compile m -o m.so --target abacus", "no TVM target"),
        ("compile m", "--out"),
        ("run m -i missing.npy", "missing.npy: No such file"),
        ("run m -i m", "not a .npy or .npz"),
        ("run m -i z=x.npy", "names no input"),
        ("run m -i x.npy -i x.npy", "too many"),
        ("run m -i x.npy --shape x=3x4", "must have [3, 4]"),
        ("run m --threads 0", "--threads"),
    ],
)
def test_errors(command, line, message):
    assert message in command(line, status=2)


def test_a_terminal_gets_progress_and_colour(command, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    with pytest.raises(SystemExit):
        cli.main(["inspect", "m"])
    out, err = capsys.readouterr()
    assert "Reading" in err
    assert re.search(r"\x1b\[32m\s*Everything is supported", out)


def test_only_a_terminal_gets_cropped_lines(command, monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "8")
    display.say("a long name", crop=True)
    monkeypatch.setenv("FORCE_COLOR", "1")
    display.say("a long name", crop=True)
    assert capsys.readouterr().out == "a long name\na long …\n"


def test_running_out_of_memory(command, monkeypatch):
    monkeypatch.setattr(api, "load", lambda *_, **__: np.empty(2**60, "int8"))
    assert "out of memory" in command("convert m", status=2)


def test_our_own_fault_has_its_own_status(command, monkeypatch):
    monkeypatch.setattr(api, "load", lambda *_, **__: 1 / 0)
    assert "internal error: ZeroDivisionError" in command("convert m", status=3)


def test_inspect_counts_operators_that_have_no_result(command):
    model = TFLiteBuilder()
    x = model.input([2])
    for name in "aab":
        handle = model.operator("VAR_HANDLE", [], model.tensor([], "resource"), shared_name=name)
        model.operator("ASSIGN_VARIABLE", [handle, x], [])
    model.output(x)
    Path("t").write_bytes(model.build())
    assert command("inspect t --json")["operators"]["ASSIGN_VARIABLE"] == 3


def test_bench_survives_a_runtime_that_aborts(command, monkeypatch, tmp_path):
    (tmp_path / "onnxruntime.py").write_text("import os; os.abort()")
    monkeypatch.syspath_prepend(tmp_path)
    record = command("bench m --seconds 0 --json")
    assert record["seconds"] and "ONNX Runtime crashed" in record["native"]["error"]


def test_run_saves_float8_so_that_it_loads(command):
    text = "g (float[2] x) => (float8e5m2[2] y) { y = Cast<to=19>(x) }"
    Path("f").write_bytes(onnx_text(text).SerializeToString())
    np.save("x.npy", np.float32([1, -2]))
    command("run f -i x.npy -o y.npy")
    assert np.load("y.npy").view(ml_dtypes.float8_e5m2).tolist() == [1, -2]
