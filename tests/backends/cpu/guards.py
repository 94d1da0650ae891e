"""Catches a kernel that reads or writes out of bounds."""

import ctypes
import mmap
import signal
from dataclasses import replace
from unittest import mock

import numpy as np
import tvm
import tvm_ffi
from tvm import tirx

import unified_frontend as uf
from unified_frontend.backends.cpu.instructions import DOT_INSTRUCTIONS, PAIRED_PRODUCTS
from unified_frontend.backends.cpu.processor import Cpu
from unified_frontend.build import native_code
from unified_frontend.codegen.expressions import int64, width

ANY_CPU = [
    Cpu(
        vector_bytes,
        registers,
        threaded=threaded,
        cache_bytes=cache_bytes,
        interleaves_pages=threaded,
    )
    for vector_bytes, registers in [(16, 16), (16, 32), (32, 16), (64, 32), (64, 32)]
    for threaded in (False, True)
    for cache_bytes in (2**19, 2**12)
]
"""LLVM builds the tiles of any of these for this machine, in as many instructions as it takes.

The smaller cache has even a small matmul blocked and prefetched.
"""


_SDOT = replace(next(x for x in DOT_INSTRUCTIONS if x.picks_lane), intrinsic=None)
LIKE_ARM = Cpu(16, 32, (_SDOT, PAIRED_PRODUCTS), threaded=False, byte_instruction=_SDOT)
"""Arm's tiles and signed bytes, with plain arithmetic in the place of `sdot`."""


def fenced(array, *, at_start=False):
    """A copy that ends, or starts, at a page which kills the process that touches it."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for fence in (memory[:page], memory[-page:]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), page, 0) == 0
    offset = page if at_start else page + room - array.nbytes
    copy = np.ndarray(array.shape, array.dtype, memory, offset)
    copy[...] = array
    return copy


def guarded_model(graph, cpu):
    """A tuned model that checks each index against its own buffer, scratch memory included.

    Pages cannot do that for tensors that lie side by side in an arena or on the stack.
    """
    as_llvm = native_code._as_llvm

    def checked_llvm(functions, target):
        return as_llvm({name: with_checks(x) for name, x in functions.items()}, target)

    with (
        mock.patch.object(Cpu, "of", return_value=cpu),
        mock.patch.object(native_code, "_as_llvm", checked_llvm),
    ):
        model = uf.compile(graph)
    return lambda *inputs: failing_on_signal(model, *inputs)


def failing_on_signal(function, *arguments):
    signals = []
    previous = signal.signal(signal.SIGUSR1, lambda *_: signals.append(True))
    try:
        return function(*arguments)
    finally:
        signal.signal(signal.SIGUSR1, previous)
        assert not signals, "a kernel went out of bounds"


def with_checks(function):
    """An index out of bounds sends the process SIGUSR1, and becomes 0."""
    unchecked = {}

    def load(old):
        new = tirx.BufferLoad(old.source, [_checked(*old.indices, *old.source.shape)])
        unchecked[new] = old
        return new

    def store(old):
        return tirx.BufferStore(old.buffer, old.value, [_checked(*old.indices, *old.buffer.shape)])

    def call(old):
        is_address = old.op.name == "tirx.address_of"  # a prefetch may point anywhere
        return tirx.address_of(unchecked[old.args[0]]) if is_address else old

    callbacks = [(tvm.ir.TensorLoad, load), (tirx.BufferStore, store), (tvm.ir.Call, call)]
    return tvm_ffi.structural_map(function, callbacks)


def _checked(index, size):
    are_numbers = isinstance(index, tirx.IntImm) and isinstance(size, tirx.IntImm)
    if are_numbers and 0 <= index.value < size.value:
        return index
    if isinstance(index, tirx.Ramp):
        ends = [index.base, index.base + index.stride * (width(index) - 1)]
    elif width(index) > 1:
        ends = [tirx.Shuffle([index], [tirx.IntImm("int32", i)]) for i in range(width(index))]
    else:
        ends = [index]
    is_inside = tirx.all(*(tirx.And(end >= 0, end < size) for end in ends))
    zero = tirx.Cast("int64", tirx.call_extern("int32", "raise", int(signal.SIGUSR1)))
    factor = tirx.if_then_else(is_inside, int64(1), zero)
    if isinstance(index, tirx.Ramp):
        return tirx.Ramp(index.base * factor, index.stride, width(index))
    return index * factor
