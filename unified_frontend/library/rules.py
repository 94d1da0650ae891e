"""How an operator of any format is translated: by a rule, which is a plain function.

    @operator("LeakyRelu")
    def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value: ...

- Its positional parameters are the operator's inputs, and its keywords are the attributes. An
  attribute that it has no keyword for is refused.
- The keyword `site` is no attribute. It gets the reader's `Site`: what the file says of the
  operator besides, such as its declared results and its subgraphs.
- Every argument is checked against its annotation. An input that may be omitted allows `None`.
- It returns one result or a sequence of them.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar, get_type_hints

from typeguard import CollectionCheckStrategy, TypeCheckError, check_type

from ..errors import ModelError, UnsupportedError, ensure, listed
from ..ir import Value, ops, types

Rule: TypeAlias = Callable[..., Any]
R = TypeVar("R", bound=Rule)
T = TypeVar("T")

_OPTIONAL_VALUE = Value | None
_LONG = 64
"""In an attribute that is longer than this, only one item of each type is checked."""


class Rules:
    """A table of operators. It starts with the rules of those that it `extends`."""

    def __init__(self, *extends: Rules) -> None:
        self.versions: dict[str, dict[int, Rule]] = defaultdict(dict)
        """Each operator's rules, by the version from which they hold."""
        for table in extends:
            self.versions.update((name, dict(rules)) for name, rules in table.versions.items())

    def __call__(self, *names: str, since: int = 0) -> Callable[[R], R]:
        def register(rule: R) -> R:
            for name in names:
                assert since not in self.versions[name], f"{name} has two rules"
                self.versions[name][since] = rule
            return rule

        return register

    def find(self, name: str, version: int = 0) -> Rule | None:
        rules = self.versions.get(name, {})
        reached = [since for since in rules if since <= version]
        return rules[max(reached)] if reached else None


def unary(function: Callable[[Value], Value]) -> Rule:
    def rule(x: Value) -> Value:
        return function(x)

    return rule


def binary(function: Callable[[Value, Value], Value]) -> Rule:
    def rule(a: Value, b: Value) -> Value:
        return function(a, b)

    return rule


def choose(options: Mapping[Any, T], key: str | int, name: str) -> T:
    """What the value of an attribute stands for."""
    if key not in options:
        raise UnsupportedError(f"{name}={key!r}")
    return options[key]


def widened(x: Value) -> Value:
    """Short floats as float32, so that a formula is rounded only once."""
    return ops.cast(x, types.accumulator(x.dtype))


def with_rank(x: Value, *ranks: int) -> Value:
    ensure(x.rank in ranks, f"{x.type} must have rank {' or '.join(map(str, ranks))}")
    return x


def plus(x: Value, bias: Value | None) -> Value:
    return x if bias is None else x + bias


@dataclass(frozen=True)
class Parameters:
    """What a rule takes."""

    signature: inspect.Signature
    annotations: Mapping[str, Any]
    attributes: frozenset[str]
    takes_site: bool
    takes_any_attribute: bool

    @staticmethod
    @lru_cache(maxsize=2048)
    def of(rule: Rule) -> Parameters:
        signature, annotations = inspect.signature(rule), get_type_hints(rule)
        parameters, takes_site = signature.parameters.values(), "site" in annotations
        keywords = frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        attributes = keywords - {"site"} if takes_site else keywords
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        return Parameters(signature, annotations, attributes, takes_site, takes_any)

    def unknown(self, attributes: Iterable[str]) -> list[str]:
        if self.takes_any_attribute:
            return [name for name in attributes if name == "site" and self.takes_site]
        return [name for name in attributes if name not in self.attributes]

    def check(self, inputs: Iterable[object], keywords: Mapping[str, object]) -> None:
        try:
            bound = self.signature.bind(*inputs, **keywords)
        except TypeError as error:
            raise ModelError(f"its inputs or attributes do not fit: {error}") from None
        for name, argument in bound.arguments.items():
            kind = self.signature.parameters[name].kind
            if kind is not inspect.Parameter.VAR_KEYWORD:
                for value in argument if kind is inspect.Parameter.VAR_POSITIONAL else [argument]:
                    _check(name, value, self.annotations.get(name, Any))


def _check(name: str, value: object, annotation: Any) -> None:
    if type(value) is annotation or (type(value) is Value and annotation == _OPTIONAL_VALUE):
        return
    if isinstance(value, tuple) and len(value) > _LONG and {*map(type, value)} <= {int, float, str}:
        value = tuple({type(item): item for item in value}.values())
    try:
        check_type(value, annotation, collection_check_strategy=CollectionCheckStrategy.ALL_ITEMS)
    except TypeCheckError:
        fault = "missing" if value is None else "of the wrong kind"
        raise ModelError(f"its {name!r} is {fault}") from None


def refuse_attributes(names: Iterable[str]) -> None:
    if names := list(names):
        which = f" {names[0]!r}" if len(names) == 1 else f"s {listed(names)}"
        raise UnsupportedError(f"the attribute{which}")


def call(
    rule: Callable[..., T],
    inputs: Iterable[object],
    attributes: Mapping[str, object],
    site: object = None,
) -> T:
    """Apply a rule to what a file gives, once that is seen to fit."""
    parameters, inputs = Parameters.of(rule), list(inputs)
    refuse_attributes(parameters.unknown(attributes))
    keywords = {**attributes, "site": site} if parameters.takes_site else attributes
    parameters.check(inputs, keywords)
    return rule(*inputs, **keywords)


def delegate(rule: Callable[..., T], /, *inputs: object, **attributes: object) -> T:
    """Apply another rule to attributes that the calling rule has not looked at."""
    return call(rule, inputs, attributes)


def as_results(returned: Any) -> list[Any]:
    return list(returned) if isinstance(returned, list | tuple) else [returned]
