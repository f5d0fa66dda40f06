"""The stages that give a line each: the tests, compute-sanitizer and the cost model's constants."""

import asyncio
import contextlib
import json
import re
import shutil
import signal
import sys
import time
from collections import Counter

from gpu.rates import assumed
from gpu.session import (
    BUILD,
    CARRIED,
    ROOT,
    Session,
    Variables,
    ending,
    lines_of,
    search_path,
    until,
)
from gpu.table import Check

REPORTING_SECONDS = 8  # for pytest to print its failures, once it is interrupted
# Between them, they have every schedule and every precision.
SANITIZED = {"stem": "f32", "conv_lstm": "bf16", "transformer": "tf32", "many_nets": "f16"}
NO_TESTS = 5  # pytest's status
LONGEST_PROBE_SECONDS = 20
TOOLS = ["memcheck", "racecheck", "synccheck"]


def test_variables(session: Session) -> Variables:
    variables = session.nnc_variables() | search_path("PYTHONPATH", [CARRIED / "python"])
    if CARRIED.exists():
        variables["NNC_CHECK_FOLDER"] = str(CARRIED / "check")
    return variables | {
        "NNC_REAL_GPU": "1",
        "NNC_TEST_ARCH": session.gpu.built_for,
        "NNC_EVERY_PRECISION": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # the machine's own may not suit this pytest
        "OPENBLAS_NUM_THREADS": "1",
    }


class Tally:
    """Follows the lines of `pytest --verbose` under xdist."""

    def __init__(self, session: Session, check: Check, finished: dict[str, str]) -> None:
        self.session, self.check, self.finished = session, check, finished
        self.earlier = Counter(finished.values())
        self.outcomes: dict[str, str] = {}
        self.unloadable: set[str] = set()
        self.total = 0

    def read(self, line: str) -> None:
        self.session.record(line)
        if found := re.search(r"workers? \[(\d+) items?\]", line):
            self.total = int(found[1])
        elif found := re.match(r"_+ ERROR collecting (\S+)", line):
            self.unloadable.add(found[1])
        elif found := re.match(r"\[gw\d+\].* (PASSED|FAILED|ERROR|SKIPPED) (tests/.*)", line):
            self.outcomes[found[2]] = "failed" if found[1] == "ERROR" else found[1].lower()
            if self.outcomes[found[2]] == "failed":
                self.finished.pop(found[2], None)  # its teardown can fail after it has passed
                self.session.say(f"FAILED {found[2]}")
            else:
                self.finished[found[2]] = self.outcomes[found[2]]
            if len(self.outcomes) % 40 == 0:
                self.session.say(f"{len(self.outcomes)} of {self.total} tests")
        elif re.match(r"(FAILED|ERROR) tests/", line):
            self.session.say(line[:240])
        counts = self.earlier + Counter(self.outcomes.values())
        counts["not reached"] = self.total - len(self.outcomes)
        counts["files could not be imported"] = len(self.unloadable)
        words = [f"{count} {what}" for what, count in counts.items() if count > 0]
        self.check.result = ", ".join(words) or "none ran"


async def run_tests(
    session: Session, check: Check, deadline: float, finished: dict[str, str]
) -> None:
    (listed := session.scratch / "finished.txt").write_text("\n".join(finished))
    variables = test_variables(session) | {"COLUMNS": "240", "NNC_FINISHED_TESTS": str(listed)}
    command = [sys.executable, "-m", "pytest", "-p", "xdist.plugin", "-p", "no:cacheprovider"]
    command += [
        "-m",
        "cuda",
        "-k",
        check.selection,
        "--verbose",
        "--tb=short",
        "--color=no",
        "-rfE",
    ]
    command += [
        f"--numprocesses={session.jobs}",
        "-pgpu.remaining",
        "--dist=worksteal",
        "--continue-on-collection-errors",
    ]
    tally = Tally(session, check, finished)
    async with session.process(command, variables) as process:
        for limit in (deadline - REPORTING_SECONDS, deadline):
            with contextlib.suppress(TimeoutError):
                async with until(limit):
                    async for line in lines_of(process):
                        tally.read(line)
                    status = await process.wait()
                    none_left = status == NO_TESTS and bool(tally.earlier)
                    check.passed = status == 0 or none_left
                    return
            with contextlib.suppress(ProcessLookupError):
                process.send_signal(signal.SIGINT)


async def run_mappings(session: Session, check: Check, deadline: float) -> None:
    """The unit test that forces GEMM tiles. It is linked to the simulator, hence the preload."""
    variables = test_variables(session) | {"LD_PRELOAD": str(session.gpu.driver)}
    check.result = "out of time"
    async with until(deadline):
        problem = await session.problem_of([BUILD / "tests/unit/test_cuda_mappings"], variables)
    check.result, check.passed = "failed" if problem else "passed", not problem
    if problem:
        session.say(f"FAILED {check.name}: {problem}")


async def measure_rate(session: Session, check: Check, deadline: float) -> None:
    """In a process of its own, so that a fault spares the others."""
    mode = "rehearse" if session.gpu.simulated else "measure"
    command = [sys.executable, "-m", "gpu.rates", check.name, session.gpu.number, mode]
    check.result = "out of time"
    async with until(min(deadline, time.monotonic() + LONGEST_PROBE_SECONDS)):
        status, output = await session.outcome_of(command, session.nnc_variables())
    if status:
        check.result = "failed"
        session.say(f"FAILED {check.name}: {ending(output, status)}")
    else:
        check.result = f"{output.splitlines()[-1]}; the model has {assumed(check.name):,}"
        check.passed = True
        session.say(f"{check.name}: {check.result}")


async def sanitize_case(session: Session, name: str, tool_commands: list[list[str]]) -> bool:
    """Takes one epoch of a case under each tool."""
    folder, library = ROOT / "tests/cases" / name, session.scratch / f"{name}.so"
    case = json.loads((folder / "case.json").read_text())
    build: list[object] = [BUILD / "nnc", folder / "model.nn", "-o", library, "--target=cuda"]
    build += ["--arch", session.gpu.built_for, "--precision", SANITIZED[name], "--no-stream"]
    train: list[object] = [BUILD / "nnc", "train", library, "--device=cuda", "--epochs=1"]
    train += [f"--data={key}={folder / key}.npy" for key in case["inputs"] + case["targets"]]
    variables = session.nnc_variables()
    problems = [await session.problem_of(build, variables)]
    if not problems[0]:
        runs = [
            session.problem_of([*tool, *train, "-o", f"{library}.{number}"], variables)
            for number, tool in enumerate(tool_commands)
        ]
        problems = await asyncio.gather(*runs)
    for problem in filter(None, problems):
        session.say(f"FAILED {name} in {SANITIZED[name]}: {problem}")
    return not any(problems)


async def run_sanitizer(session: Session, check: Check, deadline: float, cases: list[str]) -> None:
    sanitizer = shutil.which("compute-sanitizer", path=session.nnc_variables()["PATH"])
    if session.gpu.simulated:
        tools, success = [["env"]], "ran without it, under the simulator's checks"
    elif sanitizer:
        tools = [[sanitizer, "--tool", tool, "--error-exitcode", "99"] for tool in TOOLS]
        success = f"clean under {', '.join(TOOLS)}"
    else:
        check.result = "not installed"
        return
    tasks = [asyncio.create_task(sanitize_case(session, name, tools)) for name in cases]
    try:
        await asyncio.wait(tasks, timeout=deadline - time.monotonic())
        outcomes = Counter(
            "out of time" if not task.done() else success if task.result() else "failed"
            for task in tasks
        )
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    check.result = "; ".join(f"{count} {what}" for what, count in outcomes.items())
    check.passed = list(outcomes) == [success]
