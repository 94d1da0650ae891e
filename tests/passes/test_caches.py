"""A KV cache is written where it lies, in branches and loops too."""

import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import unified_frontend as uf
from tests import opencl
from tests.exporting.programs import example
from tests.models import onnx_text
from tests.readers.onnx.models import by_runtime, floats, ints
from tests.support import assert_same
from unified_frontend import plan

CARRY = {"past_*": "present_*"}
WIDTH = 7  # No tensor but a cache and its entries has this many features.
TARGETS = ["cpu", pytest.param("gpu", marks=[opencl.needed, pytest.mark.slow])]


@pytest.fixture
def plans(monkeypatch):
    """The plan of each entry point that has been compiled for the CPU."""
    made, plan_memory = [], plan.plan_memory

    def recorded(graph):
        made.append(plan_memory(graph))
        return made[-1]

    monkeypatch.setattr(plan, "plan_memory", recorded)
    return made


def compiled(source, target="cpu", **options):
    return uf.compile(source, target=opencl.target() if target == "gpu" else None, **options)


def blocks(steps, kind):
    """The steps of each branch, or of each loop's body, with the outer ones first."""
    found = [x for x in plan.Block((), steps, ()).walk() if isinstance(x, kind)]
    inner = (x.blocks if kind is plan.Branch else [x.body] for x in found)
    return [block.steps for each in inner for block in each]


def written(steps, entries=("1", "new")):
    """The tensors like a cache that the steps write whole, apart from the new entries."""
    steps = [*plan.Block((), steps, ()).walk()]
    values = [x.target for x in steps if isinstance(x, plan.Copy)]
    values += (
        y for x in steps if isinstance(x, plan.Call) and not x.in_place for y in x.node.outputs
    )
    return [
        x for x in values if x.rank == 3 and x.shape[2] == WIDTH and str(x.shape[1]) not in entries
    ]


def attend(query, cache, result):
    return f"""{result}_t = Transpose<perm=[0, 2, 1]>({cache})
        {result}_s = MatMul({query}, {result}_t)  {result}_p = Softmax({result}_s)
        {result} = MatMul({result}_p, {cache})"""


def merged_decoder(heard="heard", unchanged="Constant<value=float[0, 1, 7] {}>()"):
    """As Optimum exports Whisper's. A token of `late` that is out of range fails after the If."""
    results = "(float[?, ?, ?] y{0}, float[?, ?, ?] k{0}, float[?, ?, ?] v{0}, float[?, ?, ?] c{0})"
    return onnx_text(f"""
        g (float[b, new, 7] x, float[b, heard, 7] audio, bool[1] use_cache, int64[1] late,
           float[b, past, 7] past_k, float[b, past, 7] past_v, float[b, {heard}, 7] past_c)
            => (float[?, ?, ?] y, float[?, ?, ?] present_k, float[?, ?, ?] present_v,
                float[?, ?, ?] present_c) <float[2] table = {{1, 2}}> {{
            z, present_k, present_v, present_c = If(use_cache) <
                then_branch = step () => {results.format(1)} {{
                    k1 = Concat<axis=1>(past_k, x)  n1 = Neg(x)  v1 = Concat<axis=1>(past_v, n1)
                    {attend("x", "k1", "a1")}  {attend("a1", "v1", "b1")}
                    {attend("b1", "past_c", "y1")}  c1 = {unchanged} }},
                else_branch = first () => {results.format(0)} {{
                    k0 = Identity(x)  v0 = Neg(x)  c0 = Tanh(audio)
                    {attend("x", "k0", "a0")}  {attend("a0", "v0", "b0")}
                    {attend("b0", "c0", "y0")} }}>
            factor = Gather(table, late)  y = Mul(z, factor)
        }}""")


def transcribe(source, model, lengths):
    """Compare with ONNX Runtime. Before each call, both branches fail once."""
    audio, caches = floats(2, 5, WIDTH), [floats(2, 0, WIDTH)] * 3
    for step, length in enumerate(lengths):
        feed = {"x": floats(2, length, WIDTH), "audio": audio, "use_cache": np.array([step > 0])}
        for uses_cache in (False, True) if step else ():
            with pytest.raises(uf.InputError, match="out of range"):
                model(-feed["x"], -audio, [uses_cache], ints(9))
        pasts = dict(zip(("past_k", "past_v", "past_c"), caches, strict=True))
        y, *presents = by_runtime(source, feed | {"late": ints(1)} | pasts)
        caches = [new if new.size else old for old, new in zip(caches, presents, strict=True)]
        assert_same(model(**feed, late=ints(1)), [y], atol=1e-5)
    assert_same([*model.get_state().values()], caches)


@pytest.mark.parametrize(
    "variant", [{}, {"heard": "heard_before"}, {"unchanged": "Identity(past_c)"}], ids=str
)
def test_a_merged_decoder(plans, variant):
    source = merged_decoder(**variant)
    model = compiled(source, carry=CARRY)
    transcribe(source, model, [62, 1, 1, 1, 2])
    transcribe(source, model, [3, 1])  # The first branch starts over.
    model.truncate(2)
    assert [x.shape[1] for x in model.get_state().values()] == [2, 2, 5]
    (memory,) = plans
    _, step = blocks(memory.steps, plan.Branch)
    assert not written(step)
    borrowed = {x.heap for x in step if isinstance(x, plan.Borrow)}
    copies = (x for x in memory.steps if isinstance(x, plan.Copy) and x.target.rank == 3)
    assert len(borrowed) == 3 and {memory.places[x.source].buffer for x in copies} == borrowed


@pytest.mark.slow
@opencl.needed
def test_a_merged_decoder_on_a_gpu():
    source = merged_decoder()
    transcribe(source, compiled(source, "gpu", carry=CARRY), [63, 1, 1])


def test_a_branch_may_empty_a_cache():
    source = onnx_text("""g (float[1, 1] x, bool go, float[1, past] past_c)
        => (float[1, ?] present_c) { present_c = If(go) <
            then_branch = a () => (float[1, ?] c) { c = Concat<axis=1>(past_c, x) },
            else_branch = b () => (float[1, ?] d) { d = Constant<value=float[1, 0] {}>() }> }""")
    model = compiled(source, carry=CARRY)
    for x, go in enumerate([True, False, True, True]):
        model([[float(x)]], go)
    assert model.get_state()["past_c"].tolist() == [[2, 3]]


APPENDS = {
    "plainly": "k2 = Concat<axis=1>(k, x1)",
    "and reads the past afterwards": """k2 = Concat<axis=1>(k, x1)
        first = Gather<axis=1>(k, zero)""",
    "in a branch": """odd = Mod(i, two)  is_odd = Cast<to=9>(odd)  k2 = If(is_odd) <
        then_branch = a () => (float[?, ?, ?] ka) { ka = Concat<axis=1>(k, x1) },
        else_branch = b () => (float[?, ?, ?] kb) { kb = Identity(k) }>""",
}


def generator(appends="plainly"):
    """A prompt, and then a loop that generates. Its steps fail from the position `limit` on."""
    shift = "first" if "afterwards" in appends else "x1"
    return onnx_text(f"""
        g (float[2, 1, 7] x, int64 count, float[limit] gains, float[2, past, 7] past_k)
            => (float[?, ?, ?] y, float[?, ?, ?] present_k)
            <int64 two = {{2}}, int64[1] zero = {{0}}> {{
            k0 = Concat<axis=1>(past_k, x)
            y, present_k = Loop(count, , x, k0) <body = step (
                int64 i, bool go, float[?, ?, ?] x1, float[?, ?, ?] k
            ) => (bool again, float[?, ?, ?] x2, float[?, ?, ?] k2) {{
                again = Identity(go)  {APPENDS[appends]}  {attend("x1", "k2", "a")}
                gain = Gather(gains, i)  g = Mul(a, gain)  s = Add(g, {shift})  x2 = Sin(s) }}>
        }}""")


def generating(count, limit=None):
    return {
        "x": floats(2, 1, WIDTH),
        "count": np.array(count),
        "gains": floats(limit or count + 1) / 4,
    }


@pytest.mark.parametrize("appends", APPENDS)
def test_a_loop_doubles_what_it_appends_to(plans, appends):
    source = generator(appends)
    model = compiled(source)
    for count, past in ((0, 0), (1, 0), (40, 3)):
        feed = generating(count) | {"past_k": floats(2, past, WIDTH)}
        assert_same(model(**feed), by_runtime(source, feed), atol=1e-5)
    doubling, step = blocks(plans[0].steps, plan.Loop)
    assert written(doubling) and not written(step)


@pytest.mark.parametrize("target", TARGETS)
def test_stacked_rows_of_a_loop_that_ends_early(target):
    source = onnx_text("""g (float[2] x, float most) => (float[2] y, float[?, 2] rows)
        <bool yes = {1}, float one = {1}> { y, rows = Loop(, yes, x) <body =
            step (int64 i, bool go, float[2] a) => (bool again, float[2] b, float[2] row) {
                b = Add(a, one)  row = Neg(b)  top = ReduceMax<keepdims=0>(b)
                again = Less(top, most) }> }""")
    feed = {"x": floats(2), "most": np.array(20, "float32")}
    assert_same(compiled(source, target)(**feed), by_runtime(source, feed))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("appends", APPENDS)
def test_a_loop_appends_to_the_state(plans, appends, target):
    source, cache = generator(appends), floats(2, 0, WIDTH)
    model = compiled(source, target, carry=CARRY)
    for count in (3, 0, 70, 2):
        y, cache = by_runtime(source, (feed := generating(count)) | {"past_k": cache})
        assert_same(model(**feed), [y], atol=1e-5)
        with pytest.raises(uf.InputError, match="out of range"):
            model(**generating(9, limit=5))
        assert_same([model.get_state()["past_k"]], [cache], atol=1e-5)
    assert not any(written(memory.steps) for memory in plans)


def layered(layers, tokens=None):
    """A decoder that loops over its layers, and perhaps over tokens, with a fixed cache."""

    def layer(i, carried):
        cache, x, at = carried
        cache = jax.lax.dynamic_update_slice(cache, x[None, None], (i % 3, at, 0))
        return cache, jnp.sin(x + cache[i % 3].mean(0)), at

    def token(_, carried):
        cache, x, at = jax.lax.fori_loop(0, layers, layer, carried)
        return cache, x, at + 1

    def decode(past_k, x, at):
        start = past_k, x, at
        cache, y, _ = jax.lax.fori_loop(0, tokens, token, start) if tokens else token(0, start)
        return {"y": y, "present_k": cache}

    return jax.jit(decode)


def run_with_state(function):
    """Compare three calls with XLA's, and return the model."""
    cache = np.zeros((3, 9, WIDTH), "float32")
    exported = jax.export.export(function)(cache, floats(WIDTH), np.int32(0))
    model = compiled(exported, carry={"past_k": "result['present_k']"})
    for at in map(np.int32, (0, 4, 1)):
        results = function(cache, x := floats(WIDTH), at)
        assert_same(model(x, at), [results["y"]], atol=1e-5)
        cache = results["present_k"]
    assert_same([model.get_state()["past_k"]], [cache], atol=1e-5)
    return model


def test_a_loop_over_layers_scatters_into_the_state(plans):
    run_with_state(layered(3))
    assert not written(plans[0].steps)


def test_nested_loops_share_one_copy_of_a_state_that_they_overwrite(plans):
    run_with_state(layered(3, tokens=4))
    tokens, _ = blocks(plans[0].steps, plan.Loop)
    assert not written(tokens) and len(written(plans[0].steps)) == 2


def test_a_branch_scatters_into_the_state(plans):
    def decode(past_k, x, at):
        def write(cache):
            return jax.lax.dynamic_update_slice(cache, x[None, None], (0, at, 0))

        cache = jax.lax.cond(at > 0, write, lambda cache: cache, past_k)
        return {"y": cache.sum((0, 1)), "present_k": cache}

    run_with_state(jax.jit(decode))
    assert not written(plans[0].steps)


def test_a_branch_that_can_fail_after_its_scatter_leaves_the_state():
    source = onnx_text("""g (float[1] x, int64[1] at, int64[1] late, bool go, float[3] past_c)
        => (float[1] y, float[3] present_c) { y, present_c = If(go) <
            then_branch = a () => (float[1] ya, float[3] ca) {
                ca = ScatterElements(past_c, at, x)  i = Cast<to=7>(ca)  j = Mul(i, late)
                z = Gather(ca, j)  ya = ReduceSum(z) },
            else_branch = b () => (float[1] yb, float[3] cb) {
                yb = Identity(x)  cb = Identity(past_c) }> }""")
    model = compiled(source, carry=CARRY)
    model([1.0], [0], [0], True)
    with pytest.raises(uf.InputError, match="out of range"):
        model([2.0], [1], [99], True)
    assert model.get_state()["past_c"].tolist() == [1, 0, 0]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it needs a timer's signal")
def test_an_interrupted_loop_leaves_the_state():
    function = layered(10**9)
    cache = floats(3, 9, WIDTH)
    exported = jax.export.export(function)(cache, floats(WIDTH), np.int32(0))
    model = compiled(exported, carry={"past_k": "result['present_k']"})
    model.set_state({"past_k": cache})
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            model(floats(WIDTH), 0)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert_same([model.get_state()["past_k"]], [cache], 0, 0)


def test_a_branch_keeps_or_replaces_a_state_of_a_fixed_size_without_allocating(plans):
    def decode(past_k, x, at):
        cache = jax.lax.cond(at > 1, lambda: past_k, lambda: jnp.sin(past_k[::-1] + x))
        return {"y": cache.sum((0, 1)), "present_k": cache}

    run_with_state(jax.jit(decode))
    replacing, keeping = blocks(plans[0].steps, plan.Branch)
    assert not written(keeping) and not any(isinstance(x, plan.Allocate) for x in replacing)


def test_an_exported_loop_appends_to_the_state(tmp_path):
    source, feed = generator(), generating(5)
    uf.export(source, tmp_path, carry=CARRY)
    y, _ = by_runtime(source, feed | {"past_k": floats(2, 0, WIDTH)})
    assert_same(example(tmp_path, [*feed.values()], [y]), [y], atol=1e-5)
