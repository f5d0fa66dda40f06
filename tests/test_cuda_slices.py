"""Wide recurrences, whose blocks share the units. The simulator fails on any race between them."""

import json
import re

import pytest
from test_cuda_schedules import assert_close, compare, normal

pytestmark = pytest.mark.usefixtures("cuda")


def scanned(*lines):
    body = "\n".join(lines)
    return f"def cell(x) {{\nstate h: ff(400)\n{body}\nreturn h'\n}}\noutput y = x -> scan(cell)"


# The model, and the barriers between blocks in a step of its forward and its backward loop.
CELLS = {
    "lstm": ("output y = x -> lstm(204) -> last_step", 1, 1),
    "gru": ("output y = x -> gru(264)", 1, 1),
    "state_after_the_input": (scanned("h' = concat(x, h) -> dense(400) -> tanh"), 2, 2),
    "two_products": (
        scanned("r = sigmoid(dense(x, 400) + dense(h, 400))", "h' = tanh(dense(r * h, 400) + r)"),
        2,
        2,
    ),
    "units_that_read_others": (
        scanned(
            "g = dense(x, 800) + dense(h, 800)",
            "p[b, i: 400] = g[b, i] * g[b, 799 - i]",
            "h' = tanh(p)",
        ),
        2,
        1,
    ),
}


def model_of(name):
    return f"input x: rnn(5)\n{CELLS[name][0]}"


def schedules(nnc, source, *flags):
    nnc.write("wide.nn", source)
    command = ["plan", "wide.nn", "--device=cuda", "--json", *flags]
    plan = json.loads(nnc(*command, env={"NNC_NVRTC": "none"}).stdout)
    return plan["launch_count"], " | ".join(launch["schedule"] for launch in plan["launches"])


@pytest.mark.parametrize("name", CELLS)
def test_barriers_in_a_step(nnc, name):
    nnc.write("wide.nn", model_of(name) + "\ntrain mean(y * y) with sgd(lr = 1)")
    text = nnc("wide.nn", "--emit=cuda", "--arch=sm_80").stdout
    kernels = dict(re.findall(r"\) (\w+_sliced_\w+)\(\n(.*?)\n}\n", text, re.DOTALL))
    counts = [kernel.count("wait_for_slices") for kernel in kernels.values()]
    assert (counts[0], counts[-1]) == CELLS[name][1:]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "lstm")) for name in CELLS]
)
@pytest.mark.slow
def test_no_block_races(nnc, name):
    source = model_of(name)
    assert "slices" in schedules(nnc, source, "--arch=sm_80", "--batch=2")[1]
    compare(nnc, source, normal(2, 4, 5), "--arch=sm_80", "--no-stream")


@pytest.mark.slow
def test_groups_of_several_samples_on_tensor_cores(nnc):
    source, flags = "input x: rnn(5)\noutput y = x -> lstm(256)", ["--precision=tf32"]
    assert "slices" in schedules(nnc, source, *flags, "--batch=37")[1]
    compare(nnc, source, normal(37, 3, 5), *flags, "--no-stream", tolerance=5e-3)


@pytest.mark.slow
def test_a_gpu_with_too_few_processors_launches_each_step(nnc, simulator, monkeypatch):
    source, flags = "input x: rnn(2)\noutput y = x -> lstm(1280)", ["--no-stream", "--no-train"]
    slices = int(re.search(r"(\d+) slices", schedules(nnc, source, "--batch=1")[1])[1])
    assert 82 < slices <= 132
    x = {"x": normal(1, 2, 2)}
    expected = nnc.compile(source, "-O0", *flags, name="reference").run(x)
    model = nnc.compile(source, "--arch=sm_86,sm_90", *flags, device="cuda")
    monkeypatch.setenv("NNC_GPUSIM_REPORT", str(nnc.folder / "report.json"))
    for card, cooperative in [("sm_86", 0), ("sm_90", 1)]:
        monkeypatch.setenv("NNC_GPUSIM_ARCH", card)
        assert_close(model.run(x), expected, 2e-5)
        launches = json.loads((nnc.folder / "report.json").read_text())["launches"]
        assert sum(launch["cooperative"] for launch in launches) == cooperative


def test_the_plan_has_one_launch_until_the_batch_fills_the_gpu(nnc):
    source = "input x: rnn(32)\noutput y = x -> lstm(384)"
    count, text = schedules(nnc, source, "--batch=64", "--time=100")
    assert count == 3
    assert "slices" in text
    count, text = schedules(nnc, source, "--batch=8192", "--time=100")
    assert count > 200
    assert "slices" not in text


@pytest.mark.parametrize(
    ("cell", "flags"),
    [
        ("output y = x -> lstm(128)", []),  # one block is quicker
        ("output y = x -> lstm(509)", []),  # no equal slices
        ("output y = x -> lstm(384)", ["--arch=sm_75"]),
        (scanned("h' = layernorm(dense(x, 400) + dense(h, 400))"), []),
    ],
)
def test_what_is_not_sliced(nnc, cell, flags):
    assert "slices" not in schedules(nnc, f"input x: rnn(5)\n{cell}", *flags)[1]
