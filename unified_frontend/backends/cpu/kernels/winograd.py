"""3x3 convolutions by Winograd's F(4x4, 3x3), with a quarter of the multiplications.

Each 6x6 patch of the input is transformed, its 36 places are multiplied by the transformed weights
as 36 matmuls over the channels, and the results are transformed into 4x4 outputs. Those weights are
four times as large. A small image does not repay reading them, and takes F(2x2, 3x3) instead.

The transforms mix all the pixels of a patch, so each output's error is relative to the largest of
them. An output whose own window is far smaller than its patch, as beside a fill value of 1e20, is
computed again by the plain sum. So is every output of a patch with a NaN or an infinity.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from tvm import tirx

from ....codegen import scalars
from ....codegen.expressions import (
    Expr,
    Index,
    Int,
    Point,
    Position,
    ceil_divided,
    greatest,
    int64,
    lane_count,
    lanes,
    least,
    product,
    splat,
    unravel,
)
from ....codegen.kernel import Kernel, Memory
from ....ir import Array, Dim, Fn, TensorType, Value, WindowAxis, dims, ops
from ....ir.types import FLOAT32
from ....plan import Packed
from ..work import estimate, fewest
from .group import Group
from .prefetching import FEW_TILES, READING, prefetch_share
from .reductions import across_lanes, fold
from .tiles import Arithmetic, Tile, pack_panels

_TYPICAL_SIDE = 256  # of an image with a dynamic shape
_MOST_SPREAD = 128  # the magnitude of a patch over that of a window
_LARGEST_PATCH = 1e34  # the magnitude up to which no transform overflows


class _Form:
    """Toom-Cook's three transforms, for these points and infinity."""

    def __init__(self, *points: float, transforming: int) -> None:
        """`transforming` is the cost of a patch's channel, in multiplications."""
        at, self.transforming = np.array(points), transforming
        self.side, self.stride = len(at) + 1, len(at) - 1
        """The size of a patch, and of its outputs."""
        self.places = self.side**2
        self.center = range(min(2, self.stride - 1), self.stride)
        """Each window of a patch has a pixel in these rows and columns."""
        others = [np.delete(at, i) for i in range(len(at))]
        rows = (np.append(np.poly(roots)[::-1], 0) for roots in others)
        self.data = np.array([*rows, np.poly(at)[::-1]])
        scales = np.prod(at[:, None] - others, axis=1)
        self.weights = np.vstack([np.vander(at, 3, increasing=True) / scales[:, None], [0, 0, 1]])
        powers = np.vander(at, self.stride, increasing=True)
        self.output = np.vstack([powers, np.eye(self.stride)[-1]]).T

    def patches(self, sizes: Sequence[int]) -> int:
        return math.prod(-(-size // self.stride) for size in sizes)


_FORMS = (
    _Form(0, 0.625, -0.625, 1.5, -1.5, transforming=700),  # These round less than 1 and 2.
    _Form(0, 1, -1, transforming=280),
)


def _best_form(op: ops.Conv, x: Value, weights: Value) -> _Form | None:
    """The form with the least cost, if that is well under the plain convolution's."""
    sizes = _typical(_phase_sizes(op, x))
    batch = fewest(x.shape[0], *(axis.dilation for axis in op.window))
    inputs, outputs = dims.as_ints(weights.shape[2:])

    def cost(form: _Form) -> int:
        patches = batch * form.patches(sizes)
        multiplying = form.places * max(patches + 2, READING) * inputs * outputs
        return multiplying + form.transforming * patches * (inputs + outputs)

    plain = 9 * max(batch * math.prod(sizes), READING) * inputs * outputs
    fitting = (form for form in _FORMS if form.stride <= min(sizes) and cost(form) < 0.8 * plain)
    return min(fitting, key=cost, default=None)


def pays_off(op: ops.Conv, x: Value, weights: Value) -> bool:
    axes = [replace(axis, dilation=1) for axis in op.window]
    if axes != [WindowAxis(3)] * 2 or op.groups > 1 or x.dtype != FLOAT32:
        return False
    return bool(weights.made_by(ops.Constant) and _best_form(op, x, weights))


def _phase_sizes(op: ops.Conv, x: Value) -> list[Dim]:
    """A dilated convolution is a plain one on each **phase**: every second pixel, say."""
    sizes = zip(op.window.output_shape(x.shape[1:3]), op.window, strict=True)
    return [dims.ceil_div(size, axis.dilation) for size, axis in sizes]


def _typical(sizes: Sequence[Dim]) -> list[int]:
    return [estimate(size, unknown=_TYPICAL_SIDE) for size in sizes]


def _combined(kernel: Kernel, matrix: Array, xs: Sequence[Expr]) -> list[Expr]:
    """`matrix @ xs`, without the products by 0 and 1."""
    xs = [kernel.let(x) for x in xs]

    def row(coefficients: Array) -> Expr:
        pairs = sorted(zip(coefficients, xs, strict=True), key=lambda pair: pair[0] != 1)
        terms = [x if c == 1 else x * scalars.like(x, c) for c, x in pairs if abs(c) > 1e-12]
        return functools.reduce(lambda total, term: term + total, terms)

    return list(map(row, matrix))


def _transformed_weights(array: Array, transform: Array, columns: int) -> Array:
    both_ways = np.kron(transform, transform).astype(np.float32)
    panels = pack_panels(array.reshape(9, *array.shape[2:]), columns, 1)[..., 0]
    return (both_ways @ panels.reshape(9, -1)).reshape(len(both_ways), *panels.shape[1:])


def _largest_weights(array: Array) -> Array:
    """The largest magnitude of a weight, for each input channel."""
    return np.asarray(np.abs(array).max((0, 1, 3)))


def _number(value: float) -> Expr:
    return scalars.number(value, FLOAT32)


def write_winograd(group: Group, op: ops.Conv, x: Value, weights: Value) -> None:
    _Winograd(group, op, x, weights).write()


def _block_size(patches: int, cached: int, weights: int) -> int:
    """Enough patches to repay reading the weights, and few enough to stay in the cache."""
    fitting = max(cached, 48 if weights > 2**13 else 24)
    return -(-patches // max(round(patches / fitting), 1))


class _Winograd:
    """The patches go through in blocks. A patch's `slot` is its number in its block.

    An element's magnitude is `|x|` times its channel's largest weight. That of a window or a patch
    is the largest in it.
    """

    def __init__(self, group: Group, op: ops.Conv, x: Value, weights: Value) -> None:
        self.group, self.kernel, self.x, self.weights = group, group.kernel, x, weights
        form = _best_form(op, x, weights)
        assert form is not None
        self.form, self.side, self.stride = form, form.side, form.stride
        sizes, self.dilations = _phase_sizes(op, x), [axis.dilation for axis in op.window]
        self.input_sizes = self.kernel.shape(x.shape[1:3])
        pairs = zip(self.input_sizes, self.dilations, strict=True)
        self.output_sizes = [self.kernel.let(size - 2 * gap) for size, gap in pairs]
        self.sizes = [*map(self.kernel.let, map(ceil_divided, self.output_sizes, self.dilations))]
        self.may_be_small = not dims.is_static(*sizes) or self.dilations != [1, 1]
        """Whether a patch may reach past the input, where it reads the last element again."""
        self.inputs, self.outputs = dims.as_ints(weights.shape[2:])
        cells = (self.kernel.let(ceil_divided(size, self.stride)) for size in self.sizes)
        self.grid = [self.kernel.size(x.shape[0]), *cells, *self.dilations]
        per_image = form.patches(_typical(sizes)) * math.prod(self.dilations)
        cached = group.cpu.cache_bytes // 2 // (4 * form.places * (self.inputs + self.outputs))
        self.block = _block_size(fewest(x.shape[0]) * per_image, cached, self.inputs * self.outputs)
        self.by_blocks = -(-fewest(x.shape[0]) * per_image // self.block) not in (1, 3)
        """Whether threads share the blocks, and not the work within each, which suits any batch."""
        self.tile = tile = Tile.choose(group.cpu, Arithmetic(FLOAT32), self.block, self.outputs)
        self.panels, self.strips = -(-self.outputs // tile.columns), -(-self.block // tile.rows)
        self.product_shape = [self.strips * tile.rows, self.panels * tile.columns]
        pack = functools.partial(_transformed_weights, transform=form.weights, columns=tile.columns)
        packed = TensorType(FLOAT32, (self.form.places, self.panels, self.inputs, tile.columns))
        self.matrices = self.kernel.input(Packed(weights, packed, "winograd", pack))
        by_channel = TensorType(FLOAT32, (self.inputs,))
        self.largest = self.kernel.input(Packed(weights, by_channel, "largest", _largest_weights))

    def write(self) -> None:
        group, kernel, block = self.group, self.kernel, self.block
        patches, by_blocks = product(self.grid), self.by_blocks
        skew = group.cpu.lanes()  # so that the places do not share a set of the cache
        with kernel.loop((patches + block - 1) // block, parallel=by_blocks) as number:
            first = kernel.let(number * block)
            present = kernel.let(least(patches - first, block))
            data = kernel.scratch(FLOAT32, self.form.places, block * self.inputs + skew)
            products = kernel.scratch(
                FLOAT32, self.form.places, math.prod(self.product_shape) + skew
            )
            is_even = kernel.scratch("bool", block)
            with kernel.loop(present, parallel=not by_blocks) as slot:
                is_even[slot] = self._read_patch(first + slot, data, slot)
            with kernel.loop(self.form.places, parallel=not by_blocks) as place:
                self._multiply(place, present, data, products)
            with kernel.loop(present, parallel=not by_blocks) as slot:
                self._write(first + slot, products, slot, is_even[slot])

    def _corner(self, patch: Int) -> tuple[Point, Point]:
        """A patch's first pixel, and by how many it was moved back to stay inside the image."""
        let, (image, *numbers) = self.kernel.let, unravel(patch, self.grid)
        corner, moved = [let(image)], []
        for axis, (size, gap) in enumerate(zip(self.sizes, self.dilations, strict=True)):
            cell, phase = numbers[axis::2]
            start = let(least(cell * self.stride, greatest(size - self.stride, 0)))
            corner.append(let(start * gap + phase))
            moved.append(let(cell * self.stride - start))
        return corner, moved

    def _pixel(self, at: Point, row: Int, column: Int) -> Point:
        """A pixel of the patch whose corner is `at`."""
        return [at[0], at[1] + row * self.dilations[0], at[2] + column * self.dilations[1]]

    def _input(self, at: Point, row: Int, column: Int, channels: Position) -> Expr:
        image, *place = self._pixel(at, row, column)
        if self.may_be_small:
            place = [least(i, size - 1) for i, size in zip(place, self.input_sizes, strict=True)]
        return self.group.wide(self.x, [image, *place, channels])

    def _read_patch(self, patch: Int, data: Memory, slot: Int) -> Expr:
        """Transform a patch, and tell whether all its outputs are sure to be accurate.

        The test is quick: a sum bounds the patch from above, and a pixel each window from below.
        """
        kernel, (at, _) = self.kernel, self._corner(patch)
        zeros = splat(_number(0), min(self.group.lanes, self.inputs))
        whole = kernel.variable(zeros)
        centers = {
            (i, j): kernel.variable(zeros) for i in self.form.center for j in self.form.center
        }

        def read(channels: Position) -> None:
            sizes, weight = self._read(at, data, slot, channels), kernel.let(self.largest[channels])
            whole.value = scalars.combine(kernel, Fn.MAX, whole.value, kernel.let(sizes * weight))
            for (i, j), center in centers.items():
                element = self._input(at, i, j, channels)
                center.value = tirx.Max(tirx.abs(element) * weight, center.value)

        self.group.sweep([self.inputs], lambda index: read(*index))
        total, *pixels = (across_lanes(kernel, Fn.MAX, x.value) for x in (whole, *centers.values()))
        return self._is_accurate(total, functools.reduce(tirx.Min, pixels))

    def _is_accurate(self, patch: Expr, window: Expr) -> Expr:
        """Judge by the magnitudes of a patch and of a window in it. NaN is not accurate."""
        is_close = patch <= window * _number(_MOST_SPREAD)
        return self.kernel.let(tirx.And(is_close, patch < _number(_LARGEST_PATCH)))

    def _read(self, at: Point, data: Memory, slot: Int, channels: Position) -> Expr:
        """Transform some channels of a patch, and give the sum of `|x|` for each."""
        kernel, count = self.kernel, lane_count(channels)
        half, vector = kernel.scratch(FLOAT32, self.side, self.side, count), lanes(0, count)
        sizes = kernel.variable(splat(_number(0), count))
        with kernel.loop(self.side) as j:
            column = [self._input(at, i, j, channels) for i in range(self.side)]
            sizes.value = functools.reduce(tirx.Add, map(tirx.abs, column)) + sizes.value
            for k, value in enumerate(_combined(kernel, self.form.data, column)):
                half.store([k, j, vector], value)
        with kernel.loop(self.side) as i:
            row = [half([i, j, vector]) for j in range(self.side)]
            for j, value in enumerate(_combined(kernel, self.form.data, row)):
                matrix = data.row(i * self.side + j).reshaped([self.block, self.inputs])
                matrix.store([slot, channels], value)
        return sizes.value

    def _multiply(self, place: Int, present: Int, data: Memory, products: Memory) -> None:
        kernel, tile = self.kernel, self.tile
        with kernel.loops([self.panels, (present + tile.rows - 1) // tile.rows]) as (panel, strip):
            rows, top = data.row(place).reshaped([self.block, self.inputs]), strip * tile.rows
            lefts = [rows.row(kernel.let(least(top + i, present - 1))) for i in range(tile.rows)]
            into = products.row(place).reshaped(self.product_shape)
            into = into.shifted(top * self.product_shape[1] + panel * tile.columns)
            right = self.matrices.row(place).row(panel)
            are_few = self.strips <= FEW_TILES
            fetch = (
                prefetch_share(self.group.cpu, right, strip, self.strips, are_few=are_few)
                if self.group.streams
                else None
            )
            tile.multiply(kernel, Arithmetic(FLOAT32), [self.inputs], lefts, right, into, fetch)

    def _write(self, patch: Int, products: Memory, slot: Int, is_even: Expr) -> None:
        kernel, (at, moved) = self.kernel, self._corner(patch)

        def element(place: Int, channels: Position) -> Expr:
            return products.row(place).reshaped(self.product_shape)([slot, channels])

        is_uneven, terms = (
            kernel.let(tirx.Not(is_even)),
            kernel.scratch("int64", self.stride, self.stride),
        )
        with kernel.when(is_uneven):
            self._find_spoiled(at, terms)

        rests = (size - start for size, start in zip(self.output_sizes, at[1:], strict=True))
        counts = map(ceil_divided, rests, self.dilations)
        ends = [kernel.let(least(count, self.stride)) for count in counts]

        def write(channels: Position) -> None:
            count = lane_count(channels)
            totals = kernel.scratch(FLOAT32, self.stride, self.side, count)
            self._transform_back(lambda place: element(place, channels), totals, count)
            with kernel.when(is_uneven), kernel.loop(self.stride**2) as output:
                i, j = unravel(output, [self.stride, self.stride])
                with kernel.when(terms([i, j]) >= 0):
                    total = self._convolve(self._pixel(at, i, j), channels, terms([i, j]))
                    totals.store([i, j, lanes(0, count)], total)
            with (
                kernel.loop(ends[0] - moved[0], start=moved[0]) as i,
                kernel.loop(ends[1] - moved[1], start=moved[1]) as j,
            ):
                index = [*self._pixel(at, i, j), channels]
                self.group.write(index, totals([i, j, lanes(0, count)]))

        self.group.sweep([self.outputs], lambda index: write(*index))

    def _transform_back(self, element: Callable[[Int], Expr], totals: Memory, count: int) -> None:
        kernel, vector = self.kernel, lanes(0, count)
        with kernel.loop(self.side) as j:
            column = [element(i * self.side + j) for i in range(self.side)]
            for k, value in enumerate(_combined(kernel, self.form.output, column)):
                totals.store([k, j, vector], value)
        with kernel.loop(self.stride) as i:
            row = [totals([i, j, vector]) for j in range(self.side)]
            for j, value in enumerate(_combined(kernel, self.form.output, row)):
                totals.store([i, j, vector], value)

    def _find_spoiled(self, at: Point, terms: Memory) -> None:
        """For each output, how many input channels to sum again, or -1 if it is accurate.

        A window of zeros, which is common after a relu, needs none.
        """
        kernel = self.kernel
        pixels, whole = kernel.scratch(FLOAT32, self.side, self.side), kernel.variable(_number(0))
        with kernel.loop(self.form.places) as place:
            i, j = unravel(place, [self.side, self.side])

            def term(index: Index) -> Expr:
                element = self._input(at, i, j, index[0])
                return tirx.abs(element) * self.largest(index)

            pixels[place] = fold(self.group, Fn.MAX, _number(0), [self.inputs], term)
            whole.value = scalars.combine(kernel, Fn.MAX, whole.value, pixels[place])
        with kernel.loop(self.stride**2) as output:
            i, j = unravel(output, [self.stride, self.stride])
            taps = (pixels([i + row, j + column]) for row in range(3) for column in range(3))
            window = kernel.let(functools.reduce(tirx.Max, taps))
            is_zero = tirx.And(tirx.EQ(window, _number(0)), whole.value < _number(np.inf))
            count = tirx.Select(is_zero, int64(0), int64(self.inputs))
            terms[output] = tirx.Select(self._is_accurate(whole.value, window), int64(-1), count)

    def _convolve(self, at: Point, channels: Position, inputs: Int) -> Expr:
        """Compute one output by the plain sum, with a total for each column to hide the latency."""
        kernel, wide = self.kernel, self.group.wide
        totals = [kernel.variable(splat(_number(0), lane_count(channels))) for _ in range(3)]
        with kernel.loop(3 * inputs) as term:
            row, channel = unravel(term, [3, self.inputs])
            for column, total in enumerate(totals):
                element = self._input(at, row, column, channel)
                total.value += element * wide(self.weights, [row, column, channel, channels])
        return functools.reduce(tirx.Add, (total.value for total in totals))
