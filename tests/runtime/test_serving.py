"""What a server does to a model: threads, forks, signals, reloads, and files that change."""

import io
import operator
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
from tests.models import onnx_text
from tests.passes.rewriting import floats
from tests.support import assert_same
from unified_frontend.system import cores, files, progress

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux")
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


def test_ctrl_c_stops_a_loop(tmp_path):
    endless = """g (bool c, float[4] x) => (float[4] y) { y = Loop ("", c, x)
        <body = b (int64 i, bool k, float[4] a) => (bool j, float[4] z) {
            j = Identity(k) z = Sin(a) }> }"""
    onnx.save(onnx_text(endless), tmp_path / "m.onnx")
    code = """
        model = uf.compile(sys.argv[1])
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


def test_a_large_file_may_be_overwritten_or_touched_while_it_is_open(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_LARGEST_COPY", 0)
    model = uf.Model.open(path := shutil.copy(saved, tmp_path / "m.so"))
    for change in (path.touch, lambda: path.write_bytes(b"")):
        change()
        assert model(ONES)[0].max() == 256
    model.save(path)
    assert uf.Model.open(path)(ONES)[0].max() == 256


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
        for write in (model.save, uf.compile):
            try:
                write(sys.argv[1])
            except uf.FrontendError as error:
                print("File too large" in str(error), model([[1] * 256])[0].max())"""
    assert in_new_process(code, tmp_path / "m.onnx") == "True 256.0\nTrue 256.0"
    assert os.listdir(tmp_path) == ["m.onnx"]


def test_it_needs_no_program_of_the_system(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CC", "false")
    uf.compile(product(2)).save(tmp_path / "m.so")
    assert uf.Model.open(tmp_path / "m.so")(ONES)[0].max() == 512


COUNTERS = """g (float[n, n] x, float[4] sums, float[1] count)
    => (float[n, n] y, float[4] new_sums, float[1] new_count)
    <int64[1, 1] at = {0}, float[1] one = {1}> {
    new_sums = ScatterND<reduction="add">(sums, at, one)
    y = MatMul(x, x)
    new_count = Add(count, one) }"""


@pytest.fixture(scope="module")
def counters(tmp_path_factory):
    """Each call adds 1 to both of its states, one of them in place, around a long matmul."""
    path = tmp_path_factory.mktemp("saved") / "counters.so"
    carry = {"sums": "new_sums", "count": "new_count"}
    uf.compile(onnx_text(COUNTERS), carry=carry, threads=2).save(path)
    return path


def test_an_interrupted_call_leaves_the_state_whole(counters):
    code = """
        model, x = uf.Model.open(sys.argv[1]), np.ones((300, 300), "float32")
        signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        for microseconds in range(1, 20_000, 500):
            try:
                signal.setitimer(signal.ITIMER_VIRTUAL, microseconds / 1e6)
                while True:
                    model(x)
            except KeyboardInterrupt:
                state = model.get_state()
                assert state["sums"][0] == state["count"][0]
        print(state["count"][0] > 0)"""
    assert in_new_process(code, counters) == "True"


def test_a_fork_and_the_exit_while_another_thread_keeps_calling(counters):
    code = """
        model, x = uf.Model.open(sys.argv[1], threads=2), np.ones((300, 300), "float32")
        threading.Thread(target=lambda: [model(x) for _ in iter(int, 1)], daemon=True).start()
        for _ in range(10):
            model(x)
            if not (child := os.fork()):
                signal.alarm(60)
                state = model(x) and model.get_state()
                os._exit(int(state["sums"][0] != state["count"][0]))
            print(os.waitpid(child, 0)[1], end="")"""
    assert in_new_process(code, counters) == "0" * 10


def test_forked_children_draw_their_own_numbers_unless_there_is_a_seed(tmp_path):
    source = onnx_text("g () => (float[1] y) { y = RandomUniform<shape = [1]>() }")
    uf.compile(source).save(tmp_path / "m.so")
    code = """
        for model in (uf.Model.open(sys.argv[1]), uf.Model.open(sys.argv[1], seed=1)):
            for _ in range(3):
                if not (child := os.fork()):
                    print(model()[0][0], flush=True)
                    os._exit(0)
                os.waitpid(child, 0)"""
    draws = in_new_process(code, tmp_path / "m.so").split()
    assert (len({*draws[:3]}), len({*draws[3:]})) == (3, 1)


@pytest.mark.parametrize(
    ("membership", "quotas", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/a/b", {"a/cpu.max": "350000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("4:cpu,cpuacct:/pod", {"cpu/cpu.cfs_quota_us": "200", "cpu/cpu.cfs_period_us": "100"}, 2),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 8),
    ],
)
def test_the_default_threads_respect_a_quota(membership, quotas, expected, tmp_path, monkeypatch):
    for name, text in (quotas | {"own": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "_MEMBERSHIPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    assert cores.thread_count(None) == expected


def test_run_takes_native_code_only_under_a_librarys_name_or_with_a_flag(command):
    command("compile m -o downloaded.onnx")
    assert "it is native code" in command("run downloaded.onnx", status=2)
    command("run downloaded.onnx --trust")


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


def test_a_model_pickles_with_its_state_and_its_random_stream():
    source = onnx_text("""g (float[1] h) => (float[1] noise, float[1] next) {
        noise = RandomUniformLike(h) next = Add(h, noise) }""")
    model = uf.compile(source, carry={"h": "next"}, seed=3)
    (first,), copy = model(), pickle.loads(pickle.dumps(model))
    (second,) = copy()
    assert first != second == model()[0]
    assert copy.get_state() == {"h": first + second}


@pytest.mark.slow
def test_a_local_dask_cluster(saved):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.Client(host="127.0.0.1", **options) as client:
        model = client.scatter(uf.Model.open(saved, threads=1), broadcast=True)
        futures = [client.submit(operator.call, model, ONES * n) for n in range(4)]
        assert [y.max() for (y,) in client.gather(futures)] == [0, 256, 512, 768]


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
        deadline = time.monotonic() + 60
        while "[bold]slow" not in terminal.getvalue():
            assert time.monotonic() < deadline
            time.sleep(0.01)
