"""Parses MLIR, and runs jaxlib's passes on it."""

from __future__ import annotations

import functools
import itertools
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import stablehlo

from ...errors import FrontendError, ModelError, UnsupportedError, printable
from ...system import processes
from . import bytecode

MAX_BRACKETS = 500

_INVALID = "it is not valid StableHLO"
_PRODUCER = re.compile(
    bytecode.MAGIC + rb".StableHLO_v(\d{1,9})\.(\d{1,9})\.(\d{1,9})\0", re.DOTALL
)
_NO_BRACKETS = re.compile(rb'(?:[^][(){}<>"/-]++|"(?:[^"\\\n]++|\\.)*+"?|//.*|->|[/-])++')
_ADVICE = {
    r"custom op '(stablehlo|chlo)\.\w+' is unknown|unregistered operation '(stablehlo|[cv]hlo)\.": (
        "it may be from a newer StableHLO: upgrade jaxlib"
    ),
    r"Dialect `mhlo' not found": "convert MHLO with `mlir-hlo-opt --hlo-legalize-to-stablehlo`",
}


def parse(data: bytes) -> ir.Module:
    """Parse text, bytecode or a portable artifact that is known to be sound."""
    context = bytecode.new_context()
    with _diagnosed(context, ModelError, _INVALID):
        return bytecode.parse(data, context)


def parse_untrusted(data: bytes) -> ir.Module:
    if not data.startswith(bytecode.MAGIC):
        steps = (1 if bracket in b"([{<" else -1 for bracket in _NO_BRACKETS.sub(b"", data))
        if max(itertools.accumulate(steps), default=0) > MAX_BRACKETS:  # the parser recurses
            raise UnsupportedError(f"brackets nested more than {MAX_BRACKETS} deep")
    return parse(_rewritten(data))


def _rewritten(data: bytes) -> bytes:
    command = [*processes.python("MLIR is parsed"), bytecode.__file__]
    child = subprocess.run(command, input=data, capture_output=True, env=processes.environment())
    _, has_started, output = child.stdout.partition(bytecode.STARTED)
    if not has_started:
        last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise FrontendError(
            f"MLIR is parsed by a second Python, and {command[0]} fails: {last_line}"
        )
    if output.endswith(bytecode.ACCEPTED):
        return output.removesuffix(bytecode.ACCEPTED)
    _refuse_if_newer(data)
    reason = b"" if output.startswith(bytecode.MAGIC) else output.partition(b"\n")[0]
    raise ModelError(_explained(_INVALID, reason.decode() or "it is truncated or damaged"))


def _refuse_if_newer(data: bytes) -> None:
    header, ours = _PRODUCER.match(data), stablehlo.get_current_version()
    if header and [*map(int, header.groups())] > [*map(int, ours.split("."))]:
        theirs = b".".join(header.groups()).decode()
        raise UnsupportedError(
            f"it is StableHLO {theirs}, and this jaxlib reads up to {ours}: "
            "upgrade jaxlib, or serialize the program for the older version"
        )


def as_bytes(module: ir.Module) -> bytes:
    return bytes(module.operation.get_asm(binary=True, enable_debug_info=True))


def copied(module: ir.Module) -> ir.Module:
    return parse(as_bytes(module))


def transformed(module: ir.Module, *passes: str) -> ir.Module:
    """A copy of `module`, with these passes run on each function."""
    _register_passes()
    copy, pipeline = copied(module), f"builtin.module(func.func({','.join(passes)}))"
    with _diagnosed(copy.context, UnsupportedError, f"jaxlib cannot apply {' and '.join(passes)}"):
        passmanager.PassManager.parse(pipeline, copy.context).run(copy.operation)
    return copy


_register_passes = functools.cache(stablehlo.register_stablehlo_passes)


@contextmanager
def _diagnosed(context: ir.Context, kind: type[FrontendError], summary: str) -> Iterator[None]:
    """Raise MLIR's own account of a failure, which it would otherwise print."""
    messages = []

    def record(diagnostic: ir.Diagnostic) -> bool:
        messages.append(f"{diagnostic.location}: {diagnostic.message}")
        return True

    try:
        with context.attach_diagnostic_handler(record):
            yield
    except (ir.MLIRError, ValueError) as error:
        raise kind(_explained(summary, messages[0] if messages else str(error))) from None


def _explained(summary: str, account: str) -> str:
    cause = " ".join(account.split()).partition(" note: ")[0].rpartition("assembly: error: ")[2]
    advice = [text for sign, text in _ADVICE.items() if re.search(sign, cause)]
    headline, detail = "; ".join([summary, *advice]), printable(cause[:500])
    return f"{headline}: {detail}" if len(headline + detail) < 100 else f"{headline}\n{detail}"
