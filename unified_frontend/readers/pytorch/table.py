"""The table of operators, and what its rules share.

An operator goes by its namespace and name, such as `aten.max`. A rule for one overload, such as
`aten.max.dim`, comes before that. The in-place form `add_` and the copying form `view_copy` take
the rules of `add` and `view`.

A rule's positional parameters get the operator's first arguments, and its keywords get the others
by their names in the schema. Its results are cast to the dtypes that the file declares.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from ...errors import ensure
from ...ir import Dim, DType, Symbolic, Value, dims, ops, types
from ...library.rules import R, Rule, Rules

Scalar: TypeAlias = Dim | float | complex
Operand: TypeAlias = Value | Scalar
Ints: TypeAlias = Sequence[int]
Dims: TypeAlias = Sequence[Dim]
Body: TypeAlias = Callable[..., Sequence[Value]]
"""A subgraph, as a function of values."""

operator = Rules()

VIEWS: set[Rule] = set()
"""The rules whose results may share memory with their first argument."""


def aten(*names: str) -> Callable[[R], R]:
    return operator(*(f"aten.{name}" for name in names))


def view(rule: R) -> R:
    VIEWS.add(rule)
    return rule


@dataclass(frozen=True)
class Site:
    dtypes: Sequence[DType | None]
    """The results' dtypes tell what type promotion has decided. A number has `None`."""
    dynamic_axes: Collection[int] = ()
    """The axes of the first argument that the export left dynamic, whatever `shapes=` says."""
    updates: dict[str, Value] = field(default_factory=dict)
    """A rule puts here the new contents of the arguments that it changes as a side effect."""

    @property
    def dtype(self) -> DType:
        ensure(self.dtypes and self.dtypes[0] is not None, "its result is no tensor")
        return np.dtype(self.dtypes[0])

    def promoted(self, x: Operand) -> Value:
        return converted(x, self.dtype)

    def widened(self, x: Operand) -> Value:
        """Convert to the type that the result is computed in, which is float32 for short floats."""
        return converted(x, types.accumulator(self.dtype))


def converted(x: Operand, dtype: DType) -> Value:
    """Convert as PyTorch does, where a number that is too large for a narrow integer wraps."""
    if not isinstance(x, Value | Symbolic) and (isinstance(x, complex) or types.is_integer(dtype)):
        x = ops.constant(dims.wrapped(x) if isinstance(x, int) else x)
    if (
        isinstance(x, Value)
        and types.is_float(x.dtype)
        and dtype.kind in "iu"
        and dtype.itemsize < 4
    ):
        x = ops.cast(x, types.INT64)
    return ops.as_value(x, dtype)


def common_dtype(*operands: Operand) -> DType:
    """PyTorch's type promotion, for operators whose result does not show it.

    The highest kind wins. Within a kind, tensors with axes come before scalar tensors, and those
    come before Python's numbers.
    """

    def described(x: Operand) -> tuple[int, int, DType]:
        defaults = {bool: "bool", float: "float32", complex: "complex64"}
        dtype = x.dtype if isinstance(x, Value) else np.dtype(defaults.get(type(x), "int64"))
        kinds = [dtype == types.BOOL, types.is_integer(dtype), types.is_float(dtype), True]
        return kinds.index(True), 1 + bool(x.rank) if isinstance(x, Value) else 0, dtype

    found = [*map(described, operands)]
    best = max(x[:2] for x in found)
    dtypes = {dtype for kind, priority, dtype in found if (kind, priority) == best}
    return np.result_type(*map(types.accumulator, dtypes)) if len(dtypes) > 1 else dtypes.pop()


def vector(x: Value) -> Value:
    """An operator along an axis takes a scalar as a vector of one element."""
    return x if x.rank else x[None]


def length(x: Value, dim: int) -> Dim:
    return x.shape[ops.normalize_axis(dim, x.rank)]


def per_axis(values: Sequence[Dim], rank: int) -> list[Dim]:
    """One value may stand for all spatial axes."""
    ensure(len(values) in (1, rank), f"{list(values)} for {rank} axes")
    return list(values) * (rank // len(values))


def fixed(values: Sequence[Dim], rank: int) -> tuple[int, ...]:
    """Strides or dilations for each spatial axis."""
    return ops.as_ints(ops.sizes(per_axis(values, rank)), "a stride or a dilation")


def as_shape(sizes: Dims) -> list[Dim]:
    """The shape of a new tensor. A size that comes from data is checked not to be negative."""
    shape = [ops.as_size(size) if dims.is_signed(size) else size for size in sizes]
    if shape != list(sizes):
        ops.require_countable(shape)
    return shape
