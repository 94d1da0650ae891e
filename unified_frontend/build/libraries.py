"""Builds a program into the `Library` that a `Model` runs: native code, or TVM's for a GPU."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import lowering, native, passes, plan
from ..backends.gpu import GpuBackend
from ..errors import FrontendError
from ..ir import Program
from ..runtime import Interface, Library
from ..runtime.interface import NativeOutput
from ..system import progress
from . import toolchain
from .cache import Store
from .native_code import NativeCode
from .targets import Target

_ROOM = 2**24  # The objects of TVM's executable may take this many bytes.


def for_cpu(program: Program, target: Target, store: Store | None, *, threaded: bool) -> Library:
    code = NativeCode(program, target, store, threaded=threaded, prefix="uf")
    linked = toolchain.shared_library(target, code.objects(code.entry_source()))
    progress.step("Packing weights")
    weights = code.weights.load()
    interface = Interface.of(
        code.program,
        code.failures,
        functions=[(entry.symbol, _outputs(entry)) for entry in code.entries],
        initial_offsets=code.initial_offsets,
    )
    return Library(interface, target.platform, linked, [weights], origins=code.entries[0].origins)


def _outputs(entry: native.Entry) -> tuple[NativeOutput, ...]:
    return tuple(
        NativeOutput(
            x.dtype.name,
            tuple(size if isinstance(size, int) else None for size in x.shape),
            is_result=x in entry.plan.results,
        )
        for x in entry.plan.outputs
    )


def for_device(program: Program, target: Target) -> Library:
    # No library takes attention whole here, and DLight schedules its parts much better.
    backend = GpuBackend(target.tvm, keeps_attention=False)
    program, apart = backend.prepare(program, passes.FOR_SESSIONS), lowering.Apart()
    module = lowering.lower(program, lambda x: plan.plan_calls(x, owns_state=True), backend, apart)
    progress.step("Compiling")
    executable = backend.build(module)
    interface = Interface.of(program, [*apart.failures], takes_weights=True)
    progress.step("Writing machine code")
    return Library(interface, target.platform, _linked(executable, target), apart.weights)


def _linked(executable: Any, target: Target) -> bytes:
    objects: dict[str, bytes] = {}
    sources: dict[str, str] = {}  # TVM writes C in place of objects for a model without kernels.

    def collect(_: str, files: Sequence[str], options: Sequence[str] = ()) -> None:
        for file in map(Path, files):
            if file.suffix == ".c":
                sources[file.name] = file.read_text()
            else:
                objects[file.name] = file.read_bytes()

    try:
        with tempfile.TemporaryDirectory() as folder:
            _reserve(Path(folder, "room"))
            executable.export_library(f"{folder}/model.so", fcompile=collect, workspace_dir=folder)
    except OSError as error:
        raise FrontendError(f"it cannot be built in the temporary folder: {error}") from error
    return toolchain.shared_library(target, objects | toolchain.compiled(target, sources, {}))


def _reserve(path: Path) -> None:
    """LLVM ends the process if a write fails, so a lack of room has to show before that."""
    with path.open("wb") as file:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, _ROOM)
    path.unlink()
