"""A compiled model, as a function of arrays."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from ..errors import located, printable
from ..ir import Array, Spec
from ..system.cores import thread_count
from . import containers, saving
from .engine import Engine, ForeignEngine
from .entry_point import EntryPoint, Unflatten
from .library import Library, RunOptions
from .native import NativeEngine
from .session import Session
from .variants import Rebuilder, Variants


class Model:
    """Call it with its inputs, by position or by name, and get a tuple of arrays.

    It is one session of its code, and takes one call at a time if it has state. Otherwise several
    threads may call it at once. It comes from `compile`, `Model.open`, `session` or `fork`; the
    constructor is not public.
    """

    def __init__(
        self,
        library: Library,
        options: RunOptions,
        rebuilder: Rebuilder | None = None,
        unflatten: Unflatten | None = None,
    ) -> None:
        code = _Code(library, options, rebuilder, unflatten)
        self._start(code, code.new_session())

    def _start(self, code: _Code, session: Session) -> Model:
        self._code, self._session = code, session
        interface = code.library.interface
        self._entries = {
            x.name: EntryPoint(x, function, session, interface.state.count > 0, code.unflatten)
            for x, function in zip(interface.entries, code.functions, strict=False)
        }
        self._main = next(iter(self._entries.values()))
        return self

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str],
        *,
        threads: int | None = None,
        seed: int | None = None,
        outputs_on_device: bool = False,
    ) -> Model:
        """Load what `save` wrote. The file is native code, to be trusted like any library."""
        saved = saving.read(path)
        with located(printable(str(path))):
            return _restored(saved, RunOptions(threads, seed, outputs_on_device))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file with the code, the weights, the names and the present state."""
        saving.write(path, self._saved())

    def __reduce__(self) -> tuple[Any, ...]:
        data = saving.to_bytes(self._saved())
        return _unpickled, (data, self._code.options, self._session.draws)

    def _saved(self) -> saving.Saved:
        joined = self._code.variants and self._code.variants.joined()
        return saving.Saved(joined or self._code.library, self._session.stored())

    @property
    def inputs(self) -> tuple[Spec, ...]:
        """The model's inputs. Each has a `name`, a `dtype` and a `shape`."""
        return self._main.inputs

    @property
    def outputs(self) -> tuple[Spec, ...]:
        return self._main.outputs

    @property
    def entries(self) -> Mapping[str, EntryPoint]:
        """The entry points by name. Calling the model calls the first."""
        return MappingProxyType(self._entries)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        return self._main.call(inputs, named)

    def apply(self, /, *arguments: Any, **named: Any) -> Any:
        """Call a model from JAX or PyTorch with its own pytrees, and get its own kind of result."""
        return self._main.apply(*arguments, **named)

    def reset(self) -> None:
        """Start the state and the random numbers over."""
        self._session.reset()

    def session(self) -> Model:
        """Return a model with a blank state of its own, which shares the code and the weights."""
        return object.__new__(Model)._start(self._code, self._code.new_session())

    def fork(self) -> Model:
        """Return a session that starts from a copy of this one's state."""
        return object.__new__(Model)._start(self._code, self._session.fork())

    def truncate(self, length: int) -> None:
        """Keep the first `length` positions of each KV cache that grows."""
        self._session.truncate(length)

    def select(self, rows: Sequence[int]) -> None:
        """Reorder, drop or repeat the rows of the state's batch, as beam search does."""
        self._session.select(rows, [x for each in self._entries.values() for x in each.inputs])

    def get_state(self) -> dict[str, Array]:
        """Copy the state, by the names of the carried inputs or of the variables."""
        return self._session.get_state()

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Replace the tensors of the state that are named by copies of these."""
        self._session.set_state(state)

    def __repr__(self) -> str:
        return f"Model{self._main}"


class _Code:
    """What the sessions of a model share."""

    def __init__(
        self,
        library: Library,
        options: RunOptions,
        rebuilder: Rebuilder | None,
        unflatten: Unflatten | None,
    ) -> None:
        self.library, self.options, self.unflatten = library, options, unflatten
        self.engine, interface = _engine(library, options), library.interface
        functions = [*map(self.engine.function, interface.entries)]
        count = len(functions) - interface.variant_count
        self.functions, self.variants = functions[:count], None
        """A function for each entry point."""
        if rebuilder or interface.variant_count:
            start = functools.partial(_engine, options=options)
            builds = [functions[0], *functions[count:]]
            self.variants = Variants(interface.entries[0].inputs, builds, start, rebuilder)
            self.functions[0] = self.variants.call

    def new_session(self) -> Session:
        return Session(self.engine, self.library.interface.state, self.options.seed)


def _engine(library: Library, options: RunOptions) -> Engine:
    threads = thread_count(options.threads)
    if obstacle := library.platform.obstacle():
        return ForeignEngine(obstacle)
    if library.interface.is_native:
        return NativeEngine(library, threads)
    from .virtual_machine import VmEngine

    return VmEngine(library, threads, options.outputs_on_device)


def _restored(saved: saving.Saved, options: RunOptions) -> Model:
    model = Model(saved.library, options)
    model._session.restore([*map(containers.copy, saved.state)])
    return model


def _unpickled(data: bytes, options: RunOptions, draws: int) -> Model:
    model = _restored(saving.from_bytes(data), options)
    model._session.draws = draws
    return model
