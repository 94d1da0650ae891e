import numpy as np
import pytest

from tests.passes.rewriting import floats
from tests.support import BUILDS, assert_same, graph_of, runner
from unified_frontend.ir import dims
from unified_frontend.library.padding import Border, pad_border


@pytest.mark.parametrize("border", Border)
@pytest.mark.parametrize("way", BUILDS)
def test_borders_of_two_axes_that_may_be_shorter_than_them(border, way):
    shape = [2, dims.symbol("h"), dims.symbol("w")]
    graph = graph_of(lambda x: pad_border(x, [0, 1, 20], [0, 3, 0], border), ("float32", shape))
    model = runner(graph, way)
    for x in floats(2, 1, 1), floats(2, 3, 7), floats(2, 5, 37):
        assert_same(model(x), [np.pad(x, [(0, 0), (1, 3), (20, 0)], border.name.lower())])
