"""How the run on a real GPU times its workloads, and the driver that it is rehearsed on."""

import asyncio
import importlib
import io
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from helpers import GPUSIM, ROOT

pytestmark = pytest.mark.skipif(sys.version_info < (3, 11), reason="it needs Python 3.11")


@pytest.fixture
def bench(monkeypatch):
    """bench(name) imports one of bench/gpu."""
    monkeypatch.syspath_prepend(ROOT / "bench")
    return lambda name: importlib.import_module(f"gpu.{name}")


@pytest.mark.parametrize("delays", [[], [0.05], [3], [0.05, 0.05], [0, 0, 3], [0] * 14 + [3]])
def test_a_slow_run_does_not_fix_the_count_of_calls(bench, monkeypatch, delays):
    worker, clock, delays = bench("worker"), SimpleNamespace(now=0.0), iter(delays)
    monkeypatch.setattr(worker, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def run(calls):
        clock.now += next(delays, 0) + 50e-6 + calls * 4e-6  # waiting costs more than a call

    assert worker.seconds_for_a_call(run) == pytest.approx(4e-6, rel=0.01)


def test_a_workload_is_timed_once_those_before_it_have_ended(bench, monkeypatch, tmp_path):
    races, session = bench("races"), bench("session")
    entrants, alive = [], []

    async def prepare(entrant):
        entrant.ready = bool(entrants)
        entrants.append(entrant)

    async def measure(entrant):
        alive.append([other.process.returncode is None for other in entrants])

    monkeypatch.setattr(races.Entrant, "prepare", prepare)
    monkeypatch.setattr(races.Entrant, "measure", measure)
    job = races.Job(str(tmp_path), "sm_90", True, 1, [], "jax")
    running = session.Session(None, tmp_path, io.StringIO(), 3)
    start = running.process
    monkeypatch.setattr(running, "process", lambda _, variables: start(["sleep", 60], variables))
    asyncio.run(races.run_heat(running, [(None, job)] * 3, time.monotonic() + 60))
    assert alive == [[False, True, True], [False, False, True]]


@pytest.mark.skipif("CFLAGS" in os.environ, reason="Python cannot load a sanitized library")
def test_the_plain_driver_has_one_card_and_no_hooks(simulator, tmp_path):
    script = """if True:
        import ctypes, sys
        driver, count = ctypes.CDLL(sys.argv[1]), ctypes.c_int()
        assert driver.cuInit(0) == driver.cuDeviceGetCount(ctypes.byref(count)) == 0
        print(count.value, hasattr(driver, "gpusim_count_calls"))
    """
    settings = {"NNC_GPUSIM_DEVICES": "2", "NNC_GPUSIM_REPORT": str(tmp_path / "report.json")}
    for folder, expected in [(GPUSIM / "plain", "1 False\n"), (GPUSIM, "2 True\n")]:
        command = [sys.executable, "-c", script, folder / "libcuda.so.1"]
        assert subprocess.check_output(command, env=settings, text=True) == expected
        assert (tmp_path / "report.json").exists() == (folder == GPUSIM)
