"""Which rule a node takes, which memory it shares and writes, and so which nodes are needed."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from ...library.rules import Rule
from . import aliasing
from .schema import Graph, Node, names_in
from .table import VIEWS, operator

_RESHAPES = ("reshape", "reshape_as", "flatten", "ravel")
_CONVERSIONS = ("to", "type_as", "contiguous")
_RUNNING_STATISTICS = ("running_mean", "running_var")
_IN_PLACE = re.compile(r"(.*[^_])_|(aten\.__)i(and|or|xor|lshift|rshift)(__)")


def functional(name: str) -> str:
    """The operator that an in-place one is a form of: `aten.add` for `aten.add_`."""
    match = _IN_PLACE.fullmatch(name)
    return "".join(filter(None, match.groups())) if match and "operator." not in name else name


def find_rule(name: str, overload: str) -> Rule | None:
    plain = functional(name)
    for each in (name, plain):
        if rule := operator.find(f"{each}.{overload}") or operator.find(each):
            return rule
    if not name.endswith("_copy"):
        return None
    rule = find_rule(name.removesuffix("_copy"), overload)
    return rule if rule in VIEWS else None


def _may_be_view(node: Node) -> bool:
    """Dropout gives its argument back, except in training."""
    return find_rule(node.operator, node.overload) in VIEWS and not node.argument("train")


def is_view(node: Node, graph: Graph) -> bool:
    """Whether the results share memory with the first argument. PyTorch may decide by strides."""
    name = node.operator.removeprefix("aten.")
    if not _may_be_view(node) or name.endswith("_copy"):
        return False
    if name not in _RESHAPES + _CONVERSIONS:
        return True
    metas = [graph.tensors.get(x) for x in (*node.reads[:1], *names_in(node.outputs))]
    match metas:
        case [old, new] if old and new:
            shares = aliasing.reshapes_in_place if name in _RESHAPES else aliasing.converts_in_place
            return not node.argument("copy") and shares(old, new)
    return False


def destinations(node: Node) -> list[str]:
    """The tensors that get the node's results: those of `out=`, or an in-place operator's first."""
    if (out := node.argument("out")) is not None:
        return names_in(out)
    is_in_place = functional(node.operator) != node.operator
    if not is_in_place or _may_be_view(node):
        return []  # `squeeze_` and the like change a shape, and no element.
    return names_in([value for _, value in node.arguments[:1]])


def _written(node: Node) -> list[str]:
    is_frozen = node.argument("training") is False or node.argument("use_input_stats") is False
    if is_frozen or node.operator.endswith(("no_training", "functional", "no_update")):
        return destinations(node)
    return destinations(node) + names_in([*map(node.argument, _RUNNING_STATISTICS)])


class Effects:
    """A graph's writes, before it is translated. An operator without a rule may be a view."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._bases = graph, dict[str, str]()
        self._writes: dict[Node, set[str]] = {}
        for node in graph.nodes:
            self._writes[node] = set(map(self._base, _written(node)))
            may_share = find_rule(node.operator, node.overload) is None or is_view(node, graph)
            sources = destinations(node) or (
                node.reads[:1] * len(node.outputs) if may_share else []
            )
            pairs = zip(names_in(node.outputs), sources, strict=False)
            self._bases |= {name: self._base(source) for name, source in pairs}
        self.written = set[str]().union(*self._writes.values())
        """The bases that some node writes to."""

    def _base(self, name: str) -> str:
        return self._bases.get(name, name)

    def needed(self, wanted: Collection[str], final: Mapping[str, str]) -> list[Node]:
        """The nodes that some tensors depend on, in the graph's order.

        A name in `final` is an output's, and means that tensor after all writes. Any other means a
        tensor as its node makes it.
        """
        names, kept = {final.get(name, name) for name in wanted}, []
        bases = {self._base(final[name]) for name in wanted if name in final}
        for node in reversed(self._graph.nodes):
            if names.intersection(names_in(node.outputs)) or self._writes[node] & bases:
                kept.append(node)
                names.update(node.reads)
                bases.update(map(self._base, node.reads))
        return kept[::-1]
