"""Decides the order of calls, the control flow, the buffers and the aliases. It needs no TVM."""

from .schedule import plan_calls, plan_entry, plan_stages
from .steps import (
    Arena,
    Block,
    Branch,
    Call,
    Check,
    Copy,
    Loop,
    Place,
    ReadSizes,
    Stage,
    Step,
    View,
)
from .weights import Packed, WeightBlock

__all__ = [
    "Arena",
    "Block",
    "Branch",
    "Call",
    "Check",
    "Copy",
    "Loop",
    "Packed",
    "Place",
    "ReadSizes",
    "Stage",
    "Step",
    "View",
    "WeightBlock",
    "plan_calls",
    "plan_entry",
    "plan_stages",
]
