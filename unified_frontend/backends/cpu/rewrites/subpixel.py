"""Rewrites a transposed convolution as a plain one with an output channel for each phase.

A transposed convolution of stride 2 slides its kernel over an input with zeros in between, so half
of its products are with zeros. For the kernel `p q r s`:

    dilated input   a 0 b 0 c
    output 0        p q r s        = p a + r b
    output 1          p q r s      = q b + s c
    output 2            p q r s    = p b + r c

Even outputs are a plain convolution of `a b c` with `p r`, and odd ones with `q s`. These two
phases become two output channels of one convolution, which a reshape then interleaves.

Where the stride does not divide the kernel's size, the later phases have one tap fewer. A tap of
zero in its place would spread a NaN to outputs that do not read it. So those phases get a
convolution of their own, unless no NaN can occur.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from ....ir import EntryGraph, Finite, Node, Value, Window, WindowAxis, dims, ops, types
from ....ir.rewrite import rewrite
from ....passes import graph_pass
from ....passes.layout import has_channels_last


@graph_pass(requires=[has_channels_last])
def subpixel_convolutions(graph: EntryGraph) -> EntryGraph:
    """conv(dilate(x, s), w) → interleave(conv(x, w's taps for each of the s phases))"""

    def by_phases(node: Node, inputs: tuple[Value, ...]) -> Value | None:
        if not isinstance(node.op, ops.Conv) or not _is_transposed(node.op):
            return None
        x, kernel = inputs
        is_finite = graph.finite is Finite.EVERYWHERE or types.is_integer(x.dtype)
        return _Subpixel(node.op, x, kernel, is_finite).result()

    return rewrite(graph, by_phases)


def _is_transposed(op: ops.Conv) -> bool:
    is_plain = (a.stride == a.dilation == 1 and dims.is_static(a.size, a.low) for a in op.window)
    return op.groups == 1 and all(is_plain) and any(a.input_dilation > 1 for a in op.window)


class _Run(NamedTuple):
    """Neighboring phases of one axis that share a convolution."""

    first: int
    length: int
    skipped: int
    """How many of the first taps they lack: 0 or 1."""


def _runs(axis: WindowAxis, is_finite: bool) -> list[_Run]:
    size, phases = dims.as_ints([axis.size, axis.input_dilation])
    if is_finite or not (longer := size % phases):
        return [_Run(0, phases, 0)]
    return [_Run(0, longer, 0), _Run(longer, phases - longer, 1)]


class _Subpixel:
    def __init__(self, op: ops.Conv, x: Value, kernel: Value, is_finite: bool) -> None:
        self.op, self.x, self.rank = op, x, len(op.window)
        self.runs = [_runs(axis, is_finite) for axis in op.window]
        self.phases = phases = [axis.input_dilation for axis in op.window]
        taps = [dims.ceil_div(axis.size, axis.input_dilation) for axis in op.window]
        added = [-axis.size % axis.input_dilation for axis in op.window]
        self.early = [(axis.size - 1 - axis.low) % axis.input_dilation for axis in op.window]
        """Starting this much earlier lets every phase use the same input elements."""
        low = [
            (a.low + e + more + 1) // a.input_dilation - 1
            for a, e, more in zip(op.window, self.early, added, strict=True)
        ]
        self.shape = op.infer(x.type, kernel.type).shape
        columns = zip(self.shape[1:-1], self.early, phases, strict=True)
        counts = [dims.ceil_div(n + e, p) for n, e, p in columns]
        self.grid = (self.shape[0], *counts)
        self.window = Window.of(taps, low=low).cropped_to(x.shape[1:-1], counts)

        # [taps * phases..., in, out] becomes [taps..., in, phases..., out].
        kernel = ops.pad(kernel, [*added, 0, 0], [0] * kernel.rank)
        pairs = (n for pair in zip(taps, phases, strict=True) for n in pair)
        kernel = ops.reshape(kernel, [*pairs, *kernel.shape[-2:]])
        kernel = ops.reverse(kernel, range(1, 2 * self.rank, 2))
        order = [*range(0, kernel.rank, 2), *range(1, kernel.rank, 2)]
        self.kernel = ops.transpose(kernel, order)

    def result(self) -> Value:
        rank, grid, outputs = self.rank, self.grid, self.shape[-1]
        pieces = [
            ops.Reshape((*grid, dims.product(y.shape[1 + rank :])))(y) for y in self._pieces()
        ]
        y = ops.Reshape((*grid, *self.phases, outputs))(ops.concat(pieces, -1))
        # Each phase axis moves behind its spatial axis, and the two merge.
        y = ops.transpose(y, [0, *(a + by for a in range(1, rank + 1) for by in (0, rank)), -1])
        sizes = (n * p for n, p in zip(grid[1:], self.phases, strict=True))
        y = ops.Reshape((grid[0], *sizes, outputs))(y)
        return ops.Slice((0, *self.early, 0), (1,) * y.rank, self.shape)(y)

    def _pieces(self, *runs: _Run) -> list[Value]:
        """All the phases within these runs of the first axes, in row-major order."""
        if len(runs) == self.rank:
            return [self._convolved(*runs)]
        pieces = [y for run in self.runs[len(runs)] for y in self._pieces(*runs, run)]
        if all(run.length == 1 for run in runs):
            return pieces
        return [ops.concat(pieces, 1 + self.rank + len(runs))]

    def _convolved(self, *runs: _Run) -> Value:
        """The phases within a run of each axis, as `[batch, positions..., phases..., outputs]`."""
        skipped, lengths = [run.skipped for run in runs], [run.length for run in runs]
        taps = [size - n for size, n in zip(self.window.sizes, skipped, strict=True)]
        inputs, outputs = self.kernel.shape[self.rank], self.shape[-1]
        shape = (*self.grid, *lengths, outputs)
        if 0 in taps:
            return ops.full(shape, 0, self.x.dtype)
        starts = (*skipped, 0, *(run.first for run in runs), 0)
        kernel = ops.section(self.kernel, starts, (*taps, inputs, *lengths, outputs))
        kernel = ops.reshape(kernel, [*taps, inputs, dims.product(lengths) * outputs])
        # All runs pad alike, so that they share one padded copy. A shorter one starts later.
        axes = (replace(axis, size=n) for axis, n in zip(self.window, taps, strict=True))
        y = ops.conv(self.x, kernel, Window(tuple(axes)), self.op.layout)
        y = ops.Slice((0, *skipped, 0), (1,) * y.rank, (*self.grid, y.shape[-1]))(y)
        return ops.Reshape(shape)(y)
