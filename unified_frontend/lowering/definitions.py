"""What the functions of one IRModule share: its builder, its kernels and its weights."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from tvm import relax, tirx

from ..codegen.kernel import Kernel
from ..errors import CHECK_KIND, Failure
from ..interop.tensors import aligned_copy, borrow, to_tensor
from ..ir import Array, Finite, TensorType
from ..ir.names import PRIVATE, Names
from ..ir.ops.literals import SMALL
from ..plan import Packed

Expr: TypeAlias = relax.Expr


def constant(array: Array) -> Expr:
    if _is_unprintable(array):
        return relax.op.reshape(constant(array.reshape(1)), [])
    return relax.const(to_tensor(array), array.dtype.name)


def _is_unprintable(array: Array) -> bool:
    """TVMScript prints a scalar in place, and cannot parse an infinity or a NaN there."""
    return not array.ndim and array.dtype.kind == "f" and not np.isfinite(array)


def tuple_field(packed: Expr, position: int, type: Any) -> Expr:
    """An element of a tuple, in a way that TVM's passes do not see through."""
    return relax.call_pure_packed("vm.builtin.tuple_getitem", packed, position, ty_args=type)


def tensor_field(packed: Expr, position: int, type: TensorType) -> Expr:
    """A tensor in such a tuple. A `match_cast` must give it its sizes."""
    return tuple_field(packed, position, relax.TensorType(dtype=type.dtype.name, ndim=type.rank))


@contextmanager
def closed_on_error(builder: Any) -> Iterator[None]:
    """An error in a function's scope leaves its block open, which TVM would warn of."""
    try:
        yield
    except BaseException:
        builder._end_block()
        raise


class Apart:
    """What a module for a `Model` leaves to that model."""

    def __init__(self) -> None:
        self.weights: list[Array] = []
        """The large ones. Each entry point takes them last, as a tuple."""
        self.failures: dict[Failure, int] = {}


class Module:
    """An IRModule under construction."""

    def __init__(
        self, entries: Iterable[str], kernel_type: type[Kernel], apart: Apart | None
    ) -> None:
        self.builder, self.entries = relax.BlockBuilder(), tuple(entries)
        self.names, self.kernel_type, self.apart = Names(), kernel_type, apart
        self.finite = Finite.NOWHERE
        """The places in which Relax's operators need no guard against NaN and infinity."""
        self.makes_infinity = False
        """Whether the graph itself uses an infinity, as a mask does."""
        self._weights: dict[Hashable, Expr | int] = {}
        self._defined: dict[Any, relax.GlobalVar] = {}
        self.serial_numbers = itertools.count(1)
        self.size_names = Names(["n"])  # Kernels call their sizes `n`.
        """TVMScript declares the sizes in a signature for the whole module, so no other size may
        have the name of one."""

    def weight(self, weight: Packed) -> Expr | int:
        """Return a constant, or a position in `apart`. Each content enters here once."""
        if weight.key not in self._weights:
            array = aligned_copy(weight.load())
            if _is_unprintable(array):
                self._weights[weight.key] = constant(array)
            elif self.apart is None or weight.type.at_most(SMALL):
                self._weights[weight.key] = relax.const(borrow(array), weight.type.dtype.name)
            else:
                self._weights[weight.key] = len(self.apart.weights)
                self.apart.weights.append(array)
        return self._weights[weight.key]

    def error_kind(self, failure: Failure) -> str:
        """A `Model` tells a failed check by its number."""
        if self.apart is None:
            return "ValueError"
        return f"{CHECK_KIND}{self.apart.failures.setdefault(failure, len(self.apart.failures))}"

    def define(self, function: tirx.PrimFunc | Expr, name: str) -> relax.GlobalVar:
        """The name gets a prefix, since a kernel named `sin` would take the C library's place."""
        if function not in self._defined:  # TVM finds an equal function too, but more slowly.
            self._defined[function] = self.builder.add_func(function, PRIVATE + name)
        return self._defined[function]

    def outlined_call(
        self, name: str, arguments: Sequence[Expr], body: Callable[..., Expr]
    ) -> Expr:
        """Call a function of its own, which `body` writes from its parameters.

        Each dynamic size of an argument is a variable there, whatever formula it is here.
        """
        numbers = itertools.count()

        def sizes(shape: Iterable[tirx.Expr]) -> list[tirx.Expr]:
            return [
                n if isinstance(n, tirx.IntImm) else tirx.Var(f"d{next(numbers)}", "int64")
                for n in shape
            ]

        def general(type: Any) -> Any:
            if isinstance(type, relax.TupleType):
                return relax.TupleType([*map(general, type.fields)])
            if isinstance(type, relax.ShapeType):
                return relax.ShapeType(sizes(type.values))
            is_tensor = isinstance(type, relax.TensorType)
            return relax.TensorType(sizes(type.shape), type.dtype) if is_tensor else type

        params = [relax.Var(f"x{i}", general(x.ty)) for i, x in enumerate(arguments)]
        scope = self.builder.function(PRIVATE + name, params, private=True)
        with closed_on_error(self.builder), scope:
            result = body(*params)
            result = (
                result if isinstance(result, relax.Var) else self.builder.emit(result, "result")
            )
            return self.builder.emit_func_output(result)(*arguments)

    def function(self, params: Sequence[Expr], body: Expr, type: Any) -> Expr:
        """A function without dataflow blocks, where `ToMixedPrecision` takes only tensors."""
        self.builder._begin_binding_block()
        function: Expr = self.builder.normalize(relax.Function(params, body, type))
        self.builder._end_block()
        return function
