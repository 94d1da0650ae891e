"""Non-maximum suppression. A box is a last axis of four: two opposite corners, in either order."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import ensure
from ..ir import Algorithm, Dim, Fn, Operand, TensorType, Value, ops
from ..ir.types import FLOAT32, INT64


class Selection(NamedTuple):
    """The boxes that were kept for each batch and class, best first."""

    indices: Value
    """int64, and -1 past the last one."""
    scores: Value
    """Zero past the last one."""


def from_centers(centers: Value, sizes: Value) -> Value:
    return ops.concat([centers - sizes * 0.5, centers + sizes * 0.5], -1)


def overlap(a: Value, b: Value) -> Value:
    """Intersection over union, which is zero for a box that has no area."""
    (a_low, a_high), (b_low, b_high) = _corners(a), _corners(b)
    shared = _area(Fn.MAX(Fn.MIN(a_high, b_high) - Fn.MAX(a_low, b_low), 0))
    union = _area(a_high - a_low) + _area(b_high - b_low) - shared
    return ops.where(shared > 0, shared / union, 0)


def _corners(boxes: Value) -> tuple[Value, Value]:
    one, other = boxes[..., :2], boxes[..., 2:]
    return Fn.MIN(one, other), Fn.MAX(one, other)


def _area(sides: Value) -> Value:
    return sides[..., 0] * sides[..., 1]


def non_max_suppression(
    boxes: Value,
    scores: Value,
    limit: Dim,
    max_overlap: Operand,
    min_score: Operand = -math.inf,
    softness: Value | None = None,
) -> Selection:
    """Keep up to `limit` of `boxes[batch, box, 4]` for each row of `scores[batch, class, box]`.

    A box needs a score above `min_score`, and goes if it overlaps a better one by more than
    `max_overlap`. With a positive `softness`, an overlap that it survives scales its score by
    `exp(-overlap² / (2 softness))`. Ties go to the first box.
    """
    ensure(boxes.rank == scores.rank == 3, f"boxes of {boxes.type} with scores of {scores.type}")
    batch, classes, count = scores.shape
    boxes = ops.conform(boxes, (batch, count, 4))
    if 0 in (batch, classes, limit, count):
        return _nothing(scores, limit)
    if softness is not None or not scores.dtype == boxes.dtype == FLOAT32:
        return _one_by_one(boxes, scores, limit, max_overlap, min_score, softness)
    bounds = (ops.as_scalar(bound, FLOAT32) for bound in (max_overlap, min_score))
    return Selection(*Suppress(limit).emit(scores, boxes, *bounds))


@dataclass(frozen=True)
class Suppress(Algorithm):
    limit: Dim

    def infer(self, scores: TensorType, *_: TensorType) -> list[TensorType]:
        return [TensorType(dtype, (*scores.shape[:2], self.limit)) for dtype in (INT64, FLOAT32)]

    def decompose(self, scores: Value, boxes: Value, *bounds: Value) -> Selection:
        return _one_by_one(boxes, scores, self.limit, bounds[0], bounds[1], None)


def _nothing(scores: Value, limit: Dim) -> Selection:
    shape = (*scores.shape[:2], limit)
    return Selection(ops.full(shape, -1, INT64), ops.full(shape, 0, scores.dtype))


def _one_by_one(
    boxes: Value,
    scores: Value,
    limit: Dim,
    max_overlap: Operand,
    min_score: Operand,
    softness: Value | None,
) -> Selection:
    """Each step keeps the best box of every class, and drops what overlaps it."""
    batch, _, count = scores.shape

    def eligible(scores: Value) -> Value:
        return ops.where(scores > min_score, scores, -math.inf)

    def has_more(rank: Value, left: Value, *_: Value) -> Value:
        return (rank < limit) & (ops.reduce(left, Fn.MAX) > -math.inf)

    def keep_best(rank: Value, left: Value, indices: Value, kept: Value) -> list[Value]:
        best, score = ops.ArgReduce(Fn.MAX, 2)(left), ops.reduce(left, Fn.MAX, [2])
        overlaps = overlap(ops.gather(boxes, {0: ops.iota(batch, rank=3), 1: best}), boxes[:, None])
        if softness is not None:
            decay = ops.where(softness > 0, -0.5 / softness, 0)
            left = eligible(left * Fn.EXP(decay * overlaps * overlaps))
        is_gone = (overlaps > max_overlap) | Fn.EQ(ops.iota(count), best)
        is_found = score > -math.inf
        return [
            rank + 1,
            ops.where(is_gone, -math.inf, left),
            ops.scatter(indices, {2: rank}, ops.where(is_found, best[..., 0], -1)),
            ops.scatter(kept, {2: rank}, ops.where(is_found, score, 0)),
        ]

    start = [ops.constant(0, INT64), eligible(scores), *_nothing(scores, limit)]
    return Selection(*ops.while_loop(has_more, keep_best, start)[2:])
