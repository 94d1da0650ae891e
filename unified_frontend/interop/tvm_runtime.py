"""TVM's runtime library, without `import tvm`, which would load its compiler too."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.util
from pathlib import Path
from typing import Any

import tvm_ffi

CPU = tvm_ffi.device("cpu", 0)


@functools.cache
def function(name: str) -> Any:
    _load()
    return tvm_ffi.get_global_func(name)


@functools.cache
def _load() -> None:
    package = importlib.util.find_spec("tvm")
    folder = Path(package.origin if package and package.origin else "").with_name("lib")
    if not (folder / "libtvm_runtime.so").exists():  # another system, or a build from source
        importlib.import_module("tvm")
        return
    ctypes.CDLL(str(folder / "libtvm_runtime.so"), ctypes.RTLD_GLOBAL)
    with contextlib.suppress(OSError):  # it loads only beside a driver
        ctypes.CDLL(str(folder / "libtvm_runtime_cuda.so"))


def has_device(device_type: int) -> bool:
    exists = 0  # the attribute's number
    return bool(function("runtime.GetDeviceAttr")(device_type, 0, exists))


def synchronize(device: Any) -> None:
    """Wait until the device has done all that the default stream holds."""
    function("runtime.Device_StreamSync")(device, 0)


def ensure_cuda_compiler() -> None:
    """A CUDA model that was built without a GPU holds source, which TVM's Python has to compile."""
    if not tvm_ffi.get_global_func("tvm_callback_cuda_compile", allow_missing=True):
        importlib.import_module("tvm")
