"""Times formulas in index notation beside the built-in layers, and the training steps of
models/pinn.nn and models/unet3d.nn beside JAX's and PyTorch's. All run on one core.

It needs the peers of requirements.txt. Each runs in several forms, of which the fastest counts.
"""

import argparse
import ctypes
import os
import subprocess
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from compare import PEERS, describe_machine, header, row, take_turn
from safetensors.numpy import load_file

import native
from workloads import Array, Arrays, Runner, Shape

TRAINED = "train mean(y ** 2) with adam()"
# The input's type and shape, the output's shape, the built-in, and the same as a formula.
FORMULAS: dict[str, tuple[str, Shape, Shape, str, str]] = {
    "dense": (
        "ff(512)",
        (256, 512),
        (256, 512),
        "output y = x -> dense(512) -> relu",
        """param w: [512, 512] = he
        param c: [512] = 0
        output y[b, o] = relu(sum(x[b, f] * w[o, f], over = f) + c[o])""",
    ),
    "convolution": (
        "cnn(32, 32, 32)",
        (8, 32, 32, 32),
        (8, 64, 32, 32),
        "output y = x -> conv2d(64, 3, padding = 1) -> relu",
        """param w: [64, 32, 3, 3] = he
        param c: [64] = 0
        p = pad(x, 1, 1, over = [height, width])
        output y[b, o, r: 32, s: 32] =
            relu(sum(p[b, k, r + i, s + j] * w[o, k, i, j], over = [k, i, j]) + c[o])""",
    ),
    "attention": (
        "rnn(128)",
        (2, 512, 128),
        (2, 512, 128),
        """q = dense(x, 128)
        k = dense(x, 128)
        v = dense(x, 128)
        output y = attend(q, k, v, heads = 2, causal = true)""",
        """q = dense(x, 128)
        k = dense(x, 128)
        v = dense(x, 128)
        scores[b, h: 2, i, j] = where(
            j <= i, sum(q[b, i, 64 * h + d] * k[b, j, 64 * h + d], over = [d: 64]) / 8, -1e30)
        shares = softmax(scores, over = 3)
        output y[b, i, f: 128] = sum(shares[b, f // 64, i, j] * v[b, j, f], over = j)""",
    ),
}
POINTS, VOLUMES = (4096, 2), (2, 1, 32, 32, 32)


class Library:
    """A compiled model and its first weights."""

    def __init__(self, nnc: str, source: Path, folder: Path) -> None:
        path = folder / f"{source.stem}.so"
        subprocess.run([nnc, source, "-o", path, "--target", "cpu", "--cpu", "native"], check=True)
        self.harness = native.Harness(folder, threads=1)
        self.harness.save_weights(path, path.with_suffix(".safetensors"))
        self.weights: Arrays = load_file(path.with_suffix(".safetensors"))
        self.model = self.harness.open(path)

    def runner(self, data: Arrays, trains: bool) -> Runner:
        for name, array in data.items():
            self.harness.c.model_bind(self.model, name.encode(), native.describe(array))
        loss = np.zeros((), np.float32)
        address = ctypes.c_void_p(loss.ctypes.data if trains else None)

        def run(calls: int) -> Array:
            self.harness.c.model_call(self.model, calls, address)
            return loss if trains else data["y"]

        return run


def least_times(runners: list[tuple[str, Runner]], rounds: int) -> dict[str, float]:
    """In milliseconds, by name. The runners take turns."""
    best = {name: float("inf") for name, _ in runners}
    for _ in range(rounds):
        for name, run in runners:
            best[name] = min(best[name], 1e3 * take_turn(run, time.process_time))
    return best


def time_formulas(nnc: str, folder: Path, rounds: int) -> None:
    header("Layer", "Built-in, ms", "Formula, ms", "Ratio", "Goal")
    for name, (declared, given, result, *texts) in FORMULAS.items():
        x = native.aligned(np.random.default_rng(0).standard_normal(given, np.float32))
        data = {"x": x, "y": native.aligned(np.zeros(result, np.float32))}
        libraries = {}
        for form, text in zip(["layer", "formula"], texts, strict=True):
            source = folder / f"{name}_{form}.nn"
            source.write_text(f"input x: {declared}\n{text}\n{TRAINED}\n")
            libraries[form] = Library(nnc, source, folder)
        for trains in False, True:
            runners = [(form, library.runner(data, trains)) for form, library in libraries.items()]
            layer, formula = least_times(runners, rounds).values()
            title = f"{name}, {'training step' if trains else 'inference'}"
            row(title, f"{layer:.3g}", f"{formula:.3g}", f"{formula / layer:.2f}", "≤ 1.05")
    print()


def example_data(name: str) -> Arrays:
    random = np.random.default_rng(0)
    if name == "pinn":
        return {"point": random.uniform([-1, 0], 1, POINTS).astype(np.float32)}
    labels = random.integers(0, 3, VOLUMES, np.int32)
    return {"voxels": random.standard_normal(VOLUMES, np.float32), "label": labels}


def peer_runners(peer: str, name: str, weights: Arrays, data: Arrays) -> Iterable[Runner]:
    """Peers are imported here, once the process is pinned."""
    if peer == "jax":
        import tensors_jax

        return tensors_jax.runners(name, weights, data)
    import tensors_torch

    return tensors_torch.runners(name, weights, data, compiled=peer == "compile")


def check_losses(name: str, runners: list[tuple[str, Runner]]) -> None:
    """Those of three steps, which depend on the gradients and the updates too."""
    ours, *theirs = (np.array([float(run(1)) for _ in range(3)]) for _, run in runners)
    for (peer, _), losses in zip(runners[1:], theirs, strict=True):
        if not np.abs(losses / ours - 1).max() < 1e-4:
            raise SystemExit(f"bench: on {name}, nnc's losses are {ours} and {peer}'s {losses}")


def time_examples(nnc: str, folder: Path, rounds: int, names: list[str], peers: list[str]) -> None:
    header("Training step, ms", "nnc", *[PEERS[peer] for peer in peers], "Faster by")
    for name in names:
        library = Library(nnc, native.BENCH.parent / "models" / f"{name}.nn", folder)
        data = {key: native.aligned(array) for key, array in example_data(name).items()}
        runners = [("nnc", library.runner(data, trains=True))]
        for peer in peers:
            runners += [(peer, run) for run in peer_runners(peer, name, library.weights, data)]
        check_losses(name, runners)
        ours, *theirs = least_times(runners, rounds).values()
        ratio = f"{min(theirs) / ours:.2f}×" if theirs else "–"
        row(name, *[f"{milliseconds:.3g}" for milliseconds in (ours, *theirs)], ratio)


def main() -> None:
    parts, peers = ["formulas", "pinn", "unet3d"], ["torch", "compile", "jax"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=parts, choices=parts)
    parser.add_argument("--peers", nargs="*", default=peers, choices=peers)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--nnc", default=str(native.BENCH.parent / "build/nnc"))
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    examples = [part for part in options.parts if part != "formulas"]
    describe_machine(["jax" if peer == "jax" else "torch" for peer in options.peers])
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        native.build(folder)
        if "formulas" in options.parts:
            time_formulas(options.nnc, folder, 3 * options.rounds)
        if examples:
            time_examples(options.nnc, folder, options.rounds, examples, options.peers)


if __name__ == "__main__":
    main()
