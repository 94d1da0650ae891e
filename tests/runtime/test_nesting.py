import dataclasses
import enum
from collections import OrderedDict, defaultdict
from typing import NamedTuple

import jax
import numpy as np
import pytest

import unified_frontend as uf
from tests.models import X, onnx_network
from tests.support import assert_same
from unified_frontend.ir.trees import Tree, Trees
from unified_frontend.runtime.nesting import NestedCall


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


class Swapped(NamedTuple):
    count: np.ndarray
    mean: np.ndarray


@jax.tree_util.register_pytree_node_class
class Box:
    """Its keys are static data, which JAX's paths do not show."""

    def __init__(self, **items):
        self.items = items

    def tree_flatten(self):
        return [*self.items.values()], tuple(self.items)

    @classmethod
    def tree_unflatten(cls, keys, values):
        return cls(**dict(zip(keys, values, strict=True)))


jax.export.register_namedtuple_serialization(Swapped, serialized_name="tests.Swapped")
jax.export.register_pytree_node_serialization(
    Box,
    serialized_name="tests.Box",
    serialize_auxdata=lambda keys: ",".join(keys).encode(),
    deserialize_auxdata=lambda data: tuple(data.decode().split(",")),
)


def reopened(source, tmp_path):
    uf.compile(source).save(tmp_path / "m.so")
    return uf.Model.open(tmp_path / "m.so")


@pytest.mark.parametrize("is_serialized", [False, True])
def test_arrays_never_go_under_other_keys(is_serialized, tmp_path):
    def function(d, m, box):
        flipped = Box(b=box.items["b"], a=box.items["a"])
        return OrderedDict(z=d["z"] * 2, a=d["a"]), Swapped(m.count, m.mean), flipped, box

    d, m, box = OrderedDict(a=X, z=X + 1), Moments(X + 2, X + 3), Box(a=X + 4, b=X + 5)
    source = jax.export.export(jax.jit(function))(d, m, box)
    model = reopened(source.serialize() if is_serialized else source, tmp_path)
    expected = OrderedDict(z=2 * X + 2, a=X), (X + 3, X + 2), (X + 5, X + 4), box
    assert_same_tree(model(OrderedDict(reversed(d.items())), m, box), expected)
    for others in [(Swapped(m.count, m.mean), box), (m, Box(b=X + 5, a=X + 4))]:
        with pytest.raises(uf.InputError, match="other fields, keys or static data"):
            model(d, *others)


def test_a_file_from_before_trees_had_labels():
    def unlabelled(*names):
        return Tree("custom", tuple(Tree("leaf", keys=(name,)) for name in names))

    given = Tree("tuple", (unlabelled("m.mean", "m.count"), unlabelled("d['a']", "d['z']")))
    results = [unlabelled("result[0]['z']", "result[0]['a']"), unlabelled("r.mean", "r.count")]
    trees = Trees(Tree("tuple", (given, Tree("dict"))), Tree("tuple", tuple(results)))
    call = NestedCall(trees, [Moments(0, 0), OrderedDict(a=0, z=0)], {})
    assert_same_tree(call.result(iter(range(4))), ((0, 1), Moments(2, 3)))


def test_keys_that_are_no_strings(tmp_path):
    class Side(enum.Enum):
        LEFT = "left"

    trees = {(2, "b"): X, (1, "a"): X + 1}, {0.5: X}, {Side.LEFT: X}, defaultdict(list, z=X, a=-X)
    model = reopened(jax.jit(lambda *trees: jax.tree.map(abs, trees)).lower(*trees), tmp_path)
    assert_same_tree(model(*trees), jax.tree.map(abs, trees))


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
    with pytest.raises(uf.InputError, match="JAX or PyTorch"):
        uf.compile(onnx_network()).apply(X)
