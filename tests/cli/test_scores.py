"""Data of their own to validate and test on, nnc evaluate, and starting a part of a model."""

import json

import numpy as np
import pytest
from media import write_classes
from safetensors.numpy import load_file, save_file

import nnc as package
from helpers import NNC, Model, Nnc

RANDOM = np.random.default_rng(0)
CLASSIFIER = """
    const classes = 3
    input x: ff(4)
    target label: ff(1, dtype = i32)
    body = x -> dense(5) -> tanh
    output probs = body -> dense(classes) -> softmax
    metric first = mean(slice(probs, 0, 1, over = features))
    train cross_entropy(probs, label) with adam(lr = 0.05)
"""
NAMES = np.array(["<script>alert(1)</script>", "b' onclick='x", "c & d"])


def samples(count):
    x = np.float32(RANDOM.normal(size=(count, 4)))
    return {"x": x, "label": NAMES[(x[:, :3] + RANDOM.normal(size=(count, 3)) / 2).argmax(1)]}


DATA = {"data": samples(60), "validation": samples(21), "test": samples(45)}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return Nnc(tmp_path_factory.mktemp("classifier")).compile(CLASSIFIER, "-O0").library


@pytest.fixture
def classifier(nnc, library):
    for part, arrays in DATA.items():
        np.savez(nnc.folder / f"{part}.npz", **arrays)
    return Model(nnc, library, "cpu")


OWN = "--data", "data.npz", "--validation", "validation.npz", "--test", "test.npz"


def read_log(nnc):
    return [json.loads(line) for line in (nnc.folder / "log.jsonl").read_text().splitlines()]


def truth(model, part):
    """The scores of w.safetensors, worked out from its outputs."""
    probs = model.run({"x": DATA[part]["x"]}, "--weights", "w.safetensors")
    labels = np.searchsorted(NAMES, DATA[part]["label"])
    counts = np.zeros((3, 3), int)
    np.add.at(counts, (labels, probs.argmax(1)), 1)
    loss = -np.log(probs[np.arange(len(labels)), labels]).mean()
    return pytest.approx((loss, counts.trace() / len(labels), probs[:, 0].mean())), counts.tolist()


def test_the_scores_are_those_of_the_data_given(nnc, classifier, device):
    model = nnc.compile(CLASSIFIER, "-O0", device=device) if device == "cuda" else classifier
    flags = "--epochs", "4", "--log", "log.jsonl", "-o", "w.safetensors"
    shown = model.command("train", *OWN, *flags).stdout
    assert "60 samples train, 21 validate and 45 test" in shown
    *epochs, end = read_log(nnc)
    kept = epochs[end["kept_epoch"] - 1]
    figures = [kept[f"validation_{key}"] for key in ("loss", "accuracy", "metric_first")]
    assert figures == truth(model, "validation")[0]
    scores, counts = truth(model, "test")
    assert [end[f"test_{key}"] for key in ("loss", "accuracy", "metric_first")] == scores
    assert (end["confusion"]["samples"], end["confusion"]["counts"]) == ("test", counts)

    evaluate = "evaluate", "--weights", "w.safetensors", "--data", "test.npz", "--batch", "7"
    record = json.loads(model.command(*evaluate, "--json").stdout)
    assert (record["loss"], record["accuracy"], record["metrics"]["first"]) == scores
    assert (record["samples"], record["confusion"]["counts"]) == (45, counts)
    assert f"accuracy  {record['accuracy']:.4f}\nfirst  " in model.command(*evaluate).stdout


def test_the_report_has_the_confusion_matrix_with_names_as_text(nnc, classifier):
    classifier.command("train", *OWN, "--log", "log.jsonl", "-o", "w.safetensors")
    nnc("report", "log.jsonl")
    page = (nnc.folder / "log.html").read_text()
    matrix = page[page.index("Confusion matrix") : page.index("precision")]
    assert "probs against label, on the test samples" in matrix and "&#60;script&#62;" in matrix
    assert "<script" not in page and "' onclick" not in page
    assert all(f">{n}</td>" in matrix for row in truth(classifier, "test")[1] for n in row if n)


def test_a_resumed_run_needs_its_validation_and_ends_the_same(nnc, classifier):
    classifier.command("train", *OWN, "--epochs", "6", "-o", "whole.safetensors")
    classifier.command("train", *OWN, "--epochs", "3", "-o", "w.safetensors")
    resume = "train", "--resume", "w.safetensors", "--epochs", "6", "-o", "w.safetensors"
    assert "give --validation again" in classifier.command(*resume, *OWN[:2], status=2).stderr
    classifier.command(*resume, *OWN)
    assert (nnc.folder / "w.safetensors").read_bytes() == (
        nnc.folder / "whole.safetensors"
    ).read_bytes()


def test_what_cannot_be_scored_is_refused(nnc, classifier):
    train = "train", classifier.library, "-o", "w.safetensors", *OWN[:2]
    assert "both give" in nnc.error(*train, *OWN[2:4], "--split", "80/20", status=2)
    assert "both give" in nnc.error(*train, *OWN[4:], "--split", "80/10/10", status=2)
    assert "add --test label=FILE" in nnc.error(*train, "--test", "x=test.npz", status=2)
    assert "would destroy" in nnc.error(*train, *OWN[4:], "--log", "test.npz", status=2)
    np.savez(nnc.folder / "new.npz", x=np.zeros((1, 4)), label=["e"])
    assert "know no class called 'e'" in nnc.error(*train, "--validation", "new.npz")
    assert (
        "48 samples train, 12 validate and 45 test"
        in nnc(*train, *OWN[4:], "--split", "80/20").stdout
    )


@pytest.mark.parametrize("head", ["", "ensemble 2"], ids=["single", "ensemble"])
def test_a_full_batch_optimizer_takes_them_too(nnc, head):
    line = "input x: ff(2)\ntarget t: ff(1)\noutput y = x -> dense(1)\ntrain mse(y, t) with lm()"
    model = nnc.compile(f"{head}\n{line}", "-O0")
    members, arrays = (2,) if head else (), {}
    for part, count in [("data", 20), ("validation", 7), ("test", 9)]:
        x = RANDOM.normal(size=(*members, count, 2))
        arrays[part] = x, x.sum(-1, keepdims=True) + RANDOM.normal(size=(*members, count, 1)) / 5
        np.savez(nnc.folder / f"{part}.npz", x=x, t=arrays[part][1])
    model.command("train", *OWN, "--log", "log.jsonl", "-o", "w.safetensors")
    end, outputs = read_log(nnc)[-1], {}
    for part, key in [("validation", "kept_validation_loss"), ("test", "test_loss")]:
        outputs[part] = model.run({"x": arrays[part][0]}, "--weights", "w.safetensors")
        assert end[key] == pytest.approx(np.mean((outputs[part] - arrays[part][1]) ** 2), 1e-4)
    evaluate = "evaluate", "--weights", "w.safetensors", "--data", "test.npz", "--batch", "4"
    record = json.loads(model.command(*evaluate, "--json").stdout)
    assert record["loss"] == pytest.approx(end["test_loss"], 1e-4)
    if head:
        losses = np.mean((outputs["test"] - arrays["test"][1]) ** 2, (1, 2))
        assert [member["loss"] for member in record["members"]] == pytest.approx(losses, 1e-4)
    else:
        pairs = np.hstack([arrays["test"][1], outputs["test"]])
        assert np.allclose(end["predictions"]["points"], [pairs], atol=1e-5)
        nnc("report", "log.jsonl")
        assert (nnc.folder / "log.html").read_text().count("r='2.5'") == 9


@pytest.mark.parametrize(
    "loss", ["binary_cross_entropy(y, t, logits = true)", "binary_cross_entropy(sigmoid(y), t)"]
)
def test_a_logit_between_0_and_1_is_not_taken_for_a_probability(nnc, loss):
    ports = "input x: ff(1)\ntarget t: ff(1)\noutput y = x -> dense(1, init = 1)"
    model = nnc.compile(f"{ports}\ntrain {loss} with sgd(0.1)", "-O0", "--no-train")
    table = model.command("run", "--input", nnc.write("x.npy", np.array([0.25, -3])), "--classes")
    rows = np.array([line.split(",")[1:] for line in table.stdout.split()[1:]], float)
    assert np.allclose(rows, [[1, 1 / (1 + np.exp(-0.25))], [0, 1 / (1 + np.exp(-3))]])


# ---- A part of the weights ----


def test_a_new_head_starts_from_the_rest(nnc, classifier):
    classifier.command("train", *OWN[:2], "-o", "old.safetensors")
    frozen = CLASSIFIER.replace("dense(5)", "dense(5, trainable = false)")
    model = nnc.compile(frozen, "-O0", "-D", "classes=2")
    data = model.bind("--data", {"x": DATA["data"]["x"], "label": np.array(["no", "yes"] * 30)})
    train = "train", *data, "--weights", "old.safetensors", "-o", "new.safetensors"
    assert "wrong shape" in model.command(*train, status=1).stderr
    message = model.command(*train, "--partial").stderr
    assert "old.safetensors starts 2 of the model's 4 weights" in message
    assert "left as they were: probs.weight ([3, 5] in the file, [2, 5] in the model)" in message
    old, new = (load_file(nnc.folder / f"{name}.safetensors") for name in ("old", "new"))
    assert np.array_equal(old["body.weight"], new["body.weight"])
    run = "run", "--weights", "new.safetensors", "--input", "x=test.npz", "--classes"
    assert {line.split(",")[1] for line in model.command(*run).stdout.split()[1:]} <= {"no", "yes"}


def test_a_part_is_found_under_a_prefix_and_none_is_an_error(nnc, classifier):
    head = np.float32(RANDOM.normal(size=(3, 5)))
    save_file({"net.probs.weight": head, "net.other": head}, nnc.folder / "part.safetensors")
    train = "train", *OWN[:2], "--partial", "--lr", "1e-30", "--epochs", "1", "-o", "w.safetensors"
    message = classifier.command(*train, "--weights", "part.safetensors").stderr
    assert "left as they were: body.weight, body.bias, probs.bias" in message
    assert "not used from the file: net.other" in message
    assert np.array_equal(load_file(nnc.folder / "w.safetensors")["probs.weight"], head)
    save_file({"other": head}, nnc.folder / "part.safetensors")
    message = classifier.command(*train, "--weights", "part.safetensors", status=1).stderr
    assert "none of the weights in 'part.safetensors' fit" in message
    assert "--partial needs --weights" in classifier.command(*train, status=2).stderr


# ---- From Python ----


def test_python_takes_arrays_folders_and_a_part(nnc, classifier, monkeypatch):
    monkeypatch.setenv("NNC_COMPILER", str(NNC))
    classifier.command("train", *OWN, "--log", "log.jsonl", "-o", "w.safetensors")
    model = package.load(classifier.library, device="cpu")
    test = tuple(DATA["test"].values())
    history = model.train(DATA["data"], validation=DATA["validation"], test=test)
    assert history.outcome.test_loss == pytest.approx(read_log(nnc)[-1]["test_loss"], 1e-7)

    write_classes(nnc, "train", "abc", size=(2, 2))
    write_classes(nnc, "test", "abc", size=(5, 5), seed=1)
    model = package.load(classifier.library, device="cpu")
    part = nnc.folder / "w.safetensors"
    with pytest.warns(package.TrainingWarning, match="starts 4 of the model's 4 weights"):
        history = model.train(
            nnc.folder / "train", test=nnc.folder / "test", partial_weights=part, white=4, epochs=80
        )
    assert history.outcome.test_accuracy == 1
