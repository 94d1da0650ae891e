"""Prints the tables of docs/performance.md, and draws its chart.

    pip install ".[verify]" huggingface_hub matplotlib openvino torch timm transformers
    python tools/benchmark.py [speed] [pytorch] [imports] [growth] [call] [web] [boards]
    python tools/benchmark.py --against COMMIT      # each model's times, over those at a commit

Each measurement has a process of its own, which is held to as many cores as it has threads, and
has imported the libraries before the clock starts. It needs Linux, `cc` and an idle machine.
`web` needs Node and npm, and `boards` needs `arm-none-eabi-gcc` and `qemu-system-arm`.
"""

import argparse
import gc
import importlib
import math
import multiprocessing
import os
import re
import sys
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

import unified_frontend as uf
from tests.readers import models as synthetic
from unified_frontend.verification import timing
from unified_frontend.verification.model_under_test import ModelUnderTest

RUNTIMES = {".onnx": "ONNX Runtime", ".tflite": "LiteRT", ".mlirbc": "XLA"}


def enter(threads):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    for name in ("tvm.relax.frontend.onnx", "tvm.relax.frontend.tflite", "jaxlib.mlir.ir"):
        importlib.import_module(name)


def apart(function, *arguments, threads=1):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), enter, [threads]) as pool:
        return pool.submit(function, *arguments).result()


def seconds(action, repeat=1, timer=time.perf_counter):
    return min(timeit.repeat(action, gc.enable, timer, repeat=repeat, number=1))


def models(options, suffixes=RUNTIMES, among=""):
    """The files of these formats, which are made once, and their inputs."""
    from benchmark_models import MODELS, stored

    for name in MODELS:
        if Path(name).suffix in suffixes and all(
            re.search(x, name) for x in (among, options.match)
        ):
            yield stored(options.folder, name)


def subject_of(path, inputs):
    subject = ModelUnderTest(path, {})
    subject.feed(inputs)
    return subject


def race(path, inputs, threads):
    result, _ = timing.race(subject_of(path, inputs), threads, 1.5)
    return result.seconds, result.native.seconds


def against_openvino(path, inputs):
    """Race OpenVINO in float32, not its default bfloat16. Return None if it refuses the model."""
    import openvino

    arrays, model = (
        [*subject_of(path, inputs).inputs.values()],
        uf.compile(path, threads=1, cache=False),
    )
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    try:
        request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    except RuntimeError:
        return None
    runs = [lambda: model(*arrays), lambda: request.infer(arrays, share_inputs=True)]
    return np.divide(*timing.medians(runs, 1.5))


def stock_load(path):
    import onnx
    import tflite
    from tvm.relax import frontend

    if path.suffix == ".onnx":
        return frontend.onnx.from_onnx(onnx.load(path))
    if path.suffix == ".tflite":
        return frontend.tflite.from_tflite(tflite.Model.GetRootAs(path.read_bytes(), 0))
    return importlib.import_module("tvm.relax.frontend.stablehlo").from_stablehlo(path.read_bytes())


def ready(path, inputs):
    arrays = subject_of(path, inputs).inputs.values()
    return seconds(lambda: uf.compile(path, cache=False)(*arrays))


def limit_of(path, inputs):
    from limits import limit

    return limit(subject_of(path, inputs).read_for_inputs(None))


def speed(options):
    yield (
        "model",
        "runtime",
        "its ms",
        "ours",
        "2 threads",
        "over OpenVINO",
        "of its limit",
        "ready in s",
    )
    ratios = {}
    for path, inputs in models(options):
        ours, native = apart(race, path, inputs, 1)
        threaded = np.divide(*apart(race, path, inputs, 2, threads=2))
        ratios[path] = ours / native
        other = None if path.suffix == ".mlirbc" else apart(against_openvino, path, inputs)
        least, bound = apart(limit_of, path, inputs)
        yield (
            *(path.stem, RUNTIMES[path.suffix], f"{native * 1e3:.3g}"),
            *(f"{ours / native:.2f}", f"{threaded:.2f}"),
            f"{other:.2f}" if other else "",
            "" if math.isnan(least) else f"{least / ours:.0%}{' of memory' * (bound == 'memory')}",
            f"{apart(ready, path, inputs):.1f}",
        )
    if options.chart:
        draw(ratios, options.chart)


def against_pytorch(path):
    """The seconds of a call: ours, the eager module's, and that of `torch.compile`."""
    import torch
    from exported_models import module_and_input

    torch.set_num_threads(1)
    module, x = module_and_input(path.stem)
    model, compiled = uf.compile(path, threads=1, cache=False), torch.compile(module)
    with torch.inference_mode():
        np.testing.assert_allclose(model(x)[0], compiled(x), rtol=1e-3, atol=1e-3)
        return timing.medians(
            [partial(model, x.numpy()), partial(module, x), partial(compiled, x)], 1.5
        )


def pytorch(options):
    yield "model", "eager ms", "ours", "`torch.compile`", "ready in s"
    for path, inputs in models(options, [".pt2"]):
        ours, eager, compiled = apart(against_pytorch, path)
        ratios = (f"{ratio:.2f}" for ratio in (ours / eager, compiled / eager))
        yield path.stem, f"{eager * 1e3:.3g}", *ratios, f"{apart(ready, path, inputs):.1f}"


def draw(ratios, target):
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart"})
    figure, axes = pyplot.subplots(figsize=(7.5, 5.5), layout="constrained")
    for suffix, runtime in RUNTIMES.items():
        bars = {path.stem: ratio for path, ratio in ratios.items() if path.suffix == suffix}
        axes.bar_label(axes.barh(list(bars), bars.values(), label=runtime), fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.margins(0.1, 0.02)
    axes.set_xlabel("time over that of the model's own runtime, on one thread; lower is faster")
    figure.legend(title="against", loc="outside upper right", ncols=3, frameon=False)
    figure.savefig(target, metadata={"Date": None, "Creator": None})


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def importing(load, path, repeat):
    """The CPU time, and by how many megabytes the memory peaked. None if TVM's frontend fails."""
    before, once = megabytes("VmRSS"), partial(seconds, lambda: load(path), timer=time.process_time)
    try:
        first, peak = once(), megabytes("VmHWM") - before
    except Exception:
        if load is stock_load:
            return None
        raise
    return min([first, *(once() for _ in range(repeat - 1))]), peak


def imports(options):
    yield "model", "file MB", "`load` s", "TVM's s", "`load` MB", "TVM's MB"
    for path, _ in models(options):
        ours, stock = (apart(importing, load, path, 3) for load in (uf.load, stock_load))
        times = (f"{row[0]:.3f}" if row else "fails" for row in (ours, stock))
        peaks = (f"{row[1]:.0f}" if row else "" for row in (ours, stock))
        yield path.stem, f"{path.stat().st_size / 1e6:.3g}", *times, *peaks


def growth(options):
    yield "`load` of", *synthetic.FORMATS
    path = options.folder / "synthetic"
    for title, make, size in [
        ("10,000 nodes", synthetic.chain, 10_000),
        ("100,000 nodes", synthetic.chain, 100_000),
        ("100 MB of weights", synthetic.layers, 24),
        ("1 GB of weights", synthetic.layers, 240),
    ]:
        cells = []
        for format in synthetic.FORMATS:
            path.write_bytes(make(format, size))
            cells.append("{:.2f} s, {:,.0f} MB".format(*apart(importing, uf.load, path, 1)))
        yield title, *cells
    path.unlink()


def smallest_call():
    model, x = uf.compile(synthetic.chain("onnx", 2)), np.ones(4, np.float32)
    return min(timeit.repeat(lambda: model(x), number=10_000)) / 10_000


def call(_):
    yield "model", "µs a call"
    yield "two operators on four numbers", f"{apart(smallest_call) * 1e6:.1f}"


def web(options):
    from benchmark_exports import in_browsers

    return in_browsers(models(options, [".onnx"], "MiniLM"), options.folder / "web")


def boards(options):
    from benchmark_exports import on_boards

    return on_boards(models(options, [".tflite"], "Keyword|Autoencoder"))


def against(options):
    from benchmark_commits import against_commit

    return against_commit(models(options), options.against)


def main():
    tables = {
        table.__name__: table for table in (speed, pytorch, imports, growth, call, web, boards)
    }
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(tables)}; by default all")
    parser.add_argument("--match", default="", help="a regular expression for the models' names")
    parser.add_argument("--folder", type=Path, default=Path("build/benchmark"))
    parser.add_argument("--chart", type=Path, help="where `speed` draws its chart")
    parser.add_argument("--against", metavar="COMMIT", help="only compare with this commit")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for table in [against] if options.against else map(tables.get, options.tables or tables):
        for number, row in enumerate(table(options)):
            print("|", " | ".join(row), "|", flush=True)
            if number == 0:
                print("| --- " * len(row) + "|")
        print()


if __name__ == "__main__":
    main()
