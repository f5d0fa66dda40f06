"""Packs a built checkout for a machine that has a GPU, but none of what nnc is built with.

It takes pytest from the Python that runs it.
"""

import argparse
import io
import re
import subprocess
import tarfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from gpu.session import BUILD, ROOT

MOST_BYTES = 60_000_000
PROGRAMS = [
    "nnc",
    "libnnc.so",
    "libnnc.so.0",
    "libnnc_codecs.so",
    "tests/reference/reference",
    "tests/unit/test_cuda_mappings",
]
# All are plain Python, but for safetensors, which keeps to the stable ABI.
PACKAGES = [
    "pytest",
    "pytest-xdist",
    "execnet",
    "iniconfig",
    "packaging",
    "pluggy",
    "pygments",
    "safetensors",
]
# The machine must use its own C library and CUDA.
NOT_CARRIED = re.compile(r"lib(c|m|dl|rt|pthread|cuda|nvrtc)\.so")
Files = Iterator[tuple[Path, str]]  # each with its place in the bundle


def output_of(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], cwd=ROOT, text=True)


def sources() -> Files:
    for name in output_of(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"
    ).split("\0"):
        if (ROOT / name).is_file():
            yield ROOT / name, name


def licence_of(library: Path) -> Files:
    """The copyright file of its Debian package, and the common licences that this refers to."""
    # The package may list it under /lib or under /usr/lib.
    pattern = f"*{library.resolve().as_posix().removeprefix('/usr')}"
    try:
        package = output_of("dpkg-query", "--search", pattern).partition(":")[0]
        notice = Path("/usr/share/doc", package, "copyright")
        text = notice.read_text(errors="replace")
    except (OSError, subprocess.CalledProcessError):
        print(f"No licence was found for {library}. Add it before you pass the bundle on.")
        return
    yield notice, f"carried/licences/{package}"
    for common in Path("/usr/share/common-licenses").iterdir():
        if str(common) in text:
            yield common, f"carried/licences/common-licenses/{common.name}"


def programs() -> Files:
    others = [*(BUILD / "gpusim").rglob("*.so*"), *(BUILD / "include").rglob("*.h")]
    for path in [*[BUILD / name for name in PROGRAMS], *others]:
        yield path, f"build/{path.relative_to(BUILD)}"
    needed = output_of("ldd", *[BUILD / name for name in PROGRAMS])
    for library, file in dict(re.findall(r"(\S+) => (/.*) \(", needed)).items():
        if not NOT_CARRIED.match(library):
            yield Path(file), f"carried/lib/{library}"
            yield from licence_of(Path(file))


def check_library() -> Files:
    """For the tests of the C API, which are built where they run."""
    for header in ["check.h", "check_stdint.h"]:
        folder = output_of("pkg-config", "--variable=includedir", "check").strip()
        yield Path(folder, header), f"carried/check/{header}"
    for name in re.findall(r"-l(check\w*|subunit)", output_of("pkg-config", "--libs", "check")):
        archive = output_of("cc", f"-print-file-name=lib{name}.a").strip()
        yield Path(archive), f"carried/check/lib{name}.a"
        yield from licence_of(Path(archive))


def python_packages() -> Files:
    for package in PACKAGES:
        for file in metadata.files(package) or []:
            if ".." not in file.parts and file.suffix != ".pyc":
                yield Path(file.locate()), f"carried/python/{file}"


def pack() -> bytes:
    if missing := [name for name in PROGRAMS if not (BUILD / name).exists()]:
        raise SystemExit(f"{BUILD / missing[0]} is missing: build with the tests and CUDA first")
    parts = [sources(), programs(), check_library(), python_packages()]
    files = {name: path for part in parts for path, name in part}
    contents = io.BytesIO()
    with tarfile.open(fileobj=contents, mode="w:gz", dereference=True, compresslevel=6) as bundle:
        for name, path in sorted(files.items()):
            bundle.add(path, f"nnc-gpu/{name}")
    return contents.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/gpu-bundle", description=__doc__)
    parser.add_argument("bundle", nargs="?", type=Path, default=BUILD / "nnc-gpu.tar.gz")
    path = parser.parse_args().bundle
    contents = pack()
    if len(contents) > MOST_BYTES:
        raise SystemExit(
            f"the bundle has {len(contents):,} bytes; are there large untracked files?"
        )
    partial = path.with_name(f"{path.name}.partial")
    partial.write_bytes(contents)
    partial.replace(path)
    print(f"Wrote {path}, of {len(contents) / 1e6:.1f} MB. On the machine with the GPU:")
    print(f"    tar xf {path.name} && nnc-gpu/bench/gpu/run")


if __name__ == "__main__":
    main()
