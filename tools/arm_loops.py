"""Estimates how near to an Arm core's peak the inner loops of integer kernels are.

    python tools/arm_loops.py [--mca llvm-mca] [--show]

It needs llvm-mca 17 or later. That models the core's pipelines, and not its caches.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.backends.cpu.selection import assembly
from tests.support import graph_of
from unified_frontend.ir import Window, ops

CORES = {"raspberry-pi-5": ("neoverse-n1", 2), "graviton3": ("neoverse-v1", 4)}
"""LLVM's model of each, and its dot instructions in a cycle. An N1 is much like a Cortex-A76."""

DOT = re.compile(r"^\s*(\w+dot|\w+mmla)\s", re.MULTILINE)
SPILL = re.compile(r"\[(sp|x29)\b")
RNG = np.random.default_rng(0)


def codes(*shape, dtype="int8"):
    return RNG.integers(256, size=shape).astype(dtype)


def convolution(size, channels, dtype="int8", zero_point=0):
    def layer(x):
        weights = ops.centered(
            ops.constant(codes(size, size, channels, 128, dtype=dtype)), zero_point
        )
        layout = ops.ConvLayout.channels_last(4)
        return ops.conv(ops.centered(x, 5), weights, Window.of([size, size]), layout)

    return graph_of(layer, codes(1, 23 + size, 23 + size, channels, dtype=dtype))


def compressed(bits, rows):
    def layer(x):
        data = ops.constant(codes(512, 512 * bits // 8, dtype="uint8"))
        scales, zero_point = (
            ops.constant(RNG.random((512, 16), "float32")),
            ops.constant(8, "uint8"),
        )
        weights = ops.Decompress(bits, 32, 512, x.dtype)(data, scales, zero_point)
        return ops.dot(x, weights, ([1], [1]), may_round=True)

    return graph_of(layer, np.zeros((rows, 512), "float32"))


LAYERS = {
    "int8 3x3 convolution": lambda: convolution(3, 128),
    "int8 1x1 convolution": lambda: convolution(1, 256),
    "uint8 1x1 convolution": lambda: convolution(1, 256, "uint8", 120),
    "4-bit weights, 64 rows": lambda: compressed(4, 64),
    "4-bit weights, 1 row": lambda: compressed(4, 1),
}


def busiest_loop(text):
    """Find the innermost loop of the assembly that has the most dot products."""
    loops = re.finditer(
        r"^(\.LBB\w+):.*\n((?:(?!\.LBB).*\n)*?\s*(?:b\.\w+|cbn?z|tbn?z)\s.*\1\n)",
        text,
        re.MULTILINE,
    )
    lines = max((loop[2] for loop in loops), key=lambda body: len(DOT.findall(body))).splitlines()
    return "\n".join(line for line in lines if not re.match(r"\s*(\.|//)", line)) + "\n"


def cycles(loop, core, mca):
    command = [mca, "-mtriple=aarch64", f"-mcpu={core}", "-iterations=200"]
    report = subprocess.run(command, input=loop, capture_output=True, text=True, check=True).stdout
    return int(re.search(r"Total Cycles:\s*(\d+)", report)[1]) / 200


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--mca", default="llvm-mca")
    parser.add_argument("--show", action="store_true", help="print each loop")
    options = parser.parse_args()
    print("| target | layer | instruction | cycles | MACs in each | of its peak | spills |")
    print("| --- " * 7 + "|")
    for target, (core, per_cycle) in CORES.items():
        for name, layer in LAYERS.items():
            loop = busiest_loop(assembly(layer(), target))
            dots, time = DOT.findall(loop), cycles(loop, core, options.mca)
            share, spills = len(dots) / per_cycle / time, len(SPILL.findall(loop))
            macs = len(dots) * (32 if "mmla" in dots[0] else 16) / time
            cells = [
                target,
                name,
                f"`{dots[0]}`",
                f"{time:.1f}",
                f"{macs:.0f}",
                f"{share:.0%}",
                spills,
            ]
            print("|", " | ".join(map(str, cells)), "|")
            print(loop * options.show, end="")


if __name__ == "__main__":
    main()
