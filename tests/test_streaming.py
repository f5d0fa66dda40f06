"""Any chunking of a causal model gives the result of the whole run; other models are refused."""

import numpy as np
import pytest

CAUSAL = {
    "strides": """
        a = x -> conv1d(8, 3, stride = 2, padding = causal) -> relu
        b = a -> conv1d(5, 4, stride = 3, dilation = 2, padding = causal)
        output y = concat(b, a -> maxpool1d(3, stride = 3, padding = causal))""",
    "dilations": """
        def layer(x, d) = x + (x -> conv1d(6, 2, dilation = d, padding = causal) -> tanh)
        output y = x -> layer(1) -> layer(3) -> layer(16) -> layernorm""",
    "unpadded windows": "output y = x -> conv1d(4, 5) -> avgpool1d(2) -> conv1d(3, 1, stride = 3)",
    "a padded mean": "output y = x -> avgpool1d(4, stride = 3, padding = causal)",
    "upsampling": "output y = x -> maxpool1d(2) -> upsample(2) -> conv1d(3, 3, padding = causal)",
    "cells": "output y = x -> lstm(7) -> maxpool1d(2) -> gru(5) -> simple_rnn(3) -> dense(2)",
    "summaries": """
        a = x -> conv1d(4, 3, stride = 4, padding = causal)
        output y = concat(global_avgpool(a), global_maxpool(-abs(a)), a -> gru(3) -> last_step)""",
    "attention": "output y = x -> sinusoidal_positions -> attention(heads = 2, causal = true)",
    "a window": "output y = x -> attention(heads = 3, causal = true, window = 5) -> softmax",
    "rotary groups": """
        k = x -> learned_positions(101) -> dense(4) -> rotary(1, interleaved = true)
        output y = attend(x -> dense(12) -> rotary(3), k, x, 3, causal = true, window = 70)""",
}


@pytest.mark.parametrize("name", CAUSAL)
def test_chunks_give_the_whole_result(name, compile_model, monkeypatch):
    monkeypatch.setenv("NNC_POISON", "1")
    lines = [line.strip() for line in CAUSAL[name].splitlines()]
    model = compile_model("\n".join(["input x: rnn(6)", *lines, ""]))
    inputs = {"x": np.random.default_rng(0).normal(size=(2, 101, 6)).astype(np.float32)}
    whole = model.run(inputs)
    assert np.abs(whole).max() > 0.01
    for steps in [1, 2, 7, 70]:
        np.testing.assert_allclose(model.run(inputs, "--stream", steps), whole, 1e-4, 1e-5)
    if "atten" in CAUSAL[name]:  # one step of one sample has kernels of its own
        single = model.run({"x": inputs["x"][:1]}, "--stream", 1)
        np.testing.assert_allclose(single, whole[:1], 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ahead = x -> conv1d(4, 3, padding = same)", "ahead looks ahead: it reads steps after"),
        ("ahead = x -> gru(4, bidirectional = true)", "ahead looks ahead: it runs backwards"),
        ("ahead = x -> attention(heads = 2)", "ahead looks ahead: it attends to later steps"),
        ("ahead = x - mean(x, over = time)", "ahead.mean looks ahead"),
        ("ahead = x -> reverse", "ahead.reverse looks ahead"),
    ],
)
def test_a_model_that_looks_ahead_is_refused_with_the_layer(line, message, nnc):
    model = nnc.write("model.nn", f"input x: rnn(6)\n{line}\noutput y = ahead -> dense(2)\n")
    data = nnc.write("x.npy", np.zeros((1, 9, 6), np.float32))
    assert message in nnc.error("run", model, "--input", data, "--stream", 2)


def test_attention_without_a_window_has_a_capacity(compile_model):
    source = "input x: rnn(4)\noutput y = x -> attention(heads = 1, causal = true)\n"
    model = compile_model(source, "--stream-capacity", 8)
    steps = np.random.default_rng(0).normal(size=(1, 9, 4)).astype(np.float32)
    fitting = {"x": steps[:, :8]}
    np.testing.assert_allclose(model.run(fitting, "--stream", 3), model.run(fitting), 1e-4, 1e-5)
    too_long = model.bind("--input", {"x": steps})
    assert "8" in model.command("run", *too_long, "--stream", 3, status=1).stderr
