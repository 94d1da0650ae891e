"""Resizing, one axis at a time.

First say where each element of the result lies in the input, as a float vector in which element
`i` of the input lies at `i`. Then take the `nearest` element, or `interpolate`. With fixed sizes,
the positions and the weights are constants.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ..ir import Dim, Fn, Value, dims, ops, types
from ..ir.types import FLOAT32, INT64


@dataclass(frozen=True)
class Axis:
    """An axis of `length` elements that is resized to `count`.

    Rounding ties depend on the order of the float operations, so each runtime's is kept. With
    a float scalar `scale`, an index is divided by it, as in ONNX Runtime. Without one, an index is
    multiplied by a float32 step, as in LiteRT.
    """

    length: Dim
    count: Dim
    scale: Value | None = None
    align_corners: bool = False
    """The first and the last elements stay where they are."""

    @property
    def index(self) -> Value:
        return ops.cast(ops.iota(self.count), FLOAT32 if self.scale is None else self.scale.dtype)

    @property
    def step(self) -> tuple[Dim, Dim]:
        """The distance between two elements of the result, as a numerator and a denominator."""
        if self.align_corners:
            return self.length - 1, dims.maximum(self.count - 1, 1)
        return self.length, self.count

    def to_input(self, index: Value) -> Value:
        span, steps = self.step
        if self.scale is None:
            return index * (ops.as_value(span, FLOAT32) / ops.as_value(steps, FLOAT32))
        return index * span / steps if self.align_corners else index / self.scale

    def positions(self, *, half_pixel: bool = False) -> Value:
        """Map the output's positions to the input's.

        With `half_pixel`, cells' centers are mapped.
        """
        return self.to_input(self.index + 0.5) - 0.5 if half_pixel else self.to_input(self.index)


def nearest(x: Value, axis: int, rounded: Value) -> Value:
    """The elements at positions that are whole already. Those outside take the edge."""
    return ops.take(x, ops.cast(rounded, INT64), axis)


@dataclass(frozen=True)
class Filter:
    """The weight of an element by its distance, which is zero from `radius` on."""

    radius: int
    weight: Callable[[Value], Value]

    def taps(self, at: Value, stretch: Value | None = None) -> tuple[Value, Value]:
        """The int64 indices around each position and their weights, on a new last axis."""
        reach: Dim = self.radius
        if stretch is not None:
            (reach,) = ops.as_dims(ops.cast(Fn.CEIL(stretch * self.radius), INT64))
        offsets, below = ops.iota(2 * reach) - (reach - 1), Fn.FLOOR(at)[..., None]
        distance = Fn.ABS(ops.cast(offsets, at.dtype) - (at[..., None] - below))
        weights = self.weight(distance if stretch is None else distance / stretch)
        return ops.cast(below, INT64) + offsets, weights


LINEAR = Filter(1, lambda distance: Fn.MAX(1 - distance, 0))


def cubic(a: float = -0.75) -> Filter:
    """Keys' cubic convolution, whose slope at a distance of 1 is `a`."""

    def weight(d: Value) -> Value:
        near = ((a + 2) * d - (a + 3)) * d * d + 1
        far = ((a * d - 5 * a) * d + 8 * a) * d - 4 * a
        return ops.where(d <= 1, near, ops.where(d < 2, far, 0))

    return Filter(2, weight)


def interpolate(
    x: Value,
    axis: int,
    at: Value,
    filter: Filter = LINEAR,
    *,
    stretch: Value | None = None,
    exclude_outside: bool = False,
    up_to_ceiling: bool = False,
) -> Value:
    """Filter an axis of floats at these positions. Elements outside take the edge, or are left out.

    A scalar `stretch` above 1 widens the filter, against aliasing. With `up_to_ceiling`, no element
    past a position's ceiling is read, so a weight of zero there spreads no NaN.
    """
    axis, wide = ops.normalize_axis(axis, x.rank), ops.cast(x, types.accumulator(x.dtype))
    indices, weights = filter.taps(at, stretch)
    if up_to_ceiling:
        indices = Fn.MIN(indices, ops.cast(Fn.CEIL(at), INT64)[..., None])
    if exclude_outside:
        weights = ops.where((indices >= 0) & (indices < x.shape[axis]), weights, 0)
    if exclude_outside or stretch is not None:
        total = ops.reduce(weights, Fn.ADD, [1], keep=True)
        weights = weights / ops.where(Fn.EQ(total, 0), 1, total)
    weights = ops.cast(weights, wide.dtype)[(..., *[None] * (x.rank - 1 - axis))]
    if stretch is not None:
        result = ops.reduce(ops.take(wide, indices, axis) * weights, Fn.ADD, [axis + 1])
    else:  # a few terms fuse into one pass, where a reduction would store them all
        terms = [
            ops.take(wide, indices[:, tap], axis) * weights[:, tap]
            for tap in range(2 * filter.radius)
        ]
        result = sum(terms[1:], terms[0])
    return ops.cast(result, x.dtype)
