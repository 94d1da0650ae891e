"""One function of a model, in one session: it orders the inputs, and names what is wrong."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..errors import AssumptionError, InputError
from ..ir import Spec
from .engine import Function
from .inputs import disagreements, in_order, reusable, shapes_of
from .interface import Signature
from .nesting import NestedCall, is_nested
from .session import Session

Unflatten: TypeAlias = Callable[[Sequence[Any]], Any]
"""The source framework's own way from the outputs to its result, which knows its classes."""


class EntryPoint:
    """Call it as a `Model` is called."""

    def __init__(
        self,
        signature: Signature,
        function: Function,
        session: Session,
        has_state: bool,
        unflatten: Unflatten | None,
    ) -> None:
        self.inputs, self.outputs = signature.inputs, signature.outputs
        self._signature, self._function, self._unflatten = signature, function, unflatten
        self._session, self._has_state = session, has_state
        self._all_arrays = [np.ndarray] * len(self.inputs)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        return self.call(inputs, named)

    def call(self, inputs: Sequence[Any], named: dict[str, Any]) -> Any:
        if named or [*map(type, inputs)] != self._all_arrays:
            inputs, named = [*map(reusable, inputs)], {k: reusable(x) for k, x in named.items()}
            if (trees := self._signature.trees) and is_nested(trees, inputs, named):
                return self.apply(*inputs, **named)
            inputs = in_order(self.inputs, inputs, named)
        return self._flat(inputs)

    def _flat(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        seed = self._session.next_seed() if self._signature.is_seeded else 0
        try:
            if self._has_state:
                return self._session.call(self._function, self.inputs, inputs, seed)
            return self._function(inputs, None, seed)
        except AssumptionError as error:
            conflict = self._conflict(shapes_of(self.inputs, inputs))
            raise InputError(conflict or str(error)) from None

    def apply(self, /, *arguments: Any, **named: Any) -> Any:
        """Call it as the exported function was called, and get what that returned."""
        if (trees := self._signature.trees) is None:
            raise InputError(
                "only a model from JAX or PyTorch knows its pytrees: call it with arrays"
            )
        call = NestedCall(trees, arguments, named)
        outputs = self._flat([call.inputs[spec.name] for spec in self.inputs])
        return self._unflatten(outputs) if self._unflatten else call.result(iter(outputs))

    def _conflict(self, shapes: dict[Spec, tuple[int, ...]]) -> str | None:
        if own := disagreements(shapes):
            return next(iter(own.values()))
        advice = ", which is state: call reset() to start over with other sizes"
        conflicts = disagreements(self._session.shapes() | shapes)
        return next((conflict + advice for conflict in conflicts.values()), None)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(repr, specs)) for specs in (self.inputs, self.outputs))
        return f"({inputs}) -> ({outputs})"
