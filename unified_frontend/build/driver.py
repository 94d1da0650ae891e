"""From a model to a `Library`: by the cache if it has one, and else through a back end."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from .. import passes, readers
from ..errors import FrontendError, located
from ..ir import Program
from ..ir.assumptions import Assumptions, Variation
from ..readers.buffers import opened
from ..runtime import Interface, Library, Model, Platform, RunOptions, host, thread_count
from ..runtime.machine import usable_cores
from ..runtime.saving import Saved
from ..runtime.variants import Rebuilder
from ..system import progress
from ..system.files import File, digest
from . import cache

if TYPE_CHECKING:
    from ..backends import Backend, Executable


@dataclass(frozen=True)
class Build:
    """What `compile` was asked for."""

    target: Any = None
    options: RunOptions = RunOptions()  # noqa: RUF009
    store: cache.Store | None = None

    @property
    def is_threaded(self) -> bool:
        """A named target may stand for a machine with more cores than this one has."""
        threads = self.options.threads
        return thread_count(threads) > 1 or (threads is None and self.target is not None)

    def from_source(
        self, source: readers.Source, options: readers.Options, format: str | None
    ) -> Model:
        if not (options.entries or options.carry):  # Only a model that is built again can wait.
            options = replace(options, variation=Variation(allows_any_rank=True))
        key = cache.of_source(source, format, options, self._description()) if self.store else None
        saved = self.store.get(key) if self.store and key else None
        if saved and (files := _same_files(source, saved.notes["data"])) is not None:
            progress.step(f"Reusing a build of {source.name}")
            assumptions, rebuilder = saved.notes["assumptions"], None
            if assumptions is not None:
                first = Assumptions(**assumptions | {"guesses": tuple(assumptions["guesses"])})
                rebuilder = Rebuilder(readers.rereader(source, options, files), self.kept, first)
            with contextlib.suppress(FrontendError):  # as without a temporary folder to load it by
                return Model(saved.library, self.options, rebuilder)
        progress.step(f"Reading {source.name}")
        with _without_collection():
            program = readers.read(source, options, format)
        model, tree = self.from_program(program, key=key), getattr(source.parsed, "out_tree", None)
        if tree is not None and program.main.trees and not (options.outputs or options.carry):
            model._main._unflatten = tree.unflatten
        return model

    def from_program(self, program: Program, *, key: str | None = None) -> Model:
        reread = program.reread
        rebuilder = Rebuilder(reread, self.kept, program.assumptions) if reread else None
        return Model(self.kept(program, key), self.options, rebuilder)

    def kept(self, program: Program, key: str | None = None) -> Library:
        """Build the program and keep it under `key`. Without one, look it up in the cache first."""
        saved = None
        if self.store and not key:
            program.check_files()
            with located(program.source):
                key = cache.of_program(program, self._description())
            saved = self.store.get(key)
        library = saved.library if saved else self.library(program)
        if self.store and key and not saved and library.in_memory is None:
            progress.step("Keeping the build")
            data = {name: digest(file.data) for name, file in program.files.items() if name}
            program.check_files()
            assumptions = asdict(program.assumptions) if program.reread else None
            self.store.put(key, Saved(library, notes={"data": data, "assumptions": assumptions}))
        return library

    def _description(self) -> object:
        """All but the model that decides the code. For this CPU it needs nothing of TVM."""
        if self.target is None and host.processor():
            return host.processor(), self.is_threaded
        return str(Platform.of(self._parsed_target()).target), self.is_threaded

    def _parsed_target(self) -> Any:
        from ..runtime import platforms
        from . import targets

        return platforms.this_machine() if self.target is None else targets.parsed(self.target)

    def prepared(self, program: Program) -> tuple[Program, Backend]:
        """The program as a `Model` calls it, and the back end that builds it."""
        from .. import backends
        from . import targets

        targets.check_buildable(target := self._parsed_target())
        backend = backends.for_target(target, threaded=self.is_threaded)
        with located(program.source):
            return backend.with_own_state(program).map(passes.seed_from_caller), backend

    def kernel_by_kernel(self, program: Program) -> tuple[Library, Any]:
        """A library without stages, whose virtual machine calls each kernel; and its Relax."""
        program, backend = self.prepared(program)
        with located(program.source), _without_collection():
            module = backend.lower(program)
            return unlinked(program, backend.build(module), backend.target), module

    def library(self, program: Program) -> Library:
        """It is linked at once if there is a C compiler, which lets all cores write its code."""
        from ..runtime import platforms

        program.check_files()
        with located(program.source), _without_collection():
            ready, backend = self.prepared(program)
            can_link = platforms.compiler(backend.target) is not None
            executable = backend.compile(ready, parts=len(usable_cores()) if can_link else 1)
            library = unlinked(ready, executable, backend.target)
            try:
                progress.step("Writing machine code")
                code = library.code()
                library = replace(library, code=lambda: code, in_memory=None)
            except FrontendError as error:
                progress.log.info("The model runs from memory, and is not kept: %s", error)
                if executable.parts:
                    ready, backend = self.prepared(program)
                    library = unlinked(ready, backend.compile(ready), backend.target)
        program.check_files()
        return library


def unlinked(program: Program, executable: Executable, target: Any) -> Library:
    """A library that TVM compiles in memory, and that is linked only to be saved."""
    from ..runtime import linking, platforms

    def code() -> bytes:
        modules = [executable.library, *executable.parts]
        compiler = platforms.compiler(target) or platforms.refuse_to_link(target)
        return linking.link(compiler, modules, with_pool=executable.is_threaded)

    weights = executable.weights
    interface = Interface.of(
        program, executable.needs_alignment, executable.is_threaded, weights is not None
    )
    return Library(interface, Platform.of(target), code, weights or (), executable.library.mod)


def _same_files(source: readers.Source, digests: dict[str, str]) -> dict[str, File] | None:
    """As `Program.files`, if the external data is what an entry was built from."""
    files = {"": source.file} if source.file else {}
    for name, expected in digests.items():
        if source.path is None or not os.path.isfile(path := source.path.parent / name):
            return None
        files[name] = opened(path)
        if digest(files[name].data) != expected:
            return None
    return files


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """A build makes millions of objects, and searching them for cycles would slow it down."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
