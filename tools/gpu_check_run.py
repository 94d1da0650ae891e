"""Checks and times the models that `gpu_check.py` packed beside this file. It needs only NumPy.

Each model runs in a process of its own, since a fault on a GPU spoils every later call.
"""

import ctypes
import statistics
import subprocess
import sys
import timeit
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent
sys.path.insert(0, str(FOLDER / "packages"))


def opened(folder):
    import tvm_ffi

    import unified_frontend as uf

    libraries = FOLDER / "packages" / "tvm" / "lib"
    device = "opencl.so" if (libraries / "opencl.so").exists() else "libtvm_runtime_cuda.so"
    for name in ("libtvm_runtime.so", device):
        ctypes.CDLL(str(libraries / name), ctypes.RTLD_GLOBAL)
    compiled = {path.read_text(): path.with_suffix(".fatbin") for path in folder.glob("*.cu")}
    tvm_ffi.register_global_func(
        "tvm_callback_cuda_compile", lambda source, *_: compiled[source].read_bytes()
    )
    return uf.Model.open(folder / "model.so")


def check(folder):
    """Print the median time of a call, with the copies of its inputs and outputs."""
    model = opened(folder)
    inputs, expected = ([*np.load(folder / f"{x}.npz").values()] for x in ("inputs", "expected"))
    for got, want in zip(model(*inputs), expected, strict=True):
        tolerance = {"float32": 1e-4, "float16": 1e-2}.get(want.dtype.name, 0)
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_allclose(got, want, tolerance, tolerance)
    times = timeit.repeat(lambda: model(*inputs), repeat=9, number=1)
    print(f"right, in {statistics.median(times) * 1e3:.3f} ms")


def main():
    folders, passed = sorted((FOLDER / "models").iterdir()), 0
    for folder in folders:
        print(f"{folder.name:16}", end="", flush=True)
        passed += subprocess.run([sys.executable, __file__, folder], check=False).returncode == 0
    print(f"{passed} of {len(folders)} models are right")
    sys.exit(passed < len(folders))


if __name__ == "__main__":
    check(Path(sys.argv[1])) if sys.argv[1:] else main()
