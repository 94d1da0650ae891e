"""`carry=`, a list in `entry=`, and `constants=`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tvm

import unified_frontend as uf
from tests.models import onnx_text
from tests.readers.onnx.models import by_runtime, floats, ints, model_of
from tests.support import BUILDS, assert_same, runner
from unified_frontend.testing import TFLiteBuilder

CARRY = {"past_*": "present_*"}
CACHE = ("batch", 2, "past", 8)


def decoder(attention, *, more_nodes="", **more):
    """Four heads of queries share two of keys. It takes `x` as all three."""
    feed = {"x": floats(1, 1, 32), "past_k": floats(1, 2, 0, 8), "past_v": floats(1, 2, 0, 8)}
    shapes = {"x": ("batch", "new", 32), "past_k": CACHE, "past_v": CACHE, "mask": ("batch", "all")}
    nodes = f"_k, _v = Split<axis=2, num_outputs=2>(x) {attention} {more_nodes}"
    return model_of(nodes, feed | more, opset=23, shapes=shapes, one=ints(1))


CONCATENATING = """
    y, present_k, present_v = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>
        (x, _k, _v, , past_k, past_v)
"""
GROUP_QUERY = """
    _ends = ReduceSum<keepdims=0>(mask, one)  _last = Sub(_ends, one)  _lasts = Cast<to=6>(_last)
    _all = Shape<start=1>(mask)  _total = Cast<to=6>(_all)
    y, present_k, present_v = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>
        (x, _k, _v, past_k, past_v, _lasts, _total)
"""
MODELS = {
    "concatenating": lambda: decoder(CONCATENATING),
    "group query": lambda: decoder(GROUP_QUERY, mask=np.ones((1, 1), "int64")),
}


def steps(model, lengths, batch=1):
    """Each step's inputs, and ONNX Runtime's output with the caches passed by hand."""
    caches, total = dict.fromkeys(["past_k", "past_v"], floats(batch, 2, 0, 8)), 0
    for length in lengths:
        total += length
        feed = {"x": floats(batch, length, 32)}
        if len(model.graph.input) > 3:
            feed["mask"] = np.ones((batch, total), "int64")
        y, *presents = by_runtime(model, feed | caches)
        caches = dict(zip(caches, presents, strict=True))
        yield feed, [y]


def addresses(model):
    return [model._session._tensors.array(position).ctypes.data for position in range(2)]


@pytest.mark.parametrize("via", BUILDS)
@pytest.mark.parametrize("name", MODELS)
def test_a_growing_cache(name, via):
    source = MODELS[name]()
    model = runner(source, via, carry=CARRY)
    assert [x.name for x in model.outputs] == ["y"] and "past_k" not in repr(model)
    for batch, lengths in ((2, [61, 1, 1, 1, 1, 1]), (1, [1, 200, 1])):
        model.reset()
        for feed, expected in steps(source, lengths, batch):
            assert_same(model(**feed), expected, atol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_a_cache_moves_only_when_it_doubles(name):
    source = MODELS[name]()
    model, moves, places = uf.compile(source, carry=CARRY), [], None
    for position, (feed, _) in enumerate(steps(source, [1] * 130)):
        model(**feed)
        moves += [position] * (addresses(model) != places)
        places = addresses(model)
    assert moves == [0, 64, 128]


def test_a_shared_buffer_of_a_fixed_size():
    source = MODELS["group query"]()
    model = uf.compile(
        source, carry=CARRY, shapes=dict.fromkeys(["past_k", "past_v"], (1, 2, 6, 8))
    )
    *fitting, (too_long, _) = steps(source, [4, 1, 1, 1])
    places = set()
    for feed, expected in fitting:
        assert_same(model(**feed), expected, atol=1e-5)
        places.add(tuple(addresses(model)))
    assert len(places) == 1
    with pytest.raises(uf.InputError):
        model(**too_long)


def test_a_saved_model_goes_on_where_it_was(tmp_path):
    source = MODELS["concatenating"]()
    model = uf.compile(source, carry=CARRY)
    for feed, expected in steps(source, [60, 3, 9]):
        model.save(tmp_path / "model.so")
        model = uf.Model.open(tmp_path / "model.so")
        assert_same(model(**feed), expected, atol=1e-5)


def test_another_batch_needs_a_reset():
    model = uf.compile(MODELS["concatenating"](), carry=CARRY)
    model(floats(2, 1, 32))
    with pytest.raises(uf.InputError, match=r"'batch' is 3 in the input 'x', but 2 in .*reset"):
        model(floats(3, 1, 32))


CHECKED_LATE = {
    "on an input": "y = Gather(present_c, index)",
    "on the new state": "_i = Cast<to=7>(present_c)  _j = Mul(_i, index)  y = Gather(table, _j)",
}
UPDATES = {"scatter": "ScatterElements(past_c, at, x)", "append": "Concat<axis=0>(past_c, x)"}


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("check", CHECKED_LATE)
def test_a_call_that_fails_leaves_the_state(update, check):
    ones = np.ones(1, "float32")
    feed = {"past_c": floats(3), "x": ones, "at": ints(0), "index": ints(0)}
    nodes = f"present_c = {UPDATES[update]}  {CHECKED_LATE[check]}  seen = Identity(present_c)"
    shapes = {"past_c": ["n"]} if update == "append" else {}
    model = uf.compile(model_of(nodes, feed, shapes=shapes, table=floats(4)), carry=CARRY)
    _, first = model(ones, ints(0), ints(0))
    with pytest.raises(uf.InputError, match="out of range"):
        model(2 * ones, ints(1), ints(99))
    _, last = model(3 * ones, ints(2), ints(0))
    expected = {"scatter": ([1, 0, 0], [1, 0, 3]), "append": ([1], [1, 3])}[update]
    assert (first.tolist(), last.tolist()) == expected


def test_jax_updates_its_cache_in_place_after_reading_the_old_one():
    def step(cache, x, at):
        new = {name: jax.lax.dynamic_update_slice(old, x, (at, 0)) for name, old in cache.items()}
        return {"y": jnp.cumsum(new["k"], 0) - 2 * cache["v"], "cache": new}

    cache = dict.fromkeys("kv", np.zeros((5, 3), "float32"))
    exported = jax.export.export(jax.jit(step))(cache, floats(1, 3), np.int32(0))
    model, places = uf.compile(exported, carry={"cache*": "result['cache']*"}), set()
    for at in map(np.int32, (0, 3, 3)):
        results = step(cache, x := floats(1, 3), at)
        assert_same(model(x, at), [results["y"]])
        cache = results["cache"]
        places.add(tuple(addresses(model)))
    assert len(places) == 1


WEIGHTS = floats(300, 300)


def signatures():
    """`fill` writes two rows of a cache, and `step` writes one and gives their sum."""
    first = TFLiteBuilder()
    for m, key, rows in ((first, "fill", 2), (first.subgraph(), "step", 1)):
        cache, x = m.input([4, 300], name="past_c"), m.input([rows, 300], name="x")
        operands = [
            cache,
            m.operator("FULLY_CONNECTED", [x, WEIGHTS]),
            m.input([2], "int32", name="at"),
        ]
        cache = m.operator("DYNAMIC_UPDATE_SLICE", operands, m.tensor([4, 300], name="present_c"))
        m.output(cache, *[m.operator("SUM", [cache, 0], m.tensor([300], name="y"))][: rows == 1])
        m.signature(key)
    return first.build()


def test_entry_points_share_weights_and_state(tmp_path):
    model, x = uf.compile(signatures(), entry=["fill", "step"], carry=CARRY), floats(3, 300)
    assert model(x[:2], [0, 0]) == ()
    model.save(tmp_path / "model.so")
    assert (tmp_path / "model.so").stat().st_size < 1.5 * WEIGHTS.nbytes
    for each in (model, uf.Model.open(tmp_path / "model.so")):
        assert [*each.entries] == ["fill", "step"]
        assert [spec.name for spec in each.entries["step"].outputs] == ["y"]
        assert_same(each.entries["step"](x=x[2:], at=[2, 0]), [x.sum(0) @ WEIGHTS.T], atol=1e-4)


def test_load_gives_a_function_for_each_entry_point():
    module, x = uf.load(signatures(), entry=["fill", "step"], carry=CARRY), floats(3, 300)
    machine, tensor = (
        tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu()),
        tvm.runtime.tensor,
    )
    cache = machine["fill"](tensor(x[:2]), tensor(np.int32([0, 0])), *machine["initial_state"]())
    y, _ = machine["step"](tensor(x[2:]), tensor(np.int32([2, 0])), cache)
    assert_same([y.numpy()], [x.sum(0) @ WEIGHTS.T], atol=1e-4)


def test_entry_points_share_a_variable_that_only_one_assigns():
    writer = TFLiteBuilder()
    reader = writer.subgraph()
    handles = [
        m.operator("VAR_HANDLE", [], m.tensor([], "resource"), shared_name="v")
        for m in (writer, reader)
    ]
    x = writer.input([2], name="x")
    writer.operator("ASSIGN_VARIABLE", [handles[0], x], [])
    writer.output(x)
    reader.output(reader.operator("READ_VARIABLE", [handles[1]], reader.tensor([2])))
    writer.signature("set it")
    reader.signature("initial_state")
    model = uf.compile(writer.build(), entry=["initial_state", "set it"])
    model.entries["set it"]([1.0, 2.0])
    assert model()[0].tolist() == [1, 2]


def test_an_entry_point_that_only_gives_a_cache_starts_it():
    text = """
        func.func @prefill(%x: tensor<?xf32> loc("x"))
            -> (tensor<?xf32> {jax.result_info = "present_c"}) {
          return %x : tensor<?xf32>
        }
        func.func @decode(%c: tensor<?xf32> loc("past_c"), %x: tensor<1xf32> loc("x"))
            -> (tensor<?xf32> {jax.result_info = "present_c"}, tensor<?xf32>) {
          %n = stablehlo.concatenate %c, %x, dim = 0
              : (tensor<?xf32>, tensor<1xf32>) -> tensor<?xf32>
          return %n, %n : tensor<?xf32>, tensor<?xf32>
        }
    """
    graph = uf.read(text, entry=["prefill", "decode"], carry=CARRY)
    assert not graph.state_sizes  # the two functions' unnamed sizes are unrelated
    model = uf.compile(graph)
    for length in (100, 2):
        model(np.arange(length, dtype="float32"))
        assert model.entries["decode"]([7.0])[0].tolist() == [*range(length), 7]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"carry": {"past.*": "present_*"}}, "'past.*', which matches none of the inputs"),
        ({"carry": {"past_*": "future_*"}}, "pairs 'past_c' with 'future_c', but the outputs"),
        ({"carry": {"past_*": "y"}}, "as many"),
        (
            {"carry": {"past_c": "y"}},
            r"float32\[4, 300\] and y: float32\[300\], whose types differ",
        ),
        ({"carry": {"past_c": "present_c", "past_*": "*"}}, "but the outputs"),
        ({"carry": ["past_c"]}, "takes a dictionary"),
        ({"entry": []}, "a list of different"),
        ({"entry": ["step", "step"]}, "a list of different"),
        ({"entry": ["step", "other"]}, "it has only"),
        ({"constants": {"z": 1}}, r"constants= names \['z'\]"),
        ({"constants": {"at": ints(0, 0)}}, r"gives 'at' int64\[2\], but it must be int32\[2\]"),
    ],
)
def test_options_that_do_not_fit(options, message):
    with pytest.raises(uf.FrontendError, match=message):
        uf.read(signatures(), **{"entry": "step"} | options)


@pytest.mark.parametrize("via", BUILDS)
def test_inputs_become_weights(via):
    function = jax.jit(lambda params, x: x @ params["w"])
    rows, depth = jax.export.symbolic_shape("rows, depth")
    w, x = (jax.ShapeDtypeStruct(shape, "float32") for shape in ((depth, 3), (rows, depth)))
    exported, w, x = jax.export.export(function)({"w": w}, x), floats(5, 3), floats(2, 5)
    graph, expected = uf.read(exported, constants={"params['w']": w}), x @ w
    w[:] = 0
    assert [(spec.name, spec.shape) for spec in graph.inputs] == [("x", ("rows", 5))]
    assert_same(runner(graph, via)(x), [expected])


def test_verify_passes_constants_to_the_native_runtime():
    model = model_of("y = Sub(w, x)", {"w": floats(3), "x": floats(3)})
    assert uf.verify(model, constants={"w": floats(3)})
    with pytest.raises(uf.FrontendError, match="no carry="):
        uf.verify(model, carry={"w": "y"})


def test_the_command_line(command):
    with open("m", "wb") as file:
        file.write(signatures())
    assert command("inspect m --json")["entries"] == ["fill", "step"]
    (state,) = command("inspect m --carry past_*=present_* --json")["state"]
    assert state == {"name": "past_c", "dtype": "float32", "shape": [4, 300]}
    np.save("at.npy", np.int32([1, 0]))
    np.save("x.npy", x := floats(1, 300))
    command(
        "compile m -o m.so --entry fill --entry step --carry past_*=present_* --constants at=at.npy"
    )
    command("run m.so --entry step -i x.npy -o y.npy")
    assert_same([np.load("y.npy")], [x[0] @ WEIGHTS.T], atol=1e-4)
    assert "compiled with ['fill', 'step']" in command("run m.so --entry other", status=2)


def test_two_caches_of_one_name_may_grow_differently():
    source = onnx_text("""g (float[k] x, float[past] all, float[past] last)
        => (float[?] all2, float[?] last2, float y) <int64[1] start = {-2}, int64[1] end = {9999}> {
        all2 = Concat<axis=0>(all, x)
        longer = Concat<axis=0>(last, x)
        last2 = Slice(longer, start, end)
        a = ReduceSum<keepdims=0>(all2)
        b = ReduceProd<keepdims=0>(last2)
        y = Add(a, b)
    }""")
    model = uf.compile(source, carry={"all": "all2", "last": "last2"})
    assert [model([x])[0] for x in (2.0, 3.0, 4.0, 5.0)] == [2 + 2, 5 + 6, 9 + 12, 14 + 20]
