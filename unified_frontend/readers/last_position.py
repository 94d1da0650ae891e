"""Cuts outputs to their last position, for `last_position=`. `slice_early` then spares the work."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..errors import FrontendError, listed
from ..ir import Builder, EntryGraph, Program, Spec, Value, ops
from ..ir.rewrite import Rewriter
from ..ir.signature import grouped

_AXIS = -2  # as in logits of [batch, positions, vocabulary]


def with_last_position(program: Program, names: Sequence[str]) -> Program:
    outputs = [*dict.fromkeys(x.name for graph in program.entries.values() for x in graph.outputs)]
    if strangers := [name for name in names if name not in outputs]:
        raise FrontendError(
            f"last_position= names {listed(strangers)}, but the outputs are {listed(outputs)}"
        )
    return program.map(lambda graph: _cut(graph, names))


def _cut(graph: EntryGraph, names: Sequence[str]) -> EntryGraph:
    body, specs, outputs = graph.body, list[Spec](), list[Value]()
    with Builder().active() as builder:
        results = iter(Rewriter().inline(body, *body.params, is_shared=True))
        for spec, parts in grouped(graph.outputs, results):
            if spec.name in names:
                spec, parts = _last(spec, parts)
            specs.append(spec)
            outputs += parts
        body = builder.finish(body.params, [*outputs, *results])
    return replace(graph, body=body, outputs=tuple(specs))


def _last(spec: Spec, parts: Sequence[Value]) -> tuple[Spec, list[Value]]:
    x = parts[0]
    if len(parts) > 1 or x.rank < 2 or spec.scale_axis == x.rank + _AXIS:
        raise FrontendError(f"last_position= needs a tensor [..., positions, features], not {spec}")
    length = x.shape[_AXIS]
    ops.require_at_least(length, 1, f"{spec.name!r} is empty, so it has no last position")
    shape = (*spec.shape[:_AXIS], 1, spec.shape[-1])
    return replace(spec, shape=shape), [ops.slice_axis(x, _AXIS, length - 1, 1)]
