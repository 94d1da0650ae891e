"""Computes a file's size formulas and guards by walking their syntax trees, so none is ever run.

A size is written as SymPy's constructors: `Add(Symbol('s0', integer=True), Integer(1))`.
A guard is written in Python: `L['x'].size()[1] % 2 == 0`.
"""

from __future__ import annotations

import ast
import functools
import warnings
from collections.abc import Callable, Sequence

from ...errors import FrontendError, UnsupportedError
from .scalars import OPERATIONS, Number
from .schema import Formula, Size

Lookup = Callable[[str], Number]
"""Gives the value of a symbol, or of a guard's expression on an input. It may raise `KeyError`."""

TYPICAL_SIZE = 64
"""Stands for a size that data decides, wherever an example of it is needed."""

_NAMES = {
    "mult": "mul",
    "div": "truediv",
    "usub": "neg",
    "uadd": "pos",
    "noteq": "ne",
    "lte": "le",
    "gte": "ge",
    "bitand": "and",
    "bitor": "or",
    "integer": "pos",
    "identity": "pos",
    "pythonmod": "mod",
    "cleandiv": "floordiv",
    "powbynatural": "pow",
    "floatpow": "pow",
    "inttruediv": "truediv",
    "floattruediv": "truediv",
    "tofloat": "float",
    "ceiling": "ceil",
    "trunctoint": "trunc",
    "floortoint": "floor",
    "ceiltoint": "ceil",
    "roundtoint": "round",
    "equality": "eq",
    "unequality": "ne",
    "strictlessthan": "lt",
    "lessthan": "le",
    "strictgreaterthan": "gt",
    "greaterthan": "ge",
    "rational": "truediv",
}
"""The names of `OPERATIONS` in Python's syntax trees and in SymPy, where they differ."""


class UnreadableError(UnsupportedError):
    """A formula is no arithmetic, or has a symbol without a value."""


def evaluate(text: str, lookup: Lookup) -> Number:
    try:
        return _value(_parsed(text), lookup)
    except (SyntaxError, ValueError, KeyError, RecursionError, MemoryError):
        raise UnreadableError(f"the formula {text[:200]!r} cannot be read") from None


def symbols(text: str) -> list[str]:
    """The names of the symbols in a size's formula."""
    try:
        calls = (_symbol(x) for x in ast.walk(_parsed(text)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    return list(dict.fromkeys(filter(None, calls)))


def as_symbol(size: Size | None) -> str | None:
    """The name of the symbol that is all of a formula."""
    is_call = isinstance(size, Formula) and size.text.startswith("Symbol(")
    return next(iter(symbols(size.text)), None) if is_call else None  # type: ignore[union-attr]


def examples(sizes: Sequence[Size]) -> list[int]:
    """Values that these sizes can have together: those of the example inputs, if all have one."""
    hints = [x if isinstance(x, int) else x.hint for x in sizes]
    if None not in hints:
        return hints  # type: ignore[return-value]
    return [x if isinstance(x, int) else _typical(x.text) for x in sizes]


def _typical(text: str) -> int:
    try:
        value = evaluate(text, lambda _: TYPICAL_SIZE)
    except FrontendError:
        return TYPICAL_SIZE
    return value if isinstance(value, int) else TYPICAL_SIZE


@functools.lru_cache(maxsize=2**12)
def _parsed(text: str) -> ast.expr:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text, mode="eval").body


def _symbol(node: ast.AST) -> str | None:
    match node:
        case ast.Call(func=ast.Name(id="Symbol"), args=[ast.Constant(value=str(name))]):
            return name
    return None


def _value(node: ast.expr, lookup: Lookup) -> Number:
    def apply(name: str, *operands: ast.expr) -> Number:
        name = name.lower().lstrip("_").removeprefix("sym_").removeprefix("opaqueunaryfn_")
        operation = OPERATIONS[_NAMES.get(name, name)]
        values = [_value(x, lookup) for x in operands]
        is_chain = operation.arity == 2 and len(values) > 2
        return functools.reduce(operation, values) if is_chain else operation(*values)

    match node:
        case ast.Constant(value=int(number) | float(number)):
            return OPERATIONS["pos"](number)
        case ast.Name(id=name):
            return lookup(name)
        case ast.Call() if symbol := _symbol(node):
            return lookup(symbol)
        case ast.Call(func=ast.Name(id="Float"), args=[ast.Constant(value=str(digits))]):
            return float(digits)
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(value=ast.Name(), attr=name)):
            return apply(name, *node.args)
        case ast.Subscript() | ast.Attribute() | ast.Call():
            return lookup(ast.unparse(node))
        case ast.UnaryOp():
            return apply(type(node.op).__name__, node.operand)
        case ast.BinOp():
            return apply(type(node.op).__name__, node.left, node.right)
        case ast.BoolOp():
            return apply(type(node.op).__name__, *node.values)
        case ast.Compare():
            sides = zip(node.ops, (node.left, *node.comparators), node.comparators, strict=False)
            flags = (apply(type(op).__name__, a, b) for op, a, b in sides)
            return functools.reduce(OPERATIONS["and"], flags)
        case ast.IfExp():
            return apply("ite", node.test, node.body, node.orelse)
    raise ValueError
