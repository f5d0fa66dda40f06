"""What run, check and plan give holds for unusual models too."""

import json

import numpy as np
import pytest
from onnx_graphs import normal, parse, save

X = np.random.default_rng(0).normal(size=(7, 2))


@pytest.mark.parametrize(
    "formula, expected",
    [
        ("x - mean(x, over = batch)", X - X.mean(0)),
        ("softmax(x, over = batch)", np.exp(X) / np.exp(X).sum(0)),
        ("x * size(x, batch)", X * 7),
    ],
)
def test_batch_does_not_change_a_result_that_combines_samples(nnc, formula, expected):
    model = nnc.compile(f"input x: ff(2)\noutput y = {formula}", "-O0")
    np.testing.assert_allclose(model.run({"x": X}, "--batch", 3), expected, rtol=1e-5)


def test_batch_still_splits_independent_samples(nnc):
    source = """
        input tokens: rnn(1, dtype = i32)
        input n: ff(1, dtype = i32)
        h = tokens -> mask(n) -> embedding(5, 4) -> conv1d(4, 2, padding = causal) -> batchnorm
        output y = h -> gru(4) -> attention(2) -> dropout(0.1) -> last_step -> dense(2) -> softmax
    """
    model = nnc.compile(source, "-O0")
    inputs = model.bind("--input", {"tokens": np.arange(15).reshape(5, 3) % 5, "n": np.full(5, 2)})
    split = model.command("run", *inputs, "--batch", 2)
    assert "one call" not in split.stderr
    assert split.stdout == model.command("run", *inputs).stdout


def test_a_sequence_layer_on_patches_is_told_the_alternative(nnc):
    source = "input x: cnn(1, 4, 4)\noutput y = x -> conv2d(3, 2, stride = 2) -> {}gru(2)"
    warning = nnc("check", nnc.write("m.nn", source.format(""))).stderr
    alternative = "reshape(cnn(3, 1)) -> cnn_to_rnn"
    assert "inserted cnn_to_rnn makes each column a step" in warning and alternative in warning
    assert nnc("check", nnc.write("m.nn", source.format(f"{alternative} -> "))).stderr == ""
    image = np.arange(12).reshape(1, 3, 2, 2)
    model = nnc.compile(f"input x: cnn(3, 2, 2)\noutput y = x -> {alternative}", "-O0")
    np.testing.assert_array_equal(model.run({"x": image})[0], image.reshape(3, 4).T)


@pytest.mark.parametrize("device", ["cpu", "cuda"], ids=["host", "gpu"])
@pytest.mark.parametrize("batch, rows", [(1, 1), (8, 8), (5000, 1000)])
def test_plan_charges_a_lookup_with_the_rows_that_it_reads(nnc, device, batch, rows):
    path = nnc.write("m.nn", "input x: ff(1, dtype = i32)\noutput y = x -> embedding(1000, 64)")
    plan = json.loads(nnc("plan", path, "--batch", batch, "--device", device, "--json").stdout)
    assert 0 <= plan["bytes"] - 4 * 64 * (rows + batch) <= 16 * batch + 16


def test_check_counts_flops_at_a_length_that_the_kernel_fits(nnc):
    path = nnc.write("m.nn", "input x: rnn(1)\noutput y = x -> conv1d(2, 400, bias = false)")
    assert f"{2 * 2 * 400 * 601:,} FLOPs per sample at time = 1000" in nnc("check", path).stdout


def test_check_lists_only_the_conditions_that_can_fail(nnc):
    graph = """(float[N, 1, time] x) => (y) {
        all = Slice(x, start, end, axis)
        same = Add(all, x)
        once = Conv(same, w)
        y = Conv(once, w)
    }"""
    bounds = {"start": np.array([0]), "end": np.array([2**31 - 1]), "axis": np.array([2])}
    lines = nnc("check", save(nnc, parse(graph, w=normal(1, 1, 3), **bounds))).stdout.splitlines()
    assert [line for line in lines if line.startswith("needs")] == ["needs  time - 4 >= 1"]
