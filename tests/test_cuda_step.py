"""A short training step tries its update in the launch that finishes the gradients."""

import ctypes
import json
import os

import numpy as np
import pytest

import nnc as package
from helpers import GPUSIM

pytestmark = pytest.mark.usefixtures("cuda")


def classifier(width, optimizer="adam()"):
    return f"""
        input  x:     ff({width})
        target label: ff(1, dtype = i32)
        output y = x -> dense({width}) -> relu -> dense({width}) -> relu -> dense(5)
        train cross_entropy(y, label, logits = true) with {optimizer}
    """


def launches(nnc, source, batch, *more):
    flags = ["--device=cuda", "--train", "--json", "--batch", batch, *more]
    done = nnc("plan", nnc.write("model.nn", source), *flags, env={"NNC_NVRTC": "none"})
    return json.loads(done.stdout)["launch_count"]


@pytest.mark.parametrize("width", [3, 20, 64, 100])
def test_a_narrow_network_takes_three_launches(nnc, width):
    assert launches(nnc, classifier(width), 1) == launches(nnc, classifier(width), 50_000) == 3


@pytest.mark.parametrize(("width", "saved"), [(512, 2), (2048, 0)])
def test_a_wide_network_joins_its_update_until_the_weights_cost_more(nnc, width, saved):
    apart = launches(nnc, classifier(width), 64, "--skip-pass", "join-update")
    assert launches(nnc, classifier(width), 64) == apart - saved


def test_clipping_waits_for_every_gradient(nnc):
    assert launches(nnc, classifier(20, "adam(clip_norm = 1)"), 64) == 5


def test_the_step_is_the_gradient_and_then_the_update(nnc, monkeypatch):
    monkeypatch.delenv("CFLAGS", raising=False)  # Python cannot load a sanitized library
    if not os.environ.get("NNC_REAL_GPU"):
        ctypes.CDLL(str(GPUSIM / "libcuda.so.1"))
    source = classifier(20, "adamw(lr = 0.01, eps = 1e-3, weight_decay = 0.1)")
    library = nnc.compile(source, device="cuda").library
    joined, apart = (package.load(library, device="cuda") for _ in range(2))
    random = np.random.default_rng(0)
    x, label = random.normal(size=(150, 20)).astype(np.float32), random.integers(5, size=150)
    for _ in range(3):
        assert joined.train_step(x, label) == pytest.approx(apart.gradient(x, label)[0], rel=1e-6)
        apart.update()
    weights = joined.state_dict()
    for name in [*weights, *(f"{name}.gradient" for name in weights), "training.step"]:
        np.testing.assert_allclose(joined.get(name), apart.get(name), atol=1e-6, err_msg=name)

    # Every block must learn of a loss that only the last tile spoils.
    x[-1] = np.inf
    with pytest.raises(package.DivergedError, match="step 4"):
        joined.train_step(x, label)
    for name, value in weights.items():
        np.testing.assert_array_equal(joined.get(name), value, name)
    assert joined.get("training.step") == 3
