"""Runs exported programs in eager PyTorch, one operator after another.

`torch.export.load` would run code from the file, so this takes the graph as our reader parses it.
It calls only operators that the reader has translated before.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch

from ..ir import Array
from ..readers.pytorch import boundary, pytrees
from ..readers.pytorch.decomposition import torch_constant, torch_operator
from ..readers.pytorch.effects import Effects, find_rule
from ..readers.pytorch.package import Package
from ..readers.pytorch.schema import Graph, Node, Ref, flattened, names_in
from .native import Job, Run

_MODULES = {"_operator": operator, "builtins": builtins, "math": math, "torch": torch}
"""The modules that hold the functions on Python's numbers."""
_DEFINERS = {
    "quantized_decomposed": "torch.ao.quantization.fx._decomposed",
    "torchvision": "torchvision",
    "transformers": "transformers.integrations.moe",
}
"""The module that registers each namespace's operators."""


def prepare(job: Job) -> Run:
    torch.set_num_threads(job.threads or 1)
    package = Package(job.source.data, job.entry)
    program, graph = package.program, package.program.graph
    given: dict[str, Any] = {}
    for names in boundary.tied_weights(package).values():
        given |= dict.fromkeys((source for _, source in names), _tensor(package.array(names[0][0])))
    inputs = {x.source: _tensor(job.inputs[x.name]) for x in pytrees.inputs_of(program).leaves}
    given |= {key: x if key in graph.tensors else x.item() for key, x in inputs.items()}
    final = {leaf.name: leaf.source for leaf in pytrees.outputs_of(program).leaves}
    wanted, effects = job.outputs or list(final), Effects(graph)
    as_made = {name for name in wanted if name not in final}
    nodes = effects.needed(wanted, final)

    def run() -> Sequence[Any]:
        with torch.inference_mode():
            values = given | {key: given[key].clone() for key in effects.written & given.keys()}
            kept = {name: _array(values[name]).copy() for name in as_made & values.keys()}
            for made in _steps(nodes, values, {*final.values()}):
                kept |= {name: _array(values[name]).copy() for name in made if name in as_made}
            return [_array(values[final[name]]) if name in final else kept[name] for name in wanted]

    return run


def _tensor(array: Array) -> Any:
    """Convert through the bytes, since PyTorch does not know NumPy's bfloat16 and float8."""
    dtype = torch_constant(torch, array.dtype)
    if not array.size:
        return torch.empty(array.shape, dtype=dtype)
    return torch.from_numpy(array.flatten().view(np.uint8)).view(dtype).reshape(array.shape)


def _array(value: Any) -> Array:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    dtype = np.dtype(str(value.dtype).removeprefix("torch."))
    value = value.resolve_conj().resolve_neg()
    if dtype.isbuiltin == 2:
        return np.asarray(value.view(getattr(torch, f"int{8 * dtype.itemsize}")).numpy()).view(
            dtype
        )
    return np.asarray(value.numpy())


def _steps(nodes: Sequence[Node], values: dict[str, Any], kept: set[str]) -> Iterable[list[str]]:
    """Run each node and give its results' names. A tensor is freed after its last reader."""

    def given(argument: Any) -> Any:
        match argument:
            case Ref():
                return values[argument.name]
            case list():
                return [*map(given, argument)]
            case Graph():
                return functools.partial(_call, argument)
        return torch_constant(torch, argument)

    for node, (function, by_name, names, spent) in zip(nodes, _plan(tuple(nodes)), strict=True):
        with (
            torch.autocast("cpu", torch_constant(torch, node.autocast))
            if node.autocast
            else contextlib.nullcontext()
        ):
            if by_name:
                results = function(**{key: given(x) for key, x in node.arguments})
            else:
                results = function(*(given(x) for _, x in node.arguments))
        pairs = zip(node.outputs, flattened(results), strict=False)
        values.update((output.name, x) for output, x in pairs if isinstance(output, Ref))
        yield names
        for name in spent - kept:
            del values[name]


@functools.lru_cache(maxsize=64)
def _plan(nodes: tuple[Node, ...]) -> list[tuple[Callable[..., Any], bool, list[str], set[str]]]:
    """For each node: its function, whether that takes keywords, its results and its last reads."""
    last_reader = {name: node for node in nodes for name in node.reads}
    return [
        (
            _function(node),
            bool(node.overload),
            names_in(node.outputs),
            {name for name in node.reads if last_reader[name] is node},
        )
        for node in nodes
    ]


def _function(node: Node) -> Callable[..., Any]:
    namespace, _, name = node.operator.partition(".")
    if namespace in _DEFINERS:
        importlib.import_module(_DEFINERS[namespace])
    function = _CONTROL_FLOW.get(node.operator) or torch_operator(torch, node)
    if namespace in _MODULES and find_rule(node.operator, ""):
        function = getattr(_MODULES[namespace], name)
    if function is None:
        raise NotImplementedError(f"the operator {node.operator} is not installed")
    return function


def _call(graph: Graph, *arguments: Any) -> list[Any]:
    pairs = zip(graph.inputs, arguments, strict=True)
    values = {x.name: argument for x, argument in pairs if isinstance(x, Ref)}
    for _ in _steps(graph.nodes, values, {*names_in(graph.outputs)}):
        pass
    return [values[x.name] if isinstance(x, Ref) else x for x in graph.outputs]


def _while_loop(condition: Any, body: Any, carried: list[Any], others: list[Any]) -> list[Any]:
    while condition(*carried, *others)[0]:
        carried = body(*carried, *others)
    return carried


def _scan(body: Any, carried: list[Any], xs: list[Any], others: list[Any]) -> list[Any]:
    steps, count = [], len(carried)
    for rows in zip(*xs, strict=True):
        results = body(*carried, *rows, *others)
        carried = results[:count]
        steps.append(results[count:])
    return [*carried, *(torch.stack(rows) for rows in zip(*steps, strict=True))]


_CONTROL_FLOW: dict[str, Callable[..., Any]] = {
    "higher_order.cond": lambda flag, a, b, operands: (a if flag else b)(*operands),
    "higher_order.while_loop": _while_loop,
    "higher_order.scan": _scan,
    "higher_order.map_impl": lambda body, xs, others: _scan(body, [], xs, others),
}
