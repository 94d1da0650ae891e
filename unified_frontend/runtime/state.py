"""What a model keeps from one call to the next, for all its entry points."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tvm_ffi

from ..errors import InputError, no_room
from ..interop.tensors import copied, to_array, to_tensor
from ..ir import Array, Spec
from .interface import Interface
from .machine import Machine

_FIRST_CAPACITY = 64


class State:
    """Whoever uses it holds `lock`. Its tensors are its own, since a call may write into them."""

    def __init__(self, machine: Machine, interface: Interface, seed: int | None) -> None:
        self._machine, self._interface, self._seed = machine, interface, seed
        self.lock = threading.Lock() if interface.state_count else contextlib.nullcontext()
        self.reset()

    def reset(self) -> None:
        self.tensors: list[Any] = []
        """Empty until a call has succeeded."""
        self.random = np.random.default_rng(self._seed)

    def initial(self, shapes: Mapping[Spec, Sequence[int]]) -> list[Any]:
        """For a first call with inputs of these shapes."""
        sizes = {
            a: b for spec, shape in shapes.items() for a, b in zip(spec.shape, shape, strict=True)
        }
        given = [sizes.get(name, 0) for name in self._interface.state_sizes]
        tensors = self._machine.run("initial_state", [tvm_ffi.Shape(given)] if given else [])
        return [copied(tensor) for tensor in tensors]

    def arrays(self) -> list[Array]:
        return [to_array(tensor).copy() for tensor in self.tensors]

    def restore(self, arrays: Sequence[Array]) -> None:
        self.tensors = list(map(self._owned, arrays))

    def shapes(self) -> dict[Spec, tuple[int, ...]]:
        """Of the carried tensors."""
        pairs = zip(self._interface.carried[::-1], self.tensors[::-1], strict=False)
        return {spec: tuple(tensor.shape)[: len(spec.shape)] for spec, tensor in pairs}

    def enlarged(self, tensors: Sequence[Any], error: InputError) -> list[Any] | None:
        """The tensors with twice the room, if the lack of that is what failed a call."""
        capacities, carried = self._interface.capacities, self._interface.carried
        name = next((x for i, x in enumerate(capacities) if str(error) == no_room(i)), None)
        if name is None:
            return None

        def doubled(spec: Spec, tensor: Any) -> Any:
            if name not in spec.shape:
                return tensor
            array, axis = to_array(tensor), spec.shape.index(name)
            more = max(array.shape[axis], _FIRST_CAPACITY)
            return self._owned(np.pad(array, [(0, more * (a == axis)) for a in range(array.ndim)]))

        first = len(tensors) - len(carried)
        return [*tensors[:first], *map(doubled, carried, tensors[first:])]

    def _owned(self, array: Array) -> Any:
        tensor, device = to_tensor(array), self._machine.device
        return tensor if device is None else copied(tensor, device)
