"""The CPU's table of kernels. One is chosen by operator, shape and processor alone."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ....codegen.formulas import has_formula
from ....codegen.kernel import Launch, kernel_name
from ....ir import Node, Op, ops
from ....library import boxes, fft, linalg, spectral
from ..processor import Cpu
from ..rewrites.selection import Least
from ..rewrites.tables import LookUp
from . import (
    attention,
    compressed,
    eigenvalues,
    fourier,
    matmul,
    matrices,
    reductions,
    row_pools,
    rows,
    selection,
    tables,
    windows,
    winograd,
)
from .algorithm_writer import AlgorithmWriter
from .elementwise import write_elementwise
from .group import Group


@dataclass(frozen=True)
class AnchorKernel:
    name: str
    op: type[Op]
    write: Callable[..., None]
    """Takes the `Group`, and then the anchor's operator and operands."""
    applies: Callable[..., bool] = lambda *_: True
    """Takes the anchor's operator and operands."""
    enlarges_weights: bool = False


KERNELS = (
    AnchorKernel("matmul", ops.Dot, matmul.write_dot),
    AnchorKernel("indexed_matmul", ops.IndexedDot, matmul.write_indexed_dot),
    AnchorKernel("compressed", ops.PanelDot, compressed.write_panel_dot),
    AnchorKernel("depthwise", ops.Conv, windows.write_depthwise, ops.is_depthwise),
    AnchorKernel(
        "winograd", ops.Conv, winograd.write_winograd, winograd.pays_off, enlarges_weights=True
    ),
    AnchorKernel("conv", ops.Conv, matmul.write_conv),
    AnchorKernel("attention", ops.Attention, attention.write_attention, attention.is_supported),
    AnchorKernel("row_pool", ops.ReduceWindow, row_pools.write_row_pool, row_pools.is_row_pool),
    AnchorKernel("pool", ops.ReduceWindow, windows.write_pool, windows.is_pool),
    AnchorKernel("reduce", ops.Reduce, reductions.write_reduce),
    AnchorKernel("softmax", ops.Softmax, rows.write_softmax, rows.is_row_softmax),
    AnchorKernel("normalize", ops.Normalize, rows.write_normalize, rows.is_row_norm),
)
"""The first that applies is taken."""


@dataclass(frozen=True)
class AlgorithmKernel:
    write: Callable[[AlgorithmWriter, Any], None]
    applies: Callable[..., bool] = lambda *_: True
    """Takes the operands. Where it does not apply, the algorithm is decomposed."""


ALGORITHMS: Mapping[type[Op], AlgorithmKernel] = {
    Least: AlgorithmKernel(selection.write_least),
    LookUp: AlgorithmKernel(tables.write_look_up),
    boxes.Suppress: AlgorithmKernel(selection.write_suppression),
    fft.Fourier: AlgorithmKernel(fourier.write_fourier, fourier.is_batched),
    linalg.Cholesky: AlgorithmKernel(matrices.write_cholesky),
    linalg.Householder: AlgorithmKernel(matrices.write_householder),
    linalg.HouseholderProduct: AlgorithmKernel(matrices.write_householder_product),
    linalg.Lu: AlgorithmKernel(matrices.write_lu),
    linalg.Substitution: AlgorithmKernel(matrices.write_substitution),
    spectral.Eigensystem: AlgorithmKernel(eigenvalues.write_eigensystem),
    spectral.SingularSystem: AlgorithmKernel(eigenvalues.write_singular_system),
}


def algorithm(node: Node, cpu: Cpu) -> Launch:
    writer = AlgorithmWriter(node, cpu)
    ALGORITHMS[type(node.op)].write(writer, node.op)
    return writer.kernel.finish(kernel_name(node.op))


def _select(node: Node, *, keeps_weights_small: bool = False) -> AnchorKernel | None:
    allowed = (x for x in KERNELS if not (x.enlarges_weights and keeps_weights_small))
    candidates = (kernel for kernel in allowed if kernel.op is type(node.op))
    return next((kernel for kernel in candidates if kernel.applies(node.op, *node.inputs)), None)


def is_anchor(node: Node) -> bool:
    return _select(node) is not None


def has_kernel(node: Node) -> bool:
    """Whether a composite is lowered whole."""
    if kernel := ALGORITHMS.get(type(node.op)):
        return kernel.applies(*node.inputs)
    return has_formula(type(node.op)) or is_anchor(node)


def fused(op: ops.Fused, cpu: Cpu) -> Launch:
    group, anchor = Group(op, cpu), op.anchor
    if anchor and (kernel := _select(anchor, keeps_weights_small=cpu.keeps_weights_small)):
        kernel.write(group, anchor.op, *anchor.inputs)
        return group.kernel.finish(kernel.name)
    write_elementwise(group)
    return group.kernel.finish("elementwise")
