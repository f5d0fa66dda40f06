"""Files that differ from the model by a prefix, by names to ignore, or by transposed matrices."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from helpers import Nnc
from nnc import load

SOURCE = """
    const extras = ["*.mask", "head.weight"]
    ignore extras
    ignore "fc.bias"
    input  x: ff(3)
    target t: ff(2)
    ignore = x -> dense(2, transposed = true, name = "fc")
    output y = ignore
    train mse(y, t) with sgd(lr = 1)
"""
WEIGHT, BIAS, X = np.arange(6, dtype="f4").reshape(3, 2), np.ones(2, "f4"), np.eye(3, dtype="f4")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Nnc(tmp_path_factory.mktemp("names")).compile(SOURCE)


def write(model, weight, bias, *others):
    tensors = {weight: WEIGHT, bias: BIAS} | dict.fromkeys(others, BIAS)
    save_file(tensors, model.nnc.folder / "w.safetensors")
    return "--weights", "w.safetensors"


@pytest.mark.parametrize(
    "names",
    [
        ["fc.weight", "fc.bias"],
        ["module.fc.weight", "module.fc.bias"],
        ["_orig_mod.module.fc.weight", "_orig_mod.module.fc.bias"],
        ["fc.weight", "fc.bias", "a.b.mask", "a.mask.mask", "head.weight"],
        ["net.fc.weight", "net.fc.bias", "head.weight", "net.head.weight", "net.a.mask"],
    ],
)
def test_files_that_match(model, names):
    np.testing.assert_array_equal(model.run({"x": X}, *write(model, *names)), WEIGHT + BIAS)


@pytest.mark.parametrize(
    ("names", "problems"),
    [
        (["module.fc.weight", "fc.bias"], ["missing: fc.bias"]),
        (["module.fc.weight", "module.fc.bias", "other"], ["unexpected: other"]),
        (["a.fc.weight", "a.fc.bias", "b.fc.weight"], ["unexpected: b.fc.weight"]),
        (["fc.weight", "fc.bias", "mask", "a.masks"], ["unexpected: a.masks, mask"]),
        (
            ["xfc.weight", "xfc.bias"],
            ["missing: fc.weight, fc.bias", "unexpected: xfc.bias, xfc.weight"],
        ),
    ],
)
def test_files_that_do_not(model, names, problems):
    flags = *write(model, *names), *model.bind("--input", {"x": X})
    message = model.command("run", *flags, status=1).stderr
    assert [line.strip() for line in message.splitlines()[1:]] == problems


def test_embedding_follows_the_same_rules_through_ir(model):
    flags = write(model, "module.fc.weight", "module.fc.bias", "head.weight")
    model.nnc("model.nn", "--emit=ir", "--no-train", "-o", "model.ir")
    embedded = model.nnc.compile(model.nnc.folder / "model.ir", *flags, name="embedded")
    np.testing.assert_array_equal(embedded.run({"x": X}), WEIGHT + BIAS)


def test_transposed_weights_train_and_are_saved_as_they_came(model):
    flags = *write(model, "fc.weight", "fc.bias"), "--epochs", 1
    trained = load_file(model.train({"x": X, "t": np.zeros((3, 2), "f4")}, *flags))
    np.testing.assert_allclose(trained["fc.weight"], WEIGHT - (WEIGHT + BIAS) / 3, atol=1e-6)


@pytest.mark.parametrize("shape", [(3, 1), (1, 2), ()])
@pytest.mark.parametrize(
    ("stem", "ends"), [("fc.weight_", "gv"), ("m.fc.parametrizations.weight.original", "01")]
)
def test_weight_norm(nnc, stem, ends, shape):
    names = [stem + end for end in ends]
    magnitudes = np.arange(2, 2 + np.prod(shape), dtype="f4").reshape(shape)
    bias = names[0].partition("fc.")[0] + "fc.bias"
    tensors = {names[0]: magnitudes, names[1]: WEIGHT, bias: BIAS}
    save_file(tensors, nnc.folder / "w.safetensors")
    norms = np.linalg.norm(WEIGHT, axis=shape.index(1) if shape else None, keepdims=True)
    nnc(nnc.write("net.nn", SOURCE), "--weights", "w.safetensors", "--target", "cpu")
    actual = load(nnc.folder / "net.so").get("fc.weight")
    np.testing.assert_allclose(actual, WEIGHT * magnitudes / norms, rtol=1e-6)


def test_the_compiler_suggests_a_name_that_would_fit(nnc):
    save_file({"head.0.weight": WEIGHT, "head.0.bias": BIAS}, nnc.folder / "w.safetensors")
    message = nnc.error(nnc.write("net.nn", SOURCE), "--weights", "w.safetensors")
    assert 'fc would fit with name = "head.0"' in message


def test_a_library_with_a_convolution_reads_weight_norm_itself(nnc):
    source = nnc.write("net.nn", 'input x: rnn(3)\noutput y = x -> conv1d(2, 1, name = "c")')
    nnc(source, "-o", "net.so", "--target", "cpu")
    direction, magnitudes = np.float32([[3, 0, 4], [0, 2, 0]]), np.float32([10, 7])
    tensors = {"c.weight_v": direction[..., None], "c.weight_g": magnitudes[:, None, None]}
    save_file(tensors | {"c.bias": BIAS}, nnc.folder / "w.safetensors")
    net = load(nnc.folder / "net.so")
    net.load(nnc.folder / "w.safetensors")
    assert net.get("c.weight")[..., 0].tolist() == [[6, 0, 8], [0, 7, 0]]


def test_a_built_library_reads_the_weight_norm_of_a_dense_layer(nnc):
    source = nnc.write("net.nn", "input x: ff(3)\noutput y = x -> dense(2, bias = false)")
    nnc(source, "-o", "net.so", "--target", "cpu")
    parts = {"y.weight_v": [[3, 0, 4], [0, 2, 0]], "y.weight_g": [[10], [7]]}
    save_file(
        {name: np.float32(part) for name, part in parts.items()}, nnc.folder / "w.safetensors"
    )
    net = load(nnc.folder / "net.so")
    net.load(nnc.folder / "w.safetensors")
    assert net.get("y.weight").tolist() == [[6, 0, 8], [0, 7, 0]]
