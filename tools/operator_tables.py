"""Writes docs/operators.md from the readers' own tables: `python tools/operator_tables.py`."""

from __future__ import annotations

import importlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from unified_frontend.library.rules import Rules
from unified_frontend.readers.formats import FORMATS

PAGE = Path(__file__).parent.parent / "docs" / "operators.md"

INTRODUCTION = """# Operators

The operators that each reader has a rule for, by family. A family is a file in the reader's
`operators/` folder, or in `library/stablehlo/`. A rule may still refuse some attributes or types:
each format's page says which.
`python tools/operator_tables.py` writes this page from the readers' tables."""

NOTES = {
    "onnx": (
        "An operator of the standard that is not listed is read through its function body, if it\n"
        "has one."
    ),
    "pytorch": (
        "Each also serves its in-place form, such as `add_`. An operator that is not listed is\n"
        "[decomposed by PyTorch](pytorch.md#operators), if that is installed."
    ),
    "stablehlo": "A composite is read through its decomposition.",
    "tflite": "An operator with integer kernels is listed again under `quantized`.",
}


def families(tables: Iterable[Rules]) -> Mapping[str, set[str]]:
    """The names of the operators, by family. Rules from `unary` and `binary` are elementwise."""
    found = defaultdict(set)
    for table in tables:
        for name, rules in table.versions.items():
            rule = rules[max(rules)]
            module = rule.__module__.replace("library.rules", "operators.elementwise")
            found[re.split(r"\.(?:operators|library\.stablehlo)\.", module)[-1]].add(name)
    return found


def section(format: str) -> Iterator[str]:
    package, title, note = (
        f"unified_frontend.readers.{format}",
        FORMATS[format].title,
        NOTES[format],
    )
    table = importlib.import_module(f"{package}.table")
    found = families(x for x in vars(table).values() if isinstance(x, Rules))
    count = len(set().union(*found.values()))
    yield f"## {title}\n\n{count} operators. {note}\n\n| family | operators |\n| --- | --- |"
    for family, names in sorted(found.items()):
        listed = ", ".join(f"`{name}`" for name in sorted(names))
        yield f"| {family.replace('.', '/')} | {listed} |"


def page() -> str:
    return (
        "\n\n".join([INTRODUCTION, *("\n".join(section(format)) for format in sorted(FORMATS))])
        + "\n"
    )


if __name__ == "__main__":
    PAGE.write_text(page())
