"""Training in f16: small gradients survive, and an overflow costs a step and nothing else."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from helpers import ROUNDOFF
from nnc import DivergedError, load

NET = """
    input x: ff(16, gradient = true)
    target t: ff(12)
    output y = x -> dense(24) -> tanh -> dense(12)
    train {loss} with adam(lr = 0.01, eps = 1e-12)
"""
RANDOM = np.random.default_rng(0)
X, T = (RANDOM.normal(size=(32, width)).astype(np.float32) for width in (16, 12))
FLAGS = ["--precision=f16"]


@pytest.fixture
def open_model(compile_model, device, request):
    if device == "cuda":
        request.getfixturevalue("driver")
    return lambda source: load(compile_model(source, *FLAGS).library, device=device)


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(actual[name], values, name)


def test_tiny_gradients_survive_and_are_read_unscaled(nnc, open_model):
    source = NET.format(loss="1e-5 * mse(y, t)")
    reference = load(nnc.compile(source, "-O0", name="reference").library)
    model = open_model(source)

    def errors():
        pairs = [[one.gradient(X, T)[1]["x.gradient"] for one in (model, reference)]]
        pairs += [[m.get(f"{n}.gradient") for m in (model, reference)] for n in model.state_dict()]
        return [np.linalg.norm(ours - exact) / np.linalg.norm(exact) for ours, exact in pairs]

    assert max(errors()) < 4 * ROUNDOFF["f16"]
    if model.device == "cuda":
        model.set("training.loss_scale", 1)
        assert max(errors()) > 0.1, "without a scale they would vanish"


def test_the_scale_follows_the_overflows(open_model):
    model = open_model(NET.format(loss="mse(y, t)"))

    def counters():
        return [model.get(f"training.{name}") for name in ("step", "skipped", "loss_scale")]

    start = model.state_dict()
    model.gradient(X, T)
    model.set("y.1.bias.gradient", [0] * 11 + [np.inf])
    model.update()
    assert counters() == [1, 1, 2048]
    assert_same(model.state_dict(), start)

    model.train_step(X, T)
    change = np.abs(model.get("y.1.bias") - start["y.1.bias"])
    np.testing.assert_allclose(change, 0.01, rtol=1e-4, err_msg="this is Adam's first update")

    for step, skipped, scale in [(15, 1, 2048), (15, 0, 4096), (16, 0, 4096), (1023, 1, 8192)]:
        model.set("training.step", step)
        model.set("training.skipped", skipped)
        model.train_step(X, T)
        assert counters() == [step + 1, skipped, scale]


def test_a_gradient_that_no_scale_cures_diverges(nnc, open_model, device):
    model = open_model(NET.format(loss="mse(y, t) + mean(sqrt(abs(y - y)) * y)"))
    start = model.state_dict()
    with pytest.raises(DivergedError, match=r"'y.0.weight' is not finite at step 25"):
        for _ in range(25):
            model.train_step(X, T)
    assert_same(model.state_dict(), start)
    assert model.get("training.loss_scale") == 4096

    data = [f"--data={name}={nnc.write(f'{name}.npy', a)}" for name, a in [("x", X), ("t", T)]]
    command = ["train", "model.so", f"--device={device}", *data, "--batch=2", "-o", "weights"]
    assert "'y.0.weight' is not finite at step 25" in nnc.error(*command, device=device)


@pytest.mark.parametrize("members", [0, 16])
@pytest.mark.slow_on_cuda
def test_a_run_with_overflows_learns_says_so_and_resumes_exactly(nnc, cuda, members):
    source = NET.format(loss="3000 * mse(y, t)").replace(", gradient = true", "")
    data = {"x": X, "t": T}
    if members:
        source += f"ensemble {members}"
        data = {name: np.stack([array] * members) for name, array in data.items()}
    model = nnc.compile(source, *FLAGS, device="cuda")
    flags = [*model.bind("--data", data), "--batch", 16]
    done = model.command("train", *flags, "--epochs", 4, "-o", "whole")
    model.command("train", *flags, "--epochs", 1, "-o", "part")
    model.command("train", *flags, "--epochs", 4, "--resume", "part", "-o", "rest")
    whole, part = load_file(nnc.folder / "whole"), load_file(nnc.folder / "part")
    assert_same(load_file(nnc.folder / "rest"), whole)
    skipped = whole["training.skipped"]
    assert np.all(skipped > part["training.skipped"]) and np.all(skipped < 8)
    assert np.all(whole["training.loss_scale"] == 4096 / 2.0**skipped)
    assert np.all(whole["y.1.bias"] != part["y.1.bias"])
    assert f"{skipped.max()} steps overflowed f16" in done.stderr


def test_a_full_batch_optimizer_takes_tf32_instead(nnc):
    source = NET.format(loss="mse(y, t)").replace("adam(lr = 0.01, eps = 1e-12)", "scg()")
    path = nnc.write("model.nn", source.replace(", gradient = true", ""))
    plan = nnc(path, "--emit=cuda", *FLAGS).stdout
    training = [kernel for kernel in plan.split("__global__") if " step" in kernel.split("\n")[0]]
    assert " in tf32" in "".join(training)
    assert " in f16" not in "".join(training)
