"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ....errors import ensure
from ....ir import Dim, Fn, Value, ops
from ....library.recurrent import Activation, Cell, GruCell, LstmCell, SimpleCell, project, run_cell
from ....library.rules import delegate
from ..table import Floats, Strings, choose, operator, widened, with_rank
from .activations import named

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@dataclass(frozen=True)
class Layer:
    """The attributes that the three operators share."""

    hidden_size: int | None
    backward: Sequence[bool]
    """Whether each direction runs backward."""
    functions: Sequence[Activation]
    clip: float | None
    is_batch_first: bool

    def activations(self, direction: int, *defaults: Activation) -> Sequence[Activation]:
        count = len(defaults)
        chosen = self.functions[direction * count :][:count] if self.functions else defaults
        ensure(len(chosen) == count, "it has too few activations")
        return chosen

    def clipped(self, activation: Activation) -> Activation:
        limit = self.clip
        return activation if limit is None else lambda x: activation(ops.clamp(x, -limit, limit))

    def width(self, recurrent: Value) -> Dim:
        width = with_rank(recurrent, 3).shape[2]
        return width if self.hidden_size is None else ops.unify(width, self.hidden_size)

    def stacked(self, x: Value | None, like: Value, *shape: Dim) -> Value:
        """An input that has a part for each direction, and is zero by default."""
        shape = (len(self.backward), *shape)
        return widened(ops.full(shape, 0, like.dtype) if x is None else ops.conform(x, shape))

    def biases(self, bias: Value | None, recurrent: Value, gates: int) -> list[Value]:
        """Split the biases into those of the inputs and those of the hidden state."""
        return ops.split(self.stacked(bias, recurrent, 2 * gates * self.width(recurrent)), 2, 1)

    def run(
        self,
        cell: Callable[[int, Value], Cell],
        x: Value,
        weights: Value,
        recurrent: Value,
        bias: Value,
        lengths: Value | None,
        initial: Sequence[Value | None],
    ) -> list[Value]:
        """`cell` gets the direction and its recurrent weights."""
        order, width = (1, 0, 2) if self.is_batch_first else (0, 1, 2), self.width(recurrent)
        steps = widened(ops.transpose(x, order))
        weights = self.stacked(weights, x, bias.shape[1], steps.shape[2])
        recurrent = self.stacked(recurrent, x, bias.shape[1], width)
        given = (None if state is None else ops.transpose(state, order) for state in initial)
        states = [self.stacked(state, x, steps.shape[1], width) for state in given]
        runs = [
            run_cell(
                cell(d, recurrent[d]),
                project(steps, weights[d], bias[d]),
                [state[d] for state in states],
                backward=backward,
                lengths=lengths,
            )
            for d, backward in enumerate(self.backward)
        ]
        y = ops.stack([outputs for outputs, _ in runs], 1)
        finals = [ops.stack(parts, 0) for parts in zip(*(last for _, last in runs), strict=True)]
        if lengths is not None:  # a sequence of no steps has no last state
            finals = [ops.where(lengths[:, None] > 0, final, 0) for final in finals]
        y = ops.move_axis(y, 2, 0) if self.is_batch_first else y
        return [ops.cast(z, x.dtype) for z in (y, *(ops.transpose(z, order) for z in finals))]


def _layer(
    *,
    hidden_size: int | None = None,
    direction: str = "forward",
    activations: Strings = (),
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    clip: float | None = None,
    layout: int = 0,
) -> Layer:
    alphas, betas = list(activation_alpha), list(activation_beta)
    functions = [named(name, alphas, betas) for name in activations]
    backward = choose(_DIRECTIONS, direction, "direction")
    is_batch_first = choose({0: False, 1: True}, layout, "layout")
    return Layer(hidden_size, backward, functions, clip, is_batch_first)


@operator("RNN")
def rnn(
    x: Value,
    weights: Value,
    recurrent: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    layer = delegate(_layer, **attributes)

    def cell(direction: int, own: Value) -> Cell:
        return SimpleCell(own, *map(layer.clipped, layer.activations(direction, Fn.TANH)))

    total = Fn.ADD(*layer.biases(bias, recurrent, 1))
    return layer.run(cell, x, weights, recurrent, total, lengths, [hidden])


@operator("GRU")
def gru(
    x: Value,
    weights: Value,
    recurrent: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> list[Value]:
    layer = delegate(_layer, **attributes)
    input_bias, hidden_bias = layer.biases(bias, recurrent, 3)

    def cell(direction: int, own: Value) -> Cell:
        gate, candidate = map(layer.clipped, layer.activations(direction, Fn.SIGMOID, Fn.TANH))
        return GruCell(own, hidden_bias[direction], gate, candidate, bool(linear_before_reset))

    return layer.run(cell, x, weights, recurrent, input_bias, lengths, [hidden])


@operator("LSTM")
def lstm(
    x: Value,
    weights: Value,
    recurrent: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    memory: Value | None = None,
    peepholes: Value | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> list[Value]:
    layer = delegate(_layer, **attributes)

    def cell(direction: int, own: Value) -> Cell:
        gate, candidate, squash = layer.activations(direction, Fn.SIGMOID, Fn.TANH, Fn.TANH)
        holes = {}
        if peepholes is not None:
            all_three = layer.stacked(peepholes, x, 3 * layer.width(recurrent))[direction]
            holes = dict(zip("iof", ops.split(all_three, 3, 0), strict=True))
        order = "io_c" if input_forget else "iofc"
        return LstmCell(own, order, layer.clipped(gate), layer.clipped(candidate), squash, holes)

    total = Fn.ADD(*layer.biases(bias, recurrent, 4))
    return layer.run(cell, x, weights, recurrent, total, lengths, [hidden, memory])
