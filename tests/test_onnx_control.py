"""If, Loop, Scan and sequences, and the slices and choices that the call decides."""

import numpy as np
import pytest
from onnx_graphs import agree, normal, parse, save
from onnx_suite import Refused, execute, interpret

WEIGHTS = {"w": normal(3, 4), "u": normal(4, 4) / 2}
CELL = "a = MatMul(s, w) b = MatMul(h, u) c = Add(a, b) next = Tanh(c) out = Neg(next)"


def cell_steps(x, h):
    states = []
    for step in x:
        h = np.tanh(step @ WEIGHTS["w"] + h @ WEIGHTS["u"])
        states.append(h)
    return np.array(states)


def test_a_loop_over_a_run_time_length_is_a_recurrence(nnc, device):
    # As Keras writes it: with a counter, and a condition besides the number of turns.
    text = f"""(float[T, N, 3] x, float[N, 4] first) => (last, y) {{
        shape = Shape(x) turns = Gather(shape, zero) start = Less(zero, turns)
        count, last, y = Loop<body = body (i, go, k, h) => (on, k2, next, out) {{
            s = Gather(x, k) {CELL} k2 = Add(k, one) on = Less(k2, turns)
        }}>(turns, start, zero, first) }}"""
    inputs = {"x": normal(6, 2, 3), "first": normal(2, 4)}
    states = cell_steps(*inputs.values())
    model = parse(text, zero=0, one=1, **WEIGHTS)
    agree(nnc, model, inputs, {"last": states[-1], "y": -states}, device)


def test_scan_along_any_axis_in_either_direction(nnc):
    text = f"""(float[N, T, 3] x, float[N, 4] first) => (last, y) {{
        last, y = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
            scan_output_axes=[-1], scan_output_directions=[1],
            body = body (h, s) => (next, out) {{ {CELL} }}>(first, x) }}"""
    x, first = normal(2, 5, 3), normal(2, 4)
    states = cell_steps(x.swapaxes(0, 1)[::-1], first)
    expected = {"last": states[-1], "y": np.moveaxis(-states[::-1], 0, -1)}
    agree(nnc, parse(text, **WEIGHTS), {"x": x, "first": first}, expected)


DOUBLING = """(float x) => (y) {
    go = Less(x, limit) y = Loop<body = body (i, c, v) => (on, next) {
        next = Add(v, v) on = Less(next, limit) }>(turns, go, x) }"""


def test_a_loop_that_the_data_ends(nnc):
    model = parse(DOUBLING, limit=np.float32(100), turns=5)
    for x, y in [(30, 120), (1, 32), (200, 200)]:
        agree(nnc, model, {"x": np.float32(x)}, {"y": np.float32(y)})

    endless = parse(DOUBLING, limit=np.float32(100), turns=2**63 - 1)
    assert execute(nnc, save(nnc, endless), {"x": np.float32(1)}, ["y"], "cpu")["y"] == 128
    with pytest.raises(Refused, match="passes 1024 turns"):
        execute(nnc, save(nnc, endless), {"x": np.float32(0)}, ["y"], "cpu")


def test_a_loop_that_fills_a_sequence_is_unrolled(nnc):
    text = """(float[3, N] x) => (y) { none = SequenceEmpty()
        all = Loop<body = body (i, go, list) => (on, longer) {
            row = Gather(x, i) e = Exp(row) longer = SequenceInsert(list, e, zero) on = Identity(go)
        }>(three, yes, none) y = ConcatFromSequence<axis=1, new_axis=1>(all) }"""
    x = normal(3, 2)
    agree(nnc, parse(text, three=3, zero=0, yes=True), {"x": x}, {"y": np.exp(x[::-1].T)})


def test_only_the_chosen_branch_reports_bad_data(nnc):
    text = """(bool c, int64[2] i) => (y) {
        y = If<then_branch = a () => (t) { t = Gather(table, i) },
               else_branch = b () => (e) { e = Cast<to=1>(i) }>(c) }"""
    model = parse(text, table=np.float32([5, 6, 7]))
    agree(nnc, model, {"c": True, "i": [2, 0]}, {"y": [7, 5]})
    agree(nnc, model, {"c": False, "i": [9, 0]}, {"y": [9, 0]})
    with pytest.raises(Refused, match="at run time"):
        interpret(nnc, save(nnc, model), {"c": True, "i": [9, 0]})


def test_squeezing_an_axis_if_it_is_single(nnc):
    text = """(float[N, 2] x) => (y) { n = Shape<end=1>(x) c = Equal(n, one)
        y = If<then_branch = a () => (t) { t = Squeeze(x, zero) },
               else_branch = b () => (e) { e = Identity(x) }>(c) }"""
    model = parse(text, one=[1], zero=[0])
    agree(nnc, model, {"x": normal(3, 2)})
    with pytest.raises(Refused, match="at run time"):
        interpret(nnc, save(nnc, model), {"x": normal(1, 2)})


def test_causes_inside_bodies_are_listed(nnc):
    text = """(float[2] x) => (y) { c = own.Magic(x)
        y = If<then_branch = a () => (t) { t = Det(x) },
               else_branch = b () => (e) { e = Relu<shiny=1>(x) }>(c) }"""
    message = nnc.error("check", save(nnc, parse(text)))
    assert all(part in message for part in ["own.Magic", "operator Det", "'shiny'"])


def test_a_sequence_is_no_output(nnc):
    model = parse("(float[2] x) => (y) { y = SequenceConstruct(x, x) }")
    assert "a call gives only tensors" in nnc.error("check", save(nnc, model))


def test_a_slice_at_a_place_that_the_call_gives(nnc):
    text = """(float[N, W] x, int64[1] i) => (y) { a = Mul(i, two) j = Add(i, one) b = Mul(j, two)
        starts = Concat<axis=0>(one, a) ends = Concat<axis=0>(far, b)
        y = Slice(x, starts, ends) }"""
    model, x = parse(text, one=[1], two=[2], far=[2**63 - 1]), normal(3, 7)
    for i in [0, 2, -2]:
        agree(nnc, model, {"x": x, "i": np.array([i])})
    for i in [3, -1, -4]:
        with pytest.raises(Refused, match="at run time"):
            interpret(nnc, save(nnc, model), {"x": x, "i": [i]})


def test_top_k_keeps_equals_in_order(nnc, device):
    text = "(float[N, W, 2] x) => (y, i) { y, i = TopK<axis=1>(x, k) }"
    x = np.round(normal(3, 40, 2) * 2)
    x[0, 3:, 0], x[1, 7, 1] = -np.inf, np.inf
    order = np.argsort(-x, axis=1, kind="stable")[:, :9]
    expected = {"y": np.take_along_axis(x, order, 1), "i": order}
    agree(nnc, parse(text, k=[9]), {"x": x}, expected, device)


def test_random_numbers_have_their_distributions(nnc, device):
    text = """(float[N, 3] x) => (u, n, b, m) { u = RandomUniformLike<low=2.0, high=4.0>(x)
        n = RandomNormalLike<mean=1.0, scale=3.0>(x) b = Bernoulli(x) l = Log(x)
        m = Multinomial(l) }"""
    chances = [0.1, 0.3, 0.6]
    x = np.float32([chances] * 2000)
    u, n, b, m = execute(nnc, save(nnc, parse(text)), {"x": x}, "unbm", device).values()
    assert u.min() >= 2 and u.max() < 4 and abs(u.mean() - 3) < 0.04
    assert abs(n.mean() - 1) < 0.2 and abs(n.std() - 3) < 0.15
    assert abs(np.corrcoef(u.ravel(), n.ravel())[0, 1]) < 0.06
    np.testing.assert_allclose(b.mean(0), chances, atol=0.05)
    np.testing.assert_allclose(np.bincount(m.ravel()) / len(x), chances, atol=0.05)
