"""Under --quantize, a library embeds only the steps of the weights that inference rounds."""

import numpy as np
import pytest
from onnx_graphs import normal, parse, save
from safetensors.numpy import load_file, save_file

import nnc as package

# A tied embedding, convolutions with and without a norm, and a weight that is also read exactly.
SOURCE = """
    input tokens: rnn(1, dtype = i32)
    param both: [64, 64] = he
    embedded = tokens -> embedding(1501, 75, name = "table")
    plain = embedded -> conv1d(64, 3, padding = same, bias = false)
    normed = plain -> conv1d(75, 3, padding = same, bias = false) -> batchnorm
    output y = embedded -> dense(75, bias = false) -> dense(1501, bias = false, name = "table")
    output z = plain
    output folded = normed
    output mixed[b, t, f] = sum(plain[b, t, k] * both[f, k], over = k) + both[f, 0]
"""
TOKENS = np.int32([[5, 0, 1500, 874, 41]])


@pytest.fixture(autouse=True)
def loadable(monkeypatch):
    monkeypatch.delenv("CFLAGS", raising=False)  # Python cannot load a sanitized library


def assert_within_a_step(found, original, form):
    assert 0 < abs(found - original).max() <= np.ptp(original) / {"int8": 127, "int4": 15}[form]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["int8", "int4"])
def test_results_are_those_of_the_exact_weights(nnc, device, request, form):
    if device == "cuda":
        request.getfixturevalue("driver")
    with package.load(nnc.compile(SOURCE, "-O0", "--no-stream").library, device="cpu") as model:
        weights = {name: normal(*array.shape) for name, array in model.state_dict().items()}
    weights |= {name: abs(array) for name, array in weights.items() if name.endswith("_var")}
    table, plain = weights["table.weight"], weights["plain.weight"]
    table[0], table[5] = 0, abs(table[5])
    plain[0] = np.resize([2.5, -12.5, 1], plain[0].shape[::-1]).T  # both ends are ties in 4 bits
    exact, saved = nnc.folder / "exact.safetensors", nnc.folder / "saved.safetensors"
    save_file(weights, exact)

    flags = ["--no-stream", "--quantize", form, "--weights", exact]
    with package.load(nnc.compile(SOURCE, *flags, device=device).library, device=device) as model:
        embedded = model.run(TOKENS)
        model.save(saved)
        model.load(saved)
        np.testing.assert_equal(model.run(TOKENS), embedded)
        model.load(exact)
        np.testing.assert_equal(model.state_dict(), weights)
        loaded = model.run(TOKENS)
    np.testing.assert_allclose(embedded.pop("folded"), loaded.pop("folded"), rtol=1e-4, atol=1e-3)
    np.testing.assert_equal(embedded, loaded)
    for name, found in load_file(saved).items():
        if found.ndim > 1 and name != "both":
            assert_within_a_step(found, weights[name], form)
        else:
            np.testing.assert_array_equal(found, weights[name])


@pytest.mark.parametrize(("form", "bits"), [("int8", 8.1), ("int4", 6.1)])
def test_the_file_is_near_the_quantized_size(nnc, monkeypatch, form, bits):
    """A MatMul's groups run down its columns, and these have more than are read at once."""
    w, x = normal(701, 1301), normal(2, 701)
    path = save(nnc, parse("(float[N, 701] x) => (y) { y = MatMul(x, w) }", w=w))
    inside = nnc.compile(path, "--quantize", form).library
    assert inside.stat().st_size < w.size * bits / 8 + 100_000
    monkeypatch.setenv("NNC_MOST_EMBEDDED_BYTES", "0")
    beside = nnc.compile(path, "--quantize", form, name="beside").library
    for library in inside, beside:
        with package.load(library, device="cpu") as model:
            y = model(x)
            assert_within_a_step(model.get("w"), w, form)
            model.set("w", w)
            np.testing.assert_array_equal(model(x), y)

    data = bytearray(beside.with_suffix(".weights").read_bytes())
    assert len(data) < w.size * bits / 8
    data[len(data) // 2] ^= 0x11
    beside.with_suffix(".weights").write_bytes(data)
    with pytest.raises(package.FileError, match="it has changed"):
        package.load(beside, device="cpu")(x)


def test_a_tensor_that_is_not_finite_is_embedded_exactly(nnc):
    w = normal(64, 64)
    w[3, 5] = np.nan
    path = save(nnc, parse("(float[N, 64] x) => (y) { y = MatMul(x, w) }", w=w))
    with package.load(nnc.compile(path, "--quantize", "int8").library, device="cpu") as model:
        np.testing.assert_array_equal(model.get("w"), w)
