"""Runs a reader's tests, and keeps the models that they read: `fuzz_seeds.py TARGET FOLDER`.

A test puts many operators side by side, so each output of a model becomes a seed of its own.
"""

import contextlib
import copy
import hashlib
import sys
from pathlib import Path

import onnx
import pytest
from fuzz_mutations import pack_tflite, unpack_tflite
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func

from unified_frontend import FrontendError, readers
from unified_frontend.readers.ordering import needed
from unified_frontend.readers.stablehlo import exports, mlir

TESTS = Path(__file__).parents[1] / "tests"
LARGEST_SEED = 1 << 15


def onnx_seeds(source):
    whole = source.parsed or onnx.ModelProto.FromString(bytes(source.data))
    nodes = whole.graph.node
    yield whole.SerializeToString()
    for output in whole.graph.output if len(nodes) > 1 else ():
        kept = needed([n.input for n in nodes], [n.output for n in nodes], [output.name])
        model = copy.deepcopy(whole)
        del model.graph.node[:], model.graph.output[:], model.graph.initializer[:]
        model.graph.node.extend(nodes[i] for i in kept)
        model.graph.output.append(output)
        read = {name for node in model.graph.node for name in node.input}
        model.graph.initializer.extend(x for x in whole.graph.initializer if x.name in read)
        yield model.SerializeToString()


def pytorch_seeds(source):
    yield bytes(source.data)


def tflite_seeds(source):
    whole = unpack_tflite(bytes(source.data))
    if len(whole.subgraphs) > 1 or len(whole.subgraphs[0].outputs) == 1:
        yield bytes(source.data)
    for output in whole.subgraphs[0].outputs:
        model = copy.deepcopy(whole)
        graph, operators = model.subgraphs[0], model.subgraphs[0].operators
        kept = needed([op.inputs for op in operators], [op.outputs for op in operators], [output])
        graph.operators, graph.outputs = [operators[i] for i in kept], [output]
        _drop_unused(model)
        yield pack_tflite(model)


def _drop_unused(model):
    graph = model.subgraphs[0]
    wiring = [
        (op, side) for op in graph.operators for side in ("inputs", "outputs", "intermediates")
    ]
    wiring.append((graph, "outputs"))
    used = sorted({i for owner, side in wiring for i in getattr(owner, side)} - {-1})
    places = {old: new for new, old in enumerate(used)} | {-1: -1}
    for owner, side in (*wiring, (graph, "inputs")):
        setattr(owner, side, [places[i] for i in getattr(owner, side) if i in places])
    graph.tensors, model.signatureDefs = [graph.tensors[i] for i in used], None
    weights = [tensor for g in model.subgraphs for tensor in g.tensors if tensor.buffer]
    model.buffers = [model.buffers[0], *(model.buffers[tensor.buffer] for tensor in weights)]
    for position, tensor in enumerate(weights, 1):
        tensor.buffer = position


def stablehlo_seeds(source):
    text = str(exports.open_module(source)[0])
    if bytes(source.data[:4]) == mlir.bytecode.MAGIC or exports.is_jax_export(source.data):
        yield bytes(source.data)
    for position in range(len(mlir.parse(text.encode()).body.operations[0].type.results)):
        module = mlir.parse(text.encode())
        main = module.body.operations[0]
        *operations, end = main.entry_block
        with module.context, ir.Location.unknown():
            result = end.operands[position]
            func.ReturnOp([result], ip=ir.InsertionPoint(end))
            end.erase()
            signature = ir.FunctionType.get(main.type.inputs, [result.type])
            main.attributes["function_type"] = ir.TypeAttr.get(signature)
            main.attributes["res_attrs"] = ir.ArrayAttr.get([ir.DictAttr.get({})])
        for operation in reversed(operations):
            if operation.results and not any(list(x.uses) for x in operation.results):
                operation.erase()
        yield str(module).encode()


def detector_seeds(source):
    yield bytes(source.data[:600])


def record(tests):
    sources, translate = {}, readers.translate

    def recording(source, *arguments):
        with contextlib.suppress(FrontendError):
            data = bytes(source.data)
            sources[data or id(source.parsed)] = readers.Source("", memoryview(data), source.parsed)
        return translate(source, *arguments)

    readers.translate = recording
    pytest.main(["-q", "--tb=no", "-p", "no:cacheprovider", "-k", "not damage", *map(str, tests)])
    return sources.values()


def main(target, folder):
    tests = [TESTS / "readers" / target]
    if target == "detector":
        tests = [TESTS / "readers/test_near_misses.py", TESTS / "readers/test_sources.py"]
    sources, split = record(tests), globals()[f"{target}_seeds"]
    folder.mkdir(parents=True)
    for source in sources:
        with contextlib.suppress(Exception):  # some tests read what is no model
            for seed in split(source):
                if len(seed) <= LARGEST_SEED:
                    (folder / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
