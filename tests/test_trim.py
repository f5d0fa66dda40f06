"""Where a model reads one place of an axis, the layers before compute only that place."""

import json

import numpy as np
import pytest

BLOCK = """
    input x: rnn(12)
    a = x + (x -> layernorm -> attention(3{options}))
    b = a + (a -> layernorm -> dense(40) -> gelu -> dense(12))
"""
MODELS = {
    "encoder": BLOCK.format(options="") + "output y = b -> last_step",
    "windowed": BLOCK.format(options=", causal = true, window = 3") + "output y = b -> last_step",
    "convolution": """
        input x: rnn(12)
        output y = x -> gru(5) -> conv1d(60, 4, padding = same) -> tanh -> dense(60) -> last_step
    """,
}


def count_flops(nnc, path, *flags):
    plan = nnc("plan", path, "--device", "cpu", "--time", 50, "--json", *flags).stdout
    return sum(launch["flops"] for launch in json.loads(plan)["launches"])


@pytest.mark.parametrize("name", MODELS)
def test_the_last_step_alone_gives_the_same(nnc, device, name):
    path = nnc.write("model.nn", MODELS[name])
    assert count_flops(nnc, path) < 0.4 * count_flops(nnc, path, "--skip-pass", "trim")
    plain = nnc.compile(path, "-O0", "--no-stream", "--target", "cpu", name="plain")
    model = nnc.compile(path, "--no-stream", device=device)
    for shape in (1, 1, 12), (3, 7, 12):
        x = {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}
        np.testing.assert_allclose(model.run(x), plain.run(x), rtol=1e-4, atol=1e-5)
