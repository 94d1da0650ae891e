"""What a caller sees of a model's inputs and outputs, and how they become plain tensors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np

from ..errors import ensure, printable
from . import dims
from .graph import Value
from .types import Array, DType, TensorType

T = TypeVar("T")
_LONGEST_SIZE = 60  # characters


class Scaling(NamedTuple):
    """How a file quantizes an input or an output. Without zero points, they are 0."""

    scales: Array
    zero_points: Array
    axis: int


@dataclass(frozen=True, repr=False)
class Spec:
    """One input or output. A size is a number, or the name of a size that the call decides.

    Inside the graph everything is a tensor. A sequence has two parts: its elements' data in one
    vector, and an int64 table with a row for each element that holds the shape, padded at the end
    with -1. `shape` then describes the elements, as far as the model says. An optional has a
    boolean scalar as its first part, and when that is false the other parts hold any valid value.
    """

    name: str
    dtype: DType
    shape: tuple[int | str, ...]
    is_sequence: bool = field(default=False, kw_only=True)
    is_optional: bool = field(default=False, kw_only=True)
    scale: float | tuple[float, ...] | None = field(default=None, kw_only=True)
    zero_point: int | tuple[int, ...] | None = field(default=None, kw_only=True)
    """A quantized tensor's real values are `scale * (element - zero_point)`."""
    scale_axis: int | None = field(default=None, kw_only=True)
    """The axis along which `scale` and `zero_point` are tuples, if they are."""

    @staticmethod
    def of(name: str, type: TensorType) -> Spec:
        with dims.in_full():
            shape = tuple(dim if isinstance(dim, int) else str(dim) for dim in type.shape)
        return Spec(name, type.dtype, shape)

    def quantized(self, scaling: Scaling | None) -> Spec:
        if scaling is None:
            return self
        scales = tuple(map(float, scaling.scales.ravel()))
        zero_points = tuple(map(int, np.resize(scaling.zero_points, len(scales))))
        if len(scales) == 1:
            return replace(self, scale=scales[0], zero_point=zero_points[0])
        ensure(
            -len(self.shape) <= scaling.axis < len(self.shape), f"{self} has no axis for its scales"
        )
        return replace(
            self, scale=scales, zero_point=zero_points, scale_axis=scaling.axis % len(self.shape)
        )

    def admits(self, shape: Sequence[int]) -> bool:
        """Whether a shape has this rank and these fixed sizes."""
        pairs = zip(self.shape, shape, strict=False)
        sizes_fit = all(want == have for want, have in pairs if isinstance(want, int))
        return sizes_fit and len(shape) == len(self.shape)

    @property
    def part_count(self) -> int:
        return 1 + self.is_sequence + self.is_optional

    def __repr__(self) -> str:
        text = f"{self.dtype.name}[{', '.join(map(shown_size, self.shape))}]"
        text = f"sequence of {text}" if self.is_sequence else text
        return printable(f"{self.name}: {'optional ' * self.is_optional}{text}")


def shown_size(size: int | str) -> str:
    """A long formula would tell nobody anything."""
    return text if len(text := str(size)) <= _LONGEST_SIZE or "(" not in text else "?"


def grouped(specs: Iterable[Spec], parts: Iterable[T]) -> Iterator[tuple[Spec, Sequence[T]]]:
    """Pair each spec with its parts, which are taken from the front of `parts`."""
    remaining = iter(parts)
    for spec in specs:
        yield spec, [next(remaining) for _ in range(spec.part_count)]


def respecified(specs: tuple[Spec, ...], values: tuple[Value, ...]) -> tuple[Spec, ...]:
    """Give the specs the shapes that their values have now."""
    return tuple(
        spec if spec.is_sequence else replace(spec, shape=Spec.of(spec.name, parts[-1].type).shape)
        for spec, parts in grouped(specs, values)
    )
