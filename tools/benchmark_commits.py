"""The benchmark's comparison with an earlier commit. `benchmark.py --against` prints it.

Each side is a process that builds the model with its own package, and the two take turns.
"""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from unified_frontend.verification.model_under_test import ModelUnderTest

ROOT = Path(__file__).parents[1]
ROUNDS = 9

WORKER = """
import os, statistics, sys, time
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
import numpy as np, tvm.relax, unified_frontend as uf
inputs, start = [*np.load(sys.argv[2]).values()], time.perf_counter()
model = uf.compile(sys.argv[1], threads=1)
model(*inputs)
print(time.perf_counter() - start, flush=True)
for _ in sys.stdin:
    times = []
    while sum(times) < 0.1:
        start = time.perf_counter()
        model(*inputs)
        times.append(time.perf_counter() - start)
    print(statistics.median(times), flush=True)
"""
"""The program that times a model. It uses only what every release has."""


@contextlib.contextmanager
def worker(package, model, inputs):
    """Give the seconds until the first outputs, and a function that times a few calls."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYTHONPATH": str(package), "XDG_CACHE_HOME": cache}
        command, pipe = [sys.executable, "-P", "-c", WORKER, model, inputs], subprocess.PIPE
        with subprocess.Popen(
            command, env=environment, stdin=pipe, stdout=pipe, bufsize=0
        ) as child:

            def burst():
                child.stdin.write(b"\n")
                return float(child.stdout.readline())

            line = child.stdout.readline()
            yield float(line) if line else None, burst


def against_commit(models, commit):
    yield "model", f"ms at {commit}", "a call now", f"ready at {commit}, s", "ready now"
    with tempfile.TemporaryDirectory() as folder:
        files = subprocess.check_output(["git", "archive", commit, "unified_frontend"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=files, check=True)
        for path, given in models:
            subject, inputs = ModelUnderTest(path, {}), Path(folder, "inputs.npz")
            subject.feed(given)
            np.savez(inputs, *subject.inputs.values())
            with worker(folder, path, inputs) as old, worker(ROOT, path, inputs) as new:
                yield path.stem, *compared(*old, *new)


def compared(old_ready, old, new_ready, new):
    if old_ready is None or new_ready is None:
        return ["fails" if ready is None else "" for ready in (old_ready, new_ready)] * 2
    pairs = [(old(), new()) for _ in range(ROUNDS)]
    before, ratio = (
        statistics.median(x) for x in zip(*((a, b / a) for a, b in pairs), strict=True)
    )
    return f"{before * 1e3:.3g}", f"{ratio:.2f}", f"{old_ready:.1f}", f"{new_ready / old_ready:.2f}"
