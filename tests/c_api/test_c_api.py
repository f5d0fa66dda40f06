"""Links compiled models into C programs, as users do, and looks at the libraries themselves."""

import functools
import json
import os
import re
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

from helpers import ARCH, ROOT, TIMEOUT, Nnc, cublas_skip_reason, cuda_skip_reason, environment

HERE = Path(__file__).parent
MODELS = ["net", "line", "scaled", "flow", "recall", "wide"]
STRICT = ["-Wall", "-Wextra", "-Werror"]
simulated = pytest.mark.usefixtures("simulator")


def run(*command, folder=None, device="cpu", **variables):
    """The output of a command that must succeed."""
    done = subprocess.run(
        [str(word) for word in command],
        cwd=folder,
        env=environment(device) | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def link(program, *arguments):
    flags = os.environ.get("CFLAGS", "").split()
    run("cc", *STRICT, *flags, f"-I{program.parent}", *arguments, "-lm", "-o", program)
    return program


def write_safetensors(path, tensors):
    """`tensors` maps each name to a type's name and an array of its bits."""
    header, data = {"__metadata__": {"origin": "tést"}}, b""
    for name, (dtype, array) in tensors.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A folder with each model as NAME.a, and two of them as NAME/model.so."""
    nnc = Nnc(tmp_path_factory.mktemp("models"))
    targets = ["--target", "cpu"] if cuda_skip_reason() else ["--arch", ARCH]
    outputs = [(name, f"{name}.a") for name in MODELS]
    outputs += [(name, f"{name}/model.so") for name in MODELS[:2]]
    for name, output in outputs:
        nnc(*HERE.glob(f"{name}.*"), "-o", output, "--seed", 7, *targets)
    return nnc.folder


def check_flags():
    if folder := os.environ.get("NNC_CHECK_FOLDER"):  # a bundle for a GPU brings its own
        return [f"-I{folder}", *sorted(Path(folder).glob("*.a")), "-pthread"]
    return run("pkg-config", "--cflags", "--libs", "check").split()


def build_suite(built, suite):
    if not (built / suite).exists():
        check = check_flags()
        sources = [HERE / f"{suite}.c", HERE / "common.c", ROOT / "tests/unit/main.c"]
        wrapped = re.findall(r"^WRAP\([^,]+, (\w+)", sources[0].read_text(), re.MULTILINE)
        wraps = [f"-Wl,--wrap={name}" for name in wrapped]
        archives = [built / f"{name}.a" for name in MODELS]
        link(built / suite, "-D_GNU_SOURCE", f"-I{ROOT}", *sources, *archives, *check, *wraps)
    return built / suite


@pytest.mark.parametrize("suite", ["running", "streaming", "training", "files", "guest", "faults"])
def test_suite(built, suite, device, tmp_path):
    settings = {"NNC_TEST_DEVICE": device, "NNC_TEST_MODELS": built, "NNC_GPUSIM_DEVICES": 2}
    settings["GLIBC_TUNABLES"] = "glibc.malloc.tcache_count=0"  # cached blocks count as in use
    run(build_suite(built, suite), folder=tmp_path, device=device, NNC_POISON=1, **settings)


def test_graphs_captures_and_staging(built, cuda, tmp_path):
    settings = {"NNC_TEST_DEVICE": "cuda"} | ({} if cublas_skip_reason() else {"NNC_TEST_BLAS": 1})
    run(build_suite(built, "graphs"), folder=tmp_path, device="cuda", **settings)


def test_named_entries_take_only_what_they_need(nnc, device):
    targets = ["--target", "cpu"] if device == "cpu" else ["--arch", ARCH]
    nnc(HERE / "pair.ir", "-o", "pair.a", *targets)
    program = link(nnc.folder / "entries", f"-I{ROOT}", HERE / "entries.c", nnc.folder / "pair.a")
    assert run(program, device=device, NNC_POISON=1).startswith(device)


# ---- The files ----


def symbols(*arguments):
    lines = run("nm", "--defined-only", "--extern-only", *arguments).splitlines()
    return {line.split()[2] for line in lines if len(line.split()) == 3}


def test_only_the_declared_calls_are_visible(built):
    declared = set(re.findall(r"\b(net_\w+)\(", (built / "net.h").read_text()))
    assert {"net_run", "net_train_step", "net_descriptor"} <= declared
    assert symbols(built / "net.a") == declared
    assert symbols("--dynamic", built / "net/model.so") == declared | {"nnc_describe"}


@pytest.mark.skipif("CFLAGS" in os.environ, reason="sanitizers bring libraries of their own")
def test_a_library_needs_only_libc_and_libm(built):
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", run("readelf", "-d", built / "net/model.so"))
    assert {name for name in needed if not name.startswith("ld-")} == {"libc.so.6", "libm.so.6"}


@pytest.mark.skipif("CFLAGS" in os.environ, reason="the runtime is then compiled as they say")
def test_a_small_model_makes_a_small_library(nnc):
    source = nnc.write("small.nn", "input x: ff(4)\noutput y = x -> dense(1)")
    nnc(source, "-o", "small.so", "--target", "cpu")
    assert (nnc.folder / "small.so").stat().st_size < 40_000
    segments = run("readelf", "-lW", nnc.folder / "small.so")
    start, size = re.search(r"GNU_RELRO +\S+ +(\S+) +\S+ +\S+ +(\S+)", segments).groups()
    assert (int(start, 16) + int(size, 16)) % 4096 == 0


# A function from each part of the runtime that only some models need, and such a model.
EXTRAS = {
    "nnc_reset_stream": "input x: rnn(2)\noutput y = x -> gru(2)",
    "nnc_update_weights": "input x: ff(2)\noutput y = x -> dense(1)\ntrain mean(y) with adam()",
    "nnc_store_code": "input x: ff(512)\noutput y = x -> dense(512)",
}


@pytest.mark.parametrize("needed", EXTRAS)
def test_a_library_holds_only_the_runtime_that_it_uses(nnc, needed):
    nnc(nnc.write("one.nn", EXTRAS[needed]), "-o", "one.a", "--target", "cpu", "-O0")
    held = set(run("nm", "--defined-only", nnc.folder / "one.a").split())
    assert held & {*EXTRAS, "nnc_gpu_open"} == {needed}
    assert "nnc_" not in run("nm", "--undefined-only", nnc.folder / "one.a")


@pytest.mark.parametrize("language", [["cc", "-std=c99"], ["c++", "-std=c++11", "-xc++"]])
def test_headers_suit_both_languages_whatever_the_names(nnc, built, language):
    source = """
        model time
        input class: ff(2)
        input Class: ff(2)
        input errno: rnn(2)
        output batch = errno + class + Class
    """
    nnc(nnc.write("odd.nn", source), "-o", "odd.a", "--target", "cpu")
    caller = """
        #include <errno.h>
        #include "odd.h"
        #include "net.h"
        int main(void)
        {
            nnc_options options = NNC_DEFAULT_OPTIONS;
            time_model *model;
            float x[] = {1, 2}, y[2];
            int failed = time_create(&model, &options) || time_run(model, 1, 1, x, x, x, y);
            time_destroy(model);
            return failed || y[1] != 6;
        }
    """
    flags = [*STRICT, "-pedantic", *os.environ.get("CFLAGS", "").split(), f"-I{built}"]
    sources = [nnc.write("caller.c", caller), "-xnone", "odd.a", "-lm"]
    run(*language, *flags, *sources, "-o", "caller", folder=nnc.folder)
    run(nnc.folder / "caller")


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"CC": "false"}, "'false' failed"),
        ({"CC": "no-such-cc"}, "cannot run 'no-such-cc'"),
        ({"AR": "false"}, "'false' failed"),
    ],
)
def test_a_failed_build_leaves_earlier_outputs_and_nothing_else(nnc, variables, cause):
    earlier = [nnc.write("out/line.a", b"library"), nnc.write("out/line.h", b"header")]
    variables = variables | {"TMPDIR": str(nnc.folder / "out")}
    assert cause in nnc.error(HERE / "line.nn", "-o", earlier[0], "--target", "cpu", env=variables)
    assert sorted((nnc.folder / "out").iterdir()) == earlier
    assert [path.read_bytes() for path in earlier] == [b"library", b"header"]


def test_a_name_that_would_replace_part_of_libc_is_refused(nnc):
    source = nnc.write("sem.nn", "input x: ff(1)\noutput y = x -> relu")
    assert "sem_destroy already means" in nnc.error(source, "-o", "sem.so", "--target", "cpu")


def test_emitted_sources_build_on_their_own(nnc):
    nnc(HERE / "line.nn", "--target", "cpu", "--emit", "c", "-o", "sources")
    run("make", "-j2", "line.so", "line.a", folder=nnc.folder / "sources")
    for library in ["line.so", "line.a"]:
        folder = nnc.folder / "sources"
        program = link(folder / "one_life", f"-I{ROOT}", HERE / "one_life.c", folder / library)
        assert run(program, folder=folder).startswith("-3.5 on cpu")


# ---- Weights ----

WEIGHT = np.array([[2.0, -3.0]])
STORED = {
    "F16": WEIGHT.astype("<f2"),
    "BF16": (WEIGHT.astype("<f4").view("<u4") >> 16).astype("<u2"),
    "F64": WEIGHT,
    "I64": WEIGHT.astype("<i8"),
}


@pytest.mark.parametrize("dtype", STORED)
def test_weights_of_any_type_embed_and_load(nnc, dtype):
    tensors = {"y.weight": (dtype, STORED[dtype]), "y.bias": ("F32", np.float32([0.5]))}
    tensors["y.num_batches_tracked"] = ("I64", np.array(3))
    weights = write_safetensors(nnc.folder / "w.safetensors", tensors)
    inputs = {"x": np.float32([[1, 10]])}
    assert nnc.compile(HERE / "line.nn", "--weights", weights).run(inputs) == -27.5
    assert nnc.compile(HERE / "line.nn").run(inputs, "--weights", weights) == -27.5


def test_embedding_lists_every_mismatch(nnc):
    tensors = {"y.weight": ("F64", WEIGHT.T), "y.offset": ("F64", WEIGHT)}
    weights = write_safetensors(nnc.folder / "w.safetensors", tensors)
    message = nnc.error(HERE / "line.nn", "-o", "line.so", "--weights", weights)
    assert "missing: y.bias" in message and "unexpected: y.offset" in message
    assert "y.weight ([2, 1] in the file, [1, 2] in the model)" in message


def test_saved_files_follow_the_format(built, tmp_path):
    run(build_suite(built, "files"), folder=tmp_path)
    contents = (tmp_path / "checkpoint.safetensors").read_bytes()
    (length,) = struct.unpack_from("<Q", contents)
    header = json.loads(contents[8 : 8 + length])
    metadata = header.pop("__metadata__")
    assert metadata["nnc.format_version"] == "1" and metadata["classes"] == '"é"\n\\'
    assert header["hidden.0.weight"]["shape"] == [8, 4, 3]
    assert {"training.step", "optimizer.probs.bias.exp_avg"} <= header.keys()
    # PyTorch's loader wants the tensors to cover the data exactly.
    starts, ends = zip(*sorted(entry["data_offsets"] for entry in header.values()), strict=True)
    assert length % 8 == 0 and (*starts, len(contents) - 8 - length) == (0, *ends)


# ---- The driver ----


def live_simulated(program, folder, *arguments, **settings):
    """Runs a program with settings of the simulated driver, and returns what it prints."""
    variables = {f"NNC_GPUSIM_{name.upper()}": value for name, value in settings.items()}
    return run(program, *arguments, folder=folder, device="cuda", **variables)


@pytest.fixture
def one_life(built, cuda, tmp_path):
    program = link(built / "one_life", f"-I{ROOT}", HERE / "one_life.c", built / "line.a")
    return functools.partial(live_simulated, program, tmp_path)


@simulated
def test_a_cubin_is_preferred_to_ptx(one_life):
    assert re.match(r"-3.5 on cuda:0, .*running code for sm_80", one_life(arch="sm_86"))
    assert re.match(r"-3.5 on cuda:1, .*running PTX for sm_80", one_life("auto", 1, devices=2))


@simulated
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"devices": 0}, "the CUDA driver finds no GPU"),
        ({"driver_version": 11040}, "the CUDA driver is too old: it supports CUDA 11.4"),
        ({"arch": "sm_75"}, "no code for this GPU.*--arch sm_75"),
    ],
)
def test_cuda_that_cannot_work_says_why(one_life, settings, cause):
    assert re.match(f"error 5: {cause}", one_life("cuda", **settings))
    assert re.match(rf"-3.5 on cpu, .*\({cause}", one_life("auto", **settings))


@simulated
def test_a_missing_driver_gpu_or_memory_is_named(one_life, built, tmp_path):
    assert "there is no GPU number 3" in one_life("cuda", 3)
    assert one_life("cuda", memory=200).startswith("error 4: out of memory on the GPU")
    (tmp_path / "libcuda.so.1").write_text("not a library")
    printed = run(built / "one_life", "cuda", folder=tmp_path, LD_LIBRARY_PATH=tmp_path)
    assert printed.startswith("error 5: no CUDA driver")


@simulated
@pytest.mark.slow
def test_a_loop_on_the_host_is_a_graph_unless_it_is_very_long(nnc, cuda):
    source = "input x: rnn(1)\noutput y = x -> gru(2)"
    cpu, gpu = (
        nnc.compile(source, "-O0", "--no-stream", device=d, name=d) for d in ("cpu", "cuda")
    )
    for time, graphs in [(20, 1), (4100, 0)]:
        inputs = {"x": np.sin(np.arange(time, dtype="f4")).reshape(1, time, 1)}
        arguments = [*gpu.bind("--input", inputs), "--output", "y.npy"]
        gpu.command("run", *arguments, env={"NNC_GPUSIM_REPORT": "report.json"})
        assert json.loads((nnc.folder / "report.json").read_text())["graph_launches"] == graphs
        np.testing.assert_allclose(np.load(nnc.folder / "y.npy"), cpu.run(inputs), atol=1e-5)


def fail_each_call(live, report, success, first=1):
    """Makes each call from that number on fail in turn. Returns the names of those calls."""
    assert re.fullmatch(rf"{success} on cuda.*sm_80\)\n", live(report=report))
    clean = json.loads(report.read_text())
    assert not any(clean["leaked"].values())
    releasing = r"cu(MemFree|ModuleUnload|.*Release|.*Destroy|CtxP|Stream(Sync|IsCapt|EndCapt))"
    failed = set()
    for number in range(first, clean["calls"] + 1):
        printed = live(report=report, fail_call=number)
        outcome = json.loads(report.read_text())
        call = outcome["failed_call"].removesuffix("_v2")
        failed.add(call)
        assert not outcome["faults"], call
        cause = rf"(CUDA|cuBLAS) failed: {call} gave (CUDA_ERROR_UNKNOWN|CUBLAS_STATUS)"
        if printed.startswith("error"):
            assert re.match(f"error 5: {cause}", printed)
        else:
            assert printed.startswith(f"{success} on cuda"), call
            if re.match(releasing, call):  # letting go of something has no one to report to
                continue
            # What only adds speed is done without, or made anew.
            if not re.search(rf"without (some graphs|cuBLAS) \({cause}", printed):
                made = [each["calls_by_name"]["cuGraphCreate"] for each in (clean, outcome)]
                assert made[1] == made[0] + 1, call
        assert not any(outcome["leaked"].values()), call
    return failed


@simulated
@pytest.mark.slow
def test_each_driver_call_may_fail(one_life, built, tmp_path):
    report = tmp_path / "report.json"
    failed = fail_each_call(functools.partial(one_life, "cuda"), report, "-3.5")
    if reason := cublas_skip_reason():
        pytest.skip(reason)

    program = link(built / "wide_life", f"-I{ROOT}", HERE / "wide_life.c", built / "wide.a")
    live = functools.partial(live_simulated, program, tmp_path)
    live(0, report=report)
    opening = json.loads(report.read_text())["calls"] // 2  # which has been tried above
    failed |= fail_each_call(functools.partial(live, 256), report, "2048", opening)
    declared = re.findall(
        r"X\((cu\w+),", "".join(p.read_text() for p in ROOT.glob("runtime/cuda/*"))
    )
    unused = {"cuGetErrorName", "cuFuncSetAttribute", "cublasGemmStridedBatchedEx"}
    unused.add("cuTensorMapEncodeTiled")  # only on Hopper, where test_cuda_direct.py fails it
    unused.add("cuGraphKernelNodeSetAttribute")  # only for cooperative launches
    assert set(declared) - failed <= unused and "cublasGemmEx" in failed


# ---- The examples ----


@pytest.mark.slow_on_cuda
def test_the_stem_example(nnc, device):
    nnc.compile(ROOT / "models/stem.nn", device=device, name="stem")
    program = link(nnc.folder / "run_stem", ROOT / "models/run_stem.c", nnc.folder / "stem.so")
    printed = run(program, device=device)
    assert printed.startswith(f"device: {device}")
    rows = [np.float64(row.split()) for row in re.findall(r"sample \d:(.*)", printed)]
    assert np.sum(rows, axis=1) == pytest.approx([1, 1], abs=1e-3)


def test_the_training_example(nnc):
    options = ["--precision", "f64", "-D", "inputs=3", "-D", "units=6", "--target", "cpu"]
    nnc(ROOT / "models/curve.nn", "-o", "curve.a", *options)
    printed = run(link(nnc.folder / "train", ROOT / "models/train_curve.c", nnc.folder / "curve.a"))
    losses = np.float64(re.findall(r"loss (\S+)", printed))
    assert losses[-1] < losses[0] / 100
    weights = printed.split("hidden.weight\n")[1].split("hidden.bias")[0]
    assert np.loadtxt(weights.splitlines()).shape == (6, 3)
