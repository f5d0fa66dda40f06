"""The cache of objects and cubins saves work, and never changes a library."""

import os
import stat
import subprocess

import pytest

from helpers import ARCH, NNC

MODEL = """
    const width = 3
    input x: ff(4)
    output y = x -> dense(width) -> relu
"""


class Builds:
    """Compiles with a cache of its own, and a `cc` that writes down the files that it compiles."""

    def __init__(self, nnc):
        self.nnc = nnc
        self.cache = nnc.folder / "cache" / "nnc"
        self.log = nnc.folder / "compiled.txt"
        self.compiler = nnc.write(
            "tools/cc",
            f"""
            #!/bin/sh
            case "$*" in *" -c "*) echo "$*" >> {self.log};; esac
            PATH={os.environ["PATH"]} exec cc "$@"
            """,
        )
        self.compiler.chmod(0o755)
        self.source = nnc.write("m.nn", MODEL)
        self.variables = {
            "XDG_CACHE_HOME": str(self.cache.parent),
            "PATH": f"{self.compiler.parent}:{os.environ['PATH']}",
        }

    def __call__(self, *flags, target="cpu", **variables):
        """The library's bytes, and whether any kernel for the CPU was compiled."""
        self.log.write_text("")
        arguments = self.source, "-o", "m.so", "--target", target, *flags
        assert self.nnc(*arguments, env=self.variables | variables).stderr == ""
        return (self.nnc.folder / "m.so").read_bytes(), "cpu_0.c" in self.log.read_text()

    def entries(self):
        return sorted(self.cache.iterdir())


@pytest.fixture
def build(nnc, monkeypatch):
    for name in "CC", "CFLAGS":
        monkeypatch.delenv(name, raising=False)
    return Builds(nnc)


def test_a_second_build_compiles_nothing_and_gives_the_same_bytes(build):
    fresh, _ = build("--no-cache")
    assert not build.cache.exists()
    assert build() == (fresh, True)
    assert build() == (fresh, False)
    assert build("--no-cache") == (fresh, True)
    assert all(stat.S_IMODE(path.stat().st_mode) & 0o77 == 0 for path in build.entries())
    assert stat.S_IMODE(build.cache.stat().st_mode) == 0o700


def test_device_code_is_kept_for_each_architecture(build, cuda):
    def on(*flags):
        return build(*flags, target="cuda")[0]

    fresh = on("--arch", f"{ARCH},sm_89", "--no-cache")
    assert on("--arch", f"{ARCH},sm_89") == fresh
    files = {path: path.stat().st_ino for path in build.entries()}
    assert sum(b"Cuda compilation tools" in path.read_bytes() for path in files) >= 2
    assert on("--arch", f"{ARCH},sm_89") == fresh
    assert {path: path.stat().st_ino for path in build.entries()} == files
    assert on("--arch", "sm_86") == on("--arch", "sm_86", "--no-cache") != fresh


def test_whatever_changes_the_code_is_compiled_anew(build, nnc):
    build()
    assert build("-D", "width=5") == (build("-D", "width=5", "--no-cache")[0], True)
    assert build(CPATH=str(nnc.folder / "headers"))[1] is False
    nnc.write("headers/stdint.h", "#include_next <stdint.h>\n#define CHANGED 1\n")
    assert build(CPATH=str(nnc.folder / "headers"))[1]
    with build.compiler.open("a") as script:
        script.write("# a later version\n")
    assert build()[1]


def test_damaged_entries_are_made_again(build):
    fresh, _ = build()
    first, second, *others = build.entries()
    first.write_bytes(second.read_bytes())
    second.unlink()
    os.mkfifo(second)
    for number, path in enumerate(others):
        data = path.read_bytes()
        path.write_bytes(data[: len(data) // 2] if number % 2 else data[:-1] + b"!")
    assert build() == (fresh, True)
    assert build() == (fresh, False)


def test_a_folder_that_cannot_be_used_only_costs_time(build, nnc):
    fresh, _ = build()
    assert build(XDG_CACHE_HOME=str(build.source / "below-a-file")) == (fresh, True)
    build.cache.chmod(0o777)
    assert build() == (fresh, True)


def test_the_oldest_entries_go_when_it_is_full(build):
    build.cache.mkdir(parents=True, mode=0o700)
    planted = [build.cache / f"{number:064x}" for number in range(6)]
    for age, path in enumerate([*planted, build.cache / "notes.txt"]):
        path.touch()
        os.truncate(path, 100 << 20)
        os.utime(path, (1000 - age, 1000 - age))
    build()
    assert [path.exists() for path in planted] == 3 * [True] + 3 * [False]
    assert (build.cache / "notes.txt").exists()
    assert build()[1] is False


@pytest.mark.slow
def test_parallel_builds_share_it(build, nnc):
    outputs = [nnc.folder / str(number) / "m.so" for number in range(4)]
    builds = [
        subprocess.Popen(
            [NNC, build.source, "--target", "cpu", "-o", output], env=os.environ | build.variables
        )
        for output in outputs
    ]
    assert [process.wait() for process in builds] == [0] * len(outputs)
    library, compiled = build()
    assert not compiled
    assert {output.read_bytes() for output in outputs} == {library}
