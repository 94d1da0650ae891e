"""Branches and loops. Their bodies are Python functions, which may read outer values freely."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...errors import ModelError, RankError, UnsupportedError, ensure
from .. import dims
from ..dims import Dim, Symbolic
from ..graph import Op, Region, RunRegion, Value
from ..tracing import Function, as_values, current
from ..types import BOOL, INT64, Array, TensorType
from .elementwise import Fn, where
from .indexing import scatter, take
from .literals import constant
from .measuring import as_ints, check, guess
from .movement import reshape
from .pointwise import as_scalar, cast, full

_MOST_PEELED_STEPS = 3


@dataclass(frozen=True)
class Case(Op):
    """Runs the branch that an int64 scalar picks, or the last one if it is out of range."""

    branches: tuple[Region, ...]
    results: tuple[TensorType, ...]
    open_sizes: tuple[Symbolic, ...] = ()

    is_control_flow = True
    may_alias = True

    @property
    def regions(self) -> tuple[Region, ...]:
        return self.branches

    @property
    def defines(self) -> tuple[Symbolic, ...]:
        return self.open_sizes

    def infer(self, index: TensorType) -> Sequence[TensorType]:
        return self.results

    def evaluate_regions(self, run: RunRegion, index: Array) -> list[Array]:
        return run(self.branches[int(index) if 0 <= index < len(self.branches) else -1])


def case(
    index: Value, branches: Sequence[Callable[[], Value | Sequence[Value]]]
) -> Sequence[Value]:
    """Sizes in which the branches differ become fresh symbols.

    A branch that does not fit its operands fails only the calls that take it.
    """
    ensure(branches, "a choice between no branches")
    index = as_scalar(index, INT64)
    if index.is_constant:
        (chosen,) = as_ints(index, "the branch")
        return as_values(branches[chosen if 0 <= chosen < len(branches) else -1]())
    index, regions = _valid_branches(index, branches)
    if len(regions) == 1:
        for node in regions[0].nodes:
            current().add(node)
        return regions[0].results
    ensure(len({len(region.results) for region in regions}) == 1, "branches differ in results")
    inner = {s for region in regions for node in region.nodes for s in node.op.defines}
    open_sizes: list[Symbolic] = []

    def join_size(*sizes: Dim) -> Dim:
        if len({*sizes}) == 1 and inner.isdisjoint(dims.symbols(*sizes)):
            return sizes[0]
        open_sizes.append(current().fresh_symbol())
        return open_sizes[-1]

    def join(*values: Value) -> TensorType:
        _ensure_alike([value.type for value in values], "the branches give", RankError)
        return TensorType(values[0].dtype, map(join_size, *(value.shape for value in values)))

    results = tuple(map(join, *(region.results for region in regions)))
    return Case(regions, results, tuple(open_sizes)).emit(index)


def alternatives(x: Value) -> list[Value]:
    """What each branch gives for a result of a `Case`. Any other value is its own alternative."""
    if x.node is None or not isinstance(x.node.op, Case):
        return [x]
    return [branch.results[x.node.outputs.index(x)] for branch in x.node.op.branches]


def possible_sizes(x: Value, axis: int) -> list[Dim]:
    """The size of an axis, in each of the branches that decide it."""
    op = x.made_by(Case)
    if op is None or x.shape[axis] not in op.open_sizes:
        return [x.shape[axis]]
    return [size for each in alternatives(x) for size in possible_sizes(each, axis)]


def _valid_branches(
    index: Value, branches: Sequence[Callable[[], Value | Sequence[Value]]]
) -> tuple[Value, tuple[Region, ...]]:
    """The branches that can be traced, and an index into those alone."""
    regions: dict[int, Region] = {}
    errors: dict[int, ModelError] = {}
    for position, function in enumerate(branches):
        try:
            regions[position] = current().region(function, [])
        except ModelError as error:
            errors[position] = error
    last = len(branches) - 1
    if not regions:
        raise errors[last]
    for position, fault in errors.items():
        is_other = (index >= 0) & (index < last) if position == last else Fn.NE(index, position)
        check(is_other, f"the call takes a branch that does not fit: {fault}")
    if errors and len(regions) > 1:
        renumbered = np.searchsorted(list(regions), np.arange(len(branches))).astype(INT64)
        index = take(constant(renumbered), where(index < 0, last, index), 0)
    return index, tuple(regions.values())


def branch(
    condition: Value,
    if_true: Callable[[], Value | Sequence[Value]],
    if_false: Callable[[], Value | Sequence[Value]],
) -> Sequence[Value]:
    return case(cast(reshape(condition, ()), BOOL), [if_false, if_true])


def _ensure_alike(
    types: Sequence[TensorType], subject: str, refusal: type[UnsupportedError]
) -> None:
    ensure(len({type.dtype for type in types}) == 1, f"{subject} different types: {list(types)}")
    if len({type.rank for type in types}) > 1:
        raise refusal(f"{subject} different ranks: {list(types)}")


@dataclass(frozen=True)
class While(Op):
    """Applies `body` to its operands for as long as `condition` holds of them.

    A size that changes from step to step is one of `open_sizes`. Inside the regions it is the size
    at that step, and after the loop the final one.
    """

    condition: Region
    body: Region
    open_sizes: tuple[Symbolic, ...] = ()
    is_one_operator: bool = False
    """The loop spells out an operator that always ends, so it neither fails nor is interrupted."""

    is_control_flow = True
    may_alias = True

    @property
    def regions(self) -> tuple[Region, ...]:
        return (self.condition, self.body)

    @property
    def defines(self) -> tuple[Symbolic, ...]:
        return self.open_sizes

    def infer(self, *initial: TensorType) -> list[TensorType]:
        return [param.type for param in self.body.params]

    def evaluate_regions(self, run: RunRegion, *initial: Array) -> list[Array]:
        carried = list(initial)
        while run(self.condition, *carried)[0]:
            carried = run(self.body, *carried)
        return carried


def while_loop(
    condition: Callable[..., Value], body: Function, initial: Sequence[Value]
) -> Sequence[Value]:
    """The body is traced again whenever it turns out to change a size.

    Steps that change a rank, as when a scalar counter gains an axis, are taken before the loop.
    """
    for steps in itertools.count():
        try:
            return _loop_of_fixed_ranks(condition, body, initial)
        except _RankChanges as error:
            if steps == _MOST_PEELED_STEPS:
                raise UnsupportedError(str(error)) from None
        goes_on = as_scalar(condition(*initial), BOOL)
        if not guess(goes_on, f"the loop ends after {steps} steps", "the loop goes on"):
            break
        initial = as_values(body(*initial))
    return initial


class _RankChanges(UnsupportedError):
    """A step of a loop gives a value of another rank than it took."""


def _loop_of_fixed_ranks(
    condition: Callable[..., Value], body: Function, initial: Sequence[Value]
) -> Sequence[Value]:
    builder, types = current(), [value.type for value in initial]
    open_sizes: list[Symbolic] = []

    def widen(before: Dim, after: Dim) -> Dim:
        if before == after or before in open_sizes:
            return before
        open_sizes.append(builder.fresh_symbol())
        return open_sizes[-1]

    while True:
        region = builder.region(body, types)
        ensure(len(region.results) == len(types), "a loop returns another number of values")
        pairs = list(zip(types, (result.type for result in region.results), strict=True))
        for pair in pairs:
            _ensure_alike(pair, "the steps of a loop give", _RankChanges)
        widened = [TensorType(a.dtype, map(widen, a.shape, b.shape)) for a, b in pairs]
        if widened == types:
            break
        types = widened
    test = builder.region(lambda *carried: as_scalar(condition(*carried), BOOL), types)
    return While(test, region, tuple(open_sizes)).emit(*initial)


def for_loop(count: Value | Dim, body: Function, initial: Sequence[Value]) -> Sequence[Value]:
    """Apply `body(i, *carried)` for each int64 `i` from 0 up to `count`."""
    end = as_scalar(count, INT64)
    return while_loop(
        lambda i, *_: i < end,
        lambda i, *carried: (i + 1, *as_values(body(i, *carried))),
        (as_scalar(0, INT64), *initial),
    )[1:]


def scan(
    body: Callable[[Sequence[Value], Sequence[Value]], tuple[Sequence[Value], Sequence[Value]]],
    initial: Sequence[Value],
    xs: Sequence[Value],
    length: Dim,
) -> tuple[Sequence[Value], Sequence[Value]]:
    """Run `body(carried, rows) -> (carried, rows)` down the first axes, and stack its rows."""
    count = len(initial)
    probe = current().region(
        lambda *values: body(values[:count], values[count:])[1],
        [*(value.type for value in initial), *(TensorType(x.dtype, x.shape[1:]) for x in xs)],
    )
    inner = {symbol for node in probe.nodes for symbol in node.op.defines}
    if any(inner & dims.symbols(*row.shape) for row in probe.results):
        raise UnsupportedError("a scan whose rows have sizes that depend on data")

    def advance(i: Value, *values: Value) -> list[Value]:
        carried, rows = body(values[:count], [take(x, i, 0) for x in xs])
        pairs = zip(values[count:], rows, strict=True)
        return [*carried, *(scatter(stacked, {0: i}, row) for stacked, row in pairs)]

    stacks = [
        full((length, *row.shape), np.zeros((), row.dtype), row.dtype) for row in probe.results
    ]
    final = for_loop(length, advance, [*initial, *stacks])
    return final[:count], final[count:]
