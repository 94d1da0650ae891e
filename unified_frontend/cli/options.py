"""The arguments that several commands take, and how they become the package's options."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable, Container, Mapping
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import FrontendError
from ..readers.formats import FORMATS, TITLES
from ..system import dump
from . import arrays

_READING = "Reading the model"

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help=f"An {TITLES} file, or a bundle.")]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        metavar="NAME=SHAPE",
        help="An input's shape, as x=1x3x224x224, or with named sizes as ids=1,seq. Repeatable.",
        rich_help_panel=_READING,
    ),
]
Entry = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The signature or function.", rich_help_panel=_READING),
]
Entries = Annotated[
    list[str] | None,
    typer.Option(
        "--entry",
        metavar="NAME",
        help="The signature or function. Repeat it for several that share weights and state.",
        rich_help_panel=_READING,
    ),
]
Carry = Annotated[
    list[str] | None,
    typer.Option(
        metavar="INPUT=OUTPUT",
        help="Feed an output to the next call, as 'past.*=present.*'. Repeatable.",
        rich_help_panel=_READING,
    ),
]
Constants = Annotated[
    list[str] | None,
    typer.Option(
        "--constants",
        metavar="[NAME=]FILE",
        help="Make inputs weights: one from a .npy file, or all of a .npz file. Repeatable.",
        rich_help_panel=_READING,
    ),
]
Outputs = Annotated[
    list[str] | None,
    typer.Option(
        "--outputs",
        metavar="TENSOR",
        help="Cut the model at this tensor. Repeatable.",
        rich_help_panel=_READING,
    ),
]
Format = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help=f"One of {', '.join(sorted(FORMATS))}. By default the content tells.",
        rich_help_panel=_READING,
    ),
]
FloatIo = Annotated[
    bool,
    typer.Option(
        "--float-io",
        help="Take and give float32 in the place of quantized inputs and outputs.",
        rich_help_panel=_READING,
    ),
]
FiniteMath = Annotated[
    bool,
    typer.Option(
        "--finite-math",
        help="Assume that no NaN or infinity occurs, for nn.relu and TVM's other plain operators.",
        rich_help_panel=_READING,
    ),
]
Weights = Annotated[
    str | None,
    typer.Option(
        metavar="TYPE",
        help="Compress the float matrices of matmuls and embeddings to int8 or int4.",
        rich_help_panel=_READING,
    ),
]
LastPosition = Annotated[
    list[str] | None,
    typer.Option(
        metavar="OUTPUT",
        help="Compute only the last position of this output, as of a decoder's logits. Repeatable.",
        rich_help_panel=_READING,
    ),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="[NAME=]FILE",
        help="A .npy file, or a .npz file of named arrays. Repeatable. By default, random inputs.",
    ),
]
Target = Annotated[
    str | None,
    typer.Option(
        metavar="TARGET",
        help="Such as raspberry-pi-5, cuda, or TVM's JSON. By default, this CPU.",
    ),
]
Cache = Annotated[bool, typer.Option(help="Reuse an earlier build, and keep this one.")]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="The seed of random inputs.")]
Threads = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Threads to use. By default, every core.")
]
Dump = Annotated[
    Path | None,
    typer.Option(metavar="FOLDER", help="Write down each step of the build."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]


def check_destination(out: Path | None, model: Path) -> None:
    """Refuse a bad `--out` before the work, which may be long."""
    if out and not out.parent.is_dir():
        raise FrontendError(f"{out}: its folder does not exist")
    if out and out.exists() and out.samefile(model):
        raise FrontendError(f"{out}: --out would overwrite the model")


_READ_FLAGS: Mapping[str, tuple[Any, Callable[[Any], Any]]] = {
    "shapes": (Shapes, lambda shapes: dict(map(_shape, shapes))),
    "entry": (Entries, lambda names: names[0] if len(names) == 1 else names),
    "outputs": (Outputs, list),
    "format": (Format, str),
    "constants": (Constants, arrays.named),
    "carry": (Carry, lambda pairs: dict(map(_pair, pairs))),
    "float_io": (FloatIo, bool),
    "finite_math": (FiniteMath, bool),
    "weights": (Weights, str),
    "last_position": (LastPosition, list),
}
"""The flag for each option of `read`, and how the flag's value becomes the option's."""


def with_read_flags(
    *, without: Container[str] = (), one_entry: bool = False, builds: bool = True
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the flags for reading, in the place of its parameter `options`.

    One that `builds` gets `--dump` too.
    """
    flags = {name: flag for name, flag in _READ_FLAGS.items() if name not in without}
    if one_entry:
        flags["entry"] = Entry, str

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        def with_flags(**arguments: Any) -> None:
            if folder := arguments.pop("dump", None):
                os.environ[dump.VARIABLE] = str(folder)
            given = {name: arguments.pop(name) for name in flags}
            command(**arguments, options={x: flags[x][1](y) for x, y in given.items() if y})

        own = dict(inspect.signature(command, eval_str=True).parameters)
        del own["options"]
        annotations = {name: annotation for name, (annotation, _) in flags.items()}
        added = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in (annotations | ({"dump": Dump} if builds else {})).items()
        ]
        with_flags.__name__, with_flags.__doc__ = command.__name__, command.__doc__
        with_flags.__signature__ = inspect.Signature([*own.values(), *added])  # type: ignore[attr-defined]
        return with_flags

    return decorate


def _pair(text: str) -> tuple[str, str]:
    source, _, target = text.partition("=")
    if not source or not target:
        raise FrontendError(f"--carry is {text!r}, but must be like 'past.*=present.*'")
    return source, target


def _shape(text: str) -> tuple[str, list[int | str]]:
    """A name may hold an x, so an x separates only numbers."""
    name, _, shape = text.rpartition("=")
    sizes = shape.split("x" if re.fullmatch(r"[\dx]*\dx[\dx]*", shape) else ",") if shape else []
    sizes = [size.strip() for size in sizes]
    is_size = (size.isdecimal() or (size.isidentifier() and not _is_joined(size)) for size in sizes)
    if not name or not all(is_size):
        raise FrontendError(
            f"--shape is {text!r}, but must be like x=1x3x224x224, or like x=batch,3,224,224"
        )
    return name, [int(size) if size.isdecimal() else size for size in sizes]


def _is_joined(size: str) -> bool:
    return bool(re.search(r"x\d+$", size))
