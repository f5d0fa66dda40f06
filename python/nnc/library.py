"""A loaded library, what its descriptor says, and an instance of it."""

import ctypes
import os
import re
import struct
import tempfile
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnc import abi
from nnc.errors import STATUS_ERRORS, ArgumentError, Error, FileError

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Tensor:
    """An input, target, output or input gradient. An extent is a number, or a formula in sizes."""

    name: str
    role: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]


@dataclass(frozen=True)
class Variable:
    """A parameter, statistic, gradient, state or result, which the instance holds."""

    name: str
    role: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


def decode(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


def encode(text: str) -> bytes:
    if "\0" in text:
        raise ArgumentError(f"{text!r} holds a NUL character")
    return text.encode(errors="surrogateescape")


def _is_whole_library(path: Path) -> bool:
    """The loader trusts a file's headers, and dies on one that was copied only in part."""
    layout = struct.Struct("<4s36xQ10xHH")  # of ELF64: its magic, and its table of sections
    with path.open("rb") as file:
        header = file.read(layout.size)
    if len(header) < layout.size:
        return False
    magic, offset, entry_bytes, count = layout.unpack(header)
    return bool(magic == b"\x7fELF" and offset + entry_bytes * count <= path.stat().st_size)


def _open(path: Path) -> ctypes.CDLL:
    try:
        if not _is_whole_library(path):
            raise OSError("it is not a shared library, or it is cut short")
        # Given a name that it has seen, the loader would hand back the library from before the
        # file was compiled again.
        with tempfile.TemporaryDirectory(prefix="nnc-") as folder:
            link = Path(folder, path.name)
            link.symlink_to(path.resolve())
            return ctypes.CDLL(str(link))
    except OSError as error:
        raise FileError(f"cannot load '{path}': {error.strerror or error}") from None


def _tensor_dtype(tensor: abi.Tensor) -> np.dtype[Any]:
    if abi.ELEMENTS[tensor.element] != "bfloat16":
        return np.dtype(abi.ELEMENTS[tensor.element])
    try:
        import ml_dtypes
    except ImportError:
        problem = f"{decode(tensor.name)} is a bfloat16, which NumPy lacks"
        raise Error(f"{problem}; install the package ml_dtypes") from None
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def _describe_tensor(tensor: abi.Tensor) -> Tensor:
    shape = [a.extent if a.extent >= 0 else decode(a.text) for a in tensor.axes[: tensor.rank]]
    return Tensor(decode(tensor.name), abi.ROLES[tensor.role], _tensor_dtype(tensor), tuple(shape))


def _describe_variable(variable: abi.Variable) -> Variable:
    shape = tuple(variable.extents[: variable.rank])
    dtype = np.dtype(abi.ELEMENTS[variable.element])
    return Variable(decode(variable.name), abi.ROLES[variable.role], dtype, shape)


class Library:
    """Stays loaded for as long as anything refers to it."""

    def __init__(self, path: StrPath) -> None:
        loaded = _open(Path(path))
        unload = ctypes.CDLL(None).dlclose
        weakref.finalize(self, unload, ctypes.c_void_p(loaded._handle)).atexit = False
        if not hasattr(loaded, "nnc_describe"):
            raise FileError(f"'{path}' is a library that nnc did not make")
        loaded.nnc_describe.restype = ctypes.POINTER(abi.Descriptor)
        self.api = api = loaded.nnc_describe().contents
        if api.abi_version != abi.ABI_VERSION or api.size < ctypes.sizeof(abi.Descriptor):
            raise FileError(f"'{path}' was made by another version of nnc; compile it again")

        self.size_names = [decode(name) for name in api.size_names[: api.size_count]]
        self.tensors = [_describe_tensor(tensor) for tensor in api.tensors[: api.tensor_count]]
        self.variables = [_describe_variable(v) for v in api.variables[: api.variable_count]]

    def check(self, status: int) -> None:
        """Raises the error of this thread's latest call, if it failed."""
        if status != 0:
            raise STATUS_ERRORS.get(status, Error)(decode(self.api.error()))


def parse_device(device: str) -> tuple[str, int]:
    """The kind of device, and the GPU's number."""
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", device):
        raise ArgumentError(f"device takes auto, cpu, cuda or cuda:N, not {device!r}")
    kind, _, number = device.partition(":")
    return kind, int(number or 0)


def _destroy(library: Library, handle: ctypes.c_void_p) -> None:
    library.api.destroy(handle)


class Instance:
    """Is destroyed once neither a model nor an array on its device refers to it."""

    def __init__(
        self, library: Library, device: str, threads: int, seed: int, cuda_stream: int
    ) -> None:
        kind, gpu = parse_device(device)
        options = abi.Options(
            ctypes.sizeof(abi.Options), abi.DEVICES.index(kind), gpu, threads, cuda_stream, seed
        )
        if (options.threads, options.seed) != (threads, seed):
            raise ArgumentError(f"threads = {threads} or seed = {seed} is out of range")
        self.library, self.api = library, library.api
        self.handle = ctypes.c_void_p()
        library.check(self.api.create(ctypes.byref(self.handle), ctypes.byref(options)))
        # At exit, another thread may still be inside a call.
        weakref.finalize(self, _destroy, library, self.handle).atexit = False
        self.on_gpu = abi.DEVICES[self.api.device(self.handle)] == "cuda"
        self.options, self.gpu, self.seed = options, gpu, seed
        self.cuda_stream = cuda_stream or 1  # as DLPack and the array interface name the default
        self.lock = threading.RLock()  # a call holds no GIL, and the instance takes one at a time
        self.training = threading.Lock()  # held by a whole run, which frees `lock` for its callback

    def ask(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Calls one of the descriptor's functions with this instance."""
        with self.lock:
            return function(self.handle, *arguments)

    def do(self, function: Callable[..., Any], *arguments: object) -> None:
        """The same, for one that returns a status."""
        with self.lock:
            self.library.check(function(self.handle, *arguments))
