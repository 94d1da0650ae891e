"""Moving elements between depth and space, squeezing, and reversing sequences."""

from __future__ import annotations

from ..errors import ensure
from ..ir import Value, dims, ops


def squeeze_all(x: Value) -> Value:
    """Remove every axis of size 1. For a dynamic axis, that is a guess which the call checks."""
    x = ops.with_plain_sizes(x)

    def stays(axis: int) -> bool:
        is_not_one = ops.sizes(1 - dims.equal(x.shape[axis], 1), bool)
        return ops.guess(
            is_not_one, f"axis {axis} has size 1", f"axis {axis} has another size than 1"
        )

    return ops.squeeze(x, [axis for axis in range(x.rank) if not stays(axis)])


def _block_order(channels_last: bool, blocks_inside: bool) -> tuple[str, str]:
    """The axes in depth and in space: h and w count blocks, i and j count inside one."""
    depth = "cij" if blocks_inside else "ijc"
    return (f"nhw{depth}", "nhiwjc") if channels_last else (f"n{depth}hw", "nchiwj")


def _regroup(x: Value, block: int, channels_last: bool, blocks_inside: bool, spread: bool) -> Value:
    ensure(x.rank == 4 and block > 0, f"blocks of size {block} in {x.type}")
    n, c, h, w = ops.by_role(x.shape, (0, 3, 1, 2)) if channels_last else x.shape
    source, target = _block_order(channels_last, blocks_inside)
    if spread:
        c //= block * block
        result = (c, h * block, w * block)
    else:
        source, target, h, w = target, source, h // block, w // block
        result = (c * block * block, h, w)
    sizes = {"n": n, "c": c, "h": h, "w": w, "i": block, "j": block}
    x = ops.reshape(x, [sizes[letter] for letter in source])
    x = ops.transpose(x, [source.index(letter) for letter in target])
    return ops.reshape(x, (n, *result[1:], result[0]) if channels_last else (n, *result))


def depth_to_space(
    x: Value, block: int, *, channels_last: bool, blocks_inside: bool = False
) -> Value:
    """Move channels into blocks of pixels.

    With `blocks_inside`, the elements of one block are neighbours in depth.
    """
    return _regroup(x, block, channels_last, blocks_inside, spread=True)


def space_to_depth(
    x: Value, block: int, *, channels_last: bool, blocks_inside: bool = False
) -> Value:
    """The inverse of `depth_to_space`."""
    return _regroup(x, block, channels_last, blocks_inside, spread=False)


def reverse_sequences(x: Value, lengths: Value, time_axis: int, batch_axis: int) -> Value:
    """Reverse the first `lengths[b]` steps of each sequence `b`, and leave the rest."""
    axes = ops.normalize_axes([time_axis, batch_axis], x.rank)
    x = ops.transpose(x, order := [*axes, *(a for a in range(x.rank) if a not in axes)])
    steps, batch = x.shape[:2]
    lengths = ops.conform(ops.as_index(lengths, steps), [batch])
    ops.check((lengths >= 0) & (lengths <= steps), f"a length is not between 0 and {steps}")
    time = ops.iota(steps, rank=2)
    source = ops.where(time < lengths, lengths - 1 - time, time)
    return ops.transpose(ops.gather(x, {0: source, 1: ops.iota(batch)}), ops.inverse(order))
