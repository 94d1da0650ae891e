"""Software prefetches, for operands that stream from memory.

A stream is fetched a fixed distance ahead, except on Intel's cores. Their own prefetcher runs only
a little way ahead within each page, so they read memory half as fast again when they walk through
eight pages side by side. A Zen 5 is a quarter slower that way. On Intel's, a kernel still reads its
weights in order, and only its prefetches take turns among the pages of the next 32 kB:

    line that is read       0       1       ...  7       8       9       ...
    page, line prefetched   0, 0    1, 0    ...  7, 0    0, 1    1, 1    ...
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from tvm import tirx

from ....codegen.expressions import Expr, Int, ceil_divided, dtype_of, int64, least
from ....codegen.kernel import Memory
from ..processor import Cpu

LINE, _PAGE, _PAGES = 64, 4096, 8
_WINDOW = _PAGES * _PAGE
_DISTANCE = 2 * _PAGE

READING = 16
"""Reading a weight from memory takes about as long as this many multiplications by it."""

FEW_TILES = 4
"""Up to this many tiles read a panel faster than the memory can supply the next."""


def prefetch(memory: Memory, offset: Int) -> None:
    """Fetch the line of one element. Past the end of the memory, this does no harm."""
    _fetch(memory, _address(memory, offset))


def prefetch_stream(cpu: Cpu, memory: Memory, offset: Int, count: int) -> None:
    """Fetch what lies ahead of a reader, which is at `offset` and advances by `count` elements."""
    size = count * _itemsize(memory)
    if cpu.interleaves_pages:
        _fetch_among_pages(memory, offset, size)
    else:
        for start in range(0, size, LINE):
            _fetch(memory, _address(memory, offset) + (_DISTANCE + start))


def _fetch_among_pages(memory: Memory, offset: Int, size: int) -> None:
    most = _PAGES * LINE
    lines = min(1 << (-(-size // LINE) - 1).bit_length(), _PAGES)
    for start in range(0, size, most):
        ahead = memory.kernel.let(_address(memory, offset) + (_WINDOW + start))
        page = (ahead & int64(most - lines * LINE)) * (_PAGE // LINE)
        line = (ahead >> int64(_PAGES.bit_length() - 1)) & int64(_PAGE - LINE)
        first = memory.kernel.let((ahead & int64(-_WINDOW)) + page + line)
        for i in range(lines):
            _fetch(memory, first + i * _PAGE)


def prefetch_share(
    cpu: Cpu, panel: Memory, block: Int, blocks: Int, *, are_few: bool
) -> Callable[[Int], None]:
    """Return what a tile does at each step, when `blocks` tiles read a panel one after another.

    Together they fetch the next panel, and a lone tile fetches just ahead of itself. Unless they
    `are_few`, they wait for arithmetic and not for memory, and so take the fewest instructions.
    """
    kernel, (steps, stride) = panel.kernel, panel.shape
    assert isinstance(stride, int)
    share = kernel.let(ceil_divided(stride, blocks))
    start = kernel.let(steps * (least(blocks - 1, 1) * stride + block * share))
    if not are_few:
        return lambda step: prefetch(panel, start + step * share)
    most = share if isinstance(share, int) else stride
    return lambda step: prefetch_stream(cpu, panel, start + step * share, most)


def _itemsize(memory: Memory) -> int:
    return 1 if memory.is_boolean else np.dtype(dtype_of(memory[0])).itemsize


def _address(memory: Memory, offset: Int) -> Expr:
    return tirx.reinterpret("int64", tirx.address_of(replace(memory, is_boolean=False)[offset]))


def _fetch(memory: Memory, address: Expr) -> None:
    options = (tirx.IntImm("int32", n) for n in (0, 3, 1))  # It reads data, into the first level.
    pointer = tirx.reinterpret("handle", address)
    memory.kernel.emit(
        tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.prefetch", pointer, *options))
    )
