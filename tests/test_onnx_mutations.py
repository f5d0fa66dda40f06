"""Well-formed files whose nodes are faulty: each is imported or refused, and none is a bug."""

import random

import onnx
import onnx_suite
import pytest
from onnx import AttributeProto
from onnx_generator import Graph
from test_onnx_lengths import whole_models

NUMBERS = [-(2**62), -3, -1, 0, 1, 2, 3, 5, 40, 2**31, 2**62]
TYPES = [1, 2, 3, 6, 7, 9, 11, 12, 13]


def mutate(graph, generator):
    """Changes one axis, element type, attribute, operand or result."""
    node, value = generator.choice(graph.node), generator.choice([*graph.input, *graph.output])
    tensor, kind = value.type.tensor_type, generator.randrange(8)
    if kind == 0:
        tensor.elem_type = generator.choice(TYPES)
    elif kind == 1 and tensor.shape.dim:
        generator.choice(tensor.shape.dim).dim_value = generator.choice([0, 1, 2, 7])
    elif kind == 2 and tensor.shape.dim:
        generator.choice(tensor.shape.dim).dim_param = generator.choice("AB")
    elif kind == 3 and tensor.shape.dim:
        tensor.shape.dim.pop()
    elif kind == 4:
        tensor.shape.dim.add().dim_value = generator.choice([1, 2])
    elif kind == 5 and node.input:
        node.input[generator.randrange(len(node.input))] = generator.choice(["", *node.input])
    elif kind == 6 and node.attribute:
        attribute = generator.choice(node.attribute)
        if attribute.type == AttributeProto.GRAPH:
            mutate(attribute.g, generator)
        attribute.i = generator.choice(NUMBERS)
        attribute.ints[:1] = [attribute.i]
    else:
        node.output.append(generator.choice(["", "extra"]))


def mutant(case, generator):
    model, inputs = onnx.load(case.path), case.data()[0]
    for name in case.bound:
        array = inputs[name].copy()
        if array.size and array.dtype.kind == "i" and generator.random() < 0.3:
            array.flat[generator.randrange(array.size)] = generator.choice(NUMBERS[1:-2])
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    for _ in range(generator.randint(1, 2)):
        mutate(model.graph, generator)
    return model


@pytest.mark.parametrize("seed", range(2))
def test_a_faulty_node_never_crashes_the_compiler(nnc, seed):
    generator = random.Random(seed)
    by_operators = {
        frozenset(node.op_type for node in case.graph.node): case
        for case in onnx_suite.numeric_cases()
        if "expanded" not in case.name
    }
    for case in by_operators.values():
        path = nnc.write("mutant.onnx", mutant(case, generator).SerializeToString())
        done = nnc("check", path, status=None)
        assert done.returncode in (0, 1), f"{case.name}: {done.stderr}"


def test_nor_does_one_in_a_model_that_finds_lengths(nnc):
    generator = random.Random(0)
    for _ in range(10):
        for model in whole_models():
            mutate(model.graph, generator)
            done = nnc("plan", nnc.write("mutant.onnx", model.SerializeToString()), status=None)
            assert done.returncode in (0, 1), done.stderr


@pytest.mark.parametrize("first", [0, pytest.param(50, marks=pytest.mark.slow)])
def test_nor_does_one_in_a_generated_graph(nnc, first):
    for seed in range(first, 50 + first * 10):
        model, generator = Graph(seed).model, random.Random(seed)
        mutate(model.graph, generator)
        tensor = generator.choice([*model.graph.initializer] or [onnx.TensorProto()])
        if tensor.data_type == onnx.TensorProto.INT64:  # a bound, a pad, an axis or a count
            number = generator.choice(NUMBERS).to_bytes(8, "little", signed=True)
            tensor.raw_data = tensor.raw_data[:-8] + number
        done = nnc("check", nnc.write("mutant.onnx", model.SerializeToString()), status=None)
        assert done.returncode in (0, 1), f"seed {seed}: {done.stderr}"
