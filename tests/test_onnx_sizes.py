"""Symbolic sizes that broadcast, become empty or choose a branch, held to ONNX Runtime."""

import numpy as np
import pytest
from onnx_graphs import agree, normal, parse, runtime, save
from onnx_suite import Refused, execute, interpret

END = 2**63 - 1


def match(nnc, model, *calls, device=None):
    run = runtime(model)
    for inputs in calls:
        agree(nnc, model, inputs, run(inputs), device, tolerance=2e-5)


def refusal(nnc, model, inputs):
    with pytest.raises(Refused) as raised:
        execute(nnc, save(nnc, model), inputs, ["y"], "cpu")
    return str(raised.value)


def pairs(*shapes):
    return [{"x": normal(*x), "z": normal(*z, seed=1)} for x, z in shapes]


# ---- Broadcasting ----


def test_either_of_two_symbolic_axes_may_be_single(nnc):
    model = parse("(float[A, B] x, float[C, D] z) => (y) { y = Sub(x, z) }")
    match(nnc, model, *pairs([(3, 4), (3, 4)], [(1, 4), (3, 1)], [(3, 1), (1, 1)]))
    (misfit,) = pairs([(2, 4), (3, 4)])
    assert "a_size must be 1 or max(" in refusal(nnc, model, misfit)


def test_a_symbolic_axis_stretches_to_a_fixed_one(nnc):
    model = parse("(float[A, B] x) => (y) { y = Mul(x, w) }", w=normal(3))
    match(nnc, model, {"x": normal(2, 1)}, {"x": normal(2, 3)})
    assert "must be 1 or 3" in refusal(nnc, model, {"x": normal(2, 4)})


def test_products_and_expand_broadcast_too(nnc):
    text = """(float[A, 2, 3] x, float[B, 3, 2] z) => (y, e) {
        y = MatMul(x, z) s = Shape<end=1>(z) t = Concat<axis=0>(s, ones) e = Expand(x, t) }"""
    calls = pairs(*([(a, 2, 3), (b, 3, 2)] for a, b in [(1, 4), (4, 1), (2, 2)]))
    match(nnc, parse(text, ones=[1, 1]), *calls)


def test_attention_stays_fused_under_a_mask_with_axes_of_its_own(nnc):
    text = """(float[N, T, 8] x, float[M, 1, U] z) => (y) { k = Transpose<perm=[0, 2, 1]>(x)
        s = MatMul(x, k) m = Add(s, z) p = Softmax(m) y = MatMul(p, x) }"""
    model = parse(text)
    match(nnc, model, *pairs([(2, 5, 8), (1, 1, 5)], [(2, 5, 8), (2, 1, 1)]))
    plan = nnc("plan", save(nnc, model), "--size", "m_size=1", "--size", "u_size=1")
    assert "attention" in plan.stdout


# ---- Empty axes ----


def test_a_slice_may_leave_nothing(nnc, device):
    text = """(float[N, T, 3] x) => (y, rest, total) { rest = Slice(x, two, end, one)
        p = MatMul(rest, w) total = ReduceSum(p, one) y = Concat<axis=1>(p, x) }"""
    model = parse(text, one=[1], two=[2], end=[END], w=normal(3, 3))
    match(nnc, model, *({"x": normal(2, steps, 3)} for steps in (1, 5)), device=device)


def test_a_cache_that_is_not_given_back_may_be_empty(nnc):
    text = """(float[N, P] x, float[N, T] z) => (y) {
        all = Concat<axis=1>(x, z) y = Slice(all, back, end, one) }"""
    model = parse(text, back=[-3], end=[END], one=[1])
    match(nnc, model, *pairs([(2, 0), (2, 2)]), device="cpu")


def test_a_recurrence_of_no_steps_ends_in_zeros(nnc, device):
    text = """(float[T, 2, 3] x) => (y, h) {
        rest = Slice(x, one, end) y, h = GRU<hidden_size=2>(rest, w, r) }"""
    model = parse(text, one=[1], end=[END], w=normal(1, 6, 3), r=normal(1, 6, 2))
    nothing = {"y": np.zeros((0, 1, 2, 2)), "h": np.zeros((1, 2, 2))}
    agree(nnc, model, {"x": normal(1, 2, 3)}, nothing, device)
    fixed = execute(
        nnc, save(nnc, model), {"x": normal(1, 2, 3)}, "yh", device, flags=["-D", "T=1"]
    )
    assert fixed["y"].shape == (0, 1, 2, 2) and not fixed["h"].any()


def test_a_scan_of_no_steps_keeps_its_first_values(nnc):
    text = """(float[T, 3] x, float[3] z) => (y, all) { rest = Slice(x, one, end)
        y, all = Scan<num_scan_inputs=1, body = g (h, s) => (n, o) {
            n = Add(h, s) o = Neg(n) }>(z, rest) }"""
    model, (single, long) = parse(text, one=[1], end=[END]), pairs([(1, 3), (3,)], [(4, 3), (3,)])
    agree(nnc, model, single, {"y": single["z"], "all": np.zeros((0, 3))})
    agree(nnc, model, long)


# ---- Squeeze ----

SQUEEZE_IF = """n = Shape<start=2>(x) c = Equal(n, one) s = If<
    then_branch = a () => (t) { t = Squeeze(x, two) },
    else_branch = b () => (e) { e = Identity(x) }>(c)"""


@pytest.mark.parametrize("squeeze", ["s = Squeeze(x)", SQUEEZE_IF], ids=["Squeeze", "If"])
@pytest.mark.parametrize("rest", ["(y) { %s y = Gemm(s, w) }", "(float[N, 3] y) { %s y = Neg(s) }"])
def test_the_rest_of_the_model_shows_that_an_axis_is_squeezed(nnc, squeeze, rest):
    model = parse(f"(float[N, 3, T] x) => {rest % squeeze}", one=[1], two=[2], w=normal(3, 2))
    agree(nnc, model, {"x": normal(2, 3, 1)})
    with pytest.raises(Refused):
        interpret(nnc, save(nnc, model), {"x": normal(2, 3, 4)})


# ---- Shapes and scales ----


def test_reshape_to_a_shape_that_is_data(nnc):
    model = parse("(float[A, 6] x, int64[3] shape) => (y) { y = Reshape(x, shape) }")
    shapes = [2, 3, 4], [0, -1, 2], [-1, 1, 1], [1, 0, 4]
    match(nnc, model, *({"x": normal(4, 6), "shape": np.int64(shape)} for shape in shapes))
    for shape in [5, 5, 1], [-1, 5, 1], [-1, -1, 1], [-2, 3, 4], [2**62, 4, 6]:
        assert "y" in refusal(nnc, model, {"x": normal(4, 6), "shape": np.int64(shape)})


def test_split_by_lengths_that_are_data(nnc):
    model = parse("(float[A] x, int64[2] parts) => (y, z) { y, z = Split(x, parts) }")
    match(nnc, model, *({"x": normal(5), "parts": np.int64([n, 5 - n])} for n in (0, 2)))


@pytest.mark.parametrize("scale", [0.7, 0.29, 1.15, 2**0.5, 1 / 3])
def test_resize_by_any_scale(nnc, scale):
    text = '(float[1, 1, 2, W] x) => (y) { y = Resize<mode="linear">(x, , scales) }'
    model = parse(text, scales=np.float32([1, 1, 1, scale]))
    match(nnc, model, *({"x": np.sin(np.float32([[[range(n)] * 2]]) / 9)} for n in (10, 20, 100)))


def test_resize_by_scales_or_sizes_that_are_data(nnc):
    text = """(float[1, 2, H, W] x, float[4] scales, int64[4] sizes) => (y, z) {
        y = Resize<mode="linear">(x, , scales) z = Resize(x, , , sizes) }"""
    model, x = parse(text), normal(1, 2, 5, 7)
    inputs = {"x": x, "scales": np.float32([1, 1, 0.6, 1.7]), "sizes": np.int64([1, 2, 9, 3])}
    match(nnc, model, inputs)
    assert "scale that is not above 0" in refusal(
        nnc, model, inputs | {"scales": -inputs["scales"]}
    )


@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
def test_antialiasing_a_picture_of_any_size(nnc, policy):
    text = f"""(float[1, 2, H, W] x) => (y) {{ y = Resize<mode="linear", antialias=1, axes=[2, 3],
        keep_aspect_ratio_policy="{policy}">(x, , , sizes) }}"""
    model = parse(text, sizes=[4, 4])
    for shape in (13, 9), (3, 7):
        agree(nnc, model, {"x": normal(1, 2, *shape)})


# ---- Branches ----


def test_the_sizes_need_suit_only_the_branch_that_is_taken(nnc, device):
    text = """(float[1, 2, T] x, bool go) => (y) { y = If<
        then_branch = a () => (t) { c = Conv(x, w) f = Gather<axis=2>(x, far) t = Add(c, f) },
        else_branch = b () => (e) { e = Reshape(x, shape) }>(go) }"""
    model = parse(text, w=normal(2, 2, 4), far=[5], shape=[1, 2, 2])
    long, short = ({"x": normal(1, 2, n), "go": np.array(n > 2)} for n in (7, 2))
    match(nnc, model, long, short, device=device)
    if device == "cpu":
        assert "branch cannot take" in refusal(nnc, model, short | {"go": np.array(True)})
        assert "branch cannot take" in refusal(nnc, model, long | {"go": np.array(False)})


def test_a_branch_on_the_sizes_leaves_nothing_to_find(nnc):
    text = """(float[T] x) => (y) { n = Shape(x) c = Less(n, four) y = If<
        then_branch = a () => (t) { m = Sub(four, n) p = Concat<axis=0>(zero, m) t = Pad(x, p) },
        else_branch = b () => (e) { e = Identity(x) }>(c) }"""
    model = parse(text, four=[4], zero=[0])
    match(nnc, model, *({"x": normal(n)} for n in (1, 4, 9)))
    assert "finds" not in nnc("check", save(nnc, model)).stdout
