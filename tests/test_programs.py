"""What happens at compile time: imports, conditions, counted copies, lists and several results."""

import json

import numpy as np
import pytest
from interpreter import Interpreter
from numpy.testing import assert_allclose, assert_array_equal


@pytest.fixture
def interpret(nnc):
    return lambda source, *flags: Interpreter(nnc.write("model.nn", source), flags)


def test_imports(nnc, interpret):
    nnc.write("parts/scale.nn", "const factor = 2\ninput unused: ff(9)\ndef scaled(x) = factor * x")
    nnc.write("parts/twice.nn", 'import "scale.nn"\ndef twice(x) = x -> scaled -> scaled')
    source = """
        import "parts/twice.nn"
        import "parts/../parts/scale.nn"
        input x: ff(1)
        output y = twice(x)
    """
    with interpret(source, "factor=3") as model:
        assert model.run({"x": [[1]]})["y"].item() == 9
    nnc("model.nn", "--emit", "ir", "-o", "model.ir", "--depfile", "model.d")
    assert "parts/scale.nn" in (nnc.folder / "model.d").read_text()


def test_imports_that_cannot_work(nnc):
    nnc.write("a.nn", 'import "b.nn"')
    nnc.write("b.nn", 'import "a.nn"')
    assert "b.nn:1:8: error: this import closes a cycle" in nnc.error("check", "a.nn")
    (nnc.folder / "folder").mkdir()
    for name in "missing.nn", "folder":
        nnc.write("c.nn", f'import "{name}"')
        assert f"c.nn:1:8: error: cannot read '{name}'" in nnc.error("check", "c.nn")


def test_conditions_and_copies_name_only_what_they_expand(interpret):
    source = """
        const widths = [2]
        input x: ff(4)
        def fit(x, n) =
            if size(x, features) == n and true then x
            else x -> dense(n, bias = false)
        output y = x -> repeat(i: length(widths), fit(widths[i]))
            -> (if false then nothing else relu)
        output z = if length(widths) > 9 and widths[9] then dense(x, 1)
            else dense(x, widths[-1], bias = false)
    """
    with interpret(source, "widths=[4,3,3,2]") as model:
        shapes = {name: model.shape(name) for name in model.names("parameter")}
    assert shapes == {"y.1.weight": (3, 4), "y.3.weight": (2, 3), "z.weight": (2, 4)}


def test_several_results(interpret):
    source = """
        input x: ff(2)
        def both(x) = slice(x, 1), slice(x, 0, 1)
        high, low = both(x)
        output y = high - low + both(x)[0]
    """
    with interpret(source) as model:
        assert model.run({"x": [[1, 5]]})["y"].item() == 9


def test_the_new_words_stay_free_as_names(interpret):
    source = """
        input if: ff(1)
        def not(then, or = 1) = then + or
        and = if -> not(or = 2)
        else = not(and) - if
        size = else * and
        import = size
        require = import
        pi = require
        output training = pi
    """
    with interpret(source) as model:
        assert model.run({"if": [[1]]})["training"].item() == 9


def test_stacked_layers_start_from_what_they_are_given(interpret):
    source = """
        input x: rnn(2)
        input h: ff(3)
        output y = x -> lstm(3, layers = 2, initial = [[h, -h], [0, h]])
        first  = x -> lstm(3, initial = [h, -h])
        output z = first -> lstm(3, initial = [0, h])
    """
    random = np.random.default_rng(0)
    with interpret(source) as model:
        for name in [name for name in model.names("parameter") if name.startswith("y.")]:
            model[name] = weight = random.normal(size=model.shape(name))
            model[("first" if name.endswith("_l0") else "z") + name[1:-1] + "0"] = weight
        results = model.run({"x": random.normal(size=(2, 4, 2)), "h": random.normal(size=(2, 3))})
        assert_array_equal(results["y"], results["z"])
        assert not np.allclose(model.run({"h": np.zeros((2, 3))})["y"], results["y"])


def test_noise(interpret):
    source = """
        input x: rnn(50)
        param w: [1] = 1
        output normal = random_normal(x)
        output uniform = random_uniform(x)
        train mean(w * (if training then x + 1 else x)) with sgd(lr = 1)
    """
    with interpret(source) as model:
        first, second = (model.run({"x": np.zeros((20, 20, 50))}) for _ in range(2))
        normal, uniform = first["normal"], first["uniform"]
        assert_allclose([normal.mean(), normal.std(), (normal**4).mean() / 3], [0, 1, 1], atol=0.06)
        assert_allclose([uniform.mean(), uniform.min(), uniform.max()], [0.5, 0, 1], atol=0.01)
        for other in second["normal"], np.roll(normal, 1, 0), np.roll(normal, 1, 1), uniform:
            assert abs(np.corrcoef(normal.ravel(), other.ravel())[0, 1]) < 0.03
        for function, loss in ("evaluate", 0), ("gradient", 1):
            model.call(function)
            assert model["training.loss"] == loss


@pytest.mark.parametrize(
    "loss",
    ["-mean(one_hot(label, 3) * log(y))", "-mean(log(y[b, label[b, 0]]), over = b)"],
)
def test_a_loss_of_ones_own_takes_class_names_and_has_an_accuracy(nnc, loss):
    source = f"""
        input x: ff(1)
        target label: ff(1, dtype = i32)
        output y = x -> dense(3) -> softmax
        train {loss} with adam(lr = 0.5)
    """
    nnc.write("data.csv", "x,label\n" + "-1,cat\n0,dog\n1,eel\n" * 8)
    data = ["--data", "x=data.csv:x", "label=data.csv:label"]
    done = nnc(
        "train",
        nnc.write("m.nn", source),
        "--device",
        "cpu",
        *data,
        "--epochs",
        40,
        "--split",
        "75/25/0",
        "-o",
        "w.safetensors",
    )
    assert "validation accuracy 1.0000" in done.stdout + done.stderr


TWO_LAYERS = """
    input x: ff(2)
    target t: ff(1)
    body = x -> dense(3) -> tanh
    output head = body -> dense(1)
"""
DATA = {"x": np.array([[1, 2], [0, -1]], np.float32), "t": np.array([[1], [3]], np.float32)}


def test_each_optimizer_steps_its_own_parameters_as_it_would_alone(interpret):
    def changes(optimizers):
        with interpret(f"{TWO_LAYERS}train mse(head, t) with {optimizers}") as model:
            names = model.names("parameter")
            before = {
                name: np.cos(np.arange(model[name].size)).reshape(model.shape(name))
                for name in names
            }
            model.update(before)
            return {name: weight - before[name] for name, weight in model.train(DATA, 1, 2).items()}

    by_sgd, by_adam = changes("sgd(0.5)"), changes("adam(0.1)")
    both = changes('sgd(0.5, only = ["body.bias", "head.bias"]), adam(0.1, only = "body.weight")')
    for name in "body.bias", "head.bias":
        assert_allclose(both[name], by_sgd[name], atol=1e-6)
    assert_allclose(both["body.weight"], by_adam["body.weight"], atol=1e-6)
    assert_allclose(both["head.weight"], 0, atol=1e-7)
    rest = changes('sgd(0, only = "body"), adam(0.1)')
    assert_allclose(rest["head.weight"], by_adam["head.weight"], atol=1e-6)
    assert_allclose(rest["body.weight"], 0, atol=1e-7)


def test_a_turn_that_diverges_undoes_the_one_before(interpret):
    source = f"""{TWO_LAYERS}
        train first = mse(head, t) with sgd(0.1)
        train second = mean(log(t - 2) * head) with adam()
    """
    with interpret(source) as model:
        before = model["head.bias"]
        model.update(DATA)
        model.call("step")
        assert (model["head.bias"], model["training.step"], model["training.diverged"]) == (
            before,
            0,
            1,
        )
        model.update({"t": DATA["t"] + 2, "training.diverged": 0})
        model.call("step")
        assert model["head.bias"] != before and model["training.step"] == 1


def test_a_metric_is_averaged_logged_and_drawn(nnc):
    source = TWO_LAYERS + "metric level = mean(t)\ntrain mse(head, t) with adam()"
    model = nnc.compile(source)
    data = {"x": np.zeros((10, 2), np.float32), "t": np.arange(10, dtype=np.float32)[:, None]}
    flags = [
        "--split",
        "70/30/0",
        "--no-shuffle",
        "--batch",
        2,
        "--epochs",
        2,
        "--log",
        "log.jsonl",
    ]
    done = model.command("train", *model.bind("--data", data), *flags, "-o", "w.safetensors")
    assert "  level 3  " in done.stdout and "validation level 8  " in done.stdout
    line = json.loads((nnc.folder / "log.jsonl").read_text().splitlines()[1])
    assert_allclose([line["metric_level"], line["validation_metric_level"]], [3, 8])
    nnc("report", "log.jsonl", "-o", "report.html")
    assert "level" in (nnc.folder / "report.html").read_text()


def test_a_sum_of_products_leaves_out_the_samples_that_do_not_train(interpret):
    source = (
        TWO_LAYERS + "train mean(t[b, 0] * t[b, 0] * (1 + 0 * head[b, 0]), over = b) with scg()"
    )
    with interpret(source) as model:
        model.update(DATA | {"training.split": [0, 1]})
        model.call("evaluate")
        assert model["training.loss"] == 1
