"""The contractions: matmul (`dot`) and convolution. Floats under 32 bits are summed in float32."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...errors import ensure
from .. import dims
from ..graph import Op, Value
from ..types import BOOL, INT32, Array, TensorType
from ..window import Window
from . import numerics
from .checks import require_zero, unify
from .movement import (
    Reshape,
    broadcast_shapes,
    by_role,
    conform,
    expand,
    inverse,
    move_axis,
    normalize_axes,
    reshape,
    squeeze,
    transpose,
)
from .pointwise import cast, full
from .reductions import fit_window, window_taps
from .slicing import reverse


@dataclass(frozen=True)
class DotAxes:
    """The roles of one operand's axes. The others are free."""

    contracting: tuple[int, ...]
    batch: tuple[int, ...] = ()

    def free(self, rank: int) -> tuple[int, ...]:
        return tuple(a for a in range(rank) if a not in self.contracting + self.batch)

    def in_order(self, rank: int) -> tuple[int, ...]:
        """The batch axes, the free ones, and the contracting ones."""
        return self.batch + self.free(rank) + self.contracting

    def __repr__(self) -> str:
        return f"(batch {list(self.batch)}, contracting {list(self.contracting)})"


@dataclass(frozen=True)
class Dot(Op):
    """The result has the batch axes, then the left operand's free axes, then the right's."""

    left: DotAxes
    right: DotAxes
    widens: bool = False
    """The operands are 8-bit or 16-bit integers, and the result is int32. Back ends set it."""
    may_round: bool = False
    """The model's own runtime rounds the left operand to 8 bits, so a back end may too."""

    is_reduction = True
    reuses_operands = True

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        ensure(a.dtype == b.dtype or self.widens, f"a matmul of different types: {a} and {b}")
        shape = [a.shape[axis] for axis in self.left.batch + self.left.free(a.rank)]
        return TensorType(
            INT32 if self.widens else a.dtype,
            shape + [b.shape[axis] for axis in self.right.free(b.rank)],
        )

    def evaluate(self, a: Array, b: Array) -> Array:
        left, right = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
        shared = self.left.batch + self.left.contracting, self.right.batch + self.right.contracting
        for i, j in zip(*shared, strict=True):
            right[j] = left[i]
        out = [
            *self.left.batch,
            *self.left.free(a.ndim),
            *(right[j] for j in self.right.free(b.ndim)),
        ]
        wide = _widened(self, a), _widened(self, b)
        return np.asarray(np.einsum(wide[0], left, wide[1], right, out, optimize=True))

    def simplify(self, a: Value, b: Value) -> Value | None:
        if 0 in a.shape + b.shape:
            return full(self.infer(a.type, b.type).shape, 0, a.dtype)
        return cast(self(cast(a, INT32), cast(b, INT32)), BOOL) if a.dtype == BOOL else None


def dot(
    a: Value,
    b: Value,
    contracting: tuple[Sequence[int], Sequence[int]],
    batch: tuple[Sequence[int], Sequence[int]] = ((), ()),
    *,
    may_round: bool = False,
) -> Value:
    """`contracting` and `batch` each pair the axes of `a` with those of `b`."""
    count = len(contracting[0])
    ensure(count == len(contracting[1]) and len(batch[0]) == len(batch[1]), "unpaired axes")
    left = normalize_axes([*contracting[0], *batch[0]], a.rank)
    right = normalize_axes([*contracting[1], *batch[1]], b.rank)
    a_shape, b_shape = list(a.shape), list(b.shape)
    for i, j in zip(left, right, strict=True):
        a_shape[i] = b_shape[j] = unify(a.shape[i], b.shape[j])
    axes = DotAxes(left[:count], left[count:]), DotAxes(right[:count], right[count:])
    return Dot(*axes, may_round=may_round)(conform(a, a_shape), conform(b, b_shape))


def unswapped(contraction: Value, batch_rank: int, free_rank: int) -> Value:
    """`a @ b` from the result of `b @ a`, where `b` has `free_rank` free axes."""
    axes, middle = [*range(contraction.rank)], batch_rank + free_rank
    return transpose(contraction, axes[:batch_rank] + axes[middle:] + axes[batch_rank:middle])


def matmul(a: Value, b: Value, *, may_round: bool = False) -> Value:
    """NumPy's `a @ b`."""
    ensure(a.rank and b.rank, "a matmul of a scalar")
    if a.rank == 1 or b.rank <= 2:
        return dot(a, b, ([-1], [max(b.rank - 2, 0)]), may_round=may_round)
    if {*b.shape[:-2]} == {1}:
        a = Reshape((1,) * (b.rank - a.rank) + a.shape)(a)
        return matmul(a, squeeze(b, range(b.rank - 2)), may_round=may_round)
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = expand(a, batch + a.shape[-2:]), expand(b, batch + b.shape[-2:])
    return dot(a, b, ([-1], [-2]), (range(len(batch)), range(len(batch))))


@dataclass(frozen=True)
class ConvLayout:
    """The axis of each role: batch, feature and spatial, or for the kernel out, in and spatial."""

    input: tuple[int, ...]
    kernel: tuple[int, ...]
    output: tuple[int, ...]

    @staticmethod
    def of(data: str, kernel: str) -> ConvLayout:
        """Make a layout from letters, such as `("NHWC", "OHWI")`."""
        spatial = [letter for letter in data if letter not in "NC"]
        axes = tuple(map(data.index, ["N", "C", *spatial]))
        return ConvLayout(axes, tuple(map(kernel.index, ["O", "I", *spatial])), axes)

    @staticmethod
    def channels_first(rank: int) -> ConvLayout:
        """NC... data and an OI... kernel."""
        return ConvLayout(*[tuple(range(rank))] * 3)

    @staticmethod
    def channels_last(rank: int) -> ConvLayout:
        """N...C data and a ...IO kernel."""
        data = (0, rank - 1, *range(1, rank - 1))
        return ConvLayout(data, (rank - 1, rank - 2, *range(rank - 2)), data)

    def standard(self) -> ConvLayout:
        """Channels last if the input's are, and else channels first."""
        last = ConvLayout.channels_last(len(self.input))
        return last if self.input == last.input else ConvLayout.channels_first(len(self.input))

    def __repr__(self) -> str:
        def letters(axes: tuple[int, ...], first: str) -> str:
            return "".join([*first, *map(str, range(len(axes)))][role] for role in inverse(axes))

        operands = f"{letters(self.input, 'NC')}*{letters(self.kernel, 'OI')}"
        return f"{operands}->{letters(self.output, 'NC')}"


@dataclass(frozen=True)
class Conv(Op):
    """A correlation with zero padding. Each of `groups` of outputs sees one group of inputs."""

    window: Window
    layout: ConvLayout
    groups: int = 1
    widens: bool = False
    """Whether the sums are wider than the operands, as in `Dot`."""

    is_reduction = True
    reuses_operands = True
    has_window = True

    def infer(self, x: TensorType, kernel: TensorType) -> TensorType:
        ensure(
            x.dtype == kernel.dtype or self.widens,
            f"a convolution of different types: {x} and {kernel}",
        )
        batch, _, *spatial = by_role(x.shape, self.layout.input)
        shape = (batch, kernel.shape[self.layout.kernel[0]], *self.window.output_shape(spatial))
        return TensorType(
            INT32 if self.widens else x.dtype, by_role(shape, inverse(self.layout.output))
        )

    def evaluate(self, x: Array, kernel: Array) -> Array:
        x = _widened(self, x).transpose(self.layout.input)
        kernel = _widened(self, kernel).transpose(self.layout.kernel)
        (batch, *_), (outputs, inputs, *_) = x.shape, kernel.shape
        spatial = dims.as_ints(self.window.output_shape(x.shape[2:]))
        total = np.zeros(
            (batch, self.groups, outputs // self.groups, int(np.prod(spatial))), x.dtype
        )
        for place, tap in window_taps(x, self.window.embedded(x.ndim, 2), np.zeros((), x.dtype)):
            weights = numerics.view(kernel, [slice(None), slice(None), *place[2:]]).reshape(
                *total.shape[1:3], inputs
            )
            total += weights @ tap.reshape(batch, self.groups, inputs, total.shape[3])
        return total.reshape(batch, outputs, *spatial).transpose(inverse(self.layout.output))

    def simplify(self, x: Value, kernel: Value) -> Value | None:
        if 0 in x.shape + kernel.shape:
            return full(self.infer(x.type, kernel.type).shape, 0, x.dtype)
        return cast(self(cast(x, INT32), cast(kernel, INT32)), BOOL) if x.dtype == BOOL else None


def _widened(op: Dot | Conv, operand: Array) -> Array:
    return operand.astype(INT32) if op.widens else numerics.widen(operand)


class Channels(NamedTuple):
    """The axis of the output channels."""

    in_weights: int
    in_result: int


def output_channels(contraction: Value) -> Channels | None:
    """Find a convolution's output channels, or the last free axis of a `Dot`'s right operand."""
    if conv := contraction.made_by(Conv):
        return Channels(conv.layout.kernel[0], conv.layout.output[1])
    dot = contraction.made_by(Dot)
    free = dot.right.free(contraction.operands[1].rank) if dot else ()
    return Channels(free[-1], contraction.rank - 1) if free else None


def is_depthwise(op: Conv, x: Value, kernel: Value) -> bool:
    """Whether each output channel comes from its own input channel, which is not dilated."""
    is_dilated = any(axis.input_dilation > 1 for axis in op.window)
    channels = x.shape[op.layout.input[1]], kernel.shape[op.layout.kernel[0]]
    is_one_each = op.groups > 1 and channels == (op.groups, op.groups)
    return is_one_each and bool(op.window) and not is_dilated


def has_contiguous_taps(op: Conv) -> bool:
    """Whether, with channels last, the taps along the last axis are one run in memory."""
    return op.groups == 1 and bool(op.window) and op.window.axes[-1].dilation == 1


def conv(
    x: Value,
    kernel: Value,
    window: Window,
    layout: ConvLayout,
    groups: int = 1,
    *,
    batch_groups: int = 1,
) -> Value:
    """The window has the spatial axes only. With `batch_groups`, groups are cut from the batch."""
    rank, message = len(window) + 2, f"a kernel of {kernel.type} does not fit {x.type}"
    ensure(x.rank == kernel.rank == rank, message)
    for axes in (layout.input, layout.kernel, layout.output):
        ensure(sorted(axes) == list(range(rank)), f"{list(axes)} are not the axes of rank {rank}")
    ensure(min(groups, batch_groups) == 1 <= max(groups, batch_groups), "invalid group counts")
    if batch_groups > 1:
        x, groups = _batch_groups_as_features(x, layout, batch_groups), batch_groups
    outputs, inputs, *sizes = by_role(kernel.shape, layout.kernel)
    batch, _, *spatial = by_role(x.shape, layout.input)
    require_zero(outputs % groups, f"{outputs} output channels in {groups} groups")
    given, wanted = (x.shape[layout.input[1]], *sizes), (inputs * groups, *window.sizes)
    for have, want in zip(given, wanted, strict=True):
        require_zero(have - want, message)
    x = conform(x, by_role((batch, inputs * groups, *spatial), inverse(layout.input)))
    kernel = conform(kernel, by_role((outputs, inputs, *window.sizes), inverse(layout.kernel)))
    return Conv(fit_window(window, tuple(spatial)), layout, groups)(x, kernel)


def _batch_groups_as_features(x: Value, layout: ConvLayout, groups: int) -> Value:
    batch, features, *spatial = by_role(x.shape, layout.input)
    x = reshape(transpose(x, layout.input), (groups, batch // groups, features, *spatial))
    x = reshape(move_axis(x, 0, 1), (batch // groups, groups * features, *spatial))
    return transpose(x, inverse(layout.input))


def transpose_kernel(kernel: Value, axes: Sequence[int], groups: int) -> Value:
    """Reverse a kernel, and swap its inputs and outputs in each group. The result is OI..."""
    kernel = reverse(transpose(kernel, axes), range(2, kernel.rank))
    outputs, inputs, *sizes = kernel.shape
    ensure(groups > 0, "invalid group counts")
    grouped = reshape(kernel, (groups, outputs // groups, inputs, *sizes))
    return reshape(move_axis(grouped, 1, 2), (groups * inputs, outputs // groups, *sizes))


def conv_transpose(
    x: Value, kernel: Value, window: Window, layout: ConvLayout, groups: int = 1
) -> Value:
    """The transpose of a convolution, with a window from `Window.transposed`.

    `layout.kernel` has the roles of that convolution: its "out" axis matches the features of `x`.
    """
    kernel = transpose_kernel(kernel, layout.kernel, groups)
    return conv(x, kernel, window, replace(layout, kernel=tuple(range(kernel.rank))), groups)
