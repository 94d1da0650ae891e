"""Runs native code, with one foreign call for each call of a model."""

from __future__ import annotations

import ctypes
import itertools
import math
import struct
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy import ndarray  # Looking it up in each call would show in its time.

from ..errors import AssumptionError
from ..ir import Array, DType, Spec
from ..ir.signature import grouped
from ..ir.types import as_stored
from ..system.memory import aligned_zeros
from . import abi, containers
from .abi import TENSOR_IN_ARRAY, Status
from .engine import Function
from .inputs import OnDevice, checked
from .interface import Signature
from .library import Library, unload
from .outputs import RECYCLED_BYTES, Recycler, lent

_DENSE_AND_ALIGNED = 0x101  # NumPy's flags for that

_OutputType = tuple[tuple[int, ...], DType, Callable[[tuple[int, ...], DType], Array]]
"""An output's shape and dtype, and the function that allocates it."""


class NativeEngine:
    def __init__(self, library: Library, threads: int) -> None:
        self.library, self.state_specs = library, library.interface.state.specs
        self.idle: list[_Context] = []
        """The contexts that no call is using. There are as many as have been in use at once."""
        self.nanoseconds: Array | None = None
        self._code, self._threads = library.load(ctypes.CDLL), min(threads, abi.MOST_THREADS)
        has_pool = threads > 1 and hasattr(self._code, "uf_close_pool")
        self._pool = aligned_zeros(abi.POOL_BYTES) if has_pool else None
        # At exit, another thread may still be in a call.
        weakref.finalize(self, _unload, self._code, self.idle, self._pool).atexit = False

    def function(self, signature: Signature) -> Function:
        return _Function(self, signature, self._code[signature.function]).call

    def initial_state(self, sizes: Mapping[str, int]) -> _State:
        def initial(spec: Spec, offset: int | None) -> Array:
            shape = [sizes.get(n, 0) if isinstance(n, str) else n for n in spec.shape]
            element = as_stored(np.zeros((), spec.dtype))
            array = containers.zeros([*shape, *element.shape], element.dtype)
            if offset is not None:
                array[...] = np.ndarray(array.shape, array.dtype, self.library.weights[0], offset)
            return array

        offsets = self.library.interface.state.initial_offsets
        arrays = [*map(initial, self.state_specs, offsets)]
        return _State(arrays, [array.shape for array in arrays])

    def start_profile(self) -> Array:
        """Return an array to which later calls add the nanoseconds of each of `library.origins`.

        The model must have been built in this process, since a saved one has no origins.
        """
        self.nanoseconds = np.zeros(len(self.library.origins), np.int64)
        for context in self.idle:
            self._profile(context.fields)
        return self.nanoseconds

    def new_context(self) -> _Context:
        context = _Context(self.library, self._threads)
        context.fields.pool = None if self._pool is None else self._pool.ctypes.data
        context.fields.is_interrupted = ctypes.cast(self._code.uf_poll_at_times, ctypes.c_void_p)
        self._profile(context.fields)
        return context

    def _profile(self, fields: abi.Context) -> None:
        if self.nanoseconds is not None:
            fields.nanoseconds = self.nanoseconds.ctypes.data
            fields.after_kernel = ctypes.cast(self._code.uf_time_kernel, ctypes.c_void_p)


def _unload(code: ctypes.CDLL, contexts: Sequence[_Context], pool: Array | None) -> None:
    for context in contexts:
        code.uf_free_memory(context.pointer)
    if pool is not None:
        code.uf_close_pool(pool.ctypes)
    unload(code)


class _Context:
    def __init__(self, library: Library, threads: int) -> None:
        outputs = [entry.native_outputs for entry in library.interface.entries]
        self.shapes = (ctypes.c_int64 * max(sum(len(x.shape) for x in each) for each in outputs))()
        self.results = (abi.Result * max(map(len, outputs)))()
        for result in self.results:
            result.most_bytes = 2**63 - 1
        self.raised: list[BaseException] = []
        self._threads = aligned_zeros((1 + threads) * abi.THREAD_BYTES)
        self.fields = abi.Context(
            weights=library.weights[0].ctypes.data,
            allocate=abi.ALLOCATE,
            free=abi.FREE,
            threads=self._threads.ctypes.data,
            thread_count=threads,
            shapes=self.shapes,
            results=self.results,
            poll=abi.Poll(_signal_watcher(self.raised).__next__),
        )
        self.pointer = ctypes.byref(self.fields)


def _signal_watcher(raised: list[BaseException]) -> Iterator[bool]:
    """Let Python run its signal handlers, and yield whether one has raised an exception.

    They run as soon as Python does. Only a generator is already inside its `try` by then.
    """
    while True:
        try:
            yield from (bool(raised) for _ in itertools.repeat(None))
        except GeneratorExit:
            return
        except BaseException as error:
            raised.append(error)


class _State:
    """The `Tensors` of native code, which updates their data and shapes once nothing can fail."""

    def __init__(self, buffers: Sequence[Array], shapes: Sequence[Sequence[int]]) -> None:
        """A buffer may be larger than its shape needs."""
        self._buffers = buffers
        self._shapes = [(ctypes.c_int64 * len(shape))(*shape) for shape in shapes]
        self._fields = (abi.State * len(buffers))(
            *(
                abi.State(buffer.ctypes.data, ctypes.addressof(shape), buffer.nbytes)
                for buffer, shape in zip(buffers, self._shapes, strict=True)
            )
        )
        self.pointer = ctypes.byref(self._fields)

    def shape(self, position: int) -> tuple[int, ...]:
        return tuple(self._shapes[position])

    def array(self, position: int) -> Array:
        shape = self.shape(position)
        return self._buffers[position].reshape(-1)[: math.prod(shape)].reshape(shape)

    def replaced(self, arrays: Mapping[int, Array]) -> _State:
        shapes = [arrays[i].shape if i in arrays else x[:] for i, x in enumerate(self._shapes)]
        return _State([arrays.get(i, x) for i, x in enumerate(self._buffers)], shapes)

    def enlarge(self) -> None:
        """Give each tensor twice the bytes that the last call wanted, if it has too few."""
        buffers = [*self._buffers]
        for i, (fields, old) in enumerate(zip(self._fields, self._buffers, strict=True)):
            if fields.wanted_bytes > fields.bytes:
                buffers[i] = containers.zeros([2 * fields.wanted_bytes // old.itemsize], old.dtype)
                buffers[i][: old.size] = old.reshape(-1)
        self.__dict__ = _State(buffers, [shape[:] for shape in self._shapes]).__dict__


class _Function:
    def __init__(self, engine: NativeEngine, signature: Signature, code: Any) -> None:
        self._engine, self._signature, self._code = engine, signature, code
        outputs = signature.native_outputs
        self._starts = [*itertools.accumulate((len(x.shape) for x in outputs), initial=0)]
        self._given = [i for i, x in enumerate(outputs) if not x.is_result]
        self._recyclers = [Recycler() for _ in self._given]
        self._first_types = self._with_shapes(lambda i: tuple(n or 0 for n in outputs[i].shape))
        self._types = self._first_types
        """The shapes and dtypes that the outputs had last, which the next call tries first."""
        self._results = [(i, np.dtype(x.dtype)) for i, x in enumerate(outputs) if x.is_result]
        self._input_dtypes = [spec.dtype for spec in signature.inputs]
        self._takes_arrays = all(map(containers.is_plain, signature.inputs))
        self._gives_arrays = all(map(containers.is_plain, signature.outputs))
        count = sum(spec.part_count for spec in signature.inputs) + len(self._given)
        self._pack = struct.Struct(f"{count}P").pack

    def _with_shapes(self, shape_of: Callable[[int], tuple[int, ...]]) -> list[_OutputType]:
        types = list[_OutputType]()
        for i, recycler in zip(self._given, self._recyclers, strict=True):
            shape, dtype = shape_of(i), np.dtype(self._signature.native_outputs[i].dtype)
            is_large = math.prod(shape) * dtype.itemsize >= RECYCLED_BYTES
            types.append((shape, dtype, recycler.empty if is_large else np.empty))
        return types

    def call(self, inputs: Sequence[Any], state: _State | None, seed: int) -> tuple[Any, ...]:
        """Run the model. Loops are spelled out: a comprehension costs as much as a small model."""
        tensors = inputs if self._are_ready(inputs) else self._converted(inputs)
        idle = self._engine.idle
        try:
            context = idle.pop()
        except IndexError:
            context = self._engine.new_context()
        try:
            if self._signature.is_seeded:
                context.fields.seed = seed
            while True:
                outputs, addresses = [], []
                for x in tensors:
                    addresses.append(id(x) + TENSOR_IN_ARRAY)
                for shape, dtype, empty in self._types:
                    outputs.append(x := empty(shape, dtype))
                    addresses.append(id(x) + TENSOR_IN_ARRAY)
                try:
                    status = self._code(
                        context.pointer, self._pack(*addresses), state and state.pointer
                    )
                finally:  # A signal's handler may raise an exception as soon as the call returns.
                    if self._results:
                        self._add_results(outputs, context)
                if not status:
                    break
                self._mend(Status(status), context, inputs, state)
        except MemoryError:
            self._types = self._first_types  # Or the next call would try the same.
            raise MemoryError("the call needs more memory than there is") from None
        finally:
            idle.append(context)
        if self._gives_arrays:
            return tuple(outputs)
        return tuple(
            itertools.starmap(containers.output, grouped(self._signature.outputs, outputs))
        )

    def _are_ready(self, inputs: Sequence[Any]) -> bool:
        """Whether the code can read the inputs as they are. It checks their shapes itself."""
        dtypes = iter(self._input_dtypes)
        for x in inputs:
            if type(x) is not ndarray or x.dtype != next(dtypes):
                return False
            if x.flags.num & _DENSE_AND_ALIGNED != _DENSE_AND_ALIGNED:
                return False
        return self._takes_arrays

    def _converted(self, inputs: Sequence[Any]) -> list[Array]:
        pairs = zip(self._signature.inputs, inputs, strict=True)
        parts = (part for spec, value in pairs for part in containers.tensors_of(spec, value))
        return [
            x.as_argument(None)
            if isinstance(x, OnDevice)
            else np.require(as_stored(x), None, ["C", "A", "E"])
            for x in parts
        ]

    def _shape(self, position: int, context: _Context) -> tuple[int, ...]:
        shape, start = self._signature.native_outputs[position].shape, self._starts[position]
        sizes = context.shapes[start : start + len(shape)]
        return tuple([max(new, 0) if n is None else n for n, new in zip(shape, sizes, strict=True)])

    def _add_results(self, outputs: list[Array], context: _Context) -> None:
        if not context.results[0].allocation:
            return
        results = [(x.data, x.allocation) for x in context.results[: len(self._results)]]
        context.results[0].allocation = None
        for (position, dtype), (data, allocation) in zip(self._results, results, strict=True):
            shape = self._shape(position, context)
            outputs.insert(position, lent(data, shape, dtype, abi.free, allocation))

    def _mend(
        self, status: Status, context: _Context, inputs: Sequence[Any], state: _State | None
    ) -> None:
        """Provide what the call lacked, or else raise its error."""
        match status:
            case Status.WRONG_OUTPUT:
                self._types = self._with_shapes(lambda i: self._shape(i, context))
            case Status.NO_ROOM if state:
                state.enlarge()
            case Status.FAILED_CHECK:
                raise self._engine.library.interface.failures[context.fields.failed_check].error()
            case Status.WRONG_INPUT:
                for spec, value in zip(self._signature.inputs, inputs, strict=True):
                    if spec.part_count == 1:
                        checked(spec, value)
                raise AssumptionError("the shapes of the inputs do not fit each other")
            case Status.INTERRUPTED:
                raise context.raised.pop()
            case _:
                raise MemoryError
