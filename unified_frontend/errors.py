"""The exceptions of the package."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


class FrontendError(Exception):
    """A model cannot be imported or run as asked. The message names the file, node and cause."""


class ModelError(FrontendError):
    """A model breaks the rules of its own format."""


class UnsupportedError(FrontendError):
    """A model is valid, but needs something that this package does not do."""


class InputError(FrontendError, ValueError):
    """The inputs of a call do not fit the model."""


class RankError(UnsupportedError):
    """The branches of a choice give tensors of different ranks."""


class AssumptionError(InputError):
    """A call breaks what a build assumed. Another build may serve it."""

    def __init__(self, message: str, assumption: str = "") -> None:
        super().__init__(message)
        self.assumption = assumption


class CapacityError(InputError):
    """A KV cache is full. Its session enlarges it, and calls again."""

    def __init__(self, message: str, capacity: str) -> None:
        super().__init__(message)
        self.capacity = capacity


@dataclass(frozen=True, repr=False)
class Failure:
    """What a failed check means. Compiled code reports only its number."""

    message: str
    """The message is for people. No code reads it."""
    assumption: str | None = None
    """If the model allows the call and only this build does not, the name of what it assumed."""
    capacity: str | None = None
    """If a KV cache is full, the name of the size to enlarge."""

    def error(self) -> InputError:
        if self.capacity is not None:
            return CapacityError(self.message, self.capacity)
        if self.assumption is not None:
            return AssumptionError(self.message, self.assumption)
        return InputError(self.message)

    def __repr__(self) -> str:
        return repr(self.message)


CHECK_KIND = "FailedCheck"
"""On TVM's VM, a `Model`'s code raises an error of this kind, followed by the failure's number."""


class InternalError(Exception):
    """A fault of this package, not of the model. `__cause__` is the original exception."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place` before any error's message. An unexpected one becomes an `InternalError`."""
    try:
        yield
    except (FrontendError, InternalError) as error:
        error.args = (f"{place}: {error}",)
        raise
    except MemoryError:
        raise
    except Exception as error:
        raise InternalError(f"{place}: {type(error).__name__}: {error}") from error


def ensure(condition: object, message: str) -> None:
    """Refuse an invalid model."""
    if not condition:
        raise ModelError(message)


def listed(names: Iterable[str], most: int = 5) -> str:
    """The first few, for a message."""
    names = list(names)
    return f"{names[:most]}" + (f" and {len(names) - most} more" if len(names) > most else "")


def check_cut(wanted: Iterable[str], tensors: Collection[str]) -> None:
    """Refuse a name in `outputs=` that is not among the model's tensors."""
    for name in wanted:
        if name not in tensors:
            near = difflib.get_close_matches(str(name), tensors, 1)
            advice = f": did you mean {near[0]!r}?" if near else ""
            raise FrontendError(f"outputs= names {name!r}, which the model does not have{advice}")


def printable(name: str) -> str:
    """A name from a model, with its control characters escaped."""
    if name.isprintable():
        return name
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in name)
