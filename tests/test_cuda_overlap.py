"""From sm_90 on, a kernel may start before the one ahead of it has ended."""

import json

import numpy as np
import pytest

from helpers import Model, Nnc, cuda_skip_reason

pytestmark = pytest.mark.usefixtures("simulator")

SOURCE = "input x: ff(8)\noutput y = x -> dense(16) -> softmax -> dense(4)"
APART = ["--skip-pass=group", "--target=cuda", "--expect=batch=5"]
LAUNCHES = 5
X = {"x": np.random.default_rng(0).normal(size=(5, 8)).astype(np.float32)}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """For sm_80 and sm_90, which share their PTX but for the waits."""
    if reason := cuda_skip_reason():
        pytest.skip(reason)
    nnc = Nnc(tmp_path_factory.mktemp("overlap"))
    (nnc.folder / "model.nn").write_text(SOURCE)
    nnc("model.nn", "-o", "model.so", *APART)
    return nnc.folder / "model.so"


def run(model, monkeypatch, card, **settings):
    """The outputs, and which launches could start early."""
    for name, value in (settings | {"NNC_GPUSIM_ARCH": card}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("NNC_GPUSIM_REPORT", "report.json")
    outputs = model.run(X)
    launches = json.loads((model.nnc.folder / "report.json").read_text())["launches"]
    return outputs, [each["overlaps"] for each in launches if each["name"].startswith("run")]


def spoiled(nnc, library, text, replacement):
    """The simulator runs the PTX, which the library holds as text."""
    data = library.read_bytes()
    assert text in data
    (nnc.folder / "spoiled.so").write_bytes(data.replace(text, replacement.ljust(len(text))))
    return Model(nnc, nnc.folder / "spoiled.so", "cuda")


@pytest.mark.parametrize(
    ("card", "settings", "early"),
    [
        ("sm_90", {}, True),
        ("sm_90", {"NNC_GRAPHS": "0"}, True),
        ("sm_120", {}, True),
        ("sm_90", {"NNC_EARLY_LAUNCHES": "0"}, False),
    ],
)
def test_all_but_the_first_kernel_start_early(nnc, library, monkeypatch, card, settings, early):
    model = Model(nnc, library, "cuda")
    expected, overlaps = run(model, monkeypatch, "sm_80")
    assert overlaps == [False] * LAUNCHES
    actual, overlaps = run(model, monkeypatch, card, **settings)
    assert overlaps == [False] + [early] * (LAUNCHES - 1)
    np.testing.assert_array_equal(actual, expected)


def test_code_that_does_not_wait_never_starts_early(nnc, monkeypatch):
    nnc(nnc.write("model.nn", SOURCE), "-o", "model.so", *APART, "--arch=sm_80")
    model = Model(nnc, nnc.folder / "model.so", "cuda")
    assert run(model, monkeypatch, "sm_90")[1] == [False] * LAUNCHES


def test_a_driver_without_early_edges_gets_ordinary_ones(nnc, library, monkeypatch):
    model = spoiled(nnc, library, b"cuGraphAddDependencies_v2", b"cuGraphAddDependencies_v0")
    assert run(model, monkeypatch, "sm_90")[1] == [False] * LAUNCHES
    assert json.loads((nnc.folder / "report.json").read_text())["launches"][-1]["from_graph"]


@pytest.mark.parametrize("graphs", ["0", "1"])
def test_a_missing_wait_is_caught(nnc, library, graphs):
    model = spoiled(nnc, library, b"griddepcontrol.wait;", b"")
    settings = {"NNC_GPUSIM_ARCH": "sm_90", "NNC_GRAPHS": graphs}
    result = model.command("run", *model.bind("--input", X), status=1, env=settings)
    assert "which an earlier kernel wrote, with no griddepcontrol.wait between" in result.stderr
