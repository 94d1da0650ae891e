"""Runs each entry point on this machine with drawn inputs, for a self-test to compare with."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..build import libraries
from ..build.cache import Store
from ..build.targets import Target
from ..errors import FrontendError, InputError
from ..ir import Array, EntryGraph, Program, Spec
from ..ir.types import as_stored
from ..runtime import containers
from ..runtime.interface import Signature
from ..runtime.native import NativeEngine
from ..runtime.session import Session
from ..sampling import samples, sizes

PERIOD = 2039
"""An input repeats after this many elements, so that a device stores few. It is a prime."""

_MOST_STEPS = 10**6  # of all loops together


@dataclass(frozen=True)
class SampleCall:
    """One call with a blank state and the seed 0. Its tensors are as the C function takes them."""

    inputs: Sequence[Array]
    outputs: Sequence[Array]
    capacity: int


class _ImpatientEngine(NativeEngine):
    """Drawn inputs may keep a loop going forever, so this one gives up."""

    def new_context(self) -> Any:
        context, steps = super().new_context(), itertools.count(1)

        def is_interrupted(_: int) -> bool:
            if next(steps) % _MOST_STEPS == 0:
                context.raised.append(InputError("a loop does not end"))
            return bool(context.raised)

        hook = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)(is_interrupted)
        context.fields.is_interrupted = ctypes.cast(hook, ctypes.c_void_p)
        return context


def sample_calls(
    program: Program, store: Store | None, *, threaded: bool
) -> Iterator[SampleCall | None]:
    """Yield one for each entry point, or `None` for one that refuses the drawn inputs."""
    library = libraries.for_cpu(program, Target.of(None), store, threaded=threaded)
    engine = _ImpatientEngine(library, threads=1)
    for graph, signature in zip(program.entries.values(), library.interface.entries, strict=False):
        sample = None
        with contextlib.suppress(FrontendError, MemoryError):
            sample = _sample_call(engine, graph, signature)
        yield sample


def _sample_call(engine: NativeEngine, graph: EntryGraph, signature: Signature) -> SampleCall:
    drawn = samples.arranged(graph.inputs, None, sizes=sizes.accepted(graph))
    inputs = [*map(_periodic, drawn.values())]
    function, layout, lengths = engine.function(signature), engine.library.interface.state, [1]
    if layout.count:
        session = Session(engine, layout, 0)
        outputs = session.call(function, signature.inputs, inputs, 0)
        for spec, shape in session.shapes().items():
            lengths += (n for n, name in zip(shape, spec.shape, strict=False) if n != name)
    else:
        outputs = function(inputs, None, 0)
    return SampleCall(_parts(graph.inputs, inputs), _parts(graph.outputs, outputs), max(lengths))


def _periodic(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_periodic, value)]
    return np.resize(value.ravel()[:PERIOD], value.shape)


def _parts(specs: Sequence[Spec], values: Sequence[Any]) -> list[Array]:
    parts: list[Array] = []
    for spec, value in zip(specs, values, strict=True):
        parts += containers.to_parts(spec, value) if spec.part_count > 1 else [value]
    return [as_stored(np.asarray(part)) for part in parts]
