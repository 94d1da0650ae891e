"""The subgraph that a call runs, and the names that its tensors go by."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...errors import FrontendError, check_cut, ensure
from ..source import Source
from .model import Model, Signature, Subgraph, item
from .tensors import Tensor


class Entry:
    def __init__(self, source: Source, key: str | None) -> None:
        self.data = source.data if source.parsed is None else _bytes_of(source.parsed)
        self.model = Model(self.data)
        self.signature = _entry(self.model, key)
        self.subgraph = subgraph = self.model.subgraph(self.signature.subgraph)
        self.inputs = _named(subgraph, subgraph.inputs, self.signature.inputs)
        self.outputs = _named(subgraph, subgraph.outputs, self.signature.outputs)
        ensure(len(dict(self.inputs)) == len(self.inputs), "two of its inputs have one name")

    def results(self, cut: Sequence[str] | None) -> list[tuple[str, Tensor]]:
        """The tensors of these names, or else the outputs."""
        if cut is None:
            return self.outputs
        tensors = {tensor.name: tensor for tensor in self.subgraph.tensors}
        tensors |= self.inputs + self.outputs
        check_cut(cut, tensors)
        return [(name, tensors[name]) for name in cut]


def _bytes_of(parsed: Any) -> memoryview:
    if type(parsed).__name__ != "Model" or not hasattr(parsed, "_tab"):
        raise FrontendError(f"a {type(parsed).__name__} is not a tflite.Model")
    return memoryview(bytes(parsed._tab.Bytes))


def _entry(model: Model, key: str | None) -> Signature:
    """By default the first subgraph. A subgraph that has no signature goes by its own name."""
    unsigned = [Signature(name, i, [], []) for i, name in enumerate(model.subgraph_names)]
    ensure(unsigned, "it has no subgraph")
    for signature in model.signatures + unsigned:
        if signature.subgraph == 0 if key is None else signature.key == key:
            return signature
    raise FrontendError(f"entry= is {key!r}, but it has only {entry_points(model)}")


def entry_points(model: Model) -> list[str]:
    return [signature.key for signature in model.signatures] or list(model.subgraph_names)


def _named(
    subgraph: Subgraph, tensors: Sequence[Tensor], aliases: Sequence[tuple[str, int]]
) -> list[tuple[str, Tensor]]:
    """In the subgraph's order, under the signature's names. One tensor may have several."""
    names: dict[Tensor, list[str]] = {}
    for name, index in reversed(aliases):
        names.setdefault(item(subgraph.tensors, index, "tensor"), []).append(name)
    return [((names.get(tensor) or [tensor.name]).pop(), tensor) for tensor in tensors]
