"""Finds the nnc command, and the libnnc that came with it."""

import contextlib
import importlib.metadata
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from nnc.errors import CompileError, FileError


def _installed_compilers() -> Iterator[Path]:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("nnc-compiler") or []:
            if file.parts[-2:] == ("bin", "nnc"):
                yield Path(file.locate())
    yield Path(__file__).parents[1] / "bin" / "nnc"  # after pip install --target
    if found := shutil.which("nnc"):
        yield Path(found)


def compiler_path() -> Path:
    """$NNC_COMPILER, or else the nnc that came with this package, or else the one on the PATH."""
    if chosen := os.environ.get("NNC_COMPILER"):
        return Path(shutil.which(chosen) or chosen).absolute()
    for path in _installed_compilers():
        if path.is_file():
            return path.resolve()
    raise CompileError("nnc is not installed; put it on the PATH, or name it in NNC_COMPILER")


def libnnc_path() -> Path:
    """In the lib folder next to the command's, or beside the command, as it is built."""
    compiler = compiler_path()
    for folder in compiler.resolve().parent, compiler.resolve().parent.parent / "lib":
        if (path := folder / "libnnc.so.0").is_file():
            return path
    raise FileError(f"'{compiler}' has no libnnc.so.0 beside it or in ../lib; install nnc again")
