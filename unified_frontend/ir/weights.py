"""A program's weights, keyed by content."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from .ops import Constant
from .ops.literals import SMALL
from .types import Array, TensorType

_SAMPLES = 16
_CHUNK = 2**20  # elements that are compared at a time


class Weights(Mapping[bytes, Constant]):
    """Holds each distinct large constant once, under the key of the first with its contents.

    Hashing a file's weights would double the time of an import. So only constants of one type are
    looked at: by a few elements first, and in full where those agree.
    """

    def __init__(self, constants: Iterable[Constant]) -> None:
        self._distinct: dict[bytes, Constant] = {}
        self.duplicates: dict[Constant, Constant] = {}
        """The constants that repeat an earlier one, and that one."""
        by_type: dict[TensorType, list[Constant]] = defaultdict(list)
        for constant in dict.fromkeys(constants):
            if not constant.type.at_most(SMALL):
                by_type[constant.type].append(constant)
        for group in by_type.values():
            by_sample: dict[bytes, list[Constant]] = defaultdict(list)
            for constant in group:
                self._add(constant, by_sample[_sample(constant.load()) if group[1:] else b""])

    def _add(self, constant: Constant, candidates: list[Constant]) -> None:
        twins = (other for other in candidates if same_bits(constant.load(), other.load()))
        if twin := next(twins, None):
            self.duplicates[constant] = twin
        else:
            candidates.append(constant)
            self._distinct[constant.key] = constant

    def __getitem__(self, key: bytes) -> Constant:
        return self._distinct[key]

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._distinct)

    def __len__(self) -> int:
        return len(self._distinct)


def _sample(array: Array) -> bytes:
    return array.flat[:: array.size // _SAMPLES | 1].tobytes()


def same_bits(a: Array, b: Array) -> bool:
    """Compare two arrays' bits. For `==`, NaN differs from itself and the two zeros are equal."""
    starts = range(0, a.size, _CHUNK)
    return all(a.flat[i : i + _CHUNK].tobytes() == b.flat[i : i + _CHUNK].tobytes() for i in starts)
