"""Judges each node of a model on the native runtime's own inputs, where no error has spread.

A node may differ by what rounding explains: by one step of an integer that it rounds, or by what
the rounding of its inputs does to it. But no rounding makes a whole tensor larger or smaller.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from ..ir import Array, Op, Origin, Program, Value, ops, types
from ..ir.builder import materialize
from ..ir.signature import grouped
from ..runtime import containers
from .cut import ComputedTensor, CutModel
from .model_under_test import ModelUnderTest
from .native import UNAVAILABLE
from .noise import DRAWS, MARGIN, Noise, is_quantization, is_real, rounds
from .process import NativeProcess
from .report import Comparison, DifferingNode, compare, distance, gain

_MOST_GAIN = 0.01


class Nodes:
    """A node goes by the name of a tensor that it gives."""

    def __init__(
        self, subject: ModelUnderTest, native: NativeProcess, tolerance: float | None
    ) -> None:
        self._subject, self._native, self._tolerance = subject, native, tolerance
        self.inexact: list[Origin] = []
        """The nodes that differ because the runtime takes a numerical shortcut."""
        self._noise, self._producers = Noise(), subject.translation.producers
        outputs = [spec.name for spec in subject.program.outputs]
        program = subject.read_for_inputs([*dict.fromkeys([*self._producers, *outputs])])
        self._values = _tensors(program, outputs)
        self._names = {value: name for name, value in self._values.items()}
        computed = {name: x for name, x in self._values.items() if not x.is_constant}
        places = self._ask([*computed, *outputs])
        self._cut = CutModel(program, computed, subject.target)  # while the runtime works
        native.wait()
        self._theirs = functools.lru_cache(1)(lambda name: native.result(places[name]))
        self.outputs = {name: self._theirs(name) for name in outputs}
        """The runtime's, from the run that gave all its tensors."""
        parts = map(containers.to_parts, program.inputs, subject.inputs.values())
        initial = (state.initial for state in program.states if state.initial is not None)
        self._arguments = [*chain(*parts), *initial]

    def first_difference(self) -> DifferingNode | None:
        def theirs_if_any(name: str, ours: Array) -> Array:
            return ours if (theirs := self._theirs(name)) is UNAVAILABLE else np.asarray(theirs)

        for step in self._cut.steps(self._arguments, theirs_if_any):
            if not (result := self._judged(step, theirs_if_any(step.name, step.result))).ok:
                return self._differing(next(self._wrong_constants(step.name), result))
        return None

    def noise(self) -> list[float]:
        """How far each output gets from the runtime's, when each node rounds in a random way."""
        distances = dict.fromkeys(self.outputs, 0.0)
        for step in self._cut.steps(self._arguments, self._rounded_otherwise):
            if step.name in distances:
                distances[step.name] = distance(step.result, self.outputs[step.name])
        return [distances[spec.name] for spec in self._subject.program.outputs]

    def _ask(self, names: Sequence[str]) -> dict[str, int]:
        """Start the runtime on these tensors, and give each one's place among its results."""
        places = {name: place for place, name in enumerate(dict.fromkeys(names))}
        self._native.submit(replace(self._subject.job([*places]), is_exact=True))
        return places

    def _differing(self, result: Comparison) -> DifferingNode:
        origin = self._origin(result.name)
        return DifferingNode(origin.operator, origin.name, result)

    def _origin(self, name: str) -> Origin:
        node = self._values[name].node
        return self._producers.get(name, node.origin if node else Origin())

    def _judged(self, step: ComputedTensor, theirs: Array) -> Comparison:
        name, ours, tolerance = step.name, step.result, self._tolerance
        if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
            return compare(name, ours, theirs, tolerance)
        if np.array_equal(ours, theirs):
            return Comparison(name, 0, None)
        result = compare(name, ours, theirs, tolerance)
        if tolerance is not None and not types.is_integer(ours.dtype):
            return result
        for allowance in self._allowances(step) if not result.ok else ():
            if (result := compare(name, ours, theirs, tolerance, allowance)).ok:
                break
        excess = gain(ours, theirs)
        is_scaled = abs(excess) > _MOST_GAIN
        # Shortcuts do bias a tensor, but on short floats they would excuse any fault.
        may_excuse = ours.dtype.itemsize >= 4 if is_scaled else not result.ok
        if may_excuse and _is_more_exact(step, theirs):
            self.inexact.append(self._origin(name))
            return replace(result, problem=None)
        if not (result.ok and is_scaled):
            return result
        direction = "large" if excess > 0 else "small"
        return replace(result, problem=f"it is {abs(excess):.1%} too {direction}")

    def _allowances(self, step: ComputedTensor) -> Iterator[float]:
        """Estimates of what rounding does to a node. It agrees if it is within any of them."""
        used = self._operators(step.name)
        accumulates = any(op.is_reduction or op.is_control_flow for op in used)
        if self._is_rounded(step.name):
            yield 1
        elif accumulates and is_real(step.result):
            # A runtime may round to 8 bits what meets quantized weights.
            is_hybrid = any(map(is_quantization, used))
            disturb = self._noise.eight_bits if is_hybrid else self._noise.last_place
            for _ in range(DRAWS):
                yield MARGIN * distance(step.on(disturb), step.result)

    def _rounded_otherwise(self, name: str, x: Array) -> Array:
        return self._noise.steps(x) if self._is_rounded(name) else self._noise.last_place(x)

    def _is_rounded(self, name: str) -> bool:
        """Whether it is of integers, and the format leaves open how they are rounded."""
        dtype, is_fallback = self._values[name].dtype, bool(self._native.fallback)
        if not types.is_integer(dtype) or (self._subject.runtime.is_bit_exact and not is_fallback):
            return False
        return any(map(rounds, self._operators(name))) or (is_fallback and dtype.itemsize <= 2)

    def _operators(self, name: str) -> list[Op]:
        """List the graph's operators that a source node became."""
        result, *others = self._cone(name)
        nodes = {x.node for x in (result, *(x for x in others if x not in self._names)) if x.node}
        inner = (each for node in nodes for region in node.op.regions for each in region.walk())
        return [node.op for node in (*nodes, *inner)]

    def _cone(self, name: str) -> list[Value]:
        """A tensor and what leads to it, back to other named tensors."""
        found = [self._values[name]]
        seen = set(found)
        for value in found:
            if value.node and (value is found[0] or value not in self._names):
                found += (x for x in value.node.reads if x not in seen)
                seen.update(value.node.reads)
        return found

    def _wrong_constants(self, name: str) -> Iterator[Comparison]:
        """Compare the constants that a node reads.

        That waits until now, since they may be large.
        """
        names = [self._names[x] for x in self._cone(name)[1:] if x.is_constant and x in self._names]
        if not names:
            return
        for each, theirs in zip(self._ask(names), self._native.results(), strict=True):
            if theirs is UNAVAILABLE:
                continue
            result = compare(each, materialize(self._values[each]), theirs, self._tolerance)
            if not result.ok:
                yield next(self._wrong_constants(each), result)


def _is_more_exact(step: ComputedTensor, theirs: Array) -> bool:
    """Whether ours is the careful result, and theirs no further from it than shortcuts explain."""
    if not is_real(step.result) or (results := step.both_ways()) is None:
        return False
    careful, hasty = results
    is_nearer = distance(step.result, careful) < distance(theirs, careful)
    slack = MARGIN * distance(hasty, careful)
    is_explained = (
        distance(theirs, careful) <= slack and compare("", careful, theirs, None, slack).ok
    )
    return is_nearer and is_explained


def _tensors(program: Program, outputs: Sequence[str]) -> dict[str, Value]:
    """Return the tensors to compare, by name.

    Unless they are outputs, mere reshapes are left out, and so are unread results. LiteRT does not
    fill such a result of a loop.
    """
    graph = program.main
    results = grouped(graph.outputs, graph.body.results)
    tensors = {spec.name: parts[0] for spec, parts in results if len(parts) == 1}
    named, states = {*tensors.values()}, {new for _, new in graph.states}

    def is_compared(x: Value) -> bool:
        is_view = x.made_by(ops.Reshape) and x.operands[0] in named
        is_single = x.node is None or len(x.node.outputs) == 1
        return not is_view and (is_single or any(graph.body.readers[x]) or x in states)

    return {name: x for name, x in tensors.items() if name in outputs or is_compared(x)}
