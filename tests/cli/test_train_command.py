"""nnc train and nnc report."""

import json
import os
import pty
import signal
import subprocess
import unicodedata

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from helpers import NNC, TIMEOUT, Model, Nnc

CLASSIFIER = """
    input x: ff(4)
    target y: ff(1, dtype = i32)
    hidden = x -> standardize -> dense(16) -> batchnorm -> relu -> dropout(0.1)
    output probs = hidden -> dense(3) -> softmax
    train cross_entropy(probs, y) with adam(lr = 0.02)
"""
LINE = """
    const width = 2
    input x: ff(width)
    target t: ff(1)
    output y = x -> dense(1, bias = false, init = 0)
    train mse(y, t) with sgd(0.1)
"""
RANDOM = np.random.default_rng(0)
Y = RANDOM.integers(3, size=97)
X = (100 + 10 * (RANDOM.normal(size=(97, 4)) + 3 * np.eye(4)[Y])).astype("f4")
DATA = {"x": X, "y": Y}
POINTS = {"x": RANDOM.normal(size=(10, 2)), "t": RANDOM.normal(size=10)}


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    nnc = Nnc(tmp_path_factory.mktemp("models"))
    line = nnc.compile(LINE, "--precision", "f64", name="line")
    return nnc.compile(CLASSIFIER).library, line.library


@pytest.fixture
def classifier(nnc, libraries):
    return Model(nnc, libraries[0], "cpu")


@pytest.fixture
def line(nnc, libraries):
    return Model(nnc, libraries[1], "cpu")


def failure(model, data, *flags, status=1):
    arguments = [*model.bind("--data", data), "-o", "trained.safetensors", *flags]
    return model.command("train", *arguments, status=status).stderr


def records(path):
    return [json.loads(text) for text in path.read_text().splitlines()]


def assert_same_tensors(first, second):
    np.testing.assert_equal(load_file(first), load_file(second))


def descend(x, t, batch, rates):
    weights, rates = np.zeros(x.shape[1]), iter(rates)
    while True:
        for first in range(0, len(x), batch):
            if (rate := next(rates, None)) is None:
                return weights
            rows, wanted = x[first : first + batch], t[first : first + batch]
            weights = weights - rate * 2 * (rows @ weights - wanted) @ rows / len(rows)


def test_a_classifier_learns_and_logs(nnc, compile_model):
    model = compile_model(CLASSIFIER)
    # 97 samples in batches of 32 leave one, on which batch norm cannot train.
    weights = model.train(DATA, "--epochs", 8, "--log", "logs/new/stats.jsonl")
    *epochs, ending = records(nnc.folder / "logs/new/stats.jsonl")
    assert [record["step"] for record in epochs] == list(range(3, 25, 3))
    assert epochs[-1]["loss"] < epochs[0]["loss"] / 2
    accuracy = np.mean(model.run({"x": X}, "--weights", weights).argmax(1) == Y)
    assert epochs[-1]["accuracy"] == pytest.approx(accuracy)
    assert accuracy > 0.9
    assert ending["stopped"] == "epochs"


@pytest.mark.parametrize(
    "flags, rates",
    [
        ("", [0.1] * 9),
        ("--lr 0.2 --warmup 4", [0.05, 0.1, 0.15] + [0.2] * 6),
        ("--schedule step --decay 0.5 --decay-every 2", [0.1] * 6 + [0.05] * 3),
        ("--schedule cosine", 0.05 * (1 + np.cos(np.pi * np.arange(9) / 9))),
    ],
)
def test_batches_and_schedules_follow_plain_descent(line, flags, rates):
    path = line.train(POINTS, "--epochs", 3, "--batch", 4, "--no-shuffle", *flags.split())
    expected = descend(POINTS["x"], POINTS["t"], 4, rates)
    np.testing.assert_allclose(load_file(path)["y.weight"][0], expected, rtol=1e-12)


def test_shuffling_follows_the_seed_and_uses_each_sample_once(nnc):
    model = nnc.compile(LINE, "-Dwidth=10")
    # A sample moves only its own weight, by the rate at its turn.
    data = {"x": np.eye(10), "t": np.ones(10)}
    flags = ["--epochs", 1, "--batch", 1, "--warmup", 10, "--lr", 5]
    turns = [
        load_file(model.train(data, *flags, "--seed", seed))["y.weight"][0].round().tolist()
        for seed in (1, 1, 2)
    ]
    assert turns[0] == turns[1] != turns[2]
    assert sorted(turns[0]) == sorted(turns[2]) == list(range(1, 11))


@pytest.mark.parametrize("flags", [[], ["--no-shuffle"]])
def test_data_kept_on_the_gpu_trains_as_on_the_cpu(nnc, cuda, flags):
    # The numbers of more than 256 rows are uploaded; fewer are arguments.
    data = {"x": np.random.default_rng(1).normal(size=(900, 3)), "t": np.arange(900) / 900}
    cpu, gpu = (
        load_file(nnc.compile(LINE, "-Dwidth=3", device=d).train(data, "--batch", 260, *flags))
        for d in ("cpu", "cuda")
    )
    np.testing.assert_allclose(gpu["y.weight"], cpu["y.weight"], atol=1e-6)


@pytest.mark.usefixtures("simulator")
def test_data_too_large_for_the_gpu_is_sent_ahead_and_steps_are_queued(nnc, cuda):
    data = {"x": np.random.default_rng(1).normal(size=(3200, 30)), "t": np.arange(3200) / 3200}
    flags = ["--batch", 50, "--epochs", 1, "--schedule", "cosine", "--log", "log"]
    model = nnc.compile(LINE, "-Dwidth=30", device="cuda")
    resident = load_file(model.train(data, *flags))["y.weight"]
    loss = records(nnc.folder / "log")[0]["loss"]
    settings = {"NNC_GPUSIM_MEMORY": "300000", "NNC_GPUSIM_REPORT": "report.json"}
    model.command("train", *model.bind("--data", data), "-o", "sent", *flags, env=settings)
    assert load_file(nnc.folder / "sent")["y.weight"].tobytes() == resident.tobytes()
    calls = json.loads((nnc.folder / "report.json").read_text())["calls_by_name"]
    assert calls["cuStreamWaitEvent"] == 2 * 64 and calls["cuGraphInstantiateWithFlags"] <= 2
    assert calls["cuMemcpyDtoHAsync"] < 64  # waiting for each loss would take two

    on_cpu = load_file(nnc.compile(LINE, "-Dwidth=30").train(data, *flags))["y.weight"]
    np.testing.assert_allclose(resident, on_cpu, atol=1e-5)
    assert loss == pytest.approx(records(nnc.folder / "log")[0]["loss"], rel=1e-5)


def test_standardize_is_fitted_to_the_training_split(classifier):
    path = classifier.train(DATA, "--split", "50/25/25", "--no-shuffle", "--epochs", 1)
    np.testing.assert_allclose(load_file(path)["x.mean"].ravel(), X[:49].mean(0), rtol=1e-5)


def test_early_stopping_keeps_the_best_weights(nnc, line):
    # Training pulls the weight to 1, through the 0.5 that validation wants.
    data = {"x": np.tile([1, 0], (4, 1)), "t": np.array([1, 1, 0.5, 0])}
    flags = ["--split", "50/25/25", "--no-shuffle", "--epochs", 50, "--patience", 2]
    path = line.train(data, *flags, "--log", "log")
    *epochs, ending = records(nnc.folder / "log")
    assert (len(epochs), ending["stopped"], ending["kept_epoch"]) == (5, "patience", 3)
    assert load_file(path)["y.weight"][0, 0] == pytest.approx(1 - 0.8**3)
    assert ending["test_loss"] == pytest.approx((1 - 0.8**3) ** 2)


@pytest.mark.parametrize("split", [[], ["--split", "70/15/15"]])
def test_resuming_gives_the_same_bits_and_the_same_log(nnc, classifier, split):
    flags = ["--seed", 5, "--batch", 10, "--schedule", "step", "--decay-every", 2, *split]
    whole = classifier.train(DATA, *flags, "--epochs", 6, "--log", "whole.log", output="whole")
    classifier.train(DATA, *flags, "--epochs", 3, "--log", "parts.log", output="half")
    parts = classifier.train(DATA, "--resume", "half", "--epochs", 6, "--log", "parts.log")
    assert parts.read_bytes() == whole.read_bytes()
    logs = [records(nnc.folder / name) for name in ("whole.log", "parts.log")]
    assert [r | {"seconds": 0} for r in logs[0]] == [r | {"seconds": 0} for r in logs[1]]
    assert "cannot change --batch" in failure(
        classifier, DATA, "--resume", "half", "--batch", 8, status=2
    )
    assert "97 samples" in failure(classifier, {"x": X[:50], "y": Y[:50]}, "--resume", "half")


def test_ctrl_c_saves_a_checkpoint_that_resumes_exactly(nnc, classifier):
    data = {"x": np.tile(X, (20, 1)), "y": np.tile(Y, 20)}
    command = [NNC, "train", classifier.library, *classifier.bind("--data", data), "-o", "cut"]
    command += ["--device", "cpu", "--batch", "2", "--epochs", "1000000"]
    with subprocess.Popen(command, cwd=nnc.folder, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline().startswith("epoch")
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=TIMEOUT)
    assert process.returncode == 130
    with safe_open(nnc.folder / "cut", "np") as checkpoint:
        epochs = json.loads(checkpoint.metadata()["run"])["epoch"] + 2
    resumed = classifier.train(data, "--resume", "cut", "--epochs", epochs, output="resumed")
    assert_same_tensors(resumed, classifier.train(data, "--batch", 2, "--epochs", epochs))


def test_a_terminal_gets_a_bar_and_a_pipe_does_not(nnc, line):
    arguments = [*line.bind("--data", POINTS), "-o", "w", "--epochs", "2"]
    plain = line.command("train", *arguments)
    assert "\r" not in plain.stdout + plain.stderr
    reader, terminal = pty.openpty()
    command = [NNC, "train", line.library, *arguments]
    subprocess.run(command, cwd=nnc.folder, stderr=terminal, env={"TERM": "xterm"}, check=True)
    shown = os.read(reader, 4096).decode()
    os.close(reader)
    os.close(terminal)
    assert "█" in shown and " left" in shown


def test_class_names_are_saved_with_the_weights(nnc, classifier):
    names = np.array(["=fir", "ash, white", "øak"])
    rows = [f'{";".join(map(str, x))};"{name}"' for x, name in zip(X, names[Y], strict=True)]
    nnc.write("trees.csv", "\n".join(["a;b;c;d;Species", *rows]).encode("cp1252"))
    data = ["--data", "x=trees.csv:a..d", "y=trees.csv:species", "--encoding", "cp1252"]
    classifier.command("train", *data, "-o", "named")
    assert_same_tensors(nnc.folder / "named", classifier.train(DATA))
    assert_same_tensors(nnc.folder / "named", classifier.train({"x": X, "y": names[Y]}))
    done = nnc("run", nnc.write("m.nn", CLASSIFIER), "--weights", "named", "--input", "data.x.npy")
    assert done.stdout.splitlines()[1] == '\'=fir,"ash, white",øak'
    misspelt = {"x": X[:2], "y": np.array(["=fir", "oak"])}
    assert "row 1 (from 0): the weights know no class called 'oak'" in failure(
        classifier, misspelt, "--weights", "named"
    )
    assert "names 4 classes" in failure(classifier, {"x": X[:4], "y": np.array(list("abcd"))})


def classes_in(path):
    with safe_open(path, "np") as weights:
        return json.loads(weights.metadata()["classes"])["y"]


def test_class_names_keep_their_letters_and_ignore_composition(nnc, classifier):
    names = np.array(["ель", "йод", "клён"])
    mixed = [unicodedata.normalize("NFD" if i % 2 else "NFC", n) for i, n in enumerate(names[Y])]
    expected = classifier.train(DATA, output="expected")
    path = classifier.train({"x": X, "y": np.array(mixed)})
    assert classes_in(path) == list(names)
    assert_same_tensors(path, expected)
    narrow = {"x": X, "y": np.char.encode(names[Y], "cp1251")}
    assert "--encoding" in failure(classifier, narrow)
    assert classes_in(classifier.train(narrow, "--encoding", "cp1251")) == list(names)


@pytest.mark.parametrize("saved", [["a", "e\u0301", "z"], ["a", "e\u0301", "\u00e9"]])
def test_saved_names_that_are_not_composed_keep_their_numbers(nnc, classifier, saved):
    start = classifier.train(DATA, "--epochs", 1, output="start")
    with safe_open(start, "np") as weights:
        metadata = weights.metadata() | {"classes": json.dumps({"y": saved})}
    save_file(load_file(start), start, metadata)
    names = saved if "\u00e9" in saved else ["a", "\u00e9", "z"]
    named = classifier.train({"x": X, "y": np.array(names)[Y]}, "--weights", start, output="named")
    assert_same_tensors(named, classifier.train(DATA, "--weights", start))


def test_columns_in_another_order_than_in_training_are_refused(nnc, line):
    nnc.write("d.csv", "age,height,t\n1,2,3\n4,5,6\n")
    nnc.write("new.csv", "Height,Age\n2,1\n5,4\n")
    line.command("train", "--data", "x=d.csv:1..2", "t=d.csv:t", "-o", "w", "--lr", 0.01)
    run = ["run", "--weights", "w", "--input"]
    assert "new.csv:age,height" in line.command(*run, "new.csv", status=1).stderr
    assert (
        line.command(*run, "new.csv:age,height").stdout == line.command(*run, "d.csv:1..2").stdout
    )


def changed(array, place, value):
    copy = array.astype("f8")
    copy[place] = value
    return copy


@pytest.mark.parametrize(
    "data, message",
    [
        ({"y": changed(Y, 90, 3)}, "data.y.npy, row 90 (from 0): label 3 is out of range"),
        ({"y": changed(Y, 4, -1)}, "row 4 (from 0): label -1 is out of range"),
        ({"y": changed(Y, 4, 0.5)}, "takes whole numbers, not 0.5"),
        ({"x": changed(X, (60, 2), np.nan)}, "data.x.npy, row 60 (from 0), at [60, 2]"),
        ({"y": Y[1:]}, "has 97 samples, but"),
        ({"x": X[:0], "y": Y[:0]}, "no samples"),
    ],
)
def test_bad_data_is_named_before_training(nnc, classifier, data, message):
    earlier = nnc.write("trained.safetensors", "earlier")
    assert message in failure(classifier, DATA | data, "--log", "log")
    assert earlier.read_text() == "earlier"
    assert not (nnc.folder / "log").exists()


def test_nan_in_a_table_is_named_by_line_and_column(nnc, line):
    nnc.write("d.csv", "a,b,t\n1,2,3\n\n4,nan,6\n")
    done = line.command("train", "--data", "x=d.csv:a..b", "t=d.csv:t", "-o", "w", status=1)
    assert "d.csv:4, column 'b'" in done.stderr


@pytest.mark.parametrize("flag", ["-o", "--log"])
def test_an_unwritable_path_is_reported_before_the_work(nnc, line, flag):
    nnc.write("file", "not a folder")
    done = line.command("train", *line.bind("--data", POINTS), "-o", "w", flag, "file/x", status=1)
    assert "cannot write 'file/x'" in done.stderr
    assert done.stdout == ""


def test_divergence_names_the_step_and_keeps_the_last_good_weights(nnc, line):
    data = {"x": np.array([[1, 0]]), "t": np.ones(1)}
    assert "not finite at step 3" in failure(line, data, "--lr", 1e100)
    weights = load_file(nnc.folder / "trained.safetensors")["y.weight"][0]
    np.testing.assert_allclose(weights, descend(data["x"], data["t"], 1, [1e100] * 2))


def test_steps_queued_behind_a_divergence_leave_no_trace(nnc, cuda):
    data = {"x": np.tile([1, 0], (12, 1)), "t": np.ones(12)}
    kept = []
    for device in ("cpu", "cuda"):
        model = nnc.compile(LINE, "--precision", "f64", device=device)
        flags = ["--batch", 1, "--lr", 1e40, "--schedule", "cosine"]
        assert "not finite at step 5, in epoch 1" in failure(model, data, *flags)
        kept.append(load_file(nnc.folder / "trained.safetensors"))
    for name, value in kept[0].items():
        np.testing.assert_allclose(kept[1][name], value, rtol=1e-12, err_msg=name)


def test_weights_that_overflow_under_a_finite_loss_are_not_saved(nnc, line):
    save_file({"y.weight": np.array([[1e150, 0]])}, nnc.folder / "start")
    data = {"x": np.array([[1, 0]]), "t": np.ones(1)}
    message = failure(line, data, "--weights", "start", "--lr", 1e200)
    assert "'y.weight' is not finite at step 1" in message
    assert load_file(nnc.folder / "trained.safetensors")["y.weight"].tolist() == [[1e150, 0]]


def test_report_draws_every_epoch_in_a_page_that_fetches_nothing(nnc, classifier):
    classifier.train(DATA, "--split", "70/15/15", "--epochs", 4, "--log", "stats.jsonl")
    nnc("report", "stats.jsonl", "-o", "pages/report.html")
    page = (nnc.folder / "pages/report.html").read_text()
    for record in records(nnc.folder / "stats.jsonl")[:-1]:
        assert f"epoch {record['epoch']}: {record['validation_loss']:.6g}<" in page
    assert "Test accuracy" in page
    assert not any(word in page for word in ("http", "src=", "href", "<script", "url("))


def test_report_keeps_text_as_text_and_takes_a_log_in_progress(nnc):
    epoch = '{"epoch": 1, "loss": 0.5}\n'
    nnc.write("odd.jsonl", epoch + '{"stopped": "epochs", "model": "<b>&", "device": "<i>"}\n')
    nnc("report", "odd.jsonl")
    page = (nnc.folder / "odd.html").read_text()
    assert "<h1>&#60;b&#62;&#38;</h1>" in page and "<i>" not in page
    nnc("report", nnc.write("going.jsonl", epoch + '{"epoch": 2, "lo'))
    assert "has not ended" in (nnc.folder / "going.html").read_text()
    assert "bad.jsonl:2:" in nnc.error("report", nnc.write("bad.jsonl", epoch + "loss\n" + epoch))
