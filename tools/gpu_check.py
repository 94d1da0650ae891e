"""Packs saved GPU models and their expected outputs into a folder that checks and times them.

    python tools/gpu_check.py FOLDER              # here, with `nvcc` and the `dev` extra
    python3.12 FOLDER/check.py                    # there, with NumPy and an NVIDIA driver

The expected outputs come from each format's own runtime. `--device opencl` packs the same models
for the tests' OpenCL device, which tries the folder on a machine without a GPU.
"""

import argparse
import importlib.metadata
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tvm

sys.path.insert(0, str(Path(__file__).parents[1]))

import unified_frontend as uf
from tests import opencl
from tests.lowering.subjects import SUBJECTS, Subject, from_onnx, normal
from tests.networks import NETWORKS

WHEELS = ["apache-tvm-ffi", "blake3", "ml_dtypes", "typeguard", "typing_extensions"]
"""What `Model.open` imports, besides NumPy."""
CUDA_RUNTIME = "nvidia-cuda-runtime>=13,<14"
ARCHITECTURES = ["compute_75,code=compute_75", "compute_80,code=sm_80", "compute_90,code=sm_90"]
LARGEST_MIB = 50


def subjects():
    yield from ((name, make()) for name, make in SUBJECTS.items())
    for name, network in NETWORKS.items():
        yield name, Subject(network.onnx(), [network.x], [network.function(network.x)])
    text = "g (float[n, 1024] x) => (float[n, 1024] y) { e = Exp (x)  y = Softmax (e) }"
    yield "empty_batch", from_onnx(text, [normal(0, 1024)])
    text = "g (float[n, 2, 2] x) => (float[n, 2, 2] y) { y = MatMul (x, x) }"
    yield "long_batch", from_onnx(text, [normal(70_000, 2, 2)])
    text = "g (float[3, 50000] x) => (float[3, 9] y, int64[3, 9] at) { y, at = TopK (x, k) }"
    yield "top_k", from_onnx(text, [normal(3, 50_000)], k=np.array([9]))
    text = "g (float16[256, 512] x) => (float16[256, 512] y) { y = MatMul (x, w) }"
    x, w = normal(256, 512).astype("float16"), (normal(512, 512) / 23).astype("float16")
    yield "tensor_cores", from_onnx(text, [x], w=w)


def pack_models(folder, target):
    """Without a GPU, TVM saves CUDA as source. So its compiled kernels go beside each model."""
    sources = []
    tvm.register_global_func(
        "tvm_callback_cuda_postproc", lambda code, *_: sources.append(code) or code, override=True
    )
    for name, subject in subjects():
        print("packing", name, flush=True)
        own = folder / name
        own.mkdir(parents=True)
        uf.compile(subject.source, target=target, cache=False).save(own / "model.so")
        np.savez(own / "inputs.npz", *subject.inputs)
        np.savez(own / "expected.npz", *subject.expected)
        for number, source in enumerate(sources):
            (path := own / f"kernels{number}.cu").write_text(source)
            flags = [f"-gencode=arch={architecture}" for architecture in ARCHITECTURES]
            command = ["nvcc", "-fatbin", "-w", *flags, path, "-o", path.with_suffix(".fatbin")]
            subprocess.run(command, check=True)
        sources.clear()


def pack_runtime(folder, device, python):
    """This package, the wheels that it needs, and TVM's runtime without its compiler."""
    wheels = [f"{name}=={importlib.metadata.version(name)}" for name in WHEELS]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    pip += ["--only-binary=:all:", f"--python-version={python}", "--target"]
    subprocess.run([*pip, folder, *wheels], check=True)
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(uf.__file__).parent, folder / "unified_frontend", ignore=ignored)
    (libraries := folder / "tvm" / "lib").mkdir(parents=True)
    (folder / "tvm" / "__init__.py").touch()
    (record := folder / "apache_tvm-0.dist-info").mkdir()  # `Model.open` asks for TVM's version.
    (record / "METADATA").write_text(
        importlib.metadata.distribution("apache-tvm").read_text("METADATA")
    )
    for name in ("libtvm_runtime.so", "libtvm_runtime_cuda.so"):
        shutil.copy(Path(tvm.__file__).parent / "lib" / name, libraries)
    if device == "opencl":
        opencl.build(libraries / "opencl.so")
        return
    with tempfile.TemporaryDirectory() as download:
        subprocess.run([*pip, download, CUDA_RUNTIME], check=True)
        shutil.copy(next(Path(download).rglob("libcudart.so.13")), libraries)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="a folder that does not exist yet")
    parser.add_argument("--device", choices=["cuda", "opencl"], default="cuda")
    parser.add_argument("--python", default="3.12", help="the version that will run the check")
    options = parser.parse_args()
    options.folder.mkdir(parents=True)
    pack_runtime(options.folder / "packages", options.device, options.python)
    pack_models(
        options.folder / "models", opencl.target() if options.device == "opencl" else "cuda"
    )
    shutil.copy(Path(__file__).with_name("gpu_check_run.py"), options.folder / "check.py")
    mib = sum(path.stat().st_size for path in options.folder.rglob("*")) / 2**20
    print(f"{options.folder} has {mib:.0f} MiB")
    sys.exit(f"That is over {LARGEST_MIB} MiB." if mib > LARGEST_MIB else 0)


if __name__ == "__main__":
    main()
