"""Runs the functions of a library, on a virtual machine for each calling thread."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm_ffi

from ..errors import AssumptionError, FrontendError, InputError
from ..interop import tvm_runtime
from ..interop.tensors import borrow, copied
from ..ir.types import as_stored
from .inputs import OnDevice
from .library import Library

_SHARE_CORES = -3  # TVM's kSpecifyThreadShareAllCore
_MALLOC, _POOLED = 1, 2  # TVM's allocators. The second keeps a block of each size for ever
_tvm_pool = threading.local()  # TVM has a pool of workers for each calling thread


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def thread_count(threads: int | None) -> int:
    if threads is not None and threads < 1:
        raise FrontendError(f"threads= is {threads}, but must be at least 1")
    return threads or len(usable_cores())


@dataclass(frozen=True)
class RunOptions:
    """What `compile` and `Model.open` take that does not change what is saved."""

    threads: int | None = None
    seed: int | None = None
    outputs_on_device: bool = False


class Machine:
    def __init__(self, library: Library, options: RunOptions) -> None:
        self.library, self.needs_alignment = library, library.interface.needs_alignment
        self.device, self.obstacle = library.platform.device, library.platform.obstacle()
        self.keeps_outputs = options.outputs_on_device and self.device is not None
        self._threads = thread_count(options.threads)
        self._local = threading.local()  # a virtual machine runs one call at a time
        self._mapped = library.file if library.file and library.file.is_mapped else None
        if not self.obstacle:  # a model for another machine can only be saved
            self._module = library.load()
            self.weights = [
                tvm_ffi.Array([*map(self._weight, library.weights)])
            ] * library.interface.takes_weights
            """The last arguments of each entry point."""
            has_pool = self._module.implements_function("uf_start_pool", True)
            if has_pool:
                self._module.get_function("uf_start_pool", True)(self._threads)
            self._uses_tvm_pool = library.interface.is_threaded and not has_pool
            self.virtual_machine()

    def _weight(self, array: Any) -> Any:
        return borrow(array) if self.device is None else copied(borrow(array), self.device)

    def virtual_machine(self) -> Any:
        """This thread's. It fails for a model that was built for another machine."""
        if self.obstacle:
            raise FrontendError(f"the model cannot run here: {self.obstacle}")
        if not hasattr(self._local, "machine"):
            devices = [] if self.device is None else [self.device.dlpack_device_type(), 0, _POOLED]
            machine = self._module["vm_load_executable"]()
            machine["vm_initialization"](*devices, tvm_runtime.CPU.dlpack_device_type(), 0, _MALLOC)
            self._local.machine, self._local.functions = machine, {}
        return self._local.machine

    def tensor(self, array: Any) -> Any:
        """An argument, which may be a view of the array."""
        if isinstance(array, OnDevice):
            return array.as_argument(self.device)
        tensor = borrow(as_stored(np.asarray(array)), aligned=self.needs_alignment)
        return tensor if self.device is None else copied(tensor, self.device)

    def run(self, name: str, arguments: Sequence[Any]) -> Any:
        try:
            function = self._local.functions[name]
        except (AttributeError, KeyError):
            function = self._local.functions[name] = self.virtual_machine()[name]
        if self._uses_tvm_pool and getattr(_tvm_pool, "threads", None) != self._threads:
            cores = list(map(str, usable_cores()))
            tvm_runtime.function("runtime.config_threadpool")(_SHARE_CORES, self._threads, cores)
            _tvm_pool.threads = self._threads
        if self._mapped:
            self._mapped.check_unchanged()
        try:
            return function(*arguments)
        except (RuntimeError, ValueError) as error:
            is_signature = f"ErrorContext(fn={name}, loc=param" in str(error)  # Relax's own check
            if is_signature or str(error).endswith(AssumptionError.ENDINGS):
                raise AssumptionError(str(error)) from None
            if isinstance(error, ValueError):  # what the model's own checks raise
                raise InputError(str(error)) from None
            if "bad_alloc" in str(error):
                raise MemoryError("the call needs more memory than there is") from None
            raise
