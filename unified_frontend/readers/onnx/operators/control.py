"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial, reduce

import numpy as np

from ....errors import ensure
from ....ir import Dim, Fn, Region, TensorType, Value, contents, dims, ops
from ....ir.tracing import current
from ....library.sequences import Listed, Packed
from ..scope import Body
from ..table import Ints, one_size, operator, with_rank
from ..value_kinds import Item, Maybe, ValueKind, flatten, unflatten


def _tensors(items: Sequence[Item]) -> list[Value]:
    tensors = [item for item in items if isinstance(item, Value)]
    ensure(len(tensors) == len(items), "a subgraph gives a sequence where a tensor belongs")
    return tensors


@operator("If")
def if_else(condition: Value, *, then_branch: Body, else_branch: Body) -> Sequence[Item]:
    condition = ops.reshape(condition, ())
    if (known := contents(condition)) is not None:
        return then_branch() if known else else_branch()
    return then_branch.outer.forks.choose(condition, then_branch, else_branch)


class _Loop:
    def __init__(self, body: Body, initial: Sequence[Item]) -> None:
        ensure(len(body.graph.output) > len(initial), "its body has too few outputs")
        self.body, self.initial, self.count = body, initial, len(initial)
        self.last: Sequence[Item] = initial
        """What the step that was traced last carries on."""
        self.has_rows = len(body.graph.output) > 1 + self.count

    @cached_property
    def probe(self) -> Region:
        """A first step, traced only to see its condition and its rows."""
        structures = [ValueKind.of(item) for item in self.initial]
        types = [TensorType(np.int64, ()), TensorType(bool, ())]
        types += [part.type for part in flatten(structures, self.initial)]

        def first(i: Value, go: Value, *parts: Value) -> list[Value]:
            again, _, rows = self.step(i, go, unflatten(structures, parts))
            return [again, *rows]

        return current().region(first, types)

    def step(
        self, i: Value, go: Value, carried: Sequence[Item]
    ) -> tuple[Value, Sequence[Item], Sequence[Value]]:
        """The next condition, the next carried items, and a row of each stacked output."""
        counters = (ops.reshape(x, [1] * self.body.declared_rank(n)) for n, x in enumerate((i, go)))
        again, *results = self.body(*counters, *carried)
        self.last, rows = results[: self.count], _tensors(results[self.count :])
        return ops.as_scalar(_tensors([again])[0], bool), self.last, rows

    @property
    def is_scan(self) -> bool:
        """Whether its rows have known sizes, and it never ends before its trip count."""
        again, *rows = self.probe.results
        inner = {symbol for node in self.probe.nodes for symbol in node.op.defines}
        return (
            (again is self.probe.params[1] or bool(contents(again)))
            and all(inner.isdisjoint(dims.symbols(*row.shape)) for row in rows)
            and all(isinstance(item, Value) for item in self.initial)
        )

    def as_scan(self, trips: Dim) -> list[Item]:
        def advance(old: Sequence[Value], i: Sequence[Value]) -> tuple[list[Value], list[Value]]:
            _, new, rows = self.step(i[0], ops.constant(True), old)
            return _tensors(new), list(rows)

        final, stacks = ops.scan(advance, _tensors(self.initial), [ops.iota(trips)], trips)
        return [*final, *stacks]

    def as_while(self, limit: Value, start: Value) -> list[Item]:
        """Each stacked output grows as a sequence, which is carried after the loop's own items."""
        count, first_rows = self.count, self.probe.results[1:] if self.has_rows else ()
        initial = [*self.initial, *(Listed(row.dtype) for row in first_rows)]
        structures = [ValueKind.of(item) for item in initial]

        def advance(i: Value, go: Value, *parts: Value) -> list[Value]:
            items = unflatten(structures, parts)
            go, carried, rows = self.step(i, go, items[:count])
            items = [*carried, *map(Packed.insert, _sequences(items[count:]), rows)]
            structures[:] = [
                structure.join(ValueKind.of(item))
                for structure, item in zip(structures, items, strict=True)
            ]
            return [i + 1, go, *flatten(structures, items)]

        assumed = None
        while assumed != structures[:count]:  # iterate the structures to a fixed point
            assumed, operands = (
                structures[:count],
                [ops.sizes(0), start, *flatten(structures, initial)],
            )
            results = ops.while_loop(lambda i, go, *_: go & (i < limit), advance, operands)
        items = unflatten(structures, results[2:])
        finals = [  # a body may take an optional and give its content
            item.content if isinstance(item, Maybe) and not isinstance(given, Maybe) else item
            for item, given in zip(items[:count], self.last, strict=True)
        ]
        return [*finals, *(rows.stack(0) for rows in _sequences(items[count:]))]


def _sequences(items: Sequence[Item]) -> list[Packed]:
    return [item for item in items if isinstance(item, Packed)]


@operator("Loop")
def loop(
    trips: Value | None = None, condition: Value | None = None, *initial: Item, body: Body
) -> Sequence[Item]:
    limit = ops.as_scalar(2**63 - 1 if trips is None else trips, np.int64)
    start = ops.as_scalar(True if condition is None else condition, bool)
    steps = _Loop(body, initial)
    if trips is not None and steps.has_rows and steps.is_scan:
        return steps.as_scan(one_size(ops.where(start, Fn.MAX(limit, 0), 0)))
    return steps.as_while(limit, start)


def _flipped(x: Value, direction: int) -> Value:
    return ops.reverse(x, [0] if direction else [])


@operator("Scan", since=9)
def scan(
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> Sequence[Value]:
    count = len(inputs) - num_scan_inputs
    ensure(0 <= count < len(inputs), f"num_scan_inputs is {num_scan_inputs}")

    def laid_out(xs: Sequence[Value], axes: Ints, directions: Ints) -> zip[tuple[Value, int, int]]:
        ensure({len(axes), len(directions)} <= {0, len(xs)}, "its axes or directions do not fit")
        return zip(xs, axes or [0] * len(xs), directions or [0] * len(xs), strict=True)

    def step(state: Sequence[Value], rows: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        results = _tensors(body(*state, *rows))
        return results[:count], results[count:]

    given = laid_out(inputs[count:], scan_input_axes, scan_input_directions)
    xs = [_flipped(ops.move_axis(x, axis, 0), direction) for x, axis, direction in given]
    final, stacks = ops.scan(step, inputs[:count], xs, reduce(ops.unify, (x.shape[0] for x in xs)))
    wanted = laid_out(stacks, scan_output_axes, scan_output_directions)
    return [
        *final,
        *(ops.move_axis(_flipped(y, direction), 0, axis) for y, axis, direction in wanted),
    ]


@operator("Scan")
def batched_scan(
    lengths: Value | None = None,
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    directions: Ints = (),
) -> Sequence[Value]:
    """Scan each sequence of a batch.

    With `lengths`, each stops at its own, and its later output rows are zeros.
    """
    ensure(inputs and all(x.rank for x in inputs), "its inputs need a batch axis")
    count = len(inputs) - num_scan_inputs
    run = partial(
        scan, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
    )

    def one(_: Sequence[Value], rows: Sequence[Value]) -> tuple[list[Value], Sequence[Value]]:
        if lengths is None:
            return [], run(*rows)
        *rows, own = rows
        length = one_size(own)
        results = run(*rows[:count], *(ops.slice_axis(x, 0, 0, length) for x in rows[count:]))
        blanks = (ops.full((rows[-1].shape[0], *y.shape[1:]), 0, y.dtype) for y in results[count:])
        pairs = zip(blanks, results[count:], strict=True)
        return [], [*results[:count], *(ops.scatter(x, {0: ops.iota(length)}, y) for x, y in pairs)]

    given = inputs if lengths is None else (*inputs, with_rank(lengths, 1))
    return ops.scan(one, [], given, reduce(ops.unify, (x.shape[0] for x in given)))[1]
