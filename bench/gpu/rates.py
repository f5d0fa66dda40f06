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

REPEATS, CHAINS, TABLE_WORDS = 16, 8, 1 << 22  # as in rates.cu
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


def assumed(name: str) -> int:
    text = "".join(path.read_text() for path in (ROOT / "codegen/cuda/cost").glob("*.[ch]"))
    (value,) = re.findall(rf"\b{name} = (\d+)", text)
    return int(value)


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
        self.blocks = (
            BLOCKS_ON_A_PROCESSOR * processors.value if probe.work and not rehearsal else 1
        )
        self.buffers = [self.upload(bytes(4 * self.blocks * THREADS)), self.upload(linked_table())]

    def upload(self, data: bytes) -> ctypes.c_uint64:
        address, size = ctypes.c_uint64(), ctypes.c_size_t(len(data))
        call(self.driver.cuMemAlloc_v2, ctypes.byref(address), size)
        call(self.driver.cuMemcpyHtoDAsync_v2, address, data, size, None)
        call(self.driver.cuStreamSynchronize, None)
        return address

    def seconds(self, turns: int) -> float:
        arguments = [*self.buffers, ctypes.c_int(turns)]
        addresses = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        shape = self.blocks, 1, 1, self.threads, 1, 1
        start = time.perf_counter()
        call(self.driver.cuLaunchKernel, self.function, *shape, 0, None, addresses, None)
        call(self.driver.cuStreamSynchronize, None)
        return time.perf_counter() - start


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
    kernel = Kernel(PROBES[name], int(arch), mode == "rehearse")
    if mode == "rehearse":
        kernel.seconds(2)
        print("ran on the simulator, not measured")
    else:
        print(f"{constant_from(PROBES[name], seconds_for_a_turn(kernel)):,.1f} measured")


if __name__ == "__main__":
    main()
