"""Reads a flatbuffer's tables. The generated accessors are slow, and check no bounds."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ..errors import ModelError
from ..ir import DType


@dataclass(frozen=True)
class Field:
    """A number of type `dtype`, a vector of such, or without a `dtype` a string or any table."""

    slot: int
    dtype: DType | None = None
    default: Any = None
    is_vector: bool = False


Schema: TypeAlias = Callable[[str], Mapping[str, Field]]
"""The fields of each kind of table."""


def span(data: memoryview, start: int, size: int) -> memoryview:
    if start < 0 or start + size > len(data):
        raise ModelError("it is truncated or damaged: an offset points outside the file")
    return data[start : start + size]


def _number(data: memoryview, position: int, format: str) -> Any:
    return struct.unpack(format, span(data, position, struct.calcsize(format)))[0]


def _follow(data: memoryview, reference: int) -> int:
    """Follow the offset that is stored at `reference`."""
    return reference + int(_number(data, reference, "I"))


class Table:
    """`table[name]` is a number, a string or a view of a vector. An absent vector is empty."""

    def __init__(self, data: memoryview, schema: Schema, kind: str, reference: int = 0) -> None:
        self._data, self._schema, self._fields = data, schema, schema(kind)
        self._position = _follow(data, reference)
        layout = self._position - _number(data, self._position, "i")
        count = max(_number(data, layout, "H") // 2 - 2, 0)
        self._offsets = struct.unpack(f"{count}H", span(data, layout + 4, 2 * count))

    def __getitem__(self, name: str) -> Any:
        field, place = self._fields[name], self.position(name)
        if field.dtype is None:
            return self._string(place)
        if field.is_vector:
            elements = span(self._data, *self._vector(place, field.dtype.itemsize))
            return np.frombuffer(elements, field.dtype)
        return field.default if place is None else _number(self._data, place, field.dtype.char)

    def child(self, name: str, kind: str) -> Table | None:
        place = self.position(name)
        return None if place is None else Table(self._data, self._schema, kind, place)

    def children(self, name: str, kind: str) -> list[Table]:
        return [Table(self._data, self._schema, kind, place) for place in self._references(name)]

    def count(self, name: str) -> int:
        """The length of a vector of tables or strings."""
        return len(self._references(name))

    def strings(self, name: str) -> list[str]:
        return list(map(self._string, self._references(name)))

    def unknown_slots(self) -> list[int]:
        """The fields that are set, and newer than any that the schema has."""
        known = max((field.slot for field in self._fields.values()), default=-1)
        return [slot for slot, offset in enumerate(self._offsets) if offset and slot > known]

    def position(self, name: str) -> int | None:
        """Find where the field is stored, if it is set."""
        slot = self._fields[name].slot
        offset = self._offsets[slot] if slot < len(self._offsets) else 0
        return self._position + offset if offset else None

    def _vector(self, reference: int | None, width: int) -> tuple[int, int]:
        """Find where a vector's elements start, and how many bytes they take."""
        if reference is None:
            return 0, 0
        start = _follow(self._data, reference)
        return start + 4, len(span(self._data, start + 4, _number(self._data, start, "I") * width))

    def _references(self, name: str) -> range:
        start, size = self._vector(self.position(name), 4)
        return range(start, start + size, 4)

    def _string(self, reference: int | None) -> str:
        return bytes(span(self._data, *self._vector(reference, 1))).decode(
            errors="backslashreplace"
        )
