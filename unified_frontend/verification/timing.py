"""Times a model beside its native runtime, and node by node."""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import api
from ..errors import FrontendError
from ..runtime import Model
from ..runtime.native import NativeEngine
from ..system.cores import thread_count
from .model_under_test import ModelUnderTest
from .native import Run
from .process import NativeProcess

_ROUNDS = 5
_REST = 0.05  # seconds, in which the other side's spinning threads fall asleep


@dataclass(frozen=True)
class NativeTime:
    runtime: str
    seconds: float | None
    error: str | None
    """Why there is no time."""


@dataclass(frozen=True)
class Race:
    threads: int
    compile_seconds: float
    seconds: float
    native: NativeTime


def race(subject: ModelUnderTest, threads: int | None, seconds: float) -> tuple[Race, Model]:
    """Return the times, and the model that was timed."""
    start, threads = time.perf_counter(), thread_count(threads)
    model = api.compile(
        subject.program,
        target=subject.target,
        threads=threads,
        cache=False,
        weights=subject.weights,
    )
    compiling = time.perf_counter() - start

    def rehearse() -> None:
        """A runtime may abort on a model, so it runs in a process of its own first."""
        with NativeProcess(subject.runtime, subject.source) as native:
            native.submit(subject.job(threads=threads))
            model(*subject.inputs.values())
            native.wait()

    others, problem = [], None
    try:
        subject.with_long_enough_inputs(rehearse)
        others.append(subject.runtime.prepare(subject.job(threads=threads)))
    except FrontendError as error:
        problem = str(error)
    runs: list[Run] = [functools.partial(model, *subject.inputs.values()), *others]
    runs[0]()
    ours, *theirs = medians(runs, seconds)
    native = NativeTime(subject.runtime.name, next(iter(theirs), None), problem)
    return Race(threads, compiling, ours, native), model


def medians(runs: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """The seconds that each call takes. Calls are interleaved, so that noise hits all alike."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(_ROUNDS):
        for run, found in zip(runs, times, strict=True):
            time.sleep(_REST)
            found += _repeat(run, seconds / _ROUNDS)
    return list(map(statistics.median, times))


def _repeat(run: Callable[[], object], seconds: float) -> Iterator[float]:
    end = time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        run()
        yield (now := time.perf_counter()) - start
        if now >= end:
            return


@dataclass(frozen=True)
class NodeTime:
    operator: str
    name: str
    seconds: float


def profile(model: Model, inputs: Sequence[Any], seconds: float) -> list[NodeTime]:
    """Time each source node, and list the slowest first.

    A fused kernel counts for its main node, and a loop's kernels count for the loop.
    """
    code = model._code
    engine = (code.variants and code.variants.later_engine(inputs)) or code.engine
    if not isinstance(engine, NativeEngine):
        raise FrontendError("a GPU fuses nodes and runs them late, so only a CPU can be profiled")
    nanoseconds, samples = engine.start_profile(), []
    for _ in _repeat(lambda: model(*inputs), seconds):
        samples.append(nanoseconds / 1e9)
        nanoseconds[:] = 0
    times = zip(engine.library.origins, np.median(samples, 0).tolist(), strict=True)
    nodes = [NodeTime(origin.operator, origin.name, time) for origin, time in times]
    return sorted(nodes, key=lambda node: -node.seconds)
