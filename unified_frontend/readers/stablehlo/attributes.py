"""MLIR's types and attributes as Python values."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import ml_dtypes  # noqa: F401  (it gives NumPy the names of its extra types)
import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import chlo, stablehlo

from ...errors import UnsupportedError, ensure
from ...ir import Array, DType, dims, types
from ...ir.signature import Scaling
from ...library.stablehlo import Declared, DotAlgorithm
from .quantized_types import Quantization

_STORAGE_FLOATS = (
    *("4E2M1FN", "6E2M3FN", "6E3M2FN", "8E3M4", "8E4M3", "8E4M3B11FNUZ", "8E4M3FN", "8E4M3FNUZ"),
    *("8E5M2", "8E5M2FNUZ", "8E8M0FNU"),
)
_DTYPE_NAMES = {
    "i1": "bool",
    **{f"{u}i{bits}": f"{u}int{bits}" for u in ("", "u") for bits in (2, 4, 8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"f{kind}": f"float{kind[0]}_{kind[1:].lower()}" for kind in _STORAGE_FLOATS},
    "bf16": "bfloat16",
    "complex<f32>": "complex64",
    "complex<f64>": "complex128",
    "index": "int64",
}
DTYPES = {spelling: np.dtype(name) for spelling, name in _DTYPE_NAMES.items()}


def spelled(dtype: DType) -> str:
    return next(spelling for spelling, known in DTYPES.items() if known == dtype)


def declared_type(type: ir.Type) -> Declared:
    ranked = isinstance(type, ir.RankedTensorType)
    quantization = quantization_of(type)
    dtype = quantization.stored if quantization else ranked and DTYPES.get(str(type.element_type))
    if not isinstance(dtype, np.dtype):
        raise UnsupportedError(f"the type {type}")
    q = quantization
    scaling = Scaling(q.scales, q.zero_points, q.axis or 0) if q else None
    return Declared(dtype, tuple(None if size < 0 else size for size in type.shape), scaling)


def quantization_of(type: ir.Type) -> Quantization | None:
    spelling = str(type.element_type) if isinstance(type, ir.RankedTensorType) else ""
    return Quantization.parse(spelling, DTYPES) if spelling.startswith("!quant.") else None


def leaves(type: ir.Type) -> list[ir.Type]:
    """The tensors that a value consists of: those inside a tuple, and none for a token."""
    if isinstance(type, ir.TupleType):
        return [leaf for i in range(type.num_types) for leaf in leaves(type.get_type(i))]
    return [] if stablehlo.TokenType.isinstance(type) else [type]


_DIMENSION_NUMBERS = (
    stablehlo.ConvDimensionNumbers,
    stablehlo.DotDimensionNumbers,
    stablehlo.GatherDimensionNumbers,
    stablehlo.ScatterDimensionNumbers,
    chlo.RaggedDotDimensionNumbers,
)
_ENUM = re.compile(r"#\w+<\w+ (\w+)>")


def decode(attribute: ir.Attribute) -> Any:
    """An enumeration becomes its name, and what has no Python form its printed one."""
    if isinstance(attribute, ir.DenseElementsAttr):
        return dense_elements(attribute)
    if isinstance(attribute, ir.DenseI64ArrayAttr | ir.DenseI32ArrayAttr | ir.DenseBoolArrayAttr):
        return tuple(attribute)
    if isinstance(attribute, ir.StringAttr):
        return _text(attribute.value_bytes)
    if isinstance(attribute, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr | ir.FlatSymbolRefAttr):
        return attribute.value
    if isinstance(attribute, ir.ArrayAttr):
        return tuple(map(decode, attribute))
    if isinstance(attribute, ir.DictAttr):
        # `entry.attr` would abort the process on complex numbers.
        return {entry.name: decode(attribute[entry.name]) for entry in attribute}
    for structure in (*_DIMENSION_NUMBERS, stablehlo.DotAlgorithm):
        if structure.isinstance(attribute):
            return structure(attribute)
    printed = str(attribute)
    return match[1] if (match := _ENUM.fullmatch(printed)) else printed


def for_rule(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Decoded attributes as rules take them: without MLIR's own objects."""
    plain: dict[str, Any] = {}
    for name, value in attributes.items():
        if isinstance(value, _DIMENSION_NUMBERS):
            fields = (key for key, x in vars(type(value)).items() if isinstance(x, property))
            # The bindings have `scattered_dims` for the specification's `scatter_dims`.
            plain |= {key.replace("scattered", "scatter"): getattr(value, key) for key in fields}
        else:
            plain[name] = _algorithm(value) if isinstance(value, stablehlo.DotAlgorithm) else value
    return plain


def _algorithm(given: Any) -> DotAlgorithm:
    spellings = given.lhs_precision_type, given.rhs_precision_type, given.accumulation_type
    left, right, accumulation = (DTYPES.get(str(type)) for type in spellings)
    return DotAlgorithm(left, right, accumulation, given.num_primitive_operations)


def _text(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def dense_elements(attribute: ir.DenseElementsAttr) -> Array:
    """A view of MLIR's own memory, for the types that the bindings give a buffer for."""
    try:
        return np.asarray(memoryview(attribute))
    except BufferError:
        return printed_elements(str(attribute), declared_type(attribute.type))


def printed_elements(text: str, type: Declared) -> Array:
    """The elements of the `dense` or `dense_resource` attribute that `text` prints."""
    dtype, shape = type.dtype, type.static_shape
    if (start := text.find('"0x')) >= 0:
        data = bytes.fromhex(text[start + 3 : text.index('"', start + 1)])
        data = data[4:] if "dense_resource<" in text[:start] else data  # it starts with alignment
        ensure(len(data) % dtype.itemsize == 0, "a constant ends in part of an element")
        flat = np.frombuffer(data, dtype)
    else:
        match = re.search(r"dense<(.*?)> : ", text)
        ensure(match, "the data of a constant is not in the file: save it with its resources")
        assert match
        part = np.zeros((), dtype).real.dtype
        words = re.findall(r"[^\s,()\[\]]+", match[1])
        flat = np.array([_number(word, part) for word in words], part).view(dtype)
    if flat.size == 1:
        return np.broadcast_to(flat.reshape(()), shape)
    ensure(flat.size == dims.product(shape), f"{flat.size} elements for a constant of {shape}")
    return flat.reshape(shape)


def _number(word: str, dtype: DType) -> Array:
    if word.startswith("0x"):  # infinities and NaNs are printed as their bits
        return np.array(int(word, 16), f"u{dtype.itemsize}").view(dtype)
    return np.array(int(word) if types.is_integer(dtype) else float(word)).astype(dtype)
