"""One program on one workload: it compiles, saves its first results, and waits to be timed."""

import json
import statistics
import sys
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from gpu.families import FAMILIES
from gpu.large import large_workloads
from workloads import WORKLOADS, Runner, Shape, Workload

TWELVE = [w.name for w in WORKLOADS if w.model in ("stem", "mlp", "lstm", "unet", "ensemble")]
READY, TIMED = "worker is ready", "seconds for a call:"
CHECKED_CALLS = 5  # of which the last two replay PyTorch's graph
SAMPLES, SAMPLE_SECONDS = 5, 0.03
FEWEST_SAMPLES = 3  # once they have taken a second; their median still ignores one


@dataclass(frozen=True)
class Job:
    folder: str
    arch: str
    rehearsal: bool
    largest_batch: int
    flags: list[str]  # for nnc
    stage: str = ""
    program: str = ""
    workload_name: str = ""
    precision: str = ""

    @property
    def name(self) -> str:
        return f"{self.workload_name}, {self.precision}, {self.program}"

    def text(self) -> str:
        return json.dumps(asdict(self))

    def file(self, ending: str) -> Path:
        return Path(self.folder, f"{self.workload_name}.{self.precision}.{ending}")

    def results_file(self, program: str) -> Path:
        return self.file(f"{program}.npy")

    def workload(self) -> Workload:
        known = [*WORKLOADS, *large_workloads(self.rehearsal)]
        (whole,) = [workload for workload in known if workload.name == self.workload_name]
        if not self.rehearsal:
            return whole

        def cut(name: str, shape: Shape) -> tuple[str, Shape]:
            axis = whole.batch_axis
            return name, (*shape[:axis], min(shape[axis], self.largest_batch), *shape[axis + 1 :])

        return replace(whole, input=cut(*whole.input), output=cut(*whole.output))


def family_runner(job: Job) -> Runner:
    from gpu import smoke

    (family,) = [f for f in FAMILIES if (f.name, f.precision) == (job.workload_name, job.precision)]
    flags = [*family.flags_for(job.arch), *job.flags]
    return smoke.runner(family, job.file("so"), flags, job.largest_batch if job.rehearsal else None)


def runners_for(job: Job) -> list[Runner]:
    """A program's ways to run the workload. Each process imports only its own framework."""
    if job.stage == "smoke":
        return [family_runner(job)]
    workload, weights_file = job.workload(), job.file("weights.npz")
    if job.program == "nnc":
        from gpu import with_nnc

        library = job.file("so")
        with_nnc.build(
            workload, library, ["--arch", job.arch, "--precision", job.precision, *job.flags]
        )
        return [with_nnc.runner(workload, library, weights_file)]
    weights, device = dict(np.load(weights_file)), "cpu" if job.rehearsal else "cuda"
    if job.program == "jax":
        from gpu import with_jax

        return [with_jax.runner(workload, weights, job.precision, device)]
    from gpu import with_torch

    return with_torch.runners(workload, weights, job.precision, device, job.program == "compile")


def seconds_for_a_call(run: Runner) -> float:
    """The median over runs of calls that are queued back to back, and then waited for."""
    calls, samples = 1, list[float]()
    while len(samples) < (SAMPLES if sum(samples) * calls < 1 else FEWEST_SAMPLES):
        start = time.perf_counter()
        run(calls)
        seconds = time.perf_counter() - start
        if seconds >= SAMPLE_SECONDS:
            samples.append(seconds / calls)
        else:  # any longer runs of as many calls were held up, as by a GPU that had been idle
            calls, samples = 2 * calls, []
    return statistics.median(samples)


def main() -> None:
    job = Job(**json.loads(sys.argv[1]))
    runners = runners_for(job)
    # The losses of several steps depend on the gradients and the updates too.
    results = [[run(1).copy() for _ in range(CHECKED_CALLS)] for run in runners]
    np.save(job.results_file(job.program), np.array(results))
    print(READY, flush=True)
    if sys.stdin.readline():
        print(TIMED, min(map(seconds_for_a_call, runners)), flush=True)


if __name__ == "__main__":
    main()
