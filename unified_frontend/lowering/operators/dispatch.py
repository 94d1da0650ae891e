"""The table of rules, and what they all ask of a node."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tvm import relax

from ...ir import Dim, DType, dims
from ...ir.types import FLOAT32, FLOAT64
from ..definitions import Expr
from ..function import Function

R = relax.op


@functools.singledispatch
def relax_form(op: Any, function: Function, *inputs: Any) -> Expr | None:
    return None


def is_wide_float(dtype: DType) -> bool:
    return dtype in (FLOAT32, FLOAT64)


def may_be_empty(summed: Sequence[Dim], kept: Sequence[Dim]) -> bool:
    """Whether a result with elements may have no terms. Relax then leaves it unwritten."""
    bounds: list[Dim] = [1, *(size for size in kept if not isinstance(size, int))]
    return not all(any(dims.at_least(size, bound) for bound in bounds) for size in summed)
