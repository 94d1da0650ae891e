"""The benchmark's models. MiniLM and Piper are downloads, and the others have seeded weights.

Each function gives a file's bytes, and its inputs unless random ones will do.
"""

from functools import partial
from pathlib import Path

import exported_models
import jax
import jax.numpy as jnp
import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from jax import lax
from onnx import numpy_helper

from unified_frontend.testing import TFLiteBuilder

RNG = np.random.default_rng(0)


def weights(*shape, fan_in=1):
    return RNG.standard_normal(shape, np.float32) / np.float32(fan_in**0.5)


def classifier(name):
    """The `onnx` package has these networks, with ConstantOfShape in place of their weights."""
    model = onnx.load(Path(onnx.__file__).parent / f"backend/test/data/light/light_{name}.onnx")
    graph = model.graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = stored[node.input[0]]
        if np.prod(shape[1:]) > 1:
            array = weights(*shape, fan_in=np.prod(shape) / max(shape[0], 64))
        else:
            array = RNG.uniform(0.3, 0.7, shape).astype(np.float32)
        graph.initializer.append(numpy_helper.from_array(array, node.output[0]))
        graph.node.remove(node)
    for declared in [x for x in graph.input if x.name in stored]:
        graph.input.remove(declared)
    model.ir_version = 4
    return model.SerializeToString(), None


def minilm(length, file="model"):
    ids = RNG.integers(1000, 9000, (1, length))
    data = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx")).read_bytes()
    return data, [ids, np.ones_like(ids), np.zeros_like(ids)]


def piper():
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    data = Path(hf_hub_download("rhasspy/piper-voices", voice)).read_bytes()
    return data, [RNG.integers(3, 100, (1, 31)), np.int64([31]), np.float32([0, 1, 0])]


class Layers(TFLiteBuilder):
    """A chain of layers, in float32 or int8."""

    def __init__(self, dtype, *shape):
        super().__init__()
        self.dtype, self.shape = dtype, list(shape)
        self.scale = {"scale": 0.03, "zero_point": -100} if dtype == "int8" else {}
        self.last = self.input(shape, dtype, **self.scale)

    def add(self, name, *operands, **options):
        result = self.tensor(self.shape, self.dtype, **self.scale)
        self.last = self.operator(name, [self.last, *operands], result, **options)

    def weighted(self, name, shape, axis, activation, **options):
        self.shape[-1] = count = shape[axis]
        operands = weights(*shape, fan_in=np.prod(shape) / count), weights(count, fan_in=100)
        if self.dtype == "int8":
            scales = np.abs(operands[0]).max() / RNG.uniform(100, 127, count if shape[2:] else 1)
            codes = (operands[0] / scales.max()).astype("int8")
            bias = self.constant(np.int32(operands[1] * 1e4), scale=0.03 * scales)
            operands = self.constant(codes, scale=scales, axis=axis), bias
        self.add(name, *operands, fused_activation_function=activation, **options)

    def conv(self, width, size=1, stride=1, activation="RELU6"):
        """Depthwise, if there is no width."""
        self.shape[1:3] = (-(-length // stride) for length in self.shape[1:3])
        shape = (width or 1, size, size, self.shape[-1])
        name, axis = ("CONV_2D", 0) if width else ("DEPTHWISE_CONV_2D", 3)
        options = {"stride_h": stride, "stride_w": stride} | (
            {} if width else {"depth_multiplier": 1}
        )
        self.weighted(name, shape, axis, activation, **options)

    def dense(self, width, activation="NONE"):
        self.weighted("FULLY_CONNECTED", (width, self.shape[-1]), 0, activation)

    def finish(self, classes):
        if self.shape[2:]:
            del self.shape[1:3]
            self.add("MEAN", [1, 2])
        self.dense(classes)
        self.output(self.last)
        return self.build(), None


def mobilenet_v2(dtype):
    model = Layers(dtype, 1, 224, 224, 3)
    model.conv(32, 3, 2)
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for width, blocks, stride in stages:
        for block in range(blocks):
            shortcut = model.last
            if width > 16:
                model.conv(6 * model.shape[-1])
            model.conv(None, 3, 1 if block else stride)
            model.conv(width, activation="NONE")
            if block:
                model.add("ADD", shortcut)
    model.conv(1280)
    return model.finish(1000)


def keyword_spotter():
    model = Layers("int8", 1, 49, 10, 1)
    model.conv(64, 5, 2)
    for _ in range(4):
        model.conv(None, 3)
        model.conv(64)
    return model.finish(12)


def autoencoder():
    model = Layers("int8", 1, 640)
    for width in [128] * 4 + [8] + [128] * 4:
        model.dense(width, "RELU")
    return model.finish(640)


def exported(function, *shape):
    return jax.export.export(jax.jit(function))(weights(*shape)).mlir_module_serialized, None


def dense(x, width):
    return x @ weights(x.shape[-1], width, fan_in=x.shape[-1]) + weights(width, fan_in=100)


def conv(x, width, size, stride=1):
    kernel = weights(size, size, x.shape[-1], width, fan_in=size * size * x.shape[-1])
    return lax.conv_general_dilated(
        x, kernel, [stride] * 2, "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    ) + weights(width, fan_in=100)


def resnet18(x):
    x = jax.nn.relu(conv(x, 64, 7, 2))
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
    for width in np.repeat([64, 128, 256, 512], 2).tolist():
        stride = width // x.shape[-1]
        y = conv(jax.nn.relu(conv(x, width, 3, stride)), width, 3)
        x = jax.nn.relu(y + (x if stride == 1 else conv(x, width, 1, stride)))
    return dense(x.mean((1, 2)), 1000)


def vit_tiny(x):
    x = conv(x, 192, 16, 16).reshape(-1, 196, 192) + weights(196, 192)
    for _ in range(12):
        mixed = dense(jax.nn.standardize(x), 576).reshape(-1, 196, 9, 64)
        q, k, v = jnp.split(mixed, 3, 2)
        scores = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k) / 8)
        x += dense(jnp.einsum("bhqk,bkhd->bqhd", scores, v).reshape(x.shape), 192)
        x += dense(jax.nn.gelu(dense(jax.nn.standardize(x), 768)), 192)
    return dense(x.mean(1), 1000)


def lstm(xs):
    def step(state, x):
        i, f, g, o = jnp.split(dense(jnp.concatenate([x, state[0]], 1), 1024), 4, 1)
        cell = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        hidden = jax.nn.sigmoid(o) * jnp.tanh(cell)
        return (hidden, cell), hidden

    return lax.scan(step, (jnp.zeros((4, 256)),) * 2, xs)[1]


MODELS = {
    "ResNet-50.onnx": partial(classifier, "resnet50"),
    "ResNet-18 float16.onnx": partial(exported_models.classifier, "resnet18", "float16"),
    "ConvNeXt-T.onnx": partial(exported_models.classifier, "convnext_tiny"),
    "EfficientNet-B0.onnx": partial(exported_models.classifier, "efficientnet_b0"),
    "Swin-T.onnx": partial(exported_models.classifier, "swin_tiny_patch4_window7_224"),
    "SegFormer-B0, dynamic shape.onnx": exported_models.segformer,
    "Whisper-tiny encoder.onnx": exported_models.whisper_encoder,
    "MiniLM, 128 tokens.onnx": partial(minilm, 128),
    "MiniLM int8, 12 tokens.onnx": partial(minilm, 12, "model_quantized"),
    "Piper speech.onnx": piper,
    "MobileNetV2.tflite": partial(mobilenet_v2, "float32"),
    "MobileNetV2 int8.tflite": partial(mobilenet_v2, "int8"),
    "Keyword spotter int8.tflite": keyword_spotter,
    "Autoencoder int8.tflite": autoencoder,
    "ResNet-18.mlirbc": partial(exported, resnet18, 1, 224, 224, 3),
    "ViT-Tiny.mlirbc": partial(exported, vit_tiny, 1, 224, 224, 3),
    "LSTM, 100 steps.mlirbc": partial(exported, lstm, 100, 4, 64),
    **{f"{x}.pt2": partial(exported_models.program, x) for x in exported_models.PROGRAMS},
}

MORE_MODELS = {
    **{f"{x}.pt2": partial(exported_models.program, x) for x in exported_models.MORE_PROGRAMS},
    **{
        f"{title}.onnx": partial(exported_models.classifier, name)
        for title, name in exported_models.MORE_CLASSIFIERS.items()
    },
    **{
        f"{title}.onnx": partial(classifier, name)
        for title, name in [("DenseNet-121", "densenet121"), ("SqueezeNet", "squeezenet")]
    },
}
"""`known_models.py` checks these too, and nothing times them."""

PUBLISHED = {name for name in MODELS if name.startswith(("MiniLM", "Piper"))}


def stored(folder, name):
    """A model's file, which is made once, and its inputs."""
    path, arrays = folder / name, folder / f"{name}.npz"
    if not arrays.exists():
        data, inputs = (MODELS | MORE_MODELS)[name]()
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        np.savez(arrays, *inputs or ())
    return path, list(np.load(arrays).values()) or None
