"""Compares a model's results with its native runtime's, and finds the first node that differs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress, repeat
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from ..errors import FrontendError
from ..ir import Program, ops, types
from ..readers.options import ReadOptions
from .compression import with_compression
from .model_under_test import ModelUnderTest
from .native import UNAVAILABLE
from .noise import DRAWS, MARGIN, Noise, is_quantization, largest_so_far, rounds
from .process import NativeProcess
from .report import Report, compare, distance

if TYPE_CHECKING:
    from .nodes import Nodes

_BUILT_DRAWS = 4  # of the noise of the model that is cut apart, which is slower to run
_NEAR = 0.01  # a relative error in which no fault of a few percent hides
_MOST_FAR = 0.01  # of the outputs' elements


def verify(
    source: Any,
    inputs: Any = None,
    *,
    tolerance: float | None = None,
    target: Any = None,
    **options: Unpack[ReadOptions],
) -> Report:
    """Run a model here and on its format's own runtime, and compare each output.

    If one differs by more than rounding explains, the report names the first node of the model
    that does. It takes the options of `read` too.

    Args:
        source: As for `read`.
        inputs: An iterable of arrays, or a mapping by name. By default, seeded random ones.
        tolerance: The relative error that floats may have, while integers and booleans must be
            equal. By default, the model's own noise decides.
        target: As for `compile`.
    """
    subject = ModelUnderTest(source, options, target)
    subject.feed(inputs)
    return check(subject, tolerance)


def check(subject: ModelUnderTest, tolerance: float | None) -> Report:
    if tolerance is not None and not tolerance >= 0:
        raise FrontendError(f"tolerance= is {tolerance}, but must be 0 or more")
    report = _uncompressed(subject, tolerance)
    return with_compression(subject, report, tolerance) if subject.weights else report


def _uncompressed(subject: ModelUnderTest, tolerance: float | None) -> Report:
    runtime = subject.runtime
    report, fallback = subject.with_long_enough_inputs(lambda: _compared(subject, tolerance, 0))
    if fallback:
        cause, kernels = "fail on it", runtime.fallbacks[fallback - 1]
    elif runtime.fallbacks and (second := _second_opinion(subject, tolerance, report)):
        cause, kernels, report = "disagree with its others", runtime.fallbacks[0], second
    else:
        return report
    note = f"The reference kernels of {runtime.name} {cause}, so its {kernels} decided."
    return replace(report, note=f"{note} {report.note or ''}".strip())


def _compared(
    subject: ModelUnderTest, tolerance: float | None, fallback: int
) -> tuple[Report, int]:
    with NativeProcess(subject.runtime, subject.source, fallback) as native:
        native.submit(subject.job())
        ours = subject.run()
        return _judge(subject, native, ours, tolerance), native.fallback


def _second_opinion(
    subject: ModelUnderTest, tolerance: float | None, report: Report
) -> Report | None:
    """A reference kernel for floats may be the one that is wrong. Those for integers are exact."""
    if report.first_difference is None:
        return None
    try:
        (tensor,) = subject.read([report.first_difference.tensor.name]).outputs
        return _compared(subject, tolerance, 1)[0] if types.is_float(tensor.dtype) else None
    except FrontendError:
        return None


def _judge(
    subject: ModelUnderTest, native: NativeProcess, ours: Sequence[Any], tolerance: float | None
) -> Report:
    runtime, theirs = subject.runtime, native.results()
    names = [spec.name for spec in subject.program.outputs]
    if len(theirs) != len(names) or any(value is UNAVAILABLE for value in theirs):
        raise FrontendError(f"{subject.source.name}: {runtime.name} cannot give those outputs")

    report = _judged(subject, ours, theirs, tolerance)
    if report and (tolerance is not None or all(map(_is_beyond_doubt, ours, theirs))):
        return report
    if tolerance is None and _are_mostly_near(ours, theirs) and _is_precise(subject):
        for noise in largest_so_far(_plain_noise(subject, native, ours, theirs)):
            if within_noise := _judged(subject, ours, theirs, None, noise):
                return replace(within_noise, note="The model's own noise explains the errors.")
    from .nodes import Nodes  # it brings TVM, which reading a model does not need

    try:
        nodes = Nodes(subject, native, tolerance)
        if differing := nodes.first_difference():
            return replace(report, first_difference=differing)
        return _judge_whole(subject, nodes, report, ours, theirs, tolerance)
    except FrontendError as error:
        return replace(report, note=f"The nodes could not be compared: {error}")


def _judge_whole(
    subject: ModelUnderTest,
    nodes: Nodes,
    report: Report,
    ours: Sequence[Any],
    theirs: Sequence[Any],
    tolerance: float | None,
) -> Report:
    """Judge the outputs of a model whose nodes all agree."""
    runtime = subject.runtime
    notes, exact = [], [nodes.outputs[spec.name] for spec in subject.program.outputs]
    may_be_flawed = runtime.flaw and _multiplies_integers(subject.program)
    if may_be_flawed and not all(map(_is_beyond_doubt, exact, theirs)):
        notes.append(f"{runtime.name} is wrong: {runtime.flaw}, so exact arithmetic decided.")
        theirs = exact
    verdict = _judged(subject, ours, theirs, tolerance)
    if not verdict and tolerance is None:
        for noise in largest_so_far(nodes.noise() for _ in range(_BUILT_DRAWS)):
            if verdict := _judged(subject, ours, theirs, None, noise):
                break
    if not verdict:
        cause = "fusing them makes the difference" if tolerance is None else "small errors add up"
        notes.append(f"Each node agrees when it is computed apart, so {cause}.")
    elif nodes.inexact:
        first = nodes.inexact[0]
        notes.append(f"{runtime.name} is the less exact, first at {first}.")
    elif not (report or notes):
        notes.append("Each node agrees on the same inputs, and rounding explains the rest.")
    return replace(verdict, note=" ".join(notes) or None)


def _judged(
    subject: ModelUnderTest,
    ours: Sequence[Any],
    theirs: Sequence[Any],
    tolerance: float | None,
    noise: Sequence[float] = (),
) -> Report:
    names = (spec.name for spec in subject.program.outputs)
    slack = (MARGIN * x for x in noise) if noise else repeat(0)
    return Report(
        subject.runtime.name, tuple(map(compare, names, ours, theirs, repeat(tolerance), slack))
    )


def _is_precise(subject: ModelUnderTest) -> bool:
    """Whether no random numbers and no coarse rounding add noise, which could hide a fault."""
    nodes = [*subject.program.main.body.walk()]
    dtypes = {x.dtype for node in nodes for x in node.outputs if not x.is_constant}
    if any(types.is_float(dtype) and dtype.itemsize < 4 for dtype in dtypes):
        return False
    if any(rounds(node.op) or is_quantization(node.op) for node in nodes):
        return False
    if not any(isinstance(node.op, ops.RandomKey) for node in nodes):
        return True
    # The inputs may scale the random numbers to nothing, as those of a vocoder can.
    first, again = subject.run(), subject.model(*subject.inputs.values())
    return not any(map(distance, first, again))


def _are_mostly_near(ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
    """A small output may be nothing but noise, as is a gradient that is zero in theory."""
    sizes = [x.size if isinstance(x, np.ndarray) else 1 for x in theirs]
    is_far = (not compare("", a, b, _NEAR).ok for a, b in zip(ours, theirs, strict=True))
    return sum(compress(sizes, is_far)) <= _MOST_FAR * sum(sizes)


def _plain_noise(
    subject: ModelUnderTest, native: NativeProcess, ours: Sequence[Any], theirs: Sequence[Any]
) -> Iterator[list[float]]:
    """Estimate the noise of each output, in two ways that need no build."""
    noise = Noise()
    with contextlib.suppress(FrontendError):
        for _ in range(DRAWS):
            yield [*map(distance, ours, subject.run(noise.last_place))]
    with contextlib.suppress(FrontendError):
        native.submit(subject.job(threads=1))
        pairs = [*zip(native.results(), theirs, strict=True)]
        if all(compare("", *pair, _NEAR).ok for pair in pairs):  # more would be their fault
            yield [distance(*pair) for pair in pairs]


def _multiplies_integers(program: Program) -> bool:
    contractions = (x for x in program.main.body.walk() if isinstance(x.op, ops.Conv | ops.Dot))
    return any(types.is_integer(node.outputs[0].dtype) for node in contractions)


def _is_beyond_doubt(ours: Any, theirs: Any) -> bool:
    """The tolerance of a short float would hide a fault of a few percent."""
    is_short = isinstance(ours, np.ndarray) and ours.dtype.itemsize < 4
    return compare("", ours, theirs, 1e-3 if is_short else None).ok
