"""No launch asks for more shared memory than its architecture has, or reads what it should not."""

import json

import numpy as np
import pytest
from onnx_graphs import evaluate, normal, parse, save

from helpers import ROOT

# Of one block, on the least of the cards that can run the architecture's code.
KILOBYTES = {"sm_52": 48, "sm_61": 48, "sm_70": 64, "sm_75": 64, "sm_80,sm_120": 99, "sm_90": 227}
MODELS = [
    ["mlp.nn"],
    ["mlp.nn", "--precision=f64", "-Dwidth=256"],
    ["mlp.nn", "--precision=bf16"],
    ["peephole.nn"],
    ["stem.nn"],
]


@pytest.mark.parametrize("arch", KILOBYTES)
def test_every_launch_fits(nnc, arch):
    for name, *flags in MODELS:
        flags += ["--device=cuda", "--arch", arch, "--train", "--batch=4096", "--json"]
        # Without NVRTC, any architecture can be planned.
        plan = nnc("plan", ROOT / "models" / name, *flags, env={"NNC_NVRTC": "no such library"})
        asked = [launch["shared_bytes"] for launch in json.loads(plan.stdout)["launches"]]
        assert 0 < max(asked) <= 1024 * KILOBYTES[arch], name


def test_three_neighbours_may_be_loaded_as_four(nnc, cuda):
    text = """(float[N, 2] x) => (float[N, 3] y) {
        hidden = MatMul(x, first)
        squares = Mul(hidden, hidden)
        y = Gemm<transB = 1>(squares, second, bias)
    }"""
    model = parse(text, first=normal(2, 3), second=normal(3, 3), bias=normal(3))
    inputs = {"x": normal(3, 2)}
    y = nnc.compile(save(nnc, model), device="cuda").run(inputs)
    np.testing.assert_allclose(y, evaluate(model, inputs)["y"], atol=1e-5)
