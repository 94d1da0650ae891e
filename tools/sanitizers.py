"""Runs the runtime's C under AddressSanitizer and ThreadSanitizer. It needs GCC on Linux.

It exports a model with parallel loops, scratch memory, a KV cache, a loop that resizes its value,
and a size that data decides. GCC compiles the C of that library again with each sanitizer, and
links it with the kernels into a program that calls the model from several threads.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

import unified_frontend as uf
from unified_frontend import native
from unified_frontend.build.native_code import NativeCode
from unified_frontend.build.targets import Target
from unified_frontend.exporting.header import header
from unified_frontend.exporting.library import CLibrary
from unified_frontend.exporting.source import source

MODEL = """<ir_version: 10, opset_import: ["": 21]>
    g (float[n, 256] x, int64[1] index, float[past, 256] cache)
        => (int64[2, found] positions, float[1, 256] row, float[all, 256] longer)
        <int64 steps = {2}> {
        longer = Concat<axis=0>(cache, x)
        keys = Transpose(longer)
        scores = MatMul(x, keys)
        mixed = MatMul(scores, longer)
        doubled = Loop(steps, "", mixed) <body = b (int64 i, bool c, float[?, 256] a)
            => (bool d, float[?, 256] z) { d = Identity(c) z = Concat<axis=0>(a, a) }>
        positions = NonZero(doubled)
        row = Gather(doubled, index)
    }"""

PROGRAM = r"""
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
#include "model.h"

enum { CALLERS = 3, CAPACITY = 256, ROWS = 64, ROOM = 2 * 4 * ROWS * 256 };

static void *converse(void *unused) {
  model_state *state = malloc(model_state_bytes(CAPACITY));
  float *x = malloc(ROWS * 256 * sizeof *x), row[256];
  int64_t *positions = malloc(ROOM * sizeof *positions), shape[2];
  for (int i = 0; i < ROWS * 256; ++i) x[i] = 1;
  for (int round = 0; round < 20; ++round) {
    model_reset(state, CAPACITY);
    for (int64_t length = 0, step = round, status = 0; status != MODEL_NO_ROOM; ++step) {
      int64_t n = 1 + step * 37 % ROWS, index = step % 5 ? 0 : 4 * n;
      void *workspace = malloc(model_workspace_bytes(n, CAPACITY));
      status = model_run(workspace, state, n, x, &index, positions, ROOM, shape, row);
      free(workspace);
      int expected = length + n > CAPACITY ? MODEL_NO_ROOM : index ? MODEL_BAD_INPUT : MODEL_OK;
      if (status != expected) abort();
      if (status != MODEL_OK) continue;
      length += n;
      if (shape[1] != 4 * n * 256 || row[0] != 256 * length) abort();
    }
    if (round == 10) sleep(3);  // The workers end, and have to start again.
  }
  free(positions), free(x), free(state);
  return unused;
}

int main(void) {
  pthread_t callers[CALLERS];
  for (int i = 0; i < CALLERS; ++i) pthread_create(callers + i, 0, converse, 0);
  for (int i = 0; i < CALLERS; ++i) pthread_join(callers[i], 0);
}
"""


def write_sources(folder):
    """Write the program and the library's C, and return the names of those and of the kernels."""
    program = uf.read(onnx.parser.parse_model(MODEL), carry={"cache": "longer"})
    code = NativeCode(program, Target.of(None), None, threaded=True, prefix="model_uf")
    library = CLibrary(program, code, "model", threads=3)
    assert code.has_parallel_loops
    included = {
        "model.h": header(library).encode(),
        "weights": np.asarray(code.weights.load()).data,
    }
    objects = code.objects(text := source(library), included)
    files = {f"{name}.o": data for name, data in objects.items() if name.endswith(".ll")}
    files |= {"model.c": text.encode(), "main.c": PROGRAM.encode()}
    for name, data in (files | included).items():
        Path(folder, name).write_bytes(data)
    return [*files, native.SOURCES / "support.c", native.SOURCES / "threads.c"]


def main():
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        files = write_sources(folder)
        for sanitizer in ("address", "thread"):
            options = [
                "-g",
                "-O1",
                "-w",
                "-fwrapv",
                f"-fsanitize={sanitizer}",
                "-I",
                native.SOURCES,
            ]
            subprocess.run(["gcc", *options, *files, "-lm", "-lpthread"], cwd=folder, check=True)
            # ThreadSanitizer cannot place its memory beside some kernels' random addresses.
            status = subprocess.run(
                ["setarch", "-R", "./a.out"], cwd=folder, check=False
            ).returncode
            print(f"{sanitizer} sanitizer: {'failed' if status else 'clean'}")
            failed |= bool(status)
    return failed


if __name__ == "__main__":
    sys.exit(main())
