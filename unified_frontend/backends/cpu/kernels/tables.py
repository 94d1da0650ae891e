"""Looks bytes up in a table that is held in vector registers, a part in each."""

from __future__ import annotations

from tvm import tirx

from ....codegen import scalars
from ....codegen.expressions import Expr, Int, divided, dtype_of, lanes, product, shuffle, vector
from ....codegen.kernel import Memory
from ..instructions import ByteShuffle
from ..work import if_large
from .algorithm_writer import AlgorithmWriter


def write_look_up(writer: AlgorithmWriter, _: object) -> None:
    kernel, (x, table), (y,) = writer.kernel, writer.inputs, writer.kernel.outputs
    size, instruction = product(x.shape), writer.cpu.byte_shuffle
    done: Int = 0
    if instruction:
        count = instruction.bytes
        vectors, _ = divided(size, count)
        with kernel.loop(vectors, parallel=if_large(writer.node.inputs[0].type.size // 4)) as i:
            at = lanes(i * count, count)
            index = kernel.let(scalars.reinterpret(x[at], "uint8"))
            y[at] = _picked(instruction, table, index, 0, 256)
        done = vectors * count
    with kernel.loop(size - done, start=done) as i:
        y[i] = table[scalars.cast(scalars.reinterpret(x[i], "uint8"), "int64")]


def _picked(instruction: ByteShuffle, table: Memory, index: Expr, first: int, count: int) -> Expr:
    """Look up `index` among `count` entries. Its high bits choose between the halves."""
    if count > instruction.entries:
        half = count // 2
        low, high = (_picked(instruction, table, index, first + n, half) for n in (0, half))
        is_low = tirx.EQ(index & scalars.like(index, half), scalars.like(index, 0))
        return table.kernel.let(scalars.select(is_low, low, high))
    part, repeats = table[lanes(first, count)], instruction.bytes // count
    repeated = shuffle([part] * repeats, range(instruction.bytes)) if repeats > 1 else part
    own = index & scalars.like(index, count - 1)
    type = vector(dtype_of(part), instruction.bytes)
    return tirx.call_llvm_pure_intrin(type, instruction.intrinsic, repeated, own)
