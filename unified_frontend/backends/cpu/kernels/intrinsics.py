"""Elementwise operators for which LLVM would not find the CPU's instruction by itself."""

from __future__ import annotations

from tvm import tirx

from ....codegen.expressions import Element, Expr, Index, dtype_of, vector, widest, width
from ....codegen.formulas import Formula
from ....ir import Fn, Node, ops
from ....ir.types import INT64
from ..processor import Cpu
from ..rewrites.requantize import is_rounding_product


def with_intrinsics(cpu: Cpu, node: Node, formula: Formula) -> Element:
    """Return the node's formula, or else a faster one."""

    def rounding_product(index: Index) -> Expr:
        x, factor = widest(*formula.broadcast([*index])[:2])
        if (name := cpu.rounding_product) is None or width(x) != cpu.lanes():
            return formula(index)
        return tirx.call_llvm_pure_intrin(vector("int32", width(x)), name, x, factor)

    def leading_zeros(index: Index) -> Expr:
        (x,), zero_is_undefined = formula.broadcast([*index]), tirx.const(False)
        dtype = vector(dtype_of(x), width(x))
        return tirx.call_llvm_pure_intrin(dtype, "llvm.ctlz", x, zero_is_undefined)

    if cpu.rounding_product and is_rounding_product(node):
        return rounding_product
    if node.op == ops.Elementwise(Fn.LEADING_ZEROS) and node.inputs[0].dtype == INT64:
        return leading_zeros
    return formula
