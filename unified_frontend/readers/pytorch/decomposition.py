"""Has PyTorch decompose an operator that has no rule, into a graph of those that have one.

The decomposition runs on fake tensors, which have a dtype and a shape but no elements. Only code
that is installed runs, and never an operator's own kernel.
"""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import UnsupportedError
from ...ir import Dim, Symbolic, Value, dims
from . import effects, formulas
from .schema import Formula, Graph, Meta, Node, Placement, Ref, Size, flattened

_MOST_NODES = 10_000
_MEMORY_FORMATS = {1: "contiguous_format", 2: "channels_last", 3: "channels_last_3d"}


@dataclass(frozen=True)
class Decomposition:
    graph: Graph
    """The graph's inputs have the names of the node's."""
    symbols: dict[str, Dim]
    guards: list[Formula]
    """The conditions on dynamic sizes under which it was traced."""
    may_alias: bool
    """Whether the operator's results share memory as they do in this graph."""


def decompose(
    node: Node,
    operands: Mapping[str, Value | Dim | float],
    hints: Mapping[Symbolic, Dim],
) -> Decomposition:
    try:
        import torch
    except ImportError:
        raise UnsupportedError(
            "it has no rule, and PyTorch, which may have a decomposition, is not installed"
        ) from None
    try:
        with _quiet():
            return _Recorder(torch, hints).trace(node, operands)
    except UnsupportedError as error:
        raise UnsupportedError("" if str(error) == node.operator else f"it needs {error}") from None
    except Exception as error:  # PyTorch's exceptions share no other base.
        cause = str(error).strip().partition("\n")[0][:200]
        raise UnsupportedError(f"PyTorch cannot decompose it: {cause}") from error


def torch_operator(torch: Any, node: Node) -> Any:
    """The installed operator that a node names, if there is one."""
    namespace, _, name = node.operator.partition(".")
    found = torch.ops
    for part in (namespace, name, node.overload):
        found = getattr(found, part, None)
    return found if isinstance(found, torch._ops.OpOverload) else None


def torch_constant(torch: Any, argument: Any) -> Any:
    """An argument that is no tensor, as PyTorch takes it on the CPU."""
    match argument:
        case np.dtype():
            return getattr(torch, argument.name)
        case Placement(kind="memory_format"):
            return getattr(torch, _MEMORY_FORMATS.get(argument.value, "preserve_format"))
        case Placement():
            return torch.device("cpu") if argument.kind == "device" else torch.strided
    return argument


def in_schema_order(operator: Any, named: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Split arguments into positional ones and keywords, since decompositions rename the first."""
    parameters = [x for x in operator._schema.arguments if not x.kwarg_only]
    count = max((i + 1 for i, x in enumerate(parameters) if x.name in named), default=0)
    rest = dict(named)
    return [rest.pop(x.name, x.default_value) for x in parameters[:count]], rest


@contextmanager
def _quiet() -> Iterator[None]:
    """A fake tensor logs each exception that it raises."""
    logger = logging.getLogger("torch._subclasses.fake_tensor")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.disabled = was_disabled


class _Recorder:
    """Writes down each operator that has a rule, and decomposes the others in turn."""

    def __init__(self, torch: Any, hints: Mapping[Symbolic, Dim]) -> None:
        from torch._subclasses import FakeTensorMode
        from torch.fx.experimental.symbolic_shapes import ShapeEnv
        from torch.utils._python_dispatch import TorchDispatchMode

        class Mode(TorchDispatchMode):  # type: ignore[misc]
            def __torch_dispatch__(_, op: Any, __: Any, args: Any = (), kwargs: Any = None) -> Any:
                return self._dispatch(op, args, kwargs or {})

        self._torch, self._hints, self._graph, self._mode = torch, hints, Graph(), Mode()
        self._environment = ShapeEnv()
        self._fake_mode = FakeTensorMode(
            shape_env=self._environment, allow_non_fake_inputs=True, allow_fallback_kernels=False
        )
        self._names: dict[int, tuple[Ref, Any]] = {}
        """The keys are the identities of fake tensors, which the values keep alive."""
        self._sizes: dict[Symbolic, Any] = {}
        self._symbols: dict[str, Dim] = {}
        self._guards: list[Formula] = []

    def trace(self, node: Node, operands: Mapping[str, Any]) -> Decomposition:
        from torch._dispatch.python import enable_python_dispatcher

        torch, operator = self._torch, torch_operator(self._torch, node)
        if operator is None:
            raise UnsupportedError(node.operator)

        def given(argument: Any) -> Any:
            if isinstance(argument, list):
                return [*map(given, argument)]
            return (
                fakes[argument.name]
                if isinstance(argument, Ref)
                else torch_constant(torch, argument)
            )

        # Without autograd, composite operators such as `linear` arrive whole.
        with torch.inference_mode(), enable_python_dispatcher(), self._fake_mode:
            fakes = {name: self._fake(name, operand) for name, operand in operands.items()}
            named = {key: given(x) for key, x in node.arguments}
            results = self._decomposed(operator, *in_schema_order(operator, named))
            self._graph.outputs = [*map(self._argument, flattened(results))]
        # As in `torch.export`, what holds for other sizes is taken to hold for a size of 1.
        conditions = (guard.expr for guard in self._environment.guards)
        self._guards += (
            _formula(x) for x in conditions if getattr(x, "rel_op", "") != "!=" or x.rhs != 1
        )
        may_alias = operator._can_decompose() or any(x.alias_info for x in operator._schema.returns)
        return Decomposition(self._graph, self._symbols, self._guards, may_alias)

    def _fake(self, name: str, operand: Any) -> Any:
        """A float that only the call knows is a scalar tensor here, as it is in our graph."""
        if not isinstance(operand, Value):
            return self._size(operand)
        dtype = torch_constant(self._torch, operand.dtype)
        fake = self._torch.empty([*map(self._size, operand.shape)], dtype=dtype, device="cpu")
        self._name(fake, name)
        return fake

    def _size(self, size: Any) -> Any:
        """Each dynamic size becomes a symbol of its own, whose example is at least 2."""
        from torch._dynamo.source import ConstantSource
        from torch.fx.experimental.symbolic_shapes import DimDynamic

        if not isinstance(size, Symbolic):
            return size
        if size not in self._sizes:
            example = {x: self._hints.get(x, formulas.TYPICAL_SIZE) for x in size.symbols}
            (hint,) = dims.as_ints([dims.maximum(dims.substitute(size, example), 2)])
            source = ConstantSource(f"size{len(self._sizes)}")
            symbol = self._environment.create_symbol(hint, source, DimDynamic.DYNAMIC)
            self._sizes[size] = self._environment.create_symintnode(symbol, hint=hint)
            self._symbols[symbol.name] = size
        return self._sizes[size]

    def _dispatch(self, op: Any, args: Any, kwargs: Any) -> Any:
        name, overload = _names(op)
        if op.namespace == "prim" or op.__name__.startswith(
            ("sym_", "is_")
        ):  # It asks for metadata.
            return op(*args, **kwargs)
        if effects.find_rule(name, overload) is None:
            return self._decomposed(op, args, kwargs)
        if len(self._graph.nodes) == _MOST_NODES:
            raise UnsupportedError(f"more than {_MOST_NODES:,} operators")
        named = dict(zip((x.name for x in op._schema.arguments), args, strict=False)) | kwargs
        arguments = [(key, self._argument(x)) for key, x in named.items()]
        results = op(*args, **kwargs)
        outputs = [] if results is None else [*map(self._result, flattened(results))]
        self._graph.nodes.append(Node(name, overload, "", arguments, outputs))
        return results

    def _decomposed(self, op: Any, args: Any, kwargs: Any) -> Any:
        from torch._decomp import decomposition_table

        for function in (op._can_decompose() and op.decompose, decomposition_table.get(op)):
            with self._mode:
                if function and (result := function(*args, **kwargs)) is not NotImplemented:
                    return result
        raise UnsupportedError(_names(op)[0])

    def _name(self, fake: Any, name: str) -> Ref:
        sizes, strides = (tuple(map(self._declared, x)) for x in (fake.shape, fake.stride()))
        offset = self._declared(fake.storage_offset())
        self._graph.tensors[name] = Meta(self._argument(fake.dtype), sizes, strides, offset)
        self._names[id(fake)] = Ref(name), fake
        return Ref(name)

    def _declared(self, size: Any) -> Size:
        return size if isinstance(size, int) else _formula(size.node.expr, size.node.hint)

    def _result(self, result: Any) -> Any:
        name = f"#{len(self._graph.tensors) + len(self._graph.integers)}"
        if isinstance(result, self._torch.Tensor):
            return self._name(result, name)
        if isinstance(result, self._torch.SymInt):
            self._graph.integers[name] = self._declared(result)
            return Ref(name)
        return None

    def _argument(self, x: Any) -> Any:
        torch = self._torch
        match x:
            case list() | tuple():
                return [*map(self._argument, x)]
            case torch.Tensor() if id(x) in self._names:
                return self._names[id(x)][0]
            case torch.Tensor():
                with torch.utils._python_dispatch._disable_current_modes():
                    return np.array(getattr(x, "constant", x).tolist(), self._argument(x.dtype))
            case torch.SymInt() | torch.SymFloat() | torch.SymBool():
                return _formula(x.node.expr)
            case torch.dtype():
                return np.dtype(str(x).removeprefix("torch."))
            case torch.device() | torch.layout() | torch.memory_format():
                return Placement(type(x).__name__)
        return x


def _names(op: Any) -> tuple[str, str]:
    name, _, overload = op.__name__.partition(".")
    return f"{op.namespace}.{name}", overload


def _formula(expression: Any, hint: int | None = None) -> Formula:
    import sympy

    return Formula(sympy.srepr(expression), hint)
