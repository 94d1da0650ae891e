"""The reader where PyTorch is not installed, on the files that `samples.py` has made."""

import itertools
import pickle
import sys

import numpy as np
import pytest
import tvm
from tvm import relax

import unified_frontend as uf
from tests.readers.pytorch.stored import GRAPH, NAMES, calls_of, edited, members_of, packed, path_of
from tests.support import BUILDS, assert_same, check, runner

WEIGHTS = "archive/data/weights/model_weights_config.json"
LAYERS = path_of("layers")
(X,), (Y,) = calls_of("layers")[0]


@pytest.fixture(autouse=True)
def without_pytorch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)


def nodes(fields):
    return fields["graph_module"]["graph"]["nodes"]


def sample_builds():
    for name, via in itertools.product(NAMES, BUILDS):
        is_slow = via == "load" and name in ("images", "recurrent", "sizes_from_data")
        yield pytest.param(name, via, marks=[pytest.mark.slow] if is_slow else [])


@pytest.mark.parametrize(("name", "via"), [*sample_builds()])
def test_each_call_gives_what_eager_pytorch_gave(name, via):
    model = runner(path_of(name), via)
    for inputs, outputs in calls_of(name):
        assert_same(model(*inputs), outputs, rtol=1e-4, atol=1e-5)


def test_meaning_is_kept_and_tied_weights_are_one():
    graph = uf.read(path_of("decoder"))
    assert "Attention" in str(graph) and "Normalize" in str(graph)
    weights = [node.op.name for node in graph.main.body.nodes if getattr(node.op, "name", None)]
    assert sorted(weights) == ["keys.bias", "keys.weight", "norm.weight", "table.weight"]


def test_a_carried_cache_and_a_dictionary_of_results(tmp_path):
    _, (prompt, first), (step, second) = calls_of("decoder")
    model = uf.compile(path_of("decoder"), carry={"past": "present"})
    assert_same(model(ids=prompt[0]), first[:1], atol=1e-5)
    model.save(tmp_path / "saved")
    result = uf.Model.open(tmp_path / "saved").apply(step[0])
    assert list(result) == ["logits"]
    assert_same([result["logits"]], second[:1], atol=1e-5)


def test_a_call_outside_the_exported_range_is_refused():
    with pytest.raises(uf.InputError, match="axis 0 of 'x' must be at most 8"):
        uf.compile(LAYERS)(np.zeros((9, 4), np.float32))
    with pytest.raises(uf.FrontendError, match="has fixed it at 4"):
        uf.read(LAYERS, shapes={"x": (2, 5)})
    assert uf.read(LAYERS, shapes={"x": (2, 4)}).outputs[0].shape == (2, 2)


def test_a_guard_is_checked_at_each_call():
    data = edited("layers", lambda x: x.update(guards_code=["(L['x'].size()[0] % 2) != 0"]))
    model = uf.compile(data)
    assert_same(model(X), [Y])
    with pytest.raises(uf.InputError, match="was exported for inputs with"):
        model(X[:2])


def test_an_operator_without_a_rule_needs_pytorch_or_a_custom_function():
    data = edited("layers", lambda x: nodes(x)[1].update(target="torch.ops.mine.clip.default"))
    with pytest.raises(uf.FrontendError, match=r"mine\.clip: .*PyTorch.* is not installed"):
        uf.read(data)
    check(data, [X], [Y], ways=["compile"], custom_ops={"mine::clip": lambda o, x: o.maximum(x, 0)})
    assert uf.read(data, outputs=["linear"]).outputs[0].shape[1] == 3


def test_an_attribute_without_a_parameter_is_refused():
    unknown = {"name": "slope", "arg": {"as_float": 0.5}}
    with pytest.raises(uf.FrontendError, match="the attribute 'slope'"):
        uf.read(edited("layers", lambda x: nodes(x)[1]["inputs"].append(unknown)))


@pytest.mark.parametrize("unwrap", [False, True])
@pytest.mark.parametrize("unbound", [False, True])
def test_the_drop_in(unwrap, unbound):
    module = uf.from_exported_program(
        LAYERS,
        keep_params_as_input=True,
        unwrap_unit_return_tuple=unwrap,
        no_bind_return_tuple=unbound,
    )
    names = [x.name for x in module["main"].params]
    assert names == ["x", "first_weight", "first_bias", "second_weight"]
    assert isinstance(module["main"].body.body, relax.Tuple) == (unbound and not unwrap)
    module, weights = relax.frontend.detach_params(module)
    main = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main"]
    result = main(tvm.runtime.tensor(X), *weights["main"])
    assert_same([(result if unwrap else result[0]).numpy()], [Y])


def test_an_archive_that_was_unpacked_and_packed_again():
    members = {f"copy/{name}": data for name, data in reversed(members_of("layers").items())}
    litter = {"copy/": b"", f"__MACOSX/copy/{GRAPH}": b"\0\5\x16\7"}
    check(packed(litter | members), [X], [Y], ways=["compile"])


def test_each_program_of_an_archive_is_an_entry_point():
    own = members_of("layers")
    other = {
        name.replace("/model.", "/other.").replace("/model_", "/other_"): own[name] for name in own
    }
    model = uf.compile(packed(own | other), entry=["model", "other"])
    assert_same(model.entries["other"](X), [Y])


def test_reading_runs_nothing_that_the_file_holds(tmp_path):
    marker = tmp_path / "ran"
    code = f"__import__('os').mkdir({str(marker)!r})"

    class Trap:
        def __reduce__(self):
            return marker.mkdir, ()

    members = members_of("layers")
    uf.read(packed(members | {"archive/data/sample_inputs/model.pt": pickle.dumps(Trap())}))
    formula = members[GRAPH].decode().replace('"expr_str": "', f'"expr_str": "{code} or ')
    guarded = edited("layers", lambda x: x.update(guards_code=[f"{code} is None"]))
    for data in packed(members | {GRAPH: formula}), guarded:
        with pytest.raises(uf.FrontendError, match="cannot be read"):
            uf.read(data)
    assert not marker.exists()


def _weight(**changes):
    return edited("layers", lambda x: x["config"]["first.bias"].update(changes), WEIGHTS)


def _without(member):
    return packed({name: data for name, data in members_of("layers").items() if name != member})


def _flipped():
    members = members_of("layers")
    data, weight = packed(members), members["archive/data/weights/weight_0"]
    return data.replace(weight, weight[::-1])


DAMAGE = {
    "'first.bias' is a pickle": lambda: _weight(use_pickle=True),
    "lacks 'data/weights/absent'": lambda: _weight(path_name="absent"),
    "does not hold the elements": lambda: packed(
        members_of("layers") | {"archive/data/weights/weight_0": b"1234"}
    ),
    "truncated": lambda: packed(members_of("layers"))[:-300],
    "checksum": _flipped,
    "has no exported program": lambda: _without(GRAPH),
    "its graph is damaged": lambda: packed(members_of("layers") | {GRAPH: b"{"}),
    "it lacks 'graph_module'": lambda: edited("layers", lambda x: x.pop("graph_module")),
    "has version 9": lambda: edited("layers", lambda x: x["schema_version"].update(major=9)),
    "before it is defined": lambda: edited("layers", lambda x: nodes(x).reverse()),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named(message):
    with pytest.raises(uf.FrontendError, match=message):
        uf.read(DAMAGE[message]())


def test_the_command_line_names_the_format(command):
    shown = command("inspect", str(LAYERS))
    assert "PyTorch" in shown and "aten.linear" in shown
