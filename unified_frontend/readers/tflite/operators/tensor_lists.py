"""The Flex operators on tensor lists, in which Keras's recurrent layers gather their steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ....errors import UnsupportedError, ensure
from ....ir import Dim, DType, Shape, Value, dims, ops
from ....library.rules import R, call
from .. import flex
from ..lists import BlankList, stacked
from ..subgraphs import Site
from ..table import ON_LISTS, as_stored

List: TypeAlias = Value | BlankList

_DTYPES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    9: "int64",
    10: "bool",
    19: "float16",
}
"""The dtypes, by their numbers in TensorFlow."""
_STRICT = ops.Bounds.STRICT


def _flex(*names: str) -> Callable[[R], R]:
    """Register a rule that takes TensorFlow's attributes. `shape_type` is what the tensors say."""

    def register(rule: R) -> R:
        def decoding(*inputs: Any, options: bytes, site: Site) -> Any:
            attributes = flex.attributes(options)
            attributes.pop("shape_type", None)
            return call(rule, inputs, attributes, site)

        ON_LISTS.update(f"Flex{name}" for name in names)
        as_stored(*(f"Flex{name}" for name in names))(decoding)
        return rule

    return register


def _dtype(code: int) -> DType:
    if code not in _DTYPES:
        raise UnsupportedError(f"a list of TensorFlow's type {code}")
    return np.dtype(_DTYPES[code])


def _known_shape(shape: Value) -> Shape | None:
    """A size of -1 is unknown, and so is the rank if the shape is a scalar."""
    sizes = ops.as_dims(shape, signed=True) if shape.rank else None
    return sizes if sizes is not None and all(map(ops.is_nonnegative, sizes)) else None


def _count(value: Value) -> Dim:
    (count,) = ops.as_dims(ops.reshape(value, ()))
    ops.require_sizes([count])
    return count


def _elements(items: List, element_shape: Shape | None) -> Value:
    tensor = stacked(items, element_shape)
    ensure(tensor.rank, "a scalar stands where a list belongs")
    return tensor


def _length(items: List) -> Dim:
    return items.length if isinstance(items, BlankList) else _elements(items, None).shape[0]


@_flex("TensorListReserve")
def reserve(element_shape: Value, length: Value, *, element_dtype: int) -> List:
    return BlankList(_count(length), _dtype(element_dtype), _known_shape(element_shape))


@_flex("EmptyTensorList")
def empty(element_shape: Value, capacity: Value, *, element_dtype: int) -> List:
    return BlankList(0, _dtype(element_dtype), _known_shape(element_shape))


@_flex("TensorListFromTensor")
def from_tensor(x: Value, element_shape: Value, *, element_dtype: int) -> List:
    return _elements(x, None)


@_flex("TensorListStack")
def stack(items: List, shape: Value, *, element_dtype: int, num_elements: int = -1) -> Value:
    tensor = _elements(items, _known_shape(shape))
    is_counted = 0 <= num_elements <= dims.UNBOUNDED  # protobuf's -1 is 2**64 - 1
    return ops.conform(tensor, (num_elements, *tensor.shape[1:])) if is_counted else tensor


@_flex("TensorListLength")
def length(items: List) -> Value:
    return ops.sizes(_length(items), np.int32)


@_flex("TensorListElementShape")
def element_shape(items: List, *, site: Site) -> Value:
    return ops.sizes(_elements(items, None).shape[1:], site.output.dtype)


@_flex("TensorListGetItem", "TensorListGather")
def get(items: List, index: Value, shape: Value, *, element_dtype: int) -> Value:
    return ops.take(_elements(items, _known_shape(shape)), index, 0, _STRICT)


@_flex("TensorListSetItem")
def set_item(
    items: List,
    index: Value,
    x: Value,
    *,
    element_dtype: int,
    resize_if_index_out_of_bounds: int = 0,
) -> List:
    tensor, index = _elements(items, x.shape), ops.reshape(index, ())
    if resize_if_index_out_of_bounds:
        tensor = _resized(tensor, dims.maximum(tensor.shape[0], _count(index) + 1))
    return ops.scatter(tensor, {0: index}, ops.conform(x, tensor.shape[1:]), bounds=_STRICT)


@_flex("TensorListScatterIntoExistingList")
def scatter(items: List, x: Value, indices: Value, *, element_dtype: int) -> List:
    tensor = _elements(items, x.shape[1:])
    updates = ops.conform(x, (*indices.shape, *tensor.shape[1:]))
    return ops.scatter(tensor, {0: indices}, updates, bounds=_STRICT)


def _resized(tensor: Value, length: Dim) -> Value:
    low = [0] * tensor.rank
    return ops.pad(tensor, low, [length - tensor.shape[0], *low[1:]])


@_flex("TensorListResize")
def resize(items: List, length: Value) -> List:
    if isinstance(items, BlankList):
        return BlankList(_count(length), items.dtype, items.element_shape)
    return _resized(_elements(items, None), _count(length))


@_flex("TensorListPushBack")
def push(items: List, x: Value, *, element_dtype: int) -> List:
    return ops.concat([_elements(items, x.shape), x[None]], 0)


@_flex("TensorListPopBack")
def pop(items: List, shape: Value, *, element_dtype: int) -> list[Value]:
    tensor = _elements(items, _known_shape(shape))
    return [ops.slice_axis(tensor, 0, 0, tensor.shape[0] - 1), tensor[-1]]
