"""Random numbers, and dropout."""

from __future__ import annotations

import numpy as np

from ....errors import ensure
from ....ir import DType, Fn, Value, contents, ops, types
from ....library import random
from ..table import Ints, operator, widened, with_rank
from ..tensors import element_type


def _key(seed: float | None) -> Value:
    """Return a random key.

    An operator with a seed gives the same numbers each time that it runs.
    """
    return ops.random_key() if seed is None else ops.constant(np.float64(seed).view(np.uint64))


def _template(shape: Ints, dtype: int) -> Value:
    return ops.full(shape, 0, element_type(dtype))


def _result_type(x: Value, dtype: int | None) -> DType:
    return x.dtype if dtype is None else element_type(dtype)


def _float_type(x: Value, dtype: int | None) -> DType:
    ensure(types.is_float(result := _result_type(x, dtype)), f"random {result.name} numbers")
    return result


@operator("RandomUniformLike")
def uniform_like(
    x: Value,
    *,
    dtype: int | None = None,
    low: float = 0,
    high: float = 1,
    seed: float | None = None,
) -> Value:
    return random.uniform(x.shape, _float_type(x, dtype), _key(seed)) * (high - low) + low


@operator("RandomUniform")
def uniform(
    *, shape: Ints, dtype: int = 1, low: float = 0, high: float = 1, seed: float | None = None
) -> Value:
    return uniform_like(_template(shape, dtype), low=low, high=high, seed=seed)


@operator("RandomNormalLike")
def normal_like(
    x: Value,
    *,
    dtype: int | None = None,
    mean: float = 0,
    scale: float = 1,
    seed: float | None = None,
) -> Value:
    return random.normal(x.shape, _float_type(x, dtype), _key(seed)) * scale + mean


@operator("RandomNormal")
def normal(
    *, shape: Ints, dtype: int = 1, mean: float = 0, scale: float = 1, seed: float | None = None
) -> Value:
    return normal_like(_template(shape, dtype), mean=mean, scale=scale, seed=seed)


@operator("Bernoulli")
def bernoulli(chance: Value, *, dtype: int | None = None, seed: float | None = None) -> Value:
    is_one = uniform_like(widened(chance), seed=seed) < widened(chance)
    return ops.cast(is_one, _result_type(chance, dtype))


@operator("Multinomial")
def multinomial(
    logits: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Value:
    """Inverse transform sampling: count the cumulative probabilities below a uniform draw."""
    chances = ops.softmax(ops.cast(with_rank(logits, 2), np.float64))
    totals = ops.cumulative(chances, Fn.ADD, 1)[:, None]
    draws = random.uniform((logits.shape[0], sample_size, 1), np.float64, _key(seed))
    is_reached = totals[..., :-1] <= draws * totals[..., -1:]
    return ops.reduce(ops.cast(is_reached, element_type(dtype)), Fn.ADD, [2])


@operator("Dropout")
def dropout_with_float_mask(x: Value, *, ratio: float = 0.5) -> tuple[Value, Value]:
    """Drop nothing, since a model cannot ask for training before opset 12."""
    return x, ops.full(x.shape, 1, x.dtype)


@operator("Dropout", since=10)
def dropout(
    x: Value,
    rate: Value | None = None,
    training: Value | None = None,
    *,
    ratio: float = 0.5,
    seed: int | None = None,
) -> tuple[Value, Value]:
    is_training = ops.as_scalar(False if training is None else training, bool)
    rate = ops.as_scalar(ratio if rate is None else rate, np.float32)
    if any(known is not None and not known for known in map(contents, (is_training, rate))):
        return x, ops.full(x.shape, True, bool)
    rate = ops.where(is_training, rate, 0)
    ops.check((rate >= 0) & (rate < 1), "its ratio must be at least 0 and below 1")
    is_kept, wide = random.uniform(x.shape, np.float32, _key(seed)) >= rate, widened(x)
    return ops.cast(
        wide * ops.cast(is_kept, wide.dtype) / ops.cast(1 - rate, wide.dtype), x.dtype
    ), is_kept
