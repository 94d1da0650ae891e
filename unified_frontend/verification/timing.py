"""Times a model beside its native runtime, and node by node."""

from __future__ import annotations

import functools
import re
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import ir, relax

from .. import api
from ..build.driver import Build
from ..errors import FrontendError
from ..ir import Origin, Program
from ..runtime import Model, RunOptions, thread_count
from .native import Run
from .process import NativeProcess
from .trial import Trial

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


def race(trial: Trial, threads: int | None, seconds: float) -> Race:
    start, threads = time.perf_counter(), thread_count(threads)
    model = api.compile(trial.program, target=trial.target, threads=threads, cache=False)
    compiling = time.perf_counter() - start

    def rehearse() -> None:
        """A runtime may abort on a model, so it runs in a process of its own first."""
        with NativeProcess(trial.runtime, trial.source) as native:
            native.submit(trial.job(threads=threads))
            model(*trial.inputs.values())
            native.wait()

    others, problem = [], None
    try:
        trial.with_long_enough_inputs(rehearse)
        others.append(trial.runtime.prepare(trial.job(threads=threads)))
    except FrontendError as error:
        problem = str(error)
    runs: list[Run] = [functools.partial(model, *trial.inputs.values()), *others]
    runs[0]()
    ours, *theirs = medians(runs, seconds)
    native = NativeTime(trial.runtime.name, next(iter(theirs), None), problem)
    return Race(threads, compiling, ours, native)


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


def profile(trial: Trial, threads: int | None, seconds: float) -> list[NodeTime]:
    """The slowest first. A fused kernel counts for its main node, and a loop's for the loop."""
    program = trial.read(trial.job().outputs)  # one whose names may be changed
    options = RunOptions(threads)
    origins = _number_origins(program)
    library, module = Build(trial.target, options).kernel_by_kernel(program)
    if library.platform.device is not None:
        raise FrontendError("a GPU fuses nodes and runs them late, so only a CPU can be profiled")
    model, stopwatch = Model(library, options), _Stopwatch()
    model._machine.virtual_machine()["set_instrument"](stopwatch)
    calls = _calls(module["main"], origins)
    samples: dict[Origin, list[float]] = defaultdict(list)
    for _ in _repeat(lambda: model(*trial.inputs.values()), seconds):
        totals: dict[Origin, float] = defaultdict(float)
        for function, sites in calls.items():
            for origin, elapsed in zip(sites, stopwatch.times[function], strict=False):
                totals[origin] += elapsed
        stopwatch.times.clear()
        for origin, total in totals.items():
            samples[origin].append(total)
    nodes = [NodeTime(o.operator, o.name, statistics.median(ts)) for o, ts in samples.items()]
    return sorted(nodes, key=lambda node: -node.seconds)


def _number_origins(program: Program) -> list[Origin]:
    """Variables are named after origins, but made legal and distinct, which loses the origin."""
    numbers: dict[Origin, int] = {}
    for node in program.main.body.nodes:
        number = numbers.setdefault(node.origin, len(numbers))
        node.origin = Origin(node.origin.operator, f"node{number}")
    return list(numbers)


def _calls(main: Any, origins: Sequence[Origin]) -> dict[str, list[Origin]]:
    """For each function that `main` calls, where its calls come from, in their order."""
    calls = defaultdict(list)
    for binding in (binding for block in main.body.blocks for binding in block.bindings):
        if isinstance(call := binding.value, relax.Call):
            callee = next((x for x in (call.op, *call.args) if isinstance(x, ir.GlobalVar)), None)
            number = re.match(r"node(\d+)", binding.var.name)
            if callee is not None:
                calls[callee.name_hint].append(origins[int(number[1])] if number else Origin())
    return calls


class _Stopwatch:
    """An instrument for TVM's virtual machine, which times the kernels in each outermost call.

    The time between a loop's kernels is left out, since most of it is the instrument's own.
    """

    def __init__(self) -> None:
        self.times: dict[str, list[float]] = defaultdict(list)
        self._depth, self._total = 0, 0.0
        self._start: float | None = None

    def __call__(self, _: Any, function: str, is_before: bool, *values: Any) -> None:
        now = time.perf_counter()
        self._depth += 1 if is_before else -1
        if not is_before and self._start is not None and not function.startswith("vm.builtin."):
            self._total += now - self._start
        if not self._depth:
            self.times[function].append(self._total)
            self._total = 0.0
        self._start = time.perf_counter() if is_before else None
