"""Graph to graph: the passes that any back end may put in its list."""

from __future__ import annotations

from collections.abc import Callable

from ..ir import Node
from .absorb import absorb
from .attention import recognize_attention
from .caches import cache_updates_as_scatters, caches_in_place
from .checks import checks_as_sizes
from .complex import split_complex
from .compressed_weights import keep_compressed
from .constants import fold_constants, inline_small_weights, share_weights
from .decompose import decompose
from .early_slices import slice_early
from .experts import recognize_experts
from .finite_math import finite_forms
from .growing_loops import grow_by_doubling
from .layout import channels_last
from .long_sums import block_long_sums, expose_long_sums
from .parameters import seed_from_caller, weights_as_parameters
from .pipeline import Pass, ProgramPass, graph_pass, run, run_and_dump, run_on_program
from .quantize_weights import WEIGHT_BITS, quantize_weights
from .quantized_contractions import quantized_contractions
from .recognize import recognize
from .storage_types import widen_storage_types
from .wide_concats import split_wide_concats
from .wide_norms import widen_norms

__all__ = [
    "CANONICALIZE",
    "FOR_SESSIONS",
    "WEIGHT_BITS",
    "Pass",
    "ProgramPass",
    "absorb",
    "block_long_sums",
    "cache_updates_as_scatters",
    "caches_in_place",
    "channels_last",
    "expose_long_sums",
    "fold_constants",
    "graph_pass",
    "keep_compressed",
    "legalize",
    "quantize_weights",
    "quantized_contractions",
    "recognize_attention",
    "run",
    "run_and_dump",
    "run_on_program",
    "seed_from_caller",
    "share_weights",
    "weights_as_parameters",
]

FOR_SESSIONS = (caches_in_place, grow_by_doubling, seed_from_caller)
"""These passes come first where the caller owns the state and the seed, as a `Model` does."""

CANONICALIZE = (
    inline_small_weights,
    split_complex,
    widen_norms,
    recognize,
    recognize_experts,
    finite_forms,
    slice_early,
)
"""What every back end starts with."""


def legalize(keeps: Callable[[Node], bool]) -> tuple[Pass, ...]:
    """Leave only what code can be written for. `keeps` tells the composites that stay whole."""
    return checks_as_sizes, decompose(keeps), split_wide_concats, widen_storage_types
