"""Entry points that share their weights and their state."""

from dataclasses import replace

import numpy as np
import tvm

import unified_frontend as uf
from tests.passes.rewriting import (
    as_weight,
    floats,
)
from tests.support import assert_same, check, graph_of
from unified_frontend.ir import Fn, Program, State, ops

TABLE = floats(40, 50)


def two_entry_points():
    """Each has a copy of the weights of its own, as after reading two functions of a file."""

    def entry(rows, activation):
        def function(x, total):
            y = activation(ops.matmul(x, as_weight(TABLE.copy())))
            return y, total + 1

        graph = graph_of(function, floats(rows, 40), np.int32(0)).main
        return replace(graph, inputs=graph.inputs[:1], outputs=graph.outputs[:1])

    entries = {"prefill": entry(8, Fn.TANH), "decode": entry(1, Fn.NEG)}
    return Program(entries, (State.of("calls", np.array(5, "int32")),))


def test_weights_are_keyed_by_content():
    (only,) = two_entry_points().weights.values()
    np.testing.assert_array_equal(only.load(), TABLE)


def test_each_entry_point_is_a_function_and_a_weight_is_held_once():
    module = uf.lower(two_entry_points())
    machine = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
    (calls,) = machine["initial_state"]()
    for name, rows, activation in (("prefill", 8, np.tanh), ("decode", 1, np.negative)):
        x = floats(rows, 40)
        y, calls = machine[name](tvm.runtime.tensor(x), calls)
        assert_same([y.numpy()], [activation(x @ TABLE)], atol=1e-4)
    assert calls.numpy() == 7
    first, second = (weights_of(module[name]) for name in ("prefill", "decode"))
    assert len(first) == 1 and first[0].same_as(second[0])


def weights_of(function):
    calls = (binding.value for block in function.body.blocks for binding in block.bindings)
    arguments = (x for call in calls for x in getattr(call, "args", ()))
    shaped = (x for x in arguments if isinstance(x.ty, tvm.relax.TensorType))
    return [x for x in shaped if not isinstance(x, tvm.relax.Var) and x.ty.ndim == 2]


def test_a_model_calls_the_first():
    x = floats(8, 40)
    check(two_entry_points(), [x], [np.tanh(x @ TABLE)], ways=["compile"], atol=1e-4)
