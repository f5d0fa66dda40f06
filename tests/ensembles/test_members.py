"""An ensemble's members are independent nets, and what a run says about them."""

import csv
import json

import numpy as np
import pytest
from interpreter import Interpreter
from safetensors.numpy import load_file

from helpers import Model, Nnc

NET = """
    input  x: ff(3)
    target t: ff(1)
    hidden = x -> standardize -> dense(5) -> batchnorm -> tanh -> dropout(0.2)
    output y = hidden -> dense(1)
    train mse(y, t) with sgd(lr = 0.05, momentum = 0.5, clip_norm = 1e30)
"""
SCHEDULE = ["--epochs", 6, "--batch", 8, "--split", "60/20/20", "--patience", 2]

SEQUENCES = """
    input  tokens: rnn(1, dtype = i32)
    input  lengths: ff(1, dtype = i32{shared})
    target label: ff(1, dtype = i32)
    steps = tokens -> mask(lengths) -> embedding(7, 4) -> conv1d(4, 2, padding = causal)
    memory = steps -> batchnorm -> gru(4) -> attention(2, causal = true)
    output probs = concat(memory, steps) -> global_avgpool -> dense(3) -> softmax
    train cross_entropy(probs, label) with adamw(lr = 0.01, eps = 1e-3, clip_norm = 0.5)
"""


def curves(members=4, samples=30):
    random = np.random.default_rng(1)
    x = random.normal(size=(members, samples, 3))
    return {"x": x, "t": np.sin(x.sum(-1, keepdims=True)) + random.normal(size=(*x.shape[:2], 1))}


def rows_of(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def weights_of(path):
    saved = load_file(path)
    return {k: v for k, v in saved.items() if not k.startswith(("training.", "optimizer."))}


def assert_member(ensemble, member, alone, tolerance=1e-4):
    assert ensemble.keys() == alone.keys()
    for name, value in alone.items():
        np.testing.assert_allclose(ensemble[name][member], value, tolerance, tolerance, True, name)


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    nnc = Nnc(tmp_path_factory.mktemp("libraries"))
    return nnc.compile(NET + "ensemble 4", name="many"), nnc.compile(NET, name="one")


@pytest.fixture
def many(nnc, libraries):
    return Model(nnc, libraries[0].library, "cpu")


@pytest.fixture
def one(nnc, libraries):
    return Model(nnc, libraries[1].library, "cpu")


def test_a_member_is_the_net_trained_alone_on_its_own_samples(compile_model, one, nnc):
    data, counts = curves(), [30, 28, 15, 30]
    for member, count in enumerate(counts):
        data["x"][member, count:] = np.nan
    flags = ["--seed", 5, "--samples", nnc.write("counts.npy", np.array(counts))]
    model = compile_model(NET + "ensemble 4")
    trained = weights_of(model.train(data, *SCHEDULE, *flags, "--members", "members.csv"))
    rows = rows_of(nnc.folder / "members.csv")
    assert "validation" in {row["stopped"] for row in rows}
    for member, count in enumerate(counts):
        own = {name: array[member, :count] for name, array in data.items()}
        alone = one.train(own, *SCHEDULE, "--seed", 5 + member, "--log", "log.jsonl")
        assert_member(trained, member, weights_of(alone))
        *epochs, ending = map(json.loads, (nnc.folder / "log.jsonl").read_text().splitlines())
        assert int(rows[member]["epochs"]) == len(epochs)
        assert int(rows[member]["best_epoch"]) == ending["kept_epoch"]
        assert float(rows[member]["test_loss"]) == pytest.approx(ending["test_loss"], 1e-4)


def sequence_data():
    random = np.random.default_rng(2)
    return {
        "tokens": random.integers(0, 7, (2, 4, 5, 1)),
        "lengths": np.array([[5], [2], [3], [5]]),
        "label": random.integers(0, 3, (2, 4, 1)),
    }


@pytest.mark.slow_on_cuda
def test_every_primitive_takes_the_member_axis(compile_model, nnc):
    data = sequence_data()
    model = compile_model(SEQUENCES.format(shared=", shared = true") + "ensemble 2")
    start = model.train(data, "--epochs", 1, output="start.safetensors")
    trained = model.train(data, "--weights", start, "--epochs", 2, "--no-shuffle")
    inputs = {name: data[name] for name in ("tokens", "lengths")}
    probs = model.run(inputs, "--weights", trained)
    for member in range(2):
        own = {name: a if name == "lengths" else a[member] for name, a in data.items()}
        with Interpreter(nnc.write("one.nn", SEQUENCES.format(shared=""))) as alone:
            alone.update({name: value[member] for name, value in weights_of(start).items()})
            assert_member(weights_of(trained), member, alone.train(own, epochs=2, batch=4))
            np.testing.assert_allclose(probs[member], alone.run(own)["probs"], atol=1e-4)


def test_an_ensemble_streams(compile_model):
    model = compile_model("""
        ensemble 3
        input x: rnn(2, shared = true)
        output y = x -> conv1d(3, 3, padding = causal) -> gru(2)
    """)
    x = {"x": np.random.default_rng(3).normal(size=(2, 7, 2))}
    whole = model.run(x)
    assert whole.shape == (3, 2, 7, 2)
    np.testing.assert_allclose(model.run(x, "--stream", 2), whole, atol=1e-5)


@pytest.mark.parametrize("optimizer", ["adam()", "lm()"])
@pytest.mark.parametrize("after", ["lower", "ensemble"])
def test_a_dump_reads_back(nnc, optimizer, after):
    model = nnc.write(
        "model.nn",
        f"""
        ensemble 2
        input x: ff(2, shared = true)
        target t: ff(1)
        output y = x -> dense(1, init = nguyen_widrow)
        train mse(y, t) with {optimizer}
        """,
    )
    dump = nnc(model, f"--dump-ir={after}", "--target", "cpu", "--emit", "c", "-o", "x.c").stdout
    assert "ensemble 2" in dump
    again = nnc(nnc.write("dump.ir", dump), f"--dump-ir={after}", "--emit", "c", "-o", "x.c").stdout
    assert again.split("function")[0] == dump.split("function")[0]
    assert ("@y.weight: f32[2, 1, 2]" in dump) == (after == "ensemble")


def test_a_sweep_gives_each_member_its_settings(many, nnc):
    data = curves()
    flags = ["--sweep", "lr=0.1,0.01", "momentum=0,0.9", "--members", "members.csv"]
    trained = weights_of(many.train(data, "--epochs", 2, *flags))
    settings = [(float(r["lr"]), float(r["momentum"])) for r in rows_of(nnc.folder / "members.csv")]
    assert settings == [(0.1, 0), (0.01, 0), (0.1, 0.9), (0.01, 0.9)]
    alone = nnc.compile(NET.replace("0.05, momentum = 0.5", "0.1, momentum = 0.9"))
    own = {name: array[2] for name, array in data.items()}
    assert_member(trained, 2, weights_of(alone.train(own, "--epochs", 2, "--seed", 2)))


def test_a_member_that_diverges_stops_alone(many, nnc):
    data = curves()
    healthy = weights_of(many.train(data, *SCHEDULE))
    rates = nnc.write("rates.npy", np.array([0.05, 1e30, 0.05, 0.05]))
    path = many.train(data, *SCHEDULE, "--sweep", f"lr={rates}", "--members", "members.csv")
    for name, value in weights_of(path).items():
        assert np.isfinite(value).all()
        np.testing.assert_array_equal(value[[0, 2, 3]], healthy[name][[0, 2, 3]])
    assert (load_file(path)["training.diverged"] != 0).tolist() == [False, True, False, False]
    assert rows_of(nnc.folder / "members.csv")[1]["stopped"] == "diverged"

    outputs = many.run({"x": data["x"]}, "--weights", path)[[0, 2, 3]]
    summary = many.run({"x": data["x"]}, "--weights", path, "--summary")
    np.testing.assert_allclose(summary, np.stack([outputs.mean(0), outputs.std(0)], -1), atol=1e-6)


def test_nothing_is_replaced_when_every_member_diverges(many, nnc):
    earlier = nnc.write("out.safetensors", b"earlier")
    data = many.bind("--data", curves())
    done = many.command("train", *data, "-o", earlier, "--lr", 1e30, "--batch", 8, status=1)
    assert "every member is not finite" in done.stderr
    assert earlier.read_bytes() == b"earlier"


def test_resuming_gives_the_same_bits(many):
    data = curves()
    whole = load_file(many.train(data, *SCHEDULE, "--patience", 0))
    part = many.train(data, *SCHEDULE, "--patience", 0, "--epochs", 3, output="part.safetensors")
    for name, value in load_file(many.train(data, "--resume", part, "--epochs", 6)).items():
        np.testing.assert_array_equal(value, whole[name], name)


def test_an_extracted_member_is_ordinary_weights(many, one, nnc):
    data = curves()
    trained = many.train(data, "--epochs", 1)
    nnc("extract", trained, "--member", 3, "-o", "own.safetensors")
    np.testing.assert_allclose(
        one.run({"x": data["x"][3]}, "--weights", "own.safetensors"),
        many.run({"x": data["x"]}, "--weights", trained)[3],
        atol=1e-5,
    )
    assert "members 0 to 3" in nnc.error("extract", trained, "--member", 4, "-o", "x")
    assert "no member axis" in nnc.error("extract", "own.safetensors", "--member", 0, "-o", "x")
    assert "not a safetensors" in nnc.error("extract", "data.x.npy", "--member", 0, "-o", "x")


def test_the_report_shows_the_spread(many, nnc):
    many.train(curves(), *SCHEDULE, "--log", "log.jsonl", "--members", "members.csv")
    nnc("report", "log.jsonl")
    page = (nnc.folder / "log.html").read_text()
    median = np.median([float(row["test_loss"]) for row in rows_of(nnc.folder / "members.csv")])
    assert "4 members" in page
    assert "Test loss of the members" in page
    assert f"<td>{median:.4g}</td>" in page


@pytest.mark.parametrize(
    ("x", "t", "flags", "message"),
    [
        ((30, 3), (4, 30, 1), [], "shape [30, 3], but 'x' is ff(3), which is [4, batch, 3]"),
        ((5, 30, 3), (4, 30, 1), [], "[members, samples, ...]"),
        ((30, 4, 3), (4, 30, 1), [], "its axes swapped"),
        ((4, 30, 3), (4, 20, 1), [], "has shape [4, 20, 1], and 't' is [4, batch, 1]"),
        ((4, 30, 3), (4, 30, 1), ["--sweep", "beta1=0.5"], "it has lr, momentum, clip_norm"),
        ((4, 30, 3), (4, 30, 1), ["--sweep", "lr=1,2,3,4,5"], "5 combinations"),
        ((4, 30, 3), (4, 30, 1), ["--sweep", "lr=1,-1"], "lr cannot be -1"),
        ((4, 30, 3), (4, 30, 1), ["--samples", "data.t.npy"], "one number for each of 4"),
    ],
)
def test_bad_data_is_explained(many, x, t, flags, message):
    data = many.bind("--data", {"x": np.ones(x), "t": np.ones(t)})
    done = many.command("train", *data, "-o", "out.safetensors", *flags, status=None)
    assert done.returncode in (1, 2)
    assert message in done.stderr


def test_nguyen_widrow_gives_units_one_length(nnc):
    model = nnc.compile("""
        ensemble 3
        input x: ff(4, shared = true)
        output y = x -> dense(10, init = nguyen_widrow)
    """)
    y = model.run({"x": np.vstack([np.zeros(4), np.eye(4)])})
    biases, weights, length = y[:, 0], y[:, 1:] - y[:, :1], 0.7 * 10**0.25
    np.testing.assert_allclose(np.linalg.norm(weights, axis=1), length, 1e-5)
    assert length / 2 < np.abs(biases).max() <= length
    assert not np.allclose(weights[0], weights[1])
