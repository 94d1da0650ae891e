"""Shares the sequential operators among threads, so that no result depends on their number."""

from __future__ import annotations

import functools
from typing import Any

from tvm import tirx

from ....codegen import sequential
from ....codegen.expressions import ceil_divided, int64
from ....codegen.formulas import broadcast_index
from ....codegen.kernel import Kernel, Launch
from ....ir import Node, ops
from ..processor import Cpu
from ..work import estimate, if_large, is_large

_MOST_OWNERS = 16
_UPDATES_PER_LOOK = 64  # that pay for each owner's look at an index


def sequential_kernel(node: Node, cpu: Cpu, *, in_place: bool) -> Launch:
    # In place, only the updates count: a KV cache is large, but a token's part of it is not.
    operands = node.inputs[len(node.outputs) :] if in_place else node.inputs
    size = max((x.type.size for x in operands), key=estimate, default=0)
    work = if_large(size, 16 if isinstance(node.op, ops.ArgSort) else 1)
    kernel_type = functools.partial(Kernel, threaded=cpu.threaded and work)
    return sequential.sequential_kernel(node, kernel_type, _write, in_place=in_place)


def _write(op: Any, writer: sequential.Writer) -> None:
    if isinstance(op, ops.Scatter) and writer.kernel.is_threaded:
        _write_scatter(op, writer)
    else:
        sequential.write(op, writer)


def _write_scatter(op: ops.Scatter, writer: sequential.Writer) -> None:
    """All updates of one element stay with one thread, which applies them in their order.

    Threads share out the axes before the indexed ones. Where there are none, each **owner** has a
    range of the first indexed axis. It looks at every index into that, and skips the others'.
    """
    kernel, scatter, first = writer.kernel, sequential.Scattering(op, writer), op.axes[0]
    updates, rows = writer.node.inputs[len(writer.node.outputs)], writer.node.inputs[-len(op.axes)]
    shape, is_parallel = scatter.updates[0].shape, if_large(updates.type.size)
    free = len(shape) if op.is_unique else first
    depth = first + max((axis + 1 for axis, n in enumerate(rows.shape) if n != 1), default=0)
    owners = min(estimate(*updates.shape[depth:]) // _UPDATES_PER_LOOK, _MOST_OWNERS)
    if not is_large(updates.type.size) or estimate(*updates.shape[:free]) > 1 or owners < 2:
        with (
            kernel.loops(shape[:free], parallel=is_parallel) as outer,
            kernel.loops(shape[free:]) as inner,
        ):
            scatter.apply([*outer, *inner])
        return
    share = kernel.let(ceil_divided(writer.inputs[0].shape[first], owners))
    with kernel.loop(owners, parallel=is_parallel) as owner, kernel.loops(shape[:depth]) as outer:
        place = broadcast_index([*outer[first:], *[0] * rows.rank], rows)
        row, start = kernel.let(writer.inputs[-len(op.axes)](place)), int64(owner * share)
        is_own = tirx.And(row >= start, row < start + share)
        with kernel.when(is_own), kernel.loops(shape[depth:]) as inner:
            scatter.apply([*outer, *inner])
