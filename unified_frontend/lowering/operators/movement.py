"""Operators that only move elements."""

from __future__ import annotations

from collections.abc import Sequence

from tvm import relax, tirx

from ...codegen.scalars import misleads_tvm
from ...ir import Dim, TensorType, Value, dims, ops, uniform
from ...ir.types import FLOAT32
from .. import guards
from ..definitions import Expr
from ..function import Function
from .dispatch import R, may_be_empty, relax_form


@relax_form.register
def _(op: ops.Reshape, function: Function, x: Value) -> Expr:
    return _reshape(function, function[x], x.type, op.shape)


def are_plain(*sizes: Dim) -> bool:
    """TVM asks of each copy whether it is a reshape, and can fail on more than `3 * n`."""
    return all(dims.is_multiple_of_symbol(size) for size in sizes if not isinstance(size, int))


def _reshape(function: Function, x: Expr, old: TensorType, new: Sequence[Dim]) -> Expr:
    def view(data: Expr, shape: Expr) -> Expr:
        type = relax.TensorType(function.builder.normalize(shape).ty.values, old.dtype.name)
        return relax.call_pure_packed("vm.builtin.reshape", data, shape, ty_args=type)

    if not function.builder.current_block_is_dataflow():  # Relax's operator would copy there.
        return view(guards.cast_back(function.named(x)), function.shape(new))
    if are_plain(*old.shape, *new) and old.size == dims.product(new):
        return R.reshape(x, function.shape(new))
    return function.module.outlined_call("reshape", [function.named(x), function.shape(new)], view)


@relax_form.register
def _(op: ops.Transpose, function: Function, x: Value) -> Expr:
    return permuted(function, function[x], op.permutation)


@relax_form.register
def _(op: ops.Expand, function: Function, x: Value) -> Expr | None:
    if any(have not in (1, want) for have, want in zip(x.shape, op.shape, strict=True)):
        return None
    return R.broadcast_to(function[x], function.shape(op.shape)) if are_plain(*op.shape) else None


@relax_form.register
def _(op: ops.Concat, function: Function, *parts: Value) -> Expr:
    return R.concat([function[part] for part in parts], op.axis)


@relax_form.register
def _(op: ops.Slice, function: Function, x: Value) -> Expr | None:
    columns = zip(op.starts, op.steps, op.shape, x.shape, strict=True)
    cuts = {axis: cut for axis, cut in enumerate(columns) if cut[:3] != (0, 1, cut[3])}
    if not are_plain(*x.shape, *op.shape) or not dims.is_static(*op.starts, *op.steps):
        return None
    if not all(dims.at_least(step, 1) for step in op.steps):
        return None
    starts, steps, counts, _ = zip(*cuts.values(), strict=True)
    ends = [
        function.size(start + (count - 1) * step + 1)
        for start, step, count in zip(starts, steps, counts, strict=True)
    ]
    return R.strided_slice(function[x], [*cuts], [*starts], ends, [*steps], assume_inbound=True)


@relax_form.register
def _(op: ops.Iota, function: Function) -> Expr | None:
    return function.arange(op.size) if are_plain(op.size) else None


@relax_form.register
def _(op: ops.Pad, function: Function, x: Value, fill: Value) -> Expr | None:
    number = uniform(fill)
    if x.dtype != FLOAT32 or number is None or (number != 0 and misleads_tvm(number)):
        return None
    if {*op.interior} != {0} or not dims.are_counts(*op.low, *op.high):
        return None
    widths = [pad for pair in zip(op.low, op.high, strict=True) for pad in pair]
    return R.nn.pad(function[x], widths, pad_value=float(number))


@relax_form.register
def _(op: ops.Gather, function: Function, x: Value, *indices: Value) -> Expr | None:
    result = op.infer(x.type, *(index.type for index in indices))
    if len(indices) > 1 or may_be_empty([x.shape[op.axes[0]]], result.shape):
        return None
    return R.take(function[x], function[indices[0]], op.axes[0], mode="clip")


def permuted(function: Function, x: Expr, axes: Sequence[int]) -> Expr:
    if list(axes) == sorted(axes):
        return x
    x = function.named(x)
    if all(isinstance(size, tirx.IntImm | tirx.Var) for size in x.ty.shape):
        return R.permute_dims(x, axes)
    # TVM can fail on the formulas (see `are_plain`), and in a function each is a variable.
    return function.module.outlined_call("permute_dims", [x], lambda y: R.permute_dims(y, axes))


def reshaped(function: Function, x: Expr, old: Sequence[Dim], new: Sequence[Dim]) -> Expr:
    if tuple(old) == tuple(new):
        return x
    x = function.named(x)
    return function.emit(_reshape(function, x, TensorType(str(x.ty.dtype), old), new))
