"""A module as people read it: its bindings, their names and their spans."""

import numpy as np
import pytest
from tvm import relax

import unified_frontend as uf
from tests.lowering.subjects import SUBJECTS
from tests.support import check, graph_of
from unified_frontend.ir import Fn, Origin
from unified_frontend.ir.names import short_name


def bindings(module):
    return [binding for block in module["main"].body.blocks for binding in block.bindings]


@pytest.mark.parametrize("name", SUBJECTS)
def test_no_binding_only_renames(name):
    *steps, _ = bindings(uf.load(SUBJECTS[name]().source))
    assert not any(isinstance(x.value, relax.Var) for x in steps if isinstance(x, relax.VarBinding))


def test_spans_lead_back_to_the_source():
    steps = bindings(uf.load(SUBJECTS["embedding"]().source))
    calls = (x for x in steps if isinstance(x.value, relax.Call) and x.var.span)
    sources = {getattr(x.value.op, "name", ""): x.var.span.source_name.name for x in calls}
    assert (sources["relax.take"], sources["relax.matmul"]) == ("rows", "mixed")


@pytest.mark.parametrize(
    ("operator", "name", "expected"),
    [
        ("MatMul", "/encoder/layer.0/attention/self/MatMul", "attention_self_MatMul"),
        (
            "CONV_2D",
            "functional_1/activation_3/Relu;functional_1/conv2d/Conv2D",
            "activation_3_Relu",
        ),
        ("Add", "model.layers.0.post_attention_layernorm", "post_attention_layernorm"),
        ("stablehlo.dot_general", "%3/%12", "dot_general_12"),
        ("Add", "x" * 99, "x" * 26),
        ("", "", ""),
    ],
)
def test_names_are_short_and_whole(operator, name, expected):
    assert short_name(Origin(operator, name)) == expected


def test_tanh_is_the_operator_of_relax_and_keeps_small_results():
    x = np.geomspace(1e-30, 20, 4000, dtype="float32") * np.float32([[1], [-1]])
    graph = graph_of(Fn.TANH, x)
    assert "R.tanh" in uf.lower(graph).script() and len(bindings(uf.lower(graph))) == 5
    check(graph, [x], [np.tanh(x)], ways=["load"], rtol=1e-5, atol=0)
