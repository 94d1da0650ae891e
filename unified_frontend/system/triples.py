"""LLVM's names for systems, such as `aarch64-unknown-linux-gnu`."""

from __future__ import annotations

import re

_SYSTEMS = re.compile("android|linux|darwin|macos|ios|windows|freebsd|wasi|none")
_SYNONYMS = {"arm64": "aarch64", "amd64": "x86_64", "macos": "darwin"}


def normalized(triple: str) -> str:
    """Add the vendor if it is missing. LLVM would take the system for it, and then know none."""
    architecture, *rest = triple.split("-")
    return (
        "-".join([architecture, "unknown", *rest]) if rest and _SYSTEMS.match(rest[0]) else triple
    )


def is_bare_metal(triple: str) -> bool:
    """Whether it is for a microcontroller, which has no operating system and little memory."""
    architecture, system = architecture_and_system(triple)
    return system == "none" and architecture != "wasm32"


def architecture_and_system(triple: str) -> tuple[str, str]:
    architecture, (*_, system) = triple.partition("-")[0], _SYSTEMS.findall(triple) or ["none"]
    return _SYNONYMS.get(architecture, architecture), _SYNONYMS.get(system, system)
