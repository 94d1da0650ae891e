"""Finds attention that is spelled out as a softmax between two matmuls.

Exporters reshape and transpose the scores between any two steps, so this is no pattern. It walks
back from the second matmul to the first, and then forward again, following the axes of the scores:

    dot → scale → soft cap → masks → softmax → guard against NaN → dot
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ..ir import Fn, Shape, Value, dims, ops, types
from ..ir.patterns import Match, Pattern, PatternRule, Rules, call, made_by, number, rule, var
from ..ir.types import FLOAT32
from .axis_order import AxisOrder
from .pipeline import Pass
from .recognize import maybe_reshaped, reduced

_LONGEST_PATH = 32  # nodes between the two matmuls

x = var("x")
_MOVED = made_by(ops.Reshape, x) | made_by(ops.Transpose, x)
_CAST = made_by(ops.Cast, x).where(lambda _, match: types.is_float(match["x"].dtype))
_SCALED = x * number("factor") | (x / number("divisor")).where(lambda _, match: match["divisor"])
_FILL = number("fill").named("filler").where(lambda _, match: match["fill"] < 0)
_MASKED = call(Fn.SELECT, var("kept"), x, _FILL) | call(Fn.SELECT, var("hidden"), _FILL, x)
_STEPS: dict[str, Pattern] = {
    "move": _MOVED,
    "cast": _CAST,
    "scale": _SCALED,
    "cap": call(Fn.TANH, x),
    "add": x + var("bias"),
    "mask": _MASKED,
    "softmax": made_by(ops.Softmax, x, name="softmax"),
    "guard": call(Fn.SELECT, var("is_zeroed"), 0, x),
}
"""What may lie between the two matmuls. Each leads from `x` to the next value."""

ScoreStep = tuple[str, Match, Value]


def _paths(value: Value, sums: int = 2, length: int = _LONGEST_PATH) -> Iterator[list[ScoreStep]]:
    """Yield each path of steps from a matmul to this value, with at most `sums` additions."""
    if value.made_by(ops.Dot):
        yield []
        return
    for name, pattern in _STEPS.items() if length else ():
        for match in pattern.matches(value, Match()):
            if match["x"].type.size == value.type.size and (sums or name != "add"):
                for path in _paths(match["x"], sums - (name == "add"), length - 1):
                    yield [*path, (name, match, value)]


@dataclass
class _Scores:
    """What has been done to the first matmul so far. Each step tells whether it fits."""

    axes: AxisOrder
    scale: float = 1.0
    op: ops.Attention = field(default_factory=lambda: ops.Attention(1.0))
    bias: Value | None = None
    key_axis: int | None = None
    """The axis of the first matmul that the softmax ran over, once it has."""
    is_capping: bool = False
    """Whether a tanh still waits for its factor."""

    def take(self, name: str, match: Match, value: Value) -> bool:
        if name in ("move", "cast"):
            return name == "cast" or self._move(match["x"], value)
        if self.key_axis is not None:
            return name == "guard" and self._guard(match["is_zeroed"], match["x"])
        if name == "scale":
            return self._scale(_factor(match))
        if self.is_capping or name == "guard":
            return False
        if name == "cap":
            self.is_capping = self.bias is None and not self.op.softcap
            return self.is_capping
        if name == "softmax":
            return self._softmax(match["softmax"], match["x"])
        return self._add(match["bias"]) if name == "add" else self._mask(match)

    def _move(self, old: Value, new: Value) -> bool:
        if transpose := new.made_by(ops.Transpose):
            return self.transpose(old.shape, transpose.permutation)
        if self.bias is not None and self.bias.rank:
            self.bias = _reshaped(self.bias, old.shape, new.shape)
        return True

    def transpose(self, shape: Shape, permutation: tuple[int, ...]) -> bool:
        if self.bias is not None and self.bias.rank:
            self.bias = ops.transpose(self.bias, permutation)
        axes = self.axes.transposed(shape, permutation)
        self.axes = axes or self.axes
        return axes is not None

    def _scale(self, factor: float) -> bool:
        if self.is_capping:  # tanh(s * a) * c is the cap c on s * a * c
            self.op, self.is_capping = replace(self.op, softcap=factor), False
        elif self.op.softcap or self.bias is not None:
            return False
        self.scale *= factor
        return math.isfinite(factor) and factor != 0

    def _add(self, bias: Value) -> bool:
        fits = self.op.bias is not ops.Bias.REPLACES
        wide = ops.cast(bias, FLOAT32)
        self.bias = wide if self.bias is None else self.bias + wide
        sum_type = None if bias.dtype == FLOAT32 else bias.dtype
        self.op = replace(self.op, bias=ops.Bias.ADDS, sum_type=sum_type)
        return fits

    def _mask(self, match: Match) -> bool:
        fits, filler = self.bias is None, ops.cast(match["filler"], FLOAT32)
        is_kept = match["kept"] if "kept" in match.bound else ~match["hidden"]
        self.bias = ops.where(is_kept, 0, filler)
        self.op = replace(self.op, bias=ops.Bias.REPLACES)
        return fits

    def _softmax(self, op: ops.Softmax, scores: Value) -> bool:
        shape, axis = scores.shape, op.axis
        groups = self.axes.grouped([dims.product(shape[:axis]), shape[axis]])
        if op.log or groups is None or len(groups[1]) != 1:
            return False
        (self.key_axis,) = groups[1]
        return True

    def _guard(self, is_zeroed: Value, weights: Value) -> bool:
        """PyTorch's: of weights that are NaN, or of queries whose every score is -inf."""
        if (match := call(Fn.IS_NAN, x).find(is_zeroed)) and match["x"] is weights:
            self.op = replace(self.op, zeroed=ops.Zeroed.ANY_NAN)
            return True
        match, softmax = _ALL_HIDDEN.find(is_zeroed), weights.made_by(ops.Softmax)
        if not match or not softmax or weights.operands != (match["x"],):
            return False
        self.op = replace(self.op, zeroed=ops.Zeroed.NO_FINITE_SCORE)
        each_query = tuple(1 if a == softmax.axis else n for a, n in enumerate(weights.shape))
        return bool(match["reduce"].axes == (softmax.axis,) and is_zeroed.shape == each_query)


def _reduced(fn: Fn, operand: Pattern) -> Pattern:
    return maybe_reshaped(reduced(fn, operand, "reduce"))


_HIDDEN = call(Fn.EQ, x, -math.inf)
_ALL_HIDDEN = _reduced(Fn.AND, _HIDDEN) | call(Fn.NOT, _reduced(Fn.OR, call(Fn.NOT, _HIDDEN)))


def _factor(match: Match) -> float:
    return float(match["factor"] if "factor" in match.bound else 1 / match["divisor"])


def _reshaped(mask: Value, old: Shape, new: Shape) -> Value:
    """A tensor that broadcasts over `old`, as one that broadcasts over `new`."""
    before, after = list[dims.Dim](), list[dims.Dim]()
    for a, b in ops.matching_axes(old, new):
        is_repeated = {*mask.shape[a]} <= {1}
        before += mask.shape[a] if is_repeated else old[a]
        after += [1 if is_repeated else size for size in new[b]]
    return ops.Reshape(tuple(after))(ops.expand(mask, before))


def _unscaled(operand: Value) -> tuple[Value, float]:
    """Split off the factor that PyTorch gives to both queries and keys."""
    if match := _MOVED.find(operand):
        assert operand.node is not None
        inner, factor = _unscaled(match["x"])
        return operand.node.op(inner), factor
    match = _SCALED.find(operand)
    is_plain = match and 2**-20 < abs(_factor(match)) < 2**20
    return (match["x"], _factor(match)) if match and is_plain else (operand, 1.0)


def _unrepeated(y: Value, axis: int) -> tuple[Value, int]:
    """`heads` and `count`, where `y` repeats each of the heads on an axis `count` times."""
    size = y.shape[axis]
    if y.node is None or not isinstance(size, int):
        return y, 1

    def shortened(count: int) -> Shape:
        return *y.shape[:axis], size // count, *y.shape[axis + 1 :]

    match y.node.op, y.operands:
        case ops.Expand(), (source,) if source.shape[axis] == 1 and size:
            return ops.expand(source, shortened(size)), size
        case ops.Cast() | ops.Transpose() as op, (source,):
            moved = op.permutation[axis] if isinstance(op, ops.Transpose) else axis
            heads, count = _unrepeated(source, moved)
            return op(heads), count
        case ops.Reshape(), (source,):
            runs = ops.matching_axes(source.shape, y.shape)
            old, new = next(run for run in runs if axis < run[1].stop)
            long = [a for a in range(source.rank)[old] if source.shape[a] != 1]
            if long and {*y.shape[axis + 1 : new.stop]} <= {1}:
                heads, count = _unrepeated(source, long[-1])
                if size % count == 0:
                    return ops.Reshape(shortened(count))(heads), count
    return y, 1


def _with_shared_heads(query: Value, key: Value, value: Value, *masks: Value) -> list[Value] | None:
    """Attention's operands with groups of query heads, if keys and values repeat their heads."""
    if key.rank < 3:
        return None
    axis = key.rank - 3
    (few_keys, count), (few_values, also) = _unrepeated(key, axis), _unrepeated(value, axis)
    if not count == also > 1:
        return None
    query, *others = (ops.in_groups(y, axis, count) for y in (query, *masks))
    return [query, few_keys, few_values, *others]


@rule(made_by(ops.Attention, name="op"))
def _grouped_query_attention(root: Value, op: ops.Attention) -> Value | None:
    """attention(q, repeat(k), repeat(v)) → attention of groups of query heads on k and v"""
    operands = _with_shared_heads(*root.operands)
    return None if operands is None else ops.Reshape(root.shape)(op(*operands))


_MIXING = made_by(ops.Dot, var("a"), var("b"), name="mixing")


def _attention(mixing: ops.Dot, a: Value, b: Value) -> Value | None:
    """softmax(q @ kᵀ * scale + bias) @ v → attention(q, k, v, bias), in float32"""
    if not types.is_float(a.dtype) or types.accumulator(a.dtype) != FLOAT32:
        return None
    if (result := _mixed(a, mixing.left, b, mixing.right)) is not None:
        return result
    if (result := _mixed(b, mixing.right, a, mixing.left)) is None:
        return None
    return ops.unswapped(result, len(mixing.left.batch), len(mixing.right.free(b.rank)))


def _mixed(weights: Value, own: ops.DotAxes, value: Value, others: ops.DotAxes) -> Value | None:
    """The matmul of weights and values as attention, with the weights as its left operand."""
    for path in _paths(weights):
        if len(own.contracting) != 1 or all(name != "softmax" for name, _, _ in path):
            continue
        raw, order = path[0][1]["x"], own.in_order(weights.rank)
        scores, shape = _Scores(AxisOrder.of(raw.shape)), ops.by_role(weights.shape, order)
        if not all(value.dtype.itemsize in (2, 4) for value in (raw, *(step[2] for step in path))):
            continue
        if all(scores.take(*step) for step in path) and scores.transpose(weights.shape, order):
            by_keys = others.batch + others.contracting + others.free(value.rank)
            ordered = ops.transpose(value, by_keys)
            if (result := _assembled(raw, scores, shape, ordered, len(own.batch))) is not None:
                return ops.cast(result, value.dtype)
    return None


def _assembled(raw: Value, scores: _Scores, shape: Shape, value: Value, first: int) -> Value | None:
    """The weights have `shape`, whose `first` axes are the batch, and whose last is the keys."""
    sizes = dims.product(shape[:first]), dims.product(shape[first:-1]), shape[-1]
    groups = scores.axes.grouped(sizes)
    if groups is None or groups[2] != (scores.key_axis,):
        return None
    batch, rows, keys = groups
    operands = _in_order(raw, 0, batch + rows), _in_order(raw, 1, batch + keys)
    if operands[0] is None or operands[1] is None:
        operands = _in_order(raw, 1, batch + rows), _in_order(raw, 0, batch + keys)
    if operands[0] is None or operands[1] is None:
        return None
    (query, query_factor), (key, key_factor) = _unscaled(operands[0]), _unscaled(operands[1])
    query = query if rows else ops.unsqueeze(query, [-2])
    op = replace(scores.op, scale=scores.scale * query_factor * key_factor)
    features = value.shape[first + 1 :]
    value = ops.Reshape((*key.shape[:-1], dims.product(features)))(value)
    masks = [] if scores.bias is None else [scores.bias]
    masks = [_reshaped(m, shape, (*query.shape[:-1], shape[-1])) if m.rank else m for m in masks]
    operands_in_groups = _with_shared_heads(query, key, value, *masks)
    query, key, value, *masks = operands_in_groups or (query, key, value, *masks)
    result = op(*(ops.cast(y, FLOAT32) for y in (query, key, value)), *masks)
    return ops.Reshape((*shape[:-1], *features))(result)


def _in_order(matmul: Value, side: int, axes: tuple[int, ...]) -> Value | None:
    """An operand with these axes of the matmul, and then the summed one, if it has just those."""
    op, operand = matmul.made_by(ops.Dot), matmul.operands[side]
    assert op is not None
    own, count = (op.left, op.right)[side], len(op.left.batch)
    start = count + side * len(op.left.free(matmul.operands[0].rank))
    places = dict(enumerate(own.batch)) | dict(enumerate(own.free(operand.rank), start))
    units = [place for place in places.values() if operand.shape[place] == 1]
    if {axis for axis, place in places.items() if place not in units} != {*axes}:
        return None
    depth = dims.product(ops.by_role(operand.shape, own.contracting))
    moved = ops.transpose(operand, [*units, *(places[axis] for axis in axes), *own.contracting])
    return ops.Reshape((*ops.by_role(matmul.shape, axes), depth))(moved)


recognize_attention = Pass(
    "recognize_attention", Rules(PatternRule(_MIXING, _attention), _grouped_query_attention)
)
recognize_wide_attention = Pass(
    "recognize_wide_attention",
    Rules(PatternRule(_MIXING.of(FLOAT32), _attention), _grouped_query_attention),
)
"""Leaves short floats alone, for a GPU that multiplies them faster."""
