"""One entry of a library: matches arrays to its tensors, works out the sizes, and calls it."""

import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnc.abi import EntryKind
from nnc.arrays import Buffer, DeviceArray, shape_text, take
from nnc.errors import ArgumentError, SizeError
from nnc.library import Instance, Tensor, decode

Shape = tuple[int, ...]


def _misfit(tensor: Tensor, shape: Shape, wanted: Shape | None = None) -> SizeError:
    here = f", here {shape_text(wanted)}" if wanted and wanted != tensor.shape else ""
    return SizeError(
        f"{tensor.name} has the shape {shape_text(shape)}, "
        f"but the model takes {shape_text(tensor.shape)}{here}"
    )


def _complete(tensor: Tensor, shape: Shape) -> Shape:
    """A last axis of 1, as labels have, may be left out."""
    if len(shape) == len(tensor.shape) - 1 and tensor.shape[-1] == 1:
        return (*shape, 1)
    if len(shape) != len(tensor.shape):
        raise _misfit(tensor, shape)
    return shape


class Call:
    """Tensors are known by their numbers in the descriptor."""

    def __init__(self, instance: Instance, kind: int) -> None:
        self.instance, self.library, self.kind = instance, instance.library, kind
        api = instance.api
        self.sizes = (ctypes.c_int64 * api.size_count)()
        self.addresses = (ctypes.c_void_p * api.tensor_count)()
        entry = api.entries[kind]
        if not entry.name:
            self.library.check(api.check_sizes(kind, self.sizes))  # which says why it is missing
        self.name = decode(entry.name)
        self.finding = api.found.contents if api.found else None
        given = self.finding.first_length if self.finding else api.size_count
        self.needed_sizes: list[int] = [s for s in entry.sizes[: entry.size_count] if s < given]
        self.lengths = range(given, api.size_count)  # of outputs, which the call finds
        self.tensors = {n: self.library.tensors[n] for n in entry.tensors[: entry.tensor_count]}
        self.numbers = {tensor.name: number for number, tensor in self.tensors.items()}
        self.read = [n for n, tensor in self.tensors.items() if tensor.role in ("input", "target")]
        self.written = [number for number in self.tensors if number not in self.read]
        names = {self.library.size_names[size] for size in self.lengths}
        self.found = [n for n in self.written if names.intersection(self.tensors[n].shape)]
        # Most calls repeat the shapes of the one before.
        self.given_shapes: dict[int, Shape] | None = None
        self.result_shapes: dict[int, Shape] = {}

    def _refuse(self, problem: str) -> ArgumentError:
        names = ", ".join(self.tensors[number].name for number in self.read)
        return ArgumentError(f"{problem}; {self.name} takes {names}")

    def _match(self, arrays: Sequence[object], named: Mapping[str, object]) -> dict[int, object]:
        if len(arrays) > len(self.read):
            raise self._refuse(f"{len(arrays)} arrays are too many")
        values = dict(zip(self.read, arrays, strict=False))
        for name, value in named.items():
            if name not in self.numbers:
                raise self._refuse(f"'{name}' is unknown")
            if self.numbers[name] in values:
                raise self._refuse(f"{name} is given twice")
            if self.numbers[name] in self.found:
                raise self._refuse(f"the call finds the length of {name}, so it makes that array")
            values[self.numbers[name]] = value
        for number in self.read:
            if number not in values:
                raise self._refuse(f"{self.tensors[number].name} is missing")
        return values

    def _find_sizes(self, shapes: dict[int, Shape]) -> None:
        found: dict[str | int, int] = {}
        for number in [n for n in self.read + self.written if n in shapes]:
            for formula, extent in zip(self.tensors[number].shape, shapes[number], strict=True):
                found.setdefault(formula, extent)
        for size in self.needed_sizes:
            name = self.library.size_names[size]
            if name not in found:
                raise SizeError(f"no axis of the arrays gives the size {name}")
            self.sizes[size] = found[name]
        if self.finding:
            self.finding.suggest(self.sizes)
        self.library.check(self.instance.api.check_sizes(self.kind, self.sizes))

    def _shape_of(self, number: int) -> Shape:
        api = self.instance.api
        extents = (ctypes.c_int64 * len(self.tensors[number].shape))()
        if self.kind == EntryKind.STREAM and number in self.written:
            self.instance.do(api.stream_shape, number, self.sizes[api.time_size], extents)
        else:
            api.shape(number, self.sizes, extents)
        return tuple(extents)

    def _settle_shapes(self, given: dict[int, Shape]) -> None:
        self.given_shapes = None
        shapes = {number: _complete(self.tensors[number], given[number]) for number in given}
        self._find_sizes(shapes)
        for number, shape in shapes.items():
            if shape != (wanted := self._shape_of(number)):
                raise _misfit(self.tensors[number], given[number], wanted)
        self.result_shapes = {number: self._shape_of(number) for number in self.written}
        if self.kind != EntryKind.STREAM:  # whose results vary from chunk to chunk
            self.given_shapes = given

    def _allocate(self, number: int, shape: Shape, on_gpu: bool) -> Any:
        dtype = self.tensors[number].dtype
        return DeviceArray(self.instance, shape, dtype) if on_gpu else np.empty(shape, dtype)

    def _take(self, number: int, value: object) -> Buffer:
        return take(self.instance, value, self.tensors[number], number in self.written)

    def _cut(self, number: int, result: Any) -> Any:
        """To the lengths that the call has found, at which the result is dense."""
        shape = self._shape_of(number)
        if isinstance(result, DeviceArray):
            result.shape = shape
            return result
        return result.reshape(-1)[: math.prod(shape)].reshape(shape).copy()

    def _run_finding(self, values: dict[int, object], on_gpu: bool) -> None:
        """If a length passes its capacity, the library says what it is, and is called again."""
        assert self.finding
        self.finding.suggest(self.sizes)
        while True:
            capacities = self.sizes[:]
            for number in self.found:
                values[number] = self._allocate(number, self._shape_of(number), on_gpu)
                self.addresses[number] = self._take(number, values[number]).address
            try:
                self.instance.do(self.finding.run, self.sizes, self.addresses)
                break
            except SizeError:
                if all(self.sizes[size] <= capacities[size] for size in self.lengths):
                    raise
                self.library.check(self.instance.api.check_sizes(self.kind, self.sizes))
        for number in self.found:
            values[number] = self._cut(number, values[number])

    def __call__(
        self,
        arrays: Sequence[object],
        named: Mapping[str, object],
        loss: int | None = None,
        steps: int | None = None,
    ) -> dict[str, Any]:
        """Returns what the entry wrote, by name, once it is finished."""
        instance, api = self.instance, self.instance.api
        values = self._match(arrays, named)
        buffers = {number: self._take(number, value) for number, value in values.items()}
        shapes = {number: buffer.shape for number, buffer in buffers.items()}
        on_gpu = any(buffer.on_gpu for buffer in buffers.values())
        with instance.lock:
            if shapes != self.given_shapes:
                self._settle_shapes(shapes)
            for number in self.written:
                if number not in values and number not in self.found:
                    values[number] = self._allocate(number, self.result_shapes[number], on_gpu)
                    buffers[number] = self._take(number, values[number])
            for number, buffer in buffers.items():
                self.addresses[number] = buffer.address
            if self.finding:
                self._run_finding(values, on_gpu)
            elif steps is None:
                instance.do(api.call, self.kind, self.sizes, self.addresses, loss)
            else:
                instance.do(api.train_steps, steps, self.sizes, self.addresses, loss)
            if on_gpu and loss is None:  # else it has waited
                instance.do(api.wait)
        return {self.tensors[number].name: values[number] for number in self.written}
