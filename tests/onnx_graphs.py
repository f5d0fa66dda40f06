"""Builds small ONNX models for the tests."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser
from onnx.reference import ReferenceEvaluator
from onnx_suite import execute, interpret


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def parse(text, opset=18, functions="", **initializers):
    """From ONNX's own text form, without the graph's name: "(float[N] x) => (y) { y = Abs(x) }"."""
    head = f'<ir_version: 9, opset_import: ["": {opset}, "own": 1]>'
    model = parser.parse_model(f"{head} graph {text} {functions}")
    for name, array in initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def save(nnc, model, name="model.onnx"):
    return nnc.write(name, model.SerializeToString())


def evaluate(model, inputs):
    """The outputs by name, from the onnx package's reference."""
    results = ReferenceEvaluator(model).run(None, inputs)
    return {value.name: array for value, array in zip(model.graph.output, results, strict=True)}


def runtime(model):
    """The model in ONNX Runtime, as a function from inputs to outputs by name. It runs each node as
    the file has it, since some of its fusions round differently."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [value.name for value in model.graph.output]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def agree(nnc, model, inputs, expected=None, device=None, tolerance=1e-5):
    """Holds a back end, or else the interpreter, to `expected`, or else to the reference."""
    path, expected = save(nnc, model), expected or evaluate(model, inputs)
    actual = (
        execute(nnc, path, inputs, expected, device) if device else interpret(nnc, path, inputs)
    )
    for name, array in expected.items():
        assert actual[name].shape == np.shape(array)
        np.testing.assert_allclose(
            actual[name], array, rtol=tolerance, atol=tolerance, err_msg=name
        )


def rename(model: onnx.ModelProto, names):
    for value in [*model.graph.input, *model.graph.output, *model.graph.initializer]:
        value.name = names.get(value.name, value.name)
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    return model
