"""onnx(…) in the language. test_onnx_tuning.py has which of its tensors train."""

import numpy as np
import pytest
from interpreter import Interpreter
from onnx_graphs import evaluate, normal, parse, save
from safetensors.numpy import load_file

BACKBONE = """(float[{batch}, 2, H, W] image) => (scores) {{
    c = Conv<pads=[1, 1, 1, 1]>(image, w) n = BatchNormalization(c, scale, shift, mean, variance)
    r = Relu(n) p = GlobalAveragePool(r) pooled = Reshape(p, flat)
    scores = MatMul(pooled, head) }}"""
WEIGHTS = {name: normal(3, seed=i) for i, name in enumerate(["scale", "shift", "mean"])} | {
    "w": normal(3, 2, 3, 3),
    "variance": np.float32([1, 2, 3]),
    "head": normal(3, 5),
}
TUNED = """
    input image: cnn(2, 4, 4)
    target y: ff(1)
    features = image -> onnx("backbone.onnx", until = "pooled"{options})
    output guess = features -> dense(1)
    train mse(guess, y) with sgd(0.1)
"""


def backbone(batch="N"):
    return parse(BACKBONE.format(batch=batch), flat=[-1 if batch == "N" else 1, 3], **WEIGHTS)


@pytest.mark.parametrize("batch", ["N", 1])
def test_it_computes_the_model_on_any_batch(nnc, batch):
    save(nnc, backbone(batch), "nets/backbone.onnx")
    source = nnc.write("nets/m.nn", 'input x: cnn(2)\noutput y = x -> onnx("backbone.onnx")')
    x = normal(3, 2, 5, 4)
    with Interpreter(source) as machine:
        actual = machine.run({"x": x})["y"]
    np.testing.assert_allclose(actual, evaluate(backbone(), {"image": x})["scores"], atol=1e-5)


def test_fine_tuning(nnc, device):
    save(nnc, backbone(), "backbone.onnx")
    data = {"image": normal(4, 2, 4, 4), "y": normal(4, 1)}
    model = nnc.compile(TUNED.format(options=""), device=device)
    flags = ["--epochs", 1, "--batch", 4, "--no-shuffle"]
    before = load_file(model.train(data, *flags, "--lr", "1e-30", output="before.safetensors"))
    after = load_file(model.train(data, *flags))
    assert "features.head" not in after
    np.testing.assert_array_equal(before["features.w"], WEIGHTS["w"])
    np.testing.assert_array_equal(after["features.mean"], WEIGHTS["mean"])

    def loss(w):
        tuned = backbone()
        tuned.graph.output[0].name = "pooled"
        next(t for t in tuned.graph.initializer if t.name == "w").raw_data = w.tobytes()
        pooled = evaluate(tuned, {"image": data["image"]})["pooled"].astype(float)
        return np.mean((pooled @ before["guess.weight"].T + before["guess.bias"] - data["y"]) ** 2)

    gradient = (before["features.w"] - after["features.w"]) / 0.1
    step = np.float32(1e-3) * gradient / np.linalg.norm(gradient)
    slope = (loss(WEIGHTS["w"] + step) - loss(WEIGHTS["w"] - step)) / 2e-3
    assert slope == pytest.approx(np.linalg.norm(gradient), rel=1e-2)


def test_it_can_be_frozen(nnc):
    save(nnc, backbone(), "backbone.onnx")
    with Interpreter(nnc.write("m.nn", TUNED.format(options=", trainable = false"))) as machine:
        assert machine.names("parameter") == ["guess.weight", "guess.bias"]


def test_tokens_and_a_second_input(nnc):
    text = """(int64[N, T] tokens, float[N, T, 1] gain) => (y) {
        e = Gather(table, tokens) y = Mul(e, gain) }"""
    table = normal(5, 3)
    save(nnc, parse(text, table=table), "words.onnx")
    source = """
        input tokens: rnn(1, dtype = i32)
        input gain: rnn(1)
        output y = tokens -> onnx("words.onnx", others = [gain * (tokens * 0 + 1)])
    """
    tokens, gain = np.array([[0, 4], [2, 1]]), normal(2, 2, 1)
    with Interpreter(nnc.write("m.nn", source)) as machine:
        actual = machine.run({"tokens": tokens, "gain": gain})["y"]
        np.testing.assert_allclose(actual, table[tokens] * gain, atol=1e-6)
        machine.run({"tokens": np.array([[0, 4], [5, 1]])})
        assert machine["fault.0"] == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "(float[N, 4] x) => (y) { y = Abs(x) }",
            "has the shape [batch, 4], but is given [batch, 3]",
        ),
        ("(float[N, 3] x) => (y, z) { y = Abs(x) z = Neg(x) }", "choose one of its outputs"),
        ("(float[N, 3] x) => (y) { y = Transpose(x) }", "a layer must give the batch"),
        ("(float[1, 3] x) => (y) { m = ReduceMax(x) y = Sub(x, m) }", "at 'm' relies on that"),
        ("(int64[N, 3] x) => (y) { y = Abs(x) }", "takes integers"),
    ],
)
def test_misfits(nnc, text, message):
    save(nnc, parse(text), "part.onnx")
    source = nnc.write("m.nn", 'input x: ff(3)\noutput y = x -> onnx("part.onnx")')
    assert message in nnc.error("check", source)
