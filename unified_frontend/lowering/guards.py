"""What a module holds only to keep TVM's passes from breaking it, and the fault that each is for.

Users run those passes in any order. So each guard is an opaque call or a data dependence, which
no pass may drop.

| the fault | the guard |
| --- | --- |
| A fused formula is simplified as if floats were real numbers and integers unbounded | `barrier` |
| It repeats an operand's formula for each use, so a chain grows exponentially | `barrier` |
| `FuseOps` moves a kernel up to its first part, past a check or a size's definition | `barrier` |
| `ToMixedPrecision` fails on a kernel whose operand it has retyped | `cast_back` |
| `DeadCodeElimination` removes a check, since nothing reads its result | `after_checks` |
| `CanonicalizeBindings` replaces a size's variable by its formula | `opaque_shape` |
| `ConvertLayout` and `ToMixedPrecision` fail on a tuple of mixed values | `opaque_tuple` |
| `InlinePrivateFunctions` loses sizes, and cuts a dataflow block in two | `never_inlined` |
| `FoldConstant` and `EliminateCommonSubexpr` take random keys for constants | `unique_call` |

`MergeCompositeFunctions` takes no `match_cast`, no packed call and no dynamic size as an argument
in `main`. `Module.outlined_call` moves these into functions of their own, and a `match_cast` stays
only where `main` needs the size that it defines. That pass also fails on a dataflow block in any
other function, so the body of a loop or a branch has one only on a GPU, which must fuse it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import tvm
from tvm import relax

from ..codegen.kernel import Launch
from ..ir import Composite, Fn, Node, Value, ops, types
from ..plan import Block, Call, View
from .definitions import Expr, Module, tuple_field

_LARGEST_FORMULA = 1024  # operators, counting each copy
_COMPARISONS = (Fn.EQ, Fn.NE, Fn.LT, Fn.LE)
_SEVERAL_STEPS = (Fn.MAX, Fn.MIN, Fn.NE, Fn.SIGN, Fn.ROUND_AWAY, Fn.TANH, Fn.EXPM1, Fn.LOG1P)
_NAME_LENGTH = 13  # characters that an operator adds to a fused kernel's name, generously

_BARRIER = tvm.ir.Op.get("relax.memory.ensure_zero_offset")
if _BARRIER.get_attr("FPrimalGradient") is None:  # `Gradient` must see through a barrier.
    tvm.ir.register_op_attr(_BARRIER.name, "FPrimalGradient", lambda _, __, grad, ___: [grad])


def barrier(tensor: Expr) -> Expr:
    """The same tensor, from an operator that nothing fuses with. It copies nothing."""
    return relax.op.memory.ensure_zero_offset(tensor)


def cast_back(tensor: Expr) -> Expr:
    """`ToMixedPrecision` restores the dtype of a barrier's operand, and leaves its result alone."""
    may_change = isinstance(tensor, relax.Var) and tensor.ty.dtype in ("float16", "float32")
    return barrier(tensor) if may_change else tensor


def after_checks(module: Module, result: Expr, tokens: Sequence[Expr]) -> Expr:
    """The result, as a call that also reads the tokens that the checks gave."""

    def first(*values: Expr) -> Expr:
        return tuple_field(relax.Tuple(values), 0, values[0].ty)

    return module.outlined_call("after_checks", [result, *tokens], first)


def opaque_shape(module: Module, source: Expr, count: int) -> Expr:
    """A shape, or an int64 vector as a shape on the host, of whose values TVM knows nothing."""
    is_shape, type = isinstance(source.ty, relax.ShapeType), relax.ShapeType(ndim=count)
    name, builtin = ("sizes", "copy") if is_shape else ("read_sizes", "tensor_to_shape")
    return _builtin(module, name, builtin, [source], type)


def opaque_tuple(module: Module, *values: Expr) -> Expr:
    """A tuple of any values, which no pass looks into."""
    return _builtin(module, "pack", "make_tuple", values, relax.AnyType())


def opaque_field(module: Module, packed: Expr, position: int) -> Expr:
    """An element of such a tuple that is not a tensor."""
    return _builtin(module, "unpack", "tuple_getitem", [packed], relax.AnyType(), position)


def _builtin(
    module: Module, name: str, builtin: str, arguments: Sequence[Expr], type: Any, *literals: int
) -> Expr:
    """Call a function that holds nothing but a call of one of the virtual machine's built-ins."""
    params = [relax.Var(f"x{i}", relax.AnyType()) for i in range(len(arguments))]
    body = relax.call_pure_packed(f"vm.builtin.{builtin}", *params, *literals, ty_args=type)
    return module.define(module.function(params, body, type), name)(*arguments)


def never_inlined(module: Any) -> Any:
    """Give every Relax function a global symbol. No pass then inlines it or edits its signature."""
    for name, function in module.functions_items():
        if isinstance(function, relax.Function):
            module[name] = function.with_attr("global_symbol", name.name_hint)
    return module


def unique_call(module: Module, launch: Launch) -> Launch:
    """Add an argument that the kernel ignores, and that no other call has."""
    return replace(launch.unfoldable(), sizes=(next(module.serial_numbers), *launch.sizes))


@dataclass(frozen=True)
class _Formula:
    """What TVM would fuse into the formula of one value."""

    size: int = 0
    steps: Mapping[Node, int] = field(default_factory=dict)
    """How many Relax operators each of its nodes becomes."""


def fusion_barriers(block: Block, longest_name: int | None) -> Iterator[Value]:
    """The values across which TVM must not fuse.

    It names a fused kernel by joining the names of its operators, which `longest_name` limits.
    """
    nodes = [step.node for step in block.walk() if isinstance(step, Call | View)]
    stored = {x for node in nodes if _reads_memory(node) for x in node.inputs}
    formulas: dict[Value, _Formula] = {}

    def joined(node: Node) -> _Formula:
        parts, count = [formulas.get(x, _Formula()) for x in node.inputs], _step_count(node)
        steps = {each: n for part in parts for each, n in part.steps.items()}
        size = count * _index_copies(node) * (1 + sum(part.size for part in parts))
        return _Formula(size, steps | {node: count})

    def is_too_large(formula: _Formula) -> bool:
        length = _NAME_LENGTH * sum(formula.steps.values())
        return formula.size > _LARGEST_FORMULA or length > (longest_name or length)

    for node in nodes:
        for value in (*misread_operands(node), *_mistaken_for_matmul(node, formulas)):
            formulas.pop(value, None)
            yield value
        fused = [x for x in dict.fromkeys(node.inputs) if x in formulas]
        fused.sort(key=lambda x: formulas[x].size)
        while fused and is_too_large(joined(node)):
            del formulas[fused[-1]]
            yield fused.pop()
        if len(node.outputs) == 1 and node.outputs[0] not in stored and not _is_opaque(node):
            formulas[node.outputs[0]] = joined(node)


def _reads_memory(node: Node) -> bool:
    """Whether TVM fuses nothing into it."""
    op = node.op
    is_layer = op.is_reduction and isinstance(op, Composite)
    return op.reuses_operands or is_layer or _is_opaque(node)


def _is_opaque(node: Node) -> bool:
    """Whether TVM fuses it with nothing."""
    return node.op.is_sequential or (isinstance(node.op, ops.Chain) and not node.op.is_short)


def _index_copies(node: Node) -> int:
    """A reshape repeats the formula of an offset for each axis that it finds from it."""
    if not isinstance(node.op, ops.Reshape):
        return 1
    shape = node.inputs[0].shape
    runs = (shape[old] for old, _ in ops.matching_axes(shape, node.op.shape))
    return max(1, *(sum(size != 1 for size in run) for run in runs))


def _step_count(node: Node) -> int:
    """Bound the number of Relax operators that a node becomes."""
    op, dtype = node.op, (node.inputs or node.outputs)[-1].dtype
    casts = 3 if dtype.itemsize < 4 and dtype != types.BOOL else 0
    if isinstance(op, ops.Chain):
        return 16  # It is one call, but its formula repeats the operands.
    if not types.is_float(dtype):
        return 8 if op.is_reduction else 1 + casts if isinstance(op, ops.Elementwise) else 1
    if isinstance(op, ops.Cast):
        return 1 if types.is_float(op.dtype) else 10
    if isinstance(op, ops.Clip | ops.Quantize):
        return 4
    is_extreme = op.is_reduction and getattr(op, "fn", None) in (Fn.MAX, Fn.MIN)
    if is_extreme or _function(node.outputs[0]) in _SEVERAL_STEPS:
        return 10 + casts
    return 6 if op.is_reduction else 1 + casts


def _function(value: Value) -> Fn | None:
    op = value.made_by(ops.Elementwise)
    return op.fn if op else None


def misread_operands(node: Node) -> list[Value]:
    """The operands whose formulas would let TVM apply a false identity."""
    fn, operands = _function(node.outputs[0]), node.inputs
    if fn is None:
        return []
    sums = [x for x in operands if _function(x) in (Fn.ADD, Fn.SUB)]
    if fn in (Fn.ADD, Fn.SUB) and types.is_float(operands[0].dtype):  # a + b - b
        return [x for x in sums if {*x.operands} & {*operands, *_operands_of_others(x, sums)}]
    if fn in _COMPARISONS and types.is_integer(operands[0].dtype):  # a < a + 1
        return [x for x in operands if _function(x) in (Fn.ADD, Fn.SUB, Fn.MUL)]
    if fn in (Fn.NOT, Fn.OR):  # not a < b, and a < b or b <= a
        return [x for x in operands if _may_compare_floats(x)]
    return []


def _mistaken_for_matmul(node: Node, formulas: Mapping[Value, _Formula]) -> list[Value]:
    """DLight takes any sum that reads two tensors for a matrix times a vector, and may fail."""
    if not isinstance(node.op, ops.Reduce) or node.op.fn is not Fn.ADD:
        return []
    steps = formulas.get(node.inputs[0], _Formula()).steps
    return [*node.inputs] if any(len({*step.inputs}) > 1 for step in steps) else []


def _operands_of_others(value: Value, values: list[Value]) -> list[Value]:
    return [x for other in values if other is not value for x in other.operands]


def _may_compare_floats(condition: Value, depth: int = 8) -> bool:
    if condition.dtype != types.BOOL:
        return False
    if _function(condition) in _COMPARISONS:
        return types.is_float(condition.operands[0].dtype)
    return not depth or any(_may_compare_floats(x, depth - 1) for x in condition.operands)
