"""Kernels that are tuned for a named CPU."""

from __future__ import annotations

from typing import Any

import tvm

from ... import lowering, passes, plan
from ...codegen.kernel import Launch
from ...codegen.tensor_expressions import TensorExpressions
from ...ir import Algorithm, Array, Program, ops
from ...system import progress
from ..backend import Backend, Executable
from . import kernels
from .processor import Cpu
from .rewrites.fusion import fuse
from .rewrites.integer_products import integer_products
from .rewrites.masks import trust_masked_keys
from .rewrites.panels import compressed_panels
from .rewrites.products import standard_products
from .rewrites.requantize import rectified_requantize, short_requantize
from .rewrites.rows import long_rows
from .rewrites.selection import partial_sorts, vector_selection
from .rewrites.sharing import share_kernels
from .rewrites.short_floats import wide_convolutions, wide_products
from .rewrites.siblings import merge_siblings
from .rewrites.subpixel import subpixel_convolutions
from .rewrites.tables import byte_tables
from .tvm_pipelines import build


class CpuBackend(Backend):
    def __init__(self, target: Any, *, threaded: bool = True) -> None:
        super().__init__(target, threaded=threaded)
        self.cpu = Cpu.of(target, threaded=threaded)
        self._tuned = kernels.TunedKernels(self.cpu)
        self._tensor_expressions = TensorExpressions(with_routines=True)

    @staticmethod
    def serves(target: Any) -> bool:
        is_named = target.attrs.get("mcpu") or target.attrs.get("mattr")
        return target.kind.name == "llvm" and bool(is_named)

    def pipeline(self) -> list[passes.Pass]:
        return [
            *passes.CANONICALIZE,
            passes.quantized_products,
            passes.keep_compressed,
            compressed_panels(self.cpu),
            passes.recognize_attention,
            trust_masked_keys,
            passes.cache_updates_as_scatters,
            passes.absorb,
            passes.channels_last,
            passes.block_long_sums,
            subpixel_convolutions,
            wide_convolutions,
            integer_products(self.cpu),
            rectified_requantize,
            short_requantize,
            partial_sorts,
            vector_selection,
            *passes.legalize(keeps=kernels.has_kernel),
            byte_tables,
            standard_products,
            passes.fold_constants,
            merge_siblings,
            passes.fold_constants,
            wide_products,
            long_rows,
            fuse(kernels.is_anchor),
            share_kernels,
        ]

    def with_own_state(self, program: Program) -> Program:
        return passes.caches_in_place(program)

    def kernel(self, call: plan.Call) -> Launch:
        op = call.node.op
        if isinstance(op, Algorithm):
            return kernels.algorithm(call.node, self.cpu)
        return self._tuned(op) if isinstance(op, ops.Fused) else super().kernel(call)

    def build(self, module: tvm.IRModule) -> Executable:
        return Executable(build(module, self.target)[0], is_threaded=self.threaded)

    def compile(self, program: Program, parts: int = 1) -> Executable:
        """Kernels are joined into stages, which only this back end's `build` takes."""
        program, weights = self.prepare(program), list[Array]()
        progress.step("Writing kernels and packing weights")
        module = lowering.lower(program, plan.plan_stages, self, weights)
        progress.step("Optimizing the kernels")
        library, *others = build(module, self.target, parts)
        return Executable(library, False, self.threaded, weights, others)
