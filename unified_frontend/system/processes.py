"""A second Python, for libraries that may crash."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
from pathlib import Path

from ..errors import FrontendError


def python(purpose: str) -> list[str]:
    """The command that starts Python. Where Python is embedded, `sys.executable` is the host."""
    own, name = Path(sys.executable or ""), f"python{sysconfig.get_python_version()}"
    beside = [Path(prefix, "bin", name) for prefix in (sys.exec_prefix, sys.base_exec_prefix)]
    for path in [own] * own.name.lower().startswith("python") + beside:
        if shutil.which(path):
            return [str(path), "-P"]
    raise FrontendError(f"{purpose} by a second Python: set sys.executable to one")


def environment() -> dict[str, str]:
    """An environment in which a child imports what this process would, and starts quickly."""
    path = os.pathsep.join(map(str, sys.path))
    return os.environ | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"}
