"""Fusion leaves tensors unstored, so counts and indices pass 2³¹ while every buffer is small."""

import json

import numpy as np
import pytest
from onnx_graphs import normal, parse, save

from helpers import ARCH

SIDE = 100_000  # the pairs of two such lengths are more than 2³²
A, B = np.arange(SIDE, dtype=np.float32), np.arange(SIDE, dtype=np.float32) % 1000
PAIRS = """
    column = Unsqueeze(a, one)
    pairs = Add(column, b)
"""


def pairs_model(nnc, result, body, **numbers):
    numbers = {name: np.int64([number]) for name, number in (numbers | {"one": 1}).items()}
    text = f"(float[N] a, float[M] b) => ({result} y) {{ {PAIRS} {body} }}"
    return save(nnc, parse(text, **numbers))


@pytest.mark.slow_on_cuda
def test_the_mean_of_a_broadcast(compile_model):
    source = "input x: rnn(1)\ninput z: ff(4096)\noutput y = mean(relu(x + z))"
    model = compile_model(source, "--no-stream")
    for steps in (3, 524_289):
        inputs = {"x": np.ones((1, steps, 1), "f4"), "z": np.ones((1, 4096), "f4")}
        assert model.run(inputs) == pytest.approx(2, 1e-6)


@pytest.mark.parametrize("features", [1, 8])
def test_a_long_sum_does_not_drift(compile_model, features):
    model = compile_model(
        f"input x: rnn({features})\noutput y = x -> global_avgpool", "--no-stream"
    )
    x = np.full((1, 2**22 // features + 3, features), 0.7, np.float32)
    np.testing.assert_allclose(model.run({"x": x}), 0.7, rtol=5e-6)
    x[0, 0] = np.inf
    assert (model.run({"x": x}) == np.inf).all()


def test_a_count_as_a_value(nnc, compile_model):
    model = compile_model(pairs_model(nnc, "int64", "y = Size(pairs)"))
    assert model.run({"a": A, "b": B}) == SIDE * SIDE


def test_an_index_through_a_reshape(nnc, compile_model):
    stride = 9_999_991
    body = "flat = Reshape(pairs, all)\n y = Slice(flat, zero, end, zero, stride)"
    path = pairs_model(nnc, "float[K]", body, all=-1, zero=0, end=2**63 - 1, stride=stride)
    places = np.arange(0, SIDE * SIDE, stride)
    expected = A[places // SIDE] + B[places % SIDE]
    np.testing.assert_array_equal(compile_model(path).run({"a": A, "b": B}), expected)


def test_a_count_in_the_epilogue_of_a_product(nnc, compile_model):
    text = f"""(float[N] a, float[M] b, float[100, 96] x) => (float[100, 80] y) {{ {PAIRS}
        size = Size(pairs)
        count = Cast<to = 1>(size)
        product = MatMul(x, weight)
        y = Mul(product, count)
    }}"""
    x, weight = normal(100, 96), normal(96, 80)
    model = compile_model(save(nnc, parse(text, one=np.int64([1]), weight=weight)))
    y = model.run({"a": A, "b": B, "x": x})
    np.testing.assert_allclose(y / SIDE**2, x @ weight, atol=1e-4)


def test_only_sizes_that_need_64_bits_get_them(nnc, simulator):
    model = nnc.compile(pairs_model(nnc, "int64", "y = Size(pairs)"), device="cuda")
    for side, wide in [(46_340, False), (46_341, True)]:
        inputs = model.bind("--input", {"a": A[:side], "b": B[:side]})
        done = model.command("run", *inputs, env={"NNC_GPUSIM_REPORT": "report.json"})
        (launch,) = json.loads((nnc.folder / "report.json").read_text())["launches"]
        assert ("_wide_" in launch["name"]) == wide and str(side * side) in done.stdout


def test_a_length_whose_padding_would_overflow_is_refused(nnc, cuda):
    nnc.write("m.nn", "input x: rnn(1)\noutput y = x -> conv1d(1, 3, padding = same)")
    flags = ["--device=cuda", "--arch", ARCH, "--batch=1", "--time", 2**31 - 1]
    assert "2^31" in nnc.error("bench", "m.nn", *flags, device="cuda")
