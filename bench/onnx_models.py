"""Times ONNX models in nnc, ONNX Runtime and OpenVINO on one core, and checks that they agree.

All work in buffers that they are given. The first two are called from C, and OpenVINO from Python.
NAME.npz beside NAME.onnx may hold the inputs (in0, ...) and expected outputs (out0, ...) in graph
order; otherwise floats are random and integers are 1. Without files, it exports whisper-tiny's
encoder, ViT and BERT from PyTorch and times those.
"""

import argparse
import ctypes
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import openvino
from compare import header, row, take_turn

import exports
import native
from workloads import Array, Arrays, Runner

TOLERANCE = 1e-4  # of the largest element
EXPORTS = native.BENCH.parent / "build/exports"


class Port(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("tensor", native.Tensor),
        ("element", ctypes.c_int),
        ("element_bytes", ctypes.c_int),
    )


def make_input(value: onnx.ValueInfoProto, sizes: dict[str, int]) -> Array:
    declared = value.type.tensor_type
    shape = [axis.dim_value or sizes.get(axis.dim_param, 1) for axis in declared.shape.dim]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
    values = np.random.default_rng(0).normal(size=shape) if dtype.kind == "f" else np.ones(shape)
    array: Array = values.astype(dtype)
    return array


def load_data(path: Path, sizes: dict[str, int]) -> tuple[Arrays, Arrays]:
    """The inputs and the expected outputs, by name."""
    graph = onnx.load(path, load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer}
    declared = [value for value in graph.input if value.name not in weights]
    names = [value.name for value in graph.output]
    if path.with_suffix(".npz").exists():
        saved = np.load(path.with_suffix(".npz"))
        inputs = {value.name: saved[f"in{i}"] for i, value in enumerate(declared)}
        return inputs, {name: saved[f"out{i}"] for i, name in enumerate(names)}
    inputs = {value.name: make_input(value, sizes) for value in declared}
    results = onnxruntime.InferenceSession(path).run(names, inputs)
    return inputs, dict(zip(names, results, strict=True))


def nnc_runner(harness: native.Harness, library: Path, tensors: Arrays) -> Runner:
    model = harness.open(library)
    for name, array in tensors.items():
        harness.c.model_bind(model, name.encode(), native.describe(array))

    def run(calls: int) -> Array:
        harness.c.model_call(model, calls, None)
        return list(tensors.values())[-1]

    return run


def peer_runner(harness: native.Harness, path: Path, tensors: Arrays, inputs: int) -> Runner:
    ports = (Port * len(tensors))()
    for port, (name, array) in zip(ports, tensors.items(), strict=True):
        port.name, port.tensor = name.encode(), native.describe(array).contents
        port.element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        port.element_bytes = array.itemsize
    unused = native.describe(np.zeros(1, np.float32))
    library = bytes(native.onnxruntime_library())
    session = ctypes.c_void_p(harness.c.session_open(library, bytes(path), 1, unused, unused))

    def run(calls: int) -> Array:
        harness.c.session_call_with(session, ports, inputs, len(tensors) - inputs, calls)
        return list(tensors.values())[-1]

    return run


def openvino_runner(path: Path, tensors: Arrays, inputs: int) -> Runner:
    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: array.shape for name, array in list(tensors.items())[:inputs]})
    settings = {"INFERENCE_NUM_THREADS": 1, "NUM_STREAMS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    for name, array in tensors.items():
        request.set_tensor(name, openvino.Tensor(array, shared_memory=True))

    def run(calls: int) -> Array:
        for _ in range(calls):
            request.infer(share_outputs=True)
        return list(tensors.values())[-1]

    return run


def largest_error(tensors: Arrays, expected: Arrays) -> float:
    pairs = [(tensors[name].astype(float), array.astype(float)) for name, array in expected.items()]
    return float(np.max([abs(got - want).max() / (abs(want).max() or 1) for got, want in pairs]))


def measure(options: argparse.Namespace, folder: Path, path: Path) -> None:
    library = folder / f"{path.stem}.so"
    start = time.perf_counter()
    subprocess.run([options.nnc, path, "-o", library, "--target", "cpu"], check=True)
    seconds = time.perf_counter() - start

    sizes = {name: int(length) for name, length in (word.split("=") for word in options.size)}
    inputs, expected = load_data(path, sizes)
    blank = inputs | {name: np.zeros_like(array) for name, array in expected.items()}
    buffers = [{name: native.aligned(a) for name, a in blank.items()} for _ in range(3)]
    harness = native.Harness(folder, 1)
    runners = [
        nnc_runner(harness, library, buffers[0]),
        peer_runner(harness, path, buffers[1], len(inputs)),
        openvino_runner(path, buffers[2], len(inputs)),
    ]
    turns = np.array(
        [[take_turn(run, time.process_time) for run in runners] for _ in range(options.rounds)]
    )
    errors = [largest_error(tensors, expected) for tensors in buffers]
    if not np.max(errors) < TOLERANCE:
        raise SystemExit(f"bench: on {path.name}, nnc and its two peers are off by {errors}")
    best = turns.min(axis=0)
    times = [f"{1e6 * value:,.{2 if value < 1e-4 else 0}f}" for value in best]
    lead = best[1:].min() / best[0]
    row(path.stem, *times, f"{lead:.2f}×", f"{errors[0]:.0e}", f"{seconds:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--nnc", type=Path, default=native.BENCH.parent / "build/nnc")
    parser.add_argument("--size", action="append", default=[], metavar="AXIS=N", help="otherwise 1")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    models = options.models or [exports.export(name, EXPORTS) for name in exports.NETWORKS]
    times = [f"{name}, µs" for name in ("nnc", "ONNX Runtime", "OpenVINO")]
    header("Model", *times, "Faster by", "Error", "Compiles in")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-1:])
    with tempfile.TemporaryDirectory() as folder:
        native.build(Path(folder))
        for path in models:
            measure(options, Path(folder), path)


if __name__ == "__main__":
    main()
