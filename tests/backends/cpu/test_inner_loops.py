"""The inner loops of integer tiles keep everything in registers, whatever LLVM's level is."""

import collections
import re

import pytest

from tests.backends.cpu.selection import assembly
from tests.passes.rewriting import codes
from tests.support import graph_of
from unified_frontend.build import toolchain
from unified_frontend.ir import Window, dims, ops

MULTIPLIES = re.compile(r"vpdp|vpmadd")


def layers(image, tokens):
    def weights(*shape):
        return ops.centered(ops.constant(codes("int8", *shape)), 0)

    layout = ops.ConvLayout.channels_last(4)
    sums = [
        ops.conv(ops.centered(image, 5), weights(3, 3, 128, 128), Window.of([3, 3]), layout),
        ops.matmul(ops.centered(tokens, 5), weights(768, 3072)),
    ]
    return [ops.saturate(ops.requantize(x, 1e-3, ops.Rounding.TWICE), "uint8") for x in sums]


def inner_loops(text):
    """The instructions of each loop that multiplies and has no loop inside it."""
    lines = [line.split("#")[0].strip() for line in text.splitlines()]
    labels, end = {}, 0
    for number, line in enumerate(lines):
        if line.endswith(":"):
            labels[line[:-1]] = number
        elif line.startswith(".size"):
            labels = {}
        elif line.startswith("j") and labels.get(target := line.split()[-1], -1) > end:
            body, end = lines[labels[target] : number], number
            if any(map(MULTIPLIES.match, body)):
                yield [line for line in body if line and not line.startswith(".")]


@pytest.mark.parametrize("cpu", ["haswell", "icelake-server", "znver3", "znver5"])
def test_no_stack_at_either_level(cpu, monkeypatch):
    graph = graph_of(layers, ("uint8", (1, 30, 30, 128)), ("uint8", (dims.symbol("n"), 768)))
    target, found = {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": cpu}, []
    for level in "-O2", "-O3":
        monkeypatch.setitem(toolchain._OPTIONS, ".ll", [*toolchain._OPTIONS[".ll"], level])
        loops = [*inner_loops(assembly(graph, target))]
        assert len(loops) >= 2
        assert [line for loop in loops for line in loop if "%rsp" in line] == []
        on_vectors = ([x.split()[0] for x in loop if x.startswith("v")] for loop in loops)
        found.append({frozenset(collections.Counter(names).items()) for names in on_vectors})
    assert found[0] == found[1]
