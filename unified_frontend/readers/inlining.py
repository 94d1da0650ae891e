"""Bounds a model's size and depth after inlining, before any of it is translated."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from ..errors import UnsupportedError, ensure
from ..ir.tracing import MAX_NODES

Body = TypeVar("Body")

MAX_NESTING = 64


def ensure_inlinable(entry: Body, runs: Callable[[Body], Iterable[Iterable[Body]]]) -> None:
    """`runs` gives, for each operator of a body, the functions and regions that it runs."""
    measured: dict[int, tuple[Body, int, int]] = {}  # by `id`, since protobuf's have no hash

    def measure(body: Body, callers: tuple[int, ...]) -> tuple[int, int]:
        """Count a body's operators after inlining, and the levels inside it."""
        ensure(id(body) not in callers, "it has a function that calls itself")
        _, count, levels = measured.get(id(body), (body, 0, 0))
        if len(callers) + levels > MAX_NESTING:
            raise UnsupportedError(f"calls and regions nested more than {MAX_NESTING} deep")
        if id(body) in measured:
            return count, levels
        for callees in runs(body):
            count += 1
            for callee in callees:
                inner_count, inner_levels = measure(callee, (*callers, id(body)))
                count, levels = count + inner_count, max(levels, inner_levels + 1)
        if count > MAX_NODES:
            raise UnsupportedError(f"more than {MAX_NODES:,} nodes after inlining")
        measured[id(body)] = body, count, levels
        return count, levels

    measure(entry, ())
