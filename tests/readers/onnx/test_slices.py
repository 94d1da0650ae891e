"""Slices whose bounds the call gives, and the sizes that a reader can tell from them."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unified_frontend as uf
from tests.readers.onnx.models import agree, by_runtime, floats, ints, model_of
from tests.support import BUILDS, assert_same, runner

SLICE = "y = Slice(x, start, end, zero, step)"
NEAR = st.integers(-8, 8)
# With a negative step, ONNX Runtime reads the largest int32 and int64 as "to the start".
BOUNDS = NEAR | st.sampled_from([-(2**63), -(2**31), 2**31, 2**62])


@functools.cache
def open_slices():
    feed = {"x": floats(5), "start": ints(0), "end": ints(0), "step": ints(1)}
    model = model_of(SLICE, feed, shapes={"x": ["n"]}, zero=ints(0))
    return model, [runner(model, via) for via in BUILDS]


@pytest.mark.slow
@settings(max_examples=300)
@given(st.integers(0, 5), BOUNDS, BOUNDS, st.sampled_from([1, 2, -1, -2, 7, -7]), st.booleans())
def test_bounds_mean_the_same_as_inputs_and_as_constants(length, start, end, step, is_open):
    x, (model, builds) = floats(length), open_slices()
    bounds = {"start": ints(start), "end": ints(end), "step": ints(step)}
    expected = by_runtime(model, {"x": x, **bounds})
    for build in builds:
        assert_same(build(x, *bounds.values()), expected)
    fixed = model_of(
        SLICE, {"x": x}, shapes={"x": ["n"]} if is_open else {}, zero=ints(0), **bounds
    )
    assert_same(runner(fixed, "evaluate")(x), expected)


def test_a_slice_of_one_is_empty_past_the_end():
    feeds = ({"x": floats(4, 2), "i": ints(i)} for i in (0, 3, 4, -1, -2, -9))
    agree("_j = Add(i, one) y = Slice(x, i, _j)", *feeds, one=ints(1))


def test_a_slice_of_one_can_be_a_bound_or_a_size():
    nodes = """
        _j = Add(i, one) _n = Slice(rows, i, _j) _end = Add(_n, one)
        row = Slice(x, _n, _end)
        _shape = Concat<axis=0>(_end, one) filled = ConstantOfShape(_shape)
        flat = Squeeze(row)"""
    feeds = ({"x": floats(3, 2), "rows": ints(0, 2, 1), "i": ints(i)} for i in (0, 1))
    model = agree(nodes, *feeds, one=ints(1))
    with pytest.raises(uf.InputError):
        model(floats(3, 2), ints(0, 2, 1), ints(3))


def test_the_last_step_of_an_open_axis_can_be_squeezed():
    nodes = "_last = Slice(x, start, end, one) y = Squeeze(_last)"
    constants = {"start": ints(-1), "end": ints(2**63 - 1), "one": ints(1)}
    agree(
        nodes,
        {"x": floats(2, 5, 3)},
        {"x": floats(2, 1, 3)},
        shapes={"x": (2, "t", 3)},
        **constants,
    )


@pytest.mark.slow
def test_crops_in_a_loop_as_tf2onnx_writes_them():
    nodes = """
        _count = Size(owners)
        y = Loop(_count, yes) <body = crop (int64 i, bool go) => (bool again, float[] patch) {
            again = Identity(go)
            from = Unsqueeze(i, zero) to = Add(from, one)
            owner = Slice(owners, from, to) next = Add(owner, one)
            image = Slice(x, owner, next, zero)
            box = Slice(boxes, from, to, zero) roi = Reshape(box, four)
            outer = Shape<end=2>(image) sizes = Concat<axis=0>(outer, size)
            low = Slice(roi, zero, two) high = Slice(roi, two, four)
            whole = Concat<axis=0>(zeros, low, ones, high)
            resized = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize">(
                image, whole, , sizes)
            patch = Squeeze(resized, zero)
        }>"""
    boxes = np.float32([[0, 0, 1, 1], [0.1, 0.2, 0.7, 0.9], [0.5, 0, 0.9, 0.4]])
    agree(
        nodes,
        {"x": floats(2, 3, 6, 6), "boxes": boxes, "owners": ints(1, 0, 1)},
        shapes={"boxes": ("n", 4), "owners": ("n",)},
        yes=True,
        zero=ints(0),
        one=ints(1),
        two=ints(2),
        four=ints(4),
        size=ints(3, 2),
        zeros=np.zeros(2, "f"),
        ones=np.ones(2, "f"),
    )


@pytest.mark.slow
def test_pieces_of_a_split_into_ones_as_pytorch_repeats_them():
    nodes = """
        _n = Shape(repeats) _ones = ConstantOfShape<value = int64[1] {1}>(_n)
        _counts = SplitToSequence(repeats, _ones) _rows = SplitToSequence(x, _ones)
        _trips = Size(repeats) _none = SequenceEmpty()
        _all = Loop(_trips, yes, _none) <body = repeat (int64 i, bool go, seq(float[]) old)
            => (bool again, seq(float[]) new) {
            again = Identity(go)
            count = SequenceAt(_counts, i) row = SequenceAt(_rows, i)
            shape = Concat<axis=0>(count, width) copies = Expand(row, shape)
            new = SequenceInsert(old, copies)
        }>
        y = ConcatFromSequence<axis=0>(_all)"""
    feeds = ({"x": floats(len(r), 2), "repeats": ints(*r)} for r in ([2, 0, 3], [1, 4]))
    agree(nodes, *feeds, shapes={"x": ("n", 2), "repeats": ("n",)}, yes=True, width=ints(2))
