"""Lets a kernel that was written for one node serve every node of the same structure."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from ..ir import Array, Dim, TensorType, Value
from ..ir.structure import Structure
from ..plan import Call, Packed


def structure_of(call: Call) -> Structure:
    return Structure(call.node, call.in_place)


@dataclass(frozen=True)
class Arguments:
    """Says where in a node's structure each operand and each size of its kernel is. It pickles."""

    operands: Sequence[tuple[int, tuple[TensorType, str, Callable[[Array], Array]] | None]]
    """The number of each value, and how it is packed."""
    sizes: Sequence[Hashable]

    @staticmethod
    def of(
        structure: Structure, operands: Sequence[Value | Packed], sizes: Sequence[Dim]
    ) -> Arguments:
        numbered = [
            (structure.values[x.value], (x.type, x.layout, x.pack))
            if isinstance(x, Packed)
            else (structure.values[x], None)
            for x in operands
        ]
        return Arguments(numbered, [*map(structure.formula, sizes)])

    def at(self, structure: Structure) -> tuple[list[Value | Packed], list[Dim]]:
        """Return the operands and the sizes for another node."""
        values = [*structure.values]
        operands = [Packed(values[i], *how) if how else values[i] for i, how in self.operands]
        return operands, [*map(structure.size, self.sizes)]
