"""Without a GPU, all that can be checked of CUDA is that `nvcc` takes the source."""

import shutil
import subprocess

import pytest
import tvm

import unified_frontend as uf
from tests.networks import NETWORKS
from tests.passes.rewriting import as_weight, codes, floats
from tests.support import graph_of
from unified_frontend.build.targets import parsed
from unified_frontend.ir import Fn, Window, dims, ops
from unified_frontend.library import random

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("nvcc"), reason="it needs the CUDA toolkit"),
]


def own_kernels(x, at, half):
    return [
        ops.cumulative(x, Fn.MAX, 0),
        ops.argsort(x, 0),
        ops.argsort_by([at], 0, lambda a, b: b < a),
        ops.scatter(x, {0: at}, x, Fn.ADD, ops.Bounds.STRICT),
        ops.scatter(x < 0, {0: at}, x < 1),
        Fn.ERFC(x) + Fn.LOG1P(x) + random.normal(x.shape, "float32"),
        ops.reduce(ops.cast(at, "uint64") * 3, Fn.XOR),
        ops.cumulative(ops.cast(half, "bfloat16") * 2, Fn.ADD, 0),
        Fn.MAX(half, Fn.TANH(half)),
    ]


def for_tensor_cores(x, at, half):
    planes = ops.expand(ops.reshape(half, [-1, 1, 1, 1]), [x.shape[0], 80, 9, 9])
    kernel, layout = (
        as_weight(floats(80, 80, 3, 3).astype("float16")),
        ops.ConvLayout.channels_first(4),
    )
    rows = ops.cast(ops.expand(at[:, None], [x.shape[0], 80]), "int8")
    matrix = ops.centered(as_weight(codes("int8", 80, 80)), 0)
    return ops.conv(planes, kernel, Window.of([3, 3]), layout), ops.matmul(
        ops.centered(rows, 3), matrix
    )


FUNCTIONS = {"own kernels": own_kernels, "for tensor cores": for_tensor_cores}


@pytest.mark.parametrize("name", [*NETWORKS, *FUNCTIONS])
def test_nvcc_compiles_the_source(name, tmp_path):
    types = [(dtype, [dims.symbol("n")]) for dtype in ("float32", "int64", "float16")]
    graph = (
        uf.read(NETWORKS[name].onnx()) if name in NETWORKS else graph_of(FUNCTIONS[name], *types)
    )
    executable = tvm.compile(uf.lower(graph, target="cuda"), parsed("cuda"))
    (tmp_path / "m.cu").write_text(executable.mod.imports[0].imports[0].inspect_source("cuda"))
    subprocess.run(["nvcc", "-ptx", "-w", "m.cu"], cwd=tmp_path, check=True)
    assert ".entry" in (tmp_path / "m.ptx").read_text()
