"""A program that calls a library's first entry point on files."""

from __future__ import annotations

from ..ir import Symbolic, dims
from .header import listed
from .library import Entry, Library, Tensor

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


def example(library: Library) -> str:
    name, entry = library.name, library.entries[0]
    tensors, sizes = [*entry.inputs, *entry.outputs], [*entry.sizes.values()]
    origins = _origins(entry)
    asked = [entry.sizes[size] for size, tensor in origins.items() if tensor is None]
    words = [*(tensor.identifier for tensor in tensors), *asked]
    given = {word: f"argv[{position}]" for position, word in enumerate(words, 1)}
    usage = (
        " ".join(words).upper()
        if len(words) <= 8
        else "IN... OUT..." + " ".join(["", *asked]).upper()
    )
    memory = ["workspace", *["state"] * bool(library.states)]
    arguments = [*memory, *["0"] * entry.is_seeded, *sizes, *(x.identifier for x in tensors)]
    room = _quantity(entry, "workspace_bytes", bool(sizes))
    body = [
        f'if (argc != {len(words) + 1}) fail("usage", "./a.out {usage}");',
        *(_size_statement(entry, size, tensor, given) for size, tensor in origins.items()),
        *(
            f"{x.element} *{x.identifier} = read_file({given[x.identifier]}, {_bytes(entry, x)});"
            for x in entry.inputs
        ),
        *(f"{x.element} *{x.identifier} = allocate({_bytes(entry, x)});" for x in entry.outputs),
        f"void *workspace = allocate({room});",
        *[f"{name}_state *state = allocate(sizeof *state);", f"{name}_reset(state);"]
        * bool(library.states),
        "",
        listed(f"{name}_status status = {entry.function}", arguments, indent="  ").lstrip(),
        f'if (status != {name.upper()}_OK) fail("{entry.function}", {name}_error());',
        "",
        *(
            f"write_file({given[x.identifier]}, {x.identifier}, {_bytes(entry, x)});"
            for x in entry.outputs
        ),
        *(f"free({pointer});" for pointer in (*memory, *(x.identifier for x in tensors))),
        "return 0;",
    ]
    needed = _LENGTH * any(origins.values()) + _READ * bool(entry.inputs)
    needed += _WRITE * bool(entry.outputs)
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


def _origins(entry: Entry) -> dict[Symbolic, Tensor | None]:
    """For each open size in turn, the input whose length tells it. Any other is an argument."""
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
    return f"int64_t {name} = {f'{is_empty} ? 0 : ' * bool(is_empty)}{quotient};"


def _bytes(entry: Entry, tensor: Tensor) -> str:
    count = _quantity(entry, f"{tensor.identifier}_count", not tensor.type.is_static)
    return f"{count} * sizeof({tensor.element})"


def _quantity(entry: Entry, name: str, is_open: bool) -> str:
    name = f"{entry.prefix}_{name}"
    return f"{name}({', '.join(entry.sizes.values())})" if is_open else name.upper()
