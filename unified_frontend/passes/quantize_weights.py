"""Compresses the large float matrices of matmuls and of embeddings, for `weights=`.

    x @ w       →  x @ decompress(codes, scales)ᵀ, in which a back end may round x
    table[ids]  →  decompress(codes, scales)[ids]

Those are the forms in which readers give a model that is quantized already, so `keep_compressed`
does the rest. A tied embedding gets the same codes twice, which `share_weights` then holds once.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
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

WEIGHT_BITS = {"int8": 8, "int4": 4}
"""The values of `weights=`."""


def quantize_weights(graph: EntryGraph, bits: int) -> EntryGraph:
    return _Quantizer(graph, bits).graph(graph)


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
    def __init__(self, graph: EntryGraph, bits: int) -> None:
        super().__init__()
        self._compressed = functools.partial(compressed, bits=bits)
        dots = (node for node in graph.body.walk() if isinstance(node.op, ops.Dot))
        self._expert_axes = {lookup: axis for node in dots for lookup, axis in _experts(node)}
        """For each lookup in a stack of matrices, the stack's axis that a matmul contracts."""

    def replace(self, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        match node.op:
            case ops.Gather((0,)) if is_lookup(*inputs):
                return self._lookup(node, *inputs)
            case ops.Dot(left, right) as op if not left.batch:
                a, b = inputs
                if b.is_constant and not a.is_constant:
                    return self._matmul(op, a, b)
                if a.is_constant and not b.is_constant:  # Only a left operand is rounded.
                    swapped = self._matmul(ops.Dot(right, left), b, a)
                    if swapped is not None:
                        return ops.unswapped(swapped, 0, len(right.free(b.rank)))
        return None

    def _matmul(self, op: ops.Dot, x: Value, weights: Value) -> Value | None:
        if not is_large_weight(weights):
            return None
        if (matrix := self._compressed(weight_matrix(op, weights))) is None:
            return None
        return matmul_by_matrix(replace(op, may_round=True), x, weights, matrix)

    def _lookup(self, node: Node, table: Value, ids: Value) -> Value | None:
        if (axis := self._expert_axes.get(node)) is not None:
            stack = self._compressed(ops.move_axis(table, axis, -1))
            return None if stack is None else ops.move_axis(node.op(stack, ids), -1, axis - 3)
        if _is_factor(self.old_region, node.outputs[0]):
            return None
        matrix = self._compressed(ops.reshape(table, (table.shape[0], -1)))
        return None if matrix is None else ops.Reshape(node.outputs[0].shape)(node.op(matrix, ids))


def _experts(dot: Node) -> Iterator[tuple[Node, int]]:
    """Yield each operand that is `stack[ids]`, with the stack's axis that the matmul contracts."""
    assert isinstance(dot.op, ops.Dot)
    for x, axes in zip(dot.inputs, (dot.op.left, dot.op.right), strict=True):
        if len(axes.contracting) != 1:
            continue
        axis = axes.contracting[0] - x.rank  # from the end, where reshaping the ids does not matter
        while x.node and x.node.op != ops.Gather((0,)):
            if transpose := x.made_by(ops.Transpose):
                axis = transpose.permutation[axis] - x.rank
            elif not (x.made_by(ops.Cast) or _keeps_matrices(x)) or axis < -2:
                break
            (x,) = x.operands
        if x.node and x.node.op == ops.Gather((0,)) and x.operands[0].rank == 3 and axis >= -2:
            yield x.node, axis + 3


def _keeps_matrices(x: Value) -> bool:
    return bool(x.made_by(ops.Reshape)) and x.shape[-2:] == x.operands[0].shape[-2:]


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
