"""A model that is cut at each of its tensors, so that a call can replace or disturb any of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..building import Build
from ..ir import MAIN, Array, Builder, Node, Program, Spec, TensorType, Value, ops, types
from ..ir.rewrite import Rewriter
from ..ir.types import BOOL
from ..runtime import Model, RunOptions
from ..tensors import aligned


class CutModel:
    """`tensors` are by name, and computed by the program."""

    def __init__(self, program: Program, tensors: Mapping[str, Value], target: Any) -> None:
        graph, self._names = program.main, [*tensors]
        names = {x: name for name, x in [*tensors.items()][::-1] if x.node and x.type.is_static}
        self._cuts = {name: x for x, name in names.items() if any(graph.body.readers[x])}
        cutter = _Cutter([*self._cuts.values()])
        count = sum(spec.part_count for spec in graph.inputs)
        with Builder().active() as builder:
            results = cutter.inline(graph.body, *graph.body.params)
            shown = [cutter.computed.get(x, cutter.copy_of(x)) for x in tensors.values()]
            added = [cutter.is_apart, *cutter.given.values()]
            params = [*graph.body.params[:count], *added, *graph.body.params[count:]]
            body = builder.finish(params, [*shown, *results[len(results) - len(graph.states) :]])
        takes = (*graph.inputs, *(Spec.of(f"cut {i}", x.type) for i, x in enumerate(added)))
        gives = tuple(Spec.of(name, x.type) for name, x in zip(tensors, shown, strict=True))
        cut = replace(graph, body=body, inputs=takes, outputs=gives, trees=None)
        program = Program({MAIN: cut}, program.states, source=program.source)
        options = RunOptions(threads=1)
        library, _ = Build(target, options).kernel_by_kernel(program)  # a stage of it is too long
        # Its results may be views, which spares copying them. So `_run` aligns the arguments.
        interface = replace(library.interface, needs_alignment=False)
        self._model = Model(replace(library, interface=interface), options)

    def apart(self, given: Mapping[str, Array], inputs: Mapping[str, Any]) -> dict[str, Array]:
        """Each tensor, as its node computes it from these."""
        return self._run(True, given, inputs)

    def together(self, errors: Mapping[str, Array], inputs: Mapping[str, Any]) -> dict[str, Array]:
        """Each tensor, when each node reads the results of the others plus these."""
        return self._run(False, errors, inputs)

    def _run(
        self, is_apart: bool, arrays: Mapping[str, Array], inputs: Mapping[str, Any]
    ) -> dict[str, Array]:
        self._model.reset()
        arguments = [*inputs.values(), np.array(is_apart), *(arrays[name] for name in self._cuts)]
        results = self._model(*(aligned(x) if isinstance(x, np.ndarray) else x for x in arguments))
        return dict(zip(self._names, results, strict=True))


class _Cutter(Rewriter):
    def __init__(self, cuts: Sequence[Value]) -> None:
        super().__init__()
        self.is_apart = Value(TensorType(BOOL, ()))
        self.given = {x: Value(x.type) for x in cuts}
        self.computed: dict[Value, Value] = {}

    def replace(self, node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if not any(x in self.given for x in node.outputs):
            return None
        results = self.copy_op(node.op).emit(*inputs)
        self.computed.update(zip(node.outputs, results, strict=True))
        return [self._cut(x) if x in self.given else self.computed[x] for x in node.outputs]

    def _cut(self, old: Value) -> Value:
        own, given = self.computed[old], self.given[old]
        can_add = old.dtype != BOOL and not types.is_storage_only(old.dtype)
        return ops.where(self.is_apart, given, own + given if can_add else own)
