"""Changes a model so that it still parses: changed bytes alone seldom get as far as an operator."""

import contextlib
import io
import json
import random
import re
import zipfile

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as tflite

SMALL = (-3, -2, -1, 0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17)
LARGE = (127, 255, 256, 65536, 10**6, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63))
FLOATS = (0.0, -1.0, 0.5, 1.0, 1e-38, 1e-9, 1e9, 3e38, np.inf, -np.inf, np.nan)
MLIR_TYPES = ("i1", "i4", "i8", "ui8", "i32", "ui32", "i64", "ui64", "index", "f8E4M3FN", "bf16")
MLIR_TYPES += ("f16", "f32", "f64", "complex<f32>", "!quant.uniform<i8:f32, 0.5:3>")


def mutator(target, folder):
    """A custom mutator for atheris. One change in five is libFuzzer's own, of bytes."""
    import atheris

    seeds = [path.read_bytes() for path in sorted(folder.iterdir())]
    changes = {"onnx": change_onnx, "tflite": change_tflite, "stablehlo": change_mlir}
    change = (changes | {"pytorch": change_pt2}).get(target)

    def mutate(data, max_size, seed):
        random.seed(seed)
        data = random.choice(seeds) if random.random() < 0.4 else data
        if change and random.random() < 0.8:
            with contextlib.suppress(Exception):  # it does not parse, or a value fits no field
                return change(data, random.choice(seeds))[:max_size]
            data = random.choice(seeds)
        return atheris.Mutate(data, max_size)

    return mutate


def changed(value, others=()):
    """Another value of the same kind, or of `others`."""
    if others and random.random() < (0.9 if isinstance(value, str | bytes) else 0.3):
        return random.choice(others)
    if isinstance(value, bool):
        return not value
    if isinstance(value, float):
        return random.choice(FLOATS)
    if isinstance(value, int):
        return random.choice(random.choice([SMALL, SMALL, LARGE, (value - 1, value + 1)]))
    return value[: random.randint(0, len(value))] if isinstance(value, str | bytes) else value


def changed_list(items, others=()):
    items, position = list(items), random.randrange(len(items) or 1)
    match random.choice(["element"] * 4 + ["drop", "repeat", "swap", "clear"]) if items else "add":
        case "element":
            items[position] = changed(items[position], others)
        case "drop":
            del items[position]
        case "repeat":
            items.insert(position, random.choice(items))
        case "swap":
            items.insert(random.randrange(len(items)), items.pop(position))
        case "clear":
            items.clear()
        case "add":
            items.append(changed(0, others))
    return items


def changed_elements(data):
    """The bytes of a weight, with one element changed."""
    dtype = np.dtype(random.choice([d for d in ("i1", "i4", "i8") if len(data) % int(d[1]) == 0]))
    elements = np.frombuffer(data, dtype).copy()
    elements[random.randrange(len(elements))] = np.int64(changed(0)).astype(dtype)
    return elements.tobytes()


def onnx_fields(message):
    """Each field that is set, at any depth, and the unset ones of attributes."""
    is_attribute = isinstance(message, onnx.AttributeProto) and random.random() < 0.1
    yield from ((message, field) for field in message.DESCRIPTOR.fields if is_attribute)
    for field, value in message.ListFields():
        yield message, field
        for child in (value if field.is_repeated else [value]) if field.message_type else ():
            yield from onnx_fields(child)


def change_onnx(data, donor):
    model = onnx.ModelProto.FromString(data)
    fields = list(onnx_fields(model))
    message, field = random.choice(fields)
    pool = random.choice([fields, list(onnx_fields(onnx.ModelProto.FromString(donor)))])
    found = [getattr(other, field.name) for other, same in pool if same is field]
    value = getattr(message, field.name)
    if field.is_repeated:
        items = changed_list(value, [item for items in found for item in items])
        message.MergeFrom(type(message)(**{field.name: items}))
        del value[: len(value) - len(items)]
    elif field.message_type or random.random() < 0.1:
        message.ClearField(field.name)
    else:
        is_weight = field.name == "raw_data"
        setattr(
            message, field.name, changed_elements(value) if is_weight else changed(value, found)
        )
    return model.SerializeToString()


def unpack_tflite(data):
    return tflite.ModelT.InitFromPackedBuf(data, 0)


def pack_tflite(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def tflite_fields(table):
    for name, value in vars(table).items():
        if value is not None or random.random() < 0.05:
            yield table, name
        for child in value if isinstance(value, list) else [value]:
            if hasattr(child, "Pack"):
                yield from tflite_fields(child)


def change_tflite(data, donor):
    model = unpack_tflite(data)
    fields = list(tflite_fields(model))
    name = random.choice(sorted({name for _, name in fields}) + ["shape", "inputs", "type"] * 5)
    table = random.choice([table for table, same in fields if same == name])
    found = [
        vars(other)[name] for other, same in tflite_fields(unpack_tflite(donor)) if same == name
    ]
    value = vars(table)[name]
    if name == "data" and random.random() < 0.8:
        value = np.frombuffer(changed_elements(value.tobytes()), np.uint8)
    elif isinstance(value, np.ndarray):
        value = np.array(changed_list(value.tolist()), value.dtype)
    elif isinstance(value, list):
        value = changed_list(value)
    else:
        value = None if hasattr(value, "Pack") else changed(value, found)
    setattr(table, name, value)
    return pack_tflite(model)


def change_mlir(data, donor):
    """MLIR verifies what it parses, so a word is often changed everywhere at once."""
    text, donor = data.decode(), donor.decode()
    pattern, words = random.choice(
        [
            (r"(?<=[<x])(\d+|\?)(?=x)", [*SMALL[3:], *LARGE, "?", "?", "?", "?"]),
            (r"(?<![\w%#])-?\d+(?!x)", SMALL + LARGE),
            (r"(?<=[<x])(complex<\w+>|(u?i|b?f)\d\w*)(?=>)", MLIR_TYPES),
            (r"(?<=<)[\d?x]+x", ["", "0x", "?x", "1x1x", "*x"]),
            (r"\b(stablehlo|chlo)\.\w+", None),
            (r"\[[^\[\]]*\]|array<[^>]*>|dense<[^>]*>", None),
            (r"\b[A-Z]{2,}\b|\btrue\b|\bfalse\b|\"[^\"]*\"", None),
            (r"%\w+|@[\w.]+", [None]),
            (r"(?m)^.*\n|\w+ = [^,{}]+,?", [None, ""]),
        ]
    )
    matches = list(re.finditer(pattern, text))
    target = random.choice(matches)[0]
    word = random.choice(words or [match[0] for match in re.finditer(pattern, donor)])
    word = random.choice(matches)[0] if word is None else str(word)
    same = [match.start() for match in matches if match[0] == target]
    places = random.choice([same, same, random.sample(same, random.randint(1, len(same)))])
    return re.sub(pattern, lambda m: word if m.start() in places else m[0], text).encode()


def _json_places(item):
    """Each container in a JSON document, with each of its keys."""
    keys = item if isinstance(item, dict) else range(len(item)) if isinstance(item, list) else ()
    for key in keys:
        yield item, key
        yield from _json_places(item[key])


def change_pt2(data, donor):
    """Change one value in the graph or in a list of weights, or take the donor's for its key."""
    archive, other = (zipfile.ZipFile(io.BytesIO(x)) for x in (data, donor))
    members = {name: archive.read(name) for name in archive.namelist()}
    documents = [name for name in members if name.endswith(".json")]
    (name,) = random.choices(documents, [len(members[name]) for name in documents])
    root = json.loads(members[name])
    places = [*_json_places(root)]
    arguments = [x for owner, key in places if key == "arg" for x in _json_places(owner[key])]
    owner, key = random.choice(random.choice([places, arguments or places]))
    theirs = _json_places(json.loads(other.read(name)))
    others = [x[k] for x, k in (*places, *theirs) if k == key and isinstance(k, str)]
    if random.random() < 0.05:
        del owner[key]
    elif isinstance(owner[key], list):
        owner[key] = changed_list(owner[key])
    else:
        owner[key] = (
            random.choice(others) if isinstance(owner[key], dict) else changed(owner[key], others)
        )
    members[name] = json.dumps(root)
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for member, contents in members.items():
            archive.writestr(member, contents)
    return file.getvalue()
