"""Tiles with halos, and tiles that grow with the call, against the CPU's unoptimised code."""

import json

import pytest
from test_cuda_schedules import assert_close, compare, model_of, normal

from helpers import ROOT

pytestmark = pytest.mark.usefixtures("cuda")


def plan(nnc, model, *flags):
    flags = ["--device=cuda", "--arch=sm_80", "--json", *flags]
    return json.loads(nnc("plan", model, *flags, env={"NNC_NVRTC": "none"}).stdout)["launches"]


def has_halos(launches):
    return any("halos" in launch["schedule"] for launch in launches)


# The input's type, the output, and the shapes to run it on.
CHAINS = {
    "valid_and_strided": (
        "rnn(8)",
        "x -> conv1d(16, 4) -> tanh -> conv1d(16, 3, stride = 3) -> conv1d(12, 2)",
        [(2, 9, 8), (3, 71, 8)],
    ),
    "padded_and_dilated": (
        "rnn(8)",
        "x -> conv1d(16, 3, padding = causal) -> elu -> conv1d(16, 3, padding = same, dilation = 2)"
        " -> maxpool1d(3, stride = 2, padding = 1)",
        [(1, 1, 8), (2, 54, 8), (40, 61, 8)],
    ),
    "image_of_any_width": (
        "cnn(4)",
        "x -> conv2d(8, 3, padding = same) -> relu -> conv2d(8, 3, padding = same)",
        [(2, 4, 13, 9)],
    ),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_with_halos(nnc, name):
    declaration, body, shapes = CHAINS[name]
    reference = nnc.compile(model_of(declaration, body), "-O0", name="reference")
    model = nnc.compile(model_of(declaration, body), "--no-stream", device="cuda")
    assert has_halos(plan(nnc, "model.nn"))
    for shape in shapes:
        assert_close(model.run({"x": normal(*shape)}), reference.run({"x": normal(*shape)}), 2e-5)


def test_branches_and_a_result_that_is_also_an_output(nnc):
    source = """
        input x: rnn(8)
        output inner = x -> conv1d(16, 3, padding = same) -> tanh
        wide = inner -> conv1d(8, 5, padding = same)
        output y = concat(wide, inner -> conv1d(8, 2, padding = causal)) -> conv1d(8, 3)
    """
    x, outputs = {"x": normal(2, 45, 8)}, ["inner", "y"]
    expected = nnc.compile(source, "-O0", name="reference").run(x, outputs=outputs)
    for name, value in nnc.compile(source, device="cuda").run(x, outputs=outputs).items():
        assert_close(value, expected[name], 2e-5, name)
    launches = plan(nnc, "model.nn")
    assert has_halos(launches)
    assert len(launches) == 1


@pytest.mark.slow
def test_training_with_halos(nnc):
    body = "x -> conv1d(16, 3, padding = causal) -> tanh -> conv1d(16, 3, padding = same)"
    source = model_of("rnn(32)", f"{body} -> tanh -> conv1d(8, 3)")
    compare(nnc, source, normal(3, 75, 32), "--no-stream")
    assert has_halos(plan(nnc, "model.nn", "--train"))


def test_a_large_batch_makes_tiles_taller_and_not_more(nnc):
    compare(nnc, model_of("ff(6)", "x -> dense(12) -> tanh -> dense(3)"), normal(5003, 6))
    grids = [plan(nnc, "model.nn", "--train", "--batch", n)[0]["grid"] for n in (500, 5003)]
    assert grids[0] < grids[1] < 5 * grids[0]


def test_one_sample_spreads_its_convolutions_over_blocks(nnc):
    for launch in plan(nnc, ROOT / "bench/models/stem.nn", "--batch", 1):
        assert launch["grid"] >= 16 or launch["flops"] < 50_000
