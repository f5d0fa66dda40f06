"""Times the workloads. A process for each compiles beside the others, and is then timed alone."""

import asyncio
import contextlib
import sys
import time
from dataclasses import dataclass, replace

import numpy as np

from gpu.families import ROUNDOFF
from gpu.session import Session, ending, lines_of, stop, until
from gpu.table import NOT_RUN, PROGRAMS, Race
from gpu.worker import READY, TIMED, Job

TIMING_SECONDS = 1.5  # kept free for each process, to be timed and to end
LONGEST_TIMING_SECONDS = 30
PEER_VARIABLES = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or the first process would take most of the memory
    "TORCHINDUCTOR_COMPILE_THREADS": "4",
    "OMP_NUM_THREADS": "1",
}


def allowed_error(job: Job) -> float:
    """Of the largest result. The peers round activations too; in a loss the errors average out."""
    return 1e-4 + ROUNDOFF[job.precision] * (2 if job.workload().loss else 16)


def disagreement(job: Job) -> str | None:
    """A family has been compared with the CPU already. Without nnc's results there is no ratio."""
    if job.stage == "smoke" or not job.results_file("nnc").exists():
        return None
    ours, theirs = np.load(job.results_file("nnc"))[0], np.load(job.results_file(job.program))
    error = np.abs(theirs - ours).max() / np.abs(ours).max()
    return None if error <= allowed_error(job) else f"differs by {error:.1e}"


@dataclass
class Entrant:
    session: Session
    race: Race
    job: Job
    process: asyncio.subprocess.Process
    ready: bool = False

    def conclude(self, time: float | str, detail: str = "") -> None:
        self.race.times[self.job.program] = time
        unit = "µs, not on a GPU" if self.job.rehearsal else "µs"
        text = time if isinstance(time, str) else f"{1e6 * time:,.1f} {unit}"
        self.session.say(f"{self.job.name}: {text}{detail}")

    async def answer(self, word: str) -> str | None:
        """What follows the word, or None if the process ends first."""
        output = []
        async for line in lines_of(self.process):
            self.session.record(f"{self.job.name}: {line}")
            if word in line:
                return line.partition(word)[2]
            output.append(line)
        self.conclude("failed", " with " + ending("\n".join(output), await self.process.wait()))
        return None

    async def prepare(self) -> None:
        if self.race.times[self.job.program] == NOT_RUN:
            self.race.times[self.job.program] = "out of time"
        self.ready = await self.answer(READY) is not None

    async def measure(self) -> None:
        assert self.process.stdin
        self.process.stdin.write(b"\n")
        if (seconds := await self.answer(TIMED)) is None:
            return
        if problem := disagreement(self.job):
            self.conclude(problem, f" from nnc, and took {1e6 * float(seconds):,.1f} µs")
        else:
            self.conclude(float(seconds))

    async def leave(self) -> None:
        """Until it has ended, its queued work and the freeing of its memory disturb the others."""
        if not await stop(self.process):
            self.session.say(f"{self.job.name} does not end, and may slow those after it")


async def run_heat(session: Session, entries: list[tuple[Race, Job]], deadline: float) -> None:
    async with contextlib.AsyncExitStack() as processes:
        entrants = []
        for race, job in entries:
            variables = session.nnc_variables() if job.program == "nnc" else PEER_VARIABLES
            command = [sys.executable, "-m", "gpu.worker", job.text()]
            process = await processes.enter_async_context(session.process(command, variables))
            entrants.append(Entrant(session, race, job, process))
        with contextlib.suppress(TimeoutError):
            async with until(deadline - TIMING_SECONDS * len(entrants)):
                await asyncio.gather(*[entrant.prepare() for entrant in entrants])
        await asyncio.gather(*[entrant.leave() for entrant in entrants if not entrant.ready])
        for entrant in [entrant for entrant in entrants if entrant.ready]:
            with contextlib.suppress(TimeoutError):
                async with until(min(deadline, time.monotonic() + LONGEST_TIMING_SECONDS)):
                    await entrant.measure()
            await entrant.leave()


async def run_races(session: Session, races: list[Race], model: Job, deadline: float) -> None:
    """Program by program, the slowest to compile last.

    nnc is first. It gives the weights and the results, so it runs even if it has a time.
    """
    for program, title in PROGRAMS.items():
        entries = []
        for race in races:
            job = replace(
                model, program=program, workload_name=race.workload, precision=race.precision
            )
            if program == "nnc" or (
                race.times.get(program) == NOT_RUN and job.file("weights.npz").exists()
            ):
                entries.append((race, job))
        for first in range(0, len(entries), session.jobs):
            heat = entries[first : first + session.jobs]
            left = deadline - time.monotonic()
            if left < 2 * TIMING_SECONDS * len(heat):
                return
            session.say(f"{title} prepares {len(heat)}")
            # One that hangs must leave time for those after it.
            share = 1 if program == "compile" else 1 / 2
            if model.stage == "smoke":
                share = len(heat) / len(entries[first:])
            await run_heat(session, heat, deadline - (1 - share) * left)
