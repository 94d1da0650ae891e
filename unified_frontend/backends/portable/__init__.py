"""Relax's own operators, for TVM to schedule on any target."""

from __future__ import annotations

from typing import Any

from ... import lowering, passes
from ...ir import Node
from ...lowering.definitions import Expr
from ...lowering.function import Function
from ..backend import Backend
from .attention import multi_head_attention
from .chains import join_chains, rescales
from .checks import defer_checks
from .contractions import byte_contractions, standard_operands, takes_bytes
from .layers import gather_layers, plain_reductions


class PortableBackend(Backend):
    keeps_attention = True
    """Whether attention stays one operator, for a library to take."""

    @staticmethod
    def serves(target: Any) -> bool:
        return True

    def pipeline(self) -> list[passes.Pass]:
        return [
            *passes.CANONICALIZE,
            *([passes.quantized_contractions] if takes_bytes(self.target) else []),
            passes.keep_compressed,
            *([multi_head_attention] if self.keeps_attention else []),
            passes.absorb,
            passes.expose_long_sums,
            passes.block_long_sums,
            gather_layers,
            byte_contractions(self.target),
            defer_checks,
            *passes.legalize(keeps=lambda node: self.keeps(node) or rescales(node)),
            plain_reductions,
            standard_operands,
            passes.fold_constants,
            join_chains,
        ]

    def keeps(self, node: Node) -> bool:
        """Whether a composite stays whole, to become a Relax operator."""
        return lowering.has_operator(node)

    def operator(self, function: Function, node: Node) -> Expr | None:
        return lowering.as_operator(function, node)
