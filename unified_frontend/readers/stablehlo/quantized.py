"""Runs the ordinary rules on quantized tensors, as the specification defines each operator.

The graph holds a quantized tensor as its integers. Most operators dequantize their operands,
compute, and quantize their results. Those that only move elements keep the integers, and matmuls
sum integers, which is exact.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from ...ir import DType, Value, ops, types
from ...library.rules import Rule, as_results, call
from ...library.stablehlo import Site
from .module import Operation
from .quantized_types import Quantization

Operand: TypeAlias = tuple[Value, Quantization | None]

_AS_STORED = {
    *("bitcast_convert", "case", "composite", "constant", "func.call", "get_dimension_size"),
    *("get_tuple_element", "if", "map", "optimization_barrier", "sort", "tuple", "while"),
}
"""The operators in their bodies have quantized types of their own."""
_MOVEMENTS = {
    *("broadcast", "broadcast_in_dim", "concatenate", "dynamic_broadcast_in_dim", "dynamic_gather"),
    *("dynamic_pad", "dynamic_reshape", "dynamic_slice", "dynamic_update_slice", "gather", "pad"),
    *("real_dynamic_slice", "reshape", "reverse", "select", "slice", "transpose"),
}
_REDUCTIONS = {"reduce", "reduce_window", "scatter", "select_and_scatter"}


def adapted(rule: Rule, operation: Operation, site: Site) -> Rule:
    """The rule for an operation with a quantized operand or result."""
    name, (taken, given) = operation.name.removeprefix("stablehlo."), operation.quantizations
    if name in _AS_STORED or (name in _MOVEMENTS and _are_alike([*taken, *given])):
        return rule

    def in_types(dtypes: Sequence[DType | None]) -> Site:
        pairs = zip(site.results, dtypes, strict=True)
        return replace(site, results=[y if d is None else replace(y, dtype=d) for y, d in pairs])

    def quantized_rule(*inputs: Value, **attributes: Any) -> Sequence[Value]:
        operands = list(zip(inputs, taken, strict=False))
        if name in _REDUCTIONS:
            return as_results(call(rule, _promoted(name, operands, given), attributes, site))
        scale = _scale_of_sums(name, operands, attributes, len(site.result.shape))
        if scale is None:
            reals = [q.dequantized(x) if q else x for x, q in operands]
            results = call(
                rule, reals, attributes, in_types([q.real if q else None for q in given])
            )
        else:
            factors = [q.centered(x) if q else x for x, q in operands]
            wide = np.result_type(factors[0].dtype, factors[1].dtype)
            results = (
                ops.cast(call(rule, factors, attributes, in_types([wide])), scale.dtype) * scale
            )
        return [q.quantized(y) if q else y for y, q in zip(as_results(results), given, strict=True)]

    return quantized_rule


def _are_alike(quantizations: Sequence[Quantization | None]) -> bool:
    """Whether equal integers mean equal numbers, wherever they are in these tensors."""
    present = [q for q in quantizations if q]
    return len({q.spelling for q in present}) == 1 and present[0].axis is None


def _promoted(
    name: str, operands: Sequence[Operand], results: Sequence[Quantization | None]
) -> list[Value]:
    """A body computes in the types of the results, which may be wider than the operands'."""
    targets = [*results, *results]
    if name == "scatter":
        targets.insert(len(results), None)  # its indices
    elif name == "select_and_scatter":
        targets.insert(0, None)  # what it only compares
    return [
        target.quantized(q.dequantized(x)) if q and target and not _are_alike([q, target]) else x
        for (x, q), target in zip(operands, targets, strict=True)
    ]


def _scale_of_sums(
    name: str, operands: Sequence[Operand], attributes: Mapping[str, Any], rank: int
) -> Value | None:
    """Return the scale of the integer sums in a matmul or convolution of quantized tensors."""
    if name not in ("convolution", "dot_general", "dynamic_conv") or attributes.get("algorithm"):
        return None
    (_, left), (kernel, right) = operands[:2]
    if (
        not left
        or not right
        or left.axis is not None
        or max(map(types.bits, (left.stored, right.stored))) > 16
    ):
        return None
    scales = [q.scales.astype(q.real).astype(np.float64) for q in (left, right)]
    scale = ops.constant(scales[0] * scales[1], types.accumulator(left.real))
    if right.axis is None:
        return scale[0]
    axis = _result_axes(name, kernel.rank, rank, attributes).get(right.axis)
    if axis is None:
        return None
    return ops.reshape(scale, [-1 if a == axis else 1 for a in range(rank)])


def _result_axes(
    name: str, kernel_rank: int, rank: int, attributes: Mapping[str, Any]
) -> dict[int, int]:
    """Map the axes of a matmul's or convolution's second operand to those of its result."""
    if name != "dot_general":
        return {
            attributes["kernel_output_feature_dimension"]: attributes["output_feature_dimension"]
        }
    batch, summed = attributes["rhs_batching_dimensions"], attributes["rhs_contracting_dimensions"]
    free = [axis for axis in range(kernel_rank) if axis not in (*batch, *summed)]
    places = [*range(len(batch)), *range(rank - len(free), rank)]
    return dict(zip([*batch, *free], places, strict=True))
