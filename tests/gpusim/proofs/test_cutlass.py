"""The simulator runs CUTLASS's kernels, which hardware has proved, and catches them spoiled."""

import importlib.metadata
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from launcher import TYPES, Launch, assert_exact, byte_operands, eighths, operands, run

from helpers import TIMEOUT

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("simulator")]

KERNELS = Path(__file__).parent / "kernels"
# No size is a whole number of tiles, and k goes round the stages more than once.
M, N, K = 200, 136, 328


def installed(package, path):
    return importlib.metadata.distribution(package).locate_file(path)


def compile_kernels(folder, name, *flags):
    nvcc = installed("nvidia-cuda-nvcc", "nvidia/cu13/bin/nvcc")
    source = installed("nvidia-cutlass", "cutlass_library/source")
    command = [nvcc, "-std=c++17", "-DNDEBUG", "--expt-relaxed-constexpr", KERNELS / f"{name}.cu"]
    command += ["-I", source / "include", "-I", source / "tools/util/include", *flags]
    subprocess.run(command, cwd=folder, check=True, timeout=4 * TIMEOUT)
    return (folder / f"{name}.ptx").read_text()


@pytest.fixture(scope="module")
def ampere_ptx(tmp_path_factory):
    return compile_kernels(tmp_path_factory.mktemp("ampere"), "cutlass", "-arch=sm_80", "-ptx")


@pytest.fixture(scope="module")
def hopper(tmp_path_factory):
    """hopper(name, tensors, sizes) is a launch that CUTLASS's own host code will describe."""
    folder = tmp_path_factory.mktemp("hopper")
    flags = ["-gencode=arch=compute_90a,code=compute_90a", "--keep", "-shared", "-Xcompiler=-fPIC"]
    flags += ["-DCUTLASS_ENABLE_DIRECT_CUDA_DRIVER_CALL", "-DCUTLASS_ENABLE_GDC_FOR_SM90"]
    libraries = installed("nvidia-cuda-runtime", "nvidia/cu13/lib")
    ptx = compile_kernels(folder, "cutlass_hopper", *flags, "-L", libraries, "-o", "host.so")
    return lambda name, tensors, sizes: Launch(
        ptx, name, [*tensors, *sizes], host_library=folder / "host.so"
    )


@pytest.mark.parametrize("precision", TYPES)
def test_mma_sync(ampere_ptx, precision):
    assert re.search(rf"mma\.sync\S*\.{precision}\.{precision}\.f32", ampere_ptx)
    a, b, c, expected = operands(precision, M, N, K)
    kernel = Launch(ampere_ptx, precision, [a, b, c, M, N, K], (-(-M // 64), -(-N // 64), 1))
    # CUTLASS leaves the rows beyond a matrix unloaded, and discards what it computes from them.
    assert_exact(run(c, kernel, allow="uninitialised"), expected)


@pytest.mark.parametrize(("name", "left", "right"), [("u8_s8", "u1", "i1"), ("s8_u8", "i1", "u1")])
def test_mma_sync_on_bytes(ampere_ptx, name, left, right):
    assert f".s32.{name.replace('_', '.')}.s32" in ampere_ptx
    k = K + 8
    a, b, c, expected = byte_operands(left, right, M, N, k)
    kernel = Launch(ampere_ptx, name, [a, b.T.copy(), c, M, N, k], (-(-M // 64), -(-N // 64), 1))
    assert_exact(run(c, kernel, allow="uninitialised"), expected)


@pytest.mark.parametrize(
    ("name", "precision", "by_columns", "k"),
    [
        ("cooperative", "bf16", (False, False), K),
        ("pingpong", "f16", (True, True), K),
        # It clears a partial tile of k with ordinary stores, and lacks the fence that PTX asks for.
        ("async_copies", "f16", (False, True), 320),
    ],
)
def test_specialised_warps(hopper, name, precision, by_columns, k):
    a, b, c, expected = operands(precision, M, N, k)
    stored = [x.T.copy() if turned else x for x, turned in zip((a, b), by_columns, strict=True)]
    assert_exact(run(c, hopper(name, [*stored, c], [M, N, k])), expected)


def test_parts_of_cute(tmp_path):
    ptx = compile_kernels(tmp_path, "cute", "-gencode=arch=compute_90a,code=compute_90a", "-ptx")
    for instruction in ("bar.arrive", "mbarrier.test_wait", "mbarrier.expect_tx", "arrive.noinc"):
        assert instruction in ptx
    a, b, c, expected = operands("f16", 64, 64, 64)
    for name in ("along_depth", "transposed"):
        kernel = Launch(ptx, name, [a, b, c], block=(160, 1, 1), shared_bytes=50_000)
        assert_exact(run(c, kernel), expected)
    for name, left, right in [("u8_s8", "u1", "i1"), ("s8_u8", "i1", "u1")]:
        assert f"k32.s32.{name.replace('_', '.')} " in ptx
        a, b, c, expected = byte_operands(left, right, 64, 64, 64)
        assert_exact(run(c, Launch(ptx, name, [a, b, c], block=(128, 1, 1))), expected)


@pytest.mark.parametrize(
    ("before", "after", "strides", "dilations"),
    [((1, 1), (1, 1), (1, 1), (1, 1)), ((2, 0), (1, 3), (2, 3), (1, 2))],
)
def test_convolution_by_im2col(hopper, before, after, strides, dilations):
    images, filters = eighths((3, 9, 14, 40), "f16", 1), eighths((48, 3, 2, 40), "f16", 2)
    padded = np.pad(images.astype(float), [(0, 0), *zip(before, after, strict=True), (0, 0)])
    span = [(n - 1) * step + 1 for n, step in zip(filters.shape[1:3], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, span, (1, 2))
    windows = windows[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]
    expected = np.einsum("npqcrs,krsc->npqk", windows, filters.astype(float))
    out = np.full(expected.shape, np.nan, np.float32)
    sizes = [*images.shape, *filters.shape, *before, *after, *strides, *dilations]
    kernel = hopper("convolution", [images, filters, out], sizes)
    assert ".im2col." in kernel.ptx
    assert_exact(run(out, kernel), expected)


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r"(wgmma.wait_group.sync.aligned) 1", r"\1 2", "may still be reading"),
        (r"fence.proxy.async.*;", "", "no fence.proxy.async"),
        (r"(cp.async.bulk.wait_group.read) 1", r"\1 2", "a bulk store of warp"),
        (r"bar.sync %r.*;", "", "a barrier is missing"),
        (r"(mbarrier.init.*), %r\d+;", r"\1, 1;", "too many arrivals"),
        (r"(setmaxnreg.inc.*) 232", r"\1 240", "deadlock"),
    ],
)
def test_planted_fault_is_caught(hopper, pattern, replacement, message):
    a, b, c, _ = operands("bf16", M, N, K)
    kernel = hopper("cooperative", [a, b, c], [M, N, K])
    kernel.ptx, count = re.subn(pattern, replacement, kernel.ptx)
    assert count
    assert message in run(c, kernel).errors


def test_dependent_launch(hopper):
    """Only the producer waits, and the consumers then overwrite what the first kernel wrote."""
    a, b, c, expected = operands("bf16", M, N, K)
    first, second = (hopper("cooperative", [left, b, c], [M, N, K]) for left in (a, -a))
    second.overlaps = True
    assert_exact(run(c, first, second), -expected)

    second.ptx = second.ptx.replace("griddepcontrol.wait;", "")
    assert "with no griddepcontrol.wait between" in run(c, first, second).errors
