"""Export three models with each of PyTorch's ONNX exporters, and compare us with ONNX Runtime.

    pip install ".[verify]" torch torchvision onnxscript timm transformers
    python tools/pytorch_exports.py FOLDER [resnet18] [distilgpt2] [whisper]

Each model is built once and run at two sizes. The exports are kept in FOLDER, and only making them
needs PyTorch. The weights come from Hugging Face.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import unified_frontend as uf

Feed = dict[str, np.ndarray]
Run = Callable[[Feed], Any]

TOLERANCE = 1e-4  # as a share of an output's largest value
CACHE = [f"past_{kind}_{layer}" for layer in range(6) for kind in ("key", "value")]
PROMPT = [464, 2068, 7586, 21831, 18045, 625, 262]  # "The quick brown fox jumps over the"
random = np.random.default_rng(0)


def floats(*shape: int) -> np.ndarray:
    return random.standard_normal(shape, np.float32)


def resnet18() -> Any:
    import timm

    return timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)


def images(batch: int, height: int, width: int) -> Feed:
    return {"image": floats(batch, 3, height, width)}


def distilgpt2() -> Any:
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    class WithCache(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")

        def forward(self, *inputs: Any) -> Any:
            (ids, mask, *past), cache = inputs, DynamicCache()
            for layer in range(len(past) // 2):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            logits = self.model(ids, attention_mask=mask, past_key_values=cache).logits
            return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    return WithCache()


def tokens(batch: int, new: int, past: int) -> Feed:
    ids, mask = random.integers(50000, size=(batch, new)), np.ones((batch, past + new), np.int64)
    return {"ids": ids, "mask": mask, **{name: floats(batch, 12, past, 64) for name in CACHE}}


def greedy_tokens(run: Run) -> list[int]:
    feed, chosen = tokens(1, len(PROMPT), 0) | {"ids": np.array([PROMPT])}, []
    for _ in range(20):
        logits, *present = run(feed)
        chosen.append(int(logits[0, -1].argmax()))
        feed = {
            "ids": np.array([chosen[-1:]]),
            "mask": np.ones((1, len(PROMPT) + len(chosen)), np.int64),
            **dict(zip(CACHE, present, strict=True)),
        }
    return chosen


def whisper() -> Any:
    import torch
    from transformers import WhisperForConditionalGeneration

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")

        def forward(self, *inputs: Any) -> Any:
            mel, ids = inputs
            mask = torch.ones_like(ids)  # without one, the older exporter meets `aten::diff`
            return self.model(mel, None, ids, mask, use_cache=False).logits

    return Logits()


def speech(batch: int, length: int) -> Feed:
    return {"mel": floats(batch, 80, 3000), "ids": random.integers(50000, size=(batch, length))}


@dataclass(frozen=True)
class Network:
    module: Callable[[], Any]
    feeds: list[Feed]
    """The first is also the exporter's example."""
    axes: dict[str, dict[int, str]]


NETWORKS = {
    "resnet18": Network(
        resnet18,
        [images(2, 224, 192), images(1, 97, 160)],
        {"image": {0: "batch", 2: "height", 3: "width"}},
    ),
    "distilgpt2": Network(
        distilgpt2,
        [tokens(2, 3, 5), tokens(1, 1, 9)],
        {"ids": {0: "batch", 1: "new"}, "mask": {0: "batch", 1: "total"}}
        | {name: {0: "batch", 2: "past"} for name in CACHE},
    ),
    "whisper": Network(
        whisper,
        [speech(2, 5), speech(1, 3)],
        {"mel": {0: "batch"}, "ids": {0: "batch", 1: "length"}},
    ),
}


def export(network: Network, path: Path, *, dynamo: bool) -> None:
    import torch

    example = tuple(map(torch.from_numpy, network.feeds[0].values()))
    if dynamo:
        shapes = tuple(
            dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in network.axes.values()
        )
        options = {"dynamic_shapes": shapes if len(shapes) == 1 else (shapes,)}
    else:
        options = {"dynamic_axes": network.axes}
    module = network.module().eval()
    torch.onnx.export(
        module, example, path, input_names=list(network.axes), dynamo=dynamo, **options
    )


def compare(network: Network, path: Path) -> bool:
    started = time.perf_counter()
    model = uf.compile(path)
    report = f"built in {time.perf_counter() - started:.0f} s"
    session = onnxruntime.InferenceSession(path)
    error = 0.0
    for feed in network.feeds:
        for got, want in zip(model(**feed), session.run(None, feed), strict=True):
            distance = np.abs(got - want).max() if got.shape == want.shape else np.inf
            error = np.maximum(error, distance / np.abs(want).max())
    agrees = bool(error < TOLERANCE)
    report += f", relative error {error:.1e}"
    if network.module is distilgpt2:
        ours = greedy_tokens(lambda feed: model(**feed))
        is_same = ours == greedy_tokens(lambda feed: session.run(None, feed))
        report += f", {'the same' if is_same else 'other'} 20 tokens"
        agrees &= is_same
    print(f"{'ok' if agrees else 'DIFFERS'}: {path.name}: {report}", flush=True)
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", help=f"some of {', '.join(NETWORKS)}; by default all")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    results = []
    for name in arguments.models or NETWORKS:
        for exporter in ("torchscript", "dynamo"):
            path = arguments.folder / f"{name}_{exporter}.onnx"
            if not path.exists():
                export(NETWORKS[name], path, dynamo=exporter == "dynamo")
            results.append(compare(NETWORKS[name], path))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
