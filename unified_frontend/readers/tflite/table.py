"""The rules for TFLite's operators.

A rule's attributes are the operator's options, whose defaults come from the schema.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...library.rules import R, Rules

operator = Rules()
"""Rules for floats and plain integers. Quantized weights reach them as floats."""

quantized = Rules()
"""Rules for integer arithmetic, whose operands are `Quantized`."""

AS_STORED: set[str] = set()
ON_LISTS: set[str] = set()
"""The operators that take or give tensor lists, besides those that run subgraphs."""
STATES: dict[str, Callable[[int], Sequence[int]]] = {}

MIXED_PRECISION = {"STABLEHLO_CONVOLUTION", "STABLEHLO_DOT_GENERAL"}
"""The operators whose float operands keep their dtypes. Those of others get the result's dtype."""

HINTS = {
    # How LiteRT rounds the activations of a layer with quantized weights. Here a back end decides.
    "asymmetric_quantize_inputs",
    # What the tensors say already.
    "depth_multiplier",
    "in_data_type",
    "out_data_type",
    "quantized_bias_type",
    # Promises and permissions, which change no valid result.
    "indices_are_sorted",
    "is_stable",
    "precision_config",
    "unique_indices",
    "validate_indices",
}
"""Options that a rule need not take."""


def as_stored(*names: str) -> Callable[[R], R]:
    """Register a rule that serves quantized tensors too, and gets their integers as they are."""
    AS_STORED.update(names)
    return operator(*names)


def stateful(*names: str, at: Callable[[int], Sequence[int]]) -> Callable[[R], R]:
    """Register a rule that updates variable tensors, and so gets each as a `Variable`.

    `at` gives their positions, from the number of inputs.
    """
    STATES.update(dict.fromkeys(names, at))
    return operator(*names)
