"""Compresses the large float matrices of matmuls and of embeddings, for `weights=`.

    x @ w       →  x @ decompress(codes, scales)ᵀ, in which a back end may round x
    table[ids]  →  decompress(codes, scales)[ids]

Those are the forms in which readers give a model that is quantized already, so `keep_compressed`
does the rest. A tied embedding gets the same codes twice, which `share_weights` then holds once.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

import ml_dtypes
import numpy as np

from ..ir import Array, DType, EntryGraph, Fn, Node, Region, TensorType, Value, dims, ops, types
from ..ir.builder import materialize
from ..ir.ops.constant_values import ancestors, constant_key
from ..ir.ops.constants import derived_key
from ..ir.rewrite import Rewriter
from ..ir.types import BOOL, UINT8
from ..library.block_scales import BLOCK, SCALE_TYPE, best_scales, packed_codes
from .compressed_weights import is_large_weight, is_lookup, matmul_by_matrix, weight_matrix
from .experts import Gathered, recognize_experts

WEIGHT_BITS = {"int8": 8, "int4": 4}
"""The values of `weights=`."""


def quantize_weights(graph: EntryGraph, bits: int) -> EntryGraph:
    return _Quantizer(bits).graph(recognize_experts(graph))


def compressed(weights: Value, bits: int) -> Value | None:
    """A `Decompress` that approximates a constant `[..., N, K]`, in blocks along its last axis.

    It is `None` for weights that are small, quantized already, or not safely finite. Only the
    scales are kept once they are known: the codes are computed whenever they are loaded.
    """
    source = _float_source(weights) if is_large_weight(weights) else None
    if source is None:
        return None
    *rows, length = dims.as_ints(weights.shape)
    if length < BLOCK or not _has_headroom(materialize(weights)):
        return None

    def matrix() -> Array:
        return materialize(weights).reshape(-1, length)

    scales = functools.cache(lambda: best_scales(matrix(), bits))
    key, blocks = constant_key(weights, {}), -(-length // BLOCK)

    def constant(part: str, dtype: DType, width: int, load: Callable[[], Array]) -> Value:
        return ops.Constant(
            TensorType(dtype, (*rows, width)),
            lambda: load().reshape(*rows, width),
            derived_key(key, bits, part),
            source.name and f"{source.name}.{part}",
        )()

    def codes() -> Array:
        return packed_codes(matrix(), scales(), bits)

    return ops.Decompress(bits, BLOCK, length, weights.dtype)(
        constant("codes", UINT8, blocks * BLOCK * bits // 8, codes),
        constant("scales", SCALE_TYPE, blocks, scales),
        ops.constant(2 ** (bits - 1), UINT8),
    )


def _float_source(weights: Value) -> ops.Constant | None:
    """The large constant of floats that the weights come from, unless they pass through codes."""
    large = [x for node in ancestors(weights) for x in node.outputs if not x.type.at_most(2**12)]
    if any(x.dtype.itemsize == 1 and x.dtype != BOOL for x in large):
        return None
    sources = (x.made_by(ops.Constant) for x in large if types.is_float(x.dtype))
    return next(filter(None, sources), None)


def _has_headroom(array: Array) -> bool:
    """Whether it has no NaN, no infinity, and no number that rounding could turn into one."""
    unsigned = np.dtype(f"u{array.itemsize}")
    limit = np.array(float(ml_dtypes.finfo(array.dtype).max) / 2, array.dtype).view(unsigned)
    # Bits order floats of one sign by magnitude, and NumPy is slow with 16-bit floats themselves.
    positive, negative = array.view(f"i{array.itemsize}").max(), array.view(unsigned).max()
    return max(int(positive), int(negative) - 2 ** (8 * array.itemsize - 1)) < int(limit)


class _Quantizer(Rewriter):
    def __init__(self, bits: int) -> None:
        super().__init__()
        self._compressed = functools.partial(compressed, bits=bits)

    def replace(self, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        match node.op:
            case ops.Gather((0,)) if is_lookup(*inputs) and inputs[0].rank == 2:
                is_embedding = not _is_factor(self.old_region, node.outputs[0])
                table = self._compressed(inputs[0]) if is_embedding else None
                return None if table is None else node.op(table, inputs[1])
            case ops.ExpertDot() if (stack := self._compressed(inputs[1])) is not None:
                return ops.ExpertDot(may_round=True)(inputs[0], stack, inputs[2])
            case ops.Dot(left, right) as op if not left.batch:
                a, b = inputs
                if (direct := self._matmul(op, a, b)) is not None:
                    return direct
                swapped = self._matmul(
                    ops.Dot(right, left), b, a
                )  # Only a left operand is rounded.
                if swapped is not None:
                    return ops.unswapped(swapped, 0, len(right.free(b.rank)))
        return None

    def _matmul(self, op: ops.Dot, x: Value, weights: Value) -> Value | None:
        if x.is_constant:
            return None
        if is_large_weight(weights):
            matrix = self._compressed(weight_matrix(op, weights))
        else:
            matrix = self._from_stack(op, weights)
        if matrix is None:
            return None
        return matmul_by_matrix(replace(op, may_round=True), x, weights, matrix)

    def _from_stack(self, op: ops.Dot, weights: Value) -> Value | None:
        """Compress all the matrices from which a loop over layers takes one."""
        gathered = Gathered.of(weights)
        if gathered is None or gathered.index.type.size != 1:
            return None
        matrices = gathered.as_matrices(op.right)
        stack = None if matrices is None else self._compressed(matrices)
        return None if stack is None else ops.take(stack, ops.reshape(gathered.index, ()), 0)


def _is_factor(region: Region, rows: Value) -> bool:
    """Whether looked-up rows turn or multiply other data, as a table of cosines does.

    Such a table is no embedding, and its error would be that of every position in every layer.
    """
    pending, seen = [rows], {rows}
    while pending:
        value = pending.pop()
        for node in filter(None, region.readers[value]):
            others = [x for x in node.inputs if x is not value]
            if isinstance(node.op, ops.Rotary) and value is not node.inputs[0]:
                return True
            if node.op == ops.Elementwise(Fn.MUL) and any(_is_features(x) for x in others):
                return True
            if node.op.only_moves or isinstance(node.op, ops.Cast):
                pending += {*node.outputs} - seen
                seen.update(node.outputs)
    return False


def _is_features(x: Value) -> bool:
    """Whether it is data that varies along its last axis, unlike a scale or a mask of tokens."""
    (x,) = x.operands if x.made_by(ops.Expand) else [x]
    return not x.is_constant and x.shape[-1:] not in ((), (1,))
