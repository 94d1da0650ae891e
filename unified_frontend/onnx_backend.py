"""ONNX's standard backend interface, so that its test runner and its tools can drive this package.

The module is itself a backend: `onnx.backend.test.BackendTest(unified_frontend.onnx_backend)`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper, numpy_helper
from onnx.backend import base

from . import api
from .errors import FrontendError, InputError, UnsupportedError
from .readers.options import ReadOptions
from .runtime import Model
from .runtime.inputs import is_collection

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


class BackendRep(base.BackendRep):
    """A compiled model."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list, a dict by name, or one array. The results also have their names as keys."""
        if isinstance(inputs, Mapping):
            outputs = self.model(**inputs)
        else:
            outputs = self.model(*inputs) if is_collection(inputs) else self.model(inputs)
        names = [spec.name for spec in self.model.outputs]
        return base.namedtupledict("Outputs", names)(*outputs)


class Backend(base.Backend):
    """Keyword arguments are the options of `unified_frontend.compile`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        options = {key: kwargs[key] for key in kwargs.keys() & ReadOptions.__annotations__}
        try:
            api.read(model, **options)
        except FrontendError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise UnsupportedError(f"the device {device!r}: this backend runs on the CPU")
        options = {key: value for key, value in kwargs.items() if key not in ("rtol", "atol")}
        return BackendRep(api.compile(model, **options))  # the test runner adds its tolerances

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Scalars and vectors of int64 become constants, since they may be axes."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise InputError(f"the node takes {len(names)} inputs, not {len(inputs)}")
            inputs = dict(zip(names, inputs, strict=True))
        tensors = [numpy_helper.from_array(np.asarray(x), name) for name, x in inputs.items()]
        constants = [t for t in tensors if t.data_type == t.INT64 and len(t.dims) <= 1]
        fed = [t for t in tensors if t not in constants]
        infos = [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in fed]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid(
            node.domain, kwargs.pop("opset_version", defs.onnx_opset_version())
        )
        graph = helper.make_graph([node], node.op_type, infos, outputs, constants)
        model = cls.prepare(helper.make_model(graph, opset_imports=[opset]), device, **kwargs)
        return model.run([inputs[t.name] for t in fed])


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
