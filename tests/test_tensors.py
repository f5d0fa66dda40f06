"""Tensors, index notation, the built-ins along any axis, and cells of any kind."""

import re

import numpy as np
import pytest
from formulas import GROUPS, INPUTS, WEIGHTS, model_of
from interpreter import Interpreter
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file

PROGRAMS = {program: y for group in GROUPS.values() for program, y in group.items()}
REALS = {name: array for name, array in (INPUTS | WEIGHTS).items() if array.dtype.kind == "f"}


@pytest.fixture
def interpret(nnc):
    return lambda source, *flags: Interpreter(nnc.write("model.nn", source), flags)


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: " ".join(program.split())[:60])
def test_values_and_gradients(interpret, program):
    with interpret(model_of([program]), "f64") as model:
        assert_allclose(model.run(INPUTS | WEIGHTS)["y0"], PROGRAMS[program], atol=1e-7)

        model.call("gradient")
        random = np.random.default_rng(0)
        direction = {name: random.normal(size=array.shape) for name, array in REALS.items()}
        slope = sum((model[f"{name}.gradient"] * direction[name]).sum() for name in REALS)
        losses = []
        for step in 1e-6, -1e-6:
            model.update({name: REALS[name] + step * direction[name] for name in REALS})
            model.call("evaluate")
            losses.append(model["training.loss"])
        assert_allclose(slope, (losses[0] - losses[1]) / 2e-6, atol=1e-6)


@pytest.mark.parametrize("group", GROUPS)
def test_the_library_agrees(group, nnc, compile_model, interpret):
    programs = GROUPS[group]
    source = model_of(programs).replace(", gradient = true", "")
    with interpret(source) as reference:
        reference.update(WEIGHTS)
        before = {
            name: reference[name].astype(np.float32)
            for name in reference.names("parameter", "statistic")
        }
        expected = reference.train(INPUTS, epochs=1, batch=3)
    save_file(before, nnc.folder / "weights.safetensors")
    model = compile_model(source, "--weights", "weights.safetensors")
    outputs = model.run(INPUTS, outputs=[f"y{i}" for i in range(len(programs))])
    for program, y in zip(programs, outputs.values(), strict=True):
        assert_allclose(y, programs[program], rtol=1e-4, atol=1e-4, err_msg=program)
    trained = load_file(model.train(INPUTS, "--epochs", 1, "--batch", 3, "--no-shuffle"))
    for name in WEIGHTS:
        assert_allclose(trained[name], expected[name], atol=1e-4)


STREAMED = """
    input x: rnn(6)
    param w: [5, 6] = normal(0.5)
    param table: [40, 5] = normal(1)
    def outer(x) {
        state h: tensor(batch, 5, 6)
        h'[b, d, n] = tanh(h[b, d, n] / 2 + x[b, n] * w[d, n])
        y[b, d] = sum(h'[b, d, n] * x[b, n], over = n)
        return y
    }
    def around(x) =
        x + (x -> reshape(cnn(1, 2, 3)) -> conv2d(1, 3, padding = 1) -> batchnorm -> flatten)
    looked = x -> each_step(reshape(rnn(2)) -> attention(1) -> flatten)
    padded = looked -> each_step(around) -> pad(2, 0, over = time)
    smooth[b, t: size(x, time), f] = mean(padded[b, t + k, f], over = [k: 3])
    def descending(x) {
        state h: ff(5)
        h' = h - grad(sin(h + x), h)
        return h'
    }
    mixed = smooth -> scan(outer) -> scan(descending) -> cumsum
    placed[b, t: size(x, time), f] = mixed[b, t, f] + table[t + 1, f] + t / 8
    output y = placed -> reshape(rnn(1)) -> stft(10, 5, causal = true) -> istft(10, 5)
"""


def test_streams(compile_model):
    model = compile_model(STREAMED)
    inputs = {"x": INPUTS["series"]}
    assert_allclose(model.run(inputs, "--stream", 3), model.run(inputs), atol=1e-5)


def kernels_of(nnc, source):
    """The loop nests, with every name of the model's own taken out."""
    path = nnc.write("model.nn", source)
    dump = nnc(path, "--target", "cpu", "--dump-ir=group", "--emit", "c", "-o", "model.c").stdout
    return re.sub(r"@[\w.]+|layers .*", "", dump[dump.index("\nplan ") :])


@pytest.mark.parametrize(
    ("declared", "layer", "formula"),
    [
        (
            "ff(64)",
            "dense(32, bias = false)",
            "param w: [32, 64] = 0\noutput y[b, o] = sum(w[o, f] * x[b, f], over = f)",
        ),
        (
            "cnn(16, 10, 10)",
            "conv2d(32, 3, bias = false)",
            """param w: [32, 16, 3, 3] = 0
            output y[b, o, r: 8, c: 8] =
                sum(x[b, k, r + i, c + j] * w[o, k, i, j], over = [k, i, j])""",
        ),
    ],
)
def test_a_formula_gets_the_loops_of_the_layer(nnc, declared, layer, formula):
    built_in = kernels_of(nnc, f"input x: {declared}\noutput y = x -> {layer}")
    assert "contract" in built_in
    assert kernels_of(nnc, f"input x: {declared}\n{formula}") == built_in


def schedules_of(nnc, source, device):
    """As the comments in the generated code name them, and the number of CUDA's kernels."""
    code = nnc(nnc.write("model.nn", source), "--emit", "c" if device == "cpu" else "cuda").stdout
    return sorted(re.findall(r"^ *// [\w., ]+: (.*)", code, re.MULTILINE)), code.count("__global__")


TRAINED = "train mean(y ** 2) with sgd(0.1)"
# What comes first, the layer, the same in index notation, and what comes last.
WRITTEN_OUT = {
    "dense": (
        "input x: ff(256)",
        "output y = x -> dense(128) -> relu",
        """param w: [128, 256] = he
        param c: [128] = 0
        output y[b, o] = relu(sum(x[b, f] * w[o, f], over = f) + c[o])""",
        TRAINED,
    ),
    "dense at each step": (
        "input x: rnn(256)",
        "output y = x -> dense(128) -> relu",
        """param w: [128, 256] = he
        param c: [128] = 0
        output y[b, t, o] = relu(sum(x[b, t, f] * w[o, f], over = f) + c[o])""",
        "",
    ),
    "convolution": (
        "input x: cnn(32, 18, 18)",
        "output y = x -> conv2d(64, 3) -> relu",
        """param w: [64, 32, 3, 3] = he
        param c: [64] = 0
        output y[b, o, r: 16, s: 16] =
            relu(sum(x[b, k, r + i, s + j] * w[o, k, i, j], over = [k, i, j]) + c[o])""",
        TRAINED,
    ),
    "padded convolution with a stride": (
        "input image: cnn(32, 16, 16)\nx = image -> conv2d(32, 1) -> relu",
        "output y = x -> conv2d(64, 3, stride = 2, padding = 1, bias = false)",
        """param w: [64, 32, 3, 3] = he
        p = pad(x, 1, 1, over = [height, width])
        output y[b, o, r: 8, s: 8] =
            sum(p[b, k, 2 * r + i, 2 * s + j] * w[o, k, i, j], over = [k, i, j])""",
        "",
    ),
    "causal attention": (
        "input x: rnn(128)\nq = dense(x, 128)\nk = dense(x, 128)\nv = dense(x, 128)",
        "output y = attend(q, k, v, heads = 2, causal = true) -> dense(128)",
        """scores[b, h: 2, i, j] = where(
            j <= i, sum(q[b, i, 64 * h + d] * k[b, j, 64 * h + d], over = [d: 64]) / 8, -1e30)
        shares = softmax(scores, over = 3)
        mixed[b, i, f: 128] = sum(shares[b, f // 64, i, j] * v[b, j, f], over = j)
        output y = mixed -> dense(128)""",
        TRAINED,
    ),
}


@pytest.mark.parametrize("case", WRITTEN_OUT)
def test_a_formula_gets_the_schedules_of_the_layer(nnc, case, device):
    first, layer, formula, last = WRITTEN_OUT[case]
    built_in = schedules_of(nnc, f"{first}\n{layer}\n{last}", device)
    assert any("microkernel" in name or "GEMM" in name for name in built_in[0])
    assert schedules_of(nnc, f"{first}\n{formula}\n{last}", device) == built_in


def test_written_out_attention_is_recognised(nnc):
    [program] = [program for program in PROGRAMS if "seen" in program]
    path = nnc.write("model.nn", model_of([program]))
    dump = nnc(path, "--target", "cpu", "--dump-ir=share", "--emit", "ir", "-o", "last.ir").stdout
    assert "= attend" in dump and "= contract" not in dump


def test_subscripts_are_checked_at_the_call(nnc):
    model = nnc.compile("""
        size nodes
        input x: tensor(batch, nodes)
        input picks: ff(2, dtype = i32)
        output y[b, k] = x[b, picks[b, k]] + x[b, 2]
    """)
    x, picks = np.arange(8, dtype=np.float32).reshape(2, 4), np.array([[0, 3], [1, 1]], np.int32)
    assert_array_equal(model.run({"x": x, "picks": picks}), [[2, 5], [11, 11]])
    for inputs, message in [
        ({"x": x, "picks": picks + [[0], [3]]}, "sample 1 has a subscript of x outside 0 to"),
        ({"x": x[:, :2], "picks": picks % 2}, "needs 3 elements along axis 1 of 'x', but gets 2"),
    ]:
        assert message in model.command("run", *model.bind("--input", inputs), status=1).stderr
