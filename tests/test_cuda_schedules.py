"""Every CUDA schedule, at sizes that fit no tile, against the CPU's unoptimised code."""

import json
import re
import struct

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("cuda")


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def tokens(count, *shape):
    return np.random.default_rng(shape).integers(count, size=shape).astype(np.int32)


def read_weights(path):
    contents = path.read_bytes()
    (length,) = struct.unpack_from("<Q", contents)
    entries = json.loads(contents[8 : 8 + length])
    types = {"F32": np.float32, "F64": np.float64}
    return {
        name: np.frombuffer(
            contents[8 + length :][slice(*entry["data_offsets"])], types[entry["dtype"]]
        )
        for name, entry in entries.items()
        if entry.get("dtype") in types
    }


def schedules(nnc, *flags):
    """All that the kernels' headings name, in every function of model.nn."""
    source = nnc("model.nn", "--emit", "cuda", "--arch", "sm_80", *flags).stdout
    return "\n".join(re.findall(r"^ +// .*: (.*)$", source, re.MULTILINE))


def assert_close(actual, expected, tolerance, name=""):
    scale = max(np.abs(expected).max(), 1e-3)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, err_msg=name)


def compare(nnc, source, x, *flags, tolerance=2e-5, trains=True):
    """Runs the model, then takes a training step, on both back ends."""
    source += "\ntrain mean(y * y) with sgd(lr = 0.5)" if trains else ""
    reference_flags = [flag for flag in flags if flag == "--precision=f64"]
    reference = nnc.compile(source, "-O0", *reference_flags, name="reference")
    model = nnc.compile(source, *flags, device="cuda")
    assert_close(model.run({"x": x}), reference.run({"x": x}), tolerance)
    if trains:
        step = ["--epochs", 1, "--batch", len(x), "--no-shuffle"]
        expected = read_weights(reference.train({"x": x}, *step, output="expected.safetensors"))
        actual = read_weights(model.train({"x": x}, *step))
        for name, weights in expected.items():
            assert_close(actual[name], weights, 5 * tolerance, name)


def model_of(declaration, body):
    return f"input x: {declaration}\noutput y = {body}"


# The input's type, the output, the data, and the schedules that the model is here to reach.
MODELS = {
    "dense_odd": ("ff(67)", "x -> dense(301) -> gelu -> dense(35)", normal(37, 67), ["GEMM"]),
    "narrow_chain": (
        "ff(20)",
        "x -> dense(36) -> relu -> dense(12) -> softmax",
        normal(133, 20),
        ["GEMM", "row reduction"],
    ),
    "wide_softmax": (
        "ff(3001)",
        "x -> layernorm -> log_softmax",
        normal(3, 3001),
        ["row reduction by 256"],
    ),
    "strided_conv1d": (
        "rnn(7)",
        "x -> conv1d(18, 5, stride = 3, padding = same, dilation = 2) -> batchnorm -> swish"
        " -> conv1d(44, 3, stride = 2, padding = causal) -> global_maxpool",
        normal(5, 83, 7),
        ["GEMM", "column reduction"],
    ),
    "conv2d_any_size": (
        "cnn(3)",
        "x -> conv2d(12, 3, padding = 1) -> relu -> maxpool2d(3, stride = 2) -> conv2d(5, [2, 3])",
        normal(2, 3, 13, 18),
        ["GEMM", "column reduction by 1 ×4"],
    ),
    "pooled_in_bands": (
        "cnn(5, 36, 30)",
        "x -> conv2d(20, 3, padding = same) -> relu -> maxpool2d(3)"
        " -> conv2d(7, 3, padding = same) -> avgpool2d(2)",
        normal(2, 5, 36, 30),
        ["GEMM"],
    ),
    "transposed": (
        "cnn(6, 5, 7)",
        "x -> conv2d_transpose(12, 3, stride = 2, padding = 1) -> tanh"
        " -> conv2d_transpose(9, 2, stride = 3)",
        normal(3, 6, 5, 7),
        ["GEMM"],
    ),
    "depthwise_and_grouped": (
        "cnn(24, 9, 11)",
        "x -> conv2d(24, 3, padding = same, groups = 24) -> elu -> conv2d(36, 3, groups = 3)",
        normal(2, 24, 9, 11),
        ["GEMM", "column reduction"],
    ),
    "attention": (
        "rnn(20)",
        "x -> attention(2, causal = true) -> layernorm",
        normal(2, 19, 20),
        ["GEMM"],
    ),
    "embedding": (
        "rnn(1, dtype = i32)",
        "x -> embedding(11, 13) -> sin",
        tokens(11, 4, 45, 1),
        ["scatter by 64", "element-wise"],
    ),
    "small_gru": (
        "rnn(5)",
        "x -> gru(19, bidirectional = true)",
        normal(3, 6, 5),
        ["weights on chip"],
    ),
    "lstm_beyond_the_chip": ("rnn(4)", "x -> lstm(134)", normal(2, 3, 4), ["weights on chip"]),
}


@pytest.mark.parametrize("name", MODELS)
def test_schedule(nnc, name):
    declaration, body, x, wanted = MODELS[name]
    compare(nnc, model_of(declaration, body), x)
    found = schedules(nnc)
    assert [schedule for schedule in wanted if schedule not in found] == []


@pytest.mark.parametrize("name", ["narrow_chain", "strided_conv1d", "small_gru"])
def test_double_precision(nnc, name):
    declaration, body, x, _ = MODELS[name]
    compare(nnc, model_of(declaration, body), x, "--precision=f64", tolerance=1e-12)


def test_narrow_values_keep_their_fractions_beside_padding(nnc):
    """With an odd count of channels, they are loaded one by one."""
    source = model_of("rnn(9)", "x -> dense(11) -> tanh -> conv1d(9, 3, padding = same)")
    flags = ["--precision=bf16", "--no-stream", "--skip-pass=group"]
    compare(nnc, source, normal(2, 13, 9), *flags, tolerance=2**-6, trains=False)


def test_a_large_layer_changes_its_tiles_with_the_batch(nnc):
    source = model_of("ff(700)", "x -> dense(900)")
    reference = nnc.compile(source, name="reference")
    model = nnc.compile(source, device="cuda")
    chosen = set()
    for batch in (1, 40, 600):
        x = normal(batch, 700)
        assert_close(model.run({"x": x}), reference.run({"x": x}), 2e-5)
        plan = nnc("plan", "model.nn", "--device=cuda", "--arch=sm_80", "--json", "--batch", batch)
        chosen.add(json.loads(plan.stdout)["launches"][0]["schedule"])
    assert len(chosen) > 1


def test_a_recurrence_in_hoppers_shared_memory(nnc, simulator):
    compare(
        nnc, model_of("rnn(4)", "x -> lstm(151)"), normal(2, 3, 4), "--arch=sm_90", trains=False
    )
    assert "code for sm_90a" in nnc("info", "model.so", device="cuda").stdout


def test_an_architecture_that_nvrtc_lacks_is_named(nnc):
    nnc.write("model.nn", model_of("ff(3)", "relu(x)"))
    command = ["model.nn", "-o", "model.so", "--target", "cuda", "--arch"]
    assert re.search("sm_13; it knows .*sm_80", nnc.error(*command, "sm_13", status=2))
    assert "such as sm_80" in nnc.error(*command, "ampere", status=2)


def test_source_is_emitted_without_nvrtc(nnc):
    nnc.write("model.nn", model_of("ff(30)", "x -> dense(40)"))
    missing = {"NNC_NVRTC": "no such library"}
    assert (
        nnc("model.nn", "--emit=cuda", env=missing).stdout == nnc("model.nn", "--emit=cuda").stdout
    )
    assert (
        "NNC_NVRTC"
        in nnc("model.nn", "-o", "a.so", "--target=cuda", env=missing, status=None).stderr
    )


def test_without_optimisation_each_output_has_a_thread(nnc):
    declaration, body, x, _ = MODELS["strided_conv1d"]
    compare(nnc, model_of(declaration, body), x, "-O0")
    assert set(schedules(nnc, "-O0").splitlines()) == {"thread per output"}


def test_nan_passes_through_every_maximum(nnc):
    model = nnc.compile(model_of("ff(700)", "max(relu(x), over = features)"), device="cuda")
    x = normal(4, 700)
    x[0, 0] = x[1, 333] = x[2, 699] = np.nan
    np.testing.assert_array_equal(model.run({"x": x})[:, 0], x.max(axis=1))
