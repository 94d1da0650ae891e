"""Mends the launches of scheduled kernels: none has an empty grid, or one past CUDA's limits."""

from __future__ import annotations

import functools
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, tirx
from tvm.s_tir import dlight

from ...codegen.expressions import Expr, dtype_of, int64, product, unravel
from ...codegen.kernel import OPAQUE
from ...codegen.scalars import cast
from ...lowering.launches import MOST_BLOCKS


def scheduled(module: Any, target: Any) -> Any:
    """Fuse and schedule the module's kernels as TVM would, and leave Relax's operators alone."""
    steps = relax.transform
    fusion = [steps.AnnotateTIROpPattern(), steps.FuseOps(), steps.FuseTIR()]
    with target:
        return tvm.transform.Sequential([*fusion, _schedules(target), with_safe_launches])(module)


def pipeline(target: Any) -> Any:
    """Return TVM's default pipeline for a device, with schedules and launches that cannot fail."""
    stages = relax.pipeline
    *legalization, _ = stages.legalize_passes(target)
    return tvm.transform.Sequential(
        [
            *stages.library_dispatch_passes(target),
            *legalization,
            _schedules(target),
            # These are the same for every GPU, and TVM's lookup fails for CUDA and ROCm.
            *relax.backend.gpu_generic.dataflow_lower_passes(target),
            *stages.finalize_passes(target),
            with_safe_launches,
        ]
    )


def _schedules(target: Any) -> Any:
    """Return DLight's pass, with a thread for each element of a kernel that it fails on."""
    *_, default_schedule = relax.pipeline.legalize_passes(target)

    def schedule(function: tirx.PrimFunc, *_: Any) -> Any:
        alone = tvm.IRModule({"main": function})
        try:
            return default_schedule(alone)["main"]
        except tvm.s_tir.ScheduleError:
            # A rule may take a kernel and then fail, as on one row with two dynamic batch axes.
            return dlight.ApplyDefaultSchedule(dlight.gpu.Fallback())(alone)["main"]

    return tirx.transform.prim_func_pass(schedule, opt_level=0)


@tirx.transform.prim_func_pass(opt_level=0)  # type: ignore[untyped-decorator]
def with_safe_launches(function: tirx.PrimFunc, *_: Any) -> tirx.PrimFunc:
    return within_limits(function).with_attr("op_pattern", OPAQUE)


def within_limits(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """A schedule leaves each launch as a nest of loops in the function's root block."""
    realized: Any = function.body
    if not isinstance(realized, tvm.s_tir.SBlockRealize):
        return function
    root = realized.block
    statements = [*root.body.seq] if isinstance(root.body, tirx.SeqStmt) else [root.body]
    mended = [*map(_launch, statements)]
    if all(new is old for new, old in zip(mended, statements, strict=True)):
        return function
    body = tirx.SeqStmt(mended) if mended[1:] else mended[0]
    block = tvm.s_tir.SBlock(
        [], [], [], "root", body, None, root.alloc_buffers, root.match_buffers, root.annotations
    )
    return function.with_body(tvm.s_tir.SBlockRealize([], True, block))


def _launch(nest: Any) -> Any:
    loops, body = [], nest
    while isinstance(body, tirx.For):
        loops.append(body)
        body = body.body
    grid = [loop for loop in loops if _axis(loop).startswith("blockIdx")]
    dynamic = [loop.extent for loop in grid if not isinstance(loop.extent, tirx.IntImm)]
    if any(_axis(loop) != "blockIdx.x" and not _has_room(loop.extent) for loop in grid):
        nest = _along_x(grid, [loop for loop in loops if loop not in grid], body)
    if not dynamic:
        return nest
    # A loop of one step or none, since TVM refuses a kernel's barriers inside an `if`.
    steps = functools.reduce(tirx.min, (cast(n, "int64") for n in dynamic), int64(1))
    return tirx.For(tirx.Var("launch", "int64"), int64(0), steps, tirx.ForKind.SERIAL, nest)


def _axis(loop: Any) -> str:
    return "" if loop.thread_binding is None else str(loop.thread_binding.thread_tag)


def _has_room(extent: Expr) -> bool:
    return isinstance(extent, tirx.IntImm) and extent.value <= MOST_BLOCKS


def _along_x(grid: list[Any], inner: list[Any], body: Any) -> Any:
    """The nest with all of its blocks along x, which has room for 2**31 - 1."""
    for loop in reversed(inner):
        body = tirx.For(
            loop.loop_var,
            loop.min,
            loop.extent,
            loop.kind,
            body,
            loop.thread_binding,
            loop.annotations,
        )
    block, extents = tirx.Var("block", "int64"), [cast(loop.extent, "int64") for loop in grid]
    places = zip(grid, unravel(block, extents), strict=True)
    values = {loop.loop_var: cast(int64(place), dtype_of(loop.loop_var)) for loop, place in places}
    body = tvm_ffi.structural_map(body, (tirx.Var, lambda x: values.get(x, x)))
    axis = tirx.IterVar(None, tirx.Var("x", "int64"), tirx.IterVar.ThreadIndex, "blockIdx.x")
    return tirx.For(block, int64(0), product(extents), tirx.ForKind.THREAD_BINDING, body, axis)
