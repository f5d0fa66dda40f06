"""Small members are each taken through a whole step by one block or worker."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from helpers import ROOT

MEMBERS = 16


def plan(nnc, model, *flags):
    return json.loads(nnc("plan", model, "--train", "--batch", 500, "--json", *flags).stdout)


def curve_fitter(members, hidden=10):
    source = (ROOT / "bench/models/ensemble.nn").read_text()
    assert "ensemble 1000" in source
    return source.replace("ensemble 1000", f"ensemble {members}").replace("(10)", f"({hidden})")


@pytest.mark.parametrize(("flags", "packed_bytes"), [("--device=cuda", 0), ("--device=cpu", 512)])
@pytest.mark.slow
def test_the_size_of_a_member_decides(nnc, flags, packed_bytes):
    """Some processors pack a member's first layer, into 8 rows of 16."""
    for members in (1000, 10000):
        small = plan(nnc, nnc.write("small.nn", curve_fitter(members)), flags)
        assert (small["launch_count"], small["launches"][0]["grid"]) == (1, members)
        assert small["workspace_bytes"] in (0, members * packed_bytes)
    large = plan(nnc, nnc.write("large.nn", curve_fitter(8, hidden=1000)), flags)
    assert large["workspace_bytes"] > 8 * packed_bytes


@pytest.mark.usefixtures("simulator")
def test_an_epoch_is_one_launch_that_reads_the_data_once(nnc):
    model = nnc.compile(curve_fitter(MEMBERS), device="cuda")
    shape = (MEMBERS, 500)
    data = model.bind("--data", {"x": np.ones((*shape, 8)), "t": np.ones(shape)})
    report = {"NNC_GPUSIM_REPORT": "report.json"}
    model.command("train", *data, "--batch", 500, "--epochs", 1, "-o", "out", env=report)
    launches = json.loads((nnc.folder / "report.json").read_text())["launches"]
    (step,) = [launch for launch in launches if "step" in launch["name"]]
    moved = 32 * (step["global_loads"]["sectors"] + step["global_stores"]["sectors"])
    assert 18_000 <= moved / MEMBERS <= 25_000


@pytest.mark.parametrize(
    ("layers", "training"),
    [
        (
            "batchnorm -> tanh",
            "mse(y, t) + 0.1 * max(y) with adam(0.01, eps = 1e-3, clip_norm = 1)",
        ),
        ("tanh", "mse(y, t) with scg()"),
        ("tanh", "mse(y, t) with lm()"),
    ],
)
def test_blocks_of_samples_give_what_whole_batches_do(compile_model, nnc, layers, training):
    source = f"""
        ensemble {MEMBERS}
        input  x: ff(2, shared = true)
        target t: ff(1)
        output y = x * x -> dense(2) -> {layers} -> dense(1)
        train {training}
    """
    random = np.random.default_rng(8)
    x = random.normal(size=(530, 2))
    data = {"x": x, "t": np.sin(x[:, 0] ** 2) + 0.1 * random.normal(size=(MEMBERS, 530))}
    flags = ["--epochs", 2] + ["--batch", 530] * ("adam" in training)
    trained = load_file(compile_model(source, "--precision", "f64").train(data, *flags))
    plain = nnc.compile(source, "--precision", "f64", "-O0", name="plain")
    for name, value in load_file(plain.train(data, *flags, output="plain.safetensors")).items():
        np.testing.assert_allclose(trained[name], value, 1e-6, 1e-8, err_msg=name)


def test_an_output_that_later_layers_read_too(compile_model):
    model = compile_model("""
        ensemble 17
        input x: ff(8)
        output a = x -> log_softmax
        output b = a -> layernorm
    """)
    x = np.random.default_rng(0).normal(size=(17, 3, 8)).astype(np.float32)
    results = model.run({"x": x}, outputs=["a", "b"])
    a = x - np.log(np.exp(x).sum(-1, keepdims=True))
    b = (a - a.mean(-1, keepdims=True)) / np.sqrt(a.var(-1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(results["a"], a, atol=1e-5)
    np.testing.assert_allclose(results["b"], b, atol=1e-5)
