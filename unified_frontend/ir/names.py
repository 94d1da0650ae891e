"""Names from a model, as distinct identifiers that are safe in TVMScript and as symbols."""

from __future__ import annotations

import keyword
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, count

from ..errors import printable
from .graph import Origin

# TVMScript's own, and the module's: a variable would push a function to another name.
_RESERVED = ("I", "R", "T", "cls", "metadata", "Module", "main", "initial_state")
_LONGEST = 80
_LONGEST_SHORT_NAME = 26  # This leaves room for a number within 32 characters.
PRIVATE = "uf_"
"""How the names of a module's kernels and inner functions start."""


class Names:
    """Gives identifiers, each of which differs from all that came before."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {*_RESERVED, *taken}
        self._clashes: Counter[str] = Counter()

    def reserve(self, names: Iterable[str]) -> None:
        self._taken.update(names)

    def all(self, names: Sequence[str]) -> list[str]:
        """Give each an identifier. A name that is one already keeps it, wherever it stands."""
        firsts = {name: i for i, name in reversed([*enumerate(names)])}
        kept = {i for name, i in firsts.items() if _stem(name) == name and name not in self._taken}
        self._taken.update(names[i] for i in kept)
        return [name if i in kept else self(name) for i, name in enumerate(names)]

    def __call__(self, name: str) -> str:
        legal = stem = _stem(name)
        while legal in self._taken:
            self._clashes[stem] += 1
            legal = f"{stem}_{self._clashes[stem]}"
        self._taken.add(legal)
        return legal


def _stem(name: str) -> str:
    stem = re.sub(r"\W", "_", name[-_LONGEST:], flags=re.ASCII)
    is_legal = stem.isidentifier() and not keyword.iskeyword(stem) and not stem.startswith(PRIVATE)
    return stem if is_legal else f"v_{stem}"


def short_name(origin: Origin) -> str:
    """The last whole parts of a node's name that fit a short identifier.

    `/encoder/layer.0/attention/self/MatMul` gives `attention_self_MatMul`. TFLite joins the names
    of fused nodes with semicolons, and the first is the result's. A name such as StableHLO's `%12`
    gets its operator in front.
    """
    name = origin.name.partition(";")[0]
    if not re.search("[A-Za-z]", name):
        name = f"{origin.operator.rpartition('.')[2]}_{name.rpartition('/')[2]}"
    parts = [words for part in name.split("/") if (words := re.findall("[A-Za-z0-9]+", part))]
    if not parts:
        return ""
    kept: list[str] = []
    pieces = [*map("_".join, parts)]
    for piece in reversed(pieces if len(pieces[-1]) <= _LONGEST_SHORT_NAME else parts[-1]):
        if kept and len("_".join([piece, *kept])) > _LONGEST_SHORT_NAME:
            break
        kept.insert(0, piece)
    short = "_".join(kept)[:_LONGEST_SHORT_NAME]
    return short.lstrip("0123456789_") or short


def distinct(names: Iterable[str], shown: Callable[[str], str] = printable) -> dict[str, str]:
    """Map names to texts for people and files. Where two would look alike, one gets a number."""
    texts: dict[str, str] = {}
    taken: set[str] = set()
    for name in sorted(dict.fromkeys(names), key=lambda name: shown(name).strip() != name):
        numbered = (f"{shown(name)} ({number})" for number in count(2))
        texts[name] = next(x for x in chain([shown(name)], numbered) if x.strip() not in taken)
        taken.add(texts[name].strip())
    return texts
