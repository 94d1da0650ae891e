"""What a new operator of the graph must come with. A failure here names what is missing."""

import importlib
import pkgutil

import pytest

import unified_frontend
from unified_frontend.codegen.formulas import has_formula
from unified_frontend.codegen.sequential import has_sequential_kernel
from unified_frontend.codegen.tensor_expressions import has_tensor_expression
from unified_frontend.ir import Algorithm, Composite, Op, ops
from unified_frontend.ir.ops.movement import Movement
from unified_frontend.ir.ops.pointwise import Pointwise
from unified_frontend.ir.ops.quantization import PointwiseComposite


def subclasses(kind):
    return {each for child in kind.__subclasses__() for each in (child, *subclasses(child))}


# Algorithms and the operators of a back end are defined outside `ir`.
for module in pkgutil.walk_packages(unified_frontend.__path__, "unified_frontend."):
    if module.name.split(".")[1] in ("backends", "library", "passes"):
        importlib.import_module(module.name)

ABSTRACT = {Algorithm, Composite, Movement, Pointwise, PointwiseComposite}
OPERATORS = sorted(subclasses(Op) - ABSTRACT, key=lambda op: op.__name__)
PLANNED = {
    ops.Case,
    ops.Check,
    ops.Constant,
    ops.Fused,
    ops.Measure,
    ops.Require,
    ops.Stored,
    ops.While,
}
"""The plan or a back end takes care of these itself."""

each_operator = pytest.mark.parametrize("op", OPERATORS, ids=lambda op: op.__name__)


def defines(op, method, base=Op):
    return getattr(op, method) is not getattr(base, method)


@each_operator
def test_it_has_a_type_rule_and_a_meaning(op):
    assert defines(op, "infer")
    if issubclass(op, Composite):
        assert defines(op, "decompose", Composite)
    else:
        assert op in PLANNED or defines(op, "evaluate") or defines(op, "evaluate_regions")


@each_operator
def test_every_back_end_can_compute_it(op):
    assert op.is_sequential == has_sequential_kernel(op), "see codegen/sequential.py"
    needs_no_code = op in PLANNED or issubclass(op, Composite) or op.is_sequential
    assert needs_no_code or has_tensor_expression(op), "see codegen/formulas.py"


@each_operator
def test_what_fusion_may_inline_has_a_formula(op):
    is_inlined = op.is_view or op.is_piecewise or op.is_pointwise
    assert not is_inlined or issubclass(op, Composite) or has_formula(op)
