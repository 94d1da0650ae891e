"""Makes the tests repeatable, and keeps idle threads from taking the processor."""

import itertools
import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from tests import machine_code, seeding
from unified_frontend import cli
from unified_frontend.passes import Pass

os.environ.setdefault("TVM_THREAD_POOL_SPIN_COUNT", "0")
os.environ["UNIFIED_FRONTEND_CACHE_MB"] = "0"
os.environ.setdefault("JAX_PLATFORMS", "cpu")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run only the first test of each file")


@pytest.hookimpl(trylast=True)  # Markers deselect first.
def pytest_collection_modifyitems(config, items):
    if config.option.quick:
        items[:] = [next(tests) for _, tests in itertools.groupby(items, lambda x: x.path)]


def pytest_ignore_collect(collection_path, config):
    """ONNX takes seconds to make its cases, so that waits until they are asked for."""
    is_unwanted = "not conformance and not exhaustive" in config.option.markexpr
    return (is_unwanted and collection_path.name == "test_conformance.py") or None


def pytest_collectstart(collector):
    seeding.seed(collector.nodeid)


def pytest_runtest_setup(item):
    seeding.seed(item.nodeid)


@pytest.fixture(autouse=True, scope="session")
def kept_machine_code(pytestconfig):
    """`pytest --cache-clear` starts afresh."""
    with machine_code.kept_in(pytestconfig.cache.mkdir("machine_code")):
        yield


@pytest.fixture(autouse=True)
def reused_objects(request, monkeypatch):
    """The tests of the toolchain and of the package's own cache get no help."""
    if request.path.parent.name != "build":
        machine_code.reuse_objects(monkeypatch)


@pytest.fixture(autouse=True)
def verified_passes(monkeypatch):
    """Every pass of every test runs between checks of its contract and the verifier."""
    monkeypatch.setattr(Pass, "__call__", Pass.checked)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs in a folder that holds the model `m` and its input `x.npy`, and gives what it prints."""
    from tests.models import X, onnx_network  # it imports JAX, which reads the settings above

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    Path("m").write_bytes(onnx_network())
    np.save("x.npy", X)

    def run(line, *more, status=0):
        with pytest.raises(SystemExit) as exit:
            cli.main([*line.split(), *more])
        out, err = capsys.readouterr()
        assert exit.value.code == status, err
        assert "Traceback" not in err and "\x1b" not in out
        return err if status > 1 else json.loads(out) if "--json" in line else out

    return run
