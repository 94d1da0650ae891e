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
_LONGEST_RUN = 32  # activations with one scale; with more, the int16 sums of AVX2 could overflow
_MANY_ROWS = 32

_STORED = made_by(ops.Stored)
_WEIGHTS = made_by(ops.Decompress, _STORED, _STORED, var("zero_points"), name="decompress")
_PRODUCT = made_by(ops.Dot, var("x"), _WEIGHTS.named("weights"), name="dot")
_ROWS = made_by(ops.Gather, _STORED, var("ids"))
_LOOKUP = made_by(ops.Decompress, _ROWS, _ROWS, var("zero_points"), name="decompress")


def compressed_panels(cpu: Cpu) -> Pass:
    width = PANEL_VECTORS * cpu.lanes()

    def in_panels(operands: tuple[Value, ...]) -> list[Value]:
        data, *numbers = operands
        return [_panels(data, width, WORD), *(_panels(x, width) if x.rank else x for x in numbers)]

    def product(dot: ops.Dot, x: Value, decompress: ops.Decompress, weights: Value) -> Value:
        """x @ decompress(…)ᵀ → one operator, which rounds x if it may and the CPU gains by it"""
        rounds = dot.may_round and _gains_by_rounding(cpu, decompress.bits, x)
        run = math.gcd(decompress.block, _LONGEST_RUN) if rounds else None
        op = ops.PanelDot(decompress, dims.as_ints(weights.shape)[0], run)
        return op(x, *in_panels(weights.operands))

    def lookup(root: Value, decompress: ops.Decompress, ids: Value) -> Value:
        """decompress(data[ids], …) → decompress(panels[ids / width, :, ids % width], …)"""
        tables = tuple(x.operands[0] if x.rank else x for x in root.operands)
        row = ops.clamp(ids, 0, tables[0].shape[0] - 1)
        at = {0: row / width, 2: row % width}
        pairs = zip(in_panels(tables), root.operands, strict=True)
        return decompress(
            *(ops.reshape(ops.gather(x, at), y.shape) if x.rank else x for x, y in pairs)
        )

    return Pass(
        "compressed_panels", Rules(PatternRule(_PRODUCT, product), PatternRule(_LOOKUP, lookup))
    )


def _gains_by_rounding(cpu: Cpu, bits: int, x: Value) -> bool:
    """Short sums take a byte as two nibbles, which for many rows is slower than floats."""
    if isinstance(cpu.byte_instruction, ShortDotInstruction) and bits == 8:
        return fewest(*x.shape[:-1]) < _MANY_ROWS
    return cpu.byte_instruction is not None


def _panels(matrix: Value, width: int, *unit: int) -> Value:
    """`[rows, n * unit]` as `[rows / width, n, width, unit]`, padded with zeros."""
    stored, (rows, length) = matrix.made_by(ops.Stored), dims.as_ints(matrix.shape)
    assert stored is not None
    count, steps = -(-rows // width), length // math.prod(unit)

    def pack(array: Array) -> Array:
        padded = np.pad(array, [(0, -rows % width), (0, 0)]) if rows % width else array
        units = np.ascontiguousarray(padded).view(f"u{array.itemsize * math.prod(unit)}")
        moved = np.ascontiguousarray(units.reshape(count, width, steps).swapaxes(1, 2))
        return moved.view(array.dtype).reshape(count, steps, width, *unit)

    return stored.converted(TensorType(matrix.dtype, (count, steps, width, *unit)), pack)()
