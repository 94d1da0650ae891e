"""Finds the operators that DLight would launch wrongly on a GPU, and turns them into kernels.

TVM's CUDA runtime runs one block for an empty grid, and many of DLight's kernels then read row 0
of an empty tensor. DLight also lays a matmul's batch along an axis of the grid that has room for
65,535 blocks. Nothing in a module can change that later, so such an operator must be scheduled
before the user's `tvm.compile` sees it. Every other operator stays as it is.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, tirx
from tvm.s_tir import dlight

from . import guards

MOST_BLOCKS = 2**16 - 1
"""The limit of a CUDA grid along y and z."""

_TILE = 32  # rows and columns of a matmul in one block
_REDUCTIONS = ("sum", "prod", "max", "min", "nn.softmax", "nn.layer_norm", "nn.rms_norm")
_MOVEMENTS = ("permute_dims", "reshape", "strided_slice", "take", "concat", "nn.pad", "flip")


def legalize_unsafe_launches(module: Any, target: Any) -> Any | None:
    """The module with those operators as kernels, or `None` if all of its launches are safe."""
    legalizer = _Legalizer(module, target)
    with target:
        for name, function in module.functions_items():
            if isinstance(function, relax.Function):
                legalizer.function(name, function)
    return legalizer.builder.get() if legalizer.has_unsafe_launch else None


class _Legalizer:
    def __init__(self, module: Any, target: Any) -> None:
        self.builder, self.has_unsafe_launch = relax.BlockBuilder(module), False
        self._module, self._threads = module, dlight.base.max_threads_per_block(target)
        self._offloads_matmuls = "cublas" in target.attrs.get("libs", ())
        self._reads: Counter[Any] = Counter()
        self._kept: set[Any] = set()
        """The results of the operators that stay."""
        self._fused: set[Any] = set()
        """The results of safe matmuls, and of the elementwise operators that TVM fuses to them."""

    def function(self, name: Any, function: Any) -> None:
        relax.analysis.post_order_visit(function, self._count_reads)
        blocks = [*map(self._block, function.body.blocks)]
        body = self.builder.normalize(relax.SeqExpr(blocks, function.body.body))
        self.builder.update_func(
            name, relax.Function(function.params, body, function.ret_ty, attrs=function.attrs)
        )

    def _count_reads(self, expr: Any) -> None:
        if isinstance(expr, relax.Call | relax.Tuple):
            self._reads.update(expr.args if isinstance(expr, relax.Call) else expr.fields)

    def _block(self, block: Any) -> Any:
        if isinstance(block, relax.DataflowBlock):
            self.builder._begin_dataflow_block()
        else:
            self.builder._begin_binding_block()
        for binding in block.bindings:
            is_call = isinstance(binding, relax.VarBinding) and isinstance(
                binding.value, relax.Call
            )
            if is_call and isinstance(binding.value.op, tvm.ir.Op):
                binding = relax.VarBinding(binding.var, self._call(binding.var, binding.value))
            self.builder.emit_normalized(binding)
        return self.builder._end_block()

    def _call(self, result: Any, call: Any) -> Any:
        name, legalize = call.op.name.removeprefix("relax."), call.op.get_attr("FLegalize")
        if name == "call_tir" and "tirx.is_scheduled" not in self._module[call.args[0]].attrs:
            self.has_unsafe_launch |= not _tests_bounds([*call.ty.shape], self._threads)
        if legalize is None:
            return call
        if self._is_safe(name, result, call):
            self._kept.add(result)
            return call
        self.has_unsafe_launch = True
        arguments = [guards.cast_back(x) if x in self._kept else x for x in call.args]
        call = self.builder.normalize(relax.Call(call.op, arguments, call.attrs, call.ty_args))
        return self.builder.normalize(legalize(self.builder, call))

    def _is_safe(self, name: str, result: Any, call: Any) -> bool:
        shape = [*call.ty.shape]
        if name == "nn.attention":
            batch, rows, heads, width = shape
            keys = call.args[1].ty.shape[1]
            return all(_is_safe_matmul([batch, heads], [rows], n) for n in (keys, width))
        if name in _REDUCTIONS or "_pool" in name:
            return _is_static(shape)
        if name == "matmul":
            first = len(shape) - 2 if call.args[1].ty.ndim > 2 else 0
            is_safe = _is_safe_matmul(shape[:first], shape[first:-1], shape[-1])
            is_fused = is_safe or self._offloads_matmuls
        elif name.startswith("nn.conv"):
            channels = shape.pop(call.attrs.out_layout.index("C"))
            is_matmul = call.attrs.groups == 1 and "transpose" not in name
            is_fused = _is_static(shape) or (is_matmul and _is_safe_matmul([], shape, channels))
        else:
            sources = (x for x in call.args if x in self._fused and self._reads[x] == 1)
            is_fused = name not in _MOVEMENTS and any(
                tvm_ffi.structural_equal(x.ty.shape, call.ty.shape) for x in sources
            )
            if not is_fused:
                return _tests_bounds(shape, self._threads)
        if is_fused:
            self._fused.add(result)
        return is_fused


def _is_static(shape: Sequence[Any]) -> bool:
    return all(isinstance(size, tirx.IntImm) for size in shape)


def _factor(size: Any) -> int:
    """A number that divides the size. On a device, a dynamic size is like `3 * n`."""
    if isinstance(size, tirx.Mul):
        return _factor(size.a) * _factor(size.b)
    return size.value if isinstance(size, tirx.IntImm) else 1


def _tests_bounds(shape: Sequence[Any], block: int) -> bool:
    """Whether a kernel that splits these elements into blocks is safe.

    It tests its bounds unless it can prove that they fill every block. No static shape is empty.
    """
    return _is_static(shape) or math.prod(map(_factor, shape)) % block != 0


def _is_safe_matmul(batch: Sequence[Any], rows: Sequence[Any], columns: Any) -> bool:
    if not _is_static([*batch, columns]):
        return False
    has_room = math.prod(map(int, batch)) * math.ceil(int(columns) / _TILE) <= MOST_BLOCKS
    return has_room and (_tests_bounds(rows, _TILE) if int(columns) > 1 else _is_static(rows))
