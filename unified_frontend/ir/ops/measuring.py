"""Reads tensors as conditions, sizes and attributes: now where possible, and else at the call."""

from __future__ import annotations

import operator

import numpy as np

from ...errors import Failure, UnsupportedError, ensure
from .. import dims
from ..dims import Dim, Shape, Symbolic
from ..graph import Value
from ..tracing import current
from ..types import BOOL, INT32, INT64, Array, is_integer
from .checks import GIVE_SIZES, NEGATIVE_SIZE, Check, are_equal, measure, placed, require_zero
from .constant_values import contents, symbolic_contents
from .elementwise import Elementwise, Fn
from .literals import SMALL
from .movement import Concat, Reshape, conform, reshape
from .pointwise import Cast, cast


def check(condition: Value, message: str, assumption: str | None = None) -> None:
    known = contents(condition)
    if known is not None and known.all():
        return
    flags = symbolic_contents(condition) if known is None else None
    if flags is None:
        # Even a condition that is false waits for the call, since this branch may never run.
        Check(Failure(placed(message), assumption)).emit(condition)
    else:
        for flag in flags.flat:
            require_zero(1 - flag, message, assumption)


def guess(condition: Value, if_false: str, if_true: str) -> bool:
    """Decide a scalar condition on which a rank depends, and have the call check the decision.

    It is taken to hold, unless the model is being read for a call in which it does not. The two
    texts say what is the case in a call that needs the other decision.
    """
    trace, flags = current(), symbolic_contents(condition)
    flag = None if flags is None else flags.item()
    if flag is not None and (are_equal(flag, 0) or are_equal(flag, 1)):
        return are_equal(flag, 1)
    ending = "which changes a rank"
    if flag is not None and flag.symbols <= trace.input_sizes:
        ending += f": {GIVE_SIZES}"
    shown = None if flag is None else dims.substitute(flag, trace.example)
    holds = bool(shown) if isinstance(shown, int) else placed(if_false) not in trace.refuted
    other_case = if_false if holds else if_true
    trace.guesses[name := placed(other_case)] = None
    check(condition if holds else ~condition, f"{other_case}, {ending}", name)
    return holds


def as_dims(value: Value, *, signed: bool = False) -> Shape:
    """The elements of an integer tensor as dimensions, whether or not they are known yet.

    What only data can tell gets fresh symbols. Unless they are `signed`, a negative one is refused,
    or fails the call.
    """
    ensure(is_integer(value.dtype), f"sizes and offsets must be integers, not {value.type}")
    if value.made_by(Concat) and value.rank == 1 and not value.type.is_static:
        return tuple(dim for part in value.operands for dim in as_dims(part, signed=signed))
    value = with_plain_sizes(value)
    if not value.type.at_most(SMALL):
        raise UnsupportedError(f"a list of sizes whose own length is not fixed: {value.type}")
    if (known := symbolic_contents(value)) is not None:
        is_negative = any(isinstance(size, int) and size < 0 for size in known.flat)
        ensure(signed or not is_negative, f"{NEGATIVE_SIZE}: {known.ravel().tolist()}")
        return dims.as_shape(known.flat)
    widened = value.made_by(Cast) and value.dtype == INT64 and is_integer(value.operands[0].dtype)
    is_moved = widened or value.made_by(Reshape) or (value.made_by(Concat) and value.rank == 1)
    if is_moved and all(part.type.is_static for part in value.operands):
        return tuple(dim for part in value.operands for dim in as_dims(part, signed=signed))
    measured = current().facts.measured
    if (value, signed) not in measured:
        measured[value, signed] = (signed and _shifted(value)) or _measure(value, signed)
    return measured[value, signed]


def with_plain_sizes(x: Value) -> Value:
    """Give a slice such as `y[i:i+1]` its fixed length. The call fails if it is out of range.

    This is for operators that need a fixed size. All others take an empty slice as it comes.
    """
    plain = current().facts.plain
    symbols: dict[Symbolic, Dim] = {d: n for d, n in plain.items() if isinstance(d, Symbolic)}
    known = [plain.get(dim) or dims.substitute(dim, symbols) for dim in x.shape]
    return conform(x, [n if dims.is_static(n) else d for n, d in zip(known, x.shape, strict=True)])


def _shifted(value: Value) -> Shape | None:
    """`i + 1` in terms of `i`, so that the two are seen to be 1 apart."""
    total = value
    while total.made_by(Reshape) and total.operands[0].rank == value.rank == 1:
        (total,) = total.operands  # it only gave the length a fixed number
    op = total.made_by(Elementwise)
    if not op or op.fn not in (Fn.ADD, Fn.SUB) or value.dtype not in (INT32, INT64):
        return None
    base, offset = total.operands
    offsets = contents(offset) if base.shape == total.shape else None
    if offsets is None or np.any((offsets < -SMALL) | (offsets > SMALL)):
        return None
    steps = np.broadcast_to(offsets if op.fn is Fn.ADD else -offsets, dims.as_ints(value.shape))
    starts = as_dims(conform(base, value.shape), signed=True)
    return tuple(map(operator.add, starts, map(int, steps.flat)))


def _measure(value: Value, signed: bool) -> Shape:
    vector = reshape(cast(value, INT64), [-1])
    if not signed:
        check(vector >= 0, NEGATIVE_SIZE)
    return measure(vector, signed=signed)


def as_ints(value: Value, what: str) -> tuple[int, ...]:
    """The elements of an integer tensor that the graph cannot be built without, such as axes."""
    ensure(is_integer(value.dtype) or value.dtype == BOOL, f"{what} of {value.type}")
    return tuple(map(int, as_array(value, what).flat))


def as_array(value: Value, what: str) -> Array:
    array = contents(value)
    if array is None:
        raise UnsupportedError(f"{what} known only at run time")
    return array
