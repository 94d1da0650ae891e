"""Operations across the lanes of vectors."""

from __future__ import annotations

from collections.abc import Sequence

from tvm import tirx

from ....codegen.expressions import Expr, shuffle, width
from ....codegen.kernel import Kernel


def transposed(kernel: Kernel, rows: Sequence[Expr]) -> list[Expr]:
    """Transpose a square of vectors, whose number is a power of two."""
    count, vectors = len(rows), [*map(kernel.let, rows)]
    half = count // 2
    zipped = [lane + side for lane in range(count) for side in (0, count)]
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [
            kernel.let(shuffle(pair, part))
            for pair in pairs
            for part in (zipped[:count], zipped[count:])
        ]
    return vectors


def in_any_lane(flags: Expr) -> Expr:
    if width(flags) == 1:
        return flags
    return tirx.call_llvm_pure_intrin("bool", "llvm.vector.reduce.or", flags)
