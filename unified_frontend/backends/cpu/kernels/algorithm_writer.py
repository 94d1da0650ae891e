"""The kernel of an `Algorithm`, whose operands and results are all in memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ....codegen.expressions import Int, product
from ....codegen.kernel import Kernel, Memory
from ....ir import Dim, Node
from ..processor import Cpu
from ..work import estimate, if_large, is_large
from .group import strips


class AlgorithmWriter:
    def __init__(self, node: Node, cpu: Cpu) -> None:
        self.node, self.cpu = node, cpu
        self.kernel = Kernel([value.type for value in node.outputs], threaded=cpu.threaded)
        self.inputs = [*map(self.kernel.input, node.inputs)]

    @contextmanager
    def matrices(self, *ranks: int) -> Iterator[list[Memory]]:
        """Loop over the batch, giving the operands and then the results, which have these ranks."""
        tensors = [*self.inputs, *self.kernel.outputs]
        batch = tensors[0].shape[: len(tensors[0].shape) - ranks[0]]
        is_batched = estimate(*self.node.inputs[0].shape[: len(batch)]) > 1
        parallel = is_batched and if_large(self.node.inputs[0].type.size, 16)
        with self.kernel.loop(product(batch), parallel=parallel) as item:
            pairs = zip(tensors, ranks, strict=True)
            yield [x.reshaped([-1, *x.shape[len(x.shape) - n :]]).row(item) for x, n in pairs]

    def splits_matrix(self, *work: Dim) -> bool:
        """Whether threads share so much work on one matrix. Given a batch, they share that."""
        return estimate(*self.node.inputs[0].shape[:-2]) == 1 and is_large(*work)

    def copy(self, source: Memory, target: Memory, length: Int) -> None:
        count = self.cpu.lanes(self.node.inputs[0].dtype.itemsize)
        strips(self.kernel, length, lambda i: target.store([i], source[i]), count)
