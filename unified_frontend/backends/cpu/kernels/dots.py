"""The dot instructions of `instructions.py`, as TIR."""

from __future__ import annotations

import functools
import operator

import numpy as np
from tvm import tirx

from ....codegen import scalars
from ....codegen.expressions import Expr, dtype_of, shuffle, splat, vector, width
from ..instructions import (
    SHORT_DOT_INSTRUCTIONS,
    SMLAD,
    VMLADAV,
    WASM_DOT,
    DotInstruction,
    ShortDotInstruction,
)


def as_words(x: Expr) -> Expr:
    """A vector of bytes as one of int32."""
    return tirx.reinterpret(vector("int32", width(x) // 4), x)


def as_bytes(words: Expr) -> Expr:
    return tirx.reinterpret(vector("int8", 4 * width(words)), words)


def one_word(terms: Expr, position: int, count: int) -> Expr:
    """An int32 of a vector, in each of `count` lanes."""
    size = width(terms) * np.dtype(dtype_of(terms)).itemsize
    words = tirx.reinterpret(vector("int32", size // 4), terms)
    if width(words) == 1:
        return splat(words, count)
    return shuffle([words] * (count // width(words)), [position] * count)  # TVM's cannot lengthen


def dot_step(instruction: DotInstruction, total: Expr, left: Expr, right: Expr) -> Expr:
    count = width(total)
    if instruction.intrinsic == WASM_DOT:
        return total + tirx.call_llvm_pure_intrin(vector("int32", count), WASM_DOT, left, right)
    if instruction.intrinsic == VMLADAV:
        flags = [tirx.IntImm("int32", 0)] * 3  # It is signed, adds, and exchanges no lanes.
        return tirx.call_llvm_pure_intrin("int32", VMLADAV, *flags, total, left, right)
    if instruction.intrinsic == SMLAD:
        for pairs in zip(_even_and_odd_bytes(left), _even_and_odd_bytes(right), strict=True):
            total = tirx.call_llvm_pure_intrin("int32", SMLAD, *pairs, total)
        return total
    if instruction.intrinsic:
        name = instruction.intrinsic.format(bits=32 * count)
        signed = scalars.reinterpret(left, dtype_of(right))  # LLVM's types have no sign
        return tirx.call_llvm_pure_intrin(vector("int32", count), name, total, signed, right)
    if instruction.largest_weight:
        short = next(x for x in SHORT_DOT_INSTRUCTIONS if x.lanes == count)
        return total + widened_pairs(short, _pair_sums(short, left, right), 1)
    depth = instruction.depth
    products = scalars.cast(left, "int32") * scalars.cast(right, "int32")
    terms = (shuffle([products], range(first, depth * count, depth)) for first in range(depth))
    return total + functools.reduce(operator.add, terms)


def _even_and_odd_bytes(terms: Expr) -> list[Expr]:
    """Widen four bytes to two words, each of which holds two int16."""
    word = as_words(terms)
    rotated = tirx.call_llvm_pure_intrin("int32", "llvm.fshr", word, word, scalars.like(word, 8))
    return [tirx.call_llvm_pure_intrin("int32", "llvm.arm.sxtb16", x) for x in (word, rotated)]


def _pair_sums(instruction: ShortDotInstruction, left: Expr, right: Expr) -> Expr:
    shorts, signed = vector("int16", 2 * instruction.lanes), scalars.reinterpret(left, "int8")
    return tirx.call_llvm_pure_intrin(shorts, instruction.multiply, signed, right)


def short_step(instruction: ShortDotInstruction, total: Expr, left: Expr, right: Expr) -> Expr:
    """The sum saturates, so that LLVM keeps it in order. It would spill a reordered one's terms."""
    shorts, products = vector("int16", 2 * instruction.lanes), _pair_sums(instruction, left, right)
    return tirx.call_llvm_pure_intrin(shorts, "llvm.sadd.sat", total, products)


def widened_pairs(instruction: ShortDotInstruction, shorts: Expr, factor: int) -> Expr:
    """The int32 sums of neighbouring int16s, times `factor`."""
    words, factors = vector("int32", instruction.lanes), scalars.like(shorts, factor)
    return tirx.call_llvm_pure_intrin(words, instruction.widen, shorts, factors)
