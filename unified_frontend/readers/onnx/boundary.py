"""The inputs and outputs of a model, of which some may be sequences or optionals."""

from __future__ import annotations

from collections.abc import MutableMapping
from dataclasses import dataclass, replace

from onnx import GraphProto, ValueInfoProto

from ...errors import UnsupportedError, ensure
from ...ir import Dim, DType, Origin, Spec, TensorType, Value, dims, ops
from ...ir.types import BOOL, FLOAT32, INT64
from ..translation import UNKNOWN, Declared, Translation
from .tensors import text
from .value_kinds import Item, Maybe, ValueKind, declared


@dataclass(frozen=True)
class BranchInput:
    """An input that some calls never read, and that they may fill with a tensor of any size."""

    name: str
    value: Value
    declared: Declared

    def under_its_names(self, sizes: MutableMapping[str, Dim]) -> Value:
        """Return the value, with its sizes taken to be those of the same names in `sizes`."""
        pairs = zip(self.declared, self.value.shape, strict=True)
        shape = [sizes.setdefault(n, own) if isinstance(n, str) else own for n, own in pairs]
        for own, shared in zip(self.value.shape, shape, strict=True):
            ops.assume_zero(own - shared, f"the input {self.name!r} has another size {own}")
        return ops.conform(self.value, shape)


def size_names(info: ValueInfoProto) -> list[str]:
    return [text(dim.dim_param) for dim in info.type.tensor_type.shape.dim]


def add_input(
    translation: Translation, info: ValueInfoProto, sizes: MutableMapping[str, Dim], is_needed: bool
) -> Item | BranchInput:
    """`sizes` gathers the named sizes of the inputs that every call needs."""
    name = text(info.name)
    try:
        structure, dtype, shape = declared(info.type)
        if structure != ValueKind():
            return _container(translation, name, structure, dtype, shape)
        shape = translation.loose_shape(name, shape)
        has_rank = shape is not None or name in translation.options.shapes
        if not has_rank and translation.options.variation.allows_any_rank:
            translation.inputs.append(translation.placeholder(name, dtype))
            return UNKNOWN  # type: ignore[no-any-return]
        value = translation.input(name, dtype, shape, shares_sizes=is_needed)
    except UnsupportedError as error:
        translation.refuse(Origin("an input", name), str(error))
        return UNKNOWN  # type: ignore[no-any-return]
    shape = translation.options.shapes.get(name, shape or ())
    if not is_needed:
        return BranchInput(name, value, shape)
    sizes.update((size, dims.symbol(size)) for size in shape if isinstance(size, str))
    return value


def _container(
    translation: Translation, name: str, structure: ValueKind, dtype: DType, shape: Declared | None
) -> Item:
    fresh = translation.builder.fresh_symbol
    if structure.is_sequence:
        shape = translation.options.shapes.get(name, shape)
        known = tuple(size if isinstance(size, int) else None for size in shape or ())
        structure = replace(structure, patterns=None if shape is None else frozenset([known]))
        spec = Spec(name, dtype, tuple("?" if n is None else n for n in shape or ()))
        table = TensorType(INT64, [fresh(), len(known) or fresh()])
        parts = [Value(TensorType(dtype, [fresh()])), Value(table)]
    else:
        translation.input(name, dtype, shape)
        spec, (*parts,) = translation.inputs.pop()
    if structure.is_optional:
        parts = [Value(TensorType(BOOL, ())), *parts]
    spec = replace(spec, is_sequence=structure.is_sequence, is_optional=structure.is_optional)
    translation.inputs.append((spec, parts))
    return structure.item(iter(parts))


def add_output(translation: Translation, name: str, item: Item, graph: GraphProto) -> None:
    if item is UNKNOWN:
        if not translation.refusals:  # It depends on an input whose rank the call will tell.
            spec, _ = translation.placeholder(name, _declared_dtype(graph, name))
            translation.outputs.append((spec, [ops.full([0], 0, spec.dtype)]))
        return
    ensure(item is not None, f"nothing defines the output {name!r}")
    structure, content = ValueKind.of(item), item.content if isinstance(item, Maybe) else item
    if isinstance(content, Value):
        spec = Spec.of(name, content.type)
    else:
        (pattern,) = (
            structure.patterns if structure.patterns and len(structure.patterns) == 1 else [()]
        )
        spec = Spec(name, content.dtype, tuple(n if isinstance(n, int) else "?" for n in pattern))
    spec = replace(spec, is_sequence=structure.is_sequence, is_optional=structure.is_optional)
    translation.outputs.append((spec, structure.parts(item)))


def _declared_dtype(graph: GraphProto, name: str) -> DType:
    for info in (*graph.output, *graph.value_info):
        if text(info.name) == name and info.type.tensor_type.elem_type:
            return declared(info.type)[1]
    return FLOAT32
