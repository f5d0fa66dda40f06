"""Quantized weights stay in their bits, and products of two quantized values are exact."""

import platform
import re

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_graphs import evaluate, normal, parse, save
from onnx_suite import execute

import nnc as library


def integers(kind, *shape):
    limits = np.iinfo(kind)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, kind, endpoint=True)


def check(nnc, model, inputs, device, *flags, expected=None, tolerance=0):
    expected = expected or evaluate(model, inputs)
    actual = execute(nnc, save(nnc, model), inputs, expected, device, flags=flags)
    for name, array in expected.items():
        limit = tolerance * np.abs(array).max()
        np.testing.assert_allclose(actual[name], array, rtol=0, atol=limit, err_msg=name)


def schedules(nnc, model, *flags):
    """The comment of each function for the CPU, which names its schedule."""
    nnc(save(nnc, model), "--target", "cpu", "--emit", "c", "-o", "kernels.c", *flags)
    text = (nnc.folder / "kernels.c").read_text()
    return "\n".join(re.findall(r"^// .*(?=\nNNC_HIDDEN void)", text, re.MULTILINE))


def integer_products(largest=128):
    text = """(uint8[N, 701] x, int8[2, 5, H, 6] image, uint8[1, 16, 3, 3] wide) => (y, z, g) {
        y = MatMulInteger(x, w, three)
        z = ConvInteger<pads=[1, 2, 1, 0], strides=[2, 1]>(image, k, centre, middle)
        g = ConvInteger<group=2>(wide, grouped) }"""
    w, x = integers(np.int8, 701, 75), integers(np.uint8, 103, 701)
    w[:, 0], w[:, 1], x[0] = 127, -128, 255  # where sums of two products in 16 bits saturate
    weights = {
        "w": w,
        "k": integers(np.uint8, 9, 5, 3, 3),
        "grouped": integers(np.int8, 20, 8, 2, 2),
    }
    if largest < 128:
        weights = {name: (each // 2).astype(each.dtype) for name, each in weights.items()}
        weights["w"][:, 0], weights["k"] = largest, weights["k"] + 13
    model = parse(text, three=np.uint8(3), centre=np.int8(-9), middle=np.uint8(77), **weights)
    images = {"image": integers(np.int8, 2, 5, 7, 6), "wide": integers(np.uint8, 1, 16, 3, 3)}
    return model, {"x": x, **images}


def test_integer_products_are_exact(nnc, device):
    model, inputs = integer_products()
    check(nnc, model, inputs | {"x": inputs["x"][: 3 if device == "cuda" else None]}, device)
    assert schedules(nnc, model, "--cpu", "portable").count("integer product") == 3


@pytest.mark.parametrize(
    ("kernel", "largest"),
    [
        ("amx_int8", 128),
        ("quads", 64),
        *(
            pytest.param(kernel, 128, marks=pytest.mark.slow)
            for kernel in ["avx512_vnni", "avx_vnni", "usdot", "udot", "split", "pairs"]
        ),
    ],
)
def test_an_integer_kernel_through_its_stand_in(nnc, kernel, largest, monkeypatch):
    monkeypatch.setenv("NNC_STAND_IN", kernel)
    model, inputs = integer_products(largest)
    # The last has too few rows for tiles.
    assert schedules(nnc, model).count(f"product by {kernel}") == 3 - (kernel == "amx_int8")
    check(nnc, model, inputs, "cpu")


@pytest.mark.parametrize("largest", [64, 65])
def test_weights_at_the_edge_of_saturation(nnc, largest):
    check(nnc, *integer_products(largest), "cpu")


@pytest.mark.parametrize("kernel", ["", pytest.param("amx_int8", marks=pytest.mark.slow)])
def test_any_rows_with_any_share_of_large_bytes(nnc, kernel, monkeypatch):
    """Neighbours that add up to 257 saturate AVX2's instruction for bytes, and 256 just fit."""
    monkeypatch.setenv("NNC_STAND_IN", kernel)
    monkeypatch.setenv("NNC_POISON", "1")
    w = integers(np.int8, 604, 70)
    w[:, 0], w[:, 69] = 127, -128
    model = parse("(uint8[N, 604] x) => (y) { y = MatMulInteger(x, w) }", w=w)
    random = np.random.default_rng(0)
    with library.load(nnc.compile(save(nnc, model)).library, device="cpu") as compiled:
        for rows in 1, 2, 15, 16, 17, 31, 32, 33, 49, 100, 207:
            for share in 0, 0.002, 0.03, 0.06, 0.08, 1:
                first = random.integers(2, 256, (rows, 302))
                second = 256 - first + (random.random(first.shape) < share)
                x = np.stack([first, second], -1).reshape(rows, -1)
                np.testing.assert_array_equal(compiled(x.astype(np.uint8)), x @ w)


@pytest.mark.parametrize("kernel", ["", "split"])
def test_any_share_of_bytes_too_large_for_two_words(nnc, kernel, monkeypatch):
    """AVX2's kernel adds the like halves of two words in 16 bits, where 256 just fit."""
    monkeypatch.setenv("NNC_STAND_IN", kernel)
    monkeypatch.setenv("NNC_POISON", "1")
    w = integers(np.int8, 1064, 70)
    w[:, 0], w[:, 69] = 127, -128
    model = parse("(uint8[N, 1064] x) => (y) { y = MatMulInteger(x, w) }", w=w)
    random = np.random.default_rng(0)
    with library.load(nnc.compile(save(nnc, model)).library, device="cpu") as compiled:
        for rows in 1, 3, 4, 9, 103:
            for share in 0, 0.001, 0.004, 0.008, 0.02, 1:
                halves = random.multinomial(256, [0.25] * 4, (rows, 133, 2))
                halves += random.random(halves.shape) < share
                halves[random.random(halves.shape) < share / 2] = 255
                x = halves.reshape(rows, 133, 2, 2, 2).swapaxes(2, 3).reshape(rows, -1)
                np.testing.assert_array_equal(compiled(x.astype(np.uint8)), x @ w)


def test_pairs_of_quantize_and_dequantize_make_integer_products(nnc, device):
    text = """(float[N, 4, 5, 5] x) => (y) {
        q = QuantizeLinear(x, step, zero) d = DequantizeLinear(q, step, zero)
        filters = DequantizeLinear<axis=0>(k, scales) y = Conv<pads=[1, 1, 1, 1]>(d, filters) }"""
    constants = {"step": np.float32(1 / 32), "zero": np.int8(-20), "scales": normal(12)}
    model = parse(text, opset=21, k=integers(np.int8, 12, 4, 3, 3), **constants)
    check(nnc, model, {"x": 3 * normal(2, 4, 5, 5)}, device, tolerance=1e-6)
    assert "integer product" in schedules(nnc, model)


def widened_products():
    text = """(float[N, 200] x, float[1, 5, 4, 4] image, int64[N] tokens) => (a, b, c, d, e) {
        bytes = DequantizeLinear(w, by_column, zeros) a = MatMul(x, bytes)
        nibbles = DequantizeLinear<axis=1, block_size=32>(table, by_block)
        b = Gemm<transB=1>(x, nibbles) c = Gather(nibbles, tokens)
        filters = DequantizeLinear(k, half) d = Conv<pads=[1, 1, 1, 1]>(image, filters)
        rows = Gather(w, tokens) e = DequantizeLinear(rows, half) }"""
    scales = {"by_column": normal(70), "by_block": normal(41, 7), "half": np.float32(0.5)}
    weights = {"w": integers(np.uint8, 200, 70), "k": integers(np.int8, 9, 5, 3, 3)}
    model = parse(text, opset=21, zeros=integers(np.uint8, 70), **weights, **scales)
    table = integers(np.int8, 41, 200) // 16
    model.graph.initializer.append(
        helper.make_tensor("table", TensorProto.INT4, table.shape, table.ravel())
    )
    return model


def widened_inputs(rows):
    tokens = np.arange(rows) * 13 % 41
    return {"x": normal(rows, 200) + 1, "image": normal(1, 5, 4, 4), "tokens": tokens}


@pytest.mark.parametrize("rows", [1, 109])
def test_weights_are_widened_in_the_kernels(nnc, device, rows):
    rows = min(rows, 20) if device == "cuda" else rows
    check(nnc, widened_products(), widened_inputs(rows), device, tolerance=3e-6)


def test_no_widened_weights_are_kept(nnc, device):
    path = save(nnc, widened_products())
    emit = ["--emit", "c" if device == "cpu" else "cuda", "-o", "kernels"]
    dump = nnc(path, "--target", device, "--dump-ir=hoist", *emit).stdout
    kept = re.findall(r"^derived \S+ (\w+)\[([\d, ]+)\]", dump, re.MULTILINE)
    counts = [(kind, np.prod([int(n) for n in shape.split(",")])) for kind, shape in kept]
    assert max(count for kind, count in counts if kind == "f32") == 41 * 7
    assert max(count for kind, count in counts if kind == "i32") == 200 * 18  # words
    assert [kind for kind, shape in kept if shape == "1, 41, 1, 7, 4, 1"] == ["i32"]  # tied
    plan = schedules(nnc, widened_products())
    assert plan.count("int8 weights") == 2 and plan.count("int4 weights") == 1


def test_matmul_with_blocks_of_four_bits(nnc, device):
    text = """(float[N, 48] x) => (y) {
        y = com.microsoft.MatMulNBits<K=48, N=20, bits=4, block_size=16>(x, w, scales, zeros) }"""
    w, zeros, scales = integers(np.uint8, 20, 3, 8), integers(np.uint8, 20, 2), normal(20, 3)
    digits, centres = (np.stack([a % 16, a // 16], -1).reshape(20, -1) * 1.0 for a in (w, zeros))
    weights = (digits - centres[:, :3].repeat(16, 1)) * scales.repeat(16, 1)
    model, x = parse(text, w=w, scales=scales, zeros=zeros), normal(1, 48)
    check(nnc, model, {"x": x}, device, expected={"y": x @ weights.T}, tolerance=3e-6)
    assert "int4 weights" in schedules(nnc, model)


ON_X86 = [pytest.mark.slow, pytest.mark.skipif(platform.machine() != "x86_64", reason="not x86")]


@pytest.mark.parametrize(
    "processors", ["portable", pytest.param("x86-64-v4,x86-64-v2", marks=ON_X86)]
)
def test_other_processors(nnc, processors):
    for largest in 64, 128:
        check(nnc, *integer_products(largest), "cpu", "--cpu", processors)
    for rows in 1, 15:
        inputs = widened_inputs(rows)
        check(nnc, widened_products(), inputs, "cpu", "--cpu", processors, tolerance=3e-6)
