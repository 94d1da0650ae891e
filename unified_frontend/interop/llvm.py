"""What TVM's LLVM knows about CPUs. Importing this loads TVM's compiler."""

from __future__ import annotations

import re
from typing import Any

import tvm
from tvm.target import codegen

from ..system.triples import architecture_and_system

# LLVM's features also hold tuning flags and system instructions, which decide nothing here.
_EMITTED = re.compile(
    r"s?sse.*|avx.*|amx.*|fma4?|f16c|bmi2?|lzcnt|popcnt|movbe|gfni|xop|tbm|egpr|ndd"
    r"|neon|sve2?|sme2?|dotprod|i8mm|fullfp16|fp16fml|bf16|rdm|lse|rcpc|complxnum"
)


def features(target: Any) -> set[str]:
    """Return the CPU features that code for an LLVM target may use."""
    return {*filter(_EMITTED.fullmatch, map(str, codegen.llvm_get_cpu_features(target)))}


def needs(description: dict[str, Any]) -> tuple[str, list[str], int | None]:
    """Return the system, the CPU features and the type of device that a target's code needs."""
    target = tvm.target.Target(description)
    is_cpu = "cpu" in target.keys
    host = target if is_cpu else target.host
    system = " ".join(architecture_and_system(str(host.attrs["mtriple"])))
    return system, sorted(features(host)), None if is_cpu else target.get_target_device_type()


def own_features() -> set[str]:
    """Return the features of this CPU's model, corrected by what the CPU itself reports."""
    reported = _reported()
    present = {name for name in reported if _EMITTED.fullmatch(name)} | features(_own_model())
    return {name for name in present if reported.get(name, True)}


def this_machine() -> Any:
    """Return this CPU as a target.

    A virtual machine may hide features of its model, and LLVM knows no model for a new CPU.
    """
    model, present = _own_model(), own_features()
    usual = features(model)
    changes = [
        *(f"+{x}" for x in sorted(present - usual)),
        *(f"-{x}" for x in sorted(usual - present)),
    ]
    return tvm.target.Target({**model.export(), "mattr": changes}) if changes else model


def _own_model() -> Any:
    name = codegen.llvm_get_system_cpu()
    if name == "generic" and codegen.llvm_get_system_triple().startswith("x86_64"):
        name = "x86-64"
    return tvm.target.Target({"kind": "llvm", "mcpu": name})


def _reported() -> dict[str, bool]:
    reported = tvm.get_global_func("tvm.codegen.llvm.GetHostCPUFeatures")()
    return {str(name): bool(int(is_present)) for name, is_present in reported.items()}
