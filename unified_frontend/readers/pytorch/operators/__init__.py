"""The rules for PyTorch's operators. Importing this package fills the table."""

from . import (  # noqa: F401
    activations,
    attention,
    control,
    creation,
    elementwise,
    indexing,
    linalg,
    matmul,
    movement,
    normalization,
    numbers,
    quantization,
    recurrent,
    reductions,
    resizing,
    signals,
    sorting,
    views,
    windows,
)
