"""What each command reports, as the records that `--json` prints, and how they are shown."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ..ir import Array, Spec, State, dims, ops, types
from ..ir.names import distinct
from ..ir.signature import shown_size
from ..readers.formats import FORMATS
from ..readers.translation import Translation
from ..verification.report import Report
from .display import milliseconds, say, size, table

Record: TypeAlias = dict[str, Any]

_MEASURES = ("min", "max", "mean")
_SHOWN_VALUES, _SHOWN_NODES = 4, 20


def summary(
    format: str,
    translation: Translation,
    inputs: Sequence[Spec],
    outputs: Sequence[Spec],
    states: Sequence[State],
) -> Record:
    constants = (n.op for n in translation.builder.nodes if isinstance(n.op, ops.Constant))
    weights = [constant.type for constant in constants if constant.name is not None]
    counts = dims.as_ints(weight.size for weight in weights)
    bits = sum(n * types.bits(weight.dtype) for n, weight in zip(counts, weights, strict=True))
    operators = Counter(origin.operator for origin in translation.operators)
    return {
        "format": format,
        "entries": list(translation.entry_points),
        "inputs": list(map(_spec, inputs)),
        "outputs": list(map(_spec, outputs)),
        "state": [_array(state.name, state.spec) for state in states],
        "parameters": {"tensors": len(weights), "elements": sum(counts), "bytes": -(-bits // 8)},
        "operators": dict(operators.most_common()),
        "unsupported": [
            {"operator": operator, "reason": reason, "nodes": [origin.name for origin in origins]}
            for (operator, reason), origins in translation.refusals.items()
        ],
    }


def show_summary(record: Record) -> None:
    operators, weights = record["operators"], record["parameters"]
    say(
        f"{FORMATS[record['format']].title}, {sum(operators.values()):,} nodes, "
        f"{weights['elements']:,} parameters ({size(weights['bytes'])})"
    )
    record, entries = _with_distinct_names(record), distinct(record["entries"])
    if len(entries) > 1:
        table("Entry points", ([entries[name]] for name in record["entries"]), "<")
    for title in ("inputs", "outputs", "state"):
        _show_tensors(title.capitalize(), record[title])
    shown = distinct(operators)
    table("Operators", ((f"{count:,}", shown[name]) for name, count in operators.items()), "><")
    refusals = [
        (f"{len(x['nodes']):,}", x["operator"], x["reason"], f"first at {x['nodes'][0]!r}")
        for x in record["unsupported"]
    ]
    table("Unsupported", refusals, "><<<", style="red")
    if not refusals:
        say("\nEverything is supported.", "green")


def _with_distinct_names(record: Record) -> Record:
    """Escape the names of tensors and of their sizes, so that no two look alike."""
    groups = {
        key: record[key] for key in ("inputs", "outputs", "state", "profile") if record.get(key)
    }
    tensors = [tensor for group in groups.values() for tensor in group]
    names = distinct(tensor["name"] for tensor in tensors)
    sizes = distinct(n for x in tensors for n in x.get("shape", ()) if isinstance(n, str))

    def shown(tensor: Record) -> Record:
        shape = [sizes.get(n, n) for n in tensor.get("shape", ())]
        return tensor | {"name": names[tensor["name"]], "shape": shape}

    return record | {key: [*map(shown, group)] for key, group in groups.items()}


def _spec(spec: Spec) -> Record:
    return dataclasses.asdict(spec) | {"dtype": spec.dtype.name}


def _array(name: str, array: Array | Spec) -> Record:
    return {"name": name, "dtype": array.dtype.name, "shape": array.shape}


def _type(tensor: Record) -> str:
    text = f"{tensor['dtype']}[{', '.join(map(shown_size, tensor['shape']))}]"
    if isinstance(scale := tensor.get("scale"), float):
        text += f", scale {scale:.6g}, zero point {tensor['zero_point']}"
    elif scale:
        text += f", {len(scale)} scales on axis {tensor['scale_axis']}"
    text = f"sequence of {text}" if tensor.get("is_sequence") else text
    return f"optional {text}" if tensor.get("is_optional") else text


def _show_tensors(title: str, tensors: Sequence[Record]) -> None:
    table(title, ((tensor["name"], _type(tensor)) for tensor in tensors), "<<")


def fed(arrays: Sequence[tuple[str, Array]], seed: int | None) -> Record:
    """`seed` is that of inputs that were drawn."""
    return {"inputs": [_array(*pair) for pair in arrays], "seed": seed}


def _show_fed(record: Record) -> None:
    drawn = "" if record["seed"] is None else f" (random, seed {record['seed']})"
    _show_tensors(f"Inputs{drawn}", record["inputs"])


def statistics(name: str, array: Array) -> Record:
    """Summarize an array, or the magnitudes of a complex one."""
    numbers = (np.abs(array) if types.is_complex(array.dtype) else array).astype(float).ravel()
    with np.errstate(all="ignore"):
        found = {
            key: float(getattr(np, key)(numbers if array.size else np.nan)) for key in _MEASURES
        }
    return _array(name, array) | found | {"first": numbers[:_SHOWN_VALUES].tolist()}


def show_run(record: Record) -> None:
    def measured(output: Record) -> list[str]:
        ranges = (f"{key} {output[key]:.4g}" if output["first"] else "" for key in _MEASURES)
        return [output["name"], _type(output), *ranges]

    def sampled(output: Record) -> list[str]:
        values = [f"{value:.6g}" for value in output["first"]]
        values += ["..."] * bool(np.prod(output["shape"]) > _SHOWN_VALUES)
        return [output["name"], f"[{', '.join(values)}]"]

    _show_fed(record := _with_distinct_names(record))
    table("Outputs", map(measured, record["outputs"]), "<<<<<")
    table("First values", map(sampled, record["outputs"]), "<<")


def verdict(report: Report) -> Record:
    return {"ok": report.ok} | dataclasses.asdict(report)


def show_verdict(report: Report, record: Record) -> None:
    _show_fed(_with_distinct_names(record))
    headline, _, details = str(report).partition("\n")
    say(f"\n{headline}", "bold green" if report else "bold red")
    say(details)


def show_bench(record: Record) -> None:
    ours, native = record["seconds"], record["native"]
    compiled = f"compiled in {record['compile_seconds']:.1f} s"
    rows = [("unified-frontend", milliseconds(ours), compiled)]
    if native["seconds"] is not None:
        ratio = f"ours takes {ours / native['seconds']:.2f} times as long"
        rows.append((native["runtime"], milliseconds(native["seconds"]), ratio))
    _show_fed(record := _with_distinct_names(record))
    table(f"Median time of a call, with threads={record['threads']}", rows, "<><")
    if native["error"]:
        say(f"\nThere is no time for {native['runtime']}: {native['error']}", "yellow")
    if record["profile"]:
        _show_profile(record["profile"])


def _show_profile(nodes: Sequence[Record]) -> None:
    operators: dict[str, float] = defaultdict(float)
    for node in nodes:
        operators[node["operator"]] += node["seconds"]
    total = sum(operators.values())

    def row(seconds: float, operator: str, *name: str) -> list[str]:
        return [
            milliseconds(seconds),
            f"{total and seconds / total:.1%}",
            operator or "(checks)",
            *name,
        ]

    ranked = sorted(operators, key=operators.__getitem__, reverse=True)
    table("By operator", (row(operators[name], name) for name in ranked), ">><")
    slowest = [row(node["seconds"], node["operator"], node["name"]) for node in nodes]
    some = f" (the slowest {_SHOWN_NODES} of {len(nodes)})" * (len(nodes) > _SHOWN_NODES)
    table(f"By node{some}", slowest[:_SHOWN_NODES], ">><<", crop=True)
