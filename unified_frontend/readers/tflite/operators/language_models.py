"""LiteRT's custom operators for language models: attention, experts and Hadamard rotations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from ....errors import UnsupportedError, ensure
from ....ir import Fn, Value, dims, ops, types
from ....library.quantization import dequantize_blocks
from ..table import as_stored, operator

_RADIX = 32  # the largest Hadamard matrix that is written out


@operator("odml.scaled_dot_product_attention")
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    *,
    scale: float | None = None,
    logit_cap: float | None = None,
) -> Value:
    """Operands are `[batch, positions, heads, features]`. Several heads may share a key."""
    ensure(query.rank == key.rank == value.rank == 4, "attention needs operands of four axes")
    if not dims.is_static(*query.shape[2:], key.shape[2]):
        raise UnsupportedError("heads or features whose number is known only at run time")
    heads, features, key_heads = dims.as_ints([*query.shape[2:], key.shape[2]])
    ensure(features and 0 < key_heads <= heads and heads % key_heads == 0, "its heads do not fit")
    ensure(mask is None or (types.is_float(mask.dtype) and mask.rank <= 4), "an invalid mask")
    query, key, value = (ops.transpose(x, [0, 2, 1, 3]) for x in (query, key, value))
    factor = 1 / math.sqrt(features) if scale is None else float(scale)
    cap = float(logit_cap or 0)
    y = ops.attention(query, key, value, factor, mask, group=heads // key_heads, softcap=cap)
    return ops.transpose(y, [0, 2, 1, 3])


@operator("aeq.hadamard_rotation")
def hadamard_rotation(
    x: Value, *, hadamard_size: int, random_binary_vector: Sequence[float] = ()
) -> Value:
    """Multiply each run of `hadamard_size` features by an orthonormal Hadamard matrix.

    LiteRT does not apply the signs in `random_binary_vector`, which its quantizer sets to ones.
    A large matrix is a Kronecker product of small ones, so each of those is one matmul.
    """
    ensure(x.rank and types.is_float(x.dtype), f"a rotation of {x.type}")
    ensure(hadamard_size > 0 and hadamard_size.bit_count() == 1, "its size must be a power of 2")
    ops.require_zero(x.shape[-1] % hadamard_size, f"{x.type} has no runs of {hadamard_size}")
    y, left = x, hadamard_size
    while left > 1:
        radix = min(left, _RADIX)
        left //= radix
        signs = reduce(np.kron, [np.array([[1, 1], [1, -1]])] * (radix.bit_length() - 1))
        runs = (*x.shape[:-1], x.shape[-1] // hadamard_size, radix, hadamard_size // radix)
        # The matmul takes the slowest digit of the index, and its result becomes the fastest.
        matrix = ops.constant(signs / math.sqrt(radix), x.dtype)
        y = ops.dot(ops.reshape(y, runs), matrix, ([-2], [0]))
    return ops.reshape(y, x.shape)


@as_stored("moe")
def mixture_of_experts(
    x: Value,
    shares: Value,
    experts: Value,
    *weights: Value,
    num_experts: int,
    num_active_experts: int,
    model_dim: int,
    hidden_dim: int,
    weight_type: str,
    activation: str = "gelu",
) -> Value:
    """Run each token through the gated MLPs of its experts, and sum the results by their shares.

    `weights` has the gate, up and down matrices as `[outputs, experts, inputs]`, each followed by
    its scales if it is quantized, and then one factor for each expert.
    """
    if weight_type not in ("fp32", "int8", "int4") or activation not in ("gelu", "gelu_tanh"):
        raise UnsupportedError(f"weight_type={weight_type!r} with activation={activation!r}")
    ensure(min(num_experts, num_active_experts, model_dim, hidden_dim) > 0, "invalid sizes")
    each = 1 if weight_type == "fp32" else 2
    ensure(len(weights) == 3 * each + 1, f"it has {3 + len(weights)} inputs")
    sizes = (hidden_dim, model_dim), (hidden_dim, model_dim), (model_dim, hidden_dim)
    gate, up, down = (
        _expert_matrices((rows, num_experts, columns), weight_type, *weights[i * each :][:each])
        for i, (rows, columns) in enumerate(sizes)
    )
    tokens = ops.reshape(x, [-1, model_dim])
    routes = (tokens.shape[0], num_active_experts)
    experts = ops.as_index(ops.reshape(experts, routes), num_experts, ops.Bounds.FROM_END)
    factors = ops.take(ops.reshape(weights[-1], [num_experts]), experts, 0)
    rows = ops.reshape(ops.expand(tokens[:, None], (*routes, model_dim)), [-1, model_dim])
    chosen = ops.reshape(experts, [-1])
    opened = ops.gelu(ops.expert_dot(rows, gate, chosen), approximate=activation == "gelu_tanh")
    y = ops.expert_dot(opened * ops.expert_dot(rows, up, chosen), down, chosen)
    y = ops.reshape(y, (*routes, model_dim)) * (ops.reshape(shares, routes) * factors)[..., None]
    y = ops.reduce(y, Fn.ADD, [1])
    return ops.reshape(y, x.shape)


def _expert_matrices(
    shape: tuple[int, int, int], weight_type: str, stored: Value, scales: Value | None = None
) -> Value:
    """Give floats of the shape `[experts, outputs, inputs]`."""
    ensure(stored.dtype == ("float32" if scales is None else "int8"), f"weights of {stored.type}")
    if weight_type == "int4" and stored.type.size != math.prod(shape):  # two in each byte
        packed = ops.reshape(stored, [-1])
        nibbles = ops.stack([packed << 4 >> 4, packed >> 4], 1)
        stored = ops.slice_axis(ops.reshape(nibbles, [-1]), 0, 0, math.prod(shape))
    matrices = ops.move_axis(ops.reshape(stored, shape), 1, 0)
    if scales is None:
        return matrices
    scales = ops.move_axis(ops.reshape(scales, [*shape[:2], -1]), 1, 0)
    width, groups = dims.as_ints([shape[2], scales.shape[2]])
    ensure(groups, "it has no scales")
    if width % groups == 0:
        zero_point = ops.constant(0, matrices.dtype)
        return dequantize_blocks(matrices, scales, zero_point, {2: width // groups}, types.FLOAT32)
    group = np.minimum(np.arange(width) // max(width // groups, 1), groups - 1)
    return ops.cast(matrices, types.FLOAT32) * ops.take(scales, ops.constant(group), 2)
