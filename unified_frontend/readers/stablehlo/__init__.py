"""Reads StableHLO and CHLO, through jaxlib's MLIR bindings."""

from __future__ import annotations

from ...errors import FrontendError
from ..source import Source
from ..translation import Translation
from . import operators  # noqa: F401 (it fills the table)
from .exports import open_module
from .interface import declare_inputs, output_names
from .interpreter import Interpreter
from .module import Module


def translate(source: Source, translation: Translation) -> None:
    handle, export = open_module(source)
    module, options = Module(handle), translation.options
    entry = module.entry(options.entry)
    translation.entry_points = module.public or [*module.functions]
    arguments = declare_inputs(entry, export if entry.name == "main" else None, translation)
    interpreter = Interpreter(module, translation)
    results = interpreter.run_entry(entry, arguments)
    if options.outputs is None:
        for name, value in zip(output_names(entry), results, strict=True):
            translation.output(name, value)
        return
    tensors = {spec.name: value for spec, (value,) in translation.inputs} | interpreter.tensors
    tensors |= zip(output_names(entry), results, strict=True)
    for name in options.outputs:
        if name not in tensors:
            raise FrontendError(f"outputs= names {name!r}, which is no tensor of the model")
        translation.output(name, tensors[name])
    if len(translation.outputs) == len(options.outputs):
        translation.refusals.clear()  # nothing that was asked for depends on them
