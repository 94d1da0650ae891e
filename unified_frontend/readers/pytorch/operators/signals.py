"""Fourier transforms. PyTorch decomposes `torch.fft` and `torch.stft` into these three."""

from __future__ import annotations

from ....errors import ensure
from ....ir import Dim, Value, dims, ops
from ....library import fft
from ....library.rules import choose
from ..table import Ints, aten, length


def _normalized(y: Value, count: Dim, normalization: int, *, inverse: bool) -> Value:
    """The result is divided by 1, by the root of the count, or by the count itself."""
    power = choose({0: 0.0, 1: -0.5, 2: -1.0}, normalization, "normalization") + inverse
    if power == 0:
        return y
    return y * ops.cast(ops.as_value(count, "float64") ** power, y.dtype)


def _transformed(x: Value, axes: Ints, *, inverse: bool) -> Value:
    for axis in axes:
        x = fft.fft(x, axis, inverse=inverse)
    return x


def _count(x: Value, axes: Ints) -> Dim:
    return dims.product(length(x, axis) for axis in axes)


@aten("_fft_c2c")
def complex_transform(x: Value, axes: Ints, normalization: int, forward: bool) -> Value:
    y = _transformed(x, axes, inverse=not forward)
    return _normalized(y, _count(x, axes), normalization, inverse=not forward)


@aten("_fft_r2c")
def real_transform(x: Value, axes: Ints, normalization: int, onesided: bool) -> Value:
    ensure(axes, "it has no axes")
    y = _transformed((fft.rfft if onesided else fft.fft)(x, axes[-1]), axes[:-1], inverse=False)
    return _normalized(y, _count(x, axes), normalization, inverse=False)


@aten("_fft_c2r")
def inverse_real_transform(x: Value, axes: Ints, normalization: int, size: Dim) -> Value:
    ensure(axes, "it has no axes")
    y = fft.irfft(_transformed(x, axes[:-1], inverse=True), axes[-1], size)
    return _normalized(y, _count(y, axes), normalization, inverse=True)
