"""What a graph assumes of its calls, and how to ask for a graph that assumes something else.

ONNX lets two axes of one name differ, and lets a rank depend on a call. A graph is faster if such
axes are one size, and it needs one rank for each tensor. So a reader assumes both, and the graph
checks it. A `Model` reads its source again for a call that fails such a check.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

ANY_RANK = ("...",)
"""The shape of an input or output whose rank only a call can tell."""


@dataclass(frozen=True)
class Variation:
    """The calls that a model is read for."""

    example: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The input shapes of one such call. They decide ranks, but sizes stay dynamic."""
    refuted: frozenset[str] = frozenset()
    """The names of the guesses that this call's data has shown to be wrong."""
    splits_names: bool = False
    """Whether axes of one name are equal only where the computation needs it."""
    is_exact: bool = False
    """Whether the sizes are the example's too. Reading then tells whether that call is valid."""
    allows_any_rank: bool = False
    """Whether an input without a shape gives a placeholder graph, which serves no call."""


@dataclass(frozen=True)
class Assumptions:
    shares_names: bool = False
    """Whether axes are taken to be equal because the file gives them one name."""
    guesses: tuple[str, ...] = ()
    """The name of each guess on which a rank depends."""
    is_placeholder: bool = False
