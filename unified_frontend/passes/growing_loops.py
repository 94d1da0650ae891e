"""Makes a concatenation that lengthens a loop's carried value cost amortized constant copying.

    while goes_on(x):          →      while goes_on(buffer[:n]):
        x = concat(x, new)                buffer = pad(buffer[:n], to=2 * (n + len(new)))
                                          while goes_on(buffer[:n]) and new fits:
                                              buffer[n:], n = new, n + len(new)

So the length of `new` must be known before the step, and not only once it has seen the data.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ..ir import Dim, EntryGraph, Node, Value, dims, ops
from ..ir.tracing import current
from ..ir.types import BOOL
from .appending import Appender, front, length_marker, lengthened, lineage
from .pipeline import graph_pass


@graph_pass()
def grow_by_doubling(graph: EntryGraph) -> EntryGraph:
    return _Doubler().graph(graph) if any(map(_growing, graph.body.walk())) else graph


def _growing(node: Node) -> dict[int, int]:
    """The carried values that each step only appends to, and their axes."""
    op = node.op
    if not isinstance(op, ops.While) or not op.open_sizes:
        return {}
    if any(x.op.defines or isinstance(x.op, ops.RandomKey) for x in op.condition.walk()):
        return {}  # The condition will be there twice.
    inner, axes = {symbol for x in op.body.walk() for symbol in x.op.defines}, {}
    for i, (old, new) in enumerate(zip(op.body.params, op.body.results, strict=True)):
        for axis in (a for a, size in enumerate(old.shape) if size in op.open_sizes):
            values = lineage(old, new, axis)
            is_plain = values and not any(x.made_by(ops.CacheUpdate) for x in values)
            is_alone = dims.symbols(*old.shape[:axis], *old.shape[axis + 1 :]).isdisjoint(
                op.defines
            )
            if is_plain and is_alone and inner.isdisjoint(dims.symbols(_longest(new, axis))):
                axes[i] = axis
    return axes


def _longest(x: Value, axis: int) -> Dim:
    return functools.reduce(dims.maximum, ops.possible_sizes(x, axis))


class _Doubler(Appender):
    def replace(self, node: Node, inputs: tuple[Value, ...]) -> Value | Sequence[Value] | None:
        if (appended := super().replace(node, inputs)) is not None:
            return appended
        op, axes = node.op, _growing(node)
        if not axes or not isinstance(op, ops.While):
            return None
        for i, axis in axes.items():
            values = lineage(op.body.params[i], op.body.results[i], axis) or ()
            self.axes |= dict.fromkeys(values, axis)
        capacities = [dims.symbol("capacity", unique=True) for _ in axes]
        types = self.carried_types(op, axes, capacities)
        condition = current().region(functools.partial(self.condition, op, axes), types)
        body = current().region(functools.partial(self._doubled, op, axes), types)
        lengths = [length_marker(inputs[i].shape[axis]) for i, axis in axes.items()]
        outer = ops.While(condition, body, (*op.open_sizes, *capacities))
        return self.fronts(node.outputs, axes, outer.emit(*inputs, *lengths))

    def _doubled(self, op: ops.While, axes: dict[int, int], *carried: Value) -> Sequence[Value]:
        """Make room, and take the steps that fit in it."""

        def wanted(i: int) -> Dim:
            return dims.substitute(_longest(op.body.results[i], axes[i]), self.renamed)

        def has_room() -> Value:
            fits = (dims.step(capacities[i] - wanted(i)) for i in axes)
            return ops.sizes(functools.reduce(dims.minimum, fits), BOOL)

        initial, capacities = [*carried], {i: 2 * wanted(i) for i in axes}
        for i, axis in axes.items():
            filled = front(carried[i], axis, self.length(op.body.params[i], axis))
            initial[i] = lengthened(filled, axis, capacities[i])
        outer = self.renamed, self.resized
        self.renamed = self.renamed | {x: dims.symbol(str(x), unique=True) for x in op.open_sizes}
        self.resized = functools.cache(functools.partial(dims.substitute, values=self.renamed))
        results = self.loop(op, axes, initial, has_room)
        self.renamed, self.resized = outer
        return results
