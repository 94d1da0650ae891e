"""A program that calls a library's first entry point on files."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ..ir import Symbolic, dims
from .header import listed, parameters
from .library import CLibrary, Entry, Tensor

_CAPACITY = 4096
_HELPERS = r"""
static void fail(const char *subject, const char *problem) {
  fprintf(stderr, "%s: %s\n", subject, problem);
  exit(1);
}

static void *allocate(size_t bytes) {
  void *memory = malloc(bytes ? bytes : 1);
  if (!memory) fail("malloc", "there is not enough memory");
  return memory;
}
"""
_READ = r"""
static void *read_file(const char *path, size_t bytes) {
  void *data = allocate(bytes);
  FILE *file = fopen(path, "rb");
  if (!file) fail(path, "it cannot be opened");
  if (fread(data, 1, bytes, file) != bytes || fgetc(file) != EOF) {
    fail(path, "its length is not that of the input");
  }
  fclose(file);
  return data;
}
"""
_LENGTH = r"""
static int64_t file_length(const char *path) {
  FILE *file = fopen(path, "rb");
  if (!file || fseek(file, 0, SEEK_END)) fail(path, "it cannot be opened");
  int64_t length = ftell(file);
  fclose(file);
  return length;
}
"""
_WRITE = r"""
static void write_file(const char *path, const void *data, size_t bytes) {
  FILE *file = fopen(path, "wb");
  if (!file || fwrite(data, 1, bytes, file) != bytes || fclose(file)) {
    fail(path, "it cannot be written");
  }
}
"""


def example(library: CLibrary) -> str:
    name, entry = library.name, library.entries[0]
    tensors, origins = [*entry.inputs, *entry.outputs], _origins(entry)
    own_sizes = {str(size): identifier for size, identifier in entry.sizes.items()}
    state_sizes = [own_sizes.get(str(x), f"state_{y}") for x, y in library.shared_sizes.items()]
    asked = [entry.sizes[size] for size, tensor in origins.items() if tensor is None]
    only_of_state = [size for size in state_sizes if size not in entry.sizes.values()]
    words = [*(tensor.identifier for tensor in tensors), *asked, *only_of_state]
    given = {word: f"argv[{position}]" for position, word in enumerate(words, 1)}
    usage = " ".join(words if len(words) <= 8 else ["IN... OUT...", *asked, *only_of_state]).upper()
    memory = ["workspace", "state"] if library.states else ["workspace"]
    body = [
        f'if (argc != {len(words) + 1}) fail("usage", "./a.out {usage}");',
        *(_size_statement(entry, size, tensor, given) for size, tensor in origins.items()),
        *(f"int64_t {size} = atoll({given[size]});" for size in only_of_state),
        *_state_statements(library, state_sizes),
        *(
            f"{x.element} *{x.identifier} = read_file({given[x.identifier]}, {_bytes(entry, x)});"
            for x in entry.inputs
        ),
        *(line for x in entry.outputs for line in _output_statements(entry, x)),
        f"void *workspace = allocate({quantity(entry, 'workspace_bytes', entry.limits)});",
        "",
        *_call_statements(library, entry),
        "",
        *(
            f"write_file({given[x.identifier]}, {x.identifier}, {_bytes(entry, x)});"
            for x in entry.outputs
        ),
        *(f"free({pointer});" for pointer in (*memory, *(x.identifier for x in tensors))),
        "return 0;",
    ]
    helpers = {_LENGTH: any(origins.values()), _READ: entry.inputs, _WRITE: entry.outputs}
    needed = "".join(helper for helper, is_needed in helpers.items() if is_needed)
    statements = "".join(f"  {line}".rstrip() + "\n" for line in body)
    return f"""\
// Runs the model once. Each file holds the raw bytes of a tensor.
//
//     cc example.c {name}.a -lm -lpthread
//     ./a.out {usage}
#include <stdio.h>
#include <stdlib.h>

#include "{name}.h"
{_HELPERS}{needed}
int main(int argc, char **argv) {{
{statements}}}
"""


def _state_statements(library: CLibrary, shared_sizes: Sequence[str]) -> Iterator[str]:
    name, sizes = library.name, ", ".join([*shared_sizes, "capacity"])
    if library.has_dynamic_state:
        yield f"int64_t capacity = {_CAPACITY};"
        yield f"{name}_state *state = allocate({name}_state_bytes({sizes}));"
        yield f"{name}_reset(state, {sizes});"
    elif library.states:
        yield f"{name}_state *state = allocate(sizeof *state);"
        yield f"{name}_reset(state);"


def _output_statements(entry: Entry, tensor: Tensor) -> Iterator[str]:
    name, size = tensor.identifier, _bytes(entry, tensor)
    if tensor.is_result:
        limits = entry.limits if isinstance(tensor.room, Symbolic) else {}
        room = 0 if tensor.room is None else quantity(entry, f"{name}_room", limits)
        yield f"size_t room_{name} = {room};"
        yield f"int64_t shape_{name}[{tensor.type.rank}];"
        size = f"room_{name} * sizeof({tensor.element})"
    yield f"{tensor.element} *{name} = allocate({size});"


def call_arguments(library: CLibrary, entry: Entry) -> list[str]:
    """Pass variables that are named as the parameters are, and the seed 0."""
    names = (x.partition("[")[0].split()[-1].lstrip("*") for x in parameters(library, entry))
    return ["0" if name == "seed" else name for name in names]


def _call_statements(library: CLibrary, entry: Entry) -> Iterator[str]:
    name, macro = library.name, library.name.upper()
    arguments = call_arguments(library, entry)
    yield listed(f"{name}_status status = {entry.function}", arguments, indent="  ").lstrip()
    if unbounded := [x for x in entry.outputs if x.is_result and x.room is None]:
        yield f"if (status == {macro}_NO_ROOM) {{  // The call has given the shapes."
        for x in unbounded:
            yield f"  free({x.identifier});"
            yield f"  room_{x.identifier} = {_count(entry, x)};"
            yield f"  {x.identifier} = allocate({_bytes(entry, x)});"
        yield "  " + listed(f"status = {entry.function}", arguments, indent="    ").lstrip()
        yield "}"
    yield f'if (status != {macro}_OK) fail("{entry.function}", {name}_error());'


def _origins(entry: Entry) -> dict[Symbolic, Tensor | None]:
    """Find the input whose length tells each dynamic size. Any other size is an argument."""
    origins: dict[Symbolic, Tensor | None] = {}
    while unknown := [size for size in entry.sizes if size not in origins]:
        told = (
            (size, tensor)
            for tensor in entry.inputs
            for size in unknown
            if [n for n in tensor.type.shape if dims.symbols(n) & {*unknown}] == [size]
            and all(n in entry.sizes or dims.is_static(n) for n in tensor.type.shape)
            and 0 not in tensor.type.shape
        )
        size, tensor = next(told, (unknown[0], None))
        origins[size] = tensor
    return origins


def _size_statement(
    entry: Entry, size: Symbolic, tensor: Tensor | None, given: dict[str, str]
) -> str:
    name = entry.sizes[size]
    if tensor is None:
        return f"int64_t {name} = atoll({given[name]});"
    others = [
        entry.sizes[n] if isinstance(n, Symbolic) else str(n)
        for n in tensor.type.shape
        if n not in (size, 1)
    ]
    divisor = " * ".join([*others, f"sizeof({tensor.element})"])
    is_empty = " || ".join(f"!{other}" for other in others if not other.isdecimal())
    quotient = f"file_length({given[tensor.identifier]}) / ({divisor})"
    value = f"{is_empty} ? 0 : {quotient}" if is_empty else quotient
    return f"int64_t {name} = {value};"


def _bytes(entry: Entry, tensor: Tensor) -> str:
    return f"{_count(entry, tensor)} * sizeof({tensor.element})"


def _count(entry: Entry, tensor: Tensor) -> str:
    if tensor.is_result:
        return " * ".join(f"shape_{tensor.identifier}[{axis}]" for axis in range(tensor.type.rank))
    sizes = {} if tensor.type.is_static else entry.sizes
    return quantity(entry, f"{tensor.identifier}_count", sizes)


def quantity(entry: Entry, name: str, sizes: Mapping[Symbolic, str]) -> str:
    """A quantity of the header is a function of the dynamic sizes, or a macro if there are none."""
    name = f"{entry.prefix}_{name}"
    return f"{name}({', '.join(sizes.values())})" if sizes else name.upper()
