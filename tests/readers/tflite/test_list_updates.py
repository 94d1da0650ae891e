import numpy as np
import pytest

import unified_frontend as uf
from tests.support import BUILDS, check, runner
from unified_frontend.testing import TFLiteBuilder

ITEMS, ITEM = np.arange(8, dtype="float32").reshape(4, 2), np.float32([[-1, -2]])


def spelled_out(step):
    """`concatenate([items[:i], item, items[i + step:]])`"""
    model = TFLiteBuilder()
    items, item, i = model.input([4, 2]), model.input([1, 2]), model.input([], "int32")

    def vector(scalar, other):
        head = model.operator("RESHAPE", [scalar, np.int32([1])], model.tensor([1], "int32"))
        return model.operator(
            "CONCATENATION", [head, np.int32([other])], model.tensor([2], "int32"), axis=0
        )

    after = model.operator("ADD", [i, np.array(step, "int32")], model.tensor([], "int32"))
    first = model.operator("SLICE", [items, np.int32([0, 0]), vector(i, -1)])
    last = model.operator("SLICE", [items, vector(after, 0), np.int32([-1, -1])])
    model.output(model.operator("CONCATENATION", [first, item, last], axis=0))
    return uf.read(model.build())


@pytest.mark.parametrize("step", [1, 2])
def test_only_the_replacement_of_one_item_keeps_the_length(step):
    graph = spelled_out(step)
    assert (graph.outputs[0].shape == (4, 2)) == (step == 1)
    for i in (0, 4 - step):
        check(
            graph,
            [ITEMS, ITEM, np.int32(i)],
            [np.concatenate([ITEMS[:i], ITEM, ITEMS[i + step :]])],
        )


@pytest.mark.parametrize("via", BUILDS)
def test_an_index_out_of_range_fails_the_call(via):
    model = runner(spelled_out(1), via)
    for i in (-1, 4):
        with pytest.raises(uf.InputError):
            model(ITEMS, ITEM, np.int32(i))
