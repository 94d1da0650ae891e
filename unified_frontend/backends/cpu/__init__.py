"""Kernels that are tuned for a named CPU."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from ... import passes, plan
from ...codegen.arguments import Arguments, structure_of
from ...codegen.kernel import Launch
from ...codegen.tensor_expressions import TensorExpressions
from ...ir import Algorithm, ops
from ..backend import Backend
from . import kernels
from .kernels.sequential import sequential_kernel
from .processor import Cpu
from .rewrites.contractions import standard_contractions
from .rewrites.fusion import fuse
from .rewrites.hashes import unroll_hashes
from .rewrites.integer_contractions import integer_contractions
from .rewrites.masks import trust_masked_keys
from .rewrites.panels import compressed_panels
from .rewrites.repeats import repeats_as_broadcasts
from .rewrites.requantize import requantize_passes
from .rewrites.rows import long_rows
from .rewrites.selection import partial_sorts, vector_selection
from .rewrites.sharing import share_kernels
from .rewrites.short_floats import wide_convolutions, wide_matmuls
from .rewrites.siblings import merge_siblings
from .rewrites.stacks import indexed_matmuls
from .rewrites.subpixel import subpixel_convolutions
from .rewrites.tables import byte_tables


class CpuBackend(Backend):
    def __init__(self, target: Any, *, threaded: bool = True, is_native: bool = False) -> None:
        """With `is_native`, the kernels become routines, and not parts of a Relax module."""
        super().__init__(target)
        self.cpu = Cpu.of(target, threaded=threaded)
        self._tensor_expressions = TensorExpressions(as_bits=is_native)
        self._written: dict[Hashable, tuple[Launch, Arguments]] = {}

    @staticmethod
    def serves(target: Any) -> bool:
        is_named = target.attrs.get("mcpu") or target.attrs.get("mattr")
        return target.kind.name == "llvm" and bool(is_named)

    def pipeline(self) -> list[passes.Pass]:
        return [
            *passes.CANONICALIZE,
            passes.quantized_contractions,
            passes.keep_compressed,
            compressed_panels(self.cpu),
            indexed_matmuls,
            passes.recognize_attention,
            trust_masked_keys,
            passes.cache_updates_as_scatters,
            passes.absorb,
            passes.channels_last,
            passes.block_long_sums,
            subpixel_convolutions,
            wide_convolutions,
            integer_contractions(self.cpu),
            *requantize_passes(self.cpu),
            partial_sorts,
            vector_selection,
            repeats_as_broadcasts,
            unroll_hashes,
            *passes.legalize(keeps=kernels.has_kernel),
            byte_tables,
            standard_contractions,
            passes.fold_constants,
            merge_siblings,
            passes.fold_constants,
            wide_matmuls,
            long_rows,
            fuse(kernels.is_anchor, self.cpu),
            share_kernels,
        ]

    def kernel(self, call: plan.Call) -> Launch:
        structure = structure_of(call)
        if structure.key not in self._written:
            launch = self.write_kernel(call)
            arguments = Arguments.of(structure, launch.operands, launch.sizes)
            self._written[structure.key] = launch, arguments
        launch, arguments = self._written[structure.key]
        operands, sizes = arguments.at(structure)
        return replace(launch, operands=operands, sizes=sizes)

    def write_kernel(self, call: plan.Call) -> Launch:
        op = call.node.op
        if isinstance(op, Algorithm):
            return kernels.algorithm(call.node, self.cpu)
        if op.is_sequential:
            return sequential_kernel(call.node, self.cpu, in_place=call.in_place)
        return kernels.fused(op, self.cpu) if isinstance(op, ops.Fused) else super().kernel(call)
