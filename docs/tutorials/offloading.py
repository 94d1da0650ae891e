"""
Offloading to a library
=======================
``load`` gives Relax's own operators, so TVM's patterns find the layers in it. This marks the parts
that cuBLAS and TensorRT would run, and then hands a block of your own choice to any other library.
It needs no GPU.
"""

import re

import numpy as np
import onnx
import tvm
from onnx import numpy_helper
from tvm import relax
from tvm.relax.backend.contrib.tensorrt import partition_for_tensorrt
from tvm.relax.backend.cuda.cublas import partition_for_cublas
from tvm.relax.backend.patterns import make_matmul_pattern

import unified_frontend as uf

random = np.random.default_rng(0)
x, weight, bias = (random.standard_normal(shape, "float32") for shape in [(4, 32), (32, 16), 16])
dense = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["": 21]>
dense (float[4, 32] x) => (float[4, 16] y) {
    scores = Gemm(x, weight, bias)
    y = Relu(scores)
}
""")
dense.graph.initializer.extend(map(numpy_helper.from_array, [weight, bias], ["weight", "bias"]))
expected = np.maximum(x @ weight + bias, 0)


def blocks(mod):
    return re.findall(r'"Composite": "([\w.]+)"', mod.script())


def run(mod):
    machine = relax.VirtualMachine(tvm.compile(mod, "llvm"), tvm.cpu())
    return machine["main"](tvm.runtime.tensor(x)).numpy()


######################################################################
# cuBLAS and TensorRT
# -------------------
# The patterns look for ``nn.relu``, which turns NaN into 0. So by default a relu is another
# operator, and ``finite_math=True`` promises that no NaN or infinity will occur.
#
# With a TVM that was built with one of them, ``relax.transform.RunCodegen()`` and ``tvm.compile``
# come next. DLight schedules whatever the library did not take.

mod = uf.load(dense, target="cuda", finite_math=True)
print("cuBLAS takes", blocks(partition_for_cublas(mod)))
print("TensorRT takes", blocks(partition_for_tensorrt(mod)))
assert blocks(partition_for_cublas(mod)) == ["cublas.matmul_bias_relu"]

######################################################################
# A pattern of your own
# ---------------------
# Each match becomes a function, which a code generator can replace. Left alone, it still runs.

pattern = make_matmul_pattern(with_bias=True, activation="relax.nn.relu")
fuse = relax.transform.FuseOpsByPattern([("my_chip.dense", *pattern)])
mod = fuse(uf.load(dense, finite_math=True))
print("The chip takes", blocks(mod))
assert blocks(mod) == ["my_chip.dense"]
np.testing.assert_allclose(run(mod), expected, atol=1e-4)

######################################################################
# Mixed precision
# ---------------
# Matmuls then take float16, as tensor cores do, and sum in float32.

error = np.abs(run(relax.transform.ToMixedPrecision()(uf.load(dense))) - expected).max()
print(f"In float16, the largest error is {error:.1g}.")
assert 0 < error < 0.05
