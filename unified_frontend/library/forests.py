"""Ensembles of decision trees. All samples go down all trees together, a level at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

import numpy as np

from ..errors import ensure
from ..ir import Array, Fn, Value, ops
from ..ir.types import INT32


class Test(IntEnum):
    """How a node compares a feature with its threshold. A `MEMBER` test has a set instead."""

    LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(7)


_COMPARISONS: dict[Test, Callable[[Value, Value], Value]] = {
    Test.LEQ: Value.__le__,
    Test.LT: Value.__lt__,
    Test.GTE: Value.__ge__,
    Test.GT: Value.__gt__,
    Test.EQ: Fn.EQ,
    Test.NEQ: Fn.NE,
}
_UFUNCS: dict[Fn, np.ufunc] = {Fn.ADD: np.add, Fn.MIN: np.minimum, Fn.MAX: np.maximum}
_MOST_WASTE = 4
"""The factor by which padding may enlarge a table or lengthen a loop."""


@dataclass(frozen=True)
class Forest:
    """Each array but `roots` has a row for each node. Both children of a leaf are that leaf."""

    roots: Array
    children: Array
    """The node that a sample goes to if the test fails, and the one if it holds."""
    features: Array
    tests: Array
    thresholds: Array
    takes_missing: Array
    """Whether the test holds for NaN."""
    members: Mapping[int, Array] = field(default_factory=dict)
    """The set of each node that has a `MEMBER` test."""

    @cached_property
    def is_inner(self) -> Array:
        return np.asarray((self.children != np.arange(len(self.children))[:, None]).any(1))

    def _depths(self) -> Array:
        """Count the tests on each tree's longest path."""
        count = len(self.children)
        links = np.concatenate([self.roots, self.children.ravel()])
        ensure(np.all((links >= 0) & (links < count)), "a node of a tree is missing")
        levels, reached = [], np.unique(self.roots)
        while len(reached := reached[self.is_inner[reached]]):
            levels.append(reached)
            ensure(len(levels) <= count, "a tree has a cycle")
            reached = np.unique(self.children[reached])
        heights = np.zeros(count, np.int64)
        for nodes in reversed(levels):
            heights[nodes] = heights[self.children[nodes]].max(1) + 1
        return heights[self.roots]

    def leaves(self, x: Value) -> Value:
        """Find the node at which each sample of `x[sample, feature]` ends in each tree.

        Trees that are far deeper than most get a loop of their own, and come last.
        """
        depths, used = self._depths(), self.features[self.is_inner]
        ensure(np.all(used >= 0), "a feature is negative")
        needed = int(used.max(initial=-1)) + 1
        ops.require_at_least(x.shape[1], needed, f"its trees read {needed} features")
        features = _narrowed(self.features * self.is_inner)
        children = self.children.ravel().astype(INT32)

        def descend(_: Value, nodes: Value) -> Value:
            holds = self._holds(ops.take_along(x, _at(features, nodes), 1), nodes)
            return _at(children, nodes * 2 + ops.cast(holds, INT32))

        def ends(trees: Array) -> Value:
            start = ops.expand(ops.constant(self.roots[trees], INT32), (x.shape[0], len(trees)))
            depth = int(depths[trees].max())
            return ops.for_loop(depth, descend, [start])[0] if depth else start

        return ops.concat([ends(trees) for trees in _alike(depths)], 1)

    def _holds(self, values: Value, nodes: Value) -> Value:
        def outcome(test: Test) -> Value:
            if test is Test.MEMBER:
                return self._is_member(values, nodes)
            return _COMPARISONS[test](values, _at(self.thresholds.astype(values.dtype), nodes))

        first, *others = map(Test, np.unique(self.tests[self.is_inner]))
        holds = outcome(first)
        for test in others:
            holds = ops.where(_at(self.tests == test, nodes), outcome(test), holds)
        if self.takes_missing.any():
            holds |= Fn.IS_NAN(values) & _at(self.takes_missing, nodes)
        return holds

    def _is_member(self, values: Value, nodes: Value) -> Value:
        """A binary search in the node's own run of one table."""
        ensure(self.members, "a test has no set of members")
        sizes = np.zeros(len(self.children), np.int64)
        sizes[list(self.members)] = [len(members) for members in self.members.values()]
        runs = [np.sort(self.members[node]) for node in sorted(self.members)]
        table = np.concatenate([*runs, [np.nan]]).astype(values.dtype)
        place, end = _run(sizes, nodes)
        for power in reversed(range(int(sizes.max()).bit_length())):
            later = place + 2**power
            place = ops.where((later < end) & (_at(table, later) <= values), later, place)
        return (place < end) & Fn.EQ(_at(table, place), values)


def _alike(depths: Array) -> list[Array]:
    """Groups of trees. In each, the deepest is at most `_MOST_WASTE` times as deep as the mean."""
    groups, rest = [], np.arange(len(depths))
    while depths[rest].max() > _MOST_WASTE * (mean := max(depths[rest].mean(), 1)):
        is_deep = depths[rest] > _MOST_WASTE * mean
        groups.append(rest[~is_deep])
        rest = rest[is_deep]
    return [*groups, rest]


def _narrowed(indices: Array) -> Array:
    return indices.astype(INT32) if indices.max(initial=0) < 2**31 else indices


def _at(table: Array, nodes: Value) -> Value:
    return ops.take(ops.constant(table), nodes, 0)


def _run(sizes: Array, nodes: Value) -> tuple[Value, Value]:
    """Find where each node's run starts and ends, in a table of runs of these sizes."""
    bounds = _narrowed(np.concatenate([[0], np.cumsum(sizes)]))
    return _at(bounds, nodes), _at(bounds, nodes + 1)


@dataclass(frozen=True)
class Votes:
    """What the leaves give to each of `count` scores. Each array has an element for each vote."""

    nodes: Array
    targets: Array
    weights: Array
    count: int

    def aggregated(self, forest: Forest, leaves: Value, fn: Fn) -> Value:
        """Combine the votes of `leaves[sample, tree]`. A score without any is 0."""
        voters, identity = np.unique(self.nodes), fn.identity(self.weights.dtype)
        if len(voters) * self.count <= _MOST_WASTE * len(self.nodes):
            total = self._from_table(len(forest.children), voters, leaves, fn)
        else:
            total = self._scattered(len(forest.children), leaves, fn)
        return total if fn is Fn.ADD else ops.where(Fn.EQ(total, identity), 0, total)

    def _from_table(self, node_count: int, voters: Array, leaves: Value, fn: Fn) -> Value:
        """Each leaf has a row of all the scores, as suits a random forest."""
        if self.count == 1:  # a row for every node costs no more than a row's number
            rows, row_count = np.arange(node_count), node_count
        else:
            rows, row_count = np.full(node_count, len(voters), INT32), len(voters) + 1
            rows[voters] = np.arange(len(voters))
            leaves = _at(rows, leaves)
        dtype = self.weights.dtype
        table = np.full((row_count, self.count), fn.identity(dtype), dtype)
        _UFUNCS[fn].at(table, (rows[self.nodes], self.targets), self.weights)
        return ops.reduce(_at(table, leaves), fn, [1])

    def _scattered(self, node_count: int, leaves: Value, fn: Fn) -> Value:
        """Each leaf has a run of votes. A boosted tree's leaf has one, for that tree's class."""
        order, sizes = (
            np.argsort(self.nodes, stable=True),
            np.bincount(self.nodes, None, node_count),
        )
        targets, weights = _narrowed(self.targets[order]), self.weights[order]
        samples, (first, end) = ops.iota(leaves.shape[0], rank=2), _run(sizes, leaves)

        def vote(turn: Value, total: Value) -> Value:
            place = first + ops.cast(turn, first.dtype)
            target = ops.where(place < end, _at(targets, place), -1)  # -1 is dropped
            return ops.scatter(total, {0: samples, 1: target}, _at(weights, place), fn)

        total = ops.full((leaves.shape[0], self.count), fn.identity(weights.dtype), weights.dtype)
        turns = int(sizes.max())
        return vote(ops.sizes(0), total) if turns == 1 else ops.for_loop(turns, vote, [total])[0]
