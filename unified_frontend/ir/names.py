"""Names from a model, as distinct identifiers that are safe in TVMScript and as symbols."""

from __future__ import annotations

import keyword
import re
from collections import Counter
from collections.abc import Iterable

# TVMScript's own, and the module's: a variable would push a function to another name.
_RESERVED = ("I", "R", "T", "cls", "metadata", "Module", "main", "initial_state")
_LONGEST = 80
PRIVATE = "uf_"
"""How the names of a module's kernels and inner functions start."""


class Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {*_RESERVED, *taken}
        self._clashes: Counter[str] = Counter()

    def __call__(self, name: str) -> str:
        stem = re.sub(r"\W", "_", name[-_LONGEST:], flags=re.ASCII)
        if not stem.isidentifier() or keyword.iskeyword(stem) or stem.startswith(PRIVATE):
            stem = f"v_{stem}"
        legal = stem
        while legal in self._taken:
            self._clashes[stem] += 1
            legal = f"{stem}_{self._clashes[stem]}"
        self._taken.add(legal)
        return legal
