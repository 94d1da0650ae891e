"""Finds composites in graphs that spell them out, as JAX's and older ONNX exports do."""

from __future__ import annotations

import math
from collections.abc import Callable

from ..ir import Fn, Value, dims, ops, types
from ..ir.patterns import (
    Match,
    Pattern,
    PatternRule,
    Rules,
    call,
    is_close,
    made_by,
    number,
    product,
    rule,
    var,
)
from ..ir.types import FLOAT32
from .pipeline import Pass

x, y = var("x"), var("y")


def _on_floats(pattern: Pattern) -> Callable[[Callable[..., Value | None]], PatternRule]:
    """Shorter floats round after each step, which a composite does not. Constants just fold."""
    return rule(pattern.of(FLOAT32).where(lambda value, _: not value.is_constant))


@_on_floats(call(Fn.MAX, x, -math.inf))
def _unbounded_max(x: Value) -> Value:
    """max(x, -inf) → x, which JAX leaves in its softmax"""
    return x


@_on_floats(1 / (call(Fn.EXP, -x) + 1))
def _sigmoid(x: Value) -> Value:
    """1 / (1 + exp(-x)) → sigmoid(x)"""
    return Fn.SIGMOID(x)


@_on_floats(x * call(Fn.SIGMOID, x))
def _silu(x: Value) -> Value:
    """x * sigmoid(x) → silu(x)"""
    return ops.silu(x)


@_on_floats(call(Fn.SELECT, call((Fn.LE, Fn.LT), 0, x), x, x * number("slope")))
def _leaky_relu(x: Value, slope: float) -> Value | None:
    """x if x >= 0, and else x * slope → leaky_relu(x)"""
    return ops.leaky_relu(x, slope) if 0 < slope < math.inf else None


_BY_ERF = call(Fn.ERF, product(math.sqrt(0.5), x)) + 1
_BY_ERFC = call(Fn.ERFC, product(-math.sqrt(0.5), x))
_BY_TANH = call(Fn.TANH, product(math.sqrt(2 / math.pi), x + product(0.044715, x, x, x))) + 1


@_on_floats(product(0.5, x, _BY_ERF | _BY_ERFC | _BY_TANH.named("by_tanh")))
def _gelu(x: Value, by_tanh: Value | None = None) -> Value:
    """x / 2 * (1 + erf(x / √2)) → gelu(x), and likewise with erfc or the tanh approximation"""
    return ops.gelu(x, approximate=by_tanh is not None)


def reduced(fn: Fn, operand: Pattern, name: str) -> Pattern:
    """`name` binds the `Reduce`."""
    return made_by(ops.Reduce, operand, name=name).where(lambda _, match: match[name].fn is fn)


@_on_floats(call(Fn.EXP, x - reduced(Fn.MAX, x, "peak")).named("y") / reduced(Fn.ADD, y, "total"))
def _softmax(x: Value, peak: ops.Reduce, total: ops.Reduce) -> Value | None:
    """exp(x - max(x)) / sum(exp(x - max(x))) → softmax(x)"""
    return ops.softmax(x, *peak.axes) if peak.axes == total.axes and len(peak.axes) == 1 else None


def maybe_reshaped(pattern: Pattern) -> Pattern:
    return made_by(ops.Reshape, pattern) | pattern


def _mean(operand: Pattern, name: str) -> Pattern:
    """A mean that keeps its axes. Its `Reduce` is bound to "total", so two means share axes."""
    total = reduced(Fn.ADD, operand, "total").named(f"{name} total")

    def is_mean(value: Value, match: Match) -> bool:
        summed = match[f"{name} total"]
        count = dims.product(ops.by_role(summed.operands[0].shape, match["total"].axes))
        is_counted = isinstance(count, int) and is_close(match[f"{name} scale"], 1 / count)
        return is_counted and value.shape == summed.shape

    return maybe_reshaped(product(f"{name} scale", maybe_reshaped(total))).where(is_mean)


def _over_root_mean_square(numerator: Pattern) -> Pattern:
    variance = _mean(y * y, "square") + number("epsilon")
    named, root = numerator.named("y"), call(Fn.SQRT, variance)
    return named * call(Fn.RSQRT, variance) | named / root | named * (1 / root)


@_on_floats(_over_root_mean_square(x - _mean(x, "plain")))
def _layer_norm(x: Value, total: ops.Reduce, epsilon: float) -> Value:
    """y / √(mean(y²) + ε) for y = x - mean(x) → normalize(x)"""
    return ops.normalize(x, total.axes, epsilon)


@_on_floats(_over_root_mean_square(x))
def _rms_norm(x: Value, total: ops.Reduce, epsilon: float) -> Value:
    """x / √(mean(x²) + ε) → normalize(x, centered=False)"""
    return ops.normalize(x, total.axes, epsilon, centered=False)


def _half(name: str, is_second: bool) -> Pattern:
    """The first or second half of the last axis of `x`, perhaps widened."""

    def is_half(value: Value, match: Match) -> bool:
        *outer, length = match["x"].shape
        starts = (*[0] * len(outer), length // 2 if is_second else 0)
        whole = ops.Slice(starts, (1,) * len(starts), (*outer, length // 2))
        return bool(length % 2 == 0 and value.made_by(ops.Slice) == whole)

    half = made_by(ops.Slice, x).where(is_half)
    return (half | made_by(ops.Cast, half)).named(name)


def _joined(first: Pattern, second: Pattern) -> Pattern:
    joined = made_by(ops.Concat, first, second)
    return joined.where(lambda value, _: value.made_by(ops.Concat) == ops.Concat(value.rank - 1))


_A, _B, _COS, _SIN = _half("a", False), _half("b", True), var("cos"), var("sin")
_BY_HALVES = _joined(_A * _COS - _B * _SIN, _B * _COS + _A * _SIN)
_BY_ROTATED_HALF = x * _COS + _joined(-_B, _A) * _SIN


@rule(_BY_HALVES | _BY_ROTATED_HALF)
def _rotary(root: Value, x: Value, cos: Value, sin: Value) -> Value | None:
    """concat(a * cos - b * sin, b * cos + a * sin) for the halves a and b of x → rotary(x)"""
    fits = types.is_float(root.dtype) and x.shape == root.shape and cos.rank == sin.rank == x.rank
    if not fits or 1 in (cos.shape[-1], sin.shape[-1]):
        return None
    return ops.Rotary()(ops.cast(x, root.dtype), cos, sin)


recognize = Pass(
    "recognize",
    Rules(
        _unbounded_max,
        _sigmoid,
        _silu,
        _leaky_relu,
        _gelu,
        _softmax,
        _layer_norm,
        _rms_norm,
        _rotary,
    ),
)
