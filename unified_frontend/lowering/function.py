"""One Relax function under construction: its values, its sizes and its calls."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import tvm_ffi
from tvm import relax, tirx

from ..codegen.expressions import size_expression
from ..codegen.kernel import Argument, Kernel, Launch
from ..codegen.sequential import copy_kernel
from ..codegen.size_kernel import SizeKernel
from ..ir import Dim, Symbolic, TensorType, Value, dims, ops
from ..ir.names import PRIVATE, Names
from ..plan import Packed
from .definitions import Expr, Module, field

_LONGEST_SIZE = 8  # operations
TOKEN = TensorType(bool, ())
"""The result of a kernel that only checks."""


class Function:
    def __init__(self, module: Module) -> None:
        self.module, self.builder = module, module.builder
        self.names = Names(module.entries)
        self.values: dict[Value, Expr] = {}
        self.symbols: dict[Symbolic, tirx.Expr] = {}
        self.hint = "value"
        """What the next variables are named after."""
        self.is_open = False
        """Whether its parameters are bound, so that it can take bindings."""
        self._fenced: set[Value] = set()
        self._unfenced: list[Value] = []
        self._tokens: list[Expr] = []
        self._long_sizes: dict[Dim, tirx.Expr] = {}
        self._weights: dict[Hashable, Expr] = {}
        self.store: Expr = relax.Tuple([])
        """The weights that are kept apart."""

    def __getitem__(self, value: Value) -> Expr:
        if value in self._fenced:
            self._fenced.remove(value)
            self.values[value] = self.emit(self.values[value])
        if value in self.values:
            return self.values[value]
        if 0 in value.shape:  # TVM cannot read an empty constant back from an exported library
            return self.call(Kernel([value.type]).finish("empty").unfoldable(), [value.type])[0]
        return self._weight(Packed(value, value.type))

    def _argument(self, operand: Argument) -> Expr:
        return self.pinned(self[operand]) if isinstance(operand, Value) else self._weight(operand)

    def _weight(self, weight: Packed) -> Expr:
        found = self.module.weight(weight)
        if not isinstance(found, int):
            return found
        if found not in self._weights:
            expr = field(self.store, found, self.type(weight.type))
            self._weights[found] = self.builder.emit(expr, self.names("weights"))
        return self._weights[found]

    def computed(self, value: Value, expr: Expr) -> None:
        self.values[value] = expr
        self._unfenced.append(value)

    def fence(self) -> None:
        """Keep all later work after this point, where a size gets its value or is checked.

        TVM's fusion would move a kernel up to the first of its parts, as it orders only by tensors.
        """
        self._fenced.update(self._unfenced)
        self._unfenced.clear()

    def define(self, symbols: Iterable[Symbolic]) -> None:
        """Make new variables, which the next type that holds them binds."""
        for symbol in symbols:
            self.symbols[symbol] = self.new_size(str(symbol))
            stale = [dim for dim in self._long_sizes if symbol in dims.symbols(dim)]
            for dim in stale:  # a loop gives its open sizes new values at each step
                del self._long_sizes[dim]

    def new_size(self, name: str) -> tirx.Expr:
        return tirx.Var(self.names(name), "int64")

    def size(self, dim: Dim) -> tirx.Expr:
        """A long formula gets a variable of its own, since TVM's analysis of it may never end.

        For a device, so does all but the like of `3 * n`: DLight fails on many short ones. So does
        a size such as `min(n, 10**9)`, since TVM would allocate memory for its upper bound.
        """
        for part in dims.abbreviations(dim, self._long_sizes.__contains__):
            self._name_size(part, part.definition)
        longest = 0 if self.module.kernel_type.on_device else _LONGEST_SIZE
        is_plain = dims.is_static(dim) or dims.is_multiple_of_symbol(dim) or not self.is_open
        if is_plain or not (dims.operation_count(dim) > longest or dims.has_upper_bound(dim)):
            return size_expression(dim, self._variable)
        if dim not in self._long_sizes:
            self._name_size(dim, dim)
        return self._long_sizes[dim]

    def _variable(self, leaf: Symbolic) -> tirx.Expr:
        return self.symbols[leaf] if leaf.is_symbol else self._long_sizes[leaf]

    def _name_size(self, dim: Dim, formula: Dim) -> None:
        value = relax.ShapeExpr([size_expression(formula, self._variable)])
        self._long_sizes[dim] = self.new_size("n")
        self.match(self._as_shape("copy", value, 1), relax.ShapeType([self._long_sizes[dim]]))
        self.fence()

    def read_sizes(self, value: Value) -> Expr:
        """The elements of an int64 tensor as a shape on the host. Only data comes from a device."""
        (count,) = dims.as_ints([value.type.size])
        if sizes := value.made_by(ops.Sizes):
            return self._as_shape("copy", self.shape(sizes.values), count)
        vector = self[value] if value.rank else relax.op.reshape(self[value], [1])
        return self._as_shape("tensor_to_shape", vector, count)

    def _as_shape(self, builtin: str, source: Expr, count: int) -> Expr:
        """Through a function, whose result TVM knows nothing of, and `ToMixedPrecision` takes."""
        param, type = relax.Var("sizes", relax.AnyType()), relax.ShapeType(ndim=count)
        body = relax.call_pure_packed(f"vm.builtin.{builtin}", param, ty_args=type)
        function = self.module.function([param], body, type)
        return self.emit(self.builder.add_func(function, PRIVATE + builtin)(source))

    def shape(self, shape: Sequence[Dim]) -> Expr:
        return relax.ShapeExpr([self.size(dim) for dim in shape])

    def type(self, type: TensorType) -> Any:
        self.define(sorted(dims.symbols(*type.shape) - self.symbols.keys(), key=str))
        return relax.TensorType(self.shape(type.shape), type.dtype.name)

    def emit(self, expr: Expr) -> Expr:
        return self.builder.emit(expr, self.names(self.hint))

    def named(self, expr: Expr) -> Expr:
        """An expression that can be used twice, and is computed once."""
        return self.emit(expr) if isinstance(expr, relax.Call) else expr

    def pinned(self, tensor: Expr) -> Expr:
        """An operand for a call, under a second name if it is a variable of floats.

        `ToMixedPrecision` casts such a name back to its type, and fails on a call without one.
        """
        is_pinned = isinstance(tensor, relax.Var) and tensor.ty.dtype in ("float16", "float32")
        return self.emit(tensor) if is_pinned else tensor

    def match(self, expr: Expr, type: Any) -> Expr:
        return self.builder.match_cast(expr, type, self.names(self.hint))

    def bind_sizes(self, symbols: Sequence[Symbolic], shape: Expr) -> None:
        self.define(symbols)
        self.match(shape, relax.ShapeType([self.symbols[symbol] for symbol in symbols]))

    def unpack(self, packed: Expr, types: Sequence[TensorType]) -> list[Expr]:
        """The tensors of a tuple whose type Relax does not know."""
        fields = self.match(packed, relax.TupleType([self.type(type) for type in types]))
        return [self.emit(fields[position]) for position in range(len(types))]

    def conform(self, expr: Expr, type: TensorType) -> Expr:
        """Bind `expr`, with its shape written as the graph has it, not as Relax infers it."""
        variable = self.emit(expr)
        if type.is_static:
            return variable
        expected = self.type(type)
        if tvm_ffi.structural_equal(variable.ty, expected):
            return variable
        pairs = zip(expected.shape, getattr(variable.ty, "shape", None) or (), strict=False)
        if any(isinstance(want, tirx.Var) and not want.same_as(have) for want, have in pairs):
            # `CanonicalizeBindings` would take the inferred size for the variable's definition. It
            # would then nest long formulas again, and crash on a cycle such as m = 2n, n = m / 2.
            variable = self.match(variable, relax.TensorType(dtype=type.dtype.name, ndim=type.rank))
        return self.match(variable, expected)

    def require(
        self, conditions: Iterable[ops.Require], *, stops_for_signals: bool = False
    ) -> None:
        kernel, self.hint = SizeKernel(), "checked"
        kernel.add_token()
        for condition in conditions:
            kernel.require(condition, self.module.error_kind(condition.failure))
        if stops_for_signals:
            kernel.stop_for_signals_at_times()
        launch = kernel.finish("require", on_host=True)
        (token,) = self.call(launch if launch.sizes else launch.unfoldable(), [TOKEN])
        self._tokens.append(self.builder.emit_output(token, self.names(self.hint)))
        self.fence()

    def after_checks(self, result: Expr) -> Expr:
        """The result as a function of the checks too, which TVM would else remove as unused."""
        return field(relax.Tuple([result, *self._tokens]), 0, result.ty) if self._tokens else result

    def copy(self, value: Value) -> Expr:
        return self.call(copy_kernel(value, self.module.kernel_type), [value.type])[0]

    def call(self, launch: Launch, types: Sequence[TensorType]) -> list[Expr]:
        function = self.module.define(launch.function, launch.name)
        sizes, results = [*map(self.size, launch.sizes)], [self.type(type) for type in types]
        arguments = [*map(self._argument, launch.operands), *sizes]
        if launch.in_place:
            updated = list(range(len(types)))
            result = self.emit(relax.call_tir_inplace(function, arguments, updated, results))
        else:
            result = self.emit(relax.call_tir(function, arguments, results))
        return [result] if len(types) == 1 else [self.emit(result[i]) for i in range(len(types))]
