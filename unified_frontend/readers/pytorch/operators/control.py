"""Branches and loops. Each subgraph takes, after its own values, those that it closes over."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ....errors import ensure
from ....ir import Value, ops
from ..scalars import Number, as_tensor
from ..table import Body, length, operator


@operator("higher_order.cond")
def branch(
    condition: Number, if_true: Body, if_false: Body, operands: Sequence[Number]
) -> Sequence[Value]:
    return ops.branch(as_tensor(condition), lambda: if_true(*operands), lambda: if_false(*operands))


@operator("higher_order.while_loop")
def while_loop(
    condition: Body, body: Body, initial: Sequence[Number], others: Sequence[Number]
) -> Sequence[Value]:
    def goes_on(*carried: Value) -> Value:
        results = condition(*carried, *others)
        ensure(len(results) == 1, f"its condition has {len(results)} results")
        return results[0]

    return ops.while_loop(
        goes_on, lambda *carried: body(*carried, *others), [*map(as_tensor, initial)]
    )


@operator("higher_order.scan")
def scan(
    body: Body, initial: Sequence[Value], xs: Sequence[Value], others: Sequence[Number]
) -> Sequence[Value]:
    def step(
        carried: Sequence[Value], rows: Sequence[Value]
    ) -> tuple[Sequence[Value], Sequence[Value]]:
        results = body(*carried, *rows, *others)
        return results[: len(initial)], results[len(initial) :]

    ensure(xs, "it has nothing to scan")
    count = functools.reduce(ops.unify, (length(x, 0) for x in xs))
    final, stacks = ops.scan(step, initial, xs, count)
    return *final, *stacks


@operator("higher_order.map_impl")
def map_rows(body: Body, xs: Sequence[Value], others: Sequence[Number]) -> Sequence[Value]:
    return scan(body, [], xs, others)
