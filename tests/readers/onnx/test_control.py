"""Branches, loops, sequences and optionals."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import unified_frontend as uf
from tests.readers.onnx.models import agree, floats, ints, model_of


def test_branches_read_outer_values_and_differ_in_size():
    agree(
        """
        _negated = Neg(x)
        y = If(flag) <
            then_branch = yes () => (float[?] a) { a = Concat<axis=0>(x, _negated) },
            else_branch = no () => (float[?] b) <float[1] w = {2.0}> { b = Mul(x, w) }>
        """,
        {"x": floats(3), "flag": True},
        {"x": floats(3), "flag": False},
    )


def test_loops():
    agree(
        """
        total, partial = Loop(count, "", x) <body = counted (int64 i, bool go, float[2] sum)
            => (bool again, float[2] next, float[2] row) {
            again = Identity(go)
            next = Add(sum, x)
            row = Mul(next, next)
        }>
        grown, sizes = Loop("", flag, x) <body = growing (int64 i, bool go, float[?] items)
            => (bool again, float[?] more, int64 size) {
            more = Concat<axis=0>(items, x)
            size = Size(more)
            again = Less(size, count)
        }>
        """,
        {"x": floats(2), "count": np.int64(7), "flag": True},
        {"x": floats(2), "count": np.int64(0), "flag": False},
    )


def test_scan_along_any_axis_in_either_direction():
    agree(
        """
        last, rows = Scan(start, x) <num_scan_inputs=1, scan_input_axes=[1],
            scan_input_directions=[1], scan_output_axes=[-1], scan_output_directions=[1],
            body = step (float[2] sum, float[2] column) => (float[2] next, float[2] row) {
                next = Add(sum, column)
                row = Identity(next)
            }>
        """,
        {"start": floats(2), "x": floats(2, 5)},
        {"start": floats(2), "x": floats(2, 1)},
        shapes={"x": [2, "steps"]},
    )


def test_a_sequence_of_known_length_costs_nothing():
    model = model_of(
        """
        _parts = SplitToSequence<keepdims=0>(x)
        _fewer = SequenceErase(_parts)
        y = SequenceAt(_fewer, last)
        """,
        {"x": floats(3, 2)},
        last=np.int64(-1),
    )
    assert len(uf.read(model).main.body.nodes) <= 2


@pytest.mark.slow
def test_sequences_whose_length_the_call_decides():
    agree(
        """
        length = SequenceLength(items)
        picked = SequenceAt(items, position)
        more = SequenceInsert(items, x, position)
        fewer = SequenceErase(items, position)
        joined = ConcatFromSequence<axis=1>(more)
        pieces = SplitToSequence<axis=1>(joined, two)
        doubled = SequenceMap(items) <body = each (float[2, ?] a) => (float[2, ?] b) {
            b = Add(a, a)
        }>
        """,
        {"items": [floats(2, 3), floats(2, 1), floats(2, 2)], "x": floats(2, 5), "position": -2},
        {"items": [floats(2, 1)], "x": floats(2, 5), "position": 0},
        shapes={"items": [2, None]},
        two=np.int64(2),
    )


@pytest.fixture(scope="module")
def with_containers():
    model = model_of(
        "has = OptionalHasElement(x) same = Identity(x) last = SequenceAt(items, end)",
        {"items": [floats(2)]},
        end=np.int64(-1),
    )
    vector = helper.make_tensor_type_proto(TensorProto.FLOAT, [2])
    model.graph.input.append(helper.make_value_info("x", helper.make_optional_type_proto(vector)))
    return uf.compile(model)


def test_optionals(with_containers):
    x = floats(2)
    assert with_containers([x], None)[:2] == (False, None)
    has, same, _ = with_containers([x], x)
    assert has and np.array_equal(same, x)


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (floats(2), "takes a list"),
        ([floats(3)], r"got float32\[3\]"),
        ([ints(1, 2)], "got int64"),
        ([], "out of range"),
    ],
)
def test_a_bad_sequence_is_an_input_error(with_containers, items, message):
    with pytest.raises(uf.InputError, match=message):
        with_containers(items, None)
