"""Writes the formulas of dynamic sizes as C."""

from __future__ import annotations

import functools
import itertools
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from ..ir import Dim, Symbolic, dims

_OPERATIONS = {
    "add": "{} + {}",
    "multiply": "{} * {}",
    "floor_divide": "uf_floor_divide({}, {})",
    "minimum": "uf_minimum({}, {})",
    "maximum": "uf_maximum({}, {})",
    "step": "{} >= 0",
    "broadcast": "{0} == 1 ? {1} : {0}",
}


class SizeWriter:
    """Gives a size as a literal or a variable. Each part of a formula is computed only once."""

    def __init__(self, emit: Callable[[str], object], symbols: Mapping[Symbolic, str]) -> None:
        """`emit` adds a statement, and `symbols` has the C variable of each symbol."""
        self._emit, self._symbols, self._numbers = emit, dict(symbols), itertools.count()
        self._operations = {
            name: functools.partial(self._operation, form) for name, form in _OPERATIONS.items()
        }
        self._sizes: ChainMap[Symbolic, str] = ChainMap()
        self._variables: ChainMap[str, str] = ChainMap()

    def __call__(self, size: Dim) -> str:
        if not isinstance(size, Symbolic):
            return f"{size}LL" if size > -(2**63) else "INT64_MIN"
        if size.is_symbol:
            return self._symbols[size]
        if size not in self._sizes:
            for part in dims.abbreviations(size, self._sizes.__contains__):
                self._sizes[part] = dims.interpret(part.definition, self, self._operations)
            self._sizes[size] = dims.interpret(size, self, self._operations)
        return self._sizes[size]

    def is_defined(self, symbol: Symbolic) -> bool:
        return symbol in self._symbols

    def define(self, symbol: Symbolic, value: str) -> None:
        """Declare a variable for a symbol. Copies of one region each define the same symbols."""
        if symbol in self._symbols:
            for scope in self._sizes.maps:
                scope.clear()
        self._symbols[symbol] = name = f"n{next(self._numbers)}"
        self._emit(f"int64_t {name} = {value};")

    @contextmanager
    def block(self) -> Iterator[None]:
        """Forget, at the end of a block of C, the variables that were declared in it."""
        outer = self._sizes, self._variables
        self._sizes, self._variables = self._sizes.new_child(), self._variables.new_child()
        yield
        self._sizes, self._variables = outer

    def _operation(self, form: str, *operands: str) -> str:
        if (text := form.format(*operands)) not in self._variables:
            self._variables[text] = name = f"t{next(self._numbers)}"
            self._emit(f"const int64_t {name} = {text};")
        return self._variables[text]
