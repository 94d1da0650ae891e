"""Operators that combine or compare elements with a region."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ...errors import ensure
from ...ir import Array, Dim, Value, Window, ops
from .. import bodies, slices
from .table import Body, Ints, Site, operator

Padding: TypeAlias = Sequence[Dim] | Array
"""A low and a high size for each axis, in any shape."""


def window_of(
    sizes: Sequence[Dim],
    strides: Ints,
    padding: Padding,
    dilations: Ints = (),
    input_dilations: Ints = (),
) -> Window:
    edges = np.array(padding, object).ravel().tolist()
    return Window.of(
        sizes, strides, dilations, input_dilations=input_dilations, low=edges[::2], high=edges[1::2]
    )


def _promoted(operands: Sequence[Value], body: Body) -> tuple[list[Value], list[Value]]:
    """The two halves of the operands, in the types of a body, which may be wider."""
    ensure(len(operands) == len(body.dtypes), "the body takes another number of values")
    values = list(map(ops.cast, operands, body.dtypes))
    return values[: len(values) // 2], values[len(values) // 2 :]


def _with_initials(operands: Sequence[Value], body: Body) -> tuple[list[Value], list[Value]]:
    """Split off the initial values, as literals in which a reduction's identity can be seen."""
    ensure(operands and len(operands) % 2 == 0, "each operand needs one initial value")
    xs, initials = _promoted(operands, body)
    return xs, [ops.as_literal(ops.reshape(x, ())) for x in initials]


@operator("stablehlo.reduce")
def reduce(*operands: Value, dimensions: Ints, site: Site) -> Sequence[Value]:
    (body,) = site.regions
    return bodies.reduce(*_with_initials(operands, body), dimensions, body)


@operator("stablehlo.reduce_window")
def reduce_window(
    *operands: Value,
    window_dimensions: Sequence[Dim],
    window_strides: Ints = (),
    base_dilations: Ints = (),
    window_dilations: Ints = (),
    padding: Padding = (),
    site: Site,
) -> Sequence[Value]:
    ensure(len(site.regions) == 1, "it needs one body")
    (body,) = site.regions
    window = window_of(window_dimensions, window_strides, padding, window_dilations, base_dilations)
    return bodies.reduce_window(*_with_initials(operands, body), window, body)


@operator("stablehlo.select_and_scatter")
def select_and_scatter(
    x: Value,
    source: Value,
    initial: Value,
    *,
    window_dimensions: Ints = (),
    window_strides: Ints = (),
    padding: Padding = (),
    site: Site,
) -> Value:
    select, combine = site.regions
    (source,), (initial,) = _promoted([source, initial], combine)
    window = window_of(window_dimensions or [1] * x.rank, window_strides, padding)
    return bodies.select_and_scatter(x, source, initial, window, select, combine)


@operator("stablehlo.scatter")
def scatter(
    *operands: Value,
    update_window_dims: Ints,
    inserted_window_dims: Ints,
    scatter_dims_to_operand_dims: Ints,
    index_vector_dim: int,
    input_batching_dims: Ints = (),
    scatter_indices_batching_dims: Ints = (),
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    site: Site,
) -> Sequence[Value]:
    (body,), count = site.regions, len(operands) // 2
    ensure(count and len(operands) == 2 * count + 1, "each operand needs its updates")
    xs, updates = _promoted([*operands[:count], *operands[count + 1 :]], body)
    axes = slices.SliceAxes(
        tuple(update_window_dims),
        tuple(inserted_window_dims),
        tuple(scatter_dims_to_operand_dims),
        index_vector_dim,
        tuple(input_batching_dims),
        tuple(scatter_indices_batching_dims),
    )
    # Out of bounds, the specification drops single elements. JAX relies on XLA's dropping slices.
    return slices.scatter_slices(
        xs,
        operands[count],
        updates,
        axes,
        body,
        drop_whole=site.follows_xla,
        is_unique=unique_indices,
    )


@operator("stablehlo.sort")
def sort(*xs: Value, dimension: int = -1, is_stable: bool = False, site: Site) -> Sequence[Value]:
    ensure(xs, "it has no operand")
    return bodies.sort(xs, dimension, site.regions[0])
