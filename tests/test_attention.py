"""Attention against its definition in NumPy, and its gradients against the interpreter."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
from interpreter import Interpreter
from safetensors.numpy import load_file, save_file

from helpers import ROUNDOFF, Model

HIDDEN = 7  # stands for a bias of minus infinity, which no weight may be


@dataclass
class Case:
    heads: int = 2
    key_heads: int = 2
    depth: int = 8
    value_depth: int = 8
    queries: int = 70
    keys: int = 70
    causal: bool = False
    window: int = 0
    masked: bool = False
    biased: bool = False
    dropout: float = 0
    members: int = 0

    def shapes(self):
        return {
            "q": (self.queries, self.heads * self.depth),
            "k": (self.keys, self.key_heads * self.depth),
            "v": (self.keys, self.key_heads * self.value_depth),
        }

    def source(self):
        """Scaling q, k and v by parameters shows their gradients in the weights."""
        lines = [f"ensemble {self.members}"] if self.members else []
        shared = ", shared = true" if self.members else ""
        for name, (_, features) in self.shapes().items():
            lines += [f"input {name}: rnn({features}{shared})", f"param {name}s: [{features}] = 1"]
        options = f"causal = {str(self.causal).lower()}, dropout = {self.dropout}"
        options += f", window = {self.window}" * bool(self.window)
        options += f", bias = b + log(b != {HIDDEN})" * self.biased
        lines += [f"param b: [{self.heads}, {self.queries}, {self.keys}] = 0"] * self.biased
        lines += ["input lengths: ff(1, dtype = i32)"] * self.masked
        keys = "mask(k, lengths)" if self.masked else "k"
        lines += [f"output y = attend(q * qs, {keys} * ks, v * vs, {self.heads}, {options})"]
        return "\n".join([*lines, "train sum(sin(3 * y)) with sgd(lr = 1)", ""])

    def data(self):
        random = np.random.default_rng(1)
        data = {n: random.normal(size=(2, *s)).astype(np.float32) for n, s in self.shapes().items()}
        return data | ({"lengths": np.int32([[self.keys], [3]])} if self.masked else {})

    def weights(self):
        random = np.random.default_rng(2)
        weights = {f"{n}s": np.ones(s[1], np.float32) for n, s in self.shapes().items()}
        if self.biased:
            weights["b"] = random.normal(size=(self.heads, self.queries, self.keys)).astype("f4")
            weights["b"][0, 1] = np.finfo(np.float32).min  # wholly masked, as exporters write it
            weights["b"][1, :, ::3] = HIDDEN
        if self.members:
            weights = {n: np.stack([w, w / 2]) for n, w in weights.items()}
        return weights

    def expected(self):
        data = self.data()
        q, k, v = (
            data[name].astype(np.float64).reshape(2, len(data[name][0]), heads, -1).swapaxes(1, 2)
            for name, heads in [("q", self.heads), ("k", self.key_heads), ("v", self.key_heads)]
        )
        k, v = (np.repeat(x, self.heads // self.key_heads, axis=1) for x in (k, v))
        scores = q @ k.swapaxes(2, 3) / np.sqrt(self.depth)
        if self.biased:
            scores += np.where(self.weights()["b"] == HIDDEN, -np.inf, self.weights()["b"])
        ahead = np.arange(self.keys) - np.arange(self.queries)[:, None]
        seen = (ahead <= 0) | (not self.causal)
        seen = seen & ((np.abs(ahead) < self.window) | (not self.window))
        if self.masked:
            seen = seen & (np.arange(self.keys) < data["lengths"][:, :, None, None])
        scores = np.where(seen, scores, -np.inf)
        powers = np.exp(scores - scores.max(-1, keepdims=True).clip(min=-1e300))
        mix = powers @ v / powers.sum(-1, keepdims=True).clip(min=1e-300)
        return mix.swapaxes(1, 2).reshape(2, self.queries, -1)


CASES = {
    "causal groups": Case(heads=6, depth=16, value_depth=16, queries=150, keys=150, causal=True),
    "odd heads, other keys": Case(depth=5, value_depth=19, queries=33, keys=131, masked=True),
    "a window that leaves queries nothing": Case(queries=200, keys=140, window=9, masked=True),
    "bias and dropout": Case(key_heads=1, queries=21, keys=67, biased=True, dropout=0.25),
    "large heads": Case(heads=1, key_heads=1, depth=200, value_depth=264, queries=9, keys=20),
    "one query": Case(heads=20, key_heads=2, depth=20, queries=1, masked=True),
}


def relative_error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def check(nnc, device, case, *flags, tolerance=2e-6):
    weights, data = case.weights(), case.data()
    save_file(weights, nnc.folder / "weights.safetensors")
    path = nnc.write("model.nn", case.source())
    model = nnc.compile(path, "--weights=weights.safetensors", "--no-stream", *flags, device=device)
    result = model.run(data)
    assert relative_error(result[0] if case.members else result, case.expected()) < tolerance
    trained = load_file(model.train(data, "--epochs", 1, "--batch", 2, "--no-shuffle"))
    with Interpreter(path) as reference:
        reference.update(weights | {"training.seed": trained["training.seed"]})
        for name, want in reference.train(data, 1, 2).items():
            finite = np.abs(weights[name]) < 1e30
            before = weights[name][finite].astype(np.float64)
            error = relative_error(trained[name][finite] - before, want[finite] - before)
            assert error < 10 * tolerance, name


@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients(nnc, device, name, monkeypatch):
    monkeypatch.setenv("NNC_POISON", "1")
    check(nnc, device, CASES[name])


@pytest.mark.parametrize("name", ["odd heads, other keys", "bias and dropout"])
def test_written_out_under_o0(nnc, name):
    check(nnc, "cpu", CASES[name], "-O0")


def test_float64(nnc, device):
    case = Case(depth=24, queries=40, keys=40, causal=True)
    path = nnc.write("model.nn", case.source())
    model = nnc.compile(path, "--precision=f64", "--no-stream", "--no-train", device=device)
    assert relative_error(model.run(case.data()), case.expected()) < 1e-14


def test_an_ensemble(nnc):
    check(nnc, "cpu", Case(queries=9, keys=9, causal=True, members=2))


@pytest.mark.parametrize(
    ("name", "precision"),
    [("causal groups", "bf16"), ("odd heads, other keys", "tf32"), ("large heads", "bf16")],
)
def test_on_tensor_cores(nnc, cuda, name, precision):
    check(nnc, "cuda", CASES[name], "--precision", precision, tolerance=2 * ROUNDOFF[precision])


WARPGROUP_CASES = {
    "causal groups": Case(heads=6, depth=64, value_depth=64, queries=150, keys=150, causal=True),
    "window": Case(depth=128, value_depth=64, queries=200, keys=140, window=9, masked=True),
    "odd heads": Case(depth=59, value_depth=121, queries=33, keys=131, masked=True),
    "bias and dropout": Case(
        key_heads=1, depth=64, value_depth=64, queries=67, keys=69, biased=True, dropout=0.25
    ),
    "dropout": Case(depth=64, value_depth=64, queries=67, keys=133, dropout=0.25),
    "heads of 128": Case(depth=128, value_depth=128, queries=131, keys=131, causal=True),
    "one warpgroup": Case(depth=56, value_depth=56, queries=64, keys=130, biased=True),
    "three panels": Case(heads=1, key_heads=1, depth=192, value_depth=128, causal=True),
}


def count_issued(nnc, kind):
    """In the last program that ran. These models have no product but their attention's."""
    launches = json.loads((nnc.folder / "report.json").read_text())["launches"]
    return sum(launch["instructions"][kind] for launch in launches)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["tf32", "bf16", "f16"])
@pytest.mark.parametrize("name", WARPGROUP_CASES)
def test_on_hopper(nnc, simulator, monkeypatch, name, precision):
    monkeypatch.setenv("NNC_GPUSIM_ARCH", "sm_90")
    monkeypatch.setenv("NNC_GPUSIM_REPORT", "report.json")
    flags = ["--arch=sm_90", "--precision", precision]
    check(nnc, "cuda", WARPGROUP_CASES[name], *flags, tolerance=2 * ROUNDOFF[precision])
    assert count_issued(nnc, "wgmma") > 0
    # In the others the bias has a gradient, or the gradients lack registers or shared memory.
    wholly = ["causal groups", "window", "dropout"]
    wholly.append("odd heads" if precision == "tf32" else "heads of 128")
    assert (count_issued(nnc, "mma") == 0) == (name in wholly)


def test_only_hopper_takes_wgmma(nnc, simulator, monkeypatch):
    monkeypatch.setenv("NNC_GPUSIM_REPORT", "report.json")
    case = WARPGROUP_CASES["causal groups"]
    flags = ["--precision=bf16", "--no-stream", "--no-train"]
    nnc(nnc.write("model.nn", case.source()), "-o", "model.so", "--target=cuda", *flags)
    for card in ["sm_86", "sm_90"]:
        monkeypatch.setenv("NNC_GPUSIM_ARCH", card)
        result = Model(nnc, nnc.folder / "model.so", "cuda").run(case.data())
        assert relative_error(result, case.expected()) < 2 * ROUNDOFF["bf16"]
        assert (count_issued(nnc, "wgmma") > 0) == (card == "sm_90")


@pytest.mark.slow
def test_a_stream_on_hopper(nnc, simulator, monkeypatch):
    """The past's ring wraps round, in the middle of a tile."""
    monkeypatch.setenv("NNC_GPUSIM_ARCH", "sm_90")
    monkeypatch.setenv("NNC_GPUSIM_REPORT", "report.json")
    source = "input x: rnn(128)\noutput y = attend(x, x, x, 2, causal = true, window = 90)\n"
    data = {"x": np.random.default_rng(0).normal(size=(2, 230, 128)).astype(np.float32) / 2}
    want = nnc.compile(source, name="reference").run(data)
    model = nnc.compile(source, "--arch=sm_90", "--precision=bf16", device="cuda")
    for steps in [7, 70]:
        assert relative_error(model.run(data, "--stream", steps), want) < 2 * ROUNDOFF["bf16"]
        assert count_issued(nnc, "wgmma") > 0


@pytest.mark.parametrize(("card", "on_tensor_cores"), [("sm_75", False), ("sm_86", True)])
def test_each_generation_has_its_own_kernels(nnc, simulator, monkeypatch, card, on_tensor_cores):
    monkeypatch.setenv("NNC_GPUSIM_ARCH", card)
    monkeypatch.setenv("NNC_GPUSIM_REPORT", "report.json")
    case = Case(depth=16, value_depth=16, causal=True)
    flags = ["--arch=sm_75,sm_80", "--precision=bf16", "--no-stream", "--no-train"]
    nnc(nnc.write("model.nn", case.source()), "-o", "model.so", "--target=cuda", *flags)
    result = Model(nnc, nnc.folder / "model.so", "cuda").run(case.data())
    assert relative_error(result, case.expected()) < 2 * ROUNDOFF["bf16"]
    assert ("before_sm_80" not in (nnc.folder / "report.json").read_text()) == on_tensor_cores


def test_memory_is_linear_in_the_length(nnc, device):
    case = Case(dropout=0.1, causal=True, masked=True)
    path = nnc.write("model.nn", case.source())

    def workspace(steps):
        sizes = f"--size=q_time={steps},k_time={steps}"
        plan = nnc("plan", path, "--device", device, "--train", sizes, "--json")
        return json.loads(plan.stdout)["workspace_bytes"]

    assert workspace(100_000) <= 101 * workspace(1000)
