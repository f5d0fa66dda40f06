"""The benchmark models keep to their budgets of launches, registers and memory traffic."""

import json
import subprocess
import sys

import pytest

from helpers import ROOT, TIMEOUT

pytestmark = pytest.mark.usefixtures("simulator")

MOST_LAUNCHES = {
    "stem-1": 5,
    "stem-64": 4,
    "stem-train": 26,
    "mlp-1": 1,
    "mlp-4096": 1,
    "mlp-train": 3,
    "lstm-1": 3,
    "lstm-64": 3,
    "lstm-train": 6,
    "unet-1": 12,
    "unet-train": 25,
    "ensemble-train": 1,
}

# A little more than the inputs, weights and outputs once.
MOST_BYTES = {
    "ensemble-train": 25e6,
    "stem-64": 1.25 * 4 * (64 * 128 * 483 + 76_746 + 64 * 10),
    "mlp-4096": 1.1 * 4 * (4096 * 64 + 13_520 + 4096 * 16),
}


SLOW = {"unet-train", "stem-train", "lstm-train", "unet-1", "mlp-train"}


@pytest.mark.parametrize(
    "workload",
    [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in MOST_LAUNCHES],
)
def test_budget(workload):
    command = [sys.executable, ROOT / "bench" / "cuda_counts.py", workload, "--json"]
    command += [
        "--largest-batch",
        "2" if "unet" in workload else "32" if "stem" in workload else "4096",
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == 0, done.stderr
    counts = json.loads(done.stdout)
    assert counts["simulated_launches"] == counts["launches"] <= MOST_LAUNCHES[workload]
    assert counts["registers"] > 0
    assert counts["spill_bytes"] == 0
    assert counts["moved_bytes"] <= MOST_BYTES.get(workload, float("inf"))
    assert counts["sector_use"] >= 0.9
    assert counts["conflicts"] < 0.05
    assert counts["modelled_microseconds"] <= counts["ungrouped_microseconds"]
    assert counts["tensor_instructions"] == 0, "f32 is true single precision"


@pytest.mark.parametrize(
    ("workload", "precision", "most_launches"),
    [
        ("lstm-1", "tf32", 3),
        ("stem-1", "bf16", 5),
        ("mlp-train", "f16", 3),
        pytest.param("mlp-train", "tf32", 3, marks=pytest.mark.slow),
    ],
)
def test_budget_on_tensor_cores(workload, precision, most_launches):
    command = [sys.executable, ROOT / "bench" / "cuda_counts.py", workload, "--json"]
    command += ["--precision", precision, "--largest-batch", "256"]
    counts = json.loads(subprocess.check_output(command, timeout=TIMEOUT))
    assert counts["simulated_launches"] == counts["launches"] <= most_launches
    assert counts["spill_bytes"] == 0
    assert counts["sector_use"] >= 0.9
    assert counts["conflicts"] < 0.05
    assert counts["tensor_instructions"] > 0


@pytest.mark.parametrize(
    "workload",
    [
        "dense",
        "f32",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ["convolutions", "attention", "mlp"]
        ),
    ],
)
def test_large_products_meet_their_targets(workload):
    command = [sys.executable, ROOT / "bench" / "cuda_large.py", workload]
    table = subprocess.check_output(command, timeout=TIMEOUT, text=True)
    assert f"| {workload} | Instructions that spill | 0 |" in table
    assert "missed" not in table
