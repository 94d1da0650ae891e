"""What the passes and the kernels need to know about a CPU."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm.target import codegen

from ...ir import DType
from ...ir.types import INT8
from ...system.triples import architecture_and_system, is_bare_metal
from .instructions import (
    BYTE_SHUFFLES,
    CACHE_BYTES,
    DOT_INSTRUCTIONS,
    MICROCONTROLLER_UNIT,
    PAIRED_PRODUCTS,
    ROUNDING_PRODUCT,
    SCALAR_DOT_INSTRUCTIONS,
    SHORT_DOT_INSTRUCTIONS,
    USUAL_CACHE_BYTES,
    VECTOR_UNITS,
    ByteShuffle,
    DotInstruction,
    ShortDotInstruction,
)


@dataclass(frozen=True)
class Cpu:
    vector_bytes: int
    registers: int
    dot_instructions: tuple[DotInstruction, ...] = (PAIRED_PRODUCTS,)
    threaded: bool = True
    byte_instruction: DotInstruction | ShortDotInstruction | None = None
    """The best one for the codes of compressed weights."""
    byte_shuffle: ByteShuffle | None = None
    keeps_weights_small: bool = False
    """Whether its weights are downloaded or lie in flash, so that no kernel may enlarge them."""
    has_vectors: bool = True
    is_microcontroller: bool = False
    """On a microcontroller, memory comes before speed, and doubles are slow."""
    rounding_product: str | None = None
    """The intrinsic for the doubling high product that requantizing starts with."""
    cache_bytes: int = USUAL_CACHE_BYTES
    """The size of one core's second-level cache."""
    prefetches: bool = True
    """Whether it has instructions for that, and caches that gain by them."""
    interleaves_pages: bool = False
    """Whether it reads memory faster when prefetches take turns among pages, as Intel's do."""

    @staticmethod
    def of(target: Any, *, threaded: bool = True) -> Cpu:
        def has(features: tuple[str, ...]) -> bool:
            return all(codegen.target_has_features(name, target) for name in features)

        unit = next(unit for unit in VECTOR_UNITS if has(unit.features))
        triple = str(target.attrs.get("mtriple") or codegen.llvm_get_system_triple())
        if is_bare_metal(triple) and not unit.features:
            dot = next(x for x in SCALAR_DOT_INSTRUCTIONS if has(x.features))
            return Cpu(
                MICROCONTROLLER_UNIT.bytes,
                MICROCONTROLLER_UNIT.registers,
                (dot, PAIRED_PRODUCTS),
                threaded,
                keeps_weights_small=True,
                has_vectors=has(("mve",)),
                is_microcontroller=True,
                prefetches=False,
                rounding_product=ROUNDING_PRODUCT if has(("mve",)) else None,
            )
        dots = [x for x in DOT_INSTRUCTIONS if 4 * x.lanes >= unit.bytes and has(x.features)]
        shorts = [
            x for x in SHORT_DOT_INSTRUCTIONS if 4 * x.lanes == unit.bytes and has(x.features)
        ]
        by_rows = (x for x in dots if x.right == INT8 and x.rows == 1 and not x.largest_weight)
        on_bytes = next(by_rows, next(iter(shorts), None))
        shuffle = next((x for x in BYTE_SHUFFLES if has(x.features)), None)
        is_embedded = architecture_and_system(triple)[1] == "none"
        return Cpu(
            unit.bytes,
            unit.registers,
            tuple(dots),
            threaded,
            on_bytes,
            shuffle,
            keeps_weights_small=is_embedded,
            cache_bytes=CACHE_BYTES.get(str(target.attrs.get("mcpu")), USUAL_CACHE_BYTES),
            prefetches=not is_embedded,
            interleaves_pages=has(("sse2",)) and not has(("sse4a",)),  # Only AMD has SSE4a.
        )

    def lanes(self, itemsize: int = 4) -> int:
        return self.vector_bytes // max(itemsize, 4)

    def dots_for(self, weights: DType) -> list[DotInstruction]:
        """The instructions that can hold weights of this type, the best first."""
        return [dot for dot in self.dot_instructions if np.can_cast(weights, dot.right)]

    def dot_instruction(self, weights: DType) -> DotInstruction:
        """The best one for any weights of this type."""
        return next(dot for dot in self.dots_for(weights) if not dot.largest_weight)
