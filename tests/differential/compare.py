"""Holds a random model's outputs, gradients and stream to the float64 interpreter's.

python tests/differential/compare.py FIRST_SEED COUNT [BUILD …]

A build is cpu or cuda, then any of -O0, a precision and an architecture: cpu-O0, cuda-bf16-sm_90.
"""

import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

sys.path.insert(0, str(Path(__file__).parent.parent))

from differential.generate import FIRST_WIDE_SEED, generate, simpler_models
from differential.reference import Reference, Unsuitable

from helpers import ROUNDOFF, Nnc

BUILDS = ["cpu", "cpu-O0", "cuda"]


def accepts(nnc, model):
    done = nnc("check", nnc.write("model.nn", model.text()), status=None)
    assert done.returncode in (0, 1), f"the checker crashed on\n{model.text()}{done.stderr}"
    # Left to itself, a third of the models would become sequences of one step.
    return done.returncode == 0 and ("gets ff" not in done.stderr or model.seed % 10 == 0)


def rounded_precision(build):
    return next((word for word in build.split("-") if word in ROUNDOFF), None)


def flags_for(model, build):
    words = build.split("-")
    flags = ["--precision", rounded_precision(build) or ("f64" if model.double else "f32")]
    flags += ["-O0"] * ("O0" in words) + [f"--arch={w}" for w in words if w.startswith("sm_")]
    if model.seed >= FIRST_WIDE_SEED:  # a few samples then get the kernels of very many
        flags += ["--expect=batch=16384", "--blas=off"]
    return flags


def compiled_results(nnc, path, model, build, weights):
    """The same from a library, and the seed that it gave dropout."""
    save_file(weights, nnc.folder / "weights.safetensors")
    flags = ["--weights", "weights.safetensors", *flags_for(model, build)]
    library = nnc.compile(path, *flags, device=build.partition("-")[0])
    outputs = [f"{name}_out" for name in model.outputs]
    results = library.run(model.data(), outputs=outputs)
    if "_stream(" in library.library.with_suffix(".h").read_text():
        chunks = library.run(model.data(), "--stream", 1 + model.seed % 4, outputs=outputs)
        results |= {f"{name} streamed": value for name, value in chunks.items()}
    options = ["--epochs", 1, "--batch", model.batch, "--no-shuffle"]
    path = library.train(model.data(), *options)
    trained = load_file(path)
    path.unlink()  # a later step that makes the loss much worse would not replace it
    if np.any(trained.get("training.skipped", 0)):  # its gradients overflow f16 at the first scale
        raise Unsuitable
    results |= {name: trained[name].astype(np.float64) - weights[name] for name in weights}
    return results, trained["training.seed"]


def first_problem(nnc, model, builds):
    """The first build that differs from the interpreter on this model, and how; or None."""
    path = nnc.write("model.nn", model.text())
    reference = Reference(path, model)
    if problem := reference.gradient_problem():
        return "interpreter", problem
    for build in builds:
        try:
            results = compiled_results(nnc, path, model, build, reference.weights)
        except AssertionError as failure:
            return build, str(failure)
        if problem := reference.disagreement(*results, ROUNDOFF.get(rounded_precision(build), 0)):
            return build, problem
    return None


def shrink(nnc, model, build, problem):
    builds = [] if build == "interpreter" else [build]
    for simpler in simpler_models(model):
        try:
            if accepts(nnc, simpler) and (still := first_problem(nnc, simpler, builds)):
                return shrink(nnc, simpler, *still)
        except Unsuitable:
            continue
    return model, build, problem


def failure_of(nnc, seed, builds):
    """A report on the smallest failing form of this seed's model, or None."""
    model = generate(seed, lambda model: accepts(nnc, model))
    if any(map(rounded_precision, builds)):
        model = replace(model, double=False)
    if not (found := first_problem(nnc, model, builds)):
        return None
    model, build, problem = shrink(nnc, model, *found)
    shapes = {name: array.shape for name, array in model.data().items()}
    precision = flags_for(model, build)[1]
    return f"# seed {seed}, {build}, {precision}, {shapes}: {problem}\n{model.text()}"


def main(first, count, *builds):
    os.environ["NNC_POISON"] = "1"
    failed = skipped = 0
    for seed in range(int(first), int(first) + int(count)):
        with tempfile.TemporaryDirectory() as folder:
            try:
                report = failure_of(Nnc(folder), seed, builds or BUILDS)
            except Unsuitable:
                skipped, report = skipped + 1, None
        if report:
            failed += 1
            print(report, flush=True)
    print(f"{int(count) - failed - skipped} passed, {failed} failed, {skipped} skipped")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
