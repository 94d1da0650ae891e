"""Turns compressed weights into floats, by arithmetic that a later pass folds or keeps."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...errors import ensure
from ...ir import DType, Value, dims, ops, types
from ...library.quantization import dequantize_blocks
from .tensors import Blocks, Tensor


def dequantized(x: Value, tensor: Tensor, dtype: DType, sibling: Callable[[int], Value]) -> Value:
    """`sibling` gives the tensor at a position of the subgraph, where blocks keep their scales."""
    if x.is_constant and x.dtype == tensor.dtype != tensor.declared:
        x = ops.cast(x, tensor.declared)  # the type says how few bits the weight needs
    if tensor.blocks:
        return ops.cast(_from_blocks(x, tensor.blocks, sibling), dtype)
    if not types.is_integer(x.dtype):
        return ops.cast(x, dtype)
    ensure(tensor.scales.size, f"the tensor {tensor.name!r} has no scale")
    scales = tensor.along_axis(tensor.scales, x.rank)
    zero_points = tensor.along_axis(tensor.zero_points, x.rank)
    lowest, highest = types.limits(x.dtype)
    if np.any((zero_points < lowest) | (zero_points > highest)):
        x = ops.cast(x, types.INT32)
    return ops.cast(ops.dequantize(x, scales, zero_points), dtype)


def hybrid_weight(x: Value, tensor: Tensor, dtype: DType, sibling: Callable[[int], Value]) -> Value:
    """The weight of a layer that computes in floats. Old converters labelled int8 ones uint8."""
    is_mislabelled = tensor.type_name == "UINT8" and not (tensor.blocks or tensor.zero_point)
    return dequantized(ops.bitcast(x, np.int8) if is_mislabelled else x, tensor, dtype, sibling)


def _from_blocks(x: Value, blocks: Blocks, sibling: Callable[[int], Value]) -> Value:
    ensure(len(blocks.shape) == x.rank and min(blocks.shape) > 0, "invalid quantization blocks")
    counts = [dims.ceil_div(size, block) for size, block in zip(x.shape, blocks.shape, strict=True)]

    def per_block(position: int) -> Value:
        numbers = sibling(position)
        return numbers if numbers.type.size == 1 else ops.reshape(numbers, counts)

    zero_point = (
        per_block(blocks.zero_points) if blocks.zero_points >= 0 else ops.constant(0, x.dtype)
    )
    lengths = dict(enumerate(blocks.shape))
    return dequantize_blocks(x, per_block(blocks.scales), zero_point, lengths, types.FLOAT32)
