"""Without --arch, one PTX is assembled for two architectures. Most other tests name just one."""

import pytest
from safetensors.numpy import load_file
from test_cases import CASES

from helpers import Model, Nnc, cuda_skip_reason

(CASE,) = [case for case in CASES if case.folder.name == "siamese"]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if reason := cuda_skip_reason():
        pytest.skip(reason)
    nnc = Nnc(tmp_path_factory.mktemp("default"))
    nnc(CASE.model, "-o", "model.so", "--weights", CASE.weights, *CASE.flags)
    return nnc.folder / "model.so"


def test_the_default_library_runs_and_trains(nnc, library, cuda):
    model, training = Model(nnc, library, "cuda"), CASE.settings["train"]
    CASE.check_outputs(model.run(CASE.arrays("inputs"), outputs=CASE.settings["outputs"]))
    flags = ["--epochs", training["epochs"], "--batch", training["batch"], "--no-shuffle"]
    CASE.check_weights(load_file(model.train(CASE.arrays("inputs", "targets"), *flags)))


@pytest.mark.parametrize(
    ("card", "image"),
    [
        ("sm_80", "code for sm_80"),
        ("sm_89", "code for sm_80"),
        ("sm_90", "code for sm_90"),
        ("sm_120", "PTX for sm_90"),
    ],
)
def test_each_card_takes_its_image(nnc, library, simulator, monkeypatch, card, image):
    monkeypatch.setenv("NNC_GPUSIM_ARCH", card)
    assert f"running {image}" in nnc("info", library, device="cuda").stdout
    outputs = Model(nnc, library, "cuda").run(
        CASE.arrays("inputs"), outputs=CASE.settings["outputs"]
    )
    CASE.check_outputs(outputs)
