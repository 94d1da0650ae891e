"""TVM's passes, in any order, keep a module's numbers and its checks."""

import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.relax.backend.contrib.tensorrt import partition_for_tensorrt

import unified_frontend as uf
from tests import opencl
from tests.lowering.subjects import SUBJECTS
from tests.passes.rewriting import floats, weight
from tests.seeding import RNG
from tests.support import assert_same, built, graph_of, runner
from unified_frontend.ir import Fn, ops
from unified_frontend.library import random

steps = relax.transform
PASSES = {
    **{
        name: getattr(steps, name)
        for name in (
            "AdjustMatmulOrder",
            "AnnotateTIROpPattern",
            "CanonicalizeBindings",
            "CombineParallelMatmul",
            "ConvertToDataflow",
            "DeadCodeElimination",
            "DecomposeOpsForInference",
            "EliminateCommonSubexpr",
            "ExpandTupleArguments",
            "FoldConstant",
            "FuseTransposeMatmul",
            "InlinePrivateFunctions",
            "LambdaLift",
            "LegalizeOps",
            "Normalize",
            "RemoveUnusedOutputs",
            "RemoveUnusedParameters",
            "ToNonDataflow",
            "TopologicalSort",
        )
    },
    "ConvertLayout": lambda: steps.ConvertLayout({"relax.nn.conv2d": ["NHWC", "OHWI"]}),
    "ToMixedPrecision": steps.ToMixedPrecision,
    "zero": lambda: relax.get_pipeline("zero"),
}
CPU = tvm.target.Target("llvm")


def assert_right(name, transform, target=CPU, tolerance=1e-4):
    subject = SUBJECTS[name]()
    graph = uf.read(subject.source)
    module = transform(uf.lower(graph, target=target))
    assert relax.analysis.check_well_formed(module)
    model = built(module, graph, target)
    assert_same(model(*subject.inputs), subject.expected, tolerance, tolerance)
    if subject.refused:
        with pytest.raises(uf.InputError, match="out of range"):
            model(*subject.refused)


def assert_right_after(order, name, target=CPU):
    print(order)
    tolerance = 0.05 if "ToMixedPrecision" in order else 1e-4
    with target:
        assert_right(
            name, tvm.transform.Sequential([PASSES[x]() for x in order]), target, tolerance
        )


def random_order(name):
    """`ToMixedPrecision` takes no integer product, from any frontend."""
    usable = [x for x in PASSES if name != "quantized" or x != "ToMixedPrecision"]
    return RNG.choice(usable, 10, replace=False).tolist()


@pytest.mark.parametrize("draw", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
@pytest.mark.parametrize("name", SUBJECTS)
def test_passes_in_a_random_order(name, draw):
    assert_right_after(random_order(name), name)


@opencl.needed
@pytest.mark.slow
@pytest.mark.parametrize("name", ["embedding", "quantized", "control_flow"])
def test_a_gpu_fuses_after_passes_in_a_random_order(name):
    order = [x for x in random_order(name) if x != "ToNonDataflow"]
    assert_right_after([*order, "CanonicalizeBindings"], name, opencl.target())


@pytest.mark.slow
@pytest.mark.parametrize("name", SUBJECTS)
def test_the_named_pipelines(name, tmp_path):
    """`tvm.compile` runs the default one."""
    options = {"total_trials": 0, "target": CPU, "work_dir": str(tmp_path)}
    assert_right(name, relax.get_pipeline("static_shape_tuning", **options))


@pytest.mark.slow
@pytest.mark.parametrize("name", SUBJECTS)
def test_tvmscript_parses_back(name):
    assert_right(name, lambda module: tvm.script.from_source(module.script(show_meta=True)))


@pytest.mark.parametrize("name", ["embedding", "recurrent", "control_flow"])
def test_partitioning_for_tensorrt(name):
    module = partition_for_tensorrt(uf.load(SUBJECTS[name]().source))
    assert "_tensorrt(" in module["main"].script() and relax.analysis.check_well_formed(module)


def test_random_keys_are_neither_folded_nor_merged():
    graph = graph_of(lambda: [random.normal([4], "float32") for _ in range(2)])
    module = relax.get_pipeline("zero")(steps.EliminateCommonSubexpr()(uf.lower(graph)))
    model = built(module, graph, CPU)
    assert len({x.tobytes() for x in (*model(), *model())}) == 4


def test_a_gradient_passes_through_tanh_and_a_barrier():
    def loss(x):
        y = Fn.TANH(ops.matmul(x, weight(4, 4)))
        return ops.reduce(y * y, Fn.ADD)

    graph, x = graph_of(loss, floats(2, 4)), floats(2, 4) / 4
    module = steps.Gradient("main")(uf.lower(graph))
    assert "ensure_zero_offset" in module["main"].script()
    adjoint = relax.VirtualMachine(tvm.compile(module, CPU), tvm.cpu())["main_adjoint"]
    _, (gradient,) = adjoint(tvm.runtime.tensor(x))
    evaluate, nudges = runner(graph, "evaluate"), np.eye(8, dtype="float32").reshape(8, 2, 4) / 100
    slopes = [(evaluate(x + nudge)[0] - evaluate(x - nudge)[0]) * 50 for nudge in nudges]
    assert_same([gradient.numpy()], [np.reshape(slopes, (2, 4))], atol=5e-3)
