"""Turns a model into a `Library`: from the cache if it has one, and else by a build."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from .. import readers
from ..errors import located
from ..ir import Program
from ..ir.assumptions import Assumptions, Variation
from ..readers.buffers import opened
from ..runtime import Library, Model, RunOptions, host
from ..runtime.entry_point import Unflatten
from ..runtime.saving import Saved
from ..runtime.variants import Rebuilder
from ..system import forks, progress
from ..system.cores import thread_count
from ..system.files import File, digest
from .cache import Store, keys


@dataclass(frozen=True)
class Build:
    """What `compile` was asked for."""

    target: Any = None
    options: RunOptions = RunOptions()  # noqa: RUF009
    store: Store | None = None

    @property
    def is_threaded(self) -> bool:
        """A named target may stand for a machine with more cores than this one has."""
        threads = self.options.threads
        return thread_count(threads) > 1 or (threads is None and self.target is not None)

    def from_source(self, source: readers.Source, options: readers.Options) -> Model:
        if not (options.entries or options.carry):  # Only a model that is built again can wait.
            options = replace(options, variation=Variation(allows_any_rank=True))
        key = keys.of_source(source, options, self._description()) if self.store else None
        saved = self.store.get(key) if self.store and key else None
        if saved and (files := _same_files(source, saved.notes["data"])) is not None:
            progress.step(f"Reusing a build of {source.name}")
            assumptions, rebuilder = saved.notes["assumptions"], None
            if assumptions is not None:
                first = Assumptions(**assumptions | {"guesses": tuple(assumptions["guesses"])})
                rebuilder = Rebuilder(readers.rereader(source, options, files), self.kept, first)
            return Model(saved.library, self.options, rebuilder)
        progress.step(f"Reading {source.name}")
        with _building():
            program = readers.read(source, options)
        tree = getattr(source.parsed, "out_tree", None)
        is_whole = program.main.trees and not (options.outputs or options.carry)
        unflatten = tree.unflatten if tree is not None and is_whole else None
        return self.from_program(program, key, unflatten)

    def from_program(
        self, program: Program, key: str | None = None, unflatten: Unflatten | None = None
    ) -> Model:
        reread = program.reread
        rebuilder = Rebuilder(reread, self.kept, program.assumptions) if reread else None
        return Model(self.kept(program, key), self.options, rebuilder, unflatten)

    def kept(self, program: Program, key: str | None = None) -> Library:
        """Build the program and keep it under `key`. Without one, look it up in the cache first."""
        saved = None
        if self.store and not key:
            program.check_files()
            with located(program.source):
                key = keys.of_program(program, self._description())
            saved = self.store.get(key)
        library = saved.library if saved else self.library(program)
        if self.store and key and not saved:
            progress.step("Keeping the build")
            data = {name: digest(file.data) for name, file in program.files.items() if name}
            program.check_files()
            assumptions = asdict(program.assumptions) if program.reread else None
            self.store.put(key, Saved(library, notes={"data": data, "assumptions": assumptions}))
        return library

    def _description(self) -> object:
        """Return all but the model that decides the code. For this CPU it needs nothing of TVM."""
        if self.target is None and host.processor():
            return host.processor(), self.is_threaded
        from .targets import Target

        return str(Target.of(self.target).tvm), self.is_threaded

    def library(self, program: Program) -> Library:
        from . import libraries
        from .targets import Target

        target = Target.of(self.target)
        program.check_files()
        with located(program.source), _building():
            if target.is_cpu:
                library = libraries.for_cpu(program, target, self.store, threaded=self.is_threaded)
            else:
                library = libraries.for_device(program, target)
        program.check_files()
        return library


def _same_files(source: readers.Source, digests: dict[str, str]) -> dict[str, File] | None:
    """Open the model's files, if its external data is what an entry was built from."""
    files = {"": source.file} if source.file else {}
    for name, expected in digests.items():
        if source.path is None or not os.path.isfile(path := source.path.parent / name):
            return None
        files[name] = opened(path)
        if digest(files[name].data) != expected:
            return None
    return files


@contextlib.contextmanager
def _building() -> Iterator[None]:
    """A build makes millions of objects, and searching them for cycles would slow it down.

    A fork waits for it, since a child would inherit the locks that it holds in TVM.
    """
    with forks.lock():
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()
