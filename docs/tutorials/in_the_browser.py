"""Export a model as WebAssembly, and call it from JavaScript.

The same module runs in a browser, a worker and Node. This script calls it under Node, if that is
installed. Give it a folder to keep the files, and then open the page that they include:

    python docs/tutorials/in_the_browser.py site && python -m http.server -d site
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

import unified_frontend as uf

# It scores a text by the mean of its tokens' embeddings. The text may have any length.
model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 21]>
    mood (int64[length] tokens) => (float[2] scores) <int64[1] axis = {0}> {
        vectors = Gather(embeddings, tokens)
        mean = ReduceMean<keepdims=0>(vectors, axis)
        scores = Softmax(mean)
    }
""")
embeddings = np.random.default_rng(0).normal(size=(100, 2)).astype("float32")
model.graph.initializer.append(onnx.numpy_helper.from_array(embeddings, "embeddings"))

scratch = tempfile.TemporaryDirectory()
has_folder = len(sys.argv) == 2 and Path(sys.argv[0]).stem == "in_the_browser"
site = Path(sys.argv[1] if has_folder else scratch.name)
for file in uf.export(model, site, target="wasm"):
    print(f"{file.name:12}{file.stat().st_size:8,} bytes")

# A tensor is a typed array and its shape. In a page, this goes in a <script type="module">.
(site / "app.mjs").write_text("""
    import { load } from "./model.mjs";

    const model = await load();
    const tokens = (...ids) => ({ data: BigInt64Array.from(ids, BigInt), dims: [ids.length] });
    const { scores } = await model.run({ tokens: tokens(3, 14, 15) });
    console.log(JSON.stringify([...scores.data]));

    // There is no token 100, so this call is rejected.
    await model.run({ tokens: tokens(100) }).catch((error) => console.log(error.message));
""")

if shutil.which("node"):
    scores, error = subprocess.check_output(["node", site / "app.mjs"], text=True).splitlines()
    print(scores, error, sep="\n")
    odds = np.exp(embeddings[[3, 14, 15]].mean(0))
    np.testing.assert_allclose(json.loads(scores), odds / odds.sum(), rtol=1e-5)
scratch.cleanup()
