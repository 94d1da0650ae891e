"""Recurrent layers. The inputs' share of the gates is one matmul over all steps, made before."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from ..ir import Fn, Value, ops
from .rearrange import reverse_sequences

Activation: TypeAlias = Callable[[Value], Value]
Cell: TypeAlias = Callable[..., Sequence[Value]]
"""`cell(row, *state)` gives the next state, whose first part is the step's output."""


def project(x: Value, weights: Value, bias: Value | None = None) -> Value:
    """`x @ weightsᵀ + bias`"""
    matmul = ops.dot(x, weights, ([-1], [-1]))
    return matmul if bias is None else matmul + bias


def run_cell(
    cell: Cell,
    rows: Value,
    initial: Sequence[Value],
    *,
    backward: bool = False,
    lengths: Value | None = None,
) -> tuple[Value, Sequence[Value]]:
    """The outputs for `rows[time, batch, features]`, and the last state.

    Past its own length a sequence gives zeros, and its state stays as it is.
    """
    steps = rows.shape[0]
    if lengths is None:
        running = []
    else:
        lengths = ops.conform(ops.as_index(lengths, steps), rows.shape[1:2])
        ops.check((lengths >= 0) & (lengths <= steps), f"a length is not between 0 and {steps}")
        running = [ops.iota(steps, rank=3) < lengths[:, None]]

    def in_order(x: Value) -> Value:
        if not backward:
            return x
        return ops.reverse(x, [0]) if lengths is None else reverse_sequences(x, lengths, 0, 1)

    def step(old: Sequence[Value], row: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
        new = cell(row[0], *old)
        if not running:
            return new, new[:1]
        kept = [ops.where(row[1], *pair) for pair in zip(new, old, strict=True)]
        return kept, [ops.where(row[1], new[0], 0)]

    final, (outputs,) = ops.scan(step, initial, [in_order(rows), *running], steps)
    return in_order(outputs), final


@dataclass(frozen=True)
class SimpleCell:
    recurrent: Value
    activation: Activation = Fn.TANH

    def __call__(self, row: Value, hidden: Value) -> Sequence[Value]:
        return [self.activation(row + project(hidden, self.recurrent))]


@dataclass(frozen=True)
class GruCell:
    """Rows and weights hold the update gate, the reset gate and the candidate, in that order."""

    recurrent: Value
    recurrent_bias: Value
    gate: Activation = Fn.SIGMOID
    candidate: Activation = Fn.TANH
    resets_product: bool = False
    """The reset gate scales the hidden state's share of the candidate, not the state itself."""

    def __call__(self, row: Value, hidden: Value) -> Sequence[Value]:
        def share(x: Value, part: slice) -> Value:
            return project(x, self.recurrent[part], self.recurrent_bias[part])

        gates, rest = slice(2 * hidden.shape[1]), slice(2 * hidden.shape[1], None)
        update, reset = ops.split(self.gate(row[:, gates] + share(hidden, gates)), 2, 1)
        past = reset * share(hidden, rest) if self.resets_product else share(reset * hidden, rest)
        return [(1 - update) * self.candidate(row[:, rest] + past) + update * hidden]


@dataclass(frozen=True)
class LstmCell:
    """Gates go by a letter: input, forget, candidate, output."""

    recurrent: Value
    order: str = "ifco"
    """The gates in the rows and the weights. Without `i` or `f`, the two add up to one."""
    gate: Activation = Fn.SIGMOID
    candidate: Activation = Fn.TANH
    squash: Activation = Fn.TANH
    peepholes: Mapping[str, Value] = field(default_factory=dict)
    adjustments: Mapping[str, Activation] = field(default_factory=dict)
    """What each gate applies just before its activation, such as a layer normalization."""
    memory_limit: float | None = None
    projection: Activation | None = None

    def __call__(self, row: Value, hidden: Value, memory: Value) -> Sequence[Value]:
        return self.update(row + project(hidden, self.recurrent), memory)

    def update(self, all_sums: Value, memory: Value) -> Sequence[Value]:
        """The next hidden state and memory, from the weighted sums of all gates side by side."""
        sums = dict(zip(self.order, ops.split(all_sums, len(self.order), 1), strict=True))

        def total(name: str, memory: Value) -> Value:
            x = sums[name] + self.peepholes[name] * memory if name in self.peepholes else sums[name]
            return self.adjustments[name](x) if name in self.adjustments else x

        gates = {name: self.gate(total(name, memory)) for name in "if" if name in sums}
        admit = gates["i"] if "i" in gates else 1 - gates["f"]
        retain = gates["f"] if "f" in gates else 1 - gates["i"]
        memory = retain * memory + admit * self.candidate(total("c", memory))
        if self.memory_limit is not None:
            memory = ops.clamp(memory, -self.memory_limit, self.memory_limit)
        hidden = self.gate(total("o", memory)) * self.squash(memory)
        return [self.projection(hidden) if self.projection else hidden, memory]
