"""What a call takes besides NumPy's own arrays, and any iterable in the place of a list."""

import ctypes
from collections import deque

import ml_dtypes
import numpy as np
import pytest

import unified_frontend as uf
from tests.models import X, onnx_network, onnx_text
from tests.support import assert_same
from unified_frontend.interop.dlpack import _CODE_OFFSET
from unified_frontend.interop.tensors import from_device


class Strided:
    """A DLPack tensor of a type that NumPy cannot export, as PyTorch has them."""

    def __init__(self, array, code):
        self.bits, self.code = array.view(f"u{array.itemsize}"), code

    def __dlpack__(self, **_):
        capsule = self.bits.__dlpack__()
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_uint8.from_address(address + _CODE_OFFSET).value = self.code
        return capsule

    def __dlpack_device__(self):
        return self.bits.__dlpack_device__()


@pytest.mark.parametrize(
    ("name", "dtype", "code"),
    [("bfloat16", ml_dtypes.bfloat16, 4), ("float8e4m3fn", ml_dtypes.float8_e4m3fn, 10)],
)
def test_strided_dlpack_tensors(name, dtype, code):
    text = onnx_text(f"g ({name}[m, n] x) => (float[m, n] y) {{ y = Cast<to=1>(x) }}")
    model, whole = uf.compile(text), np.arange(12).reshape(3, 4).astype(dtype)
    for x in (whole.T, whole[1:, ::2], whole[::-1]):
        assert_same(model(Strided(x, code)), [x.astype("f")])
    assert_same(uf.compile(text, constants={"x": Strided(whole.T, code)})(), [whole.T.astype("f")])


@pytest.mark.parametrize(("name", "number"), [("uint8", np.int64(300)), ("int4", 8)])
def test_a_number_in_a_list_never_wraps(name, number):
    model = uf.compile(onnx_text(f"g ({name}[1] x) => ({name}[1] y) {{ y = Identity(x) }}"))
    with pytest.raises(uf.InputError, match="out of bounds"):
        model([number])


KINDS = [iter, tuple, deque, np.array, lambda items: dict(enumerate(items)).values()]


@pytest.mark.parametrize("kind", KINDS)
def test_iterables_as_options(kind):
    options = {"outputs": kind(["t", "y"]), "shapes": {"x": kind([5, 4])}}
    graph = uf.read(onnx_network(), **options)
    assert [(spec.name, spec.shape[0]) for spec in graph.outputs] == [("t", 5), ("y", 5)]
    text = "func.func @f(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }\n"
    assert [*uf.read(text + text.replace("@f", "@g"), entry=kind(["g", "f"])).entries] == ["g", "f"]


def test_iterables_as_inputs():
    source = onnx_text("""g (seq(float[4]) xs, float[n] w) => (float[m] y) {
        joined = ConcatFromSequence<axis=0>(xs) y = Concat<axis=0>(joined, w)
    }""")
    model, expected = uf.compile(source), np.float32([*X.ravel(), 0, 1])
    for kind in KINDS:
        assert_same(model(kind([*X]), w=(i for i in range(2))), [expected])
    assert_same(model(X.tolist(), range(2)), [expected])
    with pytest.raises(uf.InputError, match="takes a list"):
        model(X[0], [0])
    assert uf.verify(source, iter([iter(X), X[0]]))


@pytest.mark.parametrize(
    "options", [{"outputs": iter([])}, {"entry": 3}, {"shapes": {"x": {1, 3}}}]
)
def test_what_is_no_list(options):
    with pytest.raises(uf.FrontendError, match=f"{next(iter(options))}="):
        uf.read(onnx_network(), **options)


def test_a_cuda_producer_is_told_the_stream_that_will_read_its_tensor():
    class OnCuda:
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, stream=None):
            self.stream = stream
            return X.__dlpack__()

    assert np.array_equal(np.from_dlpack(from_device(producer := OnCuda())), X)
    assert producer.stream == 1
