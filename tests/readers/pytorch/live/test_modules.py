"""Programs that PyTorch exports now, against the modules that they come from."""

import collections
import copy
import dataclasses
import io
import math
import sys

import ml_dtypes
import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

import unified_frontend as uf
from tests.readers.pytorch.samples import ANY, SAMPLES, Function, arrays, export, made, normal
from tests.readers.pytorch.stored import NAMES
from tests.support import assert_same, runner

pytestmark = [pytest.mark.pytorch, pytest.mark.filterwarnings("ignore")]


def agree(module, calls, dynamic=None, *, change=lambda program: program, via="compile"):
    """Export with the first call's inputs, and compare each call."""
    model = runner(change(export(copy.deepcopy(module), calls[0], dynamic)), via)
    for inputs in calls:
        with torch.no_grad():
            got = model(*arrays(inputs))
            assert_same(got, arrays(module(*inputs)), rtol=1e-4, atol=1e-5)


def test_every_sample_has_its_file():
    assert sorted(SAMPLES) == NAMES


@pytest.mark.parametrize("name", SAMPLES)
def test_samples_after_functionalization_and_decomposition(name):
    torch.manual_seed(0)
    module, calls, dynamic = SAMPLES[name]()
    agree(module.eval(), calls, dynamic, change=lambda program: program.run_decompositions())


@pytest.mark.parametrize("name", ["control", "decoder", "quantized", "writes"])
def test_verify(name):
    data, calls = made(name)
    report = uf.verify(data, calls[0][0])
    assert report and report.runtime == "PyTorch"


def test_verify_names_the_first_node_that_differs():
    program = export(Function(lambda _, x: x.exp().sin_().cos()), normal((4, 4)))
    report = uf.verify(program, custom_ops={"aten.sin_": lambda ops, x: ops.sin(x) * 1.1})
    assert not report and report.first_difference.operator == "aten.sin_"


def test_bench(command):
    torch.export.save(export(nn.Linear(4, 2), normal((3, 4))), "m.pt2")
    assert command("bench m.pt2 --seconds 0 --json")["native"]["seconds"] > 0


def test_a_module_gets_the_line_to_write():
    with pytest.raises(uf.FrontendError, match=r"torch\.export\.export\(model"):
        uf.read(nn.ReLU())


def test_weights_are_read_as_they_were_when_the_program_was():
    layer, (x,) = nn.Linear(4, 2), normal((3, 4))
    graph, expected = uf.read(export(layer, [x])), arrays(layer(x))
    layer.weight.data.zero_()
    assert_same(uf.compile(graph)(x), expected)


def test_the_drop_in_keeps_buffers_as_constants():
    module = uf.from_exported_program(
        export(
            Function(lambda m, x: (m.norm(x), x + 1), norm=nn.BatchNorm1d(3)).eval(), normal((2, 3))
        ),
        keep_params_as_input=True,
        no_bind_return_tuple=True,
    )
    assert [x.name for x in module["main"].params][1:] == ["norm_weight", "norm_bias"]
    assert len(module["main"].body.body.fields) == 2


Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Result:
    total: torch.Tensor
    pair: Pair
    absent: torch.Tensor | None = None


torch.export.register_dataclass(Result, serialized_type_name="tests.Result")


class Nested(nn.Module):
    def forward(self, pair, factor, unused=None, *, Extra):
        total = (pair.low + pair.high) * factor + Extra["a"][0]
        return Result(total, Pair(pair.high + 1, pair.low + 2)), "text", None


def test_a_call_takes_and_gives_the_modules_pytrees():
    low, high, a = normal(3, 3, 3)
    arguments, named = (Pair(low, high), 2, None), {"Extra": {"a": [a]}}
    model = uf.compile(torch.export.export(Nested(), arguments, named))
    (got, *rest), (wanted, *_) = model(*arguments, **named), Nested()(*arguments, **named)
    assert (type(got), type(got.pair), got.absent, rest) == (Result, Pair, None, ["text", None])
    assert_same([got.total, *got.pair], arrays([wanted.total, *wanted.pair]))
    assert_same(model(low, high, a)[:1], arrays(wanted.total))
    with pytest.raises(uf.InputError, match="must be 2, which the export has fixed"):
        model(Pair(low, high), 3, None, **named)


def test_derived_sizes_and_integer_inputs():
    n = Dim("n", min=3)
    module = Function(lambda _, x, y, k: x[::2] * k + y[1:])
    calls = [(*normal(8, 5), 3), (*normal(6, 4), 7)]
    agree(module, calls, [{0: 2 * n}, {0: n + 1}, ANY])
    model = uf.compile(export(module, calls[0], [{0: 2 * n}, {0: n + 1}, ANY]))
    for sizes, message in ((7, 4), "must be"), ((8, 4), "must be"), ((4, 3), "at least"):
        with pytest.raises(uf.InputError, match=message):
            model(*normal(*sizes), 1)


@pytest.mark.parametrize("strict", [False, True])
def test_a_python_branch_on_a_size_holds_only_for_the_sizes_that_take_it(strict):
    class Branching(nn.Module):
        def forward(self, *, x):
            return x[0] + (1 if x[0].shape[0] % 3 else -1)

    named, sizes = {"x": [torch.zeros(4)]}, {"x": [{0: Dim.AUTO}]}
    model = uf.compile(
        torch.export.export(Branching(), (), named, dynamic_shapes=sizes, strict=strict)
    )
    assert_same(model(torch.zeros(5)), [np.ones(5, np.float32)])
    with pytest.raises(uf.InputError, match="was exported for inputs with"):
        model(torch.zeros(6))


DYNAMIC = {
    "float sizes": lambda x: (
        F.pad(x, (0, math.ceil(x.shape[1] / 4) * 4 - x.shape[1])) * x.shape[0] ** -0.5
    ),
    "truncated size": lambda x: x[:, : torch.sym_int(x.shape[1] * 0.3)],
    "item": lambda x: x * x.max().item() + (x > 0).sum().item(),
    "decomposed": lambda x: torch.hstack([F.softshrink(x), torch.diff(x), x.rot90(2)]),
    "decomposed view": lambda x: (y := x * 1, y.mH[1:].zero_())[0],
    "decomposed loss": lambda x: F.cross_entropy(x, x.argmin(1), label_smoothing=0.1),
    "transform": lambda x: torch.fft.irfft(torch.fft.rfft(x) * 2j, x.shape[1]),
    "resize": lambda x: F.interpolate(x[None, None], scale_factor=1.7, mode="nearest"),
    "antialias": lambda x: F.interpolate(x[None, None], (3, 4), mode="bicubic", antialias=True),
    "pools": lambda x: F.adaptive_max_pool2d(x[None], (2, 3), return_indices=True),
    "out": lambda x: torch.add(x[0], x[1], out=(y := x * 2)[0]) + y,
    "strided": lambda x: x.t().clone()[1:].as_strided((2, 2), (1, 3)),
    "slice at data": lambda x: x[(x[:, 0] > 0).sum().item() :].sum(0),
    "own strides": lambda x: (y := (x * 2).t()).as_strided((2, 3), y.stride()),
    "split by data": lambda x: x[: (x[:, 0] > 0).sum().item()].sum(0),
}


@pytest.mark.parametrize("name", DYNAMIC)
def test_dynamic_shapes(name):
    module = Function(lambda _, x: DYNAMIC[name](x))
    agree(module, [normal((6, 10)), normal((9, 13))], [{0: Dim.AUTO, 1: Dim.AUTO}])


def test_training_moves_the_running_statistics():
    def forward(m, x):
        return m.batch(x), m.instance(x), m.batch.running_var * 1, m.instance.running_mean * 1

    norms = {"batch": nn.BatchNorm1d(3), "instance": nn.InstanceNorm1d(3, track_running_stats=True)}
    agree(Function(forward, **norms), [normal((2, 3, 4)), normal((2, 3, 4))])


def test_a_write_to_an_input_leaves_the_callers_array_alone():
    x = np.float32([-1, 2])
    assert_same(uf.compile(export(nn.ReLU(inplace=True), normal(2)))(x), [np.float32([0, 2])])
    assert x.tolist() == [-1, 2]


LAYERS = {
    "transformer": lambda: (
        nn.Transformer(8, 2, 1, 1, 16, batch_first=True),
        normal((2, 3, 8), (2, 4, 8)),
    ),
    "attention weights": lambda: (
        nn.MultiheadAttention(8, 2),
        normal((3, 2, 8), (4, 2, 8), (4, 2, 8)),
    ),
    "rnn": lambda: (nn.RNN(3, 4, 2, "relu", bias=False), normal((5, 2, 3))),
    "lstm cell": lambda: (nn.LSTMCell(3, 4), normal((2, 3))),
    "gru cell": lambda: (nn.GRUCell(3, 4), normal((2, 3))),
    "bag": lambda: (nn.EmbeddingBag(9, 3, mode="max"), (torch.arange(6), torch.tensor([0, 2, 2]))),
    "weight norm": lambda: (
        nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 3, 2)),
        normal((1, 2, 5)),
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_ordinary_layers_need_no_decomposition(name, monkeypatch):
    module, inputs = LAYERS[name]()
    torch.export.save(export(module.eval(), inputs), file := io.BytesIO())
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "torch", None)
        model = uf.compile(file.getvalue())
    assert_same(model(*inputs), arrays(module(*inputs)), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_short_floats(dtype):
    layer, x = nn.TransformerEncoderLayer(8, 2, 16).eval().to(dtype), torch.randn(3, 2, 8).to(dtype)
    (got,) = uf.compile(export(layer, [x]))(x)
    assert got.dtype == (np.float16 if dtype == torch.float16 else ml_dtypes.bfloat16)
    step = torch.finfo(dtype).eps
    assert_same([got.astype(np.float32)], arrays(layer(x).float()), rtol=2 * step, atol=2 * step)


def test_autocast():
    def forward(m, x):
        with torch.autocast("cpu", torch.bfloat16):
            y = m.layer(x)
        return y.float()

    program = export(Function(forward, layer=nn.Linear(4, 3, bias=False)), inputs := normal((2, 4)))
    assert_same(uf.compile(program)(*inputs), arrays(program.module()(*inputs)))
    assert uf.verify(program, arrays(inputs))


def test_dynamic_quantization_and_groups():
    ops, limits = torch.ops.quantized_decomposed, (-128, 127, torch.int8)

    def forward(m, x):
        scale, zero = ops.choose_qparams(x, -128, 127, 1e-8, torch.int8)
        y = ops.dequantize_per_tensor(
            ops.quantize_per_tensor(x, scale, zero, *limits), scale, zero, *limits
        )
        weight = ops.dequantize_per_channel_group(
            m.codes, m.scales, None, *limits, 4, torch.float32
        )
        rows = x.abs().amax(1, True) / 100, torch.ones(len(x), 1)
        codes = ops.quantize_per_token(x, *rows, *limits)
        tokens = ops.dequantize_per_token(codes, *rows, *limits, torch.float32)
        return F.linear(y, weight), tokens, torch.fake_quantize_per_tensor_affine(x, 0.1, 2, 0, 15)

    codes = torch.randint(-8, 8, (3, 8), dtype=torch.int8)
    agree(Function(forward, codes=codes, scales=torch.rand(3, 2)), [normal((2, 8))])


def test_normal_draws_around_its_mean():
    def draws(_, x):
        return (
            torch.normal(x, 2.0),
            torch.normal(2.0, x),
            torch.normal(x, x),
            torch.normal(2.0, 2.0, (4000,)),
            torch.empty_like(x).normal_(2.0, 2.0),
        )

    x = torch.full((4000,), 2.0)
    for y in uf.compile(export(Function(draws), (x,)), seed=0)(x.numpy()):
        assert y.shape == (4000,) and np.allclose([y.mean(), y.std()], 2, atol=0.15)


def test_dropout_in_training_keeps_the_mean():
    (y,) = uf.compile(export(nn.Dropout(0.25), normal(4000)), seed=0)(np.ones(4000, np.float32))
    assert np.allclose(np.unique(y), [0, 4 / 3]) and abs(y.mean() - 1) < 0.05
