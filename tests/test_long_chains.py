"""Long chains of views compile in little time and memory, to code of linear size."""

import numpy as np
import pytest
from onnx_graphs import evaluate, normal, parse, save

SHUFFLE = "a# = Reshape(@, split) b# = Transpose<perm=[0, 2, 1, 3]>(a#) c# = Reshape(b#, whole) "
TURN = "d# = Reshape(@, other) e# = Transpose<perm=[0, 3, 1, 2]>(d#) f# = Reshape(e#, whole) "
LINKS = {
    "views alone": SHUFFLE + "x# = Identity(c#)",
    "activations": SHUFFLE + "r# = LeakyRelu(c#) x# = Mul(r#, gain)",
    "biases": SHUFFLE + "x# = Add(c#, bias)",
    "branches": SHUFFLE + TURN + "x# = Mean(c#, f#)",
}
TENSORS = {
    "split": [-1, 3, 8, 5],
    "other": [-1, 4, 5, 6],
    "whole": [-1, 24, 5],
    "gain": np.float32(1.1),
    "bias": normal(24, 1),
    "w": normal(5, 5),
}


def chain(link, length, first):
    body = " ".join(link.replace("@", f"x{i}").replace("#", str(i + 1)) for i in range(length))
    text = f"(float[N, 24, 5] x) => (y) {{ x0 = {first} {body} y = Identity(x{length}) }}"
    return parse(text, **TENSORS)


@pytest.mark.parametrize("first", ["Identity(x)", "MatMul(x, w)"])
@pytest.mark.parametrize("link", LINKS)
def test_the_code_grows_linearly(nnc, link, first):
    def code_length(length):
        path = save(nnc, chain(LINKS[link], length, first))
        return len(nnc(path, "--emit", "c").stdout)

    assert code_length(48) < 3 * code_length(24) < 1_000_000


@pytest.mark.parametrize("link", ["biases", "branches"])
def test_the_result_is_right(nnc, device, link):
    model, x = chain(LINKS[link], 8, "MatMul(x, w)"), normal(2, 24, 5)
    actual = nnc.compile(save(nnc, model), device=device).run({"x": x})
    np.testing.assert_allclose(actual, evaluate(model, {"x": x})["y"], atol=1e-5)
