"""The command ends cleanly when memory runs out. NNC_FAULT_SAMPLES says at how many places."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from scene import COMMANDS, Scene, command_line

SAMPLES = int(os.environ.get("NNC_FAULT_SAMPLES", 60))


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    scene = Scene(tmp_path_factory.mktemp("memory"))
    source = Path(__file__).with_name("failing_allocator.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", scene.folder / "fail.so"], check=True)
    return scene


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.slow
def test_a_failed_allocation_is_reported_and_loses_nothing(scene, name):
    command, preload = command_line(name), {"LD_PRELOAD": scene.folder / "fail.so"}
    done, clean = scene.run(command, **preload)
    count = int(re.search(r"(\d+) allocations", done.stderr)[1])
    reported = 0
    for number in range(count, 0, -max(1, count // SAMPLES)):
        done, files = scene.run(command, clean, FAILING_ALLOCATION=number, **preload)
        if done.returncode == 127 and "thread-local data" in done.stderr:
            continue  # the dynamic loader's own, which it does not survive
        scene.check_nothing_is_lost(done, files, clean, f"allocation {number} of {count}")
        assert not done.returncode or re.search("memory|cannot load", done.stderr), done.stderr
        reported += done.returncode
    assert reported > min(count, SAMPLES) // 4
