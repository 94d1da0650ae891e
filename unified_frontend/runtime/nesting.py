"""Takes a call's arrays out of their containers, and puts its results into theirs."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from ..errors import InputError, listed
from ..ir.trees import Tree, Trees

_Make: TypeAlias = Callable[[list[Any]], Any]
"""A container, from its children."""


class NestedCall:
    """A result of a custom class gets the class of an argument that has its structure.

    So a training step returns its optimizer's state as it was given. Any other is a tuple.
    """

    def __init__(self, trees: Trees, positional: Sequence[Any], named: Mapping[str, Any]) -> None:
        self._result, self._makers = trees.result, dict[Any, list[_Make]]()
        self.inputs: dict[str, Any] = {}
        by_position, by_name = trees.arguments.children
        self._take(by_position, tuple(positional), "args")
        self._take(by_name, named, "kwargs")

    def result(self, outputs: Iterator[Any]) -> Any:
        return self._build(self._result, outputs)

    def _take(self, tree: Tree, value: Any, path: str) -> None:
        if tree.kind == "leaf":
            self.inputs[str(tree.keys[0])] = value
            return
        children = self._children(tree, value, path)
        if len(children) != len(tree.children):
            raise InputError(
                f"{path} has {len(children)} items, but must have {len(tree.children)}"
            )
        keys = tree.keys or range(len(children))
        for key, subtree, child in zip(keys, tree.children, children, strict=True):
            self._take(subtree, child, f"{path}[{key!r}]")

    def _children(self, tree: Tree, value: Any, path: str) -> Sequence[Any]:
        if tree.kind == "none" and value is None:
            return ()
        if tree.kind == "dict" and isinstance(value, Mapping):
            by_key = {key if isinstance(key, int) else str(key): x for key, x in value.items()}
            if missing := [str(key) for key in tree.keys if key not in by_key]:
                raise InputError(f"{path} lacks {listed(missing)}")
            if strangers := [str(key) for key in by_key if key not in tree.keys]:
                raise InputError(f"{path} has {listed(strangers)}, which is not wanted")
            return [by_key[key] for key in tree.keys]
        if tree.kind == "custom" and (opened := _opened(value)):
            self._makers.setdefault(_structure(tree), []).append(opened[1])
            return opened[0]
        if tree.kind in ("tuple", "list", "custom") and isinstance(value, tuple | list):
            return value
        others = {"none": "None", "custom": "of the class that it was exported with"}
        wanted = others.get(tree.kind, f"a {tree.kind}")
        raise InputError(f"{path} is {type(value).__name__}, but must be {wanted}")

    def _build(self, tree: Tree, outputs: Iterator[Any]) -> Any:
        children = [self._build(child, outputs) for child in tree.children]
        match tree.kind:
            case "leaf":
                return next(outputs)
            case "none":
                return None
            case "list":
                return children
            case "dict":
                return dict(zip(tree.keys, children, strict=True))
            case "custom" if makers := self._makers.get(_structure(tree)):
                return makers.pop(0)(children)
        return tuple(children)


def is_nested(trees: Trees, positional: Sequence[Any], named: Mapping[str, Any]) -> bool:
    """Whether the call has a container where the function has one. No flat call does."""
    by_position, by_name = trees.arguments.children
    pairs = [*zip(by_position.children, positional, strict=False)]
    pairs += [
        (x, named[str(key)])
        for key, x in zip(by_name.keys, by_name.children, strict=True)
        if key in named
    ]
    return any(tree.kind != "leaf" and _is_container(x) for tree, x in pairs)


def _is_container(value: Any) -> bool:
    """A flat call may give a tensor as a list of numbers."""
    if isinstance(value, tuple | list):
        return any(hasattr(x, "shape") or _is_container(x) for x in value)
    return value is None or isinstance(value, Mapping) or _opened(value) is not None


def _opened(value: Any) -> tuple[list[Any], _Make] | None:
    """Only JAX knows the classes that were registered with it, and a program with one has JAX."""
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return list(value), value._make
    if (jax := sys.modules.get("jax")) is None or type(value) in (tuple, list):
        return None
    children, node = jax.tree_util.tree_flatten(value, is_leaf=lambda x: x is not value)
    return None if node.node_data() is None else (children, node.unflatten)


def _structure(tree: Tree) -> tuple[Any, ...]:
    return tree.kind, tree.keys if tree.kind == "dict" else (), *map(_structure, tree.children)
