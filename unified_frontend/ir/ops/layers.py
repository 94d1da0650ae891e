"""The composites of neural networks: activations and normalizations."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ...errors import ensure
from .. import types
from ..graph import Composite, Op, Operand, Value
from ..window import Window
from .elementwise import Fn, clamp, where
from .movement import conform, normalize_axes, normalize_axis
from .pointwise import as_value, cast
from .reductions import mean, reduce, reduce_window


def _widened(x: Value) -> Value:
    ensure(types.is_float(x.dtype), f"expected floats, not {x.type}")
    return cast(x, types.accumulator(x.dtype))


@dataclass(frozen=True)
class Activation(Composite):
    """An elementwise composite."""

    is_pointwise = True

    def formula(self, x: Value) -> Value:
        raise NotImplementedError

    def decompose(self, x: Value) -> Value:
        return cast(self.formula(cast(x, types.accumulator(x.dtype))), x.dtype)


@dataclass(frozen=True)
class Clip(Activation):
    """ReLU, ReLU6 and other clips to fixed bounds. It keeps NaN, and may keep -0."""

    low: float = -math.inf
    high: float = math.inf

    @property
    def bounds(self) -> list[tuple[Fn, float]]:
        """Each side that is not open, with the function that applies it."""
        sides = (Fn.MAX, self.low, -math.inf), (Fn.MIN, self.high, math.inf)
        return [(fn, bound) for fn, bound, unbounded in sides if bound != unbounded]

    def formula(self, x: Value) -> Value:
        return clamp(x, self.low, self.high)

    def simplify(self, x: Value) -> Value | None:
        if not types.is_float(x.dtype):
            lowest, highest = types.limits(x.dtype)
            x = Fn.MAX(x, min(self.low, highest)) if self.low > lowest else x
            return Fn.MIN(x, max(self.high, lowest)) if self.high < highest else x
        return x if self == Clip() else None


def clip(x: Value, low: float = -math.inf, high: float = math.inf) -> Value:
    return Clip(low, high)(x)


def relu(x: Value) -> Value:
    return clip(x, 0)


@dataclass(frozen=True)
class LeakyRelu(Activation):
    slope: float

    def formula(self, x: Value) -> Value:
        return where(x < 0, x * self.slope, x)


def leaky_relu(x: Value, slope: float) -> Value:
    return LeakyRelu(slope)(x)


@dataclass(frozen=True)
class Gelu(Activation):
    approximate: bool = False

    def formula(self, x: Value) -> Value:
        """Compute GELU without `1 + tanh` and `1 + erf`, which cancel for negative `x`."""
        if self.approximate:
            return x * Fn.SIGMOID(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
        return 0.5 * x * Fn.ERFC(x * -math.sqrt(0.5))


def gelu(x: Value, *, approximate: bool = False) -> Value:
    return Gelu(approximate)(x)


@dataclass(frozen=True)
class Silu(Activation):
    def formula(self, x: Value) -> Value:
        return x * Fn.SIGMOID(x)


def silu(x: Value) -> Value:
    return Silu()(x)


def hard_sigmoid(x: Value, slope: float = 1 / 6, offset: float = 0.5) -> Value:
    return clip(x * slope + offset, 0, 1)


def hard_swish(x: Value) -> Value:
    return x * hard_sigmoid(x)


def elu(x: Value, alpha: float = 1.0) -> Value:
    return where(x < 0, Fn.EXPM1(x) * alpha, x)


def softplus(x: Value) -> Value:
    return Fn.MAX(x, 0) + Fn.LOG1P(Fn.EXP(-Fn.ABS(x)))


@dataclass(frozen=True)
class Softmax(Composite):
    axis: int
    log: bool = False

    is_reduction = True

    def in_layout(self, order: Sequence[int]) -> Op:
        return replace(self, axis=order.index(self.axis))

    def decompose(self, x: Value) -> Value:
        wide = _widened(x)
        shifted = wide - reduce(wide, Fn.MAX, [self.axis], keep=True)
        powers = Fn.EXP(shifted)
        if not self.log:
            powers = cast(cast(powers, x.dtype), wide.dtype)
            total = reduce(powers, Fn.ADD, [self.axis], keep=True)
            if x.dtype != wide.dtype:
                # ONNX's and JAX's definitions round the sum. So does this, unless it overflows.
                rounded = cast(cast(total, x.dtype), wide.dtype)
                total = where(rounded < math.inf, rounded, total)
            return cast(powers / total, x.dtype)
        # Adding the greatest element's 1 to the others would round a small logarithm to zero.
        is_peak = Fn.EQ(shifted, 0)
        peaks = reduce(cast(is_peak, wide.dtype), Fn.ADD, [self.axis], keep=True)
        others = reduce(where(is_peak, 0, powers), Fn.ADD, [self.axis], keep=True)
        return cast(shifted - Fn.LOG1P(others + (peaks - 1)), x.dtype)


def softmax(x: Value, axis: int = -1, *, log: bool = False) -> Value:
    ensure(types.is_float(x.dtype), f"a softmax of {x.type}")
    return Softmax(normalize_axis(axis, x.rank), log)(x)


@dataclass(frozen=True)
class Normalize(Composite):
    """Layer normalization without its scale and bias, or RMS normalization if not `centered`."""

    axes: tuple[int, ...]
    epsilon: float
    centered: bool = True

    is_reduction = True

    def in_layout(self, order: Sequence[int]) -> Op:
        return replace(self, axes=tuple(sorted(map(order.index, self.axes))))

    def decompose(self, x: Value) -> Value:
        wide = _widened(x)
        if self.centered:
            wide = wide - mean(wide, self.axes, keep=True)
        variance = mean(wide * wide, self.axes, keep=True)
        return cast(wide * Fn.RSQRT(variance + self.epsilon), x.dtype)


def normalize(x: Value, axes: Iterable[int], epsilon: float, *, centered: bool = True) -> Value:
    ensure(types.is_float(x.dtype), f"a normalization of {x.type}")
    return Normalize(tuple(sorted(normalize_axes(axes, x.rank))), epsilon, centered)(x)


def per_channel(vector: Value, x: Value, axis: int) -> Value:
    """Shape a vector to broadcast along one axis of `x`. A scalar stays as it is."""
    if vector.rank == 0:
        return vector
    ensure(vector.rank == 1, f"expected one value per channel, not {vector.type}")
    axis = normalize_axis(axis, x.rank)
    vector = vector if vector.shape == (1,) else conform(vector, [x.shape[axis]])
    return vector[(slice(None), *[None] * (x.rank - 1 - axis))]


def local_response_norm(
    x: Value, axis: int, size: int, alpha: float, beta: float, bias: float
) -> Value:
    """`x / (bias + alpha * Σ x²) ** beta`, with the sum over `size` neighbours along an axis."""
    window = Window.of([size], low=[(size - 1) // 2], high=[size // 2]).embedded(x.rank, axis)
    wide = cast(x, types.accumulator(x.dtype))
    return cast(
        wide * (reduce_window(wide * wide, Fn.ADD, window) * alpha + bias) ** -beta, x.dtype
    )


def batch_norm(
    x: Value, scale: Value, offset: Value, mean: Value, variance: Value, epsilon: Operand, axis: int
) -> Value:
    """Normalize with stored statistics, as one multiply and add that a convolution can absorb."""
    wide = _widened(x)
    scale, offset, mean, variance = (cast(v, wide.dtype) for v in (scale, offset, mean, variance))
    factor = scale / Fn.SQRT(variance + as_value(epsilon, wide.dtype))
    shift = offset - mean * factor
    return cast(wide * per_channel(factor, x, axis) + per_channel(shift, x, axis), x.dtype)
