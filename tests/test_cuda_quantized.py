"""Products of bytes are exact in every CUDA schedule, and weights are read in their own bits."""

import json
import os
import re

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_graphs import normal, parse, save
from onnx_suite import execute
from test_packed_products import integers

from helpers import ARCH, ROOT

pytestmark = pytest.mark.usefixtures("cuda")


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def check(nnc, monkeypatch, model, x, y, arch, expected_rows):
    """Compiles for N = expected_rows, whatever the call has. Returns the launches' schedules."""
    if "NNC_REAL_GPU" in os.environ and int(arch[3:]) > int(ARCH[3:]):
        pytest.skip(f"the GPU is {ARCH}")
    monkeypatch.setenv("NNC_GPUSIM_ARCH", arch)
    monkeypatch.setattr("onnx_suite.ARCH", arch)
    path, flags = save(nnc, model), [f"--expect=N={expected_rows}"]
    np.testing.assert_array_equal(execute(nnc, path, {"x": x}, ["y"], "cuda", flags=flags)["y"], y)
    flags += [f"--arch={arch}", f"--size=N={expected_rows}", "--json"]
    launches = json.loads(nnc("plan", path, "--device=cuda", *flags).stdout)["launches"]
    assert [launch["spill_bytes"] for launch in launches] == [0] * len(launches)
    return "\n".join(launch["schedule"] for launch in launches)


@pytest.mark.parametrize(
    ("arch", "rows", "depth", "schedule"),
    [
        ("sm_90", 16384, 1039, "direct GEMM .* in int8 by wgmma and TMA"),
        slow("sm_80", 16384, 1039, "direct GEMM .* in int8$"),
        ("sm_80", 4096, 697, "implicit GEMM .* in int8$"),
        ("sm_75", 4096, 697, "implicit GEMM .* in int8 by dp4a"),
        slow("sm_90", 1, 1039, "row reduction .* in int8 by dp4a"),
    ],
)
def test_a_dense_layer(nnc, monkeypatch, arch, rows, depth, schedule):
    w, x = integers(np.int8, depth, 267), integers(np.uint8, min(rows, 131), depth)
    w[:, 0], w[:, 1], x[0] = 127, -128, 255  # an odd sum past 2^24
    text = f"(uint8[N, {depth}] x) => (y) {{ y = MatMulInteger(x, w, three, zeros) }}"
    zeros = integers(np.int8, 267)
    model = parse(text, w=w, three=np.uint8(3), zeros=zeros)
    schedules = check(nnc, monkeypatch, model, x, (x - 3.0) @ (w - 1.0 * zeros), arch, rows)
    assert re.search(schedule, schedules.splitlines()[-1])  # with its epilogue


def convolve(x, filters, pads, strides=(1, 1), dilations=(1, 1)):
    padded = np.pad(x, [(0, 0), (0, 0), pads[::2], pads[1::2]])
    span = (np.array(filters.shape[2:]) - 1) * dilations + 1
    windows = np.lib.stride_tricks.sliding_window_view(padded, span, (2, 3))
    windows = windows[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]
    return np.einsum("nchwij,fcij->nfhw", windows, filters, optimize=True)


@pytest.mark.parametrize(
    ("arch", "schedule"),
    [
        slow("sm_90", "direct GEMM .* in int8 by wgmma$"),
        ("sm_80", "direct GEMM .* in int8$"),
        slow("sm_75", "implicit GEMM .* in int8 by dp4a"),
    ],
)
def test_convolutions(nnc, monkeypatch, arch, schedule):
    """The last result has its channels first, which puts the signed bytes on the left."""
    text = """(int8[N, 3, 11, 9] x) => (y) {
        a = QLinearConv<pads=[2, 1, 0, 1]>(x, one, centre, first, steps, zeros, big, zero, bias)
        b = QLinearConv<pads=[1, 1, 1, 1], strides=[2, 1]>(
            a, big, zero, second, step, none, big, ninety)
        y = ConvInteger<pads=[1, 0, 1, 1], dilations=[1, 2]>(b, third, ninety, middle) }"""
    x, bias = integers(np.int8, 3, 3, 11, 9), integers(np.int16, 80).astype(np.int32)
    first, second = integers(np.int8, 80, 3, 3, 3), integers(np.int8, 96, 80, 3, 3)
    third, steps = integers(np.uint8, 75, 96, 3, 2), 2.0 ** -(np.arange(80) % 3)
    scales = {"one": 1, "big": 256, "step": 2**-10, "steps": steps}
    model = parse(
        text,
        **{name: np.float32(scale) for name, scale in scales.items()},
        centre=np.int8(-9),
        zero=np.uint8(0),
        ninety=np.uint8(90),
        none=np.int8(0),
        middle=np.uint8(77),
        zeros=np.zeros(80, np.int8),
        bias=bias,
        first=first,
        second=second,
        third=third,
    )
    a = (convolve(x + 9.0, first, [2, 1, 0, 1]) + bias[:, None, None]) * steps[:, None, None]
    b = convolve(np.rint(a / 256).clip(0, 255), second, [1, 1, 1, 1], strides=(2, 1))
    y = convolve(np.rint(b / 1024).clip(-90, 165), third - 77.0, [1, 0, 1, 1], dilations=(1, 2))
    schedules = check(nnc, monkeypatch, model, x, y, arch, 4096)
    assert len(re.findall(schedule, schedules, re.MULTILINE)) >= 2


@pytest.mark.slow
@pytest.mark.parametrize(("form", "bits"), [("int8", 8), ("int4", 5.25)])
def test_a_token_reads_each_weight_once_in_its_own_bits(nnc, simulator, monkeypatch, form, bits):
    """One layer of SmolLM2-135M. Its embedding, which is also the head, has 8 bits in each form."""
    flags = ["-D", "layers=1", "-D", "vocabulary=200", "--quantize", form, "--stream", 1]
    flags += ["--input", nnc.write("tokens.npy", np.int32([[[5]]])), "--output", "y.npy"]
    monkeypatch.setenv("NNC_GPUSIM_REPORT", "report.json")
    nnc("run", ROOT / "models/llama.nn", "--device=cuda", f"--arch={ARCH}", *flags, device="cuda")
    launches = json.loads((nnc.folder / "report.json").read_text())["launches"]
    step = [launch for launch in launches if launch["name"].startswith("stream_step")]
    weights = 576 * (2 * 576 + 2 * 192 + 3 * 1536)
    least = weights * bits / 8 + 576 * 200
    read = sum(launch["global_loads"]["unique_bytes"] for launch in step)
    assert least <= read < 1.04 * least


@pytest.mark.parametrize(("kind", "depth"), [slow("INT8", 45), ("INT4", 75)])
def test_a_team_takes_several_columns_of_a_wide_matrix(nnc, kind, depth):
    text = f"""(float[1, {depth}] x) => (y) {{ h = Tanh(x)
        d = DequantizeLinear<axis=1, block_size=16>(w, scales) y = Gemm<transB=1>(h, d, bias) }}"""
    columns, x = 40_004, normal(1, depth)
    w = integers(np.int8, columns, depth + 1)[:, :depth] // (16 if kind == "INT4" else 1)
    scales, bias = normal(columns, -(-depth // 16)), normal(columns)
    model = parse(text, opset=21, scales=scales, bias=bias)
    stored = w.astype(helper.tensor_dtype_to_np_dtype(getattr(TensorProto, kind)))
    model.graph.initializer.append(numpy_helper.from_array(stored, "w"))
    path, expected = save(nnc, model), np.tanh(x) @ (w * scales.repeat(16, 1)[:, :depth]).T + bias
    y = execute(nnc, path, {"x": x}, ["y"], "cuda")["y"]
    np.testing.assert_allclose(y, expected, rtol=0, atol=1e-6 * np.abs(expected).max())
    source = nnc(path, "--emit=cuda").stdout
    assert re.search(rf"matrix-vector by \d+ ×[24] with {kind.lower()} weights", source)
