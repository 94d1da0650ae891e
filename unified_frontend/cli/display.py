"""Shows reports: styled on a terminal, and as plain, whole lines anywhere else."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ..errors import printable

_WIDEST = 60  # a longer cell pushes its own row aside, and leaves the others


def _console(*, stderr: bool = False) -> Console:
    """Make a console that prints a model's names as they are, whatever markup they resemble."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(text: object = "", style: str | None = None, *, crop: bool = False) -> None:
    """Print a line. With `crop`, a terminal shows as much as fits."""
    console, line = _console(), Text(_escaped(text))
    if crop and console.is_terminal:
        line.truncate(console.width, overflow="ellipsis")
    console.print(line, style=style)


def complain(label: str, message: object) -> None:
    if isinstance(message, OSError) and message.filename:
        message = f"{message.filename}: {message.strerror}"
    _console(stderr=True).print(Text.assemble((f"{label}: ", "bold red"), _escaped(message)))


def _escaped(text: object) -> str:
    return "\n".join(map(printable, str(text).split("\n")))


def table(
    title: str,
    rows: Iterable[Sequence[object]],
    alignments: str,
    *,
    style: str = "",
    crop: bool = False,
) -> None:
    """`alignments` has a < or a > for each column."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    if not cells:
        return
    widths = [_width(column) for column in zip(*cells, strict=True)]
    say()
    say(title, f"bold {style}")
    for row in cells:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        padded = zip(row, gaps, alignments, strict=True)
        line = "".join(f"  {c}{gap}" if a == "<" else f"  {gap}{c}" for c, gap, a in padded)
        say(line.rstrip(), crop=crop)


def _width(column: Sequence[str]) -> int:
    return max((width for width in map(cell_len, column) if width <= _WIDEST), default=0)


def as_json(report: Any) -> None:
    print(json.dumps(_finite(report), indent=2))


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def size(count: float) -> str:
    unit = min(int(math.log10(max(count, 1))) // 3, 4)
    return f"{count / 1000**unit:.{1 if unit else 0}f} {['bytes', 'kB', 'MB', 'GB', 'TB'][unit]}"


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3f} ms"
