"""Splits complex tensors into their real and imaginary parts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ..errors import UnsupportedError
from ..ir import Array, Builder, DType, EntryGraph, Node, Op, Region, TensorType, Value, ops, types
from ..ir.printer import describe
from ..ir.rewrite import Rewriter
from ..ir.tracing import current
from ..library import complex_parts
from ..library.complex_parts import Parts
from .pipeline import graph_pass


def is_real(node: Node) -> bool:
    return not any(map(_is_complex, (*node.inputs, *node.outputs)))


@graph_pass(ensures=[is_real])
def split_complex(graph: EntryGraph) -> EntryGraph:
    """No complex type is left. A complex parameter or result gets a last axis of two."""
    body = graph.body
    values = (*body.params, *(value for node in body.walk() for value in node.outputs))
    if not any(map(_is_complex, values)):
        return graph
    splitter = _Splitter()

    def main(*params: Value) -> list[Value]:
        pairs = zip(body.params, params, strict=True)
        arguments = [splitter.unpacked(new) if _is_complex(old) else new for old, new in pairs]
        results = splitter.inline(body, *arguments)
        return [ops.stack(splitter.parts[x], -1) if _is_complex(x) else x for x in results]

    with Builder().active() as builder:
        region = builder.region(main, [_packed_type(param.type) for param in body.params])
    return replace(graph, body=region)


def _is_complex(x: Value | TensorType) -> bool:
    return types.is_complex(x.dtype)


def _part(dtype: DType) -> DType:
    return np.zeros((), dtype).real.dtype


def _packed_type(type: TensorType) -> TensorType:
    return TensorType(_part(type.dtype), (*type.shape, 2)) if _is_complex(type) else type


def _packed(array: Array) -> Array:
    return np.stack([array.real, array.imag], -1)


def _split_types(old: Iterable[TensorType]) -> tuple[TensorType, ...]:
    return tuple(
        TensorType(_part(t.dtype), t.shape) for t in old for _ in range(1 + _is_complex(t))
    )


class _Splitter(Rewriter):
    """A complex value is copied as a placeholder, which `parts` maps to two real values."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: dict[Value, Parts] = {}

    def joined(self, real: Value, imag: Value) -> Value:
        shape = ops.broadcast_shapes(real.shape, imag.shape)
        placeholder = Value(TensorType(np.result_type(real.dtype, np.complex64), shape))
        self.parts[placeholder] = Parts(ops.expand(real, shape), ops.expand(imag, shape))
        return placeholder

    def unpacked(self, pairs: Value) -> Value:
        return self.joined(pairs[..., 0], pairs[..., 1])

    def flattened(self, values: Iterable[Value]) -> list[Value]:
        return [part for value in values for part in self.parts.get(value, [value])]

    def grouped(self, old: Iterable[Value], flat: Iterable[Value]) -> list[Value]:
        rest = iter(flat)
        return [self.joined(next(rest), next(rest)) if _is_complex(x) else next(rest) for x in old]

    def region(self, region: Region, order: Sequence[int] = ()) -> Region:
        """`order` says which of the new parameters each part is, if they are not in order."""

        def body(*params: Value) -> list[Value]:
            arguments = self.grouped(region.params, [params[i] for i in order] or params)
            return self.flattened(self.inline(region, *arguments))

        return current().region(body, _split_types(param.type for param in region.params))

    def replace(self, node: Node, inputs: tuple[Value, ...]) -> Value | Sequence[Value] | None:
        if is_real(node):
            return None
        if node.op.regions:
            return self.grouped(
                node.outputs, self._with_regions(node).emit(*self.flattened(inputs))
            )
        result = self._apply(node.op, inputs)
        return self.joined(*result) if isinstance(result, Parts) else result

    def _with_regions(self, node: Node) -> Op:
        op = node.op
        if isinstance(op, ops.Case):
            return self.copy_op(replace(op, results=_split_types(op.results)))
        if isinstance(op, ops.ArgSort) and op.before:  # it takes two elements of each part in turn
            order: list[int] = []
            for key in node.inputs:
                order += [len(order) + i for i in ((0, 2, 1, 3) if _is_complex(key) else (0, 1))]
            return replace(op, before=self.region(op.before, order))
        return self.copy_op(op)

    def _apply(self, op: Op, inputs: Sequence[Value]) -> Parts | Value:
        operands = [self.parts.get(x, x) for x in inputs]
        if isinstance(op, ops.Constant):
            return self.unpacked(op.converted(_packed_type(op.type), _packed)())
        if isinstance(op, ops.Cast):
            return _cast(operands[0], op.dtype)
        if isinstance(op, ops.Elementwise) and op.fn in complex_parts.FUNCTIONS:
            return complex_parts.FUNCTIONS[op.fn](*operands)
        if isinstance(op, ops.Dot | ops.Conv):
            return complex_parts.product(self.parts[inputs[0]], self.parts[inputs[1]], op)
        if not op.is_componentwise:
            raise UnsupportedError(f"{describe(op)} of complex numbers")
        return Parts(
            *(op(*(x[i] if isinstance(x, Parts) else x for x in operands)) for i in (0, 1))
        )


def _cast(x: Parts | Value, dtype: DType) -> Parts | Value:
    real, imag = x if isinstance(x, Parts) else (x, ops.as_value(0, _part(dtype)))
    if types.is_complex(dtype):
        return Parts(ops.cast(real, _part(dtype)), ops.cast(imag, _part(dtype)))
    return ops.cast(real, dtype)
