"""Today's architectures as PyTorch exports them, to ONNX or as `.pt2`, with seeded weights.

Making them needs `pip install torch timm transformers`.
"""

import io

import numpy as np


def first_output(build, dtype="float32"):
    import torch

    class FirstOutput(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = build()

        def forward(self, x):
            result = self.model(x)
            return result if isinstance(result, torch.Tensor) else result[0]

    torch.manual_seed(0)
    return FirstOutput().eval().to(getattr(torch, dtype))


def exported(build, shape, open_axes=(0,), dtype="float32"):
    import torch

    model, file = first_output(build, dtype), io.BytesIO()
    x = np.random.default_rng(0).standard_normal(shape).astype(dtype)
    sizes = {"x": {axis: f"size{axis}" for axis in open_axes}}
    torch.onnx.export(
        model, torch.from_numpy(x), file, input_names=["x"], dynamic_axes=sizes, dynamo=False
    )
    return file.getvalue(), [x]


def classifier(name, dtype="float32"):
    import timm

    return exported(lambda: timm.create_model(name), (1, 3, 224, 224), dtype=dtype)


def segformer():
    from transformers import SegformerConfig, SegformerForSemanticSegmentation

    return exported(
        lambda: SegformerForSemanticSegmentation(SegformerConfig()), (1, 3, 512, 512), (0, 2, 3)
    )


def whisper_encoder():
    from transformers import WhisperConfig, WhisperModel

    return exported(lambda: WhisperModel(WhisperConfig()).encoder, (1, 80, 3000))


_DECODER = {"vocab_size": 2048, "hidden_size": 512, "intermediate_size": 1536, "head_dim": 64}
_DECODER |= {"num_hidden_layers": 2, "num_attention_heads": 8, "num_key_value_heads": 2}
_IMAGE = (1, 3, 224, 224)

PROGRAMS = {
    "Qwen3, 2 layers": ("Qwen3ForCausalLM", _DECODER | {"use_cache": False}, (1, 96), [1]),
    "ConvNeXt V2, 4 blocks": ("ConvNextV2Model", {"depths": [1, 1, 1, 1]}, _IMAGE, []),
    "DINOv2, 2 layers": (
        "Dinov2Model",
        {"hidden_size": 384, "num_hidden_layers": 2, "num_attention_heads": 6, "image_size": 518},
        _IMAGE,
        [2, 3],
    ),
}
"""Each has a class of `transformers`, its settings, and the shape and dynamic axes of its input."""

_ENCODER, _TEXT = {"num_hidden_layers": 2}, ((1, 40), [1])
_SMALL_DECODER = _DECODER | {"use_cache": False, "pad_token_id": 0}
_EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 256}

MORE_PROGRAMS = {
    "BERT, 2 layers": ("BertModel", _ENCODER | {"vocab_size": 2048}, *_TEXT),
    "ModernBERT, 2 layers": ("ModernBertModel", _ENCODER, *_TEXT),
    "T5 encoder, 2 layers": ("T5EncoderModel", {"num_layers": 2, "vocab_size": 2048}, *_TEXT),
    "GPT-2, 2 layers": ("GPT2LMHeadModel", {"n_layer": 2, "use_cache": False}, *_TEXT),
    "Llama, 2 layers": ("LlamaForCausalLM", _SMALL_DECODER, *_TEXT),
    "Gemma 3, 2 layers": ("Gemma3ForCausalLM", _SMALL_DECODER, *_TEXT),
    "Qwen3 MoE, 2 layers": ("Qwen3MoeForCausalLM", _SMALL_DECODER | _EXPERTS, *_TEXT),
    "ViT, 2 layers": ("ViTModel", _ENCODER, _IMAGE, []),
    "CLIP's image encoder, 2 layers": ("CLIPVisionModel", _ENCODER, _IMAGE, []),
}
MORE_CLASSIFIERS = {
    "MobileNetV3": "mobilenetv3_large_100",
    "DeiT-Tiny": "deit_tiny_patch16_224",
    "RegNetY-400MF": "regnety_004",
}


def module_and_input(name):
    import torch
    import transformers

    kind, settings, shape, _ = (PROGRAMS | MORE_PROGRAMS)[name]
    kind = getattr(transformers, kind)
    model = first_output(lambda: kind(kind.config_class(**settings)))
    return model, torch.randint(1000, shape) if len(shape) == 2 else torch.randn(shape)


def program(name):
    import torch

    (model, x), file = module_and_input(name), io.BytesIO()
    dynamic = dict.fromkeys((PROGRAMS | MORE_PROGRAMS)[name][3], torch.export.Dim.DYNAMIC)
    torch.export.save(torch.export.export(model, (x,), dynamic_shapes=(dynamic,)), file)
    return file.getvalue(), [x.numpy()]
