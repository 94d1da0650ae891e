"""The graph of an exported program, from the JSON that `torch.export.save` writes."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import ml_dtypes  # noqa: F401  (it teaches NumPy the names of bfloat16 and float8)
import numpy as np

from ...errors import ModelError, UnsupportedError, ensure
from ...ir import DType
from ...ir.tracing import MAX_DEPTH

T = TypeVar("T")

SCHEMA_VERSION = 8
USER_INPUTS = ("user_input", "constant_input")

_DTYPES = {
    1: "uint8",
    2: "int8",
    3: "int16",
    4: "int32",
    5: "int64",
    6: "float16",
    7: "float32",
    8: "float64",
    10: "complex64",
    11: "complex128",
    12: "bool",
    13: "bfloat16",
    28: "uint16",
    29: "float8_e4m3fn",
    30: "float8_e5m2",
    31: "float8_e4m3fnuz",
    32: "float8_e5m2fnuz",
    33: "float8_e8m0fnu",
    34: "uint32",
    35: "uint64",
}
_STRIDED = 7
_UPDATES = ("buffer_mutation", "parameter_mutation")
_WRAPPERS = {"higher_order.wrap_with_set_grad_enabled": 1, "higher_order.wrap_with_autocast": 4}
"""Operators that only run a subgraph in another mode, each with the position of that graph."""
_PLAIN: dict[str, type] = {"int": int, "bool": bool, "string": str, "operator": str}
_LISTS = {"nested_tensors": "tensors", "int_lists": "ints", "float_lists": "floats"}


@dataclass(frozen=True)
class Ref:
    """An argument that is a tensor or a symbolic number of the graph."""

    name: str


@dataclass(frozen=True)
class Formula:
    """A symbolic size, with the value that it had for the example inputs."""

    text: str
    hint: int | None = None


@dataclass(frozen=True)
class Placement:
    """A device, a layout or a memory format. It says where elements lie, not what they are."""

    kind: str
    value: Any = None


Size: TypeAlias = int | Formula


@dataclass(frozen=True)
class Meta:
    """What PyTorch has inferred of a tensor."""

    dtype: DType
    sizes: tuple[Size, ...]
    strides: tuple[Size, ...]
    offset: Size = 0
    device: str = ""


@dataclass(frozen=True, eq=False)
class Node:
    operator: str
    """The operator's name with its namespace, such as `aten.add`."""
    overload: str
    name: str
    arguments: Sequence[tuple[str, Any]]
    """The arguments have the names and order of the operator's schema. Defaults may be missing."""
    outputs: Sequence[Any]
    """Lists of tensors are flattened."""
    autocast: DType | None = None

    def argument(self, name: str) -> Any:
        return next((value for key, value in self.arguments if key == name), None)

    @property
    def reads(self) -> list[str]:
        return names_in([value for _, value in self.arguments])


@dataclass(eq=False)
class Graph:
    inputs: list[Any] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    tensors: dict[str, Meta] = field(default_factory=dict)
    integers: dict[str, Size | None] = field(default_factory=dict)
    """The symbolic integers and booleans. Only an integer has its formula."""


@dataclass(frozen=True)
class Role:
    """What an input or an output is, such as a `parameter`, and its name in the module."""

    kind: str
    name: str


@dataclass(frozen=True)
class Exported:
    graph: Graph
    inputs: Sequence[Role]
    outputs: Sequence[Role]
    ranges: Mapping[str, tuple[int | None, int | None]]
    guards: Sequence[str]
    """Conditions on the inputs' sizes under which the graph was traced, as Python expressions."""
    trees: tuple[str, str]
    """The pytrees of the arguments and of the result, as JSON."""
    argument_names: Sequence[str]
    tuple_fields: Mapping[str, Sequence[str]]
    """The fields of each class of named tuples."""

    @property
    def user_inputs(self) -> list[Any]:
        """The leaves of the arguments. One that the export has fixed is its value."""
        pairs = zip(self.inputs, self.graph.inputs, strict=True)
        return [x for role, x in pairs if role.kind in USER_INPUTS]

    @functools.cached_property
    def updated(self) -> dict[str, Any]:
        """After `run_decompositions()`, the new value of each weight that `forward` changes."""
        pairs = zip(self.outputs, self.graph.outputs, strict=True)
        return {role.name: x for role, x in pairs if role.kind in _UPDATES}


def flattened(item: Any) -> list[Any]:
    return [y for x in item for y in flattened(x)] if isinstance(item, list | tuple) else [item]


def names_in(item: Any) -> list[str]:
    return [x.name for x in flattened(item) if isinstance(x, Ref)]


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Turn whatever goes wrong with JSON of an unexpected form into a refusal."""
    try:
        yield
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ModelError(f"{what} is damaged: {cause}") from None


def typed(value: Any, kind: type[T]) -> T:
    if type(value) is not kind or (isinstance(value, int) and value.bit_length() > 64):
        raise TypeError(f"it has {str(value)[:40]!r} where a {kind.__name__} belongs")
    return value


def parse(data: bytes) -> Exported:
    with parsing("its graph"):
        root = json.loads(data)
        if (version := typed(root["schema_version"]["major"], int)) != SCHEMA_VERSION:
            raise UnsupportedError(f"its schema has version {version}, and not {SCHEMA_VERSION}")
        module = root["graph_module"]
        graph, call = _Parser(Graph()).whole(module["graph"]), module["module_call_graph"][0]
        inputs, outputs = (
            [*map(_role, module["signature"][side])] for side in ("input_specs", "output_specs")
        )
        if (len(inputs), len(outputs)) != (len(graph.inputs), len(graph.outputs)):
            raise ValueError("its signature does not fit")
        ranges = {
            text: (
                x["min_val"] and typed(x["min_val"], int),
                x["max_val"] and typed(x["max_val"], int),
            )
            for text, x in root["range_constraints"].items()
        }
        tuples = module.get("treespec_namedtuple_fields", {})
        return Exported(
            graph,
            inputs,
            outputs,
            ranges,
            _strings(root.get("guards_code", [])),
            (typed(call["signature"]["in_spec"], str), typed(call["signature"]["out_spec"], str)),
            _strings(call["signature"].get("forward_arg_names") or []),
            {name: _strings(x["field_names"]) for name, x in tuples.items()},
        )


def _strings(items: Any) -> list[str]:
    return [typed(x, str) for x in items]


def _variant(union: Any) -> tuple[str, Any]:
    ((kind, value),) = union.items()
    return kind.removeprefix("as_"), value


def _role(union: Any) -> Role:
    kind, fields = _variant(union)
    names = (value for key, value in fields.items() if key.endswith("name"))
    return Role(kind, typed(next(names, ""), str))


def _dtype(number: int) -> DType:
    if number not in _DTYPES:
        raise UnsupportedError(f"it has tensors of PyTorch's scalar type {number!r}")
    return np.dtype(_DTYPES[number])


def _size(union: Any) -> Size:
    kind, value = _variant(union)
    if kind == "int":
        return typed(value, int)
    hint = (value.get("hint") or {}).get("as_int")
    return Formula(typed(value["expr_str"], str), None if hint is None else typed(hint, int))


def parse_meta(fields: Any) -> Meta:
    if fields["layout"] != _STRIDED:
        raise UnsupportedError("it has a sparse or an MKL-DNN tensor")
    sizes, strides = (tuple(map(_size, fields[key])) for key in ("sizes", "strides"))
    if len(sizes) != len(strides):
        raise ValueError("a tensor's sizes and strides differ in number")
    offset = _size(fields["storage_offset"])
    return Meta(_dtype(fields["dtype"]), sizes, strides, offset, str(fields["device"]))


@dataclass
class _Parser:
    """Adds a serialized graph's nodes to `graph`. The subgraph of a wrapper is inlined."""

    graph: Graph
    depth: int = 0
    prefix: str = ""
    autocast: DType | None = None
    replaced: dict[str, Any] = field(default_factory=dict)
    """What inlining has made of a subgraph's inputs, and of a wrapper's outputs."""

    def whole(self, fields: Any) -> Graph:
        self.graph.inputs = [*map(self._argument, fields["inputs"])]
        self.graph.outputs = self._body(fields)
        return self.graph

    def _body(self, fields: Any) -> list[Any]:
        ensure(self.depth <= MAX_DEPTH, f"it has subgraphs nested more than {MAX_DEPTH} deep")
        graph, prefix = self.graph, self.prefix
        graph.tensors |= {prefix + k: parse_meta(x) for k, x in fields["tensor_values"].items()}
        graph.integers |= {prefix + k: _size(x) for k, x in fields["sym_int_values"].items()}
        graph.integers |= {prefix + k: None for k in fields["sym_bool_values"]}
        for node in fields["nodes"]:
            self._node(node)
        return flattened([*map(self._argument, fields["outputs"])])

    def _node(self, fields: Any) -> None:
        target, overload = typed(fields["target"], str), ""
        if target.startswith("torch.ops."):
            namespace, name, *rest = target.split(".")[2:]
            target, overload = f"{namespace}.{name}", ".".join(rest)
        outputs = flattened([*map(self._argument, fields["outputs"])])
        own_name = fields.get("name") and self.prefix + typed(fields["name"], str)
        name = own_name or next(iter(names_in(outputs)), "")
        if target in _WRAPPERS:
            self._inline([x["arg"] for x in fields["inputs"]], _WRAPPERS[target], name, outputs)
            return
        arguments = [(typed(x["name"], str), self._argument(x["arg"])) for x in fields["inputs"]]
        self.graph.nodes.append(Node(target, overload, name, arguments, outputs, self.autocast))

    def _inline(self, inputs: list[Any], position: int, name: str, outputs: list[Any]) -> None:
        fields, autocast = inputs[position]["as_graph"]["graph"], self.autocast
        if position > 1:
            _, dtype, is_enabled, _ = map(self._argument, inputs[:position])
            autocast = np.dtype(dtype) if is_enabled else None
        inner = _Parser(self.graph, self.depth + 1, f"{name}.", autocast)
        parameters = [*map(inner._argument, fields["inputs"])]
        pairs = zip(parameters, map(self._argument, inputs[position + 1 :]), strict=True)
        inner.replaced = {x.name: given for x, given in pairs if isinstance(x, Ref)}
        pairs = zip(outputs, inner._body(fields), strict=False)
        self.replaced |= {x.name: result for x, result in pairs if isinstance(x, Ref)}

    def _argument(self, union: Any) -> Any:
        return self._value(*_variant(union))

    def _value(self, kind: str, value: Any) -> Any:
        match kind:
            case _ if kind in _PLAIN:
                return typed(value, _PLAIN[kind])
            case "none":
                return None
            case "float":
                return float(value)  # An infinity or NaN is a string.
            case "complex":
                return complex(float(value["real"]), float(value["imag"]))
            case "tensor" | "name":
                name = self.prefix + typed(value["name"] if kind == "tensor" else value, str)
                return self.replaced.get(name, Ref(name))
            case "sym_int" | "sym_bool" | "sym_float" | "optional_tensor":
                return self._argument(value)
            case "scalar_type":
                return _dtype(value)
            case "device" | "layout" | "memory_format":
                return Placement(kind, None if kind == "device" else typed(value, int))
            case "graph":
                return _Parser(Graph(), self.depth + 1, "", self.autocast).whole(value["graph"])
            case "custom_obj":
                raise UnsupportedError(f"it needs the pickled object {value['name']!r}")
            case _ if kind.endswith("s"):
                return [self._value(_LISTS.get(kind, kind[:-1]), x) for x in typed(value, list)]
        raise UnsupportedError(f"it has an argument of the kind {kind!r}")
