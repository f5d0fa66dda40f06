"""A run of libnnc's trainer, and its history.

An exception cannot cross C, and Python may raise one for a signal anywhere in the main thread. So
the trainer works on a thread of its own, and the caller's thread waits and runs the callback.
"""

import ctypes
import math
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np

from nnc import abi, libnnc
from nnc.errors import STATUS_ERRORS, ArgumentError, Error, StateError, TrainingWarning
from nnc.installation import libnnc_path
from nnc.library import Instance, StrPath, decode, encode


@dataclass(frozen=True)
class Epoch:
    """The figures of one epoch. Those that were not measured are None."""

    epoch: int
    step: int
    loss: float | None
    accuracy: float | None
    validation_loss: float | None
    validation_accuracy: float | None
    learning_rate: float | None
    seconds: float | None
    best: bool
    metrics: dict[str, float | None]
    validation_metrics: dict[str, float | None]


@dataclass(frozen=True)
class Outcome:
    """How a run or a member of an ensemble ended. The figures are those of the weights kept."""

    stopped: str
    epochs: int
    kept_epoch: int
    loss: float | None
    accuracy: float | None
    validation_loss: float | None
    validation_accuracy: float | None
    test_loss: float | None
    test_accuracy: float | None


class History(list[Epoch]):
    """The epochs of a run, with its outcome and those of an ensemble's members."""

    outcome: Outcome
    members: list[Outcome]


def _measured(value: float) -> float | None:
    return None if math.isnan(value) else value


def _figures(score: libnnc.Score) -> tuple[float | None, float | None]:
    return _measured(score.loss), _measured(score.accuracy)


def _epoch(given: libnnc.Epoch) -> Epoch:
    scores = *_figures(given.training), *_figures(given.validation)
    rate = _measured(given.learning_rate)
    metrics = list(takewhile(lambda metric: metric.name, (given.metrics[i] for i in count())))
    training = {decode(metric.name): _measured(metric.training) for metric in metrics}
    validation = {decode(metric.name): _measured(metric.validation) for metric in metrics}
    return Epoch(
        given.epoch, given.step, *scores, rate, given.seconds, given.best, training, validation
    )


def _outcome(given: libnnc.Outcome) -> Outcome:
    scores = *_figures(given.training), *_figures(given.validation), *_figures(given.test)
    return Outcome(libnnc.STOPS[given.stop], given.epochs, given.kept_epoch, *scores)


def _text(value: object) -> str:
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)


def _finds_its_tensors(path: str) -> bool:
    """An archive names its own arrays, and a folder is for the input that can take its files."""
    return path.endswith(".npz") or Path(path).is_dir()


class TrainingRun:
    """Collects the data and the options, and then runs once."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._arrays: list[libnnc.Array] = []
        self._options: list[libnnc.Setting] = []
        self._owners: list[object] = []  # of the arrays' memory
        self._on_all_ranks = False
        self._source: libnnc.Source | None = None
        self._history = History()
        self._stopping = threading.Event()
        self._epochs: SimpleQueue[Epoch | None] = SimpleQueue()  # to the caller, up to a None
        self._turns: SimpleQueue[None] = SimpleQueue()  # back from the caller

    # ---- Before ----

    def add_options(self, options: Mapping[str, object]) -> None:
        for name, value in options.items():
            if value is not None:
                self._options.append(libnnc.Setting(encode(name), encode(_text(value))))

    def _add_array(self, name: str, value: Any) -> None:
        if np.ma.is_masked(value):
            raise ArgumentError(f"{name} cannot be a masked array")
        array, given = np.asarray(value), libnnc.Array(encode(name))
        if array.dtype == object and all(isinstance(each, str) for each in array.flat):
            array = array.astype(str)  # as pandas holds text
        if array.dtype.kind == "U":
            words, places = np.unique(array, return_inverse=True)
            given.classes = (ctypes.c_char_p * (len(words) + 1))(*map(encode, words))
            array = places.reshape(array.shape)
        wide_enough = [e for e in abi.ELEMENTS if e == array.dtype.name]
        wide_enough += [e for e in abi.VARIABLE_ELEMENTS if np.can_cast(array.dtype, e)]
        if not wide_enough or array.ndim > libnnc.MAX_RANK:
            raise ArgumentError(
                f"{name} cannot be an array of {array.dtype} with {array.ndim} axes"
            )
        array = np.asarray(array, wide_enough[0], order="C")
        given.data, given.element = array.ctypes.data, abi.ELEMENTS.index(wide_enough[0])
        given.rank, given.shape[: array.ndim] = array.ndim, array.shape
        self._arrays.append(given)
        self._owners.append(array)

    def add_data(
        self, ordered: Sequence[object], named: Mapping[str, object], part: str = "data"
    ) -> None:
        names = [
            tensor.name
            for tensor in self._instance.library.tensors
            if tensor.role in ("input", "target") and tensor.name != "training.split"
        ]
        taker = "train" if part == "data" else part
        first = ordered[0] if len(ordered) == 1 else None
        if isinstance(first, Mapping):
            pairs = list(first.items())
        elif isinstance(first, str | os.PathLike) and _finds_its_tensors(_text(first)):
            self.add_options({f"--{part}": first})
            pairs = []
        elif len(ordered) > len(names):
            raise ArgumentError(
                f"{taker} takes {', '.join(names)}, but is given {len(ordered)} arrays"
            )
        else:
            pairs = list(zip(names, ordered, strict=False))
        for name, value in [*pairs, *named.items()]:
            if name not in names:
                raise ArgumentError(
                    f"'{name}' is no option of train, nor one of {', '.join(names)}"
                )
            if isinstance(value, str | os.PathLike):
                self.add_options({f"--{part}": f"{name}={_text(value)}"})
            else:
                self._add_array(name if part == "data" else f"{part}.{name}", value)

    def add_held_out(self, part: str, data: object) -> None:
        if data is not None:
            self.add_data(data if isinstance(data, tuple | list) else [data], {}, part)

    def add_members(self, sweep: Mapping[str, Sequence[float] | StrPath], samples: object) -> None:
        for name, values in sweep.items():
            text = values if isinstance(values, str | os.PathLike) else ",".join(map(str, values))
            self.add_options({"--sweep": f"{name}={_text(text)}"})
        if isinstance(samples, str | os.PathLike | None):
            self.add_options({"--samples": samples})
        else:
            self._add_array("training.samples", samples)

    def share_among_ranks(self, source: libnnc.Source | None) -> None:
        self._on_all_ranks, self._source = True, source

    # ---- On the trainer's thread ----

    def _end_epoch(self, epoch: Epoch, has_callback: bool) -> bool:
        self._history.append(epoch)
        if has_callback and not self._stopping.is_set():
            self._instance.lock.release()  # so that the callback can use the model
            self._epochs.put(epoch)
            self._turns.get()
            self._instance.lock.acquire()
        return not self._stopping.is_set()

    def _train(self, has_callback: bool) -> tuple[int, str]:
        """Returns the status and the messages."""
        instance, library = self._instance, libnnc.load(libnnc_path())
        outcome, members = libnnc.Outcome(), (libnnc.Outcome * instance.api.members)()
        training = libnnc.Training(
            (libnnc.Array * (len(self._arrays) + 1))(*self._arrays),
            (libnnc.Setting * (len(self._options) + 1))(*self._options),
            libnnc.OnEpoch(lambda epoch, _: self._end_epoch(_epoch(epoch.contents), has_callback)),
            libnnc.OnStep(lambda *_: not self._stopping.is_set()),
            members=members,
            on_all_ranks=self._on_all_ranks,
            source=ctypes.pointer(self._source) if self._source else None,
            instance_options=ctypes.pointer(instance.options),
        )
        model = libnnc.Model(ctypes.addressof(instance.api), instance.handle)
        if not instance.training.acquire(blocking=False):
            raise StateError("the model is already training")
        context = library.nnc_context_create()
        try:
            with instance.lock:
                status = library.nnc_train(context, model, training, outcome)
            messages = decode(library.nnc_messages_text(context)).strip()
        finally:
            library.nnc_context_destroy(context)
            instance.training.release()
        self._history.outcome = _outcome(outcome)
        self._history.members = [_outcome(member) for member in members]
        return status, messages

    # ---- On the caller's thread ----

    def finish(self, callback: Callable[[Epoch], object] | None) -> History:
        work = None
        with ThreadPoolExecutor(1, "nnc-train") as pool:
            try:
                work = pool.submit(self._train, callback is not None)
                work.add_done_callback(lambda _: self._epochs.put(None))
                while epoch := self._epochs.get():
                    answer = callback and callback(epoch)
                    if answer is False or answer is np.False_:
                        self._stopping.set()
                    self._turns.put(None)
            except BaseException:
                self._stopping.set()
                self._turns.put(None)
                # Where the weights went, or why they could not be saved, must not be lost.
                if work and not work.exception() and (messages := work.result()[1]):
                    warnings.warn(messages, TrainingWarning, stacklevel=3)
                raise
        status, messages = work.result()
        if status != 0:
            raise STATUS_ERRORS.get(status, Error)(messages)
        if messages:
            warnings.warn(messages, TrainingWarning, stacklevel=3)
        return self._history
