"""Goes through the nodes of a graph, a subgraph or a function, and finds the rule for each."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto, helper

from ...errors import ModelError, UnsupportedError, ensure, located
from ...ir import Array, Dim, Origin, TensorType, Value, ops
from ...library.rules import Rule, refuse_attributes
from .. import ordering
from ..translation import UNKNOWN, Skipped, Translation, known, refusing
from . import functions
from .boundary import BranchInput
from .forks import Fork, Forks
from .reads import names_of, read_by, subgraphs
from .table import Site, operator
from .tensors import Storage, declared_shape, tensor_type, text
from .value_kinds import Item, Unusable


class Attribute(NamedTuple):
    proto: AttributeProto
    scope: OnnxScope
    """The scope in which it was written, where a subgraph finds its names."""

    def value(self) -> Any:
        proto, storage = self.proto, self.scope.storage
        match proto.type:
            case AttributeProto.GRAPH:
                return Body(proto.g, self.scope)
            case AttributeProto.TENSOR:
                return storage.loader(proto.t)()
            case AttributeProto.SPARSE_TENSOR:
                return storage.dense(proto.sparse_tensor)
            case AttributeProto.STRING:
                return text(proto.s)
            case AttributeProto.STRINGS:
                return tuple(map(text, proto.strings))
        ensure(proto.type != AttributeProto.UNDEFINED, f"the attribute {proto.name!r} has no type")
        value = helper.get_attribute_value(proto)
        return tuple(value) if isinstance(value, list) else value


@dataclass
class Body:
    """A subgraph. Calling it adds its nodes to the region that is being built."""

    graph: GraphProto
    outer: OnnxScope
    was_run: bool = False

    def __call__(self, *arguments: Item) -> Sequence[Item]:
        count = len(self.graph.input)
        ensure(len(arguments) == count, f"a subgraph of {count} inputs gets {len(arguments)}")
        results = known(self._run(arguments))
        ensure(all(item is not None for item in results), "an output of a subgraph is missing")
        return results

    def survey(self) -> None:
        if not self.was_run:
            self._run([UNKNOWN] * len(self.graph.input))

    def _run(self, arguments: Sequence[Item]) -> Sequence[Item]:
        self.was_run = True
        scope = replace(self.outer.nested(), is_main=False)
        scope.add_initializers(self.graph)
        scope.items.update(zip(names_of(self.graph.input), arguments, strict=True))
        return scope.run(self.graph.node, names_of(self.graph.output))

    def declared_rank(self, position: int) -> int:
        inputs = self.graph.input[position : position + 1]
        return sum(len(declared_shape(info.type.tensor_type) or ()) for info in inputs)


@dataclass(frozen=True)
class OnnxScope:
    translation: Translation
    storage: Storage
    opsets: Mapping[str, int]
    local_functions: Mapping[tuple[str, str, str], FunctionProto]
    forks: Forks
    items: MutableMapping[str, Any] = field(default_factory=dict)
    sizes: MutableMapping[str, Dim] = field(default_factory=dict)
    """What each name of a size stands for, from the inputs that have been read so far."""
    is_main: bool = True
    arguments: Mapping[str, Attribute] = field(default_factory=dict)
    """The attributes of the function call that this scope is in."""
    callers: tuple[Origin, ...] = ()

    def nested(self) -> OnnxScope:
        """A scope whose own names are not seen from this one."""
        return replace(self, items=ChainMap({}, self.items), sizes=ChainMap({}, self.sizes))

    def runs(self, body: GraphProto | FunctionProto) -> Iterator[list[GraphProto | FunctionProto]]:
        """Yield each node's subgraphs and function, as often as each is translated."""
        for node in body.node:
            yield subgraphs(node.attribute) * (1 + _stacks_rows(node)) + self._callees(node)

    def _callees(self, node: NodeProto) -> list[Any]:
        function = self._local_function(node)
        return [function, *subgraphs(function.attribute_proto)] if function else []

    def add_initializers(self, graph: GraphProto, stored: Mapping[int, memoryview] = {}) -> None:
        """Add a graph's initializers: as weights for the main graph, and else as literals.

        If several have one name, the last counts, as in ONNX Runtime.
        """
        for position, tensor in enumerate(graph.initializer):
            name = text(tensor.name)
            try:
                type, load = tensor_type(tensor), self.storage.loader(tensor, stored.get(position))
                self.items[name] = self._constant(name, type, load)
            except UnsupportedError as error:
                self.items[name] = Unusable(str(error), Origin("an initializer", name))
        for sparse in graph.sparse_initializer:
            name, array = text(sparse.values.name), self.storage.dense(sparse)
            self.items[name] = self._constant(
                name, TensorType(array.dtype, array.shape), array.view
            )

    def _constant(self, name: str, type: TensorType, load: Callable[[], Array]) -> Item:
        return ops.weight(name, type, load) if self.is_main else ops.Constant(type, load)()

    def run(self, nodes: Sequence[NodeProto], wanted: Sequence[str]) -> list[Item]:
        """Translate the nodes that the wanted names need."""
        nodes = _without_repeated_constants(nodes)
        writes = [[text(name) for name in node.output if name] for node in nodes]
        defined = set(self.items) if self.is_main else set()
        for node, names in zip(nodes, writes, strict=True):
            for name in names:
                replaces_weight = node.op_type == "Constant" and _is_weight(self.items.get(name))
                ensure(name not in defined or replaces_weight, f"{name!r} is defined twice")
                defined.add(name)
        order = ordering.needed([list(read_by(node)) for node in nodes], writes, wanted)
        return self._run_in_order([nodes[position] for position in order], wanted)

    def _run_in_order(self, nodes: Sequence[NodeProto], wanted: Sequence[str]) -> list[Item]:
        position = 0
        while position < len(nodes):
            try:
                self._translate(nodes[position])
                position += 1
            except Fork as fork:
                rest = partial(self._run_forked, nodes[position:], wanted)
                try:
                    results = self.forks.follow(fork, rest, is_last=self.is_main)
                except Skipped:
                    return [UNKNOWN] * len(wanted)
                if results is not None:
                    found = iter(results)
                    return [next(found) if name else self._lookup(name) for name in wanted]
        return [self._lookup(name) for name in wanted]

    def _run_forked(self, nodes: Sequence[NodeProto], wanted: Sequence[str]) -> Sequence[Item]:
        results = known(self.nested()._run_in_order(nodes, [*filter(None, wanted)]))
        ensure(all(item is not None for item in results), "an output is missing")
        return results

    def _lookup(self, name: str) -> Any:
        if not name:
            return None
        if name not in self.items:
            raise ModelError(f"nothing defines {name!r}")
        item = self.items[name]
        if isinstance(item, Unusable):
            self.translation.refuse(item.origin, item.reason)
            return UNKNOWN
        return item.under_its_names(self.sizes) if isinstance(item, BranchInput) else item

    def _translate(self, node: NodeProto) -> None:
        domain, name, outputs = _domain(node.domain), text(node.op_type), _listed(node.output)
        label = text(node.name) or next(filter(None, outputs))
        label = f"{self.callers[-1].name}/{label}" if self.callers else label
        origin = Origin(f"{domain}.{name}" if domain else name, label)
        with located(origin):
            inputs = [*map(self._lookup, _listed(node.input))]
            attributes = dict(self._attributes(node))
            try:
                values = {key: attribute.value() for key, attribute in attributes.items()}
                rule = self._rule(node, origin, attributes)
            except UnsupportedError as error:
                values, inputs, rule = {}, [], refusing(str(error))

        def survey() -> None:
            for body in (value for value in values.values() if isinstance(value, Body)):
                body.survey()
            if function := self._local_function(node):
                self._call(function, node, origin, attributes, [UNKNOWN] * len(function.input))

        names, site = outputs if self.is_main else [""] * len(outputs), Site(len(outputs))
        results = self.translation.apply(origin, rule, inputs, values, names, site, survey)
        self.items.update(zip(outputs, results, strict=True))

    def _attributes(self, node: NodeProto) -> Iterator[tuple[str, Attribute]]:
        for proto in node.attribute:
            if not proto.ref_attr_name:
                yield text(proto.name), Attribute(proto, self)
            elif proto.ref_attr_name in self.arguments:
                yield text(proto.name), self.arguments[proto.ref_attr_name]

    def _local_function(self, node: NodeProto) -> FunctionProto | None:
        return self.local_functions.get((_domain(node.domain), node.op_type, node.overload))

    def _rule(
        self, node: NodeProto, origin: Origin, attributes: Mapping[str, Attribute]
    ) -> Rule | None:
        """The user's rule, the model's function, our own rule, or the standard's function."""
        domain, name = _domain(node.domain), text(node.op_type)
        if custom := self.translation.custom_rule(origin.operator, f"{domain}::{name}", name):
            return custom
        if function := self._local_function(node):
            return lambda *inputs, **_: self._call(function, node, origin, attributes, inputs)
        opset = self.opsets.get(domain, 1 if domain else None)
        if opset is None:
            raise ModelError("the model imports no standard opset: it may be truncated")
        if reason := functions.refusal(domain, name, opset):
            raise UnsupportedError(reason)
        if rule := operator.find(origin.operator, opset):
            return rule
        schema = functions.schema(domain, name, opset)
        if schema is None or not functions.has_body(schema):
            return None

        def expand(*inputs: Item | None, **_: Any) -> Sequence[Item]:
            protos = {key: attribute.proto for key, attribute in attributes.items()}
            body = functions.standard_body(schema, node, protos, inputs)
            return replace(self, local_functions={})._call(body, node, origin, attributes, inputs)

        return expand

    def _call(
        self,
        function: FunctionProto,
        node: NodeProto,
        origin: Origin,
        attributes: Mapping[str, Attribute],
        inputs: Sequence[Item | None],
    ) -> Sequence[Item]:
        ensure(len(inputs) <= len(function.input), "it has more inputs than its function")
        defaults = {proto.name: Attribute(proto, self) for proto in function.attribute_proto}
        if not any(item is UNKNOWN for item in inputs):  # a survey refuses only inner nodes
            refuse_attributes(sorted(attributes.keys() - defaults.keys() - {*function.attribute}))
        names = [*map(text, function.input)]
        scope = replace(
            self,
            opsets={**self.opsets, **opsets_of(function.opset_import)},
            items=dict.fromkeys(names) | dict(zip(names, inputs, strict=False)),
            is_main=False,
            arguments={**defaults, **attributes},
            callers=(*self.callers, origin),
        )
        pairs = zip(function.output, node.output, strict=False)
        return scope.run(function.node, [text(own) if asked else "" for own, asked in pairs])


def _without_repeated_constants(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """ONNX Runtime takes `Constant` nodes for further initializers, of which the last counts."""
    nodes = list(nodes)
    last = {tuple(node.output): node for node in nodes if node.op_type == "Constant"}
    return [n for n in nodes if n.op_type != "Constant" or last[tuple(n.output)] is n]


def _is_weight(item: object) -> bool:
    return isinstance(item, Value) and item.is_constant


def _domain(name: str | bytes) -> str:
    return "" if name == "ai.onnx" else text(name)


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def local_functions_of(
    protos: Iterable[FunctionProto],
) -> dict[tuple[str, str, str], FunctionProto]:
    return {(_domain(proto.domain), proto.name, proto.overload): proto for proto in protos}


def _listed(names: Iterable[str]) -> list[str]:
    """List the names, without the omitted ones at the end."""
    listed = [*map(text, names)]
    while listed and not listed[-1]:
        listed.pop()
    return listed


def _stacks_rows(node: NodeProto) -> bool:
    """Whether a loop stacks rows, so that its body is traced once more to see them."""
    carried = len(node.input[2:])
    return node.op_type == "Scan" or (node.op_type == "Loop" and len(node.output) > carried)
