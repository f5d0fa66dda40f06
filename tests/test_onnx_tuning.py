"""Which of an ONNX model's stored tensors train."""

import re

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx_graphs import normal, parse, save
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

SOURCE = """
    input x: ff(3)
    target t: ff(3)
    output y = x -> onnx("part.onnx"{options})
    train mse(y, t) with {optimizer}
"""
ONES, ZEROS = np.ones(3, np.float32), np.zeros(3, np.float32)
TENSORS = {
    **{name: normal(3, 3, seed=i) for i, name in enumerate(["w", "v", "fc.weight_v"])},
    **{name: normal(3, seed=i) for i, name in enumerate(["b", "g", "mean", "std", "val_3"])},
    **{"ones": ONES, "norm.gain": ONES, "norm.shift": ZEROS, "val_1": ONES},
    **{"val_2": np.float32([0.5]), "heat": np.float32(2), "mask": np.float32([0, 0, -np.inf])},
    **{"scales": np.float32([1, 1]), "precise": normal(3, 3).astype(np.float64)},
}
DATA = {"x": normal(4, 3), "t": normal(4, 3, seed=1)}


def part(body, producer="", constants=()):
    """The tensors named in `constants` become Constant nodes."""
    model = parse(f"(float[N, 3] x) => (y) {{ {body.replace('.', '__')} }}")
    model.producer_name = producer
    for node in model.graph.node:
        node.input[:] = [name.replace("__", ".") for name in node.input]
    for name in dict.fromkeys(name for node in model.graph.node for name in node.input):
        tensor = numpy_helper.from_array(np.asarray(TENSORS.get(name, 0)), name)
        if name in constants:
            model.graph.node.insert(0, helper.make_node("Constant", [], [name], value=tensor))
        elif name in TENSORS:
            model.graph.initializer.append(tensor)
    return model


def source(nnc, model, options="", optimizer="sgd(0.1)"):
    save(nnc, model, "part.onnx")
    return nnc.write("m.nn", SOURCE.format(options=options, optimizer=optimizer))


def learned(nnc, model, options=""):
    table = nnc("check", source(nnc, model, options)).stdout
    return set(re.findall(r"^learned +y\.(\S+)", table, re.MULTILINE))


@pytest.mark.parametrize(
    ("body", "names"),
    [
        ("y = Gemm(x, w, b)", "w b"),
        ("u = Transpose(w) p = MatMul(x, u) y = Add(b, p)", "w b"),
        ("p = MatMul(x, w) q = Mul(p, val_2) y = Pow(q, heat)", "w"),
        ("p = MatMul(x, w) q = Add(p, mask) y = Softmax(q)", "w"),
        ("p = MatMul(x, w) y = Resize(p, , scales)", "w"),
        ("p = MatMul(x, w) c = Less(p, mean) y = Where(c, p, x)", "w"),
        ("p = MatMul(x, w) y = LayerNormalization(p, val_1)", "w"),
        ("p = MatMul(x, w) y = MatMul(p, w)", "w"),
        ("u = Identity(w) p = MatMul(x, w) y = MatMul(p, u)", "w u"),
        ("p = Gemm(x, w, b) y = PRelu(p, val_2)", "w b val_2"),
        ("m = Identity(b) y = BatchNormalization(x, g, b, m, ones)", "g b"),
        ("y = BatchNormalization(x, norm.gain, b, b, norm.gain)", "norm.gain b"),
        ("n = ReduceL2(fc.weight_v) u = Div(fc.weight_v, n) y = MatMul(x, u)", "fc.weight_v"),
        ("d = Cast<to=11>(x) p = MatMul(d, precise) y = Cast<to=1>(p)", "precise"),
        ("s = Mul(x, x) r = Sqrt(s) n = Div(x, r) p = Mul(g, n) y = Add(p, b)", "g b"),
        ("unused = Sub(x, mean) y = MatMul(x, w)", "w"),
    ],
)
def test_a_layers_weights_learn_and_constants_do_not(nnc, body, names):
    assert learned(nnc, part(body)) == set(names.split())


def test_constant_nodes_learn_where_weights_stand(nnc):
    model = part("p = Gemm(x, w, b) y = Mul(p, heat)", constants=["w", "b", "heat"])
    assert learned(nnc, model) == {"w", "b"}


def test_the_weights_of_functions(nnc):
    function = (
        '<domain: "own", opset_import: ["": 18]> layer (a, m, c) => (z) { z = Gemm(a, m, c) }'
    )
    text = "(float[N, 3] x) => (y) { h = own.layer(x, w, b) y = own.layer(h, v, b) }"
    model = parse(text, functions=function, **{name: TENSORS[name] for name in "wvb"})
    assert learned(nnc, model) == {"w", "v", "b"}


@pytest.mark.parametrize("constants", [(), ("mean", "std", "w", "b")])
def test_what_could_be_either_must_be_listed(nnc, constants):
    model = part("c = Sub(x, mean) n = Div(c, std) y = Gemm(n, w, b)", constants=constants)
    message = nnc.error("check", source(nnc, model))
    assert '"mean"' in message and '"std"' in message and '"w"' not in message
    assert '["std"]' in nnc.error("check", source(nnc, model, ', frozen = ["mean"]'))
    assert learned(nnc, model, ', frozen = ["mean", "b"], learned = ["std"]') == {"std", "w"}
    nnc("check", nnc.write("m.nn", 'input x: ff(3)\noutput y = x -> onnx("part.onnx")'))


def test_a_scalar_that_pytorch_named_could_be_either(nnc):
    model = part("p = MatMul(x, w) y = Div(p, heat)", "pytorch")
    assert '["heat"]' in nnc.error("check", source(nnc, model))
    assert learned(nnc, model, ', learned = ["heat"]') == {"w", "heat"}


def test_layers_that_start_out_equal_could_be_tied(nnc):
    body = "h = LayerNormalization(x, norm.gain) y = LayerNormalization(h, norm.gain)"
    assert 'start out equal: ["norm.gain"]' in nnc.error("check", source(nnc, part(body)))
    assert learned(nnc, part(body), ', learned = ["norm.gain"]') == {"norm.gain", "norm.gain.1"}
    assert learned(nnc, part(body), ', tied = ["norm.gain"]') == {"norm.gain"}
    assert learned(nnc, part(body, "pytorch")) == {"norm.gain"}  # it would have written Identity


def test_the_notes_of_pytorchs_newer_exporter_settle_it(nnc):
    body = """c = Sub(x, mean) h = LayerNormalization(c, norm.gain)
        k = LayerNormalization(h, norm.gain) m = LayerNormalization(k, norm.gain)
        p = MatMul(m, w) y = Mul(p, g)"""
    model = part(body, "pytorch")
    arguments = {"b_mean": "mean", "p_n": "norm.gain", "p_o": "other.gain", "b_w": "w", "p_g": "g"}
    model.graph.metadata_props.add(
        key="pkg.torch.export.ExportedProgram.graph_signature",
        value="\n".join(f"{name}: KIND target='{target}'" for name, target in arguments.items()),
    )
    for node, name in zip(
        model.graph.node, ["b_mean", "p_n", "p_o", "p_n", "b_w", "p_g"], strict=True
    ):
        call = f"%z : call_function[target=torch.ops.aten.any](args = (%x, %{name}), kwargs = {{}})"
        node.metadata_props.add(key="pkg.torch.onnx.fx_node", value=call)
    assert learned(nnc, model) == {"norm.gain", "other.gain", "g"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (', frozen = ["typo"]', "'frozen' lists 'typo', but the model stores no such"),
        (', frozen = ["w"], learned = ["w"]', "cannot be both"),
        (", frozen = [1]", "a list of strings"),
        (', frozen = ["w"]', "reaches no parameter"),
        (", trainable = false", "reaches no parameter"),
        (") -> stop_gradient(", "reaches no parameter"),
    ],
)
def test_mistakes(nnc, options, message):
    assert message in nnc.error("check", source(nnc, part("y = MatMul(x, w)"), options))


def test_a_step_moves_each_twin_by_its_own_gradient(nnc, device):
    body = "u = Identity(w) c = Sub(x, mean) h = MatMul(c, w) p = MatMul(h, u) y = Mul(p, val_2)"
    path = source(nnc, part(body, constants=["w"]), ', frozen = ["mean"]')
    after = load_file(nnc.compile(path, device=device).train(DATA, "--epochs", 1))
    w, c = TENSORS["w"], DATA["x"] - TENSORS["mean"]
    slope = 0.5 * 2 * (0.5 * c @ w @ w - DATA["t"]) / DATA["t"].size
    np.testing.assert_allclose(after["y.w"], w - 0.1 * c.T @ slope @ w.T, atol=1e-5)
    np.testing.assert_allclose(after["y.u"], w - 0.1 * (c @ w).T @ slope, atol=1e-5)
    assert after["y.val_2"] == 0.5 and (after["y.mean"] == TENSORS["mean"]).all()


def test_a_checkpoint_of_the_first_release_opens_whole(nnc):
    """It tied the twins, trained the scale, and had the Constant node compiled in."""
    body = "u = Identity(w) h = Gemm(x, w, b) p = MatMul(h, u) y = Mul(p, val_2)"
    model = nnc.compile(source(nnc, part(body, constants=["b"]), optimizer="adam()"))
    with safe_open(model.train(DATA, "--epochs", 1), "np") as file:
        metadata, names = file.metadata(), file.keys()
        tensors = {name: file.get_tensor(name) for name in names}
    w, scale = TENSORS["v"], np.float32([3])
    old = {name: value for name, value in tensors.items() if not re.search(r"y\.[ub]", name)}
    old |= {"y.w": w, "y.val_2": scale, "optimizer.y.val_2.exp_avg": scale}
    save_file(old, nnc.folder / "old.safetensors", metadata)
    y = model.run({"x": DATA["x"]}, "--weights", "old.safetensors")
    np.testing.assert_allclose(y, (DATA["x"] @ w + TENSORS["b"]) @ w * 3, atol=1e-5)
    resumed = model.train(DATA, "--epochs", 2, "--resume", "old.safetensors")
    assert load_file(resumed)["training.step"] == 2

    save_file(old | {"y.b": ONES}, nnc.folder / "partial.safetensors", metadata)
    flags = [*model.bind("--input", {"x": DATA["x"]}), "--weights", "partial.safetensors"]
    assert "missing: y.u" in model.command("run", *flags, status=1).stderr
