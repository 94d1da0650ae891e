"""Exports for other operating systems and for microcontrollers, run under emulators."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

import unified_frontend as uf
from tests.exporting.programs import (
    BOARDS,
    example,
    measured_on_board,
    needs,
    on_board,
    read_outputs,
    run,
    write_inputs,
)
from tests.exporting.subjects import classifier, convolutions, mixture, quantized
from tests.readers.tflite.test_quantized import products
from tests.support import assert_same, graph_of
from unified_frontend.backends.cpu.rewrites.requantize import integer_requantize
from unified_frontend.ir import ops
from unified_frontend.ir.evaluator import Evaluator

ON_BOARDS = needs("arm-none-eabi-gcc", "qemu-system-arm")
LINUXES = {"armv7": ("arm-linux-gnueabihf", "arm"), "riscv64": ("riscv64-linux-gnu", "riscv64")}


@ON_BOARDS
@pytest.mark.slow
@pytest.mark.parametrize("cpu", BOARDS)
def test_a_board_gives_the_bits_of_litert_within_its_stack(cpu, tmp_path):
    model, (x,), expected = quantized(classifier)
    uf.export(model, tmp_path, target=cpu)
    assert on_board(tmp_path, cpu, "self_test.c") == ["passed"]
    _, stack = measured_on_board(tmp_path, cpu, x)
    assert_same(read_outputs(tmp_path, expected), expected)
    (promised,) = re.findall(r"MODEL_STACK_BYTES (\d+)", (tmp_path / "model.h").read_text())
    assert stack <= int(promised) < 2048
    undefined = run(tmp_path, "arm-none-eabi-nm", "--undefined-only", "model.a")
    allowed = "uf_|__aeabi_mem|__aeabi_uldivmod"  # So it has no allocator, TLS or doubles.
    assert not [x for x in re.findall(r" U (\w+)", undefined) if not re.match(allowed, x)]


@ON_BOARDS
@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("subject", ["int8", "uint8", "floats"])
def test_other_models_on_a_board(cpu, subject, tmp_path):
    model, inputs, expected = mixture() if subject == "floats" else quantized(products, subject)
    uf.export(model, tmp_path, target=cpu)
    outputs = [f"out{i}" for i in range(len(expected))]
    on_board(tmp_path, cpu, "example.c", *write_inputs(tmp_path, inputs), *outputs)
    assert_same(read_outputs(tmp_path, expected), expected)


@needs("qemu-riscv32")
@pytest.mark.slow
def test_riscv32_passes_its_self_test_without_a_c_library(tmp_path):
    uf.export(quantized(classifier)[0], tmp_path, target="riscv32")
    (tmp_path / "start.c").write_text("""#include "model.h"
    void _start(void) {
      bool has_failed = model_self_test();
      __asm__ volatile("mv a0, %0; li a7, 93; ecall" : : "r"(has_failed) : "a0", "a7");
    }""")
    compiler = [sys.executable, "-m", "ziglang", "cc", "-target", "riscv32-freestanding", "-Os"]
    run(tmp_path, *compiler, "-mcpu=generic_rv32+m+c", "start.c", "self_test.c", "model.a")
    run(tmp_path, "qemu-riscv32", "a.out")


@pytest.mark.slow
@pytest.mark.parametrize(
    "target",
    [pytest.param(x, marks=needs(f"{y}-gcc", f"qemu-{z}")) for x, (y, z) in LINUXES.items()],
)
def test_other_linuxes(target, tmp_path):
    (model, inputs, expected), (triple, emulator) = mixture(), LINUXES[target]
    uf.export(model, tmp_path, target=target, threads=2)
    tools = {"compiler": [f"{triple}-gcc", "-static"], "runner": [f"qemu-{emulator}"]}
    assert_same(example(tmp_path, inputs, expected, **tools), expected)


@needs("x86_64-w64-mingw32-gcc", "wine")
@pytest.mark.slow
def test_windows_with_threads(tmp_path, monkeypatch):
    monkeypatch.setenv("WINEPREFIX", os.environ.get("WINEPREFIX", str(tmp_path / "wine")))
    monkeypatch.setenv("WINEDEBUG", "-all")
    tools = {"compiler": ["x86_64-w64-mingw32-gcc", "-static"], "runner": ["wine"]}
    layers, x, layers_give = convolutions()
    for model, inputs, expected in (mixture(), (layers, [x], layers_give)):
        uf.export(model, tmp_path, target="windows-x86-64", threads=3)
        assert_same(example(tmp_path, inputs, expected, **tools), expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "magic"), [("macos-arm64", b"\xcf\xfa\xed\xfe"), ("windows-x86-64", b"MZ")]
)
def test_a_model_is_linked_and_saved_for_another_system(target, magic, tmp_path):
    uf.compile(mixture()[0], target=target, threads=2).save(tmp_path / "saved")
    assert (tmp_path / "saved").read_bytes().startswith(magic)


@needs("cmake", "cc")
@pytest.mark.slow
def test_cmake_builds_a_self_test_that_notices_wrong_weights(tmp_path):
    uf.export(quantized(classifier)[0], tmp_path, name="m")
    library = bytearray((tmp_path / "m.a").read_bytes())
    weights = uf.compile(quantized(classifier)[0], threads=1)._code.library.weights[0].tobytes()

    def self_test():
        run(tmp_path, "cmake", "--build", "build", "--target", "m_self_test")
        return subprocess.run([tmp_path / "build" / "m_self_test"], capture_output=True, text=True)

    run(tmp_path, "cmake", "-B", "build")
    assert self_test().stdout == "passed\n"
    (tmp_path / "m.a").write_bytes(library.replace(weights[:512], bytes(512)))
    (tmp_path / "build" / "m_self_test").unlink()
    assert (failed := self_test()).returncode == 1 and "is wrong" in failed.stdout


def test_requantizing_without_doubles_rounds_as_a_double_would():
    """A scale such as 0.15 lies just under a fraction, and its rounded products are ties."""
    scales = np.float64([0.05, 0.15, 0.3, 0.35, 0.7, 0.5, 1 / 3, 1e-9, 0.999999])
    x = np.int32([*range(-300, 300), 2**31 - 1, -(2**31), 10**9 + 10])[:, None].repeat(9, 1)
    program = graph_of(
        lambda x: ops.requantize(x, scales, ops.Rounding.FLOAT64_AWAY), ("int32", x.shape)
    ).map(integer_requantize)
    assert "float64" not in str(program)
    rounded = np.sign(x) * np.floor(np.abs(x * scales) + 0.5)
    assert_same(Evaluator().run(program.main.body, x), [rounded.astype("int32")])
