"""A C function that checks a library on its device against what this machine computes.

It compares bits as integers, so a fault in how floats are passed or computed cannot hide itself.
"""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

import numpy as np

from ..build.cache import Store
from ..ir import Array, DType, Fn, Node, Program, ops, types
from .example import call_arguments, quantity
from .header import listed, state_sizes
from .library import CAPACITY, CLibrary, Entry, Tensor
from .sample_calls import PERIOD, SampleCall, sample_calls
from .source import c_string

_SAMPLES = 64  # elements of each output
_TOLERANCE, _NOISY_TOLERANCE = 1 / 128, 1 / 4
"""Fractions of an output's largest magnitude. A noisy model rounds floats to 16 bits or fewer."""

_HELPERS = r"""
// The bits of one element of an output must lie between these two, as unsigned integers.
typedef struct { uint32_t index; uint64_t low, high; } Sample;

static inline void fill(void *tensor, size_t bytes, const uint8_t *pattern, size_t period) {
  for (size_t i = 0; i < bytes; ++i) ((uint8_t *)tensor)[i] = pattern[i % period];
}

typedef enum { UNSIGNED, SIGNED, FLOAT } Kind;

// Flipping the sign, and all bits of a negative float, puts numbers in the order of their values.
static inline bool agrees(const void *tensor, size_t size, Kind kind, const Sample *sample) {
  const uint8_t *element = (const uint8_t *)tensor + sample->index * size;
  uint64_t bits = 0, sign = (uint64_t)1 << (8 * size - 1);
  for (size_t i = size; i--;) bits = bits << 8 | element[i];
  if (kind != UNSIGNED) bits ^= kind == FLOAT && bits & sign ? 2 * sign - 1 : sign;
  return sample->low <= bits && bits <= sample->high;
}
"""


def self_test(library: CLibrary, program: Program, store: Store | None) -> str:
    name, macro = library.name, library.name.upper()
    pairs = zip(
        library.entries, sample_calls(program, store, threaded=library.threads > 1), strict=True
    )
    is_noisy = any(_rounds_coarsely(x) for y in program.entries.values() for x in y.body.walk())
    tested = {
        f"test_{x.function}": _test(library, x, sample, is_noisy) for x, sample in pairs if sample
    }
    functions = "".join(f"\nstatic const char *{x}(void) {{\n{y}}}\n" for x, y in tested.items())
    calls = "".join(f"  if (!problem) problem = {function}();\n" for function in tested)
    first = "NULL" if tested else '"nothing was tested, since the model refuses random inputs"'
    return f"""\
// Runs the model on stored inputs, and compares its outputs with those of the exporting machine.
//
//     cc self_test.c {name}.a -lm -lpthread && ./a.out
//
// To call {name}_self_test from your own program or firmware, define {macro}_NO_MAIN.
#include "{name}.h"

#if __STDC_HOSTED__
#include <stdio.h>
#include <stdlib.h>
#else
void *malloc(size_t bytes);
void free(void *allocation);
#endif
{_HELPERS}{functions}
const char *{name}_self_test(void) {{
  const char *problem = {first};
{calls}  return problem;
}}

#if __STDC_HOSTED__ && !defined({macro}_NO_MAIN)
int main(void) {{
  const char *problem = {name}_self_test();
  puts(problem ? problem : "passed");
  return problem != NULL;
}}
#endif
"""


def _test(library: CLibrary, entry: Entry, sample: SampleCall, is_noisy: bool) -> str:
    inputs = [*zip(entry.inputs, sample.inputs, strict=True)]
    outputs = [*zip(entry.outputs, sample.outputs, strict=True)]
    sizes = {a: b for x, y in inputs for a, b in zip(x.type.shape, y.shape, strict=True)}
    sizes[CAPACITY] = sample.capacity
    lines = [f"const int64_t {name} = {sizes[size]};" for size, name in entry.limits.items()]
    for tensor, array in (*inputs, *outputs):
        lines.append(f"static {tensor.element} {tensor.identifier}[{array.size or 1}];")
        if tensor.is_result:
            lines.append(f"const size_t room_{tensor.identifier} = {array.size};")
            lines.append(f"int64_t shape_{tensor.identifier}[{array.ndim}];")
    lines += (line for tensor, array in inputs for line in _input(tensor, array))

    name, workspace = library.name, quantity(entry, "workspace_bytes", entry.limits)
    allocated = ["workspace"] if entry.limits else []
    if entry.limits:
        lines.append(f"void *workspace = malloc({workspace});")
    else:
        lines.append(f"static char workspace[{workspace}];")
    if library.has_dynamic_state:
        allocated.append("state")
        chosen = ", ".join(str(sizes.get(size, 1)) for size in state_sizes(library))
        lines.append(f"{name}_state *state = ({name}_state *)malloc({name}_state_bytes({chosen}));")
        lines.append('if (!state) return free(workspace), "there is not enough memory";')
        lines.append(f"{name}_reset(state, {chosen});")
    elif library.states:
        lines += [f"static {name}_state state[1];", f"{name}_reset(state);"]
    call = f"{name}_status status = {entry.function}"
    lines += listed(call, call_arguments(library, entry)).splitlines()
    lines += (f"free({pointer});" for pointer in allocated)
    lines.append(f"if (status != {name.upper()}_OK) return {name}_error();")
    lines += (line for tensor, array in outputs for line in _comparison(tensor, array, is_noisy))
    return "".join(f"  {line}\n" for line in (*lines, "return NULL;"))


def _input(tensor: Tensor, array: Array) -> Iterator[str]:
    is_complex = types.is_complex(tensor.spec.dtype)
    if pattern := array.ravel()[: 2 * PERIOD if is_complex else PERIOD].tobytes():
        name = tensor.identifier
        yield from _table(f"uint8_t pattern_{name}", ", ".join(map(str, pattern)))
        yield f"fill({name}, sizeof {name}, pattern_{name}, sizeof pattern_{name});"


def _comparison(tensor: Tensor, array: Array, is_noisy: bool) -> Iterator[str]:
    name, flat = tensor.identifier, array.ravel()
    problem = c_string(f"the output {tensor.spec.name!r} is wrong")
    if tensor.is_result:
        for axis, size in enumerate(array.shape):
            yield f"if (shape_{name}[{axis}] != {size}) return {problem};"
    is_float = types.is_float(flat.dtype) and flat.itemsize > 1
    candidates = np.flatnonzero(np.isfinite(flat)) if is_float else np.arange(flat.size)
    if not candidates.size:
        return
    indices = np.unique(candidates[np.linspace(0, candidates.size - 1, _SAMPLES, dtype=int)])
    ends = [*map(_ordered_bits, _allowed(flat[indices], is_noisy))]
    rows = (f"{{{i},{low:#x},{high:#x}}}" for i, low, high in zip(indices, *ends, strict=True))
    yield from _table(f"Sample samples_{name}", ", ".join(rows))
    check = f"agrees({name}, sizeof *{name}, {_kind(flat.dtype)}, samples_{name} + i)"
    yield f"for (int i = 0; i < {len(indices)}; ++i) {{"
    yield f"  if (!{check}) return {problem};"
    yield "}"


def _allowed(expected: Array, is_noisy: bool) -> list[Array]:
    """Return the lowest and the highest value that each element may have."""
    dtype, tolerance = expected.dtype, _NOISY_TOLERANCE if is_noisy else _TOLERANCE
    is_inexact = dtype.itemsize > 1 if types.is_float(dtype) else is_noisy and dtype.kind in "iu"
    if not is_inexact:
        return [expected, expected]
    values = expected.astype(np.float64)
    margin = max(tolerance * float(np.abs(values).max()), 1e-5)
    with np.errstate(over="ignore"):
        ends = [values - margin, values + margin]
        if types.is_integer(dtype):
            lowest, highest = (max(min(x, 2**53), -(2**53)) for x in types.limits(dtype))
            ends = [np.clip(x, lowest, highest) for x in (np.floor(ends[0]), np.ceil(ends[1]))]
        return [
            np.minimum(ends[0].astype(dtype), expected),
            np.maximum(ends[1].astype(dtype), expected),
        ]


def _rounds_coarsely(node: Node) -> bool:
    """Whether a difference in a float's last bit can become a whole step of its result."""
    if isinstance(node.op, ops.Dot) and node.op.may_round:
        return True
    if not (node.inputs and types.is_float(node.inputs[0].dtype)):
        return False
    is_narrow = any(x.dtype.itemsize <= 2 and x.dtype != types.BOOL for x in node.outputs)
    return is_narrow or node.op in (ops.Elementwise(Fn.ROUND_EVEN), ops.Elementwise(Fn.ROUND_AWAY))


def _kind(dtype: DType) -> str:
    return "FLOAT" if types.is_float(dtype) else "SIGNED" if dtype.kind == "i" else "UNSIGNED"


def _ordered_bits(values: Array) -> Array:
    """Map numbers to unsigned integers of the same order, as `agrees` does in C."""
    bits, kind = values.view(f"u{values.itemsize}"), _kind(values.dtype)
    sign = bits.dtype.type(0 if kind == "UNSIGNED" else 1 << 8 * values.itemsize - 1)
    return np.where(bits & sign if kind == "FLOAT" else False, ~bits, bits ^ sign)


def _table(declaration: str, items: str) -> list[str]:
    rows = textwrap.wrap(items, 96, initial_indent="  ", subsequent_indent="  ")
    return [f"static const {declaration}[] = {{", *rows, "};"]
