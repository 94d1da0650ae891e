"""Plans are plain data, so NumPy can run one in the very memory that it lays out."""

from dataclasses import replace

import numpy as np
import pytest

from tests.passes.rewriting import floats, weight
from tests.support import assert_same, check, graph_of, runner
from unified_frontend import plan
from unified_frontend.ir import (
    Fn,
    TensorType,
    dims,
    ops,
)
from unified_frontend.ir.evaluator import compute


def planned(function, *inputs):
    return plan.plan_memory(graph_of(function, *inputs).main)


def kinds(steps):
    return [type(step) for step in steps]


class Interpreter:
    """Runs a plan of fixed sizes. Two live tensors in one place would give a wrong result."""

    def __init__(self, memory_plan, inputs):
        self.plan = memory_plan
        self.buffers = {arena: bytearray(size) for arena, size in self.plan.arenas.items()}
        self.buffers |= {
            x: bytearray(x.type.nbytes) for x in (*self.plan.inputs, *self.plan.outputs)
        }
        for value, array in zip(self.plan.inputs, inputs, strict=True):
            self.tensor(value)[...] = array
        self.run(self.plan.steps)

    def tensor(self, value):
        place = self.plan.places[value]
        if place.buffer not in self.buffers:
            return place.buffer.node.op.load().reshape(value.shape)
        return np.ndarray(value.shape, value.dtype, self.buffers[place.buffer], place.offset)

    def run(self, steps):
        for step in steps:
            match step:
                case plan.Call(node):
                    results = compute(node.op, list(map(self.tensor, node.inputs)), node.outputs)
                    for value, result in zip(node.outputs, results, strict=True):
                        self.tensor(value)[...] = result
                case plan.Copy(source, target):
                    self.tensor(target)[...] = self.tensor(source)
                case plan.Branch(node, blocks):
                    self.run(blocks[self.tensor(node.inputs[0])].steps)
                case plan.Loop(_, condition, body):
                    self.run(condition.steps)
                    while self.tensor(condition.results[0]):
                        self.run([*body.steps, *condition.steps])
                case plan.CheckRoom() | plan.SetSizes([]):
                    pass
                case _:
                    raise NotImplementedError(step)


def chain(x):
    for _ in range(10):
        x = Fn.SIN(x)
    return x


def skip_connection(x):
    early = Fn.EXP(x)
    return chain(early) + ops.reshape(early, (4, 16))[0, 0] + early


def swapping_loop(x):
    def step(i, a, b):
        return i + 1, b, a + b

    return ops.while_loop(lambda i, a, b: i < 5, step, [ops.constant(0), x, -x * 2])[1:]


def branching(x):
    return ops.branch(x[0] > 0, lambda: [chain(x)], lambda: [x])


@pytest.mark.parametrize("function", [chain, skip_connection, swapping_loop, branching])
def test_a_plan_computes_its_graph_within_its_arenas(function):
    memory_plan = planned(function, x := floats(64))
    memory = Interpreter(memory_plan, [x])
    expected = runner(graph_of(function, x), "evaluate")(x)
    assert_same([*map(memory.tensor, memory_plan.outputs)], expected)


def test_a_chain_takes_turns_in_two_places():
    assert sum(planned(chain, floats(64)).arenas.values()) == 2 * 64 * 4


def test_an_arena_grows_with_a_dynamic_size():
    n = dims.symbol("n")
    assert list(planned(chain, ("float32", (n, 16))).arenas.values()) == [2 * n * 16 * 4]


def test_a_size_from_data_puts_tensors_on_the_heap_until_their_last_reader():
    def counted(count):
        return chain(ops.cast(ops.iota(*ops.as_dims(count * 2)), "float32"))

    memory_plan = planned(counted, np.array([3]))
    steps = kinds(memory_plan.steps)
    assert (steps.count(plan.Allocate), steps.count(plan.Release)) == (12, 11)
    assert memory_plan.results == memory_plan.outputs


def test_a_size_that_only_names_a_formula_stays_in_the_arenas():
    def shorter(x):
        return chain(ops.full([ops.as_size(x.shape[0] - 2)], 1.0, x.dtype))

    memory_plan = planned(shorter, ("float32", (dims.symbol("n"),)))
    assert len(memory_plan.formulas) == 1 and not memory_plan.results
    assert {*kinds(memory_plan.steps)} == {plan.CheckRoom, plan.Call}


def test_a_loop_swaps_values_that_change_their_sizes():
    def step(i, a, b):
        return i + 1, b, ops.concat([a, b], 0)

    def fibonacci(x):
        _, a, b = ops.while_loop(lambda i, *_: i < 5, step, [ops.constant(0), x, -x])
        return a, b, ops.branch(x[0] > 0, lambda: [a], lambda: [ops.concat([b, x], 0)])[0]

    program = graph_of(fibonacci, floats(2))
    for x in np.float32([[1, 2], [-3, 4]]):
        check(program, [x], runner(program, "evaluate")(x))


def test_only_results_that_would_share_memory_are_copied():
    memory_plan = planned(lambda x: (x, -x, ops.reshape(Fn.EXP(x), (1, 4))), floats(4))
    copied = [step.source for step in memory_plan.steps if isinstance(step, plan.Copy)]
    assert copied == [*memory_plan.inputs]


def test_conditions_on_the_inputs_sizes_are_checked_first():
    def late(x):
        y = chain(x)
        ops.require_at_least(x.shape[0], 3, "too short")
        return y

    block = plan.plan_calls(graph_of(late, ("float32", (dims.symbol("n"),))).main)
    assert kinds(block.steps) == [plan.Check] + [plan.Call] * 10


@pytest.mark.parametrize(("reads_old", "updated"), [(False, [1]), (True, [])])
def test_a_loop_scatters_in_place_unless_the_old_tensor_is_read_later(reads_old, updated):
    def step(i, rows, total):
        new = ops.scatter(rows, {0: i}, total)
        return i + 1, new, ops.reduce(rows if reads_old else new, Fn.ADD)

    def fill(rows):
        start = [ops.constant(0), rows, ops.constant(1, "float32")]
        return ops.while_loop(lambda i, *_: i < 4, step, start)[1:]

    x = floats(4)
    program = graph_of(fill, x)
    (loop,) = plan.plan_calls(program.main).steps
    assert list(loop.updated) == updated
    check(program, [x], runner(program, "evaluate")(x))


def test_a_block_of_weights_holds_each_layout_of_a_weight_once():
    (value,) = graph_of(lambda: weight(20, 30)).main.body.results
    flipped = plan.Packed(value, TensorType("float32", (30, 20)), "transposed", np.transpose)
    block, plain = plan.WeightBlock(), plan.Packed(value, value.type)
    assert [block.offset(each) for each in (plain, flipped, replace(plain))] == [0, 2432, 0]
    stored = np.ndarray((30, 20), "float32", block.load(), 2432)
    np.testing.assert_array_equal(stored, plain.load().T)
