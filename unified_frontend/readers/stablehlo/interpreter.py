"""Walks a module's operations through their rules, inlining every call."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from jaxlib.mlir import ir

from ...errors import ensure, located
from ...ir import DType, Origin, Value, ops
from ...library import stablehlo
from ...library.rules import Parameters, Rule
from ..inlining import ensure_inlinable
from ..translation import UNKNOWN, Translation, known
from . import quantized
from .attributes import declared_type, for_rule, leaves
from .module import Function, Literal, Module, Operation, ParsedBlock
from .table import operator

Environment: TypeAlias = dict[ir.Value, Sequence[Value]]
"""The tensors of each MLIR value; see `leaves`."""


@dataclass(frozen=True)
class MlirScope:
    environment: Environment = field(default_factory=dict)
    path: str = ""
    """The labels of the calls and operations around it, each followed by a slash."""
    is_named: bool = True
    """Whether its tensors belong to the graph's own body, so that `outputs=` can name them."""


@dataclass
class Body(stablehlo.Body):
    """A region or a function, as a function of tensors."""

    interpreter: Interpreter
    block: ParsedBlock
    scope: MlirScope
    was_run: bool = False

    def __call__(self, *arguments: Value) -> Sequence[Value]:
        self.was_run = True
        return known(self.interpreter.run(self.block, arguments, self.scope))

    @property
    def dtypes(self) -> list[DType]:
        arguments = self.block.arguments
        return [
            declared_type(leaf).dtype for argument in arguments for leaf in leaves(argument.type)
        ]

    @property
    def invariants(self) -> list[bool]:
        """Tell which of its tensors the body returns unchanged, in the same place."""
        columns = zip(self.block.arguments, self.block.returned, self.block.widths, strict=True)
        return [taken == given for taken, given, width in columns for _ in range(width)]

    def survey(self) -> None:
        if not self.was_run:
            self.interpreter.run(self.block, [UNKNOWN] * sum(self.block.widths), self.scope)


@dataclass(frozen=True)
class Site(stablehlo.Site):
    """What a rule may need of its operation besides operands and attributes."""

    regions: Sequence[Body]
    """The operator's own regions, and then the functions that it names."""
    interpreter: Interpreter
    operation: Operation
    path: str

    def body_of(self, function: Function) -> Body:
        return Body(self.interpreter, function.body, MlirScope({}, self.path, is_named=False))

    def survey(self) -> None:
        for region in self.regions:
            region.survey()


class Interpreter:
    def __init__(self, module: Module, translation: Translation) -> None:
        self.module, self.translation = module, translation
        self.weights: dict[Literal, Value] = {
            literal: ops.weight(name, literal.type, literal.load)
            for name, literal in module.weights.items()
        }
        self.tensors: dict[str, Value] = {}
        """What `outputs=` can name."""
        self._wanted = {*(translation.options.outputs or ())}

    def run_entry(self, entry: Function, arguments: Sequence[Value]) -> Sequence[Value]:
        ensure_inlinable(entry.body, lambda block: map(self.module.blocks_of, block.operations))
        return self.run(entry.body, arguments, MlirScope())

    def run(
        self, block: ParsedBlock, arguments: Sequence[Value], scope: MlirScope
    ) -> Sequence[Value]:
        ensure(len(arguments) == sum(block.widths), "a function gets another number of arguments")
        _bind(scope.environment, block.arguments, block.widths, arguments)
        for operation in block.operations:
            results = self._step(operation, scope)
            _bind(scope.environment, operation.results, operation.widths, results)
        return [x for value in block.returned for x in scope.environment[value]]

    def _step(self, operation: Operation, scope: MlirScope) -> Sequence[Value]:
        label, count = scope.path + operation.label, sum(operation.widths)
        if self._wanted and self._wanted <= self.tensors.keys():
            return [UNKNOWN] * count
        names = [label] if count == 1 else [f"{label}#{i}" for i in range(count)]
        origin = Origin(operation.name, label)
        site = self._site(operation, replace(scope, path=f"{label}/"))
        if operation.refusal:
            self.translation.refuse(origin, operation.refusal)
            site.survey()
            results: Sequence[Value] = [UNKNOWN] * count
        else:
            inputs = [x for value in operation.operands for x in scope.environment[value]]
            # A call's results already have names inside it, which keep the order of the model.
            shown = names if scope.is_named and operation.name != "func.call" else [""] * count
            results = self._apply(origin, site, inputs, shown)
        if scope.is_named:
            self.tensors.update(zip(names, results, strict=True))
        return results

    def _site(self, operation: Operation, scope: MlirScope) -> Site:
        regions = [Body(self, block, replace(scope, is_named=False)) for block in operation.regions]
        is_named = scope.is_named and operation.name in ("func.call", "stablehlo.composite")
        for function in self.module.callees(operation):
            regions.append(Body(self, function.body, MlirScope({}, scope.path, is_named)))
        return Site(operation.declared, regions, True, self, operation, scope.path)

    def _apply(
        self, origin: Origin, site: Site, inputs: Sequence[Value], names: Sequence[str]
    ) -> Sequence[Value]:
        rule, attributes = self._rule(site)
        results = self.translation.apply(origin, rule, inputs, attributes, names, site, site.survey)
        with located(origin), self.translation.builder.translating(origin):
            pairs = zip(results, site.operation.declared, strict=True)
            return [x if x is UNKNOWN else type.settle(x) for x, type in pairs]

    def _rule(self, site: Site) -> tuple[Rule | None, Mapping[str, Any]]:
        """The user's rule or the table's. A composite is first tried as what it is named."""
        name, attributes = site.operation.name, dict(site.operation.attributes)
        attributes.pop("called_computations", None)
        if name == "stablehlo.composite":
            inner, own = attributes["name"], attributes.get("composite_attributes", {})
            if custom := self.translation.custom_rule(inner):
                return custom, own
            if inner.startswith("chlo.") and attributes.get("version") == 1:
                rule = operator.find(inner)
                if rule and not Parameters.of(rule).unknown(own):
                    return rule, own
        if custom := self.translation.custom_rule(name, name.removeprefix("custom_call @")):
            return custom, attributes
        rule = operator.find(name)
        if rule and any(map(any, site.operation.quantizations)):
            rule = quantized.adapted(rule, site.operation, site)
        return rule, for_rule(attributes)


def _bind(
    environment: Environment,
    values: Sequence[ir.Value],
    widths: Sequence[int],
    tensors: Sequence[Value],
) -> None:
    remaining = iter(tensors)
    for value, width in zip(values, widths, strict=True):
        environment[value] = list(itertools.islice(remaining, width))
