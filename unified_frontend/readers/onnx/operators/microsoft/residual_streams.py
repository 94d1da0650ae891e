"""Hyper-connections, which keep several residual streams, and the Engram gate on such streams.

Streams are `[..., streams, features]`. With `num_branches`, the last two axes are stored as one.
"""

from __future__ import annotations

from .....errors import ensure
from .....ir import Fn, Value, ops
from ...table import operator, widened, with_rank


def _streams(x: Value, count: int) -> Value:
    ensure(count >= 0 and x.rank >= (1 if count else 2), f"{count} streams in {x.type}")
    return widened(ops.reshape(x, (*x.shape[:-1], count, x.shape[-1] // count)) if count else x)


def _gates(gates: Value, streams: Value) -> Value:
    """Broadcast a gate for each stream, or for each feature of each stream."""
    if gates.rank == streams.rank - 1:
        gates = ops.reshape(gates, (*streams.shape[:-1], gates.shape[-1] // streams.shape[-2]))
    return ops.broadcastable(widened(gates), streams.shape)


def _rms_norm(x: Value, scale: Value | None, epsilon: float) -> Value:
    y = ops.normalize(widened(x), [-1], epsilon, centered=False)
    return y if scale is None else y * ops.reshape(widened(scale), (-1, x.shape[-1]))


@operator("com.microsoft.BranchwiseRMSNorm")
def normalize_streams(
    x: Value, scale: Value | None = None, *, num_branches: int = 0, epsilon: float = 1e-5
) -> Value:
    y = _rms_norm(_streams(x, num_branches), scale, epsilon)
    return ops.reshape(ops.cast(y, x.dtype), x.shape)


@operator("com.microsoft.HyperConnectionPreMix")
def merge_streams(
    x: Value, gates: Value, *, num_branches: int = 0, reduction_scale: float = 1.0
) -> Value:
    streams = _streams(x, num_branches)
    total = ops.reduce(streams * _gates(gates, streams), Fn.ADD, [-2])
    return ops.cast(total * reduction_scale, x.dtype)


@operator("com.microsoft.HyperConnectionPostMix")
def add_to_streams(
    x: Value, update: Value, gates: Value, mix: Value | None = None, *, num_branches: int = 0
) -> Value:
    streams = _streams(x, num_branches)
    if mix is not None:
        streams = ops.matmul(ops.move_axis(widened(mix), -1, -2), streams)
    y = streams + _gates(gates, streams) * widened(update)[..., None, :]
    return ops.reshape(ops.cast(y, x.dtype), x.shape)


@operator("com.microsoft.EngramGate")
def engram_gate(
    key: Value,
    query: Value,
    value: Value,
    key_scale: Value,
    query_scale: Value,
    result_scale: Value | None = None,
    *,
    epsilon: float = 1e-5,
) -> list[Value]:
    products = _rms_norm(with_rank(key, 4), key_scale, epsilon) * _rms_norm(
        with_rank(query, 4), query_scale, epsilon
    )
    score = ops.reduce(products, Fn.ADD, [3], keep=True)
    score *= Fn.RSQRT(ops.as_value(key.shape[3], score.dtype))
    gate = Fn.SIGMOID(Fn.SIGN(score) * Fn.SQRT(Fn.MAX(Fn.ABS(score), 1e-6)))
    y = gate * widened(with_rank(value, 3))[:, :, None]
    results = [y] if result_scale is None else [y, _rms_norm(y, result_scale, epsilon)]
    return [ops.cast(result, key.dtype) for result in results]
