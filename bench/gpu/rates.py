"""Measures one of the cost model's constants with its kernel in rates.cu, and prints it.

The model turns cycles into time at a fixed clock. So a cycle here is one of those, whatever the
GPU's clock does, and a result can replace its constant as it is.
"""

import ctypes
import os
import re
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpu.session import ROOT

REPEATS, CHAINS, TABLE_WORDS, COPIED_WORDS = 16, 8, 1 << 22, 1 << 27  # as in rates.cu
THREADS, BLOCKS_ON_A_PROCESSOR = 256, 4
LEAST_SECONDS, SAMPLES = 0.02, 5


@dataclass(frozen=True)
class Probe:
    kernel: str
    work: int = 0  # of a block in each repeat; a latency has none, and takes a single block
    threads: int = THREADS
    archs: range = range(1000)


FROM_AMPERE = range(80, 1000)
PROBES = {
    "LAUNCH_CYCLES": Probe("launch"),
    "REACHED_BANDWIDTH_PERCENT": Probe("memory_bytes", THREADS * 2 * 16),
    "LANES_PER_CYCLE": Probe("lanes", THREADS * 4 * CHAINS),
    "WARP_PRODUCTS_PER_CYCLE": Probe(
        "warp_products", THREADS // 32 * CHAINS * 16 * 8 * 16, archs=FROM_AMPERE
    ),
    "WARPGROUP_PRODUCTS_PER_CYCLE": Probe(
        "warpgroup_products", THREADS // 128 * 64 * 128 * 16, archs=range(90, 91)
    ),
    "BYTES_PER_CYCLE": Probe("cache_bytes", THREADS * 16),
    "SHARED_BYTES_PER_CYCLE": Probe("shared_bytes", THREADS * 16),
    "GLOBAL_LATENCY": Probe("global_latency", threads=1),
    "SHARED_LATENCY": Probe("shared_latency", threads=1),
    "MMA_LATENCY": Probe("mma_latency", threads=32, archs=FROM_AMPERE),
    "BARRIER_LATENCY": Probe("barrier_latency"),
}


def cost_model() -> str:
    return "".join(path.read_text() for path in (ROOT / "codegen/cuda/cost").glob("*.[ch]"))


def assumed(name: str) -> int:
    (value,) = re.findall(rf"\b{name} = (\d+)", cost_model())
    return int(value)


def percent_of_bandwidth(bytes_per_cycle: float, processors: int, arch: int) -> float:
    """Of the figure in the model's table, for that architecture or the nearest older one."""
    rows = re.findall(r"\{(\d+), \d+, \d+, \d+, (\d+)\}", cost_model())
    gigabytes = [int(rate) for first, rate in rows if int(first) <= arch][-1]
    megabytes = bytes_per_cycle * processors * assumed("CYCLES_PER_MICROSECOND")
    return 100 * megabytes / (1000 * gigabytes)


def call(function: Any, *arguments: object) -> None:
    if status := function(*arguments):
        raise SystemExit(f"{function.__name__} gave error {status}")


def compile_kernels(arch: int) -> bytes:
    nvrtc = ctypes.CDLL(os.environ.get("NNC_NVRTC", "libnvrtc.so"))
    source = Path(__file__).with_suffix(".cu").read_bytes()
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    call(nvrtc.nvrtcCreateProgram, ctypes.byref(program), source, b"rates.cu", 0, None, None)
    option = ctypes.c_char_p(f"-arch=compute_{arch}{'a' * (arch == 90)}".encode())
    failed = nvrtc.nvrtcCompileProgram(program, 1, ctypes.byref(option))
    getter = "nvrtcGetProgramLog" if failed else "nvrtcGetPTX"
    call(nvrtc[f"{getter}Size"], program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    call(nvrtc[getter], program, text)
    if failed:
        raise SystemExit(text.value.decode())
    return text.value


def linked_table() -> bytes:
    """Leads from word 0 through 4,096 lines, all over the table, and back."""
    words = (np.arange(TABLE_WORDS, dtype=np.uint32) + 1024 * 1237) % TABLE_WORDS
    return words.tobytes()


class Kernel:
    def __init__(self, probe: Probe, arch: int, rehearsal: bool) -> None:
        self.driver = driver = ctypes.CDLL("libcuda.so.1")
        self.function, self.threads = ctypes.c_void_p(), probe.threads
        context, module, processors = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_int()
        call(driver.cuInit, 0)
        call(driver.cuDevicePrimaryCtxRetain, ctypes.byref(context), 0)
        call(driver.cuCtxPushCurrent_v2, context)
        call(driver.cuDeviceGetAttribute, ctypes.byref(processors), 16, 0)
        call(driver.cuModuleLoadData, ctypes.byref(module), compile_kernels(arch))
        call(driver.cuModuleGetFunction, ctypes.byref(self.function), module, probe.kernel.encode())
        self.processors = processors.value
        self.blocks = BLOCKS_ON_A_PROCESSOR * self.processors if probe.work and not rehearsal else 1
        self.stream = ctypes.c_void_p()
        call(driver.cuStreamCreate, ctypes.byref(self.stream), 0)
        self.buffers = self.make_buffers(rehearsal)

    def make_buffers(self, rehearsal: bool) -> list[ctypes.c_uint64]:
        return [self.upload(bytes(4 * self.blocks * THREADS)), self.upload(linked_table())]

    def upload(self, data: bytes) -> ctypes.c_uint64:
        address, size = ctypes.c_uint64(), ctypes.c_size_t(len(data))
        call(self.driver.cuMemAlloc_v2, ctypes.byref(address), size)
        call(self.driver.cuMemcpyHtoDAsync_v2, address, data, size, self.stream)
        call(self.driver.cuStreamSynchronize, self.stream)
        return address

    def launch(self, turns: int) -> None:
        arguments = [*self.buffers, ctypes.c_int(turns)]
        addresses = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        shape = self.blocks, 1, 1, self.threads, 1, 1
        call(self.driver.cuLaunchKernel, self.function, *shape, 0, self.stream, addresses, None)

    def seconds(self, turns: int) -> float:
        start = time.perf_counter()
        self.launch(turns)
        call(self.driver.cuStreamSynchronize, self.stream)
        return time.perf_counter() - start


class Copy(Kernel):
    def make_buffers(self, rehearsal: bool) -> list[ctypes.c_uint64]:
        data = linked_table() * (1 if rehearsal else COPIED_WORDS // TABLE_WORDS)
        return [self.upload(data), self.upload(data)]


class Launches(Kernel):
    """In a graph, where each waits for the one before."""

    def __init__(self, probe: Probe, arch: int, rehearsal: bool) -> None:
        super().__init__(probe, arch, rehearsal)
        self.graphs: dict[int, ctypes.c_void_p] = {}

    def capture(self, turns: int) -> ctypes.c_void_p:
        driver, graph, executable = self.driver, ctypes.c_void_p(), ctypes.c_void_p()
        call(driver.cuStreamBeginCapture_v2, self.stream, 0)
        for _ in range(turns * REPEATS):
            super().launch(turns)
        call(driver.cuStreamEndCapture, self.stream, ctypes.byref(graph))
        no_flags = ctypes.c_uint64(0)
        call(driver.cuGraphInstantiateWithFlags, ctypes.byref(executable), graph, no_flags)
        return executable

    def launch(self, turns: int) -> None:
        """The first call with these turns is slow, and a median leaves it out."""
        if turns not in self.graphs:
            self.graphs[turns] = self.capture(turns)
        call(self.driver.cuGraphLaunch, self.graphs[turns], self.stream)


def seconds_for_a_turn(kernel: Kernel) -> float:
    """What doubling the turns adds, which leaves out the launch, the start and the end."""
    turns = 1
    while min(kernel.seconds(turns), kernel.seconds(turns)) < LEAST_SECONDS:
        turns *= 2
    added = [kernel.seconds(2 * turns) - kernel.seconds(turns) for _ in range(SAMPLES)]
    return statistics.median(added) / turns


def constant_from(probe: Probe, seconds: float) -> float:
    cycles = seconds / REPEATS * 1e6 * assumed("CYCLES_PER_MICROSECOND")
    return BLOCKS_ON_A_PROCESSOR * probe.work / cycles if probe.work else cycles


def main() -> None:
    name, arch, mode = sys.argv[1:]
    kind = {"launch": Launches, "memory_bytes": Copy}.get(PROBES[name].kernel, Kernel)
    kernel = kind(PROBES[name], int(arch), mode == "rehearse")
    if mode == "rehearse":
        kernel.seconds(2)
        print("ran on the simulator, not measured")
        return
    constant = constant_from(PROBES[name], seconds_for_a_turn(kernel))
    if kind is Copy:
        constant = percent_of_bandwidth(constant, kernel.processors, int(arch))
    print(f"{constant:,.1f} measured")


if __name__ == "__main__":
    main()
