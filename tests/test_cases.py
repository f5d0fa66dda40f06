"""PyTorch's float64 results pin the interpreter, and both back ends with and without -O0."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from interpreter import Interpreter
from safetensors.numpy import load_file

from helpers import ROOT, without_places

OUTPUT_ERROR = {"float32": 2e-5, "float64": 1e-11}  # of the output's norm
UPDATE_ERROR = {"float32": 2e-3, "float64": 1e-9}  # of the norm of what training changed
ROUNDING = {"float32": 1e-6, "float64": 1e-14}  # of the parameter's norm


@dataclass
class Case:
    folder: Path

    def __post_init__(self):
        self.settings = json.loads((self.folder / "case.json").read_text())
        self.model, self.flags = self.folder / "model.nn", self.settings["flags"]
        self.weights = self.folder / "weights.safetensors"

    def arrays(self, *kinds):
        names = [name for kind in kinds for name in self.settings[kind]]
        return {name: np.load(self.folder / f"{name}.npy") for name in names}

    def train(self, interpreter, data):
        axes = dict.fromkeys(data, int(self.settings["group"] == "ensembles"))
        training = self.settings["train"]
        if self.model.read_text().count("\ntrain ") > 1:
            training = training | {"functions": ["step"]}
        return interpreter.train(data, **training, sample_axes=axes)

    def check_outputs(self, outputs):
        for name in self.settings["outputs"]:
            expected = np.load(self.folder / f"expected.{name}.npy")
            allowed = OUTPUT_ERROR[expected.dtype.name] * np.linalg.norm(expected)
            assert outputs[name].shape == expected.shape
            assert np.linalg.norm(outputs[name] - expected) <= allowed, name

    def check_weights(self, weights):
        before = load_file(self.weights)
        for name, expected in load_file(self.folder / "expected.safetensors").items():
            if expected.dtype.kind == "f":
                allowed = UPDATE_ERROR[expected.dtype.name] * np.linalg.norm(
                    expected - before[name]
                )
                allowed += ROUNDING[expected.dtype.name] * np.linalg.norm(expected)
                assert weights[name].shape == expected.shape
                assert np.linalg.norm(weights[name] - expected) <= allowed, name


CASES = [Case(path.parent) for path in sorted(ROOT.glob("tests/*/*/case.json"))]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.folder.name)


@each_case
@pytest.mark.parametrize("optimize", [False, True], ids=["as_lowered", "optimized"])
def test_the_interpreter_matches_pytorch(case, optimize):
    with Interpreter(case.model, case.flags, optimize) as interpreter:
        interpreter.update(load_file(case.weights))
        case.check_outputs(interpreter.run(case.arrays("inputs")))
        if "train" in case.settings:
            case.check_weights(case.train(interpreter, case.arrays("inputs", "targets")))


# Every case optimized, and the whole models in cases/ under -O0 too.
BUILDS = [pytest.param(case, [], id=case.folder.name) for case in CASES] + [
    pytest.param(case, ["-O0"], id=f"{case.folder.name}-O0", marks=pytest.mark.slow)
    for case in CASES
    if case.folder.parent.name == "cases"
]


@pytest.mark.parametrize(("case", "level"), BUILDS)
def test_the_library_matches_pytorch(case, level, compile_model, monkeypatch):
    monkeypatch.setenv("NNC_POISON", "1")
    model = compile_model(case.model, "--weights", case.weights, *case.flags, *level)
    case.check_outputs(model.run(case.arrays("inputs"), outputs=case.settings["outputs"]))
    if training := case.settings.get("train"):
        flags = ["--epochs", training["epochs"], "--batch", training["batch"], "--no-shuffle"]
        case.check_weights(load_file(model.train(case.arrays("inputs", "targets"), *flags)))


@each_case
def test_every_dump_parses_back_unchanged(case, nnc):
    for name in ["lower", "split-moments"]:
        dump = nnc(
            case.model,
            *case.flags,
            "--target",
            "cpu",
            f"--dump-ir={name}",
            "--emit",
            "ir",
            "-o",
            "last.ir",
        ).stdout
        again = nnc(
            nnc.write("dump.ir", dump),
            "--target",
            "cpu",
            "--dump-ir=lower",
            "--emit",
            "ir",
            "-o",
            "again.ir",
        ).stdout
        assert again.partition("\n")[2] == without_places(dump).partition("\n")[2]
