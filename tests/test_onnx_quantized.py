"""Quantized models, and the integer types that the IR lacks."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_graphs import agree, normal, parse, save
from onnx_suite import Refused, interpret

import nnc as library


def integers(kind, *shape):
    limits = np.iinfo(kind)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, kind, endpoint=True)


def test_long_integer_products_are_exact(nnc, device):
    text = """(uint8[N, 701] x, uint8[1, 5, 4, 4] image) => (y, z) {
        y = MatMulInteger(x, w, , zero) z = ConvInteger<pads=[1, 1, 1, 1]>(image, k, centre) }"""
    w, x = integers(np.int8, 701, 3), integers(np.uint8, 2, 701)
    w[:, 0], x[0] = 127, 255  # an odd sum past 2^24
    constants = {"w": w, "zero": np.int8([-128, 0, 5]), "centre": np.uint8(9)}
    model = parse(text, k=integers(np.uint8, 6, 5, 3, 3), **constants)
    inputs = {"x": x, "image": integers(np.uint8, 1, 5, 4, 4)}
    agree(nnc, model, inputs, device=device, tolerance=0)


def test_the_library_holds_weights_in_their_own_bits(nnc):
    text = "(float[N, 1000] x) => (y) { d = DequantizeLinear(w, scale) y = MatMul(x, d) }"
    w = integers(np.int8, 1000, 1000)
    path = save(nnc, parse(text, w=w, scale=np.float32(0.5)))
    nnc(path, "-o", "model.so", "--target", "cpu")
    assert (nnc.folder / "model.so").stat().st_size < 1.4 * w.nbytes


def test_blocks_of_four_bits(nnc):
    text = """(float[1] x) => (y) {
        d = DequantizeLinear<axis=1, block_size=16>(w, scales) y = Mul(d, x) }"""
    w, scales = integers(np.int8, 7, 41) // 16, normal(7, 3)
    model = parse(text, opset=21, scales=scales)
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.INT4, w.shape, w.ravel()))
    agree(nnc, model, {"x": np.float32([1])}, {"y": w * scales.repeat(16, 1)[:, :41]})


def test_matmul_with_packed_weights(nnc):
    text = """(float[N, 40] x) => (y) {
        y = com.microsoft.MatMulNBits<K=40, N=12, bits=4, block_size=16>(x, w, scales, zeros) }"""
    w, zeros, scales = integers(np.uint8, 12, 3, 8), integers(np.uint8, 12, 2), normal(12, 3)
    digits, centres = (np.stack([a % 16, a // 16], -1).reshape(12, -1) * 1.0 for a in (w, zeros))
    weights = (digits - centres[:, :3].repeat(16, 1)) * scales.repeat(16, 1)
    x = normal(2, 40)
    model = parse(text, w=w, scales=scales, zeros=zeros)
    agree(nnc, model, {"x": x}, {"y": x @ weights[:, :40].T})


@pytest.mark.parametrize("kind", ["int8", "uint16", "int32"])
def test_bits_and_wrapping(nnc, kind):
    arithmetic = "" if kind == "int32" else "s = Sub(a, b) m = Mul(s, a) "
    text = f"""({kind}[N, 9] a, {kind}[9] b) => (p, q, r, n{", m" * bool(arithmetic)}) {{
        {arithmetic} p = BitwiseAnd(a, b) q = BitwiseOr(a, b) r = BitwiseXor(a, b)
        n = BitwiseNot(a) }}"""
    agree(nnc, parse(text), {"a": integers(kind, 4, 9), "b": integers(kind, 9)}, tolerance=0)


def test_a_uint64_that_is_not_held_is_reported(nnc):
    path = save(nnc, parse("(uint64[1] a, uint64[1] b) => (y) { y = Sub(a, b) }"))
    with pytest.raises(Refused, match="at run time"):
        interpret(nnc, path, {"a": [1], "b": [2]})


@pytest.mark.parametrize("beside", [False, True])
def test_a_float16_file_keeps_its_size(nnc, beside, monkeypatch):
    if beside:
        monkeypatch.setenv("NNC_MOST_EMBEDDED_BYTES", "1000")
    w = np.resize(np.arange(1 << 16, dtype=np.uint16).view(np.float16), (500, 1000))
    w[np.isnan(w)] = 0
    b = (normal(100000).view(np.uint32) & 0xFFFF0000).view(np.float32)  # which bf16 holds
    text = """(int64[N] i) => (y, z, u) { y = Gather(w, i) z = Gather(b, i) u = Gather(c, i) }"""
    weights = {"w": w, "b": b, "c": normal(500)}
    nnc(save(nnc, parse(text, **weights)), "-o", "model.so", "--target", "cpu")
    size = (nnc.folder / ("model.weights" if beside else "model.so")).stat().st_size
    assert size < w.nbytes + b.nbytes / 2 + (3000 if beside else 100000)
    with library.load(nnc.folder / "model.so", device="cpu") as model:
        for name, array in weights.items():
            assert model.get(name).tobytes() == array.astype(np.float32).tobytes()
