"""An OpenCL device for TVM, so that GPU code runs on a machine without a GPU.

It needs `apt-get install pocl-opencl-icd ocl-icd-opencl-dev g++`. PoCL runs work groups, barriers
and local memory as a GPU does, on the CPU, and `device.cc` adds CUDA's limits. Its times say
nothing of a GPU's.
"""

import ctypes
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import tvm
import tvm_ffi

_NEEDED = (Path("/etc/OpenCL/vendors/pocl.icd"), Path("/usr/include/CL/cl.h"))

needed = pytest.mark.skipif(
    not (all(path.exists() for path in _NEEDED) and shutil.which("g++")), reason="it needs PoCL"
)


def build(library):
    """Compile `device.cc` against the headers that TVM's wheels ship."""
    homes = [Path(package.__file__).parent for package in (tvm, tvm_ffi)]
    flags = [flag for home in homes for flag in (f"-I{home}/include", f"-L{home}/lib")]
    source, links = Path(__file__).with_name("device.cc"), ["OpenCL", "tvm_runtime", "tvm_ffi"]
    command = ["g++", "-std=c++17", "-shared", "-fPIC", source, "-o", library, *flags]
    subprocess.run([*command, *(f"-l{name}" for name in links)], check=True)


@functools.cache
def target():
    """Load the device, after which `tvm.opencl()` exists."""
    with tempfile.TemporaryDirectory() as folder:
        build(library := Path(folder, "device.so"))
        ctypes.CDLL(str(library))
    limits = {"max_num_threads": 1024, "max_threads_per_block": 1024}
    limits["max_shared_memory_per_block"] = 49152
    return tvm.target.Target({"kind": "opencl", "host": "llvm", **limits})


def launches():
    return tvm.get_global_func("opencl.counts")()[0]


def downloads():
    """The copies back to the host so far, each of which stalls a GPU."""
    return tvm.get_global_func("opencl.counts")()[1]
