"""Runs TFLite models on LiteRT."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ai_edge_litert.interpreter import Interpreter, OpResolverType

from ..readers.tflite.entry import Entry
from .native import UNAVAILABLE, Job, Run


def prepare(job: Job) -> Run:
    kernels = OpResolverType.BUILTIN_REF if job.threads is None else OpResolverType.AUTO
    if job.is_fallback:
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return _runner(job, Entry(job.source, job.entry), kernels)


def _runner(job: Job, entry: Entry, kernels: OpResolverType) -> Run:
    interpreter = Interpreter(
        model_content=bytes(entry.data),
        num_threads=job.threads or 1,
        experimental_op_resolver_type=kernels,
        experimental_preserve_all_tensors=job.outputs is not None,
    )
    subgraph = entry.signature.subgraph
    positions = {tensor: position for position, tensor in enumerate(entry.subgraph.tensors)}
    wanted = [
        None if tensor.refusal or tensor.type_name == "RESOURCE" else positions[tensor]
        for _, tensor in entry.results(job.outputs)
    ]
    feed = [(positions[tensor], job.inputs[name]) for name, tensor in entry.inputs]
    if subgraph:
        signature = interpreter.get_signature_runner(entry.signature.key)
    else:
        for position, array in feed:
            if array.shape != entry.subgraph.tensors[position].shape:
                interpreter.resize_tensor_input(position, array.shape)
        interpreter.allocate_tensors()

    def tensor(position: int) -> Any:
        try:
            return interpreter.get_tensor(position, subgraph)
        except ValueError:  # it has no data, as a tensor of a loop that has ended
            return UNAVAILABLE

    def run() -> Sequence[Any]:
        if subgraph:
            signature(**job.inputs)
        else:
            for position, array in feed:
                interpreter.set_tensor(position, array)
            interpreter.invoke()
        return [UNAVAILABLE if i is None else tensor(i) for i in wanted]

    return run
