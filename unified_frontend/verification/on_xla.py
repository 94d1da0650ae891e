"""Runs StableHLO programs on XLA, which wants one `main` with static shapes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxlib import _jax
from jaxlib.cpu import _lapack
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func, stablehlo

from ..ir import Array
from ..readers.stablehlo import mlir
from ..readers.stablehlo.exports import as_bytecode
from ..readers.stablehlo.interface import output_names, platform_index
from ..readers.stablehlo.module import CONSTANTS, Function, Module
from . import xla_quantized
from .native import UNAVAILABLE, Job, Run

_SHORTCUTS = ("xla_cpu_enable_fast_min_max", "xla_allow_excess_precision")
"""These flags of XLA drop NaNs, and roundings to 16 bits."""


def prepare(job: Job) -> Run:
    sent = job.source.parsed
    code, export = sent if isinstance(sent, tuple) else as_bytecode(job.source)
    copy = Module(mlir.parse(code))  # a copy, since it is about to change
    entry, given = copy.entry(job.entry), list(job.inputs.items())
    export = export if entry.name == "main" else None
    inputs: dict[Any, Array] = job.inputs
    if export:  # the arrays that a function closes over come first, and have no names
        inputs = dict([*enumerate(export.constants), *(given[i] for i in export.kept)])
    with copy.handle.context, ir.Location.unknown():
        shown = _write_main(entry, platform_index(entry, export), inputs, job.outputs)
    handle, signature = copy.handle, copy.handle.body.operations[-1].type
    arrays = list(map(xla_quantized.shifted, inputs.values(), signature.inputs))
    if xla_quantized.is_quantized(handle):
        handle = xla_quantized.as_arithmetic(handle)
    code = _jax.mlir.refine_polymorphic_shapes(
        mlir.as_bytes(handle),
        enable_shape_assertions=True,
        validate_static_shapes=True,
        enable_shardy=True,
    )
    device, options = jax.devices("cpu")[0], _jax.CompileOptions()
    if job.threads is None:
        options.env_option_overrides = [(flag, False) for flag in _SHORTCUTS]
    _lapack.initialize()  # JAX does it when it lowers a factorization, and XLA crashes without
    executable = device.client.compile_and_load(code, [device], options)

    result_types = list(signature.results)

    def run() -> Sequence[Any]:
        with jax.enable_x64():
            buffers = executable.execute([jax.device_put(x, device) for x in arrays])
            results = map(xla_quantized.shifted, map(np.asarray, buffers), result_types)
            return [next(results) if is_shown else UNAVAILABLE for is_shown in shown]

    return run


def _write_main(
    entry: Function, platform: int | None, inputs: dict[Any, Array], outputs: Sequence[str] | None
) -> list[bool]:
    """Put a new `main` in the entry's place, and tell which of `outputs` it returns."""
    copy, declared = entry.module, [argument.type for argument in entry.body.arguments]
    leading = [] if platform is None else [declared.pop(0)]
    static = [
        ir.RankedTensorType.get(array.shape, type.element_type)
        for array, type in zip(inputs.values(), declared, strict=True)
    ]
    main = func.FuncOp("main", (static, []), ip=False)
    with ir.InsertionPoint(main.add_entry_block()):
        arguments = [_scalar(type, platform) for type in leading]
        pairs = zip(declared, main.arguments, strict=True)
        arguments += (x if x.type == type else stablehlo.convert(type, x) for type, x in pairs)
        tensors = dict(zip(inputs, main.arguments, strict=True))
        results = _inline(entry, arguments, "", tensors, main.entry_block)
        if outputs is not None:
            tensors |= zip(output_names(entry), results, strict=True)
            results = [tensors[name] for name in outputs if name in tensors]
        func.ReturnOp(results)
    signature = ir.FunctionType.get(static, [result.type for result in results])
    main.attributes["function_type"] = ir.TypeAttr.get(signature)
    for name in {entry.name, "main"} & copy.functions.keys():
        symbol = copy.functions[name].handle
        ir.SymbolTable.replace_all_symbol_uses(name, f"{name}.original", copy.handle.operation)
        ir.SymbolTable.replace_all_symbol_uses(name, f"{name}.original", main)
        ir.SymbolTable.set_symbol_name(symbol, f"{name}.original")
    for function in copy.functions.values():
        function.handle.attributes["sym_visibility"] = ir.StringAttr.get("private")
    copy.handle.body.append(main)
    return [outputs is None or name in tensors for name in outputs or results]


def _scalar(type: ir.RankedTensorType, value: int | None) -> ir.Value:
    element = ir.IntegerAttr.get(type.element_type, value)
    return stablehlo.constant(ir.DenseElementsAttr.get_splat(type, element))


def _inline(
    function: Function,
    arguments: Sequence[ir.Value],
    path: str,
    tensors: dict[str, ir.Value],
    target: ir.Block,
) -> list[ir.Value]:
    """Copy a function to the end of `target`, and enter its tensors under the reader's names."""
    copy = function.handle.clone(ip=False)
    (block,) = copy.regions[0].blocks
    for parameter, argument in zip(block.arguments, arguments, strict=True):
        parameter.replace_all_uses_with(argument)
    *handles, terminator = (child.operation for child in block)
    for handle, operation in zip(handles, function.body.operations, strict=True):
        label, results = path + operation.label, list(handle.results)
        if operation.name == "func.call":
            callee = function.module.functions[operation.attributes["callee"]]
            results = _inline(callee, list(handle.operands), f"{label}/", tensors, target)
            for old, new in zip(handle.results, results, strict=True):
                old.replace_all_uses_with(new)
        else:
            target.append(handle)
        if operation.name not in CONSTANTS:
            tensors.update(
                (label if len(results) == 1 else f"{label}#{position}", result)
                for position, result in enumerate(results)
                if isinstance(result.type, ir.RankedTensorType) and {*operation.widths} == {1}
            )
    results = list(terminator.operands)
    copy.erase()
    return results
