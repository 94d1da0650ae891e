"""Measures what `weights=` costs SmolLM2-135M-Instruct, beside ONNX Runtime's quantizer.

    pip install ".[verify]" huggingface_hub safetensors tokenizers onnx-ir
    python tools/perplexity.py

It prints the table of docs/language-models.md. ONNX Runtime's quantizer rounds to nearest, and
leaves the embedding in float32, which its bits per weight do not count.
"""

import argparse
import logging
import pydoc_data.topics
from pathlib import Path

import numpy as np
import onnxruntime
from decoding_models import REPOSITORY, as_onnx
from huggingface_hub import hf_hub_download
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from tokenizers import Tokenizer

import unified_frontend as uf

TOKENS = 1024
TEXTS = {
    "the license": (Path(__file__).parents[1] / "LICENSE").read_text(),
    "Python's types": pydoc_data.topics.topics["types"],
    "its execution model": pydoc_data.topics.topics["execmodel"],
}
OURS = {None: 32, "int8": 8.5, "int4": 4.5}
"""The bits per weight of each option."""
THEIRS = [(8, 64, True), (4, 64, True), (4, 32, True), (4, 32, False)]
"""The bits, the size of a block, and whether it has no zero point."""


def feed(tokens):
    return {"input_ids": np.int64([tokens]), "attention_mask": np.ones((1, len(tokens)), np.int64)}


def ours(path, weights):
    """Each runtime is a function from a text's tokens to their logits."""
    model = uf.compile(path, carry={"past_key_values.*": "present.*"}, weights=weights)
    return lambda tokens: model.session()(**feed(tokens))[0][0]


def onnx_runtime(path, bits, block, is_symmetric):
    quantizer = MatMulNBitsQuantizer(
        str(path), bits=bits, block_size=block, is_symmetric=is_symmetric, accuracy_level=4
    )
    quantizer.process()
    session = onnxruntime.InferenceSession(quantizer.model.model.SerializeToString())
    pasts = session.get_inputs()[2:]
    cache = {x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), "f") for x in pasts}
    return lambda tokens: session.run(["logits"], feed(tokens) | cache)[0][0]


def perplexity(run, tokens):
    logits = run(tokens[:-1])
    logits -= logits.max(1, keepdims=True)
    chosen = logits[np.arange(len(logits)), tokens[1:]]
    return np.exp(np.mean(np.log(np.exp(logits).sum(1)) - chosen))


def tokenized():
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # as from version 1 on
        tokenizer = tokenizer.compile()
    return [tokenizer.encode(" ".join(text.split())).ids[: TOKENS + 1] for text in TEXTS.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--folder", type=Path, default=Path("build/benchmark"))
    path = parser.parse_args().folder / "smollm2-float32.onnx"
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        as_onnx(path, is_quantized=False)
    logging.disable(logging.INFO)
    texts = tokenized()

    def report(name, bits, run):
        figures = (f"{perplexity(run, tokens):.2f}" for tokens in texts)
        print(f"| {name} | {bits:g} |", " | ".join(figures), "|", flush=True)

    print("| weights | bits per weight |", " | ".join(TEXTS), "|")
    print("| --- " * (2 + len(TEXTS)) + "|")
    for weights, bits in OURS.items():
        report(f'`weights="{weights}"`' if weights else "float32", bits, ours(path, weights))
    for bits, block, is_symmetric in THEIRS:
        name = f"ONNX Runtime, {bits} bits in blocks of {block}"
        name += "" if is_symmetric else ", with zero points"
        size = bits + (32 if is_symmetric else 32 + bits) / block
        report(name, size, onnx_runtime(path, bits, block, is_symmetric))


if __name__ == "__main__":
    main()
