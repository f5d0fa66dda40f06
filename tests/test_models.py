"""The examples in models/ learn, at sizes that take seconds."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from helpers import ROOT

random = np.random.default_rng(0)


def normal(*shape):
    return random.normal(size=shape).astype(np.float32)


def column(*values):
    return np.array(values, np.int32)[:, None]


VOXELS, SERIES = normal(2, 1, 4, 4, 8), normal(4, 6, 4)
# Each has the constants to make smaller, its inputs and its targets.
EXAMPLES = {
    "vit": (
        ["side=8", "width=16", "blocks=1"],
        {"image": normal(4, 3, 8, 8)},
        {"label": column(0, 1, 2, 3)},
    ),
    "unet3d": (["filters=4"], {"voxels": VOXELS}, {"label": (VOXELS > 0).astype(np.int32)}),
    "pinn": ([], {"point": random.uniform([-1, 0], [1, 0.2], (64, 2)).astype(np.float32)}, {}),
    "vae": (["pixels=64", "latent=2"], {"image": np.eye(4, 64, dtype=np.float32)}, {}),
    "speech": (
        ["width=16"],
        {"audio": normal(2, 2000, 1), "samples": column(2000, 1500)},
        {"text": np.stack([column(3, 3, 7), column(5, -1, -1)]), "count": column(3, 1)},
    ),
    "selective": (["width=4", "order=2"], {"x": SERIES}, {"t": SERIES / 2}),
}
CHUNKS = {"speech": 500, "selective": 1}


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_loss_halves(nnc, name):
    constants, inputs, targets = EXAMPLES[name]
    model = nnc.compile(ROOT / f"models/{name}.nn", *(f"-D{constant}" for constant in constants))
    data = model.bind("--data", inputs | targets)
    done = model.command("train", *data, "--epochs", 200, "-o", "w.safetensors")
    losses = re.findall(r"^epoch .*? loss (\S+)", done.stdout + done.stderr, re.MULTILINE)
    assert float(losses[-1]) < float(losses[0]) / 2
    if name in CHUNKS:
        assert_allclose(model.run(inputs, "--stream", CHUNKS[name]), model.run(inputs), atol=1e-4)
