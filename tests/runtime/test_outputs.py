"""Large outputs reuse memory, but only memory that the caller has dropped."""

import sys

import numpy as np

import unified_frontend as uf
from tests.support import graph_of
from unified_frontend.ir import dims


def doubling():
    return uf.compile(graph_of(lambda x: x * 2, ("float32", (dims.symbol("n"),))))


def test_an_output_is_not_overwritten_while_a_view_of_it_lives():
    model, ones = doubling(), np.ones(2**16, "float32")
    kept = [model(ones * i)[0][10:].reshape(2, -1).T for i in range(4)]
    model(ones * 9), model(ones * 9)
    assert [set(view.flat) for view in kept] == [{0}, {2}, {4}, {6}]


def test_a_dropped_output_serves_the_next_call_that_is_about_as_large():
    model = doubling()

    def address(size):
        (y,) = model(np.ones(size, "float32"))
        assert y.shape == (size,) and y.flags.writeable and (y == 2).all()
        return y.ctypes.data

    first = address(2**18)
    decoy = np.ones(2**18 + 2**15, "float32")  # It would get the memory if that had been freed.
    assert address(2**18 + 64) == first != decoy.ctypes.data


def test_dropping_an_output_runs_no_python_that_could_swallow_an_interrupt():
    model, calls = doubling(), []
    outputs = model(np.ones(2**16, "float32"))
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    del outputs
    sys.setprofile(None)
    assert calls == []


def test_an_output_outlives_its_model():
    (y,) = doubling()(np.ones(2**16, "float32"))
    assert doubling()(np.zeros(2**16, "float32"))[0].sum() == 0 and (y == 2).all()
