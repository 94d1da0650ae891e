"""Today's architectures as PyTorch exports them to ONNX, with seeded weights.

Making them needs `pip install torch timm transformers`.
"""

import io

import numpy as np


def exported(build, shape, open_axes=(0,), dtype="float32"):
    import torch

    class FirstOutput(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = build()

        def forward(self, x):
            result = self.model(x)
            return result if isinstance(result, torch.Tensor) else result[0]

    torch.manual_seed(0)
    model, file = FirstOutput().eval().to(getattr(torch, dtype)), io.BytesIO()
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
