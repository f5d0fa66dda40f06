"""`-o NAME.onnx`, held to onnx's checker, and run in its reference, ONNX Runtime and nnc."""

import re

import numpy as np
import onnx
import pytest
from interpreter import Interpreter
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx_graphs import normal, runtime
from onnx_suite import interpret
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors
from safetensors.numpy import load_file, save_file
from test_cases import CASES
from test_gradients import SAMPLES

STANDARD_OPERATORS = {
    "backprop_f64": {"Gemm"},
    "conv_lstm": {"Conv", "LSTM"},
    "ctc": {"LogSoftmax"},
    "llama": {"Attention", "Gather"},
    "masked_gru": {"Scan"},
    "residual": {"AveragePool"},
    "stem": {"Conv", "MaxPool", "Softmax"},
    "unet_weighted": {"ConvTranspose"},
}


class Scan(OpRun):
    """The reference's own Scan hides the surrounding graph from the body, against the standard."""

    def need_context(self):
        return True

    def _run(self, *inputs, body, num_scan_inputs, context, **defaults):
        states, steps = inputs[:-num_scan_inputs], []
        for elements in zip(*inputs[-num_scan_inputs:], strict=True):
            given = dict(zip(body.input_names, [*states, *elements], strict=True))
            results = body.run(None, context | given)
            states = results[: len(states)]
            steps.append(results[len(states) :])
        return (*states, *map(np.stack, zip(*steps, strict=True)))


def evaluate(model, inputs):
    reference = ReferenceEvaluator(model, new_ops=[Scan])
    return dict(zip(reference.output_names, reference.run(None, inputs), strict=True))


def export(nnc, source, *flags):
    nnc(source, *flags, "-o", "out.onnx")
    model = onnx.load(nnc.folder / "out.onnx")
    onnx.checker.check_model(model, full_check=True)
    return model


def operators(model):
    return {node.op_type for node in model.graph.node}


def all_readers(nnc, model, inputs):
    """The outputs from onnx's reference, from importing the file again, and from ONNX Runtime."""
    typed = {}
    for port in model.graph.input:
        tensor, array = port.type.tensor_type, inputs[port.name]
        shape = array.shape + (1,) * (len(tensor.shape.dim) - array.ndim)
        element = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        typed[port.name] = array.reshape(shape).astype(element)
    yield evaluate(model, typed)
    yield interpret(nnc, nnc.folder / "out.onnx", typed)
    try:
        yield runtime(model)(typed)
    except runtime_errors.NotImplemented:  # it lacks some operators, but only in f64
        if model.graph.output[0].type.tensor_type.elem_type != onnx.TensorProto.DOUBLE:
            raise


def export_faithfully(nnc, path, *calls):
    """Exports with random weights, and holds the file to the interpreter on each set of inputs."""
    with Interpreter(path) as interpreter:
        names = interpreter.names("parameter")
        weights = {name: normal(*interpreter.shape(name), seed=i) for i, name in enumerate(names)}
        interpreter.update(weights)
        save_file(weights, nnc.folder / "w.safetensors")
        model = export(nnc, path, *["--weights", "w.safetensors"] * bool(weights))
        for inputs in calls:
            expected = interpreter.run(inputs)["y"]
            for outputs in all_readers(nnc, model, inputs):
                assert outputs["y"].shape == expected.shape
                np.testing.assert_allclose(outputs["y"], expected, rtol=2e-5, atol=2e-5)
    return model


@pytest.mark.parametrize(
    "case",
    [case for case in CASES if case.folder.parent.name == "cases"],
    ids=lambda case: case.folder.name,
)
def test_a_case_gives_pytorchs_outputs(nnc, case):
    model = export(nnc, case.model, *case.flags, "--weights", case.weights)
    assert operators(model) >= STANDARD_OPERATORS.get(case.folder.name, set())
    for outputs in all_readers(nnc, model, case.arrays("inputs")):
        case.check_outputs(outputs)


def write_module(nnc, a, b, lines):
    shape = re.search(r"%y = .* : (f64\[.*\])", lines)[1]
    ports = f"input @a: f64{a}\ninput @b: f64{b}\noutput @y: {shape}"
    return nnc.write("m.ir", f"module m f64\n{ports}\nfunction run {{\n{lines}\n@y = %y\n}}")


PRIMITIVES = {name: sample for name, sample in SAMPLES.items() if name != "dropout"} | {
    "delay": ("[3, 4]", "[3, 1]", "%y = scan @b, @a axis 1 : f64[3, 4]"),
    "advance": ("[3, 4]", "[]", "%y = scan @b, @a axis 1 reverse : f64[3, 4]"),
    "scan of no sequence": (
        "[3, 1]",
        "[]",
        "%h = scan @a, %y axis 1 : f64[3, 4]\n%y = cos %h : f64[3, 4]",
    ),
    "clamped gather in each row": (
        "[3, 4]",
        "[]",
        "%i = index 3 * i0 - i1 : i32[3, 2]\n%y = gather @a[i0, 0], %i[i0, i1] axis 1 : f64[3, 2]",
    ),
    "quotient below zero": ("[]", "[]", "%y = index (i0 - 4) / 3 : f64[8]"),
}


@pytest.mark.parametrize("which", PRIMITIVES)
def test_each_primitive(nnc, which):
    a, b, lines = PRIMITIVES[which]
    inputs = {
        name: normal(*map(int, re.findall(r"\d+", text)), seed=ord(name))
        for name, text in [("a", a), ("b", b)]
    }
    export_faithfully(nnc, write_module(nnc, a, b, lines), inputs)


def test_a_recurrence_that_reads_other_steps_is_refused(nnc):
    lines = """%h = scan @b, %y axis 0 : f64[4]
        %y = contract %h[i0], @a[i0 + i1] over [2] : f64[4]"""
    assert "at other steps" in nnc.error(write_module(nnc, "[5]", "[]", lines), "-o", "m.onnx")


@pytest.mark.parametrize(
    "layers, operator",
    [
        ("lstm(3, bidirectional = true)", "LSTM"),
        ("gru(3, bidirectional = true, layers = 2)", "GRU"),
        ("simple_rnn(3, bidirectional = true)", "Scan"),
        ("conv1d(6, 3, stride = 2, padding = same, groups = 2)", "Conv"),
        ("maxpool1d(3, stride = 2, padding = same)", "MaxPool"),
        ("avgpool1d(3, stride = 2, padding = same)", "AveragePool"),
    ],
)
def test_one_file_takes_any_batch_and_length(nnc, layers, operator):
    path = nnc.write("m.nn", f"input x: rnn(4)\noutput y = x -> {layers}")
    model = export_faithfully(nnc, path, {"x": normal(2, 5, 4)}, {"x": normal(3, 6, 4)})
    assert operator in operators(model)


def test_attention_in_a_recurrence(nnc):
    source = """
        input x: rnn(4)
        def cell(x, memory) {
            state h: ff(4)
            h' = attend((x + h) -> reshape(rnn(4)), memory, memory, heads = 2) -> flatten
            return h'
        }
        output y = x -> scan(cell(x))
    """
    export_faithfully(nnc, nnc.write("m.nn", source), {"x": normal(2, 3, 4)})


def test_names_are_the_models(nnc):
    path = nnc.write("m.nn", "input x: ff(4)\nhidden = x -> dense(3)\noutput y = tanh(hidden)")
    graph = export_faithfully(nnc, path, {"x": normal(2, 4)}).graph
    assert graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    assert graph.node[0].name.startswith("hidden/Gemm")
    assert graph.node[0].input == ["x", "hidden.weight", "hidden.bias"]
    weights = load_file(nnc.folder / "w.safetensors")
    for tensor in graph.initializer:
        np.testing.assert_array_equal(onnx.numpy_helper.to_array(tensor), weights[tensor.name])


def test_log1p_keeps_small_values(nnc):
    lines = (
        "input @x: f32[5]\noutput @y: f32[5]\nfunction run {\n%y = log1p @x : f32[5]\n@y = %y\n}"
    )
    model = export(nnc, nnc.write("m.ir", f"module m f32\n{lines}"))
    x = np.float32([1e-20, 1e-6, -1, 3e38, np.inf])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(evaluate(model, {"x": x})["y"], np.log1p(x), rtol=1e-6)


@pytest.mark.parametrize(
    "result, flags, status, message",
    [
        ("x + random_normal(x)", [], 1, "cannot write 'y.*' as ONNX: it draws random numbers"),
        ("x -> dense(2)", [], 2, "give them with --weights"),
        ("tanh(x)", ["--precision", "bf16"], 2, "f32 or f64, not in bf16"),
        ("tanh(x)", ["--target", "cpu"], 2, "--target applies to a library"),
    ],
)
def test_a_refusal_leaves_the_earlier_file(nnc, result, flags, status, message):
    nnc.write("m.nn", f"input x: ff(4)\noutput y = {result}")
    path = nnc.write("m.onnx", "earlier")
    assert re.search(message, nnc.error("m.nn", *flags, "-o", "m.onnx", status=status))
    assert path.read_text() == "earlier"


def test_a_model_is_not_written_over_itself(nnc):
    export(nnc, nnc.write("m.nn", "input x: ff(4)\noutput y = tanh(x)"))
    assert "would destroy" in nnc.error("out.onnx", "-o", "out.onnx", status=2)
