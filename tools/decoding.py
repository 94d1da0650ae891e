"""Checks and times SmolLM2-135M-Instruct beside ONNX Runtime and llama.cpp.

    pip install ".[verify]" huggingface_hub safetensors "tokenizers>=1" gguf llama-cpp-python
    python tools/decoding.py [quality] [speed]

`speed` prints the table of docs/language-models.md. Have pip build llama-cpp-python from source,
as it does by default: a build for any CPU is several times slower, and no fair peer.
"""

import argparse
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from benchmark import apart, seconds
from decoding_models import REPOSITORY, as_gguf, as_onnx
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import unified_frontend as uf

CARRY = {"past_key_values.*": "present.*"}
PROMPT = "<|im_start|>user\nTell me about the moon.<|im_end|>\n<|im_start|>assistant\n"
CONTEXTS, STEPS, ROUNDS = (32, 1000), 24, 5


def feed(tokens, past):
    mask = np.ones((1, past + len(tokens)), np.int64)
    return {"input_ids": np.int64([tokens]), "attention_mask": mask}


def ours(path, threads):
    """Each runtime is a function from new tokens, and the length so far, to their logits."""
    model = uf.compile(path, carry=CARRY, threads=threads)

    def step(tokens, past):
        if not past:
            model.reset()
        return model(**feed(tokens, past))[0][0]

    return step


def onnx_runtime(path, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session, cache = onnxruntime.InferenceSession(path, options), {}
    pasts = session.get_inputs()[2:]

    def step(tokens, past):
        if not past:
            cache.update({x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), "f") for x in pasts})
        logits, *presents = session.run(None, feed(tokens, past) | cache)
        cache.update(zip(cache, presents, strict=True))
        return logits[0]

    return step


def llama_cpp(path, threads):
    """Run llama.cpp. Giving only the last logits spares it a fifth of a prompt's arithmetic."""
    from llama_cpp import Llama

    options = {"n_threads": threads, "n_threads_batch": threads, "flash_attn": False}
    model = Llama(str(path), n_ctx=2048, verbose=False, **options)

    def step(tokens, past):
        if not past:
            model.reset()
        model.eval(list(map(int, tokens)))
        return np.ctypeslib.as_array(model._ctx.get_logits(), (1, model.n_vocab()))

    return step


def greedy(step, prompt, count):
    tokens, past = list(prompt), 0
    for _ in range(count):
        logits, past = step(tokens[past:], past), len(tokens)
        tokens.append(int(logits[-1].argmax()))
    return tokens[len(prompt) :]


def perplexity(step, tokens, prompt=200):
    """A prompt in one call, and the rest a token at a time."""
    rest = (step(tokens[i : i + 1], i) for i in range(prompt, len(tokens) - 1))
    logits = np.concatenate([step(tokens[:prompt], 0), *rest]).astype(float)
    chosen = logits[np.arange(len(logits)), tokens[1:]]
    return np.exp(np.mean(np.logaddexp.reduce(logits, 1) - chosen))


def quality(files):
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    prompt, runtimes = tokenizer.encode(PROMPT).ids, (ours, onnx_runtime)
    mine, theirs = (greedy(make(files["float32"], 1), prompt, 64) for make in runtimes)
    print(f"float32: {np.equal(mine, theirs).sum()} of 64 greedy tokens are ONNX Runtime's")
    print(repr(tokenizer.decode(mine)))
    import pydoc_data.topics  # a page of prose that every Python has

    page = tokenizer.encode(" ".join(pydoc_data.topics.topics["objects"].split())).ids[:600]
    a, b = (perplexity(make(files["4 bits"], 1), page) for make in runtimes)
    print(f"4 bits: a perplexity of {a:.3f}, and ONNX Runtime's is {b:.3f} ({a / b - 1:+.2%})")
    saved = files["4 bits"].with_suffix(".so")
    uf.compile(files["4 bits"], carry=CARRY).save(saved)
    print(f"saved: {saved.stat().st_size / files['4 bits'].stat().st_size:.3f} times its file")
    return mine == theirs and abs(a / b - 1) < 0.02


def timed(runs, threads):
    """For each runtime, the ms for a token after each context, and for the longest as a prompt.

    They take turns, so that noise hits all alike.
    """
    steps = [make(path, threads) for make, path in runs]
    tokens = np.random.default_rng(0).integers(49000, size=2000)

    def turn(step, context):
        time.sleep(0.2)  # for the others' spinning threads to fall asleep
        prompt = seconds(partial(step, tokens[:context], 0))
        pasts = range(context, context + STEPS)
        times = (seconds(partial(step, tokens[past : past + 1], past)) for past in pasts)
        return statistics.median(times), prompt

    short, long = (
        np.median([[turn(step, context) for step in steps] for _ in range(ROUNDS)], 0)
        for context in CONTEXTS
    )
    return 1e3 * np.column_stack([short[:, 0], long])


def reading(path):
    words = np.ones(path.stat().st_size // 8, np.uint64)
    return 1e3 * seconds(words.max, 20)


def speed(files):
    print("| threads | runtime | a token after 32 | after 1,000 | a prompt of 1,000 |")
    print("| --- " * 5 + "|")
    runs = {
        "ours": (ours, files["4 bits"]),
        "ONNX Runtime": (onnx_runtime, files["4 bits"]),
        "llama.cpp, Q4_0": (llama_cpp, files["Q4_0"]),
    }
    for threads in (1, 2):
        rows = apart(timed, [*runs.values()], threads, threads=threads)
        for name, row in zip(runs, rows, strict=True):
            times = (f"{ms:.1f}" if ms < 100 else f"{ms:,.0f}" for ms in row)
            print(f"| {threads} | {name} |", " | ".join(times), "|", flush=True)
    print(f"| 1 | reading the weights once | {apart(reading, files['4 bits']):.1f} | | |")
    return True


def main():
    parts = {part.__name__: part for part in (quality, speed)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help="quality or speed; by default both")
    parser.add_argument("--folder", type=Path, default=Path("build/benchmark"))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    files = {
        "float32": options.folder / "smollm2-float32.onnx",
        "4 bits": options.folder / "smollm2-4bit.onnx",
        "Q4_0": options.folder / "smollm2.gguf",
    }
    for name, path in files.items():
        if not path.exists():
            as_gguf(path) if name == "Q4_0" else as_onnx(path, is_quantized=name == "4 bits")
    passed = [parts[name](files) for name in options.parts or parts]
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
