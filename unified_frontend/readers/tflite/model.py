"""A TFLite file as plain records. A subgraph is parsed when it is first asked for."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from flatbuffers import flexbuffers

from ...errors import ModelError, UnsupportedError, ensure
from ..flatbuffer import Field, Table, span
from . import schema
from .tensors import Tensor, parse_tensor

T = TypeVar("T")


@dataclass(eq=False)
class Operator:
    name: str
    is_custom: bool
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    intermediates: list[Tensor]
    options: dict[str, Any]
    """The options that the file sets, with enumerations by name.

    An unknown option has a made-up key.
    """
    defaults: dict[str, Any]
    custom_options: memoryview
    label: str
    """The name of its first result, or its position if it has none."""

    @property
    def callees(self) -> list[int]:
        """The subgraphs that it runs."""
        options = self.defaults | self.options
        single = [index for name, index in options.items() if name.endswith("_subgraph_index")]
        return [*single, *options.get("branch_subgraph_indices", ())]


@dataclass(eq=False)
class Subgraph:
    tensors: list[Tensor]
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]


@dataclass(frozen=True)
class Signature:
    key: str
    subgraph: int
    inputs: list[tuple[str, int]]
    outputs: list[tuple[str, int]]


def item(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise ModelError(f"it refers to {what} {index}, but has {len(items)}")
    return items[index]


class Model:
    def __init__(self, data: memoryview) -> None:
        ensure(bytes(data[4:8]) == schema.IDENTIFIER, "it is not a TFLite model")
        root = Table(data, schema.fields, "Model")
        if root["version"] != 3:
            raise UnsupportedError(f"it has schema version {root['version']}, and not 3")
        self._data = data
        self._buffers = list(map(self._buffer, root.children("buffers", "Buffer")))
        self._codes = list(map(_operator_code, root.children("operator_codes", "OperatorCode")))
        self._tables = root.children("subgraphs", "SubGraph")
        self._parsed: dict[int, Subgraph] = {}
        self._names: set[str] = set()
        self.signatures = list(map(_signature, root.children("signature_defs", "SignatureDef")))
        self.subgraph_names: list[str] = [table["name"] for table in self._tables]

    def subgraph(self, index: int) -> Subgraph:
        if index not in self._parsed:
            self._parsed[index] = self._subgraph(item(self._tables, index, "subgraph"), index)
        return self._parsed[index]

    def callees(self, operator: Operator) -> list[Subgraph]:
        return list(map(self.subgraph, operator.callees))

    def _buffer(self, table: Table) -> memoryview:
        return self._inside_or_past(table["data"], table["offset"], table["size"])

    def _inside_or_past(self, inside: Any, offset: int, size: int) -> memoryview:
        """A flatbuffer cannot exceed 2 GB, so a larger file keeps its data behind it."""
        return span(self._data, offset, size) if offset > 1 else memoryview(inside)

    def _subgraph(self, table: Table, index: int) -> Subgraph:
        tensors = [self._tensor(*pair) for pair in enumerate(table.children("tensors", "Tensor"))]
        operators = [
            self._operator(op, tensors, f"operator {position} of subgraph {index}")
            for position, op in enumerate(table.children("operators", "Operator"))
        ]
        inputs, outputs = (_present(table[name], tensors) for name in ("inputs", "outputs"))
        return Subgraph(tensors, inputs, outputs, operators)

    def _tensor(self, index: int, table: Table) -> Tensor:
        name = table["name"] or f"tensor_{index}"
        while name in self._names:
            name = f"{name}_{len(self._names)}"
        self._names.add(name)
        buffer = table["buffer"]
        data = item(self._buffers, buffer, "buffer") if buffer else memoryview(b"")
        return parse_tensor(table, name, data)

    def _operator(self, table: Table, tensors: list[Tensor], place: str) -> Operator:
        name, is_custom = item(self._codes, table["opcode_index"], "operator code")
        inputs = [None if i == -1 else item(tensors, i, "tensor") for i in table["inputs"].tolist()]
        options, defaults = ({}, {}) if is_custom else _builtin_options(table, name)
        options |= {f"field {slot} of the operator": None for slot in table.unknown_slots()}
        custom = ("custom_options", "large_custom_options_offset", "large_custom_options_size")
        outputs = _present(table["outputs"], tensors)
        return Operator(
            name,
            is_custom,
            inputs,
            outputs,
            _present(table["intermediates"], tensors),
            options,
            defaults,
            self._inside_or_past(*(table[field] for field in custom)),
            outputs[0].name if outputs else place,
        )


def _present(indices: Any, tensors: list[Tensor]) -> list[Tensor]:
    return [item(tensors, index, "tensor") for index in indices.tolist() if index != -1]


def _operator_code(table: Table) -> tuple[str, bool]:
    """Old files have only the one-byte code, and new ones put 127 there when theirs is larger."""
    code = max(table["builtin_code"], table["deprecated_builtin_code"])
    name = schema.members("BuiltinOperator").get(code, f"builtin operator {code}")
    return (table["custom_code"], True) if name == "CUSTOM" else (name, False)


def _signature(table: Table) -> Signature:
    inputs, outputs = (
        [(entry["name"], entry["tensor_index"]) for entry in table.children(side, "TensorMap")]
        for side in ("inputs", "outputs")
    )
    return Signature(table["signature_key"], table["subgraph_index"], inputs, outputs)


def _builtin_options(operator: Table, name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """What is set, and the defaults. As in LiteRT, a missing or foreign table means all zeros."""
    if (place := schema.options_of(name)) is None:
        return {}, {}
    union, kind = place
    is_given = schema.member(operator, f"{union}_type", schema.UNIONS[union]) == kind
    table = operator.child(union, kind) if is_given else None
    if table is None:
        return {}, {key: _option(key, field, None) for key, field in schema.fields(kind).items()}
    options: dict[str, Any] = {f"field {slot} of {kind}": None for slot in table.unknown_slots()}
    defaults = {}
    for key, field in schema.fields(kind).items():
        value, defaults[key] = _option(key, field, table[key]), _option(key, field, field.default)
        if value is None:
            options[f"{key}={table[key]}"] = None
        elif value != defaults[key]:
            options[key] = value
    return options, defaults


def _option(key: str, field: Field, stored: Any) -> Any:
    """Convert an option to what a rule takes. An unknown member of an enumeration is `None`."""
    if field.is_vector:
        return () if stored is None else tuple(stored.tolist())
    if field.dtype is None:
        return stored or ""
    if key in schema.ENUMS:
        return schema.members(schema.ENUMS[key]).get(stored or 0)
    return stored or field.dtype.type(0).item()


def decode_attributes(data: bytes) -> dict[str, Any]:
    """A FlexBuffer map by its keys. Any other bytes are the one attribute `options`."""
    try:
        decoded = flexbuffers.Loads(data) if data else {}
    except (ValueError, LookupError, TypeError, AssertionError, RecursionError, struct.error):
        decoded = None
    return decoded if isinstance(decoded, dict) else {"options": data}
