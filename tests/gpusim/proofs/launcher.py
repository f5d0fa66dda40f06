"""Launches kernels that are given as PTX, in a process of their own, so with a fresh driver."""

import ctypes
import json
import os
import pickle
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import ml_dtypes
import numpy as np

TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "tf32": np.float32}
# Triton writes newer PTX than the installed toolkit's driver would take.
SETTINGS = {"NNC_GPUSIM_ARCH": "sm_90", "NNC_GPUSIM_DRIVER_VERSION": "13090"}
# The numbers of cuda.h.
ELEMENT_CODES = {"float16": 6, "float32": 7, "bfloat16": 9, "tf32": 11}
MAX_DYNAMIC_SHARED_BYTES = 8
PROGRAMMATIC_STREAM_SERIALIZATION = 6


@dataclass
class TensorMap:
    tensor: np.ndarray
    box: list[int]
    swizzle: int = 0
    element: str = ""


@dataclass
class Launch:
    """Each argument is a number, an array to copy to the device, or a TensorMap."""

    ptx: str
    name: str
    arguments: list
    grid: tuple = (1, 1, 1)
    block: tuple = (128, 1, 1)
    shared_bytes: int = 0
    overlaps: bool = False
    # A library whose describe_NAME(tensors, sizes, launch) fills in the kernel's one parameter.
    host_library: Path | None = None


@dataclass
class Outcome:
    errors: str
    result: np.ndarray | None = None
    launches: list = field(default_factory=list)


def run(result, *launches, allow=""):
    """Gives what the array `result` holds after the launches, and the report of each."""
    from helpers import GPUSIM, TIMEOUT

    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        process = subprocess.run(
            [sys.executable, __file__, GPUSIM / "libcuda.so.1"],
            input=pickle.dumps((result, launches)),
            env={**os.environ, **SETTINGS, "NNC_GPUSIM_REPORT": report, "NNC_GPUSIM_ALLOW": allow},
            capture_output=True,
            timeout=TIMEOUT,
            check=False,
        )
        if process.returncode:
            return Outcome(process.stderr.decode())
        counts = json.loads(report.read_text())["launches"]
        return Outcome(process.stderr.decode(), pickle.loads(process.stdout), counts)


def eighths(shape, precision, seed):
    """Every precision holds these exactly, and f32 holds the sums of their products."""
    return (np.random.default_rng(seed).integers(-100, 100, shape) / 8).astype(TYPES[precision])


def operands(precision, m, n, k):
    """A, B, room for their product, and the product."""
    a, b = eighths((m, k), precision, 1), eighths((k, n), precision, 2)
    return a, b, np.full((m, n), np.nan, np.float32), a.astype(float) @ b.astype(float)


def byte_operands(left, right, m, n, k):
    """The same for bytes of those types, from their whole range."""
    random = np.random.default_rng(1)
    a = random.integers(0, 256, (m, k), np.uint8).view(left)
    b = random.integers(0, 256, (k, n), np.uint8).view(right)
    return a, b, np.full((m, n), -1, np.int32), a.astype(np.int64) @ b


def assert_exact(outcome, expected):
    assert outcome.errors == ""
    np.testing.assert_array_equal(outcome.result, expected)


class Attribute(ctypes.Structure):
    _fields_ = [("id", ctypes.c_uint64), ("value", ctypes.c_uint64 * 8)]


class Configuration(ctypes.Structure):
    _fields_ = [
        ("sizes", ctypes.c_uint * 7),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.POINTER(Attribute)),
        ("attribute_count", ctypes.c_uint),
    ]


def aligned_buffer(size):
    buffer = ctypes.create_string_buffer(size + 128)
    return (ctypes.c_char * size).from_buffer(buffer, -ctypes.addressof(buffer) % 128)


def c_array(kind, values):
    return (kind * len(values))(*values)


class Driver:
    def __init__(self, path):
        self.library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)  # for a host library to call
        self.addresses = {}
        context = ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxPushCurrent_v2", context)

    def call(self, name, *arguments):
        if error := getattr(self.library, name)(*arguments):
            sys.exit(f"{name} failed with {error}")

    def address_of(self, array):
        if id(array) not in self.addresses:
            address, size = ctypes.c_uint64(), ctypes.c_size_t(array.nbytes)
            self.call("cuMemAlloc_v2", ctypes.byref(address), size)
            self.call("cuMemcpyHtoD_v2", address, array.tobytes(), size)
            self.addresses[id(array)] = address
        return self.addresses[id(array)]

    def encode(self, wanted):
        tensor, encoded = wanted.tensor, aligned_buffer(128)
        self.call(
            "cuTensorMapEncodeTiled",
            encoded,
            ELEMENT_CODES[wanted.element or tensor.dtype.name],
            tensor.ndim,
            self.address_of(tensor),
            c_array(ctypes.c_uint64, tensor.shape[::-1]),
            c_array(ctypes.c_uint64, tensor.strides[-2::-1]),
            c_array(ctypes.c_uint32, wanted.box[::-1]),
            c_array(ctypes.c_uint32, [1] * tensor.ndim),
            *(0, wanted.swizzle, 0, 0),
        )
        return encoded

    def value_of(self, argument):
        if isinstance(argument, TensorMap):
            return self.encode(argument)
        if isinstance(argument, np.ndarray):
            return self.address_of(argument)
        return ctypes.c_uint64(argument)

    def prepare(self, launch):
        """Gives the arguments, and the sizes of the grid, the block and shared memory."""
        values = [self.value_of(argument) for argument in launch.arguments]
        if not launch.host_library:
            return values, [*launch.grid, *launch.block, launch.shared_bytes]
        described = aligned_buffer(4096 + 128)
        describe = ctypes.CDLL(launch.host_library)[f"describe_{launch.name}"]
        tensors, sizes = values[:3], launch.arguments[3:]
        describe(c_array(ctypes.c_uint64, tensors), c_array(ctypes.c_int, sizes), described)
        return [described], list((ctypes.c_uint * 7).from_buffer(described, 4096))

    def launch(self, launch, values, sizes):
        module, function = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuModuleLoadData", ctypes.byref(module), launch.ptx.encode())
        self.call("cuModuleGetFunction", ctypes.byref(function), module, launch.name.encode())
        if sizes[6]:
            self.call("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED_BYTES, sizes[6])
        attribute = Attribute(PROGRAMMATIC_STREAM_SERIALIZATION, (launch.overlaps,))
        configuration = Configuration(tuple(sizes), None, ctypes.pointer(attribute), 1)
        arguments = c_array(ctypes.c_void_p, [ctypes.addressof(value) for value in values])
        self.call("cuLaunchKernelEx", ctypes.byref(configuration), function, arguments, None)


def main():
    result, launches = pickle.load(sys.stdin.buffer)
    driver = Driver(sys.argv[1])
    # Every copy comes before the first launch, so that none lies between two kernels.
    for launch, prepared in [(launch, driver.prepare(launch)) for launch in launches]:
        driver.launch(launch, *prepared)
    host, size = ctypes.c_void_p(result.ctypes.data), ctypes.c_size_t(result.nbytes)
    driver.call("cuMemcpyDtoH_v2", host, driver.address_of(result), size)
    pickle.dump(result, sys.stdout.buffer)


if __name__ == "__main__":
    import launcher  # the classes that were pickled are those of this name

    launcher.main()
