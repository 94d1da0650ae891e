"""Generate text with `carry=`, which keeps a decoder's KV cache inside the model.

The decoder here is made by hand, so that it needs no download. It looks up where its last three
letters stood before, and goes on as the text did there. A real one is driven the same way.
"""

import numpy as np
import onnx
from onnx import numpy_helper

import unified_frontend as uf

# A query is the last three letters, a key the three before a letter, and a value that letter.
decoder = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 23]>
    decoder (int64[batch, new] tokens, float[batch, 3, 128] past_letters,
             float[batch, 1, past, 384] past_keys, float[batch, 1, past, 128] past_values)
        => (float[batch, new, 128] logits, float[batch, 3, 128] present_letters,
            float[batch, 1, all, 384] present_keys, float[batch, 1, all, 128] present_values)
        <int64[1] axis = {1}, int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] i2 = {2},
         int64[1] m1 = {-1}, int64[1] m2 = {-2}, int64[1] m3 = {-3},
         int64[1] end = {1000000000}> {
        letters = Gather(one_hot, tokens)
        text = Concat<axis=1>(past_letters, letters)
        present_letters = Slice(text, m3, end, axis)
        third = Slice(text, i0, m3, axis)
        second = Slice(text, i1, m2, axis)
        first = Slice(text, i2, m1, axis)
        queries = Concat<axis=2>(second, first, letters)
        keys = Concat<axis=2>(third, second, first)
        logits, present_keys, present_values =
            Attention<q_num_heads=1, kv_num_heads=1, is_causal=1, scale=20.0>
            (queries, keys, letters, , past_keys, past_values)
    }
""")
decoder.graph.initializer.append(numpy_helper.from_array(np.eye(128, dtype="float32"), "one_hot"))

# Each `past_` input gets the `present_` output of the call before. They leave the signature.
# Only a prompt's last logits are needed, so the others are not computed.
model = uf.compile(decoder, carry={"past_*": "present_*"}, last_position="logits")
print(model)


def generate(prompt, count):
    model.reset()  # the cache starts empty
    text, unread = prompt, prompt
    for _ in range(count):
        (logits,) = model(np.int64([list(unread.encode())]))  # the prompt, then a token at a time
        unread = chr(logits[0, -1].argmax())
        text += unread
    return text


story = generate("any model, the right numbers. any", 26)
print(story)
assert story.endswith("any model, the right numbers.")


def beam_search(prompt, count, width=3):
    """Each row of the batch is one of the likeliest texts so far."""
    beams = model.session()  # a state of its own, which shares the model's code and weights
    texts, scores, tokens = [prompt], np.zeros(1), np.int64([list(prompt.encode())])
    for _ in range(count):
        logits = 10 * beams(tokens)[0][:, -1]
        totals = scores[:, None] + logits - np.log(np.exp(logits).sum(1, keepdims=True))
        rows, letters = np.divmod(np.argsort(-totals, axis=None)[:width], 128)
        beams.select(rows)  # the cache follows the texts that go on
        texts = [texts[row] + chr(letter) for row, letter in zip(rows, letters, strict=True)]
        scores, tokens = totals[rows, letters], letters[:, None]
    return texts


# After "the " the text has gone on in three ways, and the search keeps them all.
endings = [text[-4:] for text in beam_search("the cat, the dog, the hen, and the ", 4)]
print(endings)
assert sorted(endings) == ["cat,", "dog,", "hen,"]
