"""The least time in which one core could run a model, from its arithmetic and its weights.

The limit is the longer of two times: all multiply-accumulates (MACs) of the matmuls and
convolutions at the core's peak, or one pass over the weights at the speed of the memory that holds
so many bytes. It leaves out everything else, and Winograd's convolutions can beat it.
"""

import functools
import math
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from unified_frontend import passes
from unified_frontend.backends.cpu.processor import Cpu
from unified_frontend.interop.llvm import this_machine
from unified_frontend.ir import dims, ops, types
from unified_frontend.ir.trip_counts import trip_count

PEAKS = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
typedef float floats __attribute__((vector_size(VECTOR_BYTES)));
volatile floats sink;
static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec * 1e-9;
}
int main(int count, char **arguments) {
  long vectors = atol(arguments[1]) / VECTOR_BYTES / 8 + 1, steps = 1 << 20;
  floats *memory = aligned_alloc(VECTOR_BYTES, 8 * vectors * VECTOR_BYTES), sums[12];
  memset(memory, 0, 8 * vectors * VECTOR_BYTES);
  double multiplying = 1e9, reading = 1e9;
  for (int round = 0; round < 10; ++round) {
    floats factor = sink;
    for (int j = 0; j < 12; ++j) sums[j] = sink;
    double start = now();
    for (long i = 0; i < steps; ++i)
      for (int j = 0; j < 12; ++j) sums[j] = sums[j] * factor + factor;
    for (int j = 0; j < 12; ++j) sink = sums[j];
    double middle = now();
    for (long i = 0; i < vectors; ++i)
      for (int j = 0; j < 8; ++j) sums[j] += memory[j * vectors + i];
    for (int j = 0; j < 8; ++j) sink = sums[j];
    double end = now();
    if (middle - start < multiplying) multiplying = middle - start;
    if (end - middle < reading) reading = end - middle;
  }
  printf("%g %g", steps * 12.0 * VECTOR_BYTES / 4 / multiplying, reading);
}
"""


def peaks(size):
    """This core's float32 MACs in a second, and its seconds for reading `size` bytes."""
    with tempfile.TemporaryDirectory() as folder:
        program, width = Path(folder, "peaks"), Cpu.of(this_machine()).vector_bytes
        options = ["-O3", "-march=native", "-ffp-contract=fast", f"-DVECTOR_BYTES={width}"]
        subprocess.run(
            ["cc", *options, "-xc", "-", "-o", program], input=PEAKS.encode(), check=True
        )
        return map(float, subprocess.check_output([program, str(size)]).split())


def macs(region):
    """Count a region's MACs, of "floats" and of "bytes". A branch counts by its cheapest case."""
    found = Counter()
    for node in region.nodes:
        if isinstance(node.op, ops.Case):
            found.update(min(map(macs, node.op.regions), key=Counter.total))
        elif isinstance(node.op, ops.While) and (step := macs(node.op.body)):
            count = trip_count(node)
            found.update({kind: n * _number(count) for kind, n in step.items()})
        elif isinstance(node.op, ops.Conv | ops.Dot | ops.Attention | ops.ExpertDot):
            is_rounded = getattr(node.op, "may_round", False)
            is_integer = is_rounded or types.is_integer(node.outputs[0].dtype)
            found["bytes" if is_integer else "floats"] += _number(_macs_of(node))
    return found


def _number(size):
    return size if isinstance(size, int) else math.nan


def _macs_of(node):
    op, (x, right, *_), size = node.op, node.inputs, node.outputs[0].type.size
    if isinstance(op, ops.Conv):
        spread = math.prod(axis.input_dilation for axis in op.window)  # Its holes are zeros.
        return size * right.type.size // right.shape[op.layout.kernel[0]] // spread
    if isinstance(op, ops.Dot):
        return size * dims.product(ops.by_role(x.shape, op.left.contracting))
    return (
        size * x.shape[-1]
        if isinstance(op, ops.ExpertDot)
        else (x.type.size + size) * right.shape[-2]
    )


def weight_bytes(region):
    """The bytes of the constants, but for tables of which only some rows are looked up."""

    def is_looked_up(node, x):
        return isinstance(node.op, ops.Gather) and node.inputs[0] is x

    read = {x for node in region.walk() for x in node.inputs if not is_looked_up(node, x)}
    return sum(x.type.size * types.bits(x.dtype) // 8 for x in read if x.made_by(ops.Constant))


def limit(program):
    """The seconds for a program with fixed shapes, and what bounds them. NaN if data decides."""
    kept = [*passes.CANONICALIZE, passes.quantized_contractions, passes.keep_compressed]
    body = functools.reduce(type(program).map, kept, program).main.body
    counts, (per_second, reading) = macs(body), peaks(weight_bytes(body))
    depth = Cpu.of(this_machine()).dot_instruction(types.INT8).depth
    multiplying = (counts["floats"] + counts["bytes"] / depth) / per_second
    return (reading, "memory") if reading > multiplying else (multiplying, "arithmetic")
