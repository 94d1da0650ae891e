"""Draws a graph with Graphviz: a box for each source node, and types on the edges."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from ..errors import FrontendError, printable
from ..ir import Node, Origin, Program, Value
from ..ir.names import distinct
from ..ir.signature import grouped

_LONGEST = 40  # characters of a name
_STYLE = (
    'node [shape=box style="rounded,filled" fillcolor="#eef2f7" color="#8794a6" fontsize=11'
    ' fontname="Helvetica"]',
    'edge [color="#8794a6" fontcolor="#555555" fontsize=9 fontname="Helvetica" arrowsize=0.7]',
    "ranksep=0.25",
)
_END = ' fillcolor="#fdf1d3" style=filled'


def draw(program: Program, path: Path) -> None:
    statements = (
        f"  {statement}\n" for statement in dict.fromkeys((*_STYLE, *_statements(program)))
    )
    drawing = f"digraph {{\n{''.join(statements)}}}\n".encode()
    if path.suffix.lower() == ".svg":
        drawing = _as_svg(drawing)
    elif path.suffix.lower() not in (".dot", ".gv"):
        raise FrontendError(f"--graph is {path.name!r}, but must end in .dot or .svg")
    path.write_bytes(drawing)


def _as_svg(dot: bytes) -> bytes:
    if not shutil.which("dot"):
        raise FrontendError("SVG needs Graphviz's `dot`: install graphviz, or name a .dot file")
    result = subprocess.run(["dot", "-Tsvg"], input=dot, capture_output=True, check=False)
    if result.returncode:
        raise FrontendError(f"Graphviz failed: {result.stderr.decode(errors='replace').strip()}")
    return result.stdout


def _statements(program: Program) -> Iterator[str]:
    makers: dict[Value, str] = {}
    boxes: dict[Origin, str] = {}
    names = [name for side in (True, False) for name, _ in _ends(program, is_input=side)]
    shown = distinct([*names, *(node.origin.name for node in program.main.body.nodes)], _shortened)
    for position, (name, parts) in enumerate(_ends(program, is_input=True)):
        makers |= dict.fromkeys(parts, f"in{position}")
        yield f"in{position} [label={_label(shown[name])}{_END}]"

    def edges(values: tuple[Value, ...], box: str) -> Iterator[str]:
        for value in values:
            if makers.get(value, box) != box:
                yield f"{makers[value]} -> {box} [label={_label(f' {value.type}')}]"

    for node in program.main.body.nodes:
        if _is_drawn(node):
            box = boxes.setdefault(node.origin, f"n{len(boxes)}")
            operator = _shortened(node.origin.operator or "convert")
            yield f"{box} [label={_label(operator, shown[node.origin.name])}]"
            yield from edges(node.reads, box)
            makers |= dict.fromkeys(node.outputs, box)
    for position, (name, parts) in enumerate(_ends(program, is_input=False)):
        yield f"out{position} [label={_label(shown[name])}{_END}]"
        yield from edges(parts, f"out{position}")


def _is_drawn(node: Node) -> bool:
    """Whether to draw a node. Constants, weights and checks that read no tensor are left out."""
    return not all(x.is_constant for x in node.outputs) if node.outputs else bool(node.inputs)


def _ends(program: Program, *, is_input: bool) -> Iterator[tuple[str, tuple[Value, ...]]]:
    values = iter(program.main.body.params if is_input else program.main.body.results)
    for spec, parts in grouped(program.inputs if is_input else program.outputs, values):
        yield spec.name, tuple(parts)
    for state, value in zip(program.states, values, strict=True):
        yield f"state {state.name}", (value,)


def _shortened(name: str) -> str:
    return printable(f"...{name[-_LONGEST:]}" if len(name) > _LONGEST + 3 else name)


def _label(*lines: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line).translate(escapes) for line in lines if line) + '"'
