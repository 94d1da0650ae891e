"""A program's inputs with their dynamic shapes, its weights, and the buffers that are its state."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...errors import FrontendError, UnsupportedError, ensure
from ...ir import Dim, Symbolic, Value, dims, ops
from ...ir.ops.literals import SMALL
from . import formulas, scalars
from .aliasing import Tensor
from .interpreter import TorchScope
from .package import Package, Weight
from .pytrees import Leaf
from .schema import USER_INPUTS, Exported, Formula, Ref, Size, names_in

_WEIGHTS = ("parameter", "buffer", "tensor_constant")

_UNCHECKED_MINIMUM = 2
"""PyTorch traces as if no dynamic size were 0 or 1, and then accepts both."""
_SIZE_OF_INPUT = re.compile(r"L(.*?)(?:\.size\(\)\[(\d+)\])?")
_STRIDE = re.compile(r"\.(stride|storage_offset)\(\)")


class Buffer(NamedTuple):
    """A weight that `forward` writes to, which makes it the model's state."""

    before: Value
    tensor: Tensor


def add_inputs(scope: TorchScope, program: Exported, leaves: Sequence[Leaf]) -> None:
    """Declare the inputs, and have each call check what the export assumed of their sizes."""
    graph, translation = scope.graph, scope.translation
    sizes: list[tuple[str, Size, Dim]] = []
    values: dict[str, Value | Dim] = {}
    for leaf in leaves:
        if meta := graph.tensors.get(leaf.source):
            shape = [n if isinstance(n, int) else formulas.as_symbol(n) for n in meta.sizes]
            values[leaf.source] = x = translation.input(leaf.name, meta.dtype, shape)
            pairs = enumerate(zip(meta.sizes, x.shape, strict=True))
            sizes += ((f"axis {axis} of {leaf.name!r}", *pair) for axis, pair in pairs)
        elif (declared := graph.integers.get(leaf.source)) is not None:
            values[leaf.source] = size = scalars.as_dim(translation.input(leaf.name, np.int64, ()))
            sizes.append((repr(leaf.name), declared, size))
        else:
            raise UnsupportedError(f"the input {leaf.name!r} is no tensor or integer")
    for _, declared, size in sizes:
        scope.define(declared, size)
        if isinstance(declared, Formula) and isinstance(size, Symbolic) and declared.hint:
            scope.hints[size] = declared.hint
    for place, declared, size in sizes:
        _require_declared(scope, place, declared, size)
    for name, value in values.items():
        scope.bind(name, value)
    _require_ranges(scope, program, sizes)
    lookup = functools.partial(_size_in_guard, scope, _guard_names(program, leaves))
    for guard in program.guards:
        if not _STRIDE.search(guard):  # A call's strides never reach the graph.
            message = f"the model was exported for inputs with {guard}"
            scalars.require(formulas.evaluate(guard, lookup), message)


def _require_declared(scope: TorchScope, place: str, declared: Size, size: Dim) -> None:
    if isinstance(declared, int):
        if isinstance(size, int) and size != declared:
            raise FrontendError(
                f"shapes= makes {place} {size}, but the export has fixed it at {declared}: "
                "export the model with dynamic_shapes="
            )
        ops.require_zero(size - declared, f"the export has fixed {place} at {declared}")
        return
    for symbol in formulas.symbols(declared.text):
        if symbol not in scope.symbols:  # A derived size is `factor * symbol + offset`.
            at_0, at_1 = (formulas.evaluate(declared.text, lambda _, n=n: n) for n in (0, 1))  # type: ignore[misc]
            if not (isinstance(at_0, int) and isinstance(at_1, int) and at_1 > at_0):
                raise UnsupportedError(f"{place} has the size {declared.text[:200]!r}")
            scope.symbols[symbol] = (size - at_0) // (at_1 - at_0)
    wanted = scalars.as_dim(scope.read(declared))
    ops.require_zero(size - wanted, f"{place} must be {wanted}")


def _require_ranges(
    scope: TorchScope, program: Exported, sizes: Sequence[tuple[str, Size, Dim]]
) -> None:
    """The graph has its own assertions for the sizes that data decides."""
    places = {size: place for place, _, size in reversed(sizes)}
    for text, (low, high) in program.ranges.items():
        if (size := scope.size(Formula(text))) is None:
            continue
        place = places.get(size, f"the size {size}")
        if low is not None and low > _UNCHECKED_MINIMUM:
            ops.require_at_least(size, low, f"{place} must be at least {low}")
        if high is not None and high < dims.UNBOUNDED:
            ops.require_at_least(high, size, f"{place} must be at most {high}")


def _words(path: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", path.lower()))


def _guard_names(program: Exported, leaves: Sequence[Leaf]) -> dict[str, str]:
    """The inputs' names in the graph, by each path under which a guard may know one."""
    names = {_words(leaf.source): leaf.source for leaf in leaves}
    names |= {_words(repr(leaf.path)): leaf.source for leaf in leaves}
    names |= {"".join(f"[{key!r}]" for key in leaf.path): leaf.source for leaf in leaves}
    flat = enumerate(program.user_inputs)  # This is how `strict=True` names them.
    return {f"['flat_args'][{i}]": x.name for i, x in flat if isinstance(x, Ref)} | names


def _size_in_guard(scope: TorchScope, names: dict[str, str], text: str) -> scalars.Number:
    """The value of an expression such as `L['batch']['x'].size()[0]`.

    A path through `*args`, `**kwargs` or a class is matched by its words.
    """
    if not (match := _SIZE_OF_INPUT.fullmatch(text)):
        raise KeyError(text)
    path, axis = match.groups()
    name = names.get(path) or names.get(_words(path)) or names[_words(path.partition("]")[2])]
    value = scope.read(Ref(name))
    if isinstance(value, Value) == (axis is None):
        raise KeyError(text)
    return value if axis is None else dict(enumerate(value.shape))[int(axis)]  # type: ignore[no-any-return]


def tied_weights(package: Package) -> dict[Weight, list[tuple[str, str]]]:
    """The weights that the graph uses, each with all its names in the module and in the graph."""
    program, graph = package.program, package.program.graph
    used = {*names_in(graph.outputs), *(name for node in graph.nodes for name in node.reads)}
    ties: dict[Weight, list[tuple[str, str]]] = defaultdict(list)
    for role, item in zip(program.inputs, graph.inputs, strict=True):
        if role.kind in _WEIGHTS:
            ensure(graph.tensors.keys() & names_in(item), f"{role.name!r} is no tensor")
            ties[package.weight(role.name)].append((role.name, item.name))
        elif role.kind not in USER_INPUTS:
            raise UnsupportedError(f"it has an input of the kind {role.kind!r}")
    return {
        weight: names
        for weight, names in ties.items()
        if any(source in used or name in program.updated for name, source in names)
    }


def add_weights(scope: TorchScope, package: Package, written: set[str]) -> dict[str, Buffer]:
    """Name the weights, and give those that are state. Each entry point has its own."""
    ties, changed, translation = tied_weights(package), package.program.updated, scope.translation
    states: dict[str, Buffer] = {}
    for weight, names in ties.items():
        name, source = names[0]
        if any(own in changed or each in written for own, each in names):
            if any(other.member == weight.member for other in ties if other != weight):
                raise UnsupportedError(f"{name!r} is written to, and is a view of another weight")
            prefix = f"{translation.options.entry}." if translation.options.entries else ""
            old = translation.state(prefix + name, package.array(name).copy())
            scope.bind(source, old)
            states |= {own: Buffer(old, scope.items[source]) for own, _ in names}
        else:
            scope.bind(source, _constant(package, name), read_only=f"the weight {name!r}")
        scope.items |= {each: scope.items[source] for _, each in names}
    return states


def _constant(package: Package, name: str) -> Value:
    """A small tensor that `forward` spells out is a literal, and not a weight."""
    type = package.type_of(name)
    if name.rpartition(".")[2].startswith("lifted_tensor_") and type.at_most(SMALL):
        return ops.constant(package.array(name).copy())
    return ops.weight(name, type, functools.partial(package.array, name))
