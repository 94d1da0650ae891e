"""What a back end is, and what it does unless it says otherwise."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import tvm

from .. import lowering, passes, plan
from ..codegen.kernel import Kernel, Launch
from ..codegen.sequential import sequential_kernel
from ..codegen.tensor_expressions import TensorExpressions
from ..ir import Array, Node, Program
from ..lowering.definitions import Expr
from ..lowering.function import Function
from ..system import progress


@dataclass(frozen=True)
class Executable:
    library: Any
    needs_alignment: bool = True
    """Then its arguments must be aligned, and its results may be views of inputs or weights."""
    is_threaded: bool = False
    weights: Sequence[Array] | None = None
    """If they were kept apart; see `lowering.lower`."""
    parts: Sequence[Any] = ()
    """Modules with more of its kernels. With any, it runs only once they are linked together."""


class Backend(ABC):
    """One for each build, since it remembers the kernels that it has written."""

    kernel_type = Kernel
    longest_name: int | None = None

    def __init__(self, target: Any, *, threaded: bool = True) -> None:
        self.target, self.threaded = target, threaded
        self._tensor_expressions = TensorExpressions()

    @staticmethod
    @abstractmethod
    def serves(target: Any) -> bool: ...

    @abstractmethod
    def pipeline(self) -> Sequence[passes.Pass]: ...

    def prepare(self, program: Program) -> Program:
        """Run the pipeline on each entry point."""
        progress.step("Rewriting the graph")
        run = functools.partial(passes.run, self.pipeline())
        return passes.share_weights(program).map(run)

    def with_own_state(self, program: Program) -> Program:
        """With its states in the form in which a `Model` keeps them."""
        return program

    def operator(self, function: Function, node: Node) -> Expr | None:
        """See `lowering.Selector`, as for `kernel`."""
        return None

    def kernel(self, call: plan.Call) -> Launch:
        if call.node.op.is_sequential:
            return sequential_kernel(call.node, in_place=call.in_place)
        return self._tensor_expressions(call.node)

    def lower(self, program: Program) -> tvm.IRModule:
        """What `load` gives: a module for plain `tvm.compile`, with a call for each kernel."""
        return lowering.lower(self.prepare(program), plan.plan_calls, self)

    def build(self, module: tvm.IRModule) -> Executable:
        """Make machine code of what `lower` gave."""
        return Executable(tvm.compile(module, self.target))

    def compile(self, program: Program, parts: int = 1) -> Executable:
        """What a `Model` runs, by whichever way is fastest. It may come in so many `parts`."""
        weights: list[Array] = []
        module = lowering.lower(self.prepare(program), plan.plan_calls, self, weights)
        progress.step("Compiling")
        return replace(self.build(module), weights=weights)
