"""Nodes as Relax's own operators, wherever those give the source's answer.

TVM's passes, GPU schedules and BYOC patterns match on these. A rule that returns `None` leaves its
node to a PrimFunc.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import relax, tirx

from ..codegen.scalars import misleads_tvm
from ..ir import Dim, DType, Fn, Node, TensorType, Value, Window, dims, ops, types, uniform
from ..ir.types import BOOL, FLOAT32, FLOAT64
from .function import Expr, Function, constant

op_ = relax.op

_ON_FLOATS = {
    Fn.ADD: op_.add,
    Fn.SUB: op_.subtract,
    Fn.MUL: op_.multiply,
    Fn.DIV: op_.divide,
    Fn.EQ: op_.equal,
    Fn.LT: op_.less,
    Fn.LE: op_.less_equal,
    Fn.ABS: op_.abs,
}
_ON_WIDE_FLOATS = _ON_FLOATS | {
    Fn.FLOOR: op_.floor,
    Fn.CEIL: op_.ceil,
    Fn.ROUND_EVEN: op_.round,
    Fn.SQRT: op_.sqrt,
    Fn.RSQRT: op_.rsqrt,
    Fn.EXP: op_.exp,
    Fn.LOG: op_.log,
    Fn.SIN: op_.sin,
    Fn.COS: op_.cos,
    Fn.ERF: op_.erf,
    Fn.SIGMOID: op_.sigmoid,
    Fn.IS_NAN: op_.isnan,
}
_ON_UNSIGNED = {
    Fn.MAX: op_.maximum,
    Fn.MIN: op_.minimum,
    Fn.AND: op_.bitwise_and,
    Fn.OR: op_.bitwise_or,
    Fn.XOR: op_.bitwise_xor,
}
_ON_SIGNED = _ON_UNSIGNED | {
    **{fn: _ON_FLOATS[fn] for fn in (Fn.ADD, Fn.SUB, Fn.MUL, Fn.EQ, Fn.LT, Fn.LE)},
    Fn.NE: op_.not_equal,
}
_BY_KIND: dict[str, dict[Fn, Any]] = {
    "b": {Fn.AND: op_.logical_and, Fn.OR: op_.logical_or, Fn.NOT: op_.logical_not},
    "i": _ON_SIGNED,
    "u": _ON_UNSIGNED,
}
_LAYERS = (ops.AveragePool, ops.Gelu, ops.LayerNorm, ops.LeakyRelu, ops.Silu, ops.Softmax)


def _is_wide_float(dtype: DType) -> bool:
    return dtype in (FLOAT32, FLOAT64)


def has_operator(node: Node) -> bool:
    """Whether a composite is lowered whole."""
    op, x = node.op, node.inputs[0]
    if isinstance(op, ops.Clip):
        return True
    if isinstance(op, ops.Softmax) and op.log:  # Relax's loses results near zero
        return False
    if isinstance(op, ops.LeakyRelu) and misleads_tvm(np.array(op.slope)):
        return False
    return isinstance(op, _LAYERS) and x.dtype == FLOAT32


def as_operator(function: Function, node: Node) -> Expr | None:
    if any(value.dtype.kind == "V" for value in (*node.inputs, *node.outputs)):
        is_view = isinstance(node.op, ops.Reshape)  # TVM's arithmetic on bfloat16 skips roundings
        if not is_view:
            return None
    return _lower(node.op, function, *node.inputs)


@functools.singledispatch
def _lower(op: Any, function: Function, *inputs: Any) -> Expr | None:
    return None


@_lower.register
def _(op: ops.Elementwise, function: Function, *inputs: Value) -> Expr | None:
    dtype, operands = inputs[-1].dtype, [function[x] for x in inputs]
    if op.fn is Fn.SELECT:
        return op_.where(*operands)
    if any(number is not None and misleads_tvm(number) for number in map(uniform, inputs)):
        return None  # Relax would write the scalar into its formula
    if dtype.kind == "f":
        operators = _ON_WIDE_FLOATS if _is_wide_float(dtype) else _ON_FLOATS
    else:
        operators = _BY_KIND[dtype.kind] if dtype != np.uint64 else {}
    return operators[op.fn](*operands) if op.fn in operators else None


@_lower.register
def _(op: ops.Cast, function: Function, x: Value) -> Expr | None:
    saturates = types.is_float(x.dtype) and not types.is_float(op.dtype)
    if saturates or (op.dtype == np.float16 and x.dtype != FLOAT32):
        return None
    return op_.astype(function[x], op.dtype.name)


@_lower.register
def _(op: ops.Reshape, function: Function, x: Value) -> Expr:
    return _reshape(function, function[x], x.type, op.shape)


def _are_plain(*sizes: Dim) -> bool:
    """TVM asks of each copy whether it is a reshape, and can fail if a size is an expression."""
    return all(isinstance(size, int) or size.is_symbol for size in sizes)


def _reshape(function: Function, x: Expr, old: TensorType, new: Sequence[Dim]) -> Expr:
    if _are_plain(*old.shape, *new) and old.size == dims.product(new):
        return op_.reshape(x, function.shape(new))
    type = function.type(TensorType(old.dtype, new))
    return relax.call_pure_packed("vm.builtin.reshape", x, function.shape(new), ty_args=type)


@_lower.register
def _(op: ops.Transpose, function: Function, x: Value) -> Expr:
    return _permuted(function, function[x], op.permutation)


@_lower.register
def _(op: ops.Expand, function: Function, x: Value) -> Expr | None:
    if any(have not in (1, want) for have, want in zip(x.shape, op.shape, strict=True)):
        return None
    return (
        op_.broadcast_to(function[x], function.shape(op.shape)) if _are_plain(*op.shape) else None
    )


@_lower.register
def _(op: ops.Concat, function: Function, *parts: Value) -> Expr:
    return op_.concat([function[part] for part in parts], op.axis)


@_lower.register
def _(op: ops.Slice, function: Function, x: Value) -> Expr | None:
    columns = zip(op.starts, op.steps, op.shape, x.shape, strict=True)
    cuts = {axis: cut for axis, cut in enumerate(columns) if cut[:3] != (0, 1, cut[3])}
    if not all(dims.is_static(*cut) and dims.at_least(cut[1], 1) for cut in cuts.values()):
        return None
    if not _are_plain(*x.shape):
        return None
    starts, steps, counts, _ = zip(*cuts.values(), strict=True)
    ends = [
        start + (count - 1) * step + 1
        for start, step, count in zip(starts, steps, counts, strict=True)
    ]
    return op_.strided_slice(function[x], list(cuts), list(starts), ends, list(steps))


@_lower.register
def _(op: ops.Pad, function: Function, x: Value, fill: Value) -> Expr | None:
    number = uniform(fill)
    if x.dtype != FLOAT32 or number is None or not np.isfinite(number):
        return None
    if {*op.interior} != {0} or not dims.are_counts(*op.low, *op.high):
        return None
    widths = [pad for pair in zip(op.low, op.high, strict=True) for pad in pair]
    return op_.nn.pad(function[x], widths, pad_value=float(number))


@_lower.register
def _(op: ops.Gather, function: Function, x: Value, *indices: Value) -> Expr | None:
    if len(indices) > 1 or not dims.is_static(x.shape[op.axes[0]]):
        return None
    return op_.take(function[x], function[indices[0]], op.axes[0], mode="clip")


def _may_be_empty(summed: Sequence[Dim], kept: Sequence[Dim]) -> bool:
    """Relax's sums leave their output unwritten when they have no terms."""
    return any(not dims.at_least(size, 1) and size not in kept for size in summed)


@_lower.register
def _(op: ops.Reduce, function: Function, x: Value) -> Expr | None:
    if _may_be_empty([x.shape[axis] for axis in op.axes], op.infer(x.type).shape):
        return None
    operators = {Fn.ADD: op_.sum, Fn.MUL: op_.prod}
    if x.dtype.kind == "i":
        operators |= {Fn.MAX: op_.max, Fn.MIN: op_.min}
    elif not _is_wide_float(x.dtype):
        return None
    return operators[op.fn](function[x], op.axes, keepdims=True) if op.fn in operators else None


def _permuted(function: Function, x: Expr, axes: Sequence[int]) -> Expr:
    if list(axes) == sorted(axes):
        return x
    x = function.builder.normalize(x)
    sizes, dtype = list(x.ty.shape), x.ty.dtype
    if all(isinstance(size, tirx.IntImm | tirx.Var) for size in sizes):
        return op_.permute_dims(x, axes)
    # Only expressions get a name: TVM confuses two names for one symbol, and then binds neither.
    plain = [n if isinstance(n, tirx.IntImm | tirx.Var) else function.new_size("n") for n in sizes]
    moved = op_.permute_dims(function.match(x, relax.TensorType(plain, dtype)), axes)
    return function.match(moved, relax.TensorType(ops.by_role(sizes, axes), dtype))


def _reshaped(function: Function, x: Expr, old: Sequence[Dim], new: Sequence[Dim]) -> Expr:
    if tuple(old) == tuple(new):
        return x
    x = function.builder.normalize(x)
    return function.emit(_reshape(function, x, TensorType(str(x.ty.dtype), old), new))


def _rounded(function: Function, total: Expr, dtype: DType) -> Expr:
    is_wide = types.accumulator(dtype) == dtype
    return total if is_wide else op_.astype(function.emit(total), dtype.name)


@_lower.register
def _(op: ops.Dot, function: Function, a: Value, b: Value) -> Expr | None:
    result = op.infer(a.type, b.type)
    batch, summed = (ops.by_role(a.shape, axes) for axes in (op.left.batch, op.left.contracting))
    if _may_be_empty(summed, result.shape):
        return None
    rows = ops.by_role(a.shape, op.left.free(a.rank))
    columns = ops.by_role(b.shape, op.right.free(b.rank))
    depth, width = dims.product(summed), dims.product(columns)
    stacked = rows if rows and not batch else (dims.product(rows),)  # Relax broadcasts a matrix
    left = _permuted(function, function[a], op.left.in_order(a.rank))
    right = _permuted(
        function, function[b], op.right.batch + op.right.contracting + op.right.free(b.rank)
    )
    left = _reshaped(function, left, batch + rows + summed, (*batch, *stacked, depth))
    right = _reshaped(function, right, batch + summed + columns, (*batch, depth, width))
    total = op_.matmul(left, right, out_dtype=types.accumulator(a.dtype).name)
    return _reshaped(
        function, _rounded(function, total, a.dtype), (*batch, *stacked, width), result.shape
    )


def _window_arguments(window: Window) -> dict[str, Any] | None:
    padding = [*(axis.low for axis in window), *(axis.high for axis in window)]
    if not 1 <= len(window) <= 3 or not dims.are_counts(*padding, *window.sizes):
        return None
    if any(axis.input_dilation > 1 for axis in window):
        return None
    strides, dilation = [a.stride for a in window], [a.dilation for a in window]
    return {"strides": strides, "padding": padding, "dilation": dilation}


def _layout(rank: int, channels_last: bool, letters: str = "NC") -> str:
    spatial = "DHW"[5 - rank :]
    if letters == "OI":
        return f"{spatial}IO" if channels_last else f"OI{spatial}"
    return f"N{spatial}C" if channels_last else f"NC{spatial}"


@_lower.register
def _(op: ops.Conv, function: Function, x: Value, kernel: Value) -> Expr | None:
    arguments, rank = _window_arguments(op.window), x.rank
    if not kernel.type.is_static:
        return None
    if arguments is None:
        return _transposed_conv(op, function, x, kernel)
    last = op.layout.input == ops.ConvLayout.channels_last(rank).input
    layout = ops.ConvLayout.channels_last(rank) if last else ops.ConvLayout.channels_first(rank)
    total = getattr(op_.nn, f"conv{rank - 2}d")(
        _permuted(function, function[x], ops.by_role(op.layout.input, ops.inverse(layout.input))),
        _permuted(
            function, function[kernel], ops.by_role(op.layout.kernel, ops.inverse(layout.kernel))
        ),
        groups=op.groups,
        data_layout=_layout(rank, last),
        kernel_layout=_layout(rank, last, "OI"),
        out_dtype=types.accumulator(x.dtype).name,
        **arguments,
    )
    order = ops.by_role(layout.output, ops.inverse(op.layout.output))
    return _permuted(function, _rounded(function, total, x.dtype), order)


def _transposed_conv(op: ops.Conv, function: Function, x: Value, kernel: Value) -> Expr | None:
    window = op.window
    crops = [*(a.extent - 1 - a.low for a in window), *(a.extent - 1 - a.high for a in window)]
    is_plain = len(window) <= 2 and op.groups == 1 and _is_wide_float(x.dtype)
    if not is_plain or not dims.are_counts(*crops):
        return None
    if not dims.are_counts(*(pad for a in window for pad in (a.low, a.high))):
        return None
    if any(axis.stride > 1 or axis.dilation > 1 for axis in window) or not window.axes:
        return None
    outputs, inputs, *spatial = op.layout.kernel
    weights = _permuted(function, function[kernel], [inputs, outputs, *spatial])
    for axis in range(2, x.rank):
        weights = function.emit(op_.flip(weights, axis))
    data = _permuted(function, function[x], op.layout.input)
    strides = [axis.input_dilation for axis in window]
    total = getattr(op_.nn, f"conv{len(window)}d_transpose")(data, weights, strides, crops)
    return _permuted(function, total, ops.inverse(op.layout.output))


def _pool(name: str, function: Function, x: Value, window: Window, **more: Any) -> Expr | None:
    spatial = ops.pool_axes(window)
    arguments = spatial and _window_arguments(Window(window.axes[spatial]))
    if not spatial or not arguments:
        return None
    layout = _layout(x.rank, channels_last=spatial.start == 1)
    pool: Callable[..., Expr] = getattr(op_.nn, f"{name}_pool{x.rank - 2}d")
    return pool(function[x], window.sizes[spatial], layout=layout, **arguments, **more)


@_lower.register
def _(op: ops.ReduceWindow, function: Function, x: Value, initial: Value) -> Expr | None:
    if op.fn is not Fn.MAX or not ops.is_identity(initial, Fn.MAX) or x.dtype in (BOOL, np.uint64):
        return None
    return _pool("max", function, x, op.window) if op.window.always_meets_input else None


@_lower.register
def _(op: ops.AveragePool, function: Function, x: Value) -> Expr | None:
    return _pool("avg", function, x, op.window, count_include_pad=op.counts_padding)


@_lower.register
def _(op: ops.Clip, function: Function, x: Value) -> Expr | None:
    if (op.low, op.high) == (0, math.inf):
        return op_.nn.relu(function[x])
    if not (math.isfinite(op.low) and math.isfinite(op.high) and op.low <= op.high):
        return None
    return op_.clip(function[x], float(op.low), float(op.high)) if x.dtype == FLOAT32 else None


@_lower.register
def _(op: ops.LeakyRelu, function: Function, x: Value) -> Expr:
    return op_.nn.leakyrelu(function[x], op.slope)


@_lower.register
def _(op: ops.Gelu, function: Function, x: Value) -> Expr:
    return (op_.nn.gelu_tanh if op.approximate else op_.nn.gelu)(function[x])


@_lower.register
def _(op: ops.Silu, function: Function, x: Value) -> Expr:
    return op_.nn.silu(function[x])


@_lower.register
def _(op: ops.Softmax, function: Function, x: Value) -> Expr:
    return op_.nn.softmax(function[x], op.axis)


@_lower.register
def _(op: ops.LayerNorm, function: Function, x: Value, scale: Value, *bias: Value) -> Expr:
    axes, epsilon = op.normalize.axes, op.normalize.epsilon
    if not op.normalize.centered:
        return op_.nn.rms_norm(function[x], function[scale], axes, epsilon)
    shift = function[bias[0]] if bias else constant(np.zeros(dims.as_ints(scale.shape), x.dtype))
    return op_.nn.layer_norm(function[x], function[scale], shift, axes, epsilon)
