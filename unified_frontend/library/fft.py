"""Discrete Fourier transforms of any length in n log n, on complex values.

A fixed length is factored into a few short transforms, each of which is a matmul. A large
prime factor, or a length that only the call knows, becomes a convolution of a power-of-two length.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..ir import Algorithm, Dim, DType, Fn, Operand, TensorType, Value, dims, ops, types
from ..ir.types import FLOAT64, INT64

MAX_RADIX = 64


def as_complex(x: Value) -> Value:
    """Real numbers as complex ones, whose parts have at least 32 bits."""
    return ops.cast(x, np.result_type(types.accumulator(x.dtype), np.complex64))


def conjugate(x: Value) -> Value:
    return Fn.COMPLEX(Fn.REAL(x), -Fn.IMAG(x)) if types.is_complex(x.dtype) else x


def fft(x: Value, axis: int, *, inverse: bool = False) -> Value:
    """The complex transform of real or complex `x`. The inverse divides by the length."""
    x, axis = as_complex(x), ops.normalize_axis(axis, x.rank)
    if 0 in x.shape:
        return x
    x, length = _transform(x, 1 if inverse else -1, axis), x.shape[axis]
    return Fn.COMPLEX(Fn.REAL(x) / length, Fn.IMAG(x) / length) if inverse else x


def rfft(x: Value, axis: int) -> Value:
    """The first `length // 2 + 1` frequencies, which decide the others when `x` is real."""
    length = x.shape[ops.normalize_axis(axis, x.rank)]
    return ops.slice_axis(fft(x, axis), axis, 0, 0 if length == 0 else length // 2 + 1)


def irfft(x: Value, axis: int, length: Dim) -> Value:
    """The real signal of this length whose `rfft` is at the start of `x`."""
    x, axis = as_complex(x), ops.normalize_axis(axis, x.rank)
    count = dims.minimum(length // 2 + 1, length)
    ops.require_at_least(x.shape[axis], count, f"too few frequencies for a length of {length}")
    mirrored = ops.reverse(ops.slice_axis(x, axis, 1, length - count), [axis])
    spectrum = ops.concat([ops.slice_axis(x, axis, 0, count), conjugate(mirrored)], axis)
    return Fn.REAL(fft(spectrum, axis, inverse=True))


def _root(power: Value, order: Operand, sign: int, dtype: DType) -> Value:
    """`exp(sign * 2πi * power / order)`, with the angle reduced exactly."""
    angle = ops.cast(power % order, FLOAT64) * (2 * math.pi * sign) / ops.as_value(order, FLOAT64)
    part = np.zeros((), dtype).real.dtype
    return Fn.COMPLEX(ops.cast(Fn.COS(angle), part), ops.cast(Fn.SIN(angle), part))


def factors(length: int) -> list[int]:
    """List the length's prime factors up to `MAX_RADIX`, and then what is left."""
    found = []
    for prime in range(2, MAX_RADIX):
        while length % prime == 0:
            found.append(prime)
            length //= prime
    return [*found, length]


def _transform(x: Value, sign: int, axis: int = -1) -> Value:
    """Transform one axis, without dividing by its length."""
    length = x.shape[axis := axis % x.rank]
    if length == 1:
        return x
    if not isinstance(length, int) or max(factors(length)) > MAX_RADIX:
        return ops.move_axis(_as_convolution(ops.move_axis(x, axis, -1), sign), -1, axis)
    shape = dims.product(x.shape[:axis]), length, dims.product(x.shape[axis + 1 :])
    parts = [ops.Reshape(shape)(part(x)) for part in (Fn.REAL, Fn.IMAG)]
    turns = _root(ops.iota(length), length, sign, x.dtype)
    results = Fourier(sign).of(*parts, ops.stack([Fn.REAL(turns), Fn.IMAG(turns)], 0))
    return Fn.COMPLEX(*map(ops.Reshape(x.shape), results))


@dataclass(frozen=True)
class Fourier(Algorithm):
    """Along the second of three axes. It takes both parts, and the roots of unity as two rows."""

    sign: int

    def infer(self, real: TensorType, *_: TensorType) -> list[TensorType]:
        return [real, real]

    def of(self, *operands: Value) -> Sequence[Value]:
        """Constants are left to fold."""
        return (self.decompose if all(x.is_constant for x in operands) else self.emit)(*operands)

    def decompose(self, real: Value, imaginary: Value, roots: Value) -> Sequence[Value]:
        """A matmul, or else transforms down the columns and the rows of a near square."""
        (outer, _, inner), (length,) = real.shape, dims.as_ints(roots.shape[1:])
        if length <= MAX_RADIX:
            powers = ops.iota(length)[:, None] * ops.iota(length) % length
            cos, sin = (ops.take(roots[i], powers, 0) for i in (0, 1))
            products = _times((real, imaginary), (cos, sin), lambda x, y: ops.dot(x, y, ([1], [0])))
            return [ops.move_axis(x, -1, 1) for x in products]
        rows = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
        columns = length // rows
        square = ops.Reshape((outer, rows, columns, inner))
        down = map(ops.Reshape((outer, rows, columns * inner)), (real, imaginary))
        powers = (ops.iota(rows)[:, None] * ops.iota(columns))[..., None]
        twiddles = [ops.take(roots[i], powers, 0) for i in (0, 1)]
        turned = _times([*map(square, self.of(*down, roots[:, ::columns]))], twiddles, Fn.MUL)
        by_rows = map(ops.Reshape((outer * rows, columns, inner)), turned)
        across = self.of(*by_rows, roots[:, ::rows])
        return [ops.Reshape(real.shape)(ops.move_axis(square(x), 2, 1)) for x in across]


def _times(
    x: Sequence[Value], y: Sequence[Value], times: Callable[[Value, Value], Value]
) -> list[Value]:
    """Multiply complex numbers that are given as their two parts."""
    return [times(x[0], y[0]) - times(x[1], y[1]), times(x[0], y[1]) + times(x[1], y[0])]


def _as_convolution(x: Value, sign: int) -> Value:
    """Bluestein's algorithm, from `2jk = j² + k² - (k - j)²`."""
    length = x.shape[-1]
    width = 64 - Fn.LEADING_ZEROS(ops.sizes(dims.maximum(2 * length - 2, 1)))
    (size,) = ops.as_dims(1 << width)
    transform = _transform if isinstance(size, int) else _by_halves

    def chirp(k: Value, sign: int) -> Value:
        return _root(k * k, dims.maximum(2 * length, 1), sign, x.dtype)

    k, weights = ops.iota(size), chirp(ops.iota(length), sign)
    kernel = chirp(Fn.MIN(k, -k + size), -sign)
    padded = ops.pad(x * weights, [0] * x.rank, [0] * (x.rank - 1) + [size - length])
    product = transform(padded, -1) * transform(kernel, -1)
    return ops.slice_axis(transform(product, 1), -1, 0, length) * weights / size


def _by_halves(x: Value, sign: int) -> Value:
    """Stockham's loop, for a power of two that only the call knows."""
    size = x.shape[-1]
    k = ops.iota(size)

    def merge(span: Value, x: Value) -> list[Value]:
        first = k / (span * 2) * span + k % span
        even, odd = ops.take(x, first, -1), ops.take(x, first + size // 2, -1)
        return [span * 2, even + odd * _root(k, span * 2, sign, x.dtype)]

    return ops.while_loop(lambda span, _: span < size, merge, [ops.as_scalar(1, INT64), x])[1]
