"""Relax's own operators, for TVM to schedule on any target."""

from __future__ import annotations

from typing import Any

from ... import lowering, passes
from ...ir import Node
from ...lowering.function import Expr, Function
from ..backend import Backend
from .layers import gather_layers


class PortableBackend(Backend):
    @staticmethod
    def serves(target: Any) -> bool:
        return True

    def pipeline(self) -> list[passes.Pass]:
        return [
            *passes.CANONICALIZE,
            passes.keep_compressed,
            passes.absorb,
            passes.block_long_sums,
            gather_layers,
            *passes.legalize(keeps=lowering.has_operator),
            passes.fold_constants,
        ]

    def operator(self, function: Function, node: Node) -> Expr | None:
        return lowering.as_operator(function, node)
