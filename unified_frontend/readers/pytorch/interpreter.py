"""Goes through a graph's nodes, and applies each one's rule or PyTorch's decomposition of it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Sequence
from inspect import Parameter
from typing import Any

import numpy as np

from ...errors import ModelError, UnsupportedError, ensure
from ...ir import Dim, Origin, Symbolic, Value, dims, ops
from ...library.rules import Parameters, Rule, as_results, call
from ..translation import UNKNOWN, Translation, known
from . import effects, formulas, scalars
from .aliasing import Tensor, View, in_memory_order
from .decomposition import decompose
from .scalars import as_tensor
from .schema import Formula, Graph, Meta, Node, Placement, Ref, Size, names_in
from .table import VIEWS, Site

_WITHOUT_EFFECT = ("pin_memory", "non_blocking")
"""Like a `Placement`, these arguments change no element."""
_LAYOUT_QUERIES = ("aten.sym_stride", "aten.sym_storage_offset")
"""Only the file knows how PyTorch lays a tensor out, so their results are the declared ones."""


class TorchScope:
    """The names of one graph, and the values of the file's size symbols."""

    def __init__(
        self, translation: Translation, graph: Graph, outer: TorchScope | None = None
    ) -> None:
        self.translation, self.graph = translation, graph
        self.items: dict[str, Any] = {}
        """Each name stands for a `Tensor`, a number, or `UNKNOWN`."""
        self.values: dict[str, Any] = {}
        """What each node gave before any later write, by the node's name."""
        self.symbols: dict[str, Dim] = dict(outer.symbols) if outer else {}
        self.hints: dict[Symbolic, Dim] = outer.hints if outer else {}
        """Our symbols' values for the example inputs."""
        self._sizes: dict[str, Dim | None] = {}

    def run(self, nodes: Iterable[Node]) -> None:
        """Translate nodes, and put on record those that are refused."""
        for node in nodes:
            names, origin = names_in(node.outputs), Origin(node.operator, node.name)
            results = self.translation.apply(origin, _apply, [self, node], {}, names, None)
            for name, result in zip(names, results, strict=True):
                if result is UNKNOWN:
                    self.items[name] = UNKNOWN
                if result is not None:
                    self.values[name] = result

    def item(self, name: str) -> Any:
        ensure(name in self.items, f"{name!r} is read before it is defined")
        if self.items[name] is None:
            raise UnsupportedError(
                f"reading {name!r}, which concerns only gradients or memory layout"
            )
        return self.items[name]

    def read(self, argument: Any) -> Any:
        """An argument as a rule takes it."""
        match argument:
            case Ref():
                item = self.item(argument.name)
                return item.read() if isinstance(item, Tensor) else item
            case Formula():
                return formulas.evaluate(argument.text, self.symbols.__getitem__)
            case Graph():
                return functools.partial(self._call, argument)
            case np.ndarray():
                return ops.constant(argument)
            case list():
                return [*map(self.read, argument)]
        return argument

    def as_output(self, name: str, result: Any) -> Value:
        """A number as a scalar tensor."""
        is_flag = self.graph.integers.get(name, 0) is None
        return ops.cast(as_tensor(result), bool) if is_flag else as_tensor(result)

    def result(self, output: Any) -> Any:
        """Like `read`, but gives `None` for a result that its rule does not compute."""
        is_left_out = isinstance(output, Ref) and self.items.get(output.name) is None
        return None if is_left_out else self.read(output)

    def size(self, size: Size) -> Dim | None:
        """A declared size, if its formula can be read and its symbols have values."""
        if isinstance(size, int):
            return size
        if self._sizes.get(size.text) is None:
            with contextlib.suppress(formulas.UnreadableError):
                value = self.read(size)
                self._sizes[size.text] = value if isinstance(value, int | Symbolic) else None
        return self._sizes.get(size.text)

    def define(self, declared: Size | None, size: Dim) -> None:
        """Give a symbol of the file its value, if it has none yet."""
        if (symbol := formulas.as_symbol(declared)) and symbol not in self.symbols:
            self.symbols[symbol] = size

    def bind(self, name: str, result: Any, *, read_only: str | None = None) -> None:
        """Name a new tensor or a number. A result that its rule does not compute is `None`."""
        if result is None:
            self.items[name] = None
        elif meta := self.graph.tensors.get(name):
            ensure(isinstance(result, Value), f"{name!r} is no tensor")
            value = self._as_declared(ops.cast(result, meta.dtype), meta)
            self.items[name] = Tensor(value, meta, read_only=read_only)
        else:
            ensure(isinstance(result, scalars.Number), f"{name!r} is no number")
            if name in self.graph.integers:
                result = scalars.as_dim(result)
                self.define(self.graph.integers[name], result)
            self.items[name] = result

    def _bind_view(self, name: str, parent: Tensor, view: View) -> None:
        ensure(name in self.graph.tensors, f"{name!r} is no tensor")
        meta = self.graph.tensors[name]

        def as_declared(x: Value) -> Value:
            return self._as_declared(view(x), meta)

        self.items[name] = Tensor(as_declared(parent.read()), meta, parent, as_declared)

    def _as_declared(self, x: Value, meta: Meta) -> Value:
        """Check a result against the file, and take the file's size formulas where shorter."""
        x = x[0] if not meta.sizes and x.shape == (1,) else x  # see `table.vector`
        ensure(x.rank == len(meta.sizes), f"it gives {x.type}, but declares rank {len(meta.sizes)}")
        return ops.conform(x, [*map(self._shorter, x.shape, meta.sizes)])

    def _shorter(self, ours: Dim, declared: Size) -> Dim:
        """PyTorch knows the sizes' ranges, so its formula is often the simpler one."""
        if isinstance(declared, int):
            return declared
        self.define(declared, ours)
        if (
            isinstance(ours, int)
            or (theirs := self.size(declared)) is None
            or dims.is_signed(theirs)
        ):
            return ours
        return theirs if dims.operation_count(theirs) < dims.operation_count(ours) else ours

    def evaluate(self, node: Node) -> None:
        is_on_numbers = self.graph.tensors.keys().isdisjoint([*node.reads, *names_in(node.outputs)])
        if is_on_numbers and any(self.items.get(name, UNKNOWN) is None for name in node.reads):
            self._store(node, [None] * len(node.outputs))  # It only asserts something of a layout.
            return
        known([*map(self.item, node.reads)])
        name, short = node.operator, node.operator.partition(".")[2]
        spellings = (f"{name}.{node.overload}", name, name.replace(".", "::"), short)
        if custom := self.translation.custom_rule(*spellings):
            self._store(node, self._call_custom(custom, node))
        elif name in _LAYOUT_QUERIES:
            declared = (self.graph.integers.get(x) for x in names_in(node.outputs))
            self._store(node, [None if x is None else self.size(x) for x in declared])
        elif (rule := effects.find_rule(name, node.overload)) is None:
            self._decompose(node)
        elif rule in VIEWS:
            self._call_view(rule, node)
        else:
            inputs, named, site = self._arguments(rule, node)
            self._store(node, as_results(call(rule, inputs, named, site)))
            for key, value in site.updates.items():
                self._tensor(node.argument(key)).write(value)

    def _call_custom(self, rule: Rule, node: Node) -> Sequence[Any]:
        """Tensors go by position, with `None` for one that is left out. All else goes by name."""
        inputs, named = [], {}
        for key, argument in _with_effect(node.arguments):
            if argument is None or self.graph.tensors.keys() & names_in(argument):
                inputs.append(self.read(argument))
            else:
                named[key] = self.read(argument)
        while inputs and inputs[-1] is None:
            inputs.pop()
        return as_results(call(rule, inputs, named))

    def _arguments(self, rule: Rule, node: Node) -> tuple[list[Any], dict[str, Any], Site]:
        given = [(key, self.read(x)) for key, x in _with_effect(node.arguments) if key != "out"]
        count = _positional_count(rule, node)
        inputs = [x for _, x in given[:count]]
        named = {key: x for key, x in given[count:] if x is not None}
        metas = [self.graph.tensors.get(name) for name in names_in(node.outputs)]
        first = self.graph.tensors.get(next(iter(node.reads), ""))
        dynamic = [a for a, n in enumerate(first.sizes if first else ()) if isinstance(n, Formula)]
        return inputs, named, Site([meta.dtype if meta else None for meta in metas], dynamic)

    def _call_view(self, rule: Rule, node: Node) -> None:
        """The rule is applied again whenever its first argument has been written to."""
        (inputs, named, site), names = self._arguments(rule, node), names_in(node.outputs)
        source = self._tensor(node.arguments[0][1] if node.arguments else None)
        is_strided = node.operator.startswith("aten.as_strided")
        if is_strided:  # It addresses the whole memory that its argument lies in.
            offset = named.get("storage_offset", self.read(source.meta.offset))
            ensure(isinstance(offset, int | Symbolic), "its offset is no integer")
            source = source.storage
            named["storage_offset"] = offset - self.read(source.meta.offset)

        @functools.lru_cache(maxsize=1)
        def results(x: Value) -> list[Value]:
            first = in_memory_order(x, source.meta) if is_strided else x
            found = as_results(call(rule, [first, *inputs[1:]], named, site))
            ensure(len(found) == len(names), f"it gives {len(found)} results for {len(names)}")
            return found

        if not effects.is_view(node, self.graph):
            self._store(node, results(source.read()))
            return
        for position, name in enumerate(names):
            self._bind_view(name, source, lambda x, i=position: results(x)[i])  # type: ignore[misc]

    def _tensor(self, argument: Any) -> Tensor:
        item = self.item(argument.name) if isinstance(argument, Ref) else None
        if not isinstance(item, Tensor):
            raise ModelError("it writes to, or is a view of, what is no tensor")
        return item

    def _store(self, node: Node, results: Sequence[Any]) -> None:
        """Name the results, and write those of an in-place operator to their tensors."""
        is_short = names_in(node.outputs[len(results) :])
        ensure(not is_short, f"it gives {len(results)} results for {len(node.outputs)}")
        targets = [self._tensor(Ref(name)) for name in effects.destinations(node)]
        if node.argument("out") is not None and any(0 in x.read().shape for x in targets):
            targets = []  # An empty `out=` is replaced by a tensor of the right size.
        for target, result in zip(targets, results, strict=False):
            target.write(as_tensor(result))
        for position, (output, result) in enumerate(zip(node.outputs, results, strict=False)):
            if isinstance(output, Ref) and position < len(targets):
                self.items[output.name] = targets[position]
            elif isinstance(output, Ref):
                self.bind(output.name, result)

    def _decompose(self, node: Node) -> None:
        operands = {name: self.read(Ref(name)) for name in node.reads}
        found = decompose(node, operands, self.hints)
        inner = TorchScope(self.translation, found.graph, self)
        inner.symbols = found.symbols
        for name, x in operands.items():
            is_tensor = isinstance(item := self.item(name), Tensor)
            inner.items[name] = Tensor(x, found.graph.tensors[name], item) if is_tensor else x
        for step in found.graph.nodes:
            inner.evaluate(step)
        for guard in found.guards:
            message = "PyTorch's decomposition of it holds only for sizes like the example's"
            scalars.require(inner.read(guard), message)
        is_short = names_in(node.outputs[len(found.graph.outputs) :])
        ensure(not is_short, "it declares too many results")
        for output, result in zip(node.outputs, found.graph.outputs, strict=False):
            item = inner.items.get(result.name) if isinstance(result, Ref) else None
            if isinstance(output, Ref) and found.may_alias and isinstance(item, Tensor):
                self._bind_view(output.name, item, lambda x: x)
            elif isinstance(output, Ref):
                self.bind(output.name, inner.result(result))

    def _call(self, graph: Graph, *arguments: Any) -> list[Value]:
        """Run a branch or the body of a loop. Its integers become scalar tensors."""
        inner = TorchScope(self.translation, graph, self)
        ensure(len(arguments) == len(graph.inputs), "a subgraph takes another number of values")
        for parameter, argument in zip(graph.inputs, arguments, strict=True):
            if isinstance(parameter, Ref):
                inner.bind(parameter.name, argument, read_only="an operand of a branch or a loop")
        inner.run(graph.nodes)
        return [*map(as_tensor, known(inner.read(graph.outputs)))]


def _apply(scope: TorchScope, node: Node) -> list[Any]:
    scope.evaluate(node)
    return [scope.result(Ref(name)) for name in names_in(node.outputs)]


def _with_effect(arguments: Sequence[tuple[str, Any]]) -> list[tuple[str, Any]]:
    return [
        (k, x) for k, x in arguments if not isinstance(x, Placement) and k not in _WITHOUT_EFFECT
    ]


def _positional_count(rule: Rule, node: Node) -> int:
    """How many of a node's arguments its rule takes by position."""
    kinds = [parameter.kind for parameter in Parameters.of(rule).signature.parameters.values()]
    takes_all = Parameter.VAR_POSITIONAL in kinds
    return len(node.arguments) if takes_all else kinds.count(Parameter.POSITIONAL_OR_KEYWORD)
