"""Each system call that writes a file fails in turn, or the process is killed at it, by strace."""

import collections
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from scene import COMMANDS, EARLIER, Scene, command_line

from helpers import Nnc

CALLS = "/^(openat|write|lseek|fchmod|fsync|close|rename.*|mkdir.*)$"
NNC_ERROR_FILE = 6


@dataclass
class Call:
    name: str
    number: int  # among the calls of that name
    matters: bool  # the file cannot be whole without it
    text: str

    def tampered(self, effect):
        injection = f"inject={self.name}:{effect}:when={self.number}"
        return ["strace", "-o", "/dev/null", "-e", f"trace={self.name}", "-e", injection]


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    if subprocess.run(["strace", "true"], capture_output=True).returncode != 0:
        pytest.skip("this machine does not allow tracing")
    return Scene(tmp_path_factory.mktemp("writes"))


def trace(scene, command, earlier):
    """The calls that touch the results or a temporary folder."""
    scene.run(["strace", "-o", "trace", "-y", "-s0", "-e", f"trace={CALLS}", *command], earlier)
    counts, written, calls = collections.Counter(), set(), []
    for line in (scene.folder / "trace").read_text().splitlines():
        name, _, arguments = line.partition("(")
        counts[name] += 1
        file = arguments.partition(">")[0]
        if name == "write":
            written.add(file)
        if re.search(r'["/](out|scratch)["/>]', arguments) and " = -1" not in line:
            matters = name.startswith(("write", "rename")) or (
                name in ("fsync", "close") and file in written
            )
            # What serves the cache is done without, or compiled again.
            matters &= not re.search(r"/nnc-\w+/(probe\.c|\w+\.o)$", file)
            calls.append(Call(name, counts[name], matters, line))
        if name == "close":
            written.discard(file)
    assert not any((scene.folder / "scratch").iterdir())
    assert {"write", "fsync", "close"} <= {call.name for call in calls if call.matters}
    return calls


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.slow
def test_a_command_reports_each_failed_write_and_loses_nothing(scene, name):
    command = command_line(name)
    _, clean = scene.run(command)
    calls = trace(scene, command, clean)
    headers = [call for call in calls if "/runtime/" in call.text]  # all written in one loop
    for call in (call for call in calls if call not in headers[3:]):
        done, files = scene.run([*call.tampered("error=ENOSPC"), *command], clean)
        scene.check_nothing_is_lost(done, files, clean, call.text)
        assert done.returncode or not call.matters, call.text
        assert not done.returncode or "No space left on device" in done.stderr, call.text
        if name == "library":
            assert (files["tiny.so"] == EARLIER) == (files["tiny.h"] == EARLIER), call.text


@pytest.fixture(scope="module")
def saving(scene):
    """A program that saves a checkpoint in several writes, what it saves, and its calls."""
    source = "input x: ff(2)\noutput y = x -> dense(900)\ntrain mean(y) with adam()"
    nnc = Nnc(scene.folder)
    nnc(nnc.write("line.nn", source), "-o", "line.a", "--target", "cpu", "-O0")
    build = ["cc", "-I.", Path(__file__).with_name("save_once.c"), "line.a", "-lm", "-o", "save"]
    subprocess.run(build, cwd=scene.folder, check=True)
    command = ["./save", "out/checkpoint", "1"]
    _, clean = scene.run(command)
    return command, clean, trace(scene, command, clean)


@pytest.mark.slow
def test_the_library_reports_each_failed_write_and_loses_nothing(scene, saving):
    command, clean, calls = saving
    for call in calls:
        variables = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}  # cached counts as in use
        variables |= {"CLOSE_IS_SKIPPED": 1} if call.name == "close" else {}
        done, files = scene.run([*call.tampered("error=EIO"), *command], clean, **variables)
        if done.returncode or call.matters:
            assert (done.returncode, files) == (NNC_ERROR_FILE, {"checkpoint": EARLIER}), call.text
            assert done.stderr == "cannot write 'out/checkpoint': Input/output error"
        else:
            assert files == clean, call.text


@pytest.mark.slow
def test_a_save_killed_at_any_call_leaves_the_old_checkpoint_or_the_new(scene, saving):
    command, clean, calls = saving
    left = set()
    for call in calls:
        done, files = scene.run([*call.tampered("signal=KILL"), *command], clean)
        assert done.returncode == -9, call.text
        left.add(files["checkpoint"])
    assert left == {EARLIER, clean["checkpoint"]}


def test_a_private_file_stays_private_where_modes_cannot_be_changed(scene, saving, tmp_path):
    path = tmp_path / "private"
    for command in ["./save", path, "1"], [*command_line("report")[:-1], path]:
        path.write_bytes(EARLIER)
        path.chmod(0o600)
        scene.run([*Call("fchmod", 1, False, "").tampered("error=EPERM"), *command])
        assert path.read_bytes() != EARLIER and path.stat().st_mode & 0o777 == 0o600


def test_a_full_standard_output_is_an_error(scene):
    done, _ = scene.run(["sh", "-c", '"$@" > /dev/full', "-", *command_line("run")[:-2]])
    assert done.returncode == 1 and "standard output: No space left" in done.stderr
