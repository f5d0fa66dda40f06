"""Compile neural networks with nnc, and run, train and stream them on arrays."""

from nnc.arrays import DeviceArray
from nnc.compiler import build, compile, compile_text
from nnc.errors import (
    ArgumentError,
    CompileError,
    CompileWarning,
    DataError,
    DeviceError,
    DivergedError,
    Error,
    FileError,
    OutOfMemoryError,
    SizeError,
    StateError,
    TrainingWarning,
)
from nnc.installation import compiler_path
from nnc.library import Tensor, Variable
from nnc.model import Model, load
from nnc.ranks import Ranks, join_ranks
from nnc.training import Epoch, History, Outcome

__all__ = [
    "ArgumentError",
    "CompileError",
    "CompileWarning",
    "DataError",
    "DeviceArray",
    "DeviceError",
    "DivergedError",
    "Epoch",
    "Error",
    "FileError",
    "History",
    "Model",
    "OutOfMemoryError",
    "Outcome",
    "Ranks",
    "SizeError",
    "StateError",
    "Tensor",
    "TrainingWarning",
    "Variable",
    "build",
    "compile",
    "compile_text",
    "compiler_path",
    "join_ranks",
    "load",
]
