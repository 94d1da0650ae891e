import jax
import numpy as np
import pytest

import unified_frontend as uf
from tests.passes.rewriting import assert_unchanged, computed, floats, operators, rewritten
from tests.readers.tflite.litert import Sample
from tests.support import check, runner
from unified_frontend import passes
from unified_frontend.ir import Fn, ops


def attention(adjust, axis=-1):
    def function(query, key, value, mask):
        scores = ops.matmul(query, ops.move_axis(key, -1, -2)) / 3
        return ops.matmul(ops.softmax(adjust(scores, mask), axis), value)

    return function


def inputs():
    return *(floats(2, 5, 9) for _ in "qkv"), np.tri(5, dtype=bool)


ADJUSTMENTS = {
    "plain": lambda scores, mask: scores,
    "biased": lambda scores, mask: scores + ops.cast(mask, "float32"),
    "capped": lambda scores, mask: Fn.TANH(scores / 2) * 2,
    "filled": lambda scores, mask: ops.where(~mask, -np.inf, scores),
    "transposed": lambda scores, mask: ops.move_axis(scores, 1, 2),
    "masked": lambda scores, mask: ops.where(mask, scores, -1e9),
}


@pytest.mark.parametrize("name", ADJUSTMENTS)
def test_a_softmax_between_two_products(name):
    program = rewritten(passes.recognize_attention, attention(ADJUSTMENTS[name]), *inputs())
    assert "Attention" in operators(program)
    assert not {"Dot", "Softmax"} & {*operators(program).split()}


def found(program):
    (node,) = (node for node in computed(program) if isinstance(node.op, ops.Attention))
    assert not {"Dot", "Softmax"} & {*operators(program).split()}
    return node


def guarded_by_nan(weights, scores):
    return ops.where(Fn.IS_NAN(weights), 0, weights)


def guarded_by_scores(weights, scores):
    return ops.where(~ops.reduce(~Fn.EQ(scores, -np.inf), Fn.OR, [-1], keep=True), 0, weights)


@pytest.mark.parametrize("guard", [guarded_by_nan, guarded_by_scores])
def test_as_pytorch_exports_grouped_heads(guard):
    def function(query, key, value, bias):
        key, value = (ops.reshape(ops.repeat(x, 3, 1), (12, 7, 9)) for x in (key, value))
        raw = ops.matmul(ops.reshape(query * 0.5, (12, 5, 9)), ops.move_axis(key, 1, 2) * 0.5)
        scores = ops.reshape(raw, (2, 6, 5, 7)) + bias
        return ops.matmul(ops.reshape(guard(ops.softmax(scores), scores), (12, 5, 7)), value)

    bias = floats(2, 1, 5, 7)
    bias[0, 0, 2] = -np.inf
    operands = floats(2, 6, 5, 9), floats(2, 2, 7, 9), floats(2, 2, 7, 9), bias
    node = found(rewritten(passes.recognize_attention, function, *operands))
    assert [x.shape for x in node.inputs[:3]] == [(4, 3, 5, 9), (4, 7, 9), (4, 7, 9)]


@pytest.mark.parametrize(("repeats", "heads"), [((3, 3), 2), ((3, 1), 6)])
def test_whole_attention_reads_a_head_once_if_keys_and_values_both_repeat_it(repeats, heads):
    def function(query, key, value, bias):
        key, value = (ops.repeat(x, n, 1) for x, n in zip((key, value), repeats, strict=True))
        return ops.attention(query, key, value, 0.5, bias)

    shared = (floats(2, 6 // count, 7, 9) for count in repeats)
    operands = floats(2, 6, 5, 9), *shared, floats(2, 1, 5, 7)
    node = found(rewritten(passes.recognize_attention, function, *operands))
    assert node.inputs[1].shape == (2, heads, 7, 9)


@pytest.mark.parametrize("queries", [1, 5])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_as_jax_exports_it(queries, dtype):
    def function(query, key, value, mask):
        return jax.nn.dot_product_attention(query, key, value, mask=mask)

    shapes = (2, queries, 6, 8), (2, 7, 2, 8), (2, 7, 2, 8)
    operands = *(floats(*shape).astype(dtype) for shape in shapes), floats(2, 1, queries, 7) < 1
    program = uf.read(jax.export.export(jax.jit(function))(*operands))
    for each in (*passes.CANONICALIZE, passes.recognize_attention):
        program = program.map(each)
    assert found(program).inputs[1].shape == (2, 2, 7, 8)
    atol = 3e-2 if dtype == "bfloat16" else 1e-5
    check(program, operands, [np.asarray(function(*operands))], atol=atol)


def test_a_tflite_composite():
    m = Sample()
    inner, shapes = m.subgraph(), [(1, 3, 4, 8), (1, 7, 4, 8), (1, 7, 4, 8), (1, 1, 3, 7)]
    *heads, mask = map(inner.input, shapes)
    query, key, value = (inner.operator("TRANSPOSE", [x, [0, 2, 1, 3]]) for x in heads)
    scores = inner.operator("BATCH_MATMUL", [inner.operator("MUL", [query, 0.3]), key], adj_y=True)
    capped = inner.operator(
        "MUL", [inner.operator("TANH", [inner.operator("DIV", [scores, 2.0])]), 2.0]
    )
    weights = inner.operator("SOFTMAX", [inner.operator("ADD", [capped, mask])], beta=1.0)
    inner.output(inner.operator("BATCH_MATMUL", [weights, value]))
    name = "odml.scaled_dot_product_attention"
    m.add("STABLEHLO_COMPOSITE", [*map(m.x, shapes)], name=name, decomposition_subgraph_index=inner)
    program = uf.read(m.build())
    expected = runner(program, "evaluate")(*m.arrays)
    for each in (*passes.CANONICALIZE, passes.recognize_attention):
        program = program.map(each)
    assert found(program).op.softcap == 2
    check(program, m.arrays, expected, atol=1e-5)


def test_a_float16_mask_that_hides_every_key_swamps_the_scores():
    def function(query, key, value, bias):
        return attention(lambda scores, _: scores + bias)(query, key, value, None)

    operands = [floats(2, 5, 9).astype("float16") for _ in "qkv"]
    bias = np.where(np.tri(5, k=-1), 0, -65504).astype("float16")
    found(rewritten(passes.recognize_attention, function, *operands, bias, atol=5e-3))


def mixed_heads(query, key, value, mask):
    weights = ops.softmax(ops.matmul(query, ops.move_axis(key, -1, -2)))
    return ops.matmul(ops.reshape(ops.move_axis(weights, 0, 1), (2, 5, 5)), value)


NEAR_MISSES = {
    "a softmax over the queries": attention(ADJUSTMENTS["plain"], axis=-2),
    "a mask that raises scores": attention(lambda scores, mask: ops.where(mask, scores, 5)),
    "a tanh without its factor": attention(lambda scores, mask: Fn.TANH(scores)),
    "a scale on the bias": attention(lambda scores, mask: (scores + ops.cast(mask, "float32")) * 2),
    "scores that move to another head": mixed_heads,
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    assert_unchanged(passes.recognize_attention, NEAR_MISSES[name], *inputs())
