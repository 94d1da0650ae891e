"""Operators, values, nodes and regions. Each refers to the others, so they share a file."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self, TypeAlias, TypeVar

from ..errors import printable
from . import dims
from .dims import Dim, Shape, Symbolic
from .types import Array, DType, TensorType

OpT = TypeVar("OpT", bound="Op")
Operand: TypeAlias = "Value | Dim | float | complex | Array"
"""An operand that is not a `Value` takes the element type of the values beside it."""
RunRegion: TypeAlias = Callable[..., list[Array]]
"""Called as `run(region, *arguments)`."""


class Emitter(Protocol):
    """What operators and values need of the builder, which depends on them in turn."""

    def emit(self, op: Op, inputs: tuple[Value, ...]) -> tuple[Value, ...]: ...

    def apply(self, function: str, *operands: Operand) -> Value:
        """Apply the `Fn` of this name."""

    def subscript(self, x: Value, key: Any) -> Value: ...


emitter: ContextVar[Emitter] = ContextVar("emitter")
"""The builder that is active in this thread."""


@dataclass(frozen=True)
class Op:
    """A primitive operator. Calling it on values adds a node to the graph that is being built.

    Operators are strict: their operands already agree in type and shape. The function that stands
    beside each one in `ir.ops` broadcasts and checks, and is what readers call.

    Passes and back ends ask for the traits below, so that none keeps a list of operators.
    """

    has_effect: ClassVar[bool] = False
    """The operator can fail the call, so it stays even when nothing reads its results."""
    is_foldable: ClassVar[bool] = True
    """Constant operands give a constant result."""
    is_pointwise: ClassVar[bool] = False
    """Each element of the result depends on the operands' elements at the same index alone."""
    is_view: ClassVar[bool] = False
    """The operator only does arithmetic on indices, so each reader's kernel can repeat it."""
    is_piecewise: ClassVar[bool] = False
    """Each operand fills a part of the result, as in a concatenation."""
    is_reduction: ClassVar[bool] = False
    """The operator combines many elements, so it decides the loops of its kernel."""
    reuses_operands: ClassVar[bool] = False
    """The operator's kernel reads each element of an operand many times."""
    has_window: ClassVar[bool] = False
    """The operator slides a `Window` over its first operand."""
    is_sequential: ClassVar[bool] = False
    """The operator's steps depend on each other, so it needs a loop in a fixed order."""
    is_control_flow: ClassVar[bool] = False
    """The operator's regions hold whole tensors and have their own kernels, unlike a scalar body.
    """
    may_alias: ClassVar[bool] = False
    """A result may be in the memory of something that it reads."""

    @property
    def is_repeatable(self) -> bool:
        """Equal operands give equal results, so that two such nodes are one."""
        return self.is_foldable

    @property
    def only_moves(self) -> bool:
        """Each element of the result is a copy of one of the operands', whatever its type."""
        return False

    @property
    def is_componentwise(self) -> bool:
        """Whether it acts on the real and the imaginary parts of complex numbers separately."""
        return self.only_moves

    def in_layout(self, order: Sequence[int]) -> Op | None:
        """The operator that does the same on operands and a result transposed by `order`."""
        return self if self.is_pointwise else None

    def infer(self, *types: Any, **_: Any) -> TensorType | Sequence[TensorType]:
        """The shape and type rule."""
        raise NotImplementedError

    def evaluate(self, *arrays: Any, **_: Any) -> Array | Sequence[Array]:
        """The meaning, in NumPy. Symbols in the attributes have been replaced by their values."""
        raise NotImplementedError

    def evaluate_regions(self, run: RunRegion, *arrays: Any, **_: Any) -> Array | Sequence[Array]:
        """The meaning of an operator that holds regions."""
        raise NotImplementedError

    def evaluate_sizes(self, *arrays: Any, **_: Any) -> Array | None:
        """The meaning on object arrays of dimensions, if any. The result's dtype comes first."""
        return None

    def simplify(self, *inputs: Any, **_: Any) -> Value | None:
        """A cheaper way to exactly the same result, if there is one."""
        return None

    @property
    def regions(self) -> tuple[Region, ...]:
        return ()

    @property
    def defines(self) -> tuple[Symbolic, ...]:
        """The symbols that get their values here."""
        return ()

    @cached_property
    def symbols(self) -> frozenset[Symbolic]:
        """The symbols in the attributes and the regions."""
        return _symbols_in(tuple(vars(self).values())).union(*(r.symbols for r in self.regions))

    def map_attributes(self, kind: type, change: Callable[[Any], Any]) -> Self:
        """Replace each attribute of `kind`, at any depth of tuples and dataclasses."""

        def visit(item: Any) -> Any:
            if isinstance(item, kind):
                return item if (changed := change(item)) is None else changed
            if isinstance(item, tuple):
                return tuple(map(visit, item))
            if not dataclasses.is_dataclass(item) or isinstance(item, type):
                return item
            old = {f.name: getattr(item, f.name) for f in dataclasses.fields(item) if f.init}
            new = {name: visit(value) for name, value in old.items()}
            return item if new == old else type(item)(**new)

        return visit(self)  # type: ignore[no-any-return]

    def emit(self, *inputs: Value) -> tuple[Value, ...]:
        return emitter.get().emit(self, inputs)

    def __call__(self, *inputs: Value) -> Value:
        (output,) = self.emit(*inputs)
        return output


def _symbols_in(items: tuple[Any, ...]) -> frozenset[Symbolic]:
    found = dims.symbols()
    for item in items:
        if isinstance(item, Symbolic | TensorType):
            found |= item.symbols
        elif isinstance(item, tuple):
            found |= _symbols_in(item)
        elif hasattr(item, "__dataclass_fields__"):
            found |= _symbols_in(tuple(vars(item).values()))
    return found


@dataclass(frozen=True)
class Composite(Op):
    """An operator that is defined by its decomposition. A back end may keep it whole."""

    def decompose(self, *inputs: Any, **_: Any) -> Value | Sequence[Value]:
        raise NotImplementedError

    def infer(self, *types: Any, **_: Any) -> TensorType | Sequence[TensorType]:
        """Most composites keep the type of their first operand."""
        return types[0]  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Algorithm(Composite):
    """A composite of many steps, such as a factorization, which nothing fuses with or folds."""

    is_foldable = False

    @property
    def is_repeatable(self) -> bool:
        return True

    def on(self, *inputs: Value) -> Sequence[Value]:
        """Apply the algorithm. It stays one node only on floats of 32 or 64 bits."""
        if inputs[0].dtype.name in ("float32", "float64"):
            return self.emit(*inputs)
        results = self.decompose(*inputs)
        return [results] if isinstance(results, Value) else results


@dataclass(frozen=True)
class Origin:
    """The operator of the source model that a node came from."""

    operator: str = ""
    name: str = ""

    def __str__(self) -> str:
        return printable(self.operator) + (f" {self.name!r}" if self.name else "")


def _binary(name: str, *, swap: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        return emitter.get().apply(name, *((other, self) if swap else (self, other)))

    return method


class Value:
    """A tensor in SSA form. Python's operators add nodes, and broadcast as NumPy's do.

    `/` and `%` on integers truncate, as in C. `==` is identity; use `Fn.EQ` for elements.
    """

    __slots__ = ("is_constant", "node", "type")
    __array_ufunc__ = None  # so that `array * value` reaches `__rmul__`

    def __init__(self, type: TensorType, node: Node | None = None, is_constant: bool = False):
        self.type = type
        self.node = node
        self.is_constant = is_constant

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    def made_by(self, kind: type[OpT]) -> OpT | None:
        """The operator that made this value, if it is of this kind."""
        return self.node.op if self.node and isinstance(self.node.op, kind) else None

    @property
    def operands(self) -> tuple[Value, ...]:
        """The inputs of the node that made this value."""
        return self.node.inputs if self.node else ()

    __add__, __radd__ = _binary("ADD"), _binary("ADD", swap=True)
    __sub__, __rsub__ = _binary("SUB"), _binary("SUB", swap=True)
    __mul__, __rmul__ = _binary("MUL"), _binary("MUL", swap=True)
    __truediv__, __rtruediv__ = _binary("DIV"), _binary("DIV", swap=True)
    __mod__, __pow__ = _binary("REM"), _binary("POW")
    __and__, __or__, __xor__ = _binary("AND"), _binary("OR"), _binary("XOR")
    __lshift__, __rlshift__ = _binary("SHL"), _binary("SHL", swap=True)
    __rshift__, __rrshift__ = _binary("SHR"), _binary("SHR", swap=True)
    __lt__, __gt__ = _binary("LT"), _binary("LT", swap=True)
    __le__, __ge__ = _binary("LE"), _binary("LE", swap=True)

    def __neg__(self) -> Value:
        return emitter.get().apply("NEG", self)

    def __invert__(self) -> Value:
        return emitter.get().apply("NOT", self)

    def __getitem__(self, key: Any) -> Value:
        return emitter.get().subscript(self, key)

    def __bool__(self) -> bool:
        raise TypeError("a value has no truth while the graph is being built")

    __iter__ = None  # or `__getitem__` would make an endless iterator

    def __repr__(self) -> str:
        return f"Value({self.type})"


class Node:
    """One use of an operator."""

    def __init__(
        self, op: Op, inputs: tuple[Value, ...], types: Sequence[TensorType], origin: Origin
    ) -> None:
        self.op, self.inputs, self.origin = op, inputs, origin
        is_constant = (
            op.is_foldable
            and all(value.is_constant for value in inputs)
            and not (op.regions or op.symbols)
        )
        self.outputs = tuple([Value(type, self, is_constant) for type in types])
        self.reads = inputs + tuple([value for region in op.regions for value in region.captures])
        """The inputs, and what the node's regions capture."""
        self.symbols = op.symbols.union(*[x.type.symbols for x in inputs + self.outputs])


class Region:
    """A function body. It may read the values and the symbols of the regions around it."""

    def __init__(
        self, params: Sequence[Value], nodes: Sequence[Node], results: Sequence[Value]
    ) -> None:
        self.params, self.nodes, self.results = tuple(params), tuple(nodes), tuple(results)

    @cached_property
    def captures(self) -> tuple[Value, ...]:
        """The values from outside that it reads, in the order of their first use."""
        own = {*self.params, *(value for node in self.nodes for value in node.outputs)}
        read = (*(value for node in self.nodes for value in node.reads), *self.results)
        return tuple(dict.fromkeys(value for value in read if value not in own))

    @cached_property
    def symbols(self) -> frozenset[Symbolic]:
        ends = dims.symbols(*(d for value in (*self.params, *self.results) for d in value.shape))
        return ends.union(*(node.symbols for node in self.nodes))

    @cached_property
    def readers(self) -> dict[Value, list[Node | None]]:
        """The nodes that read each value, themselves or in a region. `None` is a result."""
        readers: dict[Value, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for value in dict.fromkeys(node.reads):
                readers[value].append(node)
        for value in self.results:
            readers[value].append(None)
        return readers

    def walk(self) -> Iterator[Node]:
        """Every node, at any depth."""
        for node in self.nodes:
            yield node
            for region in node.op.regions:
                yield from region.walk()
