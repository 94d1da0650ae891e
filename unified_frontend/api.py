"""`read`, `lower`, `load` and `compile`. TVM is imported only by those that need it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

from . import passes, readers
from .errors import FrontendError, located
from .ir import Program
from .readers.options import ReadOptions, is_count
from .system import progress

if TYPE_CHECKING:
    import tvm

    from .runtime import Model

_LATE_OPTIONS = ("finite_math", "weights")
"""Unlike the other options of `read`, these can be given after reading too."""


def read(source: Any, **options: Unpack[ReadOptions]) -> Program:
    """Read an ONNX, PyTorch, TFLite or StableHLO model into the shared graph.

    Args:
        source: A path, bytes, an open binary file, MLIR text, or the object that the format's own
            library gives.
        format: "onnx", "pytorch", "stablehlo" or "tflite". By default it is told from the content.
        shapes: Shapes for inputs, by name. A string in one is a size that each call decides.
        entry: The signature or function to read, or a list of them that share weights and state.
        outputs: Names of tensors to return in place of the model's outputs.
        custom_ops: Functions that add or override operators, by the operator's name.
        constants: Arrays for inputs, by name, which then become weights.
        carry: For an input, the output that becomes its value in the next call. A `*` stands for
            the same text in both names.
        float_io: Take and give float32 in the place of each quantized input and output.
        finite_math: Promise that no NaN or infinity will occur. Relax then has `nn.relu` and the
            other plain operators that TVM's patterns match.
        weights: "int8" or "int4" compresses the large float matrices of matmuls and embeddings.
        last_position: The name of an output `[..., positions, features]`, or a list of them, of
            which only the last position is computed, as for a decoder's logits.
    """
    return readers.read(readers.Source.of(source).snapshot(), readers.Options.of(options))


def lower(
    graph: Program,
    *,
    keep_params_in_input: bool = False,
    target: Any = None,
    finite_math: bool = False,
    weights: str | None = None,
) -> tvm.IRModule:
    """Lower a graph to Relax.

    Args:
        graph: What `read` gave.
        keep_params_in_input: Make the weights parameters of `main`, after its inputs.
        target: A TVM target. One that names a CPU gets kernels that are tuned for it. Any other,
            or none, gets Relax's own operators.
        finite_math: As for `read`.
        weights: As for `read`.
    """
    from . import backends
    from .build import targets

    if not isinstance(graph, Program):
        raise FrontendError("`lower` takes what `read` gave; `load` takes a model")
    graph = _as_program(graph, {"finite_math": finite_math, "weights": weights})
    backend = backends.for_target(targets.parsed("llvm" if target is None else target))
    with located(graph.source):
        graph.check_ranks()
        graph.check_files()
        graph = graph.with_split_names()
        graph.check_ranks()
        module = backend.lower(
            graph, [passes.weights_as_parameters] if keep_params_in_input else []
        )
        graph.check_files()
        return module


def load(
    source: Any,
    *,
    keep_params_in_input: bool = False,
    target: Any = None,
    **options: Unpack[ReadOptions],
) -> tvm.IRModule:
    """Import a model into Relax: `read`, then `lower`."""
    return lower(read(source, **options), keep_params_in_input=keep_params_in_input, target=target)


def compile(
    source: Any,
    *,
    target: Any = None,
    threads: int | None = None,
    seed: int | None = None,
    outputs_on_device: bool = False,
    cache: bool = True,
    **options: Unpack[ReadOptions],
) -> Model:
    """Import and build a model. It takes the options of `read` too.

    Args:
        source: As for `read`, or what `read` gave.
        target: A TVM target; by default this machine's CPU.
        threads: How many threads a call may use; by default every core that the process may.
        seed: Makes the model's random operators repeatable.
        outputs_on_device: On a GPU, give DLPack tensors that stay there.
        cache: Reuse an earlier build of the same model, and keep this one.
    """
    _check_arguments(source, options, threads=threads, seed=seed)
    from .build.cache import Store
    from .build.driver import Build
    from .runtime import RunOptions

    store = Store.of_user().if_used() if cache else None
    build = Build(target, RunOptions(threads, seed, outputs_on_device), store)
    with progress.working("Compiling", after=1):
        if isinstance(source, Program):
            return build.from_program(_as_program(source, options))
        return build.from_source(readers.Source.of(source), readers.Options.of(options))


def export(
    source: Any,
    folder: str | os.PathLike[str],
    *,
    name: str = "model",
    target: Any = None,
    threads: int = 1,
    **options: Unpack[ReadOptions],
) -> list[Path]:
    """Write a C library or WebAssembly, and return its files. It takes `read`'s options.

    Args:
        source: As for `read`, or what `read` gave.
        folder: Where the files go. It is made if it is missing.
        name: What the files and all that the header declares are named after.
        target: A CPU; by default this machine's.
        threads: How many threads a call uses.
    """
    _check_arguments(source, options, threads=threads)
    from . import exporting
    from .build.cache import Store

    with progress.working("Exporting", after=1):
        program = _as_program(source, options)
        store = Store.of_user().if_used()
        return exporting.export(program, Path(folder), name, target, threads, store)


def _as_program(source: Any, options: ReadOptions) -> Program:
    if not isinstance(source, Program):
        return read(source, **options)
    late = cast(ReadOptions, {name: options.get(name) for name in _LATE_OPTIONS})
    return readers.with_late_options(source, readers.Options.of(late))


def _check_arguments(source: Any, options: ReadOptions, **counts: int | None) -> None:
    given = [name for name, value in options.items() if value is not None and value is not False]
    given = [name for name in given if name not in _LATE_OPTIONS]
    if isinstance(source, Program) and given:
        raise FrontendError(f"{given[0]}= belongs to `read`, and this graph has been read already")
    for name, count in counts.items():
        if count is not None and not is_count(count):
            raise FrontendError(f"{name}= is {count!r}, but must be a whole number")
