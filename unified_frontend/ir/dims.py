"""Dimensions: integers, or formulas in sizes that are known only at the call.

`algebra` describes the normal form of the formulas, and the abbreviations that keep them short.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache, reduce
from numbers import Integral
from typing import TypeAlias, TypeVar

from . import algebra
from .bounds import highest, lowest
from .polynomials import ABBREVIATION, SYMBOL, Atom, Polynomial

T = TypeVar("T")

UNBOUNDED = 2**31 - 1
"""The limit of a dynamic size. Exporters also write this number for "to the end"."""


@dataclass(frozen=True)
class Symbolic:
    """An integer formula. `==` compares the formulas, not their values at the call."""

    expression: Polynomial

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
        """A long formula would bury a message, so it shows only its symbols. See `in_full`."""
        is_short = operation_count(self) <= _LONGEST_SHOWN and not _abbreviations(self.expression)
        if is_short or _is_in_full.get():
            return self.expression.text
        names = sorted(atom.text for atom in self.expression.symbols)
        return f"f({', '.join(names if len(names) <= _LONGEST_SHOWN else [names[0], '...'])})"

    @property
    def symbols(self) -> frozenset[Symbolic]:
        """The symbols that its value depends on, including those inside abbreviations."""
        return _symbols(self.expression.symbols)

    @property
    def is_symbol(self) -> bool:
        return self.kind == SYMBOL

    @property
    def kind(self) -> str | None:
        """The outermost operation, such as "broadcast". A sum or a product has none."""
        return atom.kind if (atom := self.expression.atom) else None

    @property
    def definition(self) -> Symbolic:
        """The formula that an abbreviation stands for. Any other is its own definition."""
        atom = self.expression.atom
        return Symbolic(atom.operands[0]) if atom and atom.kind == ABBREVIATION else self


Dim: TypeAlias = int | Symbolic
Shape: TypeAlias = tuple[Dim, ...]


_NO_SYMBOLS: frozenset[Symbolic] = frozenset()
_LONGEST_SHOWN = 6  # operations
_is_in_full = ContextVar("is_in_full", default=False)


@contextmanager
def in_full() -> Iterator[None]:
    """Make sizes print their whole formulas, inside this context."""
    token = _is_in_full.set(True)
    try:
        yield
    finally:
        _is_in_full.reset(token)


def as_polynomial(dim: Dim) -> Polynomial:
    return dim.expression if isinstance(dim, Symbolic) else Polynomial.number(int(dim))


def from_polynomial(x: Polynomial) -> Dim:
    return Symbolic(x) if x.terms else x.constant


@lru_cache(maxsize=2**12)
def _symbols(atoms: frozenset[Atom]) -> frozenset[Symbolic]:
    return frozenset(Symbolic(Polynomial.variable(atom)) for atom in atoms)


def _apply(operation: str, *operands: Dim) -> Dim:
    if not all(isinstance(x, Symbolic | int | Integral) for x in operands):
        return NotImplemented  # type: ignore[no-any-return]
    return _remembered(operation, *operands)


@lru_cache(maxsize=2**14)
def _remembered(operation: str, *operands: Dim) -> Dim:
    return from_polynomial(algebra.OPERATIONS[operation](*map(as_polynomial, operands)))


def symbol(name: str, *, unique: bool = False, signed: bool = False) -> Symbolic:
    """A size. Symbols of one name are one size, unless they are `unique`."""
    return Symbolic(algebra.symbol(name, unique=unique, signed=signed))


def as_shape(dims: Iterable[Dim]) -> Shape:
    """Turn NumPy's integers into Python's."""
    return tuple(d if isinstance(d, Symbolic) else operator.index(d) for d in dims)


def as_ints(dims: Iterable[Dim]) -> tuple[int, ...]:
    """Convert dimensions that are known to be static to integers."""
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
        return lowest(difference.expression) >= 0
    return difference >= 0


def has_upper_bound(dim: Dim) -> bool:
    return highest(as_polynomial(dim)) < math.inf


def minimum(a: Dim, b: Dim) -> Dim:
    if isinstance(a, Symbolic) or isinstance(b, Symbolic):
        return _apply("minimum", a, b)
    return min(a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    if isinstance(a, Symbolic) or isinstance(b, Symbolic):
        return _apply("maximum", a, b)
    return max(a, b)


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that two sizes broadcast to. The caller checks that each is 1 or that size."""
    return a if a == b or b == 1 else b if a == 1 else _apply("broadcast", a, b)


def step(dim: Dim) -> Dim:
    """1 where `dim >= 0`, else 0."""
    return _apply("step", dim) if isinstance(dim, Symbolic) else int(dim >= 0)


def equal(a: Dim, b: Dim) -> Dim:
    """1 where `a == b` at the call, else 0."""
    return step(a - b) * step(b - a)


def select(flag: Dim, if_one: Dim, if_zero: Dim) -> Dim:
    return if_zero + flag * (if_one - if_zero)


def ceil_div(a: Dim, b: Dim) -> Dim:
    """Divide by a positive `b`, rounding up."""
    return (a - 1) // b + 1


def product(dims: Iterable[Dim]) -> Dim:
    return math.prod(dims)


def wrapped(number: int) -> int:
    """The number as an int64 holds it."""
    return (number + 2**63) % 2**64 - 2**63


INTEGERS: Mapping[str, Callable[..., Dim]] = {
    "add": operator.add,
    "multiply": operator.mul,
    "floor_divide": lambda a, b: 0 if b == 0 else a // b,
    "minimum": minimum,
    "maximum": maximum,
    "step": step,
    "broadcast": broadcast,
}


def interpret(dim: Dim, leaf: Callable[[Dim], T], operations: Mapping[str, Callable[..., T]]) -> T:
    """Compute `dim` in another algebra, which has the operations that `INTEGERS` names.

    `leaf` gets each integer, each symbol and each abbreviation. See `abbreviations` for the latter.
    """

    def of_atom(atom: Atom) -> T:
        if atom.is_leaf:
            return leaf(Symbolic(Polynomial.variable(atom)))
        operands = map(of_polynomial, atom.operands)
        operation = operations[atom.kind]
        return operation(*operands) if len(atom.operands) == 1 else reduce(operation, operands)

    def of_polynomial(x: Polynomial) -> T:
        values, terms = {atom: of_atom(atom) for atom in x.atoms}, []
        for monomial, factor in x.all_terms or [((), 0)]:
            factors = [values[atom] for atom in monomial]
            if factor != 1 or not monomial:
                factors.append(leaf(wrapped(factor)))
            terms.append(reduce(operations["multiply"], factors))
        return reduce(operations["add"], terms)

    return of_polynomial(dim.expression) if isinstance(dim, Symbolic) else leaf(dim)


def abbreviations(dim: Dim, is_known: Callable[[Symbolic], bool]) -> list[Symbolic]:
    """The abbreviations that computing `dim` needs, each after those in its own definition."""
    found: set[Symbolic] = set()
    waiting = [dim.expression] if isinstance(dim, Symbolic) else []
    while waiting:
        new = [x for x in _abbreviations(waiting.pop()) if x not in found and not is_known(x)]
        found.update(new)
        waiting += (x.definition.expression for x in new)
    return sorted(found, key=lambda x: x.expression.atoms[0].order)


@lru_cache(maxsize=2**12)
def _abbreviations(x: Polynomial) -> frozenset[Symbolic]:
    own = (Symbolic(Polynomial.variable(atom)) for atom in x.atoms if atom.kind == ABBREVIATION)
    inner = (part for atom in x.atoms if not atom.is_leaf for part in atom.operands)
    return frozenset(own).union(*map(_abbreviations, inner))


def solutions(zero: Dim) -> Iterator[tuple[Symbolic, Dim]]:
    """Solve `zero == 0` for each of its atoms that is a term of its own."""
    x = as_polynomial(zero)
    for atom in x.atoms:
        factor, rest = x.divided(math.gcd(x.content, x.constant)).split(atom)
        if not factor.terms and abs(factor.constant) == 1:
            yield Symbolic(Polynomial.variable(atom)), from_polynomial(rest * -factor.constant)


def lower_bound_checked_by(zero: Dim) -> tuple[Symbolic, int] | None:
    """Return `n` and `c` if `zero == 0` says that the symbol `n` is at least `c`."""
    atom, (symbol, *others) = as_polynomial(zero).atom, symbols(zero) or [None]
    if atom is None or atom.kind != "step" or symbol is None or others:
        return None
    least = from_polynomial(atom.operands[0]) + symbol + 1
    return (symbol, least) if isinstance(least, int) else None


def is_multiple_of_symbol(dim: Dim) -> bool:
    """Whether it is like `3 * n`, where `n` is a symbol or an abbreviation."""
    x = as_polynomial(dim)
    return bool(x.scaled_atom and x.scaled_atom[0].is_leaf and not x.constant)


def operation_count(dim: Dim) -> int:
    """The length of its formula, in which an abbreviation counts as a symbol."""
    return dim.expression.operation_count if isinstance(dim, Symbolic) else 0


class Substitution:
    """Replaces symbols, or other atoms, in many sizes. It visits each abbreviation only once."""

    def __init__(self, values: Mapping[Symbolic, Dim]) -> None:
        self._values = {x.expression.atom: as_polynomial(new) for x, new in values.items()}

    def __call__(self, dim: Dim) -> Dim:
        if not isinstance(dim, Symbolic):
            return dim
        for x in abbreviations(dim, lambda x: x.expression.atom in self._values):
            new = algebra.replaced(old := x.definition.expression, self._values.get)
            new = x.expression if new is old else Polynomial.of(new.terms, wrapped(new.constant))
            self._values[x.expression.atom] = new
        return from_polynomial(algebra.replaced(dim.expression, self._values.get))


def substitute(dim: Dim, values: Mapping[Symbolic, Dim]) -> Dim:
    if not isinstance(dim, Symbolic):
        return dim
    return Substitution({x: values[x] for x in dim.symbols if x in values})(dim)
