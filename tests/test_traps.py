"""Wrong results that graph compilers are known for, each with its right value, on both devices."""

import ctypes
import json
import subprocess
import sys

import numpy as np
import pytest
from interpreter import Interpreter
from safetensors.numpy import load_file, save_file

from helpers import environment

ONE_STEP = ["--epochs", 1, "--batch", 1000, "--no-shuffle"]


def floats(*values):
    return np.array(values, np.float32)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def weights_file(nnc, **arrays):
    named = {name.replace("__", "."): np.asarray(a, np.float32) for name, a in arrays.items()}
    save_file(named, nnc.folder / "given.safetensors")
    return nnc.folder / "given.safetensors"


def test_zero_padding_can_win_a_maximum(compile_model, nnc):
    path = nnc.write(
        "pad.ir",
        """
        module pad f32
        size batch
        input @x: f32[batch, 4]
        output @y: f32[batch, 3, 1]
        function run {
            %padded = view @x[i0, i1 - 1] : f32[batch, 6]
            %windows = view %padded[i0, 2 * i1 + i2] fill -inf : f32[batch, 3, 2]
            %y = reduce %windows by maximum axes [2] : f32[batch, 3, 1]
            @y = %y
        }""",
    )
    assert compile_model(path).run({"x": floats([-1, -2, -3, -4])}).ravel().tolist() == [0, -2, 0]


@pytest.mark.slow_on_cuda
def test_folding_spares_padding_shared_weights_and_second_readers(compile_model, nnc):
    path = nnc.write(
        "folds.nn",
        """
        input x: rnn(4)
        before = x -> batchnorm -> conv1d(4, 3, padding = same)
        normed = x -> conv1d(4, 3, padding = same, name = "tied") -> batchnorm
        plain  = before -> conv1d(4, 3, padding = same, name = "tied")
        raw    = x -> dense(4)
        output y = concat(before, normed, plain, raw, raw -> batchnorm)
        train mean(sin(y)) with sgd(lr = 0.5)
        """,
    )
    model, data = compile_model(path), {"x": noise(3, 7, 4) + 2}
    trained = model.train(data, "--epochs", 3, "--batch", 3)
    with Interpreter(path) as interpreter:
        interpreter.update(load_file(trained))
        expected = interpreter.run(data)["y"]
    np.testing.assert_allclose(model.run(data, "--weights", trained), expected, 1e-4, 1e-5)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("source", ["upsample(2)", "upsample(3)", "cnn_to_rnn -> rnn_to_cnn"])
def test_a_transposed_convolution_keeps_every_tap_of_a_resized_image(
    source, stride, compile_model, nnc
):
    path = nnc.write(
        "resized.nn",
        f"""
        input x: cnn(2, 5, 3)
        output y = x -> {source} -> conv2d_transpose(3, 3, stride = {stride}, name = "up")""",
    )
    data = {"x": noise(2, 2, 5, 3)}
    with Interpreter(path) as interpreter:
        weights = {name: noise(*interpreter[name].shape) for name in ("up.weight", "up.bias")}
        interpreter.update(weights)
        expected = interpreter.run(data)["y"]
    model = compile_model(path, "--weights", weights_file(nnc, **weights))
    np.testing.assert_allclose(model.run(data), expected, 1e-5, 1e-5)


def test_nan_passes_through_every_lane(compile_model):
    count = 37
    model = compile_model(f"""
        input x: rnn({count}, time = 2)
        output each   = concat(relu(x), clamp(x, -1, 1), maximum(0, x), minimum(x, 0))
        output pooled = concat(x -> maxpool1d(2), x -> avgpool1d(2), max(x, over = time))
        output most   = concat(max(x, over = features), min(x, over = features))""")
    x = noise(2 * count, 2, count)
    x.reshape(2 * count, -1)[np.diag_indices(2 * count)] = np.nan
    results, lost = model.run({"x": x}, outputs=["each", "pooled", "most"]), np.isnan(x)
    assert (np.isnan(results["each"]) == np.tile(lost, 4)).all()
    assert (np.isnan(results["pooled"]) == np.tile(lost.any(1, keepdims=True), 3)).all()
    assert (np.isnan(results["most"]) == np.tile(lost.any(2, keepdims=True), 2)).all()


def test_large_values_neither_overflow_nor_cancel(compile_model):
    model = compile_model("""
        input x: ff(4)
        output soft = softplus(x)
        output norm = x -> layernorm""")
    x = floats([100, -100, 0, 1000], [50000, 50001, 50002, 50003])
    results = model.run({"x": x}, outputs=["soft", "norm"])
    np.testing.assert_allclose(results["soft"][0], [100, 0, np.log(2), 1000], 1e-6, 1e-30)
    np.testing.assert_allclose(results["norm"][1], [-1.3416, -0.4472, 0.4472, 1.3416], atol=1e-4)


@pytest.mark.parametrize("shape", [(4, 1, 1), (5, 12, 1)], ids=["one step", "many steps"])
def test_batch_statistics_do_not_cancel_around_a_large_mean(shape, compile_model):
    model = compile_model("""
        input x: rnn(1)
        output y = x -> batchnorm(decay = 0)
        train mean(y * (x - 50000)) with sgd(lr = 1)""")
    x = (50000 + np.arange(np.prod(shape)) % 4).reshape(shape).astype(np.float32)
    trained = load_file(model.train({"x": x}, *ONE_STEP))
    np.testing.assert_allclose(trained["y.running_var"], x.astype(float).var(ddof=1), 1e-5)
    slope = np.dot([-1.3416, -0.4472, 0.4472, 1.3416], [0, 1, 2, 3]) / 4
    np.testing.assert_allclose(trained["y.weight"], 1 - slope, atol=1e-4)


def test_softmax_and_cross_entropy_are_stable_together(compile_model, nnc):
    start = weights_file(nnc, shift=[0, 0, 0])
    source = """
        input x: ff(3)
        target label: ff(1, dtype = i32)
        param shift: [3] = 0
        output p = x + shift -> softmax
        train cross_entropy(p, label) with sgd(lr = 1)"""
    data = {"x": floats([1000, 0, -1000]), "label": np.array([[2]])}
    trained = compile_model(source, "--weights", start).train(data, *ONE_STEP, "--log", "log")
    assert load_file(trained)["shift"].tolist() == [-1, 0, 1]
    records = [json.loads(line) for line in (nnc.folder / "log").read_text().splitlines()]
    assert [record["loss"] for record in records if "loss" in record] == [2000]


def test_labels_never_broadcast_against_predictions(compile_model, nnc):
    source = """
        input x: ff(1)
        target t: ff(1)
        output y = x -> dense(1, bias = false)
        train mse(y, t) with sgd(lr = 1)"""
    model = compile_model(source, "--weights", weights_file(nnc, y__weight=[[2]]))
    x = floats(1, 2, 3)
    trained = model.train({"x": x[:, None], "t": 2 * x}, *ONE_STEP)
    assert load_file(trained)["y.weight"].tolist() == [[2]]


@pytest.mark.parametrize("reach", ["window = 70", "window = 9, causal = true"])
@pytest.mark.slow_on_cuda
def test_attention_over_many_blocks_matches_the_interpreter(compile_model, nnc, reach):
    path = nnc.write(
        "long.nn",
        f"""
        input x: rnn(4)
        input lengths: ff(1, dtype = i32)
        output y = mask(x, lengths) -> attention(heads = 2, {reach})
        train mean(sin(5 * y)) with sgd(lr = 1)
        """,
    )
    model = compile_model(path)
    data = {"x": 3 * noise(2, 140, 4), "lengths": np.array([[140], [65]])}
    first = load_file(model.train(data, *ONE_STEP, output="first.safetensors"))
    second = load_file(model.train(data, *ONE_STEP, "--weights", "first.safetensors"))
    with Interpreter(path) as interpreter:
        interpreter.update({name: first[name] for name in interpreter.names("parameter")})
        y = interpreter.run(data)["y"]
        expected = interpreter.train(data, epochs=1, batch=2)
    np.testing.assert_allclose(model.run(data, "--weights", "first.safetensors"), y, 1e-4, 1e-4)
    for name, value in expected.items():
        np.testing.assert_allclose(second[name], value, 1e-3, 1e-4)


@pytest.mark.slow_on_cuda
def test_attention_needs_memory_in_proportion_to_the_length(nnc, device):
    path = nnc.write(
        "model.nn",
        "input x: rnn(8)\noutput y = x -> attention(2)\ntrain mean(y) with sgd(lr = 1)\n",
    )
    plans = [
        nnc("plan", path, "--train", "--json", "--device", device, "--time", steps)
        for steps in (1000, 10000)
    ]
    short, long = (json.loads(plan.stdout)["workspace_bytes"] for plan in plans)
    assert long < 10.5 * short


@pytest.mark.slow_on_cuda
def test_a_window_makes_the_work_of_attention_linear(nnc, device):
    path = nnc.write(
        "model.nn",
        "input x: rnn(8)\noutput y = x -> attention(2, window = 50)\ntrain mean(y) with sgd(1)\n",
    )
    plans = [
        json.loads(nnc("plan", path, "--train", "--json", "--device", device, "--time", n).stdout)
        for n in (1024, 10240)
    ]
    short, long = (sum(launch["flops"] for launch in plan["launches"]) for plan in plans)
    assert long < 10.5 * short


def test_any_thread_count_gives_the_same_bits(nnc):
    model = nnc.compile("""
        input x: cnn(3, 16, 16)
        maps = x -> conv2d(24, 3) -> batchnorm -> relu -> maxpool2d(2) -> dropout(0.2)
        output y = maps -> gru(16) -> global_avgpool -> dense(5)
        train mean(y * y) with adam(clip_norm = 0.1)""")
    data = {"x": noise(150, 3, 16, 16)}
    results = [
        load_file(model.train(data, "--epochs", 2, "--batch", 100, "--threads", threads))
        for threads in (1, 2, 5)
    ]
    for name, value in results[0].items():
        assert all(value.tobytes() == other[name].tobytes() for other in results[1:]), name


def test_two_libraries_with_the_same_file_and_model_name_keep_apart(nnc, compile_model, device):
    for factor in 2, 3:
        compile_model(f"input x: ff(1)\noutput y = x * {factor}", "-O0", name=f"by{factor}/model")
    program = """if True:
        from ctypes import *
        libraries = [CDLL(f"by{factor}/model.so", RTLD_GLOBAL) for factor in (2, 3)]
        for library in libraries * 2:
            model, x, y = c_void_p(), c_float(5), c_float()
            assert library.model_create(byref(model), None) == 0
            assert library.model_run(model, c_int64(1), byref(x), byref(y)) == 0
            print(y.value)"""
    command = [sys.executable, "-c", program]
    printed = subprocess.check_output(command, cwd=nnc.folder, env=environment(device))
    assert printed.split() == [b"10.0", b"15.0"] * 2


def test_an_input_gets_its_gradient_on_request(nnc):
    library = nnc.compile("""
        model slope
        input x: ff(3, gradient = true)
        param scale: [3] = 2
        output y = sin(x * scale)
        train sum(y) with sgd(lr = 1)""").library
    calls, model, loss = ctypes.CDLL(library), ctypes.c_void_p(), ctypes.c_float()
    x, gradient = noise(4, 3), np.zeros((4, 3), np.float32)
    assert calls.slope_create(ctypes.byref(model), None) == 0
    assert (
        calls.slope_gradient(
            model, ctypes.c_int64(4), x.ctypes, gradient.ctypes, ctypes.byref(loss)
        )
        == 0
    )
    calls.slope_destroy(model)
    assert loss.value == pytest.approx(np.sin(2 * x).sum(), abs=1e-5)
    np.testing.assert_allclose(gradient, 2 * np.cos(2 * x), atol=1e-5)


@pytest.mark.parametrize(("units", "persistent"), [(256, True), (641, False)])
def test_a_wide_recurrence_gives_on_cuda_what_it_gives_on_the_cpu(units, persistent, nnc, cuda):
    path = nnc.write("wide.nn", f"input x: rnn(3)\noutput y = x -> lstm({units})\n")
    data = {"x": noise(2, 4, 3)}
    cpu, gpu = (nnc.compile(path, "--no-stream", device=d).run(data) for d in ("cpu", "cuda"))
    np.testing.assert_allclose(gpu, cpu, atol=1e-6)
    assert ("persistent" in nnc("plan", path, "--device", "cuda").stdout) == persistent
