"""What `nnc plan` says of a call is what the simulated driver sees."""

import json

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("simulator")

CONVOLUTIONS = """
    input x: rnn(20)
    trunk = x -> conv1d(24, 3, stride = 2, padding = causal) -> conv1d(16, 3, padding = same)
    output y = concat(trunk -> maxpool1d(2), trunk -> conv1d(8, 2, stride = 2)) -> global_avgpool
"""

DENSE = """
    input  x: ff(24)
    target t: ff(8)
    output y = x -> dense(32) -> tanh -> dense(8)
    train mse(y, t) with adam()
"""


def planned(nnc, *flags):
    return json.loads(
        nnc("plan", "model.nn", "--device=cuda", "--arch=sm_80", "--json", *flags).stdout
    )


def simulated(model, command, *arguments):
    settings = {"NNC_GPUSIM_REPORT": "report.json", "NNC_GPUSIM_ARCH": "sm_80"}
    model.command(command, *arguments, env=settings)
    return json.loads((model.nnc.folder / "report.json").read_text())["launches"]


def assert_same_launches(plan, launches):
    """Returns the bytes that each launch was said to move, with those it loaded and stored."""
    expected = [launch for launch in plan["launches"] for _ in range(launch["repeats"])]
    assert plan["launch_count"] == len(expected) == len(launches)
    traffic = []
    for said, seen in zip(expected, launches, strict=True):
        assert seen["grid"] == [said["grid"], 1, 1]
        assert seen["block"] == [said["threads"], 1, 1]
        assert seen["shared_bytes"] == said["shared_bytes"]
        assert seen["registers"] == said["registers"]
        moved = [seen[way]["unique_bytes"] for way in ("global_loads", "global_stores")]
        traffic.append((said["bytes"], *moved))
    return traffic


def inference(nnc, model, shape, *flags):
    plan = planned(nnc, "--batch", shape[0], *flags)
    launches = simulated(model, "run", *model.bind("--input", {"x": np.ones(shape)}))
    return plan, assert_same_launches(plan, launches[plan["prepare_launch_count"] :])


def test_fused_convolutions(nnc):
    model = nnc.compile(CONVOLUTIONS, "--no-stream", device="cuda")
    _, traffic = inference(nnc, model, (5, 44, 20), "--time", 44)
    for said, loaded, stored in traffic:
        assert max(loaded, stored) <= said <= loaded + stored


def test_the_variant_that_each_batch_takes(nnc):
    source = """
        input x: rnn(64)
        output y = x -> conv1d(64, 3, padding = causal) -> conv1d(96, 3, padding = causal)
    """
    model = nnc.compile(source, "--no-stream", device="cuda")
    schedules = set()
    for batch in (1, 24):
        plan, [(said, loaded, stored)] = inference(nnc, model, (batch, 128, 64))
        assert said == loaded + stored
        schedules.add(plan["launches"][0]["schedule"])
    assert len(schedules) == 2


def test_a_training_step(nnc):
    model = nnc.compile(DENSE, device="cuda")
    plan = planned(nnc, "--train", "--batch", 75)
    data = model.bind("--data", {"x": np.ones((75, 24)), "t": np.ones((75, 8))})
    launches = simulated(model, "train", *data, "--epochs", 1, "--batch", 75, "-o", "weights")
    step = [one for one in launches if one["name"].startswith(("gradient", "update", "step"))]
    # What is both read and written, as the optimizer's state is, counts once in the plan.
    for said, loaded, stored in assert_same_launches(plan, step):
        assert max(loaded, stored) <= said <= loaded + stored


def test_the_time_is_labelled_as_modelled(nnc):
    nnc.write("model.nn", DENSE)
    without_nvrtc = {"env": {"NNC_NVRTC": "none"}}
    command = ["plan", "model.nn", "--train", "--device"]
    small, large = (
        json.loads(nnc(*command, "cuda", "--json", "--batch", batch, **without_nvrtc).stdout)
        for batch in (8, 100_000)
    )
    assert 1.3 * small["launch_count"] < small["modelled_us"] < large["modelled_us"]
    assert large["modelled_us"] == pytest.approx(
        sum(one["modelled_us"] for one in large["launches"])
    )
    lines = nnc(*command, "cuda", **without_nvrtc).stdout.splitlines()
    assert {"modelled" in line for line in lines if "µs" in line} == {True}
    assert "µs" not in nnc(*command, "cpu").stdout


@pytest.mark.parametrize(
    ("body", "batch", "flags", "unit", "microseconds"),
    [
        ("relu(x)", 1, [], "launch", 1.3),
        ("relu(x)", 1024, [], "L2 cache", 8 * 1024 * 4096 / 5.5e6),
        ("relu(x)", 4096, [], "device memory", 8 * 4096**2 / 3e6),
        ("x -> dense(4096)", 4096, ["--blas=off"], "ordinary arithmetic", 2 * 4096**3 / 59e6),
        ("x -> dense(4096)", 4096, ["--precision=tf32"], "tensor cores", 2 * 4096**3 / 402e6),
    ],
)
def test_the_floor_names_its_unit(nnc, body, batch, flags, unit, microseconds):
    nnc.write("model.nn", f"input x: ff(4096)\noutput y = {body}")
    command = ["plan", "model.nn", "--device=cuda", "--json", "--batch", batch, *flags]
    (launch,) = json.loads(nnc(*command, env={"NNC_NVRTC": "none"}).stdout)["launches"]
    assert launch["floor_unit"] == unit
    assert launch["modelled_us"] > launch["floor_us"] == pytest.approx(microseconds, rel=0.02)


def test_hopper_keeps_more_weights_on_chip(nnc):
    nnc.write("model.nn", "input x: rnn(8)\noutput y = x -> lstm(157)")  # no slices
    command = ["plan", "model.nn", "--device=cuda", "--json", "--batch=8", "--time=8", "--arch"]
    most = {}
    for archs in ("sm_80", "sm_75,sm_80", "sm_80,sm_90"):
        launches = json.loads(nnc(*command, archs, env={"NNC_NVRTC": "none"}).stdout)["launches"]
        most[archs] = max(launch["shared_bytes"] for launch in launches) / 1024
    assert 64 < most["sm_75,sm_80"] == most["sm_80"] <= 99 < most["sm_80,sm_90"] <= 227
