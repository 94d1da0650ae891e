"""Opens a module, bare or in one of JAX's exports, with what JAX records beside it."""

from __future__ import annotations

import json
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from ...errors import FrontendError, ModelError, UnsupportedError, ensure
from ...ir.trees import Tree, Trees, live_static, plain_key, stored_static
from ...library.stablehlo import Declared
from ...system.files import digest
from ..flatbuffer import Field, Table
from ..formats import is_jax_export
from ..source import Source
from . import bytecode, mlir


@dataclass(frozen=True)
class Export:
    arguments: Sequence[Declared]
    """The function's flattened arguments, with sizes named as the user named them."""
    kept: Sequence[int]
    """The positions of the arguments that the module takes. JAX drops those that nothing reads."""
    platforms: Sequence[str] = ()
    constants: Sequence[Any] = ()
    """The arrays that the function closes over, where the module takes them before the rest."""
    trees: Trees | None = None
    """The pytrees, whose leaves have no names yet."""


def open_module(source: Source) -> tuple[ir.Module, Export | None]:
    model = source.parsed
    if model is None and is_jax_export(source.data):
        data, export = _unpack(source.data)
        return mlir.parse_untrusted(data), export
    if model is None:
        return mlir.parse_untrusted(bytes(source.data)), None
    if isinstance(model, ir.Module):
        return model, None
    if hasattr(model, "mlir_module_serialized"):
        export = Export(
            _described(model.in_avals),
            model.module_kept_var_idx,
            model.platforms,
            trees=_trees(model),
        )
        return mlir.parse(model.mlir_module_serialized), export
    if hasattr(model, "compiler_ir"):
        export = replace(_lowered_export(model._lowering), trees=_trees(model))
        return model.compiler_ir("stablehlo"), export
    raise FrontendError(f"a {type(model).__name__} is not an MLIR module, Exported or Lowered")


def as_bytecode(source: Source) -> tuple[bytes, Export | None]:
    module, export = open_module(source)
    return mlir.as_bytes(module), export


def _lowered_export(lowering: Any) -> Export:
    """JAX has no public record of the arguments that it dropped, or of those that it added."""
    constants, record = lowering.const_args, lowering.compile_args
    count = len(constants)
    kept = [i - count for i in sorted(record["kept_var_idx"]) if i >= count]
    return Export(_described(record["all_args_info"].in_avals[count:]), kept, constants=constants)


def _trees(model: Any) -> Trees:
    classes: list[Any] = []

    def tree(definition: Any) -> Tree:
        if (node := definition.node_data()) is None:
            return Tree("leaf")
        (cls, data), children = node, tuple(map(tree, definition.children()))
        if cls in _KINDS:
            return Tree(_KINDS[cls], children, tuple(map(plain_key, data if cls is dict else ())))
        if cls is OrderedDict:
            return Tree("ordered_dict", children, tuple(map(plain_key, data)))
        if node not in classes:
            classes.append(node)
        label = f"{cls.__qualname__} {classes.index(node)}"
        if cls is defaultdict:
            return Tree("dict", children, tuple(map(plain_key, data[1])), label)
        return Tree("custom", children, (), label, live_static(getattr(cls, "_fields", data)))

    return Trees(tree(model.in_tree), tree(model.out_tree))


def _stored_tree(table: Table | None, budget: Iterator[int], depth: int = 0) -> Tree:
    kinds = ["leaf", *_KINDS.values(), "custom"]
    if (
        table is None
        or table["kind"] >= len(kinds)
        or depth > _DEEPEST
        or next(budget, None) is None
    ):
        raise ModelError("it is a damaged JAX export: a tree of its arrays is invalid")
    children = tuple(_stored_tree(x, budget, depth + 1) for x in table.children("children", "Tree"))
    kind, keys = kinds[table["kind"]], tuple(table.strings("keys"))
    name, data = table["custom_name"], table["custom_data"].tobytes()
    if kind == "custom" and name == "collections.OrderedDict":
        kind, keys = "ordered_dict", _stored_keys(data)
    count = len(children) if kind.endswith("dict") else 0
    ensure(len(keys) == len({*keys}) == count, "it is a JAX export with a damaged tree")
    if kind == "custom":
        return Tree(kind, children, (), f"{name} {digest(data)}", stored_static(data))
    return Tree(kind, children, keys)


def _stored_keys(data: bytes) -> tuple[str, ...]:
    """An `OrderedDict` has its keys as a JSON list. Damage gives none."""
    try:
        keys = json.loads(data)
    except (ValueError, RecursionError):
        return ()
    return tuple(keys) if isinstance(keys, list) and all(isinstance(x, str) for x in keys) else ()


_KINDS = {type(None): "none", tuple: "tuple", list: "list", dict: "dict"}
_DEEPEST = 100


def _described(avals: Sequence[Any]) -> list[Declared]:
    return [_argument(aval.dtype.name, [str(size) for size in aval.shape]) for aval in avals]


_KEY_WORDS = {"key<fry>": 2, "key<rbg>": 4, "key<urbg>": 4, "key<phx4>": 2, "key<fry4>": 4}


def _size(text: str) -> int | str:
    """An expression such as `2*n` names one size. The module's assertions say what it may be."""
    return int(text) if text.isdecimal() else text if text.isidentifier() else f"({text})"


def _argument(dtype: str, sizes: Sequence[str]) -> Declared:
    shape = tuple(map(_size, sizes))
    if dtype.startswith("key<"):
        return Declared(np.dtype("uint32"), (*shape, _KEY_WORDS.get(dtype)))
    return Declared(np.dtype("bool" if dtype == "void" else dtype), shape)


# What `Exported.serialize()` writes: the fields that matter here, and the element types in order.
_SCHEMA = {
    "Exported": {
        "in_tree": Field(2),
        "in_avals": Field(3),
        "out_tree": Field(4),
        "platforms": Field(9),
        "module": Field(13, np.dtype("uint8"), is_vector=True),
        "kept": Field(15, np.dtype("uint16"), is_vector=True),
        "unique_avals": Field(19),
        "in_aval_indices": Field(22, np.dtype("uint32"), is_vector=True),
    },
    "Tree": {
        "kind": Field(0, np.dtype("uint8"), 0),
        "children": Field(1),
        "keys": Field(2),
        "custom_name": Field(3),
        "custom_data": Field(4, np.dtype("uint8"), is_vector=True),
    },
    "Aval": {"shape": Field(1), "dtype": Field(2, np.dtype("uint8"), 0)},
}
_DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128", "bfloat16", "int4", "uint4"),
    *(f"float8_{kind}" for kind in ("e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")),
    *("void", "float8_e4m3", "float8_e3m4", "float8_e8m0fnu", "float4_e2m1fn"),
    *("key<fry>", "key<rbg>", "key<urbg>"),
)


def _unpack(data: memoryview) -> tuple[bytes, Export]:
    root = Table(data, _SCHEMA.__getitem__, "Exported")
    module = root["module"].tobytes()
    ensure(module.startswith(bytecode.MAGIC), "it is a JAX export without a module")
    unique, indices = root.children("unique_avals", "Aval"), root["in_aval_indices"]
    ensure(np.all(indices < len(unique)), "it is a damaged JAX export: an argument has no type")
    avals = [unique[index] for index in indices] or root.children("in_avals", "Aval")
    if any(aval["dtype"] >= len(_DTYPES) for aval in avals):
        raise UnsupportedError("it is a JAX export with an element type that is not known here")
    arguments = [_argument(_DTYPES[aval["dtype"]], aval.strings("shape")) for aval in avals]
    budget = iter(range(len(data) // 4))  # damage could make tables each other's children twice
    trees = Trees(*(_stored_tree(root.child(x, "Tree"), budget) for x in ("in_tree", "out_tree")))
    return module, Export(arguments, root["kept"].tolist(), root.strings("platforms"), trees=trees)
