"""A model to run, train and stream."""

import ctypes
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nnc import libnnc
from nnc.abi import ELEMENTS, EntryKind
from nnc.arrays import Buffer, shape_text, take
from nnc.calls import Call
from nnc.errors import ArgumentError, SizeError, StateError
from nnc.library import Instance, Library, StrPath, Tensor, Variable, decode, encode
from nnc.ranks import join_ranks
from nnc.training import Epoch, History, TrainingRun


def _unwrap(outputs: dict[str, Any]) -> Any:
    values = tuple(outputs.values())
    return values[0] if len(values) == 1 else values


class Model:
    """Comes from `load` or `compile`.

    Calls take arrays by name, or in order of declaration: inputs, then targets. An array under an
    output's name is written in place. A loss is a float, or an array with one for each member.
    """

    def __init__(self, instance: Instance) -> None:
        library = instance.library
        self._instance: Instance | None = instance
        self._source: libnnc.Source | None = None  # of an ensemble that `compile` made
        self._calls: dict[int, Call] = {}
        self.name = decode(library.api.name)
        self.members: int = library.api.members
        self.tensors: dict[str, Tensor] = {tensor.name: tensor for tensor in library.tensors}
        self.variables: dict[str, Variable] = {v.name: v for v in library.variables}
        named = library.api.entries[len(EntryKind) : library.api.entry_count]
        self.entries = tuple(decode(entry.name).removesuffix("_run") for entry in named)
        self.device = "cuda" if instance.on_gpu else "cpu"
        self.device_text = decode(instance.ask(library.api.device_text))

    def __repr__(self) -> str:
        return f"<nnc.Model {self.name} on {self.device_text}>"

    def close(self) -> None:
        """Frees the instance, as soon as none of its results is left on the GPU."""
        self._instance = None
        self._calls.clear()

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _open(self) -> Instance:
        if self._instance is None:
            raise StateError(f"{self.name} is closed")
        return self._instance

    def _entry(self, kind: int) -> Call:
        if kind not in self._calls:
            self._calls[kind] = Call(self._open, kind)
        return self._calls[kind]

    # ---- Running ----

    def __call__(self, /, *arrays: object, **named: object) -> Any:
        """The output, or a tuple if there are several."""
        return _unwrap(self._entry(EntryKind.RUN)(arrays, named))

    def run(self, /, *arrays: object, **named: object) -> dict[str, Any]:
        """The outputs by name."""
        return self._entry(EntryKind.RUN)(arrays, named)

    def entry(self, name: str) -> Callable[..., Any]:
        """A named entry, which is called as the model is, with only the inputs that it needs."""
        if name not in self.entries:
            raise ArgumentError(f"{self.name} has no entry '{name}'; see its `entries`")
        kind = len(EntryKind) + self.entries.index(name)
        return lambda *arrays, **named: _unwrap(self._entry(kind)(arrays, named))

    # ---- Training ----

    def train(
        self,
        /,
        *data: object,
        epochs: int | None = None,
        batch: int | None = None,
        split: str | Sequence[float] | None = None,
        validation: object = None,
        test: object = None,
        patience: int | None = None,
        shuffle: bool = True,
        seed: int | None = None,
        lr: float | None = None,
        schedule: str | None = None,
        decay: float | None = None,
        decay_every: int | None = None,
        warmup: int | None = None,
        sweep: Mapping[str, Sequence[float] | StrPath] | None = None,
        samples: object = None,
        encoding: str | None = None,
        header: bool | None = None,
        white: float | None = None,
        picture_size: tuple[int, int] | None = None,
        partial_weights: StrPath | None = None,
        output: StrPath | None = None,
        resume: StrPath | None = None,
        log: StrPath | None = None,
        callback: Callable[[Epoch], object] | None = None,
        on_all_ranks: bool = False,
        **named: object,
    ) -> History:
        """Does what `nnc train` does, and leaves the model with the weights to keep.

        The data are arrays, files or folders: in order, by name, or in one dictionary. So are
        `validation` and `test`, with a tuple for an order. `callback` is given each epoch, and
        stops the run by returning False. After an exception from it, or Ctrl-C, the run first
        keeps and saves its work.
        """
        run = TrainingRun(self._open)
        run.add_data(data, named)
        run.add_held_out("validation", validation)
        run.add_held_out("test", test)
        if seed is None and resume is None:
            seed = self._open.seed
        run.add_options(
            {
                "--epochs": epochs,
                "--batch": batch,
                "--split": split if isinstance(split, str | None) else "/".join(map(str, split)),
                "--patience": patience,
                "--no-shuffle": None if shuffle else "",
                "--seed": seed,
                "--lr": lr,
                "--schedule": schedule,
                "--decay": decay,
                "--decay-every": decay_every,
                "--warmup": warmup,
                "--encoding": encoding,
                "--header" if header else "--no-header": None if header is None else "all",
                "--white": white,
                "--size": picture_size and "height={},width={}".format(*picture_size),
                "--weights": partial_weights,
                "--partial": None if partial_weights is None else "",
                "-o": output,
                "--resume": resume,
                "--log": log,
            }
        )
        run.add_members(sweep or {}, samples)
        if on_all_ranks:
            join_ranks()  # here, since MPI must end on the thread that started it
            run.share_among_ranks(self._source)
        return run.finish(callback)

    def _with_loss(
        self,
        kind: EntryKind,
        arrays: tuple[object, ...],
        named: Mapping[str, object],
        steps: int | None = None,
    ) -> tuple[Any, dict[str, Any]]:
        api = self._open.api
        loss = np.empty(api.loss_count, ELEMENTS[api.precision])
        written = self._entry(kind)(arrays, named, loss.ctypes.data, steps)
        return loss if self.members else float(loss[0]), written

    def train_step(self, /, *arrays: object, **named: object) -> Any:
        """Takes a gradient and updates the weights. Returns the loss."""
        return self._with_loss(EntryKind.TRAIN_STEP, arrays, named)[0]

    def train_steps(self, count: int, /, *arrays: object, **named: object) -> Any:
        """Takes that many steps on one batch. Returns the loss of the last."""
        return self._with_loss(EntryKind.TRAIN_STEP, arrays, named, count)[0]

    def evaluate(self, /, *arrays: object, **named: object) -> Any:
        """The loss as inference computes it. Changes nothing."""
        return self._with_loss(EntryKind.EVALUATE, arrays, named)[0]

    def gradient(self, /, *arrays: object, **named: object) -> tuple[Any, dict[str, Any]]:
        """Replaces the weights' gradients. Returns the loss, and the inputs' gradients by name."""
        return self._with_loss(EntryKind.GRADIENT, arrays, named)

    def update(self) -> None:
        """Applies the optimizer to the gradients."""
        self._open.do(self._open.api.update)
        self._open.do(self._open.api.wait)

    def fit(self, /, *arrays: object, **named: object) -> None:
        """Adds a batch of the tensors that are standardized to their statistics."""
        self._entry(EntryKind.FIT)(arrays, named)

    def set_learning_rate(self, rate: float) -> None:
        self._open.do(self._open.api.set_learning_rate, float(rate))

    @property
    def is_trained(self) -> bool:
        """False while the weights are initial values."""
        return bool(self._open.ask(self._open.api.is_trained))

    @property
    def is_fitted(self) -> bool:
        """False while `standardize` needs `fit`."""
        return bool(self._open.ask(self._open.api.is_fitted))

    # ---- Streaming ----

    def reset(self, /, **sizes: int) -> None:
        """Starts new sequences, with room for chunks of `time` steps. Sizes default to 1."""
        names = self._open.library.size_names
        for name, size in sizes.items():
            if name not in names:
                raise ArgumentError(f"'{name}' is unknown; reset takes {', '.join(names)}")
            if not 0 < size < 2**31:
                raise SizeError(f"{name} is {size}, but must be at least 1 and below 2^31")
        values = (ctypes.c_int64 * len(names))(*[sizes.get(name, 1) for name in names])
        self._open.do(self._open.api.reset, values)

    def stream(self, /, *arrays: object, **named: object) -> Any:
        """Takes the next steps of the inputs, and returns those of the output or outputs."""
        return _unwrap(self._entry(EntryKind.STREAM)(arrays, named))

    def reset_sample(self, sample: int) -> None:
        """Starts a new sequence for one sample, counted from 0. The others go on."""
        self._open.do(self._open.api.reset_sample, sample)

    def position(self, sample: int = 0) -> int:
        """The steps that the sample has taken since its reset."""
        steps: int = self._open.ask(self._open.api.position, sample)
        if steps < 0:
            raise ArgumentError(f"the stream has no sample {sample}")
        return steps

    def get_state(self) -> bytes:
        """All that the stream remembers."""
        instance = self._open
        state = ctypes.create_string_buffer(instance.ask(instance.api.state_bytes))
        instance.do(instance.api.get_state, state, len(state))
        return state.raw

    def set_state(self, state: bytes) -> None:
        """Needs a `reset` at the same sizes first."""
        state = bytes(memoryview(state))
        self._open.do(self._open.api.set_state, state, len(state))

    # ---- Weights ----

    def _variable(self, name: str) -> Variable:
        if name not in self.variables:
            raise ArgumentError(f"{self.name} has no variable '{name}'; see its `variables`")
        return self.variables[name]

    def get(self, name: str) -> NDArray[Any]:
        """A copy of a variable, in PyTorch's layout."""
        variable = self._variable(name)
        array = np.empty(variable.shape, variable.dtype)
        self._open.do(self._open.api.get, encode(name), array.ctypes.data, array.nbytes)
        return array

    def _misshapen(self, buffers: Mapping[str, Buffer]) -> list[str]:
        return [
            f"{name} has the shape {shape_text(buffer.shape)}, not {shape_text(wanted)}"
            for name, buffer in buffers.items()
            if buffer.shape != (wanted := self.variables[name].shape)
        ]

    def _store(self, buffers: Mapping[str, Buffer]) -> None:
        instance = self._open
        with instance.lock:
            for name, buffer in buffers.items():
                size = math.prod(buffer.shape) * self.variables[name].dtype.itemsize
                instance.do(instance.api.set, encode(name), buffer.address, size)
            if any(buffer.on_gpu for buffer in buffers.values()):
                instance.do(instance.api.wait)

    def set(self, name: str, value: object) -> None:
        buffers = {name: take(self._open, value, self._variable(name))}
        if problems := self._misshapen(buffers):
            raise SizeError(problems[0])
        self._store(buffers)

    def _weights(self) -> dict[str, Variable]:
        return {n: v for n, v in self.variables.items() if v.role in ("parameter", "statistic")}

    def _is_fitted_statistic(self, variable: Variable) -> bool:
        tensor, _, last = variable.name.rpartition(".")
        return variable.role == "statistic" and tensor in self.tensors and last in ("mean", "std")

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """Copies of the parameters and statistics."""
        with self._open.lock:
            return {name: self.get(name) for name in self._weights()}

    def load_state_dict(self, state: Mapping[str, object], strict: bool = True) -> None:
        """Sets weights by name. After an error, which lists every mismatch, none has changed.

        Unless `strict`, names may be missing or unexpected. Shapes must always match.
        """
        weights = self._weights()
        buffers = {n: take(self._open, state[n], weights[n]) for n in weights if n in state}
        problems = self._misshapen(buffers)
        if strict:
            problems += [
                f"{name} is missing"
                for name, variable in weights.items()
                if name not in state and not self._is_fitted_statistic(variable)
            ]
            problems += [
                f"{name} is unexpected"
                for name in state
                if name not in weights and not name.endswith("num_batches_tracked")
            ]
        if problems:
            raise ArgumentError("\n  ".join([f"the weights do not fit {self.name}:", *problems]))
        self._store(buffers)

    # ---- Files ----

    def _with_file(self, function: Callable[..., Any], path: StrPath) -> None:
        self._open.do(function, encode(os.fspath(path)))

    def save(self, path: StrPath) -> None:
        """Writes the weights as safetensors."""
        self._with_file(self._open.api.save, path)

    def load(self, path: StrPath) -> None:
        """Reads weights, or the weights of a checkpoint."""
        self._with_file(self._open.api.load, path)

    def save_checkpoint(self, path: StrPath) -> None:
        """Writes all that training needs to go on bit for bit."""
        self._with_file(self._open.api.save_checkpoint, path)

    def load_checkpoint(self, path: StrPath) -> None:
        self._with_file(self._open.api.load_checkpoint, path)

    def get_metadata(self, key: str) -> str | None:
        """Text that is saved with the weights."""
        value = self._open.ask(self._open.api.get_metadata, encode(key))
        return None if value is None else decode(value)

    def set_metadata(self, key: str, value: str | None) -> None:
        text = None if value is None else encode(value)
        self._open.do(self._open.api.set_metadata, encode(key), text)


def load(
    library: StrPath,
    *,
    weights: StrPath | None = None,
    device: str = "auto",
    threads: int = 0,
    seed: int = 0,
    cuda_stream: int = 0,
) -> Model:
    """Makes an instance of a compiled .so file, which is native code: load only what you trust."""
    model = Model(Instance(Library(library), device, threads, seed, cuda_stream))
    if weights is not None:
        model.load(weights)
    return model
