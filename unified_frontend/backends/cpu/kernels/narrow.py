"""Matmuls with so few columns that a tile's lanes would be idle, as in a filter or a mask's head.

Vectors run along the depth instead, and each sum's lanes are added up at the end.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from ....codegen import scalars
from ....codegen.expressions import lanes, least, ravel, splat
from ....ir import Array, Dim, Fn, TensorType, Value, dims, ops
from ....ir.types import FLOAT32
from ....plan import Packed
from ..processor import Cpu
from ..work import if_large
from .blocking import Contraction
from .group import Group
from .reductions import across_lanes
from .tiles import pack_panels

_TOTALS = 8  # vectors, which hide the latency of each other's additions
_LEAST_STEPS = 4  # vectors of terms, which repay adding up the lanes


def is_narrow(cpu: Cpu, right: Value, depth: Dim, run: Dim, columns: Dim) -> bool:
    """`run` of the `depth` terms of a sum are neighbours in memory."""
    if not (right.made_by(ops.Constant) and right.dtype == FLOAT32 and cpu.has_vectors):
        return False
    depth, run, columns = dims.as_ints([depth, run, columns])
    is_long = run % cpu.lanes() == 0 and depth >= _LEAST_STEPS * cpu.lanes()
    return is_long and 0 < columns <= cpu.lanes() // 4


def write_narrow(group: Group, contraction: Contraction) -> None:
    """Each step of the contraction's depth is a vector of terms."""
    kernel, count = group.kernel, contraction.arithmetic.loaded
    *depth, columns = dims.as_ints([*contraction.depth, contraction.columns])
    shape = (dims.product(contraction.batch), dims.product(depth), columns, count)
    pack = functools.partial(_by_steps, contraction.as_matrices, count)
    weights = kernel.input(Packed(contraction.right, TensorType(FLOAT32, shape), "narrow", pack))
    batches, rows = kernel.shape(contraction.batch), kernel.size(dims.product(contraction.rows))
    height = max(_TOTALS // columns, 1)
    parallel = if_large(*contraction.batch, *contraction.rows, *depth, columns, 2)
    tasks = [*batches, (rows + height - 1) // height]
    with kernel.loops(tasks, parallel=parallel) as (*batch, block):
        top, zero = kernel.let(block * height), splat(scalars.number(0, FLOAT32), count)
        lefts = [contraction.left(batch, least(top + i, rows - 1)) for i in range(height)]
        totals = [[kernel.variable(zero) for _ in range(columns)] for _ in lefts]
        with kernel.loops(depth) as step:
            at = [ravel(batch, batches), ravel(step, depth)]
            factors = [kernel.let(weights([*at, j, lanes(0, count)])) for j in range(columns)]
            for left, line in zip(lefts, totals, strict=True):
                terms = kernel.let(splat(left(step), count))
                for total, factor in zip(line, factors, strict=True):
                    total.value = terms * factor + total.value
        sums = kernel.scratch(FLOAT32, height, columns)
        for i, line in enumerate(totals):
            for j, total in enumerate(line):
                sums.store([i, j], across_lanes(kernel, Fn.ADD, total.value))
        with kernel.loop(least(rows - top, height)) as k:
            row = [*map(kernel.let, contraction.row_index(top + k))]
            group.sweep([columns], lambda j: contraction.write(batch, row, j[0], sums([k, *j])))


def _by_steps(as_matrices: Callable[[Array], Array], count: int, array: Array) -> Array:
    matrices = as_matrices(array)
    return pack_panels(matrices, matrices.shape[-1], count)
