"""Attention that a file writes out is fused, and keeps its meaning."""

import json
import re

import numpy as np
import pytest
from interpreter import Interpreter
from onnx_graphs import evaluate, normal, parse, save
from onnx_suite import execute, interpret
from safetensors.numpy import load_file

CONSTANTS = {
    "zero": np.float32(0),
    "root": np.float32(0.6),
    "cap": np.float32(1.5),
    "lowest": np.finfo(np.float32).min,
    "mild": np.float32(-3),
    "never": np.float32(-np.inf),
    "first": 0,
    "next": 1,
    "second": 2,
    "reach": 3,
    "at0": [0],
    "at1": [1],
    "at2": [2],
    "at12": [1, 2],
    "at01": [0, 1],
    "twice": [1, 1, 2, 1, 1],
    "heads": [0, 4, -1, 8],
    "stored": np.float32([0.6]),
    "gain": normal(4, 1, 1),
    "triangle": np.tri(64, dtype=bool),
}
# `keys` and `values` are k and v with each head repeated, `past` and `padding` are true where a
# query sees a key, and `s` holds the plain scores.
PRELUDE = """
    k5 = Unsqueeze(k, at2) k6 = Expand(k5, twice) keys = Reshape(k6, heads)
    v5 = Unsqueeze(v, at2) v6 = Expand(v5, twice) values = Reshape(v6, heads)
    turned = Transpose<perm=[0, 1, 3, 2]>(keys) s = MatMul(q, turned)
    shape = Shape(q) length = Gather(shape, second) j = Range(first, length, next)
    i = Unsqueeze(j, at1) past = LessOrEqual(j, i) padding = Unsqueeze(present, at12)
    both = And(past, padding) square = Shape(past)
"""
MIX = "w = Softmax(x) y = MatMul(w, values)"
SAFE_MIX = "w = Softmax(x) nan = IsNaN(w) safe = Where(nan, zero, w) y = MatMul(safe, values)"

# Each is the graph, and which of the operands after the matrices it needs.
FORMS = {
    "no mask": (f"x = Div(s, root) {MIX}", ""),
    "scaled queries and keys": (
        f"a = Mul(q, root) b = Mul(turned, root) x = MatMul(a, b) {SAFE_MIX}",
        "",
    ),
    "a stored scale on the keys": (f"b = Mul(turned, stored) x = MatMul(q, b) {MIX}", ""),
    "a learned scale after the mask": (
        f"m = Where(padding, zero, mild) a = Add(m, s) x = Mul(gain, a) {MIX}",
        "bias",
    ),
    "causal": (f"m = Where(past, zero, lowest) x = Add(s, m) {MIX}", "end"),
    "causal by a triangle": (
        f"f = Expand(never, square) u = Trilu(f, next) x = Add(s, u) {MIX}",
        "end",
    ),
    "causal by a stored table": (
        f"m = Slice(triangle, origin, square, at01) a = Mul(s, root) x = Where(m, a, lowest) {MIX}",
        "end",
    ),
    "a window": (
        f"""d = Sub(i, j) near = Less(d, reach) m = And(past, near) hidden = Not(m)
            x = Where(hidden, never, s) {MIX}""",
        "first end",
    ),
    "a mask too mild to skip": (f"m = Where(past, zero, mild) x = Add(s, m) {MIX}", "bias"),
    "a blank row is NaN": (f"m = Where(both, zero, never) x = Add(s, m) {MIX}", "end bias"),
    "a blank row is zero": (f"m = Where(both, zero, never) x = Add(s, m) {SAFE_MIX}", "end bias"),
    "a blank row is uniform": (f"x = Where(both, s, lowest) {MIX}", "end scored bias"),
    "the first row is blank": (f"m = Less(j, i) x = Where(m, s, never) {MIX}", "end"),
    "the first row is uniform": (
        f"m = Less(j, i) x = Where(m, s, lowest) {MIX}",
        "end scored bias",
    ),
    "weights that are dropped": (
        """x = Where(padding, s, lowest) w = Softmax(x) kept = Where(padding, w, zero)
           weighed = Mul(kept, gain) y = MatMul(weighed, values)""",
        "scored bias factor",
    ),
    "heads within the batch": (
        """flat = Concat<axis=0>(rest, square) rows = Shape<start=2>(q)
           matrix = Concat<axis=0>(rest, rows)
           q3 = Reshape(q, matrix) k3 = Reshape(keys, matrix) v3 = Reshape(values, matrix)
           t3 = Transpose<perm=[0, 2, 1]>(k3) s3 = MatMul(q3, t3) whole = Shape(s)
           s4 = Reshape(s3, whole) m = Where(both, zero, never) a = Add(s4, m) x = Reshape(a, flat)
           w = Softmax(x) y = MatMul(w, v3)""",
        "end bias",
    ),
    "einsum": (
        """a = Einsum<equation="bhkd,bhqd->bhqk">(keys, q) x = Where(past, a, never) w = Softmax(x)
           y = Einsum<equation="bhkd,bhqk->bqhd">(values, w)""",
        "end",
    ),
    "the operator with a causal mask": ("y = Attention(q, k, v, past)", "end"),
}
NEUTRAL = {"first": "i32(0)", "end": "i32(2147483647)", "scored": "bool(1)"}
NEUTRAL |= {"bias": "f32(0)", "factor": "f32(1)"}


def build(body, outputs="y", length="T"):
    inputs = "float[N, 4, T, 8] q, float[N, 2, T, 8] k, float[N, 2, T, 8] v, bool[N, T] present"
    text = f"({inputs.replace('T', length)}) => ({outputs}) {{ {PRELUDE} {body} }}"
    return parse(text, opset=23, origin=[0, 0], rest=[-1], **CONSTANTS)


def data(length):
    """The second sample is padded at its start, and the third is all padding."""
    present = np.arange(length) >= np.array([[0], [length // 2], [length]])
    matrices = {"q": normal(3, 4, length, 8), "k": normal(3, 2, length, 8)}
    return matrices | {"v": normal(3, 2, length, 8, seed=1), "present": present}


def expect(model, inputs):
    with np.errstate(all="ignore"):
        return evaluate(model, inputs)


def fused(nnc, path):
    """The operands and the shape of each attention."""
    dump = nnc(path, "--emit", "ir", "--no-stream").stdout
    found = re.findall(r"= attend (.*) scale \S+ yield mix : f32\[(.*)\]", dump)
    return [(operands.split(", "), shape) for operands, shape in found]


@pytest.mark.parametrize("form", FORMS)
def test_written_out_attention_is_fused_and_means_the_same(nnc, form):
    body, needed = FORMS[form]
    model, inputs = build(body), data(7)
    path = save(nnc, model)
    ((operands, shape),) = fused(nnc, path)
    assert shape.endswith(", 2, t_size, 8"), "the repeated heads are groups"
    pairs = zip(NEUTRAL.items(), operands[3:], strict=True)
    assert [name for (name, neutral), given in pairs if given != neutral] == needed.split()
    actual = interpret(nnc, path, inputs)["y"]
    np.testing.assert_allclose(actual, expect(model, inputs)["y"], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("length", [1, 6, 20])
def test_fixed_lengths_mean_the_same(nnc, length):
    """Short masks are folded into tables, and axes of one step vanish from the indices."""
    inputs = data(length)
    for form, (body, _) in FORMS.items():
        model = build(body, length=str(length))
        actual, expected = interpret(nnc, save(nnc, model), inputs), expect(model, inputs)
        np.testing.assert_allclose(actual["y"], expected["y"], rtol=1e-5, atol=1e-5, err_msg=form)


def test_blank_rows_on_the_back_ends(nnc, device):
    model = build(
        """m = Where(both, zero, never) x = Add(s, m) w = Softmax(x) spoiled = MatMul(w, values)
           s2 = MatMul(q, turned) x2 = Add(s2, m) w2 = Softmax(x2) nan = IsNaN(w2)
           safe = Where(nan, zero, w2) cleared = MatMul(safe, values)
           s3 = MatMul(q, turned) m3 = Where(both, zero, lowest) x3 = Add(s3, m3) w3 = Softmax(x3)
           uniform = MatMul(w3, values)""",
        "spoiled, cleared, uniform",
    )
    inputs = data(70)
    expected, path = expect(model, inputs), save(nnc, model)
    assert len(fused(nnc, path)) >= 2 and np.isnan(expected["spoiled"][1, :, :35]).all()
    for name, actual in execute(nnc, path, inputs, expected, device).items():
        np.testing.assert_allclose(actual, expected[name], rtol=1e-5, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        (f"x = Mul(s, root) {MIX}", "y, w"),
        (f"x = Mul(s, root) {MIX}", "y, x"),
        (f"x = Tanh(s) {MIX}", "y"),
        ("w = Softmax<axis=2>(s) y = MatMul(w, values)", "y"),
        (
            """x = Where(padding, s, never) w = Softmax(x) kept = Where(padding, w, zero)
               y = MatMul(kept, values)""",
            "y",
        ),
    ],
    ids=["weights read", "scores read", "capped", "over the queries", "NaN that is dropped"],
)
def test_what_is_left_alone(nnc, body, outputs):
    assert not fused(nnc, save(nnc, build(body, outputs)))


@pytest.mark.parametrize("mode", range(4))
def test_the_operator_caps_before_it_masks(nnc, mode):
    body = f"""y, pk, pv, inner = Attention<softcap=1.5, scale=0.6, qk_matmul_output_mode={mode}>(
                   q, k, v, both)"""
    spelled = f"""t0 = Mul(s, root) a = Div(t0, cap) b = Tanh(a) t1 = Mul(b, cap)
        t2 = Where(both, t1, never) x = Identity(t2) {SAFE_MIX} t3 = Identity(safe)
        inner = Identity(t{mode})"""
    inputs = data(5)
    actual = interpret(nnc, save(nnc, build(body, "y, inner")), inputs)
    for name, array in expect(build(spelled, "y, inner"), inputs).items():
        np.testing.assert_allclose(actual[name], array, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("form", ["a blank row is uniform", "a blank row is NaN"])
def test_the_workspace_is_linear_in_the_length(nnc, device, form):
    path = save(nnc, build(FORMS[form][0]))

    def workspace(steps):
        plan = nnc("plan", path, "--device", device, f"--size=t_size={steps}", "--json")
        return json.loads(plan.stdout)["workspace_bytes"]

    assert workspace(20_000) <= 21 * workspace(1000)


@pytest.mark.slow_on_cuda
def test_an_imported_layer_trains_through_fused_attention(nnc, device):
    text = f"""(float[N, T, 8] tokens) => (out) {{
        wide = Unsqueeze(tokens, at1) q = MatMul(wide, wq) k = MatMul(wide, wk) v = MatMul(wide, wv)
        lead = Gather<axis=2>(tokens, first) present = Greater(lead, zero) {PRELUDE}
        a = Mul(s, root) m = Where(both, zero, lowest) x = Add(a, m) {MIX}
        out = ReduceSum<keepdims=0>(y, at1) }}"""
    weights = {"wq": normal(4, 8, 8), "wk": normal(2, 8, 8), "wv": normal(2, 8, 8, seed=1)}
    save(nnc, parse(text, **CONSTANTS, **{name: array / 3 for name, array in weights.items()}))
    model = nnc.write(
        "tuned.nn",
        """input x: rnn(8)
        target t: rnn(8)
        output y = x -> onnx("model.onnx")
        train mse(y, t) with sgd(0.5)""",
    )
    assert "yield key_gradient" in nnc(model, "--emit", "ir").stdout
    samples = {"x": normal(4, 9, 8), "t": normal(4, 9, 8, seed=1)}
    files = [f"{name}={nnc.write(f'{name}.npy', array)}" for name, array in samples.items()]
    options = ["--epochs", "2", "--batch", "4", "-o", "tuned.safetensors", "--device", device]
    nnc("train", model, "--data", *files, *options, device=device)
    with Interpreter(model) as machine:
        expected = machine.train(samples, epochs=2, batch=4)
    trained = load_file(nnc.folder / "tuned.safetensors")
    for name in weights:
        np.testing.assert_allclose(trained[f"y.{name}"], expected[f"y.{name}"], atol=1e-5)
