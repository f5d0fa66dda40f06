"""Narrow layers chained in registers, at sizes that fit no square, against the CPU's plain code."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file
from test_cuda_direct import assert_same_step, sparse
from test_cuda_schedules import normal, read_weights, tokens

from helpers import ROOT, ROUNDOFF

pytestmark = pytest.mark.usefixtures("cuda")

MLP = ROOT / "bench/models/mlp.nn"


def plan(nnc, model, *flags):
    command = ["plan", model, "--device=cuda", "--json", *flags]
    return json.loads(nnc(*command, env={"NNC_NVRTC": "none"}).stdout)


def assert_one_chain(nnc, *flags):
    """Both in inference and in training, it has all the products."""
    for call in [[], ["--train"]]:
        launches = plan(nnc, "model.nn", "--arch=sm_80", *flags, *call)["launches"]
        schedules = [launch["schedule"] for launch in launches]
        assert sum("warp chain in" in one for one in schedules) == 1, schedules
        assert not any("GEMM" in one for one in schedules), schedules


def whole_numbers(nnc, widths, precision):
    """A relu network whose weights are mostly zeros and otherwise ±1, so that nothing rounds."""
    lines = [f"input x: ff({widths[0]})", f"target t: ff({widths[-1]})", "h0 = x"]
    weights = {}
    for number, (terms, width) in enumerate(zip(widths, widths[1:], strict=False), 1):
        lines.append(f"h{number} = h{number - 1} -> dense({width})")
        lines[-1] += " -> relu" * (number < len(widths) - 1)
        weights[f"h{number}.weight"] = sparse((width, terms), min(0.7, 3 / min(terms, 2 * width)))
        weights[f"h{number}.bias"] = sparse((width,), 0.5)
    lines += [f"output y = h{len(widths) - 1}", "train sum(y * t) with sgd(lr = 1)"]
    save_file(weights, nnc.folder / "start.safetensors")
    source, start = "\n".join(lines), ["--weights", "start.safetensors"]
    return (
        nnc.compile(source, "-O0", *start, name="reference"),
        nnc.compile(source, *start, "--arch=sm_80", f"--precision={precision}", device="cuda"),
    )


@pytest.mark.parametrize(
    ("widths", "precision", "batch"),
    [
        ((37, 50, 20, 9), "bf16", 301),
        pytest.param((3, 40, 24, 5), "bf16", 130, marks=pytest.mark.slow),
        pytest.param((1, 33, 80, 1), "bf16", 17, marks=pytest.mark.slow),
        pytest.param((21, 48, 34, 8), "tf32", 301, marks=pytest.mark.slow),
        pytest.param((64, 64, 64, 64, 16), "bf16", 1, marks=pytest.mark.slow),
        pytest.param((64, 64, 64, 64, 16), "tf32", 147, marks=pytest.mark.slow),
    ],
)
def test_layers_and_their_gradients_are_exact(nnc, widths, precision, batch):
    reference, model = whole_numbers(nnc, widths, precision)
    assert_one_chain(nnc, f"--precision={precision}")
    x = {"x": sparse((batch, widths[0]), 0.7)}
    expected = reference.run(x)
    assert np.count_nonzero(expected) > expected.size / 4
    np.testing.assert_array_equal(model.run(x), expected)
    assert_same_step(reference, model, x | {"t": sparse((batch, widths[-1]), 0.6)})


@pytest.mark.slow
def test_a_warp_takes_several_strips(nnc):
    batch = 140_003
    reference, model = whole_numbers(nnc, (9, 16, 8), "bf16")
    for call in [[], ["--train"]]:
        flags = ["--arch=sm_80", "--precision=bf16", "--batch", batch, *call]
        first = plan(nnc, "model.nn", *flags)["launches"][0]
        assert "warp chain" in first["schedule"]
        assert first["grid"] < batch / 256
    x = {"x": sparse((batch, 9), 0.7)}
    np.testing.assert_array_equal(model.run(x), reference.run(x))
    assert_same_step(reference, model, x | {"t": sparse((batch, 8), 0.6)})


def assert_near(actual, expected, precision, name):
    error = np.linalg.norm(actual - expected)
    assert error <= 4 * ROUNDOFF[precision] * np.linalg.norm(expected), name


FEATURES, CLASSES = "input x: ff(27)", "target t: ff(1, dtype = i32)"
# The precision, the model with its loss, and its data.
EPILOGUES = {
    "classes": (
        "f16",
        f"""{FEATURES}\n{CLASSES}
        output y = x -> dense(40) -> tanh -> dropout(0.25) -> dense(21)
        train cross_entropy(y, t, logits = true)""",
        {"x": normal(150, 27), "t": tokens(21, 150, 1)},
    ),
    "few_classes": (
        "bf16",
        f"""{FEATURES}\n{CLASSES}
        output y = x -> dense(32) -> gelu -> dense(3) -> softmax
        train cross_entropy(y, t)""",
        {"x": normal(150, 27), "t": tokens(3, 150, 1)},
    ),
    "norm_and_residual": (
        "tf32",
        f"""{FEATURES}\ntarget t: ff(12)
        h = x -> dense(30)
        output y = (h + (h -> layernorm -> dense(30) -> tanh)) -> dense(12) -> softmax
        train mse(y, t)""",
        {"x": normal(150, 27), "t": normal(150, 12)},
    ),
    "sequences": (
        "bf16",
        """input x: rnn(20)\ntarget t: rnn(10)
        output y = x -> dense(24) -> tanh -> dense(10)
        train mse(y, t)""",
        {"x": normal(3, 141, 20), "t": normal(3, 141, 10)},
    ),
}


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name != "classes")) for name in EPILOGUES],
)
def test_epilogues_and_losses(nnc, name):
    precision, source, data = EPILOGUES[name]
    source += " with sgd(lr = 1)"
    flag = f"--precision={precision}"
    reference = nnc.compile(source, "-O0", "--no-stream", name="reference")
    model = nnc.compile(source, "--arch=sm_80", "--no-stream", flag, device="cuda")
    assert_one_chain(nnc, flag)
    x = {"x": data["x"]}
    assert_near(model.run(x), reference.run(x), precision, "y")

    step = ["--epochs", 1, "--batch", len(data["x"]), "--no-shuffle"]
    before = read_weights(reference.train(data, *step, "--lr", 1e-20, output="before.safetensors"))
    expected = read_weights(reference.train(data, *step, output="expected.safetensors"))
    actual = read_weights(model.train(data, *step))
    for key, start in before.items():
        if key.endswith((".weight", ".bias")):
            assert_near(actual[key] - start, expected[key] - start, precision, key)


def test_a_gate_reads_slices_of_a_result(nnc):
    source = f"""{FEATURES}
        g = x -> dense(52)
        output y = (slice(g, 0, 20) * sigmoid(slice(g, 32, 52))) -> dense(11)"""
    flags = ["--arch=sm_80", "--precision=f16"]
    reference = nnc.compile(source, "-O0", name="reference")
    model = nnc.compile(source, *flags, device="cuda")
    (launch,) = plan(nnc, "model.nn", *flags)["launches"]
    assert "warp chain" in launch["schedule"]
    x = {"x": normal(50, 27)}
    assert_near(model.run(x), reference.run(x), "f16", "y")

    x["x"][7, 3] = 1e6  # beyond f16, which must show in that sample and in no other
    assert np.isnan(model.run(x)).any(axis=1).nonzero()[0].tolist() == [7]


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_partial_sums_do_not_grow_with_the_batch(nnc, precision):
    flags = [f"--precision={precision}", "--train", "--batch"]
    assert plan(nnc, MLP, *flags, 4096)["workspace_bytes"] < 2e6
    assert plan(nnc, MLP, *flags, 1 << 22)["workspace_bytes"] < 8e6


def test_a_deep_network_is_cut_into_chains(nnc):
    model = ROOT / "bench/models/deep_mlp.nn"
    launches = plan(nnc, model, "-Ddepth=30", "--precision=bf16")["launches"]
    assert [launch["schedule"] for launch in launches] == ["warp chain in bf16"] * 3


@pytest.mark.parametrize("flags", [["--precision=f32"], ["--precision=bf16", "--arch=sm_75,sm_80"]])
def test_it_needs_tensor_cores_on_every_gpu(nnc, flags):
    assert "warp chain" not in plan(nnc, MLP, *flags)["launches"][0]["schedule"]


@pytest.mark.slow
def test_its_plan_reads_back_and_runs_in_any_family(nnc):
    """IR is compiled in f32, so the same loop over strips then goes stage by stage."""
    reference, _ = whole_numbers(nnc, (9, 20, 12), "bf16")
    flags = ["--target=cuda", "--arch=sm_80", "--dump-ir=group"]
    dumped = nnc("model.nn", "--precision=bf16", *flags).stdout
    assert "loop block < " in dumped
    path = nnc.write("strips.ir", dumped)
    assert nnc(path, *flags).stdout.partition("\nplan")[2] == dumped.partition("\nplan")[2]
    assert "warp chain" not in nnc(path, "--emit=cuda").stdout
    model = nnc.compile(path, "--weights", "start.safetensors", device="cuda")
    assert_same_step(reference, model, {"x": sparse((150, 9), 0.7), "t": sparse((150, 12), 0.6)})
