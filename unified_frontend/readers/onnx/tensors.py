"""Element types, and stored tensors as arrays."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np
from onnx import SparseTensorProto, TensorProto, TypeProto, helper, numpy_helper

from ...errors import FrontendError, ModelError, UnsupportedError, ensure, located
from ...ir import Array, DType, TensorType, dims, types
from ...ir.ops.constant_values import MAX_COMPUTED
from ...system.files import File
from .. import buffers

_ANONYMOUS = ("", "?", "*", "-1", "None")  # names that exporters give to unrelated sizes


@cache
def element_type(code: int) -> DType:
    if code == TensorProto.STRING:
        raise UnsupportedError("strings")
    ensure(code != TensorProto.UNDEFINED, "an element type is missing")
    if code not in helper.get_all_tensor_dtypes():
        raise UnsupportedError(f"the element type {code}")
    return np.dtype(helper.tensor_dtype_to_np_dtype(code))


def declared_shape(type: TypeProto.Tensor) -> list[int | str | None] | None:
    if not type.HasField("shape"):
        return None
    names = [text(dim.dim_param) for dim in type.shape.dim]
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (None if name in _ANONYMOUS else name)
        for dim, name in zip(type.shape.dim, names, strict=True)
    ]


def text(value: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def tensor_type(tensor: TensorProto) -> TensorType:
    return TensorType(element_type(tensor.data_type), tensor.dims)


class Storage:
    """Finds the data of a model's tensors: in them, or in files in the model's folder."""

    def __init__(self, model_path: Path | None, files: dict[str, File]) -> None:
        self.model_path, self.files = model_path, files

    def loader(self, tensor: TensorProto, data: memoryview | None = None) -> Callable[[], Array]:
        """Check now what can be checked without reading the elements."""
        type, place = tensor_type(tensor), f"the tensor {text(tensor.name)!r}"
        if tensor.HasField("segment"):
            raise UnsupportedError("a tensor in segments")
        with located(place):
            if tensor.data_location == TensorProto.EXTERNAL:
                data = self._external(tensor, _byte_count(type))
            if data is not None:
                _ensure_size(data, type)

        def load() -> Array:
            with located(place):
                if data is not None:
                    return _from_bytes(data, type)
                if tensor.HasField("raw_data"):
                    return _from_bytes(memoryview(tensor.raw_data), type)
                return _from_fields(tensor, type)

        return load

    def dense(self, sparse: SparseTensorProto) -> Array:
        values, indices = self.loader(sparse.values)(), self.loader(sparse.indices)()
        if not TensorType(values.dtype, sparse.dims).at_most(MAX_COMPUTED):
            raise UnsupportedError(f"a sparse tensor of more than {MAX_COMPUTED:,} elements")
        array = np.zeros(sparse.dims, values.dtype)
        target = array.reshape(-1) if indices.ndim == 1 else array
        indices = indices[:, None] if indices.ndim == 1 else indices
        ensure(
            indices.dtype == np.int64
            and indices.shape == (*values.shape, target.ndim)
            and np.all((indices >= 0) & (indices < target.shape)),
            "the indices of a sparse tensor do not fit it",
        )
        target[tuple(indices.T)] = values
        return array

    def _external(self, tensor: TensorProto, size: int) -> memoryview:
        entries = {entry.key: text(entry.value) for entry in tensor.external_data}
        location = entries.get("location", "").replace("\\", "/")
        try:
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", size))
        except ValueError:
            raise ModelError("the offset or length of its external data is no number") from None
        if location not in self.files:
            path = self._locate(location)
            with located(f"its data file {location!r}"):
                ensure(os.path.isfile(path), "it is missing: put it beside the model")
                self.files[location] = buffers.opened(path)
        file = self.files[location].data
        ensure(0 <= offset <= offset + length <= len(file), f"it lies outside {location!r}")
        return file[offset : offset + length]

    def _locate(self, location: str) -> Path:
        """Links are followed, and must end in the model's folder.

        A download cache keeps a model and its data as links, side by side, into one store. So if
        the model is itself a link, a link beside it may also end beside the model's real file.
        """
        if self.model_path is None:
            raise FrontendError(f"its data is in {location!r}, so pass the model by its path")
        outside = f"its data, {location!r}, is outside the model's folder"
        relative = PurePosixPath(location)
        ensure(location and "\0" not in location, "its external data has no valid location")
        ensure(not relative.is_absolute() and ".." not in relative.parts, outside)
        written = self.model_path.parent / relative
        folder, model, path = (
            Path(os.path.realpath(p)) for p in (self.model_path.parent, self.model_path, written)
        )
        is_cached = written.is_symlink() and path.parent == model.parent
        ensure(path.is_relative_to(folder) or is_cached, outside)
        return path


def _byte_count(type: TensorType) -> int:
    return (math.prod(dims.as_ints(type.shape)) * types.bits(type.dtype) + 7) // 8


def _ensure_size(data: memoryview, type: TensorType) -> None:
    ensure(len(data) == _byte_count(type), f"{type} does not take {len(data)} bytes")


def _from_bytes(data: memoryview, type: TensorType) -> Array:
    _ensure_size(data, type)
    shape = dims.as_ints(type.shape)
    return buffers.elements(data, type.dtype)[: math.prod(shape)].reshape(shape)


def _from_fields(tensor: TensorProto, type: TensorType) -> Array:
    try:
        return numpy_helper.to_array(tensor)
    except ValueError as error:
        raise ModelError(f"its data does not fit {type}") from error
