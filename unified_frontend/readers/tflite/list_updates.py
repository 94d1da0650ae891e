"""Finds where TensorFlow's converter has spelled `items[i] = item` out, as in every Keras RNN:

    concatenation(slice(items, size=[i, -1, ...]), item, slice(items, begin=[i + 1, 0, ...]))

As written, the length of the result depends on data, and each step copies all the items.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .subgraphs import Site
from .tensors import Tensor


def updated_list(site: Site) -> tuple[Tensor, Tensor] | None:
    """The items and the index, if this concatenation along the first axis is of that form."""
    makers = {tensor: op for op in site.frame.subgraph.operators for tensor in op.outputs}

    def operands(tensor: Tensor | None, name: str, count: int) -> Sequence[Tensor | None]:
        op = makers.get(tensor) if tensor else None
        return op.inputs if op and op.name == name and len(op.inputs) == count else [None] * count

    def first_of(vector: Tensor | None, others: int) -> Tensor | None:
        """The scalar at the start of a vector whose other elements are all this number."""
        head, tail = operands(vector, "CONCATENATION", 2)
        scalar, _ = operands(head, "RESHAPE", 2)
        return scalar if scalar and not scalar.shape and _is_all(tail, others) else None

    if len(site.operator.inputs) != 3 or "SLICE" in site.reader.translation.options.custom_ops:
        return None
    items, start, size = operands(site.operator.inputs[0], "SLICE", 3)
    same, begin, rest = operands(site.operator.inputs[2], "SLICE", 3)
    index, (base, step) = first_of(size, -1), operands(first_of(begin, 0), "ADD", 2)
    are_whole = _is_all(start, 0) and _is_all(rest, -1) and _is_all(step, 1)
    is_match = same is items and base is index and are_whole
    return (items, index) if items and index and is_match else None


def _is_all(tensor: Tensor | None, number: int) -> bool:
    if tensor is None or tensor.refusal or not tensor.is_constant:
        return False
    return bool(np.all(tensor.load() == number))
