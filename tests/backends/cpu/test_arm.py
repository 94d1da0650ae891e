"""Arm's dot instructions run under an emulator, and give the bits of NumPy."""

import shutil

import pytest

import unified_frontend as uf
from tests.backends.cpu.selection import assembly
from tests.exporting.programs import example
from tests.passes.rewriting import codes, floats
from tests.seeding import RNG
from tests.support import assert_same, graph_of, runner
from unified_frontend.ir import Window, ops

pytestmark = pytest.mark.skipif(
    not (shutil.which("qemu-aarch64") and shutil.which("aarch64-linux-gnu-gcc")),
    reason="it needs qemu-user and gcc-aarch64-linux-gnu",
)
NHWC = ops.ConvLayout.channels_last(4)
CORES = {"raspberry-pi-4": "cortex-a72", "raspberry-pi-5": "cortex-a76", "graviton3": "max"}


def emulated(graph, target, inputs, like, folder, threads=1):
    uf.export(graph, folder, target=target, threads=threads)
    compiler, qemu = ["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64", "-cpu", CORES[target]]
    return example(folder, inputs, like, compiler=compiler, runner=qemu)


@pytest.mark.parametrize(
    ("target", "dtype", "instruction"),
    [
        ("raspberry-pi-4", "int8", "smull"),
        ("raspberry-pi-5", "int8", "sdot"),
        ("raspberry-pi-5", "uint8", "udot"),
        ("graviton3", "int8", "smmla"),
        ("graviton3", "uint8", "ummla"),
    ],
)
def test_integer_layers(target, dtype, instruction, tmp_path):
    shapes = [(3, 3, 3, 24), (1, 1, 24, 32), (3, 3, 32, 21), (1, 1, 21, 9)]
    kernels, matrix = [codes(dtype, *shape) for shape in shapes], codes(dtype, 315, 10)
    zero_point = 117 if dtype == "uint8" else 0

    def layers(x):
        results = []
        for kernel in kernels:
            size, weights = kernel.shape[0], ops.centered(ops.constant(kernel), zero_point)
            window = Window.of([size] * 2, low=[size // 2] * 2, high=[size // 2] * 2)
            results.append(ops.conv(ops.centered(x, 5), weights, window, NHWC))
            x = ops.saturate(ops.requantize(results[-1], 1e-3, ops.Rounding.TWICE) + 20, dtype)
        row = ops.centered(ops.reshape(x, (1, -1)), 5)
        return *results, ops.matmul(row, ops.centered(ops.constant(matrix), zero_point))

    x = codes(dtype, 1, 5, 7, 3)
    graph = graph_of(layers, x)
    assert instruction in assembly(graph, target)
    expected = runner(graph, "evaluate")(x)
    assert_same(emulated(graph, target, [x], expected, tmp_path), expected)


@pytest.mark.parametrize("target", ["raspberry-pi-5", "graviton3"])
def test_compressed_weights(target, tmp_path):
    """Rounding these activations to int8 loses nothing, and every sum is exact in float32."""
    x = RNG.integers(-127, 128, (9, 256)).astype("float32")
    x[:, ::16] = 127

    def layers(x):
        for bits, block in [(2, 32), (4, 16), (4, 32), (4, 128), (8, 32)]:
            data = ops.constant(codes("uint8", 260, 32 * bits))
            scales = ops.constant(2.0 ** RNG.integers(2, size=(260, 256 // block)), "float32")
            zero_point = ops.constant(2 ** (bits - 1) + block // 128, "uint8")
            weights = ops.Decompress(bits, block, 256, x.dtype)(data, scales, zero_point)
            yield ops.dot(x, weights, ([1], [1]), may_round=True)

    graph = graph_of(lambda x: [*layers(x)], x)
    assert ("smmla" if target == "graviton3" else "sdot") in assembly(graph, target)
    expected = runner(graph, "evaluate")(x)
    assert_same(emulated(graph, target, [x], expected, tmp_path), expected, rtol=0, atol=0)


def test_floats_on_two_threads(tmp_path):
    x, kernel = floats(1, 20, 20, 32), floats(3, 3, 32, 40) / 16

    def layers(x):
        y = ops.conv(x, ops.constant(kernel), Window.of([3, 3]), NHWC)
        return ops.softmax(y), *ops.top_k(ops.reshape(x, (4, -1)), 5, 1), ops.Fn.SIN(x * 1e6)

    graph = graph_of(layers, x)
    expected = runner(graph, "evaluate")(x)
    actual = emulated(graph, "raspberry-pi-5", [x], expected, tmp_path, threads=2)
    assert_same(actual, expected, atol=1e-5)
