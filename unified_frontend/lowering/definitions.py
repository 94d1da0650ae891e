"""What the functions of one IRModule share: its builder, its kernels and its weights."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from tvm import relax, tirx

from ..codegen.kernel import Kernel
from ..interop.tensors import aligned_copy, borrow, to_tensor
from ..ir import Array, Finite
from ..ir.names import PRIVATE, Names
from ..ir.ops.literals import SMALL
from ..plan import Packed, WeightBlock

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


class Module:
    """Its code refers to each weight by key."""

    def __init__(
        self, entries: Iterable[str], kernel_type: type[Kernel], apart: list[Array] | None
    ) -> None:
        self.builder, self.entries = relax.BlockBuilder(), tuple(entries)
        self.names, self.kernel_type, self.apart = Names(), kernel_type, apart
        self.meets_passes = apart is None or kernel_type.on_device
        """Whether TVM may fuse or prune it. The guards against that cost time in a loop."""
        self.finite = Finite.NOWHERE
        """Where Relax's operators need no guard against NaN and infinity."""
        self.makes_infinity = False
        """Whether the graph itself uses an infinity, as a mask does."""
        self._weights: dict[Hashable, Expr | int] = {}
        self._routines: dict[tirx.PrimFunc, str] = {}

    def weight(self, weight: Packed | WeightBlock) -> Expr | int:
        """A constant, or a position in `apart`. All weights enter here, each content once."""
        key = weight.key if isinstance(weight, Packed) else weight
        if key not in self._weights:
            array = aligned_copy(weight.load()) if isinstance(weight, Packed) else weight.load()
            if self.apart is None or (isinstance(weight, Packed) and weight.type.at_most(SMALL)):
                self._weights[key] = relax.const(borrow(array), weight.type.dtype.name)
            else:
                self._weights[key] = len(self.apart)
                self.apart.append(array)
        return self._weights[key]

    def define(self, function: tirx.PrimFunc, name: str) -> relax.GlobalVar:
        """Prefixed, because a kernel named `sin` or `erf` would take the C library's place."""
        return self.builder.add_func(function, PRIVATE + name)

    def function(self, params: Sequence[Expr], body: Expr, type: Any) -> Expr:
        """Without dataflow blocks, in which `ToMixedPrecision` takes nothing but tensors."""
        self.builder._begin_binding_block()
        function: Expr = self.builder.normalize(relax.Function(params, body, type))
        self.builder._end_block()
        return function

    def define_routine(self, function: tirx.PrimFunc, name: str) -> str:
        if function not in self._routines:
            self._routines[function] = self.define(function, name).name_hint
        return self._routines[function]
