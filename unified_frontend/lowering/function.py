"""One Relax function under construction: its values, its sizes and its calls."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, tirx

from ..codegen.expressions import size_expression
from ..codegen.kernel import Argument, Kernel, Launch
from ..codegen.sequential import copy_kernel
from ..codegen.size_kernel import SizeKernel
from ..errors import printable
from ..ir import Dim, Origin, Symbolic, TensorType, Value, dims, ops
from ..ir.names import Names, short_name
from ..plan import Packed
from . import guards
from .definitions import Expr, Module, tensor_field, tuple_field

_LONGEST_SIZE = 8  # operations
_HARMLESS_BOUND = 1024  # of a size, up to which TVM may allocate memory for the bound
TOKEN = TensorType(bool, ())
"""The result of a kernel that only checks."""


class Function:
    def __init__(self, module: Module, *, is_entry: bool = False) -> None:
        self.module, self.builder = module, module.builder
        self._hides_sizes = is_entry and module.apart is None and not module.kernel_type.on_device
        """Whether no call may have a dynamic size as an argument: see `guards`."""
        self.names = Names(module.entries)
        self.values: dict[Value, Expr] = {}
        self.symbols: dict[Symbolic, tirx.Var] = {}
        self._stem, self._span = "value", None
        self.is_open = False
        """Whether its parameters are bound, so that it can take bindings."""
        self.from_operators: set[Value] = set()
        """The results of Relax's own operators, whose dtypes `ToMixedPrecision` may change."""
        self._fenced: set[Value] = set()
        self._unfenced: list[Value] = []
        self._tokens: list[Expr] = []
        self._long_sizes: dict[Dim, tirx.Expr] = {}
        self._formulas: dict[Dim, tirx.Expr] = {}
        self._weights: dict[Hashable, Expr] = {}
        self.store: Expr = relax.Tuple([])
        """The weights that are kept apart."""

    def __getitem__(self, value: Value) -> Expr:
        if value in self._fenced:
            self._fenced.remove(value)
            self.values[value] = self.emit(guards.barrier(self.values[value]))
            self.from_operators.discard(value)
        if value in self.values:
            return self.values[value]
        if 0 in value.shape:  # TVM cannot read an empty constant back from an exported library
            return self.call(Kernel([value.type]).finish("empty").unfoldable(), [value.type])[0]
        return self._weight(Packed(value, value.type))

    def _operand(self, operand: Argument) -> Expr:
        return self[operand] if isinstance(operand, Value) else self._weight(operand)

    def _argument(self, operand: Argument, has_sizes: bool) -> Expr:
        """`ToMixedPrecision` overlooks a call that has sizes, and may then retype any operand."""
        tensor = self._operand(operand)
        may_change = isinstance(operand, Value) and (has_sizes or operand in self.from_operators)
        return guards.cast_back(tensor) if may_change else tensor

    def _weight(self, weight: Packed) -> Expr:
        found = self.module.weight(weight)
        if not isinstance(found, int):
            return self.named(found)
        if found not in self._weights:
            expr = tuple_field(self.store, found, self.type(weight.type))
            self._weights[found] = self.builder.emit(expr, self.names("weights"))
        return self._weights[found]

    def computed(self, value: Value, expr: Expr) -> None:
        self.values[value] = expr
        if isinstance(expr, relax.Var):
            self._unfenced.append(value)

    def fence(self) -> None:
        """Keep all later work after this point, where a size gets its value or is checked.

        Each tensor that exists now will pass a barrier before it is read again.
        """
        self._fenced.update(self._unfenced)
        self._unfenced.clear()

    def define(self, symbols: Iterable[Symbolic]) -> None:
        """Make new variables, which the next type that holds them binds."""
        for symbol in symbols:
            self.symbols[symbol] = self.new_size(str(symbol))
            self._formulas.clear()
            stale = [dim for dim in self._long_sizes if symbol in dims.symbols(dim)]
            for dim in stale:  # a loop gives its dynamic sizes new values at each step
                del self._long_sizes[dim]

    def new_size(self, name: str) -> tirx.Var:
        """A variable for a size. Those of an entry point's signature come before it is open."""
        name = self.names(name)
        return tirx.Var(self.module.size_names(name) if self.is_open else name, "int64")

    def size(self, dim: Dim) -> tirx.Expr:
        """A long formula gets a variable of its own, since TVM's analysis of it may never end.

        For a device, so does all but the like of `3 * n`: DLight fails on many short ones. So does
        a size such as `min(n, 10**9)`, since TVM would allocate memory for its upper bound.
        """
        if not self.is_open:
            return self._new_formula(dim)
        if dim not in self._formulas:
            self._formulas[dim] = self._new_formula(dim)
        return self._formulas[dim]

    def _new_formula(self, dim: Dim) -> tirx.Expr:
        for part in dims.abbreviations(dim, self._long_sizes.__contains__):
            self._name_size(part, part.definition)
        longest = 0 if self.module.kernel_type.on_device else _LONGEST_SIZE
        is_plain = dims.is_static(dim) or dims.is_multiple_of_symbol(dim) or not self.is_open
        if is_plain or not (dims.operation_count(dim) > longest or _has_high_bound(dim)):
            return size_expression(dim, self._variable)
        if dim not in self._long_sizes:
            self._name_size(dim, dim)
        return self._long_sizes[dim]

    def _variable(self, leaf: Symbolic) -> tirx.Expr:
        return self.symbols[leaf] if leaf.is_symbol else self._long_sizes[leaf]

    def _name_size(self, dim: Dim, formula: Dim) -> None:
        value = relax.ShapeExpr([size_expression(formula, self._variable)])
        self._long_sizes[dim] = self.new_size("size")
        hidden = self.emit(guards.opaque_shape(self.module, value, 1))
        self.match(hidden, relax.ShapeType([self._long_sizes[dim]]))
        self.fence()

    def read_sizes(self, value: Value) -> Expr:
        """The elements of an int64 tensor as a shape on the host. Only data comes from a device."""
        (count,) = dims.as_ints([value.type.size])
        if sizes := value.made_by(ops.Sizes):
            source = self.shape(sizes.values)
        else:
            source = self[value] if value.rank else self.emit(relax.op.reshape(self[value], [1]))
        return self.emit(guards.opaque_shape(self.module, source, count))

    def shape(self, shape: Sequence[Dim]) -> Expr:
        return relax.ShapeExpr([self.size(dim) for dim in shape])

    def type(self, type: TensorType) -> Any:
        self.define(sorted(dims.symbols(*type.shape) - self.symbols.keys(), key=str))
        return relax.TensorType(self.shape(type.shape), type.dtype.name)

    def name_after(self, origin: Origin, default: str) -> None:
        """Name the next variables after a node of the source, and give them its name as a span."""
        self._stem = short_name(origin) or default
        source = printable(origin.name or origin.operator)
        self._span = tvm.ir.Span(tvm.ir.SourceName(source), 0, 0, 0, 0) if source else None

    def _new_variable(self, type: Any) -> Expr:
        kind = relax.DataflowVar if self.builder.current_block_is_dataflow() else relax.Var
        return kind(self.names(self._stem), type, self._span)

    def emit(self, expr: Expr) -> Expr:
        """Bind an expression, after each call in its arguments. A variable needs no binding."""
        if isinstance(expr, relax.Var):
            return expr
        if isinstance(expr, relax.Call) and any(map(_is_call, arguments := [*expr.args])):
            # TVM would bind the nested calls too, but without a name or a span.
            expr = relax.Call(expr.op, [*map(self.named, arguments)], expr.attrs, expr.ty_args)
        value = self.builder.normalize(expr)
        variable = self._new_variable(value.ty)
        self.builder.emit_normalized(relax.VarBinding(variable, value))
        return variable

    def named(self, expr: Expr) -> Expr:
        """An expression that can be used twice, and is computed once."""
        return self.emit(expr) if _is_call(expr) else expr

    def match(self, expr: Expr, type: Any) -> Expr:
        value, variable = self.builder.normalize(self.named(expr)), self._new_variable(type)
        self.builder.emit_normalized(relax.MatchCast(variable, value, type))
        return variable

    def bind_sizes(self, symbols: Sequence[Symbolic], shape: Expr) -> None:
        self.define(symbols)
        self.match(shape, relax.ShapeType([self.symbols[symbol] for symbol in symbols]))

    def unpack(self, packed: Expr, types: Sequence[TensorType]) -> list[Expr]:
        """The tensors of a tuple whose type Relax does not know."""
        fields = (tensor_field(packed, i, type) for i, type in enumerate(types))
        return [self.match(x, self.type(type)) for x, type in zip(fields, types, strict=True)]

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
        self.name_after(Origin(), "checked")
        self._tokens.append(self._check(conditions, stops_for_signals))
        self.fence()

    def require_of_data(
        self, vector: Value, symbols: Sequence[Symbolic], conditions: Iterable[ops.Require]
    ) -> None:
        """Check conditions on the elements of a vector, which are the sizes of no tensor."""

        def checked(param: Expr) -> Expr:
            inner = Function(self.module)
            inner.is_open, inner.values[vector] = True, param
            inner.name_after(Origin(), "checked")
            inner.bind_sizes(symbols, inner.read_sizes(vector))
            return inner._check(conditions)

        self.name_after(Origin(), "checked")
        self._tokens.append(self.emit(self.module.outlined_call("check", [self[vector]], checked)))

    def _check(self, conditions: Iterable[ops.Require], stops_for_signals: bool = False) -> Expr:
        """Call a kernel that fails unless the conditions hold. It gives a token with no content."""
        kernel = SizeKernel()
        kernel.add_token()
        for condition in conditions:
            kernel.require(condition, self.module.error_kind(condition.failure))
        if stops_for_signals:
            kernel.stop_for_signals_at_times()
        launch = kernel.finish("require", on_host=True)
        return self.call(launch if launch.sizes else launch.unfoldable(), [TOKEN])[0]

    def output(self, result: Expr) -> Expr:
        """Bind the function's result, so that it depends on every check."""
        if self._tokens:
            self.name_after(Origin(), "result")
            result = guards.after_checks(self.module, self.emit(result), self._tokens)
        if not self.builder.current_block_is_dataflow():
            return self.emit(result)
        return self.builder.emit_output(result, self.names("output"))

    def copy(self, value: Value) -> Expr:
        return self.call(copy_kernel(value, self.module.kernel_type), [value.type])[0]

    def arange(self, count: Dim) -> Expr:
        def counted(shape: Expr) -> Expr:
            return relax.op.arange(0, shape.ty.values[0], 1, "int64")

        shape = self.builder.normalize(self.shape([count]))
        is_hidden = self._hides_sizes and not dims.is_static(count)
        return (
            self.module.outlined_call("arange", [shape], counted) if is_hidden else counted(shape)
        )

    def call(self, launch: Launch, types: Sequence[TensorType]) -> list[Expr]:
        kernel = self.module.define(launch.function, launch.name)
        sizes, results = [*map(self.size, launch.sizes)], [self.type(type) for type in types]

        def call_tir(arguments: Sequence[Any], results: Sequence[Any]) -> Expr:
            if launch.in_place:
                return relax.call_tir_inplace(kernel, arguments, [*range(len(types))], results)
            return relax.call_tir(kernel, arguments, results)

        def from_shapes(given: Expr, *params: Expr) -> Expr:
            shapes = zip(params, types, strict=False)
            own = [relax.TensorType(x.ty.values, type.dtype.name) for x, type in shapes]
            return call_tir([*params[len(types) :], *given.ty.values], own)

        if self._hides_sizes and not dims.is_static(*launch.sizes):
            shapes = [relax.ShapeExpr(sizes), *(type.shape for type in results)]
            tensors = [self._operand(x) for x in launch.operands]
            call = self.module.outlined_call(
                f"call_{launch.name}", [*shapes, *tensors], from_shapes
            )
        else:
            tensors = [self.named(self._argument(x, bool(sizes))) for x in launch.operands]
            call = call_tir([*tensors, *sizes], results)
        result = self.emit(call)
        return [result] if len(types) == 1 else [self.emit(result[i]) for i in range(len(types))]


def _is_call(expr: Any) -> bool:
    """Whether it is a call in Relax. A size's formula may be a call as well."""
    return isinstance(expr, relax.Call) and not isinstance(expr.ty, tvm.ir.PrimType)


def _has_high_bound(dim: Dim) -> bool:
    return dims.has_upper_bound(dim) and not dims.at_least(_HARMLESS_BOUND, dim)
