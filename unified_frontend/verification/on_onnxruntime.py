"""Runs ONNX models on ONNX Runtime."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
import onnxruntime

from .native import Job, Run
from .onnx_unsigned import make_weights_unsigned

_FATAL = 4  # it would log what it also raises


def prepare(job: Job) -> Run:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _FATAL, job.threads or 1
    if job.threads is None:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if job.source.path:
        folder = str(job.source.path.parent)
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", folder
        )
    session = onnxruntime.InferenceSession(_serialized(job), options, ["CPUExecutionProvider"])
    feed = {name: value for name, value in job.inputs.items() if value is not None}
    if not any(output.type.startswith("seq(map(") for output in session.get_outputs()):
        return lambda: session.run(job.outputs, feed)
    return lambda: list(map(_unzipped, session.run(job.outputs, feed)))


def _unzipped(output: Any) -> Any:
    """What a ZipMap was given, from its list of dictionaries."""
    if not (isinstance(output, list) and output and isinstance(output[0], dict)):
        return output
    return np.array([list(row.values()) for row in output], np.float32)


def _serialized(job: Job) -> bytes:
    source = job.source
    data = bytes(source.data) if source.parsed is None else source.parsed.SerializeToString()
    if job.outputs is None:
        return data
    model = onnx.ModelProto.FromString(data)
    if job.is_exact:
        make_weights_unsigned(model.graph)
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(job.outputs))
    return model.SerializeToString()  # type: ignore[no-any-return]
