"""Reads ONNX models."""

from __future__ import annotations

from ...errors import FrontendError, check_cut, ensure
from ..inlining import ensure_inlinable
from ..source import Source
from ..translation import Translation
from . import boundary, file, operators  # noqa: F401  (importing `operators` fills the table)
from .forks import Forks
from .reads import always_read, names_of
from .scales import add_scales
from .scope import OnnxScope, local_functions_of, opsets_of
from .tensors import Storage, text


def translate(source: Source, translation: Translation) -> None:
    model, stored = file.parse(source)
    graph, options = model.graph, translation.options
    translation.entry_points = [text(graph.name)]
    if options.entry not in (None, graph.name):
        raise FrontendError(f"entry= is {options.entry!r}, but the only graph is {graph.name!r}")
    opsets, functions = opsets_of(model.opset_import), local_functions_of(model.functions)
    ensure(opsets, "it imports no opset: it may be truncated")
    scope = OnnxScope(
        translation, Storage(source.path, translation.files), opsets, functions, Forks(translation)
    )
    ensure_inlinable(graph, scope.runs)
    scope.add_initializers(graph, stored)
    translation.has_loose_sizes, needed = True, always_read(graph)
    translation.builder.size_names.update(*map(boundary.size_names, graph.input))
    for info in graph.input:
        if (name := text(info.name)) not in scope.items:  # older models list their weights too
            scope.items[name] = boundary.add_input(translation, info, scope.sizes, name in needed)

    wanted = names_of(graph.output) if options.outputs is None else list(options.outputs)
    if options.outputs is not None:
        names = {*scope.items, *(text(name) for node in graph.node for name in node.output if name)}
        check_cut(wanted, names)
    ensure(wanted, "it has no outputs")
    for name, item in zip(wanted, scope.run(graph.node, wanted), strict=True):
        boundary.add_output(translation, name, item, graph)
    add_scales(translation, graph, scope.items)
