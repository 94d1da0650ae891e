"""Builds and runs programs around an export: in C, on an emulated board, and under Node."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]

BOARDS = {
    "cortex-m4": ("mps2-an386", 0, 0x1000, 0x20000000),
    "cortex-m7": ("mps2-an500", 0, 0x1000, 0x20000000),
    "cortex-m33": ("mps2-an505", 0x10000000, 0x10001000, 0x38000000),
    "cortex-m55": ("mps3-an547", 0, 0x1000000, 0x20000000),
}
"""QEMU's name for each, and the addresses of its vector table, its code and its data."""

_CALLS = """
import { readFileSync, writeFileSync } from "node:fs";
import { load } from "./model.mjs";
const model = await load();
const tensor = (array, dims, data) => ({ dims, data: array.from(data) });
const stored = (shapes) => Object.fromEntries(model.inputs.map(({ name, array }, i) => {
  const data = new globalThis[array](new Uint8Array(readFileSync(`in${i}`)).buffer);
  return [name, { data, dims: shapes[i] }];
}));
"""


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"it needs {', '.join(missing)}")


def run(folder, *command):
    options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL, "timeout": 600}
    done = subprocess.run(command, cwd=folder, check=False, **options)
    assert done.returncode == 0, done.stderr + done.stdout
    return done.stdout


def write_inputs(folder, inputs):
    for i, x in enumerate(inputs):
        x.tofile(folder / f"in{i}")
    return [f"in{i}" for i in range(len(inputs))]


def read_outputs(folder, like):
    return [np.fromfile(folder / f"out{i}", y.dtype).reshape(y.shape) for i, y in enumerate(like)]


def example(folder, inputs, like, *sizes, compiler=("cc",), runner=()):
    """The outputs of `example.c`, in the types and shapes of `like`. The self-test must pass."""
    for source in ("self_test.c", "example.c"):
        options = ["-std=c99", "-o", "a.out", "-lm", "-lpthread"]
        run(folder, *compiler, *STRICT, source, "model.a", *options)
        if source == "self_test.c":
            assert run(folder, *runner, "./a.out").split() == ["passed"]
    outputs = [f"out{i}" for i in range(len(like))]
    run(folder, *runner, "./a.out", *write_inputs(folder, inputs), *outputs, *sizes)
    return read_outputs(folder, like)


def program(folder, text, *libraries):
    (folder / "main.c").write_text("#include <stdio.h>\n#include <stdlib.h>\n" + text)
    run(folder, "cc", "main.c", *(libraries or ["model.a"]), "-lm", "-lpthread")
    return run(folder, "./a.out").split()


def on_board(folder, cpu, source, *arguments, options=()):
    """Link a C file as firmware, and give what it prints. QEMU lends it this folder's files."""
    board, vectors, code, data = BOARDS[cpu]
    layout = f"-Wl,--section-start=.vectors={vectors:#x},-Ttext-segment={code:#x},-Tdata={data:#x}"
    compiler = ["arm-none-eabi-gcc", f"-mcpu={cpu}", "-mfloat-abi=hard", "--specs=rdimon.specs"]
    files = [Path(__file__).with_name("firmware.c"), source, "model.a", "-lm"]
    run(folder, *compiler, "-O1", f"-DSTACK={data + 0x70000}", *options, *files, layout)
    emulator = ["qemu-system-arm", "-M", board, "-nographic", "-icount", "shift=0", "-nic", "none"]
    semihosting = ",".join(["enable=on", *(f"arg={x}" for x in ("a.out", *arguments))])
    return run(folder, *emulator, "-semihosting-config", semihosting, "-kernel", "a.out").split()


def measured_on_board(folder, cpu, x):
    """The instructions and the stack of one call, for a model with one input and one output."""
    files, options = [*write_inputs(folder, [x]), "out0"], ["-DMEASURE", "-Wl,--wrap=model_run"]
    return [*map(int, on_board(folder, cpu, "example.c", *files, options=options))]


def in_node(folder, text, *options):
    """Run JavaScript that has the loaded `model`, and give the lines that it prints."""
    (folder / "main.mjs").write_text(_CALLS + text)
    return run(folder, "node", *options, "main.mjs").splitlines()


def as_webassembly(folder, inputs, like):
    """The outputs under Node, in the types of `like`. The self-test must pass."""
    write_inputs(folder, inputs)
    text = f"""
    model.selfTest();
    const outputs = await model.run(stored({json.dumps([x.shape for x in inputs])}));
    model.outputs.forEach(({{ name }}, i) => writeFileSync(`out${{i}}`, outputs[name].data));
    console.log(JSON.stringify(model.outputs.map(({{ name }}) => outputs[name].dims)));"""
    assert json.loads(*in_node(folder, text)) == [list(y.shape) for y in like]
    return read_outputs(folder, like)
