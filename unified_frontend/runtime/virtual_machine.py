"""Runs a library on TVM's virtual machine: a model for a GPU, or a file of format 1 or 4."""

from __future__ import annotations

import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tvm_ffi

from ..errors import CHECK_KIND, AssumptionError, InputError
from ..interop import tvm_runtime
from ..interop.tensors import borrow, copied, to_array
from ..ir import Array, Spec
from ..ir.types import as_stored
from . import containers
from .engine import Function
from .inputs import OnDevice, disagreements
from .interface import Signature
from .library import Library

_SHARE_CORES = -3  # TVM's kSpecifyThreadShareAllCore
_MALLOC, _POOLED = 1, 2  # These are TVM's allocators. The second keeps every block for ever.


class VmEngine:
    def __init__(self, library: Library, threads: int, outputs_on_device: bool) -> None:
        self._interface, self._threads = library.interface, threads
        kind = library.platform.device_type
        self._device = None if kind is None else tvm_ffi.device(kind, 0)
        self._keeps_outputs = outputs_on_device and kind is not None
        self._local = threading.local()  # A virtual machine runs one call at a time.
        if library.platform.target["kind"] == "cuda":
            tvm_runtime.ensure_cuda_compiler()
        load = tvm_runtime.function("ffi.Module.load_from_file.so")
        self._module = library.load(lambda path: load(path, "so"))
        weights = tvm_ffi.Array([self._on_device(borrow(x)) for x in library.weights])
        self._weights = [weights] if self._interface.takes_weights else []
        has_own_pool = self._module.implements_function("uf_start_pool", True)
        if has_own_pool:
            self._module.get_function("uf_start_pool", True)(threads)
        self._uses_tvm_pool = self._interface.has_parallel_loops and not has_own_pool

    @functools.cached_property
    def state_specs(self) -> Sequence[Spec]:
        """Files of earlier formats do not describe a model's own variables."""
        layout = self._interface.state
        count = layout.count - len(layout.specs)
        unnamed = map(self.initial_state({}).array, range(count)) if count else ()
        variables = (Spec(f"variable_{i}", x.dtype, x.shape) for i, x in enumerate(unnamed))
        return (*variables, *layout.specs)

    def function(self, signature: Signature) -> Function:
        return functools.partial(self._call, signature)

    def initial_state(self, sizes: Mapping[str, int]) -> _State:
        given = [sizes.get(name, 0) for name in self._interface.state.shared_sizes]
        arguments, results = [tvm_ffi.Shape(given)] if given else [], list[Any]()
        self._run("initial_state", arguments, results.extend)
        return _State([*map(copied, results[0])], self._tensor)

    def _call(
        self, signature: Signature, inputs: Sequence[Any], state: _State | None, seed: int
    ) -> tuple[Any, ...]:
        arguments = [*map(self._argument, signature.inputs, inputs)]
        old = state.tensors if state else []
        key = [self._tensor(np.array(seed, np.uint64))] if signature.is_seeded else []
        count, results = len(signature.outputs), list[Any]()

        def commit(call: Any) -> None:
            """No signal handler can run between the call and `extend`, so the state stays whole."""
            try:
                results.extend(call)
            finally:
                if results:
                    results[:] = results[0] if count + len(old) != 1 else results
                    if state:
                        state.tensors = [*map(self._own_state, old, results[count:])]

        try:
            self._run(signature.function, [*arguments, *old, *key, *self._weights], commit)
        except (RuntimeError, ValueError) as error:
            specs = (*signature.inputs, *self.state_specs)
            raise self._translated(error, zip(specs, (*arguments, *old), strict=False)) from None
        outputs = tuple(map(self._output, signature.outputs, results))
        if self._keeps_outputs:  # A consumer on another stream must find them finished.
            tvm_runtime.synchronize(self._device)
        return outputs

    def _run(self, name: str, arguments: Sequence[Any], consume: Callable[[Any], None]) -> None:
        """`consume` gets an iterator, whose one step makes the call."""

        def run() -> None:
            if self._uses_tvm_pool:
                _configure_tvm_pool(self._threads, os.getpid())
            consume(itertools.starmap(self._function(name), [arguments]))

        if self._uses_tvm_pool:
            _thread_for_tvm_pool(os.getpid()).submit(run).result()
        else:
            run()

    def _translated(self, error: Exception, arguments: Iterable[tuple[Spec, Any]]) -> Exception:
        kind = getattr(getattr(error, "__tvm_ffi_error__", None), "kind", "")
        if kind.startswith(CHECK_KIND):
            return self._interface.failures[int(kind.removeprefix(CHECK_KIND))].error()
        if disagreements({x: y.shape[: len(x.shape)] for x, y in arguments if x.part_count == 1}):
            return AssumptionError(str(error))
        if isinstance(error, ValueError):  # In format 4, only its message tells a check.
            known = (x for x in self._interface.failures if x.message == str(error))
            return next((failure.error() for failure in known), InputError(str(error)))
        return error

    def _function(self, name: str) -> Any:
        if not hasattr(self._local, "machine"):
            device, host = self._device, [tvm_runtime.CPU.dlpack_device_type(), 0, _MALLOC]
            machine = self._module["vm_load_executable"]()
            devices = [] if device is None else [device.dlpack_device_type(), 0, _POOLED]
            machine["vm_initialization"](*devices, *host)
            self._local.machine, self._local.functions = machine, {}
        if name not in self._local.functions:
            self._local.functions[name] = self._local.machine[name]
        return self._local.functions[name]

    def _on_device(self, tensor: Any) -> Any:
        return tensor if self._device is None else copied(tensor, self._device)

    def _tensor(self, array: Array | OnDevice) -> Any:
        """Make an argument, which may be a view of the array."""
        if isinstance(array, OnDevice):
            return array.as_argument(self._device)
        stored = as_stored(np.asarray(array))
        return self._on_device(borrow(stored, aligned=self._interface.needs_alignment))

    def _argument(self, spec: Spec, value: Any) -> Any:
        tensors = [*map(self._tensor, containers.tensors_of(spec, value))]
        return tensors if spec.part_count > 1 else tensors[0]

    def _owned(self, tensor: Any) -> Any:
        """TVM's own build may give a view of an input, a weight or another result."""
        return copied(tensor) if self._interface.needs_alignment else tensor

    def _own_state(self, old: Any, new: Any) -> Any:
        is_same = new.data_ptr() == old.data_ptr() and new.shape == old.shape
        return old if is_same else self._owned(new)

    def _output(self, spec: Spec, result: Any) -> Any:
        if self._keeps_outputs and spec.part_count == 1:
            return self._owned(result)
        parts = result if spec.part_count > 1 else [result]
        parts = parts if self._device else map(self._owned, parts)  # Else `to_array` copies them.
        return containers.output(spec, [*map(to_array, parts)])


class _State:
    """The `Tensors` of TVM's virtual machine, which may be on a device."""

    def __init__(self, tensors: Sequence[Any], as_tensor: Callable[[Array], Any]) -> None:
        self.tensors, self._as_tensor = tensors, as_tensor

    def shape(self, position: int) -> tuple[int, ...]:
        return tuple(self.tensors[position].shape)

    def array(self, position: int) -> Array:
        return to_array(self.tensors[position])

    def replaced(self, arrays: Mapping[int, Array]) -> _State:
        new = {position: self._as_tensor(array) for position, array in arrays.items()}
        return _State([new.get(i, x) for i, x in enumerate(self.tensors)], self._as_tensor)


@functools.cache
def _thread_for_tvm_pool(process: int) -> ThreadPoolExecutor:
    """TVM has a pool for each calling thread, and a forked child would wait for its parent's."""
    return ThreadPoolExecutor(1)


@functools.lru_cache(maxsize=1)
def _configure_tvm_pool(threads: int, process: int) -> None:
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(threads)
    tvm_runtime.function("runtime.config_threadpool")(_SHARE_CORES, threads, [*map(str, cores)])
