"""runtime/descriptor.h and runtime/types.h, for ctypes. Calls through CFUNCTYPE release the GIL."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from enum import IntEnum

ABI_VERSION = 1
VARIABLE_ELEMENTS = ("bool", "int32", "int64", "float32", "float64")
ELEMENTS = (*VARIABLE_ELEMENTS, "bfloat16", "float16", "uint8", "int8", "uint16", "int16")
ROLES = (
    "input",
    "target",
    "output",
    "input_gradient",
    "parameter",
    "statistic",
    "gradient",
    "state",
    "result",
)
DEVICES = ("auto", "cpu", "cuda")


class EntryKind(IntEnum):
    RUN = 0
    EVALUATE = 1
    GRADIENT = 2
    TRAIN_STEP = 3
    FIT = 4
    STREAM = 5


class Options(Structure):
    _fields_ = [
        ("size", c_size_t),
        ("device", c_int),
        ("gpu", c_int),
        ("threads", c_int),
        ("stream", c_void_p),
        ("seed", c_uint64),
    ]


class Axis(Structure):
    _fields_ = [("extent", c_int64), ("size", c_int), ("text", c_char_p)]


class Tensor(Structure):
    _fields_ = [
        ("name", c_char_p),
        ("role", c_int),
        ("element", c_int),
        ("rank", c_int),
        ("axes", POINTER(Axis)),
        ("sample_axis", c_int),
        ("feature_axis", c_int),
        ("type_text", c_char_p),
        ("meaning", c_char_p),
        ("subject", c_int),
        ("time_axis", c_int),
    ]


class Variable(Structure):
    _fields_ = [
        ("name", c_char_p),
        ("role", c_int),
        ("element", c_int),
        ("rank", c_int),
        ("extents", POINTER(c_int64)),
        ("bytes", c_size_t),
        ("offset", c_size_t),
    ]


class Entry(Structure):
    _fields_ = [
        ("name", c_char_p),
        ("size_count", c_int),
        ("tensor_count", c_int),
        ("sizes", POINTER(c_int)),
        ("tensors", POINTER(c_int)),
    ]


class Finding(Structure):
    _fields_ = [
        ("first_length", c_int),
        ("suggest", CFUNCTYPE(None, c_void_p)),
        ("run", CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)),
    ]


class Descriptor(Structure):
    _fields_ = [
        ("abi_version", c_uint32),
        ("size", c_uint32),
        ("name", c_char_p),
        ("compiler_version", c_char_p),
        ("precision", c_int),
        ("cpu_features", c_char_p),
        ("architectures", c_char_p),
        ("optimizer", c_char_p),
        ("learning_rate", c_double),
        ("loss_count", c_int64),
        ("size_count", c_int),
        ("sample_size", c_int),
        ("size_names", POINTER(c_char_p)),
        ("tensor_count", c_int),
        ("tensors", POINTER(Tensor)),
        ("variable_count", c_int),
        ("variables", POINTER(Variable)),
        ("entry_count", c_int),
        ("entries", POINTER(Entry)),
        ("error", CFUNCTYPE(c_char_p)),
        ("check_sizes", CFUNCTYPE(c_int, c_int, c_void_p)),
        ("shape", CFUNCTYPE(None, c_int, c_void_p, c_void_p)),
        ("range", c_void_p),
        ("create", CFUNCTYPE(c_int, POINTER(c_void_p), POINTER(Options))),
        ("destroy", CFUNCTYPE(None, c_void_p)),
        ("device", CFUNCTYPE(c_int, c_void_p)),
        ("device_text", CFUNCTYPE(c_char_p, c_void_p)),
        ("is_trained", CFUNCTYPE(c_bool, c_void_p)),
        ("is_fitted", CFUNCTYPE(c_bool, c_void_p)),
        ("call", CFUNCTYPE(c_int, c_void_p, c_int, c_void_p, c_void_p, c_void_p)),
        ("update", CFUNCTYPE(c_int, c_void_p)),
        ("wait", CFUNCTYPE(c_int, c_void_p)),
        ("get", CFUNCTYPE(c_int, c_void_p, c_char_p, c_void_p, c_size_t)),
        ("set", CFUNCTYPE(c_int, c_void_p, c_char_p, c_void_p, c_size_t)),
        ("set_learning_rate", CFUNCTYPE(c_int, c_void_p, c_double)),
        ("gradients", c_void_p),
        ("save", CFUNCTYPE(c_int, c_void_p, c_char_p)),
        ("load", CFUNCTYPE(c_int, c_void_p, c_char_p)),
        ("save_checkpoint", CFUNCTYPE(c_int, c_void_p, c_char_p)),
        ("load_checkpoint", CFUNCTYPE(c_int, c_void_p, c_char_p)),
        ("get_metadata", CFUNCTYPE(c_char_p, c_void_p, c_char_p)),
        ("set_metadata", CFUNCTYPE(c_int, c_void_p, c_char_p, c_char_p)),
        ("allocate", CFUNCTYPE(c_int, c_void_p, c_size_t, POINTER(c_void_p))),
        ("release", CFUNCTYPE(None, c_void_p, c_void_p)),
        ("copy", CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_size_t)),
        ("time_size", c_int),
        ("stream_refusal", c_char_p),
        ("stream_capacity", c_int64),
        ("reset", CFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("stream_shape", CFUNCTYPE(c_int, c_void_p, c_int, c_int64, c_void_p)),
        ("state_bytes", CFUNCTYPE(c_size_t, c_void_p)),
        ("get_state", CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)),
        ("set_state", CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)),
        ("members", c_int64),
        ("pick", CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_size_t, c_void_p, c_int64)),
        ("train_steps", CFUNCTYPE(c_int, c_void_p, c_int64, c_void_p, c_void_p, c_void_p)),
        ("mixing_layer", c_char_p),
        ("reset_sample", CFUNCTYPE(c_int, c_void_p, c_int64)),
        ("position", CFUNCTYPE(c_int64, c_void_p, c_int64)),
        ("sizes", c_void_p),
        ("found", POINTER(Finding)),
    ]
