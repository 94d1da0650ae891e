"""Matmuls whose matrix an index chooses from a stack, as in a mixture of experts."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...errors import ensure
from ..dims import Dim, Shape
from ..graph import Composite, Value
from ..tracing import Function
from ..types import INT64, DType, TensorType
from .checks import measure, unify
from .contractions import dot
from .control import While, for_loop
from .elementwise import Fn, where
from .indexing import as_index, scatter, take
from .literals import iota
from .movement import conform, move_axis
from .pointwise import cast, full
from .reductions import argsort, cumulative, reduce

_FEW_ROWS = 8


@dataclass(frozen=True)
class ExpertDot(Composite):
    """`x[i] @ matrices[experts[i]]ᵀ` for each row `i`, or zeros where there is no such expert.

    It takes `[rows, depth]`, `[experts, columns, depth]` and int64 `[rows]`. The rows are sorted by
    expert, so each matrix is read once, and not at all if no row has chosen it.
    """

    may_round: bool = False
    """See `Dot`."""

    def infer(self, x: TensorType, matrices: TensorType, experts: TensorType) -> TensorType:
        return TensorType(x.dtype, (x.shape[0], matrices.shape[1]))

    def decompose(self, x: Value, matrices: Value, experts: Value) -> Value:
        if isinstance(x.shape[0], int) and x.shape[0] <= _FEW_ROWS:
            return self._row_by_row(x, matrices, experts)
        count, columns, _ = matrices.shape
        order = argsort(where(experts < 0, count, experts), 0)
        sizes = scatter(full([count], 0, INT64), {0: experts}, full([], 1, INT64), Fn.ADD)
        starts = cumulative(sizes, Fn.ADD, 0) - sizes
        is_idle = cast(sizes < 1, INT64)
        busy_first = argsort(is_idle, 0)

        def step(i: Value, result: Value) -> Value:
            expert = take(busy_first, i, 0)
            (size,) = measure(take(sizes, expert, 0)[None], signed=False)
            rows = take(order, iota(size) + take(starts, expert, 0), 0)
            operands = take(x, rows, 0), take(matrices, expert, 0)
            y = dot(*operands, ([1], [1]), may_round=self.may_round)
            return scatter(result, {0: rows}, y, is_unique=True)

        return _filled(reduce(1 - is_idle, Fn.ADD), step, (x.shape[0], columns), x.dtype)

    def _row_by_row(self, x: Value, matrices: Value, experts: Value) -> Value:
        """One token's experts all differ, so nothing needs sorting, and every shape is fixed."""

        def step(row: Value, result: Value) -> Value:
            expert = take(experts, row, 0)
            y = dot(
                take(x, row, 0), take(matrices, expert, 0), ([0], [1]), may_round=self.may_round
            )
            exists = (expert >= 0) & (expert < matrices.shape[0])
            return scatter(result, {0: row}, where(exists, y, 0))

        return _filled(x.shape[0], step, (x.shape[0], matrices.shape[1]), x.dtype)


def _filled(count: Value | Dim, step: Function, shape: Shape, dtype: DType) -> Value:
    """Start from zeros, and apply `step(i, result)` so many times."""
    (result,) = for_loop(count, step, [full(shape, 0, dtype)])
    loop = result.made_by(While)
    return replace(loop, is_one_operator=True).emit(*result.operands)[-1] if loop else result


def expert_dot(x: Value, matrices: Value, experts: Value, *, may_round: bool = False) -> Value:
    """See `ExpertDot`."""
    ranks = x.rank, matrices.rank, experts.rank
    ensure(ranks == (2, 3, 1), f"{x.type} does not fit the experts {matrices.type}")
    ensure(x.dtype == matrices.dtype, f"a matmul of different types: {x.type} and {matrices.type}")
    rows, depth = unify(x.shape[0], experts.shape[0]), unify(x.shape[1], matrices.shape[2])
    return ExpertDot(may_round)(
        conform(x, (rows, depth)),
        conform(matrices, (*matrices.shape[:2], depth)),
        conform(as_index(experts, matrices.shape[0]), [rows]),
    )


def grouped_dot(x: Value, matrices: Value, ends: Value) -> Value:
    """Multiply `x[ends[i - 1]:ends[i]]` by `matrices[i]`. Rows past the last end give zeros."""
    ensure(x.rank == 2 and matrices.rank == 3, f"{x.type} does not fit the groups {matrices.type}")
    is_past = iota(x.shape[0], rank=2) >= cast(conform(ends, matrices.shape[:1]), INT64)
    return expert_dot(x, move_axis(matrices, 2, 1), reduce(cast(is_past, INT64), Fn.ADD, [1]))


@dataclass(frozen=True)
class IndexedDot(Composite):
    """`x @ stack[index]` for a scalar index, which is clamped. It reads the matrix where it lies.

    It takes `[..., depth]` and `[matrices, depth, columns]`. The stack may have shorter floats.
    """

    is_reduction = True
    reuses_operands = True

    def infer(self, x: TensorType, stack: TensorType, index: TensorType) -> TensorType:
        return TensorType(x.dtype, (*x.shape[:-1], stack.shape[2]))

    def decompose(self, x: Value, stack: Value, index: Value) -> Value:
        return dot(x, cast(take(stack, index, 0), x.dtype), ([-1], [0]))
