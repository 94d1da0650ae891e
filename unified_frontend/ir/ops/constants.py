"""Operators without operands: constants, weights, sizes and iota."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import dims
from ..dims import Dim, Shape, Symbolic
from ..graph import Op, Value
from ..types import INT64, Array, TensorType


@dataclass(frozen=True)
class Constant(Op):
    """An array that is loaded when it is needed. With a `name` it is a weight of the model.

    Constants with equal keys have equal contents. A key is a digest of the contents, or of how
    they are computed from other constants. One that is still in its file has a random key.
    """

    type: TensorType
    load: Callable[[], Array] = field(compare=False)
    key: bytes = field(default_factory=lambda: os.urandom(16))
    name: str | None = None

    def infer(self) -> TensorType:
        return self.type

    def evaluate(self) -> Array:
        return self.load()

    @staticmethod
    def of(array: Array) -> Constant:
        key = hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()
        return Constant(TensorType(array.dtype, array.shape), lambda: array, key)

    def converted(self, type: TensorType, convert: Callable[[Array], Array]) -> Constant:
        """The constant converted to `type`. The two types must determine the conversion."""
        key = derived_key(self.type, self.key)
        return replace(self, type=type, load=lambda: convert(self.load()), key=key)


@dataclass(frozen=True)
class Stored(Constant):
    """A constant that stays as it is in memory: nothing that reads it is folded."""

    is_foldable = False


def derived_key(*recipe: object) -> bytes:
    """The key of a computed constant, from its operator and its operands' types and keys."""
    return hashlib.sha256(repr(recipe).encode()).digest()


def weight(name: str, type: TensorType, load: Callable[[], Array]) -> Value:
    """A named tensor of the model, which `load` reads from the file when it is needed."""
    return Constant(type, load, name=name)()


@dataclass(frozen=True)
class Sizes(Op):
    """A small integer or boolean tensor whose elements are dimensions."""

    type: TensorType
    values: Shape

    is_view = True

    @property
    def elements(self) -> Array:
        return np.array(self.values, object).reshape(dims.as_ints(self.type.shape))

    def infer(self) -> TensorType:
        return self.type

    def evaluate(self) -> Array:
        numbers = np.array([*map(dims.wrapped, dims.as_ints(self.values))], np.int64)
        return numbers.reshape(dims.as_ints(self.type.shape)).astype(self.type.dtype)

    def simplify(self) -> Value | None:
        return None if self.symbols else Constant.of(self.evaluate())()


def sizes(values: Any, dtype: DTypeLike = INT64) -> Value:
    """A tensor from a dimension, or from nested sequences of them."""
    array = np.array(values, object)
    flat = tuple(d if isinstance(d, Symbolic) else dims.wrapped(int(d)) for d in array.flat)
    return Sizes(TensorType(dtype, array.shape), flat)()


@dataclass(frozen=True)
class Iota(Op):
    """The int64 vector 0, 1, ..., size - 1."""

    size: Dim

    is_view = True

    def infer(self) -> TensorType:
        return TensorType(INT64, [self.size])

    def evaluate(self) -> Array:
        return np.arange(*dims.as_ints([self.size]), dtype=np.int64)

    def simplify(self) -> Value | None:
        return Constant.of(self.evaluate())() if self.size in (0, 1) else None


@dataclass(frozen=True)
class RandomKey(Op):
    """A uint64 scalar that differs each time the node runs.

    Its operand, if it has one, is a uint64 counter that the node advances in place.
    """

    repeats: bool = False
    """Whether each process gets the same sequence when there is no counter, as a seeded model asks.
    """

    is_foldable = False
    is_sequential = True

    def infer(self, *counter: TensorType) -> TensorType:
        return TensorType(np.uint64, ())

    def evaluate(self, *counter: Array) -> Array:
        return np.asarray(np.random.default_rng().integers(2**64, dtype=np.uint64))


def random_key(*, repeats: bool = False) -> Value:
    return RandomKey(repeats)()
