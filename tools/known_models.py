"""Runs well-known models beside their own runtimes, and writes docs/models.md.

    pip install ".[verify]" huggingface_hub torch timm transformers
    python tools/known_models.py [--folder build/benchmark]

It exits with 1 if any model is refused or differs.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmark_models import MODELS, MORE_MODELS, PUBLISHED, stored

import unified_frontend as uf
from unified_frontend.readers.formats import FORMATS
from unified_frontend.verification.model_under_test import ModelUnderTest

PAGE = Path(__file__).parents[1] / "docs" / "models.md"

INTRODUCTION = """# Models that have been run

`python tools/known_models.py` writes this page. It builds each model with `uf.compile`, and
compares its outputs with the format's own runtime by [`uf.verify`](api.md#verify). "Seeded" weights
are random ones in the real architecture. [Language models](language-models.md) has SmolLM2.

A model that is not listed is likely to run too: `unified-frontend inspect` names what it lacks."""

HEADER = "| model | weights | dynamic shapes | result |\n| --- | --- | --- | --- |"


def checked(path, inputs):
    """Return the model's format, whether it agrees, and its row of the table."""
    subject = ModelUnderTest(path, {})
    report = uf.verify(path, inputs)
    is_dynamic = any(isinstance(n, str) for spec in subject.program.inputs for n in spec.shape)
    verdict = f"{'agrees with' if report else '**differs from**'} {report.runtime}"
    if report and not any(output.error for output in report.outputs):
        verdict += ", bit for bit"
    weights = "published" if path.name in PUBLISHED else "seeded"
    cells = path.stem, weights, "yes" if is_dynamic else "no", verdict
    return subject.source.format(), report.ok, f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--folder", type=Path, default=Path("build/benchmark"))
    folder, rows, agree = parser.parse_args().folder, defaultdict(list), []
    for name in sorted(MODELS | MORE_MODELS, key=str.lower):
        format, agrees, row = checked(*stored(folder, name))
        print(row, flush=True)
        rows[FORMATS[format].title].append(row)
        agree.append(agrees)
    tables = ("\n".join([f"## {title}\n", HEADER, *rows[title]]) for title in sorted(rows))
    PAGE.write_text("\n\n".join([INTRODUCTION, *tables]) + "\n")
    return int(not all(agree))


if __name__ == "__main__":
    sys.exit(main())
