"""The bundle for a real GPU runs where it is unpacked, and always ends with its table."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from helpers import ROOT, TIMEOUT, cuda_skip_reason

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("simulator"),
    pytest.mark.skipif(sys.version_info < (3, 11), reason="it needs Python 3.11"),
    pytest.mark.skipif(not (ROOT / ".git").exists(), reason="git lists what to pack"),
    pytest.mark.skipif("CFLAGS" in os.environ, reason="Python cannot load a sanitized library"),
]


@pytest.fixture(scope="module")
def rehearse(tmp_path_factory):
    """rehearse(*options) gives the exit status, and the table's cells by the name of their row."""
    if reason := cuda_skip_reason():
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("far away")
    command = [sys.executable, "-m", "gpu.pack", folder / "bundle.tar.gz"]
    subprocess.run(command, cwd=ROOT / "bench", check=True, timeout=TIMEOUT)
    subprocess.run(["tar", "xf", "bundle.tar.gz"], cwd=folder, check=True)

    def run(*options):
        done = subprocess.run(
            ["nnc-gpu/bench/gpu/run", "--rehearse", "--precisions=f32", "--jobs=1", *options],
            cwd=folder,
            env={"PATH": os.environ["PATH"], "PYTHON": sys.executable}
            | {name: os.environ[name] for name in ["NNC_NVRTC"] if name in os.environ},
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
        table = (folder / "gpu-results/table.md").read_text()
        assert done.stdout.endswith(table), done.stdout + done.stderr
        assert table.startswith("REHEARSAL")
        rows = [[cell.strip() for cell in row.split("|")[1:-1]] for row in table.splitlines()[4:]]
        return done.returncode, {row[0]: row[1:] for row in rows}

    run.folder = folder / "nnc-gpu"
    return run


def test_a_simulated_time_is_labelled(rehearse):
    status, rows = rehearse("--stages=workloads", "--workloads=mlp-1", "--peers")
    assert status == 0
    assert rows["mlp-1, f32"][1].endswith("µs (not GPU)")


def test_a_failure_is_in_the_table(rehearse):
    status, rows = rehearse("--stages=workloads", "--workloads=mlp-1", "--flags=--no-such-option")
    assert status == 1
    assert rows["mlp-1, f32"] == ["incomplete", "failed", "not run", "not run", "not run"]


def test_so_is_a_lack_of_time(rehearse):
    status, rows = rehearse("--seconds=10.5", "--sanitized=stem")
    assert status == 1
    assert rows["compute-sanitizer"][0] == "1 out of time"
    assert rows["unet-train, f32"][1] == "not run"
    assert rows["direct-tma, bf16"][1] == rows["gpt2-token, bf16"][1] == "not run"


def test_it_brings_every_library_but_the_system_s_own(rehearse):
    carried = {path.name for path in (rehearse.folder / "carried/lib").iterdir()}
    for program in "nnc", "libnnc.so.0":
        headers = subprocess.check_output(["readelf", "-d", rehearse.folder / "build" / program])
        needed = set(re.findall(r"NEEDED.*\[(lib.*)\]", headers.decode()))
        assert needed - carried == {"libc.so.6", "libm.so.6"}
    assert (rehearse.folder / "build/libnnc_codecs.so").exists() and "libsndfile.so.1" in carried


@pytest.mark.skipif(not shutil.which("dpkg-query"), reason="the texts are found through dpkg")
def test_the_libraries_come_with_their_licences(rehearse):
    licences = rehearse.folder / "carried/licences"
    assert "LGPL" in (licences / "libsndfile1").read_text()
    assert "LESSER GENERAL PUBLIC" in (licences / "common-licenses/LGPL-2.1").read_text()


def test_a_second_run_does_only_what_the_first_left(rehearse):
    options = "--stages=smoke", "--largest-batch=3", "--workloads", "scatter"
    _, first = rehearse(*options)
    status, rows = rehearse(*options, "reductions", "--resume=gpu-results")
    assert status == 0
    assert rows["scatter, f32"] == first["scatter, f32"]
    assert rows["reductions, f32"][0] == "agrees with the CPU"
