"""Sessions: each has a state of its own, which can be forked, cut, reordered, read and set."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import unified_frontend as uf
from tests import opencl
from tests.models import accumulator, onnx_text
from tests.readers.onnx.models import floats
from tests.runtime.test_state import CARRY, MODELS, addresses, steps
from tests.support import assert_same

SUMMING = """g (float[batch, n] x, float[batch, p] past)
    => (float[batch] y, float[batch, t] present) <int64[1] axis = {1}> {
    present = Concat<axis=1>(%s)  y = ReduceSum<keepdims=0>(present, axis) }"""


@pytest.fixture(scope="module", params=["cpu", pytest.param("gpu", marks=opencl.needed)])
def summing(request):
    """It appends to each row of a cache, and gives the row's sum."""
    target = opencl.target() if request.param == "gpu" else None
    return uf.compile(onnx_text(SUMMING % "past, x"), carry={"past": "present"}, target=target)


def step(session, *rows):
    return session(np.float32(rows))[0].tolist()


def test_sessions_are_apart(summing):
    first, second = summing.session(), summing.session()
    assert step(first, [1, 2], [10, 20]) == [3, 30] and step(second, [5]) == [5]
    branch = first.fork()
    assert step(first, [4], [40]) == [7, 70] and step(branch, [100], [100]) == [103, 130]
    first.reset()
    assert step(first, [1]) == [1] and step(branch.entries["main"], [0], [0]) == [103, 130]
    assert step(branch.session(), [9]) == [9]


def test_truncate_select_and_the_state_itself(summing):
    chat = summing.session()
    step(chat, [1, 2], [10, 20])
    chat.truncate(1)
    assert step(chat, [8], [80]) == [9, 90]
    chat.select(np.array([1, 1, 0]))
    assert step(chat, [1], [2], [3]) == [91, 92, 12]
    state = chat.get_state()
    assert state["past"].tolist() == [[10, 80, 1], [10, 80, 2], [1, 8, 3]]
    other = summing.session()
    other.set_state({"past": state["past"][:1]})
    state["past"][...] = 0
    assert step(other, [0]) == [91] and step(chat, [0], [0], [0]) == [91, 92, 12]


def test_a_blank_state_can_be_set_again(summing):
    blank, chat = summing.session().get_state(), summing.session()
    step(chat, [1])
    chat.set_state(blank)
    chat.truncate(0)
    assert step(chat, [2], [3]) == [2, 3]


REFUSALS = {
    "got 3, but the cache has 2": lambda chat: chat.truncate(3),
    "takes a count, not -1": lambda chat: chat.truncate(-1),
    "takes a count, not 1.0": lambda chat: chat.truncate(1.0),
    "the row 2, but the batch has 2": lambda chat: chat.select([0, 2]),
    "a list of rows": lambda chat: chat.select(1),
    r"has no \['other'\]": lambda chat: chat.set_state({"other": [[1.0]]}),
    "is float64": lambda chat: chat.set_state({"past": np.ones((2, 1))}),
    r"has the shape \[2\]": lambda chat: chat.set_state({"past": [1.0, 2.0]}),
    "takes a dictionary": lambda chat: chat.set_state([]),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_request_that_does_not_fit_changes_nothing(summing, message):
    step(chat := summing.session(), [1, 2], [10, 20])
    with pytest.raises(uf.FrontendError, match=message):
        REFUSALS[message](chat)
    assert step(chat, [0], [0]) == [3, 30]


@pytest.mark.parametrize("name", MODELS)
def test_a_decoder_goes_back_without_moving_its_cache(name):
    source = MODELS[name]()
    model, (prompt, *later) = uf.compile(source, carry=CARRY), steps(source, [5, 1, 1], 2)
    model(**prompt[0])
    places = addresses(model)
    for _ in range(2):
        for feed, expected in later:
            assert_same(model(**feed), expected, atol=1e-5)
        model.truncate(5)
    assert addresses(model) == places
    with pytest.raises(uf.FrontendError, match="is 5 in the input 'past_v', but 1 in 'past_k'"):
        model.set_state({"past_k": floats(2, 2, 1, 8)})
    model.select([1, 0])
    feed, (y,) = later[0]
    assert_same(model(**{name: x[::-1] for name, x in feed.items()}), [y[::-1]], atol=1e-5)


@opencl.needed
def test_a_gpu_writes_into_its_cache():
    source = MODELS["concatenating"]()
    model, places = uf.compile(source, carry=CARRY, target=opencl.target()), set()
    for feed, expected in steps(source, [3, 1, 1]):
        assert_same(model(**feed), expected, atol=1e-5)
        places.add(tuple(x.data_ptr() for x in model._session._tensors.tensors[:2]))
    assert len(places) == 1


def test_sessions_run_at_once():
    summing = uf.compile(onnx_text(SUMMING % "past, x"), carry={"past": "present"})

    def converse(number):
        chat = summing.session()
        return [step(chat, [number] * 3)[0] for _ in range(100)][-1]

    with ThreadPoolExecutor(4) as threads:
        assert [*threads.map(converse, range(8))] == [300 * number for number in range(8)]


def test_a_cache_that_grows_at_its_front_is_copied_and_can_be_cut():
    model = uf.compile(onnx_text(SUMMING % "x, past"), carry={"past": "present"})
    assert [step(model, [n])[0] for n in range(1, 20)][-1] == 190
    model.truncate(2)
    assert step(model, [0]) == [19 + 18]


def test_a_sliding_window_is_not_cut():
    source = onnx_text("""g (float[k] x, float[p] past) => (float[?] present)
        <int64[1] start = {-2}, int64[1] end = {9999}> {
        longer = Concat<axis=0>(past, x)  present = Slice(longer, start, end) }""")
    model = uf.compile(source, carry={"past": "present"})
    model([1, 2, 3])
    with pytest.raises(uf.FrontendError, match="does not simply grow"):
        model.truncate(1)
    assert model.get_state()["past"].tolist() == [2, 3]


def test_a_state_whose_size_data_decides():
    source = onnx_text("""g (float[k] x, float[p] past) => (float[?] present, float y)
        <float zero = {0}> {
        longer = Concat<axis=0>(past, x)  keep = Greater(longer, zero)
        present = Compress(longer, keep)  y = ReduceSum<keepdims=0>(present) }""")
    model = uf.compile(source, carry={"past": "present"})
    assert [model([n, -n, 1.0])[0] for n in range(1, 6)] == [2, 5, 9, 14, 20]


def test_variables_and_a_fixed_batch():
    model = uf.compile(accumulator())
    model([1, 2])
    ((name, total),) = model.get_state().items()
    model.set_state({name: total * 10})
    model.select([1, 0])
    assert model([0, 0])[0].tolist() == [20, 10]
    with pytest.raises(uf.FrontendError, match="the batch is always 2"):
        model.select([0])
    with pytest.raises(uf.FrontendError, match="has none"):
        model.truncate(0)


def test_a_session_starts_the_random_numbers_over_and_a_fork_goes_on():
    model = uf.compile(onnx_text("g () => (float[1] y) { y = RandomUniform<shape=[1]>() }"), seed=1)
    first, branch, second = model(), model.fork(), model()
    assert model.session()() == first != second == branch()
