"""The table of operators, and what its rules share.

An operator outside the standard domain goes by `domain.Name`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from ...errors import ModelError, UnsupportedError
from ...ir import Dim, Value, ops
from ...library.rules import Rules
from ...library.rules import choose as choose
from ...library.rules import plus as plus
from ...library.rules import widened as widened
from ...library.rules import with_rank as with_rank

T = TypeVar("T")

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Strings: TypeAlias = tuple[str, ...]

operator = Rules()


@dataclass(frozen=True)
class Site:
    output_count: int
    """The number of outputs, without the omitted ones at the end."""


def refuse_any(**features: object) -> None:
    """Refuse the node if it has one of these inputs, or sets one of these attributes."""
    for name, value in features.items():
        if isinstance(value, Value) or value:
            raise UnsupportedError(name)


def required(value: Value | None, name: str) -> Value:
    """An input that must be there, though it comes after one that need not."""
    if value is None:
        raise ModelError(f"{name} is missing")
    return value


def one_size(value: Value, *, signed: bool = False) -> Dim:
    return ops.as_dims(ops.reshape(value, ()), signed=signed)[0]


def halves(values: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
    """All the beginnings come first, and then all the ends."""
    return values[: len(values) // 2], values[len(values) // 2 :]
