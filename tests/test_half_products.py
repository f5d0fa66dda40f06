"""The CPU's kernels for bf16, through plain C in place of their instructions."""

import re

import numpy as np
import pytest
from numpy.linalg import norm
from onnx_graphs import evaluate, normal, parse, save
from safetensors.numpy import load_file
from test_packed_products import schedules
from test_storage import round_to

import nnc as library
from helpers import ROUNDOFF

SLOW = pytest.mark.slow


def flags_for(kernel, monkeypatch):
    monkeypatch.setenv("NNC_STAND_IN", kernel)
    monkeypatch.setenv("NNC_POISON", "1")
    return ["--precision", "bf16", *["--cpu", "portable"] * (kernel == "bfmmla")]


def products(rounding):
    """With weights; with padding; of two inputs; and with a turned left and any number of terms."""
    text = """(float[N, 603] x, float[2, 12, H, 9] image, float[2, N, 40] a, float[2, 40, 35] b,
               float[K, 21] p, float[K, 300] q) => (y, z, ab, pq) {
        y = MatMul(x, w)
        pixels = Transpose<perm=[0, 3, 1, 2]>(image)
        z = Conv<pads=[1, 2, 1, 0], strides=[2, 1]>(pixels, k)
        ab = MatMul(a, b)
        pq = Gemm<transA=1>(p, q) }"""
    return parse(text, w=rounding(normal(603, 70)), k=rounding(normal(33, 9, 3, 3)))


def inputs_for(rows, terms):
    shapes = {"x": (rows, 603), "image": (2, 12, 1 + rows % 9, 9), "a": (2, rows, 40)}
    shapes |= {"b": (2, 40, 35), "p": (terms, 21), "q": (terms, 300)}
    return {name: normal(*shape) for name, shape in shapes.items()}


def to_bf16(values):
    return round_to("bf16", values)


@pytest.mark.parametrize(
    "kernel", ["amx_bf16", *(pytest.param(k, marks=SLOW) for k in ["avx512_bf16", "bfmmla"])]
)
def test_both_operands_are_rounded_and_nothing_else(nnc, kernel, monkeypatch):
    flags, model = flags_for(kernel, monkeypatch), products(lambda weights: weights)
    assert schedules(nnc, model, *flags).count(f"16-bit product by {kernel}") == 4
    with library.load(nnc.compile(save(nnc, model), *flags).library, device="cpu") as compiled:
        for rows, terms in (1, 1), (7, 512), (16, 33), (17, 2), (33, 1100), (199, 5):
            inputs = inputs_for(rows, terms)
            rounded = {name: to_bf16(array) for name, array in inputs.items()}
            actual = dict(zip(["y", "z", "ab", "pq"], compiled(**inputs), strict=True))
            for name, expected in evaluate(products(to_bf16), rounded).items():
                limit = 2e-6 * np.abs(expected).max()
                np.testing.assert_allclose(actual[name], expected, rtol=0, atol=limit, err_msg=name)

        inputs["x"][5, 602], inputs["x"][7, 0] = np.nan, np.inf
        y = compiled(**inputs)[0]
        assert np.isnan(y[5]).all() and np.isinf(y[7]).all()
        assert np.isfinite(np.delete(y, [5, 7], 0)).all()


def test_only_what_products_alone_read_is_stored_in_16_bits(nnc, monkeypatch):
    source = """
        input x: ff(64)
        stream = x -> dense(64)
        hidden = stream -> layernorm -> dense(128) -> gelu
        output y = stream + (hidden -> dense(64))
    """
    flags = [*flags_for("amx_bf16", monkeypatch), "--target=cpu", "--emit=c", "-o", "kernels.c"]
    dump = nnc(nnc.write("model.nn", source), *flags, "--dump-ir=assign-storage").stdout
    narrow = re.findall(r"%(\S+) = (?!copy|view|reshape)(\w+) .* in bf16", dump)
    assert [name.split(".")[0] for name, _ in narrow] == ["hidden", "hidden"], narrow


def test_no_other_precision_takes_them(nnc, monkeypatch):
    monkeypatch.setenv("NNC_STAND_IN", "amx_bf16")
    for precision in "f32", "f16":
        assert "bf16" not in schedules(nnc, products(to_bf16), "--precision", precision)


TRAINED = """
input image: cnn(32, 9, 9)
input x: rnn(32)
target t: ff(40)
seen = image -> conv2d(32, 3, padding = 1) -> tanh -> conv2d(48, 3, stride = 2) -> flatten
heard = x -> dense(64) -> attention(2) -> gru(32) -> last_step
output y = (seen -> dense(40)) + (heard -> dense(40))
train mse(y, t) with sgd(lr = 0.1)
"""


@SLOW
@pytest.mark.parametrize("kernel", ["amx_bf16", "avx512_bf16", "bfmmla"])
def test_a_training_step(nnc, kernel, monkeypatch):
    """A gradient has passed through at most ten products, whose errors add up at random."""
    data = {"image": normal(37, 32, 9, 9), "x": normal(37, 5, 32), "t": normal(37, 40)}
    step = ["--epochs", 1, "--batch", 37, "--no-shuffle"]
    exact = nnc.compile(TRAINED, "--no-stream", name="exact")
    with library.load(exact.library, device="cpu") as model:
        model.save(nnc.folder / "start.safetensors")
    start, expected = (
        load_file(nnc.folder / "start.safetensors"),
        load_file(exact.train(data, *step)),
    )
    flags = flags_for(kernel, monkeypatch)
    source = nnc(nnc.write("model.nn", TRAINED), *flags, "--target=cpu", "--emit=c").stdout
    for_gradients = re.findall(rf"^// .*backward.*: 16-bit product by {kernel}", source, re.M)
    assert len(for_gradients) >= 8 and "nnc_gather_turned(left" in source
    actual = load_file(nnc.compile(TRAINED, *flags, "--no-stream").train(data, *step))
    for name in (name for name in start if name.endswith("weight")):
        error = norm(actual[name] - expected[name]) / norm(expected[name] - start[name])
        assert ROUNDOFF["bf16"] / 20 < error < 10**0.5 * ROUNDOFF["bf16"], name


@pytest.mark.parametrize("precision", ["bf16", pytest.param("f16", marks=SLOW)])
def test_without_such_instructions_only_a_large_operand_is_stored_in_16_bits(
    nnc, precision, monkeypatch
):
    monkeypatch.setenv("NNC_STAND_IN", "floats")
    monkeypatch.setenv("NNC_POISON", "1")
    w = normal(300, 259)
    model = parse("(float[N, 300] x) => (y) { h = Relu(x) y = MatMul(h, w) }", w=w)
    flags = ["--precision", precision, "--skip-pass", "choose-locals"]
    assert "16-bit" not in schedules(nnc, model, *flags)
    flags += ["--expect", "N=30000"]
    assert "16-bit product by floats" in schedules(nnc, model, *flags)
    with library.load(nnc.compile(save(nnc, model), *flags).library, device="cpu") as compiled:
        for rows in 1, 7, 16, 203:
            x = normal(rows, 300)
            expected = round_to(precision, np.maximum(x, 0)) @ round_to(precision, w).astype(float)
            np.testing.assert_allclose(compiled(x), expected, rtol=0, atol=1e-4)
