"""No command replaces a good file with a bad one, loses a run, or leaves its mess behind."""

import json
import re
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from helpers import NNC, TIMEOUT, Model, Nnc, environment

SOURCE = """
    {ensemble}
    input x: ff(3{shared})
    target t: ff(1{shared})
    output y = x -> dense(4) -> tanh -> dense(1)
    train mse(y, t) with {optimizer}
"""
KINDS = {
    "single": {"ensemble": "", "shared": "", "optimizer": "adam(0.02)"},
    "ensemble": {"ensemble": "ensemble 2", "shared": ", shared = true", "optimizer": "adam(0.02)"},
    "search": {"ensemble": "", "shared": "", "optimizer": "scg()"},
}
X = np.random.default_rng(0).normal(size=(100, 3))
DATA = {"x": X, "t": X @ [0.5, -0.3, 0.2]}
OTHER = {"x": X, "t": 3 * np.abs(X[:, 0])}
SPLIT = ["--split", "80/20"]


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    nnc = Nnc(tmp_path_factory.mktemp("models"))
    return {k: nnc.compile(SOURCE.format(**v), "-O0", name=k).library for k, v in KINDS.items()}


@pytest.fixture
def model(nnc, libraries, request):
    return Model(nnc, libraries[getattr(request, "param", "single")], "cpu")


def train(model, data, *flags, status=0):
    return model.command("train", *model.bind("--data", data), *flags, status=status)


def loss(model, data, weights):
    return np.mean((model.run({"x": X}, "--weights", weights)[..., 0] - data["t"]) ** 2)


@pytest.mark.parametrize("model", ["single", "ensemble"], indirect=True)
@pytest.mark.parametrize("start", ["--weights", "--resume"])
@pytest.mark.parametrize("rate", [5, 1e30])
@pytest.mark.parametrize("split", [[], SPLIT])
def test_a_ruinous_run_leaves_the_checkpoint_alone(model, start, rate, split):
    path = model.train(DATA, *split, "--epochs", 30, output="w")
    good = path.read_bytes()
    flags = [start, "w", "-o", "w", "--lr", rate, "--epochs", 33, *split]
    done = train(model, DATA, *flags, status=0 if split and rate == 5 else 1)
    assert path.read_bytes() == good
    assert "  best" not in done.stdout
    if rate == 5 and not split:
        assert "saved in w.spare" in done.stderr
        assert loss(model, DATA, "w.spare") > loss(model, DATA, "w")


@pytest.mark.parametrize("flags", [["--lr", 1e30], ["--lr", 50, *SPLIT], ["--lr", 1e4]])
def test_a_failed_run_from_initial_values_leaves_an_existing_file_alone(nnc, model, flags):
    path = nnc.write("w", "earlier")
    train(model, DATA, "-o", "w", *flags, status=1)
    assert path.read_text() == "earlier"


def test_starting_weights_that_no_epoch_beats_are_the_result(nnc, model):
    good = model.train(DATA, *SPLIT, "--epochs", 30, output="good")
    path = model.train(DATA, *SPLIT, "--weights", good, "--lr", 5, "--log", "log", output="a/b")
    np.testing.assert_equal(load_file(path)["y.0.weight"], load_file(good)["y.0.weight"])
    ending = json.loads((nnc.folder / "log").read_text().splitlines()[-1])
    nnc("report", "log")
    figures = headline(nnc.folder / "log.html")
    assert figures == {"Epoch kept": 0, "Validation loss": four(ending["kept_validation_loss"])}


def test_a_better_run_replaces_the_file_and_leaves_no_spare(nnc, model):
    before = loss(model, DATA, model.train(DATA, *SPLIT, "--epochs", 1, output="w"))
    assert loss(model, DATA, model.train(DATA, *SPLIT, "--weights", "w", output="w")) < before / 2
    assert not list(nnc.folder.glob("*spare*"))


@pytest.mark.parametrize(
    "model, recorded",
    [("single", True), ("ensemble", True), ("search", True), ("search", False)],
    indirect=["model"],
)
def test_resuming_on_other_data_keeps_what_it_learns(model, recorded):
    path = model.train(DATA, *SPLIT, "--epochs", 20, output="w")
    if not recorded:
        with safe_open(path, "np") as checkpoint:
            metadata = checkpoint.metadata()
        run = json.loads(metadata["run"])
        del run["checksum"]
        save_file(load_file(path), path, metadata | {"run": json.dumps(run)})
    before = loss(model, OTHER, path)
    model.train(OTHER, "--resume", "w", "--epochs", 60, output="w")
    assert loss(model, OTHER, path) < before / 2


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM, signal.SIGXCPU])
def test_a_signal_saves_the_run_even_if_it_comes_twice(nnc, model, number):
    command = [NNC, "train", model.library, *model.bind("--data", DATA), "-o", "cut"]
    command += ["--device", "cpu", "--epochs", "100000000"]
    with subprocess.Popen(
        command,
        cwd=nnc.folder,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        process.send_signal(number)
        process.stdout.readline()
        process.send_signal(number)
        process.communicate(timeout=TIMEOUT)
    assert process.returncode == 128 + number
    assert load_file(nnc.folder / "cut")["training.step"] >= 4


def headline(page):
    pairs = re.findall(r"<dt>(.*?)</dt><dd>(.*?)</dd>", page.read_text())
    return {title: float(value) for title, value in pairs}


def four(value):
    return pytest.approx(value, rel=1e-3)


@pytest.mark.parametrize("model", ["ensemble"], indirect=True)
def test_an_ensembles_report_gives_the_losses_of_the_kept_weights(nnc, model):
    model.train(DATA, "--split", "60/20/20", "--lr", 0.5, "--log", "log", "--members", "m.csv")
    nnc("report", "log")
    members = np.genfromtxt(nnc.folder / "m.csv", delimiter=",", names=True)
    assert headline(nnc.folder / "log.html") == {
        f"{part} loss": four(members[f"{part.lower()}_loss"].mean())
        for part in ("Training", "Validation", "Test")
    }


@pytest.mark.parametrize(
    "command, name",
    [
        ("m.nn -o", "model.tflite"),
        ("m.nn --emit ir -o", "model.onnx"),
        ("m.nn -o", "w.safetensors"),
        ("m.nn -o", "other.nn"),
        ("m.nn -o", "weights"),
        ("m.nn --emit ir -o", "model.so"),
        ("train m.nn -o", "model.onnx"),
        ("train m.nn -o w --log", "w.safetensors"),
        ("extract m.nn --member 0 -o", "w.pt"),
        ("report m.nn -o", "report.pdf"),
        ("run LIBRARY --output", "w.safetensors"),
    ],
)
def test_a_name_that_promises_another_format_is_refused(nnc, model, command, name):
    nnc.write("m.nn", SOURCE.format(**KINDS["single"]))
    path = nnc.write(name, "earlier")
    words = [model.library if word == "LIBRARY" else word for word in command.split()]
    assert name in nnc.error(*words, name, status=2)
    assert path.read_text() == "earlier"


def is_running(process_id):
    try:
        return Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("command", [["--target", "cpu"], ["bench", "--device", "cpu"]])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_compile_leaves_no_folder_and_no_children(nnc, command, number):
    started, scratch = nnc.folder / "started", nnc.folder / "scratch"
    scratch.mkdir()
    slow = nnc.write("slow", f"#!/bin/sh\nmktemp\nsleep 600 &\necho $$ $! >> {started}\nwait\n")
    slow.chmod(0o755)
    with subprocess.Popen(
        [NNC, *command, nnc.write("m.nn", "input x: ff(1)\noutput y = x * 2")],
        cwd=nnc.folder,
        env=environment() | {"CC": str(slow), "TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: started.exists() and started.read_text())
        process.send_signal(number)
        process.communicate(timeout=TIMEOUT)
    assert process.returncode == -number
    assert not any(scratch.iterdir())
    wait_until(lambda: not any(map(is_running, started.read_text().split())))
