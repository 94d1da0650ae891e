"""A dump shows each step of a build."""

from dataclasses import replace

import pytest

import unified_frontend as uf
from tests.models import X, Y, onnx_network, onnx_text
from tests.support import assert_same
from unified_frontend.backends.cpu import CpuBackend
from unified_frontend.ir import Region
from unified_frontend.passes import Pass
from unified_frontend.system import dump


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(dump.VARIABLE, str(tmp_path / "dump"))
    return tmp_path / "dump"


def files_of(build):
    return {path.name.partition("-")[2]: path.read_text() for path in sorted(build.iterdir())}


def test_compile_and_load_each_get_a_folder(folder, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("UNIFIED_FRONTEND_CACHE_MB", "100")
    for _ in range(2):
        assert_same(uf.compile(onnx_network())(X), [Y])
    uf.load(onnx_network())
    native, again, relax = (files_of(folder / f"build-{number}") for number in (1, 2, 3))
    assert native.keys() == again.keys() and next(iter(native)) == "read.txt"
    assert "Fused" in native["fuse.txt"] and "split_complex.txt" not in native
    kernel = next(name for name in native if name.startswith("uf_")).removesuffix(".py")
    assert "prim_func" in native[f"{kernel}.py"] and f"{kernel}:" in native[f"{kernel}.s"]
    assert kernel in native["entries.c"] and "tanh" in native["plan.txt"]
    assert "R.tanh" in relax["module.py"] and "tanh" in relax["plan.txt"]


def test_the_flag_and_a_plan_with_control_flow(command, tmp_path):
    source = onnx_text("""g (float[n] x, bool c) => (float[k] y) <int64 steps = {2}> {
        y = If(c) <then_branch = t () => (float[?] a) { a = Neg(x) },
                   else_branch = e () => (float[?] b) { b = Loop(steps, "", x)
            <body = l (int64 i, bool p, float[?] u) => (bool q, float[?] v) {
                q = Identity(p) v = Concat<axis=0>(u, u) }> }> }""")
    (tmp_path / "m").write_bytes(source.SerializeToString())
    command("run m --dump out")
    plan = files_of(tmp_path / "out" / "build-1")["plan.txt"]
    assert all(word in plan for word in ("picks 1:", "loop:", "allocate", "release", "copy of"))


def test_it_names_the_pass_that_breaks_the_graph(monkeypatch):
    def without_first_node(graph):
        body = graph.body
        return replace(graph, body=Region(body.params, body.nodes[1:], body.results))

    monkeypatch.setattr(Pass, "__call__", lambda self, graph: self.transform(graph))
    monkeypatch.setattr(CpuBackend, "pipeline", lambda _: [Pass("faulty", without_first_node)])
    with pytest.raises(uf.InternalError, match="after faulty"):
        uf.compile(onnx_network())


def test_a_file_is_no_folder(folder):
    folder.write_text("")
    with pytest.raises(uf.FrontendError, match="dump"):
        uf.compile(onnx_network())
