"""Ranks and names of sizes that hold for some calls only, against ONNX Runtime."""

import numpy as np
import pytest
import tvm

import unified_frontend as uf
from tests.readers.onnx.models import agree, by_runtime, floats, ints, model_of
from tests.support import BUILDS, assert_same, runner
from unified_frontend.build.driver import Build
from unified_frontend.errors import UnsupportedError


def choice(result, condition, if_true, if_false):
    return f"""{result} = If({condition}) <
        then_branch = a () => (float[] {result}1) {{ {result}1 = {if_true} }},
        else_branch = b () => (float[] {result}0) {{ {result}0 = {if_false} }}>
    """


def squeezed(result, x="x"):
    """As PyTorch writes `x.squeeze(1)`."""
    size = f"{result}n = Shape<start=1, end=2>({x}) {result}c = Equal({result}n, one) "
    return size + choice(result, f"{result}c", f"Squeeze({x}, one)", f"Identity({x})")


OPEN = {"shapes": {"x": ("b", "c", 4)}, "one": ints(1)}


@pytest.fixture
def builds(monkeypatch):
    """The programs that `compile` has built."""
    found, build = [], Build.library
    monkeypatch.setattr(Build, "library", lambda self, p: found.append(p) or build(self, p))
    return found


def assert_serves(compiled, model, **feed):
    assert_same(compiled(**feed), by_runtime(model, feed), 1e-4, 1e-5)


def test_a_squeeze_that_later_nodes_need_becomes_a_check():
    nodes = squeezed("_s") + "y = Transpose<perm=[1,0]>(_s)"
    model = agree(nodes, {"x": floats(2, 1, 4)}, {"x": floats(5, 1, 4)}, **OPEN)
    with pytest.raises(uf.InputError, match=r"must have \['b', 1, 4\]"):
        model(floats(2, 3, 4))


def test_ranks_that_meet_again_need_one_build(builds):
    nodes = squeezed("_s") + squeezed("_t") + "_a = Add(_s, _t) y = Flatten<axis=1>(_a)"
    agree(nodes, {"x": floats(2, 1, 4)}, {"x": floats(2, 3, 4)}, **OPEN)
    assert len(builds) == 1


def test_ranks_that_data_decide_may_meet_again():
    nodes = (
        "_k = Compress<axis=1>(x, keep)" + squeezed("_s", "_k") + "y = ReduceSum<keepdims=0>(_s)"
    )
    feeds = ({"x": floats(2, 3), "keep": np.array(k, bool)} for k in ([0, 1, 0], [1, 0, 1]))
    agree(nodes, *feeds, one=ints(1))


def test_a_rank_that_depends_on_a_size_is_built_once_for_each_rank(builds, tmp_path):
    model = model_of(squeezed("_s") + "y = Relu(_s)", {"x": floats(2, 1, 4)}, **OPEN)
    compiled = uf.compile(model)
    compiled.save(tmp_path / "early")
    for shape in ((2, 1, 4), (3, 1, 4), (2, 3, 4), (5, 2, 4), (1, 1, 4)):
        assert_serves(compiled, model, x=floats(*shape))
    assert len(builds) == 2
    with pytest.raises(UnsupportedError) as refusal:
        uf.load(model)
    advice = "give N in shapes={'x': ['b', N, 4]}"
    assert str(refusal.value) == f"the model: a rank depends on a size: {advice}"
    assert_serves(runner(model, "load", shapes={"x": ["b", 3, 4]}), model, x=floats(2, 3, 4))
    with pytest.raises(uf.InputError, match="changes a rank: give the sizes with shapes="):
        uf.Model.open(tmp_path / "early")(floats(2, 3, 4))
    compiled.save(tmp_path / "late")
    uf.Model.open(tmp_path / "late").save(tmp_path / "copy")
    opened = uf.Model.open(tmp_path / "copy")
    assert [*opened.entries] == ["main"]
    for shape in ((7, 7, 4), (7, 1, 4)):
        assert_serves(opened, model, x=floats(*shape))


def test_one_build_decides_all_the_axes_of_a_squeeze(builds):
    model = model_of("y = Squeeze(x)", {"x": floats(2, 3, 4)}, shapes={"x": ("a", "b", "c")})
    compiled = uf.compile(model)
    for shape in ((1, 1, 4), (1, 1, 9), (2, 3, 4), (1, 1, 5)):
        assert_serves(compiled, model, x=floats(*shape))
    assert len(builds) == 2


def test_a_squeeze_of_a_size_that_data_decides(builds):
    model = model_of("_at = NonZero(x) y = Squeeze(_at)", {"x": ints(0, 0, 0)})
    compiled = uf.compile(model)
    for x in (ints(1, 0, 1), ints(0, 1, 0), ints(0, 0, 0), ints(0, 0, 1)):
        assert_serves(compiled, model, x=x)
    assert len(builds) == 2


def test_an_input_without_a_shape_is_built_for_each_rank(builds, tmp_path):
    feed = {"x": floats(2, 3), "bias": floats(3)}
    model = model_of("_z = Add(x, bias) y = Softmax(_z)", feed, shapes={"x": None})
    compiled = uf.compile(model)
    assert [spec.shape for spec in (*compiled.inputs, *compiled.outputs)] == [
        ("...",),
        (3,),
        ("...",),
    ]
    with pytest.raises(uf.FrontendError, match="call the model first"):
        compiled.save(tmp_path / "saved")
    for shape in ((2, 3), (5, 1), (3,), (4, 3)):
        assert_serves(compiled, model, x=floats(*shape), bias=floats(3))
    assert len(builds) == 3  # The first is a placeholder.
    with pytest.raises(uf.InputError, match="cannot broadcast"):
        compiled(floats(2, 2, 4), floats(3))
    with pytest.raises(uf.InputError, match=r"'bias' has the shape \[1\], but must have \[3\]"):
        compiled(floats(2, 3), floats(1))
    compiled.save(tmp_path / "saved")
    for shape in ((6, 3), (1,)):
        assert_serves(uf.Model.open(tmp_path / "saved"), model, x=floats(*shape), bias=floats(3))
    with pytest.raises(UnsupportedError, match="'x' has no shape: give it one with shapes="):
        uf.load(model)


def test_what_is_unsupported_after_an_input_without_a_shape_is_refused_at_once():
    model = model_of("y = local.Odd(x)", {"x": floats(2)}, shapes={"x": None})
    with pytest.raises(UnsupportedError, match="Odd"):
        uf.compile(model)


GROWING = """y, count = Loop(steps, yes, x, zero) <body = b (
    int64 i, bool go, float[4] h, int64[] n) => (bool more, float[4] h2, int64[] n2) {
    more = Identity(go) h2 = Tanh(h) n2 = Add(n, one) }>"""


def test_a_loop_value_whose_rank_settles_after_a_step():
    weights = {"yes": True, "zero": np.array(0), "one": ints(1)}
    model = model_of(GROWING, {"x": floats(4), "steps": np.array(1)}, **weights)
    compiled = uf.compile(model)
    for run, counts in ((runner(model, "load"), (3, 1)), (compiled, (3, 0, 1))):
        for steps in counts:
            assert_serves(run, model, x=floats(4), steps=np.array(steps))


def test_a_loop_value_whose_rank_never_settles_is_refused():
    nodes = GROWING.replace("Add(n, one)", "Unsqueeze(n, first)")
    weights = {"yes": True, "zero": np.array(0), "first": ints(0)}
    with pytest.raises(UnsupportedError, match="the steps of a loop give different ranks"):
        uf.read(model_of(nodes, {"x": floats(4), "steps": np.array(2)}, **weights))


def test_a_rank_inside_a_branch_may_depend_on_a_size():
    nodes = f"""y = If(go) <
        then_branch = c () => (float[] s) {{ {squeezed("s")} }},
        else_branch = d () => (float[] r) {{ r = ReduceSum<keepdims=0>(x, one) }}>"""
    model = model_of(nodes, {"x": floats(2, 1, 4), "go": True}, **OPEN)
    for go in (True, False):
        assert_serves(uf.compile(model), model, x=floats(2, 1, 4), go=np.array(go))


def test_a_later_build_is_of_the_model_as_it_was():
    model = model_of("y = Squeeze(x)", {"x": floats(2, 3, 4)}, **OPEN)
    compiled, x = uf.compile(model), floats(1, 3, 4)
    model.graph.node[0].op_type = "Neg"
    assert_same(compiled(x), [x[0]])


@pytest.mark.parametrize("via", BUILDS)
def test_a_branch_that_does_not_fit_fails_only_its_calls(via):
    nodes, x = choice("y", "wide", "MatMul(x, a)", "MatMul(x, b)"), floats(1, 4)
    weights = {"a": floats(4, 1), "b": floats(2, 1)}
    model = model_of(nodes, {"x": x, "wide": True}, shapes={"x": (1, "n")}, **weights)
    compiled = runner(model, via, shapes={"x": (1, 4)})
    assert_serves(compiled, model, x=x, wide=np.array(True))
    with pytest.raises(uf.InputError, match="a branch that does not fit: MatMul"):
        compiled(x, False)


def test_an_input_that_a_call_does_not_read_may_have_any_size(builds):
    nodes = choice("y", "cached", "Add(x, past)", "Neg(x)")
    feeds = [{"x": floats(2, 3), "past": floats(2, n), "cached": bool(n)} for n in (3, 0)]
    model = agree(nodes, *feeds, shapes={"x": ("b", "n"), "past": ("b", "n")})
    assert len(builds) == 1
    assert [spec.shape for spec in model.inputs] == [("b", "n"), ("b", "n"), ()]
    x, past = floats(2, 3), floats(2, 1)
    assert_same(model(x, past, True), [x + past])


def test_sizes_of_one_name_may_differ_where_the_computation_allows(builds):
    shapes = {"a": ("n", "k"), "b": ("n", "k")}
    model = model_of(
        "y = Concat<axis=0>(a, b)", {"a": floats(1, 1), "b": floats(1, 1)}, shapes=shapes
    )
    compiled = uf.compile(model)
    for first, second in ((2, 2), (2, 3), (4, 1)):
        assert_serves(compiled, model, a=floats(first, 3), b=floats(second, 3))
    with pytest.raises(uf.InputError, match="the size 'k' is 4 in the input 'b', but 3 in 'a'"):
        compiled(floats(2, 3), floats(2, 4))
    assert len(builds) == 2


@pytest.mark.parametrize(
    ("nodes", "lengths"),
    [
        ("y = Concat<axis=0>(a, b)", [(2, 3)]),
        ("y = Neg(a) z = Abs(b)", [(4, 0)]),
        ("_c = Mul(a, b) y = Sub(_c, a)", [(1, 3), (3, 1)]),
        ("_n = Shape(a) _c = Expand(b, _n) y = MatMul(_c, a)", [(3, 1)]),
    ],
)
def test_a_model_its_file_and_loads_module_take_the_same_calls(nodes, lengths, tmp_path):
    model = model_of(nodes, {"a": floats(1), "b": floats(1)}, shapes={"a": ["n"], "b": ["n"]})
    uf.compile(model).save(tmp_path / "saved")
    for run in (*(runner(model, via) for via in BUILDS), uf.Model.open(tmp_path / "saved")):
        for m, n in [(2, 2), *lengths]:
            assert_serves(run, model, a=floats(m), b=floats(n))


def test_a_size_that_only_one_axis_of_a_name_must_have(tmp_path):
    feed, shapes = {"a": floats(3), "b": floats(5)}, {"a": ["n"], "b": ["n"]}
    model = model_of("y = MatMul(a, w) z = Neg(b)", feed, shapes=shapes, w=floats(3, 2))
    uf.compile(model).save(tmp_path / "saved")
    for run in (uf.compile(model), uf.Model.open(tmp_path / "saved")):
        assert_serves(run, model, **feed)
        with pytest.raises(uf.InputError, match="the input 'a' has the shape"):
            run(floats(5), floats(5))


def test_axes_of_one_name_that_can_never_be_equal():
    feed, shapes = {"a": floats(3), "b": floats(4)}, {"a": ["n"], "b": ["n"]}
    model = model_of(
        "_c = Concat<axis=0>(a, w) y = MatMul(_c, b)", feed, shapes=shapes, w=floats(1)
    )
    for via in BUILDS:
        assert_serves(runner(model, via), model, **feed)


def test_a_name_from_the_user_is_a_promise(builds):
    model = model_of("y = Concat<axis=0>(a, b)", {"a": floats(1), "b": floats(1)})
    shapes = {"a": ["n"], "b": ["n"]}
    with pytest.raises(uf.InputError, match="the size 'n' is 3 in the input 'b', but 2 in 'a'"):
        uf.compile(model, shapes=shapes)(floats(2), floats(3))
    assert len(builds) == 1


def test_a_file_holds_the_weights_of_all_its_builds_once(tmp_path):
    feed, shapes = {"a": floats(2, 512), "b": floats(1, 512)}, {"a": ["n", 512], "b": ["n", 512]}
    w = floats(512, 512)
    model = model_of("_c = Add(a, b) y = MatMul(_c, w)", feed, shapes=shapes, w=w)
    uf.compile(model).save(tmp_path / "saved")
    assert_same(uf.Model.open(tmp_path / "saved")(**feed), [(feed["a"] + feed["b"]) @ w], atol=1e-3)
    assert (tmp_path / "saved").stat().st_size < 1.5 * w.nbytes


def test_finite_math_holds_for_the_module_with_split_names():
    feed, shapes = {"a": floats(1), "b": floats(3)}, {"a": ["n"], "b": ["n"]}
    graph = uf.read(model_of("_c = Add(a, b) y = Relu(_c)", feed, shapes=shapes))
    module = uf.lower(graph, finite_math=True)
    assert "nn.relu" in module.script()
    machine = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
    y = machine["main"](*map(tvm.runtime.tensor, feed.values())).numpy()
    assert_same([y], [np.maximum(feed["a"] + feed["b"], 0)])
