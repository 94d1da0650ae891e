"""The regions that are being built, and what is known inside them.

One trace is current in each thread, so that operators are plain functions of values.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Self, TypeAlias, cast

from ..errors import UnsupportedError
from . import dims
from .dims import Dim, Shape, Symbolic
from .graph import Emitter, Node, Op, Origin, Region, Value, emitter
from .relations import Relations
from .types import TensorType

Function: TypeAlias = Callable[..., Value | Sequence[Value]]

MAX_DEPTH = 32
MAX_NODES = 2_000_000


def current() -> Trace:
    return cast(Trace, emitter.get())


class Facts:
    """What holds from some point of a region to its end. Dictionaries serve as ordered sets."""

    def __init__(self) -> None:
        self.results: dict[tuple[Op, tuple[Value, ...]], tuple[Value, ...]] = {}
        """The outputs of each operator on each operands, to eliminate common subexpressions."""
        self.zero: dict[Dim, None] = {}
        """The sizes that checks have shown to be zero, as the checks wrote them."""
        self.relations = Relations()
        self.measured: dict[tuple[Value, bool], Shape] = {}
        """The symbols that stand for a tensor's elements, by tensor and by whether signed."""
        self.plain: dict[Dim, int] = {}
        """The length of each slice such as `x[i:i+1]`, provided that its bounds are in range."""
        self.conditions: dict[Value, bool] = {}
        """The conditions of the branches that are being traced."""

    @contextmanager
    def scope(self) -> Iterator[None]:
        """A scope: facts that are added inside it are dropped at its end."""
        tables = [table for table in vars(self).values() if isinstance(table, dict)]
        counts, outer = list(map(len, tables)), self.relations
        self.relations = outer.nested()
        try:
            yield
        finally:
            self.relations = outer
            for table, count in zip(tables, counts, strict=True):
                while len(table) > count:
                    table.popitem()


class Trace(Emitter):
    """The part of `Builder` that knows no operator, and that operators can therefore use."""

    def __init__(self) -> None:
        self.origin = Origin()
        self.facts = Facts()
        self.inspected: set[Op] = set()
        """The weights whose values were read while tracing, as for a shape or an axis."""
        self.input_sizes: set[Symbolic] = set()
        self.example: dict[Symbolic, Dim] = {}
        self.refuted: frozenset[str] = frozenset()
        """`example` and `refuted` decide each `ops.guess`. See `Variation`."""
        self.guesses: dict[str, None] = {}
        self._open: list[list[Node]] = [[]]
        self._node_count = 0
        self.symbol_stem = "s"
        self.size_names: set[object] = set()
        """The names that the model or its user gives to sizes, which no fresh symbol takes."""
        self._symbol_count = 0

    @contextmanager
    def active(self) -> Iterator[Self]:
        token = emitter.set(self)
        try:
            yield self
        finally:
            emitter.reset(token)

    @contextmanager
    def translating(self, origin: Origin) -> Iterator[None]:
        outer, self.origin = self.origin, origin
        try:
            yield
        finally:
            self.origin = outer

    @property
    def nodes(self) -> Sequence[Node]:
        """The nodes of the innermost open region, dead ones included."""
        return self._open[-1]

    @property
    def depth(self) -> int:
        """How many regions are open."""
        return len(self._open)

    def fresh_symbol(self, *, signed: bool = False) -> Symbolic:
        self._symbol_count += 1
        while f"{self.symbol_stem}{self._symbol_count}" in self.size_names:
            self._symbol_count += 1
        return dims.symbol(f"{self.symbol_stem}{self._symbol_count}", unique=True, signed=signed)

    def add(self, node: Node) -> tuple[Value, ...]:
        self._node_count += 1
        if self._node_count > MAX_NODES:
            raise UnsupportedError(f"more than {MAX_NODES:,} nodes after inlining")
        self._open[-1].append(node)
        return node.outputs

    def region(self, function: Function, types: Sequence[TensorType]) -> Region:
        """Trace `function` on new parameters of these types."""
        if len(self._open) > MAX_DEPTH:
            raise UnsupportedError(f"regions nested more than {MAX_DEPTH} deep")
        params = [Value(type) for type in types]
        self._open.append([])
        try:
            with self.facts.scope():
                return self.finish(params, as_values(function(*params)))
        finally:
            self._open.pop()

    @classmethod
    def standalone(cls, function: Function, *types: TensorType) -> Region:
        """Trace a region that captures nothing, apart from whatever is being built."""
        with cls().active() as trace:
            return trace.region(function, types)

    def finish(self, params: Sequence[Value], results: Sequence[Value]) -> Region:
        """The innermost open region, after dead code elimination."""
        needed = set(results)
        needed_symbols = set(dims.symbols(*(dim for value in results for dim in value.shape)))
        kept = []
        for node in reversed(self._open[-1]):
            if (
                node.op.has_effect
                or not needed.isdisjoint(node.outputs)
                or not needed_symbols.isdisjoint(node.op.defines)
            ):
                kept.append(node)
                needed.update(node.reads)
                needed_symbols.update(node.symbols)
        return Region(params, kept[::-1], results)


def as_values(values: Value | Sequence[Value]) -> tuple[Value, ...]:
    return (values,) if isinstance(values, Value) else tuple(values)
