"""Holds each weight once, and folds the arithmetic on constants."""

from __future__ import annotations

import functools
from dataclasses import replace

from ..ir import EntryGraph, Node, Program, Value, dims, ops, types
from ..ir.builder import materialize
from ..ir.ops.constant_values import constant_key
from ..ir.ops.literals import SMALL
from ..ir.patterns import Rules, made_by, rule
from ..ir.rewrite import rewrite
from .pipeline import Pass, ProgramPass, graph_pass

_ALWAYS_FOLDED = 2**16  # elements


@ProgramPass
def share_weights(program: Program) -> Program:
    """Weights with equal contents become one in all entry points, as does what they fold to."""
    duplicates = program.weights.duplicates

    def shared(node: Node, inputs: tuple[Value, ...]) -> Value | None:
        twin = duplicates.get(node.op) if isinstance(node.op, ops.Constant) else None
        return twin() if twin else None

    return program.map(lambda graph: rewrite(graph, shared)) if duplicates else program


@rule(made_by(ops.Constant, name="weight"))
def _as_literal(weight: ops.Constant) -> Value | None:
    """a weight of one number, or of a few integers → a literal, which folds at once"""
    if weight.name is None:
        return None
    if weight.type.at_most(1):
        return ops.constant(weight.load())
    is_literal = weight.type.at_most(SMALL) and not types.is_float(weight.type.dtype)
    return replace(weight, name=None)() if is_literal else None


inline_small_weights = Pass("inline_small_weights", Rules(_as_literal))


@graph_pass()
def fold_constants(graph: EntryGraph) -> EntryGraph:
    """Each result stays lazy, so that the lowering holds one folded weight at a time.

    Broadcasts are left to the kernels, and so is whatever is much larger than its operands.
    """
    keys: dict[Value, bytes] = {}

    def folded(node: Node, inputs: tuple[Value, ...]) -> Value | None:
        op = node.op
        if (
            len(node.outputs) != 1
            or not node.outputs[0].is_constant
            or isinstance(op, ops.Constant)
        ):
            return None
        (value,) = node.outputs
        (stored,) = dims.as_ints([sum(x.type.size for x in inputs if x.made_by(ops.Constant))])
        is_repeated = isinstance(op, ops.Expand) and not value.type.at_most(1)
        if is_repeated or not value.type.at_most(max(2 * stored, _ALWAYS_FOLDED)):
            return None
        key = constant_key(value, keys)
        return ops.Constant(value.type, functools.partial(materialize, value), key)()

    return rewrite(graph, folded)
