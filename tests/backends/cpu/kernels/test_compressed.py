"""Products with compressed weights, against the same arithmetic in NumPy's float64."""

import numpy as np
import pytest

import unified_frontend as uf
from tests.backends.cpu.guards import LIKE_ARM, guarded_model
from tests.backends.cpu.selection import assembly, chosen_kernels
from tests.passes.rewriting import as_weight, floats
from tests.seeding import RNG
from tests.support import assert_same, graph_of, runner
from unified_frontend.backends.cpu import CpuBackend
from unified_frontend.backends.cpu.instructions import DotInstruction
from unified_frontend.backends.cpu.processor import Cpu
from unified_frontend.build.targets import Target
from unified_frontend.interop.llvm import this_machine
from unified_frontend.ir import dims, ops
from unified_frontend.ir.types import FLOAT32


class Layer:
    """Sizes that fill no vector, panel or block, in a matrix so large that it stays packed."""

    def __init__(self, bits, block, zero_points, depth=203, columns=333, scales="float32"):
        self.bits, self.block, self.depth = bits, block, depth
        blocks = -(-depth // block)
        self.codes = RNG.integers(2**bits, size=(columns, blocks * block), dtype=np.uint8)
        self.scales = RNG.uniform(-1, 1, (columns, blocks)).astype(scales)
        self.zero_points = {
            "shared": np.uint8(2 ** (bits - 1)),
            "bytes": RNG.integers(2**bits, size=(columns, blocks), dtype=np.uint8),
            "floats": RNG.uniform(0, 2**bits, (columns, blocks)).astype("float32"),
        }[zero_points]

    def matrix(self):
        fields = self.codes.reshape(len(self.codes), -1, 8 // self.bits)
        data = (fields << np.arange(0, 8, self.bits)).sum(-1).astype("uint8")
        operands = map(as_weight, (data, self.scales, np.asarray(self.zero_points)))
        return ops.Decompress(self.bits, self.block, self.depth, FLOAT32)(*operands)

    def weights(self):
        zero_points = np.broadcast_to(self.zero_points, self.scales.shape)
        scales, zeros = (x.astype(float).repeat(self.block, 1) for x in (self.scales, zero_points))
        return ((self.codes - zeros) * scales)[:, : self.depth]

    def graph(self, rows, *, rounds):
        def function(x):
            return ops.dot(x, self.matrix(), ([1], [1]), may_round=rounds) + 1

        return graph_of(function, ("float32", (rows, self.depth)))

    def check(self, run, rows, *, rounds):
        x = floats(rows, self.depth)
        x[0, :40] = 0
        exact = (rounded(x, np.gcd(self.block, 32)) if rounds else x) @ self.weights().T + 1
        assert_same(run(x), [exact.astype("float32")], 0, 2e-6 * np.abs(exact).max())


def rounded(x, run):
    runs = np.pad(x, [(0, 0), (0, -x.shape[1] % run)]).reshape(len(x), -1, run)
    peaks = np.abs(runs).max(-1, keepdims=True)
    codes = np.rint(runs * (np.float32(127) / np.where(peaks > 0, peaks, np.float32(1))))
    return (codes.astype(float) * peaks / 127).reshape(len(x), -1)[:, : x.shape[1]]


FORMATS = [
    (4, 32, "shared"),
    (4, 16, "bytes"),
    (2, 64, "floats"),
    (8, 48, "bytes"),
    (8, 224, "shared"),
]
PROCESSORS = [
    "haswell",
    "cascadelake",
    *(pytest.param(x, marks=pytest.mark.slow) for x in ("nehalem", "alderlake", "skylake-avx512")),
]


@pytest.mark.parametrize("processor", PROCESSORS)
def test_rounded_activations_on_each_processor(processor):
    target = {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": processor}
    if obstacle := Target.of(target).platform.obstacle():
        pytest.skip(obstacle)
    for format in FORMATS:
        layer = Layer(*format)
        model = uf.compile(layer.graph(dims.symbol("rows"), rounds=True), target=target)
        for rows in (1, 3, 19, 101):
            layer.check(model, rows, rounds=True)


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_floats_stay_floats(format):
    layer = Layer(*format, scales="float16")
    graph = layer.graph(dims.symbol("rows"), rounds=False)
    assert chosen_kernels(graph) == ["compressed"]
    model = uf.compile(graph)
    for rows in (1, 3, 29):
        layer.check(model, rows, rounds=False)
    layer.check(runner(graph, "load"), 2, rounds=False)


@pytest.mark.parametrize("rows", [1, 5, 16, 21, 77])
@pytest.mark.parametrize("rounds", [False, True])
def test_fixed_sizes_stay_in_bounds(rows, rounds):
    layer, cpu = Layer(4, 32, "bytes"), Cpu.of(this_machine())
    rounds &= cpu.byte_instruction is not None
    layer.check(guarded_model(layer.graph(rows, rounds=rounds), cpu), rows, rounds=rounds)


def test_many_rows_share_a_scale_among_more_activations():
    layer, x = Layer(8, 384, "shared", depth=380), floats(35, 380)
    cpu = Cpu.of(this_machine())
    if not isinstance(cpu.byte_instruction, DotInstruction):
        pytest.skip("it needs an instruction that sums bytes in int32")
    exact = rounded(x, 192) @ layer.weights().T + 1
    actual = guarded_model(layer.graph(35, rounds=True), cpu)(x)
    assert_same(actual, [exact.astype("float32")], 0, 2e-6 * np.abs(exact).max())


def test_the_largest_codes_do_not_saturate():
    target = {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "nehalem"}
    if obstacle := Target.of(target).platform.obstacle():
        pytest.skip(obstacle)
    for bits in (4, 8):
        layer = Layer(bits, 32, "shared", depth=256)
        layer.codes[:], layer.scales[:] = 2**bits - 1, 1
        (y,) = uf.compile(layer.graph(1, rounds=True), target=target)(-np.ones((1, 256), "float32"))
        np.testing.assert_allclose(y, 1 - 256 * (2 ** (bits - 1) - 1), rtol=1e-6)


@pytest.mark.parametrize(("bits", "rows", "rounds"), [(8, 32, False), (8, 31, True), (4, 32, True)])
def test_short_sums_leave_many_rows_of_bytes_to_floats(bits, rows, rounds):
    target = {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "nehalem"}
    if obstacle := Target.of(target).platform.obstacle():
        pytest.skip(obstacle)
    layer = Layer(bits, 32, "shared")
    layer.check(uf.compile(layer.graph(rows, rounds=True), target=target), rows, rounds=rounds)


def test_a_row_with_nan_spoils_only_itself():
    layer, x = Layer(4, 32, "shared"), floats(3, 203)
    x[1, 77] = np.nan
    (y,) = uf.compile(layer.graph(3, rounds=True))(x)
    assert np.isnan(y).all(1).tolist() == np.isnan(y).any(1).tolist() == [False, True, False]


def test_the_operator_means_what_the_kernel_does():
    layer, backend = Layer(4, 32, "bytes"), CpuBackend(this_machine())
    prepared = backend.prepare(layer.graph(2, rounds=True))
    layer.check(runner(prepared, "evaluate"), 2, rounds=backend.cpu.byte_instruction is not None)


@pytest.mark.parametrize("format", FORMATS, ids=str)
@pytest.mark.slow
def test_codes_as_signed_bytes(format):
    layer = Layer(*format)
    layer.check(guarded_model(layer.graph(9, rounds=True), LIKE_ARM), 9, rounds=True)


def test_arm_gets_its_dot_instruction():
    target = {"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": "cortex-a76"}
    assert "sdot" in assembly(Layer(4, 32, "shared").graph(5, rounds=True), target)
