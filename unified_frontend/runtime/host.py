"""What a model needs of a machine. Where Linux says that this one has it all, LLVM is not asked."""

from __future__ import annotations

import functools
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..system.triples import architecture_and_system

_LINUX_NAMES = {
    "sse3": "pni",
    "bmi": "bmi1",
    "lzcnt": "abm",
    "neon": "asimd",
    "dotprod": "asimddp",
    "fullfp16": "asimdhp",
    "fp16fml": "asimdfhm",
    "rdm": "asimdrdm",
    "lse": "atomics",
    "rcpc": "lrcpc",
    "complxnum": "fcma",
}
"""Linux's names for LLVM's features, where more than punctuation differs."""


@dataclass(frozen=True)
class Platform:
    target: dict[str, Any]
    """The TVM target, with its triple."""
    system: str
    """The architecture and the operating system, such as `x86_64 linux`."""
    features: Sequence[str]
    device_type: int | None
    """DLPack's number for it, unless it is the CPU."""

    @staticmethod
    def of(target: dict[str, Any]) -> Platform:
        """Ask LLVM what a TVM target needs, whose CPU has a triple."""
        from ..interop import llvm

        return Platform(target, *llvm.needs(target))

    def obstacle(self) -> str | None:
        """Say why the code cannot run on this machine, if it cannot."""
        if self.system != (here := " ".join(architecture_and_system(_own_triple()))):
            return f"it was built for {self.system}, and this machine is {here}"
        flags = {_plain(flag) for flag in processor().get("flags", "").split()}
        if not all(_plain(_LINUX_NAMES.get(x, x)) in flags for x in self.features):
            from ..interop import llvm

            if missing := ", ".join(sorted({*self.features} - llvm.own_features())):
                return f"it needs another CPU\nThe features that this machine lacks: {missing}"
        if self.device_type is not None:
            from ..interop import tvm_runtime

            if not tvm_runtime.has_device(self.device_type):
                return (
                    f"it was built for {self.target['kind']}, and this machine has no such device"
                )
        return None


def _own_triple() -> str:
    return f"{platform.machine()}-{platform.system()}".lower()


@functools.cache
def processor() -> dict[str, str]:
    """What Linux says of the first core's model and features. It is empty on other systems."""
    path = Path("/proc/cpuinfo")
    first = (
        path.read_text().partition("\n\n")[0].replace("Features", "flags") if path.exists() else ""
    )
    fields = r"vendor_id|cpu family|model|stepping|flags|CPU implementer|CPU part"
    return dict(re.findall(rf"^({fields})\s*: (.*)", first, re.MULTILINE))


def _plain(feature: str) -> str:
    return re.sub("[._-]", "", feature)
