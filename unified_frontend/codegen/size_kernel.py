"""A kernel on the host that works with sizes, such as a list of checks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

from ..ir import Dim, Symbolic, dims
from .expressions import SIZE_OPERATIONS, Expr, Int, int64
from .kernel import Kernel


class SizeKernel(Kernel):
    """A kernel that computes each part of a size once, since TVM would analyze every copy."""

    def __init__(self) -> None:
        super().__init__([])
        self._sizes: dict[Hashable, tuple[list[Any], Expr]] = {}
        """The results by operation and operands, each with the block in which it was computed."""

    def size(self, dim: Dim) -> Int:
        if not isinstance(dim, Symbolic) or dim.is_symbol:
            return super().size(dim)
        for part in dims.abbreviations(dim, self._is_at_hand):
            self._once(part, functools.partial(self._computed, part.definition))
        return self._once(dim, functools.partial(self._computed, dim))

    def _computed(self, dim: Dim) -> Int:
        steps = {name: functools.partial(self._step, name) for name in SIZE_OPERATIONS}
        return dims.interpret(dim, self.size, steps)

    def _step(self, name: str, *operands: Int) -> Int:
        # Not by the expressions themselves, whose `==` makes another.
        key = (name, *((x,) if isinstance(x, int) else hash(x) for x in operands))
        return self._once(key, lambda: self.let(SIZE_OPERATIONS[name](*map(int64, operands))))

    def _is_at_hand(self, key: Hashable) -> bool:
        return key in self._sizes and any(self._sizes[key][0] is open for open in self._blocks)

    def _once(self, key: Hashable, compute: Callable[[], Int]) -> Expr:
        if not self._is_at_hand(key):
            self._sizes[key] = self._blocks[-1], int64(compute())
        return self._sizes[key][1]
