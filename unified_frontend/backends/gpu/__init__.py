"""The portable lowering for a device whose memory the host cannot touch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import tvm
from tvm.s_tir import dlight

from ... import lowering, passes, plan
from ...codegen import scalars
from ...codegen.kernel import OPAQUE, Kernel, Launch
from ...codegen.sequential import sequential_kernel
from ...codegen.tensor_expressions import TensorExpressions
from ...ir import Node, Program, ops, types
from ...lowering.definitions import Expr
from ...lowering.function import Function
from ..portable import PortableBackend
from . import algorithms
from .kernel import DeviceKernel
from .launches import pipeline, scheduled, within_limits
from .rewrites import find_unique_indices, integer_sort_keys, wide_open_convolutions


class GpuBackend(PortableBackend):
    kernel_type: type[Kernel] = DeviceKernel

    def __init__(self, target: Any, *, keeps_attention: bool = True) -> None:
        super().__init__(target)
        self.keeps_attention = keeps_attention
        self._tensor_expressions = TensorExpressions(on_device=True)
        if target.kind.name == "opencl":
            self.longest_name = 240  # PoCL names a file after each kernel

    @staticmethod
    def serves(target: Any) -> bool:
        return "cpu" not in target.keys

    def pipeline(self) -> list[passes.Pass]:
        shared = [*super().pipeline(), find_unique_indices, integer_sort_keys]
        is_cuda = self.target.kind.name == "cuda"
        return [*shared, wide_open_convolutions, passes.fold_constants] if is_cuda else shared

    def keeps(self, node: Node) -> bool:
        return lowering.has_device_operator(node)

    def operator(self, function: Function, node: Node) -> Expr | None:
        return lowering.as_device_operator(function, node)

    def kernel(self, call: plan.Call) -> Launch:
        node = call.node
        if node.op.is_sequential:
            return sequential_kernel(node, DeviceKernel, algorithms.write, in_place=call.in_place)
        launch = self._tensor_expressions(node)
        return self._scheduled(launch) if _misleads_pipeline(node) else launch

    def _scheduled(self, launch: Launch) -> Launch:
        """The kernel with a thread for each element. TVM's pipeline then leaves it alone."""
        function = dlight.gpu.Fallback().apply(launch.function, self.target, False).mod["main"]
        attributes = {"tirx.is_scheduled": True, "op_pattern": OPAQUE}
        function = within_limits(function).without_attr("global_symbol").with_attr(attributes)
        return replace(launch, function=function).unfoldable()

    def lower(self, program: Program, first: Sequence[passes.Pass] = ()) -> tvm.IRModule:
        """Plain `tvm.compile` cannot mend a launch, so those that may need it are scheduled now."""
        module = super().lower(program, first)
        legalized = lowering.legalize_unsafe_launches(module, self.target)
        return module if legalized is None else scheduled(legalized, self.target)

    def build(self, module: tvm.IRModule) -> Any:
        with self.target:
            return tvm.compile(module, self.target, relax_pipeline=pipeline(self.target))


def _misleads_pipeline(node: Node) -> bool:
    """DLight takes only the reductions of Relax's operators, and the host has other C functions."""
    op, is_float = node.op, types.is_float(node.outputs[0].dtype)
    return op.is_reduction or (
        isinstance(op, ops.Elementwise) and op.fn in scalars.C_LIBRARY and is_float
    )
