"""The normalizations of channels-first layers, and the statistics that some of them return."""

from __future__ import annotations

from collections.abc import Iterable

from ..errors import ensure
from ..ir import Value, ops
from .rules import widened


def moments(x: Value, axes: Iterable[int], *, keep: bool = False) -> tuple[Value, Value]:
    """The mean and the biased variance, in at least float32."""
    wide, axes = widened(x), list(axes)
    centered = wide - ops.mean(wide, axes, keep=True)
    return ops.mean(wide, axes, keep=keep), ops.mean(centered * centered, axes, keep=keep)


def scaled_by_channel(x: Value, scale: Value | None, offset: Value | None) -> Value:
    x = x if scale is None else x * ops.per_channel(scale, x, 1)
    return x if offset is None else x + ops.per_channel(offset, x, 1)


def in_channel_groups(x: Value, count: int) -> Value:
    """Split axis 1 into `count` groups, and the channels of a group."""
    ensure(x.rank >= 2 and count > 0, f"{count} groups in {x.type}")
    return ops.reshape(x, (x.shape[0], count, x.shape[1] // count, *x.shape[2:]))
