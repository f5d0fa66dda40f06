"""Decoders that take their past as an input, and give it back with the new steps."""

import numpy as np
import pytest
from onnx_graphs import evaluate, normal, parse, save
from onnx_suite import execute

INPUTS = """int64[N, T] input_ids, int64[N, total] attention_mask, int64[N, T] position_ids,
            float[N, 2, P, 4] past_key, float[N, 2, P, 4] past_value"""
# As transformers writes GPT-2, with a mask that is gathered from a flat copy.
DECODER = """
    words = Gather(embedding, input_ids) places = Gather(positions, position_ids)
    x = Add(words, places) rows = Reshape(x, flat) projected = Gemm(rows, weight, bias)
    given = Shape(input_ids) split = Concat<axis=0>(given, heads) wide = Reshape(projected, split)
    headed = Transpose<perm=[0, 2, 1, 3]>(wide) q, k, v = Split<axis=1, num_outputs=3>(headed)
    key = Concat<axis=2>(past_key, k) value = Concat<axis=2>(past_value, v)
    old = Shape(past_key) start = Gather(old, two) new = Shape(key) end = Gather(new, two)
    j = Range(zero, end, one) own = Range(start, end, one) i = Unsqueeze(own, at1)
    masks = Shape(attention_mask) count = Gather(masks, zero) total = Gather(masks, one)
    samples = Range(zero, count, one) starts = Mul(samples, total) first = Unsqueeze(starts, at123)
    cells = Add(first, j) flags = Cast<to=9>(attention_mask) line = Reshape(flags, rest)
    present = Gather(line, cells) order = {order}(j, i) seen = And(order, present)
    turned = Transpose<perm=[0, 1, 3, 2]>(key) s = MatMul(q, turned) m = Where(seen, s, lowest)
    w = Softmax(m) mix = MatMul(w, value) y = Transpose<perm=[0, 2, 1, 3]>(mix)
"""


def decoder(order="LessOrEqual", inputs=INPUTS, more="", outputs="y, key, value"):
    return parse(
        f"({inputs}) => ({outputs}) {{ {DECODER.format(order=order)} {more} }}",
        embedding=normal(11, 8),
        positions=normal(16, 8),
        weight=normal(8, 24) / 4,
        bias=normal(24),
        lowest=np.finfo(np.float32).min,
        **{"zero": 0, "one": 1, "two": 2, "at1": [1], "at123": [1, 2, 3]},
        **{"flat": [-1, 8], "heads": [6, 4], "rest": [-1]},
    )


TOKENS = np.random.default_rng(0).integers(11, size=(2, 9))
EMPTY = {name: np.zeros((2, 2, 0, 4), np.float32) for name in ("key", "value")}


def call_for(start, end, past):
    return {
        "input_ids": TOKENS[:, start:end].copy(),
        "attention_mask": np.ones((2, end), np.int64),
        "position_ids": np.tile(np.arange(start, end), (2, 1)),
        "past_key": past["key"],
        "past_value": past["value"],
    }


def test_the_past_may_be_empty(nnc, device):
    model, past = decoder(), EMPTY
    for start, end in [(0, 5), (5, 9)]:
        inputs = call_for(start, end, past)
        expected = evaluate(model, inputs)
        past = execute(nnc, save(nnc, model), inputs, expected, device)
        for name, array in expected.items():
            np.testing.assert_allclose(past[name], array, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("flags", [["--stream", "1"], ["--stream", "4", "-O0"]], ids=" ".join)
def test_a_kept_past_gives_what_a_passed_one_does(nnc, device, flags):
    model, past, steps = decoder(), EMPTY, []
    for start in range(9):
        past = evaluate(model, call_for(start, start + 1, past))
        steps.append(past["y"])
    path, tokens = save(nnc, model), {"input_ids": TOKENS}
    actual = execute(nnc, path, tokens, ["y"], device, flags=["--keep-past", *flags])
    np.testing.assert_allclose(actual["y"], np.concatenate(steps, 1), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (decoder(order="GreaterOrEqual"), "looks ahead"),
        (decoder(outputs="y"), "the model has no past"),
        (decoder(outputs="key, value"), "no output besides its past"),
        (decoder(inputs=INPUTS.replace("N, T", "N, 1")), "dynamic sequence length"),
        (decoder(more="z = Relu(past_key)", outputs="z, key"), "'past_key' is also read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_past_that_cannot_be_kept(nnc, model, cause):
    assert cause in nnc.error("check", save(nnc, model), "--keep-past")
