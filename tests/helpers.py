"""Runs the compiler as a user would. conftest.py offers these as fixtures."""

import functools
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("NNC_BUILD", ROOT / "build")).resolve()
NNC = BUILD / "nnc"
GPUSIM = BUILD / "gpusim"
ARCH = os.environ.get("NNC_TEST_ARCH", "sm_80")
TIMEOUT = 300
ROUNDOFF = {"tf32": 2**-11, "bf16": 2**-8, "f16": 2**-11}  # of the tensor cores' operands


@functools.cache
def cuda_skip_reason():
    """Why the tests cannot use the simulated driver, or None."""
    if not (GPUSIM / "libcuda.so.1").exists():
        return "this build is CPU-only: it found no NVRTC, so it has no simulated driver"
    return None


@functools.cache
def cublas_skip_reason():
    """Why the tests have no cuBLAS, real or simulated, or None."""
    if cuda_skip_reason() or os.environ.get("NNC_REAL_GPU"):
        return cuda_skip_reason()
    if b"cublasGemmEx" not in (GPUSIM / "libcuda.so.1").read_bytes():
        return "this build found no cublas_v2.h, so it has no stand-in for cuBLAS"
    return None


def environment(device="cpu"):
    """The environment in which a program finds the device. NNC_REAL_GPU=1 picks a real one."""
    variables = dict(os.environ)
    if device == "cuda" and not variables.get("NNC_REAL_GPU"):
        earlier = variables.get("LD_LIBRARY_PATH")
        variables["LD_LIBRARY_PATH"] = f"{GPUSIM}:{earlier}" if earlier else str(GPUSIM)
    return variables


@functools.cache
def real_gpu_count():
    """Asked in a process of its own, so that this one loads no driver."""
    script = """
        import ctypes
        driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
        assert driver.cuInit(0) == driver.cuDeviceGetCount(ctypes.byref(count)) == 0
        print(count.value)
    """
    return int(subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)]))


def find_filecheck():
    """LLVM's FileCheck, which Debian installs under a versioned name."""
    versioned = sorted(Path("/usr/bin").glob("FileCheck-*"))
    return shutil.which("FileCheck") or (str(versioned[-1]) if versioned else None)


def without_places(dump):
    """A dump without its comments of source lines, which reading it back does not keep."""
    return re.sub(r"  # .+:\d+$", "", dump, flags=re.MULTILINE)


class Nnc:
    """The command, run in a folder of the test's own."""

    def __init__(self, folder, program=NNC):
        self.folder = Path(folder)
        self.program = program

    def __call__(self, *arguments, status=0, device="cpu", env=None):
        """Runs nnc and checks its exit status, unless that is None."""
        done = subprocess.run(
            [self.program, *map(str, arguments)],
            cwd=self.folder,
            env=environment(device) | (env or {}),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIMEOUT,
        )
        assert status is None or done.returncode == status, (
            f"nnc {' '.join(map(str, arguments))} gave status {done.returncode}\n{done.stderr}"
        )
        return done

    def error(self, *arguments, status=1, **options):
        """The message of a run that must fail."""
        return self(*arguments, status=status, **options).stderr

    def write(self, name, contents):
        """Saves text (dedented), bytes or an array, and returns the path."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(contents, str):
            path.write_text(textwrap.dedent(contents).lstrip("\n"))
        elif isinstance(contents, bytes):
            path.write_bytes(contents)
        else:
            np.save(path, contents)
        return path

    def compile(self, source, *flags, device="cpu", name="model"):
        """Compiles a model, given as text or as a path, for one device."""
        path = source if isinstance(source, Path) else self.write(f"{name}.nn", source)
        library = self.folder / f"{name}.so"
        target = ["--target", device] + (["--arch", ARCH] if device == "cuda" else [])
        self(path, "-o", library, *target, *flags)
        return Model(self, library, device)


class Model:
    """A compiled library, driven through `nnc run` and `nnc train`."""

    def __init__(self, nnc, library, device):
        self.nnc, self.library, self.device = nnc, library, device

    def command(self, command, *arguments, **options):
        device = ["--device", self.device]
        if sanitizer := os.environ.get("NNC_PRELOAD"):  # that the library was compiled with
            options["env"] = options.get("env", {}) | {"LD_PRELOAD": sanitizer}
        return self.nnc(command, self.library, *device, *arguments, device=self.device, **options)

    def bind(self, flag, arrays):
        """Saves the arrays, and returns the arguments that name them."""
        paths = {name: self.nnc.write(f"data.{name}.npy", a) for name, a in arrays.items()}
        return [word for name, path in paths.items() for word in (flag, f"{name}={path}")]

    def run(self, inputs, *flags, outputs=None):
        """The one output as an array or, given their names, several in a dictionary."""
        paths = {name: self.nnc.folder / f"result.{name}.npy" for name in outputs or [""]}
        named = [w for n, p in paths.items() for w in ("--output", f"{n}={p}" if n else p)]
        self.command("run", *self.bind("--input", inputs), *named, *flags)
        results = {name: np.load(path) for name, path in paths.items()}
        return results if outputs else results[""]

    def train(self, data, *flags, output="trained.safetensors"):
        """Trains on a dictionary of arrays, and returns the path of the weights."""
        self.command("train", *self.bind("--data", data), "-o", output, *flags)
        return self.nnc.folder / output
