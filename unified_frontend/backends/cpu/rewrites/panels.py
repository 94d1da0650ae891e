"""Lays compressed weights out in panels. An embedding reads its rows from the same panels."""

from __future__ import annotations

import math

import numpy as np

from ....ir import Array, TensorType, Value, dims, ops
from ....ir.ops.compressed import WORD
from ....ir.patterns import PatternRule, Rules, made_by, var
from ....passes import Pass
from ..instructions import ShortDotInstruction
from ..processor import Cpu
from ..work import fewest

PANEL_VECTORS = 2
_SHORT_RUN = 32  # With more activations, the int16 sums of AVX2 could overflow.
_LONGEST_RUN = 256  # With more, a sum might not be exact in float32.
_MANY_ROWS = 32

_STORED = made_by(ops.Stored)
_ROWS = made_by(ops.Gather, _STORED, var("ids"))
_WEIGHTS = made_by(ops.Decompress, _STORED, _STORED, var("zero_points"), name="decompress")
_GATHERED = made_by(ops.Decompress, _ROWS, _ROWS, var("zero_points"), name="decompress")
_FROM_STACK = _GATHERED.where(lambda x, match: (x.rank, match["ids"].rank) == (2, 0))
_MATMUL = made_by(ops.Dot, var("x"), (_WEIGHTS | _FROM_STACK).named("weights"), name="dot")
_LOOKUP = _GATHERED.where(lambda x, match: x.rank == match["ids"].rank + 1)


def compressed_panels(cpu: Cpu) -> Pass:
    width = PANEL_VECTORS * cpu.lanes()

    def in_panels(operands: tuple[Value, ...]) -> list[Value]:
        data, *numbers = operands
        return [_panels(data, width, WORD), *(_panels(x, width) if x.rank else x for x in numbers)]

    def matmul(
        dot: ops.Dot, x: Value, decompress: ops.Decompress, weights: Value, ids: Value | None = None
    ) -> Value | None:
        """x @ decompress(…)ᵀ → one operator, which rounds x if it may and the CPU gains by it"""
        if (dot.left, dot.right) != (ops.DotAxes((x.rank - 1,)), ops.DotAxes((1,))):
            return None
        rounds = dot.may_round and _gains_by_rounding(cpu, decompress.bits, x)
        columns = dims.as_ints(weights.shape)[0]
        op = ops.PanelDot(
            decompress,
            columns,
            rounded_run(cpu, decompress.block, fewest(*x.shape[:-1])) if rounds else None,
        )
        if ids is None:
            return op(x, *in_panels(weights.operands))
        stacks = _tables(weights)
        first = ops.clamp(ids, 0, stacks[0].shape[0] - 1) * -(-columns // width)
        return op(x, *in_panels(stacks), first)

    def lookup(root: Value, decompress: ops.Decompress, ids: Value) -> Value:
        """decompress(data[ids], …) → decompress(panels[ids / width, :, ids % width], …)"""
        tables = _tables(root)
        row = ops.clamp(ids, 0, tables[0].shape[0] - 1)
        at = {0: row / width, 2: row % width}
        pairs = zip(in_panels(tables), root.operands, strict=True)
        return decompress(
            *(ops.reshape(ops.gather(x, at), y.shape) if x.rank else x for x, y in pairs)
        )

    return Pass(
        "compressed_panels", Rules(PatternRule(_MATMUL, matmul), PatternRule(_LOOKUP, lookup))
    )


def _tables(gathered: Value) -> tuple[Value, ...]:
    return tuple(x.operands[0] if x.rank else x for x in gathered.operands)


def rounded_run(cpu: Cpu, block: int, rows: int) -> int:
    """How many activations share a scale. The formats' runtimes take a whole block, or row.

    Short runs round more finely, and cost nothing where a few rows wait for the memory.
    """
    shortest = math.gcd(block, _SHORT_RUN)
    if rows < _MANY_ROWS or isinstance(cpu.byte_instruction, ShortDotInstruction):
        return shortest
    return max(run for run in range(shortest, _LONGEST_RUN + 1, shortest) if block % run == 0)


def _gains_by_rounding(cpu: Cpu, bits: int, x: Value) -> bool:
    """Short sums take a byte as two nibbles, which for many rows is slower than floats."""
    if isinstance(cpu.byte_instruction, ShortDotInstruction) and bits == 8:
        return fewest(*x.shape[:-1]) < _MANY_ROWS
    return cpu.byte_instruction is not None


def _panels(matrix: Value, width: int, *unit: int) -> Value:
    """`[..., rows, n * unit]` as `[panels, n, width, unit]`. Zeros fill the last panels."""
    stored, (*stack, rows, length) = matrix.made_by(ops.Stored), dims.as_ints(matrix.shape)
    assert stored is not None
    count, steps = math.prod(stack) * -(-rows // width), length // math.prod(unit)

    def pack(array: Array) -> Array:
        padding = [*[(0, 0)] * len(stack), (0, -rows % width), (0, 0)]
        padded = np.pad(array, padding) if rows % width else array
        units = np.ascontiguousarray(padded).view(f"u{array.itemsize * math.prod(unit)}")
        moved = np.ascontiguousarray(units.reshape(count, width, steps).swapaxes(1, 2))
        return moved.view(array.dtype).reshape(count, steps, width, *unit)

    return stored.converted(TensorType(matrix.dtype, (count, steps, width, *unit)), pack)()
