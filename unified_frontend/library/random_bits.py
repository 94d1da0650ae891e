"""Tensors of random bits from a state, laid out as XLA lays them out."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..errors import UnsupportedError
from ..ir import Dim, DType, Fn, Shape, Value, dims, ops, types
from . import random


def generate(state: Value, shape: Shape, dtype: DType, *, threefry: bool) -> tuple[Value, Value]:
    """The next state and the bits, by Threefry or else Philox. A state is a key, then a counter."""
    if state.dtype != np.uint64 or state.shape not in ((2,), (3,)):
        raise UnsupportedError(f"a state of {state.type}")
    if dtype.kind in "bc":
        raise UnsupportedError(f"random bits of type {dtype}")
    new_state, bits = (_threefry if threefry else _philox)(state, shape, types.bits(dtype) == 64)
    return new_state, ops.bitcast(ops.cast(bits, types.integer_like(dtype, signed=False)), dtype)


def _counted(start: Value, count: Dim) -> Value:
    return ops.cast(ops.iota(count), np.uint64) + start


def _threefry(state: Value, shape: Shape, is_wide: bool) -> tuple[Value, Value]:
    def draw(shape: Shape) -> tuple[Value, Sequence[Value]]:
        count = dims.product(shape)
        words = random.threefry(random.halves(state[0]), random.halves(_counted(state[1], count)))
        advanced = ops.concat([state[:1], state[1:2] + count, state[2:]], 0)
        return advanced, [ops.reshape(word, shape) for word in words]

    if is_wide:
        advanced, words = draw(shape)
        return advanced, random.joined(*words)
    # The two words of each counter are neighbours along the first even axis, or else the longest.
    sizes = shape or (1,)
    axis = _paired_axis(sizes)
    half = dims.ceil_div(sizes[axis], 2)
    advanced, words = draw((*sizes[:axis], half, *sizes[axis + 1 :]))
    pairs = ops.reshape(ops.stack(words, axis + 1), (*sizes[:axis], 2 * half, *sizes[axis + 1 :]))
    return advanced, ops.reshape(ops.slice_axis(pairs, axis, 0, sizes[axis]), shape)


def _paired_axis(shape: Shape) -> int:
    for axis, size in enumerate(shape):
        if size % 2 == 0 or len(shape) == 1:
            return axis
        if not dims.is_static(size):
            raise UnsupportedError("32-bit Threefry in a shape whose even sizes are not known")
    return shape.index(max(dims.as_ints(shape)))


def _philox(state: Value, shape: Shape, is_wide: bool) -> tuple[Value, Value]:
    """Draw bits by Philox. With a state of two words, the key is also the counter's high half."""
    size, has_high = dims.product(shape), state.shape == (3,)
    count = dims.ceil_div(size, 2 if is_wide else 4)
    low, high = _counted(state[1], count + 1), state[2 if has_high else 0]
    high = ops.cast(Fn.LT(low, state[1]), np.uint64) + high
    counter = [*random.halves(low[:-1]), *random.halves(high[:-1])]
    words = random.philox(random.halves(state[0]), counter)
    if is_wide:
        words = [random.joined(*words[:2]), random.joined(*words[2:])]
    stream = ops.reshape(ops.stack(words, 1), [count * len(words)])
    advanced = ops.concat([state[:1], low[-1:], high[-1:]][: 2 + has_high], 0)
    return advanced, ops.reshape(ops.slice_axis(stream, 0, 0, size), shape)
