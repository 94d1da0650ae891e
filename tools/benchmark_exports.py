"""The benchmark's tables for WebAssembly and for microcontrollers. `benchmark.py` prints them."""

import json
import re
import tempfile
from pathlib import Path

from limits import macs

import unified_frontend as uf
from tests.exporting.programs import in_node, measured_on_board, run, write_inputs
from unified_frontend.sampling import samples

RACE = """
import { createRequire } from "node:module";
const ort = createRequire(job.peer)("onnxruntime-web");
ort.env.wasm.numThreads = 1;
const session = await ort.InferenceSession.create(readFileSync(job.model));
const inputs = stored(job.shapes), feeds = Object.fromEntries(model.inputs.map(({ name, type }) =>
  [name, new ort.Tensor(type, inputs[name].data, inputs[name].dims)]));
model.selfTest();
const best = [Infinity, Infinity];
for (let round = 0; round < 10; round++) {
  for (const [side, call] of [() => model.run(inputs), () => session.run(feeds)].entries()) {
    const start = performance.now();
    await call();
    best[side] = Math.min(best[side], performance.now() - start);
  }
}
console.log(best.join("\\n"));
"""


def in_browsers(models, peer):
    """`peer` is a folder that gets ONNX Runtime Web from npm. Both sides have one thread."""
    run(".", "npm", "install", "--silent", "--prefix", peer, "onnxruntime-web")
    yield "model", "ours, ms", "ONNX Runtime Web, ms", "ratio", "download, over the file's size"
    for path, inputs in models:
        with tempfile.TemporaryDirectory() as name:
            folder, program = Path(name), uf.read(path)
            files = uf.export(program, folder, target="wasm")
            arrays = [*samples.arranged(program.inputs, inputs).values()]
            write_inputs(folder, arrays)
            job = {"peer": f"{peer.resolve()}/", "model": str(path.resolve())}
            job["shapes"] = [x.shape for x in arrays]
            text = f"const job = {json.dumps(job)};{RACE}"
            ours, theirs = map(float, in_node(folder, text, "--no-liftoff")[-2:])
            size = sum(file.stat().st_size for file in files) / path.stat().st_size
        yield path.stem, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}", f"{size:.2f}"


def on_boards(models):
    yield "model", "core", "instructions per MAC", "RAM, bytes", "flash, over the file's size"
    for path, _ in models:
        program = uf.read(path)
        (x,) = samples.arranged(program.inputs, None).values()
        for cpu in ("cortex-m4", "cortex-m55"):
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                uf.export(program, folder, target=cpu)
                instructions, stack = measured_on_board(folder, cpu, x)
                (workspace,) = re.findall(
                    r"WORKSPACE_BYTES (\d+)", (folder / "model.h").read_text()
                )
                ram = int(workspace) + stack + x.nbytes + (folder / "out0").stat().st_size
                totals = run(folder, "arm-none-eabi-size", "-t", "model.a").splitlines()[-1]
            flash = sum(map(int, totals.split()[:2])) / path.stat().st_size
            yield (
                path.stem,
                cpu,
                f"{instructions / macs(program.main.body).total():.2f}",
                f"{ram:,}",
                f"{flash:.2f}",
            )
