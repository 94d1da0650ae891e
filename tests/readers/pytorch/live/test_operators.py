"""A seeded sample of PyTorch's own operator tests, against eager PyTorch."""

import random
import re

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import unified_frontend as uf
from tests.readers.pytorch.samples import Function, arrays, export
from tests.support import check

pytestmark = [pytest.mark.pytorch, pytest.mark.filterwarnings("ignore")]

SAMPLE_SIZE = 150

_WITHOUT_ONE_ANSWER = re.compile(
    "empty|rand|normal\\b|uniform|cauchy|exponential|geometric|bernoulli|multinomial|dropout|rrelu"
    "|fractional|lowrank|svd$|eig|ldl|lstsq|resize_|unpool|jiterator|sparse|hash_|^mode$"
    "|attention"  # Some of its samples have dropout.
    "|partial_views"  # Its samples read memory outside their tensors.
)
_UNSUPPORTED = re.compile(
    "^special|polygamma|igamma|^i0$|kaiser|histogram|frexp|segment_reduce|as_strided_scatter"
    "|linear_cross_entropy"
)
_OPERATORS = {
    info.full_name: info
    for info in op_db
    if info.supports_dtype(torch.float32, "cpu")
    and not (_WITHOUT_ONE_ANSWER.search(info.full_name) or _UNSUPPORTED.search(info.name))
}


@pytest.mark.parametrize("name", random.Random(0).sample(sorted(_OPERATORS), SAMPLE_SIZE))
def test_operator(name):
    info = _OPERATORS[name]
    sample = random.Random(name).choice([*info.sample_inputs("cpu", torch.float32)])
    leaves, tree = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
    inputs = [x.detach().contiguous().clone() for x in leaves if torch.is_tensor(x)]

    def forward(_, *tensors):
        given = iter(tensors)
        filled = [next(given) if torch.is_tensor(x) else x for x in leaves]
        arguments, keywords = pytree.tree_unflatten(filled, tree)
        return [
            x for x in pytree.tree_leaves(info.op(*arguments, **keywords)) if torch.is_tensor(x)
        ]

    try:
        program = export(Function(forward), inputs)
    except Exception as error:
        pytest.skip(f"torch.export fails: {type(error).__name__}")
    given, expected = arrays(inputs), arrays(forward(None, *inputs))
    if not expected:
        pytest.skip("it returns no tensor")
    check(uf.read(program), given, expected, ways=["compile"], rtol=1e-3, atol=1e-4)
