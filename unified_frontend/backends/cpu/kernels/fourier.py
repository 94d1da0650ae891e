"""Fast Fourier transforms, with a signal in each lane of a vector.

The signals are copied to scratch memory, where Stockham's passes go back and forth.
"""

from __future__ import annotations

import cmath
import functools
from collections.abc import Callable, Sequence

from ....codegen import scalars
from ....codegen.expressions import Expr, Index, Int, ceil_divided, is_int, lanes, least, unravel
from ....codegen.kernel import Kernel, Memory
from ....ir import Value, dims
from ....library.fft import Fourier, factors
from ..work import estimate, if_large
from .algorithm_writer import AlgorithmWriter
from .shuffles import transposed

_LONGEST = 512  # whose scratch memory stays in the cache
_FEWEST_SIGNALS = 4
_RADICES = (4, 2, 3, 5, 7)

Complex = Sequence[Expr]


def is_batched(x: Value, *_: Value) -> bool:
    outer, length, inner = x.shape
    assert isinstance(length, int)
    is_smooth = max(factors(length)) <= max(_RADICES)
    return is_smooth and length <= _LONGEST and estimate(outer, inner) >= _FEWEST_SIGNALS


def write_fourier(writer: AlgorithmWriter, op: Fourier) -> None:
    kernel, (*parts, roots), x = writer.kernel, writer.inputs, writer.node.inputs[0]
    count, (outer, _, inner) = writer.cpu.lanes(x.dtype.itemsize), parts[0].shape
    (length,) = dims.as_ints(x.shape[1:2])
    groups = [ceil_divided(outer * inner, count)]
    if isinstance(inner, int) and inner >= count:  # then signals are neighbours in memory
        groups = [outer, ceil_divided(inner, count)]
    with kernel.loops(groups, parallel=if_large(x.type.size, 16)) as index:
        work, spare = (kernel.scratch(x.dtype, 2, length, count) for _ in range(2))
        for part, tensor in enumerate(parts):
            _move(tensor, work.row(part), index, is_read=True)
        span = 1
        while span < length:
            radix = next(r for r in _RADICES if length // span % r == 0)
            _pass(work, spare, roots, span, radix, op.sign)
            work, spare, span = spare, work, span * radix
        for part, tensor in enumerate(kernel.outputs):
            _move(tensor, work.row(part), index, is_read=False)


def _move(tensor: Memory, work: Memory, group: Sequence[Int], *, is_read: bool) -> None:
    """A group of signals to or from scratch memory. The last group repeats some."""
    kernel, (outer, _, inner) = tensor.kernel, tensor.shape
    length, count = dims.as_ints(work.shape)  # type: ignore[arg-type]

    def copy(
        places: Sequence[Index],
        own: Sequence[Index],
        change: Callable[[list[Expr]], list[Expr]] = list,
    ) -> None:
        ends = (tensor, places), (work, own)
        (source, reads), (target, writes) = ends if is_read else ends[::-1]
        for index, vector in zip(writes, change([*map(source, reads)]), strict=True):
            target.store(index, vector)

    def signal(lane: Int) -> list[Int]:
        number = kernel.let(least(group[0] * count + lane, outer * inner - 1))
        return unravel(number, [outer, inner])

    if len(group) == 2:
        across = lanes(kernel.let(least(group[1] * count, inner - count)), count)
        with kernel.loop(length) as i:
            copy([[group[0], i, across]], [[i, lanes(0, count)]])
    elif is_int(inner, 1) and length >= count:
        rows = [signal(lane)[0] for lane in range(count)]
        with kernel.loop(ceil_divided(length, count)) as block:
            first = kernel.let(least(block * count, length - count))
            own = [[first + i, lanes(0, count)] for i in range(count)]
            places = [[row, lanes(first, count), 0] for row in rows]
            copy(places, own, functools.partial(transposed, kernel))
    else:
        with kernel.loop(count) as lane:
            row, column = map(kernel.let, signal(lane))
            with kernel.loop(length) as i:
                copy([[row, i, column]], [[i, lane]])


def _pass(source: Memory, target: Memory, roots: Memory, span: int, radix: int, sign: int) -> None:
    """Joins transforms of length `span` into ones of `span * radix`."""
    kernel, (_, length, count) = source.kernel, source.shape
    assert isinstance(length, int) and isinstance(count, int)
    signals, apart = lanes(0, count), length // radix
    with kernel.loops([apart // span, span]) as (block, k):
        terms: list[Complex] = []
        for j in range(radix):
            at = j * apart + block * span + k
            a, b = (kernel.let(source([part, at, signals])) for part in (0, 1))
            if j and span > 1:
                c, s = (kernel.let(roots([part, k * (j * apart // span)])) for part in (0, 1))
                a, b = kernel.let(a * c - b * s), kernel.let(a * s + b * c)
            terms.append((a, b))
        for j, result in enumerate(_butterfly(kernel, terms, sign)):
            for part, vector in enumerate(result):
                target.store([part, (block * radix + j) * span + k, signals], vector)


def _butterfly(kernel: Kernel, xs: Sequence[Complex], sign: int) -> list[Complex]:
    """A short transform, written out."""
    count = len(xs)
    if count == 1:
        return list(xs)
    radix = 2 if count % 2 == 0 else count
    parts = [_butterfly(kernel, xs[j::radix], sign) for j in range(radix)]

    def output(k: int) -> Complex:
        real, imaginary = parts[0][k % (count // radix)]
        for j, part in enumerate(parts[1:], 1):
            a, b = part[k % (count // radix)]
            root = cmath.exp(2j * cmath.pi * sign * j * k / count)
            real = _added(_added(real, a, root.real), b, -root.imag)
            imaginary = _added(_added(imaginary, b, root.real), a, root.imag)
        return kernel.let(real), kernel.let(imaginary)

    return [*map(output, range(count))]


def _added(total: Expr, x: Expr, factor: float) -> Expr:
    match round(factor, 9):
        case 0:
            return total
        case 1:
            return total + x
        case -1:
            return total - x
    return x * scalars.like(x, factor) + total
