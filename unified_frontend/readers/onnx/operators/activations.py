"""Activations and softmax."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from functools import partial

from ....ir import Fn, Value, dims, ops
from ....library.selection import one_hot
from ..table import choose, operator, widened

_SELU = 1.6732632423543772, 1.0507009873554805


@operator("Relu")
def relu(x: Value) -> Value:
    return ops.relu(x)


@operator("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return ops.leaky_relu(x, alpha)


@operator("PRelu")
def parametric_relu(x: Value, slope: Value) -> Value:
    return ops.where(x < 0, x * slope, x)


@operator("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.where(x > alpha, x, 0)


@operator("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.cast(ops.elu(widened(x), alpha), x.dtype)


@operator("Selu")
def selu(x: Value, *, alpha: float = _SELU[0], gamma: float = _SELU[1]) -> Value:
    return ops.cast(ops.elu(widened(x), alpha) * gamma, x.dtype)


@operator("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return ops.cast(ops.hard_sigmoid(widened(x), alpha, beta), x.dtype)


@operator("HardSwish")
def hard_swish(x: Value) -> Value:
    return ops.cast(ops.hard_swish(widened(x)), x.dtype)


@operator("Softplus")
def softplus(x: Value) -> Value:
    return ops.cast(ops.softplus(widened(x)), x.dtype)


@operator("Softsign")
def softsign(x: Value) -> Value:
    return ops.cast(widened(x) / (Fn.ABS(widened(x)) + 1), x.dtype)


@operator("Swish")
def swish(x: Value, *, alpha: float = 1.0) -> Value:
    if alpha == 1:
        return ops.silu(x)
    return ops.cast(widened(x) * Fn.SIGMOID(widened(x) * alpha), x.dtype)


@operator("Gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    return ops.gelu(
        x, approximate=choose({"none": False, "tanh": True}, approximate, "approximate")
    )


_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "tanh": Fn.TANH,
    "sigmoid": Fn.SIGMOID,
    "relu": relu,
    "affine": lambda x, alpha=1.0, beta=0.0: x * alpha + beta,
    "scaledtanh": lambda x, alpha=1.0, beta=1.0: Fn.TANH(x * beta) * alpha,
    "clip": lambda x, alpha=-math.inf, beta=math.inf: ops.clip(x, alpha, beta),
    "hardswish": hard_swish,
    "leakyrelu": leaky_relu,
    "thresholdedrelu": thresholded_relu,
    "hardsigmoid": hard_sigmoid,
    "elu": elu,
    "selu": lambda x, alpha=_SELU[0], beta=_SELU[1]: selu(x, alpha=alpha, gamma=beta),
    "parametricsoftplus": lambda x, alpha=1.0, beta=1.0: softplus(x * beta) * alpha,
    "softsign": softsign,
    "softplus": softplus,
}


def named(name: str, alphas: list[float], betas: list[float]) -> Callable[[Value], Value]:
    """An activation inside another operator. It takes the next alpha and beta if it has a use."""
    function = choose(_ACTIVATIONS, name.lower(), "activation")
    unused = {"alpha": alphas, "beta": betas}
    keys = [key for key in inspect.signature(function).parameters if unused.get(key)]
    return partial(function, **{key: unused[key].pop(0) for key in keys})


@operator("Softmax", since=13)
def softmax(x: Value, *, axis: int = -1) -> Value:
    return ops.softmax(x, axis)


@operator("LogSoftmax", since=13)
def log_softmax(x: Value, *, axis: int = -1) -> Value:
    return ops.softmax(x, axis, log=True)


@operator("Hardmax", since=13)
def hardmax(x: Value, *, axis: int = -1) -> Value:
    axis = ops.normalize_axis(axis, x.rank)
    if 0 in x.shape:
        return x
    best = ops.arg_reduce(x, Fn.MAX, axis)
    return one_hot(best, x.shape[axis], ops.constant(1, x.dtype), 0, axis)


def flattening(rule: Callable[[Value], Value]) -> Callable[..., Value]:
    """Adapt a rule to opsets before 13, in which all the axes from `axis` on count as one."""

    def on_trailing_axes(x: Value, *, axis: int = 1) -> Value:
        axis = ops.normalize_axis(axis, x.rank)
        rows = ops.reshape(x, (*x.shape[:axis], dims.product(x.shape[axis:])))
        return ops.reshape(rule(rows), x.shape)

    return on_trailing_axes


operator("Softmax")(flattening(softmax))
operator("LogSoftmax")(flattening(log_softmax))
operator("Hardmax")(flattening(hardmax))
