"""--quantize rounds the weights that inference reads, and nothing else."""

import numpy as np
import pytest
from onnx_graphs import parse, save
from safetensors.numpy import load_file, save_file

import nnc as library
from helpers import ARCH, Model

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
    forms = zip(weights.values(), ["int8", form, form], strict=True)
    table, hidden, back = (rounded(*each).astype(np.float64) for each in forms)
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


@pytest.mark.parametrize(("form", "stand_in"), [("int8", ""), ("int4", ""), ("int4", "fixed_row")])
def test_a_single_row_is_rounded_to_16_bits(nnc, form, stand_in, monkeypatch):
    monkeypatch.setenv("NNC_STAND_IN", stand_in)
    weight, x = normal(70, 96), normal(4, 96)
    x[1, :32], x[2, 40], x[3, 95] = 0, -500, np.inf
    path = save(nnc, parse("(float[1, 96] x) => (y) { y = Gemm<transB=1>(x, w) }", w=weight))
    with library.load(nnc.compile(path, "--quantize", form).library, device="cpu") as model:
        y = np.concatenate([model(row[None]) for row in x])
    weight = rounded(weight, form).astype(np.float64)
    half_steps = np.abs(x[:3]).reshape(3, 3, 32).max(2).repeat(32, 1) / 32767 / 2
    error, bound = np.abs(y[:3] - x[:3] @ weight.T), half_steps @ np.abs(weight.T)
    assert (error < bound).all()
    assert error.max() > bound.max() / 50  # so that kernel was the one
    assert not np.isfinite(y[3]).any()


CALIBRATED = """
input x: cnn(16, 6, 6)
features = x -> conv2d(32, 3, padding = 1) -> relu -> flatten
output y = features -> dense(10)
"""


def requantized(x, data):
    low, high = min(data.min(), 0), max(data.max(), 0)
    scale = (high - low) / 255
    zero = np.rint(-low / scale)
    return (np.clip(np.rint(x / scale) + zero, 0, 255) - zero) * scale


def convolve(x, filters):
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3)
    )
    return np.einsum("nchwij,fcij->nfhw", windows, filters.reshape(32, 16, 3, 3))


def test_calibration(nnc, device):
    filters, head, data = normal(32, 144) / 12, normal(10, 1152), normal(37, 16, 6, 6) + 1
    biases = {"features.bias": np.zeros(32, np.float32), "y.bias": np.zeros(10, np.float32)}
    weights = {"features.weight": filters.reshape(32, 16, 3, 3), "y.weight": head}
    save_file(weights | biases, nnc.folder / "w.safetensors")
    flags = ["--weights", "w.safetensors", "--calibrate", nnc.write("data.npy", data)]
    target = ["--target", device] + ["--arch", ARCH] * (device == "cuda")
    report = nnc(nnc.write("model.nn", CALIBRATED), *flags, *target, "--depfile", "model.d").stdout
    if device == "cuda":
        plan = nnc("plan", "model.nn", "--device=cuda", *flags, env={"NNC_NVRTC": "none"}).stdout
        assert " in int8" in plan
    assert "data.npy" in (nnc.folder / "model.d").read_text()

    def hidden(x, filters):
        return np.maximum(convolve(x, filters), 0).reshape(len(x), -1)

    def last_layer(x):
        return requantized(x, hidden(data, filters)) @ rounded(head, "int8").T

    def quantized(x):
        return last_layer(hidden(requantized(x, data), rounded(filters, "int8")))

    def distance(y, exact):
        return np.linalg.norm(y - exact) / np.linalg.norm(exact)

    x = 1.5 * data[:2]  # partly beyond the ranges
    y = Model(nnc, nnc.folder / "model.so", device).run({"x": x})
    assert distance(y, quantized(x)) < 1e-3  # a few activations may round the other way
    exact = hidden(data, filters) @ head.T
    alone, in_all = (
        distance(y, exact) for y in (last_layer(hidden(data, filters)), quantized(data))
    )
    rows = [line.split() for line in report.splitlines() if line.startswith("y ")]
    assert rows[0][:4] == ["y", "y.weight", "0", f"{hidden(data, filters).max():.3g}"]
    reported = [float(cell.rstrip("%")) / 100 for cell in (*rows[0][4:], rows[1][1])]
    np.testing.assert_allclose(reported, [alone, in_all, in_all], rtol=0.02)


@pytest.mark.slow
def test_a_calibrated_recurrence_streams_as_it_runs(nnc):
    source = nnc.write("model.nn", "input x: rnn(40)\noutput y = x -> lstm(32)\n")
    exact, x = nnc.compile(source, name="exact"), normal(3, 6, 40)
    with library.load(exact.library, device="cpu") as model:
        model.save(nnc.folder / "w.safetensors")
    flags = ["--weights", "w.safetensors", "--calibrate", nnc.write("data.npy", x)]
    model = nnc.compile(source, *flags)
    y, expected = model.run({"x": x}), exact.run({"x": x})
    assert 1e-3 < np.linalg.norm(y - expected) / np.linalg.norm(expected) < 3e-2
    np.testing.assert_allclose(model.run({"x": x[:1]}, "--stream", 1), y[:1], atol=1e-6)


def test_calibration_is_refused(nnc):
    source = nnc.write("model.nn", "input x: ff(64)\noutput y = x -> dense(64, bias = false)\n")
    save_file({"y.weight": normal(64, 64)}, nnc.folder / "w.safetensors")
    data = normal(3, 64)
    data[1, 2] = np.inf
    calibrate = ["--calibrate", nnc.write("data.npy", data)]
    assert "trained weights" in nnc.error(source, *calibrate, status=2)
    assert "--quantize int4" in nnc.error(source, *calibrate, "--quantize", "int4", status=2)
    assert "no range for 'y'" in nnc.error(source, *calibrate, "--weights", "w.safetensors")
    small = nnc.write("small.nn", "input x: ff(64)\noutput y = x -> dense(2)\n")
    assert "nothing to quantize" in nnc.error(small, *calibrate)
    assert not list(nnc.folder.glob("*.so"))
