"""A plan as text, for people. Each tensor shows with its place, if the plan gives it one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from ..ir import Value, dims, ops
from ..ir.printer import describe
from .steps import (
    Allocate,
    Arena,
    Block,
    Borrow,
    Branch,
    Call,
    Check,
    Copy,
    Heap,
    Loop,
    MemoryPlan,
    Move,
    Place,
    ReadSizes,
    Release,
    SetSizes,
    Step,
    View,
)


@dims.in_full()
def show(plan: Block | MemoryPlan) -> str:
    if isinstance(plan, Block):
        return "\n".join(_Printer({}).steps(plan.steps))
    printer = _Printer(plan.places)
    lines = [f"{printer.name(arena)}: {size} bytes" for arena, size in plan.arenas.items()]
    lines += [f"{symbol} = {formula}" for symbol, formula in plan.formulas.items()]
    return "\n".join([*lines, *printer.steps([*plan.checks, *plan.steps])])


class _Printer:
    def __init__(self, places: Mapping[Value, Place]) -> None:
        self._places, self._names = places, dict[Arena | Heap | Value, str]()

    def name(self, item: Arena | Heap | Value) -> str:
        is_weight = isinstance(item, Value) and item.made_by(ops.Constant)
        kind = "weight" if is_weight else type(item).__name__.lower()
        return self._names.setdefault(item, f"{kind}{len(self._names)}")

    def steps(self, steps: Iterable[Step]) -> Iterator[str]:
        for step in steps:
            match step:
                case Branch(node, blocks):
                    for number, block in enumerate(blocks):
                        yield f"if {self._tensors(node.inputs)} picks {number}:"
                        yield from (f"  {line}" for line in self.steps(block.steps))
                case Loop(_, condition, body):
                    yield "loop:"
                    yield from (f"  {line}" for line in self.steps(condition.steps))
                    yield f"  break unless {self._tensors(condition.results)}"
                    yield from (f"  {line}" for line in self.steps(body.steps))
                case Check(conditions):
                    yield from (f"check {x.zero} == 0  # {x.failure}" for x in conditions)
                case _:
                    yield self._line(step)

    def _line(self, step: Step) -> str:
        match step:
            case Call(node) | View(node):
                parts = node.op.body.nodes if isinstance(node.op, ops.Fused) else [node]
                call = f"{', '.join(describe(x.op) for x in parts)} of {self._tensors(node.reads)}"
                return f"{self._tensors(node.outputs)} = {call}  # {node.origin}"
            case ReadSizes(node):
                return f"{', '.join(map(str, node.op.defines))} = {self._tensors(node.inputs)}"
            case SetSizes(sizes):
                return "; ".join(f"{symbol} = {size}" for symbol, size in sizes)
            case Copy(source, target):
                return f"{self._tensors([target])} = copy of {self._tensors([source])}"
            case Allocate(heap, size):
                return f"{self.name(heap)} = allocate {size} bytes"
            case Release(heap):
                return f"release {self.name(heap)}"
            case Move(source_heap, target_heap):
                return f"{self.name(target_heap)} = {self.name(source_heap)}"
            case Borrow(heap, source):
                return f"{self.name(heap)} = address of {self._tensors([source])}"
        return "check the room for the results"

    def _tensors(self, values: Iterable[Value]) -> str:
        def shown(value: Value) -> str:
            place = self._places.get(value, Place(value))
            offset = "" if place.offset == 0 else f"+{place.offset}"
            return f"{self.name(place.buffer)}{offset}: {value.type}"

        return ", ".join(map(shown, values))
