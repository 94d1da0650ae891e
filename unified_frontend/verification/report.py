"""How far our results are from a native runtime's."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from ..errors import printable
from ..ir import Array, types
from ..ir.names import distinct

_FEWEST_SAMPLES = 8
MASKING = 1e4  # from here on, a number may stand for infinity


@dataclass(frozen=True)
class Comparison:
    """The comparison of one tensor. `error` is the largest absolute difference."""

    name: str
    error: float
    problem: str | None
    """What is wrong, or `None` if it agrees."""

    @property
    def ok(self) -> bool:
        return self.problem is None

    def _described(self, label: str) -> str:
        error = f", largest error {self.error:.2g}" if math.isfinite(self.error) else ""
        return printable(f"{label}: {self.problem or 'agrees'}{error}")

    def __str__(self) -> str:
        return self._described(self.name)


@dataclass(frozen=True)
class DifferingNode:
    """A source node, and the first of its results that differs."""

    operator: str
    name: str
    tensor: Comparison


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `verify`, which is true if every output agrees and no node differs."""

    runtime: str
    outputs: tuple[Comparison, ...]
    first_difference: DifferingNode | None = None
    note: str | None = None
    """What else is known of a difference, such as why no node is named."""

    @property
    def ok(self) -> bool:
        return all(output.ok for output in self.outputs) and self.first_difference is None

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [f"The model {'agrees with' if self.ok else 'differs from'} {self.runtime}."]
        shown = distinct(output.name for output in self.outputs)
        lines += [f"  {output._described(shown[output.name])}" for output in self.outputs]
        if node := self.first_difference:
            lines.append(f"The first node that differs: {printable(node.operator)} {node.name!r}")
            label = "its result" if node.tensor.name == node.name else node.tensor.name
            lines.append(f"  {node.tensor._described(label)}")
        return "\n".join([*lines, self.note] if self.note else lines)


def compare(
    name: str, ours: Any, theirs: Any, tolerance: float | None, slack: float = 0
) -> Comparison:
    """An element may be off by `slack`, on top of what `tolerance` allows a float."""
    if _form(ours) != _form(theirs):
        return Comparison(name, math.inf, f"it is {_form(ours)}, and not {_form(theirs)}")
    if isinstance(ours, list):
        parts = [compare(name, *pair, tolerance, slack) for pair in zip(ours, theirs, strict=True)]
        worst = max(parts, key=lambda part: (not part.ok, part.error), default=None)
        return worst or Comparison(name, 0.0, None)
    if ours is None:
        return Comparison(name, 0.0, None)
    errors, is_wrong = _errors(np.asarray(ours), np.asarray(theirs), tolerance, slack)
    count = np.count_nonzero(is_wrong)
    problem = f"{count:,} of {is_wrong.size:,} elements differ" if count else None
    return Comparison(name, float(errors.max(initial=0)), problem)


def _form(value: Any) -> str:
    if value is None or isinstance(value, list):
        return "empty" if value is None else f"a sequence of {len(value)}"
    return f"{value.dtype.name}{list(value.shape)}"


def _errors(
    ours: Array, theirs: Array, tolerance: float | None, slack: float
) -> tuple[Array, Array]:
    """Errors near zero are relative to a typical element, to allow for cancellation."""
    dtype, a, b = ours.dtype, _wide(ours), _wide(theirs)
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.abs(a - b)
    if not np.isfinite(errors.max(initial=0)):
        is_same = (a == b) | (np.isnan(a) & np.isnan(b))
        if types.is_float(dtype):  # LiteRT clamps an infinite result to the largest float
            is_same |= np.isinf(a) & (b == np.sign(a) * float(ml_dtypes.finfo(dtype).max))
        errors = np.where(is_same, 0, np.nan_to_num(errors, nan=np.inf, posinf=np.inf))
    if not (types.is_float(dtype) or types.is_complex(dtype)):
        return errors, errors > slack if slack else np.ravel(ours != theirs)
    tolerance = math.sqrt(ml_dtypes.finfo(dtype).eps) if tolerance is None else tolerance
    if (
        tolerance and dtype.itemsize >= 4
    ):  # Subnormals have few digits, and some runtimes flush them.
        slack += float(np.finfo(dtype).smallest_normal)
    sizes = np.abs(b)
    sizes[~np.isfinite(sizes)] = 0
    if not (is_wrong := errors > tolerance * sizes + slack).any():
        return errors, is_wrong
    typical = np.median(sizes[sizes > 0]) if sizes.any() else 0
    return errors, errors > tolerance * sizes + tolerance * typical + slack


def _wide(array: Array) -> Array:
    """Flat, in a type that holds the difference of two near elements exactly."""
    is_inexact = array.dtype.kind in "fc" and array.dtype.itemsize >= 4
    return array.astype(array.dtype if is_inexact else np.float64, copy=False).ravel()


def distance(a: Any, b: Any) -> float:
    """The largest finite difference between two tensors."""
    if _form(a) != _form(b) or not isinstance(a, np.ndarray):
        return 0
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.abs(_wide(a) - _wide(b))
    return float(errors.max(initial=0, where=np.isfinite(errors)))


def relative_distance(ours: Any, theirs: Any) -> float | None:
    """The norm of the difference as a share of the norm of `theirs`, if they have one form."""
    pairs = [*zip(ours, theirs)] if isinstance(ours, list) else [(ours, theirs)]  # noqa: B905
    if _form(ours) != _form(theirs) or any(_form(a) != _form(b) for a, b in pairs):
        return None
    error = size = 0.0
    for a, b in ((_wide(a), _wide(b)) for a, b in pairs if a is not None):
        is_usable = np.isfinite(b)
        wide = b[is_usable].astype(np.promote_types(b.dtype, np.float64))
        error = math.hypot(error, np.linalg.norm(a[is_usable] - wide))
        size = math.hypot(size, np.linalg.norm(wide))
    return error / size if size else math.inf if error else 0.0


def gain(ours: Array, theirs: Array) -> float:
    """Return the fraction by which ours is larger, beyond doubt.

    Rounding errors do not follow the signal.
    """
    a, b = _wide(ours), _wide(theirs)
    is_usable = np.isfinite(a) & np.isfinite(b) & (np.abs(b) < MASKING)
    a, b = (x[is_usable].astype(np.promote_types(x.dtype, np.float64)) for x in (a, b))
    error, signal = a - b, a + b
    if a.size < _FEWEST_SAMPLES or not error.any():
        return 0
    signal = (signal - signal.mean() * types.is_integer(ours.dtype)) / 2  # less the zero point
    energy = np.vdot(signal, signal).real
    if not energy:
        return 0
    slope = np.vdot(signal, error).real / energy
    doubt = np.linalg.norm(error - slope * signal) / math.sqrt(energy)
    return float(slope) if abs(slope) > 6 * doubt / math.sqrt(a.size) + doubt**2 else 0
