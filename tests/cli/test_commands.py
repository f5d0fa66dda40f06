"""Compiling, check, plan, run and bench, through the command line."""

import json
import subprocess

import numpy as np
import pytest
from safetensors.numpy import save_file

from helpers import Nnc

NET = """
    const units = 4
    input x: rnn(3)
    target t: ff(units)
    features = x -> conv1d(5, 3) -> relu
    output y = features -> global_avgpool -> dense(units)
    train mse(y, t) with sgd(0.1)
"""
PAIR = """
    input a: rnn(3)
    input b: ff(1)
    output scaled = a * b
    output doubled = 2 * b
"""
X = np.random.default_rng(0).normal(size=(5, 7, 3)).astype("f4")
B = np.arange(5, dtype="f4")


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return Nnc(tmp_path_factory.mktemp("pair")).compile(PAIR).library


def test_a_library_gives_what_its_source_and_its_ir_give(nnc):
    model = nnc.compile(NET, "--seed", 3, "-D", "units=2")
    assert "model_run" in (nnc.folder / "model.h").read_text()
    expected = model.run({"x": X})
    assert expected.shape == (5, 2)
    nnc("model.nn", "-Dunits=2", "--emit", "ir", "-o", "model.ir")
    for source in (["model.nn", "-Dunits=2"], ["model.ir"]):
        done = nnc("run", *source, "--seed", 3, "--input", "data.x.npy", "--output", "y.npy")
        np.testing.assert_allclose(np.load(nnc.folder / "y.npy"), expected, atol=1e-6)
        assert "untrained" in done.stderr
        assert "nnc: using cpu" in done.stderr or "nnc: using cuda" in done.stderr
        assert "compiled without" not in done.stderr  # the user compiled nothing


def test_weights_are_embedded_or_loaded(nnc):
    source = nnc.write("m.nn", "input x: ff(2)\noutput y = x -> dense(1)\n")
    weights = {"y.weight": np.array([[2, 3]], "f4"), "y.bias": np.array([1], "f4")}
    save_file(weights, nnc.folder / "w.safetensors")
    nnc.write("x.csv", "1,10\n2,20\n")
    nnc.compile(source, "--weights", "w.safetensors")
    for model in (["model.so"], ["m.nn", "--weights", "w.safetensors"]):
        done = nnc("run", *model, "--device", "cpu", "--input", "x.csv")
        assert (done.stdout, done.stderr) == ("# y [2, 1]\n33\n65\n", "")


@pytest.mark.parametrize(
    "form, mark",
    [("ir", "contract"), ("dot", "digraph"), ("c", "_cpu_run"), ("cuda", "__global__")],
)
def test_emit_prints_and_writes_no_library(nnc, form, mark):
    model = nnc.write("m.nn", NET)
    assert mark in nnc(model, "--emit", form).stdout
    assert list(nnc.folder.iterdir()) == [model]


def test_emit_ptx(nnc, cuda):
    text = nnc(nnc.write("m.nn", NET), "--no-train", "--emit", "ptx", "--arch", "sm_80").stdout
    assert ".target sm_80" in text


def test_dump_ir_after_one_pass_or_all(nnc):
    model = nnc.write("m.nn", NET)
    lowered = nnc(model, "--target", "cpu", "--dump-ir=lower").stdout
    everything = nnc(model, "--target", "cpu", "--dump-ir").stdout
    assert "features.weight" in lowered
    assert len(everything) > 2 * len(lowered)
    assert list(nnc.folder.iterdir()) == [model]


def test_check_prints_the_layers(nnc):
    assert "conv1d" in nnc("check", nnc.write("m.nn", NET)).stdout
    assert "unitz" in nnc.error("check", "m.nn", "-D", "unitz=3")


def test_no_train_leaves_the_step_out(nnc):
    model = nnc.compile(NET, "--no-train")
    assert "train_step" not in (nnc.folder / "model.h").read_text()
    assert "cannot train" in model.command("bench", "--train", status=1).stderr


def test_a_failed_compile_keeps_the_earlier_output(nnc):
    outputs = [nnc.write("m.so", "library"), nnc.write("m.h", "header")]
    nnc.write("good.nn", NET)
    nnc.write("bad.nn", "input x: ff(2)\noutput y = x -> dense(1) -> rleu\n")
    nnc.write("bad.ir", "nonsense")
    save_file({"y.weight": np.zeros(3, "f4"), "z": np.zeros(1, "f4")}, nnc.folder / "w")
    assert "bad.nn:2:" in nnc.error("bad.nn", "-o", "m.so")
    assert "bad.ir:1:" in nnc.error("bad.ir", "-o", "m.so")
    assert "No such file" in nnc.error("absent.nn", "-o", "m.so")
    message = nnc.error("good.nn", "-o", "m.so", "--weights", "w")
    assert all(name in message for name in ("y.weight", "y.bias", "z"))
    assert [path.read_text() for path in outputs] == ["library", "header"]


def test_plan(nnc, device):
    arguments = ["plan", nnc.write("m.nn", NET), "--device", device, "--batch", 8, "--time", 12]
    plan = json.loads(nnc(*arguments, "--json").stdout)
    launches = plan["launches"]
    assert plan["sizes"] == {"batch": 8, "time": 12}
    assert plan["flops"] == sum(launch["flops"] for launch in launches) >= 2 * 8 * 10 * 5 * 9
    assert any("features" in layer for launch in launches for layer in launch["layers"])
    assert all((launch["registers"] > 0) == (device == "cuda") for launch in launches)
    text = nnc(*arguments).stdout
    assert all(launch["schedule"] in text for launch in launches)
    assert all(launch["end_reason"] in text for launch in launches[:-1])
    assert json.loads(nnc(*arguments, "--train", "--json").stdout)["flops"] > plan["flops"]
    assert "at least 3" in nnc.error(*arguments, "--time", 2)


def test_bench(compile_model):
    model = compile_model(NET)
    for flags, entry in (([], "run"), (["--train"], "train_step")):
        done = model.command("bench", "--json", "--time", 9, "--seconds", 0.01, *flags)
        result = json.loads(done.stdout)
        assert 0 < result["min_us"] <= result["median_us"]
        assert (result["entry"], result["sizes"]) == (entry, {"batch": 1, "time": 9})


def test_a_profile_has_the_kernels_of_the_plan(nnc):
    arguments = [nnc.write("m.nn", NET), "--batch", 8, "--time", 12, "--train", "--json"]
    launches = json.loads(nnc("plan", *arguments).stdout)["launches"]
    flags = ["--profile", "--seconds", 0.01, "--threads", 1]
    result = json.loads(nnc("bench", *arguments, *flags).stdout)
    kernels = result["kernels"]
    for field in ("name", "function", "layers", "flops"):
        assert [kernel[field] for kernel in kernels] == [launch[field] for launch in launches]
    assert 0 < sum(kernel["min_us"] for kernel in kernels) <= result["min_us"]
    for kernel in kernels:
        assert kernel["gflops"] == pytest.approx(kernel["flops"] / kernel["min_us"] / 1e3)
        assert kernel["of_peak"] == pytest.approx(kernel["gflops"] / result["core_peak_gflops"])


def test_only_a_source_on_the_cpu_is_profiled(nnc, pair):
    source = nnc.write("m.nn", NET)
    assert "nnc_profile" not in nnc(source, "--emit", "c").stdout
    for arguments, cause in (
        ([pair], "already compiled"),
        ([source, "--device", "cuda"], "for the CPU"),
        ([source, "--stream", 4], "not --stream"),
    ):
        assert cause in nnc("bench", *arguments, "--profile", status=2).stderr


@pytest.mark.parametrize("flags", [[], ["--batch", 2]])
def test_run_with_several_tensors_whole_or_in_batches(compile_model, flags):
    inputs = {"a": np.asfortranarray(X), "b": B.astype("i2")}
    results = compile_model(PAIR).run(inputs, *flags, outputs=["scaled", "doubled"])
    np.testing.assert_array_equal(results["scaled"], X * B[:, None, None])
    np.testing.assert_array_equal(results["doubled"], 2 * B[:, None])


def test_one_sequence_needs_no_batch_axis_and_the_last_file_no_name(nnc, pair):
    nnc.write("a.npy", X[0])
    nnc.write("b.csv", "2\n")
    nnc("run", pair, "--input", "a=a.npy", "b.csv", "--output", "scaled=new/folder/y.npy")
    np.testing.assert_array_equal(np.load(nnc.folder / "new/folder/y.npy"), 2 * X[:1])


@pytest.mark.parametrize(
    "a, b, messages",
    [
        (X.transpose(0, 2, 1), B, ["a.npy has its axes swapped", "[5, 3, 7]", "[0, 2, 1]"]),
        (X[0].T, B[:1], ["a.npy has its axes swapped", "[batch, time, 3]"]),
        (X[:, :, :2], B, ["a.npy has shape [5, 7, 2], but 'a' is rnn(3)"]),
        (X, B[:4], ["a.npy has 5 samples, but b.npy has 4"]),
        (X, B.astype("f8") * 1e300, ["b.npy, row 1 (from 0)", "out of range"]),
    ],
)
def test_bad_data_is_named_and_keeps_the_earlier_output(nnc, pair, a, b, messages):
    nnc.write("a.npy", a)
    nnc.write("b.npy", b)
    earlier = nnc.write("y.npy", "earlier")
    error = nnc.error("run", pair, "--input", "a=a.npy", "b=b.npy", "--output", "scaled=y.npy")
    assert all(message in error for message in messages), error
    assert earlier.read_text() == "earlier"


@pytest.mark.parametrize(
    "line, message",
    [
        ("--input a=x.npy", "no data is given for b"),
        ("--input x.npy", "could be any of a, b"),
        ("--input a=x.npy a=x.npy", "gives 'a' twice"),
        ("--output scalde=y.npy", "did you mean 'scaled'"),
        ("--output scaled=y.npy doubled=y.npy", "named twice"),
    ],
)
def test_files_that_match_no_tensor(nnc, pair, line, message):
    assert message in nnc.error("run", pair, *line.split(), status=2)


def test_files_that_are_not_a_whole_library(nnc, pair):
    nnc.write("half.so", pair.read_bytes()[: pair.stat().st_size // 2])
    nnc.write("text.so", "text")
    other = nnc.write("other.c", "int other;")
    subprocess.run(["cc", "-shared", other, "-o", other.with_suffix(".so")], check=True)
    assert "cut short" in nnc.error("bench", "half.so")
    assert "not a shared library" in nnc.error("bench", "text.so")
    assert "that nnc did not make" in nnc.error("bench", "other.so")
    assert "needs the model's .nn file" in nnc.error("check", pair)
