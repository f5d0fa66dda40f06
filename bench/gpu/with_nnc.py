"""nnc on a GPU, with its tensors there."""

import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from gpu.large import Large, streams
from gpu.session import BUILD, ROOT
from nnc.abi import EntryKind
from nnc.arrays import DeviceArray
from nnc.calls import Call
from nnc.library import Instance, Library
from nnc.model import Model
from workloads import Array, Runner, Workload


def build(workload: Workload, library: Path, flags: list[str]) -> None:
    source = ROOT / "bench/models" / f"{workload.model}.nn"
    flags = [*flags, "--target=cuda"] + ["--no-train"] * (not workload.loss)
    if isinstance(workload, Large):
        flags += workload.flags
    if not streams(workload):
        flags.append("--no-stream")
    subprocess.run([BUILD / "nnc", source, "-o", library, *flags], check=True)


def upload(instance: Instance, array: Array) -> DeviceArray:
    copy = DeviceArray(instance, array.shape, array.dtype)
    address, _ = copy.__cuda_array_interface__["data"]
    instance.do(instance.api.copy, address, array.ctypes.data, array.nbytes)
    return copy


def open_instance(library: Path, device: str) -> Instance:
    return Instance(Library(library), device, threads=1, seed=0, cuda_stream=0)


def repeated(instance: Instance, kind: EntryKind, tensors: dict[str, Any], output: str) -> Runner:
    call = Call(instance, kind)
    trains = kind in (EntryKind.TRAIN_STEP, EntryKind.GRADIENT)
    losses = np.zeros(instance.api.loss_count, np.float32)
    enqueue, arguments = instance.api.call, (instance.handle, call.kind, call.sizes, call.addresses)

    # A Call waits, so it is only the last of a run. The first run, of one, sets the sizes.
    def run(calls: int) -> Array:
        for _ in range(calls - 1):
            if status := enqueue(*arguments, None):
                instance.library.check(status)
        call((), tensors, losses.ctypes.data if trains else None)
        return np.asarray(losses.sum()) if trains else tensors[output].numpy()

    return run


def runner(workload: Workload, library: Path, weights_file: Path) -> Runner:
    """Saves the initial weights for the peers."""
    instance = open_instance(library, "cuda")
    model, (output, shape) = Model(instance), workload.output
    np.savez(weights_file, allow_pickle=False, **model.state_dict())
    kind = EntryKind.TRAIN_STEP if workload.loss else EntryKind.RUN
    tensors: dict[str, Any] = workload.data()
    if streams(workload):  # its token stays on the host, or each call would wait to check it
        kind = EntryKind.STREAM
        model.reset(time=workload.prompt_steps)
        model.stream(workload.prompt())
    else:
        tensors = {name: upload(instance, array) for name, array in tensors.items()}
    if not workload.loss:
        tensors[output] = upload(instance, np.full(shape, np.nan, np.float32))
    return repeated(instance, kind, tensors, output)
