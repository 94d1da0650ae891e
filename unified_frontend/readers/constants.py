"""Turns the inputs that `constants=` names into weights."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ..errors import FrontendError
from ..ir import (
    Array,
    Builder,
    Dim,
    EntryGraph,
    Spec,
    Symbolic,
    TensorType,
    Value,
    dims,
    ops,
    types,
)
from ..ir.rewrite import Rewriter
from ..ir.signature import grouped, respecified


def with_constants(graph: EntryGraph, constants: Mapping[str, Array]) -> EntryGraph:
    """Turn inputs into weights, whose shapes also fix the sizes that other inputs share."""
    inputs = grouped(graph.inputs, graph.body.params)
    fixed = {parts[0]: spec for spec, parts in inputs if spec.name in constants}
    if not fixed:
        return graph
    sizes: dict[Symbolic, Dim] = {}
    for value, spec in fixed.items():
        for dim, size in zip(value.shape, constants[spec.name].shape, strict=False):
            if isinstance(dim, Symbolic) and dim.is_symbol:
                sizes.setdefault(dim, size)
    rewriter = Rewriter(dims.Substitution(sizes))
    with Builder().active() as builder:
        arguments = [
            _weight(fixed[x], rewriter.retype(x.type), constants[fixed[x].name])
            if x in fixed
            else Value(rewriter.retype(x.type))
            for x in graph.body.params
        ]
        results = rewriter.inline(graph.body, *arguments)
        body = builder.finish([x for x in arguments if not x.is_constant], results)
    left = tuple(spec for spec in graph.inputs if spec.name not in constants)
    return replace(
        graph,
        body=body,
        inputs=respecified(left, body.params),
        outputs=respecified(graph.outputs, body.results),
        pinned=graph.pinned | builder.inspected,
    )


def _weight(spec: Spec, type: TensorType, array: Array) -> Value:
    if spec.part_count > 1:
        raise FrontendError(f"constants= gives {spec}, but only a plain tensor can be a weight")
    array = types.from_raw(array, type.dtype)
    if (given := TensorType(array.dtype, array.shape)) != type:
        raise FrontendError(f"constants= gives {spec.name!r} {given}, but it must be {type}")
    return ops.weight(spec.name, type, lambda: array)
