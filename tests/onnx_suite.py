"""The backend cases of the installed onnx package, and the ways to run one.

As a program it runs them all, which takes too long for CI:

    python tests/onnx_suite.py interpreter|cpu|cuda [--networks] [--all] [PATTERN]
"""

import argparse
import collections
import contextlib
import functools
import re
import subprocess
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from interpreter import Interpreter
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

from helpers import ARCH, BUILD, Nnc

DATA = Path(onnx.__file__).parent / "backend/test/data"
SUITES = ["pytorch-converted", "pytorch-operator", "simple"]

# A case must pass if it uses only these operators and types. Any other must be right or refused.
CORE_OPERATORS = """
    Abs Add Ceil Clip Cos Div Erf Exp Floor Log Max Mean Min Mul Neg Pow Reciprocal Sin Sqrt Sub Sum
    And Equal Greater GreaterOrEqual Less LessOrEqual Not Or Where Elu Gelu HardSigmoid HardSwish
    LeakyRelu LogSoftmax Mish PRelu Relu Selu Sigmoid Softmax Softplus Softsign Tanh AveragePool
    BatchNormalization Conv ConvTranspose Dropout Gemm GlobalAveragePool GlobalMaxPool
    GroupNormalization InstanceNormalization LayerNormalization LRN MatMul MaxPool Resize GRU LSTM
    RNN ArgMax ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Cast CastLike Concat
    Constant ConstantOfShape DepthToSpace Expand Flatten Gather Identity Pad Range Reshape Shape
    Slice Split Squeeze Tile Transpose Unsqueeze
"""
CORE_TYPES = {getattr(TensorProto, name) for name in ["BOOL", "INT32", "INT64", "FLOAT", "DOUBLE"]}

# Their expected masks come from NumPy's generator; nnc refuses dropout in training mode.
RANDOM = {f"test_training_dropout{end}" for end in ["", "_default", "_default_mask", "_mask"]}
# They expect the numbers of NumPy's generator too, so only their shapes are compared.
DRAWN = re.compile("test_bernoulli")
# An input lies on a tie in f32, which the interpreter does not round to. So they run on the CPU.
ON_A_TIE = re.compile("test_dynamicquantizelinear(_expanded)?$")
# Their expected values have faults, which `amend` corrects.
AMENDED = re.compile(r"test_dft_inverse(_opset19)?$|test_qlinearmatmul_.D_int8")
# Their expected values differ between versions of onnx, so nnc refuses them.
DISPUTED = {f"test_resize_downsample_scales_{mode}_align_corners" for mode in ["cubic", "linear"]}
# onnx 1.21 caps the scores after masking them, which later releases correct. In these cases that
# changes a result, or the meaning of qk_matmul_output_mode.
CORRECTED = re.compile(r"test_attention_.*_qk_matmul_(bias|softcap)(?!.*_expanded)")

# The inputs of each operator that decide a shape, so that what they come from must be bound.
STRUCTURAL = {
    **dict.fromkeys(["BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow"], (0,)),
    "Dropout": [2],
    "DFT": [1, 2],
    "Loop": [0],
    "STFT": [1, 3],
    "Pad": [1, 3],
    "Range": [0, 1, 2],
    "Resize": [1, 2, 3],
    "SequenceInsert": [2],
    "Slice": [1, 2, 3, 4],
}
SECOND_IS_STRUCTURAL = re.compile(
    "Reduce.*|Cum.*|Expand|OneHot|Reshape|Split|Squeeze|Tile|Unsqueeze|Upsample|"
    "AffineGrid|CenterCropPad|SequenceAt|SequenceErase|SplitToSequence|TopK"
)


class Refused(Exception):
    """nnc declined the model or its data, and said why."""


def read_tensors(paths):
    return [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


@dataclass
class Case:
    name: str
    path: Path

    @functools.cached_property
    def graph(self):
        return onnx.load(self.path).graph

    @property
    def declared_inputs(self):
        weights = {tensor.name for tensor in self.graph.initializer}
        return [value for value in self.graph.input if value.name not in weights]

    @property
    def types(self):
        """Of the inputs and outputs; 0 for what is not a tensor."""
        values = [*self.graph.input, *self.graph.output]
        return {value.type.tensor_type.elem_type for value in values}

    @property
    def is_core(self):
        operators = {node.op_type for node in self.graph.node}
        return operators <= set(CORE_OPERATORS.split()) and self.types <= CORE_TYPES

    @property
    def must_pass(self):
        return self.is_core or self.graph.node[0].op_type in ("Attention", "RotaryEmbedding")

    @property
    def is_numeric(self):
        """Whether NumPy's own types can hold its data."""
        return self.types <= set(range(1, 14)) - {TensorProto.STRING}

    @functools.cached_property
    def bound(self):
        needed = set()
        for node in reversed(self.graph.node):
            usual = [1] if SECOND_IS_STRUCTURAL.fullmatch(node.op_type) else []
            places = STRUCTURAL.get(node.op_type, usual)
            if needed.intersection(node.output) and node.op_type not in ("Shape", "Size"):
                places = [0] if node.op_type == "CastLike" else range(len(node.input))
            needed.update(name for place, name in enumerate(node.input) if place in places and name)
        return [value.name for value in self.declared_inputs if value.name in needed]

    def tensors(self, kind, values):
        folder = self.path.parent / "test_data_set_0"
        arrays = read_tensors(folder / f"{kind}_{i}.pb" for i in range(len(values)))
        return {value.name: array for value, array in zip(values, arrays, strict=True)}

    def data(self):
        """The inputs and the expected outputs, by name."""
        return self.tensors("input", self.declared_inputs), self.tensors(
            "output", self.graph.output
        )


class Network(Case):
    """A whole network with constant weights. Its input is a ramp, as in onnx's own runner."""

    def data(self):
        (value,) = self.declared_inputs
        shape = [axis.dim_value for axis in value.type.tensor_type.shape.dim]
        ramp = (np.arange(np.prod(shape)) / np.prod(shape)).astype(np.float32).reshape(shape)
        (expected,) = read_tensors([self.path.with_name(f"{self.name}_output_0.pb")])
        return {value.name: ramp}, {self.graph.output[0].name: expected}


def write_node_case(folder, case):
    """As older packages hold it. Sequences and optional values are left out."""
    data = folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    onnx.save(case.model, folder / "model.onnx")
    for kind, values in zip(["input", "output"], case.data_sets[0], strict=True):
        for number, value in enumerate(values):
            is_array = isinstance(value, np.ndarray | np.generic)
            tensor = numpy_helper.from_array(np.asarray(value)) if is_array else value
            if isinstance(tensor, TensorProto):
                onnx.save_tensor(tensor, data / f"{kind}_{number}.pb")


def node_folder():
    """The package's own. onnx 1.23 has only the code that makes the cases, so that runs once."""
    if (DATA / "node").exists():
        return DATA / "node"
    folder = BUILD / f"onnx-{onnx.__version__}-node"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=BUILD) as scratch, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # some cases overflow on purpose
            for case in load_model_tests(kind="node"):
                write_node_case(Path(scratch, "node", case.name), case)
            with contextlib.suppress(OSError):  # another process was quicker
                Path(scratch, "node").rename(folder)
    return folder


@functools.cache
def numeric_cases():
    folders = [node_folder(), *(DATA / suite for suite in SUITES)]
    paths = [path for folder in folders for path in sorted(folder.glob("*/model.onnx"))]
    if onnx.__version__.startswith("1.21."):
        paths = [path for path in paths if not CORRECTED.match(path.parent.name)]
    return [case for path in paths if (case := Case(path.parent.name, path)).is_numeric]


def core_cases():
    return [case for case in numeric_cases() if case.is_core]


def networks():
    return [Network(path.stem, path) for path in sorted((DATA / "light").glob("*.onnx"))]


def interpret(nnc, path, inputs, bound=()):
    """The outputs by name, from the float64 interpreter."""
    if bound:
        model = onnx.load(path)
        model.graph.initializer.extend(numpy_helper.from_array(inputs[n], n) for n in bound)
        path = nnc.write("bound.onnx", model.SerializeToString())
    check = nnc("check", path, status=None)
    assert check.returncode in (0, 1), check.stderr
    if check.returncode:
        raise Refused(check.stderr)
    with Interpreter(path, optimize=True) as machine:
        outputs = machine.run({n: array for n, array in inputs.items() if n not in bound})
        faults = [name for name in machine.names("result") if not name.endswith("_length")]
        if found := [name for name in faults if machine[name] != np.iinfo(np.int32).max]:
            raise Refused(f"a fault at run time: {found}")
        if not machine.meets_requirements():
            raise Refused(f"the sizes fail a condition at run time:\n{check.stdout}")
    return outputs


def execute(nnc, path, inputs, outputs, device, bound=(), flags=()):
    """The outputs by name, from `nnc run`."""
    words = ["--device", device, *flags] + ["--arch", ARCH] * (device == "cuda")
    for number, (name, array) in enumerate(inputs.items()):
        file = nnc.write(f"input{number}.npy", array)
        words += ["--bind" if name in bound else "--input", f"{name}={file}"]
    files = {name: nnc.folder / f"output{number}.npy" for number, name in enumerate(outputs)}
    words += [word for name, file in files.items() for word in ("--output", f"{name}={file}")]
    done = nnc("run", path, *words, device=device, status=None)
    # Generated code that does not compile, or faults, is no refusal.
    assert done.returncode in (0, 1) and not re.search(r"cpu_\d+\.c|NVRTC|gpusim:", done.stderr), (
        done.stderr
    )
    if done.returncode:
        raise Refused(done.stderr)
    return {name: np.load(file) for name, file in files.items()}


def amend(case, inputs, array):
    if "dft" in case.name:  # rounding noise above the tolerance, where the result is 0
        return np.where(abs(array) < 1e-6, 0, array)
    # These wrap around, where ONNX says to saturate.
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = (
        value.astype(np.float64) for value in inputs.values()
    )
    exact = (a - a_zero) @ (b - b_zero) * a_scale * b_scale / scale + zero
    return np.where(exact < -128, -128, array)


def check_case(nnc, case, device):
    """Compares within onnx's own tolerance. `device` may also be "interpreter"."""
    inputs, expected = case.data()
    if AMENDED.match(case.name):
        expected = {name: amend(case, inputs, array) for name, array in expected.items()}
    if device == "interpreter" and ON_A_TIE.match(case.name):
        device = "cpu"
    if device == "interpreter":
        actual = interpret(nnc, case.path, inputs, case.bound)
    else:
        actual = execute(nnc, case.path, inputs, expected, device, case.bound)
    for name, array in expected.items():
        result = actual.get(name, actual.get(f"{name}.output"))
        assert result.shape == array.shape, name
        if device != "interpreter" and case.is_core:
            assert result.dtype == array.dtype, name
        if DRAWN.match(case.name):
            continue
        relative = 2e-3 if case.name == "light_densenet121" else 1e-3
        if device == "interpreter" and array.dtype.kind == "f":
            with np.errstate(over="ignore"):
                result = result.astype(array.dtype)
        np.testing.assert_allclose(
            result.astype(np.float64), array, rtol=relative, atol=1e-7, err_msg=name
        )


def outcome(case, device):
    with tempfile.TemporaryDirectory() as folder:
        try:
            check_case(Nnc(folder), case, device)
        except Refused as refusal:
            return "refused", str(refusal)
        except (AssertionError, subprocess.TimeoutExpired) as failure:
            return "WRONG", str(failure)
    if AMENDED.match(case.name):
        return "passed once amended", ""
    return "drawn" if DRAWN.match(case.name) else "passed", ""


def main():
    parser = argparse.ArgumentParser(description="Runs the onnx package's backend cases.")
    parser.add_argument("device", choices=["interpreter", "cpu", "cuda"])
    parser.add_argument("pattern", nargs="?", default="", help="only cases whose names match")
    parser.add_argument("--networks", action="store_true", help="the nine whole networks instead")
    parser.add_argument("--all", action="store_true", help="other operators and types too")
    options = parser.parse_intermixed_args()
    cases = networks() if options.networks else numeric_cases() if options.all else core_cases()
    counts = collections.Counter()
    for case in cases:
        if re.search(options.pattern, case.name):
            verdict, reason = outcome(case, options.device)
            counts[verdict] += 1
            if reason:
                print(f"{verdict} {case.name}: {' '.join(reason.split())[:400]}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    return counts["WRONG"] > 0


if __name__ == "__main__":
    sys.exit(main())
