"""Operators that only passes make: several nodes that are lowered as one."""

from __future__ import annotations

from dataclasses import dataclass

from ..graph import Composite, Node, Op, Region, RunRegion, Value
from ..types import INT32, INT64, Array, DType, TensorType
from ..window import Window, WindowAxis
from .attention import attention
from .layers import Normalize
from .movement import move_axis, reshape
from .pointwise import cast, joint_shape
from .quantization import PointwiseComposite
from .reductions import average_window


@dataclass(frozen=True)
class Fused(Op):
    """One kernel. Its body captures its operands, has one result, and has at most one anchor."""

    body: Region
    streams: bool = False
    """Whether the anchor's operands have left the cache each time that it runs again."""

    @property
    def regions(self) -> tuple[Region, ...]:
        return (self.body,)

    @property
    def anchor(self) -> Node | None:
        return next((node for node in self.body.nodes if node.op.is_reduction), None)

    def infer(self) -> TensorType:
        return self.body.results[0].type

    def evaluate_regions(self, run: RunRegion) -> list[Array]:
        return run(self.body)


@dataclass(frozen=True)
class LayerNorm(Composite):
    """`Normalize`, then a scale and perhaps a bias, each with the shape of the last axes."""

    normalize: Normalize

    def decompose(self, x: Value, scale: Value, *bias: Value) -> Value:
        scaled = self.normalize(x) * scale
        return scaled + bias[0] if bias else scaled


@dataclass(frozen=True)
class MultiHeadAttention(Composite):
    """`Attention` on `[batch, positions, heads, features]`, and perhaps a bias for the scores.

    The bias broadcasts over `[batch * heads, queries, keys]`.
    """

    scale: float

    def infer(
        self, query: TensorType, key: TensorType, value: TensorType, *_: TensorType
    ) -> TensorType:
        return TensorType(query.dtype, (*query.shape[:-1], value.shape[-1]))

    def decompose(self, query: Value, key: Value, value: Value, *bias: Value) -> Value:
        query, key, value = (move_axis(x, 2, 1) for x in (query, key, value))
        masks = [x if x.shape[0] == 1 else reshape(x, query.shape[:2] + x.shape[1:]) for x in bias]
        return move_axis(attention(query, key, value, self.scale, next(iter(masks), None)), 1, 2)


@dataclass(frozen=True)
class HighProduct(PointwiseComposite):
    """The low 32 bits of `(x * factor + offset) >> places`, for int32s and an int64 offset."""

    places: int

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(INT32, joint_shape(operands))

    def decompose(self, x: Value, factor: Value, offset: Value) -> Value:
        return cast((cast(x, INT64) * cast(factor, INT64) + offset) >> self.places, INT32)


@dataclass(frozen=True)
class Chain(PointwiseComposite):
    """Pointwise operators that are lowered as one formula. The last one gives the result."""

    name: str
    steps: tuple[tuple[Op, tuple[int, ...]], ...]
    """Each operator, with its operands' positions among the inputs and then the earlier steps."""
    dtype: DType
    is_short: bool
    """Whether the formula is short enough to be fused with its neighbours."""

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(self.dtype, joint_shape(operands))

    def decompose(self, *inputs: Value) -> Value:
        values = list(inputs)
        for op, positions in self.steps:
            values.append(op(*(values[position] for position in positions)))
        return values[-1]


@dataclass(frozen=True)
class AveragePool(Composite):
    window: Window
    counts_padding: bool

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.dtype, self.window.output_shape(x.shape))

    def decompose(self, x: Value) -> Value:
        return average_window(x, self.window, self.window if self.counts_padding else None)


def pool_axes(window: Window) -> slice | None:
    """The spatial axes, if the window leaves a batch axis and a channel axis alone."""
    still = [axis == WindowAxis() for axis in window]
    if len(window) < 3 or not still[0]:
        return None
    return slice(2, None) if still[1] else slice(1, -1) if still[-1] else None
