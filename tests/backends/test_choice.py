from types import SimpleNamespace

import pytest
import tvm

from unified_frontend import backends
from unified_frontend.backends.cpu import CpuBackend
from unified_frontend.backends.gpu import GpuBackend
from unified_frontend.backends.portable import PortableBackend
from unified_frontend.build.targets import parsed


@pytest.mark.parametrize(
    ("target", "kind"),
    [
        ("llvm", PortableBackend),
        ({"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": "haswell"}, CpuBackend),
        ({"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mattr": ["+neon"]}, CpuBackend),
        ({"kind": "cuda", "arch": "sm_80"}, GpuBackend),
        ("opencl", GpuBackend),
    ],
)
def test_a_target_gets_its_back_end(target, kind):
    assert type(backends.for_target(parsed(target))) is kind


def test_cuda_needs_no_architecture(monkeypatch):
    monkeypatch.setattr(tvm, "cuda", lambda: SimpleNamespace(exist=False))
    assert parsed("cuda").attrs["arch"] == "sm_75"
