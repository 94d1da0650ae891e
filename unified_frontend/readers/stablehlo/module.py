"""An MLIR module as plain records, made once however often a function is called or traced."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jaxlib.mlir import ir

from ...errors import FrontendError, UnsupportedError, ensure, listed, located
from ...ir import Array, Origin, TensorType, types
from ...ir.ops.literals import SMALL
from ...ir.tracing import MAX_DEPTH
from ...library.stablehlo import Declared
from .attributes import (
    declared_type,
    decode,
    dense_elements,
    leaves,
    printed_elements,
    quantization_of,
)
from .quantized_types import Quantization

CONSTANTS = ("stablehlo.constant", "chlo.constant", "sdy.constant", "arith.constant")

# These say how XLA should lay out, place or call something, never what it computes. So does every
# attribute with a dialect's prefix, except the two that carry a custom call's own attributes.
_HINTS = {
    *("api_version", "has_side_effect", "operand_layouts", "output_operand_aliases"),
    *("result_layout", "result_layouts", "result_tilings", "xla_shape"),
}
_CONFIGURATIONS = ("backend_config", "mhlo.backend_config", "mhlo.attributes")
_TAKE_NAMES = ("stablehlo.composite", "stablehlo.custom_call")
_ELIDED = "its data was left out when it was printed: print without a limit, or save bytecode"


@dataclass(frozen=True, eq=False)
class Literal:
    """The value of a constant. One with a `name` is a weight."""

    type: TensorType
    load: Callable[[], Array]
    name: str | None


@dataclass(eq=False)
class Operation:
    name: str
    label: str
    """What the printed function calls its results, such as `%3`."""
    operands: Sequence[ir.Value]
    results: Sequence[ir.Value]
    widths: Sequence[int]
    """The number of tensors in each result."""
    regions: Sequence[ParsedBlock]
    declared: Sequence[Declared] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    refusal: str = ""
    quantizations: Sequence[Sequence[Quantization | None]] = ((), ())
    """The quantization of each of the operands' tensors, and of the results'."""


@dataclass(frozen=True, eq=False)
class ParsedBlock:
    arguments: Sequence[ir.Value]
    widths: Sequence[int]
    operations: Sequence[Operation]
    returned: Sequence[ir.Value]


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    body: ParsedBlock
    handle: ir.Operation
    module: Module

    def annotations(self, kind: str, position: int) -> Mapping[str, Any]:
        """The attributes of an argument, for the kind "arg", or of a result, for "res"."""
        key, attributes = f"{kind}_attrs", self.handle.attributes
        return decode(attributes[key][position]) if key in attributes else {}


class Module:
    def __init__(self, handle: ir.Module) -> None:
        self.handle = handle  # its operations die with it
        self.weights: dict[str, Literal] = {}
        self._declared = functools.cache(declared_type)
        self._quantization = functools.cache(quantization_of)
        self.functions: dict[str, Function] = {}
        for child in (view.operation for view in handle.body):
            if child.name == "func.func" and len(child.regions[0].blocks):
                name = decode(child.attributes["sym_name"])
                body = self._block(child.regions[0], name, ir.AsmState(child, True), 0)
                self.functions[name] = Function(name, body, child, self)

    @property
    def is_for_one_device(self) -> bool:
        attributes, keys = self.handle.operation.attributes, ("partitions", "replicas")
        counts = (f"mhlo.num_{key}" for key in keys)
        return all(decode(attributes[key]) == 1 for key in counts if key in attributes)

    @property
    def public(self) -> list[str]:
        return [
            f.name
            for f in self.functions.values()
            if "sym_visibility" not in f.handle.attributes
            or decode(f.handle.attributes["sym_visibility"]) == "public"
        ]

    def entry(self, name: str | None) -> Function:
        """The function of this name; by default `main`, or else the only public one."""
        ensure(self.functions, "it has no function")
        public = self.public
        name = name or (public[0] if len(public) == 1 and "main" not in self.functions else "main")
        if name not in self.functions:
            choices = listed(public or self.functions)
            raise FrontendError(f"it has no function {name!r}: give entry= one of {choices}")
        return self.functions[name]

    def callees(self, operation: Operation) -> list[Function]:
        """The functions that it names, if they have a body."""
        attributes = operation.attributes
        several = attributes.get("called_computations")
        names = [attributes.get("callee"), attributes.get("decomposition")]
        names += several if isinstance(several, tuple) else ()
        return [self.functions[n] for n in names if isinstance(n, str) and n in self.functions]

    def blocks_of(self, operation: Operation) -> list[ParsedBlock]:
        return [*operation.regions, *(function.body for function in self.callees(operation))]

    def _block(
        self, region: ir.Region, function: str, names: ir.AsmState, depth: int
    ) -> ParsedBlock:
        if len(region.blocks) != 1 or not len(region.blocks[0].operations):
            raise UnsupportedError(f"{function}: a region that is not one block")
        if depth > MAX_DEPTH:
            raise UnsupportedError(f"{function}: regions nested more than {MAX_DEPTH} deep")
        block = region.blocks[0]
        *handles, terminator = (child.operation for child in block)
        operations = []
        for position, handle in enumerate(handles):
            results = list(handle.results)
            label = results[0].get_name(names).partition("#")[0] if results else f"#{position}"
            regions = [self._block(inner, function, names, depth + 1) for inner in handle.regions]
            operands, widths = list(handle.operands), _widths(results)
            operations.append(Operation(handle.name, label, operands, results, widths, regions))
            with located(Origin(handle.name, label)):
                self._describe(operations[-1], handle, function)
        arguments = list(block.arguments)
        return ParsedBlock(arguments, _widths(arguments), operations, list(terminator.operands))

    def _describe(self, operation: Operation, handle: ir.Operation, function: str) -> None:
        try:
            results = (leaf for result in operation.results for leaf in leaves(result.type))
            operation.declared = list(map(self._declared, results))
            operation.quantizations = [
                [self._quantization(leaf) for value in side for leaf in leaves(value.type)]
                for side in (operation.operands, operation.results)
            ]
            if operation.name in CONSTANTS:
                name = f"{function}.{operation.label[1:]}"
                operation.attributes["value"] = self._literal(handle, operation.declared[0], name)
            else:
                operation.attributes = _attributes(handle)
        except UnsupportedError as error:
            operation.refusal = str(error)
        if operation.name == "stablehlo.custom_call":
            operation.name = f"custom_call @{decode(handle.attributes['call_target_name'])}"
            _unwrap_custom_call(operation)

    def _literal(self, handle: ir.Operation, declared: Declared, name: str) -> Literal:
        load: Callable[[], Array]
        # The bindings have no class for an attribute of complex numbers.
        attribute = None if types.is_complex(declared.dtype) else handle.attributes["value"]
        if isinstance(attribute, ir.DenseElementsAttr):
            load, is_splat = (
                functools.partial(_dense_constant, attribute, declared),
                attribute.is_splat,
            )
        else:
            copy = handle.clone(ip=False)  # alone, it prints quickly and with its resource
            load = functools.partial(_printed_constant, copy, declared)
            brief = copy.get_asm(large_elements_limit=1, large_resource_limit=0)
            is_splat = "dense<" in brief
            ensure("__elided__" not in str(attribute), _ELIDED)
        type = TensorType(declared.dtype, declared.static_shape)
        if is_splat or type.at_most(SMALL):
            return Literal(type, load, None)
        while name in self.weights:  # sibling regions use the same names
            name += "_"
        return self.weights.setdefault(name, Literal(type, load, name))


def _widths(values: Sequence[ir.Value]) -> list[int]:
    return [len(leaves(value.type)) for value in values]


def _dense_constant(attribute: ir.DenseElementsAttr, declared: Declared) -> Array:
    """The data of a quantized constant may be written without its sign."""
    return dense_elements(attribute).view(declared.dtype)


def _printed_constant(constant: ir.Operation, declared: Declared) -> Array:
    return printed_elements(constant.get_asm(), declared)


def _attributes(handle: ir.Operation) -> dict[str, Any]:
    names = [
        name
        for name in handle.attributes
        if name in _CONFIGURATIONS or not (name in _HINTS or "." in name or name.startswith("_"))
    ]
    if "name" in names and handle.name not in _TAKE_NAMES:  # Exporters label operations with it.
        names.remove("name")
    try:
        return {name: decode(handle.attributes[name]) for name in names}
    except TypeError as error:
        raise UnsupportedError(f"an attribute that jaxlib cannot hand over: {error}") from None


def _unwrap_custom_call(operation: Operation) -> None:
    """Leave the operands and attributes of the target itself."""
    attributes = operation.attributes
    attributes.pop("call_target_name", None)
    for key in _CONFIGURATIONS:
        if isinstance(configuration := attributes.pop(key, ""), dict):
            attributes.update(configuration)
        elif configuration:
            attributes["backend_config"] = configuration
    shapes = {*attributes.pop("indices_of_shape_operands", ())}
    operation.operands = [x for i, x in enumerate(operation.operands) if i not in shapes]
