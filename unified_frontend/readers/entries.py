"""Joins entry points into one program, in which `carry=` turns inputs and outputs into state."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import replace

from ..errors import FrontendError, listed
from ..ir import (
    Builder,
    Dim,
    EntryGraph,
    Node,
    Program,
    Region,
    Spec,
    State,
    TensorType,
    Value,
    dims,
    ops,
)
from ..ir.rewrite import Rewriter
from ..ir.signature import grouped


def joined(programs: Mapping[str, Program], carry: Mapping[str, str]) -> Program:
    """Join programs that have one entry point each. An entry point takes its program's key."""
    graphs = [program.main for program in programs.values()]
    pairs, states = _pairs(graphs, carry), dict[Hashable, State]()
    for state in (state for program in programs.values() for state in program.states):
        known = states.setdefault(state.key, state)
        _ensure_alike(known.spec, state.spec, "entry= shares")
        if state.initial is not None and known.initial is not None and not known.initial.any():
            states[state.key] = state  # not every entry point says how a variable starts
    carried = [State(_carried(graphs, *pair), None, pair) for pair in pairs.items()]
    shared = (*states.values(), *carried)
    entries = {name: _with_states(each, shared, pairs) for name, each in programs.items()}
    open_rank = next((each.open_rank for each in programs.values() if each.open_rank), None)
    return Program(
        entries, shared, source=next(iter(programs.values())).source, open_rank=open_rank
    )


def diverging_caches(program: Program, given: Container[str]) -> dict[str, list[int | str]]:
    """Shapes that name apart the carried axes that share a name, but that a call sizes differently.

    A sliding window's KV cache and a full one are such a pair. The inputs in `given` are left out.
    """
    graph, shapes = program.main, dict[str, list[int | str]]()
    known = dims.symbols(*(size for x in graph.body.params for size in x.shape))
    next_sizes: dict[str, list[Dim]] = defaultdict(list)
    for state, (_, new) in zip(program.states, graph.states, strict=True):
        for axis, (name, size) in enumerate(zip(state.spec.shape, new.shape, strict=True)):
            is_own = isinstance(name, str) and name not in program.state_sizes
            if is_own and state.name not in given and dims.symbols(size) <= known:
                seen = next_sizes[str(name)]
                seen += [] if size in seen else [size]
                if size != seen[0]:
                    shape = shapes.setdefault(state.name, list(state.spec.shape))
                    shape[axis] = f"{name} {seen.index(size) + 1}"
    return shapes


def _pairs(graphs: Sequence[EntryGraph], carry: Mapping[str, str]) -> dict[str, str]:
    """Pair each carried input with the output that gives it its next value."""
    inputs = [*dict.fromkeys(spec.name for graph in graphs for spec in graph.inputs)]
    outputs = [*dict.fromkeys(spec.name for graph in graphs for spec in graph.outputs)]
    pairs: dict[str, str] = {}
    for source, target in carry.items():
        if source.count("*") != target.count("*"):
            raise FrontendError(f"carry= needs as many * in {target!r} as in {source!r}")
        pattern = re.compile("(.*)".join(map(re.escape, source.split("*"))), re.DOTALL)
        matches = [match for name in inputs if (match := pattern.fullmatch(name))]
        if not matches:
            raise FrontendError(
                f"carry= has {source!r}, which matches none of the inputs {listed(inputs)}"
            )
        for match in matches:
            parts = zip(target.split("*"), (*match.groups(), ""), strict=True)
            name, output = match.string, "".join(text + star for text, star in parts)
            if output not in outputs:
                raise FrontendError(
                    f"carry= pairs {name!r} with {output!r}, but the outputs are {listed(outputs)}"
                )
            if pairs.setdefault(name, output) != output:
                raise FrontendError(
                    f"carry= pairs {name!r} with both {pairs[name]!r} and {output!r}"
                )
    return {name: pairs[name] for name in inputs if name in pairs}


def _carried(graphs: Sequence[EntryGraph], source: str, target: str) -> Spec:
    first, *others = (spec for graph in graphs for spec in graph.inputs if spec.name == source)
    others += (spec for graph in graphs for spec in graph.outputs if spec.name == target)
    for other in others:
        _ensure_alike(first, other, "carry= pairs")
    return first


def _ensure_alike(a: Spec, b: Spec, cause: str) -> None:
    if a.part_count + b.part_count > 2:
        raise FrontendError(f"{cause} {a} and {b}, but only plain tensors can be state")
    sizes = zip(a.shape, b.shape, strict=False)
    differ = any(m != n for m, n in sizes if isinstance(m, int) and isinstance(n, int))
    if differ or (a.dtype, len(a.shape)) != (b.dtype, len(b.shape)):
        raise FrontendError(f"{cause} {a} and {b}, whose types differ")


def _with_states(program: Program, states: Sequence[State], pairs: Mapping[str, str]) -> EntryGraph:
    """The entry point, which takes and gives all the states. Those that it lacks pass through."""
    graph, keys = program.main, [state.key for state in program.states]
    with Builder().active() as builder:
        params = iter(graph.body.params)
        results = iter(Rewriter().inline(graph.body, *graph.body.params, is_shared=True))
        inputs, outputs = [*grouped(graph.inputs, params)], [*grouped(graph.outputs, results)]
        old, new = (dict(zip(keys, rest, strict=True)) for rest in (params, results))
        given, made = ({spec.name: parts for spec, parts in side} for side in (inputs, outputs))
        old |= {pair: given[pair[0]][0] for pair in pairs.items() if pair[0] in given}
        new |= {pair: made[pair[1]][0] for pair in pairs.items() if pair[1] in made}
        names = {size for state in states for size in state.spec.shape if isinstance(size, str)}
        sizes = {name: dims.symbol(name, unique=True) for name in sorted(names)}
        for state in states:
            shape = [sizes[n] if isinstance(n, str) else n for n in state.spec.shape]
            old.setdefault(state.key, Value(TensorType(state.spec.dtype, shape)))
            value = new.get(state.key, old[state.key])
            fixed = (
                a if isinstance(a, int) else b for a, b in zip(shape, value.shape, strict=True)
            )
            new[state.key] = ops.conform(value, [*fixed])
        inputs = [(spec, parts) for spec, parts in inputs if spec.name not in pairs]
        outputs = [(spec, parts) for spec, parts in outputs if spec.name not in pairs.values()]
        body = builder.finish(
            [*(x for _, parts in inputs for x in parts), *(old[state.key] for state in states)],
            [*(x for _, parts in outputs for x in parts), *(new[state.key] for state in states)],
        )
    takes, gives = (tuple(spec for spec, _ in side) for side in (inputs, outputs))
    return _without_placeholders(replace(graph, body=body, inputs=takes, outputs=gives), states)


def _without_placeholders(graph: EntryGraph, states: Sequence[State]) -> EntryGraph:
    """Keep a state in the branches that give a placeholder for it.

    Optimum's merged decoders give a constant with a batch of 0 for a cache that has not changed. No
    call could take that, so only a constant is meant that is empty on a fixed or a shared axis.
    """
    shared = {size for spec in graph.inputs for size in spec.shape}
    kept: dict[Node, dict[tuple[int, int], Value]] = defaultdict(dict)
    for state, (old, new) in zip(states, graph.states, strict=True):
        (new,) = new.operands if new.made_by(ops.Reshape) else [new]
        if new.node is None or not isinstance(new.node.op, ops.Case) or new.rank != old.rank:
            continue
        pairs = zip(new.shape, old.shape, strict=True)
        fits = all(a == b or a in new.node.op.open_sizes for a, b in pairs)
        for number, x in enumerate(ops.alternatives(new) if fits else ()):
            empty = (
                name for name, size in zip(state.spec.shape, x.shape, strict=True) if size == 0
            )
            if x.is_constant and any(isinstance(name, int) or name in shared for name in empty):
                kept[new.node][number, new.node.outputs.index(new)] = old

    class Keeper(Rewriter):
        def replace(self, node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
            if node not in kept or not isinstance(node.op, ops.Case):
                return None
            branches = (
                Region((), x.nodes, [kept[node].get((n, i), y) for i, y in enumerate(x.results)])
                for n, x in enumerate(node.op.branches)
            )
            return self.copy_op(replace(node.op, branches=tuple(branches))).emit(*inputs)

    return Keeper().graph(graph) if kept else graph
