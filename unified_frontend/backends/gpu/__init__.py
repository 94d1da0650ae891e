"""The portable lowering for a device whose memory the host cannot touch."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tvm.s_tir import dlight

from ... import lowering, passes, plan
from ...codegen import scalars
from ...codegen.kernel import OPAQUE, Kernel, Launch
from ...codegen.sequential import sequential_kernel
from ...codegen.tensor_expressions import TensorExpressions
from ...ir import Node, ops, types
from ...lowering.definitions import Expr
from ...lowering.function import Function
from ..portable import PortableBackend
from . import algorithms
from .kernel import DeviceKernel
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
        for_cuda = [wide_open_convolutions, passes.fold_constants] * (
            self.target.kind.name == "cuda"
        )
        return [*super().pipeline(), find_unique_indices, integer_sort_keys, *for_cuda]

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
        """With a thread for each element, and left alone by TVM's pipeline."""
        function = dlight.gpu.Fallback().apply(launch.function, self.target, False).mod["main"]
        attributes = {"tirx.is_scheduled": True, "op_pattern": OPAQUE}
        function = function.without_attr("global_symbol").with_attr(attributes)
        return replace(launch, function=function).unfoldable()


def _misleads_pipeline(node: Node) -> bool:
    """DLight takes only the reductions of Relax's operators, and the host has other C functions."""
    op, is_float = node.op, types.is_float(node.outputs[0].dtype)
    return op.is_reduction or (
        isinstance(op, ops.Elementwise) and op.fn in scalars.C_LIBRARY and is_float
    )
