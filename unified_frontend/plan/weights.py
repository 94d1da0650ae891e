"""Weights in the layouts that kernels read, and one block of memory that holds them all."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from ..ir import Array, TensorType, Value, dims, ops
from ..ir.types import UINT8
from ..system.memory import ALIGNMENT, aligned_zeros


@dataclass(frozen=True)
class Packed:
    """A constant operand, rearranged for a kernel."""

    value: Value
    type: TensorType
    layout: str = "row-major"
    """Names `pack`. With the two types, it must determine what `pack` does."""
    pack: Callable[[Array], Array] = np.asarray
    """The function must pickle, since the cache keeps it with a kernel."""

    @property
    def key(self) -> Hashable:
        """Equal keys mean equal contents."""
        return self._constant.key, self.value.type, self.layout, self.type

    def load(self) -> Array:
        return self.pack(self._constant.load())

    @property
    def _constant(self) -> ops.Constant:
        op = self.value.made_by(ops.Constant)
        assert op is not None
        return op


class WeightBlock:
    """The weights of all entry points of a program, each once. Code knows only their offsets."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[int, Packed]] = {}
        self._size = 0

    def offset(self, weight: Packed) -> int:
        """A weight's offset in bytes. A weight that is new goes to the end."""
        if weight.key not in self._entries:
            self._entries[weight.key] = self._size, weight
            (size,) = dims.as_ints([weight.type.nbytes])
            self._size += -(-size // ALIGNMENT) * ALIGNMENT
        return self._entries[weight.key][0]

    @property
    def type(self) -> TensorType:
        return TensorType(UINT8, [self._size])

    def load(self) -> Array:
        """Compute and pack one weight at a time, straight into the block."""
        block = aligned_zeros(self._size)
        for offset, weight in self._entries.values():
            array = weight.load()
            np.copyto(np.ndarray(array.shape, array.dtype, block, offset), array)
        return block
