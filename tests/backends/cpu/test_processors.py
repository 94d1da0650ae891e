"""Code for each family of processors builds on any machine, and is right where it can run."""

import numpy as np
import pytest

import unified_frontend as uf
from tests.backends.cpu.guards import LIKE_ARM, guarded_model
from tests.backends.cpu.selection import assembly
from tests.passes.rewriting import codes, floats
from tests.support import assert_same, graph_of, runner
from unified_frontend.build.targets import Target
from unified_frontend.ir import Window, ops

NHWC = ops.ConvLayout.channels_last(4)
PROCESSORS = {
    "nehalem": ("x86_64", "xmm"),
    "haswell": ("x86_64", "vfmadd"),
    "alderlake": ("x86_64", "vpdpbusd"),
    "skylake-avx512": ("x86_64", "zmm"),
    "cascadelake": ("x86_64", "vpdpbusd"),
    "cortex-a72": ("aarch64", "fmla"),
    "neoverse-n1": ("aarch64", "sdot"),
}
INPUTS = floats(1, 9, 9, 21), codes("int8", 1, 9, 9, 21)
KERNELS = floats(3, 3, 21, 75), codes("int8", 3, 3, 21, 75)


def layers(x, quantized):
    window, (reals, integers) = Window.of([3, 3], low=[1, 1]), map(ops.constant, KERNELS)
    sums = ops.conv(ops.centered(quantized, 5), ops.centered(integers, 0), window, NHWC)
    scaled = ops.requantize(sums, np.linspace(1e-4, 1e-3, 75), ops.Rounding.TWICE)
    return ops.softmax(ops.conv(x, reals, window, NHWC) * 0.1), ops.saturate(scaled, "int8")


@pytest.mark.parametrize("name", PROCESSORS)
def test_a_processor_gets_its_own_instructions(name):
    architecture, instruction = PROCESSORS[name]
    target = {"kind": "llvm", "mtriple": f"{architecture}-linux-gnu", "mcpu": name}
    graph = graph_of(layers, *INPUTS)
    assert instruction in assembly(graph, target)
    if not Target.of(target).platform.obstacle():
        assert_same(
            uf.compile(graph, target=target)(*INPUTS), runner(graph, "evaluate")(*INPUTS), atol=1e-5
        )


@pytest.mark.parametrize("name", ["nehalem", "haswell", "skylake-avx512"])
def test_weights_of_seven_bits_are_multiplied_as_bytes_and_exactly(name):
    x, kernel = codes("uint8", 1, 9, 9, 21), KERNELS[1] // 2
    x[0, :4], kernel[..., 0], kernel[..., 1] = 255, 64, -64

    def layers(x):
        x, weights = ops.centered(x, 5), ops.centered(ops.constant(kernel), 0)
        matrix = ops.centered(ops.constant(kernel[0, 0, :, :3]), 0)
        return ops.conv(x, weights, Window.of([3, 3], low=[1, 1]), NHWC), ops.matmul(x, matrix)

    graph, target = (
        graph_of(layers, x),
        {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": name},
    )
    assert "pmaddubsw" in assembly(graph, target)
    if not Target.of(target).platform.obstacle():
        assert_same(uf.compile(graph, target=target)(x), runner(graph, "evaluate")(x))


def test_the_arithmetic_around_arms_dot_instruction():
    graph = graph_of(layers, *INPUTS)
    assert_same(
        guarded_model(graph, LIKE_ARM)(*INPUTS), runner(graph, "evaluate")(*INPUTS), atol=1e-5
    )
