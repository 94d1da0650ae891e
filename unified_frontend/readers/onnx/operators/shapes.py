"""Operators that read, change or cut a tensor's shape."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....errors import ensure
from ....ir import Dim, Operand, Value, dims, ops
from ....library import linalg, rearrange
from ....library.padding import Border, pad_border
from ..table import Ints, Site, choose, halves, operator
from ..value_kinds import Item
from . import open_axes

_BORDERS = {"constant": None, "edge": Border.EDGE, "reflect": Border.REFLECT, "wrap": Border.WRAP}
_BLOCKS_INSIDE = {"DCR": False, "CRD": True}


@operator("Identity")
def identity(x: Item) -> Item:
    return x


@operator("Shape")
def shape(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return ops.sizes(x.shape[start:end])


@operator("Size")
def size(x: Value) -> Value:
    return ops.sizes(x.type.size)


@operator("Reshape")
def reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sizes = list(ops.as_dims(shape, signed=True))
    if not allowzero:
        ensure(0 not in sizes[x.rank :], f"{sizes} copies a size that {x.type} does not have")
        for axis, (new, old) in enumerate(zip(sizes, x.shape, strict=False)):
            if new == 0 or dims.is_signed(new):
                sizes[axis] = new + dims.equal(new, 0) * old
    return ops.reshape(x, sizes)


@operator("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    ensure(-x.rank <= axis <= x.rank, f"axis {axis} is out of range for rank {x.rank}")
    return ops.reshape(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


@operator("Squeeze")
def squeeze_by_attribute(x: Value, *, axes: Ints = ()) -> Value:
    return ops.squeeze(x, axes) if axes else rearrange.squeeze_all(x)


@operator("Squeeze", since=13)
def squeeze(x: Value, axes: Value | None = None) -> Value:
    return squeeze_by_attribute(x) if axes is None else open_axes.squeeze(x, axes)


@operator("Unsqueeze")
def unsqueeze_by_attribute(x: Value, *, axes: Ints) -> Value:
    return ops.unsqueeze(x, axes)


@operator("Unsqueeze", since=13)
def unsqueeze(x: Value, axes: Value) -> Value:
    return open_axes.unsqueeze(x, axes)


@operator("Transpose")
def transpose(x: Value, *, perm: Ints = ()) -> Value:
    return ops.transpose(x, perm or range(x.rank)[::-1])


@operator("Expand")
def expand(x: Value, shape: Value) -> Value:
    return ops.expand(x, ops.broadcast_shapes(x.shape, ops.as_dims(shape)))


@operator("Tile")
def tile(x: Value, repeats: Value) -> Value:
    return ops.tile(x, ops.as_dims(repeats))


@operator("Concat")
def concat(first: Value, *others: Value, axis: int) -> Value:
    return ops.concat([first, *others], axis)


@operator("Split")
def split_by_attribute(x: Value, *, axis: int = 0, split: Ints = (), site: Site) -> list[Value]:
    ensure(
        len(split) in (0, site.output_count), f"{len(split)} sizes for {site.output_count} outputs"
    )
    return ops.split(x, split or site.output_count, axis)


@operator("Split", since=13)
def split(
    x: Value, sizes: Value | None = None, *, axis: int = 0, num_outputs: int = 0, site: Site
) -> list[Value]:
    if sizes is not None and sizes.shape != (0,):
        sizes = sizes if sizes.type.is_static else ops.reshape(sizes, [site.output_count])
        return ops.split(x, ops.as_dims(sizes), axis)
    if not num_outputs:
        return ops.split(x, site.output_count, axis)
    ensure(
        site.output_count <= num_outputs < 2**16,
        f"{num_outputs} parts for {site.output_count} outputs",
    )
    length = x.shape[ops.normalize_axis(axis, x.rank)]
    part = dims.ceil_div(length, num_outputs)
    return ops.split(x, [*[part] * (num_outputs - 1), length - part * (num_outputs - 1)], axis)


def _per_axis(defaults: Sequence[Dim], axes: Value | None, values: Value) -> Sequence[Dim]:
    """Put the integers that are given for some axes among the defaults for all."""
    values = ops.with_plain_sizes(values)
    count = axes.type.size if axes is not None and axes.type.is_static else values.type.size
    values = ops.cast(ops.reshape(values, [count]), np.int64)
    if axes is not None and not axes.is_constant:
        open_axes.named(axes, len(defaults))
        filled = ops.scatter(ops.sizes(defaults), {0: axes}, values, bounds=ops.Bounds.FROM_END)
        return ops.as_dims(filled, signed=True)
    given = ops.as_dims(values, signed=True)
    places = range(len(given)) if axes is None else ops.as_ints(axes, "axes")
    ensure(len(places) == len(given), f"{len(given)} values for the axes {list(places)}")
    by_axis = dict(zip(ops.normalize_axes(places, len(defaults)), given, strict=True))
    return [by_axis.get(axis, default) for axis, default in enumerate(defaults)]


@operator("Slice", since=10)
def slice_of(
    x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value:
    strides = [1] * x.rank if steps is None else _per_axis([1] * x.rank, axes, steps)
    firsts = list(_per_axis([0] * x.rank, axes, starts))
    for axis, (first, length) in enumerate(zip(firsts, x.shape, strict=True)):
        if not ops.is_nonnegative(strides[axis]) and not ops.is_nonnegative(first):
            # Unlike Python's, a backward slice from before the start takes the first element.
            firsts[axis] = dims.maximum(first, -length)
    return x[tuple(map(slice, firsts, _per_axis([dims.UNBOUNDED] * x.rank, axes, ends), strides))]


@operator("Slice")
def slice_by_attributes(x: Value, *, starts: Ints, ends: Ints, axes: Ints = ()) -> Value:
    return slice_of(x, ops.sizes(starts), ops.sizes(ends), ops.sizes(axes) if axes else None)


def _pad(x: Value, low: Sequence[Dim], high: Sequence[Dim], mode: str, fill: Operand) -> Value:
    border = choose(_BORDERS, mode, "mode")
    return pad_border(x, low, high, border) if border else ops.pad(x, low, high, fill)


@operator("Pad")
def pad_by_attributes(x: Value, *, pads: Ints, mode: str = "constant", value: float = 0) -> Value:
    return _pad(x, *halves(pads), mode, value)


@operator("Pad", since=11)
def pad(
    x: Value,
    pads: Value,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    low, high = halves(ops.as_dims(pads, signed=True))
    if axes is not None:
        low, high = (_per_axis([0] * x.rank, axes, ops.sizes(side)) for side in (low, high))
    return _pad(x, low, high, mode, 0 if fill is None or 0 in fill.shape else ops.as_literal(fill))


@operator("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    inside = choose(_BLOCKS_INSIDE, mode, "mode")
    return rearrange.depth_to_space(x, blocksize, channels_last=False, blocks_inside=inside)


@operator("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    inside = choose(_BLOCKS_INSIDE, mode, "mode")
    return rearrange.space_to_depth(x, blocksize, channels_last=False, blocks_inside=inside)


@operator("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    return rearrange.reverse_sequences(x, lengths, time_axis, batch_axis)


@operator("Trilu")
def triangle(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    return linalg.triangle(x, ops.as_scalar(0 if k is None else k, np.int64), upper=bool(upper))
