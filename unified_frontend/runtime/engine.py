"""What runs a library: its native code, or TVM's virtual machine. All sessions share one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, Protocol, TypeAlias

from ..errors import FrontendError
from ..ir import Array, Spec
from .interface import Signature


class Tensors(Protocol):
    """The state of one session, as the code stores it. A call changes all of it or nothing."""

    def shape(self, position: int) -> tuple[int, ...]: ...

    def array(self, position: int) -> Array:
        """Return a tensor. It may be a view, which the next call overwrites."""

    def replaced(self, arrays: Mapping[int, Array]) -> Tensors:
        """Return a state with these arrays, which it keeps, in the place of some of its tensors."""


Function: TypeAlias = Callable[[Sequence[Any], Any, int], tuple[Any, ...]]
"""Runs an entry point on its inputs, its `Tensors` if it has any, and a seed."""


class Engine(Protocol):
    @property
    def state_specs(self) -> Sequence[Spec]: ...

    def function(self, signature: Signature) -> Function: ...

    def initial_state(self, sizes: Mapping[str, int]) -> Tensors:
        """`sizes` has the sizes that states share with inputs."""


class ForeignEngine:
    """Stands for code that was built for another machine, which can only be saved."""

    state_specs = ()

    def __init__(self, obstacle: str) -> None:
        self._obstacle = obstacle

    def function(self, signature: Signature) -> Function:
        return self._refuse

    def initial_state(self, sizes: Mapping[str, int]) -> Tensors:
        self._refuse()

    def _refuse(self, *_: object) -> NoReturn:
        raise FrontendError(f"the model cannot run here: {self._obstacle}")
