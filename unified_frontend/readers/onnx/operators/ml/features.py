"""The steps of a pipeline before and after its model."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .....errors import ensure
from .....ir import Array, Fn, Value, dims, ops, types
from .....ir.types import FLOAT32
from ...table import Floats, Ints, Strings, choose, operator, with_rank
from .scores import refuse_strings

_NORMS: dict[str, Callable[[Value], Value]] = {
    "MAX": lambda x: ops.reduce(x, Fn.MAX, [-1], keep=True),
    "L1": lambda x: ops.reduce(Fn.ABS(x), Fn.ADD, [-1], keep=True),
    "L2": lambda x: Fn.SQRT(ops.reduce(x * x, Fn.ADD, [-1], keep=True)),
}


@operator("ai.onnx.ml.Scaler")
def scaler(x: Value, *, offset: Floats = (0.0,), scale: Floats = (1.0,)) -> Value:
    x = x if x.dtype == types.FLOAT64 else ops.cast(x, FLOAT32)
    return ops.cast((x - np.array(offset)) * np.array(scale), FLOAT32)


@operator("ai.onnx.ml.Normalizer")
def normalizer(x: Value, *, norm: str = "MAX") -> Value:
    x = ops.cast(with_rank(x, 1, 2), FLOAT32)
    size = choose(_NORMS, norm, "norm")(x)
    return x / ops.where(Fn.EQ(size, 0), 1, size)


@operator("ai.onnx.ml.Binarizer")
def binarizer(x: Value, *, threshold: float = 0.0) -> Value:
    return ops.cast(ops.cast(x, np.result_type(x.dtype, FLOAT32)) > threshold, x.dtype)


def _same(x: Value, keys: Array) -> Value:
    """NaN is the same as NaN."""
    is_equal = Fn.EQ(x, keys)
    return is_equal | Fn.IS_NAN(x) & np.isnan(keys) if types.is_float(x.dtype) else is_equal


@operator("ai.onnx.ml.Imputer")
def imputer(
    x: Value,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    is_float = types.is_float(x.dtype)
    fills = imputed_value_floats if is_float else imputed_value_int64s
    ensure(fills, f"it has no imputed values for {x.type}")
    is_missing = _same(x, np.array(replaced_value_float if is_float else replaced_value_int64))
    return ops.where(is_missing, ops.constant(np.array(fills), x.dtype), x)


@operator("ai.onnx.ml.ArrayFeatureExtractor")
def extract(x: Value, indices: Value) -> Value:
    rows = x[None] if x.rank == 1 else x
    return ops.take(rows, ops.reshape(indices, [indices.type.size]), -1, ops.Bounds.STRICT)


@operator("ai.onnx.ml.FeatureVectorizer")
def vectorizer(*xs: Value, inputdimensions: Ints) -> Value:
    """Each input is cut, or padded with zeros, to its number of columns."""
    ensure(xs and len(xs) == len(inputdimensions), "each input needs its number of columns")

    def columns(x: Value, count: int) -> Value:
        x = x[None] if x.rank < 2 else x
        x = ops.reshape(ops.cast(x, FLOAT32), (x.shape[0], dims.product(x.shape[1:])))
        return ops.pad(x, (0, 0), (0, count - x.shape[1]))

    return ops.concat(list(map(columns, xs, inputdimensions)), 1)


@operator("ai.onnx.ml.OneHotEncoder")
def one_hot(
    x: Value, *, cats_int64s: Ints = (), cats_strings: Strings = (), zeros: int = 1
) -> Value:
    refuse_strings(cats_strings)
    matches = Fn.EQ(ops.cast(x, np.int64)[..., None], np.array(cats_int64s, np.int64))
    if not zeros:
        ops.check(ops.reduce(matches, Fn.OR, [-1]), "a category is unknown")
    return ops.cast(matches, FLOAT32)


@operator("ai.onnx.ml.LabelEncoder", since=2)
def label_encoder(
    x: Value,
    *,
    keys_floats: Floats = (),
    keys_int64s: Ints = (),
    keys_strings: Strings = (),
    keys_tensor: Array | None = None,
    values_floats: Floats = (),
    values_int64s: Ints = (),
    values_strings: Strings = (),
    values_tensor: Array | None = None,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "",
    default_tensor: Array | None = None,
) -> Value:
    """Map keys to values. If keys are equal, the last counts."""
    refuse_strings(keys_strings, values_strings)

    def given(tensor: Array | None, floats: Floats, ints: Ints) -> Array:
        listed = np.array(floats, np.float32) if floats else np.array(ints, np.int64)
        return listed if tensor is None else tensor.ravel()

    keys = given(keys_tensor, keys_floats, keys_int64s)
    values = given(values_tensor, values_floats, values_int64s)
    ensure(len(keys) == len(values), f"{len(keys)} keys for {len(values)} values")
    default = given(
        default_tensor, (default_float,) * types.is_float(values.dtype), (default_int64,)
    )
    ensure(len(default) == 1, "it needs one default")
    places = ops.where(_same(x[..., None], keys), ops.iota(len(keys)) + 1, 0)
    table = ops.constant(np.concatenate([default.astype(values.dtype), values]))
    return ops.take(table, ops.reduce(places, Fn.MAX, [-1]), 0)


@operator("ai.onnx.ml.ZipMap")
def zip_map(x: Value, *, classlabels_int64s: Ints = (), classlabels_strings: Strings = ()) -> Value:
    """The tensor itself, with a column for each label, in the place of a list of dictionaries."""
    rows = x[None] if with_rank(x, 1, 2).rank == 1 else x
    return ops.conform(rows, (rows.shape[0], len(classlabels_int64s or classlabels_strings)))
