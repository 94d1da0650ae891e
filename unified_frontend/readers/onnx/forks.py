"""Choices whose branches give different ranks, as PyTorch writes `squeeze` of a dynamic axis:

    y = If(x.shape[2] == 1, Squeeze(x), Identity(x))
    z = LSTM(y)

A tensor of the graph has one rank, so the nodes after the `If` move into both branches. That is a
**fork**. Here the LSTM fits only the first branch, so the choice becomes a check. In other models
the ranks meet again. If they differ even in the model's outputs, the graph takes one branch
for granted, and the calls that take the other need a graph of their own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

from ...errors import FrontendError, RankError, ensure
from ...ir import Origin, Value, ops
from ...ir.ops.constant_values import symbolic_contents
from ...ir.tracing import current
from ..translation import Translation
from .value_kinds import Item, ValueKind, flatten, unflatten

Branch: TypeAlias = Callable[[], Sequence[Item]]

MOST_FORKS = 16  # each translates the rest of a graph twice


class Fork(FrontendError):
    """Asks the scope around an `If` to go on in both of its branches."""

    def __init__(self, condition: Value, origin: Origin) -> None:
        super().__init__("a rank depends on a branch")
        self.condition, self.origin, self.depth = condition, origin, current().depth


def branch(condition: Value, if_true: Branch, if_false: Branch) -> Sequence[Item]:
    """`ops.branch` on sequences and optionals too."""
    structures: list[list[ValueKind]] = []

    def parts(holds: bool) -> list[Value]:
        current().facts.conditions[condition] = holds
        items = if_true() if holds else if_false()
        structures.append([ValueKind.of(item) for item in items])
        return flatten(structures[-1], items)

    results = ops.branch(condition, partial(parts, True), partial(parts, False))
    first, last = structures[0], structures[-1]
    ensure(len(first) == len(last), "its branches differ in their results")
    return unflatten([a.join(b) for a, b in zip(first, last, strict=True)], results)


@dataclass
class Forks:
    """The forks of one model."""

    translation: Translation
    count: int = 0
    failed: set[Origin] = field(default_factory=set)
    """The choices whose ranks a fork does not bring together."""

    def choose(self, condition: Value, if_true: Branch, if_false: Branch) -> Sequence[Item]:
        """The results of an `If`. This raises `Fork` the first time that their ranks differ."""
        origin, conditions = current().origin, current().facts.conditions
        if condition in conditions:
            return if_true() if conditions[condition] else if_false()
        try:
            return branch(condition, if_true, if_false)
        except RankError:
            if origin not in self.failed:
                raise Fork(condition, origin) from None
            flag = symbolic_contents(condition)
            if flag is None or not self.translation.open_inputs:
                raise
        conditions[condition] = holds = self.translation.guess_branch(condition, flag.item())
        return if_true() if holds else if_false()

    def follow(self, fork: Fork, rest: Branch, *, is_last: bool) -> Sequence[Item] | None:
        """What `rest` gives, which starts with the `If`. `None` means that it must run unforked.

        If its ranks still differ, the scope around this one gets to try, unless this `is_last`.
        """
        self.count += 1
        if self.count <= MOST_FORKS and fork.depth == current().depth:
            try:
                return branch(fork.condition, rest, rest)
            except RankError:
                if not is_last:
                    raise fork from None
        self.failed.add(fork.origin)
        return None
