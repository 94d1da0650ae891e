"""Attention in one kernel: the scores of a few queries at a time, which never leave the cache.

The heads that share keys and values are rows of one matmul. A few rows, as in a step of decoding,
read them where they lie. For more, they are packed once. Either way, the keys that a mask hides at
the start and at the end of a row are skipped.

Sources multiply a hidden value by zero, and most add a mask to a hidden score, so a NaN or an
infinity there reaches their result. The kernel looks for one first, and then skips nothing.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager

from tvm import tirx

from ....codegen import scalars
from ....codegen.expressions import (
    Expr,
    Index,
    Int,
    Point,
    Position,
    greatest,
    int64,
    is_int,
    lane_count,
    least,
    plus,
    splat,
    unravel,
)
from ....codegen.formulas import broadcast_index
from ....codegen.kernel import Memory, Variable
from ....ir import Fn, Value, dims, ops
from ....ir.types import FLOAT32
from ..work import fewest, if_large
from .approximations import VECTOR_FUNCTIONS
from .direct import DirectMatmul
from .group import Group
from .packing import pack_panel
from .reductions import exponentiate, fold
from .tiles import Arithmetic, Tile

_FEW_ROWS = 16
_HIDDEN = -1e30  # a bias beside which no score counts, so long as some key has a greater one
_CHUNK = 64  # keys that are skipped at a time
_TASKS = 8  # that threads should have to share


def is_supported(op: ops.Attention, query: Value, *others: Value) -> bool:
    return query.dtype == FLOAT32


def write_attention(
    group: Group, op: ops.Attention, query: Value, key: Value, *others: Value
) -> None:
    kernel, batch, rows = group.kernel, key.shape[:-2], query.shape[key.rank - 2 : -1]
    count, least_count = kernel.size(dims.product(rows)), fewest(*rows)
    parallel = group.cpu.threaded and if_large(*query.shape, key.shape[-2])

    def directly() -> None:
        with kernel.loops(kernel.shape(batch), parallel=parallel) as at:
            _Head(group, op, at, query, key, *others).attend_directly()

    def by_tiles() -> None:
        parts = 2 if parallel and fewest(*batch) < _TASKS else 1
        with kernel.loops([*kernel.shape(batch), parts], parallel=parallel) as (*at, part):
            _Head(group, op, at, query, key, *others).attend_by_tiles(part, parts)

    if isinstance(count, int):
        return directly() if count <= _FEW_ROWS else by_tiles()
    with kernel.when(count <= max(_FEW_ROWS, min(least_count, 4 * _FEW_ROWS))):
        directly()
    with kernel.otherwise():
        return by_tiles()


def _number(value: float) -> Expr:
    return scalars.number(value, FLOAT32)


class _Head:
    """One head of keys and values, with all its rows of queries."""

    def __init__(
        self,
        group: Group,
        op: ops.Attention,
        at: Point,
        query: Value,
        key: Value,
        value: Value,
        *masks: Value,
    ) -> None:
        self.group, self.kernel, self.op, self.at = group, group.kernel, op, at
        self.query, self.key, self.value = query, key, value
        self.bias, self.span = op.masks(masks)
        self.row_shape = self.kernel.shape(query.shape[len(at) : -1])
        self.rows, self.depth = self.kernel.shape(
            [dims.product(query.shape[len(at) : -1]), query.shape[-1]]
        )
        self.keys, self.features = self.kernel.shape(value.shape[-2:])
        has_mask = self.bias is not None and self.bias.shape[-1:] == key.shape[-2:-1]
        self.trims = has_mask and not dims.at_least(2 * _CHUNK, key.shape[-2])
        self.spans: Memory | None = None
        if self.span or self.trims:
            self.spans = self.kernel.scratch("int64", self.rows, 2)
            with self.kernel.loop(self.rows) as row:
                for side, bound in enumerate(self._visible(self._index(row))):
                    self.spans.store([row, side], int64(bound))
        self.hides_nan = None if self.spans is None or op.hides_finite else self._hides_nan()
        """Whether a key or a value that some row skips may be NaN or infinite."""

    def _hides_nan(self) -> Expr:
        kernel, spans = self.kernel, self.spans
        assert spans is not None
        first, end = kernel.variable(0), kernel.variable(self.keys)  # of what every row sees
        with kernel.loop(self.rows) as row:
            first.value = int64(greatest(first.value, spans([row, 0])))
            end.value = int64(least(end.value, spans([row, 1])))
        end.value = int64(greatest(first.value, end.value))
        total = kernel.variable(_number(0))
        with kernel.loop(2) as side:
            is_before = int64(side) < 1
            start = kernel.let(tirx.Select(is_before, int64(0), end.value))
            count = kernel.let(tirx.Select(is_before, first.value, self.keys - end.value))
            for x in (self.key, self.value):
                part = self._sum(x, start, count)
                total.value = total.value + part
        is_finite = kernel.let(tirx.abs(total.value) < _number(math.inf))
        return kernel.let(tirx.Not(is_finite))

    def _sum(self, x: Value, start: Int, count: Int) -> Expr:
        """The sum of `count` keys or values, which are read in the order of their memory."""
        order = -1 if self.group.contiguous_axis(x) == len(self.at) else 1

        def term(index: Index) -> Expr:
            key, feature = index[::order]
            return self.group.wide(x, [*self.at, plus(key, start), feature])

        shape = [count, self.kernel.size(x.shape[-1])][::order]
        return fold(self.group, Fn.ADD, _number(0), shape, term)

    def _index(self, row: Int) -> Point:
        return [*self.at, *map(self.kernel.let, unravel(row, self.row_shape))]

    def _mask(self, mask: Value, index: Point, key: Position) -> Expr:
        return self.group.element(mask, broadcast_index([*index, key], mask))

    def _visible(self, index: Point) -> Sequence[Int]:
        kernel, first, end = self.kernel, self.kernel.variable(0), self.kernel.variable(self.keys)
        if self.span:
            first.value = int64(
                least(greatest(self._mask(self.span.first, index, 0), 0), self.keys)
            )
            end.value = int64(
                greatest(least(self._mask(self.span.end, index, 0), self.keys), first.value)
            )
        if self.trims:
            whole = kernel.let(end.value)
            self._skip_hidden(index, first, end, from_end=True)
            with kernel.when(first.value < end.value):
                self._skip_hidden(index, first, end, from_end=False)
            with kernel.otherwise():  # where all are hidden, all count
                end.value = whole
        return first.value, end.value

    def _skip_hidden(self, index: Point, first: Variable, end: Variable, *, from_end: bool) -> None:
        """Move one end inwards, past the chunks of keys that the bias hides."""
        kernel, bias = self.kernel, self.bias
        assert bias is not None
        goes_on = kernel.variable(first.value < end.value)
        with kernel.repeat_while(goes_on.value):
            edge = end.value - 1 if from_end else first.value
            goes_on.value = self._mask(bias, index, edge) <= _number(_HIDDEN)
            with kernel.when(goes_on.value):
                start = kernel.let(greatest(edge // _CHUNK * _CHUNK, first.value))
                stop = kernel.let(least(edge // _CHUNK * _CHUNK + _CHUNK, end.value))
                goes_on.value = self._highest_bias(index, start, stop) <= _number(_HIDDEN)
                with kernel.when(goes_on.value):
                    (end if from_end else first).value = int64(start if from_end else stop)
                    goes_on.value = first.value < end.value

    def _reach(self, top: Int, count: Int) -> tuple[Int, Int]:
        """The keys that any of these rows sees."""
        if self.spans is None:
            return 0, self.keys
        low, high = self.kernel.variable(self.keys), self.kernel.variable(0)
        with self.kernel.loop(count, start=top) as row:
            low.value = int64(least(low.value, self.spans([row, 0])))
            high.value = int64(greatest(high.value, self.spans([row, 1])))
        if self.hides_nan is not None:
            with self.kernel.when(self.hides_nan):
                low.value, high.value = int64(0), int64(self.keys)
        return self.kernel.let(least(low.value, high.value)), high.value

    def _softmax(self, row: Int, scores: Memory, low: Int, high: Int) -> Expr:
        """Leaves the powers in `scores`, and gives their factor: zero for a row that is zeroed."""
        kernel, op, index = self.kernel, self.op, self._index(row)
        first, end = (
            (low, high)
            if self.spans is None
            else (kernel.let(self.spans([row, side])) for side in (0, 1))
        )

        def biased(key: Position) -> Expr:
            score = kernel.let(scores[key] * _number(op.scale / (op.softcap or 1)))
            if op.softcap:
                tanh = VECTOR_FUNCTIONS[FLOAT32][Fn.TANH]
                score = kernel.let(tanh(kernel, score) * _number(op.softcap))
            if self.bias is not None:
                term = splat(self._mask(self.bias, index, key), lane_count(key))
                replaced = scalars.select(term < scalars.like(term, 0), term, score)
                score = kernel.let(replaced if op.bias is ops.Bias.REPLACES else score + term)
            if op.sum_type:
                score = kernel.let(
                    scalars.widen(scalars.rounded(kernel, score, op.sum_type), op.sum_type)
                )
            scores[key] = score
            return score

        hidden = _number(-math.inf)
        peak = fold(self.group, Fn.MAX, hidden, [end - first], lambda j: biased(plus(j[0], first)))
        if self.hides_nan is not None and (op.span_adds or not self.span):
            spoiled = kernel.variable(peak)
            with (
                kernel.when(self.hides_nan),
                kernel.loop(self.keys) as key,
                kernel.when(tirx.Or(int64(key) < int64(first), int64(key) >= int64(end))),
            ):
                masked = kernel.let(biased(key) + hidden)
                spoiled.value = scalars.combine(kernel, Fn.MAX, spoiled.value, masked)
            peak = spoiled.value
        factor = kernel.let(
            _number(1) / exponentiate(self.group, scores.shifted(first), end - first, peak)
        )
        if self.spans is not None:
            self._clear(scores, low, first)
            self._clear(scores, end, high)
        is_empty = int64(first) >= int64(end)
        is_zeroed = kernel.variable(
            {
                ops.Zeroed.NONE: tirx.EQ(int64(self.keys), int64(0)),
                ops.Zeroed.NO_FINITE_SCORE: tirx.EQ(peak, hidden),
                ops.Zeroed.MASKED: is_empty,
                ops.Zeroed.ANY_NAN: tirx.Or(tirx.isnan(factor), is_empty),
            }[op.zeroed]
        )
        if op.zeroed is ops.Zeroed.MASKED and self.bias is not None:
            with kernel.when(tirx.isnan(factor)):  # which it is for each row that is all masked
                is_zeroed.value = tirx.EQ(self._highest_bias(index, first, end), hidden)
        with kernel.when(is_zeroed.value):
            self._clear(scores, first, end)
        return scalars.select(is_zeroed.value, _number(0), factor)

    def _highest_bias(self, index: Point, first: Int, end: Int) -> Expr:
        bias = self.bias
        assert bias is not None

        def term(j: Index) -> Expr:
            return self._mask(bias, index, plus(j[0], first))

        return fold(self.group, Fn.MAX, _number(-math.inf), [end - first], term)

    def _clear(self, scores: Memory, start: Int, stop: Int) -> None:
        self.group.strips(stop - start, lambda j: scores.store([plus(j, start)], _number(0)))

    def _finish(self, row: Int, factor: Expr, totals: Memory, first: Int, count: Int) -> None:
        index, factor = self._index(row), self.kernel.let(factor)

        def write(j: Index) -> None:
            self.group.write([*index, plus(j[0], first)], totals[j[0]] * factor)

        self.group.sweep([count], write)

    def attend_directly(self) -> None:
        kernel, group, rows = self.kernel, self.group, self.rows
        low, high = self._reach(0, rows)
        queries, factors = kernel.scratch(FLOAT32, rows, self.depth), kernel.scratch(FLOAT32, rows)
        scores, totals = (
            kernel.scratch(FLOAT32, rows, n + group.cpu.lanes()) for n in (self.keys, self.features)
        )
        with kernel.loop(rows) as i:
            index = self._index(i)
            group.sweep(
                [self.depth], lambda k: queries.store([i, *k], group.wide(self.query, [*index, *k]))
            )

        def in_values(key: Position, feature: Position) -> Index:
            return [*self.at, plus(key, low), feature]

        def in_keys(feature: Position, key: Position) -> Index:
            return in_values(key, feature)

        seen, count, axis = scores.shifted(low), high - low, len(self.at)
        scoring = DirectMatmul(group, rows, self.depth, count, queries, self.key, in_keys, axis + 1)
        scoring.write(seen)
        with kernel.loop(rows) as i:
            factors[i] = self._softmax(i, scores.row(i), low, high)
        mixing = DirectMatmul(group, rows, count, self.features, seen, self.value, in_values, axis)
        mixing.write(totals)
        with kernel.loop(rows) as i:
            self._finish(i, factors[i], totals.row(i), 0, self.features)

    def attend_by_tiles(self, part: Int, parts: int) -> None:
        """Every `parts`-th block of rows, from number `part` on."""
        kernel, cpu, arithmetic = self.kernel, self.group.cpu, Arithmetic(FLOAT32)
        across = Tile.choose(cpu, Arithmetic(FLOAT32), self.rows, self.keys)
        widths = Tile.choose(cpu, Arithmetic(FLOAT32), self.rows, self.features).widths
        down = Tile(across.rows, widths)
        keys, values = self._packed(across.columns, down.columns)
        scores = kernel.scratch(FLOAT32, across.rows, keys.shape[0] * across.columns + cpu.lanes())
        factors = kernel.scratch(FLOAT32, across.rows)
        totals = kernel.scratch(FLOAT32, down.rows, down.columns)
        blocks = (self.rows + across.rows - 1) // across.rows
        with kernel.loop((blocks - part + parts - 1) // parts) as block:
            top = kernel.let((block * parts + part) * across.rows)
            present = kernel.let(least(self.rows - top, across.rows))
            low, high = self._reach(top, present)
            indices = [self._index(least(top + i, self.rows - 1)) for i in range(across.rows)]
            lefts = [
                lambda step, at=at: self.group.wide(self.query, [*at, *step]) for at in indices
            ]
            with self._panels(low, high, across.columns) as panel:
                into = scores.shifted(panel * across.columns)
                across.multiply(kernel, arithmetic, [self.depth], lefts, keys.row(panel), into)
            with kernel.loop(present) as i:
                factors[i] = self._softmax(top + i, scores.row(i), low, high)
            weights = [scores.row(i).shifted(low) for i in range(down.rows)]
            with kernel.loop(values.shape[0]) as panel:
                seen = values.row(panel).shifted(low * down.columns)
                down.multiply(kernel, arithmetic, [high - low], weights, seen, totals)
                first = panel * down.columns
                width = (
                    self.features
                    if is_int(values.shape[0], 1)
                    else least(self.features - first, down.columns)
                )
                with kernel.loop(present) as i:
                    self._finish(top + i, factors[i], totals.row(i), first, width)

    def _panels(self, low: Int, high: Int, width: int) -> AbstractContextManager[Int]:
        first = low // width
        return self.kernel.loop((high + width - 1) // width - first, start=first)

    def _packed(self, key_width: int, value_width: int) -> tuple[Memory, Memory]:
        """The keys as `[panels, depth, width]`, and the values as `[panels, keys, width]`."""
        kernel, (low, high) = self.kernel, self._reach(0, self.rows)
        keys = kernel.scratch(
            FLOAT32, (self.keys + key_width - 1) // key_width, self.depth, key_width
        )
        values = kernel.scratch(
            FLOAT32, (self.features + value_width - 1) // value_width, self.keys, value_width
        )

        with self._panels(low, high, key_width) as panel:
            first = panel * key_width

            def key(k: Position, j: Position) -> Expr:
                return self.group.wide(self.key, [*self.at, plus(j, first), k])

            present = kernel.let(least(self.keys - first, key_width))
            is_transposed = self.group.contiguous_axis(self.key) == self.key.rank - 1
            pack_panel(self.group, keys.row(panel), key, present, is_transposed=is_transposed)
        with kernel.loop(values.shape[0]) as panel:
            first = panel * value_width

            def value(k: Position, j: Position) -> Expr:
                return self.group.wide(self.value, [*self.at, plus(k, low), plus(j, first)])

            seen = values.row(panel).shifted(low * value_width).reshaped([high - low, value_width])
            present = kernel.let(least(self.features - first, value_width))
            is_transposed = self.group.contiguous_axis(self.value) == self.value.rank - 2
            pack_panel(self.group, seen, value, present, is_transposed=is_transposed)
        return keys, values
