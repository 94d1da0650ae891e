"""Bounds the stack of a call by the frame sizes that clang records in ELF objects."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping

_FOR_C_LIBRARY = 256  # bytes for memcpy, libm and the compiler's helpers


def stack_bytes(objects: Mapping[str, bytes]) -> int:
    """Nothing is recursive, and no kernel calls another, so a call has each frame at most once."""
    totals = {name: sum(_frames(code)) for name, code in objects.items()}
    kernel = max((total for name, total in totals.items() if name.endswith(".ll")), default=0)
    return kernel + sum(x for name, x in totals.items() if name.endswith(".c")) + _FOR_C_LIBRARY


def _frames(code: bytes) -> Iterator[int]:
    """Each entry of `.stack_sizes` is a function's address, and then its frame size in LEB128."""
    is_wide = code[4] == 2
    header, section = ("<40xQ10x3H", "<I20x2Q") if is_wide else ("<32xI10x3H", "<I12x2I")
    table, step, count, names = struct.unpack_from(header, code)
    sections = [struct.unpack_from(section, code, table + i * step) for i in range(count)]
    for name, start, size in sections:
        if code.startswith(b".stack_sizes\0", sections[names][1] + name):
            data = iter(code[start : start + size])
            for _ in zip(*[data] * (8 if is_wide else 4), strict=True):
                yield _leb128(data)


def _leb128(data: Iterator[int]) -> int:
    byte = next(data)
    return byte if byte < 128 else byte - 128 + 128 * _leb128(data)
