"""A quick seeded batch of random models. compare.py runs as many as one likes."""

import numpy as np
import pytest
from differential.compare import failure_of, shrink
from differential.generate import (
    FIRST_MOVING_SEED,
    FIRST_PICKING_SEED,
    FIRST_TENSOR_SEED,
    FIRST_WIDE_SEED,
    Input,
    Model,
)
from differential.reference import Unsuitable
from interpreter import Interpreter

SEEDS = [
    pytest.param(first + i, marks=[pytest.mark.slow] * (i >= quick))
    for first, quick, count in [
        (0, 4, 12),
        (FIRST_PICKING_SEED, 0, 4),
        (FIRST_MOVING_SEED, 2, 4),
        (FIRST_TENSOR_SEED, 2, 4),
    ]
    for i in range(count)
]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_model_agrees_with_the_interpreter(seed, nnc, device, monkeypatch):
    monkeypatch.setenv("NNC_POISON", "1")
    build = f"{device}-O0" if seed % 4 == 3 else device
    try:
        report = failure_of(nnc, seed + 100 * (device == "cuda"), [build])
    except Unsuitable:
        pytest.skip("this seed's model is too large or has no finite result")
    assert not report, report


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["f32", "tf32", "bf16", "f16"])
@pytest.mark.parametrize("card", ["sm_80", "sm_90"])
@pytest.mark.parametrize("seed", [200, 201, *(FIRST_WIDE_SEED + i for i in (0, 4, 8, 9))])
def test_each_card_in_each_precision(nnc, simulator, monkeypatch, seed, card, precision):
    monkeypatch.setenv("NNC_POISON", "1")
    monkeypatch.setenv("NNC_GPUSIM_ARCH", card)
    try:
        report = failure_of(nnc, seed, [f"cuda-{precision}-{card}"])
    except Unsuitable:
        pytest.skip("this seed's model is too large or has no finite result")
    assert not report, report


def test_a_failure_shrinks_to_the_line_that_causes_it(nnc, monkeypatch):
    def elu_is_wrong(nnc, model, builds):
        return ("cpu", "wrong") if "elu" in model.text() else None

    monkeypatch.setattr("differential.compare.first_problem", elu_is_wrong)
    lines = {"v0": "x0 -> identity", "v1": "v0 -> dense(3)", "v2": "v1 -> elu", "v3": "v2 + v1"}
    model = Model(0, 8, {"x0": Input("ff", 4)}, lines, ("v1", "v3"), members=3)
    small, _, _ = shrink(nnc, model, "cpu", "wrong")
    assert "elu" in small.text()
    assert not any(word in small.text() for word in ("dense", "v2 + v1", "ensemble", "v1_out"))


def test_a_long_sum_does_not_drift_in_the_interpreter(nnc):
    path = nnc.write("sum.nn", "input x: ff(40000)\noutput y = sum(x, over = features)")
    with Interpreter(path, ["f64"]) as interpreter:
        assert interpreter.run({"x": np.full((1, 40000), 0.1)})["y"].item() == 4000
