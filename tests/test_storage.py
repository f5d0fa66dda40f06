"""Under bf16 and f16, weights, the operands of products and caches are stored in 16 bits."""

import json
import re

import numpy as np
import pytest
from safetensors.numpy import save_file

from helpers import ROUNDOFF

DECODER = """
input x: rnn(32)
def block(x) {
    mixed = x + (x -> layernorm -> attention(2, causal = true))
    return mixed + (mixed -> rmsnorm -> dense(40) -> gelu -> dense(32))
}
output y = x -> repeat(2, block) -> dense(7)
"""


def round_to(precision, values):
    if precision == "f16":
        with np.errstate(over="ignore"):
            rounded = values.astype(np.float16).astype(np.float32)
        return np.where(np.isinf(rounded), np.nan, rounded)
    bits = values.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


@pytest.mark.parametrize("precision", ["bf16", "f16"])
@pytest.mark.parametrize("processor", ["native", "portable"])
def test_a_weight_is_rounded_to_nearest_even(nnc, precision, processor):
    random = np.random.default_rng(0)
    weights = np.ldexp(random.normal(size=995), random.integers(-28, 18, size=995))
    weights = np.append(weights, [1 + 2**-8, 1 + 2**-11, 1 + 3 * 2**-11, 65519, 65520, np.nan])
    weights = weights.astype(np.float32)[:, None].repeat(2, axis=1)
    save_file({"y.weight": weights}, nnc.folder / "w.safetensors")
    source = "input x: ff(2)\noutput y = x -> dense(1001, bias = false)\n"
    flags = ["--weights=w.safetensors", "--precision", precision, "--cpu", processor]
    y = nnc.compile(source, *flags).run({"x": np.float32([[1, 0]])})
    np.testing.assert_array_equal(y[0], round_to(precision, weights[:, 0].copy()))


@pytest.mark.parametrize("precision", ["bf16", "f16"])
def test_a_decoder_stays_within_its_rounding(nnc, compile_model, precision, monkeypatch):
    monkeypatch.setenv("NNC_POISON", "1")
    x = {"x": np.random.default_rng(0).normal(size=(1, 9, 32)).astype(np.float32)}
    exact = nnc.compile(DECODER, "--no-stream", name="exact").run(x)
    model = compile_model(DECODER, "--precision", precision)
    for chunks in [[], ["--stream", 1], ["--stream", 4]]:
        error = np.linalg.norm(model.run(x, *chunks) - exact) / np.linalg.norm(exact)
        assert ROUNDOFF[precision] / 20 < error < 2 * ROUNDOFF[precision]


def test_sliding_filters_and_blocks_of_queries_read_16_bits(nnc, monkeypatch):
    monkeypatch.setenv("NNC_POISON", "1")
    source = """
        input x: rnn(20)
        h = x -> dense(20) -> conv1d(20, 5, padding = same, groups = 20)
        output y = h -> attention(2) -> attention(2, causal = true)
    """
    path = nnc.write("mixer.nn", source)
    assert "sliding filter" in nnc("plan", path, "--precision", "bf16").stdout
    x = {"x": np.random.default_rng(0).normal(size=(1, 150, 20)).astype(np.float32)}
    exact = nnc.compile(path, name="exact").run(x)
    error = np.linalg.norm(nnc.compile(path, "--precision", "bf16").run(x) - exact)
    assert 0 < error / np.linalg.norm(exact) < 2 * ROUNDOFF["bf16"]


def test_what_is_narrow_and_what_keeps_its_digits(nnc, cuda):
    flags = ["--precision=bf16", "--target=cuda", "--emit=cuda", "-o", "kernels.cu"]
    dump = nnc(nnc.write("model.nn", DECODER), *flags, "--dump-ir=hoist").stdout
    declared = dict(re.findall(r"^(\w+ @\S+): (.*)", dump, re.MULTILINE))
    narrow = {name for name, rest in declared.items() if "in bf16" in rest}
    assert {name.split()[0] for name in narrow} == {"derived", "stream"}
    assert len([name for name in narrow if name.startswith("derived")]) == 13
    assert re.search(r"gelu\S* = multiply .* in bf16", dump)
    assert not re.search(r"(mixed\.add\S* = add|= reduce) .* in bf16", dump.split("stream_step")[0])


def test_a_token_takes_five_launches_a_layer_and_fills_the_device(nnc, cuda):
    source = nnc.write("model.nn", DECODER)
    flags = ["--device=cuda", "--arch=sm_90", "--precision=bf16", "--stream=1", "--batch=1"]
    plan = json.loads(nnc("plan", source, *flags, "--json", env={"NNC_NVRTC": "none"}).stdout)
    assert plan["launch_count"] == 2 * 5 + 1
    grids = [one["grid"] for one in plan["launches"] if "attention" in one["schedule"]]
    assert grids == [2 * 16] * 2  # for each head, as many ranges as the cache has tiles
