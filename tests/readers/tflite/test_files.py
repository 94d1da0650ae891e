"""Signatures, options, refusals and damaged files."""

import contextlib

import numpy as np
import pytest
import tflite
from ai_edge_litert import schema_py_generated as schema

import unified_frontend as uf
from tests.readers.tflite.litert import Sample, litert, pack, unpack
from tests.support import check
from unified_frontend.readers.tflite import schema as layout
from unified_frontend.readers.tflite.table import operator
from unified_frontend.testing import TFLiteBuilder


def names(specs):
    return [spec.name for spec in specs]


def classifier():
    m = Sample()
    x = m.x([1, 4, 4, 2], name="image")
    features = m.operator(
        "CONV_2D",
        [x, m.weight([3, 4, 4, 2]), m.weight([3])],
        m.tensor([1, 1, 1, 3], name="features"),
        padding="VALID",
    )
    m.add("SOFTMAX", [m.operator("RESHAPE", [features, [1, 3]])], beta=1.0)
    return m


def test_signatures_name_the_inputs_and_keep_the_subgraphs_order():
    m = TFLiteBuilder()
    for graph, key in ((m, "ADD"), (m.subgraph(), "SUB")):
        graph.output(graph.operator(key, [graph.input([2], name="b"), graph.input([2], name="a")]))
        graph.signature(key.lower())
    model = unpack(m)
    for entry, name in zip(model.signatureDefs[1].inputs, ("minuend", "subtrahend"), strict=True):
        entry.name = name
    model.signatureDefs[1].inputs.reverse()
    assert names(uf.read(pack(model)).inputs) == ["b", "a"]
    subtract = uf.compile(pack(model), entry="sub")
    assert names(subtract.inputs) == ["minuend", "subtrahend"]
    (result,) = subtract(subtrahend=np.ones(2, "float32"), minuend=np.float32([5, 7]))
    assert result.tolist() == [4, 6]
    with pytest.raises(uf.FrontendError, match=r"only \['add', 'sub'\]"):
        uf.read(pack(model), entry="mul")


def test_a_file_saved_at_batch_one_takes_any_batch():
    m = classifier()
    images = m.noise([3, 4, 4, 2])
    expected = np.concatenate([litert(m.build())(image[None])[0] for image in images])
    check(m.build(), [images], [expected], shapes={"image": ("n", 4, 4, 2)})


def test_operators_past_a_cut_need_not_be_supported():
    m = classifier()
    m.output(m.custom("Mystery", [m.x([1])]))
    graph = uf.read(m.build(), outputs=["features"])
    assert [(spec.name, spec.shape) for spec in graph.outputs] == [("features", (1, 1, 1, 3))]
    with pytest.raises(uf.FrontendError, match="does not have"):
        uf.read(m.build(), outputs=["nothing"])


def test_older_encodings():
    """No names, no stored shapes, only the one-byte operator code, and no options table."""
    m = Sample()
    m.add("MUL", [m.x([2]), m.operator("NEG", [m.x([2])])])
    model = unpack(m)
    for code in model.operatorCodes:
        code.builtinCode = 0
    for tensor in model.subgraphs[0].tensors:
        tensor.name = None
    model.subgraphs[0].tensors[-1].shape = None
    model.subgraphs[0].operators[1].builtinOptions = None
    source = tflite.Model.GetRootAs(pack(model))
    assert len({*names(uf.read(source).inputs)}) == 2
    check(source, m.arrays, [m.arrays[0] * -m.arrays[1]])


def test_custom_operators_get_their_attributes():
    m = Sample()
    m.output(m.custom("Scale", [m.x([3])], factor=2.5))
    rules = {"Scale": lambda ops, x, *, factor: x * factor}
    check(m.build(), m.arrays, [m.arrays[0] * 2.5], custom_ops=rules)


def test_one_error_lists_everything_with_advice():
    m = Sample()
    x, branch = m.x([2]), m.subgraph()
    branch.output(branch.custom("Hidden", [branch.input([2])]))
    flag = m.custom("FlexIsFinite", [x], m.tensor((), "bool"))
    m.add(
        "IF", [flag, x], m.like("float32"), then_subgraph_index=branch, else_subgraph_index=branch
    )
    m.output(m.custom("edgetpu-custom-op", [x]))
    m.add("GATHER", [m.input([2], "string"), 0])
    m.add(
        "HASHTABLE_SIZE", [m.operator("HASHTABLE", [], m.tensor((), "resource"))], m.like("int64")
    )
    m.add("SIN", [m.x([2], "int8", scale=0.1)])
    m.add("ADD", [x, x], fused_activation_function="SIGN_BIT")
    m.add("MIRROR_PAD", [x, [[1, 1]]], mode=7)
    with pytest.raises(uf.FrontendError) as error:
        uf.read(m.build())
    for text in (
        "Hidden",
        "SELECT_TF_OPS",
        "edgetpu_compiler",
        "strings",
        "hash tables",
        "SIN: on quantized",
        "SIGN_BIT",
        "mode=7",
    ):
        assert text in str(error.value)


def test_newer_fields_are_refused_by_name():
    m = Sample()
    m.add("FULLY_CONNECTED", [m.x([1, 2]), m.weight([2, 2])], quant_spec=[1, 2])
    m.add("NEG", [m.weight([2])])
    m.add("DEQUANTIZE", [m.weight([2], "int8", scale=1.0)], m.like("float32"))
    model = unpack(m)
    tensors = model.subgraphs[0].tensors
    tensors[3].externalBuffer = 1
    tensors[5].quantization.detailsType = schema.QuantizationDetails.MultiAxisQuantization
    tensors[5].quantization.details = schema.MultiAxisQuantizationT()
    with pytest.raises(uf.FrontendError, match=r"(?s)quant_spec.*external buffers.*MultiAxis"):
        uf.read(pack(model))


def test_an_option_from_the_future_is_refused(monkeypatch):
    m = Sample()
    monkeypatch.setitem(
        layout.fields("GeluOptions"), "future", layout.Field(4, np.dtype("int32"), 0)
    )
    m.add("GELU", [m.x([2])], future=1)
    data = m.build()
    monkeypatch.undo()
    with pytest.raises(uf.FrontendError, match="field 4 of GeluOptions"):
        uf.read(data)


def test_a_subgraph_that_calls_itself_is_refused():
    m = Sample()
    m.add("STABLEHLO_COMPOSITE", [m.x([2])], decomposition_subgraph_index=m)
    with pytest.raises(uf.FrontendError, match="calls itself"):
        uf.read(m.build())


def test_an_index_out_of_range_fails_the_call():
    m = Sample()
    m.add("GATHER", [m.weight([3]), m.given([3], "int32")])
    with pytest.raises(uf.InputError, match="out of range"):
        uf.compile(m.build())(*m.arrays)


def test_every_builtin_operator_has_a_rule_or_a_reason():
    without_kernel = {"CALL", "CONCAT_EMBEDDINGS", "CUSTOM", "DELEGATE", "STABLEHLO_CUSTOM_CALL"}
    on_strings = {"SKIP_GRAM", "HASHTABLE", "HASHTABLE_FIND", "HASHTABLE_IMPORT", "HASHTABLE_SIZE"}
    builtins = {name for name in vars(schema.BuiltinOperator) if name.isupper()}
    missing = {name for name in builtins if operator.find(name) is None}
    assert missing == without_kernel | on_strings | {"PLACEHOLDER_FOR_GREATER_OP_CODES"}


def test_damage_gives_a_model_or_an_error_about_the_file():
    data = classifier().build()
    for length in range(8, len(data) - 16, 7):
        with pytest.raises(uf.FrontendError):
            uf.read(data[:length])
    for position in range(8, len(data)):
        damaged = bytearray(data)
        damaged[position] ^= (0x01, 0xFF, 0x04)[position % 3]
        with contextlib.suppress(uf.FrontendError):
            uf.read(damaged)


@pytest.mark.parametrize(
    ("name", "operands", "options", "message"),
    [
        ("SOFTMAX", [], {"beta": 1e9}, "does not fit int8"),
        ("SOFTMAX", [], {"beta": np.nan}, "its beta is NaN"),
        ("ARG_MAX", [np.float32("nan")], {}, "an axis of float32"),
    ],
)
def test_operands_of_the_wrong_type(name, operands, options, message):
    m = TFLiteBuilder()
    m.output(m.operator(name, [m.input([2], "int8"), *operands], **options))
    with pytest.raises(uf.FrontendError, match=message):
        uf.read(m.build())


def test_a_variable_tensor_that_is_no_state_is_read():
    m = TFLiteBuilder()
    bias, state = m.tensor([1], is_variable=True), m.tensor([1, 1], is_variable=True)
    m.output(m.operator("RNN", [m.input([1, 1]), [[2.0]], [[1.0]], bias, state]))
    model = uf.compile(m.build())
    assert [model([[3.0]])[0].item() for _ in range(2)] == [6, 12]


def test_a_variable_past_the_limit():
    m = TFLiteBuilder()
    state = m.tensor([2**16, 2**16], is_variable=True)
    m.output(m.operator("ADD", [m.input([1, 1]), state]))
    with pytest.raises(uf.FrontendError, match="a variable of more than 268,435,456 elements"):
        uf.load(m.build())


def test_random_bits_of_a_complex_type():
    m = TFLiteBuilder()
    outputs = [m.tensor([2], "uint64"), m.tensor([3], "complex128")]
    m.output(*m.operator("STABLEHLO_RNG_BIT_GENERATOR", [m.input([2], "uint64")], outputs))
    with pytest.raises(uf.FrontendError, match="random bits of type complex128"):
        uf.read(m.build())


def test_the_builder_names_its_users_mistakes():
    m = TFLiteBuilder()
    x = m.input([2])
    with pytest.raises(ValueError, match="'ADDD' is no BuiltinOperator"):
        m.operator("ADDD", [x, x])
    with pytest.raises(TypeError, match="no option 'activation'"):
        m.operator("ADD", [x, x], activation="RELU")
    with pytest.raises(ValueError, match="another subgraph"):
        m.subgraph().operator("NEG", [x])
