"""How a module nests its arguments and its result, and the names that follow from that."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ...errors import UnsupportedError
from ...ir.trees import Key, Tree, live_static, plain_key, torch_label
from .schema import Exported, Ref, parsing, typed

_KINDS = {
    "builtins.tuple": "tuple",
    "builtins.list": "list",
    "builtins.dict": "dict",
    "collections.OrderedDict": "ordered_dict",
    "collections.defaultdict": "dict",
    "collections.deque": "list",
    "torch.Size": "tuple",
    "torch.fx.immutable_collections.immutable_list": "list",
    "torch.fx.immutable_collections.immutable_dict": "dict",
}
_OUTPUTS = ("user_output", "loss_output")


@dataclass(frozen=True)
class Leaf:
    """An input or an output that is a tensor or a symbolic number."""

    name: str
    """What a caller knows it by."""
    source: str
    """The leaf's name in the graph."""
    path: tuple[Key, ...]


@dataclass(frozen=True)
class Side:
    tree: Tree
    leaves: Sequence[Leaf]


def inputs_of(program: Exported) -> Side:
    """An argument of `forward` keeps its name. PyTorch names what is nested in one, as `past_0`."""
    return _Builder(program, program.user_inputs, is_input=True).side(program.trees[0])


def outputs_of(program: Exported) -> Side:
    """An output under a key or a field is named after its path, and any other after its node."""
    for role in program.outputs:
        if role.kind not in _OUTPUTS and not role.kind.endswith("_mutation"):
            raise UnsupportedError(f"it has an output of the kind {role.kind!r}")
    pairs = zip(program.outputs, program.graph.outputs, strict=True)
    items = [x for role, x in pairs if role.kind in _OUTPUTS]
    return _Builder(program, items, is_input=False).side(program.trees[1])


class _Builder:
    def __init__(self, program: Exported, items: Sequence[Any], *, is_input: bool) -> None:
        self._program, self._is_input = program, is_input
        self._items: Iterator[Any] = iter(items)
        self._leaves: dict[str, Leaf] = {}

    def side(self, text: str) -> Side:
        with parsing("its pytree"):
            tree = self._tree(json.loads(text)[1], ())
            if [*self._items] or (
                self._is_input and [x.kind for x in tree.children] != ["tuple", "dict"]
            ):
                raise ValueError("it does not fit the graph")
        return Side(tree, [*self._leaves.values()])

    def _tree(self, fields: Any, path: tuple[Key, ...]) -> Tree:
        if fields["type"] is None:
            return self._leaf(path)
        name, context, specs = (
            typed(fields["type"], str),
            fields["context"],
            fields["children_spec"],
        )
        kind, is_tuple = _KINDS.get(name, "custom"), name == "collections.namedtuple"
        if is_tuple:
            name, context = context, self._program.tuple_fields.get(context)
        elif isinstance(context, dict):
            context = context.get("dict_context")
        elif isinstance(context, str):
            with contextlib.suppress(ValueError):
                context = json.loads(context)
        keys = _keys(context, len(specs), is_dict=kind.endswith("dict"))
        steps = zip(keys or range(len(specs)), specs, strict=True)
        children = tuple(self._tree(spec, (*path, step)) for step, spec in steps)
        if kind != "custom":
            return Tree(kind, children, keys)
        label = torch_label(name, len(children))
        return Tree(kind, children, () if is_tuple else keys, label, live_static(context))

    def _leaf(self, path: tuple[Key, ...]) -> Tree:
        item = next(self._items, self)
        if not isinstance(item, Ref):
            if not isinstance(item, str | int | float | None):
                raise ValueError("it does not fit the graph")
            return Tree("none") if item is None else Tree("constant", keys=(item,))
        stem = item.name
        if self._is_input:
            path = self._by_argument(path)
            stem = path[0] if len(path) == 1 and isinstance(path[0], str) else stem
        elif any(isinstance(step, str) for step in path):
            stem = "_".join(map(str, path))
        name = stem if stem not in self._leaves else f"{stem}_{len(self._leaves)}"
        while name in self._leaves:
            name += "_"
        self._leaves[name] = Leaf(name, item.name, path)
        return Tree("leaf", keys=(name,))

    def _by_argument(self, path: tuple[Key, ...]) -> tuple[Key, ...]:
        """Start a path with the name of its argument, and not with `args` or `kwargs`."""
        side, first, *rest = path
        names = dict[Key, Key](enumerate(self._program.argument_names) if side == 0 else ())
        return names.get(first, first), *rest


def _keys(context: Any, count: int, *, is_dict: bool) -> tuple[Key, ...]:
    """The keys of a dictionary, or the fields that a registered class lists in its context."""
    if is_dict:
        return tuple(plain_key(tuple(x) if isinstance(x, list) else x) for x in context)
    match context:
        case [list(fields), list()]:  # a dataclass: its fields, and those that are `None`
            context = fields
    are_names = isinstance(context, list) and all(isinstance(x, str) for x in context)
    return tuple(context) if are_names and len(context) == count else ()
