"""The commands. Each imports TVM only if it needs it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .. import api, readers
from ..errors import FrontendError, listed, printable
from ..readers.options import ReadOptions
from ..sampling import samples, sizes
from ..system.progress import working
from ..verification import comparison
from ..verification.model_under_test import ModelUnderTest
from . import arrays, display, drawing, reports
from .options import (
    Cache,
    Inputs,
    Json,
    ModelPath,
    Seed,
    Target,
    Threads,
    check_destination,
    with_read_flags,
)

if TYPE_CHECKING:
    from ..runtime import Model
    from ..runtime.entry_point import EntryPoint

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
_ANSWER_IS_NO = 1
_ONE_PLAIN_CALL = ("carry", "float_io", "finite_math", "last_position")
"""A native runtime has no counterpart of these options."""
_LIBRARY_SUFFIXES = (".so", ".dylib", ".dll")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print("unified-frontend", metadata.version("unified-frontend"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Import ONNX, PyTorch, TFLite and StableHLO models into Apache TVM."""


@app.command()
@with_read_flags(without=["finite_math", "weights"], one_entry=True, builds=False)
def inspect(
    model: ModelPath,
    graph: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the graph in a .dot or .svg file.")
    ] = None,
    json: Json = False,
    *,
    options: ReadOptions,
) -> None:
    """Show a model's inputs, outputs and operators, and all that is unsupported."""
    source = readers.Source.of(model)
    checked = readers.Options.of(options)
    with working("Reading"):
        translation = readers.translate(source, checked)
        whole = None if translation.refusals else readers.finish([translation], source)
    ends = [[spec for spec, _ in side] for side in (translation.inputs, translation.outputs)]
    given, returned = (whole.inputs, whole.outputs) if whole else ends
    states = whole.states if whole else [state for state, _ in translation.states]
    record = reports.summary(
        checked.format or source.format(), translation, given, returned, states
    )
    if graph and whole:
        with working("Drawing"):
            drawing.draw(whole, graph)
    _report(model, record, json, reports.show_summary)
    if graph and not whole:
        raise FrontendError("only a supported model can be drawn: cut it short with --outputs")
    raise typer.Exit(0 if whole else _ANSWER_IS_NO)


@app.command()
@with_read_flags()
def convert(
    model: ModelPath,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out",
            "-o",
            metavar="FILE",
            help="A .json file gets the module with its weights, for tvm.ir.load_json. "
            "Any other gets TVMScript, which is otherwise printed.",
        ),
    ] = None,
    keep_params_in_input: Annotated[
        bool, typer.Option("--keep-params-in-input", help="Make the weights parameters of main.")
    ] = False,
    target: Annotated[
        str | None,
        typer.Option(metavar="JSON", help="A TVM target. One that names a CPU gets tuned kernels."),
    ] = None,
    *,
    options: ReadOptions,
) -> None:
    """Convert a model to Relax."""
    check_destination(out, model)
    with working("Converting"):
        module = api.load(
            model, keep_params_in_input=keep_params_in_input, target=target, **options
        )
        import tvm

        is_json = out and out.suffix.lower() == ".json"
        text = tvm.ir.save_json(module) if is_json else module.script() + "\n"
    if out:
        out.write_text(text, "utf-8")
        _wrote(out)
    else:
        print(text, end="")


@app.command()
@with_read_flags()
def compile(
    model: ModelPath,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FILE", help="The .so to write.")],
    target: Target = None,
    threads: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="With 1, the code never uses threads.")
    ] = None,
    cache: Cache = True,
    *,
    options: ReadOptions,
) -> None:
    """Compile a model to one file, which `run` and `Model.open` take."""
    check_destination(out, model)
    with working("Compiling"):
        api.compile(model, target=target, threads=threads, cache=cache, **options).save(out)
    _wrote(out)


@app.command()
@with_read_flags()
def export(
    model: ModelPath,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FOLDER", help="Where the files go.")],
    name: Annotated[
        str,
        typer.Option(metavar="WORD", help="What the files and the C functions are named after."),
    ] = "model",
    target: Target = None,
    threads: Annotated[int, typer.Option(min=1, metavar="N", help="Threads that a call uses.")] = 1,
    *,
    options: ReadOptions,
) -> None:
    """Write a model as a C library or as WebAssembly, with an example and a self-test."""
    check_destination(out, model)
    with working("Exporting"):
        files = api.export(model, out, name=name, target=target, threads=threads, **options)
    for file in files:
        _wrote(file)


@app.command()
@with_read_flags(one_entry=True)
def run(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A model, or a file that `compile` wrote.")
    ],
    inputs: Inputs = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", metavar="FILE", help="Save the outputs as .npz, or as .npy."),
    ] = None,
    seed: Seed = 0,
    target: Target = None,
    threads: Threads = None,
    cache: Cache = True,
    trust: Annotated[
        bool,
        typer.Option("--trust", help="Run a compiled file's native code, whatever its suffix."),
    ] = False,
    json: Json = False,
    *,
    options: ReadOptions,
) -> None:
    """Run a model once, and summarize or save its outputs."""
    check_destination(out, model)
    with working("Preparing the model"):
        from ..runtime import Model, saving

        is_saved = saving.is_library(model)
        if not is_saved:
            call: Model | EntryPoint = api.compile(
                model, target=target, threads=threads, seed=seed, cache=cache, **options
            )
        elif not trust and model.suffix.lower() not in _LIBRARY_SUFFIXES:
            raise FrontendError(
                f"{model}: it is native code, which can do anything, but its name does not say so"
                "\nIf you trust it, give it the suffix .so, or pass --trust"
            )
        elif target or options.keys() - {"entry"}:
            raise FrontendError(
                f"{model}: it is compiled, so it takes no --target and no options for reading"
            )
        else:
            opened = Model.open(model, threads=threads, seed=seed)
            call = _entry_point(opened, readers.Options.of(options).entry)
        given, usual = arrays.read(inputs, call.inputs), sizes.usual(call.inputs)
        if given or not usual:
            attempts: Iterable[sizes.Sizes] = [usual]
        elif is_saved:
            attempts = sizes.doubling(call.inputs)
        else:
            attempts = [sizes.accepted(api.read(model, **options).main)]
    with working("Running"):
        feed, outputs_of_call = samples.first_accepted(call, given, seed, attempts)
        results = arrays.flattened(call.outputs, outputs_of_call)
    if out:
        arrays.write(out, results)
    record = reports.fed(arrays.flattened(call.inputs, [*feed.values()]), None if inputs else seed)
    record["outputs"] = [reports.statistics(*pair) for pair in results]
    _report(model, record, json, reports.show_run)


@app.command()
@with_read_flags(without=_ONE_PLAIN_CALL, one_entry=True)
def verify(
    model: ModelPath,
    inputs: Inputs = None,
    tolerance: Annotated[
        float | None,
        typer.Option(metavar="X", help="The relative error that floats may have."),
    ] = None,
    seed: Seed = 0,
    target: Target = None,
    json: Json = False,
    *,
    options: ReadOptions,
) -> None:
    """Compare with ONNX Runtime, LiteRT or XLA, and name the first node that differs."""
    with working("Compiling and comparing"):
        subject = _trial(model, options, inputs, seed, target)
        report = comparison.check(subject, tolerance)
    record = _fed(subject, None if inputs else seed) | reports.verdict(report)
    _report(model, record, json, partial(reports.show_verdict, report))
    raise typer.Exit(0 if report else _ANSWER_IS_NO)


@app.command()
@with_read_flags(without=_ONE_PLAIN_CALL, one_entry=True)
def bench(
    model: ModelPath,
    inputs: Inputs = None,
    profile: Annotated[bool, typer.Option("--profile", help="Time each source node, too.")] = False,
    seconds: Annotated[
        float, typer.Option(min=0, metavar="X", help="How long to time each runtime.")
    ] = 1.0,
    seed: Seed = 0,
    target: Target = None,
    threads: Threads = None,
    json: Json = False,
    *,
    options: ReadOptions,
) -> None:
    """Time a model beside ONNX Runtime, LiteRT or XLA."""
    with working("Compiling and timing"):
        from ..verification import timing

        subject = _trial(model, options, inputs, seed, target)
        race, compiled = timing.race(subject, threads, seconds)
    record = _fed(subject, None if inputs else seed) | dataclasses.asdict(race)
    record["profile"] = None
    if profile:
        with working("Timing each node"):
            nodes = timing.profile(compiled, [*subject.inputs.values()], seconds)
        record["profile"] = list(map(dataclasses.asdict, nodes))
    _report(model, record, json, reports.show_bench)


@app.command()
def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Remove every build.")] = False,
    json: Json = False,
) -> None:
    """Show where builds are kept, and how much room they take."""
    from ..build.cache import Store

    store = Store.of_user()
    if clear:
        store.shrink(0)
    entries = store.entries()
    sizes = [status.st_size for _, status in entries]
    builds = sum(path.suffix == ".model" for path, _ in entries)
    if json:
        display.as_json(
            {
                "folder": str(store.folder),
                "builds": builds,
                "bytes": sum(sizes),
                "limit": store.limit,
            }
        )
    else:
        display.say(printable(str(store.folder)), "bold")
        used, limit = display.size(sum(sizes)), display.size(store.limit)
        display.say(f"{builds} builds and their kernels take {used}, of at most {limit}.")


def _entry_point(model: Model, name: str | None) -> EntryPoint:
    if name is not None and name not in model.entries:
        raise FrontendError(
            f"--entry is {name!r}, but it was compiled with {listed(model.entries)}"
        )
    return model.entries[name or next(iter(model.entries))]


def _trial(
    model: Path, options: ReadOptions, inputs: list[str] | None, seed: int, target: str | None
) -> ModelUnderTest:
    subject = ModelUnderTest(model, options, target)
    subject.feed(arrays.read(inputs, subject.program.inputs), seed)
    return subject


def _fed(subject: ModelUnderTest, seed: int | None) -> reports.Record:
    return reports.fed(arrays.flattened(subject.program.inputs, [*subject.inputs.values()]), seed)


def _report(model: Path, record: reports.Record, json: bool, show: Callable[[Any], None]) -> None:
    if json:
        display.as_json(record)
    else:
        display.say(printable(str(model)), "bold")
        show(record)


def _wrote(path: Path) -> None:
    display.say(f"Wrote {path} ({display.size(path.stat().st_size)}).")
