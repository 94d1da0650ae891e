"""What pointwise operators share: broadcasting, and conversion between element types."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ...errors import ensure
from .. import types
from ..dims import Dim, Shape, Symbolic
from ..graph import Op, Operand, Value
from ..types import BOOL, INT64, UINT8, Array, DType, TensorType
from . import numerics
from .constants import sizes
from .literals import constant
from .movement import Expand, Reshape, broadcast_shapes, expand, reshape


def broadcast(*values: Value) -> list[Value]:
    """Bring values to the form that `Pointwise` takes, by NumPy's rule."""
    shape = broadcast_shapes(*(value.shape for value in values))
    return [broadcastable(value, shape) for value in values]


def broadcastable(x: Value, shape: Shape) -> Value:
    """Reshape `x` to a scalar, or so that each size is that of `shape` or 1."""
    if x.rank == 0 or x.shape == shape:
        return x
    ensure(x.rank <= len(shape), f"cannot broadcast {x.type} to {list(shape)}")
    pairs = zip((1,) * (len(shape) - x.rank) + x.shape, shape, strict=True)
    return expand(x, [1 if have == 1 else want for have, want in pairs])


def joint_shape(operands: Sequence[TensorType]) -> Shape:
    """The shape of operands that `broadcast` has aligned."""
    shapes = [operand.shape for operand in operands if operand.rank]
    columns = [{*sizes} - {1} for sizes in zip(*shapes, strict=True)]
    assert all(len(column) <= 1 for column in columns), f"unaligned operands: {operands}"
    return tuple(column.pop() if column else 1 for column in columns)


@dataclass(frozen=True)
class Pointwise(Op):
    """Each operand is a scalar or has the result's rank, with each size the result's or 1."""

    is_pointwise = True

    def simplify(self, *inputs: Any, **_: Any) -> Value | None:
        """f(broadcast(x)) → broadcast(f(x)), which computes fewer elements."""
        compact = tuple(map(_unrepeated, inputs))
        if compact == inputs:
            return None
        return expand(self(*compact), joint_shape([x.type for x in inputs]))


def _unrepeated(x: Value) -> Value:
    if x.made_by(Expand):
        pairs = zip(x.operands[0].shape, x.shape, strict=True)
        x = Expand(tuple(1 if have == 1 else want for have, want in pairs))(*x.operands)
    return Reshape(())(x) if x.is_constant and {*x.shape} == {1} else x


@dataclass(frozen=True)
class Cast(Pointwise):
    """A float becomes an integer by truncating and saturating, with NaN as 0. Integers wrap."""

    dtype: DType

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.dtype, x.shape)

    def evaluate(self, x: Array) -> Array:
        return numerics.convert(x, self.dtype)

    def evaluate_sizes(self, result: DType, x: Array) -> Array | None:
        return (
            x if self.dtype in (INT64, types.INT32) else None
        )  # int32 and int64 both hold any size

    def simplify(self, x: Value) -> Value | None:
        return x if x.dtype == self.dtype else super().simplify(x)


def cast(x: Value, dtype: DTypeLike) -> Value:
    return Cast(np.dtype(dtype))(x)


@dataclass(frozen=True)
class Bitcast(Pointwise):
    """The same bits as another type of the same width."""

    dtype: DType

    def infer(self, x: TensorType) -> TensorType:
        ensure(x.dtype.itemsize == self.dtype.itemsize, f"cannot bitcast {x} to {self.dtype}")
        return TensorType(self.dtype, x.shape)

    def evaluate(self, x: Array) -> Array:
        return x.view(self.dtype)

    def simplify(self, x: Value) -> Value | None:
        if x.made_by(Bitcast):
            return self(*x.operands)
        if BOOL in (x.dtype, self.dtype) and x.dtype != self.dtype:  # a byte that holds 0 or 1
            return self(cast(x, UINT8)) if x.dtype == BOOL else cast(Bitcast(UINT8)(x), BOOL)
        return x if x.dtype == self.dtype else super().simplify(x)


def as_value(operand: Operand, dtype: DTypeLike) -> Value:
    """A number, array, dimension or value as a value of this element type."""
    if isinstance(operand, Value):
        return cast(operand, dtype)
    if isinstance(operand, Symbolic):
        return cast(sizes(operand), dtype)
    return constant(operand, dtype)


def as_scalar(operand: Operand, dtype: DTypeLike) -> Value:
    return reshape(as_value(operand, dtype), ())


def full(shape: Sequence[Dim], fill: Operand, dtype: DTypeLike) -> Value:
    return expand(as_value(fill, dtype), shape)
