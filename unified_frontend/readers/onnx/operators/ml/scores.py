"""What classifiers and regressors share: their input, their labels and their last transform."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from .....errors import UnsupportedError, ensure
from .....ir import Fn, Value, ops, types
from .....ir.tracing import current
from ...table import Floats, Ints, Strings, choose, with_rank
from ...value_kinds import Unusable


def as_rows(x: Value) -> Value:
    """A vector is one sample. Only float64 keeps its type."""
    x = x[None] if with_rank(x, 1, 2).rank == 1 else x
    return x if x.dtype == types.FLOAT64 else ops.cast(x, types.FLOAT32)


def matrix(numbers: Floats, rows: int, like: Value) -> Value:
    ensure(rows > 0 and len(numbers) % rows == 0, f"{len(numbers)} numbers are not {rows} rows")
    return ops.constant(np.reshape(numbers, (rows, -1)), like.dtype)


def refuse_strings(*attributes: Strings | str | None) -> None:
    if any(attributes):
        raise UnsupportedError("strings (train with integer labels and categories)")


def labelled(positions: Value, labels: Ints | Strings) -> Value | Unusable:
    """A model with named classes still gives its scores."""
    if any(isinstance(label, str) for label in labels):
        reason = "strings (train with integer labels, or ask only for the scores with outputs=)"
        return Unusable(reason, current().origin)
    return ops.take(ops.constant(labels, np.int64), ops.cast(positions, np.int64), 0)


def _softmax_of_nonzero(scores: Value) -> Value:
    """A score of zero stands for a class that got none, and stays about zero."""
    peak = ops.reduce(scores, Fn.MAX, [1], keep=True)
    powers = ops.where(Fn.ABS(scores) > 1e-7, Fn.EXP(scores - peak), scores * Fn.EXP(-peak))
    return powers / ops.reduce(powers, Fn.ADD, [1], keep=True)


def _probit(p: Value) -> Value:
    """Compute the probit by Winitzki's approximation of the inverse erf, as ONNX Runtime does."""
    x, a = p * 2 - 1, 0.147
    logarithm = Fn.LOG((1 - x) * (1 + x))
    middle = logarithm * 0.5 + 2 / (math.pi * a)
    return Fn.SIGN(x) * Fn.SQRT(Fn.SQRT(middle * middle - logarithm / a) - middle) * math.sqrt(2)


_TRANSFORMS: dict[str, Callable[[Value], Value]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": ops.softmax,
    "LOGISTIC": Fn.SIGMOID,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}
TRANSFORM_NAMES = dict(enumerate(_TRANSFORMS))


def transformed(scores: Value, name: str) -> Value:
    """A softmax of a single score would be 1, so it is left out."""
    transform = choose(_TRANSFORMS, name, "post_transform")
    return scores if scores.shape[1] == 1 and "SOFTMAX" in name else transform(scores)


def both_classes(score: Value, name: str, *, is_probability: bool) -> Value:
    """The scores of two classes, from that of the second."""
    choose(_TRANSFORMS, name, "post_transform")
    if name == "PROBIT":
        raise UnsupportedError("PROBIT on the single score of two classes")
    if name == "LOGISTIC":
        return Fn.SIGMOID(ops.concat([-score, score], 1))
    return ops.concat([1 - score if is_probability else -score, score], 1)
