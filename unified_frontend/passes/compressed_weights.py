"""Keeps the large matrices of matmuls and of embeddings as small as the model stores them.

Folding would turn them into floats. So what is stored becomes a constant that no pass folds, and
the way back to floats stays in the graph, as a `Decompress` or a `Cast`:

    x @ reshape(float(codes) * scales)  →  x @ decompress(stored(packed(codes)), stored(scales))ᵀ
    float(halves)[ids]                  →  float(stored(halves)[ids])
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..ir import EntryGraph, Fn, Node, TensorType, Value, dims, ops, types
from ..ir.builder import materialize
from ..ir.ops.compressed import packed_fields, with_length
from ..ir.patterns import Rules, call, const, made_by, rule, var
from ..ir.rewrite import Rewriter
from ..ir.types import FLOAT32, INT16, UINT8
from ..ir.weights import same_bits
from .axis_order import AxisOrder
from .experts import as_loop
from .pipeline import graph_pass

_LARGE = 2**16  # elements; floats that stay in the cache are faster than unpacking
_SHORTEST_BLOCK = 16
_ROW_PADDING = 32  # where a whole row is one block

_CODES = const("codes").where(lambda x, _: _codes(x) is not None)
_CENTERED = _CODES | call(Fn.SUB, _CODES, const("zero_points"))
_SPELLED_OUT = _CENTERED * const("scales") | _CENTERED
_DEQUANTIZED = made_by(ops.Dequantize, _CODES, const("scales"), const("zero_points"))
_QUANTIZED = (_DEQUANTIZED | _SPELLED_OUT).where(lambda x, match: match["codes"].shape == x.shape)
_REPEATED = made_by(ops.Reshape, made_by(ops.Expand, var("numbers")).named("repeated"))


@graph_pass()
def keep_compressed(graph: EntryGraph) -> EntryGraph:
    """Keep quantized weights compressed, and spell each `ExpertDot` out as matmuls on them."""
    gathers = (node for node in graph.body.walk() if node.op == ops.Gather((0,)))
    tables = [node.inputs[0] for node in gathers if is_lookup(*node.inputs)]
    graph = Rules(as_loop)(_Keeper(tables).graph(graph))
    return Rules(_gather_rows)(graph)


@rule(made_by(ops.Gather, made_by(ops.Decompress, name="op").named("table"), var("ids"), name="at"))
def _gather_rows(op: ops.Decompress, table: Value, at: ops.Gather, ids: Value) -> Value | None:
    """decompress(data, scales)[ids] → decompress(data[ids], scales[ids])"""
    is_of_rows = at.axes[0] < table.rank - 1
    return op(*(at(x, ids) if x.rank else x for x in table.operands)) if is_of_rows else None


def is_large_weight(x: Value) -> bool:
    is_float = types.is_float(x.dtype) and types.accumulator(x.dtype) == FLOAT32
    return x.is_constant and is_float and not x.type.at_most(_LARGE - 1)


def is_lookup(table: Value, ids: Value) -> bool:
    return is_large_weight(table) and table.rank > 1 and not ids.is_constant


class _Keeper(Rewriter):
    """`tables` are the embeddings, which a matmul may be tied to."""

    def __init__(self, tables: Sequence[Value]) -> None:
        super().__init__()
        self.tables = tables

    def replace(self, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        match node.op:
            case ops.Gather((0,)) as op if is_lookup(*inputs):
                table, ids = inputs
                is_stack = table.rank == 3 and ids.type.size == 1
                return op(_kept_stack(table), ids) if is_stack else _lookup(table, ids)
            case ops.ExpertDot() as op if is_large_weight(inputs[1]):
                return op(inputs[0], _kept_stack(inputs[1]), inputs[2])
            case ops.Dot(left, right) as op if not left.batch:
                a, b = inputs
                if is_large_weight(b) and not a.is_constant:
                    return self._matmul(op, a, b)
                if is_large_weight(a) and not b.is_constant:
                    swapped = self._matmul(ops.Dot(right, left), b, a)
                    if swapped is not None:
                        return ops.unswapped(swapped, 0, len(right.free(b.rank)))
        return None

    def _matmul(self, op: ops.Dot, x: Value, weights: Value) -> Value | None:
        matrix = weight_matrix(op, weights)
        kept = _decompressed(matrix)
        if kept is None:
            kept = self._tied(matrix)
        if kept is None and (halves := narrowest(matrix)).dtype != matrix.dtype:
            by_depth = ops.stored(ops.transpose(halves, (1, 0)))  # as a matmul packs it
            kept = ops.transpose(ops.cast(by_depth, x.dtype), (1, 0))
        return None if kept is None else matmul_by_matrix(op, x, weights, kept)

    def _tied(self, matrix: Value) -> Value | None:
        """The embedding with the same numbers, which the matmul then reads where it lies."""
        own = narrowest(matrix)
        for table in (narrowest(x) for x in self.tables if x.type == matrix.type):
            if table.type == own.type and same_bits(materialize(table), materialize(own)):
                return ops.cast(ops.stored(table), matrix.dtype)
        return None


def weight_matrix(op: ops.Dot, weights: Value) -> Value:
    """A matmul's right operand as `[columns, depth]`."""
    columns = ops.by_role(weights.shape, op.right.free(weights.rank))
    ordered = ops.transpose(weights, op.right.in_order(weights.rank))
    return ops.reshape(ordered, (dims.product(columns), -1))


def matmul_by_matrix(op: ops.Dot, x: Value, weights: Value, matrix: Value) -> Value:
    """`op(x, weights)`, from a matrix that stands for `weight_matrix(op, weights)`."""
    rows = ops.by_role(x.shape, op.left.free(x.rank))
    columns = ops.by_role(weights.shape, op.right.free(weights.rank))
    x = ops.Reshape((*rows, matrix.shape[1]))(ops.transpose(x, op.left.in_order(x.rank)))
    return ops.Reshape((*rows, *columns))(ops.dot(x, matrix, ([-1], [1]), may_round=op.may_round))


def _lookup(table: Value, ids: Value) -> Value:
    matrix = ops.reshape(table, (table.shape[0], -1))
    if (kept := _decompressed(matrix)) is not None:
        return ops.Reshape((*ids.shape, *table.shape[1:]))(ops.Gather((0,))(kept, ids))
    return ops.cast(ops.Gather((0,))(ops.stored(narrowest(table)), ids), table.dtype)


def _kept_stack(stack: Value) -> Value:
    """Keep `[matrices, columns, depth]` as small as it is stored."""
    flat = ops.reshape(stack, (-1, stack.shape[2]))
    kept = _decompressed(stack if stack.made_by(ops.Decompress) else flat)
    if kept is None or (op := kept.made_by(ops.Decompress)) is None:
        return stack

    def stacked(x: Value) -> Value:
        stored = x.made_by(ops.Stored)
        assert stored is not None
        shape = dims.as_ints([*stack.shape[:2], x.shape[-1]])
        return stored.converted(TensorType(x.dtype, shape), lambda array: array.reshape(shape))()

    return op(*(stacked(x) if x.rank else x for x in kept.operands))


def _is_move(x: Value) -> bool:
    return bool(x.made_by(ops.Reshape) or x.made_by(ops.Transpose))


def narrowest(x: Value) -> Value:
    """The 16-bit floats that `x` was widened from, or else `x`."""
    if _is_move(x):
        assert x.node is not None
        return x.node.op(narrowest(*x.operands))
    is_widened = x.made_by(ops.Cast) and types.is_float(x.operands[0].dtype)
    return x.operands[0] if is_widened and x.operands[0].dtype.itemsize == 2 else x


@dataclass(frozen=True)
class _Quantized:
    """Codes, with scales and zero points that broadcast over them, after moves of their axes."""

    codes: Value
    scales: Value
    zero_points: Value
    axes: AxisOrder

    @staticmethod
    def of(x: Value) -> _Quantized | None:
        if match := _QUANTIZED.find(x):
            codes = _codes(match["codes"])
            assert codes is not None
            scales = match.bound.get("scales", ops.constant(1, FLOAT32))
            zero_points = match.bound.get("zero_points", ops.constant(0, codes.dtype))
            return _Quantized.unrepeated(codes, scales, zero_points)
        inner = _Quantized.of(*x.operands) if _is_move(x) or _is_float_cast(x) else None
        if inner and (transpose := x.made_by(ops.Transpose)):
            axes = inner.axes.transposed(x.operands[0].shape, transpose.permutation)
            return replace(inner, axes=axes) if axes else None
        return inner

    @staticmethod
    def unrepeated(codes: Value, *numbers: Value) -> _Quantized:
        """Scales that were repeated along an axis become a broadcast over one more."""
        matches = [_REPEATED.find(x) if x.shape == codes.shape else None for x in numbers]
        shapes = {
            match and match["repeated"].shape
            for match, x in zip(matches, numbers, strict=True)
            if x.rank
        }
        if len(shapes) == 1 and (shape := shapes.pop()):
            codes = ops.reshape(codes, shape)
            numbers = tuple(m["numbers"] if m else x for m, x in zip(matches, numbers, strict=True))
        return _Quantized(codes, numbers[0], numbers[1], AxisOrder.of(codes.shape))

    def decompressed(self, shape: tuple[int, ...], length: int, dtype: types.DType) -> Value | None:
        """Decompress into a matrix of `shape`, whose rows are then cut to `length`."""
        if (groups := self.axes.grouped(shape)) is None:
            return None
        shared = list(groups[1])  # the last axes of a row, over which the numbers are repeated
        numbers = [x for x in (self.scales, self.zero_points) if x.rank]
        while any(x.shape[axis] != 1 for x in numbers for axis in shared):
            del shared[0]
        (block,) = dims.as_ints([self.axes.size(shared)])
        blocks = shape[1] // block
        block += -block % _ROW_PADDING if blocks == 1 else 0
        if block % _SHORTEST_BLOCK:
            return None

        def as_rows(x: Value, sizes: Sequence[dims.Dim]) -> Value:
            moved = ops.transpose(ops.expand(x, sizes), self.axes.permutation)
            return ops.reshape(moved, (shape[0], -1))

        bits, per_block = types.bits(self.codes.dtype), [*self.codes.shape]
        for axis in shared:
            per_block[axis] = 1
        offset = 0 if types.is_unsigned(self.codes.dtype) else 2 ** (bits - 1)
        codes = (as_rows(_low_bytes(self.codes), self.codes.shape) + offset) & (2**bits - 1)
        data = packed_fields(with_length(codes, blocks * block), bits)
        is_integer = self.zero_points.dtype == self.codes.dtype
        zero_points = ops.cast(self.zero_points, INT16 if is_integer else FLOAT32) + offset
        zero_points = ops.cast(zero_points, UINT8 if is_integer else FLOAT32)
        scales, zero_points = (as_rows(x, per_block) for x in (narrowest(self.scales), zero_points))
        return ops.Decompress(bits, block, length, dtype)(data, scales, zero_points)


def _codes(x: Value) -> Value | None:
    """The integers of at most a byte that `x` is, or was widened from without loss."""
    if types.is_integer(x.dtype) and x.dtype.itemsize == 1:
        return x
    is_exact = x.made_by(ops.Cast) and x.dtype.itemsize > 1 and not types.is_unsigned(x.dtype)
    codes = _codes(*x.operands) if is_exact or _is_move(x) else None
    return codes if codes is None or is_exact or x.node is None else x.node.op(codes)


def _is_float_cast(x: Value) -> bool:
    dtypes = (value.dtype for value in (x, *x.operands))
    return bool(x.made_by(ops.Cast)) and all(types.is_float(t) and t.itemsize > 1 for t in dtypes)


def _low_bytes(codes: Value) -> Value:
    """Convert codes to uint8 without types of less than a byte, with which NumPy is slow."""
    is_narrowed = codes.made_by(ops.Cast) and types.is_integer(codes.operands[0].dtype)
    if _is_move(codes):
        assert codes.node is not None
        return codes.node.op(_low_bytes(*codes.operands))
    codes = codes.operands[0] if is_narrowed else codes
    return ops.cast(ops.cast(codes, types.stored(codes.dtype)), UINT8)


def _decompressed(matrix: Value) -> Value | None:
    """The matrix as a `Decompress` of stored constants, if it has that form."""
    found = matrix if matrix.made_by(ops.Decompress) else _recognized(matrix)
    op = None if found is None else found.made_by(ops.Decompress)
    if found is None or op is None or op.block % _SHORTEST_BLOCK:
        return None
    data, scales, zero_points = found.operands
    numbers = materialize(zero_points)
    is_uniform = (numbers == numbers.flat[0]).all()
    zero_points = ops.constant(numbers.flat[0]) if is_uniform else ops.stored(zero_points)
    return op(ops.stored(data), ops.stored(scales), zero_points)


def _recognized(matrix: Value) -> Value | None:
    whole = _uncropped(matrix)
    quantized = _Quantized.of(whole)
    if quantized is None or types.bits(quantized.codes.dtype) < 2:
        return None
    _, length = dims.as_ints(matrix.shape)
    return quantized.decompressed(dims.as_ints(whole.shape), length, matrix.dtype)


def _uncropped(matrix: Value) -> Value:
    """Return the matrix with the padding that filled the last block of each row."""
    transpose = matrix.made_by(ops.Transpose)
    (x,) = matrix.operands if transpose else [matrix]
    crop = x.made_by(ops.Slice)
    if not crop or (crop.starts, crop.steps) != ((0, 0), (1, 1)):
        return matrix
    whole = transpose(*x.operands) if transpose else x.operands[0]
    return whole if whole.shape[0] == matrix.shape[0] else matrix
