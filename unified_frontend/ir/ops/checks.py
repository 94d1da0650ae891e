"""Run-time assertions, and the operator that turns data into a symbolic size."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...errors import Failure, ensure, printable
from .. import dims
from ..dims import Dim, Symbolic
from ..graph import Op, Value
from ..tracing import current
from ..types import BOOL, INT64, Array, TensorType
from .constants import sizes

NEGATIVE_SIZE = "a size is negative"
GIVE_SIZES = "give the sizes with shapes="
_MOST_ELEMENTS = 2**31


@dataclass(frozen=True)
class Require(Op):
    """Fails the call unless a dimension is zero."""

    zero: Dim
    failure: Failure
    has_effect = True

    def infer(self) -> list[TensorType]:
        return []

    def evaluate(self) -> list[Array]:
        if self.zero != 0:
            raise self.failure.error()
        return []


def require_zero(dim: Dim, message: str, assumption: str | None = None) -> None:
    """Refuse the model now if `dim` is never zero, or else check it at the call."""
    facts = current().facts
    if dim == 0 or dim in facts.zero:
        return
    ensure(not (dims.at_least(dim, 1) or dims.at_least(-1, dim)), printable(message))
    facts.zero[dim] = None
    if not facts.relations.is_zero(dim):
        facts.relations.add_zero(dim)
        Require(dim, Failure(placed(message), assumption)).emit()


def are_equal(a: Dim, b: Dim) -> bool:
    """Whether two sizes are equal, given the checks that the graph has made so far."""
    if a == b or dims.is_static(a, b):
        return a == b
    return current().facts.relations.is_zero(a - b)


def assume_zero(dim: Dim, message: str) -> None:
    """Check a condition that this graph needs but the model does not.

    Where it fails, a `Model` from `compile` reads the model again for the sizes of that call.
    """
    require_zero(dim, f"{message}: {GIVE_SIZES}", "sizes")


def require_at_least(a: Dim, b: Dim, message: str) -> None:
    if not is_nonnegative(a - b):
        require_zero(dims.step(b - a - 1), message)
        current().facts.relations.add_nonnegative(a - b)


def is_nonnegative(dim: Dim) -> bool:
    """Whether `dim >= 0` is provable from the assertions that the graph has made so far."""
    return current().facts.relations.is_nonnegative(dim) if isinstance(dim, Symbolic) else dim >= 0


def step(dim: Dim) -> Dim:
    """`dims.step`, folded to 0 or 1 if earlier assertions prove the sign."""
    return 1 if is_nonnegative(dim) else 0 if is_nonnegative(-1 - dim) else dims.step(dim)


def require_sizes(shape: Iterable[Dim]) -> None:
    for dim in shape:
        require_at_least(dim, 0, f"the size {dim} is negative")


def require_countable(shape: Sequence[Dim]) -> None:
    """Keep sizes that come from data so small that no product of them overflows."""
    message = f"the shape {list(shape)} is past the limit of {_MOST_ELEMENTS:,} elements"
    for symbol in sorted(dims.symbols(*shape), key=str):
        require_zero(dims.step(symbol - _MOST_ELEMENTS - 1), message)
        require_zero(dims.step(-symbol - _MOST_ELEMENTS - 1), message)
    count: Dim = 1
    for dim in shape:  # step by step, so that these checks cannot overflow either
        count *= dims.maximum(dim, 1)
        for size in (dim, count):
            require_zero(dims.step(size - _MOST_ELEMENTS - 1), message)


def unify(a: Dim, b: Dim) -> Dim:
    """Assert that two sizes are equal, and return one of them."""
    require_zero(a - b, f"the sizes {a} and {b} must be equal")
    return b if _is_simpler(b, a) else a


def _is_simpler(a: Dim, b: Dim) -> bool:
    if dims.is_static(a) or dims.is_static(b):
        return dims.is_static(a)
    return dims.operation_count(a) < dims.operation_count(b)


def placed(message: str) -> str:
    """The message after the name of the source node. It is escaped, as it may quote the model."""
    origin = current().origin
    return printable(f"{origin}: {message}" if origin.operator else message)


@dataclass(frozen=True)
class Check(Op):
    """Fails the call unless every element of a boolean tensor is true."""

    failure: Failure
    has_effect = True

    def infer(self, condition: TensorType) -> list[TensorType]:
        ensure(condition.dtype == BOOL, f"a condition of type {condition}")
        return []

    def evaluate(self, condition: Array) -> list[Array]:
        if not condition.all():
            raise self.failure.error()
        return []


@dataclass(frozen=True)
class Measure(Op):
    """Gives a symbol the value of each element of an int64 vector."""

    names: tuple[Symbolic, ...]
    is_foldable = False

    @property
    def defines(self) -> tuple[Symbolic, ...]:
        return self.names

    def infer(self, vector: TensorType) -> list[TensorType]:
        assert vector == TensorType(INT64, [len(self.names)])
        return []


def measure(vector: Value, *, signed: bool) -> tuple[Symbolic, ...]:
    """A fresh symbol for each element of an int64 vector."""
    (count,) = dims.as_ints(vector.shape)
    names = tuple(current().fresh_symbol(signed=signed) for _ in range(count))
    Measure(names).emit(vector)
    return names


def as_size(dim: Dim) -> Dim:
    """Check that a size is not negative, and give it a symbol, which is known not to be."""
    if not isinstance(dim, Symbolic):
        return dim
    vector, measured = sizes([dim]), current().facts.measured
    if (vector, False) not in measured:
        if (holds := step(dim)) == 0:  # fail at run time, not now: this branch may never run
            Check(Failure(placed(NEGATIVE_SIZE))).emit(sizes([0], BOOL))
        else:
            require_zero(1 - holds, NEGATIVE_SIZE)
        measured[vector, False] = (name,) = measure(vector, signed=False)
        if example := current().example:
            example[name] = dims.substitute(dim, example)
    return measured[vector, False][0]
