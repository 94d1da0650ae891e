"""A second build comes from the cache, and any change of what decides it misses."""

import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import unified_frontend as uf
from tests.models import NETWORKS, X, Y, accumulator, onnx_network, onnx_text
from tests.support import assert_same
from unified_frontend.backends.cpu import CpuBackend
from unified_frontend.build.cache import Store, keys
from unified_frontend.build.driver import Build
from unified_frontend.runtime import host


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("UNIFIED_FRONTEND_CACHE_MB", raising=False)
    return Store.of_user()


@pytest.fixture
def builds(monkeypatch):
    found, build = [], Build.library
    monkeypatch.setattr(Build, "library", lambda *x: found.append(x) or build(*x))
    return found


def scaling(factor):
    model = onnx_text("g (float[n, 300] x) => (float[n, 300] y) { y = Mul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.full(300, factor, "float32"), "w"))
    return model


def models_in(store):
    return [*store.folder.glob("*.model")]


def factor_of(model):
    return model(np.ones((1, 300), "float32"))[0][0, 0]


@pytest.mark.parametrize("format", NETWORKS)
def test_a_second_build_is_reused(format, builds, store):
    source = NETWORKS[format]()
    for each in (source, source, uf.read(source), uf.read(source)):
        assert_same(uf.compile(each)(X), [Y])
    assert len(builds) == 2
    assert store.folder.stat().st_mode & 0o777 == 0o700


def test_a_model_with_other_weights_and_names_reuses_every_kernel(monkeypatch, store):
    def network(size, seed):
        model = onnx_text(f"""g (float[{size}, 64] x) => (float[{size}, 64] y) {{
            product = MatMul(x, w)  y = Softmax(product) }}""")
        weights = np.random.default_rng(seed).normal(size=(64, 64)).astype("float32")
        model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
        x = np.eye(3, 64, dtype="float32")
        powers = np.exp(x @ weights)
        assert_same(uf.compile(model)(x), [powers / powers.sum(1, keepdims=True)])

    network("rows", 0)
    with monkeypatch.context() as patched:
        patched.setattr(CpuBackend, "write_kernel", lambda *_: pytest.fail("a kernel was written"))
        network("batch", 1)
    for path in store.folder.glob("*.part"):
        path.write_bytes(path.read_bytes()[:-1] + b"?")
    network("rows", 2)


def test_it_can_be_turned_off(builds, store, monkeypatch):
    uf.compile(onnx_network(), cache=False)
    monkeypatch.setenv("UNIFIED_FRONTEND_CACHE_MB", "0")
    uf.compile(onnx_network())
    assert len(builds) == 2 and not store.folder.exists()


@pytest.mark.skipif(not host.processor(), reason="only Linux describes its CPU without LLVM")
def test_a_hit_in_a_new_process_needs_no_compiler(tmp_path):
    (tmp_path / "m.onnx").write_bytes(onnx_network())
    uf.compile(tmp_path / "m.onnx")
    code = """if True:
        import sys, unified_frontend as uf
        print(uf.compile(sys.argv[1])([[0.0] * 4])[0].shape, {*sys.modules} & {"onnx", "tvm"})"""
    output = subprocess.check_output([sys.executable, "-c", code, tmp_path / "m.onnx"])
    assert output == b"(1, 4) set()\n"


OPTIONS = {
    "shapes": {"x": (2, 4)},
    "outputs": ["t"],
    "constants": {"x": X},
    "carry": {"x": "y"},
    "target": "llvm",
    "threads": 1,
    "finite_math": True,
    "weights": "int8",
    "last_position": "y",
}


def test_each_option_misses(builds):
    uf.compile(onnx_network(), threads=2)
    for count, (name, value) in enumerate(OPTIONS.items(), 2):
        uf.compile(onnx_network(), **{"threads": 2, name: value})
        assert len(builds) == count, name
    assert_same(uf.compile(onnx_network(), threads=2, constants={"x": -X})(), [-Y])
    uf.compile(onnx_network(), threads=3, seed=1)
    assert len(builds) == count + 1


def test_finite_math_misses_for_a_graph_too(builds):
    graph = uf.read(onnx_network())
    for finite_math in (False, True, True):
        assert_same(uf.compile(graph, finite_math=finite_math)(X), [Y])
    assert len(builds) == 2


def test_another_version_or_processor_misses(builds, monkeypatch):
    uf.compile(onnx_network())
    versions, processor = keys._versions(), host.processor()
    assert {"apache-tvm", "onnx", "native/support.c", "ir/graph.py"} <= {
        x.split()[0] for x in versions
    }
    monkeypatch.setattr(keys, "_version", lambda: "another")
    uf.compile(onnx_network())
    monkeypatch.setattr(host, "processor", lambda: processor | {"model": "another"})
    uf.compile(onnx_network())
    assert len(builds) == 3


@pytest.mark.parametrize("form", ["parsed", "file", "external data"])
def test_other_weights_miss(form, tmp_path, builds):
    for factor in (2, 2, 3):
        source = model = scaling(factor)
        if form != "parsed":
            (tmp_path / "data").unlink(missing_ok=True)
            is_external, source = form == "external data", tmp_path / "m.onnx"
            onnx.save(model, source, save_as_external_data=is_external, location="data")
        assert factor_of(uf.compile(source)) == factor
    assert len(builds) == 2


def test_a_custom_operator_is_known_by_what_it_computes(builds):
    source = onnx_text("g (float[n, 300] x) => (float[n, 300] y) { y = my.Scale(x) }")

    def scale(ops, x):
        return x * factor

    for factor in (2, 2, 3):
        model = uf.compile(source.SerializeToString(), custom_ops={"Scale": scale})
        assert factor_of(model) == factor
    assert len(builds) == 2


def test_a_hit_starts_from_the_initial_state_and_serves_other_sizes():
    both = onnx_text("g (float[n] a, float[n] b) => (float[m] y) { y = Concat <axis = 0> (a, b) }")
    for _ in range(2):
        assert uf.compile(accumulator())([1, 2])[0].tolist() == [1, 2]
        assert uf.compile(both.SerializeToString())([1], [2, 3])[0].tolist() == [1, 2, 3]


def test_a_damaged_entry_costs_a_build(builds, store):
    source = scaling(2).SerializeToString()
    uf.compile(source)
    (path,) = models_in(store)
    whole = path.read_bytes()
    for damaged in (whole[:-1], whole.replace(np.float32([2, 2]).tobytes(), bytes(8), 1)):
        path.write_bytes(damaged)
        assert factor_of(uf.compile(source)) == 2
    uf.compile(source)
    assert len(builds) == 3


def test_a_folder_that_is_unfit_is_not_used(builds, store, monkeypatch):
    uf.compile(onnx_network())
    store.folder.chmod(0o777)
    uf.compile(onnx_network())
    monkeypatch.setenv("XDG_CACHE_HOME", os.devnull)
    assert_same(uf.compile(onnx_network())(X), [Y])
    assert len(builds) == 3


def test_the_least_recently_used_build_goes(builds, store):
    def build(factor):
        Build(store=store).from_program(uf.read(scaling(factor)))

    build(2)
    store = Store(
        store.folder,
        sum(x.st_size for _, x in store.entries()) + models_in(store)[0].stat().st_size * 3 // 2,
    )
    for factor in (3, 2, 4, 2):
        build(factor)
    assert (len(builds), len(models_in(store))) == (3, 2)


def test_builds_that_race(store):
    with ThreadPoolExecutor(4) as threads:
        factors = [2, 3] * 4
        assert [*threads.map(lambda x: factor_of(uf.compile(scaling(x))), factors)] == factors
    assert len(models_in(store)) == 2


def test_the_command_shows_and_clears_it(command, store):
    command("run m")
    assert command("cache --json")["builds"] == 1
    assert "0 builds" in command("cache --clear")
    command("run m --no-cache")
    assert not store.entries()


def test_progress_goes_to_the_logger(caplog):
    with caplog.at_level(logging.INFO, "unified_frontend"):
        for _ in range(2):
            uf.compile(onnx_network())
    assert "Writing machine code" in caplog.messages
    assert caplog.messages[-1] == "Reusing a build of the model"
