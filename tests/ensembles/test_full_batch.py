"""scg and lm, against implementations that follow the papers in NumPy."""

import csv
import itertools

import numpy as np
import pytest
from interpreter import Interpreter
from safetensors.numpy import load_file, save_file
from scipy.optimize import least_squares

NET = """
    input  x: ff(2, shared = true)
    target t: ff(2, shared = true)
    hidden = x -> dense(3) -> tanh
    output y = hidden -> dense(2)
    train mse(y, t) with {}
"""
SHAPES = {"hidden.weight": (3, 2), "hidden.bias": (3,), "y.weight": (2, 3), "y.bias": (2,)}
SIZE = 17


def unpack(w):
    ends = np.cumsum([np.prod(shape) for shape in SHAPES.values()])
    parts = zip(SHAPES.items(), np.split(w, ends[:-1], axis=-1), strict=True)
    return {name: part.reshape(*w.shape[:-1], *shape).copy() for (name, shape), part in parts}


def pack(weights):
    return np.concatenate([weights[name].ravel() for name in SHAPES])


class Problem:
    def __init__(self, x, t):
        self.x, self.t = x, t

    def residuals(self, w):
        a, b, c, d = unpack(w).values()
        return (np.tanh(self.x @ a.T + b) @ c.T + d - self.t).ravel()

    def loss(self, w):
        return np.mean(self.residuals(w) ** 2)

    def jacobian(self, w):
        """By complex steps, which are exact to rounding."""
        return np.array([self.residuals(w + 1e-30j * e).imag * 1e30 for e in np.eye(SIZE)]).T

    def gradient(self, w):
        return 2 * self.jacobian(w).T @ self.residuals(w) / self.t.size


def scg(problem, w, sigma=5e-5, damping=5e-7):
    """Yields the weights after each of Møller's iterations, and whether it succeeded."""
    r = p = -problem.gradient(w)
    raised, success = 0, True
    for k in itertools.count(1):
        if success:
            step = sigma / np.linalg.norm(p)
            delta = p @ (problem.gradient(w + step * p) + r) / step
        delta += (damping - raised) * (p @ p)
        if delta <= 0:
            raised = 2 * (damping - delta / (p @ p))
            delta = -delta + damping * (p @ p)
            damping = raised
        mu, length = p @ r, p @ p
        trial = w + mu / delta * p
        comparison = 2 * delta * (problem.loss(w) - problem.loss(trial)) / mu**2
        success = comparison >= 0
        raised = 0 if success else damping
        if success:
            w, old, r = trial, r, -problem.gradient(trial)
            p = r if k % SIZE == 0 else r + (r @ r - r @ old) / mu * p
        if comparison >= 0.75:
            damping /= 4
        if comparison < 0.25:
            damping += delta * (1 - comparison) / length
        yield w, success


def lm(problem, w, mu=1e-3):
    while True:
        j = problem.jacobian(w)
        trial = w - np.linalg.solve(j.T @ j + mu * np.eye(SIZE), j.T @ problem.residuals(w))
        success = problem.loss(trial) < problem.loss(w)
        w, mu = (trial, mu / 10) if success else (w, mu * 10)
        yield w, success


def make_data(samples=40):
    random = np.random.default_rng(4)
    x = random.normal(size=(samples, 2))
    t = np.stack([np.sin(2 * x[:, 0]), x.prod(1)], 1) + 0.3 * random.normal(size=(samples, 2))
    return {"x": x, "t": t}


def starts(count):
    return np.random.default_rng(5).normal(size=(count, SIZE))


@pytest.mark.parametrize("method", [scg, lm])
def test_each_step_and_the_early_stop_follow_the_reference(nnc, method):
    data, start = make_data(), starts(10)[9]
    split = np.array([0, 0, 1, 2, 0, 3, 1, 0] * 5)
    training, validation = (Problem(*(a[split == p] for a in data.values())) for p in (0, 1))
    best, failures, outcomes = start, 0, set()
    with Interpreter(nnc.write("net.nn", NET.format(method.__name__)), ["f64"]) as model:
        model.update(data | unpack(start) | {"training.split": split, "optimizer.patience": 6})
        model.call("step")
        for w, success in itertools.islice(method(training, start), 60):
            model.call("step")
            np.testing.assert_allclose(model["optimizer.point"], w, atol=1e-5)
            assert model["training.loss"] == pytest.approx(training.loss(w), 1e-5)
            outcomes.add(success)
            improved = validation.loss(w) < validation.loss(best)
            best, failures = (w, 0) if improved else (best, failures + 1)
            np.testing.assert_allclose(pack(model), best, atol=1e-5)
            assert model["training.stopped"] == (failures == 6)
            if failures == 6:
                break
        assert (failures, outcomes) == (6, {True, False})
        stopped = model["optimizer.point"]
        model.call("step")
        np.testing.assert_array_equal(model["optimizer.point"], stopped)

        model.update(unpack(start))  # other weights start a new search
        model.call("step")
        assert (model["training.stopped"], model["training.step"]) == (0, 1)


@pytest.mark.parametrize("method", [scg, lm])
def test_members_follow_the_reference_on_the_device(compile_model, nnc, method):
    data, start, epochs = make_data(), starts(2), SIZE + 3
    save_file(unpack(start), nnc.folder / "start.safetensors")
    model = compile_model(NET.format(method.__name__) + "ensemble 2", "--precision", "f64")
    part = model.train(data, "--weights", "start.safetensors", "--epochs", 4, output="part")
    trained = load_file(model.train(data, "--resume", part, "--epochs", epochs))
    for member in range(2):
        *_, (w, _) = itertools.islice(method(Problem(**data), start[member]), epochs)
        np.testing.assert_allclose(pack({n: trained[n][member] for n in SHAPES}), w, atol=1e-5)


def test_lm_reaches_the_optimum_that_scipy_finds(compile_model):
    random = np.random.default_rng(6)
    x = np.linspace(0, 4, 50)
    t = 2.5 * np.exp(-1.3 * x) + 0.5 + 0.05 * random.normal(size=50)
    model = compile_model(
        """
        input  x: ff(1)
        target t: ff(1)
        param a: [1] = 1
        param b: [1] = 1
        param c: [1] = 0
        output y = a * exp(-b * x) + c
        train mse(y, t) with lm(min_gradient = 1e-10)
        """,
        "--precision",
        "f64",
    )
    trained = load_file(model.train({"x": x, "t": t}, "--epochs", 200))
    best = least_squares(
        lambda w: w[0] * np.exp(-w[1] * x) + w[2] - t, [1, 1, 0], xtol=1e-14, ftol=1e-14, gtol=1e-14
    )
    np.testing.assert_allclose([trained[name][0] for name in "abc"], best.x, 1e-7)
    assert trained["training.stopped"] != 0
    assert trained["training.step"] < 50


def test_each_member_has_its_own_split(nnc):
    source = NET.format("scg()").replace("x ->", "x -> standardize ->")
    flags = ["--split", "50/25/25", "--epochs", 100, "--patience", 6]
    many = nnc.compile(source + "ensemble 3", "--precision", "f64", name="many")
    trained = load_file(many.train(make_data(), *flags, "--seed", 1, "--members", "members.csv"))
    with (nnc.folder / "members.csv").open() as file:
        assert {row["stopped"] for row in csv.DictReader(file)} >= {"validation"}
    assert len(np.unique(trained["x.mean"][:, 0])) == 3
    one = nnc.compile(source, "--precision", "f64", name="one")
    for name, value in load_file(one.train(make_data(), *flags, "--seed", 3)).items():
        np.testing.assert_allclose(trained[name][2], value, 1e-4, 1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("layers", "training", "message"),
    [
        ("dense(5000) -> dense(1)", "mse(y, t) with lm()", "20001 weights need 4.80 GB"),
        ("slice(0, 1)", "mse(y, t) with scg()", "reaches no parameter"),
        ("dense(1)", "mae(y, t) with lm()", "needs 'mse'"),
        ("dense(1) -> dropout(0.1)", "mse(y, t) with scg()", "cannot train 'dropout'"),
        ("dense(1) -> batchnorm", "mse(y, t) with lm()", "cannot train 'batchnorm'"),
        ("dense(1) -> centre", "mse(y, t) with lm()", "'mean' combines them"),
    ],
)
def test_what_cannot_be_trained_is_refused(nnc, layers, training, message):
    source = f"""
        input  x: ff(2)
        target t: ff(1)
        def centre(v) = v - mean(v, over = batch)
        output y = x -> {layers}
        train {training}
    """
    assert message in nnc.error("check", nnc.write("model.nn", source))
