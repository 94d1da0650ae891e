"""What a caller sees of a model's inputs and outputs, and how they become plain tensors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from ..errors import printable
from .graph import Value
from .types import DType, TensorType

T = TypeVar("T")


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

    @staticmethod
    def of(name: str, type: TensorType) -> Spec:
        shape = tuple(dim if isinstance(dim, int) else str(dim) for dim in type.shape)
        return Spec(name, type.dtype, shape)

    @property
    def part_count(self) -> int:
        return 1 + self.is_sequence + self.is_optional

    def __repr__(self) -> str:
        text = f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"
        text = f"sequence of {text}" if self.is_sequence else text
        return printable(f"{self.name}: {'optional ' * self.is_optional}{text}")


def grouped(specs: Iterable[Spec], parts: Iterable[T]) -> Iterator[tuple[Spec, Sequence[T]]]:
    """Pair each spec with its parts, which are taken from the front of `parts`."""
    remaining = iter(parts)
    for spec in specs:
        yield spec, [next(remaining) for _ in range(spec.part_count)]


def respecified(specs: tuple[Spec, ...], values: tuple[Value, ...]) -> tuple[Spec, ...]:
    """With the shapes that their values have now."""
    return tuple(
        spec if spec.is_sequence else replace(spec, shape=Spec.of(spec.name, parts[-1].type).shape)
        for spec, parts in grouped(specs, values)
    )
