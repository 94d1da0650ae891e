"""What a model keeps from call to call: variable tensors and resource variables."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from ...errors import UnsupportedError, ensure
from ...ir import Array, Shape, Value, dims, ops
from ...ir.ops.constant_values import MAX_COMPUTED
from ..translation import Translation
from .tensors import Tensor


@dataclass(eq=False)
class Variable:
    """A variable, which becomes a state of the program on first use, when its shape is known."""

    translation: Translation
    name: str
    key: Hashable
    tensor: Tensor | None = None
    """The tensor of a variable tensor. A resource has none."""
    initial: Value | None = None
    state: Value | None = None
    writes: int = 0

    def read(self, like: Tensor, shape: Shape | None = None) -> Value:
        """`shape` is what the reader needs, which may have another batch size than the file's."""
        if self.state is None:
            fixed = shape if shape is not None and dims.is_static(*shape) else like.shape
            fill = like.zero_point if like.dtype == np.int8 else 0
            self._declare(np.broadcast_to(np.array(fill, like.dtype), _checked(fixed)))
        assert self.state is not None
        value = self.translation.new_states.get(self.state, self.state)
        return value if shape is None else ops.reshape(value, shape)

    def write(self, value: Value) -> None:
        if self.state is None:
            self._declare(np.broadcast_to(np.zeros((), value.dtype), _checked(value.shape)))
        assert self.state is not None
        ensure(value.dtype == self.state.dtype, f"the variable {self.name!r} changes its type")
        if self.tensor:
            value = ops.reshape(value, self.state.shape)
        elif value.type.is_static and value.shape != self.state.shape:
            raise UnsupportedError(f"the variable {self.name!r} changes its shape")
        self.writes += 1
        self.translation.new_states[self.state] = ops.conform(value, self.state.shape)

    def _declare(self, blank: Array) -> None:
        if self.initial is None and blank.size > MAX_COMPUTED:
            raise UnsupportedError(f"a variable of more than {MAX_COMPUTED:,} elements")
        initial = blank if self.initial is None else ops.as_array(self.initial, "an initial value")
        self.state = self.translation.state(self.name, initial, self.key)


def _checked(shape: Shape) -> tuple[int, ...]:
    if not dims.is_static(*shape):
        raise UnsupportedError("a variable whose shape is known only at run time")
    ensure(all(dims.at_least(size, 0) for size in shape), "a variable has a negative size")
    return dims.as_ints(shape)


def read_state(state: Variable | Value, shape: Shape) -> Value:
    """The state of a recurrent layer. One that the caller passes in is a plain value."""
    if isinstance(state, Value):
        return ops.reshape(state, shape)
    assert state.tensor is not None
    return state.read(state.tensor, shape)


def write_state(state: Variable | Value, value: Value) -> None:
    if isinstance(state, Variable):
        state.write(value)
