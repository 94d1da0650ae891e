"""Expands a sparse weight, each of whose axes is dense or compressed as a CSR matrix's rows are."""

from __future__ import annotations

import numpy as np

from ...errors import UnsupportedError, ensure
from ...ir import Array
from ...ir.ops.constant_values import MAX_COMPUTED
from ..flatbuffer import Table
from . import schema

_INVALID = "a sparse weight is inconsistent"


def densify(stored: Array, shape: tuple[int, ...], sparsity: Table) -> Array:
    """The axes that `block_map` names are cut into blocks, which adds an axis for each."""
    order, blocked = sparsity["traversal_order"].tolist(), sparsity["block_map"].tolist()
    levels, rank = sparsity.children("dim_metadata", "DimensionMetadata"), len(shape)
    ensure(sorted(order) == list(range(rank + len(blocked))) == list(range(len(levels))), _INVALID)
    if np.prod(shape, dtype=float) > MAX_COMPUTED:
        raise UnsupportedError(f"a sparse weight of more than {MAX_COMPUTED:,} elements")
    sizes, strides = list(shape), [int(np.prod(shape[axis + 1 :])) for axis in range(rank)]
    for block, axis in enumerate(blocked):
        size = levels[order.index(rank + block)]["dense_size"]
        ensure(0 <= axis < rank and size > 0 and sizes[axis] % size == 0, _INVALID)
        sizes.append(size)
        strides.append(strides[axis])
        sizes[axis], strides[axis] = sizes[axis] // size, strides[axis] * size
    places: Array = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        places = _descend(places, level, sizes[axis], strides[axis])
        ensure(places.size <= np.prod(shape), _INVALID)
    ensure(places.size <= stored.size, _INVALID)
    dense = np.zeros(shape, stored.dtype)
    dense.flat[places] = stored[: places.size]
    return dense


def _descend(places: Array, level: Table, size: int, stride: int) -> Array:
    """Turn the start of each stored slice into the starts of the slices of its next axis."""
    if schema.member(level, "format", "DimensionType") == "DENSE":
        return np.ravel(places[:, None] + np.arange(size) * stride)
    counts, indices = np.diff(_vector(level, "array_segments")), _vector(level, "array_indices")
    ensure(counts.size == places.size and counts.sum() == indices.size, _INVALID)
    ensure(np.all(counts >= 0) and np.all((indices >= 0) & (indices < size)), _INVALID)
    return np.asarray(np.repeat(places, counts) + indices * stride)


def _vector(level: Table, name: str) -> Array:
    kind = schema.member(level, f"{name}_type", "SparseIndexVector")
    table = level.child(name, kind) if kind.endswith("Vector") else None
    ensure(table, _INVALID)
    return np.asarray(table and table["values"], np.int64)
