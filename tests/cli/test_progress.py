"""A long compile shows what it is doing, on a terminal only."""

import contextlib
import os
import pty
import re
import subprocess

from helpers import NNC, TIMEOUT, environment


def compile_command(nnc, compiler):
    """Only the C compiler's script decides how long this takes."""
    nnc.write("m.nn", "input x: ff(1)\noutput y = x * 2")
    nnc.write("slow", f"#!/bin/sh\n{compiler}\necho refused\nexit 1\n").chmod(0o755)
    variables = environment() | {"CC": "./slow", "TERM": "xterm", "NO_COLOR": "1"}
    return {
        "args": [NNC, "m.nn", "--target", "cpu", "--no-cache"],
        "cwd": nnc.folder,
        "env": variables,
    }


def test_a_terminal_shows_the_step_and_loses_it_before_a_message(nnc):
    seen, shown = nnc.folder / "seen", b""
    command = compile_command(nnc, f"for i in $(seq 600); do [ -e {seen} ] || sleep 0.1; done")
    screen, terminal = pty.openpty()
    with subprocess.Popen(**command, stderr=terminal) as process:
        os.close(terminal)
        with contextlib.suppress(OSError):  # which is how a terminal says that it was closed
            while part := os.read(screen, 4096):
                shown += part
                if b"compiling C" in shown:
                    seen.touch()
    os.close(screen)
    assert process.returncode == 1
    assert re.search(
        rb"\rnnc: compiling C, \d+ of \d+ \(\d+ s\)\x1b\[K\r\x1b\[Knnc: error: ", shown
    )


def test_a_pipe_gets_no_progress(nnc):
    command = compile_command(nnc, "sleep 2.2")
    done = subprocess.run(**command, capture_output=True, timeout=TIMEOUT)
    assert done.stderr.startswith(b"nnc: error: ")
    assert b"\r" not in done.stderr
