"""Reads the programs of `torch.export`."""

from __future__ import annotations

from ...errors import check_cut, ensure
from ...ir.trees import Trees
from ..source import Source
from ..translation import UNKNOWN, Translation
from . import boundary, operators, pytrees  # noqa: F401  (importing `operators` fills the table)
from .effects import Effects
from .interpreter import TorchScope
from .package import Package
from .scalars import as_tensor
from .schema import Ref, names_in


def translate(source: Source, translation: Translation) -> None:
    package = Package(source.data, translation.options.entry)
    program, graph, cut = package.program, package.program.graph, translation.options.outputs
    translation.entry_points = package.entries
    inputs, outputs = pytrees.inputs_of(program), pytrees.outputs_of(program)
    scope, effects = TorchScope(translation, graph), Effects(graph)
    boundary.add_inputs(scope, program, inputs.leaves)
    states = boundary.add_weights(scope, package, effects.written)
    scope.values |= {name: scope.read(Ref(name)) for name in scope.items}

    final = {leaf.name: leaf.source for leaf in outputs.leaves}
    if cut is None:
        translation.trees = Trees(inputs.tree, outputs.tree)
        scope.run(graph.nodes)
    else:
        check_cut(cut, {*final, *scope.items, *names_in([node.outputs for node in graph.nodes])})
        scope.run(effects.needed(cut, final))

    for name in cut or final:
        source_name = final.get(name, name)
        is_as_made = name not in final and name in scope.values
        result = scope.values[name] if is_as_made else scope.read(Ref(source_name))
        if result is not UNKNOWN:
            translation.output(name, scope.as_output(source_name, result))
    updated = {name: scope.read(x) for name, x in program.updated.items() if cut is None}
    for name, new in updated.items():
        ensure(name in states, f"it updates {name!r}, which is no weight")
        if new is not UNKNOWN:
            states[name].tensor.write(as_tensor(new))
    translation.new_states |= {state.before: state.tensor.read() for state in states.values()}
    ensure(final or states or cut, "it has no outputs")
