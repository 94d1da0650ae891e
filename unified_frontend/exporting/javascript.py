"""The ES module around a WebAssembly export, its TypeScript types, and a page that runs it.

The files in `web/` are the same for every model. A model's names enter them only as JSON.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .library import CLibrary, Entry, Tensor

_TEMPLATES = Path(__file__).with_name("web")
_ARRAYS = {
    "bool": "Uint8Array",
    "float": "Float32Array",
    "double": "Float64Array",
    "int64_t": "BigInt64Array",
    "uint64_t": "BigUint64Array",
}


def files(library: CLibrary) -> dict[str, str]:
    name, names = library.name, library.code.program.entries
    entries = dict(zip(names, library.entries, strict=True))
    description = {
        "name": name,
        "hasState": bool(library.states),
        "stateSizes": [*map(str, library.shared_sizes)] if library.has_dynamic_state else None,
        "entries": [_entry(key, entry) for key, entry in entries.items()],
    }
    members = "".join(f"  {json.dumps(key)}: {_entry_type(x)};\n" for key, x in entries.items())
    types = f"type First = {_entry_type(library.entries[0])};\n\ntype Entries = {{\n{members}}};\n"
    module = f"{_template('module.mjs')}\nconst MODEL = {json.dumps(description)};\n"
    return {
        f"{name}.mjs": module,
        f"{name}.d.mts": f"{_template('module.d.mts')}\n{types}",
        "index.html": _template("index.html").replace("$NAME", name),
    }


def _template(name: str) -> str:
    return (_TEMPLATES / name).read_text(encoding="utf-8")


def _entry(name: str, entry: Entry) -> dict[str, Any]:
    def described(tensor: Tensor) -> dict[str, Any]:
        is_computed = not (tensor.is_result or tensor.type.is_static)
        return {
            "name": tensor.spec.name,
            "type": tensor.spec.dtype.name,
            "array": _array(tensor),
            "dims": [n if isinstance(n, int) else str(n) for n in tensor.type.shape],
            "shapeFunction": f"{entry.prefix}_{tensor.identifier}_shape" if is_computed else None,
            "isResult": tensor.is_result,
        }

    workspace = f"{entry.prefix}_workspace_bytes" if entry.limits else sum(entry.workspace)
    return {
        "name": name,
        "function": entry.function,
        "workspace": workspace,
        "isSeeded": entry.is_seeded,
        "sizes": [*map(str, entry.sizes)],
        "inputs": [*map(described, entry.inputs)],
        "outputs": [*map(described, entry.outputs)],
    }


def _array(tensor: Tensor) -> str:
    return _ARRAYS.get(tensor.element) or f"{tensor.element.removesuffix('_t').title()}Array"


def _entry_type(entry: Entry) -> str:
    def record(tensors: Sequence[Tensor]) -> str:
        members = (f"{json.dumps(x.spec.name)}: Tensor<{_array(x)}>" for x in tensors)
        return f"{{ {'; '.join(members)} }}"

    return f"Entry<{record(entry.inputs)}, {record(entry.outputs)}>"
