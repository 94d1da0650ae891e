"""Checks what a caller passes against a model's inputs, and names what is wrong."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import AssumptionError, InputError, listed
from ..interop.dlpack import foreign_array
from ..ir import Array, Spec, dims, types
from ..ir.assumptions import ANY_RANK
from ..ir.types import as_stored
from ..system.memory import ALIGNMENT

_REFUSALS = (AttributeError, BufferError, OverflowError, RuntimeError, TypeError, ValueError)
_HOSTS = (1, 3, 11)  # DLPack's CPU, and its pinned memory for CUDA and ROCm


class OnDevice:
    """A DLPack tensor that the host cannot read, as `main` takes it; see `types.stored`."""

    def __init__(self, spec: Spec, value: Any) -> None:
        from ..interop.tensors import from_device

        self._name, self._tensor = spec.name, (tensor := from_device(value))
        self.dtype, self.shape = np.dtype(str(tensor.dtype)), tuple(tensor.shape)
        sample = as_stored(np.zeros((), spec.dtype))
        rank = len(self.shape) - sample.ndim
        if (self.dtype, self.shape[rank:]) == (sample.dtype, sample.shape):
            self.dtype, self.shape = spec.dtype, self.shape[:rank]

    def as_argument(self, device: Any) -> Any:
        from ..interop.tensors import copied

        tensor = self._tensor
        if device is None or tensor.device != device:
            where = f"is on {tensor.device}, but the model runs on {device or 'the CPU'}"
            raise InputError(f"the input {self._name!r} {where}")
        if not tensor.is_contiguous():
            raise InputError(f"the input {self._name!r} is on a device, so it must be contiguous")
        return copied(tensor) if tensor.data_ptr() % ALIGNMENT else tensor


def in_order(
    specs: Sequence[Spec], positional: Sequence[Any], named: Mapping[str, Any]
) -> list[Any]:
    names = [spec.name for spec in specs]
    if len(positional) > len(specs):
        raise InputError(
            f"got {len(positional)} inputs, but the model takes {len(specs)}: {listed(names)}"
        )
    rest = specs[len(positional) :]
    for name in named.keys() - {spec.name for spec in rest}:
        problem = (
            "is given twice" if name in names else f"does not exist; the inputs are {listed(names)}"
        )
        raise InputError(f"the input {name!r} {problem}")
    if missing := [spec.name for spec in rest if spec.name not in named and not spec.is_optional]:
        raise InputError(f"inputs are missing: {listed(missing)}")
    return [*positional, *(named.get(spec.name) for spec in rest)]


def checked(spec: Spec, value: Any) -> Array | OnDevice:
    """Sizes that share a name are left to the compiled code, which knows whether it matters."""
    array = _typed(spec, value)
    if array.shape == spec.shape:
        return array
    problem = f"the input {spec.name!r} has the shape {list(array.shape)}"
    if max(array.shape, default=0) > dims.UNBOUNDED:
        raise InputError(f"{problem}, but the limit of a dynamic size is {dims.UNBOUNDED:,}")
    if not spec.admits(array.shape):  # Another build may have been read for that shape.
        raise AssumptionError(f"{problem}, but must have {list(spec.shape)}")
    return array


def _typed(spec: Spec, value: Any) -> Array | OnDevice:
    array = value if isinstance(value, np.ndarray) else as_array(spec, value)
    if array.dtype != spec.dtype:
        is_real = spec.scale is not None and types.is_float(array.dtype)
        advice = ": quantize it, or compile with float_io=True" * is_real
        raise InputError(
            f"the input {spec.name!r} is {array.dtype}, but must be {spec.dtype}{advice}"
        )
    return array


def shapes_of(specs: Sequence[Spec], values: Sequence[Any]) -> dict[Spec, tuple[int, ...]]:
    """The shapes of the plain tensors among a call's inputs."""
    pairs = zip(specs, values, strict=True)
    return {spec: _typed(spec, value).shape for spec, value in pairs if spec.part_count == 1}


def disagreements(shapes: Mapping[Spec, Sequence[int]]) -> dict[str, str]:
    """A message for each name that stands for different sizes."""
    firsts: dict[str, tuple[int, str]] = {}
    found: dict[str, str] = {}
    for spec, shape in shapes.items():
        if spec.shape == ANY_RANK or len(shape) != len(spec.shape):
            continue
        for name, size in zip(spec.shape, shape, strict=True):
            if isinstance(name, str):
                first, source = firsts.setdefault(name, (size, spec.name))
                if first != size:
                    message = f"the size {name!r} is {size} in the input {spec.name!r}"
                    found.setdefault(name, f"{message}, but {first} in {source!r}")
    return found


def is_collection(value: Any) -> bool:
    """Whether it may stand for a list: any iterable with an order that is no text or tensor."""
    if isinstance(value, np.ndarray):
        return value.dtype == object and value.ndim > 0
    is_tensor = hasattr(value, "__array__") or hasattr(value, "__dlpack__")
    others = (str, bytes, bytearray, memoryview, Mapping, set, frozenset)
    return isinstance(value, Iterable) and not (is_tensor or isinstance(value, others))


def reusable(value: Any) -> Any:
    """An iterator becomes a list, since a call may look at an input more than once."""
    if type(value) is np.ndarray or not isinstance(value, Iterator):
        return value
    return [*map(reusable, value)]


def _as_lists(value: Any) -> Any:
    if not is_collection(value):
        return value
    items = [*value]
    return [*map(_as_lists, items)] if items and is_collection(items[0]) else items


def as_array(spec: Spec, value: Any) -> Array | OnDevice:
    """Convert a tensor of another library, or Python's numbers."""
    if isinstance(value, Mapping):
        raise InputError(f"the input {spec.name!r} is a dictionary: pass arrays by name with **")
    try:
        if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] not in _HOSTS:
            return OnDevice(spec, value)
        is_python = isinstance(value, int | float | complex) or is_collection(value)
        if hasattr(value, "__array__") or not is_python:
            return foreign_array(value)
        value = _as_lists(value)
        array = np.asarray(value)  # Python's numbers have no width, so they take the model's
        are_integers = array.dtype.kind in "iu" and types.is_integer(spec.dtype)
        if are_integers and array.size:
            low, high = types.limits(spec.dtype)
            if not low <= int(array.min()) <= int(array.max()) <= high:
                raise OverflowError(f"a number is out of bounds for {spec.dtype}")
        fits = are_integers or not array.size or np.can_cast(array.dtype, spec.dtype, "same_kind")
        return np.asarray(value, spec.dtype) if fits else array
    except _REFUSALS as error:
        raise InputError(
            f"the input {spec.name!r} is no array: {textwrap.shorten(str(error), 100)}"
        ) from error
