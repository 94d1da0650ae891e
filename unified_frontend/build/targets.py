"""What `target=` may be."""

from __future__ import annotations

from typing import Any

import tvm
from tvm.target import codegen

from ..errors import FrontendError
from ..runtime.platforms import this_machine

_OLDEST_CUDA = {"kind": "cuda", "arch": "sm_75", "max_shared_memory_per_block": 49152}
"""The oldest GPU that CUDA 13 compiles for."""

_ARM_LINUX = {"kind": "llvm", "mtriple": "aarch64-linux-gnu"}
NAMED = {
    "android-arm64": {"kind": "llvm", "mtriple": "aarch64-linux-android", "mcpu": "cortex-a53"},
    "android-arm64-dotprod": {
        "kind": "llvm",
        "mtriple": "aarch64-linux-android",
        "mcpu": "cortex-a76",
    },
    "graviton2": _ARM_LINUX | {"mcpu": "neoverse-n1"},
    "graviton3": _ARM_LINUX | {"mcpu": "neoverse-v1"},
    "graviton4": _ARM_LINUX | {"mcpu": "neoverse-v2"},
    "raspberry-pi-4": _ARM_LINUX | {"mcpu": "cortex-a72"},
    "raspberry-pi-5": _ARM_LINUX | {"mcpu": "cortex-a76"},
    **{
        f"x86-64-v{n}": {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": f"x86-64-v{n}"}
        for n in (2, 3, 4)
    },
}


def parsed(target: Any) -> Any:
    if isinstance(target, str):
        target = this_machine() if target == "native" else NAMED.get(target, target)
    if isinstance(target, str) and target == "cuda":
        target = tvm.target.Target.from_device(tvm.cuda()) if tvm.cuda().exist else _OLDEST_CUDA
    try:
        target = tvm.target.Target(target)
    except (RuntimeError, TypeError, ValueError) as error:
        names = ", ".join(["native", "cuda", *NAMED])
        raise FrontendError(
            f"target= is no TVM target: give its JSON, or a name\nNames: {names}\nTVM: {error}"
        ) from error
    if target.kind.name == "llvm":
        triple = target.attrs.get("mtriple") or codegen.llvm_get_system_triple()
        _check_llvm(triple, target.attrs.get("mcpu"))
    return target


def _check_llvm(triple: str, cpu: str | None) -> None:
    if not codegen.llvm_is_valid_cpu("generic", triple):  # asking for its features would crash
        raise FrontendError(f"target= names {triple!r}, which TVM's LLVM does not know")
    if cpu and not codegen.llvm_is_valid_cpu(cpu, triple):  # LLVM would build for a generic one
        raise FrontendError(f"target= names the CPU {cpu!r}, which {triple} does not have")


def check_buildable(target: Any) -> None:
    kind = target.kind.name
    if kind == "c":
        raise FrontendError("target= is C source, which TVM's virtual machine cannot call")
    if not tvm.get_global_func(f"target.build.{kind}", allow_missing=True):
        raise FrontendError(f"target= is {kind}, and this TVM has no code generator for it")
