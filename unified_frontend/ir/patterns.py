"""Patterns over values, and rewrite rules made of them.

A pattern is written like the expression that it matches. Names bind what is found, and a name that
stands twice must find the same thing twice:

    x = var("x")

    @rule(x * call(Fn.SIGMOID, x))
    def silu(x: Value) -> Value:
        return ops.silu(x)

Matching backtracks over alternatives and over the orders of commutative operands.
"""

from __future__ import annotations

import inspect
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from numpy.typing import DTypeLike

from . import ops
from .builder import current_builder
from .graph import Node, Op, Value
from .ops import Fn
from .program import EntryGraph
from .rewrite import Rewriter

Kind: TypeAlias = Fn | type[Op]
"""What a rule is looked up by: an elementwise function, or else an operator's class."""


@dataclass(frozen=True)
class Match:
    """What has been bound so far."""

    bound: Mapping[str, Any] = field(default_factory=dict)
    is_read_once: Callable[[Value], bool] = lambda value: True

    def __getitem__(self, name: str) -> Any:
        return self.bound[name]

    def binding(self, name: str | None, found: object) -> Iterator[Match]:
        if name is not None and name not in self.bound:
            yield Match({**self.bound, name: found}, self.is_read_once)
        elif name is None or self.bound[name] == found:
            yield self


@dataclass(frozen=True)
class Pattern:
    matches: Callable[[Value, Match], Iterator[Match]]
    """Every way in which a value extends a match."""
    kinds: tuple[Kind, ...] = ()
    """The operators that can have made such a value, if the pattern says."""

    def find(self, value: Value) -> Match | None:
        return next(self.matches(value, Match()), None)

    def named(self, name: str) -> Pattern:
        def matches(value: Value, match: Match) -> Iterator[Match]:
            for inner in self.matches(value, match):
                yield from inner.binding(name, value)

        return replace(self, matches=matches)

    def where(self, test: Callable[[Value, Match], object]) -> Pattern:
        def matches(value: Value, match: Match) -> Iterator[Match]:
            return (inner for inner in self.matches(value, match) if test(value, inner))

        return replace(self, matches=matches)

    def of(self, dtype: DTypeLike) -> Pattern:
        def matches(value: Value, match: Match) -> Iterator[Match]:
            return self.matches(value, match) if value.dtype == dtype else iter(())

        return replace(self, matches=matches)

    def read_once(self) -> Pattern:
        """Nothing else reads the value, so that replacing its reader duplicates no work."""
        return self.where(lambda value, match: match.is_read_once(value))

    def __or__(self, other: Pattern) -> Pattern:
        def matches(value: Value, match: Match) -> Iterator[Match]:
            yield from self.matches(value, match)
            yield from other.matches(value, match)

        return Pattern(matches, self.kinds + other.kinds if self.kinds and other.kinds else ())

    def __add__(self, other: Pattern | float) -> Pattern:
        return call(Fn.ADD, self, other)

    def __sub__(self, other: Pattern | float) -> Pattern:
        return call(Fn.SUB, self, other)

    def __mul__(self, other: Pattern | float) -> Pattern:
        return call(Fn.MUL, self, other)

    def __truediv__(self, other: Pattern | float) -> Pattern:
        return call(Fn.DIV, self, other)

    def __rtruediv__(self, other: float) -> Pattern:
        return call(Fn.DIV, other, self)

    def __neg__(self) -> Pattern:
        return call(Fn.NEG, self)


def var(name: str) -> Pattern:
    """Any value."""
    return Pattern(lambda value, match: match.binding(name, value))


def const(name: str) -> Pattern:
    """A value that depends on no input."""
    return var(name).where(lambda value, _: value.is_constant)


def number(wanted: str | float) -> Pattern:
    """A scalar literal: this one, or any, which the name binds as a float."""

    def matches(value: Value, match: Match) -> Iterator[Match]:
        found = _number_in(value)
        if found is not None and isinstance(wanted, str):
            yield from match.binding(wanted, found)
        elif found == wanted:
            yield match

    return Pattern(matches)


def made_by(kind: type[Op], *operands: Pattern, name: str | None = None) -> Pattern:
    """A result of such an operator, which `name` binds. Without `operands`, it may have any."""

    def matches(value: Value, match: Match) -> Iterator[Match]:
        if op := value.made_by(kind):
            for inner in match.binding(name, op):
                yield from _all(operands, value.operands if operands else (), inner)

    return Pattern(matches, (kind,))


def call(fns: Fn | Sequence[Fn], *operands: Pattern | float, name: str | None = None) -> Pattern:
    """An elementwise function, or one of several, which `name` binds."""
    kinds = (fns,) if isinstance(fns, Fn) else tuple(fns)
    patterns = [x if isinstance(x, Pattern) else number(x) for x in operands]

    def matches(value: Value, match: Match) -> Iterator[Match]:
        op = value.made_by(ops.Elementwise)
        if op and op.fn in kinds:
            for inner in match.binding(name, op.fn):
                yield from _all(patterns, value.operands, inner)
                if op.fn in ops.REDUCERS:  # they commute
                    yield from _all(patterns, value.operands[::-1], inner)

    return Pattern(matches, kinds)


def product(coefficient: str | float, *factors: Pattern) -> Pattern:
    """A number times the factors, in any order and grouping. A name binds the number.

    `product(0.5, x, y)` matches `0.5 * x * y`, `x * (y / 2)` and `-(y * -0.5) * x`.
    """

    def matches(value: Value, match: Match) -> Iterator[Match]:
        for found, values in _factorizations(value, len(factors)):
            is_named = isinstance(coefficient, str)
            if len(values) == len(factors) and (is_named or is_close(found, float(coefficient))):
                for inner in match.binding(str(coefficient) if is_named else None, found):
                    for order in itertools.permutations(values):
                        yield from _all(factors, order, inner)

    return Pattern(matches, (Fn.MUL, Fn.DIV))


def is_close(a: float, b: float) -> bool:
    """Allows for constants that were rounded to float32, and no more."""
    return math.isclose(a, b, rel_tol=3e-7)


def _number_in(value: Value) -> float | None:
    element = ops.uniform(value) if value.is_constant else None
    return None if element is None else float(element)


def _all(patterns: Sequence[Pattern], values: Sequence[Value], match: Match) -> Iterator[Match]:
    if not patterns and not values:
        yield match
    elif len(patterns) == len(values):
        for inner in patterns[0].matches(values[0], match):
            yield from _all(patterns[1:], values[1:], inner)


def _factorizations(
    value: Value, most: int, depth: int = 5
) -> Iterator[tuple[float, tuple[Value, ...]]]:
    """Yield each way to read a value as a number times at most `most` other values."""
    if (constant := _number_in(value)) is not None:
        yield constant, ()
        return
    if not most:
        return
    yield 1.0, (value,)
    op = value.made_by(ops.Elementwise)
    if not op or not depth:
        return
    first, last = value.operands[0], value.operands[-1]
    if op.fn is Fn.MUL:
        for a, left in _factorizations(first, most, depth - 1):
            for b, right in _factorizations(last, most - len(left), depth - 1):
                yield a * b, left + right
    elif op.fn is Fn.POW and _number_in(last) == 3 <= most:
        yield 1.0, (first,) * 3
    elif divisor := -1 if op.fn is Fn.NEG else op.fn is Fn.DIV and _number_in(last):
        yield from ((a / divisor, rest) for a, rest in _factorizations(first, most, depth - 1))


class PatternRule:
    """A pattern, and a function that builds the replacement or declines with `None`.

    The function gets the bindings that it has parameters for, and the matched value as `root`. A
    replacement of another type, as broadcasting can make it, counts as declined.
    """

    def __init__(self, pattern: Pattern, replacement: Callable[..., Value | None]) -> None:
        assert pattern.kinds, "a rule's pattern must name the operator at its root"
        self.pattern, self.replacement = pattern.named("root"), replacement
        self._parameters = tuple(inspect.signature(replacement).parameters)

    def apply(self, value: Value, start: Match) -> Value | None:
        for match in self.pattern.matches(value, start):
            arguments = {name: match[name] for name in self._parameters if name in match.bound}
            result = self.replacement(**arguments)
            if result is not None and result.type == value.type:
                return result
        return None


def rule(pattern: Pattern) -> Callable[[Callable[..., Value | None]], PatternRule]:
    return lambda replacement: PatternRule(pattern, replacement)


class Rules:
    """Rewrites a graph in one sweep. At each node, the first rule that applies wins.

    Patterns see the rewritten graph, so a rule can build on what an earlier node became.
    """

    def __init__(self, *rules: PatternRule) -> None:
        self.by_kind: dict[Kind, list[PatternRule]] = defaultdict(list)
        for each in rules:
            for kind in dict.fromkeys(each.pattern.kinds):
                self.by_kind[kind].append(each)

    def __call__(self, graph: EntryGraph) -> EntryGraph:
        if not any(_kind(node.op) in self.by_kind for node in graph.body.walk()):
            return graph
        return _RuleRewriter(self).graph(graph)


def _kind(op: Op) -> Kind:
    return op.fn if isinstance(op, ops.Elementwise) else type(op)


class _RuleRewriter(Rewriter):
    def __init__(self, rules: Rules) -> None:
        super().__init__()
        self._rules = rules.by_kind
        self._originals: dict[Value, Value] = {}
        self._start = Match(is_read_once=self._is_read_once)

    def _is_read_once(self, value: Value) -> bool:
        return value not in self._originals or self.is_read_once(self._originals[value])

    def replace(self, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        op = node.op
        self._originals.update(zip(inputs, node.inputs, strict=True))
        rules = self._rules.get(_kind(op))
        if not rules:
            return None
        (value,) = (
            node.outputs if inputs == node.inputs else current_builder().emit(op, inputs, node)
        )
        results = (each.apply(value, self._start) for each in rules)
        return next((result for result in results if result is not None), None)
