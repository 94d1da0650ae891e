import json
import os
import shutil
import struct
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import tvm
from blake3 import blake3
from onnx import numpy_helper

import unified_frontend as uf
from tests.models import X, Y, accumulator, onnx_network, onnx_text
from tests.passes.rewriting import floats
from tests.support import assert_same
from unified_frontend.build.targets import Target
from unified_frontend.interop import llvm
from unified_frontend.runtime import Library, host

FOOTER = struct.Struct("<QII8s")
IS_X86 = "x86_64" in tvm.target.codegen.llvm_get_system_triple()
ARM = {"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": "neoverse-n1"}


@pytest.fixture(scope="module")
def model():
    return uf.compile(onnx_network())


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "réseau model"
    model.save(path)
    return path


def parts(data):
    """What comes before the record, and the record, as the documentation lays them out."""
    start = -FOOTER.size - FOOTER.unpack(data[-FOOTER.size :])[0]
    return data[:start], json.loads(data[start : -FOOTER.size])


def joined(body, record):
    text = json.dumps(record | {"blake3": blake3(body).hexdigest()}).encode()
    return body + text + FOOTER.pack(len(text), zlib.crc32(text), 5, b"UFMODEL\n")


def with_record(data, **changes):
    body, record = parts(data)
    return joined(body, record | changes)


def with_target(data, **target):
    return with_record(data, platform=vars(Target.of({"kind": "llvm", **target}).platform))


def test_the_format_is_as_documented(tmp_path):
    """A change that fails this needs a new format version."""
    source, weight = (
        onnx_text("g (float[n, 300] x) => (float[n, 300] y) { y = Add(x, w) }"),
        floats(300),
    )
    source.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    uf.compile(source, threads=1).save(tmp_path / "m.so")
    body, record = parts(data := (tmp_path / "m.so").read_bytes())
    assert joined(body, record) == data
    assert record["platform"].keys() == {"target", "system", "features", "device_type"}
    assert record.pop("platform")["target"].keys() >= {"kind", "mtriple", "mcpu"}
    (block,), length = record.pop("weights"), record.pop("library")
    assert block == {"dtype": "uint8", "shape": [1216], "offset": -(-length // 64) * 64}
    assert body[block["offset"] :].startswith(weight.tobytes())
    tensor = {"dtype": "float32", "shape": ["n", 300], "is_sequence": False, "is_optional": False}
    tensor |= {"scale": None, "zero_point": None, "scale_axis": None}
    entry = {"name": "main", "function": "uf_entry0", "is_seeded": False, "trees": None}
    entry |= {"inputs": [{"name": "x", **tensor}], "outputs": [{"name": "y", **tensor}]}
    entry["native_outputs"] = [{"dtype": "float32", "shape": [None, 300], "is_result": False}]
    lists = "specs initial_offsets shared_sizes capacities growing_sizes irregular_sizes"
    state = {"count": 0} | {name: [] for name in lists.split()}
    for_vm = {"takes_weights": False, "needs_alignment": True, "has_parallel_loops": False}
    interface = {"entries": [entry], "state": state, "failures": [], "is_native": True}
    assert record == {
        "tvm": None,
        "interface": interface | for_vm | {"variant_count": 0},
        "state": [],
        "blake3": record["blake3"],
    }


def test_it_opens_in_a_new_process_without_tvm_or_a_formats_library(saved):
    code = """if True:
        import sys, unified_frontend as uf
        print(uf.Model.open(sys.argv[1])(x=[[0.0] * 4])[0].shape)
        print({*sys.modules} & {"tvm", "tvm_ffi", "onnx", "jaxlib", "tflite", "flatbuffers"})"""
    assert subprocess.check_output([sys.executable, "-c", code, saved]) == b"(1, 4)\nset()\n"


def test_an_opened_model_is_the_same_and_can_be_saved_again(model, saved, tmp_path):
    uf.Model.open(saved).save(tmp_path / "copy.so")
    copy = uf.Model.open(tmp_path / "copy.so", threads=1)
    assert (copy.inputs, copy.outputs) == (model.inputs, model.outputs)
    assert_same(copy(X), [Y])
    with pytest.raises(uf.InputError, match="'x' has the shape"):
        copy(X.T)


def test_state_goes_on_and_a_path_can_be_used_again(model, tmp_path):
    path, counter = tmp_path / "model.so", uf.compile(accumulator())
    model.save(path)
    first = uf.Model.open(path)
    counter([1, 2])
    counter.save(path)
    second = uf.Model.open(path)
    assert second([1, 2])[0].tolist() == [2, 4]
    second.reset()
    assert second([1, 2])[0].tolist() == [1, 2]
    assert_same(first(X), [Y])
    assert [*tmp_path.iterdir()] == [path]


def test_seeds_sequences_and_short_types(tmp_path):
    source = onnx_text("""g (seq(bfloat16[2]) xs) => (seq(bfloat16[2]) ys, float[4] noise) {
        ys = Identity(xs)
        noise = RandomUniform<shape = [4]>()
    }""")
    compiled = uf.compile(source, seed=5)
    compiled.save(tmp_path / "m.so")
    xs = [np.ones(2, "bfloat16")]
    assert_same(uf.Model.open(tmp_path / "m.so", seed=5)(xs), compiled(xs))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: b"", "no saved model"),
        (lambda data: onnx_network(), "no saved model: `compile` takes"),
        (lambda data: data[:-100], "cut or stripped"),
        (lambda data: data[100:], "damaged"),
        (lambda data: data[:-24] + bytes(8) + data[-16:], "damaged"),
        (lambda data: with_record(data, interface={}), "record is not one of version 5"),
        (lambda data: with_record(data, platform="abacus"), "record is not one of version 5"),
        (lambda data: with_record(data, state=[None]), "record is not one of version 5"),
        (lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:], "damaged"),
        (lambda data: data[:-12] + b"\6" + data[-11:], "format version 6"),
        (lambda data: with_record(data, tvm="0.9"), r"built with TVM 0\.9"),
        (
            lambda data: with_target(data, mtriple="riscv64-linux-gnu"),
            "built for riscv64 linux",
        ),
        pytest.param(
            lambda data: with_target(data, mattr=["+xop"]),
            "features that this machine lacks: fma4, .*xop",
            marks=pytest.mark.skipif(not IS_X86, reason="XOP is an extension of x86"),
        ),
    ],
)
def test_a_file_that_does_not_fit_is_never_loaded(saved, tmp_path, monkeypatch, change, message):
    (tmp_path / "m.so").write_bytes(change(saved.read_bytes()))
    monkeypatch.setattr(Library, "load", lambda *_: pytest.fail("its code was loaded"))
    with pytest.raises(uf.FrontendError, match=rf"(?s)m\.so: .*{message}"):
        uf.Model.open(tmp_path / "m.so")


def test_a_library_that_the_system_cannot_load(saved, tmp_path):
    (tmp_path / "m.so").write_bytes(joined(b"code", parts(saved.read_bytes())[1] | {"weights": []}))
    with pytest.raises(uf.FrontendError, match="cannot be loaded"):
        uf.Model.open(tmp_path / "m.so")


def test_paths_that_lead_to_no_file(model, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    problems = {
        tmp_path: "no regular file",
        tmp_path / "pipe": "no regular file",
        "a\0b": "no file can have that name",
        b"content": "needs a path, not bytes",
    }
    for path, message in problems.items():
        for function in (uf.Model.open, model.save):
            with pytest.raises(uf.FrontendError, match=message):
                function(path)


@pytest.mark.skipif(not IS_X86, reason="the features are those of x86")
def test_features_that_a_virtual_machine_hides_are_not_used(saved, tmp_path, monkeypatch):
    reported = llvm._reported()
    hidden = {name: False for name in reported if name.startswith(("sse4", "avx", "f", "amx"))}
    monkeypatch.setattr(llvm, "_reported", lambda: reported | hidden)
    monkeypatch.setattr(host, "processor", lambda: {"flags": "sse sse2"})
    with pytest.raises(uf.FrontendError, match=r"this machine lacks: .*sse4\.1"):
        uf.Model.open(saved)
    uf.compile(onnx_network()).save(tmp_path / "m.so")
    assert_same(uf.Model.open(tmp_path / "m.so")(X), [Y])


@pytest.mark.skipif(not IS_X86, reason="the features are those of x86")
def test_a_cpu_that_llvm_cannot_name_keeps_its_features(monkeypatch):
    named = Target.of(None)
    monkeypatch.setattr(llvm.codegen, "llvm_get_system_cpu", lambda: "generic")
    assert (Target.of(None).cpu, Target.of(None).features) == ("x86-64", named.features)
    assert_same(uf.compile(onnx_network())(X), [Y])


def test_it_opens_without_a_temporary_folder(saved, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", os.devnull)
    assert_same(uf.Model.open(saved)(X), [Y])


def test_a_failed_save_leaves_the_old_file(model, tmp_path, monkeypatch):
    with pytest.raises(uf.FrontendError, match="No such file"):
        model.save(tmp_path / "missing" / "m.so")
    with pytest.raises(uf.FrontendError, match="No such file"):
        uf.Model.open(tmp_path / "m.so")
    (tmp_path / "m.so").write_text("old")
    monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    with pytest.raises(uf.FrontendError, match="Bad file descriptor"):
        model.save(tmp_path / "m.so")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def convolution():
    return onnx_text("""g (float[1, 8, 6, 6] x, float[8, 8, 3, 3] w) => (float[1, 8, 4, 4] y) {
        filtered = Conv(x, w)
        y = Softmax(filtered)
    }""")


@pytest.mark.skipif(not IS_X86, reason="it must be another machine's code")
def test_cross_compiling(tmp_path):
    model = uf.compile(convolution(), target=ARM)
    with pytest.raises(uf.FrontendError, match="cannot run here: it was built for aarch64"):
        model(X, X)
    model.save(tmp_path / "arm.so")
    assert (tmp_path / "arm.so").read_bytes()[18] == 183  # ELF's number for the architecture


@pytest.mark.skipif(not shutil.which("nvcc"), reason="it needs the CUDA toolkit")
def test_building_for_cuda(tmp_path):
    target = {"kind": "cuda", "arch": "sm_80"}
    uf.compile(convolution(), target=target).save(tmp_path / "cuda.so")
    if not tvm.cuda().exist:
        with pytest.raises(uf.FrontendError, match="no such device"):
            uf.Model.open(tmp_path / "cuda.so")


of_earlier_versions = pytest.mark.skipif(
    not IS_X86 or sys.platform != "linux", reason="the files hold x86-64 code for Linux"
)


def reopened(name, folder):
    uf.Model.open(Path(__file__).with_name(f"{name}.model")).save(folder / "m.so")
    return uf.Model.open(folder / "m.so")


@of_earlier_versions
@pytest.mark.parametrize("version", [1, 4])
def test_a_file_of_an_earlier_version_opens_with_its_state(version, tmp_path):
    """Each is `accumulator()`, built for `x86-64`, called on `[1, 2]`, and saved."""
    model = reopened(f"version_{version}", tmp_path)
    assert [x.tolist() for x in model.get_state().values()] == [[1, 2]]
    assert [spec.name for spec in (*model.inputs, *model.outputs)] == ["x", "total"]
    assert_same(model(np.float32([10, 20])), [np.float32([11, 22])])
    model.reset()
    assert_same(model(np.float32([10, 20])), [np.float32([10, 20])])


@of_earlier_versions
def test_version_4_with_pytrees_and_state(tmp_path):
    """It adds each row of `batch["x"]` to a total, and has been called on `[[1, 2], [10, 20]]`."""
    result = reopened("version_4_pytrees", tmp_path)({"x": np.float32([[4], [40]])})
    assert result.keys() == {"seen"}
    assert_same(result["seen"], [np.float32([14, 140]), np.int32(1)])


@of_earlier_versions
def test_version_4_with_a_kv_cache(tmp_path):
    """It appends to each row of a cache and sums it. It holds `[[1, 2], [10, 20]]`."""
    model = reopened("version_4_cache", tmp_path)
    other = model.fork()
    assert model(np.ones((2, 200), "float32"))[0].tolist() == [203, 230]
    other.truncate(1)
    other.select([1])
    assert other(np.float32([[5]]))[0].tolist() == [15]


@of_earlier_versions
def test_version_1_runs_its_threads_after_a_fork():
    code = """if True:
        import os, signal, sys, numpy as np, unified_frontend as uf
        def double():
            return uf.Model.open(sys.argv[1], threads=2)(np.ones((512, 512), "float32"))[0].min()
        assert double() == 2
        if not (child := os.fork()):
            signal.alarm(60)
            os._exit(int(double()))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))"""
    path = Path(__file__).with_name("version_1_threads.model")
    assert subprocess.check_output([sys.executable, "-c", code, path]) == b"2\n"
