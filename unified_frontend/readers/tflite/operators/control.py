"""Branches, loops, calls and resource variables."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

from ....errors import UnsupportedError, ensure
from ....ir import Region, Value, dims, ops, types
from ....ir.tracing import current
from ..lists import BlankList, stacked
from ..subgraphs import Site
from ..table import as_stored
from ..variables import Variable

Operand: TypeAlias = Value | Variable | BlankList


def _rehearse(site: Site, index: int, operands: Sequence[Any]) -> Region:
    """Trace a subgraph only to look at it. A result that is no tensor becomes a scalar."""
    states = site.reader.translation.new_states
    before = dict(states)

    def run() -> list[Value]:
        return [y if isinstance(y, Value) else ops.sizes(0) for y in site.call(index, *operands)]

    try:
        return current().region(run, [])
    finally:
        states.clear()
        states.update(before)


class _Effects:
    """The states that some subgraphs change, which a region must hand back as results."""

    def __init__(self, site: Site, indices: Sequence[int], operands: Sequence[Any]) -> None:
        self.site, self.current = site, site.reader.translation.new_states
        variables = site.reader.variables.values()
        writes = {variable: variable.writes for variable in variables}

        for index in indices if site.reader.changes_state(site.operator) else ():
            _rehearse(site, index, operands)
        changed = (variable for variable in variables if variable.writes > writes.get(variable, 0))
        self.states = [variable.state for variable in changed if variable.state is not None]

    def read(self) -> list[Value]:
        return [self.current.get(state, state) for state in self.states]

    def absorb(self, values: Sequence[Value]) -> Sequence[Value]:
        """Take the states from the front of `values`, and give the rest."""
        for state, value in zip(self.states, values, strict=False):
            self.current[state] = ops.conform(value, state.shape)
        return values[len(self.states) :]


def only_tensors(values: Sequence[Any]) -> list[Value]:
    if any(isinstance(value, Variable) for value in values):
        raise UnsupportedError("a resource as a condition, or as the result of a branch")
    return list(map(stacked, values))


def _choose(site: Site, index: Value, branches: Sequence[int], operands: Sequence[Any]) -> Any:
    effects = _Effects(site, branches, operands)
    before = effects.read()

    def run(branch: int) -> list[Value]:
        effects.absorb(before)
        results = only_tensors(site.call(branch, *operands))
        return effects.read() + results

    return effects.absorb(ops.case(only_tensors([index])[0], [partial(run, b) for b in branches]))


@as_stored("IF")
def if_(
    condition: Value,
    *operands: Operand,
    then_subgraph_index: int,
    else_subgraph_index: int,
    site: Site,
) -> Any:
    flag = ops.cast(only_tensors([condition])[0], types.BOOL)
    return _choose(site, flag, [else_subgraph_index, then_subgraph_index], operands)


@as_stored("STABLEHLO_CASE")
def case(
    index: Value, *operands: Operand, branch_subgraph_indices: Sequence[int], site: Site
) -> Any:
    return _choose(site, index, branch_subgraph_indices, operands)


def _with_shaped_lists(operands: Sequence[Operand], step: Region) -> tuple[Operand, ...]:
    """A blank list gets the shape of the elements that a loop's first step writes to it."""
    ensure(len(step.results) == len(operands), "a loop returns another number of values")
    inner = {symbol for node in step.nodes for symbol in node.op.defines}

    def shaped(blank: BlankList, written: Value) -> Value:
        is_known = written.rank and inner.isdisjoint(dims.symbols(*written.shape[1:]))
        return blank.filled(written.shape[1:] if is_known else None)

    pairs = zip(operands, step.results, strict=True)
    return tuple(shaped(x, y) if isinstance(x, BlankList) else x for x, y in pairs)


@as_stored("WHILE", "STABLEHLO_WHILE")
def while_(
    *operands: Operand, cond_subgraph_index: int, body_subgraph_index: int, site: Site
) -> Any:
    """A resource is not carried: it must be the same one at every step."""
    if any(isinstance(x, BlankList) for x in operands):
        operands = _with_shaped_lists(operands, _rehearse(site, body_subgraph_index, operands))
    if _Effects(site, [cond_subgraph_index], operands).states:
        raise UnsupportedError("a loop whose condition changes a variable")
    effects = _Effects(site, [body_subgraph_index], operands)

    def merged(carried: Sequence[Value]) -> list[Any]:
        tensors = iter(effects.absorb(carried))
        return [x if isinstance(x, Variable) else next(tensors) for x in operands]

    def split(values: Sequence[Any]) -> list[Value]:
        ensure(len(values) == len(operands), "a loop returns another number of values")
        pairs = zip(values, operands, strict=True)
        if any(a is not b for a, b in pairs if Variable in (type(a), type(b))):
            raise UnsupportedError("a loop that changes which resource it carries")
        return effects.read() + [stacked(x) for x in values if not isinstance(x, Variable)]

    def condition(*carried: Value) -> Value:
        results = only_tensors(site.call(cond_subgraph_index, *merged(carried)))
        ensure(len(results) == 1, "a condition must be one value")
        return results[0]

    def body(*carried: Value) -> list[Value]:
        return split(site.call(body_subgraph_index, *merged(carried)))

    return merged(ops.while_loop(condition, body, split(operands)))


@as_stored("STABLEHLO_COMPOSITE")
def composite(*operands: Operand, decomposition_subgraph_index: int, site: Site, **_: Any) -> Any:
    """The decomposition is its meaning, whatever its name and attributes are."""
    return site.call(decomposition_subgraph_index, *operands)


@as_stored("CALL_ONCE")
def call_once(*, init_subgraph_index: int, site: Site) -> list[Value]:
    """Run the subgraph now, so that what it assigns is the initial state."""
    site.reader.is_initializing = True
    try:
        site.call(init_subgraph_index)
    finally:
        site.reader.is_initializing = False
    return []


@as_stored("VAR_HANDLE")
def var_handle(*, container: str, shared_name: str, site: Site) -> Variable:
    return site.reader.variable((container, shared_name), shared_name or site.output.name)


def _resource(handle: Value | Variable) -> Variable:
    if not isinstance(handle, Variable):
        raise UnsupportedError("a resource that does not come from VAR_HANDLE")
    return handle


@as_stored("READ_VARIABLE")
def read_variable(handle: Value | Variable, *, site: Site) -> Value:
    variable = _resource(handle)
    if variable.initial is not None and (site.reader.is_initializing or not site.reader.assigns):
        return variable.initial
    return variable.read(site.output)


@as_stored("ASSIGN_VARIABLE")
def assign_variable(handle: Value | Variable, value: Value, *, site: Site) -> list[Value]:
    variable = _resource(handle)
    if not site.reader.is_initializing:
        variable.write(value)
    elif value.is_constant:
        variable.initial = value
    else:
        raise UnsupportedError("an initial value known only at run time")
    return []
