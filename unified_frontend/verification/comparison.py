"""Compares a model's results with its native runtime's, and finds the first node that differs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from .. import api
from ..errors import FrontendError
from ..ir import Program, ops, types
from .native import UNAVAILABLE
from .process import NativeProcess
from .report import Report, compare
from .trial import Trial


def verify(
    source: Any,
    inputs: Any = None,
    *,
    tolerance: float | None = None,
    target: Any = None,
    **options: Unpack[api.ReadOptions],
) -> Report:
    """Run a model here and on ONNX Runtime, LiteRT or XLA, and compare each output.

    If one differs by more than rounding explains, the report names the first node of the model
    that does. It takes the options of `read` too.

    Args:
        source: As for `read`.
        inputs: A sequence of arrays, or a mapping by name. By default, seeded random ones.
        tolerance: The relative error that floats may have, while integers and booleans must be
            equal. By default, the model's own noise decides.
        target: As for `compile`.
    """
    trial = Trial(source, options, target)
    trial.feed(inputs)
    return check(trial, tolerance)


def check(trial: Trial, tolerance: float | None) -> Report:
    if tolerance is not None and not tolerance >= 0:
        raise FrontendError(f"tolerance= is {tolerance}, but must be 0 or more")
    with NativeProcess(trial.runtime, trial.source) as native:
        native.submit(trial.job())
        ours = api.compile(trial.program, target=trial.target)(*trial.inputs.values())
        report = _judge(trial, native, ours, tolerance)
    if not native.is_fallback:
        return report
    note = f"The reference kernels of {report.runtime} fail on it, so its optimized ones were used."
    return replace(report, note=f"{note} {report.note or ''}".strip())


def _judge(
    trial: Trial, native: NativeProcess, ours: Sequence[Any], tolerance: float | None
) -> Report:
    runtime, names, theirs = trial.runtime, [x.name for x in trial.program.outputs], native.result()
    if len(theirs) != len(names) or any(value is UNAVAILABLE for value in theirs):
        raise FrontendError(f"{trial.source.name}: {runtime.name} cannot give those outputs")
    plainly = partial(compare, tolerance=tolerance)
    report = Report(runtime.name, tuple(map(plainly, names, ours, theirs)))
    if report and (tolerance is not None or all(map(_is_beyond_doubt, ours, theirs))):
        return report
    from .nodes import Nodes  # it brings TVM, which reading a model does not need

    try:
        nodes = Nodes(trial, native, tolerance)
        if culprit := nodes.first_difference():
            return replace(report, first_difference=culprit)
        allowances = nodes.allowances(names) if tolerance is None else [0.0] * len(names)
    except FrontendError as error:
        return replace(report, note=f"The nodes could not be compared: {error}")

    notes, exact = [], [nodes.theirs[name] for name in names]
    may_be_flawed = runtime.flaw and _multiplies_integers(trial.program)
    if may_be_flawed and not all(map(_is_beyond_doubt, exact, theirs)):
        notes.append(f"{runtime.name} is wrong: {runtime.flaw}, so exact arithmetic decided.")
        theirs = exact
    outputs = tuple(map(compare, names, ours, theirs, [tolerance] * len(names), allowances))
    if not all(output.ok for output in outputs):
        cause = "fusing them makes the difference" if tolerance is None else "small errors add up"
        notes.append(f"Each node agrees when it is computed apart, so {cause}.")
    elif not (report or notes):
        notes.append("Each node agrees on the same inputs, and rounding explains the rest.")
    return Report(runtime.name, outputs, note=" ".join(notes) or None)


def _multiplies_integers(program: Program) -> bool:
    products = (x for x in program.main.body.walk() if isinstance(x.op, ops.Conv | ops.Dot))
    return any(types.is_integer(node.outputs[0].dtype) for node in products)


def _is_beyond_doubt(ours: Any, theirs: Any) -> bool:
    """The tolerance of a short float would hide a fault of a few percent."""
    is_short = isinstance(ours, np.ndarray) and ours.dtype.itemsize < 4
    return compare("", ours, theirs, 1e-3 if is_short else None).ok
