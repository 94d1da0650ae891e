"""Takes a call's arrays out of their containers, and puts its results into theirs."""

from __future__ import annotations

import contextlib
import json
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..errors import InputError, listed
from ..ir.trees import Key, Tree, Trees, live_static, plain_key, stored_static, torch_label
from .inputs import is_collection, reusable

_Make: TypeAlias = Callable[[list[Any]], Any]
"""A container, from its children."""

_DICTS = ("dict", "ordered_dict")
_PLAIN = (int, float, str)


class _Opened(NamedTuple):
    """An object of a named tuple or of a class that is registered with JAX or PyTorch."""

    children: list[Any]
    make: _Make
    static: tuple[str | None, ...]
    """The object's static data, in each of the forms that `Tree.static` may have."""
    steps: Sequence[str]
    """How JAX names each child, such as `.mean`. It is empty if they go by position."""


class NestedCall:
    """A result gets the class of an argument that had the same class when it was exported.

    So a training step returns its optimizer's state as it was given. Any other is a tuple.
    """

    def __init__(self, trees: Trees, positional: Sequence[Any], named: Mapping[str, Any]) -> None:
        self._result, self._makers = trees.result, dict[Any, list[_Opened]]()
        self._keys: dict[Any, dict[Key, Any]] = {}
        """The arguments' own keys, for those that a file holds only as text."""
        self._factories: dict[str, Any] = {}
        self.inputs: dict[str, Any] = {}
        by_position, by_name = trees.arguments.children
        self._take(by_position, tuple(positional), "args")
        self._take(by_name, named, "kwargs")

    def result(self, outputs: Iterator[Any]) -> Any:
        return self._build(self._result, outputs)

    def _take(self, tree: Tree, value: Any, path: str) -> None:
        if tree.kind == "leaf":
            self.inputs[str(tree.keys[0])] = reusable(value)
            return
        if tree.kind == "constant":
            if not isinstance(value, _PLAIN) or value != tree.keys[0]:
                raise InputError(f"{path} must be {tree.keys[0]!r}, which the export has fixed")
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
        if tree.kind in _DICTS and isinstance(value, Mapping):
            return self._values(tree, value, path)
        if tree.kind == "custom" and (opened := _opened(value)):
            if not _is_alike(tree, opened):
                raise InputError(
                    f"{path} is a {type(value).__name__} with other fields, keys or static data "
                    "than it was exported with, or with another order of them"
                )
            self._makers.setdefault(_structure(tree), []).append(opened)
            return opened.children
        if tree.kind == "custom" and tree.keys and isinstance(value, Mapping):
            return self._values(tree, value, path)
        if tree.kind not in ("none", "dict") and is_collection(value):
            return [*value]
        others = {"none": "None", "custom": "of the class that it was exported with"}
        wanted = others.get(tree.kind, f"a {tree.kind.removeprefix('ordered_')}")
        raise InputError(f"{path} is {type(value).__name__}, but must be {wanted}")

    def _values(self, tree: Tree, value: Mapping[Any, Any], path: str) -> list[Any]:
        """Take a dictionary's values by their keys, whatever order it has."""
        wanted = {*tree.keys}
        # Older files hold every key but an integer as text.
        own = {plain if (plain := plain_key(key)) in wanted else str(key): key for key in value}
        if missing := [str(key) for key in tree.keys if key not in own]:
            raise InputError(f"{path} lacks {listed(missing)}")
        if strangers := [str(key) for key in own if key not in wanted]:
            raise InputError(f"{path} has {listed(strangers)}, which is not wanted")
        if not len(value) == len(own) == len(tree.keys):
            raise InputError(f"{path} has keys that print alike, so they cannot be told apart")
        self._keys[tree.keys] = own
        if isinstance(value, defaultdict) and tree.label:
            self._factories[tree.label] = value.default_factory
        return [value[own[key]] for key in tree.keys]

    def _build(self, tree: Tree, outputs: Iterator[Any]) -> Any:
        children = [self._build(child, outputs) for child in tree.children]
        match tree.kind:
            case "leaf":
                return next(outputs)
            case "none":
                return None
            case "constant":
                return tree.keys[0]
            case "list":
                return children
            case "dict" | "ordered_dict" if len({*tree.keys}) == len(tree.keys):
                own = self._keys.get(tree.keys, {})
                items = zip((own.get(key, key) for key in tree.keys), children, strict=True)
                if tree.kind == "ordered_dict":
                    return OrderedDict(items)
                factory = self._factories.get(tree.label)
                return defaultdict(factory, items) if tree.label else dict(items)
            case "custom" if maker := self._maker(tree) or _torch_maker(tree):
                return maker(children)
            case "custom" if tree.keys:
                return dict(zip(tree.keys, children, strict=True))
        return tuple(children)

    def _maker(self, tree: Tree) -> _Make | None:
        """Older files have no labels, so there the outputs' names must show the class's fields."""
        arguments = self._makers.get(_structure(tree), [])
        if tree.label:
            return arguments[0].make if arguments else None
        for position, opened in enumerate(arguments):
            pairs = zip(_first_names(tree), opened.steps, strict=False)
            if all(_has_step(names, step) for names, step in pairs if names):
                return arguments.pop(position).make
        return None


def is_nested(trees: Trees, positional: Sequence[Any], named: Mapping[str, Any]) -> bool:
    """Whether the call has a container where the function has one. No flat call does."""
    by_position, by_name = trees.arguments.children
    pairs = [*zip(by_position.children, positional, strict=False)]
    pairs += [
        (x, named[str(key)])
        for key, x in zip(by_name.keys, by_name.children, strict=True)
        if key in named
    ]
    is_whole = len(pairs) == len(by_position.children) + len(by_name.children)
    return any(
        is_whole if tree.kind == "constant" else tree.kind != "leaf" and _is_container(x)
        for tree, x in pairs
        if tree.kind != "constant" or isinstance(x, _PLAIN)
    )


def _is_container(value: Any) -> bool:
    """A flat call may give a tensor as a list of numbers."""
    if isinstance(value, tuple | list) or (is_collection(value) and _opened(value) is None):
        return any(hasattr(x, "shape") or _is_container(x) for x in value)
    return value is None or isinstance(value, Mapping) or _opened(value) is not None


def _opened(value: Any) -> _Opened | None:
    """A program that has registered a class with JAX or PyTorch has imported that library."""
    if isinstance(value, tuple) and hasattr(value, "_make") and hasattr(value, "_fields"):
        steps = [f".{field}" for field in value._fields]
        return _Opened(list(value), value._make, (live_static(value._fields),), steps)
    return (
        None if type(value) in (tuple, list) else _opened_by_jax(value) or _opened_by_torch(value)
    )


def _opened_by_torch(value: Any) -> _Opened | None:
    pytrees, is_standard = _torch_pytrees(), type(value).__module__ in ("builtins", "collections")
    if is_standard or pytrees is None or type(value) not in pytrees.SUPPORTED_NODES:
        return None
    functions = pytrees.SUPPORTED_NODES[type(value)]
    children, context = functions.flatten_fn(value)
    static = (live_static(context),)
    return _Opened([*children], lambda x: functions.unflatten_fn(x, context), static, ())


def _opened_by_jax(value: Any) -> _Opened | None:
    if (jax := sys.modules.get("jax")) is None:
        return None
    util = jax.tree_util
    pairs, node = util.tree_flatten_with_path(value, is_leaf=lambda x: x is not value)
    if node.node_data() is None:
        return None
    data = node.node_data()[1]
    static = [live_static(data)]
    # JAX has no public way to the function that serializes a class.
    writers = getattr(sys.modules.get("jax._src.export._export"), "serialization_registry", {})
    if type(value) in writers:
        with contextlib.suppress(NotImplementedError):
            static.append(stored_static(bytes(writers[type(value)][1](data))))
    named = (key for (key,), _ in pairs if isinstance(key, util.DictKey | util.GetAttrKey))
    return _Opened([x for _, x in pairs], node.unflatten, tuple(static), [*map(str, named)])


def _torch_pytrees() -> Any:
    return sys.modules.get("torch.utils._pytree")


def _torch_maker(tree: Tree) -> _Make | None:
    """Make a class that this process has registered with PyTorch. No module is imported for it."""
    pytrees, name = _torch_pytrees(), tree.label.removeprefix(torch_label("", len(tree.children)))
    if pytrees is None or name == tree.label or tree.static is None:
        return None
    if (kind := pytrees.SERIALIZED_TYPE_TO_PYTHON_TYPE.get(name)) is None:
        return None
    if hasattr(kind, "_make"):
        return kind._make  # type: ignore[no-any-return]
    if pytrees.SUPPORTED_SERIALIZED_TYPES[kind].from_dumpable_context:
        return None
    context = json.loads(tree.static.removeprefix("json:"))
    return lambda children: pytrees.SUPPORTED_NODES[kind].unflatten_fn(children, context)


def _is_alike(tree: Tree, opened: _Opened) -> bool:
    """Whether nothing shows that an object's children mean other things than the tree's."""
    form = tree.static and tree.static.partition(":")[0]
    if form and any(x and x.startswith(form) and x != tree.static for x in opened.static):
        return False
    if len(opened.steps) != len(tree.children) or form == "json":
        return True
    # JAX names an input by its path, which holds the fields that a file may lack.
    names = _first_names(tree)
    found = [[i for i, step in enumerate(opened.steps) if _has_step(name, step)] for name in names]
    return all(not steps or position in steps for position, steps in enumerate(found))


def _first_names(tree: Tree) -> list[list[str]]:
    """List the name of each child's first array, if it has one."""
    return [[str(leaf.keys[0]) for leaf in child.leaves()[:1]] for child in tree.children]


def _has_step(names: Sequence[str], step: str) -> bool:
    return any(f"{step}{end}" in f"{name}." for name in names for end in ".[")


def _structure(tree: Tree) -> tuple[Any, ...]:
    if tree.label and tree.kind == "custom":
        return tree.label, len(tree.children)
    return tree.kind, tree.keys if tree.kind in _DICTS else (), *map(_structure, tree.children)
