import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "docs" / "tutorials"
TUTORIALS = sorted(path for path in FOLDER.glob("*.py") if path.stem != "tuning")
SLOW = {"in_the_browser", "on_a_microcontroller"}


@pytest.mark.slow
def test_tuning():
    """MetaSchedule cannot set up its loggers beside pytest's."""
    subprocess.run([sys.executable, FOLDER / "tuning.py"], check=True)


@pytest.mark.parametrize(
    "path",
    [pytest.param(x, marks=[pytest.mark.slow] if x.stem in SLOW else []) for x in TUTORIALS],
    ids=lambda path: path.stem,
)
def test_tutorial(path):
    if path.stem == "export_and_deploy" and not shutil.which("cc"):
        pytest.skip("linking needs a C compiler")
    runpy.run_path(str(path), run_name="__main__")
