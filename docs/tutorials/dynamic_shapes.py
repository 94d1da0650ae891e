"""
Dynamic shapes
==============
A dynamic size stays a symbol, so one build serves every size. ``shapes=`` fixes
sizes, or opens them.
"""

import numpy as np
import onnx

import unified_frontend as uf

pooling = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["": 21]>
masked_mean (float[batch, length, 4] tokens, float[batch, length, 1] mask) => (float[batch, 4] mean)
<int64[1] axes = {1}> {
    kept = Mul(tokens, mask)
    total = ReduceSum<keepdims = 0>(kept, axes)
    count = ReduceSum<keepdims = 0>(mask, axes)
    mean = Div(total, count)
}
""")

######################################################################
# One build, any size
# -------------------

model = uf.compile(pooling)
print(model.inputs, model.outputs)

for batch, length in [(1, 3), (5, 70)]:
    tokens = np.random.default_rng(0).random((batch, length, 4), "float32")
    (mean,) = model(tokens, mask=np.ones((batch, length, 1), "float32"))
    np.testing.assert_allclose(mean, tokens.mean(1), rtol=1e-5)
    print(tokens.shape, "->", mean.shape)

######################################################################
# Each call checks that its sizes fit the computation. Lengths of 3 and 9 do not broadcast.

try:
    model(np.ones((1, 3, 4), "float32"), np.ones((1, 9, 1), "float32"))
except uf.InputError as error:
    print("InputError:", error)

######################################################################
# Fix some sizes
# --------------
# A number fixes a size and a string names one. ``uf.read`` shows the effect without building.

print(uf.read(pooling, shapes={"tokens": (1, "n", 4), "mask": (1, "n", 1)}))
