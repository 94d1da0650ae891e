"""Decides the order of calls, the control flow, the buffers and the aliases. It needs no TVM."""

from .memory import plan_memory
from .schedule import plan_calls
from .steps import (
    Allocate,
    Arena,
    Block,
    Borrow,
    Branch,
    Call,
    Check,
    CheckRoom,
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
    open_sizes,
)
from .weights import Packed, WeightBlock

__all__ = [
    "Allocate",
    "Arena",
    "Block",
    "Borrow",
    "Branch",
    "Call",
    "Check",
    "CheckRoom",
    "Copy",
    "Heap",
    "Loop",
    "MemoryPlan",
    "Move",
    "Packed",
    "Place",
    "ReadSizes",
    "Release",
    "SetSizes",
    "Step",
    "View",
    "WeightBlock",
    "open_sizes",
    "plan_calls",
    "plan_memory",
]
