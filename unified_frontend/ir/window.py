"""The one description of a sliding window, for pools and convolutions of every format."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..errors import UnsupportedError, ensure
from . import dims
from .dims import Dim, Shape


@dataclass(frozen=True)
class WindowAxis:
    """The input is dilated, then padded (or cropped, by negative padding), then slid over."""

    size: Dim = 1
    stride: int = 1
    dilation: int = 1
    input_dilation: int = 1
    low: Dim = 0
    high: Dim = 0

    def __post_init__(self) -> None:
        ensure(not dims.at_least(0, self.size), f"a window of size {self.size}")
        steps = (self.stride, self.dilation, self.input_dilation)
        ensure(min(steps) > 0, "strides and dilations must be positive")
        numbers = (self.size, *steps, self.low, self.high)  # Relax holds them in 32 bits
        if any(isinstance(n, int) and abs(n) > dims.UNBOUNDED for n in numbers):
            raise UnsupportedError(f"a window's size, step or padding over {dims.UNBOUNDED:,}")

    @property
    def extent(self) -> Dim:
        """The distance that the window covers, from its first element to its last."""
        return (self.size - 1) * self.dilation + 1

    def dilated(self, length: Dim) -> Dim:
        return 0 if length == 0 else (length - 1) * self.input_dilation + 1

    def padded(self, length: Dim) -> Dim:
        return self.low + self.dilated(length) + self.high

    def positions(self, length: Dim) -> Dim:
        count = (self.padded(length) - self.extent) // self.stride + 1
        return max(count, 0) if isinstance(count, int) else count

    def padding_for(self, length: Dim, positions: Dim) -> Dim:
        """The total padding with which the last of `positions` windows just fits."""
        return (positions - 1) * self.stride + self.extent - self.dilated(length)


@dataclass(frozen=True)
class Window:
    """Start from `Window.of`; the other methods resolve each format's padding modes."""

    axes: tuple[WindowAxis, ...]

    @staticmethod
    def of(
        sizes: Sequence[Dim],
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        *,
        input_dilations: Sequence[int] = (),
        low: Sequence[Dim] = (),
        high: Sequence[Dim] = (),
    ) -> Window:
        """An empty argument means no stride, dilation or padding."""
        rank = len(sizes)
        given = (sizes, strides, dilations, input_dilations, low, high)
        ensure(
            all(len(column) in (0, rank) for column in given),
            f"a window of {rank} axes has strides, dilations or padding for another number",
        )
        defaults = (1, 1, 1, 1, 0, 0)
        columns = [dims.as_shape(c) or (d,) * rank for c, d in zip(given, defaults, strict=True)]
        return Window(tuple(map(WindowAxis, *columns)))

    def __iter__(self) -> Iterator[WindowAxis]:
        return iter(self.axes)

    def __len__(self) -> int:
        return len(self.axes)

    @property
    def sizes(self) -> Shape:
        return tuple(axis.size for axis in self)

    @property
    def always_meets_input(self) -> bool:
        """Whether it is certain that no position of the window covers padding alone."""
        return all(
            dims.at_least(axis.size - 1, pad) and (axis.dilation == 1 or pad == 0)
            for axis in self
            for pad in (axis.low, axis.high)
        )

    def over(self, shape: Sequence[Dim]) -> list[tuple[WindowAxis, Dim]]:
        ensure(len(shape) == len(self), f"a window of {len(self)} axes over {len(shape)} axes")
        return list(zip(self, shape, strict=True))

    def output_shape(self, shape: Sequence[Dim]) -> Shape:
        return tuple(axis.positions(length) for axis, length in self.over(shape))

    def same(self, shape: Sequence[Dim], *, lower: bool = False) -> Window:
        """Pad for `ceil(length / stride)` positions. An odd one goes last, or first if `lower`."""

        def pad(axis: WindowAxis, length: Dim) -> WindowAxis:
            needed = axis.padding_for(length, dims.ceil_div(length, axis.stride))
            total = needed if dims.at_least(axis.extent, axis.stride) else dims.maximum(needed, 0)
            low = (total + lower) // 2
            return replace(axis, low=low, high=needed - low)

        return Window(tuple(pad(*pair) for pair in self.over(shape)))

    def ceil(self, shape: Sequence[Dim]) -> Window:
        """Pad the end for a last, partial window, unless that one would start past the input."""

        def pad(axis: WindowAxis, length: Dim) -> WindowAxis:
            count = dims.ceil_div(axis.padded(length) - axis.extent, axis.stride) + 1
            if not dims.at_least(axis.extent, axis.high + axis.stride):
                count -= dims.step((count - 1) * axis.stride - length - axis.low)
            return replace(axis, high=axis.padding_for(length, count) - axis.low)

        return Window(tuple(pad(*pair) for pair in self.over(shape)))

    def truncated(self, shape: Sequence[Dim]) -> Window:
        """Count the positions by a division that rounds toward zero, as ONNX Runtime's pools do.

        A window that overhangs the padded input by less than its stride then has one position.
        A dynamic length must be at least 1.
        """

        def pad(axis: WindowAxis, length: Dim) -> WindowAxis:
            if length == 0 or axis.stride == 1 or dims.at_least(axis.padded(1), axis.extent):
                return axis
            shortest = axis.extent - axis.stride + 1 - axis.low - axis.high
            fewest = 1 if dims.at_least(1, shortest) else dims.step(length - shortest)
            if dims.at_least(axis.positions(length), fewest):
                return axis
            count = dims.maximum(axis.positions(length), fewest)
            return replace(axis, high=axis.padding_for(length, count) - axis.low)

        return Window(tuple(pad(*pair) for pair in self.over(shape)))

    def transposed(self, output_padding: Sequence[Dim] = ()) -> Window:
        """The window of this convolution's transpose, whose kernel is reversed."""

        def transpose(axis: WindowAxis, extra: Dim) -> WindowAxis:
            low, high = axis.extent - 1 - axis.low, axis.extent - 1 - axis.high + extra
            return WindowAxis(axis.size, 1, axis.dilation, axis.stride, low, high)

        extras = dims.as_shape(output_padding) or (0,) * len(self)
        return Window(tuple(transpose(*pair) for pair in self.over(extras)))

    def cropped_to(self, shape: Sequence[Dim], output_shape: Sequence[Dim]) -> Window:
        """Keep the first window where it is, and pad or crop the end to give `output_shape`."""
        ensure(len(output_shape) == len(self), f"an output shape of {len(output_shape)} axes")
        return Window(
            tuple(
                replace(axis, high=axis.padding_for(length, count) - axis.low)
                for (axis, length), count in zip(self.over(shape), output_shape, strict=True)
            )
        )

    def unpadded(self) -> Window:
        """Return the window for an input that has been padded and dilated already."""
        return Window(tuple(WindowAxis(axis.size, axis.stride, axis.dilation) for axis in self))

    def embedded(self, rank: int, first: int) -> Window:
        """The same window over `rank` axes, of which it slides on those from `first` on."""
        ensure(first + len(self) <= rank, f"a window of {len(self)} axes on a rank of {rank}")
        still = (WindowAxis(),)
        return Window(still * first + self.axes + still * (rank - first - len(self)))

    def normalized(self, shape: Sequence[Dim]) -> Window:
        """Drop what has no effect on this shape, so that equal windows compare equal."""

        def normalize(axis: WindowAxis, length: Dim) -> WindowAxis:
            count = axis.positions(length)
            if axis.size == 1:
                axis = replace(axis, dilation=1)
            if length in (0, 1):
                axis = replace(axis, input_dilation=1)
            if count == 0 or not dims.is_static(count, length, axis.low, axis.high):
                return axis
            needed = axis.padding_for(length, count) - axis.low
            unpadded = replace(axis, high=dims.maximum(needed, 0))
            return unpadded if unpadded.positions(length) == count else replace(axis, high=needed)

        return Window(tuple(normalize(*pair) for pair in self.over(shape)))

    def __repr__(self) -> str:
        plain = vars(WindowAxis())
        columns = {name: [vars(axis)[name] for axis in self] for name in plain}
        shown = (f"{k}={v}" for k, v in columns.items() if k == "size" or {*v} - {plain[k]})
        return f"window({', '.join(shown)})"
