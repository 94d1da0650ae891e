"""Activation functions, softmax and dropout."""

from __future__ import annotations

import math
from collections.abc import Callable

from ....ir import DType, Fn, Value, ops, types
from ....library import random
from ....library.rules import Rule, choose, widened
from ..table import Scalar, Site, aten, vector, view

_PLAIN: dict[str, Callable[[Value], Value]] = {
    "relu": ops.relu,
    "relu6": lambda x: ops.clip(x, 0, 6),
    "silu": ops.silu,
    "hardsigmoid": lambda x: ops.hard_sigmoid(widened(x)),
    "hardswish": lambda x: ops.hard_swish(widened(x)),
    "mish": lambda x: widened(x) * Fn.TANH(ops.softplus(widened(x))),
    "log_sigmoid": lambda x: -ops.softplus(-widened(x)),
}


def _activation(function: Callable[[Value], Value]) -> Rule:
    def rule(x: Value) -> Value:
        return function(x)

    return rule


for _name, _function in _PLAIN.items():
    aten(_name)(_activation(_function))


@aten("gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    return ops.gelu(
        x, approximate=choose({"none": False, "tanh": True}, approximate, "approximate")
    )


@aten("leaky_relu")
def leaky_relu(x: Value, *, negative_slope: float = 0.01) -> Value:
    return ops.leaky_relu(x, negative_slope)


@aten("hardtanh")
def hard_tanh(x: Value, *, min_val: float = -1, max_val: float = 1) -> Value:
    bound = float if types.is_float(x.dtype) else math.trunc
    return ops.clip(x, bound(min_val), bound(max_val))


@aten("elu")
def elu(x: Value, *, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    x = widened(x)
    return ops.where(x < 0, ops.elu(x * input_scale, alpha), x) * scale


@aten("selu")
def selu(x: Value) -> Value:
    return elu(x, alpha=1.6732632423543772, scale=1.0507009873554805)


@aten("softplus")
def softplus(x: Value, *, beta: float = 1, threshold: float = 20) -> Value:
    x = widened(x)
    return ops.where(x * beta > threshold, x, ops.softplus(x * beta) / beta)


@aten("threshold")
def threshold(x: Value, threshold: Scalar, value: Scalar, *, site: Site) -> Value:
    return ops.where(x <= site.promoted(threshold), site.promoted(value), x)


@aten("prelu")
def parametric_relu(x: Value, slope: Value) -> Value:
    slope = ops.reshape(slope, ()) if slope.type.size == 1 else ops.per_channel(slope, x, 1)
    return ops.where(x < 0, x * ops.cast(slope, x.dtype), x)


@aten("glu")
def gated_linear_unit(x: Value, *, dim: int = -1) -> Value:
    linear, gate = ops.split(widened(x), 2, dim)
    return linear * Fn.SIGMOID(gate)


def _softmax(*, log: bool) -> Rule:
    def rule(
        x: Value, dim: int, *, dtype: DType | None = None, half_to_float: bool = False, site: Site
    ) -> Value:
        return ops.softmax(widened(site.promoted(vector(x))), dim, log=log)

    return rule


aten("softmax", "_softmax")(_softmax(log=False))
aten("log_softmax", "_log_softmax")(_softmax(log=True))


@aten("_safe_softmax")
def safe_softmax(x: Value, dim: int, *, dtype: DType | None = None, site: Site) -> Value:
    """A row of nothing but -inf gives zeros."""
    x = widened(site.promoted(vector(x)))
    is_all_masked = ops.reduce(Fn.EQ(x, -math.inf), Fn.AND, [dim], keep=True)
    return ops.where(is_all_masked, 0, ops.softmax(x, dim))


def _dropout(shared_from: int | None) -> Rule:
    """One random draw serves all the axes from `shared_from` on."""

    def rule(x: Value, *, p: float, train: bool) -> Value:
        if not train or p == 0:
            return x
        drawn = x.shape[:shared_from]
        is_kept = random.uniform((*drawn, *[1] * (x.rank - len(drawn))), "float32") >= p
        return widened(x) * ops.cast(is_kept, widened(x).dtype) * (0 if p == 1 else 1 / (1 - p))

    return view(rule)


aten("dropout")(_dropout(None))
aten("feature_dropout")(_dropout(2))
