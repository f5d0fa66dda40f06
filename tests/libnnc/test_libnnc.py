"""Links C programs to libnnc.so, as users do."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from helpers import BUILD, ROOT, TIMEOUT, environment

HERE = Path(__file__).parent
FAULT_SAMPLES = int(os.environ.get("NNC_FAULT_SAMPLES", 20))
NNC_ERROR_MEMORY = 4
LINE = "input x: ff(2)\ntarget t: ff(1)\noutput y = x -> dense(1)\ntrain mse(y, t) with sgd(0.01)"
LIBRARY = BUILD / "libnnc.so"
HEADERS = BUILD / "include/nnc-compiler"


def run(*command, device="cpu", variables=None, **options):
    done = subprocess.run(
        list(map(str, command)),
        env=environment(device) | (variables or {}),
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
        **options,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def link(program, *arguments):
    flags = ["-Wall", "-Wextra", "-Werror", *os.environ.get("CFLAGS", "").split()]
    libnnc = [f"-I{HEADERS}", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lnnc"]
    run("cc", *flags, *arguments, *libnnc, "-lm", "-o", program)
    return program


def test_the_example_trains_the_net_that_its_user_asks_for(tmp_path):
    program = link(tmp_path / "train_layers", ROOT / "models/train_layers.c")
    printed = run(program, input="two\n2\n5\n0\n3\n").stdout
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", printed)]
    weights = {
        name: np.array([row.split() for row in rows.splitlines()], float)
        for name, rows in re.findall(r"^(\w+\.\w+)\n((?: .*\n)+)", printed, re.MULTILINE)
    }
    shapes = [weights[f"{name}.weight"].shape for name in ["layer1", "layer2", "y"]]
    assert shapes == [(5, 2), (3, 5), (1, 3)]
    assert (weights["y.weight"] != np.float32(weights["y.weight"])).all()  # so it is float64
    assert losses[-1] < 0.01 * losses[0]

    x = y = np.random.default_rng(0).uniform(-0.8, 0.8, (100, 2))
    for name in "layer1", "layer2":
        y = np.tanh(y @ weights[f"{name}.weight"].T + weights[f"{name}.bias"])
    y = y @ weights["y.weight"].T + weights["y.bias"]
    assert np.mean((y[:, 0] - np.sin(x.sum(1))) ** 2) < 1e-3


def symbols(kind):
    listed = run("nm", "--dynamic", f"--{kind}-only", "--format=posix", LIBRARY).stdout
    return {line.split()[0].partition("@")[0] for line in listed.splitlines()}


def test_it_exports_just_the_calls_of_its_headers():
    text = "".join(path.read_text() for path in HEADERS.rglob("*.h") if "runtime" not in path.parts)
    declared = set(re.findall(r"^(?!typedef)\w.*\b(nnc_\w+)\(", text, re.MULTILINE))
    assert "nnc_load" in declared
    assert symbols("defined") == declared


def test_the_header_is_strict_c_and_cpp(tmp_path):
    source = tmp_path / "version.c"
    source.write_text("#include <libnnc.h>\nint main(void) { return *nnc_version() != '0'; }\n")
    for language in ["-xc", "-std=c99"], ["-xc++", "-std=c++11"]:
        run(link(tmp_path / "version", "-pedantic", *language, source))


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    """The program, beside a locale that has a decimal comma."""
    folder = tmp_path_factory.mktemp("calls")
    (folder / "comma.txt").write_text(
        'LC_NUMERIC\ndecimal_point ","\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n'
    )
    subprocess.run(["localedef", "-c", "-i", "comma.txt", "./comma"], cwd=folder, timeout=TIMEOUT)
    check = run("pkg-config", "--cflags", "--libs", "check").stdout.split()
    sources = [HERE / "calls.c", ROOT / "tests/unit/main.c"]
    return link(folder / "calls", "-D_GNU_SOURCE", "-idirafter", ROOT, *sources, *check)


def test_the_calls(calls, device, tmp_path):
    (tmp_path / "scratch").mkdir()
    variables = {"NNC_TEST_DEVICE": device, "LOCPATH": calls.parent, "TMPDIR": tmp_path / "scratch"}
    run(calls, device=device, variables=variables, cwd=tmp_path)
    assert not any((tmp_path / "scratch").iterdir())


@pytest.mark.parametrize(
    "form, trials", [("c", 400), ("cuda", 100), ("load", FAULT_SAMPLES), ("train", 400)]
)
def test_running_out_of_memory_is_a_status_and_leaks_nothing(nnc, form, trials):
    program = link(nnc.folder / "short_of_memory", HERE / "short_of_memory.c")
    (nnc.folder / "scratch").mkdir()
    variables = {"TMPDIR": nnc.folder / "scratch"}
    model = nnc.write("m.nn", LINE)
    if form == "train":
        model = nnc.compile(model).library
    done = run(program, model, form, trials, variables=variables, cwd=nnc.folder)
    assert done.stderr == ""
    _, _, whole, *short = (line.split(" ", 6) for line in done.stdout.splitlines())
    assert whole[0] == "0"
    for trial in short:
        assert trial[2:6] == [*whole[2:4], "0", "0"], trial
        assert trial[:2] == whole[:2] or "memory" in trial[6], trial
    assert sum(trial[0] == str(NNC_ERROR_MEMORY) for trial in short) > len(short) / 2
