"""How a function nests its arrays in containers, as the pytrees of JAX and PyTorch do."""

from __future__ import annotations

import json
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from itertools import compress
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

Key: TypeAlias = "str | float | tuple[Key, ...] | None"


@dataclass(frozen=True)
class Tree:
    kind: str
    """`leaf`, `none`, `constant`, `tuple`, `list`, `dict`, `ordered_dict`, or else `custom`."""
    children: tuple[Tree, ...] = ()
    keys: tuple[Key, ...] = ()
    """One for each child of a dictionary, or of a class that names them. A leaf has the name of
    its input or output, and a constant has the value that the export fixed.
    """
    label: str = ""
    """Containers with one label have the same class and the same static data, such as keys."""
    static: str | None = None
    """A class's static data as `live_static` or `stored_static` gives it, if it can be compared."""

    def leaves(self) -> list[Tree]:
        return [self] if self.kind == "leaf" else [x for y in self.children for x in y.leaves()]

    def named(self, names: Iterator[str]) -> Tree:
        if self.kind == "leaf":
            return replace(self, keys=(next(names),))
        return replace(self, children=tuple(child.named(names) for child in self.children))

    def only(self, names: Container[Key]) -> Tree:
        """Drop the other leaves, and the containers that held nothing else."""

        def stays(child: Tree) -> bool:
            leaves = child.leaves()
            return not leaves or any(leaf.keys[0] in names for leaf in leaves)

        if self.kind in ("leaf", "constant"):
            return self if stays(self) else Tree("none")
        kept = [stays(child) for child in self.children]
        children = tuple(child.only(names) for child in compress(self.children, kept))
        return replace(self, children=children, keys=tuple(compress(self.keys, kept)))


def plain_key(key: Any) -> Key:
    """A dictionary's key as a file can hold it. An object of any other class becomes its text."""
    if key is None or isinstance(key, bool):
        return key
    if isinstance(key, tuple):
        return tuple(map(plain_key, key))
    if isinstance(key, Integral | float):
        return int(key) if isinstance(key, Integral) else float(key)
    return str.__str__(key) if isinstance(key, str) else str(key)


def torch_label(name: str, child_count: int) -> str:
    """The label of a class that is registered with PyTorch's pytrees under this name."""
    return f"torch:{child_count}:{name}"


def live_static(data: Any) -> str | None:
    """Describe what a registered class keeps beside its children, if that is plain data."""
    try:
        return f"json:{json.dumps(data, sort_keys=True)}"
    except (TypeError, ValueError):
        return None


def stored_static(data: bytes) -> str | None:
    """Describe the same as `Exported.serialize()` writes it. Equal objects may pickle otherwise."""
    return None if data.startswith(b"\x80") else f"bytes:{data.hex()}"


class Trees(NamedTuple):
    arguments: Tree
    """A pair of the positional ones and the named ones."""
    result: Tree
