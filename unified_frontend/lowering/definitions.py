"""What the functions of one IRModule share: its builder, its kernels and its weights."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from tvm import relax, tirx

from ..codegen.kernel import Kernel
from ..errors import CHECK_KIND, Failure
from ..interop.tensors import aligned_copy, borrow, to_tensor
from ..ir import Array, Finite
from ..ir.names import PRIVATE, Names
from ..ir.ops.literals import SMALL
from ..plan import Packed

Expr: TypeAlias = relax.Expr


def constant(array: Array) -> Expr:
    return relax.const(to_tensor(array), array.dtype.name)


def field(packed: Expr, position: int, type: Any) -> Expr:
    """An element of a tuple, in a way that TVM's passes do not see through."""
    return relax.call_pure_packed("vm.builtin.tuple_getitem", packed, position, ty_args=type)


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
    """Its code refers to each weight by key."""

    def __init__(
        self, entries: Iterable[str], kernel_type: type[Kernel], apart: Apart | None
    ) -> None:
        self.builder, self.entries = relax.BlockBuilder(), tuple(entries)
        self.names, self.kernel_type, self.apart = Names(), kernel_type, apart
        self.finite = Finite.NOWHERE
        """Where Relax's operators need no guard against NaN and infinity."""
        self.makes_infinity = False
        """Whether the graph itself uses an infinity, as a mask does."""
        self._weights: dict[Hashable, Expr | int] = {}

    def weight(self, weight: Packed) -> Expr | int:
        """Return a constant, or a position in `apart`. Each content enters here once."""
        if weight.key not in self._weights:
            array = aligned_copy(weight.load())
            if self.apart is None or weight.type.at_most(SMALL):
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

    def define(self, function: tirx.PrimFunc, name: str) -> relax.GlobalVar:
        """Prefixed, because a kernel named `sin` or `erf` would take the C library's place."""
        return self.builder.add_func(function, PRIVATE + name)

    def function(self, params: Sequence[Expr], body: Expr, type: Any) -> Expr:
        """Without dataflow blocks, in which `ToMixedPrecision` takes nothing but tensors."""
        self.builder._begin_binding_block()
        function: Expr = self.builder.normalize(relax.Function(params, body, type))
        self.builder._end_block()
        return function
