"""The options of `read`: as a user gives them, and as a reader takes them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, TypedDict

from ..errors import FrontendError
from ..interop.dlpack import foreign_array
from ..ir import Array
from ..ir.assumptions import Variation
from ..library.rules import Rule
from ..passes import WEIGHT_BITS
from .buffers import frozen
from .formats import FORMATS


class ReadOptions(TypedDict, total=False):
    """`read` describes these. Every function that takes a model takes them too."""

    format: str | None
    shapes: Mapping[str, Iterable[int | str | None]] | None
    entry: str | Iterable[str] | None
    outputs: Iterable[str] | None
    custom_ops: Mapping[str, Callable[..., Any]] | None
    constants: Mapping[str, Any] | None
    carry: Mapping[str, str] | None
    float_io: bool
    finite_math: bool
    weights: str | None
    last_position: str | Iterable[str] | None


@dataclass(frozen=True)
class Options:
    format: str | None = None
    shapes: Mapping[str, Sequence[int | str | None]] = field(default_factory=dict)
    entry: str | None = None
    entries: Sequence[str] = ()
    """If a list of entry points is read, all of them. `entry` is then each in turn."""
    outputs: Sequence[str] | None = None
    custom_ops: Mapping[str, Rule] = field(default_factory=dict)
    constants: Mapping[str, Array] = field(default_factory=dict)
    carry: Mapping[str, str] = field(default_factory=dict)
    float_io: bool = False
    finite_math: bool = False
    weights: str | None = None
    last_position: Sequence[str] = ()
    variation: Variation = field(default_factory=Variation)

    @staticmethod
    def of(given: ReadOptions) -> Options:
        """Check what a reader would take for a fault of the model."""
        for name in given.keys() - _CHECKS.keys():
            raise TypeError(f"there is no option {name}=, but {', '.join(_CHECKS)}")
        fields = {name: _CHECKS[name](value) for name, value in given.items() if value is not None}
        if isinstance(fields.get("entry"), tuple):
            fields["entries"] = fields.pop("entry")
        return Options(**fields)


def _format(name: Any) -> str:
    if name not in FORMATS:
        raise FrontendError(f"format= is {name!r}, but must be one of {', '.join(sorted(FORMATS))}")
    return str(name)


def _shapes(shapes: Any) -> dict[str, list[int | str | None]]:
    if not isinstance(shapes or {}, Mapping):
        raise FrontendError('shapes= takes a dictionary, such as {"x": (1, 3, 224, 224)}')
    return {name: _sizes(name, shape) for name, shape in (shapes or {}).items()}


def _entry(entry: Any) -> str | tuple[str, ...]:
    if isinstance(entry, str):
        return str(entry)
    if not 0 < len(names := _names(entry)) == len({*names}):
        raise FrontendError(f"entry= takes a name, or a list of different ones, not {entry!r}")
    return tuple(names)


def _outputs(outputs: Any) -> list[str]:
    if not (names := _names(outputs)):
        raise FrontendError(f"outputs= takes a list of one name or more, not {outputs!r}")
    return names


def _custom_ops(functions: Any) -> Mapping[str, Rule]:
    if functions and not (
        isinstance(functions, Mapping) and all(map(callable, functions.values()))
    ):
        raise FrontendError("custom_ops= takes a function for each name")
    return functions or {}


def _constants(constants: Any) -> dict[str, Array]:
    if not isinstance(constants or {}, Mapping):
        raise FrontendError('constants= takes a dictionary, such as {"w": array}')
    return {name: _constant(value) for name, value in (constants or {}).items()}


def _carry(carry: Any) -> dict[str, str]:
    if carry and not (isinstance(carry, Mapping) and _names([*carry, *carry.values()])):
        raise FrontendError('carry= takes a dictionary of names, such as {"past.*": "present.*"}')
    return dict(carry or {})


def _weights(name: Any) -> str:
    if not isinstance(name, str) or name not in WEIGHT_BITS:
        raise FrontendError(f"weights= is {name!r}, but must be one of {', '.join(WEIGHT_BITS)}")
    return str(name)


def _last_position(outputs: Any) -> list[str]:
    if not (names := _names([outputs] if isinstance(outputs, str) else outputs)):
        raise FrontendError(f"last_position= takes an output's name or a list, not {outputs!r}")
    return names


_CHECKS: Mapping[str, Callable[[Any], Any]] = {
    "format": _format,
    "shapes": _shapes,
    "entry": _entry,
    "outputs": _outputs,
    "custom_ops": _custom_ops,
    "constants": _constants,
    "carry": _carry,
    "float_io": bool,
    "finite_math": bool,
    "weights": _weights,
    "last_position": _last_position,
}


def _names(given: Any) -> list[str]:
    """List the names in any iterable, or give none if it holds anything else. A set is sorted."""
    names = _listed(given) or []
    if not all(isinstance(name, str) for name in names):
        return []
    return [*map(str, sorted(names) if isinstance(given, set | frozenset) else names)]


def _listed(given: Any) -> list[Any] | None:
    """List the items of an iterable that is no text. An iterator can be read only once."""
    try:
        items = None if isinstance(given, str | bytes) else iter(given)
    except TypeError:
        return None
    return None if items is None else [*items]


def _constant(value: Any) -> Array:
    """Copy an array for `constants=`, which may also be a DLPack tensor."""
    if not hasattr(value, "__dlpack__"):
        return frozen(value)
    if hasattr(value, "__array__"):
        with contextlib.suppress(TypeError):  # PyTorch gives NumPy no bfloat16 or float8
            return frozen(value)
    return foreign_array(value).copy()


def is_count(value: object) -> bool:
    return isinstance(value, Integral) and int(value) >= 0


def _sizes(name: str, shape: Any) -> list[int | str | None]:
    def is_size(size: object) -> bool:
        return size is None or isinstance(size, str) or is_count(size)

    items = None if isinstance(shape, set | frozenset | Mapping) else _listed(shape)
    sizes = [x.item() if getattr(x, "ndim", None) == 0 else x for x in items or ()]
    if items is None or not all(map(is_size, sizes)):
        raise FrontendError(
            f"shapes= gives {name!r} {shape!r}, but a shape is a sequence of counts and of names"
        )
    return [int(size) if isinstance(size, Integral) else size for size in sizes]
