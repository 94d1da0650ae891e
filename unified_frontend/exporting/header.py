"""The header of a C library."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator

from ..ir import Dim, Symbolic, types
from ..system.memory import ALIGNMENT
from .library import Entry, Library, Tensor


def header(library: Library) -> str:
    name, macro, target = library.name, library.name.upper(), library.target
    built_for = " ".join(str(target.attrs[k]) for k in ("mtriple", "mcpu") if k in target.attrs)
    threads = "one thread" if library.threads == 1 else f"{library.threads} threads"
    parts = [*_state(library), *(_entry(library, entry) for entry in library.entries)]
    declarations = "\n\n".join(parts)
    return f"""\
// A model as a C library, from `unified-frontend export`.
// It is built for {built_for or "a generic CPU"}, and a call uses {threads}.
//
// Tensors are dense and row-major. Those of one call must not overlap.
// Threads may call at once, each with its own workspace.
#ifndef {macro}_H
#define {macro}_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

typedef enum {{ {macro}_OK, {macro}_BAD_INPUT, {macro}_OUT_OF_MEMORY }} {name}_status;

// Why this thread's last call failed.
const char *{name}_error(void);

{declarations}

#ifdef __cplusplus
}}
#endif
#endif
"""


def parameters(library: Library, entry: Entry) -> list[str]:
    return [
        "void *workspace",
        *[f"{library.name}_state *state"] * bool(library.states),
        *["uint64_t seed"] * entry.is_seeded,
        *size_parameters(entry),
        *(f"const {tensor.element} *{tensor.identifier}" for tensor in entry.inputs),
        *(f"{tensor.element} *{tensor.identifier}" for tensor in entry.outputs),
    ]


def size_parameters(entry: Entry) -> list[str]:
    return [f"int64_t {identifier}" for identifier in entry.sizes.values()]


def listed(start: str, items: list[str], end: str = ";", indent: str = "") -> str:
    """A call or a declaration, on one line if it fits."""
    line = f"{indent}{start}({', '.join(items)}){end}"
    inner = ",".join(f"\n{indent}    {item}" for item in items)
    return line if len(line) <= 100 else f"{indent}{start}({inner}){end}"


def fixed_workspace(library: Library, entry: Entry) -> int:
    """Beside the arenas: their alignment, and scratch for the caller and for each of its tasks."""
    shares = 1 if library.threads == 1 else 1 + library.threads
    return ALIGNMENT * (len(entry.arenas) + 1) + shares * library.scratch


def _state(library: Library) -> Iterator[str]:
    if not library.states:
        return
    fields = "".join(
        f"  {x.element} {x.identifier}[{x.type.size or 1}];  // {_described(x, {})}\n"
        for x, _ in library.states
    )
    yield f"""\
// What the model keeps from one call to the next. A call that fails leaves it as it was.
typedef struct {{
{fields}}} {library.name}_state;

// Call it before the first call, and to start over.
void {library.name}_reset({library.name}_state *state);"""


def _entry(library: Library, entry: Entry) -> str:
    sides = {"Input": entry.inputs, "Output": entry.outputs}
    parts = ["\n".join(_tensor(entry, kind, x)) for kind, side in sides.items() for x in side]
    if entry.sizes:
        room = listed(f"size_t {entry.prefix}_workspace_bytes", size_parameters(entry))
    else:
        size = sum(entry.arenas) + fixed_workspace(library, entry)
        room = f"#define {entry.prefix.upper()}_WORKSPACE_BYTES {size}"
    parts.append(f"// A call's scratch memory. It needs no alignment, and keeps nothing.\n{room}")
    what = "the model" if len(library.entries) == 1 else f"the entry point {json.dumps(entry.name)}"
    seed = " Its random numbers follow from `seed`." * entry.is_seeded
    call = listed(f"{library.name}_status {entry.function}", parameters(library, entry))
    return "\n\n".join([*parts, f"// Runs {what}.{seed}\n{call}"])


def _tensor(entry: Entry, kind: str, tensor: Tensor) -> Iterator[str]:
    spec, stem, rank = tensor.spec, f"{entry.prefix}_{tensor.identifier}", tensor.type.rank
    macro = f"#define {stem.upper()}"
    yield f"// {kind} {_described(tensor, entry.sizes)}"
    if tensor.type.is_static:
        yield from [f"{macro}_SHAPE {_constant(tensor.type.shape)}"] * bool(rank)
        yield f"{macro}_COUNT {tensor.type.size}"
    else:
        yield listed(f"void {stem}_shape", [*size_parameters(entry), f"int64_t shape[{rank}]"])
        yield listed(f"size_t {stem}_count", size_parameters(entry))
    if spec.scale is not None:
        axis = "" if spec.scale_axis is None else f", along axis {spec.scale_axis}"
        yield f"// A real value is SCALE * (element - ZERO_POINT){axis}."
        yield f"{macro}_SCALE {_constant(spec.scale)}"
        yield f"{macro}_ZERO_POINT {_constant(spec.zero_point)}"


def _described(tensor: Tensor, sizes: dict[Symbolic, str]) -> str:
    def shown(size: Dim) -> str:
        return str(size) if isinstance(size, int) else sizes.get(size, "?")

    spec, shape = tensor.spec, ", ".join(map(shown, tensor.type.shape[: len(tensor.spec.shape)]))
    text = f"{json.dumps(spec.name)}: {spec.dtype.name}[{shape}]"
    if types.is_complex(spec.dtype):
        return f"{text}, as pairs of a real and an imaginary part"
    if types.bits(spec.dtype) < 8 and spec.dtype != bool:
        return f"{text}, one in each byte"
    return f"{text}, as bits" if types.is_float(spec.dtype) and "int" in tensor.element else text


def _constant(value: object) -> str:
    if isinstance(value, tuple):
        return "{" + " \\\n  ".join(textwrap.wrap(", ".join(map(_constant, value)), 90)) + "}"
    text = f"{value:#.9g}f" if isinstance(value, float) else str(value)
    return f"({text})" if text.startswith("-") else text
