"""From the caller's arrays to dense memory of the right type, without a copy where it can."""

import contextlib
import ctypes
import math
import weakref
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnc import dlpack
from nnc.errors import ArgumentError, DataError, DeviceError
from nnc.library import Instance, Tensor, Variable


class Buffer(NamedTuple):
    """Row-major memory, which lasts as long as `owner`."""

    address: int
    shape: tuple[int, ...]
    on_gpu: bool
    owner: object


class DeviceArray:
    """A result on the GPU. Other libraries take it through the CUDA array interface."""

    def __init__(self, instance: Instance, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype
        self._instance = instance
        memory = ctypes.c_void_p()
        if size := math.prod(shape) * dtype.itemsize:
            instance.do(instance.api.allocate, size, ctypes.byref(memory))
            weakref.finalize(self, instance.ask, instance.api.release, memory).atexit = False
        self._address = memory.value or 0

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        data = (self._address, False)
        return {"version": 3, "data": data, "typestr": self.dtype.str, "shape": self.shape}

    def numpy(self) -> NDArray[Any]:
        """A copy on the host."""
        array = np.empty(self.shape, self.dtype)
        if array.size:
            copy = self._instance.api.copy
            self._instance.do(copy, array.ctypes.data, self._address, array.nbytes)
        return array

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype})"


def shape_text(shape: Sequence[object]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def _host_view(interface: dict[str, Any], owner: object, wanted: np.dtype[Any]) -> NDArray[Any]:
    is_bfloat = interface["typestr"] == "bfloat16"  # which NumPy lacks: the top of a float32
    dtype = np.dtype(np.uint16 if is_bfloat else interface["typestr"])
    if 0 in interface["shape"]:
        return np.empty(interface["shape"], wanted if is_bfloat else dtype)
    interface = interface | {"typestr": dtype.str}
    view = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
    if not is_bfloat:
        return view
    if wanted.name == "bfloat16":
        return view.view(wanted)
    widened = np.asarray(view.astype(np.uint32) << 16).view(np.float32)
    widened.flags.writeable = False  # a copy, so no place for a result
    return widened


def _is_real(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype.name == "bfloat16"


def _convert(array: NDArray[Any], wanted: Tensor | Variable) -> NDArray[Any]:
    """Real numbers may be rounded. Anything else must keep its value."""
    is_real = _is_real(wanted.dtype)
    if array.size and array.dtype.kind not in "biu" and not (is_real and _is_real(array.dtype)):
        raise ArgumentError(f"{wanted.name} takes {wanted.dtype}, not {array.dtype}")
    with np.errstate(over="ignore"):
        converted = array.astype(wanted.dtype, order="C")
    lost = np.isinf(converted) & ~np.isinf(array) if is_real else converted != array
    if lost.any():
        raise DataError(f"{wanted.name} holds {array[lost][0]}, which {wanted.dtype} cannot")
    return converted


def _on_host(array: NDArray[Any], wanted: Tensor | Variable, written: bool) -> Buffer:
    usable = array.dtype == wanted.dtype and array.flags.c_contiguous
    if written and not (usable and array.flags.writeable):
        raise ArgumentError(f"{wanted.name} needs a writable, contiguous array of {wanted.dtype}")
    if not usable:
        same_type = array.dtype == wanted.dtype
        array = array.copy(order="C") if same_type else _convert(array, wanted)
    return Buffer(array.ctypes.data, array.shape, False, array)


def _is_contiguous(shape: tuple[int, ...], strides: Sequence[int] | None, step: int) -> bool:
    if strides is None or 0 in shape:
        return True
    return all(
        extent == 1 or strides[axis] == step * math.prod(shape[axis + 1 :])
        for axis, extent in enumerate(shape)
    )


def _on_gpu(
    interface: dict[str, Any], owner: object, wanted: Tensor | Variable, written: bool
) -> Buffer:
    shape, (address, read_only) = tuple(interface["shape"]), interface["data"]
    if interface["typestr"] not in (wanted.dtype.name, wanted.dtype.str):
        given = interface["typestr"]
        raise ArgumentError(f"{wanted.name} takes {wanted.dtype} on the GPU, not {given}")
    if not _is_contiguous(shape, interface.get("strides"), wanted.dtype.itemsize):
        raise ArgumentError(f"{wanted.name} must be contiguous on the GPU")
    if interface.get("mask") is not None:
        raise ArgumentError(f"{wanted.name} cannot be a masked array")
    if written and read_only:
        raise ArgumentError(f"{wanted.name} needs a writable array")
    return Buffer(address, shape, True, owner)


def _wait_for_stream(gpu: int, stream: int) -> None:
    """The default streams belong to the current context, of which a thread may have none."""

    def check(status: int) -> None:
        if status:
            raise DeviceError(f"cannot wait for an array's stream: CUDA error {status}")

    driver, device, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_void_p()
    with contextlib.ExitStack() as undo:
        check(driver.cuDeviceGet(ctypes.byref(device), gpu))
        check(driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device))
        undo.callback(driver.cuDevicePrimaryCtxRelease_v2, device)
        check(driver.cuCtxPushCurrent_v2(context))
        undo.callback(driver.cuCtxPopCurrent_v2, ctypes.byref(context))
        check(driver.cuStreamSynchronize(ctypes.c_void_p(stream)))


def _require_gpu(instance: Instance, name: str) -> None:
    if not instance.on_gpu:
        raise ArgumentError(f"{name} is on a GPU, but the model is on the CPU")


def take(
    instance: Instance, value: Any, wanted: Tensor | Variable, written: bool = False
) -> Buffer:
    """The memory of an array, or of a converted copy if it is only read and is on the host."""
    if isinstance(value, np.ndarray):
        if np.ma.is_masked(value):
            raise ArgumentError(f"{wanted.name} cannot be a masked array")
        return _on_host(value, wanted, written)
    if hasattr(value, "__dlpack__"):
        device = value.__dlpack_device__()[0]
        if device in dlpack.HOST_DEVICES:
            return _on_host(_host_view(*dlpack.borrow(value, None), wanted.dtype), wanted, written)
        if device not in dlpack.CUDA_DEVICES:
            raise ArgumentError(f"{wanted.name} is on neither the CPU nor a CUDA device")
        _require_gpu(instance, wanted.name)
        return _on_gpu(*dlpack.borrow(value, instance.cuda_stream), wanted, written)
    if (interface := getattr(value, "__cuda_array_interface__", None)) is not None:
        _require_gpu(instance, wanted.name)
        if interface.get("stream") not in (None, instance.cuda_stream):
            _wait_for_stream(instance.gpu, interface["stream"])
        return _on_gpu(interface, value, wanted, written)
    if written:
        raise ArgumentError(f"{wanted.name} needs an array to write to")
    return _on_host(np.asarray(value), wanted, written)
