"""The fuzzers' first inputs, from what the other tests hold or generate.

    python tests/fuzz/seeds.py READER FOLDER

writes them into FOLDER/seeds, and the words in them into FOLDER/words.
"""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save

TESTS = Path(__file__).resolve().parent.parent
sys.path += [
    str(TESTS),
    str(TESTS / "cli"),
    str(TESTS / "differential"),
    str(TESTS.parent / "python"),
]

import formulas  # noqa: E402
import test_data_files as data_files  # noqa: E402

from helpers import NNC, ROOT  # noqa: E402

LARGEST = 4096


def files(*patterns):
    return [path.read_bytes() for pattern in patterns for path in sorted(ROOT.glob(pattern))]


def language():
    """Whole models, and each line of layers on its own, which compiles much faster."""
    for source in files("tests/**/*.nn", "models/*.nn", "bench/models/*.nn"):
        yield source
        inputs = re.findall(rb"^(?:input|const) .*\n", source, re.MULTILINE)
        for line in re.findall(rb"^(?:output )? *\w+ *= *(.*->[^#\n]*)", source, re.MULTILINE):
            yield b"".join(inputs) + b"output o = " + line + b"\ntrain mean(o) with adam()\n"
    for group in formulas.GROUPS.values():
        for program in group:
            yield formulas.model_of([program]).encode()


def ir():
    yield from files("tests/**/*.ir")
    for path in sorted([*TESTS.glob("c_api/*.nn"), *TESTS.glob("golden/*/model.nn")]):
        for flags in ["--dump-ir=lower"], ["--dump-ir=lower", "--no-train"], ["--emit", "ir"]:
            command = [NNC, path, "--target", "cpu", *flags]
            yield subprocess.run(command, capture_output=True, check=True).stdout


def onnx():
    from onnx_generator import Graph
    from onnx_suite import DATA
    from test_onnx_lengths import whole_models

    yield from (path.read_bytes() for path in sorted(DATA.glob("*/*/model.onnx")))
    yield from (model.SerializeToString() for model in whole_models())
    yield from (Graph(seed).model.SerializeToString() for seed in range(200))


def npy():
    table, saved = data_files.TABLE, data_files.saved
    for dtype in ["?", "u1", ">i2", "i8", "f2", ">f4", "f8", "g", "U5", ">U2", "S3"]:
        yield saved(np.save, abs(table[:2, :2]).astype(dtype))
        yield saved(np.save, abs(table[None, :2, :2]).astype(dtype, order="F"))
    yield from (saved(np.save, np.zeros(shape)) for shape in [(), (0, 3)])
    for archive in np.savez, np.savez_compressed:
        yield saved(archive, table)
        yield saved(archive, other=table, x=np.array(["a", "b"]))


def csv():
    tables = [*data_files.SAME_TABLE.values(), data_files.WIDE, "b\nsetosa\nvirginica\nsetosa\n"]
    return [table.encode() if isinstance(table, str) else table for table in tables]


def safetensors():
    yield from files("tests/**/*.safetensors")
    for dtype in ["?", "u1", "i2", "i4", "u8", "f2", "f4", "f8"]:
        yield save({"y.weight": np.ones((1, 2), dtype), "é\n": np.zeros(0)}, {"nnc.kind": "😀\t"})


READERS = {reader.__name__: reader for reader in [language, ir, onnx, npy, csv, safetensors]}


def write_seeds(reader, folder):
    """Returns their paths."""
    seeds = [seed for seed in READERS[reader]() if len(seed) <= LARGEST]
    paths = [folder / "seeds" / str(number) for number in range(len(seeds))]
    (folder / "seeds").mkdir(parents=True, exist_ok=True)
    for path, seed in zip(paths, seeds, strict=True):
        path.write_bytes(seed)
    words = {word.decode() for word in re.findall(rb"[A-Za-z_]\w{1,24}", b" ".join(seeds))}
    (folder / "words").write_text("".join(f'"{word}"\n' for word in sorted(words)))
    return paths


if __name__ == "__main__":
    write_seeds(sys.argv[1], Path(sys.argv[2]))
