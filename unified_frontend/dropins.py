"""Functions with the names, the arguments and the results of TVM's own frontends."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from . import api, readers
from .errors import FrontendError, listed, located
from .ir import EntryGraph, Finite, Program, ops

if TYPE_CHECKING:
    import tvm

_CUSTOM_OPS_ADVICE = (
    "write each operator as a function, and pass it to `load(model, custom_ops={name: function})`"
)


def from_onnx(
    model: Any,
    shape_dict: Mapping[str, Sequence[Any]] | None = None,
    dtype_dict: str | Mapping[str, str] | None = "float32",
    opset: int | None = None,
    keep_params_in_input: bool = False,
    sanitize_input_names: bool = True,
) -> tvm.IRModule:
    """Replaces `tvm.relax.frontend.onnx.from_onnx`. Like it, ignores a string `dtype_dict`."""
    model = model if opset is None else _with_opset(model, opset)
    graph = api.read(model, format="onnx", shapes=_shapes(shape_dict or {}))
    _check_dtypes(graph, dtype_dict if isinstance(dtype_dict, Mapping) else {})
    graph = replace(graph, reread=None)  # TVM gives the axes of one name one variable.
    module = _lower(graph, keep_params_in_input=keep_params_in_input)
    for spec, param in zip(graph.inputs, module["main"].params, strict=False):
        if not sanitize_input_names and param.name != spec.name:
            raise FrontendError(
                f"sanitize_input_names=False cannot keep {spec.name!r}, which becomes "
                f"{param.name!r}: pass inputs by position, or to `compile`'s model by their names"
            )
    return module


def from_tflite(
    model: Any,
    shape_dict: Mapping[str, Sequence[Any]] | None = None,
    dtype_dict: Mapping[str, str] | None = None,
    op_converter: Any = None,
) -> tvm.IRModule:
    """Replaces `tvm.relax.frontend.tflite.from_tflite`.

    Like it, knows inputs by their tensors' names, and fixes the sizes that the file leaves open.
    """
    from .readers.tflite.entry import Entry

    if op_converter is not None:
        raise FrontendError(f"op_converter= has no counterpart: {_CUSTOM_OPS_ADVICE}")
    source = readers.Source.of(model)
    with located(source.name):
        inputs = Entry(source, None).inputs
    names = {tensor.name: name for name, tensor in inputs}

    def renamed(given: Mapping[str, Any] | None) -> dict[str, Any]:
        return {names.get(name, name): value for name, value in (given or {}).items()}

    shapes = {name: tensor.shape for name, tensor in inputs} | _shapes(renamed(shape_dict))
    graph = api.read(source, format="tflite", shapes=shapes)
    _check_dtypes(graph, renamed(dtype_dict))
    module = _lower(graph)
    module["main"] = module["main"].with_attr("params", [])  # `detach_params` finds TVM's
    return module


def from_stablehlo(
    stablehlo_module: Any, input_info: Iterable[tuple[Sequence[Any], str]] | None = None
) -> tvm.IRModule:
    """Replaces `tvm.relax.frontend.stablehlo.from_stablehlo`."""
    source = readers.Source.of(stablehlo_module)
    graph = api.read(source, format="stablehlo")
    if input_info := [*(input_info or ())]:
        if len(input_info) != len(graph.inputs):
            raise FrontendError(
                f"input_info has {len(input_info)} entries, for {len(graph.inputs)} inputs"
            )
        info = {spec.name: entry for spec, entry in zip(graph.inputs, input_info, strict=True)}
        _check_dtypes(graph, {name: dtype for name, (_, dtype) in info.items()})
        shapes = _shapes({name: shape for name, (shape, _) in info.items()})
        graph = api.read(source, format="stablehlo", shapes=shapes)
    return _lower(graph)


def from_exported_program(
    exported_program: Any,
    *,
    keep_params_as_input: bool = False,
    unwrap_unit_return_tuple: bool = False,
    no_bind_return_tuple: bool = False,
    custom_convert_map: Mapping[str, Any] | None = None,
    run_ep_decomposition: bool = True,
) -> tvm.IRModule:
    """Replaces `tvm.relax.frontend.torch.from_exported_program`.

    Like it, returns a tuple even for one output. `run_ep_decomposition` has no effect, since an
    operator is decomposed exactly if it has no rule.
    """
    if custom_convert_map:
        raise FrontendError(f"custom_convert_map= has no counterpart: {_CUSTOM_OPS_ADVICE}")
    graph = api.read(exported_program, format="pytorch")
    if signature := getattr(exported_program, "graph_signature", None):
        graph = graph.map(lambda main: _with_other_weights_pinned(main, {*signature.parameters}))
    module = _lower(graph, keep_params_in_input=keep_params_as_input)
    if len(graph.outputs) + len(graph.states) > 1 or not unwrap_unit_return_tuple:
        module["main"] = _returning_a_tuple(module["main"], is_bound=not no_bind_return_tuple)
    return module


def _with_other_weights_pinned(graph: EntryGraph, parameters: Container[str]) -> EntryGraph:
    """TVM's frontend keeps a module's buffers as constants."""
    weights = (node.op for node in graph.body.nodes if isinstance(node.op, ops.Constant))
    return replace(graph, pinned=graph.pinned | {x for x in weights if x.name not in parameters})


def _returning_a_tuple(function: Any, *, is_bound: bool) -> Any:
    """The function with a tuple as its result: a variable if it `is_bound`, and else a literal."""
    from tvm import relax

    result, bindings = function.body.body, []

    def bound(name: str, value: Any) -> Any:
        value = relax.BlockBuilder().normalize(value)
        bindings.append(relax.VarBinding(relax.Var(name, value.ty), value))
        return bindings[-1].var

    if not isinstance(result.ty, relax.TupleType):
        result = bound("outputs", relax.Tuple([result])) if is_bound else relax.Tuple([result])
    elif not is_bound:
        fields = (relax.TupleGetItem(result, i) for i in range(len(result.ty.fields)))
        result = relax.Tuple([bound("output", field) for field in fields])
    body = relax.SeqExpr([*function.body.blocks, relax.BindingBlock(bindings)], result)
    return relax.Function(function.params, body, result.ty, function.is_pure, function.attrs)


def _lower(graph: Program, *, keep_params_in_input: bool = False) -> tvm.IRModule:
    """Scripts for TVM's frontends count on `nn.relu` and the like, to match their patterns."""
    return api.lower(graph.assuming(Finite.IN_LAYERS), keep_params_in_input=keep_params_in_input)


def _with_opset(model: Any, opset: int) -> Any:
    import onnx

    if not isinstance(model, onnx.ModelProto):
        raise FrontendError("opset= needs an onnx.ModelProto: pass `onnx.load(path)`")
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    others = [entry for entry in model.opset_import if entry.domain not in ("", "ai.onnx")]
    del changed.opset_import[:]
    changed.opset_import.extend([onnx.helper.make_opsetid("", opset), *others])
    return changed


def _shapes(given: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """TVM's users write a size as a variable or an immediate, too."""
    from tvm import tirx

    def plain(size: Any) -> Any:
        if isinstance(size, tirx.IntImm):
            return size.value
        return str(size.name) if isinstance(size, tirx.Var) else size

    return {name: list(map(plain, shape)) for name, shape in given.items()}


def _check_dtypes(graph: Program, dtypes: Mapping[str, Any]) -> None:
    declared = {spec.name: spec.dtype for spec in graph.inputs}
    for name, dtype in dtypes.items():
        if name not in declared:
            raise FrontendError(
                f"a dtype is given for {name!r}, but the inputs are {listed(declared)}"
            )
        if str(dtype) != declared[name].name and dtype != declared[name].type:
            raise FrontendError(
                f"the input {name!r} is {declared[name]} in the model, and cannot become {dtype}: "
                "convert the data, or export the model with that type"
            )
