"""Inputs for a model: the caller's own, checked, or seeded ones that most models accept."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from ..ir import Array, DType, Spec, types
from ..ir.assumptions import ANY_RANK
from .sizes import Sizes, usual


def arranged(
    specs: Sequence[Spec], inputs: Any, seed: int = 0, sizes: Sizes | None = None
) -> dict[str, Any]:
    """Arrange one array, an iterable or a mapping by name and in order.

    `None` draws inputs with `sizes`.
    """
    from ..runtime.containers import checked_parts
    from ..runtime.inputs import as_array, checked, in_order, is_collection

    if inputs is None:
        values = _drawn(specs, seed, usual(specs) | (sizes or {}))
    elif isinstance(inputs, Mapping):
        values = in_order(specs, (), inputs)
    else:
        values = in_order(specs, [*inputs] if is_collection(inputs) else [inputs], {})

    def converted(spec: Spec, value: Any) -> Any:
        if spec.part_count > 1:
            return checked_parts(spec, value)
        return as_array(spec, value) if spec.shape == ANY_RANK else checked(spec, value)

    return {spec.name: converted(spec, x) for spec, x in zip(specs, values, strict=True)}


def first_accepted(
    model: Any, inputs: Any, seed: int, attempts: Iterable[Sizes]
) -> tuple[dict[str, Any], Sequence[Any]]:
    """Call the model with each of these sizes until one fits, and give its inputs and outputs."""
    errors = []
    for sizes in attempts:
        feed = arranged(model.inputs, inputs, seed, sizes)
        try:
            return feed, model(*feed.values())
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _drawn(specs: Sequence[Spec], seed: int, sizes: Sizes) -> list[Any]:
    generator = np.random.default_rng(seed)

    def draw(spec: Spec) -> Any:
        array = _array(
            generator, spec.dtype, [sizes[n] if isinstance(n, str) else n for n in spec.shape]
        )
        return [array] if spec.is_sequence else array

    return list(map(draw, specs))


def _array(generator: np.random.Generator, dtype: DType, shape: Sequence[int]) -> Array:
    """Short integers are quantized data. Long ones are indices, masks or counts, so 0 or 1."""
    if types.is_complex(dtype):
        real, imaginary = generator.standard_normal((2, *shape))
        return np.asarray(real + 1j * imaginary, dtype)
    if types.is_float(dtype):
        return np.asarray(generator.standard_normal(shape)).astype(dtype)
    if types.is_integer(dtype) and types.bits(dtype) <= 16:
        return generator.integers(*types.limits(dtype), shape, endpoint=True).astype(dtype)
    array = generator.integers(2, size=shape)
    array.reshape(-1)[:1] = 1  # a mask that hides everything gives NaN
    return array.astype(dtype)
