"""How a function nests its arrays in containers, as JAX's pytrees do."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple


@dataclass(frozen=True)
class Tree:
    kind: str
    """`leaf`, `none`, `tuple`, `list`, `dict`, or `custom` for any other class."""
    children: tuple[Tree, ...] = ()
    keys: tuple[str | int, ...] = ()
    """A dictionary has one for each child. A leaf has the name of its input or output."""

    def leaves(self) -> list[Tree]:
        return [self] if self.kind == "leaf" else [x for y in self.children for x in y.leaves()]

    def named(self, names: Iterator[str]) -> Tree:
        if self.kind == "leaf":
            return replace(self, keys=(next(names),))
        return replace(self, children=tuple(child.named(names) for child in self.children))

    def only(self, names: Container[str | int]) -> Tree:
        """Without the other leaves, and without the containers that held nothing else."""

        def stays(child: Tree) -> bool:
            leaves = child.leaves()
            return not leaves or any(leaf.keys[0] in names for leaf in leaves)

        if self.kind == "leaf":
            return self if stays(self) else Tree("none")
        kept = [stays(child) for child in self.children]
        children = tuple(child.only(names) for child in compress(self.children, kept))
        return Tree(self.kind, children, tuple(compress(self.keys, kept)))


class Trees(NamedTuple):
    arguments: Tree
    """A pair of the positional ones and the named ones."""
    result: Tree
