"""What one user of a model keeps from call to call: its state, and its place in the random stream.

A KV cache is a buffer with a **capacity**, beside a tensor without elements whose first size is the
cache's length; see `passes/caches.py`. A user sees only the part that is filled.
"""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import CapacityError, FrontendError, listed
from ..ir import Array, Spec
from ..ir.types import as_stored, from_stored
from ..system import forks
from . import containers
from .engine import Engine, Function, Tensors
from .inputs import OnDevice, checked, disagreements, shapes_of
from .interface import StateLayout

_FIRST_CAPACITY = 64


class Session:
    """A state of its own on a model's shared code and weights.

    Each change replaces `_tensors` at once, so an interruption leaves all old or all new.
    """

    def __init__(self, engine: Engine, layout: StateLayout, seed: int | None) -> None:
        self._engine, self._layout, self._seed = engine, layout, seed
        self._lock = forks.lock()
        self._tensors: Tensors | None = None
        """The state is `None` until a call has succeeded, since the first call decides some sizes.
        """
        self.draws = 0

    def reset(self) -> None:
        with self._lock:
            self._tensors, self.draws = None, 0

    def next_seed(self) -> int:
        """Draw a key. Without `seed=`, nothing is kept that a forked child would repeat."""
        if self._seed is None:
            return int.from_bytes(os.urandom(8))
        with self._lock:
            position, self.draws = self.draws, self.draws + 1
        return int(np.random.PCG64(self._seed).advance(position).random_raw())

    def call(
        self, function: Function, specs: Sequence[Spec], inputs: Sequence[Any], seed: int
    ) -> tuple[Any, ...]:
        with self._lock:
            tensors = self._tensors or self._initial(shapes_of(specs, inputs))
            while True:
                try:
                    outputs = function(inputs, tensors, seed)
                except CapacityError as error:
                    tensors = self._with_more_room(tensors, error.capacity)
                    self._tensors = self._tensors and tensors
                else:
                    self._tensors = tensors
                    return outputs

    def shapes(self) -> dict[Spec, tuple[int, ...]]:
        if (tensors := self._tensors) is None:
            return {}
        return {spec: tensors.shape(i)[: len(spec.shape)] for i, spec in enumerate(self._specs)}

    def stored(self) -> list[Array]:
        """Copy the state as the code stores it, without spare room. A blank one has no arrays."""
        with self._lock:
            return [*map(containers.copy, self._filled(self._tensors))] if self._tensors else []

    def restore(self, arrays: Sequence[Array]) -> None:
        """Take what `stored` gave, and keep the arrays."""
        if arrays:
            self._tensors = self._engine.initial_state({}).replaced(dict(enumerate(arrays)))

    def fork(self) -> Session:
        other = Session(self._engine, self._layout, self._seed)
        with self._lock:
            other.restore(self.stored())
            other.draws = self.draws
        return other

    def get_state(self) -> dict[str, Array]:
        with self._lock:
            arrays = self._filled(self._present()) if self._layout.count else []
            return {
                name: from_stored(arrays[i].copy(), self._specs[i].dtype)
                for name, i in self._positions().items()
            }

    def set_state(self, state: Mapping[str, Any]) -> None:
        positions = self._positions()
        if not isinstance(state, Mapping):
            raise FrontendError("set_state takes a dictionary, as get_state gives")
        if strangers := [str(name) for name in state if name not in positions]:
            raise FrontendError(f"the state has no {listed(strangers)}, but {listed(positions)}")
        if not positions:
            return
        given = {positions[name]: self._checked(positions[name], x) for name, x in state.items()}
        with self._lock:
            shapes = {
                self._specs[i]: x.shape[: len(self._specs[i].shape)] for i, x in given.items()
            }
            start = self._tensors or self._initial(shapes)
            arrays = [given.get(i, x) for i, x in enumerate(self._filled(start))]
            self._replace_all(arrays)
            if self._tensors and self._is_blank(self._tensors):
                self._tensors = None

    def truncate(self, length: int) -> None:
        layout, length = self._layout, _count(length, "truncate takes a count")
        if layout.irregular_sizes:
            raise FrontendError(
                f"truncate cannot cut the state, since its size {layout.irregular_sizes[0]!r} does "
                "not simply grow: change it with get_state and set_state"
            )
        if not (layout.capacities or layout.growing_sizes):
            raise FrontendError("truncate needs a KV cache that grows, and the state has none")
        with self._lock:
            tensors = self._present()
            sizes = self._sizes(tensors)
            lengths = [sizes[x] for x in layout.growing_sizes] + [*self._lengths(tensors).values()]
            if length > min(lengths):
                raise FrontendError(f"truncate got {length}, but the cache has {min(lengths)}")
            cut = dict.fromkeys(layout.growing_sizes, length)
            changes = {
                i: containers.copy(_front(tensors.array(i), spec, cut))
                for i, spec in enumerate(self._specs)
                if cut.keys() & {*spec.shape}
            }
            changes |= dict.fromkeys(self._length_positions(), np.zeros((length, 0), np.int8))
            self._tensors = self._tensors and tensors.replaced(changes)

    def select(self, rows: Sequence[int], inputs: Sequence[Spec]) -> None:
        """The first axis of `inputs` tells which size is the batch, where the names do not."""
        message = "select takes a list of rows"
        picked = [_count(row, message) for row in (rows if np.iterable(rows) else [None])]
        with self._lock:
            tensors, batch = self._present(), self._batch(inputs)
            count = self._sizes(tensors)[batch] if isinstance(batch, str) else batch
            if max(picked, default=-1) >= count:
                raise FrontendError(f"select got the row {max(picked)}, but the batch has {count}")
            if isinstance(batch, int) and len(picked) != batch:
                raise FrontendError(
                    f"select got {len(picked)} rows, but the batch is always {batch}"
                )
            lengths, changes = self._lengths(tensors), {}
            for i, spec in enumerate(self._specs):
                if batch in spec.shape and picked != [*range(count)]:
                    changes[i] = _picked(tensors.array(i), spec, batch, picked, lengths)
            self._tensors = self._tensors and tensors.replaced(changes)

    @property
    def _specs(self) -> Sequence[Spec]:
        return self._engine.state_specs

    def _length_positions(self) -> range:
        return range(self._layout.count - len(self._layout.capacities), self._layout.count)

    def _positions(self) -> dict[str, int]:
        """Name the tensors that a user sees. Variables may share a name."""
        positions: dict[str, int] = {}
        for i, spec in enumerate(self._specs[: self._length_positions().start]):
            positions[f"{spec.name}_{i}" if spec.name in positions else spec.name] = i
        return positions

    def _initial(self, shapes: Mapping[Spec, Sequence[int]]) -> Tensors:
        pairs = (pair for spec, shape in shapes.items() for pair in zip(spec.shape, shape))  # noqa: B905
        shared = self._layout.shared_sizes
        return self._engine.initial_state({str(name): n for name, n in pairs if name in shared})

    def _present(self) -> Tensors:
        return self._tensors or self._initial({})

    def _is_blank(self, tensors: Tensors) -> bool:
        """Whether it is what `get_state` gives before a first call has decided its sizes."""
        sizes = self._sizes(tensors)
        if not any(sizes[name] == 0 for name in self._layout.shared_sizes):
            return False
        pairs = zip(self._filled(tensors), self._filled(self._initial({})), strict=True)
        return all(np.array_equal(a, b) for a, b in pairs)

    def _sizes(self, tensors: Tensors) -> dict[int | str, int]:
        shapes = (zip(spec.shape, tensors.shape(i)) for i, spec in enumerate(self._specs))  # noqa: B905
        return {name: size for shape in shapes for name, size in shape}

    def _lengths(self, tensors: Tensors) -> dict[str, int]:
        pairs = zip(self._layout.capacities, self._length_positions(), strict=True)
        return {capacity: tensors.shape(position)[0] for capacity, position in pairs}

    def _filled(self, tensors: Tensors) -> list[Array]:
        lengths = self._lengths(tensors)
        return [_front(tensors.array(i), spec, lengths) for i, spec in enumerate(self._specs)]

    def _checked(self, position: int, value: Any) -> Array:
        array = checked(self._specs[position], value)
        if isinstance(array, OnDevice):
            raise FrontendError("set_state takes tensors in host memory")
        return as_stored(array)

    def _replace_all(self, arrays: list[Array]) -> None:
        """The arrays have no spare room, so they also tell the lengths."""
        first = self._length_positions().start
        pairs = [*zip(self._specs[:first], arrays, strict=False)]
        if conflicts := disagreements({x: y.shape[: len(x.shape)] for x, y in pairs}):
            raise FrontendError(next(iter(conflicts.values())))
        sizes = {name: n for spec, x in pairs for name, n in zip(spec.shape, x.shape)}  # noqa: B905
        lengths = [np.zeros((sizes[name], 0), np.int8) for name in self._layout.capacities]
        self.restore([*map(containers.copy, arrays[:first]), *lengths])

    def _batch(self, inputs: Sequence[Spec]) -> int | str:
        leading = [spec.shape[0] for spec in inputs if spec.shape]
        names = self._layout.shared_sizes
        if len(candidates := [x for x in names if x in leading] or names) == 1:
            return candidates[0]
        size = next(iter(leading), None)
        counts = {spec.shape.count(size) for spec in self._specs if size is not None}
        if not names and isinstance(size, int) and any(counts) and (size == 1 or max(counts) == 1):
            return size
        raise FrontendError(
            "select cannot tell which axis of the state is the batch: "
            "give it the name of the inputs' batch size with shapes="
        )

    def _with_more_room(self, tensors: Tensors, capacity: str) -> Tensors:
        lengths, changes = self._lengths(tensors), {}
        room = max(2 * self._sizes(tensors)[capacity], _FIRST_CAPACITY)
        for i, spec in enumerate(self._specs):
            if capacity in spec.shape:
                old = tensors.array(i)
                shape = [*old.shape]
                shape[spec.shape.index(capacity)] = room
                changes[i] = containers.zeros(shape, old.dtype)
                _front(changes[i], spec, lengths)[...] = _front(old, spec, lengths)
        return tensors.replaced(changes)


def _front(array: Array, spec: Spec, lengths: Mapping[str, int]) -> Array:
    """View the first so many positions on each axis whose size `lengths` names."""
    return array[(*(slice(lengths.get(str(name))) for name in spec.shape), ...)]


def _picked(
    array: Array, spec: Spec, batch: int | str, rows: Sequence[int], lengths: Mapping[str, int]
) -> Array:
    """Copy these rows. The copy keeps the spare room, but does not touch it."""
    if spec.shape.count(batch) > 1:
        raise FrontendError(f"select cannot tell which axis of {spec} is the batch")
    axis, shape = spec.shape.index(batch), [*array.shape]
    shape[axis] = len(rows)
    picked = containers.zeros(shape, array.dtype)
    source, target = (np.moveaxis(_front(x, spec, lengths), axis, 0) for x in (array, picked))
    for position, row in enumerate(rows):
        target[position] = source[row]
    return picked


def _count(value: Any, message: str) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        count = -1
    if count < 0:
        raise FrontendError(f"{message}, not {value!r}")
    return count
