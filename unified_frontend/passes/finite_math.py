"""Gives a graph the plainer operators that are right when no NaN or infinity occurs."""

from __future__ import annotations

import math
from dataclasses import replace

import ml_dtypes

from ..ir import EntryGraph, Finite, Fn, Value, ops, types
from ..ir.patterns import Rules, call, made_by, number, rule, var
from .pipeline import graph_pass

x = var("x").where(lambda value, _: types.is_float(value.dtype) and not value.is_constant)


@rule(call(Fn.MAX, x, 0))
def _relu(x: Value) -> Value:
    """max(x, 0) → relu(x)"""
    return ops.relu(x)


_FROM_BELOW = made_by(ops.Clip, x, name="clip") | call(Fn.MAX, x, number("low"))


@rule(call(Fn.MIN, _FROM_BELOW, number("high")))
def _clip(
    x: Value, high: float, low: float = -math.inf, clip: ops.Clip | None = None
) -> Value | None:
    """min(max(x, low), high) → clip(x, low, high)"""
    clip = clip or ops.Clip(low)
    return ops.clip(x, clip.low, min(clip.high, high)) if clip.low <= high else None


@rule(made_by(ops.Clip, x, name="clip"))
def _open_clip(x: Value, clip: ops.Clip) -> Value:
    """clip(x, 0, the largest float) → relu(x), since that bound only stops infinity"""
    largest = float(ml_dtypes.finfo(x.dtype).max)
    low = clip.low if clip.low > -largest else -math.inf
    return ops.clip(x, low, clip.high if clip.high < largest else math.inf)


@rule(made_by(ops.ReduceWindow, x, var("initial"), name="pool"))
def _max_pool(pool: ops.ReduceWindow, x: Value, initial: Value) -> Value | None:
    """max_pool(x) → the same without a test for NaN"""
    return replace(pool, skips_nan=True)(x, initial) if pool.fn is Fn.MAX else None


_RULES = {
    Finite.IN_LAYERS: Rules(_relu, _clip),
    Finite.EVERYWHERE: Rules(_relu, _clip, _open_clip, _max_pool),
}


@graph_pass()
def finite_forms(graph: EntryGraph) -> EntryGraph:
    """An operator that asks about NaN or infinity, such as `isnan`, keeps its meaning."""
    return _RULES[graph.finite](graph) if graph.finite else graph
