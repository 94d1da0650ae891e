"""Walks the operators of a subgraph, and keeps what each tensor has become."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

from ...errors import ModelError, ensure
from ...ir import Origin, Value, ops
from .. import ordering
from ..inlining import ensure_inlinable
from ..translation import UNKNOWN, Translation, known
from . import table
from .batches import Batch
from .entry import Entry
from .model import Operator, Subgraph, item
from .tensors import Tensor
from .variables import Variable


class Reader:
    """One entry point of a model, with the subgraphs that it runs."""

    def __init__(
        self,
        chosen: Entry,
        translation: Translation,
        dispatch: Callable[[Site], None],
        batch: Batch,
    ) -> None:
        model, entry, self._member = chosen.model, chosen.subgraph, chosen.member
        ensure_inlinable(entry, lambda subgraph: map(model.callees, subgraph.operators))
        self.model, self.entry, self.translation = model, entry, translation
        self.dispatch = dispatch
        """Translates one operator, and puts its results in the frame."""
        self.batch = batch
        self.variables: dict[object, Variable] = {}
        self.is_initializing = False
        self.surveyed: set[Subgraph] = set()
        self.weights: dict[Tensor, Value] = {}
        """The weights, which are made outside every region so that each exists once."""
        self._is_stateful: dict[Subgraph, bool] = {}
        self._visit(entry)
        has_siblings = len(translation.options.entries) > 1
        self.assigns = has_siblings or any(map(self.changes_state, entry.operators))
        """Whether a call may change any resource variable. If not, they are all weights."""

    def _visit(self, subgraph: Subgraph) -> None:
        for tensor in subgraph.tensors:
            if tensor.is_constant and not tensor.refusal and tensor.type_name != "RESOURCE":
                self.weights[tensor] = ops.weight(tensor.name, tensor.type, tensor.load)
        for operator in subgraph.operators:
            for callee in self.model.callees(operator):
                if callee not in self._is_stateful:
                    self._visit(callee)
        self._is_stateful[subgraph] = any(
            op.name in table.STATES or self.changes_state(op) for op in subgraph.operators
        )

    def variable(self, key: Hashable, name: str, tensor: Tensor | None = None) -> Variable:
        key = self._member, key  # the models of a bundle share no variables
        return self.variables.setdefault(key, Variable(self.translation, name, key, tensor))

    def changes_state(self, operator: Operator) -> bool:
        callees = [] if operator.name == "CALL_ONCE" else self.model.callees(operator)
        return operator.name == "ASSIGN_VARIABLE" or any(map(self._is_stateful.get, callees))

    def run(
        self, subgraph: Subgraph, inputs: Sequence[Any], wanted: Sequence[Tensor] | None = None
    ) -> list[Any]:
        ensure(len(inputs) == len(subgraph.inputs), "a subgraph gets the wrong number of inputs")
        frame = Frame(self, subgraph, dict(zip(subgraph.inputs, inputs, strict=True)))
        wanted, operators = subgraph.outputs if wanted is None else wanted, subgraph.operators
        reads = [filter(None, op.inputs) for op in operators]
        has_effect = [op.name == "CALL_ONCE" or self.changes_state(op) for op in operators]
        always = compress(range(len(operators)), has_effect)
        for position in ordering.needed(reads, [op.outputs for op in operators], wanted, always):
            self.dispatch(Site(frame, operators[position]))
        return [frame.value(tensor) for tensor in wanted]


@dataclass
class Frame:
    """One run of a subgraph. A tensor is a `Value`, a `Variable` or `UNKNOWN`."""

    reader: Reader
    subgraph: Subgraph
    values: dict[Tensor, Any]

    def value(self, tensor: Tensor, *, as_variable: bool = False) -> Any:
        if tensor in self.values:
            return self.values[tensor]
        if tensor in self.reader.weights:
            return self.reader.weights[tensor]
        if tensor.refusal:
            self.reader.translation.refuse(Origin("a tensor", tensor.name), tensor.refusal)
            return UNKNOWN
        if tensor.is_variable:
            variable = self.reader.variable(tensor, tensor.name, tensor)
            return variable if as_variable else variable.read(tensor)
        if tensor.type.size == 0:
            return ops.full(tensor.shape, 0, tensor.dtype)
        raise ModelError(f"nothing computes the tensor {tensor.name!r}")

    def sibling(self, position: int) -> Value:
        tensor = item(self.subgraph.tensors, position, "tensor")
        value = self.values.get(tensor, self.reader.weights.get(tensor))
        if not isinstance(value, Value):
            raise ModelError("the scales of a weight's blocks are missing")
        return value


@dataclass
class Site:
    """An operator that is being translated."""

    frame: Frame
    operator: Operator

    @property
    def reader(self) -> Reader:
        return self.frame.reader

    @property
    def output(self) -> Tensor:
        ensure(self.operator.outputs, "it has no output")
        return self.operator.outputs[0]

    def input(self, position: int) -> Tensor:
        tensor = self.operator.inputs[position]
        assert tensor is not None
        return tensor

    def call(self, index: int, *inputs: Any) -> Sequence[Any]:
        """Inline a subgraph."""
        subgraph = self.reader.model.subgraph(index)
        results = self.reader.run(subgraph, inputs)
        self.reader.surveyed.add(subgraph)
        return known(results)

    def survey(self) -> None:
        """Find what is unsupported in the subgraphs of an operator that cannot be translated."""
        for subgraph in self.reader.model.callees(self.operator):
            if subgraph not in self.reader.surveyed:
                self.reader.surveyed.add(subgraph)
                self.reader.run(subgraph, [UNKNOWN] * len(subgraph.inputs))
