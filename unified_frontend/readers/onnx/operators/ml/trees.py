"""Tree ensembles: random forests and gradient boosting."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .....errors import ensure
from .....ir import Array, Fn, Value, ops
from .....ir.types import FLOAT32
from .....library.forests import Forest, Test, Votes
from .....library.rules import delegate
from ...table import Floats, Ints, Strings, choose, operator, with_rank
from ...value_kinds import Unusable
from .scores import TRANSFORM_NAMES, as_rows, both_classes, labelled, transformed

_AGGREGATES = {"AVERAGE": Fn.ADD, "SUM": Fn.ADD, "MIN": Fn.MIN, "MAX": Fn.MAX}
_MODES = {f"BRANCH_{test.name}": test for test in Test} | {"LEAF": Test.LEQ}


def _numbers(floats: Floats, tensor: Array | None) -> Array:
    return np.array(floats) if tensor is None else tensor.ravel()


def _ensure_parallel(*columns: Any) -> None:
    ensure(len({*map(len, columns)}) == 1, "its lists differ in length")


@dataclass(frozen=True)
class _Numbered:
    """A forest whose nodes the file names by a tree's number and their own."""

    forest: Forest
    positions: dict[tuple[int, int], int]
    owners: Array
    """The tree of each node, counted from 0."""

    def find(self, trees: Ints, nodes: Ints) -> Array:
        _ensure_parallel(trees, nodes)
        found = [self.positions.get(key, -1) for key in zip(trees, nodes, strict=True)]
        ensure(-1 not in found, "a node of a tree is missing")
        return np.array(found, np.int64)


def _forest(
    *,
    nodes_treeids: Ints,
    nodes_nodeids: Ints,
    nodes_featureids: Ints,
    nodes_modes: Strings,
    nodes_truenodeids: Ints,
    nodes_falsenodeids: Ints,
    nodes_values: Floats = (),
    nodes_values_as_tensor: Array | None = None,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_hitrates: Floats = (),
    nodes_hitrates_as_tensor: Array | None = None,
) -> _Numbered:
    """The hit rates are a hint for speed. A tree's first node is its root."""
    trees, thresholds = nodes_treeids, _numbers(nodes_values, nodes_values_as_tensor)
    missing = nodes_missing_value_tracks_true or (0,) * len(trees)
    links = nodes_falsenodeids, nodes_truenodeids
    _ensure_parallel(
        trees, nodes_nodeids, nodes_featureids, nodes_modes, *links, thresholds, missing
    )
    ensure(trees, "it has no tree")
    positions = {key: i for i, key in enumerate(zip(trees, nodes_nodeids, strict=True))}
    children = [
        (i, i) if mode == "LEAF" else [positions.get((tree, child), -1) for child in pair]
        for i, (tree, mode, *pair) in enumerate(zip(trees, nodes_modes, *links, strict=True))
    ]
    tests = np.array([choose(_MODES, mode, "nodes_modes") for mode in nodes_modes])
    _, roots, owners = np.unique(trees, return_index=True, return_inverse=True)
    forest = Forest(
        np.sort(roots),
        np.array(children),
        np.array(nodes_featureids),
        tests,
        thresholds,
        np.array(missing, bool),
    )
    return _Numbered(forest, positions, owners)


def _votes(nodes: Array, targets: Ints, weights: Array, count: int, like: Value) -> Votes:
    _ensure_parallel(nodes, targets, weights)
    places = np.array(targets, np.int64)
    ensure(count > 0 and np.all((places >= 0) & (places < count)), "a target is out of range")
    return Votes(nodes, places, weights.astype(like.dtype), count)


def _scores(x: Value, forest: Forest, votes: Votes, aggregate: str) -> Value:
    fn = choose(_AGGREGATES, aggregate, "aggregate_function")
    total = votes.aggregated(forest, forest.leaves(x), fn)
    return total / len(forest.roots) if aggregate == "AVERAGE" else total


@operator("ai.onnx.ml.TreeEnsembleRegressor")
def regressor(
    x: Value,
    *,
    target_treeids: Ints,
    target_nodeids: Ints,
    target_ids: Ints,
    target_weights: Floats = (),
    target_weights_as_tensor: Array | None = None,
    n_targets: int = 1,
    base_values: Floats = (),
    base_values_as_tensor: Array | None = None,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **nodes: Any,
) -> Value:
    trees, weights = delegate(_forest, **nodes), _numbers(target_weights, target_weights_as_tensor)
    x = as_rows(x)
    votes = _votes(trees.find(target_treeids, target_nodeids), target_ids, weights, n_targets, x)
    y = _scores(x, trees.forest, votes, aggregate_function)
    base = _numbers(base_values, base_values_as_tensor)
    ensure(len(base) in (0, n_targets), f"{len(base)} base values for {n_targets} targets")
    return ops.cast(transformed(y + base if len(base) else y, post_transform), FLOAT32)


@operator("ai.onnx.ml.TreeEnsembleClassifier")
def classifier(
    x: Value,
    *,
    class_treeids: Ints,
    class_nodeids: Ints,
    class_ids: Ints,
    class_weights: Floats = (),
    class_weights_as_tensor: Array | None = None,
    classlabels_int64s: Ints = (),
    classlabels_strings: Strings = (),
    base_values: Floats = (),
    base_values_as_tensor: Array | None = None,
    post_transform: str = "NONE",
    **nodes: Any,
) -> list[Value | Unusable]:
    trees, weights = delegate(_forest, **nodes), _numbers(class_weights, class_weights_as_tensor)
    x, labels = as_rows(x), classlabels_strings or classlabels_int64s
    votes = _votes(trees.find(class_treeids, class_nodeids), class_ids, weights, len(labels), x)
    base, forest = _numbers(base_values, base_values_as_tensor), trees.forest
    fits = len(base) in (0, len(labels)) or (len(base), len(labels)) == (1, 2)
    ensure(fits, f"{len(base)} base values for {len(labels)} classes")
    leaves = forest.leaves(x)
    if len(labels) == 2 and len({*class_ids}) == 1:
        winners, y = _from_one_score(forest, votes, leaves, base, post_transform)
        return [labelled(winners, labels), ops.cast(y, FLOAT32)]
    y = ranked = votes.aggregated(forest, leaves, Fn.ADD)
    if len(base):
        y = ranked = y + np.pad(base, (0, len(labels) - len(base)))
    elif np.any(weights < 0) and not _always_votes(trees, votes):  # no votes, no win
        ones = replace(votes, weights=np.ones_like(votes.weights))
        ranked = ops.where(ones.aggregated(forest, leaves, Fn.ADD) > 0, y, -np.inf)
    winners = ops.arg_reduce(ranked, Fn.MAX, 1)
    return [labelled(winners, labels), ops.cast(transformed(y, post_transform), FLOAT32)]


def _always_votes(trees: _Numbered, votes: Votes) -> bool:
    """Whether each class has a tree in which every leaf votes for it."""
    leaf_counts = np.bincount(trees.owners, ~trees.forest.is_inner)
    nodes, targets = np.divmod(np.unique(votes.nodes * votes.count + votes.targets), votes.count)
    pairs, counts = np.unique(trees.owners[nodes] * votes.count + targets, return_counts=True)
    complete = pairs[counts >= leaf_counts[pairs // votes.count]]
    return len(np.unique(complete % votes.count)) == votes.count


def _from_one_score(
    forest: Forest, votes: Votes, leaves: Value, base: Array, transform: str
) -> tuple[Value, Value]:
    """The winners and scores of two classes, when all votes name the same one.

    The sum of the votes speaks for the second class. It is a probability if no weight is negative,
    and else a margin. The standard is silent on all this, so it follows ONNX Runtime: only votes
    for class 0, with at most one base value, give the other class a score that is not 0.
    """
    one = replace(votes, targets=np.zeros_like(votes.targets), count=1)
    score, is_first = one.aggregated(forest, leaves, Fn.ADD), votes.targets[0] == 0
    zeros, is_probability = ops.full(score.shape, 0, score.dtype), bool(np.all(votes.weights >= 0))
    if is_first and len(base):
        score = score + base[0]
    elif len(base) == 2:
        score = zeros + base[1]
    if is_first and len(base) < 2:
        y = both_classes(score, transform, is_probability=is_probability)
    else:
        y = transformed(ops.concat([score, zeros] if is_first else [zeros, score], 1), transform)
    return score[:, 0] > 0.5 * is_probability, y


@operator("ai.onnx.ml.TreeEnsemble")
def ensemble(
    x: Value,
    *,
    tree_roots: Ints,
    nodes_featureids: Ints,
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_truenodeids: Ints,
    nodes_trueleafs: Ints,
    nodes_falsenodeids: Ints,
    nodes_falseleafs: Ints,
    leaf_targetids: Ints,
    leaf_weights: Array,
    n_targets: int = 1,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_hitrates: Array | None = None,
    membership_values: Array | None = None,
    aggregate_function: int = 1,
    post_transform: int = 0,
) -> Value:
    """Read an ensemble whose leaves are listed apart. They are numbered after the inner nodes."""
    inner, tests = len(nodes_featureids), nodes_modes.ravel()
    missing = nodes_missing_value_tracks_true or (0,) * inner
    links, ends = (nodes_falsenodeids, nodes_truenodeids), (nodes_falseleafs, nodes_trueleafs)
    _ensure_parallel(nodes_featureids, tests, nodes_splits.ravel(), missing, *links, *ends)
    ensure(
        tree_roots and inner and np.isin(tests, list(Test)).all(),
        "it has no tree, or an unknown mode",
    )
    leaves = inner + np.arange(len(leaf_targetids))
    children = np.transpose(links) + inner * np.transpose(ends).astype(bool)

    def with_leaves(column: Any) -> Array:
        return np.pad(np.ravel(column), (0, len(leaves)))

    tests = with_leaves(tests)
    forest = Forest(
        np.array(tree_roots),
        np.vstack([children, np.stack([leaves, leaves], 1)]),
        with_leaves(nodes_featureids),
        tests,
        with_leaves(nodes_splits),
        with_leaves(missing).astype(bool),
        {} if membership_values is None else _sets(membership_values.ravel(), tests),
    )
    aggregate = choose(dict(enumerate(_AGGREGATES)), aggregate_function, "aggregate_function")
    rows = as_rows(with_rank(x, 2))
    votes = _votes(leaves, leaf_targetids, leaf_weights.ravel(), n_targets, rows)
    y = _scores(rows, forest, votes, aggregate)
    return ops.cast(
        transformed(y, choose(TRANSFORM_NAMES, post_transform, "post_transform")), x.dtype
    )


def _sets(members: Array, tests: Array) -> dict[int, Array]:
    """The sets of the `MEMBER` tests, which the file lists in order, each ended by NaN."""
    nodes = np.flatnonzero(tests == Test.MEMBER).tolist()
    sets = np.split(members, np.flatnonzero(np.isnan(members)) + 1)
    ensure(len(sets) >= len(nodes), "a test has no set of members")
    return {node: values[~np.isnan(values)] for node, values in zip(nodes, sets, strict=False)}
