"""Inputs and outputs as a caller holds them, to and from the tensors that `Spec` describes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from ..ir import Array, DType, Spec
from ..ir.types import as_stored, from_stored
from ..system.memory import aligned_zeros
from .inputs import OnDevice, as_array, checked, is_collection


def is_plain(spec: Spec) -> bool:
    """Whether the caller's array is the very tensor that the code takes or gives."""
    element = as_stored(np.zeros((), spec.dtype))
    return spec.part_count == 1 and (element.dtype, element.shape) == (spec.dtype, ())


def tensors_of(spec: Spec, value: Any) -> Sequence[Array | OnDevice]:
    """Check an input, and return its parts."""
    return to_parts(spec, value) if spec.part_count > 1 else [checked(spec, value)]


def output(spec: Spec, stored: Sequence[Array]) -> Any:
    """Make an output of its parts, as the code gave them."""
    parts = [*stored]
    parts[spec.is_optional] = from_stored(parts[spec.is_optional], spec.dtype)
    return from_parts(spec, parts)


def zeros(shape: Sequence[int], dtype: DType) -> Array:
    """Make a tensor for a state, aligned as a vector is."""
    return aligned_zeros(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


def copy(array: Array) -> Array:
    copied = zeros(array.shape, array.dtype)
    copied[...] = array
    return copied


def to_parts(spec: Spec, value: Any) -> list[Array]:
    """Split a sequence or an optional into its tensors. An empty optional is `None`."""
    if value is None and spec.is_optional:
        filler = np.zeros([n if isinstance(n, int) else 1 for n in spec.shape], spec.dtype)
        return [np.array(False), *(_flattened(spec, []) if spec.is_sequence else [filler])]
    parts = _flattened(spec, value) if spec.is_sequence else [_tensor(spec, value)]
    return [np.array(True), *parts] if spec.is_optional else parts


def checked_parts(spec: Spec, value: Any) -> Any:
    """A sequence as a list of arrays, and an optional as its contents or `None`."""
    return from_parts(spec, to_parts(spec, value))


def from_parts(spec: Spec, parts: Sequence[Array]) -> Any:
    if spec.is_optional and not parts[0]:
        return None
    if not spec.is_sequence:
        return parts[-1]
    data, table = parts[-2:]
    shapes = [row[row >= 0] for row in table]
    pieces = np.split(data, np.cumsum([shape.prod() for shape in shapes], dtype=np.int64))
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=False)]


def _flattened(spec: Spec, value: Any) -> list[Array]:
    is_stacked = bool(spec.shape) and getattr(value, "ndim", None) == len(spec.shape) + 1
    if not (is_collection(value) or is_stacked):
        raise InputError(f"the input {spec} takes a list, not {type(value).__name__}")
    elements = [_tensor(spec, element) for element in value]
    width = max([len(spec.shape), *(element.ndim for element in elements)])
    table = np.full((len(elements), width), -1, np.int64)
    for row, element in zip(table, elements, strict=True):
        row[: element.ndim] = element.shape
    return [np.concatenate([np.zeros(0, spec.dtype), *elements], axis=None), table]


def _tensor(spec: Spec, value: Any) -> Array:
    array = value if isinstance(value, np.ndarray) else as_array(spec, value)
    if not isinstance(array, np.ndarray):
        raise InputError(f"the input {spec} takes tensors in host memory")
    has_any_shape = spec.is_sequence and not spec.shape
    fits = array.ndim == len(spec.shape) and all(
        isinstance(want, str) or have == want
        for have, want in zip(array.shape, spec.shape, strict=True)
    )
    if array.dtype != spec.dtype or not (fits or has_any_shape):
        raise InputError(f"the input {spec} got {array.dtype.name}{list(array.shape)}")
    return array
