"""
Export and deploy
=================
Three ways to ship a model. Each needs a C compiler to link it, and none to run it.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tvm
from tvm import relax

import unified_frontend as uf

program = """
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %square = stablehlo.multiply %x, %x : tensor<3xf32>
  return %square : tensor<3xf32>
}
"""
folder = tempfile.TemporaryDirectory()
path = Path(folder.name, "square.so")

######################################################################
# Save a model
# ------------
# By default the code is for this very CPU. For a fleet, name the oldest one in it, as in
# ``target="x86-64-v3"``.

uf.compile(program).save(path)

######################################################################
# Open it in another process
# --------------------------
# That imports no format's library and compiles nothing. The file is native code, so open only
# files that you would trust as any other library.

serve = """
import sys
import unified_frontend as uf

model = uf.Model.open(sys.argv[1])
print(model, "gives", *model([1.0, 2.0, 3.0]))
"""
subprocess.run([sys.executable, "-c", serve, path], check=True)

######################################################################
# Or deploy with TVM alone
# ------------------------
# What ``uf.load`` gives needs nothing of this package, and never calls back into Python.

plain = str(path.with_name("plain.so"))
tvm.compile(uf.load(program), "llvm").export_library(plain)

machine = relax.VirtualMachine(tvm.runtime.load_module(plain), tvm.cpu())
y = machine["main"](tvm.runtime.tensor(np.array([1, 2, 3], "float32"))).numpy()
print("TVM alone gives", y)
assert y.tolist() == [1, 4, 9]

######################################################################
# Or as a C library
# -----------------
# ``uf.export`` writes ``model.h``, ``model.a``, ``example.c`` and more. None needs Python or TVM.

out = path.with_name("square")
uf.export(program, out)
np.array([1, 2, 3], "float32").tofile(out / "x.bin")
subprocess.run(["cc", "example.c", "model.a", "-lm", "-lpthread"], cwd=out, check=True)
subprocess.run(["./a.out", "x.bin", "y.bin"], cwd=out, check=True)
y = np.fromfile(out / "y.bin", "float32")
print("C gives", y)
assert y.tolist() == [1, 4, 9]

folder.cleanup()
