"""The inner loop of an int8 matmul on a microcontroller, whose dot instruction gives one sum.

One row is multiplied by four columns at a time. The weights stay bytes, and lie in the order in
which they are read, so the loop needs only two pointers beside its four sums.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from ....codegen import scalars
from ....codegen.expressions import lanes
from ....codegen.kernel import Kernel, Memory
from ....ir import Array, Shape, TensorType, Value, dims
from ....ir.types import INT32
from ....plan import Packed
from ..instructions import DotInstruction
from .dots import dot_step
from .tiles import pack_panels

_COLUMNS = 4


class RowSums:
    """Fill `terms` with a row, call `multiply`, and find a sum for each column in `totals`."""

    def __init__(
        self, kernel: Kernel, instruction: DotInstruction, depth: int, columns: int
    ) -> None:
        self._kernel, self._instruction, unit = kernel, instruction, instruction.depth
        self._width = max(min(columns, _COLUMNS), 1)
        self._panels, self._steps = -(-columns // self._width), -(-depth // unit)
        self.terms = kernel.scratch(instruction.left, self._steps * unit)
        self.totals = kernel.scratch(INT32, self._panels * self._width)
        if depth % unit:
            self.terms[lanes(depth - depth % unit, unit)] = scalars.number(0, instruction.left)

    def packed(self, weights: Value, batch: Shape, as_matrices: Callable[[Array], Array]) -> Memory:
        unit = self._instruction.depth
        shape = (dims.product(batch), self._panels, self._steps, self._width, unit)
        pack = functools.partial(_padded_panels, as_matrices, self._width, unit)
        return self._kernel.input(Packed(weights, TensorType(weights.dtype, shape), "panels", pack))

    def multiply(self, weights: Memory) -> None:
        kernel, instruction, unit = self._kernel, self._instruction, self._instruction.depth
        # Terms that fit a word are in general registers, which unrolling would make LLVM spill.
        unrolled = next(n for n in (4, 3, 2, 1) if self._steps % n == 0) if unit > 4 else 1
        with kernel.loop(self._panels) as panel:
            totals = [kernel.variable(scalars.number(0, INT32)) for _ in range(self._width)]
            with kernel.loop(self._steps // unrolled) as block:
                for step in (block * unrolled + i for i in range(unrolled)):
                    terms = kernel.let(self.terms[lanes(step * unit, unit)])
                    for j, total in enumerate(totals):
                        column = kernel.let(weights([panel, step, j, lanes(0, unit)]))
                        total.value = dot_step(instruction, total.value, terms, column)
            for j, total in enumerate(totals):
                self.totals[panel * self._width + j] = total.value


def _padded_panels(
    as_matrices: Callable[[Array], Array], columns: int, unit: int, array: Array
) -> Array:
    matrices = as_matrices(array)
    padded = np.pad(matrices, [(0, 0), (0, -matrices.shape[1] % unit), (0, 0)])
    return pack_panels(padded, columns, unit)
