"""A native runtime in a process of its own, since it may abort on a model."""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import Any, Self

from ..errors import FrontendError, printable
from ..readers import Source
from ..system import processes
from .native import Job, NativeError, Runtime


class NativeProcess(contextlib.ExitStack):
    """A process that works on a job while this one builds. Leaving its `with` ends it."""

    def __init__(self, runtime: Runtime, source: Source, fallback: int = 0) -> None:
        super().__init__()
        self._runtime, self._source = runtime, source
        self.fallback = fallback
        """How many of the runtime's sets of kernels have failed on the model; see `Job`."""

    def __enter__(self) -> Self:
        self._start()
        return self

    def _start(self) -> None:
        self._errors = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        python = processes.python(f"{self._runtime.name} is run")
        child = subprocess.Popen(
            [*python, "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=processes.environment(),
        )
        self._child: Any = self.enter_context(child)
        self.callback(child.kill)
        self._send((self._runtime, self._source.name, self._source.path, *_picklable(self._source)))

    def submit(self, job: Job) -> None:
        self._job = job
        self._send(vars(job) | {"source": None, "fallback": self.fallback})

    def _send(self, message: object) -> None:
        with (
            contextlib.suppress(BrokenPipeError),
            open(self._child.stdin.fileno(), "wb", closefd=False) as pipe,
        ):
            pickle.dump(message, pipe)

    def wait(self) -> int:
        """Wait for the last job, and count its results, which stay in that process."""
        try:
            return int(self._received())
        except FrontendError:
            if self._job.threads or self.fallback == len(self._runtime.fallbacks):
                raise
        self.fallback += 1
        self._start()
        self.submit(self._job)
        return self.wait()

    def result(self, position: int) -> Any:
        self._send(position)
        return self._received()

    def results(self) -> list[Any]:
        return [*map(self.result, range(self.wait()))]

    def _received(self) -> Any:
        try:
            answer = pickle.load(self._child.stdout)
        except (EOFError, pickle.UnpicklingError):
            self._errors.seek(0)
            last = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            answer = NativeError(
                printable(f"{self._source.name}: {self._runtime.name} crashed on it: {last[:200]}")
            )
        if isinstance(answer, FrontendError):
            raise answer
        return answer


def _picklable(source: Source) -> tuple[bytes | None, Any]:
    """Return a source's data and its parsed form. A large file has `None`, and is opened again."""
    if source.parsed is None:
        return None if source.file and source.file.is_mapped else bytes(source.data), None
    if source.format() == "onnx":
        return b"", source.parsed
    if source.format() == "tflite":
        from ..readers.tflite.entry import Entry

        return bytes(Entry(source, None).data), None
    from ..readers.stablehlo.exports import as_bytecode

    return b"", as_bytecode(source)


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # for what the runtime prints
    runtime, name, path, data, parsed = pickle.load(sys.stdin.buffer)
    source = Source.of(path) if data is None else Source(name, memoryview(data), parsed, path)
    with contextlib.suppress(FrontendError):  # each job reports it
        runtime.require()
    results: Sequence[Any] = ()
    while True:  # until the parent ends it
        request = pickle.load(sys.stdin.buffer)
        try:
            if isinstance(request, int):
                answer = results[request]
            else:
                results = runtime.run_once(Job(**request | {"source": source}))
                answer = len(results)
        except FrontendError as error:
            answer = error
        pickle.dump(answer, answers, protocol=5)
        answers.flush()
