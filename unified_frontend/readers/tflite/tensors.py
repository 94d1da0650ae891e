"""What a file says of a tensor: its type, its quantization, and for a weight its elements."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from ...errors import ensure
from ...ir import Array, DType, TensorType, types
from ...ir.signature import Scaling
from ..flatbuffer import Table
from . import schema, sparsity

_ADVICE = {
    "STRING": "strings (turn them into numbers outside the model, and convert the rest)",
    "VARIANT": "a constant tensor list",
}


@dataclass(frozen=True)
class Blocks:
    """Quantization with a scale for each block. The numbers are positions of other tensors."""

    scales: int
    zero_points: int
    shape: tuple[int, ...]


@dataclass(eq=False)
class Tensor:
    name: str
    type_name: str
    shape: tuple[int, ...]
    signature: tuple[int | None, ...]
    """The shape, with `None` for the sizes that a call may change."""
    has_rank: bool
    is_variable: bool
    data: memoryview
    scales: Array = field(default_factory=lambda: np.zeros(0, np.float32))
    zero_points: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    axis: int = 0
    blocks: Blocks | None = None
    sparse: Table | None = None
    refusal: str | None = None
    """Why no operator can use it."""

    @property
    def declared(self) -> DType:
        dtype = schema.dtype_of(self.type_name)
        ensure(dtype is not None, f"{self.name!r} is a {self.type_name} where numbers belong")
        return np.dtype(dtype)

    @property
    def dtype(self) -> DType:
        """The type that it has in the graph, where integers narrower than a byte are widened."""
        if self.type_name in ("INT2", "INT4", "UINT4"):
            return np.dtype("uint8" if types.is_unsigned(self.declared) else "int8")
        return self.declared

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    @property
    def is_float(self) -> bool:
        return "FLOAT" in self.type_name

    @property
    def is_list(self) -> bool:
        return self.type_name == "VARIANT"

    @property
    def is_constant(self) -> bool:
        return len(self.data) > 0 or self.sparse is not None

    @property
    def is_quantized(self) -> bool:
        """An 8-bit or 16-bit tensor with a scale. That of an int32 bias does not count."""
        has_scale = self.blocks is not None or bool(self.scales.any())
        return has_scale and "INT" in self.type_name and self.dtype.itemsize <= 2

    @property
    def scale(self) -> float:
        is_single = self.scales.size == 1 and self.scales[0] > 0
        ensure(is_single, f"the tensor {self.name!r} must have one positive scale")
        return float(self.scales[0])

    @property
    def zero_point(self) -> int:
        return int(self.zero_points[0]) if self.zero_points.size else 0

    @property
    def scaling(self) -> Scaling | None:
        has_scales = self.is_quantized and self.blocks is None
        return Scaling(self.scales, self.zero_points, self.axis) if has_scales else None

    def along_axis(self, numbers: Array, rank: int) -> Array:
        """Scales or zero points, ready to broadcast."""
        if len(np.unique(numbers)) <= 1:
            return np.asarray(numbers[0] if numbers.size else 0, numbers.dtype)
        axis = self.axis if rank > 1 else 0  # old converters gave a bias the axis of its kernel
        ensure(0 <= axis < rank, f"the tensor {self.name!r} has no axis {axis} to quantize")
        return numbers.reshape(-1, *[1] * (rank - 1 - axis))

    def load(self) -> Array:
        if self.sparse is None:
            return self._elements()[: math.prod(self.shape)].reshape(self.shape)
        return sparsity.densify(self._elements(), self.shape, self.sparse)

    def _elements(self) -> Array:
        width = types.bits(self.declared)
        if width >= 8:
            return np.frombuffer(self.data, self.dtype, len(self.data) // self.dtype.itemsize)
        to_the_top = np.arange(8 - width, -1, -width, dtype=self.dtype)
        return np.ravel(np.frombuffer(self.data, self.dtype)[:, None] << to_the_top >> (8 - width))


def parse_tensor(table: Table, name: str, data: memoryview) -> Tensor:
    shape, signature = tuple(table["shape"].tolist()), table["shape_signature"].tolist()
    signature = signature if len(signature) == len(shape) else shape
    tensor = Tensor(
        name,
        schema.member(table, "type", "TensorType"),
        shape,
        tuple(None if s < 0 else n for s, n in zip(signature, shape, strict=True)),
        has_rank=table["has_rank"] or bool(shape),
        is_variable=table["is_variable"],
        data=data,
        sparse=table.child("sparsity", "SparsityParameters"),
    )
    if table["external_buffer"]:
        tensor.refusal = "weights in external buffers (export the model as one file)"
    elif slots := table.unknown_slots():
        tensor.refusal = f"field {slots[0]} of a tensor"
    elif schema.dtype_of(tensor.type_name) is None:
        if tensor.type_name != "RESOURCE" and (not tensor.is_list or tensor.is_constant):
            tensor.refusal = _ADVICE.get(tensor.type_name, tensor.type_name)
    else:
        _check_size(tensor)
        quantization = table.child("quantization", "QuantizationParameters")
        if quantization and not tensor.is_float:
            _add_quantization(tensor, quantization)
    return tensor


def _check_size(tensor: Tensor) -> None:
    is_sane = math.prod(abs(size) or 1 for size in tensor.shape) < 2**48
    ensure(is_sane, f"the tensor {tensor.name!r} has an impossible shape: {list(tensor.shape)}")
    if tensor.is_constant and tensor.sparse is None:
        needed = math.prod(tensor.shape) * types.bits(tensor.declared)
        message = f"the weight {tensor.name!r} has {len(tensor.data)} bytes for {tensor.type}"
        ensure(needed <= 8 * len(tensor.data), message)


def _add_quantization(tensor: Tensor, table: Table) -> None:
    kind = schema.member(table, "details_type", "QuantizationDetails")
    if slots := table.unknown_slots():
        tensor.refusal = f"field {slots[0]} of a tensor's quantization"
    elif kind == "BlockwiseQuantization" and (details := table.child("details", kind)):
        last_only = (*[1] * (len(tensor.shape) - 1), details["block_size"])
        shape = tuple(details["block_shape"].tolist()) or last_only
        tensor.blocks = Blocks(details["scales"], details["zero_points"], shape)
        if slots := details.unknown_slots():
            tensor.refusal = f"field {slots[0]} of {kind}"
    elif kind != "NONE":
        tensor.refusal = kind
    elif table["scale"].size:
        tensor.scales, tensor.zero_points = table["scale"], table["zero_point"]
        tensor.axis = table["quantized_dimension"]
        is_valid = (
            np.all(np.isfinite(tensor.scales) & (tensor.scales >= 0))
            and np.all((tensor.zero_points >= -(2**31)) & (tensor.zero_points < 2**31))
            and tensor.zero_points.size in (0, 1, tensor.scales.size)
        )
        ensure(is_valid, f"the tensor {tensor.name!r} has invalid scales or zero points")
