"""Tells how far `weights=` moves a model's outputs from those of the uncompressed model."""

from __future__ import annotations

from dataclasses import replace

from .. import api
from .model_under_test import ModelUnderTest
from .process import NativeProcess
from .report import Report, compare, relative_distance


def with_compression(subject: ModelUnderTest, report: Report, tolerance: float | None) -> Report:
    """Add the compression to the report on the uncompressed model, which alone can show a fault.

    Its error is what the user asked for, so only a given `tolerance` can fail it.
    """
    option = f'weights="{subject.weights}"'
    if not report:
        return replace(report, note=f"It differs without {option}. {report.note or ''}".strip())
    with NativeProcess(subject.runtime, subject.source) as native:
        native.submit(subject.job())
        model = api.compile(subject.program, target=subject.target, weights=subject.weights)
        ours, theirs = model(*subject.inputs.values()), native.results()
    outputs, moves = [], []
    for exact, a, b in zip(report.outputs, ours, theirs, strict=True):
        moved = compare(exact.name, a, b, tolerance)
        outputs.append(replace(moved, problem=None) if tolerance is None else moved)
        share = relative_distance(a, b)
        moves.append(
            f"{exact.name!r} " + ("to another shape" if share is None else f"by {share:.2%}")
        )
    note = f"It agrees uncompressed, and {option} moves {', '.join(moves)} (root mean square)."
    return replace(report, outputs=tuple(outputs), note=f"{note} {report.note or ''}".strip())
