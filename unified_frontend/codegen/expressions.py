"""TIR expressions: vectors, indices that keep track of their lanes, and sizes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar, overload

from tvm import tirx

from ..ir import Dim, Symbolic, dims

Expr: TypeAlias = tirx.Expr
"""A TIR scalar or vector."""

Int: TypeAlias = int | Expr
"""A size or an offset. It stays a Python `int` while it is fixed, so that loops can adapt to it."""


@dataclass(frozen=True)
class Lanes:
    """The indices of a vector's lanes: `base`, `base + stride`, and so on."""

    base: Int
    count: int
    stride: Int = 1

    def ramp(self) -> Expr:
        return tirx.Ramp(int64(self.base), int64(self.stride), self.count)


Position: TypeAlias = Int | Lanes
"""A place on one axis, or one for each lane of a vector."""

P = TypeVar("P", bound=Position)

Index: TypeAlias = Sequence[Position]
Point: TypeAlias = Sequence[Int]
"""An index without lanes."""

Element: TypeAlias = Callable[[Index], Expr]
"""A tensor as the formula for its element at an index."""


def is_int(index: Position, number: int) -> bool:
    return isinstance(index, int) and index == number


def lane_count(index: Position) -> int:
    return index.count if isinstance(index, Lanes) else 1


def lanes(base: Int, count: int) -> Position:
    return Lanes(base, count) if count > 1 else base


def int64(index: Position) -> Expr:
    """Any kind of index as a TIR expression."""
    if isinstance(index, Lanes):
        return index.ramp()
    return tirx.IntImm("int64", index) if isinstance(index, int) else index


def dtype_of(x: Expr) -> str:
    """The scalar type of an expression."""
    return str(x.ty.dtype).partition("x")[0]


def width(x: Expr) -> int:
    return int(str(x.ty.dtype).partition("x")[2] or 1)


def vector(dtype: str, count: int) -> str:
    return f"{dtype}x{count}" if count > 1 else dtype


def splat(x: Expr, count: int) -> Expr:
    return tirx.Broadcast(x, count) if width(x) < count else x


def shuffle(vectors: Sequence[Expr], chosen: Iterable[int]) -> Expr:
    """Pick the `chosen` lanes, which are numbered through one vector after another."""
    return tirx.Shuffle(vectors, [tirx.IntImm("int32", lane) for lane in chosen])


def widest(*operands: Expr) -> list[Expr]:
    count = max(map(width, operands))
    return [splat(x, count) for x in operands]


@overload
def plus(a: Int, b: Int) -> Int: ...
@overload
def plus(a: Position, b: Position) -> Position: ...
def plus(a: Position, b: Position) -> Position:
    """Adds indices, and keeps track of lanes so that their loads stay contiguous."""
    if is_int(b, 0):
        return a
    if not isinstance(a, Lanes):
        return plus(b, a) if isinstance(b, Lanes) else a + b
    if isinstance(b, Lanes):
        return Lanes(a.base + b.base, a.count, a.stride + b.stride)
    if isinstance(b, int) or width(b) == 1:
        return Lanes(a.base + b, a.count, a.stride)
    return a.ramp() + b


def times(index: Position, factor: Int) -> Position:
    if isinstance(index, Lanes):
        return Lanes(index.base * factor, index.count, index.stride * factor)
    return index * factor


def least(a: Position, b: Position) -> Int:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    return tirx.Min(*widest(int64(a), int64(b)))


def greatest(a: Position, b: Position) -> Int:
    if isinstance(a, int) and isinstance(b, int):
        return max(a, b)
    return tirx.Max(*widest(int64(a), int64(b)))


def divided(index: P, by: Int) -> tuple[P | Int, Int]:
    """The quotient and remainder of an index that is not negative."""
    if isinstance(index, int) and isinstance(by, int):
        return divmod(index, by)
    if is_int(by, 1):
        return index, 0
    a, b = widest(int64(index), int64(by))
    return tirx.Div(a, b), tirx.Mod(a, b)


def ceil_divided(a: Int, b: Int) -> Int:
    if isinstance(a, int) and isinstance(b, int):
        return -(-a // b)
    return tirx.ceildiv(int64(a), int64(b))


def product(sizes: Iterable[Int]) -> Int:
    return functools.reduce(operator.mul, sizes, 1)


@overload
def ravel(index: Point, shape: Sequence[Int]) -> Int: ...
@overload
def ravel(index: Index, shape: Sequence[Int]) -> Position: ...
def ravel(index: Index, shape: Sequence[Int]) -> Position:
    offset: Position = 0
    for position, size in zip(index, shape, strict=True):
        offset = plus(times(offset, size), position)
    return offset


def unravel(offset: P, shape: Sequence[Int]) -> list[P | Int]:
    index: list[P | Int] = [0] * len(shape)
    rest: P | Int = offset
    long = [axis for axis, size in enumerate(shape) if not is_int(size, 1)]
    for axis in reversed(long[1:]):
        rest, index[axis] = divided(rest, shape[axis])
    for axis in long[:1]:
        index[axis] = rest
    return index


def _floor_divide(a: Expr, b: Expr) -> Expr:
    if isinstance(b, tirx.IntImm):
        return tirx.floordiv(a, b)
    is_zero = tirx.EQ(b, int64(0))
    return tirx.Select(is_zero, int64(0), tirx.floordiv(a, tirx.Select(is_zero, int64(1), b)))


def _less_one(size: Expr) -> Expr:
    if isinstance(size, tirx.Add) and isinstance(size.b, tirx.IntImm) and size.b.value == 1:
        return size.a
    return size - 1


SIZE_OPERATIONS: Mapping[str, Callable[..., Expr]] = {
    "add": operator.add,
    "multiply": operator.mul,
    "floor_divide": _floor_divide,
    "minimum": tirx.min,
    "maximum": tirx.max,
    "step": lambda x: tirx.Select(x >= 0, int64(1), int64(0)),
    # One of the two is 1, or they are equal. TVM's simplifier is slow on a chain of selects.
    "broadcast": lambda a, b: tirx.bitwise_or(_less_one(a), _less_one(b)) + 1,
}


def size_expression(dim: Dim, variable: Callable[[Symbolic], Expr]) -> Expr:
    """`variable` gives the value of each symbol and of each abbreviation."""
    return dims.interpret(
        dim, lambda x: int64(x) if isinstance(x, int) else variable(x), SIZE_OPERATIONS
    )
