"""The rules, a file for each family."""

from . import (  # noqa: F401
    audio,
    control,
    detection,
    elementwise,
    hashing,
    indexing,
    language_models,
    layers,
    mediapipe,
    movement,
    random,
    recurrent,
    reductions,
    resize,
    stablehlo,
    tensor_lists,
)
from .quantized import activations, arithmetic, contractions, lstm, softmax  # noqa: F401
