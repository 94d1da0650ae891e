"""Small modules, and the files in `files/` that let tests without PyTorch run them.

`python -m tests.readers.pytorch.samples` writes those files again. Beside its program, each holds
the inputs and eager PyTorch's outputs for a few calls, in the order in which they were made.
"""

import io
import json
import zipfile

import numpy as np
import torch
import torch.ao.quantization.fx._decomposed
from torch import nn
from torch._higher_order_ops import scan, while_loop
from torch._higher_order_ops.map import map as map_rows
from torch.export import Dim
from torch.nn import functional as F
from torch.utils import _pytree as pytree

from tests.readers.pytorch.stored import FILES, array_member

ANY = Dim.DYNAMIC
SAMPLES = {}


class Function(nn.Module):
    """`function(self, *inputs)`, with these submodules, parameters and buffers."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            is_buffer = type(member) is torch.Tensor
            (self.register_buffer if is_buffer else self.__setattr__)(name, member)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def export(module, inputs, dynamic=None):
    inputs = pytree.tree_map_only(torch.Tensor, torch.clone, tuple(inputs))
    if dynamic and isinstance(module, Function):
        dynamic = (tuple(dynamic),)
    return torch.export.export(module, inputs, dynamic_shapes=dynamic)


def arrays(tree):
    tensors = [torch.as_tensor(x).detach() for x in pytree.tree_leaves(tree) if x is not None]
    return [x.resolve_conj().numpy().copy() for x in tensors]


def sample(function):
    """It returns a module, the inputs of each call, and the dynamic axes. The first is traced."""
    SAMPLES[function.__name__] = function
    return function


def made(name):
    """The sample's program, and for each call its inputs and outputs."""
    torch.manual_seed(0)
    module, calls, dynamic = SAMPLES[name]()
    program = export(module.eval(), calls[0], dynamic)
    program.example_inputs = None
    torch.export.save(program, file := io.BytesIO())
    with torch.no_grad():
        return file.getvalue(), [(arrays(inputs), arrays(module(*inputs))) for inputs in calls]


def normal(*shapes):
    return tuple(torch.randn(shape) for shape in shapes)


@sample
def layers():
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(4, 3), nn.Linear(3, 2, bias=False)

        def forward(self, x):
            return self.second(self.first(x).relu())

    return Network(), [normal((3, 4)), normal((1, 4))], ({0: Dim("batch", max=8)},)


@sample
def images():
    def forward(m, x):
        y = m.norm(m.conv(x)).relu_()
        pooled = F.max_pool2d(y, 3, 2, 1, ceil_mode=True)
        larger = F.interpolate(m.up(pooled), scale_factor=1.5, mode="bilinear")
        padded = F.pad(F.avg_pool2d(m.groups(y), 2), (1, 2, 2, 0), mode="reflect")
        return F.adaptive_avg_pool2d(larger, 3), F.pixel_shuffle(padded, 2)

    norm = nn.BatchNorm2d(4)
    norm.running_mean.normal_(), norm.running_var.uniform_(1, 2)
    members = {"conv": nn.Conv2d(2, 4, 3, padding="same", groups=2), "groups": nn.GroupNorm(2, 4)}
    module = Function(forward, norm=norm, up=nn.ConvTranspose2d(4, 1, 3, 2), **members)
    return module, [normal((2, 2, 12, 10)), normal((1, 2, 7, 9))], [{0: ANY, 2: ANY, 3: ANY}]


@sample
def decoder():
    """With tied weights, grouped heads, a causal mask and a KV cache."""

    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.norm = nn.Embedding(40, 8), nn.RMSNorm(8)
            self.head, self.keys = nn.Linear(8, 40, bias=False), nn.Linear(8, 4)
            self.head.weight = self.table.weight

        def forward(self, ids, past):
            x = self.norm(self.table(ids))
            keys = torch.cat([past, self.keys(x)[:, None]], 2)
            places = torch.arange(ids.shape[1]) + past.shape[2]
            mask = torch.arange(keys.shape[2]) <= places[:, None]
            query = x.unflatten(2, (2, 4)).transpose(1, 2)
            y = F.scaled_dot_product_attention(query, keys, keys, mask, enable_gqa=True)
            return {"logits": self.head(F.gelu(y.transpose(1, 2).flatten(2))), "present": keys}

    module = Decoder()
    calls = [(torch.randint(40, (1, 3)), torch.randn(1, 1, 2, 4))]
    calls.append((torch.randint(40, (1, 4)), torch.zeros(1, 1, 0, 4)))
    calls.append((torch.randint(40, (1, 1)), module(*calls[1])["present"].detach()))
    return module, calls, ({1: ANY}, {2: ANY})


@sample
def recurrent():
    def forward(m, x):
        y, (_, memory) = m.lstm(x)
        return *m.gru(y), memory

    lstm = nn.LSTM(3, 4, batch_first=True, bidirectional=True, proj_size=2)
    return Function(forward, lstm=lstm, gru=nn.GRU(4, 3, 2)), [normal((2, 5, 3))], None


@sample
def writes():
    def forward(m, x):
        m.total[1:].add_(x.sum(0)[1:])
        m.steps += 1
        y = x * m.steps
        row, before = y[0], y.clone()
        y.t()[::2].mul_(2)
        y.diagonal().zero_()
        y.t().reshape(-1).add_(100)  # a copy, since its rows are apart in memory
        y.reshape(-1)[-1] = 7
        y.to(torch.float64).add_(100)
        y.contiguous().chunk(3, 1)[1].sub_(m.total[1])
        y[y > 1] = -1
        return y, row + 0, before, m.total * 1

    module = Function(forward, total=torch.tensor([1.0, 2.0, 3.0]), steps=torch.tensor(0))
    return module, [normal((2, 3)), normal((4, 3))], [{0: ANY}]


@sample
def control():
    def forward(_, x, count):
        y = torch.cond(x.sum() > 0, lambda x: x + 1, lambda x: x.sin(), (x,))
        _, y = while_loop(lambda i, y: i < count, lambda i, y: (i + 1, y * x), (count * 0, y))
        total, rows = scan(lambda total, row: (total + row, total * row), x[0] * 1, y, reverse=True)
        with torch.no_grad():
            return map_rows(lambda row, k: row * k, rows, total), x.shape[0] // 2

    calls = [(torch.rand(3, 2), torch.tensor(2)), (-torch.rand(5, 2), torch.tensor(0))]
    return Function(forward), calls, [{0: ANY}, None]


@sample
def sizes_from_data():
    def forward(_, x, counts):
        size = counts.max().item()
        torch._check(size >= 0)
        kept = x[x[:, 0] > 0]
        return kept.sum(0), x.nonzero(), torch.arange(size) / 2, x.repeat_interleave(counts, 0)

    calls = [(*normal((3, 2)), torch.tensor([1, 0, 3])), (-torch.ones(3, 2), torch.zeros(3).long())]
    return Function(forward), calls, None


@sample
def promotion():
    def forward(_, small, whole, half):
        wide = torch.tensor(2.5, dtype=torch.float64)
        mixed = small + whole, small * 0.5, whole / whole, half * wide, small + torch.tensor(250)
        return *mixed, whole < 2.5, small.sum(), -whole // 2, (whole > 2) + small, half.mean()

    inputs = torch.tensor([3, 200], dtype=torch.uint8), torch.tensor([2, 3], dtype=torch.int32)
    return Function(forward), [(*inputs, torch.tensor([0.5, 3], dtype=torch.float16))], None


@sample
def quantized():
    ops, limits = torch.ops.quantized_decomposed, (-128, 127, torch.int8)

    def forward(m, x):
        codes = ops.quantize_per_tensor(x, 0.1, 3, *limits)
        weight = ops.dequantize_per_channel(m.codes, m.scales, None, 0, *limits)
        return codes, F.linear(ops.dequantize_per_tensor(codes, 0.1, 3, *limits), weight)

    codes = torch.randint(-127, 128, (3, 8), dtype=torch.int8)
    module = Function(forward, codes=codes, scales=torch.rand(3) / 100)
    return module, [(torch.arange(-15, 17).reshape(4, 8) * 0.95,)], None


@sample
def experts():
    def forward(m, rows, ends):
        return F.grouped_mm(rows.bfloat16(), m.matrices, offs=ends).float()

    module = Function(forward, matrices=torch.randint(-3, 4, (3, 8, 8)).bfloat16())
    rows = torch.randint(-3, 4, (6, 8)).float()
    return (
        module,
        [(rows, torch.tensor(x, dtype=torch.int32)) for x in ([1, 4, 6], [0, 6, 6])],
        None,
    )


def _without_metadata(item):
    """It holds stack traces, with the paths of the machine that made the file."""
    return item | {"metadata": {}} if "metadata" in item else item


def write(name):
    data, calls = made(name)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    graph = json.loads(members["archive/models/model.json"], object_hook=_without_metadata)
    members["archive/models/model.json"] = json.dumps(graph)
    for call, sides in enumerate(calls):
        for side, tensors in enumerate(sides):
            for position, array in enumerate(tensors):
                np.save(file := io.BytesIO(), array)
                members[array_member(call, side, position)] = file.getvalue()
    with zipfile.ZipFile(FILES / f"{name}.pt2", "w") as archive:
        for member, contents in members.items():
            archive.writestr(zipfile.ZipInfo(member), contents, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    for each in SAMPLES:
        write(each)
