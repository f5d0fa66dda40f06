"""Large weights exist once, are shared until they change, and stay exact wherever they are."""

import ctypes
import os
import resource
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import nnc as package
from helpers import ARCH, ROOT, TIMEOUT, Nnc, cuda_skip_reason, environment

# A tied table that ends within a panel, a plain matrix, a transposed one, and one that is folded,
# which is large enough to be set aside.
SOURCE = """
    model store
    const words = 2051
    const width = 128
    const inner = 2050
    input  token: ff(1, dtype = i32)
    target next:  ff(1, dtype = i32)
    table  = token -> embedding(words, width, name = "table", init = normal(0.1))
    plain  = table -> dense(width + 3) -> tanh
    turned = plain -> dense(inner, transposed = true) -> tanh
    folded = turned -> dense(width)
    norm   = folded -> batchnorm
    output y = norm -> dense(words, bias = false, name = "table")
    train cross_entropy(y, next, logits = true) with adam()
"""
TOKENS = np.int32([[0], [17], [2050]])
BESIDE = {"NNC_MOST_EMBEDDED_BYTES": "0"}


def expected_output(weights):
    w = {name: array.astype("f8") for name, array in weights.items()}
    x = np.tanh(w["table.weight"][TOKENS[:, 0]] @ w["plain.weight"].T + w["plain.bias"])
    x = np.tanh(x @ w["turned.weight"] + w["turned.bias"]) @ w["folded.weight"].T + w["folded.bias"]
    x = (x - w["norm.running_mean"]) / np.sqrt(w["norm.running_var"] + 1e-5)
    return (x * w["norm.weight"] + w["norm.bias"]) @ w["table.weight"].T


def assert_holds(model, weights):
    np.testing.assert_allclose(model(TOKENS), expected_output(weights), atol=1e-5)
    np.testing.assert_equal(model.state_dict(), weights)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A folder with bare.so, two files of weights, and the first of them in embedded.so."""
    nnc = Nnc(tmp_path_factory.mktemp("store"))
    targets = ["--target", "cpu"] if cuda_skip_reason() else ["--arch", ARCH]
    nnc(nnc.write("store.nn", SOURCE), "-o", "bare.so", *targets)
    for seed in 1, 2:
        model = package.load(nnc.folder / "bare.so", device="cpu", seed=seed)
        model.save(nnc.folder / f"{seed}.safetensors")
    nnc("store.nn", "-o", "embedded.so", "--weights", "1.safetensors", *targets)
    return nnc.folder


@pytest.fixture
def first(built):
    return load_file(built / "1.safetensors")


@pytest.fixture(params=["seeded", "loaded", "embedded", "loaded-cuda", "embedded-cuda"])
def create(request, built):
    """create() gives an instance with the first weights."""
    way, _, gpu = request.param.partition("-")
    if gpu:
        request.getfixturevalue("driver")
    library = built / ("embedded.so" if way == "embedded" else "bare.so")
    options = {"seeded": {"seed": 1}, "loaded": {"weights": built / "1.safetensors"}}.get(way, {})
    return lambda: package.load(library, device=gpu or "cpu", threads=1, **options)


def test_a_change_reaches_only_its_instance(create, first, built):
    kept, changed, reloaded = create(), create(), create()
    for model in kept, changed, reloaded:
        assert_holds(model, first)
    changes = {name: -first[name] for name in ("table.weight", "turned.weight", "norm.weight")}
    changed.load_state_dict(changes, strict=False)
    reloaded.load(built / "2.safetensors")
    assert_holds(changed, first | changes)
    assert_holds(reloaded, load_file(built / "2.safetensors"))
    assert_holds(kept, first)
    kept.load_state_dict(changes, strict=False)  # as the last user
    assert_holds(kept, first | changes)
    assert_holds(create(), first)


def test_setting_before_the_first_call(create, first):
    model, changes = create(), {"plain.weight": first["plain.weight"] / 2}
    model.load_state_dict(changes, strict=False)
    assert_holds(model, first | changes)
    assert_holds(create(), first)


def test_training_starts_from_exact_weights(create, first, tmp_path):
    fresh, sharer, last, resumed = create(), create(), create(), create()
    for model in sharer, last, resumed:
        model(TOKENS)
    fresh.save_checkpoint(tmp_path / "start.safetensors")
    resumed.load_checkpoint(tmp_path / "start.safetensors")
    fresh.train_step(TOKENS, TOKENS)
    trained = fresh.state_dict()
    assert not np.array_equal(trained["table.weight"], first["table.weight"])
    for model in sharer, resumed, last:
        np.testing.assert_equal(last.state_dict(), first)
        model.train_step(TOKENS, TOKENS)
        assert_holds(model, trained)


def test_a_load_that_fails_late_changes_nothing(create, first, built, tmp_path):
    bad = load_file(built / "2.safetensors") | {"norm.bias": np.full(128, 1e300)}
    save_file(bad, tmp_path / "bad.safetensors")
    model = create()
    for _ in "unused", "used":
        with pytest.raises(package.FileError, match="does not fit"):
            model.load(tmp_path / "bad.safetensors")
        assert_holds(model, first)


def test_a_loaded_file_may_change(built, first, tmp_path):
    path = shutil.copy(built / "1.safetensors", tmp_path / "w.safetensors")
    status = path.stat()
    early = package.load(built / "bare.so", weights=path, device="cpu")
    path.write_bytes((built / "2.safetensors").read_bytes())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    late = package.load(built / "bare.so", weights=path, device="cpu")
    os.truncate(path, 0)
    assert_holds(early, first)
    assert_holds(late, load_file(built / "2.safetensors"))
    early.save(path)
    np.testing.assert_equal(load_file(path), first)


def test_instances_come_and_go_on_many_threads(built, first):
    def live(number):
        model = package.load(built / "bare.so", weights=built / "1.safetensors", device="cpu")
        changes = {"plain.weight": first["plain.weight"] / number} if number % 2 else {}
        model.load_state_dict(changes, strict=False)
        assert_holds(model, first | changes)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(live, range(24)))


# ---- Memory ----

GROWTH = """
    import re, sys
    import numpy as np, nnc

    def megabytes(field):
        return int(re.search(rf"{field}:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024

    before = megabytes("VmRSS")
    models = [nnc.load(sys.argv[1], device="cpu", threads=1) for _ in range(3)]
    print(megabytes("VmRSS") - before)
    for model in models:
        for path in sys.argv[2:]:
            model.load(path)
        model(np.arange(0, 16384, 512, "i4").reshape(-1, 1)[:4])
    models[0].save("saved.safetensors")
    print(megabytes("VmHWM") - before)
"""


@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_three_instances_take_the_weights_once(nnc, precision):
    flags = nnc.write("store.nn", SOURCE), "-Dwords=16384", "-Dwidth=512", "-Dinner=8192"
    flags += "--precision", precision, "--target", "cpu", "--no-train"

    def measure(*arguments):
        command = [sys.executable, "-c", textwrap.dedent(GROWTH), *arguments]
        variables = environment() | {"PYTHONPATH": str(ROOT / "python")}
        printed = subprocess.check_output(command, cwd=nnc.folder, env=variables, timeout=TIMEOUT)
        created, peak = map(float, printed.split())
        megabytes = (nnc.folder / "saved.safetensors").stat().st_size / 2**20
        assert created < 0.15 * megabytes and 0.9 * megabytes < peak < 1.25 * megabytes

    nnc(*flags, "-o", "bare.so")
    measure("bare.so")
    measure("bare.so", "saved.safetensors")
    nnc(*flags, "-o", "embedded.so", "--weights", "saved.safetensors")
    measure("embedded.so")


def taken_on_gpu(driver):
    context, free, total = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
    assert not driver.cuInit(0) and not driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    assert not driver.cuCtxPushCurrent_v2(context)
    assert not driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    assert not driver.cuCtxPopCurrent_v2(ctypes.byref(context))
    assert not driver.cuDevicePrimaryCtxRelease_v2(0)
    return total.value - free.value


@pytest.mark.usefixtures("simulator")
def test_a_gpu_holds_only_what_inference_reads(nnc, driver, monkeypatch):
    source = "input x: ff(512)\noutput y = x -> dense(512) -> relu -> dense(512)"
    nnc(nnc.write("two.nn", source), "-o", "two.so", "--precision", "bf16", "--arch", ARCH)
    weights = package.load(nnc.folder / "two.so", device="cpu").state_dict()
    size, x = sum(array.nbytes for array in weights.values()), np.ones((1, 512), "f4")
    outputs = []
    for folder, least, most in (nnc.folder, 0.5, 0.6), (nnc.folder / "missing", 1.5, 1.6):
        monkeypatch.setenv("TMPDIR", str(folder))
        before = taken_on_gpu(driver)
        with package.load(nnc.folder / "two.so", device="cuda") as model:
            outputs.append(model(x))
            assert least * size <= taken_on_gpu(driver) - before < most * size
            np.testing.assert_equal(model.state_dict(), weights)
        assert taken_on_gpu(driver) == before
    np.testing.assert_array_equal(*outputs)


# ---- The originals that are set aside ----


def files_in_use(folder):
    return f"{folder}/nnc-" in Path("/proc/self/maps").read_text()


def test_originals_go_to_a_file_without_a_name(built, first, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with package.load(built / "bare.so", device="cpu") as model:
        model.load_state_dict(first)
        assert_holds(model, first)
        assert files_in_use(tmp_path) and not list(tmp_path.iterdir())
        if not (child := os.fork()):
            model.load_state_dict({"folded.weight": -first["folded.weight"]}, strict=False)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        assert_holds(model, first)
    assert not files_in_use(tmp_path)


def test_originals_stay_in_memory_without_room_for_the_file(built, first, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    model = package.load(built / "bare.so", device="cpu")
    model.load_state_dict(first)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        model(TOKENS)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not files_in_use(tmp_path)
    assert_holds(model, first)


# ---- The file beside a library ----


@pytest.fixture(scope="module")
def pair(built):
    flags = "--weights", "1.safetensors", "--target", "cpu", "--no-train"
    Nnc(built)("store.nn", "-o", "pair/large.so", *flags, env=BESIDE)
    return built / "pair"


@pytest.fixture
def large(pair, tmp_path):
    """A copy of a library whose weights are in large.weights."""
    return shutil.copytree(pair, tmp_path / "moved") / "large.so"


def test_the_file_moves_with_its_library(large, first):
    assert large.stat().st_size < large.with_suffix(".weights").stat().st_size / 2
    model = package.load(large)
    shutil.rmtree(large.parent)
    assert_holds(model, first)


def flip_a_bit(path):
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2] ^= 1
    path.write_bytes(contents)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (os.unlink, "No such file"),
        (lambda path: os.truncate(path, 1000), "it is cut short"),
        (lambda path: path.write_bytes(bytes(path.stat().st_size)), "it holds other weights"),
        (flip_a_bit, "it has changed"),
    ],
)
def test_a_missing_or_changed_file_is_refused(large, damage, cause):
    damage(large.with_suffix(".weights"))
    with pytest.raises(package.FileError, match=rf"moved/large\.weights': {cause}"):
        package.load(large)(TOKENS)


def test_a_file_that_changes_later_spoils_no_result(large, first):
    model, path = package.load(large), large.with_suffix(".weights")
    before, contents = model(TOKENS), path.read_bytes()
    os.truncate(path, 0)
    with pytest.raises(package.FileError, match="it is cut short"):
        model.save(large.with_suffix(".safetensors"))  # a folded weight is read from there again
    assert not large.with_suffix(".safetensors").exists()
    np.testing.assert_array_equal(model(TOKENS), before)
    path.write_bytes(contents)
    assert_holds(model, first)


def test_a_static_library_looks_beside_the_program(nnc):
    save_file({"y.weight": np.float32([[7]])}, nnc.folder / "w.safetensors")
    source = nnc.write("one.nn", "input x: ff(1)\noutput y = x -> dense(1, bias = false)")
    flags = "-o", "one.a", "--weights", "w.safetensors", "--target", "cpu"
    theirs = nnc.write("one.weights", "somebody's own")
    assert "holds something else" in nnc.error(source, *flags, env=BESIDE)
    theirs.unlink()
    nnc(source, *flags, env=BESIDE)
    caller = """
        #include "one.h"
        int main(void)
        {
            one_model *model;
            float x = 3, y;
            return one_create(&model, 0) || one_run(model, 1, &x, &y) ? 1 : (int)y;
        }
    """
    sources = [nnc.write("caller.c", caller), "one.a", "-lm", *os.environ.get("CFLAGS", "").split()]
    subprocess.run(["cc", *sources, "-o", "caller"], cwd=nnc.folder, check=True)
    assert subprocess.run([nnc.folder / "caller"], cwd="/").returncode == 21
