"""Quantized recurrent layers: 8-bit weights and activations, with a 16-bit memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from .....errors import UnsupportedError, ensure
from .....ir import Array, Fn, Value, dims, ops
from .....ir.ops import Rounding
from .....ir.types import INT32, INT64
from .....library import fixed_point
from .....library.fixed_point import Fixed
from .....library.recurrent import project
from ...quantized import Quantized, exponent_of, rescaled, widened
from ...subgraphs import Site
from ...table import quantized
from ...tensors import Tensor
from ..recurrent import LstmOperands, basic_lstm, filter_in_time, remember, run_layer

_GATE_SCALE = 2.0**-12


@cache
def _table(function: Callable[[Fixed], Fixed], whole: int) -> Array:
    def formula(codes: Value) -> Value:
        return ops.cast(function(Fixed.of(codes, whole, 16)).raw, np.int16)

    return fixed_point.tabulate(formula, np.dtype("int16"))


def _squashed(function: Callable[[Fixed], Fixed], x: Value, whole: int = 3) -> Value:
    """A function of 16-bit numbers with `whole` bits before the point, in steps of 2**-15."""
    return ops.cast(fixed_point.look_up(_table(function, whole), ops.cast(x, np.int16)), INT32)


def _short(x: Value) -> Value:
    """Saturated to 16 bits, but still int32."""
    return ops.clamp(x, -32768, 32767)


def _ratio(a: float, b: float, result: float) -> np.float32:
    """The scale from a product to its result, in the precision that LiteRT's LSTM has."""
    return np.float32(a) * np.float32(b) / np.float32(result)


def _times(x: Value, scale: Any) -> Value:
    return ops.requantize(x, scale, Rounding.TWICE)


@dataclass(frozen=True)
class _Cell:
    layer: LstmOperands[Quantized]
    scales: dict[str, float]
    """The scale of each gate's sum."""
    unprojected: Tensor
    """Has the scale and the zero point of the hidden state before its projection."""
    exponent: int
    """The exponent of the memory's scale."""
    memory_limit: int
    output_limit: int

    def shares(self, x: Quantized, weights: dict[str, Quantized], *, is_biased: bool) -> Value:
        """What `x` adds to the gates, side by side."""
        matrix = ops.concat([w.value for w in weights.values()], 0)
        bias = ops.concat([b.value for b in self.layer.biases.values()], 0) if is_biased else None
        scales = [_ratio(w.scale, x.scale, self.scales[gate]) for gate, w in weights.items()]
        units = dims.as_ints(weights["f"].value.shape[:1])
        return _times(
            project(x.centered(), ops.cast(matrix, INT32), bias), np.repeat(scales, units)
        )

    def __call__(self, row: Value, hidden: Value, memory: Value) -> Sequence[Value]:
        layer, memory = self.layer, ops.cast(memory, INT32)
        total = _short(
            row + self.shares(layer.hidden.holding(hidden), layer.recurrent, is_biased=False)
        )
        sums = dict(zip(layer.weights, ops.split(total, len(layer.weights), 1), strict=True))
        retain = self._gate("f", sums, memory)
        admit = self._gate("i", sums, memory) if "i" in sums else 32767 - retain
        news = ops.shift_half_away(admit * self._gate("c", sums, memory), 30 + self.exponent)
        memory = _short(
            ops.shift_half_away(retain * memory, 15) + ops.cast(ops.cast(news, np.int16), INT32)
        )
        if self.memory_limit > 0:
            memory = ops.clamp(memory, -self.memory_limit, self.memory_limit)
        shown = self._gate("o", sums, memory) * _squashed(
            fixed_point.tanh, memory, 15 + self.exponent
        )
        hidden = _times(shown, _ratio(2**-15, 2**-15, self.unprojected.scale))
        return [self._projected(hidden), ops.cast(memory, np.int16)]

    def _gate(self, name: str, sums: dict[str, Value], memory: Value) -> Value:
        x = sums[name]
        if peephole := self.layer.peepholes.get(name):
            scale = _ratio(2.0**self.exponent, peephole.scale, self.scales[name])
            x = _short(x + _times(self._peeped(ops.cast(peephole.value, INT32), memory), scale))
        if norm := self.layer.norms.get(name):
            x = _normalized(x, norm, self.layer.biases[name].value)
        return _squashed(fixed_point.tanh if name == "c" else fixed_point.logistic, x)

    def _peeped(self, weights: Value, memory: Value) -> Value:
        """LiteRT takes the rows of the memory to be as short as those of the projected output."""
        (batch, units), width = memory.shape, self.layer.recurrent["f"].value.shape[-1]
        if dims.at_least(width, units):
            return weights * memory
        rows = ops.reshape(ops.reshape(memory, [-1])[: batch * width], (batch, width))
        products = ops.reshape(rows * weights[:width], [-1])
        return ops.reshape(ops.pad(products, [0], [batch * (units - width)]), memory.shape)

    def _projected(self, hidden: Value) -> Value:
        weights, state = self.layer.projection, self.layer.hidden.tensor
        zero = self.unprojected.zero_point
        if weights is None:
            return ops.saturate(hidden + zero, np.int8)
        steps = ops.clamp(hidden, zero - 128, zero + 127)  # LiteRT mirrors the zero point here
        sums = project(steps, ops.cast(weights.value, INT32), widened(self.layer.projection_bias))
        output = rescaled(state, sums, _ratio(weights.scale, self.unprojected.scale, state.scale))
        limit = self.output_limit
        return ops.clamp(output, -limit, limit) if limit else output


def _normalized(x: Value, weights: Quantized, bias: Value) -> Value:
    """Layer normalization, with ten more bits on the way."""
    x, count = ops.cast(x, INT64), x.shape[-1]
    mean = ops.reduce(x, Fn.ADD, [-1], keep=True) * 1024 / count
    variance = (ops.reduce(x * x, Fn.ADD, [-1], keep=True) * (2**20 // count) - mean * mean) / 2**20
    variance = ops.where(variance < 1, max(1, int(10000 * weights.scale)), variance)
    unit = fixed_point.multiply(x * 1024 - mean, *fixed_point.inverse_sqrt(variance))
    weighted = ops.shift_half_away(unit * ops.cast(weights.value, INT32) + bias, 10)
    return _short(_times(weighted, weights.scale / _GATE_SCALE))


@quantized("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(
    x: Quantized,
    *others: Quantized | None,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
    kernel_type: str = "FULL",
    time_major: bool = True,
    diagonal_recurrent_tensors: bool = False,
    site: Site,
) -> Value | list[Value]:
    if kernel_type == "BASIC":
        return _basic(x, others)
    layer, intermediates = LstmOperands[Quantized].of(others), site.operator.intermediates
    if len(intermediates) != 5 or x.value.dtype != np.int8 or diagonal_recurrent_tensors:
        raise UnsupportedError("an integer LSTM other than int8 with 16-bit gates")
    if fused_activation_function != "TANH":
        raise UnsupportedError(f"an integer LSTM with the activation {fused_activation_function}")
    exponent = exponent_of(layer.memory.scale) or 0
    ensure(-15 <= exponent <= -9, "the scale of its cell state must be from 2**-15 to 2**-9")
    sums = dict(zip("ifco", intermediates, strict=False))
    cell = _Cell(
        layer,
        {gate: sums[gate].scale if layer.norms else _GATE_SCALE for gate in layer.weights},
        intermediates[4],
        exponent,
        int(np.clip(np.float32(cell_clip) / layer.memory.scale, 0, 32767)),
        int(np.clip(np.float32(proj_clip) / site.output.scale, 0, 127)),
    )
    rows = _short(cell.shares(x, layer.weights, is_biased=not layer.norms))
    widths = layer.recurrent["f"].value.shape
    ensure(len(widths) == 2, "its recurrent weights must be matrices")
    states = [(layer.hidden.value, widths[1]), (layer.memory.value, widths[0])]
    return run_layer(cell, rows, states, time_major=time_major)


def _basic(x: Quantized, others: Sequence[Any]) -> list[Value]:
    """Activations are uint8 in steps of 1/128, and the memory has four bits before the point."""

    def step(joined: Value, weights: Value, bias: Value, memory: Value) -> list[Value]:
        sums = project(ops.centered(joined, 128), others[1].centered(), bias)
        mantissa, shift = ops.fixed_point(4096 * others[2].scale)
        places = max(-int(shift), 0)  # this kernel's second rounding is half up too
        sums = fixed_point.multiply(sums, mantissa, shift + places)
        sums = _short((sums + (1 << places >> 1)) >> places)
        admit, candidate, retain, show = (
            Fixed.of(_squashed(fixed_point.tanh if i == 1 else fixed_point.logistic, part), 0, 16)
            for i, part in enumerate(ops.split(sums, 4, -1))
        )
        kept = ((admit * candidate).rescaled(4) + retain * Fixed.of(memory, 4, 16)).times_two_to(0)
        shown = show * Fixed.of(_squashed(fixed_point.tanh, kept.rescaled(3).raw), 0, 16)
        hidden = ops.saturate(shown.times_two_to(-8).raw + 128, np.uint8)
        return [hidden, ops.cast(kept.raw, np.int16), joined, ops.cast(sums, np.int16)]

    return basic_lstm(x.value, [operand and operand.value for operand in others], step)


@quantized("SVDF")
def svdf(
    x: Quantized,
    weights: Quantized,
    time_weights: Quantized,
    bias: Quantized | None = None,
    state: Quantized | None = None,
    *,
    rank: int,
    fused_activation_function: str,
    site: Site,
) -> Value:
    """The activation is already in the range of the output."""
    out = site.output
    if state is None or fused_activation_function != "RELU":
        raise UnsupportedError("an integer SVDF without a state or without RELU")
    sums = project(x.centered(), ops.cast(weights.value, INT32))
    features = rescaled(state.tensor, sums, x.scale * weights.scale / state.scale)
    memory = state.holding(remember(state.value, features, time_weights.value))
    sums = filter_in_time(
        memory.centered(), ops.cast(time_weights.value, INT32), widened(bias), rank
    )
    return rescaled(out, sums, state.scale * time_weights.scale / out.scale)
