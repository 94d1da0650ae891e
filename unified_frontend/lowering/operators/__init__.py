"""Nodes as Relax's own operators, wherever one or a few of those give the source's answer.

TVM's passes, GPU schedules and BYOC patterns match on these. A rule that returns `None` leaves its
node to a PrimFunc.
"""

from __future__ import annotations

from ...ir import Fn, Node, TensorType, dims, ops
from ...ir.types import INT32, INT64
from ..definitions import Expr
from ..function import Function
from ..launches import MOST_BLOCKS
from . import contractions, elementwise, movement, reductions  # noqa: F401  (they register rules)
from .dispatch import R, is_wide_float, relax_form
from .layers import has_operator

__all__ = [
    "as_device_operator",
    "as_operator",
    "has_device_operator",
    "has_operator",
    "is_long_sort",
]

_SHORT_SORT = 256
_SORTED_IN_BLOCK = 128  # elements
_BY_C_NAME = {Fn.TAN, Fn.ASIN, Fn.ACOS, Fn.ATAN, Fn.ATAN2, Fn.ASINH, Fn.ACOSH, Fn.LOG1P}
"""Relax's operators for these call a function such as `tanf`, which OpenCL does not have."""


def as_operator(function: Function, node: Node) -> Expr | None:
    if any(value.dtype.kind == "V" for value in (*node.inputs, *node.outputs)):
        is_view = isinstance(node.op, ops.Reshape)  # TVM's arithmetic on bfloat16 skips roundings
        if not is_view:
            return None
    return relax_form(node.op, function, *node.inputs)


def is_long_sort(op: ops.ArgSort, x: TensorType) -> bool:
    """Whether TVM's own sort is worth its long build, and its grid has room for the lines."""
    lines = dims.product(size for axis, size in enumerate(x.shape) if axis != op.axis)
    length = x.shape[op.axis]
    if not (isinstance(lines, int) and isinstance(length, int)):
        return False
    return lines <= MOST_BLOCKS and _SHORT_SORT < length <= MOST_BLOCKS * _SORTED_IN_BLOCK


def _has_one_term(node: Node) -> bool:
    """DLight schedules such a convolution wrongly, if at all."""
    if not isinstance(op := node.op, ops.Conv):
        return False
    return {*ops.by_role(node.inputs[1].shape, op.layout.kernel[1:])} == {1}


def _derives_size(node: Node) -> bool:
    """DLight may fail on a kernel with a size like `n - 2`. A PrimFunc has a variable for it."""
    if not isinstance(node.op, ops.Concat | ops.Pad | ops.AveragePool) and not node.op.has_window:
        return False
    return not movement.are_plain(*{*node.outputs[0].shape} - {*node.inputs[0].shape})


def has_device_operator(node: Node) -> bool:
    """A composite that `as_device_operator` declines has no kernel, so it must be decomposed."""
    return has_operator(node) and not _derives_size(node)


def as_device_operator(function: Function, node: Node) -> Expr | None:
    """The same for a GPU, where TVM has other code for some functions."""
    op = node.op
    fn = op.fn if isinstance(op, ops.Elementwise) else None
    if fn is Fn.TANH and is_wide_float(node.inputs[0].dtype):
        return R.tanh(function[node.inputs[0]])
    if isinstance(op, ops.ArgSort) and op == ops.ArgSort(node.inputs[0].rank - 1):
        (x,) = node.inputs
        if x.dtype in (INT32, INT64) and is_long_sort(op, x.type):
            return R.argsort(function[x], dtype="int64")
    is_declined = fn in _BY_C_NAME or _has_one_term(node) or _derives_size(node)
    return None if is_declined else as_operator(function, node)
