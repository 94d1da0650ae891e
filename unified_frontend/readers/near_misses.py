"""Files that are mistaken for models: the magic bytes of each, its name, and what to do."""

from __future__ import annotations

import re

_ZIP = rb"\0{0,4}PK\x03\x04.{26}"  # up to the name of the first member
ARCHIVE = "an archive: unpack it, and pass the model inside"
_SIGNS = (
    (rb"version https://git-lfs", "a Git LFS pointer: fetch the model with `git lfs pull`"),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head)",
        "a web page: download the raw file, not the page that shows it",
    ),
    (
        rb"\x80\x02\x8a\x0a|" + _ZIP + rb"[^/]*/(data\.pkl|data/|\.data/)",
        "a PyTorch checkpoint or TorchScript file, which is a pickle: save the model with "
        "`torch.export.save(torch.export.export(model, example_inputs), path)`",
    ),
    (
        _ZIP + rb"serialized_(exported_program|state_dict)",
        "an export of PyTorch 2.7 or older, whose weights are a pickle: save it with a newer one",
    ),
    (
        rb"\x89HDF|" + _ZIP + rb"(metadata|config)\.json",
        'a Keras or HDF5 file: export the model with `model.export(path, format="onnx")`',
    ),
    (
        rb"\x1f\x8b|\xfd7zXZ|BZh\d|\x28\xb5\x2f\xfd|7z\xbc\xaf|.{257}ustar[ \0]|" + _ZIP,
        ARCHIVE,
    ),
    (rb"\xff\xfe|\xfe\xff|([\t-~]\0){8}|(\0[\t-~]){8}", "UTF-16 text: save it as UTF-8"),
    (
        rb"\x08\x01\x12[\x80-\xff]{0,4}[\0-\x7f]\n",
        "a TensorFlow SavedModel: convert it with `tf.lite.TFLiteConverter` or tf2onnx",
    ),
    (
        rb"\n[\x80-\xff]{0,4}[\0-\x7f]\n.[\w./-]+\x12.(Placeholder|Const|NoOp)",
        "a frozen TensorFlow graph: convert it with tf2onnx",
    ),
    (
        rb'.{4}\0{4}\{\s*"',
        "a safetensors file, which holds weights but no graph: export the model to ONNX",
    ),
    (rb"GGUF", "a GGUF file, which holds weights but no graph: export the model to ONNX"),
    (rb".\0{3}ORTM", "in ONNX Runtime's .ort format: pass the .onnx file that it was made from"),
    (
        rb"\s*HloModule\b",
        "HLO text, not StableHLO: in JAX, take `as_text()` of what `lower` gives, before `compile`",
    ),
    (
        rb'\s*(<\s*|\{\s*")?ir_?[vV]ersion"?\s*:',
        "ONNX as text or JSON: pass what `onnx.load` makes of it",
    ),
    (rb"\x7fELF", "a compiled library: `Model.open` and the command `run` take a saved model"),
)


def near_miss(data: memoryview) -> str | None:
    head = bytes(data[:512])
    return next((what for sign, what in _SIGNS if re.match(sign, head, re.DOTALL)), None)
