"""Whether this machine can run code that was built for a target, and what can link such code."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
from pathlib import Path
from typing import Any, NoReturn

import tvm
from tvm.target import codegen

from ..errors import FrontendError

# LLVM's features also hold tuning flags and system instructions, which decide nothing here.
_EMITTED = re.compile(
    r"s?sse.*|avx.*|amx.*|fma4?|f16c|bmi2?|lzcnt|popcnt|movbe|gfni|xop|tbm|egpr|ndd"
    r"|neon|sve2?|sme2?|dotprod|i8mm|fullfp16|fp16fml|bf16|rdm|lse|rcpc|complxnum"
)
_SYSTEMS = re.compile("android|linux|darwin|macos|ios|windows|freebsd")
_ANDROID_LEVEL = 24
_SYNONYMS = {"arm64": "aarch64", "macos": "darwin"}


def this_machine() -> Any:
    """This model of processor, without the features that a virtual machine or the system hides."""
    model = _own_model()
    hidden = [f"-{name}" for name in sorted(_features(model) - _own_features())]
    return tvm.target.Target({**model.export(), "mattr": hidden}) if hidden else model


def needs(target: Any) -> tuple[dict[str, Any], str, list[str], int | None]:
    """The fields of a `Platform`."""
    target = tvm.target.Target(target)
    host, device = _host(target), None if "cpu" in target.keys else target.get_target_device_type()
    return (
        json.loads(str(_pinned(target))),
        _platform(_triple(host)),
        sorted(_features(host)),
        device,
    )


def _pinned(target: Any) -> Any:
    """The target with an explicit triple, so that it means the same on any machine."""
    host = _host(target)
    if host.kind.name != "llvm":
        return target
    host = tvm.target.Target({**host.export(), "mtriple": _triple(host)})
    return host if "cpu" in target.keys else target.with_host(host)


def obstacle(target: Any) -> str | None:
    """Why this machine's CPU cannot run the code for `target`, if it cannot."""
    host = _host(tvm.target.Target(target))
    built_for, here = _platform(_triple(host)), _platform(codegen.llvm_get_system_triple())
    if built_for != here:
        return f"it was built for {built_for}, and this machine is {here}"
    if missing := sorted(_features(host) - _own_features()):
        return f"it needs another CPU\nThe features that this machine lacks: {', '.join(missing)}"
    return None


def compiler(target: Any) -> list[str] | None:
    """The command that compiles C and links for `target`, if there is one."""
    return next((command for command in _compilers(target) if shutil.which(command[0])), None)


def refuse_to_link(target: Any) -> NoReturn:
    name = _compilers(target)[-1][0]
    raise FrontendError(f"linking it needs a C compiler: install {name}, or name one in $CC")


def _compilers(target: Any) -> list[list[str]]:
    if command := shlex.split(os.environ.get("CC", "")):
        return [command]
    triple = _triple(_host(target))
    if _platform(triple) == _platform(codegen.llvm_get_system_triple()):
        return [["cc"], ["c++"], ["clang"]]
    if "android" in triple:
        name = f"{triple}{_ANDROID_LEVEL}-clang"
        ndk = Path(os.environ.get("ANDROID_NDK_HOME", os.devnull), "toolchains/llvm/prebuilt")
        return [*([str(path)] for path in ndk.glob(f"*/bin/{name}")), [name]]
    return [[f"{triple}-gcc"], [re.sub("-.*-linux", "-linux", triple) + "-gcc"]]


def _host(target: Any) -> Any:
    return target if "cpu" in target.keys else target.host or tvm.target.Target("llvm")


def _triple(host: Any) -> str:
    return str(host.attrs.get("mtriple") or codegen.llvm_get_system_triple())


def _platform(triple: str) -> str:
    """The architecture and the system, without the vendor."""
    parts = (triple.partition("-")[0], *_SYSTEMS.findall(triple)[-1:])
    return " ".join(_SYNONYMS.get(part, part) for part in parts)


def _features(host: Any) -> set[str]:
    """The CPU features that code for `host` may use."""
    features = codegen.llvm_get_cpu_features(host) if host.kind.name == "llvm" else ()
    return {*filter(_EMITTED.fullmatch, map(str, features))}


def _own_features() -> set[str]:
    """The features of this CPU model, corrected by what the CPU itself reports."""
    reported = _reported()
    return {name for name in _features(_own_model()) | reported.keys() if reported.get(name, True)}


def _own_model() -> Any:
    return tvm.target.Target({"kind": "llvm", "mcpu": codegen.llvm_get_system_cpu()})


def _reported() -> dict[str, bool]:
    features = tvm.get_global_func("tvm.codegen.llvm.GetHostCPUFeatures")()
    return {str(name): bool(int(is_present)) for name, is_present in features.items()}
