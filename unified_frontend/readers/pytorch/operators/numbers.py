"""Operators on Python's numbers: sizes, their arithmetic, and assertions."""

from __future__ import annotations

from ....errors import ensure
from ....ir import Dim, DType, Value, ops, types
from ....library.rules import Rule
from .. import scalars
from ..scalars import Number
from ..table import Dims, aten, length, operator


def _arithmetic(name: str) -> Rule:
    def rule(*operands: Number) -> Number:
        return scalars.OPERATIONS[name](*operands)

    return rule


for _target in (
    *(f"_operator.{x}" for x in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")),
    *(f"_operator.{x}" for x in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs")),
    *(f"_operator.{x}" for x in ("and_", "or_", "lshift", "rshift")),
    *(f"torch.sym_{x}" for x in ("not", "int", "float", "ite", "max", "min")),
    *("torch._sym_sqrt", "math.trunc", "math.floor", "math.ceil", "builtins.round"),
):
    operator(_target)(_arithmetic(_target.partition(".")[2].strip("_").removeprefix("sym_")))


@aten("sym_size.int", "size.int")
def size(x: Value, dim: int) -> Dim:
    return length(x, dim)


@aten("sym_numel", "numel")
def element_count(x: Value) -> Dim:
    return x.type.size


@aten("item", "_local_scalar_dense")
def item(x: Value) -> Number:
    x = ops.reshape(x, ())
    return ops.cast(x, types.FLOAT64) if types.is_float(x.dtype) else scalars.as_dim(x)


@aten("_assert_scalar")
def assert_scalar(condition: Number, message: str) -> None:
    scalars.require(condition, message)


@aten("_assert_async")
def assert_tensor(condition: Value, *, assert_msg: str = "an assertion fails") -> None:
    ops.check(ops.cast(condition, bool), assert_msg)


@aten("sym_constrain_range", "sym_constrain_range_for_size")
def constrain_range(size: Dim, *, min: int | None = None, max: int | None = None) -> None:
    if min is not None:
        ops.require_at_least(size, min, f"a size must be at least {min}")
    if max is not None:
        ops.require_at_least(max, size, f"a size must be at most {max}")


@aten("_assert_tensor_metadata")
def assert_metadata(
    x: Value, *, size: Dims | None = None, stride: Dims = (), dtype: DType | None = None
) -> None:
    """The strides of a tensor never change what the graph computes."""
    ensure(dtype is None or dtype == x.dtype, f"{x.type} is asserted to be {dtype}")
    ops.conform(x, x.shape if size is None else size)
