"""Keeps the checks on data among the tensors, since each copy to the host stalls a GPU.

A check only lowers a flag to its own number. The flag comes to the host with the next size that
depends on data, or else at the end. Until then the call goes on safely: gathers clamp their
indices, scatters drop theirs, and a loop whose end depends on data stops.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ...errors import Failure
from ...ir import Builder, EntryGraph, Fn, Node, Region, Symbolic, Value, dims, ops
from ...ir.rewrite import Rewriter
from ...ir.tracing import current
from ...ir.trip_counts import trip_count
from ...ir.types import INT64
from ...passes import graph_pass
from ...passes.checks import checks_only_sizes


@graph_pass(ensures=[checks_only_sizes])
def defer_checks(graph: EntryGraph) -> EntryGraph:
    if not (failures := _failures(graph.body)):
        return graph
    with Builder().active() as builder:
        deferrer, params = _Deferrer(failures), [Value(x.type) for x in graph.body.params]
        results = deferrer.inline(graph.body, *params)
        deferrer.read_flag()
        return replace(graph, body=builder.finish(params, results))


def _failures(*regions: Region) -> dict[Failure, None]:
    nodes = (node for region in regions for node in region.walk())
    return dict.fromkeys(node.op.failure for node in nodes if isinstance(node.op, ops.Check))


class _Deferrer(Rewriter):
    def __init__(self, failures: dict[Failure, None]) -> None:
        super().__init__()
        self.numbers = {failure: number for number, failure in enumerate(failures)}
        self.flag = self.clear = ops.constant(len(failures), INT64)
        self.pending: dict[Failure, None] = {}
        """The checks that may have lowered the flag since it was read."""

    def replace(self, node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        match op := node.op:
            case ops.Check():
                self._check(op, *inputs)
                return []
            case ops.Measure() if self.pending and not inputs[0].made_by(ops.Sizes):
                self.read_flag(op.names, *inputs)
                return []
            case ops.Case():
                return self._case(op, *inputs)
            case ops.While():
                return self._loop(op, inputs, is_counted=trip_count(node) is not None)
        return None

    def _check(self, op: ops.Check, condition: Value) -> None:
        if (checked := current().facts.conditions).get(condition):
            return  # each layer of a decoder checks the same positions
        checked[condition] = True
        failed = Fn.MIN(self.flag, self.numbers[op.failure])
        self.flag = ops.where(ops.reduce(condition, Fn.AND), self.flag, failed)
        self.pending = self.pending | {op.failure: None}

    def read_flag(self, names: tuple[Symbolic, ...] = (), *sizes: Value) -> None:
        """Bring the flag to the host, in one copy with these sizes."""
        if self.pending:
            number = current().fresh_symbol()
            ops.Measure((*names, number)).emit(ops.concat([*sizes, self.flag[None]], 0))
            for failure in self.pending:
                ops.Require(dims.equal(number, self.numbers[failure]), failure).emit()
            self.flag, self.pending = self.clear, {}

    def _region(
        self, region: Region, carries_flag: bool, finish: Callable[[list[Value]], list[Value]]
    ) -> Region:
        """`finish` gives its results. What happens to the flag inside does not hold outside."""
        outer = self.flag, self.pending

        def body(*params: Value) -> list[Value]:
            self.flag = params[-1] if carries_flag else self.flag
            return finish(self.inline(region, *params[: len(region.params)]))

        types = [x.type for x in region.params] + [self.flag.type] * carries_flag
        copy = current().region(body, types)
        self.flag, self.pending = outer
        return copy

    def _case(self, op: ops.Case, index: Value) -> Sequence[Value]:
        inner = _failures(*op.branches)
        branches = tuple(
            self._region(branch, False, lambda results: results + [self.flag] * bool(inner))
            for branch in op.branches
        )
        types = op.results + (self.flag.type,) * bool(inner)
        results = list(replace(op, branches=branches, results=types).emit(index))
        if inner:
            self.flag, self.pending = results.pop(), self.pending | inner
        return results

    def _loop(
        self, op: ops.While, initial: Sequence[Value], *, is_counted: bool
    ) -> Sequence[Value]:
        self.pending = self.pending | _failures(op.body)
        carries = bool(self.pending)

        def guarded(results: list[Value]) -> list[Value]:
            if _failures(op.condition):  # it has no result that could take the flag
                self.read_flag()
            is_guarded = self.pending and not is_counted
            return [results[0] & Fn.EQ(self.flag, self.clear)] if is_guarded else results

        condition = self._region(op.condition, carries, guarded)
        body = self._region(op.body, carries, lambda results: results + [self.flag] * carries)
        loop = replace(op, condition=condition, body=body)
        results = list(loop.emit(*initial, *[self.flag] * carries))
        self.flag = results.pop() if carries else self.flag
        return results
