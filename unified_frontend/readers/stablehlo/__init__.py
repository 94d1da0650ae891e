"""Reads StableHLO and CHLO, through jaxlib's MLIR bindings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...errors import check_cut
from ...ir import Value
from ..source import Source
from ..translation import Translation
from . import bytecode, operators  # noqa: F401 (one loads jaxlib, and the other fills the table)
from .exports import open_module
from .interface import declare_inputs, declare_outputs, named_trees, output_names
from .interpreter import Interpreter
from .module import Module


def translate(source: Source, translation: Translation) -> None:
    handle, export = open_module(source)
    module, options = Module(handle), translation.options
    entry = module.entry(options.entry)
    translation.entry_points = module.public or [*module.functions]
    export = export if entry.name == "main" else None
    arguments = declare_inputs(entry, export, translation)
    interpreter = Interpreter(module, translation)
    results = interpreter.run_entry(entry, arguments)
    if options.outputs is None:
        declare_outputs(entry, results, translation)
    else:
        tensors = {spec.name: value for spec, (value,) in translation.inputs} | interpreter.tensors
        _cut(
            translation,
            options.outputs,
            tensors | dict(zip(output_names(entry), results, strict=True)),
        )
    translation.trees = named_trees(export, translation) if export else None


def _cut(translation: Translation, names: Sequence[str], tensors: Mapping[str, Value]) -> None:
    check_cut(names, tensors)
    for name in names:
        translation.output(name, tensors[name])
    if len(translation.outputs) == len(names):
        translation.refusals.clear()  # nothing that was asked for depends on them
