"""Formulas for products in fixed point, where spelling out their definitions would be slow."""

from __future__ import annotations

from tvm import tirx

from .expressions import Expr, int64, shuffle, vector, widest, width
from .scalars import cast, like


def high_product(x: Expr, factor: Expr, offset: Expr, places: int) -> Expr:
    """Compute `ops.HighProduct`, with even and odd lanes apart as in x86's instructions."""
    x, factor, offset = widest(x, factor, offset)
    count = width(x)
    if count < 4 or count % 2:
        product = cast(x, "int64") * cast(factor, "int64") + offset
        return cast(product >> like(product, places), "int32")
    pairs = [tirx.reinterpret(vector("int64", count // 2), term) for term in (x, factor)]
    word = like(pairs[0], 32)
    even, odd = ([(pair << word) >> word for pair in pairs], [pair >> word for pair in pairs])
    halves = []
    for first, (a, b) in enumerate((even, odd)):
        product = a * b + shuffle([offset], range(first, count, 2))
        halves.append(tirx.reinterpret(vector("int32", count), product << like(a, 32 - places)))
    return shuffle(halves, [(lane | 1) + lane % 2 * count for lane in range(count)])


def rescaled_twice(x: Expr, multiplier: Expr, shift: Expr) -> Expr:
    """Compute `ops.Rounding.TWICE` without a comparison, which slows TVM's simplifier down."""
    shift, zero, one = cast(shift, "int64"), int64(0), int64(1)
    left, right = tirx.Min(tirx.Max(shift, zero), int64(32)), tirx.Max(zero - shift, zero)
    raised = cast(cast(cast(x, "int64") << left, "int32"), "int64")
    high = (raised * cast(multiplier, "int64") + int64(2**30)) >> int64(31)
    # A negative number gets one less than half added, so that its ties round away from zero.
    half = ((one << right) + (high >> int64(63))) >> one
    return cast((high + half) >> right, "int32")
