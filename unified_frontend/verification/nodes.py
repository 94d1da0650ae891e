"""Judges each node of a model on the native runtime's own inputs, where no error has spread.

A node may differ by what rounding explains: by one step of an integer that it rounds, or by what
the rounding of its inputs does to it. But no rounding makes a whole tensor larger or smaller.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np

from ..ir import Array, Fn, Op, Origin, Value, ops, types
from ..ir.ops.constant_values import compute_constant
from ..ir.signature import grouped
from ..tensors import aligned
from .cut import CutModel
from .native import UNAVAILABLE
from .process import NativeProcess
from .report import MASKING, Comparison, Culprit, compare, distance, gain
from .trial import Trial

MARGIN = 3
"""How many times its noise an error may be."""

_MOST_GAIN = 0.01
_FLIPPED = 1000  # one in so many rounded integers goes the other way
_PERIOD = 4099  # of random signs, which is prime
_ROUNDINGS = tuple(map(ops.Elementwise, (Fn.ROUND_EVEN, Fn.ROUND_AWAY)))


class Nodes:
    def __init__(self, trial: Trial, native: NativeProcess, tolerance: float | None) -> None:
        self._trial, self._native, self._tolerance = trial, native, tolerance
        self._random, self._producers = np.random.default_rng(0), trial.translation.producers
        outputs = [spec.name for spec in trial.program.outputs]
        program = trial.read_for_inputs([*dict.fromkeys([*self._producers, *outputs])])
        results = grouped(program.outputs, program.main.body.results)
        self._values = {spec.name: parts[0] for spec, parts in results if len(parts) == 1}
        named = {*self._values.values()}
        self._values = {
            name: x for name, x in self._values.items() if name in outputs or not _is_view(x, named)
        }
        self._named = {value: name for name, value in self._values.items()}
        computed = [name for name, value in self._values.items() if not value.is_constant]
        theirs = self._ask([*dict.fromkeys([*computed, *outputs])])
        tensors = {name: self._values[name] for name in computed if name in theirs}
        self._cut = CutModel(program, tensors, trial.target)
        self._given = {name: aligned(np.asarray(theirs.pop(name))) for name in tensors}
        self.theirs = theirs | self._given

    def _ask(self, names: Sequence[str]) -> dict[str, Any]:
        self._native.submit(replace(self._trial.job(names), is_exact=True))
        pairs = zip(names, self._native.result(), strict=True)
        return {name: value for name, value in pairs if value is not UNAVAILABLE}

    def first_difference(self) -> Culprit | None:
        for name, value in self._values.items():  # else the cut would refuse theirs as an input
            if (
                name in self._given
                and value.type.is_static
                and (value.dtype, value.shape) != (self._given[name].dtype, self._given[name].shape)
            ):
                return self._culprit(
                    compare(name, np.zeros(value.shape, value.dtype), self._given[name], None)
                )
        for name in self._given:
            if name in self._producers and not (result := self._judged(name)).ok:
                return self._culprit(next(self._wrong_constants(name), result))
        return None

    def _culprit(self, result: Comparison) -> Culprit:
        origin = self._producers.get(result.name, Origin())
        return Culprit(origin.operator, origin.name, result)

    def noise(self, names: Sequence[str]) -> dict[str, float]:
        """How far from theirs these tensors get, when each node rounds in a random way."""
        errors = {name: self._rounding_error(name) for name in self._given}
        ours = self._cut.together(errors, self._trial.inputs)
        return {name: distance(ours.get(name), self.theirs[name]) for name in names}

    def _judged(self, name: str) -> Comparison:
        ours, theirs = self._ours[name], self._given[name]
        if np.array_equal(ours, theirs):
            return Comparison(name, 0, None)
        if (
            self._tolerance is None
            and ours.dtype == np.float32
            and np.allclose(ours, theirs, 1e-5, 0)
        ):
            return Comparison(name, 0, None)  # the common case, which this decides sooner
        result = compare(name, ours, theirs, self._tolerance)
        if self._tolerance is not None and not types.is_integer(ours.dtype):
            return result
        if not result.ok:
            result = compare(name, ours, theirs, self._tolerance, self._slack(name))
        if result.ok and abs(excess := gain(ours, theirs)) > _MOST_GAIN:
            return replace(
                result, problem=f"it is {abs(excess):.1%} too {'large' if excess > 0 else 'small'}"
            )
        return result

    def _slack(self, name: str) -> float:
        ours, used = self._ours[name], self._operators(name)
        if self._is_rounded(name):
            return 1
        if not _is_real(ours) or not any(op.is_reduction or op.is_control_flow for op in used):
            return 0
        is_hybrid = any(
            isinstance(op, ops.Dequantize | ops.Decompress | ops.Quantize) for op in used
        )
        return MARGIN * distance((self._on_bytes if is_hybrid else self._on_neighbours)[name], ours)

    @functools.cached_property
    def _ours(self) -> dict[str, Array]:
        return self._cut.apart(self._given, self._trial.inputs)

    @functools.cached_property
    def _on_neighbours(self) -> dict[str, Array]:
        """With each float moved by a unit in the last place."""
        return self._disturbed(self._last_place)

    @functools.cached_property
    def _on_bytes(self) -> dict[str, Array]:
        """With the error of 8 bits, to which a runtime may round what meets quantized weights."""

        def error(x: Array) -> Array:
            sizes = np.abs(x.astype(np.float32))
            step = sizes.max(initial=0, where=sizes < MASKING) / 127
            return np.asarray((self._random.random(x.shape, np.float32) - 0.5) * step).astype(
                x.dtype
            )

        return self._disturbed(error)

    def _disturbed(self, error: Callable[[Array], Array]) -> dict[str, Array]:
        def moved(arrays: Mapping[str, Any]) -> dict[str, Any]:
            return {
                name: np.asarray(x + error(x)) if _is_real(x) else x for name, x in arrays.items()
            }

        return self._cut.apart(moved(self._given), moved(self._trial.inputs))

    def _last_place(self, x: Array) -> Array:
        """A whole number may be a count or an index, which no rounding has touched."""
        factors = np.array([-1, 1], x.dtype) * ml_dtypes.finfo(x.dtype).eps
        error = np.resize(self._random.choice(factors, _PERIOD), x.shape)
        with np.errstate(invalid="ignore"):
            return np.asarray(np.where(x - np.floor(x) > 0, x * error, np.zeros((), x.dtype)))

    def _rounding_error(self, name: str) -> Array:
        x = self._given[name]
        if _is_real(x):
            return self._last_place(x)
        error = np.zeros(x.shape, x.dtype)
        if x.size and self._is_rounded(name):
            low, high = types.limits(x.dtype)
            inside = np.flatnonzero((low + (high - low) // 8 < x) & (x < high - (high - low) // 8))
            error.flat[self._random.choice(inside, -(-inside.size // _FLIPPED))] = 1
        return error

    def _is_rounded(self, name: str) -> bool:
        """Whether it is of integers, and the format leaves open how they are rounded."""
        is_defined = self._trial.runtime.is_bit_exact and not self._native.is_fallback
        if is_defined or not types.is_integer(self._given[name].dtype):
            return False
        is_quantized = self._given[name].dtype.itemsize <= 2 and self._native.is_fallback
        return is_quantized or any(
            isinstance(op, ops.Quantize | ops.Requantize) or op in _ROUNDINGS
            for op in self._operators(name)
        )

    def _operators(self, name: str) -> list[Op]:
        """Those of the graph that the node became."""
        nodes = {
            x.node
            for x in self._cone(name)
            if x.node and self._named.get(x) in (None, self._named[self._values[name]])
        }
        inner = (each for node in nodes for region in node.op.regions for each in region.walk())
        return [node.op for node in (*nodes, *inner)]

    def _cone(self, name: str) -> list[Value]:
        """A tensor and what leads to it, back to other named tensors."""
        found = [self._values[name]]
        seen = set(found)
        for value in found:
            if value.node and (value is found[0] or value not in self._named):
                found += (x for x in value.node.reads if x not in seen)
                seen.update(value.node.reads)
        return found

    def _wrong_constants(self, name: str) -> Iterator[Comparison]:
        """Of those that a node reads. They are compared only now, since they may be large."""
        names = [self._named[x] for x in self._cone(name)[1:] if x.is_constant and x in self._named]
        for each, theirs in (self._ask(names) if names else {}).items():
            if not (
                result := compare(
                    each, compute_constant(self._values[each]), theirs, self._tolerance
                )
            ).ok:
                yield next(self._wrong_constants(each), result)


def _is_view(value: Value, named: Set[Value]) -> bool:
    return bool(value.made_by(ops.Reshape)) and value.operands[0] in named


def _is_real(x: Any) -> bool:
    return (
        isinstance(x, np.ndarray) and types.is_float(x.dtype) and not types.is_storage_only(x.dtype)
    )
