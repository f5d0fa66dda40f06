"""Direct GEMMs in whole models, at sizes that fit no tile, against the CPU's unoptimised code.

Data and weights are mostly zeros and otherwise ±1. So every value is a small whole number, which
16 bits hold exactly, and the results must be equal.
"""

import json
import os
import re
from collections import defaultdict

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from helpers import ARCH

pytestmark = pytest.mark.usefixtures("cuda")

# The kernels are then those of a large batch, whatever the call has.
LARGE = ["--expect", "batch=16384", "--blas=off", "--no-stream"]


def sparse(shape, density):
    random = np.random.default_rng(shape)
    return (random.choice([-1, 1], shape) * (random.random(shape) < density)).astype(np.float32)


def build(nnc, source, shapes, *flags):
    weights = {
        name: sparse(shape, min(0.5, 8 / np.prod(shape[1:]))) for name, shape in shapes.items()
    }
    save_file(weights, nnc.folder / "start.safetensors")
    start = ["--weights", "start.safetensors"]
    return (
        nnc.compile(source, "-O0", *start, name="reference"),
        nnc.compile(source, *LARGE, *start, *flags, device="cuda"),
    )


def products(nnc, *flags):
    """The kind of GEMM that each layer has, unless it has several."""
    source = nnc("model.nn", "--emit=cuda", *LARGE, *flags).stdout
    kinds = defaultdict(set)
    for layer, kind in re.findall(r"^ +// ([\w.]+).*: (\w+) GEMM", source, re.MULTILINE):
        kinds[layer].add(kind)
    return {layer: " and ".join(sorted(found)) for layer, found in kinds.items()}


def assert_same_step(reference, model, data):
    step = ["--epochs", 1, "--batch", len(data["x"]), "--no-shuffle"]
    expected = load_file(reference.train(data, *step, output="expected.safetensors"))
    actual = load_file(model.train(data, *step))
    for name in expected:
        if name.endswith((".weight", ".bias")):
            np.testing.assert_array_equal(actual[name], expected[name], name)


@pytest.fixture(params=["sm_80", "sm_90"])
def arch(request, monkeypatch):
    if "NNC_REAL_GPU" in os.environ and int(request.param[3:]) > int(ARCH[3:]):
        pytest.skip(f"the GPU is {ARCH}")
    monkeypatch.setenv("NNC_GPUSIM_ARCH", request.param)
    return f"--arch={request.param}"


def test_an_odd_width_in_more_than_one_band_of_tiles(nnc, arch):
    source = "input x: ff(8)\nh = x -> dense(72) -> relu\noutput y = h -> dense(4203)"
    shapes = {"h.weight": (72, 8), "h.bias": (72,), "y.weight": (4203, 72), "y.bias": (4203,)}
    flags = [arch, "--precision=f16", "--skip-pass=group"]
    reference, model = build(nnc, source, shapes, *flags)
    x = {"x": sparse((1100, 8), 0.9)}
    np.testing.assert_array_equal(model.run(x), reference.run(x))
    assert products(nnc, *flags)["y"] == "direct"


def assert_hopper_has_no_direct_mma(nnc, arch, flags):
    """Gradients and all, each direct GEMM of a training step multiplies by wgmma there."""
    plan = nnc(
        "plan",
        "model.nn",
        "--device=cuda",
        "--train",
        "--batch=16384",
        "--json",
        *LARGE[:3],
        *flags,
        env={"NNC_NVRTC": "none"},
    )
    schedules = ", ".join(launch["schedule"] for launch in json.loads(plan.stdout)["launches"])
    by_wgmma = {"wgmma" in found for found in re.findall("direct GEMM[^,]*", schedules)}
    assert by_wgmma == {arch == "--arch=sm_90"}


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["bf16", "tf32"])
def test_dense_layers_and_their_gradients(nnc, arch, precision):
    source = """
        input x: ff(264)
        target t: ff(328)
        h = x -> dense(280) -> relu
        output y = h -> dense(328)
        train sum(y * t) with sgd(lr = 1)
    """
    shapes = {"h.weight": (280, 264), "h.bias": (280,)}
    shapes |= {"y.weight": (328, 280), "y.bias": (328,)}
    flags = [arch, f"--precision={precision}"]
    reference, model = build(nnc, source, shapes, *flags)
    assert_same_step(reference, model, {"x": sparse((128, 264), 0.5), "t": sparse((128, 328), 0.5)})
    found = products(nnc, *flags)
    assert found["h.backward"] == "direct"
    assert found["y.backward"] == "direct" or precision == "tf32"  # only 16 bits get a plain copy
    assert_hopper_has_no_direct_mma(nnc, arch, flags)


@pytest.mark.parametrize(
    ("arch", "precision"),
    [
        pytest.param("sm_80", "bf16", marks=pytest.mark.slow),
        ("sm_90", "bf16"),
        pytest.param("sm_90", "tf32", marks=pytest.mark.slow),
    ],
    indirect=["arch"],
)
@pytest.mark.slow
def test_convolutions_and_their_gradients(nnc, arch, precision):
    source = """
        input x: cnn(3, 9, 7)
        target t: cnn(3, 5, 4)
        a = x -> conv2d(64, 1, bias = false) -> relu
        b = relu(a + (a -> conv2d(64, 3, padding = same, bias = false)))
        c = b -> conv2d(72, 3, stride = 2, padding = 1, bias = false) -> relu
        output y = c -> conv2d(3, 1, bias = false)
        train sum(y * t) with sgd(lr = 1)
    """
    shapes = {"a.weight": (64, 3, 1, 1), "b.weight": (64, 64, 3, 3)}
    shapes |= {"c.weight": (72, 64, 3, 3), "y.weight": (3, 72, 1, 1)}
    flags = [arch, f"--precision={precision}"]
    reference, model = build(nnc, source, shapes, *flags)
    x = {"x": sparse((4, 3, 9, 7), 0.9)}
    np.testing.assert_array_equal(model.run(x), reference.run(x))
    assert_same_step(reference, model, x | {"t": sparse((4, 3, 5, 4), 0.9)})
    found = products(nnc, *flags)
    assert {found[name] for name in ("b", "c", "b.backward", "c.backward")} == {"direct"}
    assert_hopper_has_no_direct_mma(nnc, arch, flags)


def test_hopper_rounds_tf32_operands_to_nearest(nnc, simulator, monkeypatch):
    """Left to itself, wgmma would cut off the last digits, and these would all be 1."""
    monkeypatch.setenv("NNC_GPUSIM_ARCH", "sm_90")
    source = "input x: ff(1024)\noutput y = x -> dense(1024, bias = false)"
    nearly = np.float32(1 + 2**-10 - 2**-13)
    save_file({"y.weight": nearly * np.eye(1024, dtype="f4")}, nnc.folder / "start.safetensors")
    flags = ["--weights=start.safetensors", "--arch=sm_90", "--precision=tf32", *LARGE]
    model = nnc.compile(source, *flags, device="cuda")
    np.testing.assert_array_equal(model.run({"x": np.full((3, 1024), nearly)}), (1 + 2**-10) ** 2)
    assert "code for sm_90a" in nnc("info", "model.so", device="cuda").stdout


@pytest.mark.slow
def test_a_persistent_grid_takes_more_tiles_than_it_has_blocks(nnc, simulator, monkeypatch):
    monkeypatch.setenv("NNC_GPUSIM_ARCH", "sm_90")
    source = "input x: ff(264)\noutput y = x -> dense(4203) -> relu"
    shapes = {"y.weight": (4203, 264), "y.bias": (4203,)}
    reference, model = build(nnc, source, shapes, "--arch=sm_90", "--precision=bf16")
    x = {"x": sparse((1030, 264), 0.5)}
    expected = reference.run(x)
    monkeypatch.setenv("NNC_GPUSIM_REPORT", "report.json")
    np.testing.assert_array_equal(model.run(x), expected)
    product = json.loads((nnc.folder / "report.json").read_text())["launches"][-1]
    assert (product["grid"][0], product["block"][0]) == (132, 384)


@pytest.mark.parametrize("precision", ["f32", "tf32"])
def test_operands_of_32_bits(nnc, precision):
    source = "input x: ff(1028)\noutput y = x -> dense(1027) -> relu"
    flags = ["--arch=sm_80", f"--precision={precision}"]
    reference, model = build(nnc, source, {"y.weight": (1027, 1028), "y.bias": (1027,)}, *flags)
    x = {"x": sparse((5, 1028), 0.5)}
    np.testing.assert_array_equal(model.run(x), reference.run(x))
    assert products(nnc, *flags) == {"y": "direct"}


def has_only_ptx(image):
    return not image.read_bytes().startswith(b"\x7fELF")


def test_only_hopper_takes_its_own_kernels(nnc, simulator, monkeypatch):
    source = "input x: ff(264)\noutput y = x -> dense(328)"
    shapes = {"y.weight": (328, 264), "y.bias": (328,)}
    reference, model = build(nnc, source, shapes, "--arch=sm_90", "--precision=bf16")
    x = {"x": sparse((70, 264), 0.5)}
    monkeypatch.setenv("NNC_GPUSIM_REPORT", "report.json")
    for card, kinds in [("sm_90", {"wgmma", "tma"}), ("sm_120", {"mma"})]:
        monkeypatch.setenv("NNC_GPUSIM_ARCH", card)
        np.testing.assert_array_equal(reference.run(x), model.run(x))
        issued = json.loads((nnc.folder / "report.json").read_text())["launches"][-1][
            "instructions"
        ]
        assert {kind for kind in ("mma", "wgmma", "tma") if issued[kind]} == kinds
    nnc("model.nn", "-o", "sources", "--emit=c", "--target=cuda", "--precision=bf16", *LARGE)
    assert has_only_ptx(nnc.folder / "sources/sm_90.bin")  # the kernel that Hopper replaces
    assert not has_only_ptx(nnc.folder / "sources/sm_80.bin")


def test_a_tensor_map_that_the_driver_refuses_once_is_made_again(nnc, simulator, monkeypatch):
    source = "input x: ff(264)\noutput y = x -> dense(328)"
    model = nnc.compile(source, *LARGE, "--arch=sm_90", "--precision=bf16", device="cuda")
    arguments = "run", *model.bind("--input", {"x": sparse((3, 264), 0.5)}), "--output=y.npy"
    monkeypatch.setenv("NNC_GPUSIM_ARCH", "sm_90")
    monkeypatch.setenv("NNC_GPUSIM_REPORT", "report.json")
    model.command(*arguments)
    expected = np.load(nnc.folder / "y.npy")
    for number in range(json.loads((nnc.folder / "report.json").read_text())["calls"], 0, -1):
        (nnc.folder / "y.npy").unlink(missing_ok=True)
        model.command(*arguments, status=None, env={"NNC_GPUSIM_FAIL_CALL": str(number)})
        outcome = json.loads((nnc.folder / "report.json").read_text())
        if outcome["failed_call"] == "cuTensorMapEncodeTiled":
            break
    assert outcome["failed_call"] == "cuTensorMapEncodeTiled"
    assert not outcome["faults"] and not any(outcome["leaked"].values())
    np.testing.assert_array_equal(np.load(nnc.folder / "y.npy"), expected)
