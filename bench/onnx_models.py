"""Times ONNX models in nnc, ONNX Runtime and OpenVINO by turns, and checks that they agree.

All work in buffers that they are given. The first two are called from C, and OpenVINO from Python.
NAME.npz beside NAME.onnx may hold the inputs (in0, ...) and expected outputs (out0, ...) in graph
order; otherwise floats are random and integers are 1. A model may also be the name of a network,
which is exported from PyTorch once. Without any, it takes seven published networks, and two in
int8. There all three programs run the file that ONNX Runtime's quantizer makes.
"""

import argparse
import ctypes
import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import openvino
from compare import describe_machine, header, new_process, row, take_turn

import exports
import native
from workloads import Array, Arrays, Runner

# Of the largest element in f32. Rounding to bf16 or to 8 bits costs up to 0.4% in every layer.
TOLERANCES = {"f32": 1e-4, "bf16": 0.1, "int8": 0.2}


@dataclass(frozen=True)
class Contest:
    """One row of a table."""

    original: Path  # whose outputs are expected
    model: Path
    precision: str
    library: Path
    flops: float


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


def load_data(path: Path, size_words: list[str]) -> tuple[Arrays, Arrays]:
    """The inputs and the expected outputs, by name."""
    graph = onnx.load(path, load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer}
    declared = [value for value in graph.input if value.name not in weights]
    names = [value.name for value in graph.output]
    if path.with_suffix(".npz").exists():
        saved = np.load(path.with_suffix(".npz"))
        inputs = {value.name: saved[f"in{i}"] for i, value in enumerate(declared)}
        return inputs, {name: saved[f"out{i}"] for i, name in enumerate(names)}
    sizes = {name: int(length) for name, length in (word.split("=") for word in size_words)}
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
    session = ctypes.c_void_p(
        harness.c.session_open(library, bytes(path), harness.threads, unused, unused)
    )

    def run(calls: int) -> Array:
        harness.c.session_call_with(session, ports, inputs, len(tensors) - inputs, calls)
        return list(tensors.values())[-1]

    return run


def openvino_has_bf16() -> bool:
    return "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def openvino_runner(contest: Contest, threads: int, tensors: Arrays, inputs: int) -> Runner:
    core = openvino.Core()
    model = core.read_model(contest.model)
    model.reshape({name: array.shape for name, array in list(tensors.items())[:inputs]})
    in_bf16 = contest.precision == "bf16" and openvino_has_bf16()
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": 1,
        "INFERENCE_PRECISION_HINT": "bf16" if in_bf16 else "f32",
    }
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


def prepare(options: argparse.Namespace, folder: Path, name: str, precision: str) -> Contest:
    model = original = (
        Path(name) if name.endswith(".onnx") else exports.export(name, options.exports)
    )
    if precision == "int8":
        model = exports.quantize(original, load_data(original, options.size)[0], options.exports)
    library = folder / f"{original.stem}-{precision}.so"
    flags = [str(model), "--precision", "bf16" if precision == "bf16" else "f32"]
    subprocess.run([options.nnc, *flags, "-o", library, "--target", "cpu"], check=True)
    sizes = [word for size in options.size for word in ("--size", size)]
    plan = subprocess.check_output([options.nnc, "plan", *flags, *sizes, "--device=cpu", "--json"])
    flops = sum(launch["flops"] for launch in json.loads(plan)["launches"])
    return Contest(original, model, precision, library, flops)


def measure(options: argparse.Namespace, harness: native.Harness, contest: Contest) -> float:
    """Prints the contest's row, and returns how many times as fast nnc is as the faster peer."""
    inputs, expected = load_data(contest.original, options.size)
    blank = inputs | {name: np.zeros_like(array) for name, array in expected.items()}
    buffers = [{name: native.aligned(a) for name, a in blank.items()} for _ in range(3)]
    runners = [
        nnc_runner(harness, contest.library, buffers[0]),
        peer_runner(harness, contest.model, buffers[1], len(inputs)),
        openvino_runner(contest, harness.threads, buffers[2], len(inputs)),
    ]
    clock = time.process_time if harness.threads == 1 else time.perf_counter
    best, peak = [float("inf")] * len(runners), 0.0
    for _ in range(options.rounds):
        for place, run in enumerate(runners):
            peak = max(peak, harness.peak_flops())
            best[place] = min(best[place], take_turn(run, clock))
            time.sleep(0.1 if harness.threads > 1 else 0)  # until its threads stop spinning
    errors = [largest_error(tensors, expected) for tensors in buffers]
    if not np.max(errors) < TOLERANCES[contest.precision]:
        raise SystemExit(f"bench: on {contest.model.name}, nnc and its peers are off by {errors}")
    lead = min(best[1:]) / best[0]
    row(
        contest.original.stem,
        *[f"{1e3 * seconds:.3g}" for seconds in best],
        f"{lead:.2f}×",
        f"{contest.flops / best[0] / peak / harness.threads:.0%}",
        f"{errors[0]:.0e}",
    )
    return lead


def print_tables(
    options: argparse.Namespace, folder: Path, contests: list[Contest], threads: int
) -> None:
    """It needs a process of its own, since the peers count their cores once."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])
    harness = native.Harness(folder, threads)
    for precision in options.precisions:
        print(f"\n{precision} on {threads} thread{'s' * (threads > 1)}, in ms:\n")
        peers = ["ONNX Runtime", "OpenVINO"]
        if precision == "bf16":
            peers = ["ONNX Runtime, f32", "OpenVINO" if openvino_has_bf16() else "OpenVINO, f32"]
        header("Network", "nnc", *peers, "Faster by", "Of peak", "Error")
        leads = [measure(options, harness, c) for c in contests if c.precision == precision]
        row("Geometric mean", "", "", "", f"{np.exp(np.mean(np.log(leads))):.2f}×", "", "")


def parse_options() -> argparse.Namespace:
    build = native.BENCH.parent / "build"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="ONNX files, bert, minilm, whisper or timm's")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--precisions", nargs="+", default=list(TOLERANCES), choices=TOLERANCES)
    parser.add_argument("--size", action="append", default=[], metavar="AXIS=N", help="otherwise 1")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--exports", type=Path, default=build / "exports", help="keeps them")
    parser.add_argument("--nnc", type=Path, default=build / "nnc")
    options = parser.parse_args()
    cores = len(os.sched_getaffinity(0))
    if not all(1 <= threads <= cores for threads in options.threads):
        parser.error(f"--threads must be from 1 to {cores} on this machine")
    return options


def main() -> None:
    options = parse_options()
    describe_machine(["onnxruntime", "openvino"])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        native.build(folder)
        contests = [
            prepare(options, folder, model, precision)
            for precision in options.precisions
            for model in options.models
            or (exports.INT8_NETWORKS if precision == "int8" else exports.NETWORKS)
        ]
        for threads in options.threads:
            with new_process() as process:
                process.submit(print_tables, options, folder, contests, threads).result()


if __name__ == "__main__":
    main()
