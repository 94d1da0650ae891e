"""Finds the TFLite models in MediaPipe's `.task` archives and in LiteRT-LM's `.litertlm` files."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np

from ..errors import ModelError, UnsupportedError, ensure
from . import archives
from .flatbuffer import Field, Table

Load: TypeAlias = Callable[[], memoryview]
"""Gives a model's bytes. They are a view of the bundle, unless it has compressed them."""

_LITERTLM = b"LITERTLM"
_MOST_MEMBERS = 10_000
_DEEPEST = 3  # archives within archives


def is_tflite(data: bytes | memoryview) -> bool:
    return bytes(data[4:8]) == b"TFL3"


def is_bundle(data: memoryview) -> bool:
    """Whether it starts as a bundle does. It may still hold no model."""
    return not is_tflite(data) and (
        bytes(data[:8]) == _LITERTLM or bool(archives.SIGNATURE.match(data))
    )


def models(data: memoryview) -> dict[str, Load]:
    """List a bundle's models by name, in its own order. An archive may have none."""
    is_litertlm = bytes(data[:8]) == _LITERTLM
    found: dict[str, Load] = {}
    limits = archives.Limits(_MOST_MEMBERS)
    for name, load in _sections(data) if is_litertlm else _archived_models(data, limits):
        found[f"{name}#{len(found)}" if name in found else name] = load
    ensure(found or not is_litertlm, "it is a .litertlm file without a TFLite model")
    return found


_HEADER = {
    "Root": {"sections": Field(1)},
    "Sections": {"objects": Field(0)},
    "Section": {
        "items": Field(0),
        "begin": Field(1, np.dtype("uint64"), 0),
        "end": Field(2, np.dtype("uint64"), 0),
        "type": Field(3, np.dtype("uint8"), 0),
    },
    "Item": {"key": Field(0), "type": Field(1, np.dtype("uint8"), 0), "value": Field(2)},
    "String": {"value": Field(0)},
}
_MODEL_SECTION, _STRING_ITEM = 3, 9


def _sections(data: memoryview) -> list[tuple[str, Load]]:
    """List a `.litertlm` file's sections.

    After the magic come the version and the end of a flatbuffer that lists them.
    """
    ensure(len(data) >= 32, "it is a damaged .litertlm file: it is truncated")
    major, end = struct.unpack_from("<I12xQ", data, len(_LITERTLM))
    if major != 1:
        raise UnsupportedError(f"it is a .litertlm file of version {major}, and not 1")
    try:
        ensure(32 < end <= len(data), "its header lies outside the file")
        listing = Table(data[32:end], _HEADER.__getitem__, "Root").child("sections", "Sections")
        ensure(not listing or listing.count("objects") <= _MOST_MEMBERS, "too many sections")
        sections = enumerate(listing.children("objects", "Section") if listing else ())
        return [_section(data, *pair) for pair in sections if pair[1]["type"] == _MODEL_SECTION]
    except ModelError as error:
        cause = str(error).removeprefix("it is truncated or damaged: ")
        raise ModelError(f"it is a damaged .litertlm file: {cause}") from None


def _section(data: memoryview, position: int, section: Table) -> tuple[str, Load]:
    """A model goes by its `model_type`, such as `tf_lite_prefill_decode`."""
    begin, end, name = section["begin"], section["end"], f"section_{position}"
    ensure(begin < end <= len(data), f"section {position} lies outside the file")
    ensure(section.count("items") <= 100, f"section {position} has too many items")
    for item in section.children("items", "Item"):
        if item["key"] == "model_type" and item["type"] == _STRING_ITEM:
            value = item.child("value", "String")
            name = (value and value["value"]) or name
    return name, lambda: data[begin:end]


def _archived_models(
    data: memoryview, limits: archives.Limits, depth: int = 1
) -> Iterator[tuple[str, Load]]:
    """Walk a ZIP archive and those within it."""
    ensure(depth <= _DEEPEST, f"it has archives nested more than {_DEEPEST} deep")
    archive = archives.Archive(data, limits)
    for member in archive.members:
        head, load = archive.head(member, 8), partial(archive.contents, member)
        if is_tflite(head):
            yield member.filename, load
        elif archives.SIGNATURE.match(head):
            for name, inner in _archived_models(load(), limits, depth + 1):
                yield f"{member.filename}/{name}", inner
