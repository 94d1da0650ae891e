"""What a back end is, and what it does unless it says otherwise."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import tvm

from .. import lowering, passes, plan
from ..codegen.kernel import Kernel, Launch
from ..codegen.sequential import sequential_kernel
from ..codegen.tensor_expressions import TensorExpressions
from ..ir import Node, Program
from ..lowering.definitions import Expr
from ..lowering.function import Function
from ..system import dump, progress


class Backend(ABC):
    """A back end serves one build, since it remembers the kernels that it has written."""

    kernel_type = Kernel
    longest_name: int | None = None

    def __init__(self, target: Any) -> None:
        self.target = target
        self._tensor_expressions = TensorExpressions()

    @staticmethod
    @abstractmethod
    def serves(target: Any) -> bool: ...

    @abstractmethod
    def pipeline(self) -> Sequence[passes.Pass]: ...

    def prepare(
        self, program: Program, first: Sequence[passes.Pass | passes.ProgramPass] = ()
    ) -> Program:
        """Run the passes in `first`, and then the pipeline."""
        progress.step("Rewriting the graph")
        pipeline = [*first, passes.share_weights, *self.pipeline()]
        if not dump.is_on():
            return passes.run_on_program(pipeline, program)
        dump.start_build()
        return passes.run_and_dump(pipeline, program)

    def operator(self, function: Function, node: Node) -> Expr | None:
        """See `lowering.Selector`, as for `kernel`."""
        return None

    def kernel(self, call: plan.Call) -> Launch:
        if call.node.op.is_sequential:
            return sequential_kernel(call.node, in_place=call.in_place)
        return self._tensor_expressions(call.node)

    def lower(self, program: Program, first: Sequence[passes.Pass] = ()) -> tvm.IRModule:
        """Give what `load` gives: a module for plain `tvm.compile`, with a call for each kernel."""
        return lowering.lower(self.prepare(program, first), plan.plan_calls, self)

    def build(self, module: tvm.IRModule) -> Any:
        """Make an executable of a lowered module."""
        return tvm.compile(module, self.target)
