"""--quantize rounds the weights that inference reads, and nothing else."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import nnc as library

TIED = """
input tokens: rnn(1, dtype = i32)
embedded = tokens -> embedding(90, 72, name = "table")
hidden = embedded -> dense(100, bias = false) -> tanh
back = hidden -> dense(72, bias = false)
output y = back -> dense(90, bias = false, name = "table")
"""


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def rounded(weights, form):
    """As docs/quantization.md defines it."""
    if form == "int8":
        scale = np.abs(weights).max(1, keepdims=True) / np.float32(127)
        return np.rint(weights / np.where(scale == 0, 1, scale)) * scale
    rows, length = weights.shape
    blocks = np.pad(weights, [(0, 0), (0, -length % 32)]).reshape(rows, -1, 32)
    below, above = (np.maximum(side.max(2, keepdims=True), 0) for side in (-blocks, blocks))
    scale = (above + below) / np.float32(15)
    divisor = np.where(scale == 0, 1, scale)
    zero = np.rint(below / divisor)
    steps = np.clip(np.rint(blocks / divisor) + zero, 0, 15)
    return ((steps - zero) * scale).reshape(rows, -1)[:, :length]


@pytest.fixture
def weights(nnc):
    shapes = {"table.weight": (90, 72), "hidden.weight": (100, 72), "back.weight": (72, 100)}
    weights = {name: normal(*shape) / 8 for name, shape in shapes.items()}
    weights["hidden.weight"][3] = 0
    save_file(weights, nnc.folder / "w.safetensors")
    return weights


@pytest.mark.parametrize("form", ["int8", "int4"])
def test_loaded_weights_are_rounded_as_documented(compile_model, weights, form):
    table, hidden, back = (rounded(each, form).astype(np.float64) for each in weights.values())
    tokens = np.int32([[5, 0, 89, 41, 5]])
    expected = np.tanh(table[tokens] @ hidden.T) @ back.T @ table.T
    model = compile_model(TIED, "--quantize", form)
    for chunks in [], ["--stream", 1]:
        y = model.run({"tokens": tokens[..., None]}, "--weights", "w.safetensors", *chunks)
        np.testing.assert_allclose(y, expected, rtol=0, atol=1e-5)


def test_the_parameters_stay_exact(nnc):
    """The weight is so large that the runtime takes it out of memory once it is rounded."""
    source = "input x: ff(600)\noutput y = x -> dense(500, bias = false)\n"
    path = nnc.compile(source, "--quantize", "int4").library
    weight, x = normal(500, 600), np.eye(2, 600, dtype=np.float32)
    save_file({"y.weight": weight}, nnc.folder / "w.safetensors")
    with library.load(path, weights=nnc.folder / "w.safetensors", device="cpu") as model:
        np.testing.assert_array_equal(model(x), rounded(weight, "int4").T[:2])
        model.save(nnc.folder / "w.safetensors")
        np.testing.assert_array_equal(load_file(nnc.folder / "w.safetensors")["y.weight"], weight)
        weight[7, 1] = np.nan
        model.set("y.weight", 2 * weight)
        y = model(x)
        assert np.isnan(y[:, 7]).all()
        np.testing.assert_array_equal(y[:, :7], rounded(2 * weight[:7], "int4").T[:2])


def test_convolutions_norms_and_recurrences(compile_model):
    source = """
        input image: cnn(32, 4, 4)
        input x: rnn(40)
        output y = image -> conv2d(16, 3, padding = 1) -> batchnorm -> relu -> flatten -> dense(20)
        output z = x -> lstm(32)
    """
    inputs = {"image": normal(2, 32, 4, 4), "x": normal(2, 3, 40)}
    exact = compile_model(source, "--no-stream").run(inputs, outputs="yz")
    actual = compile_model(source, "--no-stream", "--quantize", "int8").run(inputs, outputs="yz")
    for name, array in exact.items():
        assert 1e-4 < np.linalg.norm(actual[name] - array) / np.linalg.norm(array) < 1e-2


def test_what_is_refused(nnc):
    path = nnc.write("model.nn", TIED)
    quantize = ["--quantize", "int8"]
    assert "f64" in nnc.error(path, *quantize, "--precision", "f64", status=2)
    assert "not to an ONNX file" in nnc.error(path, *quantize, "-o", "m.onnx", status=2)
    assert "--quantize" in nnc.error("train", path, *quantize, status=2)
    ensemble = nnc.write("many.nn", "ensemble 3\ninput x: ff(4)\noutput y = x -> dense(2)\n")
    assert "ensemble" in nnc.error(ensemble, *quantize, status=2)
