"""The C that stands between a library's header and its entry points."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

from ..ir import Dim, Symbolic, dims
from ..native import SizeWriter
from ..system.memory import ALIGNMENT
from .header import declared, listed, parameters, state_sizes
from .library import CAPACITY, CLibrary, Entry, Tensor

_COMMON = r"""
#if USES_MALLOC
void *malloc(size_t bytes);
void free(void *allocation);
#else
#define malloc 0
#define free 0
#endif

#define BYTES ".p2align 6\n" WEIGHTS ": .incbin \"weights\"\n.byte 0\n"
#if defined(__APPLE__)
__asm__(".const_data\n" BYTES ".text");
#elif defined(_WIN32)
__asm__(".section .rdata,\"dr\"\n" BYTES ".text");
#elif defined(__wasm__)
__asm__(".section .rodata.weights,\"\",@\n" BYTES ".size " WEIGHTS ", . - " WEIGHTS);
#else
__asm__(".section .rodata\n" BYTES ".text");
#endif
extern char weights[] __asm__(WEIGHTS) __attribute__((visibility("hidden")));

static THREAD_LOCAL const char *error = "";

enum { OK, BAD_INPUT, OUT_OF_MEMORY, NO_ROOM };
typedef struct { const char *message; int status; } Failure;

static int fail(Failure failure) {
  error = failure.message;
  return failure.status;
}

static inline int64_t bytes_of(uint64_t count, size_t size) {
  return count > INT64_MAX / size ? INT64_MAX : count * size;
}

// No allocator has this many bytes, whereas a size that wrapped around could seem small.
static inline size_t as_size(uint64_t size) { return size > SIZE_MAX / 2 ? SIZE_MAX / 2 : size; }

static int status_of(uf_status status, const Failure *failed_check) {
  switch (status) {
    case UF_OK: return OK;
    case UF_FAILED_CHECK: return fail(*failed_check);
    case UF_NO_ROOM: return fail((Failure){"an output or the state needs more room", NO_ROOM});
    case UF_OUT_OF_MEMORY:
      return fail((Failure){"the call needs more memory than there is", OUT_OF_MEMORY});
    default: return fail((Failure){"the sizes do not fit the state", BAD_INPUT});
  }
}

#if TASKS
static _Alignas(UF_ALIGNMENT) char pool[UF_POOL_BYTES];
#else
static char *const pool = 0;
#endif

#if TASKS && defined(_WIN32)
// A DLL cannot wait for its threads while it is unloaded, so it stays loaded once it has run.
int GetModuleHandleExW(unsigned long flags, const void *address, void **module);
static void keep_loaded(void) {
  enum { PIN = 1, FROM_ADDRESS = 4 };
  static void *module;
  if (!module) GetModuleHandleExW(PIN | FROM_ADDRESS, pool, &module);
}
#else
static void keep_loaded(void) {}
#if TASKS
__attribute__((destructor)) static void close_pool(void) { uf_close_pool((uf_pool *)pool); }
#endif
#endif

// Each task's stack comes first in the workspace, and the caller's takes the rest.
static uf_context context_in(char *workspace, size_t bytes, uf_thread *threads) {
  keep_loaded();
  for (int64_t i = 0; i < TASKS; ++i) {
    char *stack = workspace + i * SCRATCH_BYTES;
    threads[1 + i] = (uf_thread){stack, stack + SCRATCH_BYTES};
  }
  threads[0] = (uf_thread){workspace + (int64_t)TASKS * SCRATCH_BYTES, workspace + bytes};
  return (uf_context){weights, malloc, free, (uf_pool *)pool, threads, TASKS};
}
"""


def source(library: CLibrary) -> str:
    name, failures = library.name, library.code.failures
    rows = (
        f"{{{c_string(x.message)}, {'NO_ROOM' if x.capacity else 'BAD_INPUT'}}}" for x in failures
    )
    lines = [
        library.code.entry_source(),
        f'#include "{name}.h"',
        f'#define WEIGHTS "{name}_uf_weights"',
        f"#define TASKS {library.task_count}",
        f"#define SCRATCH_BYTES {library.code.scratch_bytes}",
        f"#define USES_MALLOC {int(library.uses_malloc)}",
        f"#define THREAD_LOCAL {'' if library.code.target.system == 'none' else '_Thread_local'}",
        _COMMON,
        f"static const Failure failures[] = {{{', '.join([*rows, '{0}'])}}};",
        f"const char *{name}_error(void) {{ return error; }}",
        *(_dynamic_state(library) if library.has_dynamic_state else _fixed_state(library)),
    ]
    for entry in library.entries:
        lines += [*_size_functions(entry), *_run(library, entry)]
    return "\n".join([*lines, ""])


def c_string(text: str | bytes) -> str:
    """Write a C string in which no character of a model's names means anything."""
    data = text.encode(errors="backslashreplace") if isinstance(text, str) else text
    return '"' + "".join(chr(x) if bytes([x]).isalnum() else f"\\{x:03o}" for x in data) + '"'


def _sizes(
    lines: list[str], symbols: Mapping[Symbolic, str], formulas: Mapping[Symbolic, Dim]
) -> SizeWriter:
    sizes = SizeWriter(lines.append, symbols)
    for symbol, formula in formulas.items():
        if all(map(sizes.is_defined, dims.symbols(formula))):
            sizes.define(symbol, sizes(formula))
    return sizes


def _sum_function(
    name: str, symbols: Mapping[Symbolic, str], formulas: Mapping[Symbolic, Dim], *terms: Dim
) -> list[str]:
    lines = [listed(f"size_t {name}", declared(symbols), " {")]
    sizes = _sizes(lines, symbols, formulas)
    total = " + ".join([f"uf_maximum({sizes(term)}, 0)" for term in terms])
    return [*lines, f"return as_size({total});", "}"]


def _fixed_state(library: CLibrary) -> Iterator[str]:
    if library.states:
        if library.code.target.is_webassembly:  # JavaScript has no `sizeof`.
            size = f"sizeof({library.name}_state)"
            yield f"size_t {library.name}_state_bytes(void) {{ return {size}; }}"
        yield f"void {library.name}_reset({library.name}_state *state) {{"
        yield "__builtin_memset(state, 0, sizeof *state);"
        yield from _initial_values(library)
        yield "}"


def _dynamic_state(library: CLibrary) -> list[str]:
    """The tensors follow the struct. It has no pointer, so `memcpy` can fork a state."""
    name, states, symbols = library.name, library.states, state_sizes(library)
    shapes = [size for tensor in states for size in tensor.type.shape]
    lines = [
        f"struct {name}_state {{",
        f"int64_t capacity, shapes[{len(shapes)}], offsets[{len(states) + 1}];",
        "};",
    ]
    header = 8 * (2 + len(shapes) + len(states))
    rooms = [dims.ceil_div(x, ALIGNMENT) * ALIGNMENT for x in (header, *map(_bytes, states))]
    lines += _sum_function(f"{name}_state_bytes", symbols, {}, *rooms)
    lines += [
        listed(f"void {name}_reset", [f"{name}_state *state", *declared(symbols)], " {"),
        f"__builtin_memset(state, 0, {name}_state_bytes({', '.join(symbols.values())}));",
        "state->capacity = capacity;",
    ]
    sizes, axes = _sizes(lines, symbols, {}), itertools.count()
    capacities = {state.length_of for state in library.code.program.states}
    for tensor in states:
        for label, size in itertools.zip_longest(tensor.spec.shape, tensor.type.shape):
            is_empty = size == CAPACITY and label not in capacities
            lines.append(f"state->shapes[{next(axes)}] = {sizes(0 if is_empty else size)};")
    for i, room in enumerate(rooms):
        start = f"state->offsets[{i - 1}] + " if i else ""
        lines.append(f"state->offsets[{i}] = {start}uf_maximum({sizes(room)}, 0);")
    return [*lines, *_initial_values(library), "}"]


def _bytes(tensor: Tensor) -> Dim:
    return tensor.type.nbytes


def _state_data(library: CLibrary, position: int) -> str:
    if library.has_dynamic_state:
        return f"(char *)state + state->offsets[{position}]"
    return f"(char *)state->{library.states[position].identifier}"


def _initial_values(library: CLibrary) -> Iterator[str]:
    for i, offset in enumerate(library.code.initial_offsets):
        if offset is not None:
            size = _bytes(library.states[i])
            yield f"__builtin_memcpy({_state_data(library, i)}, weights + {offset}, {size});"


def _size_functions(entry: Entry) -> Iterator[str]:
    formulas = entry.code.plan.formulas
    if entry.limits:
        name = f"{entry.prefix}_workspace_bytes"
        yield from _sum_function(name, entry.limits, {}, *entry.workspace)
    for tensor in (*entry.inputs, *entry.outputs):
        stem = f"{entry.prefix}_{tensor.identifier}"
        if tensor.is_result and isinstance(tensor.room, Symbolic):
            yield from _sum_function(f"{stem}_room", entry.limits, {}, tensor.room)
        elif not tensor.is_result and not tensor.type.is_static:
            yield from _sum_function(f"{stem}_count", entry.sizes, formulas, tensor.type.size)
            given = [*declared(entry.sizes), f"int64_t shape[{tensor.type.rank}]"]
            lines = [listed(f"void {stem}_shape", given, " {")]
            sizes = _sizes(lines, entry.sizes, formulas)
            stores = [f"shape[{a}] = {sizes(n)};" for a, n in enumerate(tensor.type.shape)]
            yield from (*lines, *stores, "}")


def _run(library: CLibrary, entry: Entry) -> list[str]:
    lines = [listed(f"{library.name}_status {entry.function}", parameters(library, entry), " {")]
    for size in entry.sizes.values():
        failure = f'(Failure){{"{size} is out of range", BAD_INPUT}}'
        lines.append(f"if ({size} < 0 || {size} > INT32_MAX) return fail({failure});")
    lines.append('if (!workspace) return fail((Failure){"the workspace is null", BAD_INPUT});')
    sizes = _sizes(lines, entry.sizes, entry.code.plan.formulas)
    given = [x for x in (*entry.inputs, *entry.outputs) if not x.is_result]
    tensors = [
        f"&(uf_tensor){{(char *){x.identifier}, {x.type.rank}, "
        f"{_array('int64_t', [*map(sizes, x.type.shape)])}}}"
        for x in given
    ]
    results = [x for x in entry.outputs if x.is_result]
    rooms = [f"{{0, 0, bytes_of(room_{x.identifier}, sizeof *{x.identifier})}}" for x in results]
    if library.has_dynamic_state:
        lines.append("int64_t capacity = state->capacity;")
    workspace = f"{entry.prefix}_workspace_bytes({', '.join(entry.limits.values())})"
    workspace = workspace if entry.limits else f"{entry.prefix.upper()}_WORKSPACE_BYTES"
    starts = [*itertools.accumulate((x.type.rank for x in entry.outputs), initial=0)]
    arguments = f"{_array('uf_tensor *', tensors)}, {_array('uf_state', _states(library))}"
    lines += [
        "uf_thread threads[1 + TASKS];",
        f"uf_context context = context_in(workspace, {workspace}, threads);",
        f"int64_t shapes[{starts[-1] + 1}] = {{0}};",
        f"context.shapes = shapes, context.results = {_array('uf_result', rooms)};",
        f"context.seed = {'seed' if entry.is_seeded else 0};",
        f"uf_status status = {entry.code.symbol}(&context, {arguments});",
        "uf_free_memory(&context);",
    ]
    for tensor, start in zip(entry.outputs, starts, strict=False):
        if tensor.is_result:
            lines += _delivery(tensor, results.index(tensor), start)
    return [*lines, "return status_of(status, failures + context.failed_check);", "}"]


def _array(type: str, items: Sequence[str]) -> str:
    return f"({type}[]){{{', '.join(items)}}}" if items else "0"


def _states(library: CLibrary) -> list[str]:
    positions = range(len(library.states))
    if not library.has_dynamic_state:
        return [f"{{{_state_data(library, i)}}}" for i in positions]
    starts = [*itertools.accumulate((x.type.rank for x in library.states), initial=0)]
    rooms = [f"state->offsets[{i + 1}] - state->offsets[{i}]" for i in positions]
    return [
        f"{{{_state_data(library, i)}, state->shapes + {starts[i]}, {rooms[i]}}}" for i in positions
    ]


def _delivery(tensor: Tensor, position: int, start: int) -> Iterator[str]:
    """Give the caller a result's shape, and its elements if the call has succeeded."""
    name, result = tensor.identifier, f"context.results[{position}]"
    sizes = [
        str(size) if isinstance(size, int) else f"uf_maximum(shapes[{start + axis}], 0)"
        for axis, size in enumerate(tensor.type.shape)
    ]
    yield from (f"shape_{name}[{axis}] = {size};" for axis, size in enumerate(sizes))
    size = " * ".join([f"sizeof *{name}", *sizes])
    yield f"if (status == UF_OK) __builtin_memcpy({name}, {result}.data, {size});"
    yield f"free({result}.allocation);"
