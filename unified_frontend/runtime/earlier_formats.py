"""Turns the record of a file of format 1 or 4 into one of today's. TVM's VM runs its code."""

from __future__ import annotations

import base64
from typing import Any

from ..system.files import digest
from .host import Platform

VERSIONS = (1, 4)


def upgraded(record: dict[str, Any], version: int, body: memoryview) -> dict[str, Any]:
    return _from_version_4(_from_version_1(record, body) if version == 1 else record)


def _from_version_1(record: dict[str, Any], library: memoryview) -> dict[str, Any]:
    """Version 1 has one entry point, its weights in the library, and a target for a platform."""
    fields = record["interface"]
    entry = {name: fields[name] for name in ("inputs", "outputs", "is_seeded")}
    fields |= {"entries": [entry | {"name": "main", "function": "main", "trees": None}]}
    fields |= {"carried": [], "state_sizes": [], "capacities": [], "takes_weights": False}
    return record | {
        "interface": fields | {"is_threaded": not fields["needs_alignment"]},
        "platform": vars(Platform.of(record["target"])),
        "library": len(library),
        "weights": [],
        "blake3": digest(library),
    }


def _from_version_4(record: dict[str, Any]) -> dict[str, Any]:
    """Version 4 has its state in the record, and asks for more capacity with a fixed message."""
    fields = record["interface"]
    capacities, carried = fields["capacities"], fields["carried"]
    caches = carried[: len(carried) - len(capacities)]
    sizes = dict.fromkeys(
        size for spec in caches for size in spec["shape"] if isinstance(size, str)
    )
    state = {
        "count": fields["state_count"],
        "specs": carried,
        "shared_sizes": fields["state_sizes"],
        "capacities": capacities,
        "irregular_sizes": [x for x in sizes if x not in (*capacities, *fields["state_sizes"])],
    }
    interface = {
        "entries": [entry | {"native_outputs": []} for entry in fields["entries"]],
        "state": state,
        "failures": [
            {"message": f"the state needs more of capacity {number}", "capacity": name}
            for number, name in enumerate(capacities)
        ],
        "is_native": False,
        "takes_weights": fields["takes_weights"],
        "needs_alignment": fields["needs_alignment"],
        "has_parallel_loops": fields["is_threaded"],
    }
    arrays = [x | {"data": base64.b64decode(x["data"])} for x in record["state"]]
    return record | {"interface": interface, "state": arrays}
