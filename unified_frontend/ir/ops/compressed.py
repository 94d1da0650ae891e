"""Weights of 2, 4 or 8 bits with a scale for each block, in the one form that all formats share."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .. import dims, types
from ..dims import Dim
from ..graph import Composite, Value
from ..types import FLOAT32, INT8, UINT8, DType, TensorType
from .contractions import dot
from .elementwise import Fn, where
from .indexing import take
from .literals import constant, iota
from .movement import Reshape, move_axis
from .padding import pad
from .pointwise import cast
from .reductions import reduce
from .slicing import slice_axis


def bit_fields(data: Value, bits: int, run: int = 1) -> Value:
    """Unpack a last axis of bytes: the lowest field of `run` bytes, then their next one, and on."""
    if bits == 8:
        return data
    *outer, count = data.shape
    runs = Reshape((*outer, count // run, 1, run))(data)
    shifts = constant(np.arange(0, 8, bits)[:, None], UINT8)
    return Reshape((*outer, count * (8 // bits)))((runs >> shifts) & (2**bits - 1))


def packed_fields(codes: Value, bits: int) -> Value:
    """The reverse of `bit_fields`, for bytes that each hold one field."""
    *outer, count = codes.shape
    fields = Reshape((*outer, count * bits // 8, 8 // bits))(codes)
    data = fields[..., 0]
    for position in range(1, 8 // bits):
        data |= fields[..., position] << position * bits
    return data


def with_length(x: Value, length: Dim) -> Value:
    """Pad the last axis with zeros, or crop it."""
    return pad(x, [0] * x.rank, [*[0] * (x.rank - 1), length - x.shape[-1]])


@dataclass(frozen=True)
class Decompress(Composite):
    """`(code - zero_point) * scale`, for rows of `length` unsigned codes in blocks.

    It takes the bytes `[..., blocks * block * bits / 8]`, whose lowest bits come first, then the
    scales `[..., blocks]`, and then a zero point for each scale or one for all.
    """

    bits: int
    block: int
    length: int
    dtype: DType

    def infer(self, data: TensorType, *_: TensorType) -> TensorType:
        return TensorType(self.dtype, (*data.shape[:-1], self.length))

    def decompose(self, data: Value, scales: Value, zero_points: Value) -> Value:
        *outer, blocks = scales.shape
        wide, codes = types.accumulator(self.dtype), bit_fields(data, self.bits)
        codes = Reshape((*scales.shape, self.block))(with_length(codes, blocks * self.block))
        scales, zero_points = (
            cast(x[..., None] if x.rank else x, wide) for x in (scales, zero_points)
        )
        weights = cast((cast(codes, wide) - zero_points) * scales, self.dtype)
        return slice_axis(Reshape((*outer, blocks * self.block))(weights), -1, 0, self.length)


WORD = 4
"""Bytes of one row that stay together in a panel: what one lane of a dot instruction takes."""


@dataclass(frozen=True)
class PanelDot(Composite):
    """`x @ weights(data, scales, zero_points)ᵀ`, on operands that are laid out for vectors.

    A panel interleaves as many rows of the weights as two vectors have lanes, say. The data is
    `[panels, words, rows, WORD]`, and the numbers of the blocks are `[panels, blocks, rows]`.
    If these hold a stack of matrices, one more operand is the number of the first panel to read.
    """

    weights: Decompress
    columns: int
    rounded_run: int | None
    """If `x` is rounded to int8, how many neighbours share a scale."""

    is_reduction = True
    reuses_operands = True

    def infer(self, x: TensorType, *_: TensorType) -> TensorType:
        return TensorType(x.dtype, (*x.shape[:-1], self.columns))

    def decompose(self, x: Value, *operands: Value) -> Value:
        def as_rows(panels: Value) -> Value:
            count, _, rows = panels.shape[:3]
            return Reshape((count * rows, panels.type.size // (count * rows)))(
                move_axis(panels, 2, 1)
            )

        stored, first = operands[:3], operands[3:]
        if first:
            chosen = iota(dims.ceil_div(self.columns, stored[0].shape[2])) + first[0]
            stored = tuple(take(y, chosen, 0) if y.rank else y for y in stored)
        weights = self.weights.decompose(*(as_rows(y) if y.rank else y for y in stored))
        wide = (
            _rounded(cast(x, FLOAT32), self.rounded_run) if self.rounded_run else cast(x, FLOAT32)
        )
        return cast(dot(wide, cast(weights[: self.columns], FLOAT32), ([-1], [1])), x.dtype)


def _rounded(x: Value, run: int) -> Value:
    *outer, length = x.shape
    count = dims.ceil_div(length, run)
    runs = Reshape((*outer, count, run))(with_length(x, count * run))
    peak = reduce(Fn.ABS(runs), Fn.MAX, [-1], keep=True)
    codes = cast(Fn.ROUND_EVEN(runs * where(peak > 0, 127 / peak, 0)), INT8)
    return with_length(Reshape((*outer, count * run))(cast(codes, FLOAT32) * (peak / 127)), length)
