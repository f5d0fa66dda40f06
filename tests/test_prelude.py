"""The prelude: that users can read and copy it, and the forms that it is written with."""

import re

import numpy as np
import pytest
from interpreter import Interpreter
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

from helpers import ROOT

PRELUDE = "".join(path.read_text() for path in sorted((ROOT / "frontend/prelude").glob("*.nn")))
PUBLIC = re.findall(r"^def ([a-z]\w*)", PRELUDE, re.MULTILINE)


@pytest.fixture
def interpret(nnc):
    return lambda source: Interpreter(nnc.write("model.nn", source))


# ---- Reading and copying ----


def test_help_shows_each_definition_with_all_that_it_needs(nnc):
    listed = nnc("help", "functions").stdout.split("Primitives")[0].split(":")[1].split()
    assert listed == sorted(PUBLIC)
    for name in PUBLIC:
        text = nnc("help", name).stdout
        assert f"def {name}(" in text
        assert nnc("check", nnc.write("m.nn", f"{text}input x: ff(1)\noutput y = x")).stderr == ""
    assert "# A fully connected layer" in nnc("help", "dense").stdout
    assert "linear(x, w, bias, transposed) is a primitive" in nnc("help", "linear").stdout
    assert "did you mean 'dense'?" in nnc.error("help", "desne", status=2)


def numbered(function):
    numbers = {}
    return re.sub(r"%[^\s,\[]+", lambda m: f"%{numbers.setdefault(m[0], len(numbers))}", function)


def computation(nnc, source):
    """The IR, without the names of values and layers."""
    flags = "--target", "cpu", "--dump-ir=lower", "--emit", "ir", "-O0", "-o", "last.ir"
    functions = nnc(nnc.write("m.nn", source), *flags).stdout.split("\nfunction ")
    return re.sub(r'(else|fault) ".*"| *#.*|\nlayers .*', "", "".join(map(numbered, functions)))


@pytest.mark.parametrize(
    ("declared", "layers"),
    [
        (
            "rnn(4)",
            "dense(6, transposed = true) -> batchnorm -> attention(2) -> learned_positions(9)",
        ),
        ("rnn(4)", "standardize -> lstm(3, layers = 2, bidirectional = true) -> global_maxpool"),
        ("rnn(4)", "sinusoidal_positions -> rotary(1) -> groupnorm(2) -> mish"),
        ("cnn(2)", "conv2d(4, [3, 1], groups = 2, bias = false) -> maxpool2d(2) -> upsample(2)"),
    ],
)
def test_a_copy_computes_what_the_built_in_does(nnc, declared, layers):
    model = f"input x: {declared}\noutput y = x -> {layers}\ntrain mean(y) with sgd(1)"
    copies = [nnc("help", name).stdout for name in re.findall(r"(?:^|-> )(\w+)", layers)]
    definitions = dict.fromkeys(
        part.strip() for copy in copies for part in re.split(r"\n\n(?! )", copy)
    )
    original = computation(nnc, model)
    assert "parameter @y" in original
    assert computation(nnc, "\n".join([*definitions, model])) == original


@pytest.mark.parametrize(
    "call",
    [
        "softmax(m, over = time)",
        "log_softmax(x * 1000)",
        "one_hot(labels, 8)",
        "cross_entropy(softmax(m), softmax(x * x), weight = [1, 2, 3, 4, 5, 6, 7, 8])",
        """cross_entropy(m, labels, logits = true, weight = [1, 2, 3, 4, 5, 6, 7, 8],
            label_smoothing = 0.1, ignore_index = 2)""",
        "binary_cross_entropy(sigmoid(m), sigmoid(x * x))",
        "binary_cross_entropy(m, x > 0, logits = true)",
    ],
    ids=lambda call: call[:40],
)
def test_help_shows_what_a_primitive_computes(nnc, interpret, call):
    name = call.split("(")[0]
    equivalent = nnc("help", name).stdout
    assert f"def {name}(" in equivalent
    inputs = """
        input x: rnn(8)
        input labels: rnn(1, dtype = i32)
        input n: ff(1, dtype = i32)
        m = mask(x, n)
    """
    source = f"{inputs}output primitive = {call}\n{equivalent}output written = {call}"
    x = np.random.default_rng(0).normal(size=(2, 4, 8))
    with interpret(source) as model:
        results = model.run({"x": x, "labels": [[1, 2, 7, 0], [5, 2, 3, 3]], "n": [4, 2]})
    assert_allclose(results["written"], results["primitive"], atol=1e-6)


def test_help_shows_a_dropout_that_drops(nnc, interpret):
    source = (
        "input x: ff(4000, gradient = true)\noutput y = dropout(x, 0.25)\ntrain sum(y) with sgd(1)"
    )
    with interpret(nnc("help", "dropout").stdout + source) as model:
        assert_array_equal(model.run({"x": np.ones((1, 4000))})["y"], 1)
        model.call("gradient")
        assert_allclose(np.unique(model["x.gradient"]), [0, 4 / 3], rtol=1e-6)
        assert_allclose(model["x.gradient"].mean(), 1, atol=0.04)


SELU = 1.0507009873554805, 1.6732632423543772
ELEMENT_WISE = {
    "mish(x)": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "selu(x)": lambda x: SELU[0] * np.where(x > 0, x, SELU[1] * np.expm1(x)),
    "celu(x, 2)": lambda x: np.where(x > 0, x, 2 * np.expm1(x / 2)),
    "softsign(x)": lambda x: x / (1 + abs(x)),
    "hardsigmoid(x)": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "hardswish(x)": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "tan(x / 4)": lambda x: np.tan(x / 4),
    "asin(x / 6)": lambda x: np.arcsin(x / 6),
    "acos(x / 6)": lambda x: np.arccos(x / 6),
    "atan(x)": np.arctan,
    "sinh(x)": np.sinh,
    "cosh(x)": np.cosh,
    "asinh(x)": np.arcsinh,
    "acosh(x + 7)": lambda x: np.arccosh(x + 7),
    "atanh(x / 6)": lambda x: np.arctanh(x / 6),
}


@pytest.mark.parametrize("call", ELEMENT_WISE)
def test_element_wise_functions_and_two_derivatives(nnc, call):
    source = f"""
        input x: ff(7)
        output y = {call}
        output d = grad(y, x)
        output dd = grad(d + x, x) - 1  # d alone may not depend on x
    """
    x = np.array([[-5, -1, -0.3, 0, 0.7, 1, 4]])
    with Interpreter(nnc.write("model.nn", source), ["f64"]) as model:
        results = model.run({"x": x})
    step = 1e-4
    before, y, after = (ELEMENT_WISE[call](x + side * step) for side in (-1, 0, 1))
    assert_allclose(results["y"], y, rtol=1e-12)
    smooth = (x != 0) | (not call.startswith(("selu", "celu", "softsign")))
    assert_allclose(results["d"][smooth], ((after - before) / (2 * step))[smooth], atol=1e-6)
    assert_allclose(results["dd"][smooth], ((after - 2 * y + before) / step**2)[smooth], atol=1e-4)


# ---- What definitions are written with ----


def test_a_def_can_ask_about_its_arguments(nnc):
    source = """
        input x: rnn(3, 5)
        input n: ff(1, dtype = i32)
        def same(a, b) {
            require a == b else "gets {a} and {b}"
            return 0
        }
        def typed(x: rnn, kernel: sizes, over: axis = features, window: count = none) =
            same(kernel[0], 7) + same(over, 2) + same(window, none)
        def defaulted(a = 3) = a
        output y = x + same(kind(x), "rnn") + same(kind(mean(x)), "scalar") +
            same(kind([1]), "list") + same(is_masked(x), false) +
            same(is_masked(mask(x, n)), true) +
            same(shape(mask(x, n))[1], 5) + same(multiply([2, 3, 4]), 24) +
            typed(x, 7) + same(defaulted(none), 3)
    """
    assert nnc("check", nnc.write("m.nn", source)).stderr == ""
    wrong = nnc.write("m.nn", source.replace('"rnn"', '"cnn"'))
    assert "'same' gets rnn and cnn" in nnc.error("check", wrong)


def test_suffixes_number_the_copies_from_the_outside_in(interpret):
    inner = 'repeat(2, dense(1, bias = false), suffix = "_b")'
    with interpret(f'input x: ff(1)\noutput y = repeat(x, 2, {inner}, suffix = "_a")') as model:
        assert model.names("parameter") == [f"y.weight_a{a}_b{b}" for a in "01" for b in "01"]


def test_count_is_of_the_present_elements(interpret):
    source = """
        input x: rnn(2)
        input n: ff(1, dtype = i32)
        output whole = count(x)
        output present = count(mask(x, n))
        output each = count(mask(x, n), over = [time, features])
        output at_step = count(mask(x, n), over = batch)
    """
    with interpret(source) as model:
        results = model.run({"x": np.ones((2, 3, 2)), "n": [3, 1]})
    counts = {name: result.ravel().tolist() for name, result in results.items()}
    assert counts == {"whole": [12], "present": [8], "each": [6, 2], "at_step": [2, 1, 1]}


def test_requirements_at_run_time(compile_model):
    model = compile_model("""
        input x: rnn(1)
        input n: ff(1, dtype = i32)
        def short(x) {
            require size(x, time) < 4 else "takes 3 steps, but gets {size(x, time)}"
            return x
        }
        def root(x) {
            require x >= 0 else "needs numbers from 0, but gets {x}"
            return sqrt(x)
        }
        output y = x -> short -> mask(n) -> root
    """)
    x = np.float32([[4, 9, -1], [1, -1, -1]])[..., None]

    def error(inputs):
        return model.command("run", *model.bind("--input", inputs), status=1).stderr

    assert_array_equal(model.run({"x": x, "n": np.int32([2, 1])})[..., 0], [[2, 3, 0], [1, 0, 0]])
    negative = error({"x": x, "n": np.int32([2, 2])})
    assert re.search("sample 1 does not suit y.root, which needs numbers from 0$", negative, re.M)
    assert "y.short takes 3 steps, but gets 4" in error(
        {"x": np.ones((1, 4, 1)), "n": np.int32([1])}
    )


def test_statistics_are_updated_in_turn_and_only_by_training(interpret):
    source = """
        input x: ff(2)
        param gain: [1] = ones
        def level(x) {
            statistic seen: [2] = ones
            seen' = 0.5 * seen + mean(x, over = batch)
            return x * (if training then 1 else seen)
        }
        output y = level(x, name = "a") + level(2 * x, name = "a") +
            level(x, name = "b", trainable = false)
        train mean(gain * y) with sgd(0)
    """
    with interpret(source) as model:
        assert_array_equal(model.run({"x": [[1, 2], [3, 6]]})["y"], [[4, 8], [12, 24]])
        model.call("evaluate")
        assert_array_equal(model["a.seen"], [1, 1])
        model.call("gradient", "update")
        assert_array_equal(model["a.seen"], [5.25, 10.25])
        assert_array_equal(model["b.seen"], [1, 1])


def test_batchnorm_needs_two_values_only_to_train(nnc):
    source = "input x: ff(2)\noutput y = x -> mean(over = batch) -> batchnorm\n"
    assert nnc("check", nnc.write("m.nn", source)).stderr == ""
    frozen = source.replace("batchnorm", "dense(2) -> batchnorm(trainable = false)")
    assert nnc("check", nnc.write("m.nn", frozen + "train mean(y) with sgd(1)")).stderr == ""
    trained = nnc.write("m.nn", source + "train mean(y) with sgd(1)")
    assert "'batchnorm' needs at least 2 values per feature to train, but gets 1" in nnc.error(
        "check", trained
    )


def test_a_transposed_initialiser_counts_the_inputs_first(nnc):
    source = """
        input x: ff(8)
        param w: [8, 2] = transposed(he)
        output y = linear(x, w, transposed = true)
    """
    assert "@w: f32[8, 2] normal(0, 0.5)" in computation(nnc, source)


# ---- Augmentation ----

VARIED = """
    input  x: cnn(1, 3, 3, gradient = true)
    target t: cnn(1, 3, 3, dtype = i32)
    param gain: [1] = ones
    def vary(x) = x -> random_flip(seed = 1) -> random_flip(height, seed = 1)
        -> random_crop(2, seed = 1)
    output y = x -> vary
    train sum(gain * (y - vary(t)) ** 2) with sgd(0.1)
"""


def test_each_sample_gets_its_own_flips_and_crop(interpret):
    # The gradient tells where each pixel went.
    places = "places[b: 1, k: 1, r: 2, c: 2] = 1 + 2 * r + c\n"
    source = places + VARIED.replace("(y - vary(t)) ** 2", "y * places")
    with interpret(source) as model:
        model.update({"x": np.zeros((1600, 1, 3, 3)), "t": np.zeros((1600, 1, 3, 3))})
        model.call("gradient")
        first = model["x.gradient"]
        model.call("gradient")
        assert not np.array_equal(model["x.gradient"], first)
    outcomes, counts = np.unique(first[:, 0], axis=0, return_counts=True)
    window = np.array([[1, 2], [3, 4]])
    expected = [
        np.pad(window, [(top, 1 - top), (left, 1 - left)])[::down, ::across]
        for top in (0, 1)
        for left in (0, 1)
        for down in (1, -1)
        for across in (1, -1)
    ]
    assert_array_equal(outcomes, np.unique(expected, axis=0))
    assert counts.min() > 65 and counts.max() < 135


@pytest.mark.parametrize("seed", ["1", "none"])
def test_one_seed_keeps_an_image_and_its_mask_together(interpret, seed):
    pixels = np.arange(20 * 9).reshape(20, 1, 3, 3)
    with interpret(VARIED.replace("seed = 1", f"seed = {seed}")) as model:
        model.update({"x": pixels, "t": pixels})
        model.call("gradient")
        assert (model["training.loss"] == 0) == (seed == "1")


def test_a_library_varies_images_only_in_training(compile_model):
    model = compile_model("""
        input  x: cnn(1)
        target t: cnn(1, dtype = i32)
        param gain: [2] = ones
        def vary(x) = x -> random_flip(seed = 0) -> random_crop(padding = 1, seed = 0)
        output y = x -> vary
        train mean((gain * y - vary(t)) ** 2 * [1, 0] + (gain * y - t) ** 2 * [0, 1])
            with sgd(0.001)
    """)
    pixels = np.arange(8 * 12).reshape(8, 1, 3, 4) % 7
    assert_array_equal(model.run({"x": np.float32(pixels)}), pixels)
    trained = model.train({"x": np.float32(pixels), "t": np.int32(pixels)}, "--epochs", 1)
    together, apart = load_file(trained)["gain"]
    assert together == 1 and apart < 1


# ---- Checkpoints ----

# The number that version 1 gave a dropout after these layers.
DRAWN = {
    "each_step(reshape(cnn(1, 1, 2)) -> conv2d(2, 1) -> flatten)": 8,
    "dense(2, bias = false) -> dense(3) -> relu -> batchnorm": 16,
    "standardize -> conv1d(2, 1) -> avgpool1d(1) -> upsample(2) -> global_maxpool": 10,
    "learned_positions(9) -> attention(1) -> conv2d(2, 1) -> conv2d_transpose(1, 2)": 15,
    "leaky_relu -> swish -> gelu -> elu -> softplus -> clamp(0, 1) -> layernorm": 62,
    "sinusoidal_positions -> reshape(rnn(2)) -> global_avgpool -> flatten -> dense(1)": 8,
    "add(layernorm(p), size(p, features))": 27,
    "simple_rnn(2) -> gru(2) -> lstm(2, bidirectional = true)": 111,
}


@pytest.mark.parametrize("layers", DRAWN)
def test_dropout_draws_what_it_drew_in_version_1(nnc, layers):
    first = "input x: rnn(2)" + "\nparam p: [2] = ones" * ("(p" in layers)
    source = f"{first}\noutput y = x -> {layers} -> dropout(0.5)\ntrain mean(y) with sgd(1)"
    assert f"random @training.seed, i32({DRAWN[layers]})" in computation(nnc, source)
