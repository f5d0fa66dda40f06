"""Times nnc against its peers on the CPU, after checking that all compute the same results."""

import argparse
import fnmatch
import json
import multiprocessing
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import native
import pretrained
from workloads import WORKLOADS, Arrays, Runner, Workload

PEERS = {"torch": "PyTorch", "compile": "torch.compile", "onnx": "ONNX Runtime", "jax": "JAX"}
PACKAGES = {"torch": "torch", "compile": "torch", "onnx": "onnxruntime", "jax": "jax"}
SAMPLE_SECONDS = 0.0005  # calls are timed in batches at least this long
TURN_SECONDS = 0.04
SCALE, SCALE_GOAL = 10, 11  # that many times the batch should cost at most this many times as much


@dataclass(frozen=True)
class Plan:
    nnc: Path
    flags: list[str]
    folder: Path
    workloads: list[Workload]
    peers: list[str]
    rounds: int
    published: Path | None  # the trained weights, if a workload needs them

    def source(self, workload: Workload) -> str:
        return str(native.BENCH / "models" / f"{workload.model}.nn")

    def library(self, workload: Workload) -> Path:
        return self.folder / f"{workload.model}.so"

    def weights_file(self, workload: Workload) -> Path:
        """What every program starts from: trained weights, or else nnc's initial ones."""
        path = self.folder / f"{workload.model}.safetensors"
        if path.exists():
            return path
        if self.published and workload.model == pretrained.MODEL:
            pretrained.convert(self.published, path)
        else:
            native.Harness(self.folder, 1).save_weights(self.library(workload), path)
        return path

    def weights(self, workload: Workload) -> Arrays:
        weights: Arrays = load_file(self.weights_file(workload))
        return weights

    def flops(self, workload: Workload) -> float:
        shape = workload.input[1]
        sizes = ["--batch", str(shape[workload.batch_axis])]
        if len(shape) == 3 and workload.loss != "members":
            sizes += ["--time", str(shape[1])]
        command = [
            str(self.nnc),
            "plan",
            self.source(workload),
            "--device",
            "cpu",
            "--json",
            *sizes,
        ]
        plan = json.loads(subprocess.check_output(command + ["--train"] * bool(workload.loss)))
        return float(sum(launch["flops"] for launch in plan["launches"]))


def aligned_data(workload: Workload) -> Arrays:
    return {name: native.aligned(array) for name, array in workload.data().items()}


def peer_runners(
    plan: Plan, peer: str, workload: Workload, data: Arrays, harness: native.Harness
) -> list[Runner]:
    """A peer's ways to run the workload. Peers are imported here, once the process is pinned."""
    weights = plan.weights(workload)
    if peer == "jax":
        import peer_jax

        return peer_jax.runners(workload, weights, data)
    if peer == "onnx":
        import peer_onnx

        models = [] if workload.loss else peer_onnx.export(workload, weights, plan.folder)
        return [harness.onnx_runner(workload, model, data) for model in models]
    if peer == "compile" and workload.model == "lstm":
        return []  # it leaves the recurrence to the eager kernel
    import peer_torch

    return peer_torch.runners(workload, weights, data, harness.threads, peer == "compile")


def check(workload: Workload, runners: list[tuple[str, Runner]]) -> None:
    """Compares outputs, or the losses of three steps, which depend on gradients and updates too."""
    results = [np.array([run(1).copy() for _ in range(3)]) for _, run in runners]
    for (name, _), result in zip(runners[1:], results[1:], strict=True):
        error = np.abs(result - results[0]).max() / np.abs(result).max()
        if not error < 1e-4:
            raise SystemExit(
                f"bench: nnc and {PEERS[name]} differ on {workload.name} by {error:.1e}"
            )


def take_turn(run: Runner, clock: Callable[[], float] = time.perf_counter) -> float:
    """The least time for one call."""
    best, calls, end = float("inf"), 1, clock() + TURN_SECONDS
    for sample in range(1 << 30):
        start = clock()
        if start > end and sample >= 2:
            break
        run(calls)
        seconds = clock() - start
        best = min(best, seconds / calls)
        calls *= 2 if seconds < SAMPLE_SECONDS else 1
    return best


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    row(*cells)
    row(*["---"] * len(cells))


def measure(plan: Plan, threads: int) -> None:
    """Prints one table. It runs in a process of its own, pinned to `threads` cores."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])
    harness = native.Harness(plan.folder, threads)
    print(f"\n{threads} thread{'s' * (threads > 1)}, in ms:\n")
    header("Workload", "nnc", *[PEERS[peer] for peer in plan.peers], "Faster by", "Goal", "Of peak")
    # On one core, the time that this process gets is all that passes, but for other programs'.
    clock = time.process_time if threads == 1 else time.perf_counter
    peak, notes = 0.0, []
    for workload in plan.workloads:
        data = aligned_data(workload)
        published = plan.published if workload.model == pretrained.MODEL else None
        trained = plan.weights_file(workload) if published else None
        run = harness.nnc_runner(workload, plan.library(workload), data, trained)
        if published:
            notes.append(pretrained.check_top_five(published, data[workload.input[0]], run(1)))
        runners = [("nnc", run)]
        for peer in plan.peers:
            runners += [(peer, run) for run in peer_runners(plan, peer, workload, data, harness)]
        check(workload, runners)
        best = {name: float("inf") for name, _ in runners}
        for _ in range(plan.rounds):
            peak = max(peak, harness.peak_flops(), harness.peak_flops())
            for name, run in runners:
                best[name] = min(best[name], take_turn(run, clock))
                time.sleep(0.1 if threads > 1 else 0)  # until its threads stop spinning
        ours = best.pop("nnc")
        row(
            workload.name,
            f"{1e3 * ours:.3g}",
            *[f"{1e3 * best[peer]:.3g}" if peer in best else "–" for peer in plan.peers],
            f"{min(best.values()) / ours:.2f}×" if best else "–",
            f"{workload.goal if threads == 1 else 1:g}×",
            f"{plan.flops(workload) / ours / peak / threads:.0%}",
        )
    print(f"\nThe FMA peak of one core was {peak / 1e9:.0f} GFLOP/s.", *notes)


def memory_used(plan: Plan, workload: Workload) -> int:
    """The tensors, and what loading and calling the library add. It needs a process of its own."""
    harness, data = native.Harness(plan.folder, 1), aligned_data(workload)
    harness.c.malloc_trim(0)  # or the library would reuse pages that are already counted
    before = native.resident_bytes()
    run = harness.nnc_runner(workload, plan.library(workload), data)
    run(2)
    return native.resident_bytes() - before + sum(array.nbytes for array in data.values())


def times_taken(plan: Plan, workload: Workload) -> tuple[float, float]:
    """For one call, at the workload's batch and at SCALE times that.

    The small calls are timed SCALE at once. The least of many brief samples would catch the
    processor at a speed that it cannot hold for a long one.
    """
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    harness = native.Harness(plan.folder, 1)
    small, large = (
        harness.nnc_runner(sized, plan.library(sized), aligned_data(sized))
        for sized in (workload, workload.scaled(SCALE))
    )
    runners: list[Runner] = [lambda calls: small(SCALE * calls), large]
    rounds = [[take_turn(run, time.process_time) for run in runners] for _ in range(plan.rounds)]
    brief, long = (min(turns) for turns in zip(*rounds, strict=True))
    return brief / SCALE, long


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def measure_scaling(plan: Plan) -> None:
    print(f"\nnnc on 1 thread, at each workload's batch and at {SCALE} times that:\n")
    header("Workload", "Time in ms", "Ratio", "Memory in MB", "Ratio", "Goal")
    for workload in plan.workloads:
        pair = [workload, workload.scaled(SCALE)]
        with new_process() as process:
            brief, long = process.submit(times_taken, plan, workload).result()
        memory = []
        for sized in pair:
            with new_process() as process:
                memory.append(process.submit(memory_used, plan, sized).result())
        row(
            workload.name,
            f"{1e3 * brief:.3g} → {1e3 * long:.3g}",
            f"{long / brief:.1f}×",
            f"{memory[0] / 1e6:.1f} → {memory[1] / 1e6:.1f}",
            f"{memory[1] / memory[0]:.1f}×",
            f"≤ {SCALE_GOAL}×",
        )


def compile_time(plan: Plan, workload: Workload, library: Path, targets: str) -> str:
    command = [str(plan.nnc), plan.source(workload), "-o", str(library), "--target", targets]
    start = time.perf_counter()
    # nnc may have been built without CUDA, and then says so.
    done = subprocess.run([*command, "--no-cache", *plan.flags], check=targets == "cpu")
    return "–" if done.returncode else f"{time.perf_counter() - start:.1f} s"


def compile_models(plan: Plan, with_cuda: bool) -> None:
    header("Model", "Compiles for the CPU in", "Library", "With sm_80 and sm_90 in")
    for workload in {workload.model: workload for workload in plan.workloads}.values():
        library, both = plan.library(workload), plan.folder / "both.so"
        row(
            workload.model,
            compile_time(plan, workload, library, "cpu"),
            f"{library.stat().st_size / 1e3:,.0f} KB",
            compile_time(plan, workload, both, "cuda,cpu") if with_cuda else "–",
        )


def measure_start(plan: Plan, workload: Workload) -> None:
    starts = {"nnc": native.start(plan.folder, workload, plan.library(workload))}
    if "onnx" in plan.peers:
        import peer_onnx

        models = peer_onnx.export(workload, plan.weights(workload), plan.folder)
        library = native.onnxruntime_library()
        starts[PEERS["onnx"]] = min(native.start(plan.folder, workload, library, m) for m in models)
    print()
    header(f"{workload.name}, from C", "Load to first result", "Peak memory")
    for name, (seconds, memory) in starts.items():
        row(name, f"{1e3 * seconds:.2g} ms", f"{memory / 1e6:.1f} MB")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    names = " ".join(workload.name for workload in WORKLOADS)
    parser.add_argument("workloads", nargs="*", default=["*"], help=f"names or patterns: {names}")
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=list(PEERS))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument(
        "--scaling", action="store_true", help=f"no peers: nnc's cost at {SCALE} times the batch"
    )
    parser.add_argument("--cpu", default="native", help="passed to nnc; the peers still use all")
    parser.add_argument("--nnc", type=Path, default=native.BENCH.parent / "build" / "nnc")
    options = parser.parse_args()
    for pattern in options.workloads:
        if not fnmatch.filter(names.split(), pattern):
            parser.error(f"no workload matches '{pattern}'; choose from {names}")
    cores = len(os.sched_getaffinity(0))
    if not all(1 <= threads <= cores for threads in options.threads):
        parser.error(f"--threads must be from 1 to {cores} on this machine")
    if not options.nnc.exists():
        parser.error(f"{options.nnc} is missing: build it first")
    return options


def describe_machine(packages: list[str]) -> None:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    processors = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    versions = {f"{package} {version(package)}" for package in packages}
    print(", ".join(processors[:1] + sorted(versions)), end="\n\n")


def main() -> None:
    options = parse_options()
    workloads = [w for w in WORKLOADS if any(fnmatch.fnmatch(w.name, p) for p in options.workloads)]
    peers = [] if options.scaling else options.peers
    trained = not options.scaling and any(w.model == pretrained.MODEL for w in workloads)
    published = pretrained.download() if trained else None
    describe_machine([PACKAGES[peer] for peer in peers])
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--cpu", options.cpu]
        plan = Plan(options.nnc, flags, Path(folder), workloads, peers, options.rounds, published)
        native.build(plan.folder)
        compile_models(plan, with_cuda=not options.scaling)
        if options.scaling:
            measure_scaling(plan)
            return
        if WORKLOADS[0] in workloads:
            measure_start(plan, WORKLOADS[0])
        for threads in options.threads:
            process = multiprocessing.get_context("spawn").Process(
                target=measure, args=(plan, threads)
            )
            process.start()
            process.join()
            if process.exitcode:
                raise SystemExit(1)


if __name__ == "__main__":
    main()
