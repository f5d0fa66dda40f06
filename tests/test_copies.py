"""Equal layers share their generated code, and still each get their own weights and serials."""

import re

import numpy as np
from safetensors.numpy import load_file

STACK = """
    const depth = 5
    input x: ff(32)
    target t: ff(32)
    output y = x -> repeat(depth, dense(32) -> tanh -> dropout(0.25))
    train mse(y, t) with adam(lr = 0.01, clip_norm = 10)
"""


def test_more_layers_add_no_loops_and_no_updates(nnc, device):
    source = nnc.write("stack.nn", STACK)

    def code(depth, *flags):
        form = ["--emit", "cuda"] if device == "cuda" else ["--emit", "c", "--target", "cpu"]
        return nnc(source, "-D", f"depth={depth}", *form, *flags).stdout

    assert code(12, "--no-train").count("for (") == code(6, "--no-train").count("for (") > 0
    root = re.compile(r"v\d+ = \w*sqrt\(")
    assert len(root.findall(code(12))) == len(root.findall(code(6))) > 0


def test_copies_train_as_they_do_unshared(nnc, compile_model):
    random = np.random.default_rng(0)
    data = {name: random.normal(size=(37, 32)).astype(np.float32) for name in "xt"}
    flags = "--epochs", "2", "--batch", "37", "--no-shuffle"
    shared = load_file(compile_model(STACK).train(data, *flags))
    plain = nnc.compile(STACK, "-O0", name="plain").train(data, *flags, output="plain.safetensors")
    for name, expected in load_file(plain).items():
        np.testing.assert_allclose(shared[name], expected, atol=2e-5, err_msg=name)
