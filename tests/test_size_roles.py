"""What a run-time size counts and which values it expects, apart from what it is called."""

import json
import re

import numpy as np
import onnx_graphs
import pytest

from helpers import ROOT

MODELS = ROOT / "bench/models"
WIDE = """
    input x: rnn(256)
    output y = x -> dense(512) -> relu -> dense(256)
"""
DECODER = """
    input x: rnn(256)
    output y = x -> attention(heads = 4, causal = true) -> dense(1024) -> relu -> dense(256)
"""


def declarations(nnc, path, *flags):
    text = nnc(path, "--dump-ir=lower", *flags).stdout
    return re.findall(r"^size (.*)", text, flags=re.MULTILINE)


def plan(nnc, path, *flags, device="cuda"):
    """The launches, without what only the assembler knows."""
    done = nnc("plan", path, "--device", device, "--json", *flags, env={"NNC_NVRTC": "absent"})
    keys = ["name", "schedule", "grid", "modelled_us"]
    return [[launch.get(key) for key in keys] for launch in json.loads(done.stdout)["launches"]]


def written_out(nnc, model, batch, time):
    """The model's IR with these names for its sizes, and nothing said about their roles."""
    text = nnc(MODELS / model, "--dump-ir=lower", "--no-train").stdout
    text = re.sub(r"\bbatch\b", batch, re.sub(r"\btime\b", time, text))
    return nnc.write(f"{batch}.ir", re.sub(r" counts \w+", "", text))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(("model", "flags"), [("mlp.nn", []), ("stem.nn", ["--stream", 4])])
def test_renamed_sizes_get_the_same_plan_and_stream(nnc, model, flags, device):
    renamed = written_out(nnc, model, "n_size", "sequence_length")
    swapped = written_out(nnc, model, "a_time", "a_batch")
    for call in ["--batch", 4096], flags:
        original = plan(nnc, MODELS / model, *call, device=device)
        assert plan(nnc, renamed, *call, device=device) == original
        assert plan(nnc, swapped, *call, device=device) == original


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        (
            "(float[N, 4, L] x) => (y) { y = Conv <pads = [2, 0]> (x, line) }",
            ["n_size counts samples", "l_size counts steps"],
        ),
        (
            "(float[1, 4, L] x) => (y) { y = Conv <pads = [2, 0]> (x, line) }",
            ["l_size counts steps"],
        ),
        (
            "(float[N, 4, H, W] x) => (y) { y = Conv (x, square) }",
            ["n_size counts samples", "h_size counts elements", "w_size counts elements"],
        ),
        (
            "(float[L, N, 4] x) => (y) { y = RNN <hidden_size = 4> (x, cell, cell) }",
            ["l_size counts steps", "n_size counts samples"],
        ),
    ],
    ids=["sequences", "one sequence", "images", "time first"],
)
def test_roles_follow_from_use(nnc, graph, expected):
    shapes = {"line": (4, 4, 3), "square": (4, 4, 3, 3), "cell": (1, 4, 4)}
    weights = {name: onnx_graphs.normal(*shape) for name, shape in shapes.items()}
    path = onnx_graphs.save(nnc, onnx_graphs.parse(graph, **weights))
    assert declarations(nnc, path) == expected


def test_an_onnx_model_streams_and_is_timed_by_its_roles(nnc):
    graph = "(float[N, 4, sequence_length] x) => (y) { y = Conv <pads = [2, 0]> (x, w) }"
    source = onnx_graphs.parse(graph, w=onnx_graphs.normal(5, 4, 3))
    model = nnc.compile(onnx_graphs.save(nnc, source), "--expect", "N=2..8")
    inputs = {"x": onnx_graphs.normal(2, 4, 9)}
    wanted = onnx_graphs.evaluate(source, inputs)["y"]
    np.testing.assert_allclose(model.run(inputs, "--stream", 2), wanted, rtol=1e-5, atol=1e-5)
    timed = model.command("bench", "--time", 7, "--seconds", 0.001, "--json").stdout
    assert json.loads(timed)["sizes"] == {"n_size": 4, "sequence_length": 7}


def test_expectations_print_and_parse_back(nnc):
    flags = ["--expect", "batch=64,time=16..1024"]
    expected = ["batch counts samples expect 64", "time counts steps expect 16 to 1024"]
    assert declarations(nnc, MODELS / "stem.nn", *flags) == expected
    text = nnc(MODELS / "stem.nn", "--emit", "ir", *flags).stdout
    assert nnc(nnc.write("stem.ir", text), "--emit", "ir").stdout.startswith(text[:200])


def test_a_model_is_quicker_at_the_sizes_that_it_expects(nnc):
    path = nnc.write("wide.nn", WIDE)
    general = plan(nnc, path, "--batch", 1, "--time", 2)
    expecting = plan(nnc, path, "--expect", "batch=1,time=2")
    assert sum(launch[-1] for launch in expecting) < 0.9 * sum(launch[-1] for launch in general)


def test_other_sizes_than_those_expected_work(nnc, compile_model):
    x = np.random.default_rng(0).normal(size=(3, 21, 483)).astype(np.float32)
    flags = [MODELS / "stem.nn", "--no-train", "--no-stream"]
    wanted = nnc.compile(*flags, "-O0", name="plain").run({"signal": x})
    expecting = compile_model(*flags, "--expect", "batch=1,time=1")
    np.testing.assert_allclose(expecting.run({"signal": x}), wanted, rtol=1e-5, atol=1e-6)


def test_a_prompt_is_scheduled_as_a_run_is(nnc):
    path = nnc.write("decoder.nn", DECODER)
    for steps in 16, 1024:
        prompt, run = (plan(nnc, path, flag, steps)[-1] for flag in ["--stream", "--time"])
        assert prompt[1:] == run[1:]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("batch=0", "--expect takes NAME=N or NAME=LOW..HIGH"),
        ("batch=8..2", "--expect takes NAME=N or NAME=LOW..HIGH"),
        ("batch", "--expect takes NAME=N or NAME=LOW..HIGH"),
        ("time=8", "no run-time size called 'time'"),
        ("bach=8", "did you mean 'batch'"),
    ],
)
def test_a_wrong_expectation_is_explained(nnc, setting, message):
    assert message in nnc.error("plan", MODELS / "mlp.nn", "--expect", setting, status=2)
