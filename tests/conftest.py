"""Fixtures for every end-to-end test."""

import collections
import ctypes
import functools
import os

import pytest

from helpers import BUILD, GPUSIM, Nnc, cuda_skip_reason, find_filecheck

# The tests share a cache, which is not the user's.
os.environ["XDG_CACHE_HOME"] = str(BUILD / "cache")


# Compiling for CUDA takes most of the tests' time. So of a test's forms for CUDA, the quick tier
# runs the first of every so many, and the others count as slow.
CUDA_FORMS_FOR_EACH_QUICK_ONE = 4


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`-m cuda` selects the tests that a real GPU can run."""
    forms = collections.Counter()
    for item in items:
        device = item.callspec.params.get("device") if hasattr(item, "callspec") else None
        fixtures = set(item.fixturenames)
        if device != "cuda" and not fixtures & {"cuda", "driver"}:
            continue
        if "simulator" not in fixtures:
            item.add_marker("cuda")
        if item.get_closest_marker("slow_on_cuda"):
            item.add_marker("slow")
        if not item.get_closest_marker("slow"):
            if forms[item.function] % CUDA_FORMS_FOR_EACH_QUICK_ONE:
                item.add_marker("slow")
            forms[item.function] += 1


@pytest.fixture
def nnc(tmp_path):
    """nnc(*arguments) runs the compiler in the test's folder; see helpers.Nnc."""
    return Nnc(tmp_path)


@pytest.fixture
def cuda():
    """Skips the test in a build without CUDA."""
    if reason := cuda_skip_reason():
        pytest.skip(reason)


@pytest.fixture
def simulator(cuda):
    """For a test that steers the simulated driver, or reads its report."""
    if os.environ.get("NNC_REAL_GPU"):
        pytest.skip("this needs the simulated driver")


@pytest.fixture(scope="session")
def driver():
    """Loads the CUDA driver into this process, where libraries then find it by its name."""
    if reason := cuda_skip_reason():
        pytest.skip(reason)
    real = os.environ.get("NNC_REAL_GPU")
    return ctypes.CDLL("libcuda.so.1" if real else str(GPUSIM / "libcuda.so.1"))


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Runs the test on the CPU, and on CUDA through the simulated driver."""
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


@pytest.fixture
def compile_model(nnc, device):
    """compile_model(source, *flags) gives a helpers.Model for each device in turn."""
    return functools.partial(nnc.compile, device=device)


@pytest.fixture(scope="session")
def filecheck():
    """The path of LLVM's FileCheck."""
    path = find_filecheck()
    assert path, "FileCheck is missing: scripts/test installs it"
    return path
