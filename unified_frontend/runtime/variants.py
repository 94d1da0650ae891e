"""The builds of a model, for calls that break what the first one assumed. See `ir.assumptions`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..errors import AssumptionError, FrontendError, InputError, ModelError, UnsupportedError
from ..ir import Program, Spec
from ..ir.assumptions import Assumptions, Variation
from ..ir.program import Reread
from ..system import forks
from .engine import Engine, Function
from .inputs import disagreements, shapes_of
from .library import Library

MOST_BUILDS = 32
_REMEMBERED_CALLS = 1024


@dataclass(frozen=True)
class Rebuilder:
    """What a model from `compile` needs for further builds. A model from a file has none."""

    reread: Reread
    build: Callable[[Program], Library]
    first: Assumptions


@dataclass(frozen=True)
class _Build:
    call: Function
    variation: Variation
    engine: Engine | None = None
    """A later build has an engine of its own."""


class Variants:
    def __init__(
        self,
        inputs: Sequence[Spec],
        calls: Iterable[Function],
        start: Callable[[Library], Engine],
        rebuilder: Rebuilder | None,
    ) -> None:
        """`calls` are the builds that exist, and `start` loads a new library."""
        self._inputs, self._start, self._rebuilder = inputs, start, rebuilder
        first = Variation(allows_any_rank=True)
        self._builds = [_Build(call, first) for call in calls]
        """The builds in the order in which they are tried.

        Those that split names are slower, and go last.
        """
        self._keys: dict[Hashable, _Build] = {}
        self._served: dict[Hashable, Function] = {}
        """The build that last took each set of input shapes, unless that was the first."""
        self._lock = forks.lock()

    def call(self, inputs: Sequence[Any], state: None, seed: int) -> tuple[Any, ...]:
        """Try one build after another. A model that has several has no state."""
        first = self._builds[0].call
        call: Function | None = self._served.get(_form(inputs), first) if self._served else first
        failures: dict[Function, tuple[str, str]] = {}
        while call:
            try:
                outputs = call(inputs, state, seed)
            except AssumptionError as error:
                failures[call] = error.assumption, str(error)
            else:
                if failures:
                    self._remember(inputs, call)
                return outputs
            refuted = frozenset(assumption for assumption, _ in failures.values())
            call = self._untried(failures) or self._build_for(inputs, failures, refuted)
        raise AssumptionError(failures[first][1])

    def later_engine(self, inputs: Sequence[Any]) -> Engine | None:
        """Return the engine of the build that last took such inputs, unless that was the first."""
        call = self._served.get(_form(inputs))
        return next((build.engine for build in self._builds if build.call is call), None)

    def _remember(self, inputs: Sequence[Any], call: Function) -> None:
        if len(self._served) >= _REMEMBERED_CALLS:
            self._served.clear()
        self._served[_form(inputs)] = call

    def _untried(self, failures: Container[Function]) -> Function | None:
        return next((build.call for build in self._builds if build.call not in failures), None)

    def _build_for(
        self, inputs: Sequence[Any], failures: Container[Function], refuted: frozenset[str]
    ) -> Function | None:
        """Return a build that the call has not tried, or `None` if no other could serve it."""
        if self._rebuilder is None:
            return None
        reread, shapes = self._rebuilder.reread, shapes_of(self._inputs, inputs)
        variation = Variation({spec.name: shape for spec, shape in shapes.items()}, refuted)
        with self._lock:
            if call := self._untried(failures):  # Another thread has just built it.
                return call
            try:  # A call that is simply wrong should not wait for a build.
                reread(replace(variation, is_exact=True))
            except ModelError as error:
                if self._rebuilder.first.is_placeholder or _fits(self._inputs, variation.example):
                    raise InputError(str(error)) from None
                return None  # The first build has said which input does not fit.
            program = reread(variation)
            known = {*self._keys, (tuple(self._inputs), self._rebuilder.first.guesses)}
            if not _fits(program.inputs, variation.example) or _key(program) in known:
                variation = replace(variation, splits_names=True)
                program = reread(variation)
            if _key(program) in known:
                return None
            engine = self._start(library := self._rebuilder.build(program))
            build = _Build(engine.function(library.interface.entries[0]), variation, engine)
            self._keys[_key(program)] = build
            if len(self._keys) > MOST_BUILDS:
                del self._keys[next(iter(self._keys))]
                self._served.clear()
            later = sorted(self._keys.values(), key=lambda build: build.variation.splits_names)
            self._builds = [self._builds[0], *later]
            return build.call

    def joined(self) -> Library | None:
        """Build one library for a file, or return `None` if the first build is all that it needs.

        It has every build so far, and their twins that split names. They share their weights.
        """
        rebuilder, builds = self._rebuilder, self._builds
        if rebuilder is None or (len(builds) == 1 and not _needs_more(rebuilder.first)):
            return None
        programs = [rebuilder.reread(build.variation) for build in builds]
        for build, program in zip(builds, programs.copy(), strict=True):
            if program.assumptions.shares_names:
                with contextlib.suppress(UnsupportedError):  # A call would be refused as well.
                    programs.append(rebuilder.reread(replace(build.variation, splits_names=True)))
        distinct = {_key(x): x for x in programs if not x.assumptions.is_placeholder}
        if not distinct:
            raise FrontendError("an input has no shape: call the model first, or give it shapes=")
        first, *others = distinct.values()
        if not others and first is programs[0]:
            return None
        entries = {f"variant_{i}": program.main for i, program in enumerate(others, 1)}
        library = rebuilder.build(replace(first, entries={**first.entries, **entries}))
        return replace(library, interface=replace(library.interface, variant_count=len(others)))


def _needs_more(assumptions: Assumptions) -> bool:
    return assumptions.shares_names or assumptions.is_placeholder


def _form(inputs: Sequence[Any]) -> Hashable:
    return tuple([tuple(getattr(x, "shape", ())) for x in inputs])


def _key(program: Program) -> Hashable:
    """Two readings of one model with equal keys serve the same calls."""
    return program.inputs, program.assumptions.guesses


def _fits(specs: Sequence[Spec], example: Mapping[str, tuple[int, ...]]) -> bool:
    shapes = {spec: example[spec.name] for spec in specs if spec.name in example}
    return not disagreements(shapes) and all(spec.admits(shape) for spec, shape in shapes.items())
