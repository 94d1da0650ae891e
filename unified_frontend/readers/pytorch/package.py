"""A `.pt2` file: a ZIP archive with a graph for each program, and the raw bytes of its weights.

Its sample inputs, which are a pickle, are never opened.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...errors import FrontendError, ModelError, UnsupportedError, ensure, listed
from ...ir import Array, TensorType, dims
from ..archives import Archive, Limits
from ..buffers import elements
from . import schema

_MOST_MEMBERS = 1_000_000
_GRAPH = re.compile(r"((?!__MACOSX/)(?:.*/)?)models/([^/]+)\.json")


@dataclass(frozen=True)
class Weight:
    """A tensor in a member of the archive. Tied weights are equal."""

    member: str
    meta: schema.Meta


class Package:
    """One of a file's programs, with its weights."""

    def __init__(self, data: memoryview, entry: str | None) -> None:
        self._archive = Archive(data, Limits(_MOST_MEMBERS))
        # An archive that was packed again on Windows may have backslashes.
        self._members = {x.filename.replace("\\", "/"): x for x in self._archive.members}
        self._storages: dict[str, memoryview] = {}
        roots = {x[2]: x[1] for x in map(_GRAPH.fullmatch, self._members) if x}
        is_compiled = any("/data/aotinductor/" in name for name in self._members)
        advice = "it holds AOTInductor's machine code" if is_compiled else "is it packed twice?"
        ensure(roots, f"it has no exported program: {advice}")
        self.entries = list(roots)
        self._name = self.entries[0] if entry is None else entry
        if self._name not in roots:
            raise FrontendError(f"entry= is {entry!r}, but the programs are {listed(roots)}")
        self._root = roots[self._name]
        if self._has("byteorder") and bytes(self._contents("byteorder")) != b"little":
            raise UnsupportedError("it was saved on a big-endian machine")
        self.program = schema.parse(bytes(self._contents(f"models/{self._name}.json")))

    def _has(self, member: str) -> bool:
        return self._root + member in self._members

    def _contents(self, member: str) -> memoryview:
        ensure(self._has(member), f"it is a damaged archive: it lacks {member!r}")
        if member not in self._storages:
            self._storages[member] = self._archive.contents(self._members[self._root + member])
        return self._storages[member]

    @cached_property
    def _weights(self) -> dict[str, Weight | None]:
        """The weights by their names in the module. A pickled one is `None`."""
        found: dict[str, Weight | None] = {}
        for kind in ("weights", "constants"):
            if self._has(pickle := f"data/{kind}/{self._name}.pt"):
                raise UnsupportedError(f"{pickle!r} is a pickle: save it with PyTorch 2.9 or later")
            data = self._contents(member := f"data/{kind}/{self._name}_{kind}_config.json")
            with schema.parsing(repr(member)):
                for name, fields in json.loads(bytes(data))["config"].items():
                    path, meta = f"data/{kind}/{fields['path_name']}", fields["tensor_meta"]
                    is_pickled = fields["use_pickle"]
                    found[name] = None if is_pickled else Weight(path, schema.parse_meta(meta))
        return found

    def weight(self, name: str) -> Weight:
        ensure(name in self._weights, f"it lacks the weight {name!r}")
        if (found := self._weights[name]) is None:
            raise UnsupportedError(
                f"the weight {name!r} is a pickle, as every subclass of Tensor is, and reading it "
                "could run code: export the model with plain tensors"
            )
        return found

    def type_of(self, name: str) -> TensorType:
        """A weight's type, once its elements are seen to be in the file."""
        array = self.array(name)
        return TensorType(array.dtype, array.shape)

    def array(self, name: str) -> Array:
        """A weight as a view of the file."""
        weight = self.weight(name)
        meta, width = weight.meta, weight.meta.dtype.itemsize
        storage = elements(self._contents(weight.member), np.dtype(np.uint8))
        try:
            offset, *strides = (n * width for n in dims.as_ints((meta.offset, *meta.strides)))  # type: ignore[arg-type]
            shape = dims.as_ints(meta.sizes)  # type: ignore[arg-type]
            if 0 in shape:
                return np.zeros(shape, meta.dtype)
            if len(storage) and min((*shape, *strides), default=0) >= 0:
                return np.ndarray(shape, meta.dtype, storage, offset, strides)
        except (TypeError, ValueError, OverflowError):
            pass
        raise ModelError(f"the file does not hold the elements of the weight {name!r}")
