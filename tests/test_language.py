"""What no PyTorch result says about the language: syntax, names, sizes and hard numbers."""

import re

import numpy as np
import pytest
from interpreter import Interpreter
from numpy.testing import assert_allclose, assert_array_equal

from helpers import ROOT


@pytest.fixture
def interpret(nnc):
    return lambda source, *flags: Interpreter(nnc.write("model.nn", source), flags)


@pytest.mark.parametrize("path", sorted((ROOT / "models").glob("*.nn")), ids=lambda p: p.stem)
def test_shipped_models_are_clean(nnc, path):
    assert nnc("check", path).stderr == ""


def test_files_as_editors_save_them(nnc):
    clean = "input x: ff(2)\noutput y = x\n  -> dense(3,) -> relu\n"
    messy = "\ufeffinput\tx: ff(2) # größe\r\n\r\noutput y =\r\n x\r\n"
    messy += "# é\r\n\r\n\t-> dense(\r\n3) ->\r\nrelu"
    for ending in "\r\n", "\r":
        text = messy.replace("\r\n", ending)
        tables = [nnc("check", nnc.write("m.nn", each.encode())).stdout for each in (clean, text)]
        assert tables[0] == tables[1]
        assert "m.nn:9:1:" in nnc.error("check", nnc.write("m.nn", f"{text}x".encode()))
    assert "UTF-16" in nnc.error("check", nnc.write("m.nn", clean.encode("utf-16")))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("-x ** 2", -9),
        ("2 ** x ** 2", 512),
        ("2 ** -x", 0.125),
        ("x - 1 - 1", 1),
        ("x * (7 / 2)", 10.5),
        ("1 + x * 2 == 7", 1),
        ("1 - x -> relu", 0),
        ("x * (2 >= 2) + (1 != 1) + average(1, 2, 6) + where(0, 5, clamp(9, 0, 1))", 7),
        ("x -> repeat(0, exp)", 3),
    ],
)
def test_operators(interpret, expression, expected):
    with interpret(f"input x: ff(1)\noutput y = {expression}") as model:
        assert model.run({"x": [[3]]})["y"].item() == expected


def test_only_keywords_are_reserved(interpret):
    source = """
        const width = 2
        input time: cnn(1, 1, width)
        state = time -> sum(over = width)
        def relu(x) = -relu(x)
        def apply(x, dropout, stage = relu) = x -> dropout(dropout) -> stage
        output sum = state -> apply(0.5)
    """
    with interpret(source, "width=3") as model:
        assert model.run({"time": [[[[1, 2, 4]]]]})["sum"].item() == -7


@pytest.mark.parametrize(
    ("statements", "names"),
    [
        ("y = x -> dense(2) -> relu", "y"),
        ("y = add(dense(x, 2), x) -> relu -> dense(2)", "y.0 y.1"),
        ('y = x -> dense(2, name = "a.3") -> dense(2)', "a.3 y"),
        ("y = x -> repeat(1, dense(2))", "y.0"),
        (
            "y = x -> dense(2) -> repeat(2, dense(2) -> dense(2))",
            "y.0 y.1.0.0 y.1.0.1 y.1.1.0 y.1.1.1",
        ),
        ('y = x -> repeat(3, dense(2, name = "tied"))', "tied"),
        ('y = x -> repeat(1, dense(2), name = "stack")', "stack.0"),
        ("y = x -> dense(2) -> each_step(dense(2) -> dense(2))", "y.0 y.1 y.2"),
        ("def f(x) {\n h = dense(x, 2)\n return dense(h, 2) }\ny = f(x)", "y.h y"),
        ('def f(x) = dense(x, 2, name = "n")\ny = x -> f -> f', "y.0.n y.1.n"),
        ("def f(x, g) = x + g(x)\ny = x -> f(dense(2)) -> f(relu)", "y"),
        ("y = x -> standardize -> dense(2)", "y"),
    ],
)
def test_parameter_names(interpret, statements, names):
    with interpret(f"input x: rnn(2)\n{statements}\noutput z = y") as model:
        found = [name for name in model.names("parameter") if name.endswith(".weight")]
    assert found == [f"{name}.weight" for name in names.split()]


def test_definitions_must_name_a_const(nnc):
    path = nnc.write("m.nn", "const units = 2\ninput x: ff(1)\noutput y = dense(x, units)")
    assert "[batch, 6]" in nnc("check", path, "-D", "units=2*3").stdout
    assert "did you mean 'units'?" in nnc.error("check", path, "-D", "unit=3")


def test_each_free_size_is_passed_once(nnc):
    source = """
        input a: rnn(1)
        input b: rnn(1)
        input c: rnn(1)
        target t: rnn(1)
        output y = maxpool1d(a + b, 2) -> dense(1)
        output z = c
        train mse(y, t) with sgd(0.1)
    """
    table = nnc("check", nnc.write("m.nn", source)).stdout
    shapes = dict(re.findall(r"^(\w+) +(?:input|target) +rnn +\[batch, (.*), 1\]", table, re.M))
    assert shapes == {"a": "a_time", "b": "a_time", "c": "c_time", "t": "a_time / 2"}


def test_a_target_does_not_fix_the_length_for_inference(nnc):
    source = """
        input x: rnn(1)
        target t: rnn(1, time = 4)
        output y = x -> dense(1, init = 2)
        train mse(y, t) with sgd(0.1)
    """
    assert_array_equal(nnc.compile(source).run({"x": np.ones((1, 7, 1))}), np.full((1, 7, 1), 2))


def test_unproved_lengths_are_checked_at_the_call(nnc):
    source = "input x: rnn(1)\noutput y = maxpool1d(x, 2) + maxpool1d(x, 1, stride = 2)"
    model = nnc.compile(source)
    assert_array_equal(model.run({"x": np.arange(4.0).reshape(1, 4, 1)}).ravel(), [1, 5])
    odd = model.command("run", *model.bind("--input", {"x": np.ones((1, 5, 1))}), status=1)
    assert "y.add needs operands of equal time, but gets 2 and 3" in odd.stderr


def test_layer_table(nnc):
    source = "input x: rnn(3)\noutput y = x -> dense(2) -> batchnorm"
    lines = [line.split() for line in nnc("check", nnc.write("m.nn", source)).stdout.splitlines()]
    assert ["y.0.rnn_to_ff", "rnn_to_ff", "(inserted)"] in [line[:3] for line in lines]
    assert ["y.0", "dense", "8", "1,200"] in [line[:2] + line[-2:] for line in lines]
    assert ["12", "trainable", "parameters,", "and", "4"] in [line[:5] for line in lines]


@pytest.mark.parametrize(
    ("loss", "x", "t", "value", "gradient"),
    [
        ("cross_entropy(softmax(x), t)", [1000, 0, -1000], [0, 0, 1], 2000, [1, 0, -1]),
        ("cross_entropy(softmax(x), t)", [0, 0, -1000], [1, 0, 3], 3002.7725887, [1, 2, -3]),
        (
            "3 * binary_cross_entropy(sigmoid(x), t)",
            [1000, 0, -1000],
            [0, 0, 1],
            2000.6931472,
            [1, 0.5, -1],
        ),
        ("cross_entropy(x, t)", [0, 0.5, 0.5], [0, 1, 0], 0.6931472, [0, -2, 0]),
        ("sum(softplus(x) + elu(x))", [1000, 0, -1000], [0, 0, 0], 1999.6931472, [2, 1.5, 0]),
    ],
)
def test_extreme_scores_stay_finite(interpret, loss, x, t, value, gradient):
    source = (
        f"input x: ff(3, gradient = true)\ntarget t: ff(3)\noutput y = x\ntrain {loss} with sgd(1)"
    )
    with interpret(source) as model:
        model.update({"x": [x], "t": [t]})
        model.call("gradient")
        assert_allclose(model["training.loss"], value)
        assert_allclose(model["x.gradient"], [gradient], atol=1e-12)


def test_accuracy_counts_present_steps(interpret):
    source = """
        input x: rnn(2)
        input n: ff(1, dtype = i32)
        target t: rnn(1, dtype = i32)
        param gain: [1] = ones
        output p = mask(x * gain, n) -> softmax
        train cross_entropy(p, t) with sgd(1)
    """
    with interpret(source) as model:
        model.update({"x": [[[1, 0], [0, 1], [2, 2], [0, 1]]], "n": [3], "t": [[0, 0, 0, 1]]})
        model.call("evaluate")
        assert_allclose(model["training.accuracy"], 2 / 3)


def test_dropout_masks_differ_by_layer_and_step(interpret):
    source = """
        input a: ff(4000, gradient = true)
        input b: ff(4000, gradient = true)
        output y = dropout(a, 0.25) + dropout(b, 0.25)
        train sum(y) with sgd(1)
    """
    ones = np.ones((1, 4000))
    with interpret(source) as model:
        assert_array_equal(model.run({"a": ones, "b": ones})["y"], 2 * ones)
        model.call("gradient")
        masks = [model["a.gradient"], model["b.gradient"]]
        assert_allclose(model["training.loss"], np.sum(masks))
        model.call("gradient")
        masks.append(model["a.gradient"])
    assert_allclose(np.unique(masks), [0, 4 / 3], rtol=1e-6)
    assert_allclose(np.mean(masks, axis=(1, 2)), 1, atol=0.04)
    assert_allclose(np.corrcoef(np.concatenate(masks)), np.eye(3), atol=0.06)


def test_standardize_and_its_inverse(interpret):
    source = """
        input x: ff(2)
        target t: ff(2)
        output y = x -> standardize -> unstandardize(like = t)
    """
    with interpret(source) as model:
        model.update({"x.mean": [1, 2], "x.std": [2, 4], "t.mean": [10, 20], "t.std": [3, 5]})
        assert_allclose(model.run({"x": [[3, 10]]})["y"], [[13, 30]])


@pytest.mark.parametrize(
    ("init", "deviation"),
    [
        ("", (1 / 600) ** 0.5),
        (", init = xavier", (2 / 300) ** 0.5),
        (", init = he", 0.1),
        (", init = normal(3)", 3),
        (", init = uniform(-3, 3)", 3**0.5),
    ],
)
def test_initial_weights(nnc, init, deviation):
    model = nnc.compile(f"input x: ff(200)\noutput y = dense(x, 100, bias = false{init})")
    assert_allclose(model.run({"x": np.eye(200)}).std(), deviation, rtol=0.03)
