"""What the backend suite leaves out: symbolic axes, older opsets and rarer attributes."""

import numpy as np
import pytest
from onnx_graphs import agree, evaluate, normal, parse, save
from onnx_suite import execute, interpret

END = np.iinfo(np.int64).max


# Each computes y from x, which is [N, 4, H, W].
SYMBOLIC = {
    "reshape by shape arithmetic": (
        """s = Shape(x) n = Gather(s, zero) h = Gather(s, two) w = Gather(s, three) a = Mul(h, w)
           u = Unsqueeze(n, first) v = Unsqueeze(a, first) t = Concat<axis=0>(u, rest, v)
           y = Reshape(x, t)""",
        {"zero": 0, "two": 2, "three": 3, "first": [0], "rest": [-1]},
    ),
    "expand as torch writes it": (
        """s = Shape(x) is_open = Equal(s, open) t = Where(is_open, one, s) e = Expand(b, t)
           y = Add(x, e)""",
        {"open": -1, "one": 1, "b": normal(4, 1, 1)},
    ),
    "slice of a table by a length": (
        "w = Shape<start=3>(x) p = Slice(table, zero, w) y = Add(x, p)",
        {"table": normal(32), "zero": [0]},
    ),
    "slices from either end": (
        "y = Slice(x, starts, ends, axes, steps)",
        {"starts": [-3, -1], "ends": [END, -END], "axes": [2, 3], "steps": [2, -3]},
    ),
    "halves": ("a, y = Split<axis=3, num_outputs=2>(x)", {}),
    "range as positions": (
        """s = Shape(x) w = Gather(s, last) r = Range(zero, w, one) f = Cast<to=1>(r)
           y = Mul(x, f)""",
        {"last": -1, "zero": 0, "one": 1},
    ),
    "a length as a number": (
        "n = Size(x) f = Cast<to=1>(n) r = Sqrt(f) y = Div(x, r)",
        {},
    ),
    "convolution and pooling": (
        """c = Conv<auto_pad="SAME_LOWER", strides=[2, 1], group=2>(x, w)
           y = MaxPool<kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1>(c)""",
        {"w": normal(6, 2, 3, 2)},
    ),
    "down, up and a skip": (
        """d = Conv<strides=[1, 2], pads=[0, 1, 0, 1]>(x, w) u = ConvTranspose<strides=[1, 2]>(d, w)
           s = Shape(x) c = Slice(u, zeros, s) y = Add(c, x)""",
        {"w": normal(4, 4, 1, 3), "zeros": [0, 0, 0, 0]},
    ),
    "reflection": ('y = Pad<mode="reflect">(x, pads)', {"pads": [0, 0, 2, 0, 0, 1, 1, 3]}),
    "padding to a multiple": (
        """s = Shape(x) n = Neg(s) m = Mod(n, multiples) pads = Concat<axis=0>(zeros, m)
           y = Pad<mode="reflect">(x, pads)""",
        {"multiples": [1, 1, 4, 5], "zeros": [0, 0, 0, 0]},
    ),
    "a scale that is no binary fraction": (
        "y = Resize(x, , scales)",
        {"scales": np.float32([1, 1, 1.3, 0.7])},
    ),
    "spectrum of a run-time length": (
        "u = Unsqueeze(x, last) y = DFT<axis=3, onesided=1>(u)",
        {"last": [-1]},
    ),
    "tile by a length": (
        "n = Shape<end=1>(x) t = Concat<axis=0>(ones, n) y = Tile(x, t)",
        {"ones": [1, 2, 1]},
    ),
    "einsum": ('y = Einsum<equation="ncij,ndij,d->ncj">(x, x, v)', {"v": normal(4)}),
    "running sum": ("y = CumSum<reverse=1>(x, axis)", {"axis": 2}),
    "branch on the rank": (
        """s = Shape(x) r = Size(s) c = Equal(r, four)
           y = If<then_branch = a () => (t) { t = Neg(x) },
                  else_branch = b () => (e) { e = Det(x) }>(c)""",
        {"four": 4},
    ),
}


@pytest.mark.parametrize("name", SYMBOLIC)
def test_symbolic_axes_stay_run_time_sizes(nnc, name):
    body, constants = SYMBOLIC[name]
    model = parse(f"(float[N, 4, H, W] x) => (y) {{ {body} }}", **constants)
    for shape in [(1, 4, 6, 8), (3, 4, 9, 7)]:
        agree(nnc, model, {"x": normal(*shape)})


def test_resizing_by_run_time_lengths(nnc):
    text = """(float[N, W] x) => (y, z) {
        s = Shape(x) f = Cast<to=1>(s) m = Mul(f, scales) l = Floor(m) t = Cast<to=7>(l)
        y = Resize<mode="linear">(x, , , t) z = Resize(x, , triple) }"""
    model = parse(text, scales=np.float32([1, 1.5]), triple=np.float32([1, 3]))
    for shape in [(1, 4), (2, 5)]:
        agree(nnc, model, {"x": normal(*shape)})


def test_softmax_before_opset_13_takes_the_later_axes_together(nnc):
    x = normal(2, 3, 4)
    expected = np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)
    model = parse("(float[2, 3, 4] x) => (y) { y = Softmax(x) }", opset=11)
    agree(nnc, model, {"x": x}, {"y": expected})


def test_gemm_takes_any_rank_in_opset_29(nnc):
    x, w, b = normal(2, 4, 3), normal(4, 5), normal(5)
    model = parse("(float[2, 4, 3] x) => (y) { y = Gemm<transA=1>(x, w, b) }", opset=29, w=w, b=b)
    agree(nnc, model, {"x": x}, {"y": x.swapaxes(1, 2) @ w + b})


def test_group_norm_scales_groups_in_opset_18(nnc):
    x, scale = normal(1, 4, 3), np.float32([2, 3])
    groups = x.reshape(2, 6)
    normalised = (groups - groups.mean(1)[:, None]) / np.sqrt(groups.var(1)[:, None] + 1e-5)
    text = "(float[1, 4, 3] x) => (y) { y = GroupNormalization<num_groups=2>(x, s, s) }"
    expected = (normalised + 1) * scale[:, None]
    agree(nnc, parse(text, s=scale), {"x": x}, {"y": expected.reshape(x.shape)})


def test_aligned_corners_are_the_corners(nnc):
    text = """(float[4] x) => (y) {
        y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , s) }"""
    agree(nnc, parse(text, s=np.float32([0.5])), {"x": np.float32([1, 2, 3, 4])}, {"y": [1, 4]})
    assert "no whole length" in nnc.error("check", save(nnc, parse(text, s=np.float32([0.6]))))


def test_zero_padding_is_not_folded_into_pooling(nnc, device):
    text = """(float[1, 1, 4] x) => (y) {
        p = Pad(x, pads) y = MaxPool<kernel_shape=[2], strides=[2]>(p) }"""
    path = save(nnc, parse(text, pads=[0, 0, 1, 0, 0, 1]))
    result = execute(nnc, path, {"x": np.float32([[[-1, -2, -3, -4]]])}, ["y"], device)
    assert result["y"].ravel().tolist() == [0, -2, 0]


@pytest.mark.parametrize("kind", ["double", "int32", "int64"])
def test_reductions_and_products_of_other_types(nnc, device, kind):
    text = f"""({kind}[20, 40] x) => (a, b, c, d, e, f, g) {{
        a = ReduceMax(x, rows) b = ReduceMin(x, columns) c = ReduceSum(x, rows)
        d = ReduceSum(x, columns) t = Transpose(x) e = MatMul(x, t) f = ArgMax(x)
        g = CumSum(x, axis) }}"""
    model = parse(text, rows=[0], columns=[1], axis=0)
    inputs = {"x": (normal(20, 40) * 99).astype(kind)}
    expected = evaluate(model, inputs)
    actual = execute(nnc, save(nnc, model), inputs, expected, device)
    for name, array in expected.items():
        np.testing.assert_allclose(actual[name], array, rtol=1e-10)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gru(x, w, r, b, resets_last):
    """The outputs for one sample, as the operator's specification has them."""
    h, outputs = np.zeros(r.shape[1]), []
    (rz, rr, rh), (bz, br, bh) = np.split(r, 3), np.split(b[len(r) :], 3)
    for xz, xr, xh in (np.split(w @ step + b[: len(r)], 3) for step in x):
        z, reset = sigmoid(xz + rz @ h + bz), sigmoid(xr + rr @ h + br)
        carried = reset * (rh @ h + bh) if resets_last else rh @ (reset * h) + bh
        h = (1 - z) * np.tanh(xh + carried) + z * h
        outputs.append(h)
    return np.array(outputs)


@pytest.mark.parametrize("resets_last", [0, 1])
def test_bidirectional_gru_with_lengths(nnc, device, resets_last):
    x, lengths = normal(5, 2, 3), np.int32([5, 3])
    w, r, b = normal(2, 12, 3), normal(2, 12, 4), normal(2, 24)
    text = f"""(float[T, N, 3] x, int32[N] n) => (y, h) {{
        y, h = GRU<direction="bidirectional", linear_before_reset={resets_last}>(x, w, r, b, n)
    }}"""
    path = save(nnc, parse(text, w=w, r=r, b=b))
    actual = execute(nnc, path, {"x": x, "n": lengths}, ["y", "h"], device)
    for sample, length in enumerate(lengths):
        for way, step in enumerate([1, -1]):
            states = gru(x[:length, sample][::step], w[way], r[way], b[way], resets_last)
            np.testing.assert_allclose(actual["y"][:length, way, sample], states[::step], atol=1e-5)
            np.testing.assert_allclose(actual["h"][way, sample], states[-1], atol=1e-5)
        assert not actual["y"][length:, :, sample].any()


@pytest.mark.parametrize("resets_last", [0, 1])
def test_a_fixed_batch_of_one_loops_inside_a_kernel(nnc, cuda, resets_last):
    x, w, r, b = normal(9, 1, 3), normal(1, 57, 3), normal(1, 57, 19) / 4, normal(1, 114)
    text = f"(float[9, 1, 3] x) => (y) {{ y = GRU<linear_before_reset={resets_last}>(x, w, r, b) }}"
    path = save(nnc, parse(text, w=w, r=r, b=b))
    assert "persistent" in nnc("plan", path, "--device=cuda", "--arch=sm_80").stdout
    actual = execute(nnc, path, {"x": x}, ["y"], "cuda")["y"]
    expected = gru(x[:, 0], w[0], r[0], b[0], resets_last)
    np.testing.assert_allclose(actual[:, 0, 0], expected, atol=1e-5)


def test_functions_are_inlined(nnc):
    function = """<domain: "own", opset_import: ["": 18]>
        leak <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    text = "(float[2] x) => (y) { t = own.leak<slope=0.5>(x) y = own.leak<slope=0.25>(t) }"
    agree(nnc, parse(text, functions=function), {"x": np.float32([-8, 3])}, {"y": [-1, 3]})


def test_narrow_integers_wrap_in_casts(nnc):
    model = parse("(int32[4] x) => (y, z) { y = Cast<to=2>(x) z = Cast<to=3>(y) }")
    agree(nnc, model, {"x": np.int32([-1, 127, 128, 300])})


def test_integer_powers_are_exact(nnc, device):
    x = np.array([3, -7, 2**62 + 1, 2, -1, 0, 5, 3037000499])
    n = np.array([39, 21, 1, 62, 101, 0, -1, 2])
    model = save(nnc, parse("(int64[8] x, int64[8] n) => (y) { y = Pow(x, n) }"))
    actual = nnc.compile(model, device=device).run({"x": x, "n": n})
    assert actual.tolist() == [int(a**b) for a, b in zip(x.tolist(), n.tolist(), strict=True)]


def test_an_empty_sequence_gives_zeros(nnc):
    text = "(float[3, 2, 3] x, int32[2] n) => (y, h) { y, h = GRU(x, w, r, , n, first) }"
    model = parse(text, w=normal(1, 12, 3), r=normal(1, 12, 4), first=normal(1, 2, 4))
    actual = interpret(nnc, save(nnc, model), {"x": normal(3, 2, 3), "n": [0, 2]})
    assert not actual["y"][:, 0, 0].any() and not actual["h"][0, 0].any()
    assert actual["h"][0, 1].all() and (actual["h"][0, 1] == actual["y"][1, 0, 1]).all()


def test_inverse_and_hyperbolic_functions_over_their_range(nnc, device):
    names = ["Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh"]
    body = " ".join(f"{name.lower()} = {name}(x)" for name in names)
    model = parse(f"(float[N] x) => ({', '.join(names).lower()}) {{ {body} }}")
    sizes = np.float32([0, 1e-20, 1e-4, 0.3, 0.999, 1, 1.001, 7, 89, 1e9, 1e30, np.inf, np.nan])
    inputs = {"x": np.concatenate([sizes, -sizes])}
    with np.errstate(all="ignore"):
        expected = evaluate(model, inputs)
    for name, array in execute(nnc, save(nnc, model), inputs, expected, device).items():
        np.testing.assert_allclose(array, expected[name], rtol=2e-6, err_msg=name)


def test_what_scikit_learn_puts_around_a_network(nnc):
    text = """(float[N, 2] x) => (label, p) {
        s = ai.onnx.ml.Scaler<offset=[1.0, 2.0], scale=[3.0]>(x) i = ArgMax<axis=1>(s)
        label = ai.onnx.ml.ArrayFeatureExtractor(classes, i)
        p = ai.onnx.ml.ZipMap<classlabels_int64s=[7, 9]>(s) }"""
    expected = {"label": [[7, 9]], "p": [[3, 0], [-3, 3]]}
    agree(nnc, parse(text, classes=[7, 9]), {"x": np.float32([[2, 2], [0, 3]])}, expected)


# Each has one of ONNX Runtime's operators on x, which is [N, T, 8], and then what it stands for.
FUSED = [
    ("FusedMatMul<transB=1, alpha=2.0>(x, x)",
     "t = Transpose<perm=[0, 2, 1]>(x) p = MatMul(x, t) y = Add(p, p)"),
    ("FastGelu(x, v)", 's = Add(x, v) y = Gelu<approximate="tanh">(s)'),
    ("SkipLayerNormalization<epsilon=0.1>(x, x, v, v, v)",
     "s = Sum(x, x, v) y = LayerNormalization<epsilon=0.1>(s, v, v)"),
    ("MultiHeadAttention<num_heads=2, scale=0.0>(x, x, x)",
     "y = Attention<q_num_heads=2, kv_num_heads=2>(x, x, x)"),
    ("GroupQueryAttention<num_heads=2, kv_num_heads=1>(x, , , , , last, last)",
     """q, k, u = Split<axis=2>(x, parts)
        y = Attention<q_num_heads=2, kv_num_heads=1, is_causal=1>(q, k, u)"""),
]  # fmt: skip


@pytest.mark.parametrize(("fused", "plain"), FUSED, ids=[fused[:9] for fused, _ in FUSED])
def test_fused_operators(nnc, fused, plain):
    constants = {"v": normal(8), "last": np.int32([2, 2]), "parts": [4, 2, 2]}
    model, twin = (
        parse(f"(float[N, T, 8] x) => (y) {{ {body} }}", opset=23, **constants)
        for body in [f"y = com.microsoft.{fused}", plain]
    )
    inputs = {"x": normal(2, 3, 8)}
    agree(nnc, model, inputs, evaluate(twin, inputs))
