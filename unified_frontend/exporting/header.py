"""The header of a C library."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator, Mapping

from ..ir import Dim, Symbolic, types
from .library import CAPACITY, CLibrary, Entry, Tensor


def header(library: CLibrary, stack_bytes: int | None = None) -> str:
    name, macro, target = library.name, library.name.upper(), library.code.target
    threads = "one thread" if library.threads == 1 else f"{library.threads} threads"
    parts = [*_state(library), *(_entry(library, entry) for entry in library.entries)]
    if stack_bytes is not None:
        comment = "// The most stack that a call takes."
        parts.insert(0, f"{comment}\n#define {macro}_STACK_BYTES {stack_bytes}")
    declarations = "\n\n".join(parts)
    return f"""\
// A model as a C library, from `unified-frontend export`.
// It is built for {target.triple} {target.cpu or "generic"}, and a call uses {threads}.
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

typedef enum {{
  {macro}_OK,
  {macro}_BAD_INPUT,
  {macro}_OUT_OF_MEMORY,
  {macro}_NO_ROOM  // The state has reached its capacity, or an output exceeds its room.
}} {name}_status;

// Why {"the" if target.system == "none" else "this thread's"} last call failed.
const char *{name}_error(void);

// It is defined in self_test.c. It returns null if the outputs are right, and else what is wrong.
const char *{name}_self_test(void);

{declarations}

#ifdef __cplusplus
}}
#endif
#endif
"""


def parameters(library: CLibrary, entry: Entry) -> list[str]:
    found = ["void *workspace"]
    if library.states:
        found.append(f"{library.name}_state *state")
    if entry.is_seeded:
        found.append("uint64_t seed")
    found += declared(entry.sizes)
    found += (f"const {tensor.element} *{tensor.identifier}" for tensor in entry.inputs)
    for tensor in entry.outputs:
        found.append(f"{tensor.element} *{(name := tensor.identifier)}")
        if tensor.is_result:
            found += [f"size_t room_{name}", f"int64_t shape_{name}[{tensor.type.rank}]"]
    return found


def declared(sizes: Mapping[Symbolic, str]) -> list[str]:
    return [f"int64_t {identifier}" for identifier in sizes.values()]


def state_sizes(library: CLibrary) -> dict[Symbolic, str]:
    """Return what the caller chooses for a state with dynamic sizes."""
    return {**library.shared_sizes, CAPACITY: "capacity"}


def listed(start: str, items: list[str], end: str = ";", indent: str = "") -> str:
    """A call or a declaration, on one line if it fits."""
    line = f"{indent}{start}({', '.join(items)}){end}"
    inner = ",".join(f"\n{indent}    {item}" for item in items)
    return line if len(line) <= 100 else f"{indent}{start}({inner}){end}"


def _state(library: CLibrary) -> Iterator[str]:
    if library.states:
        yield _dynamic_state(library) if library.has_dynamic_state else _fixed_state(library)


def _dynamic_state(library: CLibrary) -> str:
    name, sizes = library.name, declared(state_sizes(library))
    shown = (x for x in library.states if 0 not in x.type.shape)
    tensors = "".join(f"//   {_described(x, state_sizes(library))}\n" for x in shown)
    return f"""\
// What the model keeps from one call to the next. A call that fails leaves it as it was.
// It starts empty, and can hold this much:
{tensors}typedef struct {name}_state {name}_state;

// The caller provides this many bytes for it, aligned as by malloc.
{listed(f"size_t {name}_state_bytes", sizes)}

// Call it before the first call, and to start over.
{listed(f"void {name}_reset", [f"{name}_state *state", *sizes])}"""


def _fixed_state(library: CLibrary) -> str:
    fields = "".join(
        f"  {x.element} {x.identifier}[{x.type.size or 1}];  // {_described(x, {})}\n"
        for x in library.states
    )
    return f"""\
// What the model keeps from one call to the next. A call that fails leaves it as it was.
typedef struct {{
{fields}}} {library.name}_state;

// Call it before the first call, and to start over.
void {library.name}_reset({library.name}_state *state);"""


def _entry(library: CLibrary, entry: Entry) -> str:
    sides = {"Input": entry.inputs, "Output": entry.outputs}
    parts = ["\n".join(_tensor(entry, kind, x)) for kind, side in sides.items() for x in side]
    if entry.limits:
        room = listed(f"size_t {entry.prefix}_workspace_bytes", declared(entry.limits))
    else:
        room = f"#define {entry.prefix.upper()}_WORKSPACE_BYTES {sum(entry.workspace)}"
    parts.append(f"// A call's scratch memory. It needs no alignment, and keeps nothing.\n{room}")
    what = "the model" if len(library.entries) == 1 else f"the entry point {json.dumps(entry.name)}"
    seed = " Its random numbers follow from `seed`." if entry.is_seeded else ""
    call = listed(f"{library.name}_status {entry.function}", parameters(library, entry))
    return "\n\n".join([*parts, f"// Runs {what}.{seed}\n{call}"])


def _tensor(entry: Entry, kind: str, tensor: Tensor) -> Iterator[str]:
    spec, stem, rank = tensor.spec, f"{entry.prefix}_{tensor.identifier}", tensor.type.rank
    macro = f"#define {stem.upper()}"
    yield f"// {kind} {_described(tensor, entry.sizes)}"
    if tensor.is_result:
        yield "// The call takes the room for it, in elements, and gives its shape."
        if tensor.room is None:
            yield "// Its size has no bound. A call that lacks room gives the shape too."
        elif isinstance(tensor.room, int):
            yield f"{macro}_ROOM {tensor.room}"
        else:
            yield listed(f"size_t {stem}_room", declared(entry.limits))
    elif tensor.type.is_static:
        if rank:
            yield f"{macro}_SHAPE {_constant(tensor.type.shape)}"
        yield f"{macro}_COUNT {tensor.type.size}"
    else:
        yield listed(f"void {stem}_shape", [*declared(entry.sizes), f"int64_t shape[{rank}]"])
        yield listed(f"size_t {stem}_count", declared(entry.sizes))
    if spec.scale is not None:
        axis = "" if spec.scale_axis is None else f", along axis {spec.scale_axis}"
        yield f"// A real value is SCALE * (element - ZERO_POINT){axis}."
        yield f"{macro}_SCALE {_constant(spec.scale)}"
        yield f"{macro}_ZERO_POINT {_constant(spec.zero_point)}"


def _described(tensor: Tensor, sizes: Mapping[Symbolic, str]) -> str:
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
