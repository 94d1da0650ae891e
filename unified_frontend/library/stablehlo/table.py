"""The table of operators, by their names in MLIR, and what a reader tells their rules."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from ...errors import ensure
from ...ir import DType, Value, dims, ops
from ...ir.signature import Scaling
from ..rules import Rules

Ints: TypeAlias = Sequence[int]

operator = Rules()


@dataclass(frozen=True)
class Declared:
    """A tensor type as a file writes it. `None` is a `?`."""

    dtype: DType
    shape: tuple[int | str | None, ...]
    scaling: Scaling | None = field(default=None, compare=False)

    @property
    def static_shape(self) -> tuple[int, ...]:
        ensure(None not in self.shape, "its result needs a fixed shape")
        return dims.as_ints(self.shape)  # type: ignore[arg-type]

    def settle(self, x: Value) -> Value:
        """`x` with this element type, and with every size that is fixed here."""
        ensure(
            x.rank == len(self.shape), f"{x.type} where the file has a rank of {len(self.shape)}"
        )
        pairs = zip(self.shape, x.shape, strict=True)
        x = ops.conform(x, [size if isinstance(size, int) else have for size, have in pairs])
        return x if x.dtype == self.dtype else ops.cast(x, self.dtype)


class Body(ABC):
    """A region, as a function of tensors."""

    @abstractmethod
    def __call__(self, *arguments: Value) -> Sequence[Value]: ...

    @property
    @abstractmethod
    def dtypes(self) -> Sequence[DType]:
        """The dtypes of the body's arguments."""


@dataclass(frozen=True)
class Site:
    results: Sequence[Declared]
    regions: Sequence[Body]
    follows_xla: bool
    """Whether XLA runs such files. LiteRT differs from it in scatters and in random bits."""

    @property
    def result(self) -> Declared:
        ensure(self.results, "it has no result")
        return self.results[0]
