import dataclasses
from typing import NamedTuple

import jax
import numpy as np
import pytest

import unified_frontend as uf
from tests.models import X, onnx_network
from tests.support import assert_same


class Moments(NamedTuple):
    mean: np.ndarray
    count: np.ndarray


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    w: np.ndarray


jax.export.register_namedtuple_serialization(Moments, serialized_name="tests.Moments")

PARAMS = {"z": [X, X + 1], "a": {"unused": X[0], "bias": X * 2}, "nothing": None}
MOMENTS = Moments(X - 1, np.int32(3))


def step(params, moments, x, *, rate):
    y = params["z"][0] * x - params["z"][1] + params["a"]["bias"] * rate
    return {"y": y, "extra": [None, (x,)]}, Moments(moments.mean + y, moments.count + 1)


def exported():
    return jax.export.export(jax.jit(step))(PARAMS, MOMENTS, X, rate=np.float32(2))


def assert_same_tree(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    assert_same(jax.tree.leaves(actual), jax.tree.leaves(expected))


@pytest.mark.parametrize("form", ["exported", "serialized", "saved", "lowered"])
def test_pytrees_in_and_out(form, tmp_path):
    rate = np.float32(2)
    source = exported()
    if form == "lowered":
        source = jax.jit(step).lower(PARAMS, MOMENTS, X, rate=rate)
    model = uf.compile(source.serialize() if form in ("serialized", "saved") else source)
    if form == "saved":
        model.save(tmp_path / "m.so")
        model = uf.Model.open(tmp_path / "m.so")
    expected = step(PARAMS, MOMENTS, X, rate=rate)
    assert_same_tree(model(PARAMS, MOMENTS, X, rate=rate), expected)
    flat = model(*jax.tree.leaves(((PARAMS, MOMENTS, X), {"rate": rate})))
    assert type(flat) is tuple
    assert_same(flat, jax.tree.leaves(expected))


def test_registered_classes_and_a_result_of_plain_arguments():
    model = uf.compile(jax.jit(lambda layer: Layer(-layer.w)).lower(Layer(X)))
    assert_same_tree(model(Layer(X)), Layer(-X))
    model = uf.compile(jax.jit(lambda x: Moments(-x, x)).lower(X))
    assert type(model(X.tolist())) is tuple
    assert_same_tree(model.apply(X), Moments(-X, X))


def test_constants_leave_the_tree():
    source = jax.jit(lambda params, batch: params["w"] - batch["x"]).lower({"w": X}, {"x": X})
    model = uf.compile(source, constants={"params['w']": X * 3})
    assert_same([model({"x": X})], [X * 2])


def test_errors_name_the_place_and_are_short():
    model = uf.compile(exported())
    with pytest.raises(uf.InputError, match=r"^args\[0\]\['a'\] lacks \['bias'\]$"):
        model(PARAMS | {"a": {"unused": X[0]}}, MOMENTS, X, rate=1.0)
    with pytest.raises(uf.InputError, match=r"^args\[0\]\['z'\] has 1 items, but must have 2$"):
        model(PARAMS | {"z": [X]}, MOMENTS, X, rate=1.0)
    with pytest.raises(uf.InputError, match=r"missing: .* and 2 more$"):
        model(X[0])
    with pytest.raises(uf.InputError, match="JAX export"):
        uf.compile(onnx_network()).apply(X)
