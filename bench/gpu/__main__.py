"""Tests nnc on this machine's GPU and times it beside PyTorch and JAX, the main things first.
It ends with one table, whatever fails or runs out of time, and --resume goes on from there."""

import argparse
import asyncio
import contextlib
import fnmatch
import functools
import hashlib
import os
import shlex
import signal
import tempfile
import traceback
from collections.abc import Awaitable
from importlib import metadata
from pathlib import Path

from gpu import checks, progress
from gpu.families import FAMILIES, ROUNDOFF
from gpu.large import LARGE
from gpu.races import run_races
from gpu.rates import PROBES
from gpu.session import BUILD, Gpu, Session, find_gpu
from gpu.table import NOT_RUN, PROGRAMS, STAGES, Check, Race, Table
from gpu.worker import TWELVE, Job

# Each must end within its share of the time. What it leaves goes to the later ones.
SHARES = {"smoke": 4, "rates": 1, "large": 8, "workloads": 3, "tests": 3, "sanitizer": 1}
NAMES = [*dict.fromkeys(family.name for family in FAMILIES), *LARGE, *TWELVE]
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
    add("--resume", type=Path, metavar="FOLDER", help="the --output of the run to go on from")
    add("--jobs", type=int, default=min(16, len(os.sched_getaffinity(0))), help="processes at once")
    add("--tests", default="", metavar="WORDS", help="only those that pytest's -k selects")
    add("--sanitized", nargs="+", choices=checks.SANITIZED, default=list(checks.SANITIZED))
    add("--workloads", nargs="+", default=["*"], metavar="PATTERN", help=" ".join(NAMES))
    add("--precisions", nargs="+", choices=ROUNDOFF, default=["f32", "bf16"], help="of the twelve")
    add("--peers", nargs="*", choices=list(PROGRAMS)[1:], default=list(PROGRAMS)[1:])
    add("--flags", type=shlex.split, default=[], help="for compiling the workloads: --flags='…'")
    add("--rehearse", action="store_true", help="on the simulator, with the peers on the CPU")
    add("--largest-batch", type=int, default=4096, help="of the workloads in a rehearsal")
    options = parser.parse_args()
    for pattern in options.workloads:
        if not fnmatch.filter(NAMES, pattern):
            parser.error(f"no workload matches '{pattern}'")
    if options.largest_batch != 4096 and not options.rehearse:
        parser.error("--largest-batch is for --rehearse; a GPU takes the workloads as they are")
    if min(options.jobs, options.largest_batch) < 1 or options.seconds <= CLOSING_SECONDS:
        parser.error(
            f"--jobs and --largest-batch must be positive, and --seconds over {CLOSING_SECONDS}"
        )
    return options


def list_races(options: argparse.Namespace, gpu: Gpu) -> list[Race]:
    def race(stage: str, workload: str, precision: str, peers: list[str]) -> Race:
        programs = ["nnc", *[peer for peer in peers if peer in options.peers]]
        return Race(stage, workload, precision, dict.fromkeys(programs, NOT_RUN))

    races = [race("smoke", f.name, f.precision, []) for f in FAMILIES if f.runs_on(gpu.number)]
    large = [*[(workload, "bf16") for workload in LARGE], ("dense-4096", "f32")]
    races += [
        # Only PyTorch has a cache of keys and values here.
        race("large", name, precision, ["torch"] + ["jax"] * (name != "gpt2-token") + ["compile"])
        for name, precision in large
    ]
    races += [
        # torch.compile leaves a recurrence to the eager kernel.
        race("workloads", name, precision, ["torch", "jax"] + ["compile"] * ("lstm" not in name))
        for precision in dict.fromkeys(options.precisions)
        for name in TWELVE
    ]
    return [
        race
        for race in races
        if race.stage in options.stages
        and any(fnmatch.fnmatch(race.workload, pattern) for pattern in options.workloads)
    ]


def list_checks(options: argparse.Namespace, gpu: Gpu) -> list[Check]:
    rows = [
        *[Check("rates", name) for name, probe in PROBES.items() if gpu.number in probe.archs],
        Check("tests", "Tests", selection=options.tests),
        Check("tests", "Forced GEMM tiles"),
        Check("sanitizer", "compute-sanitizer", selection=" ".join(options.sanitized)),
    ]
    return [check for check in rows if check.stage in options.stages]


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


async def run_stage(
    session: Session, options: argparse.Namespace, table: Table, stage: str, deadline: float
) -> None:
    gpu, rows = session.gpu, {check.name: check for check in table.checks_left(stage)}
    job = Job(
        str(session.scratch),
        gpu.built_for,
        gpu.simulated,
        options.largest_batch,
        options.flags,
        stage,
    )
    races = table.races_left(stage)
    if stage == "rates":
        for row in rows.values():
            await attempt(session, checks.measure_rate(session, row, deadline))
    elif stage == "tests":
        runs = [
            checks.run_tests(session, row, deadline, table.finished_tests)
            if name == "Tests"
            else checks.run_mappings(session, row, deadline)
            for name, row in rows.items()
        ]
        await asyncio.gather(*[attempt(session, run) for run in runs])
    elif stage == "sanitizer":
        await checks.run_sanitizer(session, rows["compute-sanitizer"], deadline, options.sanitized)
    elif stage == "workloads":
        for precision in dict.fromkeys(race.precision for race in races):
            alike = [race for race in races if race.precision == precision]
            await attempt(session, run_races(session, alike, job, deadline))
    else:
        await run_races(session, races, job, deadline)


async def run_stages(session: Session, options: argparse.Namespace, table: Table) -> None:
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, task.cancel)
    stages = [
        stage
        for stage in STAGES
        if stage in options.stages and (table.checks_left(stage) or table.races_left(stage))
    ]
    end = session.start + options.seconds - CLOSING_SECONDS
    for index, stage in enumerate(stages):
        seconds = (
            (end - loop.time()) * SHARES[stage] / sum(SHARES[later] for later in stages[index:])
        )
        session.say(f"== {stage}, for at most {seconds:.0f} s")
        await attempt(session, run_stage(session, options, table, stage, loop.time() + seconds))


def empty_table(options: argparse.Namespace, gpu: Gpu) -> Table:
    device = f"{gpu.name} ({gpu.arch}), with {versions()}"
    setup = {
        "GPU or peers": device,
        "nnc": hashlib.sha256((BUILD / "nnc").read_bytes()).hexdigest(),
        "--flags": shlex.join(options.flags),
        "--largest-batch": str(options.largest_batch),
    }
    return Table(device, gpu.simulated, list_checks(options, gpu), list_races(options, gpu), setup)


def main() -> int:
    options = parse_options()
    try:
        gpu = find_gpu(options.rehearse)
    except OSError as error:
        raise SystemExit(f"no GPU: {error}; --rehearse needs none") from None
    table = empty_table(options, gpu)
    if not (table.checks or table.races):
        raise SystemExit("--workloads names nothing in these --stages")
    if options.resume:
        progress.take_over(table, progress.load(options.resume))
    try:
        options.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SystemExit(f"cannot make the folder for --output: {error}") from None
    save = functools.partial(progress.save, table, options.output)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="nnc-", ignore_cleanup_errors=True) as scratch,
            (options.output / "log.txt").open("a" if options.resume else "w") as log,
            contextlib.suppress(asyncio.CancelledError),
        ):
            session = Session(gpu, Path(scratch), log, options.jobs, save)
            session.say(table.device + ". This is a rehearsal." * gpu.simulated)
            asyncio.run(run_stages(session, options, table))
    finally:
        print(f"\n{table.text()}", flush=True)
        save()
    return 0 if table.is_clean() else 1


if __name__ == "__main__":
    raise SystemExit(main())
