"""One function of a model: it checks the inputs, calls, and gives arrays back."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm_ffi

from ..errors import AssumptionError, InputError
from ..interop.tensors import borrow, copied, to_array
from ..ir import Spec
from ..ir.types import from_stored
from . import containers
from .inputs import checked, disagreements, in_order, reusable, shapes_of
from .interface import Signature
from .machine import Machine
from .nesting import NestedCall, is_nested
from .state import State
from .variants import Variants

_REMEMBERED_FORMS = 1024


class EntryPoint:
    """Call it as a `Model` is called."""

    def __init__(
        self, signature: Signature, machine: Machine, state: State, state_count: int
    ) -> None:
        self.inputs, self.outputs = signature.inputs, signature.outputs
        self._signature, self._machine = signature, machine
        self._state, self._state_count = state, state_count
        self._accepted: set[tuple[Any, ...]] = set()
        """The dtypes and shapes of recent calls whose arrays the function took as they were."""
        self._converters = [_converter(spec, machine) for spec in self.outputs]
        self._variants: Variants | None = None
        self._unflatten: Callable[[Sequence[Any]], Any] | None = None
        """JAX's own way to the result, which knows its classes."""

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        specs, trees = self.inputs, self._signature.trees
        inputs, named = (
            tuple(map(reusable, inputs)),
            named and {k: reusable(x) for k, x in named.items()},
        )
        if trees and is_nested(trees, inputs, named):
            return self.apply(*inputs, **named)
        if named or len(inputs) != len(specs):
            inputs = tuple(in_order(specs, inputs, named))
        return self._flat(inputs)

    def _flat(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        if self._variants:
            return self._variants(inputs)
        try:
            return self._call(inputs)
        except AssumptionError as error:
            conflict = self._conflict(shapes_of(self.inputs, inputs))
            raise InputError(conflict or str(error)) from None

    def apply(self, /, *arguments: Any, **named: Any) -> Any:
        """Call it as the JAX function was called, and get what that returned."""
        if (trees := self._signature.trees) is None:
            raise InputError(
                "only a model from a JAX export knows its pytrees: call it with arrays"
            )
        call = NestedCall(trees, arguments, named)
        outputs = self._flat([call.inputs[spec.name] for spec in self.inputs])
        return self._unflatten(outputs) if self._unflatten else call.result(iter(outputs))

    def _conflict(self, shapes: dict[Spec, tuple[int, ...]]) -> str | None:
        if own := disagreements(shapes):
            return next(iter(own.values()))
        advice = ", which is state: call reset() to start over with other sizes"
        return next(
            (x + advice for x in disagreements(self._state.shapes() | shapes).values()), None
        )

    def _call(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        machine, state = self._machine, self._state
        form = tuple([type(x) is np.ndarray and (x.dtype, x.shape) for x in inputs])
        if form in self._accepted:
            arguments = [borrow(x, aligned=machine.needs_alignment) for x in inputs]
        else:
            arguments = self._arguments(inputs, form)
        with state.lock:
            key = []
            if self._signature.is_seeded:
                key = [machine.tensor(state.random.integers(2**64, size=(), dtype=np.uint64))]
            if self._state_count:
                tensors = state.tensors or state.initial(shapes_of(self.inputs, inputs))
                results = self._step(arguments, tensors, key)
            else:
                results = self._run(arguments + key)
        return tuple(map(operator.call, self._converters, results))

    def _step(self, arguments: list[Any], tensors: list[Any], key: list[Any]) -> Sequence[Any]:
        while True:
            try:
                results = self._run(arguments + tensors + key)
            except InputError as error:
                if (larger := self._state.enlarged(tensors, error)) is None:
                    raise
                tensors = larger
            else:
                self._state.tensors = list(results[len(self.outputs) :])
                return results

    def _run(self, arguments: Sequence[Any]) -> Sequence[Any]:
        results = self._machine.run(self._signature.function, [*arguments, *self._machine.weights])
        results = [results] if len(self.outputs) + self._state_count == 1 else list(results)
        if not self._machine.needs_alignment:
            return results
        # What goes to the host is copied there anyway.
        first = len(self.outputs) if self._machine.device and not self._machine.keeps_outputs else 0
        return [*results[:first], *map(_copied, results[first:])]

    def _arguments(self, inputs: Sequence[Any], form: tuple[Any, ...]) -> list[Any]:
        self._machine.virtual_machine()
        arguments = list(map(self._argument, self.inputs, inputs))
        if all(form) and all(_is_plain(spec, self._machine.device) for spec in self.inputs):
            if len(self._accepted) >= _REMEMBERED_FORMS:
                self._accepted.clear()
            self._accepted.add(form)
        return arguments

    def _argument(self, spec: Spec, value: Any) -> Any:
        if spec.is_sequence or spec.is_optional:
            return [self._machine.tensor(part) for part in containers.to_parts(spec, value)]
        return self._machine.tensor(checked(spec, value))

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(repr, specs)) for specs in (self.inputs, self.outputs))
        return f"({inputs}) -> ({outputs})"


def _copied(result: Any) -> Any:
    if isinstance(result, tvm_ffi.Tensor):
        return copied(result)
    return list(map(_copied, result))


def _is_plain(spec: Spec, device: Any) -> bool:
    is_native = spec.dtype.isbuiltin != 2 and spec.dtype.kind != "c"
    return is_native and spec.part_count == 1 and device is None


def _converter(spec: Spec, machine: Machine) -> Callable[[Any], Any]:
    if machine.keeps_outputs and spec.part_count == 1:
        return lambda tensor: tensor
    return np.from_dlpack if _is_plain(spec, machine.device) else functools.partial(_output, spec)


def _output(spec: Spec, result: Any) -> Any:
    if spec.is_sequence or spec.is_optional:
        parts = [to_array(part) for part in result]
        parts[spec.is_optional] = from_stored(parts[spec.is_optional], spec.dtype)
        return containers.from_parts(spec, parts)
    return from_stored(to_array(result), spec.dtype)
