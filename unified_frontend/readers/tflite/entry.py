"""The subgraph that a call runs, and the names that its tensors go by."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from ...errors import FrontendError, check_cut, ensure, located, printable
from .. import bundles
from ..source import Source
from .model import Model, Signature, Subgraph, item
from .tensors import Tensor

_LANGUAGE_MODEL = "tf_lite_prefill_decode"  # the main model of a language model's bundle


class Entry:
    def __init__(self, source: Source, key: str | None) -> None:
        data = source.data if source.parsed is None else _bytes_of(source.parsed)
        members = bundles.models(data) if bundles.is_bundle(data) else {}
        chosen = _in_bundle(members, key) if members else _Choice("", data, Model(data), key)
        self.member, self.data, self.model = chosen.member, chosen.data, chosen.model
        """In a bundle, `member` is the name of the model. `data` is that model alone."""
        self.signature = _entry(self.model, chosen.key)
        self.choices = _choices(_default_first(members), self.member, self.model)
        """What `entry=` can name."""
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


class _Choice(NamedTuple):
    member: str
    data: memoryview
    model: Model
    key: str | None


def _default_first(members: Iterable[str]) -> list[str]:
    return sorted(members, key=lambda name: name.lower() != _LANGUAGE_MODEL)


def _in_bundle(members: Mapping[str, bundles.Load], key: str | None) -> _Choice:
    """`key` is `MODEL`, `MODEL:SIGNATURE`, or a signature that only one of the models has."""

    def opened(member: str, signature: str | None) -> _Choice:
        data = members[member]()
        with located(printable(member)):
            return _Choice(member, data, Model(data), signature)

    if key is None:
        return opened(_default_first(members)[0], None)
    prefixes = ((key[:i], key[i + 1 :]) for i, letter in enumerate(key) if letter == ":")
    for name, signature in ((key, None), *prefixes):
        named = [name] if name in members else [x for x in members if name.lower() in _aliases(x)]
        if len(named) > 1:
            raise FrontendError(f"entry= is {key!r}, which may be any of {named}")
        if named:
            return opened(named[0], signature)
    models = [opened(member, key) for member in members]
    found = [each for each in models if key in _keys(each.model) + each.model.subgraph_names]
    if len(found) == 1:
        return found[0]
    if found:
        named = [f"{each.member}:{key}" for each in found]
        raise FrontendError(f"entry= is {key!r}, which may be any of {named}")
    known = [name for each in models for name in _qualified(each.member, each.model)]
    raise FrontendError(f"entry= is {key!r}, but it has only {known}")


def _aliases(member: str) -> set[str]:
    """A model's name may be given in any case, and without its folder or its suffix."""
    name = member.lower()
    return {x for y in (name, PurePosixPath(name).name) for x in (y, y.removesuffix(".tflite"))}


def _qualified(member: str, model: Model) -> list[str]:
    keys = [signature.key for signature in model.signatures]
    return [f"{member}:{key}" for key in keys] if len(keys) > 1 else [member]


def _choices(members: Sequence[str], chosen: str, model: Model) -> list[str]:
    """A bundle's other models are not opened, so only their names are listed."""
    if len(members) < 2:
        return _keys(model)
    return [x for name in members for x in (_qualified(name, model) if name == chosen else [name])]


def _bytes_of(parsed: Any) -> memoryview:
    if type(parsed).__name__ != "Model" or not hasattr(parsed, "_tab"):
        raise FrontendError(f"a {type(parsed).__name__} is not a tflite.Model")
    return memoryview(bytes(parsed._tab.Bytes))


def _entry(model: Model, key: str | None) -> Signature:
    """Find a signature, by default the first subgraph's.

    A subgraph that has no signature goes by its own name.
    """
    unsigned = [Signature(name, i, [], []) for i, name in enumerate(model.subgraph_names)]
    ensure(unsigned, "it has no subgraph")
    for signature in model.signatures + unsigned:
        if signature.subgraph == 0 if key is None else signature.key == key:
            return signature
    raise FrontendError(f"entry= is {key!r}, but it has only {_keys(model)}")


def _keys(model: Model) -> list[str]:
    return [signature.key for signature in model.signatures] or list(model.subgraph_names)


def _named(
    subgraph: Subgraph, tensors: Sequence[Tensor], aliases: Sequence[tuple[str, int]]
) -> list[tuple[str, Tensor]]:
    """List tensors in the subgraph's order, under the signature's names. One may have several."""
    names: dict[Tensor, list[str]] = {}
    for name, index in reversed(aliases):
        names.setdefault(item(subgraph.tensors, index, "tensor"), []).append(name)
    return [((names.get(tensor) or [tensor.name]).pop(), tensor) for tensor in tensors]
