"""Training under mpirun, with ranks on this machine that talk through shared memory."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from helpers import BUILD, NNC, ROOT, TIMEOUT, environment, real_gpu_count

pytestmark = pytest.mark.skipif(
    not (shutil.which("mpirun") and (BUILD / "libnnc_mpi.so").exists()),
    reason="this build has no MPI",
)

NET = """
    input  x: ff(3)
    target t: ff(1)
    output y = x -> standardize -> dense(6) -> tanh -> dense(1)
    train mse(y, t) with {}
"""
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe"]
SHARED_MEMORY = ["--mca", "pml", "ob1", "--mca", "btl", "self,vader"]


def start(nnc, ranks, *arguments, device="cpu", env=None):
    return subprocess.Popen(
        [*MPIRUN, *SHARED_MEMORY, "-n", str(ranks), NNC, "train", *map(str, arguments)],
        cwd=nnc.folder,
        env=environment(device) | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def train(nnc, ranks, *arguments, succeeds=True, **options):
    process = start(nnc, ranks, *arguments, **options)
    output, errors = process.communicate(timeout=TIMEOUT)
    assert (process.returncode == 0) == succeeds, errors
    return output + errors


def shared_card(device):
    """Whether this is a machine with only one real GPU."""
    return device == "cuda" and os.environ.get("NNC_REAL_GPU") and real_gpu_count() == 1


def train_on_two(nnc, device, *arguments):
    cards = {"NNC_GPUSIM_DEVICES": "2"}
    return train(nnc, 2, *arguments, device=device, env=cards)


def data_flags(nnc, *shape):
    x = np.random.default_rng(7).normal(size=(*shape, 3))
    return ["--data", f"x={nnc.write('x.npy', x)}", f"t={nnc.write('t.npy', np.sin(x.sum(-1)))}"]


@pytest.mark.parametrize("optimizer", ["adam(0.02)", "scg()"])
@pytest.mark.slow_on_cuda
def test_a_sharded_ensemble_has_the_same_bits(nnc, optimizer):
    model = nnc.write("net.nn", NET.format(optimizer) + "ensemble 5")
    flags = [*data_flags(nnc, 5, 90), "--device", "cpu", "--split", "70/15/15", "--epochs", 12]
    nnc("train", model, *flags, "-o", "alone", "--members", "alone.csv")
    train(nnc, 2, model, *flags, "-o", "shared", "--members", "shared.csv")
    assert (nnc.folder / "shared").read_bytes() == (nnc.folder / "alone").read_bytes()
    assert (nnc.folder / "shared.csv").read_text() == (nnc.folder / "alone.csv").read_text()


@pytest.mark.slow_on_cuda
def test_sharded_members_on_shared_data_have_the_same_bits(nnc, device):
    # 16 members would fill a vector, and 8 would not.
    net = NET.format("adam(0.02)").replace(")\n", ", shared = true)\n", 2)
    model = nnc.write("net.nn", net.replace("x -> standardize", "(x * x)") + "ensemble 16")
    flags = [model, *data_flags(nnc, 90), "--device", device, "--epochs", 2]
    nnc("train", *flags, "-o", "alone", device=device)
    train_on_two(nnc, device, *flags, "-o", "shared")
    assert (nnc.folder / "shared").read_bytes() == (nnc.folder / "alone").read_bytes()


def test_data_parallel_training_matches_one_process(compile_model, nnc, device):
    model = compile_model(NET.format("adam(0.02)"))
    # The last batch has one sample, so one rank gets none.
    flags = [model.library, *data_flags(nnc, 31), "--batch", 5, "--epochs", 3]
    nnc("train", *flags, "-o", "alone", device=device)
    output = train_on_two(nnc, device, *flags, "-o", "shared")
    assert output.count("epoch 3/3") == 1
    assert device == "cpu" or shared_card(device) or ("cuda:0" in output and "cuda:1" in output)
    alone = load_file(nnc.folder / "alone")
    for name, value in load_file(nnc.folder / "shared").items():
        if name != "training.draws":
            np.testing.assert_allclose(value, alone[name], 1e-4, 1e-6, err_msg=name)


def test_more_ranks_than_cards_share_them(nnc, simulator):
    model = nnc.compile(NET.format("sgd(0.1)"), device="cuda")
    flags = [model.library, *data_flags(nnc, 12), "--epochs", 1, "-o", "shared"]
    output = train(nnc, 3, *flags, device="cuda", env={"NNC_GPUSIM_DEVICES": "2"})
    assert (output.count("cuda:0"), output.count("cuda:1")) == (2, 1)


def test_running_means_are_those_of_the_whole_batch(nnc):
    model = nnc.compile(NET.format("sgd(0.1)").replace("standardize", "batchnorm"))
    flags = [model.library, *data_flags(nnc, 22), "--batch", 7, "--epochs", 2]
    nnc("train", *flags, "-o", "alone")
    train(nnc, 2, *flags, "-o", "shared")
    means = [load_file(nnc.folder / name)["y.0.running_mean"] for name in ("alone", "shared")]
    np.testing.assert_allclose(*means, atol=1e-6)


def test_a_summed_loss_is_refused(nnc):
    model = nnc.compile(NET.format("sgd(0.1)").replace("mse(y, t)", "sum((y - t) ** 2)"))
    output = train(nnc, 2, model.library, *data_flags(nnc, 20), "-o", "out", succeeds=False)
    assert "a mean over the samples" in output


def test_a_rank_that_dies_leaves_the_checkpoint_whole(nnc):
    model = nnc.compile(NET.format("adam()"))
    flags = [model.library, *data_flags(nnc, 200), "--split", "80/20", "--patience", 0]
    with start(nnc, 2, *flags, "--epochs", 10**7, "-o", "out") as process:
        next(line for line in process.stdout if "best" in line)
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        os.kill(int(children[-1]), signal.SIGKILL)
        process.communicate(timeout=TIMEOUT)
    assert process.returncode != 0
    assert load_file(nnc.folder / "out")["training.step"] > 0
    nnc("train", *flags, "--resume", "out", "--epochs", 1, "-o", "again")


PROGRAM = """
import sys
import numpy as np
import nnc

ranks = nnc.join_ranks()
differs = dict.fromkeys(["seed", "data", "name"], 0) | dict.fromkeys(sys.argv[2:], ranks.rank)
model = nnc.compile(
    sys.argv[1], constants={"units": 3}, flags=["--precision", "f64"], device="cpu",
    seed=1 + differs["seed"],
)
x = np.random.default_rng(differs["data"]).normal(size=(model.members or 1, 20, 3))
x = x if model.members else x[0]
data = {"x": x, ["t", "wrong"][differs["name"]]: np.sin(x.sum(-1))}
model.train(data, epochs=3, batch=5, on_all_ranks=True)
model.save(f"{ranks.rank} of {ranks.count}")
"""


def run_program(nnc, ranks, net, *differences):
    if "CFLAGS" in os.environ:
        pytest.skip("Python cannot load a sanitized library")
    model = nnc.write("net.nn", "const units = 6\n" + net.replace("dense(6)", "dense(units)"))
    launcher = [*MPIRUN, *SHARED_MEMORY, "-n", str(ranks)] if ranks > 1 else []
    return subprocess.run(
        [*launcher, sys.executable, nnc.write("program.py", PROGRAM), model, *differences],
        cwd=nnc.folder,
        env=environment() | {"NNC_COMPILER": str(NNC), "PYTHONPATH": str(ROOT / "python")},
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )


@pytest.mark.parametrize("ensemble", ["", pytest.param("ensemble 5", marks=pytest.mark.slow)])
def test_a_program_shares_a_run(nnc, ensemble):
    for ranks in 1, 2:
        done = run_program(nnc, ranks, NET.format("adam(0.02)") + ensemble)
        assert done.returncode == 0, done.stderr
    assert (nnc.folder / "0 of 2").read_bytes() == (nnc.folder / "1 of 2").read_bytes()
    alone = load_file(nnc.folder / "0 of 1")
    for name, value in load_file(nnc.folder / "0 of 2").items():
        np.testing.assert_allclose(value, alone[name], 1e-10, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("difference", "words"),
    [("seed", "different weights"), ("data", "different data"), ("name", "'wrong' is no option")],
)
def test_a_program_whose_ranks_differ_ends(nnc, difference, words):
    done = run_program(nnc, 2, NET.format("adam(0.02)"), difference)
    assert done.returncode != 0
    assert words in done.stderr


def test_nothing_else_needs_mpi():
    needed = subprocess.run(["readelf", "-d", NNC], capture_output=True, text=True, check=True)
    assert "NEEDED" in needed.stdout
    assert "libmpi" not in needed.stdout
