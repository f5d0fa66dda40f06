"""Runs a family's model on the GPU, and fails unless the CPU's results are the same."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np

from gpu.families import ROUNDOFF, Family
from gpu.session import BUILD
from gpu.with_nnc import open_instance, repeated, upload
from nnc.abi import EntryKind
from nnc.model import Model
from workloads import Array, Arrays, Runner

KINDS = {"run": EntryKind.RUN, "gradient": EntryKind.GRADIENT, "stream": EntryKind.STREAM}


def run_nnc(*arguments: object) -> str:
    return subprocess.check_output([BUILD / "nnc", *map(str, arguments)], text=True)


def quantizing_flags(family: Family, source: Path) -> list[str]:
    """Calibration takes the initial weights and made-up data, saved beside the source."""
    if family.weights != "calibrated":
        return [f"--quantize={family.weights}"] if family.weights else []
    exact, weights, data = map(source.with_suffix, [".exact.so", ".safetensors", ".npy"])
    run_nnc(source, "-o", exact, "--target=cpu")
    Model(open_instance(exact, "cpu")).save(weights)
    np.save(data, np.random.default_rng(0).standard_normal((4, *family.shape[1:]), np.float32))
    return [f"--weights={weights}", f"--calibrate={data}"]


def check_plan(family: Family, source: Path, flags: list[str]) -> None:
    """Otherwise a change to the cost model could leave the family untried."""
    sizes = [f"--batch={family.shape[0]}", *["--train"] * (family.call == "gradient")]
    if family.input.startswith("rnn"):
        sizes.append("--stream=1" if family.call == "stream" else f"--time={family.shape[1]}")
    plan = json.loads(run_nnc("plan", source, "--device=cuda", "--json", *sizes, *flags))
    schedules = [launch["schedule"] for launch in plan["launches"]]
    print(*schedules, sep="\n")
    if not any(re.search(family.schedule, schedule) for schedule in schedules):
        raise SystemExit(f"no launch has the schedule '{family.schedule}'")


def results_of(model: Model, family: Family, weights: Arrays, x: Array) -> Arrays:
    """The output, and the gradients if the family has them."""
    model.load_state_dict(weights)
    if family.call == "stream":
        model.reset()
        steps = [model.stream(step) for step in np.split(x, x.shape[1], axis=1)]
        return {"y": np.concatenate(steps, axis=1)}
    results = {"y": model(x)}
    if family.call == "gradient":
        model.gradient(x)
        model.update()
        results |= {f"{name}'s gradient": weights[name] - model.get(name) for name in weights}
        model.load_state_dict(weights)
    return results


def compare(actual: Arrays, expected: Arrays, precision: str) -> None:
    allowed = 1e-4 + 8 * ROUNDOFF[precision]
    for name, wanted in expected.items():
        error = np.abs(actual[name] - wanted).max() / np.abs(wanted).max()
        print(f"{name} differs from the CPU's by {error:.1e} of the largest; limit {allowed:.1e}")
        if not error <= allowed:  # NaN fails too
            raise SystemExit(1)


def runner(family: Family, library: Path, flags: list[str], largest: int | None) -> Runner:
    """A rehearsal has at most the largest count of samples or steps."""
    source, reference = library.with_suffix(".nn"), library.with_suffix(".cpu.so")
    source.write_text(family.source())
    quantizing = quantizing_flags(family, source)
    check_plan(family, source, flags + quantizing)
    shared = quantizing + ["--no-stream"] * (family.call != "stream")
    run_nnc(source, "-o", library, "--target=cuda", *shared, *flags)
    run_nnc(source, "-o", reference, "--target=cpu", *shared)

    random, shape = np.random.default_rng(1), list(family.shape)
    axis = 1 if family.call == "stream" else 0
    shape[axis] = min(shape[axis], largest or shape[axis])
    x: Array = random.standard_normal(shape, np.float32)
    if "i32" in family.input:
        x = random.integers(0, 100, shape, np.int32)
    instance, on_cpu = open_instance(library, "cuda"), Model(open_instance(reference, "cpu"))
    weights = on_cpu.state_dict()
    for array in weights.values():
        if array.ndim == 1:  # a bias of 0 or a scale of 1 would hide a wrong index
            array += random.normal(0, 0.1, array.shape)
    on_gpu = Model(instance)
    if family.arch == "sm_90" and "sm_90a" not in on_gpu.device_text:
        raise SystemExit(f"Hopper's own kernels are not in use: {on_gpu.device_text}")
    expected = results_of(on_cpu, family, weights, x)
    compare(results_of(on_gpu, family, weights, x), expected, family.precision)

    steps = slice(1 if family.call == "stream" else None)
    tensors = {"x": upload(instance, x[:, steps].copy())}
    if family.call != "gradient":
        tensors["y"] = upload(instance, expected["y"][:, steps].copy())
    return repeated(instance, KINDS[family.call], tensors, "y")
