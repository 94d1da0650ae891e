"""LSTM, GRU and plain recurrent layers, and their cells."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from ....errors import UnsupportedError, ensure
from ....ir import Fn, Value, ops
from ....library import recurrent
from ....library.recurrent import Cell, project
from ....library.rules import Rule, plus, with_rank
from ..table import aten

_Layer: TypeAlias = Callable[..., tuple[Value, Cell]]
"""Takes the input and a layer's weights, and gives the input's share of the gates and the cell."""


def _rows(x: Value, weight: Value, bias: Value | None, recurrent_bias: Value | None) -> Value:
    return project(x, weight, recurrent_bias if bias is None else plus(bias, recurrent_bias))


def _simple(activation: recurrent.Activation) -> _Layer:
    def layer(x: Value, weight: Value, own: Value, *biases: Value | None) -> tuple[Value, Cell]:
        return _rows(x, weight, *biases[:2]), recurrent.SimpleCell(own, activation)

    return layer


def _lstm(
    x: Value,
    weight: Value,
    own: Value,
    bias: Value | None,
    own_bias: Value | None,
    projection: Value | None = None,
) -> tuple[Value, Cell]:
    shrink = None if projection is None else partial(project, weights=projection)
    return _rows(x, weight, bias, own_bias), recurrent.LstmCell(own, projection=shrink)


def _gru(
    x: Value, weight: Value, own: Value, bias: Value | None, own_bias: Value | None
) -> tuple[Value, Cell]:
    def update_first(gates: Value) -> Value:
        reset, update, candidate = ops.split(gates, 3, 0)
        return ops.concat([update, reset, candidate], 0)

    own_bias = ops.full(own.shape[:1], 0, own.dtype) if own_bias is None else own_bias
    rows = project(x, update_first(weight), None if bias is None else update_first(bias))
    return rows, recurrent.GruCell(update_first(own), update_first(own_bias), resets_product=True)


def _as_states(hidden: Value | Sequence[Value], layer: _Layer) -> Sequence[Value]:
    states = [hidden] if isinstance(hidden, Value) else hidden
    ensure(len(states) == (2 if layer is _lstm else 1), f"it has {len(states)} states")
    return states


def _network(layer: _Layer) -> Rule:
    def rule(
        x: Value,
        hidden: Value | Sequence[Value],
        params: Sequence[Value],
        *,
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> Sequence[Value]:
        if train and dropout and num_layers > 1:
            raise UnsupportedError("dropout between layers: export the model after `eval()`")
        directions, states = 1 + bidirectional, _as_states(hidden, layer)
        count = len(params) // max(num_layers * directions, 1)
        extra = count - (4 if has_biases else 2)
        ensure(num_layers > 0 and extra in (0, layer is _lstm), f"{len(params)} weights do not fit")
        x, finals = ops.move_axis(with_rank(x, 3), int(batch_first), 0), []
        for first in range(0, num_layers * directions, directions):
            outputs = []
            for i in range(first, first + directions):
                own: list[Value | None] = [*params[i * count : (i + 1) * count]]
                rows, cell = layer(x, *(own if has_biases else [*own[:2], None, None, *own[2:]]))
                y, final = recurrent.run_cell(
                    cell, rows, [s[i] for s in states], backward=i > first
                )
                outputs.append(y)
                finals.append(final)
            x = ops.concat(outputs, 2)
        stacks = (ops.stack(each, 0) for each in zip(*finals, strict=True))
        return ops.move_axis(x, 0, int(batch_first)), *stacks

    return rule


def _cell(layer: _Layer) -> Rule:
    def rule(
        x: Value,
        hidden: Value | Sequence[Value],
        w_ih: Value,
        w_hh: Value,
        *,
        b_ih: Value | None = None,
        b_hh: Value | None = None,
    ) -> Sequence[Value]:
        row, cell = layer(with_rank(x, 2), w_ih, w_hh, b_ih, b_hh)
        return cell(row, *_as_states(hidden, layer))

    return rule


_LAYERS: dict[str, _Layer] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": _simple(Fn.TANH),
    "rnn_relu": _simple(ops.relu),
}
for _name, _layer in _LAYERS.items():
    aten(f"{_name}.input")(_network(_layer))
    aten(f"{_name}_cell")(_cell(_layer))
