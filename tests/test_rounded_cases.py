"""The whole models of cases/ in tf32, bf16 and f16. docs/cuda.md derives the tolerances.

NNC_EVERY_PRECISION=1 runs each in all three, in place of a sample. The slow tests do so on the
simulator, as sm_80 and as sm_90.
"""

import os
import re

import numpy as np
import pytest
from interpreter import Interpreter
from numpy.linalg import norm
from safetensors.numpy import load_file
from test_cases import CASES, OUTPUT_ERROR, ROUNDING, UPDATE_ERROR

from helpers import ROUNDOFF, Model

TRIALS, MARGIN = 3, 4
SAMPLE = [("many_nets", "f16"), ("siamese", "tf32"), ("conv_lstm", "bf16"), ("llama", "bf16")]
WHOLE = [case for case in CASES if case.folder.parent.name == "cases" and "f64" not in case.flags]
BUILDS = [
    pytest.param(case, precision, id=f"{case.folder.name}-{precision}")
    for case in WHOLE
    for precision in ROUNDOFF
    if os.environ.get("NNC_EVERY_PRECISION") or (case.folder.name, precision) in SAMPLE
]


def disturbed(arrays, roundoff, random):
    return {
        name: array * random.uniform(1 - roundoff, 1 + roundoff, array.shape)
        if array.dtype.kind == "f"
        else array
        for name, array in arrays.items()
    }


def exact_results(case, roundoff, seed):
    """The outputs and what training changes, in float64, from disturbed weights and inputs."""
    random = np.random.default_rng(seed)
    start = disturbed(load_file(case.weights), roundoff, random)
    inputs = disturbed(case.arrays("inputs"), roundoff, random)
    data = inputs | case.arrays("targets")
    with Interpreter(case.model, case.flags, True) as interpreter:
        interpreter.update(start)
        outputs = interpreter.run(inputs)
        trained = case.train(interpreter, data)
    return outputs, {name: trained[name] - start[name] for name in start if name in trained}


def check_results(case, roundoff, outputs, weights):
    trials = [exact_results(case, roundoff, seed) for seed in range(TRIALS)]
    for name, actual in outputs.items():
        expected = np.load(case.folder / f"expected.{name}.npy")
        allowed = MARGIN * max(norm(trial[0][name] - expected) for trial in trials)
        allowed += OUTPUT_ERROR["float32"] * norm(expected)
        assert norm(actual - expected) <= allowed, name

    before = load_file(case.weights)
    has_kinks = re.search("relu|maxpool|abs", case.model.read_text())
    for name, expected in load_file(case.folder / "expected.safetensors").items():
        if expected.dtype.kind != "f":
            continue
        change = expected - before[name]
        allowed = MARGIN * max(norm(trial[1][name] - change) for trial in trials)
        allowed += (UPDATE_ERROR["float32"] + (roundoff**0.5 if has_kinks else 0)) * norm(change)
        allowed += ROUNDING["float32"] * norm(expected)
        assert norm(weights[name] - expected) <= allowed, name


def flags_for(case, precision):
    return ["--weights", case.weights, *case.flags, "--precision", precision, "--no-stream"]


def results_of(model, case):
    outputs = model.run(case.arrays("inputs"), outputs=case.settings["outputs"])
    training = case.settings["train"]
    flags = ["--epochs", training["epochs"], "--batch", training["batch"], "--no-shuffle"]
    return outputs, load_file(model.train(case.arrays("inputs", "targets"), *flags))


@pytest.mark.parametrize(("case", "precision"), BUILDS)
def test_the_library_is_within_its_rounding(nnc, device, case, precision, monkeypatch):
    monkeypatch.setenv("NNC_POISON", "1")
    model = nnc.compile(case.model, *flags_for(case, precision), device=device)
    check_results(case, ROUNDOFF[precision], *results_of(model, case))


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["f32", *ROUNDOFF])
@pytest.mark.parametrize("case", WHOLE, ids=lambda case: case.folder.name)
def test_one_library_on_both_cards(nnc, simulator, case, precision, monkeypatch):
    monkeypatch.setenv("NNC_POISON", "1")
    nnc(case.model, "-o", "model.so", "--target=cuda", *flags_for(case, precision))
    for card in ["sm_80", "sm_90"]:
        monkeypatch.setenv("NNC_GPUSIM_ARCH", card)
        outputs, weights = results_of(Model(nnc, nnc.folder / "model.so", "cuda"), case)
        if precision == "f32":
            case.check_outputs(outputs)
            case.check_weights(weights)
        else:
            check_results(case, ROUNDOFF[precision], outputs, weights)
