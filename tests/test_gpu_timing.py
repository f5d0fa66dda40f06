"""How the run on a real GPU times its workloads, and the driver that it is rehearsed on."""

import asyncio
import importlib
import io
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest

from helpers import GPUSIM, ROOT, TIMEOUT, cublas_skip_reason, environment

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
    job = races.Job(str(tmp_path), "sm_90", True, 1, [], program="jax")
    running = session.Session(None, tmp_path, io.StringIO(), 3)
    start = running.process
    monkeypatch.setattr(running, "process", lambda _, variables: start(["sleep", 60], variables))
    asyncio.run(races.run_heat(running, [(None, job)] * 3, time.monotonic() + 60))
    assert alive == [[False, True, True], [False, False, True]]


@pytest.mark.parametrize("wrong", [1.1, np.nan])
def test_one_wrong_value_fails_a_family(bench, wrong):
    expected = np.ones(10000)
    actual = expected * 1.01
    bench("smoke").compare({"y": actual}, {"y": expected}, "bf16")
    actual[77] = wrong
    with pytest.raises(SystemExit):
        bench("smoke").compare({"y": actual}, {"y": expected}, "bf16")


def test_every_family_s_model_gets_its_schedule(bench, simulator, monkeypatch, tmp_path):
    monkeypatch.setenv("NNC_NVRTC", "none")  # which would only count the registers
    for family in bench("families").FAMILIES:
        (source := tmp_path / "model.nn").write_text(family.source())
        if family.weights != "calibrated":  # which takes seconds; the slow test below has those
            flags = family.flags_for("sm_80,sm_90")
            flags += bench("smoke").quantizing_flags(family, source)
            bench("smoke").check_plan(family, source, flags)


def test_a_constant_comes_out_in_the_model_s_units(bench):
    rates = bench("rates")
    assert all(rates.assumed(name) > 0 for name in rates.PROBES)

    def constant(name, cycles_for_a_repeat):
        turn = 16 * cycles_for_a_repeat / (1e6 * rates.assumed("CYCLES_PER_MICROSECOND"))
        kernel = SimpleNamespace(seconds=lambda turns: 0.003 + turns * turn)
        return rates.constant_from(rates.PROBES[name], rates.seconds_for_a_turn(kernel))

    assert constant("GLOBAL_LATENCY", 270) == pytest.approx(270)
    # Four blocks of 256 threads read 16 bytes each.
    assert constant("SHARED_BYTES_PER_CYCLE", 128) == pytest.approx(128)
    # At 3.015 TB/s, each of an H100's 132 processors moves 13.05 bytes in a cycle.
    assert rates.percent_of_bandwidth(13.05, 132, 90) == pytest.approx(90, abs=0.1)


def test_resuming_keeps_what_succeeded_and_tries_the_rest_again(bench, tmp_path):
    progress, table = bench("progress"), bench("table")

    def table_of(passed, *times):
        checks = [table.Check("rates", str(n), passed=one) for n, one in enumerate(passed)]
        races = [table.Race("large", str(n), "bf16", one) for n, one in enumerate(times)]
        return table.Table(checks=checks, races=races, setup={"nnc": "one"})

    fresh = dict.fromkeys(["nnc", "torch"], table.NOT_RUN)
    times = [{"nnc": 1.0, "torch": 2.0}, {"nnc": 1.0, "torch": "out of time"}, dict(fresh)]
    progress.save(table_of([True, False], *times), tmp_path)
    later = table_of([False, False], dict(fresh), dict(fresh))
    progress.take_over(later, progress.load(tmp_path))
    assert [check.name for check in later.checks_left("rates")] == ["1"]
    assert [race.workload for race in later.races_left("large")] == ["1"]
    assert [race.ratio() for race in later.races] == [2, None, None]

    later.setup["nnc"] = "another"
    with pytest.raises(SystemExit, match="differs in its nnc"):
        progress.take_over(later, progress.load(tmp_path))
    (tmp_path / "progress.json").write_text("[]")
    with pytest.raises(SystemExit, match="cannot resume from"):
        progress.load(tmp_path)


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


@pytest.mark.slow
@pytest.mark.skipif("CFLAGS" in os.environ, reason="Python cannot load a sanitized library")
@pytest.mark.parametrize("card", [80, 90])
def test_every_family_agrees_with_the_cpu(bench, simulator, tmp_path, card):
    """As the smoke test on a real GPU has it, but with five samples or steps."""
    variables = environment("cuda") | {"NNC_GPUSIM_ARCH": f"sm_{card}"}
    variables["PYTHONPATH"] = f"{ROOT / 'bench'}:{ROOT / 'python'}"
    for family in bench("families").FAMILIES:
        if not family.runs_on(card) or (family.name == "cublas" and cublas_skip_reason()):
            continue
        job = bench("worker").Job(
            str(tmp_path), "sm_80,sm_90", True, 5, [], "smoke", "nnc", family.name, family.precision
        )
        done = subprocess.run(
            [sys.executable, "-m", "gpu.worker", job.text()],
            env=variables,
            input="",
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
        assert done.returncode == 0, f"{job.name}\n{done.stdout}{done.stderr}"
