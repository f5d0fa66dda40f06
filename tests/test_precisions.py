"""tf32, bf16 and f16 use tensor cores, and stay within their rounding. See docs/cuda.md."""

import importlib.metadata
import re
import shutil
import struct
import subprocess

import numpy as np
import pytest
from test_cuda_schedules import compare, model_of, normal, schedules

from helpers import ROUNDOFF

pytestmark = pytest.mark.usefixtures("cuda")
each_precision = pytest.mark.parametrize("precision", ROUNDOFF)


@each_precision
def test_a_layer_stays_within_twice_the_roundoff(nnc, precision):
    source = model_of("ff(72)", "x -> dense(100, bias = false)")
    x = normal(70, 72)
    weights = nnc.compile(source, name="reference").run({"x": np.eye(72, dtype=np.float32)})
    model = nnc.compile(source, f"--precision={precision}", device="cuda")
    error = np.abs(model.run({"x": x}) - x.astype(np.float64) @ weights)
    bound = (2 * ROUNDOFF[precision] + 1e-5) * (np.abs(x) @ np.abs(weights))
    assert np.all(error <= bound)
    assert np.max(error / bound) > 0.02, "single precision would be closer"


MODELS = {
    "convolutions": (
        "rnn(24)",
        "x -> conv1d(40, 3, stride = 2, padding = same) -> tanh -> conv1d(20, 2)",
        normal(3, 41, 24),
    ),
    "attention": ("rnn(32)", "x -> attention(2, causal = true)", normal(2, 19, 32)),
    "gru": ("rnn(9)", "x -> gru(19)", normal(11, 5, 9)),
    "lstm_beyond_the_chip": ("rnn(8)", "x -> lstm(170)", normal(3, 3, 8)),
}


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        ("convolutions", "f16"),
        ("attention", "bf16"),
        ("gru", "bf16"),
        ("gru", "tf32"),
        ("lstm_beyond_the_chip", "f16"),
    ],
)
def test_every_product_and_gradient_is_on_tensor_cores(nnc, name, precision):
    declaration, body, x = MODELS[name]
    flags = [f"--precision={precision}", "--no-stream"]
    compare(nnc, model_of(declaration, body), x, *flags, tolerance=4 * ROUNDOFF[precision])
    products = re.findall("(?:implicit GEMM|weights on chip).*", schedules(nnc, *flags))
    assert products
    assert [one for one in products if not one.endswith(f" in {precision}")] == []
    assert any("on chip" in one for one in products) == ("gru" in name or "lstm" in name)


def test_a_recurrence_is_the_same_without_the_instructions(nnc):
    declaration, body, x = MODELS["gru"]
    flags = ["--precision=bf16", "--no-stream"]
    new = nnc.compile(model_of(declaration, body), *flags, device="cuda").run({"x": x})
    nnc("model.nn", "-o", "old.so", "--target=cuda", "--arch=sm_75", *flags)
    command = ["run", "old.so", "--device=cuda", "--input=data.x.npy", "--output=old.npy"]
    nnc(*command, device="cuda")
    # Sums in another order can round the state the other way.
    np.testing.assert_allclose(np.load(nnc.folder / "old.npy"), new, atol=ROUNDOFF["bf16"] / 4)


@pytest.mark.parametrize("body", ["dense(16) -> tanh", "simple_rnn(16)"])
def test_an_operand_beyond_f16_gives_nan(nnc, body):
    source = model_of("rnn(16)", f"x -> {body}")
    x = normal(12, 2, 16)
    x[5, 0, 3] = 70_000
    y = nnc.compile(source, "--precision=f16", "--no-stream", device="cuda").run({"x": x})
    assert np.isnan(y[5, 0]).all()
    assert np.isfinite(np.delete(y, 5, axis=0)).all()


def test_a_classifier_trained_in_bf16_is_within_a_point_of_f32(nnc):
    source = """
        input x: ff(16)
        target label: ff(1, dtype = i32)
        output scores = x -> dense(32) -> relu -> dense(8)
        train cross_entropy(scores, label, logits = true) with adam(lr = 0.02)
    """
    x = normal(2000, 16)
    labels = np.argmax(np.tanh(x @ normal(16, 12) / 4) @ normal(12, 8), axis=1).astype(np.int32)
    accuracies = []
    for device in ["cpu", "cuda"]:
        model = nnc.compile(source, "--precision=bf16", device=device)
        weights = model.train({"x": x[:1000], "label": labels[:1000]}, "--epochs=6", "--batch=100")
        scores = model.run({"x": x[1000:]}, "--weights", weights)
        accuracies.append(np.mean(scores.argmax(axis=1) == labels[1000:]))
    assert " in bf16" in schedules(nnc, "--precision=bf16")
    assert accuracies[0] > 0.8
    assert abs(accuracies[1] - accuracies[0]) < 0.01


# ---- The machine code ----


@pytest.fixture(scope="session")
def nvdisasm():
    if path := shutil.which("nvdisasm"):
        return path
    files = importlib.metadata.files("nvidia-cuda-nvdisasm")  # scripts/test installs it
    return next(file.locate() for file in files if file.name == "nvdisasm")


def cubins(library):
    """Those that it embeds: ELF files for machine 190, which end with one of their two tables."""
    contents = library.read_bytes()
    for found in re.finditer(rb"\x7fELF.{14}\xbe\0", contents, re.DOTALL):
        image = contents[found.start() :]
        segments, sections, *sizes = struct.unpack_from("<QQ6x4H", image, 32)
        yield image[: max(segments + sizes[0] * sizes[1], sections + sizes[2] * sizes[3])]


def disassemble(nnc, nvdisasm, source, precision):
    """The machine code of the default architectures, by their names."""
    flags = ["--target=cuda", "--no-stream", f"--precision={precision}"]
    nnc(nnc.write("model.nn", source), "-o", "model.so", *flags)
    listings = {}
    for cubin in cubins(nnc.folder / "model.so"):
        listing = subprocess.check_output(
            [nvdisasm, "-c", nnc.write("model.cubin", cubin)], text=True
        )
        arch = re.search(r"sm_\d+", listing)[0]
        listings[arch] = listings.get(arch, "") + listing
    return listings


@pytest.mark.parametrize(
    ("precision", "wanted"),
    [
        ("f32", set()),
        ("tf32", {"HMMA.1688.F32.TF32"}),
        ("bf16", {"HMMA.16816.F32.BF16"}),
        ("f16", {"HMMA.16816.F32"}),
    ],
)
def test_the_disassembly_has_hmma(nnc, nvdisasm, precision, wanted):
    listings = disassemble(nnc, nvdisasm, model_of("rnn(64)", "x -> simple_rnn(64)"), precision)
    assert list(listings) == ["sm_80", "sm_90"]
    for listing in listings.values():
        assert set(re.findall(r"HMMA\S*", listing)) == wanted
        assert "LDGSTS" in listing or "HGMMA" in listing, "cp.async, unless wgmma takes the product"
