"""What an ONNX name can stand for, and how each kind passes through the graph as tensors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from onnx import TypeProto, helper

from ...errors import UnsupportedError, ensure
from ...ir import DType, Origin, Value, ops
from ...library.sequences import Packed, Pattern, TensorSequence, merged
from ..translation import Declared
from .tensors import declared_shape, element_type


@dataclass(frozen=True, eq=False)
class Maybe:
    """An optional. When the boolean scalar is false, the content is a mere filler."""

    is_present: Value
    content: Value | TensorSequence


@dataclass(frozen=True)
class Unusable:
    """A tensor that is refused, but only if something reads it."""

    reason: str
    origin: Origin


Item: TypeAlias = Value | TensorSequence | Maybe


@dataclass(frozen=True)
class ValueKind:
    """What it takes to make an item again from its parts, which are those that `Spec` lists."""

    is_optional: bool = False
    is_sequence: bool = False
    patterns: frozenset[Pattern] | None = None

    @staticmethod
    def of(item: Item) -> ValueKind:
        """Describe an item without symbols, which may mean nothing outside a branch or a loop."""
        if isinstance(item, Maybe):
            return replace(ValueKind.of(item.content), is_optional=True)
        if isinstance(item, Value):
            return ValueKind()
        patterns = item.packed().patterns
        return ValueKind(False, True, None if patterns is None else merged(map(_static, patterns)))

    def join(self, other: ValueKind) -> ValueKind:
        ensure(self.is_sequence == other.is_sequence, "a sequence stands where a tensor belongs")
        if self.patterns is None or other.patterns is None:
            return replace(self, patterns=None)
        return replace(self, patterns=merged(self.patterns | other.patterns))

    def parts(self, item: Item) -> list[Value]:
        maybe = item if isinstance(item, Maybe) else Maybe(ops.constant(True), item)
        ensure(self.is_optional or maybe is not item, "an optional stands where none belongs")
        flag = [maybe.is_present] if self.is_optional else []
        if isinstance(maybe.content, Value):
            return [*flag, maybe.content]
        packed = maybe.content.packed()
        return [*flag, packed.data, packed.table]

    def item(self, parts: Iterator[Value]) -> Item:
        flag = next(parts) if self.is_optional else None
        content = (
            Packed(next(parts), next(parts), self.patterns) if self.is_sequence else next(parts)
        )
        return content if flag is None else Maybe(flag, content)


def _static(pattern: Pattern) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in pattern)


def flatten(structures: Sequence[ValueKind], items: Sequence[Item]) -> list[Value]:
    return [
        part
        for structure, item in zip(structures, items, strict=True)
        for part in structure.parts(item)
    ]


def unflatten(structures: Sequence[ValueKind], parts: Iterable[Value]) -> list[Item]:
    remaining = iter(parts)
    return [structure.item(remaining) for structure in structures]


def declared(type: TypeProto) -> tuple[ValueKind, DType, Declared | None]:
    """The kind of a type, and the element type and shape of its tensors."""
    is_optional = type.HasField("optional_type")
    type = type.optional_type.elem_type if is_optional else type
    is_sequence = type.HasField("sequence_type")
    type = type.sequence_type.elem_type if is_sequence else type
    ensure(kind := type.WhichOneof("value"), "it has no type")
    if kind != "tensor_type":
        raise UnsupportedError(f"the type {kind.removesuffix('_type').replace('_', ' ')}")
    tensor = type.tensor_type
    return (
        ValueKind(is_optional, is_sequence),
        element_type(tensor.elem_type),
        declared_shape(tensor),
    )


def type_of(item: Item | None) -> TypeProto:
    if item is None:
        return TypeProto()
    if isinstance(item, Maybe):
        return helper.make_optional_type_proto(type_of(item.content))
    code = helper.np_dtype_to_tensor_dtype(item.dtype)
    if isinstance(item, Value):
        return helper.make_tensor_type_proto(code, _static(item.shape))
    return helper.make_sequence_type_proto(helper.make_tensor_type_proto(code, None))
