"""What the runtimes that come with the formats have in common. Each is imported on first use."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from ..errors import FrontendError, printable
from ..readers import Source, formats

Run: TypeAlias = Callable[[], Sequence[Any]]
"""Gives the outputs as `Model` does, and `UNAVAILABLE` for a tensor that it cannot show."""

UNAVAILABLE = ...  # which stays itself when it is pickled


class NativeError(FrontendError):
    """The native runtime has refused a model or its inputs, or has crashed."""


@dataclass(frozen=True)
class Job:
    source: Source
    entry: str | None
    inputs: dict[str, Any]
    """The inputs by name, in the model's order."""
    outputs: Sequence[str] | None
    threads: int | None = None
    """A count turns the runtime's optimizations on. `None` picks its reference kernels."""
    fallback: int = 0
    """A number from 1 on picks one of the runtime's `fallbacks`."""
    is_exact: bool = False
    """Whether to avoid the kernels that the runtime's `flaw` is about."""


class Runtime(formats.Runtime):
    """Runs jobs on the runtime that a format's record describes."""

    def require(self) -> Any:
        try:
            return importlib.import_module(self.adapter, __package__)
        except ImportError as error:
            raise FrontendError(
                f"comparing needs {self.name}: pip install {self.package} ({error})"
            ) from error

    def prepare(self, job: Job) -> Run:
        """Prepare the model and run it once, so that a runtime's refusal shows here."""
        adapter = self.require()
        with self._blamed(job):
            run: Run = adapter.prepare(job)
            run()
        return run

    def run_once(self, job: Job) -> Sequence[Any]:
        adapter = self.require()
        with self._blamed(job):
            return list(adapter.prepare(job)())

    @contextmanager
    def _blamed(self, job: Job) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the runtimes' exceptions share no other base
            detail = printable(" ".join(str(error).split())[:500])
            message = f"{job.source.name}: {self.name} cannot run it:\n{detail}"
            raise NativeError(message) from error


RUNTIMES = {name: Runtime(**vars(format.runtime)) for name, format in formats.FORMATS.items()}
