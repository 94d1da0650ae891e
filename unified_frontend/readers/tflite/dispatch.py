"""Picks the rule for one operator, and prepares its operands and options."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...errors import ensure, located
from ...ir import Origin, Value
from ...library.rules import Parameters, Rule
from ..translation import UNKNOWN, refusing
from . import table
from .model import Operator, decode_attributes
from .quantized import Quantized
from .subgraphs import Site
from .variables import Variable
from .weights import hybrid_weight

_ADVICE = {
    "Flex": "TensorFlow's own operators (convert without SELECT_TF_OPS, or pass custom_ops=)",
    "TensorList": "LiteRT's own tensor lists (convert with SELECT_TF_OPS, or with static shapes)",
    "edgetpu-": "Edge TPU code (use the model as it was before edgetpu_compiler)",
    "HASHTABLE": "hash tables (look the keys up outside the model)",
}


class _Call(NamedTuple):
    rule: Rule | None
    inputs: Sequence[Any]
    attributes: dict[str, Any]


def dispatch(site: Site) -> None:
    """Translate one operator. `outputs=` can cut only at tensors of the entry subgraph."""
    operator, translation = site.operator, site.reader.translation
    origin = Origin(operator.name, operator.label)
    is_named = site.frame.subgraph is site.reader.entry
    names = [tensor.name if is_named else "" for tensor in operator.outputs]
    with np.errstate(all="ignore"):
        with located(origin), translation.builder.translating(origin):
            call = _users_call(site) or _refusal(operator) or _own_call(site)
        results = translation.apply(origin, *call, names, site, site.survey)
    site.frame.values.update(zip(operator.outputs, results, strict=True))


def _operands(site: Site, states: Sequence[int] = ()) -> list[Any]:
    tensors = enumerate(site.operator.inputs)
    inputs = [t and site.frame.value(t, as_variable=i in states) for i, t in tensors]
    while inputs and inputs[-1] is None:
        inputs.pop()
    return inputs


def _users_call(site: Site) -> _Call | None:
    operator, translation = site.operator, site.reader.translation
    is_composite = operator.name == "STABLEHLO_COMPOSITE"
    if is_composite and (rule := translation.custom_rule(operator.options.get("name", ""))):
        attributes = decode_attributes(bytes(operator.options.get("composite_attributes", ())))
        return _Call(rule, _operands(site), attributes)
    rule = translation.custom_rule(operator.name)
    if rule and operator.is_custom and "options" in Parameters.of(rule).attributes:
        raw = {"options": bytes(operator.custom_options)}
        return _Call(rule, _operands(site), operator.options | raw)
    return rule and _Call(rule, _operands(site), _attributes(operator, rule))


def _refusal(operator: Operator) -> _Call | None:
    reasons = [tensor.refusal for tensor in (*operator.inputs, *operator.outputs) if tensor]
    if table.operator.find(operator.name) is None:
        advice = (text for start, text in _ADVICE.items() if operator.name.startswith(start))
        reasons = [next(advice, None)]
    elif _has_list(operator) and not (operator.callees or operator.name in table.ON_LISTS):
        reasons.append("on tensor lists")
    elif _is_integer_arithmetic(operator) and table.quantized.find(operator.name) is None:
        reasons.append("on quantized tensors")
    reason = next(filter(None, reasons), None)
    return _Call(refusing(reason), [], {}) if reason else None


def _has_list(operator: Operator) -> bool:
    return any(tensor and tensor.is_list for tensor in (*operator.inputs, *operator.outputs))


def _is_integer_arithmetic(operator: Operator) -> bool:
    if operator.name in table.AS_STORED or not operator.outputs or operator.outputs[0].is_float:
        return False
    return any(tensor and tensor.is_quantized for tensor in (*operator.inputs, *operator.outputs))


def _own_call(site: Site) -> _Call:
    operator = site.operator
    rule = table.operator.find(operator.name)
    if rule is None:
        return _Call(None, [], {})
    states = table.STATES.get(operator.name, lambda _: ())(len(operator.inputs))
    inputs, attributes = _operands(site, states), _attributes(operator, rule)
    if Parameters.of(rule).unknown(attributes) or any(x is UNKNOWN for x in inputs):
        return _Call(rule, inputs, attributes)
    for key, option in attributes.items():
        ensure(not (isinstance(option, float) and np.isnan(option)), f"its {key} is NaN")
    pairs = list(zip(operator.inputs, inputs, strict=False))
    if not (operator.callees or operator.name.endswith("_VARIABLE")):
        misplaced = (isinstance(x, Variable) and not x.tensor for x in inputs)
        ensure(not any(misplaced), "a resource stands where numbers belong")
    if _is_integer_arithmetic(operator):
        rule = table.quantized.find(operator.name)
        assert rule is not None
        inputs = [tensor and Quantized(tensor, x) for tensor, x in pairs]
        attributes |= _attributes(operator, rule)
    elif operator.name not in table.AS_STORED and site.output.is_float:
        casts = operator.name not in table.MIXED_PRECISION
        inputs = [
            hybrid_weight(x, tensor, site.output.dtype, site.frame.sibling)
            if tensor
            and isinstance(x, Value)
            and (tensor.is_quantized or (tensor.is_float and casts))
            else x
            for tensor, x in pairs
        ]
    return _Call(rule, inputs, attributes)


def _attributes(operator: Operator, rule: Rule) -> dict[str, Any]:
    """The options that the rule takes, and those that it would be wrong to leave out."""
    if operator.is_custom:
        return operator.options | decode_attributes(bytes(operator.custom_options))
    everything = operator.defaults | operator.options
    dispensable = (operator.defaults.keys() - operator.options.keys()) | table.HINTS
    named = Parameters.of(rule).attributes
    return {
        key: value for key, value in everything.items() if key in named or key not in dispensable
    }
