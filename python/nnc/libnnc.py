"""driver/libnnc.h and train/train.h, as far as training needs them, for ctypes."""

import functools
from ctypes import (
    CDLL,
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_void_p,
)
from pathlib import Path

from nnc.abi import Options
from nnc.errors import FileError

MAX_RANK = 12
STOPS = ("interrupted", "patience", "gradient", "damping", "diverged", "epochs")


class Setting(Structure):
    _fields_ = [("name", c_char_p), ("value", c_char_p)]


class Model(Structure):
    _fields_ = [("library", c_void_p), ("instance", c_void_p), ("handle", c_void_p)]


class Score(Structure):
    _fields_ = [("loss", c_double), ("accuracy", c_double)]


class Source(Structure):
    _fields_ = [
        ("path", c_char_p),
        ("text", c_char_p),
        ("constants", POINTER(Setting)),
        ("options", POINTER(Setting)),
    ]


class Ranks(Structure):
    _fields_ = [("rank", c_int), ("count", c_int), ("gpu", c_int)]


class Metric(Structure):
    _fields_ = [("name", c_char_p), ("training", c_double), ("validation", c_double)]


class Epoch(Structure):
    _fields_ = [
        ("epoch", c_int64),
        ("step", c_int64),
        ("training", Score),
        ("validation", Score),
        ("learning_rate", c_double),
        ("seconds", c_double),
        ("best", c_bool),
        ("metrics", POINTER(Metric)),
    ]


class Outcome(Structure):
    _fields_ = [
        ("stop", c_int),
        ("epochs", c_int64),
        ("kept_epoch", c_int64),
        ("training", Score),
        ("validation", Score),
        ("test", Score),
    ]


class Array(Structure):
    _fields_ = [
        ("name", c_char_p),
        ("data", c_void_p),
        ("element", c_int),
        ("rank", c_int),
        ("shape", c_int64 * MAX_RANK),
        ("classes", POINTER(c_char_p)),
    ]


OnEpoch = CFUNCTYPE(c_bool, POINTER(Epoch), c_void_p)
OnStep = CFUNCTYPE(c_bool, c_void_p, c_void_p)


class Training(Structure):
    _fields_ = [
        ("arrays", POINTER(Array)),
        ("options", POINTER(Setting)),
        ("on_epoch", OnEpoch),
        ("on_step", OnStep),
        ("data", c_void_p),
        ("members", POINTER(Outcome)),
        ("on_all_ranks", c_bool),
        ("source", POINTER(Source)),
        ("instance_options", POINTER(Options)),
    ]


@functools.cache
def load(path: Path) -> CDLL:
    try:
        library = CDLL(str(path))
    except OSError as error:
        raise FileError(f"cannot load {error}") from None
    library.nnc_context_create.restype = c_void_p
    library.nnc_context_destroy.argtypes = [c_void_p]
    library.nnc_context_destroy.restype = None
    library.nnc_messages_text.argtypes = [c_void_p]
    library.nnc_messages_text.restype = c_char_p
    library.nnc_join_ranks.argtypes = [c_void_p, POINTER(Ranks)]
    library.nnc_train.argtypes = [c_void_p, POINTER(Model), POINTER(Training), POINTER(Outcome)]
    return library
