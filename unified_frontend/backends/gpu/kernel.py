"""Writes a PrimFunc that launches its own kernels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tvm import tirx

from ...codegen.expressions import Int, P, ceil_divided, greatest, int64, product, unravel
from ...codegen.kernel import Kernel, Launch, Memory, Parallel, Statements
from ...ir import DType

_GROUP = 128  # threads, which every GPU allows


class DeviceKernel(Kernel):
    """Each parallel loop is one launch, with a thread for each step. The rest runs on the host.

    The threads of a launch share nothing, so the code needs no barriers or atomic operations.
    """

    on_device = True
    _in_thread = False

    @contextmanager
    def loop(self, count: Int, *, start: Int = 0, parallel: Parallel = False) -> Iterator[Int]:
        if not parallel or self._in_thread:
            with super().loop(count, start=start) as i:
                yield i
            return
        group, thread = tirx.Var("group", "int64"), tirx.Var("thread", "int64")
        groups = greatest(ceil_divided(count, _GROUP), 1)
        i = group * _GROUP + thread
        with (
            self._bound(group, groups, "blockIdx.x"),
            self._bound(thread, _GROUP, "threadIdx.x"),
            self.when(i < count),
        ):
            self._in_thread = True
            yield i + start
            self._in_thread = False

    @contextmanager
    def loops(self, shape: Sequence[Int], *, parallel: Parallel = False) -> Iterator[list[Int]]:
        if not parallel:
            with super().loops(shape) as index:
                yield index
            return
        # A size of 0 leaves no thread at work, but TVM would still refuse to divide by it.
        divisors = [size or 1 if isinstance(size, int) else size for size in shape]
        with self.loop(product(shape), parallel=True) as task:
            yield [self.let(i) for i in unravel(task, divisors)]

    def _bound(self, variable: tirx.Expr, extent: Int, axis: str) -> Statements:
        index = tirx.IterVar(None, variable, tirx.IterVar.ThreadIndex, axis)
        return self._nested(lambda body: tirx.AttrStmt(index, "thread_extent", int64(extent), body))

    def scratch(self, dtype: DType | str, *shape: Int) -> Memory:
        """A thread's own, or else in the device's memory for all later launches."""
        memory = self._memory(dtype, shape, "local" if self._in_thread else "global")
        self.emit(tirx.AllocBuffer(memory.flat))
        return memory

    def let(self, value: P) -> P:
        return super().let(value) if self._in_thread else value

    def finish(self, name: str, **options: Any) -> Launch:
        return super().finish(name, **options).unfoldable()
