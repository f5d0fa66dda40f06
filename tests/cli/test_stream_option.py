"""--stream, in each command that takes it."""

import json

import numpy as np

CAUSAL = """
    input x: rnn(3)
    input gain: ff(1)
    output steps = x * gain -> conv1d(4, 3, stride = 2) -> gru(5)
    output last = steps -> last_step
"""
LOOKING_AHEAD = """
    input x: rnn(3)
    output memory = x -> lstm(4, bidirectional = true)
"""
RANDOM = np.random.default_rng(0)
DATA = {"x": RANDOM.normal(size=(2, 12, 3)), "gain": RANDOM.normal(size=2)}


def test_any_chunking_gives_the_whole_run(compile_model):
    model = compile_model(CAUSAL)
    whole = model.run(DATA, outputs=["steps", "last"])
    for chunk in (1, 5, 100):
        for name, result in model.run(DATA, "--stream", chunk, outputs=list(whole)).items():
            np.testing.assert_allclose(result, whole[name], atol=1e-6, strict=True)
    timed = json.loads(model.command("bench", "--stream", 1, "--seconds", 0.01, "--json").stdout)
    assert (timed["entry"], timed["sizes"]["time"]) == ("stream", 1)


def test_check_and_plan_know_of_streams(nnc):
    model = nnc.write("m.nn", CAUSAL)
    assert "It can stream" in nnc("check", model).stdout
    plan = json.loads(nnc("plan", model, "--stream", 4, "--json").stdout)
    assert {launch["function"] for launch in plan["launches"]} == {"stream"}
    assert plan["sizes"] == {"batch": 1, "time": 4}


def test_a_model_that_cannot_stream_is_refused_with_the_cause(nnc):
    model = nnc.write("m.nn", LOOKING_AHEAD)
    assert "It cannot stream: memory" in nnc("check", model).stdout
    for command in ("run", "plan"):
        assert "cannot stream: memory" in nnc.error(command, model, "--stream", 1)
    left_out = nnc.compile(CAUSAL, "--no-stream")
    assert "--no-stream" in left_out.command("bench", "--stream", 1, status=1).stderr


def test_check_says_how_long_a_stream_can_be(nnc):
    for layer, length in [("gru(2)", ", without end"), ("learned_positions(8)", " up to 8 steps")]:
        source = nnc.write("m.nn", f"input x: rnn(4)\noutput y = x -> {layer}")
        assert f"It can stream{length}." in nnc("check", source).stdout
