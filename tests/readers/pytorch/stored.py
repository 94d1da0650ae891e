"""The files that `samples.py` has made with PyTorch, for tests that run without it."""

import io
import itertools
import json
import zipfile
from pathlib import Path

import numpy as np

FILES = Path(__file__).with_name("files")
NAMES = sorted(path.stem for path in FILES.glob("*.pt2"))
GRAPH = "archive/models/model.json"


def path_of(name):
    return FILES / f"{name}.pt2"


def array_member(call, side, position):
    return f"archive/extra/{call}_{('input', 'output')[side]}_{position}.npy"


def members_of(name):
    with zipfile.ZipFile(path_of(name)) as archive:
        return {member: archive.read(member) for member in archive.namelist()}


def calls_of(name):
    """For each call, its inputs and eager PyTorch's outputs."""
    members = members_of(name)

    def arrays(call, side):
        names = (array_member(call, side, position) for position in itertools.count())
        found = itertools.takewhile(members.__contains__, names)
        return [np.load(io.BytesIO(members[member])) for member in found]

    calls = ((arrays(call, 0), arrays(call, 1)) for call in itertools.count())
    return list(itertools.takewhile(any, calls))


def packed(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for member, contents in members.items():
            archive.writestr(member, contents)
    return file.getvalue()


def edited(name, edit, member=GRAPH):
    """The file, after `edit` has changed the JSON of one member in place."""
    members = members_of(name)
    edit(fields := json.loads(members[member]))
    return packed(members | {member: json.dumps(fields)})
