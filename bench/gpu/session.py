"""What the stages share: the machine, the clock, the log, and processes that can be stopped."""

import asyncio
import contextlib
import ctypes
import os
import shutil
import signal
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("NNC_BUILD", ROOT / "build")).resolve()
CARRIED = ROOT / "carried"  # by a bundle: what the machine may lack
DEFAULT_ARCHS = "sm_80,sm_90"
DYING_SECONDS = 5  # the driver takes a while to free what a process had
Variables = dict[str, str]


@dataclass(frozen=True)
class Gpu:
    name: str
    arch: str
    driver: Path
    simulated: bool

    @property
    def number(self) -> int:
        return int(self.arch.removeprefix("sm_"))

    @property
    def built_for(self) -> str:
        """What users get without --arch, if that has machine code for this GPU."""
        return DEFAULT_ARCHS if self.arch in DEFAULT_ARCHS.split(",") else self.arch


def find_gpu(rehearse: bool) -> Gpu:
    """The first one. Raises OSError with the reason why there is none."""
    driver = ctypes.CDLL(str(BUILD / "gpusim/plain/libcuda.so.1") if rehearse else "libcuda.so.1")
    name, major, minor = ctypes.create_string_buffer(256), ctypes.c_int(), ctypes.c_int()
    status = (
        driver.cuInit(0)
        or driver.cuDeviceGetName(name, len(name), 0)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), 75, 0)  # the compute capability
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), 76, 0)
    )
    if status:
        raise OSError(f"the CUDA driver gave error {status}")
    mapped = (
        line.split(maxsplit=5)[-1]
        for line in Path("/proc/self/maps").read_text().split("\n")
        if line
    )
    path = next(Path(file) for file in mapped if "/libcuda.so" in file)
    simulated = b"simulat" in name.value.lower()
    return Gpu(name.value.decode(), f"sm_{major.value}{minor.value}", path, simulated)


def toolkit_folders(name: str) -> list[Path]:
    nvcc = shutil.which("nvcc")
    roots = [
        os.environ.get("CUDA_HOME"),
        nvcc and Path(nvcc).resolve().parents[1],
        "/usr/local/cuda",
    ]
    return [Path(root, name) for root in roots if root and Path(root, name).is_dir()]


def search_path(variable: str, folders: Sequence[Path]) -> Variables:
    """The folders, before those that the variable has."""
    return {variable: ":".join(filter(None, [*map(str, folders), os.environ.get(variable)]))}


@dataclass
class Session:
    gpu: Gpu
    scratch: Path
    log: TextIO
    jobs: int  # processes at once
    save: Callable[[], None] = lambda: None  # the results so far, in case this process is killed
    start: float = field(default_factory=time.monotonic)

    def say(self, text: str) -> None:
        line = f"[{time.monotonic() - self.start:3.0f} s] {text}"
        print(line, flush=True)
        self.record(line)
        self.save()

    def record(self, text: str) -> None:
        print(text, file=self.log, flush=True)

    def nnc_variables(self) -> Variables:
        """Only for what runs nnc, so that the peers keep their own libraries."""
        simulator = [self.gpu.driver.parent] if self.gpu.simulated else []
        libraries = [
            *simulator,
            CARRIED / "lib",
            *toolkit_folders("lib64"),
            *toolkit_folders("lib"),
        ]
        return (
            search_path("LD_LIBRARY_PATH", libraries)
            | search_path("PATH", toolkit_folders("bin"))
            | {"XDG_CACHE_HOME": str(self.scratch)}  # no run is fed by another's compiles
        )

    @contextlib.asynccontextmanager
    async def process(
        self, command: Sequence[object], variables: Variables
    ) -> AsyncIterator[asyncio.subprocess.Process]:
        """Its output and errors come through one pipe. Leaving kills it and all that it started."""
        process = await asyncio.create_subprocess_exec(
            *map(str, command),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            cwd=ROOT,
            env=os.environ | {"TMPDIR": str(self.scratch)} | variables,
            process_group=0,
            limit=1 << 24,
        )
        try:
            yield process
        finally:
            await stop(process)

    async def outcome_of(self, command: Sequence[object], variables: Variables) -> tuple[int, str]:
        """Runs a command. Returns its status and its output."""
        async with self.process(command, variables) as process:
            output = (await process.communicate())[0].decode(errors="replace")
            status = await process.wait()
        self.record(f"$ {' '.join(map(str, command))}\n{output}")
        return status, output

    async def problem_of(self, command: Sequence[object], variables: Variables) -> str | None:
        """Runs a command. Returns the end of its output if it fails."""
        status, output = await self.outcome_of(command, variables)
        return ending(output, status) if status else None


async def stop(process: asyncio.subprocess.Process) -> bool:
    """Kills it and all that it started. Returns whether they ended: one may hang in the driver."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    try:
        await asyncio.wait_for(process.communicate(), DYING_SECONDS)
    except TimeoutError:
        return False
    return True


def ending(output: str, status: int | None) -> str:
    last = [line[:200] for line in output.strip().splitlines()[-4:]]
    return "\n    ".join([f"status {status}", *last])


async def lines_of(process: asyncio.subprocess.Process) -> AsyncIterator[str]:
    assert process.stdout
    async for line in process.stdout:
        yield line.decode(errors="replace").rstrip()


def until(deadline: float) -> contextlib.AbstractAsyncContextManager[object]:
    """Raises TimeoutError at that time of the monotonic clock."""
    return asyncio.timeout(deadline - time.monotonic())
