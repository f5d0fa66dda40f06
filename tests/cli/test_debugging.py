"""nnc run --watch, --find-nan, and nnc verify."""

import re

import numpy as np
import pytest
from onnx_graphs import normal, parse, save
from safetensors.numpy import save_file

from helpers import ARCH

NET = """
    input x: rnn(3)
    input lengths: ff(1, dtype = i32)
    target t: ff(2)
    def block(x) {
        inner = x -> dense(4)
        return inner -> tanh
    }
    h = mask(x, lengths) -> block
    output y = h -> global_avgpool -> softmax -> dense(2)
    error = y - t
    train mse(y, t) with sgd(0.1)
"""


def on(device):
    return ["--device", device] + (["--arch", ARCH] if device == "cuda" else [])


def net(nnc):
    weight, bias = normal(4, 3), normal(4)
    weights = {"h.inner.weight": weight, "h.inner.bias": bias, "y.weight": normal(2, 4)}
    save_file(weights | {"y.bias": normal(2)}, nnc.folder / "w.safetensors")
    x, lengths = normal(5, 6, 3), np.array([6, 2, 3, 6, 1])
    inputs = [f"x={nnc.write('x.npy', x)}", f"lengths={nnc.write('lengths.npy', lengths)}"]
    present = (np.arange(6) < lengths[:, None])[..., None]
    arguments = [nnc.write("m.nn", NET), "--weights", "w.safetensors", "--input", *inputs]
    return arguments, (x @ weight.T + bias) * present


def load(nnc, name):
    return np.load(nnc.folder / name)


# ---- --watch ----


def test_watch_gives_statements_layers_and_operations(nnc, device):
    arguments, inner = net(nnc)
    watches = ["h.inner=inner.npy", "h.tanh=h.npy", "%y.softmax.total", "h"]
    flags = ["--watch", *watches, "--output", "y.npy", "--batch", "2", *on(device)]
    rows = nnc("run", *arguments, *flags, device=device).stdout.splitlines()
    np.testing.assert_allclose(load(nnc, "inner.npy"), inner, atol=1e-5)
    np.testing.assert_allclose(load(nnc, "h.npy"), np.tanh(inner), atol=1e-5)
    assert load(nnc, "y.npy").shape == (5, 2)
    assert rows[3].split()[:3] == ["%y.softmax.total", "[5,", "1]"]
    h = np.tanh(inner)
    figures = [h.min(), h.max(), h.mean(), h.std(), 100 * np.mean(h == 0), 0, 0]
    shown = [float(cell.rstrip("%")) for cell in rows[4].split()[4:]]
    np.testing.assert_allclose(shown, figures, rtol=1e-3)


@pytest.mark.slow
def test_watch_follows_a_stream_and_an_entry(nnc):
    source = """
        input x: rnn(2)
        sums = x -> conv1d(2, 2, padding = causal)
        output y = sums -> relu
        output z = x * 2
        entry double = [z]
    """
    arguments = ["run", nnc.write("m.nn", source), "--input", nnc.write("x.npy", normal(2, 7, 2))]
    nnc(*arguments, "--watch", "sums=streamed.npy", "--stream", "3", "--output", "y=y.npy")
    nnc(*arguments, "--watch", "sums=whole.npy", "--entry", "double", "-O0")
    np.testing.assert_allclose(load(nnc, "streamed.npy"), load(nnc, "whole.npy"), atol=1e-6)
    np.testing.assert_array_equal(np.maximum(load(nnc, "streamed.npy"), 0), load(nnc, "y.npy"))


def test_watch_within_each_step(nnc):
    source = """
        input x: rnn(4)
        def frame(v) {
            image = v -> reshape(cnn(1, 2, 2))
            return image -> flatten
        }
        output y = x -> each_step(frame)
    """
    x = normal(2, 3, 4)
    flags = ["--input", nnc.write("x.npy", x), "--watch", "y.image=image.npy", "y.v=v.npy", "-O0"]
    nnc("run", nnc.write("m.nn", source), *flags)
    np.testing.assert_array_equal(load(nnc, "v.npy"), x)
    np.testing.assert_array_equal(load(nnc, "image.npy").reshape(x.shape), x)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--watch h.iner", 2, "did you mean 'h.inner'"),
        ("--watch zzz", 2, "nnc check lists the layers"),
        ("--watch error", 1, "'error' depends on the target 't'"),
        ("--watch h h", 2, "gives 'h' twice"),
        ("--watch h=x.npy", 2, "x.npy"),
        ("--watch h=a.npy --output a.npy", 2, "named twice"),
    ],
)
def test_a_bad_watch_is_refused(flags, status, message, nnc):
    arguments, _ = net(nnc)
    assert message in nnc.error("run", *arguments, *flags.split(), "-O0", status=status)


def onnx_log(nnc):
    save(
        nnc,
        parse(
            "(float[N, 3] x) => (y) { low = Sub(x, one) l = Log(low) y = Neg(l) }",
            one=np.float32(1),
        ),
    )
    x = np.full((4, 3), 2, np.float32)
    x[2, 1] = 0.5
    return ["model.onnx", "--input", nnc.write("x.npy", x)], x


@pytest.mark.slow
def test_the_tools_take_onnx(nnc, device):
    arguments, x = onnx_log(nnc)
    arguments += on(device)
    nnc("run", *arguments, "--watch", "low=low.npy", device=device)
    np.testing.assert_array_equal(load(nnc, "low.npy"), x - 1)
    message = nnc.error("run", *arguments, "--find-nan", device=device)
    assert "the output y[2, 1] is NaN" in message
    assert "in l, log(-0.5) gives NaN, at %l[2, 1]" in message
    table = nnc("verify", *arguments, "--layers", "--samples", "1", device=device).stdout
    assert "2 of 4 samples" in table
    assert re.search(r"^y .* agrees, but is not finite\n\nlayer.*\nlow .* agrees$", table, re.M)


# ---- --find-nan ----


@pytest.mark.slow
def test_find_nan_passes_over_masks_and_names_the_step_of_a_recurrence(nnc, device):
    source = """
        input x: rnn(1)
        def cell(x) {
            state h: ff(1)
            h' = h * h + x
            return h'
        }
        same = attend(x, x, x, heads = 1, causal = true) -> maxpool1d(3, stride = 1, padding = same)
        grown = same -> scan(cell)
        output y = grown - grown
    """
    x = np.zeros((4, 12, 1), np.float32)
    x[3] = 2  # 2, 6, 38, 1446, 2e6, 4e12, 2e25, and then too much
    arguments = ["run", nnc.write("m.nn", source), "--find-nan", "--batch", "2", *on(device)]
    message = nnc.error(*arguments, "--input", nnc.write("x.npy", x), device=device)
    assert "the output y[3, 7, 0] is NaN" in message
    assert re.search(r"m.nn:4:12: note: it begins here: .* gives inf, at \S+\[3, 0, 7\]", message)
    assert re.search(r"m.nn:9:18: note: it becomes NaN here: .* subtract\(inf, inf\)", message)


def test_find_nan_blames_bad_data_and_leaves_a_good_run_alone(nnc):
    model = nnc.write("m.nn", "input x: ff(2)\noutput y = x -> dense(1)")
    good = ["run", model, "-O0", "--input", nnc.write("x.npy", normal(3, 2))]
    assert nnc(*good, "--find-nan").stdout == nnc(*good).stdout
    nnc.write("x.npy", np.float32([[0, 1], [2, np.nan]]))
    assert "the input @x[1, 1] is NaN" in nnc.error(*good, "--find-nan")


def train(nnc, source, x, *flags, device="cpu", status=1):
    data = [f"x={nnc.write('x.npy', x)}", f"t={nnc.write('t.npy', normal(len(x), 1))}"]
    model = nnc.write("m.nn", f"input x: ff({x.shape[1]})\ntarget t: ff(1)\n{source}")
    arguments = ["train", model, "--data", *data, "-o", "w.safetensors", "--find-nan", *flags]
    return nnc.error(*arguments, *on(device), device=device, status=status)


def test_find_nan_replays_the_batch_that_failed_on_the_way_back(nnc, device):
    source = """h = x -> dense(2, bias = false)
        output y = sqrt(sum(h * h, over = features))
        train mse(y, t) with adam()"""
    x = normal(12, 3)
    x[9] = 0
    message = train(nnc, source, x, "--batch", "4", "--no-shuffle", device=device)
    assert "not finite at step 3" in message
    assert re.search(
        r"m.nn:4:20: note: it begins here: in the gradient of y.sqrt, .*\[1, 0\]", message
    )


@pytest.mark.slow
def test_find_nan_draws_the_same_dropout(nnc, device):
    """The loss is not finite in the first step that drops both features."""
    source = """kept = dropout(x, 0.3)
        output y = log(sum(kept, over = features)) -> dense(1)
        train mse(y, t) with sgd(0.001)"""
    message = train(nnc, source, np.ones((40, 2), np.float32), "--batch", "1", device=device)
    assert "at step 1," not in message
    assert "in y.log, log(0) gives -inf" in message


def test_find_nan_looks_into_the_update(nnc):
    source = "output y = x -> dense(1, bias = false)\ntrain mean(y + 0 * t) with adam()"
    message = train(nnc, source, np.full((4, 1), 1e25, np.float32), "-O0")
    assert "in the update of y.weight, multiply(1e+25, 1e+25) gives inf" in message


@pytest.mark.slow
def test_find_nan_says_when_f16_is_the_cause(nnc, cuda):
    model = nnc.write("m.nn", "input x: ff(64)\nbig = x * 1e5\noutput y = big -> dense(64)")
    flags = ["--input", nnc.write("x.npy", np.ones((64, 64), np.float32)), "--precision", "f16"]
    message = nnc.error("run", model, *flags, *on("cuda"), "--find-nan", device="cuda")
    assert "all of it is finite" in message
    assert "f16 holds numbers up to 65504" in message


def test_what_cannot_be_looked_into_is_refused(nnc):
    source = "ensemble 2\noutput y = x -> dense(1)\ntrain mse(y, t) with sgd(0.1)"
    assert "a single model" in train(nnc, source, normal(4, 1), "-O0", status=2)
    model = nnc.compile("input x: ff(1)\noutput y = x + 1", "-O0")
    for flags in ["--find-nan"], ["--watch", "y"]:
        assert "already compiled" in model.command("run", *flags, status=2).stderr
    assert "--library" in model.command("verify", status=2).stderr


# ---- nnc verify ----


@pytest.mark.slow
def test_verify_agrees_with_a_recurrence_and_a_strided_convolution(nnc, device):
    source = """
        input x: rnn(3)
        output y = x -> conv1d(4, 3, stride = 2, padding = same) -> lstm(4, bidirectional = true)
    """
    flags = ["--input", nnc.write("x.npy", normal(20, 9, 3)), "--samples", "3", "--batch", "8"]
    text = nnc("verify", nnc.write("m.nn", source), *flags, *on(device), device=device).stdout
    assert f"m on {device} against float64: 3 of 20 samples" in text
    assert 0 < float(re.search(r"^y +(\S+) +agrees$", text, re.MULTILINE)[1]) < 1e-5


def test_verify_names_the_first_layer_that_differs(nnc, device):
    source = """
        input x: ff(4)
        far = x + 1e6
        near = far - 1e6
        output y = near -> dense(2)
    """
    x = np.ones((30, 4), np.float32)
    x[-1, 2] = 0.3  # the only number that the addition rounds
    arguments = ["verify", nnc.write("m.nn", source), "--input", nnc.write("x.npy", x)]
    done = nnc(*arguments, *on(device), device=device, status=1)
    assert re.search(r"^far.add .* agrees\nnear.subtract .* differs\n\Z", done.stdout, re.MULTILINE)
    assert "m.nn:3:12: note: the first layer that differs is near.subtract" in done.stderr
    assert "it has 0.3125 at [29, 2], where the interpreter has 0.3" in done.stderr
    nnc(*arguments, *on(device), "--tolerance", "0.1", device=device)


@pytest.mark.slow
def test_verify_checks_a_library_with_its_own_weights(nnc):
    source = "const width = 2\ninput x: ff(3)\noutput y = x -> dense(width) -> relu"
    save_file({"y.weight": normal(2, 3), "y.bias": normal(2)}, nnc.folder / "w.safetensors")
    nnc.compile(source, "--weights", "w.safetensors")
    flags = ["--library", "model.so", "--input", nnc.write("x.npy", normal(6, 3))]
    assert "agrees" in nnc("verify", "model.nn", *flags).stdout
    assert "disagree on 'y'" in nnc.error("verify", "model.nn", *flags, "-D", "width=3")
    message = nnc.error("verify", nnc.write("other.nn", source.replace("relu", "tanh")), *flags)
    assert "the output 'y' differs" in message
    assert "another version of the model" in message


def test_verify_shows_what_quantizing_costs(nnc):
    model = nnc.write("m.nn", "input x: ff(64)\noutput y = x -> dense(128)")
    flags = ["--input", nnc.write("x.npy", normal(4, 64)), "--quantize", "int8", "--device", "cpu"]
    text = nnc("verify", model, *flags).stdout
    assert 1e-3 < float(re.search(r"^y +(\S+) +agrees$", text, re.MULTILINE)[1]) < 0.1
