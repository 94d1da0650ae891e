"""Reads the programs of `torch.export`."""

from __future__ import annotations

from ...errors import check_cut, ensure
from ...ir.trees import Trees
from ..source import Source
from ..translation import UNKNOWN, Translation
from . import boundary, operators, pytrees  # noqa: F401  (importing `operators` fills the table)
from .effects import Effects
from .interpreter import Scope
from .package import Package
from .scalars import as_tensor
from .schema import Ref, names_in


def translate(source: Source, translation: Translation) -> None:
    package = Package(source.data, translation.options.entry)
    program, graph, cut = package.program, package.program.graph, translation.options.outputs
    translation.entry_points = package.entries
    inputs, outputs = pytrees.inputs_of(program), pytrees.outputs_of(program)
    scope, effects = Scope(translation, graph), Effects(graph)
    boundary.add_inputs(scope, program, inputs.leaves)
    states = boundary.add_weights(scope, package, effects.written)
    scope.values |= {name: scope.read(Ref(name)) for name in scope.items}

    if cut is None:
        translation.trees = Trees(inputs.tree, outputs.tree)
        scope.run(graph.nodes)
        results = {leaf.name: scope.read(Ref(leaf.source)) for leaf in outputs.leaves}
        for name, new in {key: scope.read(x) for key, x in program.updated.items()}.items():
            ensure(name in states, f"it updates {name!r}, which is no weight")
            if new is not UNKNOWN:
                states[name][1].write(as_tensor(new))
    else:
        final = {leaf.name: leaf.source for leaf in outputs.leaves}
        made = names_in([node.outputs for node in graph.nodes])
        check_cut(cut, {*scope.items, *made, *final})
        scope.run(
            effects.needed(
                [x for x in cut if x not in final], [final[x] for x in cut if x in final]
            )
        )
        as_made = {name: scope.values[name] for name in scope.values if name not in final}
        results = {x: as_made[x] if x in as_made else scope.read(Ref(final.get(x, x))) for x in cut}

    ensure(results or states, "it has no outputs")
    for old, tensor in states.values():
        translation.new_states[old] = tensor.read()
    for name, result in results.items():
        translation.output(name, result if result is UNKNOWN else as_tensor(result))
