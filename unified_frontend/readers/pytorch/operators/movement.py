"""Operators that copy elements into a new arrangement."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ....errors import ensure
from ....ir import Dim, Fn, Value, ops
from ....library import rearrange
from ....library.padding import Border, pad_border
from ....library.rules import Rule, choose, delegate
from ..aliasing import written_through
from ..table import Dims, Ints, Operand, Site, as_shape, aten, converted, length, operator, vector
from . import views


@aten("cat", "concat", "concatenate")
def concatenate(parts: Sequence[Value], *, dim: int = 0, site: Site) -> Value:
    """An empty vector goes with tensors of any rank."""
    kept = [x for x in parts if x.shape != (0,)]
    return ops.concat([*map(site.promoted, kept)], dim) if kept else ops.full([0], 0, site.dtype)


@aten("stack")
def stack(parts: Sequence[Value], *, dim: int = 0, site: Site) -> Value:
    return ops.stack([*map(site.promoted, parts)], dim)


@aten("repeat", "tile")
def tile(x: Value, repeats: Dims) -> Value:
    x = ops.unsqueeze(x, range(len(repeats) - x.rank))
    return ops.tile(x, [*[1] * (x.rank - len(repeats)), *as_shape(repeats)])


@aten("repeat_interleave.self_int", "repeat_interleave.self_Tensor")
def repeat(
    x: Value, repeats: Dim | Value, *, dim: int | None = None, output_size: Dim | None = None
) -> Value:
    x, dim = (views.flatten(x), 0) if dim is None else (x, dim)
    if not isinstance(repeats, Value):
        return ops.repeat(x, as_shape([repeats])[0], dim)
    counts = ops.expand(repeats, [length(x, dim)])
    return ops.take(x, repeated_positions(counts, output_size=output_size), dim)


@aten("repeat_interleave.Tensor")
def repeated_positions(counts: Value, *, output_size: Dim | None = None) -> Value:
    """Mark where each run ends, and count the marks up to each place."""
    counts = ops.cast(ops.reshape(counts, [counts.type.size]), "int64")
    ops.check(counts >= 0, "a count is negative")
    total = ops.reduce(counts, Fn.ADD)
    size = ops.as_dims(total)[0] if output_size is None else output_size
    ops.check(Fn.EQ(total, size), "output_size is not the sum of the counts")
    ends, one = ops.cumulative(counts, Fn.ADD, 0), ops.constant(1, "int64")
    return ops.cumulative(
        ops.scatter(ops.full([size], 0, "int64"), {0: ends}, one, Fn.ADD), Fn.ADD, 0
    )


@aten("meshgrid")
def grids(vectors: Sequence[Value], *, indexing: str = "ij") -> Sequence[Value]:
    axes = list(range(len(vectors)))
    if choose({"ij": False, "xy": True}, indexing, "indexing"):
        axes[:2] = axes[:2][::-1]
    shape = [vectors[axis].type.size for axis in axes]
    pairs = zip(vectors, axes, strict=True)
    return [ops.broadcast_in(views.flatten(x), shape, [axis]) for x, axis in pairs]


@aten("broadcast_tensors")
def broadcast(tensors: Sequence[Value]) -> Sequence[Value]:
    shape = ops.broadcast_shapes((), *(x.shape for x in tensors))
    return [ops.expand(x, shape) for x in tensors]


@aten("flip")
@operator("prims.rev")
def flip(x: Value, axes: Ints) -> Value:
    return ops.reverse(vector(x), axes)


@aten("roll")
def roll(x: Value, shifts: Dims, *, dims: Ints = ()) -> Value:
    y, axes = (x, dims) if dims else (views.flatten(x), [0])
    ensure(len(shifts) == len(axes), "its shifts and axes differ in number")
    for shift, axis in zip(shifts, axes, strict=True):
        if (size := length(y, axis)) != 0:
            y = ops.concat(ops.split(y, [size - shift % size, shift % size], axis)[::-1], axis)
    return ops.reshape(y, x.shape)


def _sides(x: Value, pad: Dims) -> tuple[list[Dim], list[Dim]]:
    """PyTorch lists a pair of paddings for each axis, from the last one backward."""
    ensure(len(pad) % 2 == 0 and len(pad) <= 2 * x.rank, f"the padding {list(pad)} for {x.type}")
    rest: list[Dim] = [0] * (x.rank - len(pad) // 2)
    return [*rest, *pad[::2][::-1]], [*rest, *pad[1::2][::-1]]


@aten("pad", "constant_pad_nd")
def pad(x: Value, pad: Dims, *, mode: str = "constant", value: Operand = 0) -> Value:
    if mode == "constant":
        return ops.pad(x, *_sides(x, pad), converted(value, x.dtype))
    borders = {"reflect": Border.REFLECT, "replicate": Border.EDGE, "circular": Border.WRAP}
    border, (low, high) = choose(borders, mode, "mode"), _sides(x, pad)
    if border is Border.WRAP:
        return pad_border(x, low, high, border)
    # Here a negative padding crops after the border has been added.
    added = [[n * ops.step(n) for n in side] for side in (low, high)]
    cropped = (
        [n - m for n, m in zip(*pair, strict=True)] for pair in zip((low, high), added, strict=True)
    )
    return ops.pad(pad_border(x, added[0], added[1], border), next(cropped), next(cropped))


def _border(mode: str) -> Rule:
    def rule(x: Value, padding: Dims) -> Value:
        return pad(x, padding, mode=mode)

    return rule


for _name, _mode in (("reflection", "reflect"), ("replication", "replicate")):
    aten(*(f"{_name}_pad{rank}d" for rank in (1, 2, 3)))(_border(_mode))


def _shuffle(function: Callable[..., Value]) -> Rule:
    def rule(x: Value, factor: int) -> Value:
        ensure(x.rank >= 3, f"{x.type} is no image")
        images = views.flatten(x[None], end_dim=-4)
        y = function(images, factor, channels_last=False, blocks_inside=True)
        return ops.reshape(y, (*x.shape[:-3], *y.shape[1:]))

    return rule


aten("pixel_shuffle")(_shuffle(rearrange.depth_to_space))
aten("pixel_unshuffle")(_shuffle(rearrange.space_to_depth))


def _scatter_view(view: Rule) -> Rule:
    """The functional form of a write through a view, which takes that view's arguments."""

    def rule(x: Value, new: Value, **arguments: Dim) -> Value:
        seen = partial(delegate, view, **arguments)
        return written_through(seen, x, ops.expand(ops.cast(new, x.dtype), seen(x).shape))

    return rule


aten("slice_scatter")(_scatter_view(views.slice_))
aten("diagonal_scatter")(_scatter_view(views.diagonal))


@aten("select_scatter")
def select_scatter(x: Value, new: Value, dim: int, index: Dim) -> Value:
    return ops.scatter(
        x, {dim: ops.sizes(index)}, ops.cast(new, x.dtype), None, ops.Bounds.FROM_END
    )
