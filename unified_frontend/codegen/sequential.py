"""Kernels for the operators whose steps depend on each other. Each line takes one thread."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tvm import tirx

from ..errors import UnsupportedError
from ..ir import Fn, Node, Op, Region, TensorType, Value, literal, ops, types
from . import scalars
from .expressions import (
    Element,
    Expr,
    Int,
    Point,
    ceil_divided,
    dtype_of,
    greatest,
    int64,
    least,
    product,
    ravel,
)
from .formulas import Formula, fixed_element, has_formula, indexed_position, padded_element
from .kernel import Kernel, Launch, Memory, kernel_name

_LINES_PER_TASK = 256


def sequential_kernel(
    node: Node,
    kernel_type: Callable[[Sequence[TensorType]], Kernel] = Kernel,
    algorithm: Callable[[Any, Writer], None] | None = None,
    *,
    in_place: bool = False,
) -> Launch:
    """Write a sequential operator's kernel. With `in_place`, a scatter updates its operands."""
    kernel = kernel_type([] if in_place else [value.type for value in node.outputs])
    (algorithm or write)(node.op, Writer(kernel, node))
    return kernel.finish(kernel_name(node.op), in_place=in_place)


def has_sequential_kernel(op: type[Op]) -> bool:
    return write.dispatch(op) is not write.dispatch(object)


def copy_kernel(value: Value, kernel_type: type[Kernel] = Kernel) -> Launch:
    kernel = kernel_type([value.type])
    _copy(kernel, kernel.input(value), kernel.outputs[0])
    return kernel.finish("copy")


def _copy(kernel: Kernel, source: Memory, target: Memory) -> None:
    with kernel.loop(product(source.shape), parallel=True) as i:
        target[i] = source[i]


class Writer:
    def __init__(self, kernel: Kernel, node: Node) -> None:
        self.kernel, self.node = kernel, node
        self.inputs = [kernel.input(value) for value in node.inputs]
        captures = node.reads[len(node.inputs) :]
        self.captured: dict[Value, Element] = {value: kernel.input(value) for value in captures}

    def call(self, body: Region, *arguments: Expr) -> list[Expr]:
        """Compute a region of scalars."""
        kernel, elements = self.kernel, dict(self.captured)
        elements.update(
            zip(body.params, map(fixed_element, map(kernel.let, arguments)), strict=True)
        )
        for node in body.nodes:
            element = self._step(node, elements)
            elements[node.outputs[0]] = element
        return [kernel.let(elements[value]([])) for value in body.results]

    def _step(self, node: Node, elements: dict[Value, Element]) -> Element:
        if has_formula(type(node.op)):
            formula = Formula(self.kernel, node, [elements[value] for value in node.inputs])
            return formula if node.outputs[0].rank else fixed_element(self.kernel.let(formula([])))
        array = literal(node.outputs[0]) if len(node.outputs) == 1 else None
        if array is None or array.size != 1:
            name = type(node.op).__name__
            raise UnsupportedError(f"{name} in the body of a reduction, scatter or sort")
        return fixed_element(self.kernel.let(scalars.number(array.reshape(()), array.dtype)))

    def lines(self, axis: int) -> tuple[list[Int], Int, Callable[[Point, Int], Point]]:
        """The shape without `axis`, the length of `axis`, and how to put an index back together."""
        shape = list(self.inputs[0].shape)
        length = shape.pop(axis)
        return shape, length, lambda line, i: [*line[:axis], i, *line[axis:]]

    def sorts_before(self, op: ops.ArgSort, line: Point, pair: Sequence[Expr]) -> Expr:
        *_, at = self.lines(op.axis)
        keys = [key(at(line, self.kernel.let(i))) for key in self.inputs for i in pair]
        if op.before:
            return self.call(op.before, *keys)[0]
        a, b = (self.kernel.let(scalars.widen(key, self.node.inputs[0].dtype)) for key in keys)
        return outranks(Fn.MAX, a, b) if op.descending else outranks(Fn.MAX, b, a)


@functools.singledispatch
def write(op: Any, writer: Writer) -> None:
    raise NotImplementedError(op)


class Scattering:
    """Copies a scatter's operands to its outputs, if it has any, and applies single updates."""

    def __init__(self, op: ops.Scatter, writer: Writer) -> None:
        self._op, self._writer = op, writer
        kernel, inputs, count = writer.kernel, writer.inputs, len(writer.node.outputs)
        for source, target in zip(inputs, kernel.outputs, strict=False):
            _copy(kernel, source, target)
        self._targets, self.updates = kernel.outputs or inputs[:count], inputs[count : 2 * count]

    def _position(self, index: Point) -> tuple[Point, Expr]:
        """Find where an update goes, and whether that is inside the tensor."""
        axes, shape, writer = self._op.axes, self._targets[0].shape, self._writer
        indices, values = writer.inputs[-len(axes) :], writer.node.inputs[-len(axes) :]
        position = indexed_position(axes, len(shape), indices, values, index)
        places = ((int64(position[a]), shape[a]) for a in axes)
        return position, tirx.all(*(tirx.And(place >= 0, place < size) for place, size in places))

    def key(self, index: Point) -> Expr:
        """Equal for the updates of one element, and negative for those that are dropped."""
        position, is_inside = self._position(index)
        indexed = (ops.by_role(x, self._op.axes) for x in (position, self._targets[0].shape))
        return tirx.if_then_else(is_inside, int64(ravel(*indexed)), int64(-1))

    def apply(self, index: Point) -> None:
        combine, writer, kernel = self._op.combine, self._writer, self._writer.kernel
        position, is_inside = self._position(index)
        with kernel.when(is_inside):
            offset = kernel.let(ravel(position, self._targets[0].shape))
            old, new = [x[offset] for x in self._targets], [x(index) for x in self.updates]
            if isinstance(combine, Region):
                new = writer.call(combine, *old, *new)
            elif combine:
                new = [scalars.apply(kernel, combine, writer.node.inputs[0].dtype, *old, *new)]
            for target, element in zip(self._targets, new, strict=True):
                target[offset] = element


@write.register
def _(op: ops.Scatter, writer: Writer) -> None:
    scatter = Scattering(op, writer)
    with writer.kernel.loops(scatter.updates[0].shape) as index:
        scatter.apply(index)


@write.register
def _(op: ops.Cumulative, writer: Writer) -> None:
    kernel, dtype = writer.kernel, writer.node.inputs[0].dtype
    others, length, at = writer.lines(op.axis)
    is_strided = any(size != 1 for size in writer.node.inputs[0].shape[op.axis + 1 :])
    if is_strided and not kernel.on_device and types.accumulator(dtype) == dtype:
        return _by_rows(op, writer)
    with kernel.loops(others, parallel=True) as line:
        total = kernel.variable(scalars.number(op.fn.identity(dtype), types.accumulator(dtype)))
        with kernel.loop(length) as i:
            x = scalars.widen(writer.inputs[0](at(line, i)), dtype)
            total.value = scalars.combine(kernel, op.fn, total.value, x)
            kernel.outputs[0].store(at(line, i), scalars.rounded(kernel, total.value, dtype))
    return None


def _by_rows(op: ops.Cumulative, writer: Writer) -> None:
    """All lines at once, so that memory is read in order."""
    kernel, shape, dtype = writer.kernel, writer.inputs[0].shape, writer.node.inputs[0].dtype
    shape = [product(shape[: op.axis]), shape[op.axis], product(shape[op.axis + 1 :])]
    x, totals = (tensor.reshaped(shape) for tensor in (*writer.inputs, *kernel.outputs))
    identity = scalars.number(op.fn.identity(dtype), dtype)
    width = _LINES_PER_TASK if kernel.is_threaded else greatest(shape[2], 1)
    with (
        kernel.loops([shape[0], ceil_divided(shape[2], width)], parallel=True) as (outer, task),
        kernel.loop(shape[1]) as i,
        kernel.loop(least(shape[2] - task * width, width), start=task * width) as inner,
    ):
        before = tirx.if_then_else(int64(i) > 0, totals([outer, i - 1, inner]), identity)
        totals.store(
            [outer, i, inner],
            scalars.combine(kernel, op.fn, kernel.let(before), x([outer, i, inner])),
        )


@write.register
def _(op: ops.FoldWindow, writer: Writer) -> None:
    kernel, count = writer.kernel, len(writer.node.outputs)
    xs, initials = writer.inputs[:count], [x([]) for x in writer.inputs[count:]]
    padding = ops.window_padding(op.window)
    with kernel.loops(kernel.outputs[0].shape, parallel=True) as index:
        totals = [kernel.variable(initial) for initial in initials]
        with kernel.loops(kernel.shape(op.window.sizes)) as tap:
            columns = zip(index, tap, op.window, strict=True)
            place = [i * axis.stride + j * axis.dilation for i, j, axis in columns]
            pairs = zip(xs, initials, strict=True)
            new = [padded_element(kernel, padding, x, x.shape, fill, place) for x, fill in pairs]
            results = writer.call(op.body, *(total.value for total in totals), *new)
            for total, result in zip(totals, results, strict=True):
                total.value = result
        for output, total in zip(kernel.outputs, totals, strict=True):
            output.store(index, total.value)


def outranks(fn: Fn, a: Expr, b: Expr) -> Expr:
    """Whether `a` is strictly greater, or for `MIN` less, with NaN beyond every number."""
    if dtype_of(a) == "bool":
        a, b = scalars.cast(a, "int8"), scalars.cast(b, "int8")
    beats = a > b if fn is Fn.MAX else a < b
    if "float" not in dtype_of(a):
        return beats
    return tirx.Select(tirx.isnan(a), tirx.Not(tirx.isnan(b)), beats)


@write.register
def _(op: ops.ArgSort, writer: Writer) -> None:
    """A bottom-up merge sort, between the two halves of a scratch buffer."""
    kernel, (others, length, at) = writer.kernel, writer.lines(op.axis)
    with kernel.loops(others, parallel=True) as line:
        order = kernel.scratch("int64", 2, length)
        with kernel.loop(length) as i:
            order[i] = int64(i)
        run, half = kernel.variable(1), kernel.variable(0)
        with kernel.repeat_while(run.value < length):
            with kernel.loop(ceil_divided(length, 2 * run.value)) as pair:
                _merge(
                    kernel,
                    order,
                    half.value,
                    pair * 2 * run.value,
                    run.value,
                    functools.partial(writer.sorts_before, op, line),
                )
            run.value, half.value = 2 * run.value, 1 - half.value
        with kernel.loop(length) as i:
            kernel.outputs[0].store(at(line, i), order([half.value, i]))


def _merge(
    kernel: Kernel,
    order: Memory,
    half: Int,
    start: Int,
    run: Int,
    before: Callable[[Sequence[Expr]], Expr],
) -> None:
    middle, end = (kernel.let(least(start + n * run, order.shape[1])) for n in (1, 2))
    left, right = kernel.variable(start), kernel.variable(middle)
    with kernel.loop(end - start, start=start) as i:
        from_right = kernel.variable(left.value >= middle)
        with kernel.when(tirx.And(left.value < middle, right.value < end)):
            from_right.value = before([order([half, side.value]) for side in (right, left)])
        taken = kernel.let(tirx.Select(from_right.value, right.value, left.value))
        order.store([1 - half, i], order([half, taken]))
        right.value += scalars.cast(from_right.value, "int64")
        left.value += 1 - scalars.cast(from_right.value, "int64")


@write.register
def _(op: ops.RandomKey, writer: Writer) -> None:
    kernel = writer.kernel
    if writer.inputs:
        (counter,), dtype = writer.inputs, writer.node.inputs[0].dtype
        with kernel.loop(1, parallel=True):
            counter[0] = scalars.apply(kernel, Fn.ADD, dtype, counter[0], scalars.number(1, dtype))
            kernel.outputs[0][0] = counter[0]
        return
    words = [tirx.Var("word", "int32") for _ in range(2)]
    for word in words:
        kernel.emit(tirx.Bind(word, _random_word(kernel, op)))
    with kernel.loop(1, parallel=True):
        high, low = (scalars.cast(word, "uint64") for word in words)
        kernel.outputs[0][0] = high << scalars.like(high, 32) | low


def _random_word(kernel: Kernel, op: ops.RandomKey) -> Expr:
    """An int32 from the operating system, which differs in each process and after a fork."""
    word = tirx.call_extern("int32", "rand")
    if op.repeats:
        return word
    memory = kernel.host_word()
    memory[0] = tirx.Cast("int64", word)  # it stays if the system has no entropy to give
    address = tirx.address_of(memory[0])
    kernel.emit(tirx.Evaluate(tirx.call_extern("int32", "getentropy", address, int64(8))))
    return tirx.Cast("int32", memory[0] & int64(2**31 - 1))
