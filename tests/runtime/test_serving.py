"""What a server does to a model: threads, forks, signals, reloads, and files that change."""

import io
import os
import pickle
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import tvm

import unified_frontend as uf
from tests.models import X, onnx_text
from tests.passes.rewriting import floats
from tests.support import assert_same
from unified_frontend.system import files, progress

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="it needs Linux and a C compiler"
)
ONES = np.ones((256, 256), "float32")


def product(factor):
    model = onnx_text("g (float[n, 256] x) => (float[n, 256] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(ONES * factor, "w"))
    return model


def in_new_process(code, *arguments):
    start = """if True:
        import os, signal, sys, threading, numpy as np, unified_frontend as uf
        signal.alarm(120)"""
    return subprocess.check_output(
        [sys.executable, "-c", start + code, *arguments], text=True
    ).strip()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.so"
    uf.compile(product(1), threads=2).save(path)
    return path


@pytest.fixture
def all_mapped(monkeypatch):
    monkeypatch.setattr(files, "_LARGEST_COPY", 0)


def test_threads_forks_and_unloading(saved):
    code = """
        def threads():
            return len(os.listdir("/proc/self/task"))
        def call():
            assert model(np.ones((256, 256), "float32"))[0].min() == 256
        counts = [threads()]
        for count in (1, 3):
            model = uf.Model.open(sys.argv[1], threads=count)
            call()
            counts.append(threads())
        if not (child := os.fork()):
            call()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        del model
        counts.append(max(threads(), counts[0]))  # a fork ends NumPy's own
        maps = open("/proc/self/maps").read()
        print([x - counts[0] for x in counts], "memfd:model" in maps, "tvm_compiler" in maps)"""
    assert in_new_process(code, saved) == "[0, 0, 2, 0] False False"


def test_callers_share_the_workers(saved):
    model, x = uf.Model.open(saved, threads=3), floats(300, 256)
    with ThreadPoolExecutor(4) as threads:
        results = [*threads.map(lambda rows: model(x[:rows]), range(100, 300))]
    expected = x @ ONES
    for (y,) in results:
        assert_same([y], [expected[: len(y)]], atol=1e-4)


@pytest.mark.parametrize("target", ["None", "'llvm'"])
def test_ctrl_c_stops_a_loop(target, tmp_path):
    endless = """g (bool c, float[4] x) => (float[4] y) { y = Loop ("", c, x)
        <body = b (int64 i, bool k, float[4] a) => (bool j, float[4] z) {
            j = Identity(k) z = Sin(a) }> }"""
    onnx.save(onnx_text(endless), tmp_path / "m.onnx")
    code = f"""
        model = uf.compile(sys.argv[1], target={target})
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            model(True, [1] * 4)
        except KeyboardInterrupt:
            print(model(False, [1] * 4)[0])"""
    assert in_new_process(code, tmp_path / "m.onnx") == "[1. 1. 1. 1.]"


def test_many_sizes_keep_no_memory(saved):
    def megabytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) / 256

    model, x = uf.Model.open(saved), np.ones((1500, 256), "float32")
    model(x)
    before = megabytes()
    for rows in range(1000, 1500):
        model(x[:rows])
    assert megabytes() - before < 50


def test_a_file_that_is_copied_over_an_open_one(saved, tmp_path):
    path = shutil.copy(saved, tmp_path / "m.so")
    uf.compile(product(2)).save(tmp_path / "other.so")
    first = uf.Model.open(path)
    shutil.copy(tmp_path / "other.so", path)
    assert [model(ONES)[0].max() for model in (uf.Model.open(path), first)] == [512, 256]


def test_mapped_weights_outlive_a_rename_but_not_a_write(saved, tmp_path, all_mapped):
    path = shutil.copy2(saved, tmp_path / "m.so")
    first = uf.Model.open(path)
    first.save(path)
    second = uf.Model.open(path)
    assert str(path) in Path("/proc/self/maps").read_text()
    path.write_bytes(b"")
    assert first(ONES)[0].max() == 256
    for use in (lambda: second(ONES), lambda: second.save(tmp_path / "copy.so")):
        with pytest.raises(uf.FrontendError, match="has changed since it was opened"):
            use()


def test_a_model_file_that_changes_after_read(tmp_path, monkeypatch):
    onnx.save(product(1), path := tmp_path / "m.onnx")
    small = uf.read(path)
    monkeypatch.setattr(files, "_LARGEST_COPY", 0)
    large = uf.read(path)
    path.write_bytes(b"")
    assert uf.compile(small)(ONES)[0].max() == 256
    for use in (uf.compile, uf.lower):
        with pytest.raises(uf.FrontendError, match="has changed since it was opened"):
            use(large)


def test_a_write_that_fails(tmp_path):
    onnx.save(product(1), tmp_path / "m.onnx")
    code = """
        import resource
        model = uf.compile(sys.argv[1])
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        for model in (model, uf.compile(sys.argv[1])):
            try:
                model.save(sys.argv[1] + ".so")
            except uf.FrontendError as error:
                print("File too large" in str(error), model([[1] * 256])[0].max())"""
    assert in_new_process(code, tmp_path / "m.onnx") == "True 256.0\nTrue 256.0"
    assert os.listdir(tmp_path) == ["m.onnx"]


@pytest.mark.parametrize("compiler", ["cc -O2", "false", "no-such-cc"])
def test_any_compiler_gives_a_model_that_runs(compiler, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    steps = ["Concat <axis = 0> (x{0}, x{0})", "Softmax <axis = 0> (x{0})", "Softmax (x{0})"] * 5
    text = " ".join(f"x{i + 1} = {step.format(i)}" for i, step in enumerate(steps))
    source = onnx_text(f"g (float[1, 4] x0) => (float[32, 4] x15) {{ {text} }}")  # of many kernels
    assert_same(uf.compile(source)(X[:1]), uf.compile(source, target="llvm")(X[:1]))


def test_mlir_in_an_unusual_process():
    code = """
        import pathlib
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        sys.path.append(pathlib.Path("."))
        sys.executable, sys.modules["resource"] = "/bin/true", None
        text = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> { return %x : tensor<4xf32> }"
        print(uf.read(text).inputs[0].shape)
        try:
            uf.read(text.replace("return %x", "return %y"))
        except uf.FrontendError as error:
            print("undeclared SSA value" in str(error))"""
    assert in_new_process(code) == "(4,)\nTrue"


def test_inputs_of_other_kinds():
    for name, value in (("uint8", [1, 2]), ("int64", [])):
        model = uf.compile(onnx_text(f"g ({name}[n] x) => ({name}[n] y) {{ y = Identity(x) }}"))
        assert model(value)[0].tolist() == value
    with pytest.raises(uf.InputError, match="out of bounds"):
        uf.compile(onnx_text("g (uint8[1] x) => (uint8[1] y) { y = Identity(x) }"))([-1])
    model, x = (
        uf.compile(onnx_text("g (bfloat16[2] x) => (bfloat16[2] y) { y = Neg(x) }")),
        np.ones(2, "bfloat16"),
    )
    assert_same(model(tvm.runtime.tensor(x)), [-x])


def test_pickling_points_to_save(saved):
    with pytest.raises(uf.FrontendError, match=r"save it, and Model\.open"):
        pickle.dumps(uf.Model.open(saved))


def test_a_terminal_shows_a_long_task_and_no_short_one(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    with progress.working("Compiling", after=60):
        progress.step("quick")
    assert not terminal.getvalue()
    with progress.working("Compiling", after=0.01):
        progress.step("[bold]slow")
        while "[bold]slow" not in terminal.getvalue():
            time.sleep(0.01)
