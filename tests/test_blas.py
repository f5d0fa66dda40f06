"""Large, plain matrix products go to cuBLAS, and to the generated kernels without it."""

import json
import os

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from helpers import cublas_skip_reason

pytestmark = [
    pytest.mark.usefixtures("cuda"),
    pytest.mark.skipif(bool(cublas_skip_reason()), reason=str(cublas_skip_reason())),
]
SIMULATED = "NNC_REAL_GPU" not in os.environ
RANDOM = np.random.default_rng(0)
DENSE = "input x: ff(2048)\noutput y = x -> dense(256) -> relu"


def plan(nnc, source, *flags):
    """Without NVRTC, which only counts registers."""
    arguments = ["plan", source, "--device", "cuda", "--json", *flags]
    return json.loads(nnc(*arguments, env={"NNC_NVRTC": "none"}).stdout)


def schedules(nnc, source, *flags):
    return " | ".join(launch["schedule"] for launch in plan(nnc, source, *flags)["launches"])


def watch(model, command, *arguments, **variables):
    """Runs the command, and returns the products that cuBLAS did. A real one does not say."""
    model.command(command, *arguments, env={"NNC_GPUSIM_REPORT": "report.json"} | variables)
    if not SIMULATED:
        return None
    report = json.loads((model.nnc.folder / "report.json").read_text())
    assert not any(report["leaked"].values())
    assert ("cublasCreate" in report["calls_by_name"]) == bool(report["products"])
    return report["products"]


def run(model, x, weights, **variables):
    save_file(weights, model.nnc.folder / "weights")
    arguments = [*model.bind("--input", {"x": x}), "--weights", "weights", "--output", "y.npy"]
    products = watch(model, "run", *arguments, "--batch", len(x), **variables)
    return np.load(model.nnc.folder / "y.npy"), products


def normal(*shape, dtype="f4"):
    return RANDOM.normal(size=shape).astype(dtype)


def test_the_plan_shows_where_cublas_is_used(nnc):
    source = nnc.write("dense.nn", DENSE)
    large = plan(nnc, source, "--batch", 4096)
    (launch,) = large["launches"]
    assert launch["schedule"] == "cuBLAS GEMM 256×4096×2048; in another launch, element-wise ×4"
    assert large["launch_count"] == 2
    without = plan(nnc, source, "--batch", 4096, "--blas", "off")
    assert without["launch_count"] == 1 and without["modelled_us"] > large["modelled_us"]
    assert "cuBLAS" not in schedules(nnc, source, "--batch", 64)
    assert "cuBLAS" not in schedules(nnc, source, "--batch", 4096, "-O0")
    assert "auto" in nnc.error(source, "--blas", "on", status=2)


@pytest.mark.parametrize(
    "layer",
    [
        "conv1d(512, kernel = 3)",  # its rows overlap
        "conv1d(512, kernel = 1, stride = 2)",  # batch and time are not one axis
        "dense(64)",
    ],
)
def test_what_is_not_a_large_plain_product_stays_generated(nnc, layer):
    source = nnc.write("model.nn", f"input x: rnn(512)\noutput y = x -> {layer}")
    assert "cuBLAS" not in schedules(nnc, source, "--batch", 4096, "--size", "time=9")


@pytest.mark.parametrize(
    ("precision", "roundoff"),
    [("f32", 2**-24), ("f64", 2**-53), ("tf32", 2**-11), ("bf16", 2**-8), ("f16", 2**-11)],
)
def test_each_precision_has_its_compute_type(nnc, precision, roundoff):
    model = nnc.compile(DENSE, "--precision", precision, "--arch", "sm_90", device="cuda")
    dtype = "f8" if precision == "f64" else "f4"
    x, weight, bias = (normal(*shape, dtype=dtype) for shape in [(512, 2048), (256, 2048), (256,)])
    x[5, 7] = np.nan
    y, products = run(model, x, {"y.weight": weight, "y.bias": bias})
    product = {"m": 256, "n": 512, "k": 2048, "count": 1, "arithmetic": precision}
    assert products in (None, [product | {"from_graph": True}])

    # Two rounded operands, and sums whose errors add like a random walk.
    error = np.abs(y - np.maximum(x.astype("f8") @ weight.T + bias, 0))
    bound = (2 * roundoff + np.sqrt(2048) * np.finfo(dtype).eps) * (np.abs(x) @ np.abs(weight.T))
    assert np.isnan(y[5]).all() and np.delete(error <= bound, 5, axis=0).all()


def test_generated_kernels_serve_small_sizes_and_a_machine_without_cublas(nnc):
    source = "input x: rnn(512)\noutput y = x -> conv1d(512, kernel = 1, groups = 2, bias = false)"
    model = nnc.compile(source, "--no-stream", device="cuda")
    x, weight = normal(16, 128, 512), normal(512, 256, 1) / 16
    halves = zip(np.split(x, 2, axis=2), np.split(weight[..., 0], 2), strict=True)
    expected = np.concatenate([data @ part.T for data, part in halves], axis=2)
    for samples, variables, counts in [(16, {}, [2]), (1, {}, []), (16, {"NNC_CUBLAS": "no"}, [])]:
        y, products = run(model, x[:samples], {"y.weight": weight}, **variables)
        np.testing.assert_allclose(y, expected[:samples], atol=2e-5)
        assert products is None or [product["count"] for product in products] == counts


@pytest.mark.slow
def test_training_takes_every_transposition(nnc):
    source = """
        input x: ff(512)
        target t: ff(1)
        a = x -> dense(640) -> tanh
        b = a -> dense(768) -> relu
        output y = b -> dense(1)
        train mse(y, t) with sgd(0.1)
    """
    data = {"x": normal(1024, 512), "t": normal(1024)}
    flags = ["--batch", 1024, "--epochs", 1]
    expected = load_file(nnc.compile(source).train(data, *flags))
    model = nnc.compile(source, device="cuda")
    products = watch(model, "train", *model.bind("--data", data), "-o", "gpu", *flags)
    # Two forward, one back to the first layer's result, and two for the weights.
    assert products is None or [product["k"] for product in products] == [512, 640, 768, 1024, 1024]
    for name, value in load_file(nnc.folder / "gpu").items():
        np.testing.assert_allclose(value, expected[name], atol=1e-6, err_msg=name)
