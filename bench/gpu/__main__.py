"""Runs the numerical tests on this machine's GPU, then compute-sanitizer, then times the twelve
workloads beside PyTorch and JAX. It ends with one table, whatever fails or runs out of time."""

import argparse
import asyncio
import contextlib
import fnmatch
import os
import shlex
import signal
import tempfile
import traceback
from collections.abc import Awaitable
from importlib import metadata
from pathlib import Path

from gpu import checks
from gpu.races import ROUNDOFF, run_races
from gpu.session import Session, find_gpu
from gpu.table import NOT_RUN, PROGRAMS, Check, Race, Table
from gpu.worker import TWELVE, Job

STAGES = ["tests", "sanitizer", "workloads"]
# Each must end within its share of the time. What it leaves goes to the later ones.
SHARES = {"tests": 4, "sanitizer": 1, "workloads": 6}
CLOSING_SECONDS = 10


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/gpu/run", description=__doc__)
    add = parser.add_argument
    add("--stages", nargs="+", choices=STAGES, default=STAGES)
    add("--seconds", type=float, default=570, help="for everything (default: %(default)s)")
    add(
        "--output",
        type=Path,
        default=Path("gpu-results"),
        help="a folder for the log and the table",
    )
    add("--jobs", type=int, default=min(16, len(os.sched_getaffinity(0))), help="processes at once")
    add("--tests", default="", metavar="WORDS", help="only those that pytest's -k selects")
    add("--sanitized", nargs="+", choices=checks.SANITIZED, default=list(checks.SANITIZED))
    add("--workloads", nargs="+", default=["*"], metavar="PATTERN", help=" ".join(TWELVE))
    add("--precisions", nargs="+", choices=ROUNDOFF, default=["f32", "bf16"], help="in turn")
    add("--peers", nargs="*", choices=list(PROGRAMS)[1:], default=list(PROGRAMS)[1:])
    add("--flags", type=shlex.split, default=[], help="for compiling the workloads: --flags='…'")
    add("--rehearse", action="store_true", help="on the simulator, with the peers on the CPU")
    add("--largest-batch", type=int, default=4096, help="of the workloads in a rehearsal")
    options = parser.parse_args()
    for pattern in options.workloads:
        if not fnmatch.filter(TWELVE, pattern):
            parser.error(f"no workload matches '{pattern}'")
    if options.largest_batch != 4096 and not options.rehearse:
        parser.error("--largest-batch is for --rehearse; a GPU takes the workloads as they are")
    if min(options.jobs, options.largest_batch) < 1 or options.seconds <= CLOSING_SECONDS:
        parser.error(
            f"--jobs and --largest-batch must be positive, and --seconds over {CLOSING_SECONDS}"
        )
    return options


def list_races(options: argparse.Namespace) -> list[Race]:
    def programs(workload: str) -> list[str]:
        # torch.compile leaves a recurrence to the eager kernel.
        return ["nnc", *[p for p in options.peers if p != "compile" or "lstm" not in workload]]

    return [
        Race(workload, precision, dict.fromkeys(programs(workload), NOT_RUN))
        for precision in dict.fromkeys(options.precisions)
        for workload in TWELVE
        if any(fnmatch.fnmatch(workload, pattern) for pattern in options.workloads)
    ]


def versions() -> str:
    found = []
    for package in ["torch", "triton", "jax"]:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found.append(f"{package} {metadata.version(package)}")
    return ", ".join(found) or "no peers"


async def attempt(session: Session, stage: Awaitable[None]) -> None:
    """A stage that breaks leaves its rows as they were, and the next one goes on."""
    try:
        await stage
    except TimeoutError:
        session.say("out of time")
    except Exception:
        session.say(traceback.format_exc())


async def run_stages(session: Session, options: argparse.Namespace, table: Table) -> None:
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, task.cancel)
    stages = [stage for stage in STAGES if stage in options.stages]
    rows = {check.name: check for check in table.checks}
    end = session.start + options.seconds - CLOSING_SECONDS
    for index, stage in enumerate(stages):
        seconds = (
            (end - loop.time()) * SHARES[stage] / sum(SHARES[later] for later in stages[index:])
        )
        deadline = loop.time() + seconds
        session.say(f"== {stage}, for at most {seconds:.0f} s")
        if stage == "tests":
            await asyncio.gather(
                attempt(session, checks.run_tests(session, rows["Tests"], deadline, options.tests)),
                attempt(session, checks.run_mappings(session, rows["Forced GEMM tiles"], deadline)),
            )
        elif stage == "sanitizer":
            row = rows["compute-sanitizer"]
            await attempt(session, checks.run_sanitizer(session, row, deadline, options.sanitized))
        else:
            gpu = session.gpu
            job = Job(
                str(session.scratch),
                gpu.built_for,
                gpu.simulated,
                options.largest_batch,
                options.flags,
            )
            for precision in dict.fromkeys(options.precisions):
                races = [race for race in table.races if race.precision == precision]
                await attempt(session, run_races(session, races, job, deadline))


def fill(table: Table, options: argparse.Namespace) -> None:
    rows = {"tests": ["Tests", "Forced GEMM tiles"], "sanitizer": ["compute-sanitizer"]}
    table.checks = [
        Check(name) for stage in rows if stage in options.stages for name in rows[stage]
    ]
    table.races = list_races(options) if "workloads" in options.stages else []
    try:
        gpu = find_gpu(options.rehearse)
    except OSError as error:
        table.checks.insert(0, Check("GPU", f"{error}; --rehearse needs none"))
        return
    table.device, table.rehearsal = f"{gpu.name} ({gpu.arch}), with {versions()}", gpu.simulated
    with (
        tempfile.TemporaryDirectory(prefix="nnc-", ignore_cleanup_errors=True) as scratch,
        (options.output / "log.txt").open("w") as log,
        contextlib.suppress(asyncio.CancelledError),
    ):
        session = Session(gpu, Path(scratch), log, options.jobs)
        session.say(table.device + ". This is a rehearsal." * gpu.simulated)
        asyncio.run(run_stages(session, options, table))


def main() -> int:
    options, table = parse_options(), Table()
    try:
        options.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SystemExit(f"cannot make the folder for --output: {error}") from None
    try:
        fill(table, options)
    finally:
        print(f"\n{table.text()}", flush=True)
        (options.output / "table.md").write_text(f"{table.text()}\n")
    return 0 if table.is_clean() else 1


if __name__ == "__main__":
    raise SystemExit(main())
