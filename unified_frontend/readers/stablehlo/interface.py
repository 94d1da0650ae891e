"""The inputs and outputs of the entry function, under the names that the file has for them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from jaxlib.mlir import ir

from ...errors import ensure, located
from ...ir import TensorType, Value, ops
from ...ir.trees import Tree, Trees
from ...library.stablehlo import Declared
from ..buffers import frozen
from ..translation import UNKNOWN, Translation
from .attributes import declared_type, leaves
from .exports import Export
from .module import Function, Operation

_DIMENSION = "jax.global_constant"

Argument: TypeAlias = tuple[str, Declared]
"""An argument's name, if the file has one, and its type."""


def platform_index(entry: Function, export: Export | None) -> int | None:
    """The first argument of an export for several platforms: the position of the CPU."""
    if not entry.body.arguments or entry.annotations("arg", 0).get(_DIMENSION) != "_platform_index":
        return None
    return export.platforms.index("cpu") if export and "cpu" in export.platforms else 0


def declare_inputs(entry: Function, export: Export | None, translation: Translation) -> list[Value]:
    """The tensors that `entry` takes."""
    leading = list(_supplied(entry, export))
    taken = list(_arguments(entry, len(leading)))
    arguments = _as_exported(taken, export) if export else taken
    kept = export.kept if export else range(len(taken))
    names = _distinct(name or f"arg{i}" for i, (name, _) in enumerate(arguments))
    translation.builder.size_names.update(*(type.shape for _, type in arguments))
    values = []
    for name, (_, type) in zip(names, arguments, strict=True):
        value = translation.input(name, type.dtype, type.shape, type.scaling)
        with located(f"the input {name!r}"):
            values.append(type.settle(value))
    return [*leading, *(values[i] for i in kept)]


def _as_exported(taken: Sequence[Argument], export: Export) -> list[Argument]:
    """The function's own arguments, from those that its module takes."""
    kept, arguments = export.kept, [("", recorded) for recorded in export.arguments]
    fits = len({*kept}) == len(kept) == len(taken) and all(i < len(arguments) for i in kept)
    ensure(fits, "the arguments of the export are not those of its module")
    for i, (name, type) in zip(kept, taken, strict=True):
        arguments[i] = name, _with_names(type, export.arguments[i])
    return arguments


def _supplied(entry: Function, export: Export | None) -> Iterator[Value]:
    """The first arguments, which JAX added and would pass itself."""
    arguments = entry.body.arguments
    if (index := platform_index(entry, export)) is not None:
        yield ops.constant(index, declared_type(arguments[0].type).dtype)
    for i, constant in enumerate(export.constants if export else ()):
        declared = declared_type(arguments[i].type)
        # A random key gives no array of its own.
        data = getattr(constant, "_base_array", constant)
        type = TensorType(declared.dtype, declared.static_shape)
        yield ops.weight(f"{entry.name}.arg{i}", type, frozen(np.asarray(data, type.dtype)).view)


def output_names(entry: Function) -> list[str]:
    given = (
        entry.annotations("res", position).get("jax.result_info")
        for position, result in enumerate(entry.body.returned)
        for _ in leaves(result.type)
    )
    return _distinct(name or f"result{i}" for i, name in enumerate(given))


def declare_outputs(entry: Function, results: Sequence[Value], translation: Translation) -> None:
    types = (type for result in entry.body.returned for type in leaves(result.type))
    for name, value, type in zip(output_names(entry), results, types, strict=True):
        if value is not UNKNOWN:
            translation.output(name, value, declared_type(type).scaling)


def named_trees(export: Export, translation: Translation) -> Trees | None:
    """The export's trees, with the names of the inputs and outputs at their leaves."""
    if export.trees is None or translation.refusals:
        return None
    inputs, outputs = (
        [spec.name for spec, _ in x] for x in (translation.inputs, translation.outputs)
    )
    arguments, result = export.trees
    is_whole = translation.options.outputs is None and len(result.leaves()) == len(outputs)
    is_pair = [x.kind for x in arguments.children] == ["tuple", "dict"]
    fits = is_pair and len(arguments.leaves()) == len(inputs)
    ensure(fits, "the tree of the export is not that of its module")
    flat = Tree("tuple", tuple(Tree("leaf") for _ in outputs))
    return Trees(arguments.named(iter(inputs)), (result if is_whole else flat).named(iter(outputs)))


def _distinct(names: Iterable[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in map(str, names):
        while name in taken:
            name += "_"
        taken[name] = None
    return list(taken)


def _with_names(type: Declared, recorded: Declared) -> Declared:
    names = dict(enumerate(recorded.shape))
    return replace(
        type, shape=tuple(names.get(a) if n is None else n for a, n in enumerate(type.shape))
    )


def _arguments(entry: Function, first: int) -> Iterator[Argument]:
    """A symbolic export keeps the names of arguments and sizes on the function that it wraps."""
    makers = {result: op for op in entry.body.operations for result in op.results}
    names, size_names = {}, {}
    call = entry.body.operations[-1] if entry.body.operations else None
    if call and call.attributes.get("callee") == "_wrapped_jax_export_main":
        wrapped = entry.module.functions.get(call.attributes["callee"], entry)
        for position, operand in enumerate(call.operands if wrapped is not entry else ()):
            source = _unconverted(operand, makers)
            names[source] = _name(wrapped, position)
            if (maker := makers.get(source)) and maker.name == "stablehlo.get_dimension_size":
                axis = maker.operands[0], maker.attributes["dimension"]
                size_names[axis] = wrapped.annotations("arg", position).get(_DIMENSION) or None
    for position, argument in list(enumerate(entry.body.arguments))[first:]:
        for type in map(declared_type, leaves(argument.type)):
            sizes = tuple(size_names.get((argument, a)) for a in range(len(type.shape)))
            name = _name(entry, position) or names.get(argument, "")
            yield name, _with_names(type, replace(type, shape=sizes))


def _unconverted(value: ir.Value, makers: dict[ir.Value, Operation]) -> ir.Value:
    maker = makers.get(value)
    return maker.operands[0] if maker and maker.name == "stablehlo.convert" else value


def _name(function: Function, position: int) -> str:
    location = function.body.arguments[position].location
    from_location = location.name_str if isinstance(location, ir.NameLoc) else ""
    return str(function.annotations("arg", position).get("jax.arg_info") or from_location)
