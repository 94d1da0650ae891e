"""One model with its inputs, for this package and for the native runtime to run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from .. import api, readers
from ..errors import FrontendError, InputError
from ..ir import Program
from ..ir.assumptions import ANY_RANK, Variation
from ..readers.options import ReadOptions
from ..sampling import samples, sizes
from .native import RUNTIMES, Job, NativeError

if TYPE_CHECKING:
    from ..runtime import Model

T = TypeVar("T")
_GROWTH = 4


class ModelUnderTest:
    def __init__(self, source: Any, options: ReadOptions, target: Any = None) -> None:
        if isinstance(source, Program):
            raise FrontendError("a native runtime needs the model itself, not what `read` gave")
        self.source, self._options = readers.Source.of(source), readers.Options.of(options)
        if self._options.carry or self._options.entries:
            raise FrontendError("one call is compared, so it takes one entry= and no carry=")
        if self._options.float_io:
            raise FrontendError("a native runtime takes the integers, so leave float_io= out")
        if self._options.last_position:
            raise FrontendError("a native runtime gives all positions, so leave last_position= out")
        self.target, self.weights = target, self._options.weights
        self._options = replace(self._options, weights=None)  # Faults are sought uncompressed.
        self._read_whole(replace(self._options, variation=Variation(allows_any_rank=True)))
        self.runtime = RUNTIMES[self._options.format or self.source.format()]
        self.inputs: dict[str, Any] = {}
        self._seed, self._sizes = 0, sizes.Sizes()

    def _read_whole(self, options: readers.Options) -> None:
        self.translation = readers.translate(self.source, options)
        self.program = readers.finish([self.translation], self.source)

    def feed(self, inputs: Any, seed: int = 0) -> None:
        """Take the caller's inputs, or draw some. An input of unknown rank takes its array's."""
        if self.program.assumptions.is_placeholder:
            specs = self.program.inputs
            if inputs is not None:
                inputs = samples.arranged(specs, inputs)
                found = {x.name: inputs[x.name].shape for x in specs if x.shape == ANY_RANK}
                self._options = replace(self._options, shapes={**self._options.shapes, **found})
            self._read_whole(self._options)
        self._seed, self._sizes = seed, sizes.accepted(self.program.main) if inputs is None else {}
        self.inputs = samples.arranged(self.program.inputs, inputs, seed, self._sizes)

    def with_long_enough_inputs(self, action: Callable[[], T]) -> T:
        """Do the action, with longer drawn inputs each time that either side refuses them.

        The graph's checks do not show every limit: ONNX Runtime reflects no padding twice.
        """
        first, specs, errors = self.inputs, self.program.inputs, []
        while True:
            try:
                return action()
            except (InputError, NativeError) as error:
                errors.append(error)
            longer = sizes.longer(specs, self._sizes, _GROWTH)
            if longer is None or len({*map(str, errors)}) < len(errors):  # the length is not why
                break
            self._sizes = sizes.accepted(self.program.main, longer)
            self.inputs = samples.arranged(specs, None, self._seed, self._sizes)
        self.inputs = first
        raise errors[0]

    @functools.cached_property
    def model(self) -> Model:
        return api.compile(self.program, target=self.target)

    def run(self, change: Callable[[Any], Any] = lambda x: x) -> Sequence[Any]:
        """A first call, on the inputs as `change` gives them."""
        self.model.reset()
        outputs: Sequence[Any] = self.model(*map(change, self.inputs.values()))
        return outputs

    def read(self, outputs: Sequence[str] | None) -> Program:
        return readers.read(self.source, replace(self._options, outputs=outputs))

    def read_for_inputs(self, outputs: Sequence[str]) -> Program:
        """Read the model with every size fixed that the inputs decide."""
        plain = (spec.name for spec in self.program.inputs if spec.part_count == 1)
        shapes = {**self._options.shapes, **{name: self.inputs[name].shape for name in plain}}
        return readers.read(self.source, replace(self._options, outputs=outputs, shapes=shapes))

    def job(self, outputs: Sequence[str] | None = None, threads: int | None = None) -> Job:
        outputs = self._options.outputs if outputs is None else outputs
        inputs = self.inputs
        if constants := self._options.constants:  # to a native runtime they are still inputs
            given = inputs | dict(constants)
            inputs = {spec.name: given[spec.name] for spec, _ in self.translation.inputs}
        return Job(self.source, self._options.entry, inputs, outputs, threads)
