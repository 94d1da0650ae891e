"""SmolLM2's published weights as ONNX, in the form of ONNX Runtime's GenAI builder, and as GGUF.

Both 4-bit files have the same codes: blocks of 32 with one scale, and the embedding tied.
"""

import itertools
import json
from pathlib import Path

import ml_dtypes  # noqa: F401 (safetensors finds bfloat16 by its name)
import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import numpy_helper
from safetensors.numpy import load_file

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def published():
    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())
    tensors = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    names = (name.removeprefix("model.").removesuffix(".weight") for name in tensors)
    return config, {
        name: x.astype("float32") for name, x in zip(names, tensors.values(), strict=True)
    }


def in_4_bits(matrix):
    """The bytes and the scales of MatMulNBits. Q4_0 has a block's two halves in a byte's two."""
    import gguf

    blocks = gguf.quantize(matrix, gguf.GGMLQuantizationType.Q4_0).reshape(len(matrix), -1, 18)
    codes = np.concatenate([blocks[..., 2:] & 15, blocks[..., 2:] >> 4], -1)
    scales = blocks[..., :2].copy().view("float16")[..., 0]
    return codes[..., ::2] | codes[..., 1::2] << 4, scales.astype("float32")


def as_onnx(path, *, is_quantized):
    config, tensors = published()
    heads, shared = config["num_attention_heads"], config["num_key_value_heads"]
    width, layers = config["hidden_size"] // heads, range(config["num_hidden_layers"])
    speeds = config["rope_theta"] ** -(np.arange(0, width, 2) / width)
    angles = np.arange(config["max_position_embeddings"])[:, None] * speeds
    weights = {
        "cos": np.float32(np.cos(angles)),
        "sin": np.float32(np.sin(angles)),
        "one": np.int64([1]),
    }
    nodes = [
        "ends = ReduceSum<keepdims=0>(attention_mask, one)  last = Sub(ends, one)",
        "lasts = Cast<to=6>(last)  all = Shape<start=1>(attention_mask)  total = Cast<to=6>(all)",
    ]
    numbers = itertools.count()

    def node(operator, *inputs, outputs=""):
        nodes.append(f"v{len(nodes)}{outputs} = {operator}({', '.join(inputs)})")
        return f"v{len(nodes) - 1}"

    def weight(array):
        weights[name := f"w{next(numbers)}"] = array
        return name

    def stored(matrix):
        return [*map(weight, in_4_bits(matrix) if is_quantized else [matrix])], matrix.shape

    def product(x, names, shape):
        if not is_quantized:  # ONNX Runtime's quantizer takes only a weight as it is stored.
            return node("MatMul", x, weight(weights.pop(*names).T))
        sizes = f"N={shape[0]}, K={shape[1]}, bits=4, block_size=32, accuracy_level=4"
        return node(f"com.microsoft.MatMulNBits<{sizes}>", x, *names)

    def layer(x, *names):
        return product(x, *stored(np.concatenate([tensors[name] for name in names])))

    def norm(x, name):
        epsilon = config["rms_norm_eps"]
        return node(f"SimplifiedLayerNormalization<epsilon={epsilon}>", x, weight(tensors[name]))

    table, shape = stored(tensors["embed_tokens"])
    if is_quantized:
        rows = node("Reshape", table[0], weight(np.int64([shape[0], -1])))
        x = node("com.microsoft.GatherBlockQuantized<block_size=32>", rows, "input_ids", table[1])
    else:
        x = node("Gather", weight(tensors["embed_tokens"]), "input_ids")
    attention = (
        f"com.microsoft.GroupQueryAttention<num_heads={heads}, kv_num_heads={shared}, do_rotary=1>"
    )
    for i in layers:
        at = f"layers.{i}"
        packed = layer(
            norm(x, f"{at}.input_layernorm"), *(f"{at}.self_attn.{n}_proj" for n in "qkv")
        )
        pasts = (f'"past_key_values.{i}.{kind}"' for kind in ("key", "value"))
        operands = packed, "", "", *pasts, "lasts", "total", "cos", "sin"
        mixed = node(attention, *operands, outputs=f', "present.{i}.key", "present.{i}.value"')
        x = node("Add", x, layer(mixed, f"{at}.self_attn.o_proj"))
        normal = norm(x, f"{at}.post_attention_layernorm")
        gate, up = (layer(normal, f"{at}.mlp.{name}_proj") for name in ("gate", "up"))
        gated = node("Mul", node("Mul", gate, node("Sigmoid", gate)), up)
        x = node("Add", x, layer(gated, f"{at}.mlp.down_proj"))
    nodes.append(f"logits = Identity({product(norm(x, 'norm'), table, shape)})")

    caches = [(i, kind) for i in layers for kind in ("key", "value")]
    pasts = (
        f'float[batch, {shared}, past, {width}] "past_key_values.{i}.{kind}"' for i, kind in caches
    )
    presents = (
        f'float[batch, {shared}, total, {width}] "present.{i}.{kind}"' for i, kind in caches
    )
    body = " ".join(nodes)
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        decoder (int64[batch, new] input_ids, int64[batch, total] attention_mask,
                 {", ".join(pasts)})
            => (float[batch, new, {shape[0]}] logits, {", ".join(presents)}) {{ {body} }}
    """)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    onnx.save(model, path)


_GGUF_NAMES = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    **{f"self_attn.{name}_proj": f"attn_{name}" for name in "qkv"},
    "self_attn.o_proj": "attn_output",
    **{f"mlp.{name}_proj": f"ffn_{name}" for name in ("gate", "up", "down")},
}


def as_gguf(path):
    import gguf

    config, tensors = published()
    q4_0 = gguf.GGMLQuantizationType.Q4_0
    writer, width = (
        gguf.GGUFWriter(path, "llama"),
        config["hidden_size"] // config["num_attention_heads"],
    )
    writer.add_tokenizer_model("none")
    for field, key in {
        "vocab_size": "vocab_size",
        "context_length": "max_position_embeddings",
        "embedding_length": "hidden_size",
        "block_count": "num_hidden_layers",
        "feed_forward_length": "intermediate_size",
        "head_count": "num_attention_heads",
        "head_count_kv": "num_key_value_heads",
        "layer_norm_rms_eps": "rms_norm_eps",
        "rope_freq_base": "rope_theta",
    }.items():
        getattr(writer, f"add_{field}")(config[key])
    for name, x in tensors.items():
        if name.endswith(("q_proj", "k_proj")):  # llama.cpp turns neighbours, and not halves
            x = x.reshape(-1, 2, width // 2, x.shape[1]).swapaxes(1, 2).reshape(x.shape)
        if name.startswith("layers."):
            _, number, part = name.split(".", 2)
            name = f"blk.{number}.{_GGUF_NAMES[part]}"
        name = {"embed_tokens": "token_embd", "norm": "output_norm"}.get(name, name) + ".weight"
        if x.ndim == 2:
            writer.add_tensor(name, gguf.quantize(x, q4_0), raw_dtype=q4_0)
        else:
            writer.add_tensor(name, x)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
