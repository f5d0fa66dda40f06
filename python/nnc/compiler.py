"""Runs the nnc command."""

import ctypes
import subprocess
import tempfile
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nnc.errors import CompileError, CompileWarning
from nnc.installation import compiler_path
from nnc.library import StrPath, parse_device
from nnc.model import Model, load
from nnc.ranks import ensemble_source

Constants = Mapping[str, bool | int | float | str]


def _definitions(constants: Constants | None) -> list[str]:
    return [
        f"-D{name}={str(value).lower() if isinstance(value, bool) else value}"
        for name, value in (constants or {}).items()
    ]


def _run_compiler(arguments: Sequence[StrPath]) -> None:
    command = [compiler_path(), "compile", *arguments]
    try:
        done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    except OSError as error:
        raise CompileError(f"cannot run '{command[0]}': {error.strerror}") from None
    messages = done.stderr.strip()
    if done.returncode != 0:
        raise CompileError(messages or f"nnc ended with status {done.returncode}")
    if messages:
        warnings.warn(messages, CompileWarning, stacklevel=3)


def build(
    model: StrPath,
    library: StrPath,
    *,
    weights: StrPath | None = None,
    constants: Constants | None = None,
    flags: Sequence[str] = (),
) -> Path:
    """Compiles a .nn or .onnx file to a library to keep, with any weights embedded."""
    embedded = [] if weights is None else ["--weights", weights]
    _run_compiler(["-o", library, *embedded, *_definitions(constants), *flags, "--", model])
    return Path(library)


def _target_flags(device: str) -> list[str]:
    kind, _ = parse_device(device)
    if kind != "auto":
        return ["--target", kind]
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:  # without a driver, compiling for CUDA would only cost time
        return ["--target", "cpu"]
    return []


def compile(
    model: StrPath,
    *,
    weights: StrPath | None = None,
    constants: Constants | None = None,
    flags: Sequence[str] = (),
    device: str = "auto",
    threads: int = 0,
    seed: int = 0,
    cuda_stream: int = 0,
) -> Model:
    """Compiles a .nn or .onnx file for this machine, and loads it."""
    with tempfile.TemporaryDirectory(prefix="nnc-") as folder:
        library = Path(folder, "model.so")
        options = [*_target_flags(device), *_definitions(constants), *flags]
        _run_compiler(["-o", library, *options, "--", model])
        loaded = load(
            library,
            weights=weights,
            device=device,
            threads=threads,
            seed=seed,
            cuda_stream=cuda_stream,
        )
    if loaded.members:
        loaded._source = ensemble_source(model, [*_definitions(constants), *flags])
    return loaded


def compile_text(source: str, **options: Any) -> Model:
    """As `compile`, for the text of a model."""
    with tempfile.TemporaryDirectory(prefix="nnc-") as folder:
        path = Path(folder, "model.nn")
        path.write_text(textwrap.dedent(source), encoding="utf-8")
        return compile(path, **options)
