"""Matmuls with gathered matrices, against NumPy's gather and einsum."""

import numpy as np
import pytest

import unified_frontend as uf
from tests.backends.cpu.selection import chosen_kernels
from tests.exporting.programs import example
from tests.passes.rewriting import as_weight, assert_unchanged, codes, floats, operators
from tests.seeding import RNG
from tests.support import assert_same, check, graph_of
from unified_frontend import plan
from unified_frontend.backends.cpu import CpuBackend
from unified_frontend.interop.llvm import this_machine
from unified_frontend.ir import dims, ops
from unified_frontend.ir.types import FLOAT32
from unified_frontend.library.einsum import einsum
from unified_frontend.passes.experts import recognize_experts

EXPERTS = floats(5, 70, 96) / 8


def chosen(*shape):
    """Some lie outside the stack, where a gather clamps them. Expert 2 is never chosen."""
    return RNG.choice([-1, 0, 1, 3, 4, 7], shape)


def gathered(stack, index):
    return stack[index.clip(0, len(stack) - 1)].astype("float64")


@pytest.mark.parametrize(
    ("formula", "x", "index"),
    [
        ("tnk,tkm->tnm", (9, 96, 1), (9,)),
        ("tenk,tk->ten", (9, 96), (9, 2)),
        ("tenk,ten->tek", (4, 3, 70), (4, 3)),
        ("tnk,tmk->tmn", (3, 4, 96), (3,)),
    ],
)
@pytest.mark.parametrize("weights_first", [True, False])
def test_each_spelling_becomes_the_operator(formula, x, index, weights_first):
    x, index, (operands, result) = floats(*x), chosen(*index), formula.split("->")
    order = 1 if weights_first else -1
    spelled = f"{','.join(operands.split(',')[::order])}->{result}"

    def layer(x, index):
        return einsum(spelled, [ops.take(as_weight(EXPERTS), index, 0), x][::order])

    graph = graph_of(layer, x, index)
    assert "ExpertDot" in operators(graph.map(recognize_experts))
    expected = np.einsum(formula, gathered(EXPERTS, index), x).astype("float32")
    check(graph, [x, index], [expected], ways=["compile"] + ["load"] * weights_first, atol=1e-5)


def mixture(stack):
    def layer(x, index, *given):
        matrices = ops.transpose(stack(index, *given), (0, 2, 1))
        return ops.matmul(x[:, None], matrices)[:, 0]

    return layer


@pytest.mark.parametrize("kind", ["float32", "float16", "input"])
def test_any_number_of_tokens_reads_the_stack_where_it_lies(kind):
    stack, n = EXPERTS.astype(kind.replace("input", "float32")), dims.symbol("n")
    given = [stack] if kind == "input" else []

    def take(index, *given):
        return ops.cast(ops.take(given[0] if given else as_weight(stack), index, 0), FLOAT32)

    graph = graph_of(mixture(take), ("float32", (n, 96)), ("int64", (n,)), *given)
    assert "indexed_matmul" in chosen_kernels(graph)
    model = uf.compile(graph)
    for count in 0, 1, 6, 150:
        x, index = floats(count, 96), chosen(count)
        expected = np.einsum("tnk,tk->tn", gathered(stack, index), x).astype("float32")
        assert_same(model(x, index, *given), [expected], atol=1e-5)


def test_quantized_experts_stay_compressed():
    data, scales = codes("int8", 5, 150, 96), RNG.uniform(1e-3, 2e-3, (5, 150, 1)).astype("float32")

    def take(index):
        own, factors = (ops.take(as_weight(x), index, 0) for x in (data, scales))
        return ops.cast(own, FLOAT32) * factors

    x, index = floats(40, 96), chosen(40)
    graph = graph_of(mixture(take), x, index)
    assert "compressed" in chosen_kernels(graph)
    expected = np.einsum("tnk,tk->tn", gathered(data * scales, index), x).astype("float32")
    check(graph, [x, index], [expected], atol=1e-5)


def test_an_expert_without_tokens_is_never_read():
    stack, x, index = EXPERTS.copy(), floats(8, 96), chosen(8)
    stack[2] = np.nan
    graph = graph_of(mixture(lambda index: ops.take(as_weight(stack), index, 0)), x, index)
    assert np.isfinite(uf.compile(graph)(x, index)[0]).all()


@pytest.mark.parametrize("rest", [1, 2])
def test_rows_past_the_last_group_are_zeros(rest):
    x, ends = floats(7 + rest, 70), np.array([2, 2, 3, 7, 7])
    graph = graph_of(lambda x, ends: ops.grouped_dot(x, as_weight(EXPERTS), ends), x, ends)
    parts = [
        x[:2] @ EXPERTS[0],
        x[2:3] @ EXPERTS[2],
        x[3:7] @ EXPERTS[3],
        np.zeros((rest, 96), "f"),
    ]
    check(graph, [x, ends], [np.concatenate(parts)], atol=1e-5)


def test_a_kv_cache_before_the_experts_is_still_written_in_place():
    def step(x, index, cache):
        cache = ops.scatter(cache, {0: index[0]}, x[0])
        rows = x + ops.reduce(cache, ops.Fn.ADD, [0])
        return mixture(lambda index: ops.take(as_weight(EXPERTS), index, 0))(rows, index), cache

    x, index, cache = floats(9, 96), np.arange(9) % 5, np.zeros((50, 96), "float32")
    program = uf.readers.entries.joined({"main": graph_of(step, x, index, cache)}, {"x2": "y1"})
    steps = plan.plan_calls(
        CpuBackend(this_machine()).prepare(program).main, owns_state=True
    ).walk()
    writes = [x for x in steps if isinstance(x, plan.Call) and x.node.outputs[0].shape == (50, 96)]
    assert [x.in_place for x in writes] == [True]
    expected = np.einsum("tnk,tk->tn", EXPERTS[index], x + x[0])
    assert_same(uf.compile(program)(x, index), [expected], atol=1e-5)


@pytest.mark.parametrize("tokens", [2, 9])
def test_an_export(tokens, tmp_path):
    x, index = floats(tokens, 96), chosen(tokens)
    graph = graph_of(mixture(lambda index: ops.take(as_weight(EXPERTS), index, 0)), x, index)
    expected = [np.einsum("tnk,tk->tn", gathered(EXPERTS, index), x).astype("float32")]
    uf.export(graph, tmp_path)
    assert_same(example(tmp_path, [x, index], expected), expected, atol=1e-5)


@pytest.mark.parametrize("weights", [None, "int8"])
def test_a_loop_over_stacked_layers_copies_none(weights):
    layers, x = floats(3, 160, 160) / 13, floats(7, 160)

    def network(x):
        def step(carried, rows):
            return [ops.Fn.TANH(ops.matmul(*carried, *rows))], []

        return ops.scan(step, [x], [as_weight(layers)], len(layers))[0]

    graph = graph_of(network, x)
    graph = uf.readers.with_late_options(graph, uf.readers.Options(weights=weights))
    assert ("compressed" if weights else "indexed_matmul") in chosen_kernels(graph)
    expected = np.tanh(np.tanh(np.tanh(x @ layers[0]) @ layers[1]) @ layers[2])
    check(graph, [x], [expected], atol=0.04 if weights else 1e-5)


@pytest.mark.parametrize(
    ("formula", "stack", "x"),
    [
        ("tnk,tk->tn", (5, 8, 8), (4, 8)),  # It is small.
        ("tnk,tk->n", (5, 70, 96), (4, 96)),  # The sum runs over the tokens.
        ("tnk,nk->tn", (5, 70, 96), (70, 96)),  # The matrix's rows are a batch.
    ],
)
def test_near_misses(formula, stack, x):
    def layer(x, index):
        return einsum(formula, [ops.take(as_weight(floats(*stack)), index, 0), x])

    assert_unchanged(recognize_experts, layer, floats(*x), chosen(4))
