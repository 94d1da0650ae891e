"""Copies a part of a matrix into a panel at the call, for an operand that is no constant."""

from __future__ import annotations

from collections.abc import Callable

from ....codegen import scalars
from ....codegen.expressions import Expr, Int, Position, ceil_divided, dtype_of, lanes, least
from ....codegen.kernel import Memory
from .group import Group
from .shuffles import transposed


def pack_panel(
    group: Group,
    panel: Memory,
    element: Callable[[Position, Position], Expr],
    columns: Int,
    *,
    is_transposed: bool,
) -> None:
    """Fill `[depth, width]` with `element(k, j)`. What it puts past `columns` is only padding.

    If the matrix `is_transposed`, so that `k` runs through memory, squares of it are transposed in
    registers.
    """
    kernel, count, (depth, width) = group.kernel, group.lanes, panel.shape
    assert isinstance(width, int)
    if not (is_transposed and isinstance(depth, int) and depth >= count > 1 and width % count == 0):
        with kernel.loop(depth) as k:
            panel.store([k, lanes(0, width)], scalars.like(panel[0], 0))
            group.strips(columns, lambda j: panel.store([k, j], element(k, j)))
        return
    with kernel.loops([width // count, ceil_divided(depth, count)]) as (block, step):
        first = kernel.let(least(step * count, depth - count))
        square = kernel.scratch(dtype_of(panel[0]), count, count)
        with kernel.loop(count) as j:
            column = kernel.let(least(block * count + j, columns - 1))
            square.store([j, lanes(0, count)], element(lanes(first, count), column))
        vectors = [square([j, lanes(0, count)]) for j in range(count)]
        for k, row in enumerate(transposed(kernel, vectors)):
            panel.store([first + k, lanes(block * count, count)], row)
