"""Runs a model each way that the package can, and compares the results with expected ones."""

import os

import numpy as np
import tvm

import unified_frontend as uf
from tests import machine_code, opencl
from unified_frontend.build.targets import Target
from unified_frontend.ir import MAIN, EntryGraph, Program, Spec, TensorType
from unified_frontend.ir.builder import evaluate, trace
from unified_frontend.runtime import RunOptions
from unified_frontend.runtime.interface import Interface
from unified_frontend.runtime.library import Library

BUILDS = tuple(os.environ.get("TEST_BUILDS", "load,compile").split(","))
WAYS = ("evaluate", *BUILDS)

PLAIN = tvm.target.Target({"kind": "llvm", "opt-level": int(os.environ.get("TEST_LLVM_LEVEL", 0))})
"""The target for `load`'s modules. Optimizing them would take a quarter of the tests' time."""


def runner(source, via, **options):
    """A function from input arrays to a tuple of outputs. `source` may be a graph.

    `evaluate` is the NumPy evaluator, `load` is TVM's plain build, and `compile` is the tuned one.
    `gpu` is TVM's plain build for the OpenCL device.
    """
    graph = source if isinstance(source, Program) else uf.read(source, **options)
    if via == "compile":
        return uf.compile(graph)
    if via in ("load", "gpu"):
        target = opencl.target() if via == "gpu" else PLAIN
        return built(uf.lower(graph, target=target), graph, target)
    states = [state.initial for state in graph.states]
    return lambda *inputs: tuple(evaluate(graph.main.body, *inputs, *states)[: len(graph.outputs)])


def built(module, graph, target):
    """A model that runs what plain `tvm.compile` makes of the graph's module."""
    interface = Interface.of(graph, (), takes_weights=False)
    code = machine_code.plain_library(module, target)
    return uf.Model(Library(interface, Target.of(target).platform, code), RunOptions(threads=1))


def assert_same(actual, expected, rtol=1e-5, atol=1e-6):
    """Types and shapes must be equal, and so must the elements, except for floats."""
    assert len(actual) == len(expected)
    for position, (got, want) in enumerate(zip(actual, expected, strict=True)):
        if want is None:
            assert got is None
            continue
        if isinstance(want, list):
            assert_same(got, want, rtol, atol)
            continue
        got, want, where = np.asarray(got), np.asarray(want), f"output {position}"
        assert (got.dtype, got.shape) == (want.dtype, want.shape), where
        if "float" in want.dtype.name or want.dtype.kind == "c":
            wide = np.complex128 if want.dtype.kind == "c" else np.float64
            np.testing.assert_allclose(
                got.astype(wide), want.astype(wide), rtol, atol, err_msg=where
            )
        else:
            np.testing.assert_array_equal(got, want, err_msg=where)


def check(source, inputs, expected, *, ways=BUILDS, rtol=1e-5, atol=1e-6, **options):
    """Build and run the model each way, and compare."""
    graph = source if isinstance(source, Program) else uf.read(source, **options)
    for via in ways:
        try:
            assert_same(runner(graph, via)(*inputs), expected, rtol, atol)
        except Exception as error:
            error.add_note(f"via {via}")
            raise


def graph_of(function, *inputs):
    """The graph of a function of values. An input is an example array or a `(dtype, shape)`."""
    types = [TensorType(*(x if isinstance(x, tuple) else (x.dtype, x.shape))) for x in inputs]
    body = trace(function, *types)
    inputs = tuple(Spec.of(f"x{i}", value.type) for i, value in enumerate(body.params))
    outputs = tuple(Spec.of(f"y{i}", value.type) for i, value in enumerate(body.results))
    return Program({MAIN: EntryGraph(body, inputs, outputs)})
