"""Dimensions: integers, or expressions in sizes that are known only at the call."""

from __future__ import annotations

import importlib
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from numbers import Integral
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")

UNBOUNDED = 2**31 - 1
"""No axis is longer, so exporters write this or more for "to the end"."""


@dataclass(frozen=True)
class Symbolic:
    """An integer expression. `==` compares the expressions, not their values at the call."""

    expression: Any

    def __add__(self, other: Dim) -> Dim:
        return _apply("add", self, other)

    def __mul__(self, other: Dim) -> Dim:
        return _apply("multiply", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _apply("floor_divide", self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _apply("floor_divide", other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __repr__(self) -> str:
        """For a message, which a long formula would bury. See `in_full`."""
        if _is_in_full.get() or operation_count(self) <= _LONGEST_SHOWN:
            return _text(self)
        return f"f({', '.join(sorted(map(_text, self.symbols)))})"

    @cached_property
    def symbols(self) -> frozenset[Symbolic]:
        return frozenset(map(Symbolic, self.expression.free_symbols))

    @property
    def is_symbol(self) -> bool:
        return bool(self.expression.is_Symbol)


Dim: TypeAlias = int | Symbolic
Shape: TypeAlias = tuple[Dim, ...]


_NO_SYMBOLS: frozenset[Symbolic] = frozenset()
_LONGEST_SHOWN = 6  # operations
_is_in_full = ContextVar("is_in_full", default=False)


@contextmanager
def in_full() -> Iterator[None]:
    """In this context, sizes print their whole formulas."""
    token = _is_in_full.set(True)
    try:
        yield
    finally:
        _is_in_full.reset(token)


@lru_cache(maxsize=1024)
def _text(dim: Symbolic) -> str:
    """Checks write their message before they know whether they need it."""
    return str(dim.expression)


@cache
def _algebra() -> Any:
    """SymPy takes a third of a second to import, which a model with fixed shapes never pays."""
    return importlib.import_module(".algebra", __package__)


def _apply(operation: str, *operands: Dim) -> Dim:
    if not all(isinstance(x, Symbolic | Integral) for x in operands):
        return NotImplemented  # type: ignore[no-any-return]
    plain = (x.expression if isinstance(x, Symbolic) else int(x) for x in operands)
    result = _algebra().apply(operation, *plain)
    return int(result) if result.is_Integer else Symbolic(result)


def symbol(name: str, *, unique: bool = False, signed: bool = False) -> Symbolic:
    """A size. Symbols of one name are one size, unless they are `unique`."""
    return Symbolic(_algebra().symbol(name, unique=unique, signed=signed))


def as_shape(dims: Iterable[Dim]) -> Shape:
    """Turn NumPy's integers into Python's."""
    return tuple(d if isinstance(d, Symbolic) else operator.index(d) for d in dims)


def as_ints(dims: Iterable[Dim]) -> tuple[int, ...]:
    """For dimensions that are known to be static."""
    return tuple(map(operator.index, dims))  # type: ignore[arg-type]


def is_static(*dims: Dim) -> bool:
    return not any(isinstance(d, Symbolic) for d in dims)


def are_counts(*dims: Dim) -> bool:
    """Whether all are static, and none is negative."""
    return all(not isinstance(d, Symbolic) and d >= 0 for d in dims)


def symbols(*dims: Dim) -> frozenset[Symbolic]:
    found = [d.symbols for d in dims if isinstance(d, Symbolic)]
    return _NO_SYMBOLS.union(*found) if found else _NO_SYMBOLS


def is_signed(dim: Dim) -> bool:
    """Whether `dim` depends on an integer from a tensor that need not be a size."""
    return any(not at_least(s, 0) for s in symbols(dim))


def at_least(a: Dim, b: Dim) -> bool:
    """Whether `a >= b` holds for every value of the symbols. False means no, or unknown."""
    difference = a - b
    if isinstance(difference, Symbolic):
        return bool(difference.expression.is_nonnegative)
    return difference >= 0


def minimum(a: Dim, b: Dim) -> Dim:
    if isinstance(a, Symbolic):
        return a if is_static(b) and at_least(b, UNBOUNDED) else _apply("minimum", a, b)
    return minimum(b, a) if isinstance(b, Symbolic) else min(a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    if isinstance(a, Symbolic) or isinstance(b, Symbolic):
        return _apply("maximum", a, b)
    return max(a, b)


def step(dim: Dim) -> Dim:
    """1 where `dim >= 0`, else 0."""
    return _apply("step", dim) if isinstance(dim, Symbolic) else int(dim >= 0)


def equal(a: Dim, b: Dim) -> Dim:
    """1 where `a == b` at the call, else 0."""
    return step(a - b) * step(b - a)


def select(flag: Dim, if_one: Dim, if_zero: Dim) -> Dim:
    return if_zero + flag * (if_one - if_zero)


def ceil_div(a: Dim, b: Dim) -> Dim:
    """For a positive `b`."""
    return (a - 1) // b + 1


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def interpret(dim: Dim, leaf: Callable[[Dim], T], operations: Mapping[str, Callable[..., T]]) -> T:
    """Compute `dim` in another algebra, which has the operations that `INTEGERS` names."""
    if not isinstance(dim, Symbolic):
        return leaf(dim)
    result: T = _algebra().interpret(
        dim.expression, lambda x: leaf(x if isinstance(x, int) else Symbolic(x)), operations
    )
    return result


INTEGERS: Mapping[str, Callable[..., Dim]] = {
    "add": operator.add,
    "multiply": operator.mul,
    "floor_divide": lambda a, b: 0 if b == 0 else a // b,
    "minimum": minimum,
    "maximum": maximum,
    "step": step,
}


def is_multiple_of_symbol(dim: Dim) -> bool:
    found = symbols(dim)
    return len(found) == 1 and dim == substitute(dim, dict.fromkeys(found, 1)) * next(iter(found))


@lru_cache(4096)
def operation_count(dim: Dim) -> int:
    """How long its formula is."""

    return interpret(dim, lambda _: 0, dict.fromkeys(INTEGERS, lambda *counts: 1 + sum(counts)))


def substitute(dim: Dim, values: Mapping[Symbolic, Dim]) -> Dim:
    return interpret(dim, lambda x: values.get(x, x) if isinstance(x, Symbolic) else x, INTEGERS)
