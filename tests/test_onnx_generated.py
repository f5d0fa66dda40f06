"""Seeded graphs of several nodes, held to ONNX Runtime at several sizes.

As a program it tries more seeds:

    python tests/test_onnx_generated.py interpreter|cpu|cuda FIRST LAST
"""

import sys
import tempfile

import numpy as np
import pytest
from onnx_generator import Graph
from onnx_graphs import agree, runtime, save
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from helpers import Nnc

TOLERANCE = 2e-4


def settled_calls(graph):
    """The inputs and results of the calls that ONNX Runtime accepts, but for those where an error
    of rounding would change the result, as it does at a tie."""
    run = runtime(graph.model)
    for inputs in graph.calls():
        try:
            y, *near = (
                run(inputs | {"x": inputs["x"] * np.float32(factor)})["y"]
                for factor in (1, 1 + 4e-6, 1 - 4e-6)
            )
        except (Fail, InvalidArgument, RuntimeException):
            continue
        if all(
            y.shape == other.shape and np.allclose(y, other, TOLERANCE, TOLERANCE) for other in near
        ):
            yield inputs, y


def check(nnc, seed, device):
    """Returns how many calls were compared."""
    graph = Graph(seed)
    print(graph.text, graph.constants)
    calls = list(settled_calls(graph))
    if device != "interpreter":
        library = nnc.compile(save(nnc, graph.model), device=device)
    for inputs, y in calls:
        print({name: array.shape for name, array in inputs.items()}, inputs["n"])
        if device == "interpreter":
            agree(nnc, graph.model, inputs, {"y": y}, tolerance=TOLERANCE)
        else:
            np.testing.assert_allclose(library.run(inputs), y, TOLERANCE, TOLERANCE, strict=True)
    return len(calls)


def seeds(quick, slow):
    return [*quick, *(pytest.param(seed, marks=pytest.mark.slow) for seed in slow)]


@pytest.mark.parametrize("first", seeds([0], range(10, 200, 10)))
def test_on_the_interpreter(nnc, first):
    assert sum(check(nnc, seed, "interpreter") for seed in range(first, first + 10)) >= 20


@pytest.mark.parametrize("seed", seeds([300], range(301, 309)))
def test_on_the_back_ends(nnc, device, seed):
    assert check(nnc, seed, device)


if __name__ == "__main__":
    for seed in range(int(sys.argv[2]), int(sys.argv[3]) + 1):
        with tempfile.TemporaryDirectory() as folder:
            print(f"seed {seed}: {check(Nnc(folder), seed, sys.argv[1])} calls agree")
