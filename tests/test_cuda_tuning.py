"""--tune and its file. The simulator's times mean nothing, so no test depends on which one wins."""

import json
import re
import shutil

import numpy as np
import pytest

from helpers import Nnc, cuda_skip_reason

pytestmark = pytest.mark.usefixtures("cuda")

MODEL = """
    const width = 16
    input x: rnn(8)
    output y = x -> conv1d(width, 3, padding = causal) -> tanh -> conv1d(8, 3)
    train mean(y * y) with sgd(lr = 0.1)
"""
BUILD = ["model.nn", "--target=cuda", "--arch=sm_80"]
SIZES = ["--batch", 2, "--time", 20]
FILE = "model.tuning.json"


def tune(nnc, model, count, *sizes):
    """The choices of each library that it tried."""
    nnc.write("model.nn", model)
    log = nnc(*BUILD, "--no-train", "--tune", "--trials", count, *sizes, device="cuda").stderr
    assert "differ" not in log
    best, trials = {}, []
    lines = re.findall(r"nnc: (.*): (.*): \S+ µs against [\d.]+(, kept)?", log)
    for question, answer, kept in lines:
        trials.append(best | {question: answer})
        best = trials[-1] if kept else best
    assert len(trials) == count
    return trials


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """The folder of a finished tuning, and its trials."""
    if reason := cuda_skip_reason():
        pytest.skip(reason)
    nnc = Nnc(tmp_path_factory.mktemp("tuned"))
    return nnc.folder, tune(nnc, MODEL, 4, *SIZES)


@pytest.fixture
def saved(tuned, nnc):
    """The model and its tuning in the test's own folder."""
    for name in ("model.nn", FILE):
        shutil.copy(tuned[0] / name, nnc.folder)
    return json.loads((nnc.folder / FILE).read_text())


def choose(nnc, saved, choices):
    saved["records"][0]["choices"] = choices
    nnc.write(FILE, json.dumps(saved))


def source(nnc, *flags):
    return nnc(*BUILD, "--emit=cuda", *flags, env={"NNC_NVRTC": "none"})


def test_the_file_says_what_was_measured(tuned, saved):
    folder, trials = tuned
    assert (folder / "model.so").exists()
    [record] = saved["records"]
    assert saved["nnc_tuning"] == 1
    assert (record["call"], record["architectures"]) == ("inference", "sm_80")
    assert record["sizes"] == {"batch": 2, "time": 20}
    assert record["device"].startswith("cuda:0")
    assert 0 < record["tuned_us"] <= record["untuned_us"]
    assert any(record["choices"].items() <= trial.items() for trial in trials)


def assert_later_builds_agree(nnc, trials, shape):
    """Each trial's choices are taken without a GPU, and give the results of the CPU's -O0."""
    x = {"x": np.random.default_rng(0).normal(size=shape).astype(np.float32)}
    expected = nnc.compile(nnc.folder / "model.nn", "-O0", "--no-train", name="reference").run(x)
    saved = json.loads((nnc.folder / FILE).read_text())
    sources = []
    for choices in [{}, *trials]:
        choose(nnc, saved, choices)
        done = source(nnc)
        sources.append(done.stdout)
        assert ("tuned choice" in done.stderr) == bool(choices)
        model = nnc.compile(nnc.folder / "model.nn", "--no-train", "--no-stream", device="cuda")
        np.testing.assert_allclose(model.run(x), expected, atol=1e-5)
    assert sources[1] != sources[0]


@pytest.mark.usefixtures("saved")
def test_other_tiles_give_the_same_results(tuned, nnc):
    assert all(question.startswith("tiles") for question in tuned[1][0])
    assert_later_builds_agree(nnc, tuned[1], (3, 37, 8))


def test_other_threads_give_the_same_results(nnc):
    trials = tune(nnc, "input x: ff(70)\noutput y = x -> dense(52)", 3, "--batch", 40)
    assert all(question.startswith("threads") for question in trials[0])
    assert_later_builds_agree(nnc, trials, (45, 70))


@pytest.mark.slow
def test_tuning_the_training_step_keeps_the_other_record(saved, nnc):
    log = nnc(
        *BUILD, "--emit=cuda", "--tune", "--train", "--trials", 1, *SIZES, device="cuda"
    ).stderr
    assert "µs against" in log
    first, second = json.loads((nnc.folder / FILE).read_text())["records"]
    assert (first, second["call"]) == (saved["records"][0], "training")


def test_stale_and_foreign_choices_are_named_and_left_out(tuned, saved, nnc):
    changes = {"stale": ["-D", "width=24"], "no tuning for model in bf16": ["--precision=bf16"]}
    choose(nnc, saved, tuned[1][0])
    with_file = {message: source(nnc, *flags) for message, flags in changes.items()}
    choose(nnc, saved, dict.fromkeys(tuned[1][0], "teams of 3"))
    changes["teams of 3"], with_file["teams of 3"] = [], source(nnc)
    (nnc.folder / FILE).unlink()
    for message, flags in changes.items():
        assert message in with_file[message].stderr
        assert with_file[message].stdout == source(nnc, *flags).stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"nnc_tuning": 2}', "it has version 2"),
        ('{"nnc_tuning": 1, "records": [{"model": 3}]}', "record 1 is incomplete"),
        ("[]", "not a file that --tune wrote"),
        ('{"nnc_tuning": 1,', "line 1"),
    ],
)
def test_a_file_that_cannot_be_read_is_kept(nnc, text, message):
    nnc.write("model.nn", MODEL)
    path = nnc.write(FILE, text)
    assert message in nnc.error(*BUILD, "--emit=cuda")
    assert message in nnc.error(*BUILD, "--tune", device="cuda")
    assert path.read_text() == text


def test_another_file_can_be_named_and_is_a_prerequisite(saved, nnc):
    (nnc.folder / FILE).rename(nnc.folder / "other")
    source(nnc, "--tuning", "other", "-o", "model.cu", "--depfile", "model.d")
    assert "other" in (nnc.folder / "model.d").read_text()
    assert "absent" in nnc.error(*BUILD, "--emit=cuda", "--tuning", "absent")


@pytest.mark.usefixtures("simulator")
def test_tuning_needs_a_gpu(saved, nnc):
    no_cards = {"device": "cuda", "env": {"NNC_GPUSIM_DEVICES": "0"}}
    assert "--tune needs a GPU" in nnc.error(*BUILD, "--tune", **no_cards)
    assert json.loads((nnc.folder / FILE).read_text()) == saved
    assert not (nnc.folder / "model.so").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--batch", 4], "only with --tune"),
        (["--tune", "-O0"], "nothing to tune"),
        (["--tune", "--target=cpu"], "is for CUDA"),
        (["--tune", "--tuning", "model.nn"], "would destroy"),
    ],
)
def test_bad_usage(nnc, flags, message):
    nnc.write("model.nn", MODEL)
    assert message in nnc.error("model.nn", *flags, status=2, device="cuda")
