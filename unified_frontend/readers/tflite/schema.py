"""The layout of TFLite's tables, taken from the `tflite` package, with what it lacks added."""

from __future__ import annotations

import re
from functools import cache
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np
import tflite

from ..flatbuffer import Field, Table

IDENTIFIER = b"TFL3"

_INT32, _UINT32, _BYTE = np.dtype("int32"), np.dtype("uint32"), np.dtype("uint8")
_NEWER_FIELDS = {
    "BlockwiseQuantization": {
        "scales": Field(0, _INT32, 0),
        "zero_points": Field(1, _INT32, 0),
        "block_size": Field(2, _INT32, 0),
        "block_shape": Field(3, _INT32, is_vector=True),
    },
    "FullyConnectedOptions": {"quant_spec": Field(5, _BYTE, is_vector=True)},
    "StablehloCaseOptions": {"branch_subgraph_indices": Field(0, _INT32, is_vector=True)},
    "Tensor": {"external_buffer": Field(10, _UINT32, 0)},
}
_NEWER_MEMBERS = {
    "BuiltinOperator": {209: "STABLEHLO_CASE"},
    "BuiltinOptions2": {23: "StablehloCaseOptions"},
    "QuantizationDetails": {2: "BlockwiseQuantization", 3: "MultiAxisQuantization"},
    "TensorType": {19: "INT2", 20: "UINT4", 21: "FLOAT8_E4M3FN", 22: "FLOAT8_E5M2"},
}

ENUMS = {
    "algorithm": "RngAlgorithm",
    "combiner": "CombinerType",
    "compare_type": "StablehloComparisonType",
    "comparison_direction": "StablehloComparisonDirection",
    "fused_activation_function": "ActivationFunctionType",
    "kernel_type": "LSTMKernelType",
    "mode": "MirrorPadMode",
    "padding": "Padding",
    "reduce_function": "ReduceWindowFunction",
    "type": "LSHProjectionType",
    "weights_format": "FullyConnectedOptionsWeightsFormat",
    **dict.fromkeys(
        ["idx_out_type", "in_data_type", "out_data_type", "out_type", "output_type"], "TensorType"
    ),
    **dict.fromkeys(["key_dtype", "quantized_bias_type", "value_dtype"], "TensorType"),
}
"""The enumeration of each scalar option that has one."""

_SHARED_OPTIONS = {
    "Conv3D": ["CONV_3D_TRANSPOSE"],
    "L2Norm": ["L2_NORMALIZATION"],
    "Pool2D": ["AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D"],
    "Random": ["MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"],
    "Reducer": ["MEAN", "SUM", *(f"REDUCE_{by}" for by in ("ALL", "ANY", "MAX", "MIN", "PROD"))],
    "SequenceRNN": ["UNIDIRECTIONAL_SEQUENCE_RNN"],
}
UNIONS = {"builtin_options": "BuiltinOptions", "builtin_options2": "BuiltinOptions2"}
"""The fields of an operator that may hold its options, with the enumeration of each one's types."""


@cache
def members(enumeration: str) -> dict[int, str]:
    known = vars(getattr(tflite, enumeration)).items()
    return _NEWER_MEMBERS.get(enumeration, {}) | {v: k for k, v in known if k[0] != "_"}


def member(table: Table, field: str, enumeration: str) -> str:
    return members(enumeration).get(table[field], f"{enumeration} {table[field]}")


def code(enumeration: str, member: str) -> int:
    codes = {name: number for number, name in members(enumeration).items()}
    if member not in codes:
        raise ValueError(f"{member!r} is no {enumeration}")
    return codes[member]


@cache
def dtype_of(tensor_type: str) -> np.dtype[Any] | None:
    """NumPy's dtype for a tensor type, or `None` for strings, resources and the like."""
    name = tensor_type.lower()
    is_numeric = re.match("bool|b?float|complex|u?int", name)
    return np.dtype(getattr(ml_dtypes, name, name)) if is_numeric else None


@cache
def options_of(operator: str) -> tuple[str, str] | None:
    """The field of `UNIONS` that holds a builtin operator's options, and their table."""
    stem = next((stem for stem, users in _SHARED_OPTIONS.items() if operator in users), operator)
    wanted = f"{stem.replace('_', '')}options".lower()
    tables = ((union, t) for union, types in UNIONS.items() for t in members(types).values())
    return next(((union, table) for union, table in tables if table.lower() == wanted), None)


@cache
def fields(table: str) -> dict[str, Field]:
    """Return a table's fields by their names in the schema, such as `stride_w`."""
    found = dict(_NEWER_FIELDS.get(table, {}))
    prefix = f"{table}Add"
    for name in (name.removeprefix(prefix) for name in vars(tflite) if name.startswith(prefix)):
        found[re.sub("(?<=.)(?=[A-Z])", "_", name).lower()] = _describe(table, name)
    return found


class _Recorder:
    """Stands in for a flatbuffer builder, to hear which slot and type a generated setter names."""

    def __getattr__(self, method: str) -> Any:
        def record(slot: int, _: Any, default: Any) -> None:
            self.heard = method.removeprefix("Prepend").removesuffix("Slot").lower(), slot, default

        return record


def _describe(table: str, name: str) -> Field:
    recorder = _Recorder()
    getattr(tflite, f"{table}Add{name}")(recorder, 0)
    kind, slot, default = recorder.heard
    if kind != "uoffsettrelative":
        return Field(slot, np.dtype(kind), np.array(default, kind).item())
    getter = getattr(getattr(tflite, table), f"{name}AsNumpy", None)
    if getter is None:
        return Field(slot)
    contents = SimpleNamespace(Offset=lambda _: 1, GetVectorAsNumpy=lambda flags, _: flags.name)
    return Field(slot, np.dtype(getter(SimpleNamespace(_tab=contents))), is_vector=True)
