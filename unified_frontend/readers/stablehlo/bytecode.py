"""A program that parses MLIR from its input, and writes it afresh to its output as bytecode.

MLIR's parsers and verifiers trust what they read, and can crash on a damaged file. So this runs as
a process of its own, and imports nothing of the package, to start quickly.
"""

from __future__ import annotations

import io
import os
import sys

if sys.platform == "win32":
    import jaxlib._jax  # noqa: F401 (it loads the DLL that the MLIR bindings cannot find)

from jaxlib.mlir import ir
from jaxlib.mlir._mlir_libs import _jax_mlir_ext, _mlir
from jaxlib.mlir.dialects import chlo, sdy, stablehlo

MAGIC = b"ML\xefR"
STARTED, ACCEPTED = b"started\n", b"\naccepted"
"""The output starts with one, and after a valid module ends with the other. Between them is the
module, or else a line with the reason. A parent that ignores SIGCHLD learns no exit status."""


def new_context() -> ir.Context:
    registry, context = ir.DialectRegistry(), ir.Context()
    context.enable_multithreading(False)
    _jax_mlir_ext.register_dialects(registry)
    context.append_dialect_registry(registry)
    for dialect in (stablehlo, chlo, sdy):
        dialect.register_dialect(context)
    # Reading a portable artifact is the one way to load the dialect of quantized types.
    empty = stablehlo.serialize_portable_artifact_str("module {}", stablehlo.get_current_version())
    stablehlo.deserialize_portable_artifact(context, empty)
    context.allow_unregistered_dialects = True  # so that foreign operators are refused by name
    return context


def parse(data: bytes, context: ir.Context) -> ir.Module:
    if data.startswith(MAGIC):
        return stablehlo.deserialize_portable_artifact(context, data)
    return ir.Module.parse(data.removeprefix(b"\xef\xbb\xbf"), context)


def _check_operations(module: ir.Module) -> None:
    """Visiting each is a check too: the bindings fail on a name that is not UTF-8."""
    # The bindings' own cast, to a class for each element type, fails on complex numbers.
    dense = ir.Attribute.parse("dense<0> : tensor<i8>").typeid
    _mlir.register_type_caster(dense, replace=True)(ir.DenseElementsAttr)
    waiting = [module.operation]
    while waiting:
        operation = waiting.pop()
        for name in operation.attributes:
            _check_constants(operation.attributes[name])
        for region in operation.regions:
            waiting += (child.operation for block in region for child in block)


def _check_constants(attribute: ir.Attribute) -> None:
    """MLIR takes data of any length for a constant, and later reads past its end."""
    if isinstance(attribute, ir.ArrayAttr):
        for item in attribute:
            _check_constants(item)
    elif isinstance(attribute, ir.DictAttr):
        for entry in attribute:
            _check_constants(attribute[entry.name])
    elif isinstance(attribute, ir.DenseElementsAttr) and not _is_whole(attribute):
        raise ValueError(f"the data of a constant does not fit its type, {attribute.type}")


def _is_whole(constant: ir.DenseElementsAttr) -> bool:
    """Whether its elements make the same constant again."""
    if constant.is_splat:
        return True
    try:
        return bool(ir.DenseElementsAttr.get(memoryview(constant), type=constant.type) == constant)
    except BufferError:  # text drops the unused bits of sub-byte types, so only lengths compare
        return _stored_length(ir.Attribute.parse(str(constant))) == _stored_length(constant)


def _stored_length(attribute: ir.Attribute) -> int:
    file = io.BytesIO()
    ir.Operation.create("any.holder", attributes={"value": attribute}).write_bytecode(file)
    return file.tell()


def _lower_limits(size: int) -> None:
    import resource

    seconds, memory = 5 + size // 10**6, 2**30 + 64 * size
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_CPU: seconds, resource.RLIMIT_DATA: memory}
    for kind, limit in limits.items():
        soft, hard = resource.getrlimit(kind)
        limit = limit if soft == resource.RLIM_INFINITY else min(limit, soft)
        resource.setrlimit(kind, (limit, hard))


def _rewrite(data: bytes) -> None:
    if sys.platform != "win32":
        _lower_limits(len(data))
    os.write(1, STARTED)

    def report(diagnostic: ir.Diagnostic) -> bool:
        print(ascii(f"{diagnostic.location}: {diagnostic.message}")[1:-1])
        return True

    context = new_context()
    try:
        with context, ir.Location.unknown(), context.attach_diagnostic_handler(report):
            module = parse(data, context)
            module.operation.verify()
            _check_operations(module)
    except (ir.MLIRError, ValueError, MemoryError) as error:
        print(" ".join(str(error).split()).encode("ascii", "backslashreplace").decode())
        return
    module.operation.write_bytecode(sys.stdout.buffer)
    sys.stdout.buffer.write(ACCEPTED)


if __name__ == "__main__":
    _rewrite(sys.stdin.buffer.read())
