"""A planned stage as one PrimFunc, with its loops, branches and checks.

Relax's virtual machine spends a microsecond or two on each call, which is as long as a small kernel
takes. A stage calls its kernels as plain functions on pointers: into its arguments, into the block
of weights, and into its arenas.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvm import tirx

from ..errors import located
from ..ir import TensorType, Value
from ..plan import (
    Arena,
    Branch,
    Call,
    Check,
    Copy,
    Loop,
    Packed,
    ReadSizes,
    Stage,
    Step,
    WeightBlock,
)
from ..system.memory import ALIGNMENT
from .expressions import Expr, int64
from .kernel import Argument, Launch, Memory, Routine
from .size_kernel import SizeKernel

TOKEN = TensorType(bool, ())
"""The result of a kernel that only checks."""


def _routine(launch: Launch) -> Routine:
    assert launch.routine, f"{launch.name} cannot be called from a stage"
    return launch.routine


class StageWriter:
    """Creating it writes the stage's body, which adds the weights that it reads to `weights`.

    `define(function, name)` puts a PrimFunc in the module, and gives the symbol to call it by.
    """

    def __init__(
        self,
        stage: Stage,
        kernel_for: Callable[[Call], Launch],
        define: Callable[[tirx.PrimFunc, str], str],
        weights: WeightBlock,
        *,
        stops_for_signals: bool = True,
    ) -> None:
        self._stops_for_signals = stops_for_signals
        self._stage, self._kernel_for, self._define = stage, kernel_for, define
        self._weights, self._body = weights, SizeKernel()
        buffers: list[Value | WeightBlock | Arena] = [
            *stage.inputs,
            *stage.outputs,
            weights,
            *stage.arenas,
        ]
        self._pointers = {buffer: self._body.pointer() for buffer in buffers}
        self._steps(stage.steps)
        self.routine = _routine(self._body.finish("stage_body"))
        """It takes the inputs, the outputs, the weights and the arenas."""

    def launch(self) -> Launch:
        """Call it once the block of weights is complete.

        This outer function owns the arenas, so that they are freed even when a check fails.
        """
        stage = self._stage
        kernel = SizeKernel()
        pointers = [*map(kernel.address, stage.inputs)]
        pointers += [kernel.address(None) for _ in stage.outputs]
        if not stage.outputs:
            kernel.address(None)  # Relax needs a result, so it gets a `TOKEN`
        pointers.append(kernel.address(self._weights))
        status = kernel.variable(tirx.IntImm("int32", 0))
        with kernel.scope():
            for size in stage.arenas.values():
                arena = kernel.scratch("int8", kernel.size(size) + ALIGNMENT)
                pointers.append(tirx.address_of(arena[0]))
            sizes = map(int64, kernel.shape(self.routine.sizes))
            name = self._define(self.routine.function, "stage_body")
            status.value = tirx.call_extern("int32", name, *pointers, *sizes)
        kernel.propagate_failure(status.value)
        return kernel.finish("stage")

    def _steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case Call():
                    with located(step.node.origin):
                        self._call(step)
                case Copy():
                    self._copy(step.source, self._address(step.target))
                case Check():
                    for condition in step.conditions:
                        self._body.require(condition)
                case ReadSizes(node):
                    numbers = self._read(node.inputs[0], len(node.op.defines))
                    for position, symbol in enumerate(node.op.defines):
                        self._body.bind(symbol, numbers[position])
                case Branch():
                    self._branch(step)
                case Loop():
                    self._loop(step)
                case _:
                    raise NotImplementedError(step)

    def _address(self, operand: Argument) -> Expr:
        if isinstance(operand, Packed):
            return tirx.address_of(self._pointers[self._weights][self._weights.offset(operand)])
        assert isinstance(operand, Value)
        place = self._stage.places[operand]
        if isinstance(place.buffer, Value) and place.buffer not in self._pointers:  # a constant
            return self._address(Packed(place.buffer, place.buffer.type))
        return tirx.address_of(self._pointers[place.buffer][self._body.size(place.offset)])

    def _call(self, step: Call) -> None:
        launch = self._kernel_for(step)
        outputs = () if launch.in_place else step.node.outputs
        pointers = [self._address(operand) for operand in (*launch.operands, *outputs)]
        routine = _routine(launch)
        sizes = map(int64, self._body.shape(routine.sizes))
        name = self._define(routine.function, launch.name)
        self._body.propagate_failure(tirx.call_extern("int32", name, *pointers, *sizes))

    def _copy(self, source: Value, target: Expr) -> None:
        size = int64(self._body.size(source.type.nbytes))
        call = tirx.call_extern("handle", "memcpy", target, self._address(source), size)
        self._body.emit(tirx.Evaluate(call))

    def _read(self, integers: Value, count: int) -> Memory:
        copy = self._body.scratch("int64", count)
        self._copy(integers, tirx.address_of(copy[0]))
        return copy

    def _branch(self, step: Branch) -> None:
        index, last = self._read(step.node.inputs[0], 1)[0], len(step.blocks) - 1
        for number, block in enumerate(step.blocks):
            is_other = tirx.Or(index < 0, index >= last)
            with self._body.when(is_other if number == last else tirx.EQ(index, int64(number))):
                self._steps(block.steps)

    def _loop(self, step: Loop) -> None:
        goes_on = self._body.scratch("int8", 1)
        goes_on[0] = tirx.IntImm("int8", 1)
        holds = tirx.NE(goes_on[0], tirx.IntImm("int8", 0))
        clock = tirx.call_extern("int64", "time", int64(0))  # it is cheap, and Python's lock is not
        second = self._body.variable(clock) if self._stops_for_signals else None
        with self._body.repeat_while(holds):
            if second:
                with self._body.when(tirx.NE(clock, second.value)):
                    second.value = clock
                    self._body.stop_for_signals()
            self._steps(step.condition.steps)
            self._copy(step.condition.results[0], tirx.address_of(goes_on[0]))
            with self._body.when(holds):
                self._steps(step.body.steps)
