"""Turns PyTorch's objects into the file that its reader takes, without importing PyTorch first."""

from __future__ import annotations

import copy
import io
import math
import operator
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import FrontendError


def as_file(source: Any) -> memoryview | None:
    """The `.pt2` file of an `ExportedProgram`, which also fixes its weights as they are now."""
    torch = sys.modules.get("torch")
    if torch is None:
        return None
    if isinstance(source, torch.nn.Module):
        raise FrontendError(
            f"a {type(source).__name__} is a torch.nn.Module: "
            "pass `torch.export.export(model.eval(), example_inputs)`"
        )
    if not isinstance(source, torch.export.ExportedProgram):
        return None
    program, file = copy.copy(source), io.BytesIO()
    program.example_inputs = None
    try:
        for tree in program.call_spec:
            _name_tuples(tree, torch.utils._pytree)
        with _saving_all_arithmetic():
            torch.export.save(program, file)
    except Exception as error:  # PyTorch's exceptions share no other base.
        raise FrontendError(f"torch.export.save fails on the program: {error}") from error
    return file.getbuffer().toreadonly()


@contextmanager
def _saving_all_arithmetic() -> Iterator[None]:
    """PyTorch exports these functions of sizes, but its serializer's list of them lacks them."""
    from torch._export.serde.serialize import _SYM_OPS

    missing = {math.ceil, math.floor, operator.abs, round} - _SYM_OPS
    _SYM_OPS.update(missing)
    try:
        yield
    finally:
        _SYM_OPS.difference_update(missing)


def _name_tuples(tree: Any, pytree: Any) -> None:
    """PyTorch saves a named tuple only if its class has been registered under a name."""
    kind = tree.context
    is_named_tuple = isinstance(kind, type) and hasattr(kind, "_fields")
    if is_named_tuple and kind not in pytree.SUPPORTED_SERIALIZED_TYPES:
        name = f"{kind.__module__}.{kind.__qualname__}"
        pytree._register_namedtuple(kind, serialized_type_name=name)
    for child in tree.children():
        _name_tuples(child, pytree)
