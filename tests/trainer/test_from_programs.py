"""The trainer from C and from Python."""

import _thread
import json
import os
import subprocess
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import nnc as package
from helpers import BUILD, NNC, TIMEOUT, Model, Nnc, environment

SOURCES = {
    "classifier": """
        input x: ff(3)
        target label: ff(1, dtype = i32)
        output probs = x -> standardize -> dense(4) -> tanh -> dropout(0.1) -> dense(2) -> softmax
        train cross_entropy(probs, label) with adam(0.05)
    """,
    "ensemble": """
        ensemble 3
        input x: ff(3)
        target t: ff(1)
        output y = x -> dense(4) -> tanh -> dense(1)
        train mse(y, t) with adam(0.05)
    """,
    "search": """
        ensemble 3
        input x: ff(3, shared = true)
        target label: ff(1, dtype = i32, shared = true)
        output probs = x -> dense(4) -> tanh -> dense(2) -> softmax
        train cross_entropy(probs, label) with scg()
    """,
}
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 3))
LABELS = (X[:, 0] + RANDOM.normal(size=60) > 0).astype(np.uint8)
CURVES = {"x": X.reshape(3, 20, 3), "t": np.sin(X.sum(1)).reshape(3, 20)}
DATA = {"classifier": {"x": X, "label": LABELS}, "ensemble": CURVES}
DATA["search"] = DATA["classifier"]


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    if "CFLAGS" in os.environ:
        pytest.skip("Python cannot load a sanitized library")
    nnc = Nnc(tmp_path_factory.mktemp("models"))
    return {kind: nnc.compile(text, "-O0", name=kind).library for kind, text in SOURCES.items()}


@pytest.fixture
def load(libraries, monkeypatch, nnc):
    monkeypatch.setenv("NNC_COMPILER", str(NNC))
    monkeypatch.chdir(nnc.folder)
    return lambda kind, seed=0: package.load(libraries[kind], device="cpu", seed=seed)


def assert_holds(model, path):
    saved = load_file(path)
    for name, value in model.state_dict().items():
        np.testing.assert_array_equal(value, saved[name], name)


def test_from_c(nnc):
    nnc.write("table.csv", "a,b,t\n1,0,1\n0,1,2\n")
    flags = [f"-I{BUILD}/include/nnc-compiler", *os.environ.get("CFLAGS", "").split()]
    links = [f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lnnc", "-lm"]
    source = Path(__file__).with_name("train.c")
    subprocess.run(["cc", *flags, source, *links, "-o", nnc.folder / "train"], check=True)
    done = subprocess.run(
        ["./train"], cwd=nnc.folder, env=environment(), capture_output=True, timeout=TIMEOUT
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


@pytest.mark.parametrize("kind", SOURCES)
def test_python_gives_the_commands_bits_and_its_log_as_history(nnc, libraries, load, kind, capfd):
    flags = ["--seed", 3, "--epochs", 12, "--split", "60/20/20", "--patience", 3, "--log", "log"]
    path = Model(nnc, libraries[kind], "cpu").train(DATA[kind], *flags)
    model, seen = load(kind, seed=3), []
    history = model.train(
        DATA[kind], epochs=12, split=(60, 20, 20), patience=3, output="w", callback=seen.append
    )
    assert (nnc.folder / "w").read_bytes() == path.read_bytes()
    assert_holds(model, path)
    *logged, ending = map(json.loads, (nnc.folder / "log").read_text().splitlines())
    assert seen == history
    for epoch, line in zip(history, logged, strict=True):
        del line["seconds"]
        assert {key: asdict(epoch)[key] for key in line} == pytest.approx(line)
    assert history.outcome.test_loss == pytest.approx(ending["test_loss"])
    assert len(history.members) == model.members
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("kind", SOURCES)
def test_patience_is_the_epochs_since_the_best_and_more_of_it_goes_on(load, kind):
    settings = {"split": "50/50", "epochs": 40}
    history = load(kind).train(DATA[kind], **settings, patience=2, output="w")
    for outcome in history.members or [history.outcome]:
        assert (outcome.stopped, outcome.epochs - outcome.kept_epoch) == ("patience", 2)
    resumed, whole = load(kind), load(kind)
    rest = resumed.train(DATA[kind], resume="w", patience=0)
    all_at_once = whole.train(DATA[kind], **settings, patience=0)
    assert (rest.outcome, rest.members) == (all_at_once.outcome, all_at_once.members)
    np.testing.assert_equal(resumed.state_dict(), whole.state_dict())


def test_each_members_accuracy_is_its_own(load):
    model = load("search")
    members = model.train(X, LABELS, split="50/25/25", shuffle=False).members
    right = model(X).argmax(-1) == LABELS
    for member, own in zip(members, right, strict=True):
        found = member.accuracy, member.validation_accuracy, member.test_accuracy
        assert found == pytest.approx((own[:30].mean(), own[30:45].mean(), own[45:].mean()))


class Enough(Exception):
    pass


def refuse():
    raise Enough


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("stop", [refuse, _thread.interrupt_main])
def test_an_exception_or_ctrl_c_in_the_callback_keeps_the_work(load, kind, stop):
    model = load(kind)
    with (
        pytest.warns(package.TrainingWarning, match="go on with --resume w"),
        pytest.raises((Enough, KeyboardInterrupt)),
    ):
        model.train(DATA[kind], output="w", callback=lambda epoch: epoch.epoch < 3 or stop())
    assert_holds(model, "w")
    assert [epoch.epoch for epoch in model.train(DATA[kind], resume="w", epochs=5)] == [4, 5]
    whole = load(kind)
    whole.train(DATA[kind], epochs=5)
    np.testing.assert_equal(model.state_dict(), whole.state_dict())


def test_a_callback_can_use_the_model_and_stop_the_run(load):
    model, losses = load("classifier"), []

    def watch(epoch):
        losses.append(model.evaluate(X, LABELS))
        with pytest.raises(package.StateError, match="already training"):
            model.train(X, LABELS)
        return epoch.epoch < 2

    history = model.train(X, LABELS, callback=watch)
    assert (len(history), history.outcome.stopped) == (2, "interrupted")
    assert losses[0] != losses[1] == model.evaluate(X, LABELS)


@pytest.mark.parametrize("kind", ["classifier", "ensemble"])
def test_a_second_run_goes_on_at_the_models_own_rate_and_can_be_resumed(load, kind):
    def trained_once():
        model = load(kind)
        model.set_learning_rate(0.125)
        model.train(DATA[kind], epochs=2, batch=7, schedule="cosine")
        return model

    whole, part, resumed = trained_once(), trained_once(), load(kind)
    assert whole.train(DATA[kind], epochs=4)[0].learning_rate == 0.125
    part.train(DATA[kind], epochs=2, output="w")
    assert [epoch.epoch for epoch in resumed.train(DATA[kind], resume="w", epochs=4)] == [3, 4]
    np.testing.assert_equal(resumed.state_dict(), whole.state_dict())


def test_arrays_files_and_class_names_are_the_same_data(nnc, load):
    names = np.array(["ash", "øak"])[LABELS]
    rows = [f"{','.join(map(str, x))},{name}\n" for x, name in zip(X, names, strict=True)]
    nnc.write("trees.csv", "a,b,c,kind\n" + "".join(rows))
    np.savez(nnc.folder / "trees.npz", x=X, label=LABELS)
    ways = [
        ((X, LABELS), {}),
        ((np.asfortranarray(X),), {"label": names.astype(object)}),
        ((), {"x": "trees.csv:a..c", "label": "trees.csv:kind"}),
        ((Path("trees.npz"),), {}),
    ]
    models = [load("classifier") for _ in ways]
    for model, (ordered, named) in zip(models, ways, strict=True):
        model.train(*ordered, **named, epochs=2)
        np.testing.assert_equal(model.state_dict(), models[0].state_dict())
    assert json.loads(models[1].get_metadata("classes")) == {"label": ["ash", "øak"]}


def test_members_take_their_own_samples_and_settings(load):
    padded = CURVES | {"x": CURVES["x"].copy()}
    padded["x"][1, 9:] = np.nan
    model = load("ensemble")
    with pytest.warns(package.TrainingWarning, match="1 of the 3 members diverged"):
        history = model.train(padded, samples=[20, 9, 20], sweep={"lr": [0.01, 0.01, 1e30]})
    assert [member.stopped for member in history.members] == ["epochs", "epochs", "diverged"]
    own = model(np.nan_to_num(padded["x"]))[1, :9, 0]
    assert history.members[1].loss == pytest.approx(np.mean((own - padded["t"][1, :9]) ** 2), 1e-5)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"label": LABELS + 1}, package.DataError, r"array 'label', row \d+ .*2 is out of range"),
        ({"label": LABELS[1:]}, package.DataError, "has 60 samples, but"),
        ({"x": X.astype(complex)}, package.ArgumentError, "complex"),
        ({"x": X.astype(str)}, package.ArgumentError, "only a target of labels"),
        ({"epoch": 3}, package.ArgumentError, "'epoch' is no option"),
        ({"epochs": 0}, package.ArgumentError, "--epochs takes a whole number"),
        ({"resume": "absent"}, package.FileError, "absent"),
        ({"lr": 1e300}, package.DivergedError, "not finite at step 1"),
    ],
)
def test_a_faulty_run_raises_and_leaves_the_weights(load, arguments, error, message):
    model = load("classifier")
    before = model.get("probs.1.weight")
    with pytest.raises(error, match=message):
        model.train(**DATA["classifier"] | arguments)
    np.testing.assert_array_equal(model.get("probs.1.weight"), before)


def test_an_ensemble_whose_members_all_diverge_saves_them_unmarked(load):
    model = load("ensemble")
    model.train(CURVES, epochs=2, output="w")
    with pytest.raises(package.DivergedError, match="every member"):
        model.train(CURVES, resume="w", epochs=6, lr=1e30, output="new")
    assert_holds(model, "new")
    assert not load_file("new")["training.diverged"].any()


def test_epochs_have_the_models_metrics(load):
    text = SOURCES["classifier"] + "metric level = mean(x)"
    model = package.compile_text(text, flags=["-O0"], device="cpu")
    x = np.repeat([[3.0] * 3, [8.0] * 3], [45, 15], axis=0)
    (epoch,) = model.train(x, LABELS, epochs=1, split=(75, 25), shuffle=False)
    assert epoch.metrics == pytest.approx({"level": 3})
    assert epoch.validation_metrics == pytest.approx({"level": 8})
