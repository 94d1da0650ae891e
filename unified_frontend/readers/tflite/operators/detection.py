"""Non-maximum suppression, alone and as the last step of a detector."""

from __future__ import annotations

import numpy as np

from ....errors import ensure
from ....ir import Fn, Value, dims, ops
from ....ir.types import FLOAT32, FLOAT64, INT32
from ....library.boxes import Selection, from_centers, non_max_suppression
from ..subgraphs import Site
from ..table import as_stored, operator
from ..weights import dequantized
from .movement import as_dim


@operator("NON_MAX_SUPPRESSION_V5")
def soft_suppression(
    boxes: Value,
    scores: Value,
    limit: Value,
    overlap: Value,
    min_score: Value,
    sigma: Value | None = None,
) -> list[Value]:
    """Both lists have `limit` places, with zeros after the last box."""
    overlap, min_score = ops.as_scalar(overlap, FLOAT32), ops.as_scalar(min_score, FLOAT32)
    # A box goes when it just reaches the threshold, so take the float before that.
    tolerated = ops.where(overlap > 0, ops.bitcast(ops.bitcast(overlap, INT32) - 1, FLOAT32), -1)
    softness = None if sigma is None else ops.as_scalar(sigma, FLOAT32)
    kept = non_max_suppression(
        boxes[None], scores[None, None], as_dim(limit), tolerated, min_score, softness
    )
    indices = ops.cast(kept.indices[0, 0], INT32)
    return [
        Fn.MAX(indices, 0),
        kept.scores[0, 0],
        ops.reduce(ops.cast(indices >= 0, INT32), Fn.ADD),
    ]


@operator("NON_MAX_SUPPRESSION_V4")
def suppression(
    boxes: Value, scores: Value, limit: Value, overlap: Value, min_score: Value
) -> list[Value]:
    return soft_suppression(boxes, scores, limit, overlap, min_score)[::2]


@as_stored("TFLite_Detection_PostProcess")
def detection_postprocess(
    offsets: Value,
    scores: Value,
    anchors: Value,
    *,
    max_detections: int = 0,
    max_classes_per_detection: int = 0,
    detections_per_class: int = 100,
    use_regular_nms: int = False,
    nms_score_threshold: float = 0.0,
    nms_iou_threshold: float = 0.0,
    num_classes: int = 0,
    y_scale: float = 0.0,
    x_scale: float = 0.0,
    h_scale: float = 0.0,
    w_scale: float = 0.0,
    _output_quantized: object = False,
    _support_output_type_float_in_quantized_op: object = False,
    _output_types: object = None,
    _output_shapes: object = None,
    site: Site,
) -> list[Value]:
    """Boxes, classes, scores and their number. The attributes with a `_` were for the converter."""
    counts = (max_detections, max_classes_per_detection, detections_per_class, num_classes)
    ensure(all(isinstance(n, int) and n > 0 for n in counts), f"invalid counts: {counts}")
    ensure(offsets.rank == scores.rank == 3 and anchors.rank == 2, "operands of the wrong ranks")
    offsets, scores, anchors = (
        dequantized(x, site.input(i), FLOAT32, site.frame.sibling)
        for i, x in enumerate((offsets, scores, anchors))
    )
    boxes = _decode(ops.squeeze(offsets, [0]), anchors, [y_scale, x_scale, h_scale, w_scale])
    ops.require_at_least(
        scores.shape[2], num_classes, f"scores for fewer than {num_classes} classes"
    )
    scores = ops.squeeze(scores, [0])[:, -num_classes:]  # the background, if any, comes first

    def suppress(rows: Value, limit: int) -> Selection:
        just_below = np.nextafter(np.float32(nms_score_threshold), np.float32(-np.inf))
        just_below = min(just_below, np.float32(nms_score_threshold) - np.finfo(np.float32).tiny)
        return non_max_suppression(
            boxes[None], rows[None], limit, nms_iou_threshold, float(just_below)
        )

    if use_regular_nms:
        kept = suppress(ops.transpose(scores, [1, 0]), min(detections_per_class, max_detections))
        chosen, classes, best = _best_of_all_classes(kept, max_detections)
        count = chosen >= 0
    else:
        width = min(max_classes_per_detection, num_classes)
        best, classes = _best_classes(scores, width)
        found = suppress(best[None, :, 0], max_detections).indices[0, 0]
        gap = [0, max_classes_per_detection - width]
        best, classes = (ops.pad(ops.take(x, found, 0), [0, 0], gap) for x in (best, classes))
        chosen = ops.pad(ops.expand(found[:, None], [max_detections, width]), [0, 0], gap, -1)
        count = found >= 0
    total = max_detections * max_classes_per_detection
    chosen, classes, best = (_fit(x, total) for x in (chosen + 1, ops.cast(classes, FLOAT32), best))
    return [
        ops.where(chosen[..., None] > 0, ops.take(boxes, chosen - 1, 0), 0),
        ops.where(chosen > 0, classes, 0),
        ops.where(chosen > 0, best, 0),
        ops.reduce(ops.cast(count, FLOAT32), Fn.ADD, keep=True),
    ]


def _decode(offsets: Value, anchors: Value, scales: list[float]) -> Value:
    """Offsets and anchors hold `[y, x, height, width]`. The offsets may have key points after."""
    steps = ops.cast(offsets[:, :4], FLOAT64) / np.array(scales, np.float32)
    origins, sides = ops.split(ops.cast(anchors, FLOAT64), [2, 2], 1)
    centers, sizes = steps[:, :2] * sides + origins, Fn.EXP(steps[:, 2:]) * sides
    return from_centers(ops.cast(centers, FLOAT32), ops.cast(sizes, FLOAT32))


def _best_classes(scores: Value, count: int) -> tuple[Value, Value]:
    if count > 1:
        return ops.top_k(scores, count, 1)
    return ops.reduce(scores, Fn.MAX, [1], keep=True), ops.arg_reduce(scores, Fn.MAX, 1, keep=True)


def _best_of_all_classes(kept: Selection, limit: int) -> tuple[Value, Value, Value]:
    """The boxes (-1 for none), their classes and their scores."""
    indices, scores = (ops.reshape(x, [-1]) for x in kept)
    ranked = ops.where(indices >= 0, scores, -np.inf)
    best, places = ops.top_k(ranked, dims.minimum(limit, indices.shape[0]), 0)
    return ops.take(indices, places, 0), places / kept.indices.shape[2], best


def _fit(x: Value, length: int) -> Value:
    """Make one row of this length, with zeros at its end."""
    return ops.pad(ops.reshape(x, [1, -1]), [0, 0], [0, length - x.type.size])
