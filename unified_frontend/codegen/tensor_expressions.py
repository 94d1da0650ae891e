"""Nodes as tensor expressions, which TVM can schedule for any target."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, Protocol

import tvm
from tvm import te, tirx, topi

from ..ir import Dim, DType, Fn, Node, Op, Symbolic, TensorType, Value, dims, ops, types
from . import scalars
from .expressions import Element, Expr, Index, Int, Point, divided, greatest, int64
from .formulas import Formula, has_formula, padded_element
from .kernel import OPAQUE, Launch, Scope, held_as, kernel_name
from .sequential import outranks

_AXES = [dims.symbol(f"axis{axis}", unique=True) for axis in range(types.MAX_RANK)]


class Tensor(Protocol):
    """A `te.Tensor`."""

    def __call__(self, *index: Int) -> Expr: ...


class TensorExpressions:
    """Writes the PrimFunc of each node, once for all the nodes that compute alike."""

    def __init__(self, *, on_device: bool = False, as_bits: bool = False) -> None:
        """With `as_bits`, tensors have the types of `held_as`, which Relax would refuse."""
        self._on_device, self._stored_as = on_device, held_as if as_bits else str
        self._written: dict[Hashable, Launch] = {}

    def __call__(self, node: Node) -> Launch:
        op = node.op
        skips_initial = isinstance(op, ops.ReduceWindow) and ops.is_identity(node.inputs[1], op.fn)
        key = (op, skips_initial, *(x.type for x in node.inputs))
        if key not in self._written:
            general = _with_open_sizes(node) if isinstance(op, ops.Chain) else None
            if general:  # TVM takes long to simplify a chain, so layers of all sizes share that.
                self._written[key] = _specialized(self(general), node)
            else:
                self._written[key] = _write(_Compute(node, self._on_device, self._stored_as))
        return replace(self._written[key], operands=node.inputs)


def _with_open_sizes(node: Node) -> Node | None:
    """A pointwise node with a symbol for each of its static sizes above 1, if it has any."""

    def opened(x: Value) -> TensorType:
        sizes = enumerate(x.shape)
        shape = (_AXES[axis] if isinstance(n, int) and n > 1 else n for axis, n in sizes)
        return TensorType(x.dtype, shape)

    if (result := opened(*node.outputs)) == node.outputs[0].type:
        return None
    return Node(node.op, tuple(Value(opened(x)) for x in node.inputs), [result], node.origin)


def _specialized(launch: Launch, node: Node) -> Launch:
    """The kernel with the static sizes of this node."""
    buffers = {}
    for param, x in zip(launch.function.params, (*node.inputs, *node.outputs), strict=True):
        sizes = zip(x.shape, param.shape, strict=True)
        shape = [int64(n) if isinstance(n, int) else variable for n, variable in sizes]
        buffers[param] = tirx.decl_buffer(shape, param.dtype)
    return replace(launch, function=launch.function.specialize(buffers))


def has_tensor_expression(op: type[Op]) -> bool:
    return has_formula(op) or _compute.dispatch(op) is not _compute.dispatch(object)


def _write(compute: _Compute) -> Launch:
    node = compute.node
    result = _compute(node.op, compute)
    params = [*compute.placeholders, *compute.passed.values(), result]
    function = te.create_prim_func(params, "int64").without_attr("global_symbol")
    if compute.inlined:
        schedule = tvm.s_tir.Schedule(function)
        for name in compute.inlined:
            schedule.compute_inline(schedule.get_sblock(name))
        function = schedule.mod["main"].without_attr("global_symbol")
    sizes = (size for value in (*node.inputs, *node.outputs) for size in value.shape)
    # TVM's FuseTIR fails where a variable stands for an expression, or is also passed.
    can_fuse = not compute.passed and all(isinstance(n, int) or n.is_symbol for n in sizes)
    chain = node.op if isinstance(node.op, ops.Chain) else None
    if not can_fuse or (chain and not chain.is_short):
        function = function.with_attr("op_pattern", OPAQUE)
    name = chain.name if chain else kernel_name(node.op)
    return Launch(name, function, node.inputs, tuple(compute.passed))


class _Compute(Scope):
    def __init__(
        self, node: Node, on_device: bool, stored_as: Callable[[DType], str] = str
    ) -> None:
        super().__init__()
        self._stored_as = stored_as
        self.node, (self.output,), self.on_device = node, node.outputs, on_device
        self.placeholders = [
            te.placeholder([*map(int64, self.declare(x.shape))], stored_as(x.dtype), "input")
            for x in node.inputs
        ]
        self.declare(self.output.shape)
        self.inputs = list(map(_reader, self.placeholders, node.inputs))
        self.inlined: list[str] = []
        """The stages that must never exist in memory."""

    def size(self, dim: Dim) -> Int:
        """The caller computes each expression: TVM's analysis of a nested one may never end."""
        return self._symbol(dim) if isinstance(dim, Symbolic) else dim

    def stage(self, shape: Sequence[Int], element: Callable[[Point], Expr], name: str) -> Tensor:
        tensor: Tensor = te.compute([*map(int64, shape)], lambda *index: element(index), name)
        return tensor

    def result(self, element: Callable[[Point], Expr]) -> Tensor:
        def stored(index: Point) -> Expr:
            return scalars.reinterpret(element(index), self._stored_as(self.output.dtype))

        return self.stage(self.shape(self.output.shape), stored, "output")

    def wide(self, position: int, index: Index) -> Expr:
        return scalars.widen(self.inputs[position](index), self.node.inputs[position].dtype)

    def reduction(
        self,
        fn: Fn,
        extents: Sequence[dims.Dim],
        term: Callable[[Point, Point], Expr],
        initial: Expr | None = None,
    ) -> Tensor:
        """The output, as `fn` over `term(index, taps)` for all taps within the extents."""
        dtype = self.output.dtype
        wide = types.accumulator(dtype)
        identity = _plain_number(fn.identity(dtype), wide)
        reducer = te.comm_reducer(lambda a, b: scalars.combine(self, fn, a, b), lambda _: identity)

        def total(index: Point) -> Expr:
            # A reduction with no steps would leave its output unwritten.
            open_ended = [self.size(size) > 0 for size in extents if not dims.at_least(size, 1)]
            taps = [
                te.reduce_axis((int64(0), int64(greatest(self.size(size), 1)))) for size in extents
            ]
            element = term(index, [tap.var for tap in taps])
            if open_ended:
                element = tirx.if_then_else(tirx.all(*open_ended), element, identity)
            return reducer(element, axis=taps) if taps else element

        if wide == dtype and initial is None:
            return self.result(total)
        totals = self.stage(self.shape(self.output.shape), total, "total")

        def finished(index: Point) -> Expr:
            x = totals(*index)
            return scalars.rounded(
                self, x if initial is None else scalars.combine(self, fn, initial, x), dtype
            )

        return self.result(finished)


def _plain_number(value: Any, dtype: DType) -> Expr:
    if types.is_float(dtype):
        return tirx.FloatImm(dtype.name, float(value))
    return scalars.number(value, dtype)


def _reader(tensor: Tensor, value: Value) -> Element:
    return lambda index: scalars.reinterpret(tensor(*map(int64, index)), held_as(value.dtype))


@functools.singledispatch
def _compute(op: Any, compute: _Compute) -> Tensor:
    return compute.result(Formula(compute, compute.node, compute.inputs))


def _placed(index: Point, axes: Sequence[int], taps: Point) -> Point:
    by_axis = dict(zip(axes, taps, strict=True))
    return [by_axis.get(axis, i) for axis, i in enumerate(index)]


@_compute.register
def _(op: ops.Reduce, compute: _Compute) -> Tensor:
    extents = ops.by_role(compute.node.inputs[0].shape, op.axes)
    return compute.reduction(
        op.fn, extents, lambda index, taps: compute.wide(0, _placed(index, op.axes, taps))
    )


@_compute.register
def _(op: ops.ArgReduce, compute: _Compute) -> Tensor:
    (x,) = compute.node.inputs
    wide = types.accumulator(x.dtype)

    def better(a: Sequence[Expr], b: Sequence[Expr]) -> tuple[Expr, Expr]:
        (i, held), (j, new) = a, b
        tied = tirx.And(tirx.Not(outranks(op.fn, held, new)), j < i)
        wins = tirx.Or(outranks(op.fn, new, held), tied)
        return tirx.Select(wins, j, i), tirx.Select(wins, new, held)

    worst = int64(2**62), _plain_number(op.fn.identity(wide), wide)
    reducer = te.comm_reducer(better, lambda *_: worst)

    def best(*index: Expr) -> Any:
        tap = te.reduce_axis((int64(0), int64(compute.size(x.shape[op.axis]))))
        return reducer((tap.var, compute.wide(0, _placed(index, [op.axis], [tap.var]))), axis=tap)

    shape = [*map(int64, compute.shape(compute.output.shape))]
    positions: Tensor = te.compute(shape, best, "best")[0]
    return positions


@_compute.register
def _(op: ops.ReduceWindow, compute: _Compute) -> Tensor:
    """Pad and dilate, slide, step through the window by its dilation, and reduce."""
    x, initial = compute.node.inputs
    padding, shape = ops.window_padding(op.window), compute.shape(x.shape)
    fill = compute.wide(1, [])

    def element(index: Index) -> Expr:
        y = compute.wide(0, index)
        return scalars.select(tirx.isnan(y), scalars.like(y, -math.inf), y) if op.skips_nan else y

    def padded(index: Point) -> Expr:
        return padded_element(compute, padding, element, shape, fill, index)

    start = None if ops.is_identity(initial, op.fn) else fill
    extents = [axis.extent for axis in op.window]
    if dims.is_static(*extents):
        lengths = [axis.padded(length) for axis, length in op.window.over(x.shape)]
        source = compute.stage(compute.shape(lengths), padded, "padded")
        slid = topi.sliding_window(source, 0, extents, [axis.stride for axis in op.window])
        compute.inlined += [slid.op.name, "padded"]
        windows: Tensor = slid
    else:  # `sliding_window` takes fixed sizes only

        def windows(*index: Int) -> Expr:
            steps = zip(index, index[x.rank :], op.window, strict=False)
            return padded([i * axis.stride + j for i, j, axis in steps])

    def term(index: Point, taps: Point) -> Expr:
        return windows(
            *index, *(tap * axis.dilation for tap, axis in zip(taps, op.window, strict=True))
        )

    return compute.reduction(op.fn, op.window.sizes, term, start)


@_compute.register
def _(op: ops.Dot, compute: _Compute) -> Tensor:
    a, _ = compute.node.inputs
    batch, rows = len(op.left.batch), len(op.left.free(a.rank))

    def term(index: Point, taps: Point) -> Expr:
        left = [*index[: batch + rows], *taps]
        right = [*index[:batch], *index[batch + rows :], *taps]
        factors = (
            compute.wide(position, [roles[role] for role in ops.inverse(axes.in_order(len(roles)))])
            for position, (roles, axes) in enumerate([(left, op.left), (right, op.right)])
        )
        return tirx.Mul(*factors)

    return compute.reduction(Fn.ADD, ops.by_role(a.shape, op.left.contracting), term)


@_compute.register
def _(op: ops.Conv, compute: _Compute) -> Tensor:
    x, kernel = compute.node.inputs
    outputs, inputs, *_ = ops.by_role(kernel.shape, op.layout.kernel)
    padding = ops.window_padding(op.window.embedded(x.rank, 2))
    shape = compute.shape(ops.by_role(x.shape, op.layout.input))
    zero = _plain_number(0, types.accumulator(x.dtype))

    def read(position: int, axes: Sequence[int]) -> Element:
        return lambda roles: compute.wide(position, [roles[role] for role in ops.inverse(axes)])

    def term(index: Point, taps: Point) -> Expr:
        n, feature, *place = (index[axis] for axis in op.layout.output)
        group, _ = divided(feature, compute.size(outputs // op.groups)) if op.groups > 1 else (0, 0)
        columns = zip(place, taps[1:], op.window, strict=True)
        at = [
            n,
            group * compute.size(inputs) + taps[0],
            *(i * a.stride + j * a.dilation for i, j, a in columns),
        ]
        element = padded_element(compute, padding, read(0, op.layout.input), shape, zero, at)
        return tirx.Mul(element, read(1, op.layout.kernel)([feature, *taps]))

    return compute.reduction(Fn.ADD, (inputs, *op.window.sizes), term)
